"""`rowcall compare` on tables that nothing was tuned to, and on awkward ones, each at two sizes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import compare
import orders
import postgres
from compare import Comparison
from harness import Bench, Line, Scenario, against_peers, duration
from postgres import Dataset

GROWTH = 10
# A peer that takes this many times as long as rowcall is stopped.
LOST_FACTOR = 6

# TPC-H's columns, key and widths, with values that are computed here.
LINEITEM = """CREATE TABLE lineitem AS SELECT (i + 3) / 4 * 8 AS l_orderkey, (i * 7919 % 200000)::int AS l_partkey,
  (i * 104729 % 10000)::int AS l_suppkey, (1 + (i + 3) % 4)::int AS l_linenumber,
  (1 + i % 50)::numeric(15,2) AS l_quantity, (i * 3701 % 10000000 / 100.0)::numeric(15,2) AS l_extendedprice,
  (i % 11 / 100.0)::numeric(15,2) AS l_discount, (i % 9 / 100.0)::numeric(15,2) AS l_tax,
  substr('ANR', 1 + (i % 3)::int, 1)::char(1) AS l_returnflag,
  substr('FO', 1 + (i % 2)::int, 1)::char(1) AS l_linestatus,
  date '1992-01-02' + (i * 31 % 2500)::int AS l_shipdate, date '1992-02-01' + (i * 31 % 2450)::int AS l_commitdate,
  date '1992-01-09' + (i * 31 % 2520)::int AS l_receiptdate,
  (ARRAY['DELIVER IN PERSON', 'COLLECT COD', 'NONE', 'TAKE BACK RETURN'])[1 + i % 4]::char(25) AS l_shipinstruct,
  (ARRAY['AIR', 'MAIL', 'RAIL', 'SHIP', 'TRUCK'])[1 + i % 5]::char(10) AS l_shipmode,
  left(md5(i::text) || ' furiously', 10 + (i % 33)::int)::varchar(44) AS l_comment
  FROM generate_series(1::bigint, {rows}) i;
  ALTER TABLE lineitem ADD PRIMARY KEY (l_orderkey, l_linenumber)"""
# As `pgbench -i` makes it.
ACCOUNTS = """CREATE TABLE pgbench_accounts (aid int PRIMARY KEY, bid int, abalance int, filler char(84));
  INSERT INTO pgbench_accounts SELECT i, (i - 1) / 100000 + 1, 0, '' FROM generate_series(1, {rows}) i"""
MEGABYTES = """CREATE TABLE orders (id bigint PRIMARY KEY, amount numeric(12,2), note bytea);
  ALTER TABLE orders ALTER note SET STORAGE EXTERNAL;
  INSERT INTO orders SELECT i, i, convert_to(repeat(md5(i::text), 32768), 'UTF8') FROM generate_series(1, {rows}) i"""
UNINDEXED = "ALTER TABLE orders DROP CONSTRAINT orders_pkey"
ONE_INSTANT = "UPDATE orders SET created_at = '2024-02-01' WHERE id % 10 <> 0; CLUSTER orders USING orders_pkey"


@dataclass(frozen=True)
class Case:
    title: str
    source: Callable[[int], Dataset]
    # The target, where it is more than a drifted copy of the source.
    target: Callable[[int], Dataset] | None = None
    table: str = "orders"
    key: str = "id"
    last_column: str = "note"
    # An expression that counts the rows from 1, and the column that drifts.
    number: str = "id"
    amount: str = "amount"
    changed: str = "{n} % 15013 = 0"
    missing: str = "{n} % 15017 = 1"
    flags: tuple[str, ...] = ()
    is_keyed: bool = True
    rows_divisor: int = 5


def made_by(name: str, sql: str) -> Callable[[int], Dataset]:
    return lambda rows: Dataset(f"{name}_{rows}", sql.format(rows=rows))


def orders_after(name: str, sql: str) -> Callable[[int], Dataset]:
    return lambda rows: Dataset(f"{name}_{rows}", sql, orders.dataset(orders.PLAIN, rows))


CASES = {
    "lineitem": Case(
        "TPC-H `lineitem`",
        made_by("lineitem", LINEITEM),
        table="lineitem",
        key="l_orderkey,l_linenumber",
        last_column="l_comment",
        number="(l_orderkey / 2 + l_linenumber - 4)",
        amount="l_tax",
    ),
    "pgbench": Case(
        "`pgbench_accounts`",
        made_by("accounts", ACCOUNTS),
        table="pgbench_accounts",
        key="aid",
        last_column="filler",
        number="aid",
        amount="abalance",
    ),
    "keyless": Case("No key", orders_after("unindexed", UNINDEXED), is_keyed=False),
    "unindexed": Case("No index", orders_after("unindexed", UNINDEXED), flags=("--key", "id")),
    "collations": Case(
        "Random text keys, in two collations",
        partial(orders.dataset, orders.TEXT_KEY),
        partial(orders.dataset, orders.COLLATED_KEY),
        key="ref",
    ),
    "megabyte": Case(
        "Rows of 1 MB", made_by("megabytes", MEGABYTES), changed="{n} % 97 = 0", missing="{n} = 1", rows_divisor=10_000
    ),
    "instant": Case(
        "One instant with nine rows in ten",
        orders_after("instant", ONE_INSTANT),
        flags=("--time-column", "created_at", "--from", "2023-01-01", "--to", "2100-01-01"),
    ),
    "different": Case("Every row different", partial(orders.dataset, orders.PLAIN), changed="true", missing="false"),
}


def prepare(bench: Bench, case: Case, rows: int) -> Comparison:
    changed, missing = (condition.format(n=case.number) for condition in (case.changed, case.missing))
    drift = f"""DELETE FROM {case.table} WHERE {missing};
                UPDATE {case.table} SET {case.amount} = {case.amount} + 1 WHERE {changed}"""
    copy = (case.target or case.source)(rows)
    urls = postgres.prepare(bench, [case.source(rows), Dataset(f"{copy.name}_drifted", drift, copy)])
    counts = f"count(*) FILTER (WHERE {missing}), count(*) FILTER (WHERE {changed} AND NOT ({missing}))"
    gone, altered = map(int, postgres.query(urls[0], f"SELECT {counts} FROM {case.table}").split("|"))
    return Comparison(urls, case.key, rows, gone, altered, case.table, case.last_column, case.is_keyed)


def measure(case: Case, bench: Bench) -> list[Line]:
    rows = max(GROWTH, bench.rows // case.rows_divisor)
    tenth = bench.measure(compare.rowcall(bench, prepare(bench, case, rows // GROWTH), *case.flags))
    it = prepare(bench, case, rows)
    ours = bench.measure(compare.rowcall(bench, it, *case.flags))
    for url in it.urls if bench.with_peers else []:
        postgres.add_comparator_extension(url)
    # The peers cannot do without a key, so they are told one.
    peers = [compare.pg_comparator(it), compare.reladiff(it)]
    timings = bench.measure_peers(peers, only_fastest=True, seconds_allowed=LOST_FACTOR * ours.seconds)
    for url in it.urls:
        postgres.end_other_queries(url)
    line = against_peers(f"{case.title} ({rows:,} rows)", ours, timings, 2)
    return [replace(line, beside=f"{line.beside}; a tenth of the rows {duration(tenth.seconds)}")]


SCENARIOS: dict[str, Scenario] = {name: partial(measure, case) for name, case in CASES.items()}
