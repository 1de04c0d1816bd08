"""What every suite shares: servers, timed runs whose answers are checked, and the lines of the result."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

REPO = Path(__file__).resolve().parent.parent
# A peer that takes longer is run only once.
SLOW_SECONDS = 15
TIMEOUT_SECONDS = 900
# The exit status of `timeout`.
TIMED_OUT = 124


class Failure(Exception):
    """A tool failed or gave a wrong answer."""


@dataclass(frozen=True)
class Tool:
    name: str
    command: list[str]
    # Gets the file that holds its stdout, and raises Failure unless the answer there is right.
    check: Callable[[Path], None]
    exit_status: int = 0
    # Runs before each run, off the clock.
    reset: Callable[[], object] = lambda: None


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mb: float
    finished: bool = True


@dataclass(frozen=True)
class Line:
    scenario: str
    ours: Timing
    beside: str
    result: str
    goal: str
    # None where what the goal refers to was not measured.
    met: bool | None


@dataclass
class Bench:
    rowcall: Path
    rows: int
    repeat: int
    with_peers: bool
    keep: Path | None
    scratch: Path
    stack: ExitStack
    versions: set[str] = field(default_factory=set)
    urls: dict[str, str] = field(default_factory=dict)

    def server(self, engine: str, name: str, settings: list[str]) -> str:
        """The URL of a server, which is started on first use and stopped with the benchmark."""
        name = f"{engine}-{name}"
        if name not in self.urls:
            keep = ["--keep", str(self.keep / name)] if self.keep else []
            command = [str(REPO / "scripts/servers" / engine), *keep, *settings]
            # In its own session Ctrl-C does not reach it, so it shuts down in order when the pipe closes.
            script = self.stack.enter_context(
                subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
                )
            )
            if not (script.stdout and (greeting := script.stdout.readline())):
                raise Failure(f"{name} did not start")
            self.urls[name] = greeting.split()[0]
        return self.urls[name]

    def run(self, tool: Tool, seconds_allowed: float = TIMEOUT_SECONDS) -> Timing:
        """One run with an empty job store. GNU time gives the peak RSS: Python's own would leak into its child's."""
        tool.reset()
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            output, errors, rss = (Path(folder, name) for name in ("stdout", "stderr", "rss"))
            limit = ["timeout", "--foreground", str(seconds_allowed)]
            command = ["time", "--quiet", "--format=%M", f"--output={rss}", *limit, *tool.command]
            environment = {name: value for name, value in os.environ.items() if not name.startswith(("PG", "ROWCALL"))}
            environment["ROWCALL_STATE"] = str(Path(folder, "state"))
            with output.open("w") as stdout, errors.open("w") as stderr:
                started = time.perf_counter()
                status = subprocess.call(command, stdout=stdout, stderr=stderr, env=environment)
                seconds = time.perf_counter() - started
            if status == TIMED_OUT:
                log(f"  {tool.name}: stopped after {duration(seconds)}")
                return Timing(seconds, 0, finished=False)
            if status != tool.exit_status:
                raise Failure(f"{tool.name} exited with {status}: {(errors.read_text() or output.read_text())[-600:]}")
            tool.check(output)
            timing = Timing(seconds, int(rss.read_text()) * 1024 / 1e6)
        log(f"  {tool.name}: {duration(timing.seconds)}, {timing.peak_mb:.0f} MB")
        return timing

    def measure(self, tool: Tool, *, peer_seconds: float | None = None) -> Timing:
        """The median time and the highest peak. A peer is stopped after `peer_seconds`, and if slow runs once."""
        runs = [self.run(tool, peer_seconds or TIMEOUT_SECONDS)]
        if not runs[0].finished and not peer_seconds:
            raise Failure(f"{tool.name} did not finish")
        if not runs[0].finished or (peer_seconds and runs[0].seconds > SLOW_SECONDS):
            return runs[0]
        runs += [self.run(tool) for _ in range(self.repeat - 1)]
        return Timing(statistics.median(run.seconds for run in runs), max(run.peak_mb for run in runs))

    def measure_peers(
        self, peers: list[Tool], *, only_fastest: bool = False, seconds_allowed: float = TIMEOUT_SECONDS
    ) -> dict[str, Timing | None]:
        """A peer that fails or answers wrongly gets no time. With `only_fastest`, one that falls behind is stopped."""
        timings: dict[str, Timing | None] = {}
        for peer in peers if self.with_peers else []:
            to_beat = [timing.seconds for timing in timings.values() if timing and only_fastest]
            try:
                timings[peer.name] = self.measure(peer, peer_seconds=min(to_beat, default=seconds_allowed))
            except Failure as failure:
                log(f"  {failure}")
                timings[peer.name] = None
        return timings


Scenario = Callable[[Bench], list[Line]]


def describe(timing: Timing | None) -> str:
    if not timing:
        return "gives no right answer"
    if not timing.finished:
        return f"stopped after {duration(timing.seconds)}"
    return f"{duration(timing.seconds)} ({timing.peak_mb:.0f} MB)"


def against_peers(scenario: str, ours: Timing, peers: dict[str, Timing | None], goal: float, also: str = "") -> Line:
    """A line whose goal is to be some times as fast as the fastest peer."""
    beside = [f"{name} {describe(timing)}" for name, timing in peers.items()]
    times = {name: timing.seconds for name, timing in peers.items() if timing}
    result, met = "", None
    if times:
        fastest = min(times, key=times.__getitem__)
        ratio = times[fastest] / ours.seconds
        bound = "" if (timing := peers[fastest]) and timing.finished else "over "
        result, met = f"{bound}{ratio:.2f}× {fastest}", ratio >= goal
    return Line(scenario, ours, ", ".join(filter(None, [*beside, also])), result, f"{goal:g}× the fastest peer", met)


def expect(tool: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Failure(f"{tool} answered {found}, and the right answer is {wanted}")


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.2f} s"


def log(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
