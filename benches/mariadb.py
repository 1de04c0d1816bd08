"""The suite for `rowcall compare` with MariaDB, against PostgreSQL and against itself."""

import hashlib
import os
import subprocess
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import compare
import orders
from compare import Comparison
from harness import REPO, Bench, Failure, Line, Scenario, Tool, against_peers, duration, expect, log
from orders import Drift
from postgres import BUFFER_BYTES_PER_ROW

# The peers are slow enough here for a smaller table.
ROWS_DIVISOR = 5
# A peer that takes this many times as long as rowcall is stopped.
LOST_FACTOR = 15
# pg_comparator calls these casts, which Debian's package leaves out, as it does its C functions for MySQL.
COMPARATOR_CASTS = """CREATE OR REPLACE FUNCTION biginttoint8(n bigint) RETURNS bigint DETERMINISTIC RETURN n;
    CREATE OR REPLACE FUNCTION biginttoint4(n bigint) RETURNS int DETERMINISTIC RETURN n & 0x7fffffff"""


def query(url: str, sql: str) -> str:
    at = urlsplit(url)
    client = ["mariadb", "--no-defaults", "-BN", f"-h{at.hostname}", f"-P{at.port}", f"-u{at.username}"]
    client += filter(None, [at.path[1:]])
    environment = {**os.environ, "MYSQL_PWD": at.password or ""}
    ran = subprocess.run(client, input=sql, text=True, capture_output=True, env=environment)
    if ran.returncode != 0:
        raise Failure(f"mariadb: {ran.stderr}")
    return ran.stdout.strip()


def end_other_queries(url: str) -> None:
    others = "SELECT query_id FROM information_schema.processlist WHERE info IS NOT NULL AND id <> connection_id()"
    for number in query(url, others).split():
        # It may have ended meanwhile.
        with suppress(Failure):
            query(url, f"KILL QUERY ID {number}")


def load(bench: Bench, index: int, rows: int, drift: Drift) -> str:
    """The URL of a database with the table in its server's buffers. It takes its name only when it is whole."""
    buffers = max(128, 2 * rows * BUFFER_BYTES_PER_ROW >> 20)
    server = bench.server("mariadb", str(index), [f"innodb-buffer-pool-size={buffers}M"])
    bench.versions.add("MariaDB " + query(server, "SELECT VERSION()").split("-")[0])
    sql = (REPO / "benches/orders.mariadb.sql").read_text().format(rows=rows) + orders.drift_sql(drift)
    name = f"orders_{hashlib.sha256(sql.encode()).hexdigest()[:8]}"
    if not query(server, f"SELECT 1 FROM information_schema.tables WHERE table_schema = '{name}'"):
        log(f"  loading {name}")
        fresh = f"CREATE OR REPLACE DATABASE {name}; CREATE OR REPLACE DATABASE loading; USE loading;"
        query(server, f"{fresh} {sql}; ANALYZE TABLE orders; RENAME TABLE orders TO {name}.orders")
    query(server, f"USE {name}; {COMPARATOR_CASTS}")
    query(server, f"SELECT count(note) FROM {name}.orders")
    return server + name


def pt_table_sync(it: Comparison) -> Tool:
    def check(output: Path) -> None:
        expect("pt-table-sync", compare.first_words(output), Counter(INSERT=it.missing, UPDATE=it.changed))

    parts = map(urlsplit, it.urls)
    tables = [f"h={at.hostname},P={at.port},u={at.username},p={at.password},D={at.path[1:]},t=orders" for at in parts]
    command = ["pt-table-sync", "--no-version-check", "--print", *tables]
    return Tool("pt-table-sync", command, check, exit_status=2 if it.differences else 0)


def race(from_postgres: bool, drift: Drift, bench: Bench) -> list[Line]:
    rows = max(1, bench.rows // ROWS_DIVISOR)
    source = (
        compare.prepare(bench, rows=rows, targets=0).urls[0] if from_postgres else load(bench, 0, rows, orders.EQUAL)
    )
    target = load(bench, 1, rows, drift)
    counts = query(target, orders.count_query(drift, f"(SELECT seq AS id FROM mysql.seq_1_to_{rows}) ids"))
    missing, changed = map(int, counts.split())
    it = Comparison([source, target], "id", rows, missing, changed)
    os.sync()
    ours = bench.measure(compare.rowcall(bench, it))
    peers, also = [compare.reladiff(it)], ""
    if not from_postgres:
        comparator = compare.pg_comparator(it)
        comparator = replace(comparator, command=[*comparator.command, "--checksum-function=md5"])
        # Last, since its query runs on after it is stopped.
        peers = [pt_table_sync(it), *peers, comparator]
        also = f"`--method hash` {duration(bench.measure(compare.rowcall(bench, it, '--method', 'hash')).seconds)}"
    scenario = f"{'PostgreSQL' if from_postgres else 'MariaDB'} to MariaDB, {drift.name} ({rows:,} rows)"
    timings = bench.measure_peers(peers, only_fastest=True, seconds_allowed=LOST_FACTOR * ours.seconds)
    for url in it.urls[from_postgres:]:
        end_other_queries(url)
    return [against_peers(scenario, ours, timings, 3, also)]


SCENARIOS: dict[str, Scenario] = {
    f"{name}-{drift.name}": partial(race, name == "mixed", drift)
    for name in ("mixed", "mariadb")
    for drift in (orders.EQUAL, orders.SPARSE)
}
