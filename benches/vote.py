"""The suite for `rowcall vote`."""

import json
import os
from pathlib import Path

import compare
import orders
import postgres
from compare import Comparison
from harness import Bench, Line, Scenario, Tool, duration, expect
from postgres import Dataset

SERVERS = 3
# Each server holds this many nodes, so that all nine fit in the buffers.
NODES_ON_A_SERVER = 3


def nodes(bench: Bench, rows: int) -> list[str]:
    """Nine equal nodes, taking turns among the servers."""
    table = orders.dataset(orders.PLAIN, rows)
    copies = [table, *(Dataset(f"node{n}_{rows}", "SELECT", table) for n in range(1, NODES_ON_A_SERVER))]
    urls = [url for copy in copies for url in postgres.prepare(bench, [copy] * SERVERS)]
    os.sync()
    return urls


def vote(bench: Bench, urls: list[str], rows: list[int], outliers: list[str], *flags: str) -> Tool:
    def check(output: Path) -> None:
        [result] = json.loads(output.read_text())["results"]
        expect("rowcall", ([node["rows"] for node in result["nodes"]], result["outliers"]), (rows, outliers))

    command = [str(bench.rowcall), "vote", *urls, "--table", "orders", "--format", "json", *flags]
    return Tool(f"vote of {len(urls)}", command, check, exit_status=int(bool(outliers)))


def scaling(bench: Bench) -> list[Line]:
    rows = max(1, bench.rows // NODES_ON_A_SERVER)
    urls = nodes(bench, rows)
    two = bench.measure(compare.rowcall(bench, Comparison(urls[:2], "id", rows, 0, 0)))
    times = {count: bench.measure(vote(bench, urls[:count], [rows] * count, [])) for count in (3, 5, 7, 9)}
    ratio, beside = times[3].seconds / two.seconds, f"compare of two {duration(two.seconds)}"
    lines = [Line(f"Vote of 3 ({rows:,} rows)", times[3], beside, f"{ratio:.2f}×", "at most 1.6×", ratio <= 1.6)]
    for count in (5, 7, 9):
        each = times[count].seconds / count / (times[3].seconds / 3)
        result = f"{each:.2f}× the time a node of 3"
        lines.append(Line(f"Vote of {count}", times[count], "", result, "at most 1.1×", each <= 1.1))
    return lines


def drifted(bench: Bench) -> list[Line]:
    rows = max(1, bench.rows // NODES_ON_A_SERVER)
    it = compare.prepare(bench, orders.SPARSE, rows=rows)
    third = nodes(bench, rows)[2]
    two = bench.measure(compare.rowcall(bench, it))
    ours = bench.measure(vote(bench, [*it.urls, third], [rows, rows - it.missing, rows], ["node2"]))
    ratio, beside = ours.seconds / two.seconds, f"compare of two {duration(two.seconds)}"
    return [Line("Vote of 3, one with sparse drift", ours, beside, f"{ratio:.2f}×", "at most 1.6×", ratio <= 1.6)]


SCENARIOS: dict[str, Scenario] = {"vote": scaling, "vote-sparse": drifted}
