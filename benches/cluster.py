"""The suite for a separate coordinator and workers."""

import json
import os
import re
import secrets
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import compare
from harness import Bench, Failure, Line, Scenario, Timing, duration

SHARDS = 1_000_000
SIMULATED_WORKERS = 200
DISPATCH_SECONDS = 10


@dataclass(frozen=True)
class Cluster:
    """A running coordinator, and the means to start its workers and clients."""

    rowcall: str
    pid: int
    url: str
    environment: dict[str, str]
    stack: ExitStack

    def start(self, command: list[str]) -> None:
        process = self.stack.enter_context(subprocess.Popen(command, env=self.environment, stderr=subprocess.DEVNULL))
        self.stack.callback(process.kill)

    def add_workers(self, count: int) -> None:
        for _ in range(count):
            self.start([self.rowcall, "worker", "--coordinator", self.url])

    @property
    def client(self) -> list[str]:
        """What makes a command line a client's."""
        return ["env", f"ROWCALL_COORDINATOR={self.url}", f"ROWCALL_TOKEN={self.environment['ROWCALL_TOKEN']}"]

    def ask(self, *words: str) -> str:
        command = [self.rowcall, *words, "--coordinator", self.url]
        return subprocess.check_output(command, env=self.environment, text=True)

    def peak_mb(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


@contextmanager
def coordinator(bench: Bench) -> Iterator[Cluster]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=bench.scratch)))
        tokens = {name: secrets.token_hex(16) for name in ("ROWCALL_TOKEN", "ROWCALL_WORKER_TOKEN")}
        environment = {**os.environ, **tokens, "ROWCALL_STATE": str(folder / "state")}
        environment["ROWCALL_ARCHIVE_ROOT"] = str(folder)
        log = stack.enter_context((folder / "log").open("w"))
        command = [str(bench.rowcall), "coordinator", "--listen", "127.0.0.1:0"]
        process = stack.enter_context(subprocess.Popen(command, env=environment, stderr=log))
        stack.callback(process.kill)
        while not (address := re.search(r"listening on (\S+)\s", (folder / "log").read_text())):
            if process.poll() is not None:
                raise Failure(f"the coordinator did not start: {(folder / 'log').read_text()}")
            time.sleep(0.02)
        yield Cluster(str(bench.rowcall), process.pid, f"http://{address[1]}", environment, stack)


def through_a_cluster(bench: Bench) -> list[Line]:
    it = compare.prepare(bench)
    embedded = bench.measure(compare.rowcall(bench, it))
    with coordinator(bench) as cluster:
        cluster.add_workers(2)
        tool = compare.rowcall(bench, it)
        ours = bench.measure(replace(tool, command=[*cluster.client, *tool.command]))
    ratio, beside = ours.seconds / embedded.seconds, f"in process {duration(embedded.seconds)}"
    return [
        Line("Equal, with a coordinator and two workers", ours, beside, f"{ratio:.2f}×", "at most 1.1×", ratio <= 1.1)
    ]


def dispatch(bench: Bench) -> list[Line]:
    it = compare.prepare(bench)
    shards = min(SHARDS, bench.rows)
    with coordinator(bench) as cluster:
        flags = ["--table", "orders", "--shard-rows", str(bench.rows // shards), "--max-connections", "1000"]
        started = time.perf_counter()
        job = cluster.ask("compare", *it.urls, *flags, "--detach").strip()

        def progress() -> tuple[bool, int, int]:
            status = json.loads(cluster.ask("job", "show", job, "--format", "json"))
            return status["planning"], status["shards"]["total"], status["shards"]["done"]

        while progress()[0]:
            time.sleep(0.5)
        planning = time.perf_counter() - started
        simulator = bench.rowcall.parent / "examples/simulated_workers"
        cluster.start([str(simulator), cluster.url, str(SIMULATED_WORKERS)])
        started = time.perf_counter()
        time.sleep(DISPATCH_SECONDS)
        _, total, done = progress()
        seconds, peak = time.perf_counter() - started, cluster.peak_mb()
    return [
        Line(
            f"Planning and holding {total:,} shards",
            Timing(planning, peak),
            "",
            f"{peak:.0f} MB",
            "under 300 MB",
            peak < 300,
        ),
        Line(
            f"Dispatching to {SIMULATED_WORKERS} simulated workers",
            Timing(seconds, peak),
            f"{done:,} shards stored",
            f"{done / seconds:,.0f} a second",
            "2,000 a second",
            done / seconds >= 2000,
        ),
    ]


SCENARIOS: dict[str, Scenario] = {"cluster": through_a_cluster, "dispatch": dispatch}
