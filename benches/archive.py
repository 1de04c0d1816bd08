"""The suite for `rowcall archive` and `rowcall restore`, on servers that sync every commit."""

import json
import os
import shlex
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

import mariadb
import orders
import postgres
from harness import REPO, Bench, Line, Scenario, Timing, Tool, against_peers, duration, expect

MEMORY_GOAL_MB = 200
# Of --rows, this share is moved, out of a table that is a fifth larger.
ROWS_DIVISOR = 10
SUMMARY = "SELECT concat(count(*), ' ', coalesce(sum(id), 0)) FROM orders"


@dataclass(frozen=True)
class Move:
    """The first `rows` rows go from one database to the other."""

    source: str
    destination: str
    rows: int
    table_rows: int
    query: Callable[[str, str], str]
    reset: Callable[[], None]

    @property
    def condition(self) -> str:
        return f"id <= {self.rows}"

    def expect_ids(self, tool: str, url: str, after: int, last: int) -> None:
        expect(tool, self.query(url, SUMMARY), f"{last - after} {sum(range(after + 1, last + 1))}")

    def tool(self, name: str, command: list[str]) -> Tool:
        def check(_: Path) -> None:
            self.expect_ids(name, self.destination, 0, self.rows)
            self.expect_ids(name, self.source, self.rows, self.table_rows)

        return Tool(name, command, check, reset=self.reset)


def on_postgres(bench: Bench, rows: int, table_rows: int = 0) -> Move:
    table_rows = table_rows or rows + rows // 5
    settings = ["fsync=on", "full_page_writes=on", "shared_buffers=1GB", "max_wal_size=8GB", "autovacuum=off"]
    servers = [bench.server("postgres", f"durable-{index}", settings) for index in range(2)]
    datasets = [orders.dataset(orders.PLAIN, count) for count in (table_rows, 0)]
    urls = [server.rpartition("/")[0] + "/moving" for server in servers]

    def reset() -> None:
        for server, dataset, url in zip(servers, datasets, urls, strict=True):
            postgres.load(server, dataset)
            postgres.query(server, f"DROP DATABASE IF EXISTS moving; {postgres.copy_sql(server, 'moving', dataset)}")
            postgres.warm(url)
        os.sync()

    return Move(urls[0], urls[1], rows, table_rows, postgres.query, reset)


def on_mariadb(bench: Bench, rows: int, table_rows: int = 0) -> Move:
    table_rows = table_rows or rows + rows // 5
    settings = ["innodb-flush-log-at-trx-commit=1", "innodb-buffer-pool-size=1G", "innodb-log-file-size=1G"]
    servers = [bench.server("mariadb", f"durable-{index}", settings) for index in range(2)]
    table = (REPO / "benches/orders.mariadb.sql").read_text()
    fresh = "CREATE OR REPLACE DATABASE moving; USE moving; "

    def reset() -> None:
        mariadb.query(servers[0], f"{fresh}{table.format(rows=table_rows)} ANALYZE TABLE orders")
        mariadb.query(servers[1], f"{fresh}{table.format(rows=1)} TRUNCATE orders")
        os.sync()

    return Move(servers[0] + "moving", servers[1] + "moving", rows, table_rows, mariadb.query, reset)


def rowcall(bench: Bench, it: Move, *flags: str) -> Tool:
    chosen = ["--table", "orders", "--where", it.condition, "--apply", "--format", "json"]
    return it.tool("rowcall", [str(bench.rowcall), "archive", it.source, it.destination, *chosen, *flags])


def pt_archiver(it: Move) -> Tool:
    source, destination = (
        f"h={at.hostname},P={at.port},u={at.username},p={at.password},D=moving,t=orders,A=utf8mb4,L=1"
        for at in map(urlsplit, (it.source, it.destination))
    )
    bulk = ["--limit", "10000", "--commit-each", "--bulk-insert", "--bulk-delete"]
    unchecked = ["--no-version-check", "--no-check-charset"]
    command = ["pt-archiver", "--source", source, "--dest", destination, "--where", it.condition, *bulk, *unchecked]
    return it.tool("pt-archiver", command)


def copy_pipe(it: Move) -> Tool:
    out, into, delete = (
        shlex.join([*postgres.psql(url), "-c", sql])
        for url, sql in [
            (it.source, f"COPY (SELECT * FROM orders WHERE {it.condition}) TO STDOUT"),
            (it.destination, "COPY orders FROM STDIN"),
            (it.source, f"DELETE FROM orders WHERE {it.condition}"),
        ]
    )
    return it.tool("COPY pipe and DELETE", ["sh", "-c", f"{out} | {into} && {delete}"])


def against_the_pipe(bench: Bench, rows: int) -> list[Line]:
    it = on_postgres(bench, rows)
    ours, floor = bench.measure(rowcall(bench, it)), bench.measure(copy_pipe(it))
    ratio, beside = ours.seconds / floor.seconds, f"COPY pipe and DELETE {duration(floor.seconds)}"
    met, goal = ratio <= 2 and ours.peak_mb < MEMORY_GOAL_MB, f"at most 2×, under {MEMORY_GOAL_MB} MB"
    return [Line(f"Archive, PostgreSQL ({rows:,} rows)", ours, beside, f"{ratio:.2f}× its time", goal, met)]


def against_pt_archiver(bench: Bench) -> list[Line]:
    it = on_mariadb(bench, max(1, bench.rows // ROWS_DIVISOR))
    ours = bench.measure(rowcall(bench, it))
    return [against_peers(f"Archive, MariaDB ({it.rows:,} rows)", ours, bench.measure_peers([pt_archiver(it)]), 2)]


def through_files(bench: Bench) -> list[Line]:
    """Beside a gzipped COPY each way, which verifies nothing."""
    it = on_postgres(bench, max(1, bench.rows // ROWS_DIVISOR))
    folder, dump = bench.scratch / "archive", shlex.quote(str(bench.scratch / "orders.gz"))
    to_files = rowcall(bench, replace(it, destination=f"file:{folder}"))

    def reset() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        it.reset()

    def check_moved(output: Path) -> None:
        expect("rowcall", [result["moved"] for result in json.loads(output.read_text())["results"]], [it.rows])
        it.expect_ids("rowcall", it.source, it.rows, it.table_rows)

    def psql(url: str, sql: str) -> str:
        return shlex.join([*postgres.psql(url), "-c", sql])

    out = psql(it.source, f"COPY (SELECT * FROM orders WHERE {it.condition}) TO STDOUT")
    delete = psql(it.source, f"DELETE FROM orders WHERE {it.condition}")
    dumping = Tool(
        "COPY, gzip and DELETE",
        ["sh", "-c", f"{out} | gzip -1 >{dump} && sync {dump} && {delete}"],
        lambda _: it.expect_ids("the dump", it.source, it.rows, it.table_rows),
        reset=it.reset,
    )
    restoring = Tool(
        "rowcall",
        [str(bench.rowcall), "restore", str(folder), it.destination],
        lambda _: it.expect_ids("the restore", it.destination, 0, it.rows),
        reset=it.reset,
    )
    load = f"gzip -dc {dump} | {psql(it.destination, 'COPY orders FROM STDIN')}"
    loading = replace(restoring, name="gzip and COPY", command=["sh", "-c", load])

    def line(scenario: str, ours: Timing, floor: Tool) -> Line:
        seconds, goal = bench.measure(floor).seconds, f"under {MEMORY_GOAL_MB} MB"
        beside, result = f"{floor.name} {duration(seconds)}", f"{ours.seconds / seconds:.2f}× its time"
        return Line(f"{scenario} ({it.rows:,} rows)", ours, beside, result, goal, ours.peak_mb < MEMORY_GOAL_MB)

    archived = line("Archive to files", bench.measure(replace(to_files, check=check_moved, reset=reset)), dumping)
    return [archived, line("Restore", bench.measure(restoring), loading)]


SCENARIOS: dict[str, Scenario] = {
    "archive": lambda bench: against_the_pipe(bench, max(1, bench.rows // ROWS_DIVISOR)),
    "archive-large": lambda bench: against_the_pipe(bench, bench.rows),
    "archive-mariadb": against_pt_archiver,
    "archive-files": through_files,
}
