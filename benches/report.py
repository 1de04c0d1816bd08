"""The suite for `rowcall job report`."""

import json
import subprocess
from pathlib import Path

import compare
import orders
from harness import Bench, Failure, Line, Scenario, Tool, expect

GOAL_SECONDS = 2


def report(bench: Bench) -> list[Line]:
    """The HTML report of a stored job in which two fifths of the rows changed."""
    it = compare.prepare(bench, orders.TWO_FIFTHS)
    in_store = ["env", "-u", "ROWCALL_COORDINATOR", f"ROWCALL_STATE={bench.scratch / 'report-state'}"]
    compared = subprocess.run([*in_store, *compare.rowcall(bench, it).command], capture_output=True, text=True)
    if compared.returncode != 1:
        raise Failure(f"rowcall exited with {compared.returncode}: {compared.stderr[-600:]}")

    def check(output: Path) -> None:
        wanted = ["<h1>different</h1>", f"of {it.differences:,} differences"]
        expect("rowcall", [text for text in wanted if text in output.read_text()], wanted)

    job = json.loads(compared.stdout)["job"]
    command = [*in_store, str(bench.rowcall), "job", "report", job, "--format", "html"]
    ours = bench.measure(Tool("rowcall", command, check))
    goal = f"under {GOAL_SECONDS} s and {compare.MEMORY_GOAL_MB} MB"
    met = ours.seconds < GOAL_SECONDS and ours.peak_mb < compare.MEMORY_GOAL_MB
    return [Line("report", ours, "", f"HTML of {it.differences:,} differences", goal, met)]


SCENARIOS: dict[str, Scenario] = {"report": report}
