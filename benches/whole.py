"""The suite for whole databases."""

import json
from pathlib import Path

import postgres
from harness import Bench, Line, Scenario, Tool, duration, expect

TABLES = 500
ROWS = 100
GOAL_SECONDS = 5


def tables(bench: Bench) -> list[Line]:
    def check(output: Path) -> None:
        found = [(result["verdict"], result["matched"]) for result in json.loads(output.read_text())["results"]]
        expect("rowcall", found, [("equal", ROWS)] * TABLES)

    sql = ";\n".join(
        f"CREATE TABLE t{number} (id serial PRIMARY KEY, name text, amount numeric(12, 2));"
        f"INSERT INTO t{number} (name, amount) SELECT md5(g::text), g FROM generate_series(1, {ROWS}) g"
        for number in range(TABLES)
    )
    urls = postgres.prepare(bench, [postgres.Dataset("tables", sql)] * 2)
    ours = bench.measure(Tool("rowcall", [str(bench.rowcall), "compare", *urls, "--format", "json"], check))
    scenario, goal = f"{TABLES} tables of {ROWS} rows", f"under {GOAL_SECONDS} s"
    return [Line(scenario, ours, "", duration(ours.seconds), goal, ours.seconds < GOAL_SECONDS)]


SCENARIOS: dict[str, Scenario] = {"tables": tables}
