"""The suite for `rowcall repair --apply`."""

import json
import statistics
import subprocess
import tempfile
from pathlib import Path

import orders
import postgres
from harness import Bench, Line, Scenario, Timing, Tool, expect

DIFFERENCES = 100_000
GOAL_ROWS_PER_SECOND = 20_000


def one_run(bench: Bench, source: str, target: str, rows: int) -> Timing:
    """Damages the target evenly, compares, times the repair, and compares again."""
    count = min(DIFFERENCES, rows)
    step = rows // count
    damaged = f"id % {step} = 0 AND id <= {count * step}"
    drift = orders.Drift("repair", changed=damaged, missing=f"{damaged} AND id / {step} % 2 = 0")
    postgres.query(target, f"{orders.drift_sql(drift)}; VACUUM ANALYZE orders; CHECKPOINT")

    def check(output: Path) -> None:
        results = json.loads(output.read_text())["results"]
        expect("rowcall", [(result["repaired"], result["left"]) for result in results], [(count, 0)])

    with tempfile.TemporaryDirectory(dir=bench.scratch) as state:
        rowcall = ["env", "-u", "ROWCALL_COORDINATOR", f"ROWCALL_STATE={state}", str(bench.rowcall)]
        compare = [*rowcall, "compare", source, target, "--table", "orders", "--format", "json"]
        job = json.loads(subprocess.run(compare, capture_output=True).stdout)["job"]
        timing = bench.run(Tool("rowcall", [*rowcall, "repair", job, "--apply", "--format", "json"], check))
        expect("rowcall", json.loads(subprocess.run(compare, capture_output=True).stdout)["verdict"], "equal")
    return timing


def repair(bench: Bench) -> list[Line]:
    rows = min(bench.rows, 10 * DIFFERENCES)
    dataset = orders.dataset(orders.PLAIN, rows)
    source, original = postgres.prepare(bench, [dataset, dataset])
    # Data sets are never changed, so the repair gets a copy.
    server, target = postgres.server(bench, 1), f"{original.rpartition('/')[0]}/repaired"
    postgres.query(server, f"DROP DATABASE IF EXISTS repaired; CREATE DATABASE repaired TEMPLATE {dataset.database}")
    runs = [one_run(bench, source, target, rows) for _ in range(bench.repeat)]
    postgres.query(server, "DROP DATABASE repaired")
    ours = Timing(statistics.median(run.seconds for run in runs), max(run.peak_mb for run in runs))
    count = min(DIFFERENCES, rows)
    rate, goal = count / ours.seconds, f"{GOAL_ROWS_PER_SECOND:,} rows/s"
    return [
        Line(f"repair of {count:,} differences", ours, "", f"{rate:,.0f} rows/s", goal, rate >= GOAL_ROWS_PER_SECOND)
    ]


SCENARIOS: dict[str, Scenario] = {"repair": repair}
