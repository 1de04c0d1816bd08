"""Measures rowcall beside its peers and prints a Markdown table. Run it through scripts/bench."""

import argparse
import os
import re
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import archive
import check
import cluster
import commands
import compare
import mariadb
import repair
import report
import shapes
import vote
import whole
from harness import Bench, Failure, Line, Scenario, duration, log

SCENARIOS: dict[str, Scenario] = {
    **compare.SCENARIOS,
    **archive.SCENARIOS,
    **check.SCENARIOS,
    **cluster.SCENARIOS,
    **commands.SCENARIOS,
    **mariadb.SCENARIOS,
    **repair.SCENARIOS,
    **report.SCENARIOS,
    **shapes.SCENARIOS,
    **vote.SCENARIOS,
    **whole.SCENARIOS,
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def scenario_names(text: str) -> list[str]:
    if unknown := [name for name in text.split(",") if name not in SCENARIOS]:
        raise argparse.ArgumentTypeError(f"no scenario {unknown[0]}; there are {', '.join(SCENARIOS)}")
    return text.split(",")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--rows", type=positive, default=5_000_000, metavar="N", help="rows of the table (default: 5000000)")
    add("--only", type=scenario_names, default=list(SCENARIOS), metavar="A,B", help=f"of: {', '.join(SCENARIOS)}")
    add("--no-peers", action="store_true", help="measure only rowcall")
    add("--repeat", type=positive, default=3, metavar="N", help="runs to take the median of (default: 3)")
    add("--rowcall", type=Path, metavar="BINARY", help="measure this binary and build none")
    add("--keep", type=Path, metavar="DIR", help="keep the servers' data here, so that the next run loads nothing")
    return parser.parse_args()


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return f"{len(os.sched_getaffinity(0))} cores ({model[1] if model else os.uname().machine}), {memory:.0f} GiB"


def markdown(lines: list[Line]) -> str:
    rows = [["Scenario", "rowcall", "Peak RSS", "Beside it", "Result", "Goal", "Met"], ["---"] * 7]
    for line in lines:
        met = {True: "yes", False: "**no**", None: "not measured"}[line.met]
        ours = [duration(line.ours.seconds), f"{line.ours.peak_mb:.0f} MB"]
        rows.append([line.scenario, *ours, line.beside, line.result, line.goal, met])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    options = parse_options()
    lines: list[Line] = []
    with ExitStack() as stack:
        bench = Bench(
            rowcall=options.rowcall.resolve(),
            rows=options.rows,
            repeat=options.repeat,
            with_peers=not options.no_peers,
            keep=options.keep,
            scratch=Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rowcall-bench."))),
            stack=stack,
        )
        try:
            for name in options.only:
                log(f"{name}:")
                lines += SCENARIOS[name](bench)
        finally:
            # A scenario that fails must not cost the figures of those before it.
            print(f"{bench.rows:,} rows; median of {bench.repeat}; {'; '.join(sorted(bench.versions))}; {hardware()}\n")
            print(markdown(lines), flush=True)


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(f"bench: {failure}")
