"""The suite for `rowcall compare` between PostgreSQL servers."""

import json
import shlex
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import orders
import postgres
from harness import Bench, Line, Scenario, Timing, Tool, against_peers, duration, expect
from orders import Drift, Shape
from wire import SLOW_LINK, Relay

MEMORY_GOAL_MB = 150
# 4 KB rows are about this many times as wide, so the table stays as large.
WIDE_FACTOR = 20


@dataclass(frozen=True)
class Comparison:
    """Loaded servers, the source first, and the right answer for each target."""

    urls: list[str]
    key: str
    rows: int
    missing: int
    changed: int
    table: str = "orders"
    last_column: str = "note"
    # Without a key, a changed row is one missing and one extra.
    is_keyed: bool = True

    @property
    def differences(self) -> int:
        return self.missing + self.changed


def prepare(
    bench: Bench, drift: Drift = orders.EQUAL, shape: Shape = orders.PLAIN, rows: int = 0, targets: int = 1
) -> Comparison:
    rows = rows or bench.rows
    urls = postgres.prepare(bench, [orders.dataset(shape, rows), *[orders.dataset(shape, rows, drift)] * targets])
    counts = postgres.query(urls[0], orders.count_query(drift, f"generate_series(1, {rows}) id"))
    missing, changed = map(int, counts.split())
    return Comparison(urls, shape.key, rows, missing, changed)


def rowcall(bench: Bench, it: Comparison, *flags: str) -> Tool:
    def check(output: Path) -> None:
        wanted = {"source_rows": it.rows, "target_rows": it.rows - it.missing, "matched": it.rows - it.differences}
        unpaired = 0 if it.is_keyed else it.changed
        wanted |= {"missing": it.missing + unpaired, "extra": unpaired, "changed": it.changed - unpaired}
        found = [{name: result[name] for name in wanted} for result in json.loads(output.read_text())["results"]]
        expect("rowcall", found, [wanted] * (len(it.urls) - 1))

    command = [str(bench.rowcall), "compare", *it.urls, "--table", it.table, "--format", "json", *flags]
    return Tool("rowcall", command, check, exit_status=int(it.differences > 0))


def first_words(output: Path) -> Counter[str]:
    with output.open() as lines:
        return Counter(line.split()[0] for line in lines if line.strip())


def pg_comparator(it: Comparison) -> Tool:
    def check(output: Path) -> None:
        expect("pg_comparator", first_words(output), Counter(INSERT=it.missing, UPDATE=it.changed))

    tables = [url.replace("postgres://", "pgsql://") + f"/{it.table}?{it.key}" for url in it.urls]
    return Tool("pg_comparator", ["pg_comparator", *tables], check)


def reladiff(it: Comparison) -> Tool:
    def check(output: Path) -> None:
        # A changed row is printed as both removed and added. Long rows wrap onto further lines.
        signs = first_words(output)
        expect("reladiff", (signs["-"], signs["+"]), (it.differences, it.changed))

    tables = [word for url in it.urls for word in (url.replace("postgres://", "postgresql://"), it.table)]
    keys = [word for column in it.key.split(",") for word in ("-k", column)]
    return Tool("reladiff", ["reladiff", *tables, *keys, "-c", "%", "-j", "2"], check)


def scan_floor(it: Comparison) -> Tool:
    """Touches the last column of every row on all servers at once, which no comparison can beat."""

    def check(output: Path) -> None:
        expect("the scan", len(output.read_text().split()), len(it.urls))

    sql = f"SELECT count({it.last_column}) FROM {it.table}"
    scans = (shlex.join([*postgres.psql(url), "-c", sql]) for url in it.urls)
    return Tool("scan floor", ["sh", "-c", " & ".join([*scans, "wait"])], check)


def race(bench: Bench, scenario: str, it: Comparison, goal: float) -> list[Line]:
    ours = bench.measure(rowcall(bench, it))
    floor = f"scan floor {duration(bench.measure(scan_floor(it)).seconds)}"
    for url in it.urls if bench.with_peers else []:
        postgres.add_comparator_extension(url)
    peers = bench.measure_peers([pg_comparator(it), reladiff(it)], only_fastest=True)
    for url in it.urls:
        postgres.end_other_queries(url)
    return [against_peers(scenario, ours, peers, goal, floor)]


def own_time_on_equal(bench: Bench) -> float:
    """Measured anew for each scenario that refers to it, since a machine's speed moves from minute to minute."""
    return bench.measure(rowcall(bench, prepare(bench))).seconds


def equal(bench: Bench) -> list[Line]:
    return race(bench, "Equal", prepare(bench), goal=3)


def sparse(bench: Bench) -> list[Line]:
    it = prepare(bench, orders.SPARSE)
    return race(bench, f"Sparse drift ({it.differences:,} differences)", it, goal=3)


def dense(scenario: str, drift: Drift, bench: Bench) -> list[Line]:
    it = prepare(bench, drift)
    ours = bench.measure(rowcall(bench, it))
    on_equal = own_time_on_equal(bench)
    limit = 2 * on_equal + it.differences / 250_000
    scenario = f"{scenario} ({it.differences:,} differences)"
    result = f"{ours.seconds / limit:.2f} of the limit"
    return [
        Line(scenario, ours, f"equal {duration(on_equal)}", result, f"at most {duration(limit)}", ours.seconds <= limit)
    ]


def three_targets(bench: Bench) -> list[Line]:
    ours = bench.measure(rowcall(bench, prepare(bench, targets=3)))
    on_one = own_time_on_equal(bench)
    ratio = ours.seconds / on_one
    return [Line("Three targets", ours, f"one {duration(on_one)}", f"{ratio:.2f}× one", "at most 2.1×", ratio <= 2.1)]


def shaped(scenario: str, shape: Shape, bench: Bench) -> list[Line]:
    rows = max(1, bench.rows // WIDE_FACTOR) if shape == orders.WIDE else bench.rows
    return race(
        bench, f"{scenario} ({rows:,} rows, sparse drift)", prepare(bench, orders.SPARSE, shape, rows), goal=2.5
    )


def hash_on_the_wire(bench: Bench) -> list[Line]:
    it = prepare(bench)
    ours = bench.measure(rowcall(bench, it, "--method", "hash"))
    meters = [Relay(url) for url in it.urls]
    bench.run(rowcall(bench, replace(it, urls=[meter.url for meter in meters]), "--method", "hash"))
    total = sum(meter.bytes for meter in meters)
    beside, result = f"{total:,} bytes, both ways on both sides", f"{total / it.rows:.3f} bytes a row"
    return [Line("Equal, `--method hash`", ours, beside, result, "under 1 byte a row", total < it.rows)]


def auto_on_links(bench: Bench) -> list[Line]:
    """`auto` beside the better of the two methods."""
    lines = []
    for link, rows in [(None, bench.rows // 5), (SLOW_LINK, bench.rows // 25)]:
        for drift in orders.EQUAL, orders.SPARSE, orders.TENTH:
            it = prepare(bench, drift, rows=max(1, rows))
            if link:
                it = replace(it, urls=[Relay(url, link).url for url in it.urls])
            times = {name: bench.measure(rowcall(bench, it, "--method", name)) for name in ("auto", "hash", "rows")}
            ours = times.pop("auto")
            ratio = ours.seconds / min(timing.seconds for timing in times.values())
            beside = ", ".join(f"`{name}` {duration(timing.seconds)}" for name, timing in times.items())
            scenario = f"`auto`, {'slow link' if link else 'loopback'}, {drift.name} ({it.rows:,} rows)"
            lines.append(Line(scenario, ours, beside, f"{ratio:.2f}× the better", "at most 1.2×", ratio <= 1.2))
    return lines


def over_a_slow_link(bench: Bench) -> list[Line]:
    it = prepare(bench, orders.SPARSE, rows=max(1, bench.rows // 5))
    slow = replace(it, urls=[Relay(url, SLOW_LINK).url for url in it.urls])
    return race(bench, f"Sparse drift over a slow link ({it.rows:,} rows)", slow, goal=2)


def small(bench: Bench) -> list[Line]:
    ours = bench.measure(rowcall(bench, prepare(bench, rows=100)))
    return [Line("100 rows", ours, "", duration(ours.seconds), "under 100 ms", ours.seconds < 0.1)]


def memory(bench: Bench) -> list[Line]:
    def line(it: Comparison, ours: Timing) -> Line:
        scenario = f"Memory, {it.rows:,} rows and {it.differences:,} differences"
        result = f"{ours.peak_mb:.0f} MB"
        return Line(scenario, ours, "", result, f"under {MEMORY_GOAL_MB} MB", ours.peak_mb < MEMORY_GOAL_MB)

    inputs = [(orders.EQUAL, bench.rows), (orders.TWO_FIFTHS, bench.rows), (orders.EQUAL, 4 * bench.rows)]
    prepared = (prepare(bench, drift, rows=rows) for drift, rows in inputs)
    return [line(it, bench.run(rowcall(bench, it))) for it in prepared]


SCENARIOS: dict[str, Scenario] = {
    "equal": equal,
    "sparse": sparse,
    "tenth": partial(dense, "A tenth changed", orders.TENTH),
    "empty": partial(dense, "An empty target", orders.EMPTY),
    "three": three_targets,
    "uuid": partial(shaped, "Random uuid keys", orders.UUID_KEY),
    "text": partial(shaped, "Text keys", orders.TEXT_KEY),
    "collated": partial(shaped, "Text keys in an ICU collation", orders.COLLATED_KEY),
    "composite": partial(shaped, "Composite keys", orders.COMPOSITE_KEY),
    "wide": partial(shaped, "4 KB rows", orders.WIDE),
    "hash": hash_on_the_wire,
    "auto": auto_on_links,
    "link": over_a_slow_link,
    "small": small,
    "memory": memory,
}
