"""Every command in turn, on each engine, at three sizes, in one process and through a cluster."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import archive
import check
import cluster
import mariadb
import orders
import postgres
from harness import Bench, Line, Scenario, Timing, Tool, duration, expect

GROWTH = 10
DRIFT = orders.Drift("hundredth", changed="id % 100 = 0")
RULES = [rule for rule, _ in check.SIX]


@dataclass(frozen=True)
class Tables:
    """Two equal databases, a copy with one row in a hundred changed, and an empty one. The last two are written to."""

    source: str
    twin: str
    drifted: str
    empty: str


def on_postgres(bench: Bench, rows: int) -> Tables:
    table = orders.dataset(orders.PLAIN, rows)
    source, twin = postgres.prepare(bench, [table, table])
    it = archive.on_postgres(bench, rows, table_rows=rows)
    it.reset()
    postgres.query(it.source, f"{orders.drift_sql(DRIFT)}; VACUUM ANALYZE orders")
    return Tables(source, twin, it.source, it.destination)


def on_mariadb(bench: Bench, rows: int) -> Tables:
    source, twin = (mariadb.load(bench, index, rows, orders.EQUAL) for index in range(2))
    it = archive.on_mariadb(bench, rows, table_rows=rows)
    it.reset()
    mariadb.query(it.source, orders.drift_sql(DRIFT))
    return Tables(source, twin, it.source, it.destination)


def in_turn(bench: Bench, it: Tables, rows: int, rowcall: list[str], folder: str) -> dict[str, Timing]:
    """One run of each. `rowcall` is the start of a command line."""
    timings, changed, job = {}, rows // 100, ""

    def run(name: str, words: list[str], read: Callable[[str], object], wanted: object, exit_status: int = 0) -> None:
        tool = Tool(
            name, [*rowcall, *words], lambda output: expect(name, read(output.read_text()), wanted), exit_status
        )
        timings[name] = bench.run(tool)

    def total(field: str) -> Callable[[str], int]:
        return lambda report: sum(result[field] for result in json.loads(report)["results"])

    def outliers(report: str) -> object:
        return json.loads(report)["results"][0]["outliers"]

    def note_the_job(report: str) -> int:
        nonlocal job
        job = json.loads(report)["job"]
        return total("changed")(report)

    rules = bench.scratch / "rules.json"
    rules.write_text(json.dumps({"table": "orders", "rules": RULES}))
    as_json = ["--format", "json"]
    table = ["--table", "orders", *as_json]
    run("compare", ["compare", it.source, it.drifted, *table], note_the_job, changed, 1)
    run("job diffs", ["job", "diffs", job, "--format", "jsonl"], lambda text: text.count("\n"), changed)
    run("job report", ["job", "report", job, "--format", "html"], lambda text: "<h1>different" in text, True)
    run("vote", ["vote", it.source, it.twin, it.drifted, *table], outliers, ["node3"], 1)
    run("check", ["check", it.source, "--rules", str(rules), *as_json], total("violations"), 0)
    run("repair", ["repair", job, "--apply", *as_json], total("repaired"), changed)
    moving = ["--where", "id > 0", "--apply", *table]
    run("archive to files", ["archive", it.drifted, f"file:{folder}", *moving], total("moved"), rows)
    run("restore", ["restore", folder, it.drifted, *as_json], total("moved"), rows)
    run("archive", ["archive", it.drifted, it.empty, *moving], total("moved"), rows)
    return timings


def alone(bench: Bench, it: Tables, rows: int) -> dict[str, Timing]:
    with tempfile.TemporaryDirectory(dir=bench.scratch) as folder:
        return in_turn(bench, it, rows, ["env", f"ROWCALL_STATE={folder}/state", str(bench.rowcall)], f"{folder}/files")


def clustered(bench: Bench, it: Tables, rows: int) -> dict[str, Timing]:
    with cluster.coordinator(bench) as servers:
        servers.add_workers(2)
        return in_turn(bench, it, rows, [*servers.client, str(bench.rowcall)], "files")


def every_command(engine: str, tables: Callable[[Bench, int], Tables], bench: Bench) -> list[Line]:
    large = max(100 * GROWTH, bench.rows // 5)
    sizes = [100, large // GROWTH, large]
    here, there = ([way(bench, tables(bench, rows), rows) for rows in sizes] for way in (alone, clustered))
    lines = []
    for name, ours in here[-1].items():
        smaller = " and ".join(duration(timings[name].seconds) for timings in here[:-1])
        through = ", ".join(duration(timings[name].seconds) for timings in there)
        beside = f"{sizes[0]:,} and {sizes[1]:,} rows: {smaller}; the three through a cluster: {through}"
        growth = ours.seconds / here[1][name].seconds
        scenario, result = f"`{name}`, {engine} ({large:,} rows)", f"{growth:.1f}× a tenth of the rows"
        lines.append(Line(scenario, ours, beside, result, f"at most {GROWTH}×", growth <= GROWTH))
    return lines


SCENARIOS: dict[str, Scenario] = {
    "commands": partial(every_command, "PostgreSQL", on_postgres),
    "commands-mariadb": partial(every_command, "MariaDB", on_mariadb),
}
