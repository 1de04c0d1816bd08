"""PostgreSQL servers with data sets. Each data set is a database, loaded once and never changed afterwards."""

import hashlib
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from harness import Bench, Failure, log

# The table and its indexes take about 270 bytes a row.
BUFFER_BYTES_PER_ROW = 330


@dataclass(frozen=True)
class Dataset:
    name: str
    sql: str
    # The data set that `sql` changes a copy of.
    base: "Dataset | None" = None

    @property
    def database(self) -> str:
        """Changes with the SQL, so that kept data is never stale."""
        return f"{self.name}_{hashlib.sha256(repr(self).encode()).hexdigest()[:8]}"


def psql(url: str) -> list[str]:
    return ["psql", "-XqAt", "-v", "ON_ERROR_STOP=1", url]


def query(url: str, sql: str) -> str:
    ran = subprocess.run(psql(url), input=sql, text=True, capture_output=True)
    if ran.returncode != 0:
        raise Failure(f"psql: {ran.stderr}")
    return ran.stdout.strip()


def server(bench: Bench, index: int) -> str:
    buffers = max(128, bench.rows * BUFFER_BYTES_PER_ROW >> 20)
    loading = ["wal_level=minimal", "max_wal_senders=0", "maintenance_work_mem=512MB", "autovacuum=off"]
    url = bench.server("postgres", str(index), [f"shared_buffers={buffers}MB", *loading])
    bench.versions.add("PostgreSQL " + query(url, "SHOW server_version").split()[0])
    return url


def copy_sql(server_url: str, name: str, of: Dataset | None) -> str:
    by_files = "STRATEGY FILE_COPY" if int(query(server_url, "SHOW server_version_num")) >= 150000 else ""
    return f"CREATE DATABASE {name} TEMPLATE {of.database if of else 'template0'} {by_files}"


def load(server_url: str, dataset: Dataset) -> str:
    """The URL of the data set's database. It takes its name only when it is whole."""
    root = server_url.rpartition("/")[0]
    if not query(server_url, f"SELECT 1 FROM pg_database WHERE datname = '{dataset.database}'"):
        if dataset.base:
            load(server_url, dataset.base)
        log(f"  loading {dataset.database}")
        query(server_url, f"DROP DATABASE IF EXISTS loading; {copy_sql(server_url, 'loading', dataset.base)}")
        query(f"{root}/loading", f"{dataset.sql};\nVACUUM (FREEZE, ANALYZE)")
        query(server_url, f"ALTER DATABASE loading RENAME TO {dataset.database}; CHECKPOINT")
    return f"{root}/{dataset.database}"


def warm(url: str) -> None:
    """Reads every table and index into shared buffers."""
    query(
        url,
        """CREATE EXTENSION IF NOT EXISTS pg_prewarm;
           SELECT sum(pg_prewarm(oid)) FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'i', 't')""",
    )


def prepare(bench: Bench, datasets: list[Dataset]) -> list[str]:
    """Gives each data set a server of its own, loads them side by side, and returns their URLs."""
    servers = [server(bench, index) for index in range(len(datasets))]
    with ThreadPoolExecutor() as pool:
        urls = list(pool.map(load, servers, datasets))
        list(pool.map(warm, urls))
    # Writing back what was just loaded would slow the first timed runs.
    os.sync()
    return urls


def end_other_queries(url: str) -> None:
    """A peer that was stopped leaves its queries running."""
    others = "datname = current_database() AND pid <> pg_backend_pid()"
    query(url, f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")


def add_comparator_extension(url: str) -> None:
    """Runs the extension's script by hand, which also works where its package was only unpacked."""
    if query(url, "SELECT 1 FROM pg_proc WHERE proname = 'cksum8'"):
        return
    program = Path(shutil.which("pg_comparator") or "").resolve()
    usr = next(folder for folder in program.parents if folder.name == "usr")
    version = int(query(url, "SHOW server_version_num")) // 10000
    scripts = sorted(usr.glob(f"share/postgresql/{version}/extension/pgcmp--*.sql"))
    if not scripts:
        raise Failure(f"pg_comparator has no extension for PostgreSQL {version}; pass --no-peers")
    lines = [line for line in scripts[-1].read_text().splitlines() if not line.startswith("\\echo")]
    query(url, "\n".join(lines).replace("MODULE_PATHNAME", str(usr / f"lib/postgresql/{version}/lib/pgcmp")))
