"""The reference table, its variants, and ways for a copy to drift."""

from dataclasses import dataclass

from harness import REPO
from postgres import Dataset


@dataclass(frozen=True)
class Shape:
    """`orders` with a key and further columns. Its `id` always runs from 1, so that any drift applies."""

    name: str
    key: str = "id"
    added_columns: str = ""


PLAIN = Shape("orders")
# The rows lie in the order they were made, so a walk by key jumps about the table, as in production.
UUID_KEY = Shape("uuid", "ref", "md5(id::text)::uuid AS ref")
TEXT_KEY = Shape("text", "ref", "'c' || left(md5(id::text), 8) || '-' || id AS ref")
# The servers' own collation is "C", whose order is the cheapest to merge in. Production's is mostly a language's.
COLLATED_KEY = Shape("collated", "ref", """('c' || left(md5(id::text), 8) || '-' || id) COLLATE "en-US-x-icu" AS ref""")
COMPOSITE_KEY = Shape("composite", "shop,item", "(id % 1000)::int AS shop, id / 1000 AS item")
WIDE = Shape("wide", "id", "(SELECT string_agg(md5(id || '-' || n), '') FROM generate_series(1, 122) n) AS body")


@dataclass(frozen=True)
class Drift:
    """Conditions on `id` for the rows that the copy has changed, and for those that it lacks."""

    name: str
    changed: str = "false"
    missing: str = "false"


EQUAL = Drift("equal")
SPARSE = Drift("sparse", changed="id % 15013 = 0", missing="id % 15017 = 1")
TENTH = Drift("tenth", changed="id % 10 = 3")
TWO_FIFTHS = Drift("two_fifths", changed="id % 5 < 2")
EMPTY = Drift("empty", missing="true")


def drift_sql(drift: Drift) -> str:
    return f"""DELETE FROM orders WHERE {drift.missing};
                  UPDATE orders SET amount = amount + 0.01 WHERE {drift.changed}"""


def count_query(drift: Drift, ids: str) -> str:
    """How many rows are missing and how many changed. `ids` is a table of them."""
    return f"""SELECT concat(count(CASE WHEN {drift.missing} THEN 1 END), ' ',
                             count(CASE WHEN {drift.changed} AND NOT ({drift.missing}) THEN 1 END)) FROM {ids}"""


def dataset(shape: Shape, rows: int, drift: Drift = EQUAL) -> Dataset:
    if drift != EQUAL:
        return Dataset(f"{shape.name}_{rows}_{drift.name}", drift_sql(drift), dataset(shape, rows))
    if shape == PLAIN:
        return Dataset(f"orders_{rows}", f"\\set rows {rows}\n{(REPO / 'benches/orders.sql').read_text()}")
    sql = f"""CREATE TABLE shaped AS SELECT *, {shape.added_columns} FROM orders;
              DROP TABLE orders;
              ALTER TABLE shaped RENAME TO orders;
              ALTER TABLE orders ADD PRIMARY KEY ({shape.key})"""
    return Dataset(f"{shape.name}_{rows}", sql, dataset(PLAIN, rows))
