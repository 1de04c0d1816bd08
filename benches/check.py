"""The suite for `rowcall check`."""

import json
import re
from pathlib import Path
from urllib.parse import urlsplit

import orders
import postgres
from harness import Bench, Line, Scenario, Tool, against_peers, expect
from postgres import Dataset

EMAIL = r"^[a-z0-9._]+@[a-z0-9.]+\.[a-z]{2,}$"
STATES = ["new", "paid", "shipped", "returned"]
# Each breaks a rule in a few rows. One row in ten has no note to begin with, and no rule asks for one.
DAMAGE = """UPDATE orders SET region = NULL WHERE id % 15013 = 0;
    UPDATE orders SET email = NULL WHERE id % 15017 = 1;
    UPDATE orders SET email = 'user at example.com' WHERE id % 15031 = 2;
    UPDATE orders SET status = 'lost' WHERE id % 15053 = 3;
    UPDATE orders SET note = 'short' WHERE id % 15061 = 4;
    UPDATE orders SET amount = -1 WHERE id % 15073 = 5"""

Rule = tuple[dict[str, object], str]
# Each with SQL that is true of a violation, as the oracle.
SIX: list[Rule] = [
    ({"type": "NotNull", "column": "region"}, "region IS NULL"),
    ({"type": "NotNull", "column": "email"}, "email IS NULL"),
    ({"type": "RegexMatch", "column": "email", "pattern": EMAIL}, f"email !~ '{EMAIL}'"),
    ({"type": "EnumIn", "column": "status", "values": STATES}, f"status NOT IN {tuple(STATES)}"),
    ({"type": "LengthRange", "column": "note", "min": 10, "max": 100}, "length(note) NOT BETWEEN 10 AND 100"),
    ({"type": "Range", "column": "amount", "min": 0, "max": 10000}, "amount NOT BETWEEN 0 AND 10000"),
]
TWENTY: list[Rule] = [
    *SIX,
    *(({"type": "NotNull", "column": name}, f"{name} IS NULL") for name in ("amount", "ship_date", "paid", "weight")),
    ({"type": "RegexMatch", "column": "note", "pattern": "^[0-9a-f ]+$"}, "note !~ '^[0-9a-f ]+$'"),
    ({"type": "EnumIn", "column": "region", "values": ["EU", "US", "APAC"]}, "region NOT IN ('EU', 'US', 'APAC')"),
    ({"type": "LengthRange", "column": "email", "max": 64}, "length(email) > 64"),
    ({"type": "LengthRange", "column": "status", "min": 3}, "length(status) < 3"),
    ({"type": "Range", "column": "weight", "min": 0, "max": 2000}, "weight NOT BETWEEN 0 AND 2000"),
    ({"type": "Range", "column": "customer_id", "min": 1}, "customer_id < 1"),
    ({"type": "Range", "column": "ship_date", "min": "2024-01-01"}, "ship_date < '2024-01-01'"),
    ({"type": "Scale", "column": "amount", "max": 2}, "amount <> round(amount, 2)"),
    ({"type": "CustomSql", "violation": "updated_at < created_at"}, "updated_at < created_at"),
    ({"type": "NotNull", "column": "ship_date", "filter": "paid"}, "paid AND ship_date IS NULL"),
]
SODA_CHECKS = f"""checks for orders:
  - missing_count(region) = 0
  - missing_count(email) = 0
  - invalid_count(email) = 0:
      valid regex: '{EMAIL}'
  - invalid_count(status) = 0:
      valid values: {json.dumps(STATES)}
  - invalid_count(note) = 0:
      valid min length: 10
      valid max length: 100
  - invalid_count(amount) = 0:
      valid min: 0
      valid max: 10000
"""


def prepare(bench: Bench, rows: int, rules: list[Rule]) -> tuple[str, list[int]]:
    """The damaged table's URL, and how many rows break each rule."""
    [url] = postgres.prepare(bench, [Dataset(f"damaged_{rows}", DAMAGE, orders.dataset(orders.PLAIN, rows))])
    counts = ", ".join(f"count(*) FILTER (WHERE {sql})" for _, sql in rules)
    return url, [int(count) for count in postgres.query(url, f"SELECT {counts} FROM orders").split("|")]


def rowcall(bench: Bench, url: str, rules: list[Rule], wanted: list[int], *flags: str, table: str = "orders") -> Tool:
    def check(output: Path) -> None:
        expect("rowcall", [result["violations"] for result in json.loads(output.read_text())["results"]], wanted)

    file = bench.scratch / "rules.json"
    file.write_text(json.dumps({"table": table, "rules": [rule for rule, _ in rules]}))
    command = [str(bench.rowcall), "check", url, "--rules", str(file), "--format", "json", *flags]
    return Tool("rowcall", command, check, exit_status=int(any(wanted)))


def soda(bench: Bench, url: str, wanted: list[int]) -> Tool:
    def check(output: Path) -> None:
        found = re.findall(r"(\w+\(\w+\)) = 0 \[\w+\]\s+\[[^]]*\]\s+check_value: (\d+)", output.read_text())
        names = re.findall(r"- (\S+) = 0", SODA_CHECKS)
        expect("Soda Core", [int(dict(found).get(name, 0)) for name in names], wanted)

    at = urlsplit(url)
    source = {"type": "postgres", "host": at.hostname, "port": at.port, "username": at.username}
    source |= {"password": at.password, "database": at.path[1:], "schema": "public"}
    settings = {"data_source shop": source}
    (bench.scratch / "soda.yml").write_text(json.dumps(settings))
    (bench.scratch / "checks.yml").write_text(SODA_CHECKS)
    home = bench.scratch / "soda-home"
    (home / ".soda").mkdir(parents=True, exist_ok=True)
    (home / ".soda/config.yml").write_text("send_anonymous_usage_stats: false\n")
    files = [str(bench.scratch / name) for name in ("soda.yml", "checks.yml")]
    command = ["env", f"HOME={home}", "soda", "scan", "-d", "shop", "-c", *files]
    return Tool("Soda Core", command, check, exit_status=2 if any(wanted) else 0)


def six(bench: Bench) -> list[Line]:
    url, wanted = prepare(bench, bench.rows, SIX)
    ours = bench.measure(rowcall(bench, url, SIX, wanted))
    return [against_peers("Six rules", ours, bench.measure_peers([soda(bench, url, wanted)]), 2)]


def six_on_clean_rows(bench: Bench) -> list[Line]:
    """A peer that finds nothing fetches no samples."""
    [url] = postgres.prepare(bench, [orders.dataset(orders.PLAIN, bench.rows)])
    ours = bench.measure(rowcall(bench, url, SIX, [0] * 6))
    return [against_peers("Six rules, none broken", ours, bench.measure_peers([soda(bench, url, [0] * 6)]), 2)]


def twenty(bench: Bench) -> list[Line]:
    url, wanted = prepare(bench, 4 * bench.rows, TWENTY)
    ours = bench.measure(rowcall(bench, url, TWENTY, wanted))
    met = ours.seconds < 30 and ours.peak_mb < 150
    return [Line(f"Twenty rules on {4 * bench.rows:,} rows", ours, "", "", "under 30 s and 150 MB", met)]


SCENARIOS: dict[str, Scenario] = {"check": six, "check-clean": six_on_clean_rows, "check-twenty": twenty}
