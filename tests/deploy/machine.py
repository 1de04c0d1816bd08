"""Stands in for a container engine: runs a container's command on loopback, with its mounts in a temporary folder."""

import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
import unittest
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

REPO = Path(__file__).resolve().parents[2]
DEPLOY = REPO / "deploy"
PATIENCE = 90
# What deploy/sample/drift.sql does.
DRIFT = {"matched": 9995, "missing": 2, "extra": 1, "changed": 3}

Json = dict[str, Any]


def needs(*programs: str) -> Callable[[Any], Any]:
    absent = [program for program in programs if not shutil.which(program)]
    return unittest.skipIf(bool(absent), f"not on PATH: {', '.join(absent)}")


def run(command: list[str], env: dict[str, str], exits: int = 0) -> subprocess.CompletedProcess[str]:
    ran = subprocess.run(command, env=env, text=True, capture_output=True, timeout=PATIENCE, stdin=subprocess.DEVNULL)
    assert ran.returncode == exits, f"{command} exited {ran.returncode}:\n{ran.stdout}{ran.stderr}"
    return ran


def counts(report: str) -> dict[str, int]:
    (result,) = json.loads(report)["results"]
    return {kind: result[kind] for kind in DRIFT}


@dataclass
class Process:
    popen: subprocess.Popen[bytes]
    log: Path

    def wait_until(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE
        while self.popen.poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                if ready():
                    return
            time.sleep(0.05)
        raise AssertionError(f"{self.popen.args} did not get ready:\n{self.log.read_text()[-3000:]}")

    def terminate(self) -> int:
        self.popen.terminate()
        return self.popen.wait(PATIENCE)


class Machine(ExitStack):
    """Closing it ends every process that it started and removes their files."""

    def __init__(self) -> None:
        super().__init__()
        self.root = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="rowcall-deploy.")))
        # None of the user's settings, so that no tool can find a real cluster.
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.root)}
        # The loopback port that stands for each HOST:PORT.
        self.routes: dict[str, int] = {}

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.root))

    def port(self) -> int:
        """Stays bound, so that only a server that sets SO_REUSEADDR and asks for it by number can have it."""
        holder = self.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]

    def start(self, command: list[str], env: dict[str, str]) -> Process:
        log = self.folder() / "log"
        with log.open("w") as output:
            popen = self.enter_context(subprocess.Popen(command, env=env, cwd=log.parent, stdout=output, stderr=output))
        self.callback(popen.kill)
        return Process(popen, log)

    def database(self, address: str, scripts: list[Path]) -> str:
        """Serves a database named shop as `address`, and returns its URL."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        server = self.enter_context(subprocess.Popen([REPO / "scripts/servers/postgres"], text=True, **pipes))
        url = server.stdout.readline().split()[0]
        self.routes[address] = urlsplit(url).port
        self.psql(url, "-c", "CREATE DATABASE shop")
        url = url.rpartition("/")[0] + "/shop"
        self.psql(url, *(f"--file={script}" for script in scripts))
        return url

    def psql(self, url: str, *arguments: str) -> None:
        libraries = {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
        run(["psql", "-Xq", "-v", "ON_ERROR_STOP=1", url, *arguments], self.env | libraries)


@dataclass
class Container:
    """An address or a path that nothing maps is an error, so no process leaves loopback or the temporary folder."""

    machine: Machine
    command: list[str]
    env: dict[str, str]
    mounts: dict[str, Path]
    ports: dict[int, int] = field(default_factory=dict)

    def local_addresses(self, text: str) -> str:
        def route(address: re.Match[str]) -> str:
            host, port = address.groups()
            return f"127.0.0.1:{self.ports[int(port)] if host == '0.0.0.0' else self.machine.routes[address[0]]}"

        return re.sub(r"([\w.-]+):(\d+)\b", route, text)

    def local(self, word: str) -> str:
        path = re.fullmatch(r"(--[\w-]+=)?(/.*)", word)
        if not path:
            return self.local_addresses(word)
        (mount,) = (mount for mount in self.mounts if Path(path[2]).is_relative_to(mount))
        return f"{path[1] or ''}{self.mounts[mount] / Path(path[2]).relative_to(mount)}"

    def invocation(self, command: list[str]) -> tuple[list[str], dict[str, str]]:
        assert command[0] == "rowcall", f"the image has no {command[0]}"
        env = {name: self.local(value) for name, value in self.env.items()}
        # The root filesystem is read-only, so nothing may need a home.
        env["HOME"] = "/dev/null"
        return [os.environ["ROWCALL_TEST_BINARY"], *map(self.local, command[1:])], env

    def start(self) -> Process:
        if "ROWCALL_CONFIG" in self.env:
            config = Path(self.local(self.env["ROWCALL_CONFIG"]))
            config.write_text(self.local_addresses(config.read_text()))
        return self.machine.start(*self.invocation(self.command))

    def execute(self, command: list[str], exits: int = 0) -> str:
        return run(*self.invocation(command), exits).stdout
