"""The Compose file, as docker-compose reads it."""

import json
import os
import secrets
import shutil
import subprocess
import unittest
from pathlib import Path

from machine import DEPLOY, DRIFT, PATIENCE, Container, Json, Machine, counts, needs, run


def container(machine: Machine, service: Json) -> Container:
    mounts = {path: machine.folder() for path in service.get("tmpfs", [])}
    for volume in service["volumes"]:
        folder = machine.folder()
        mounts[volume["target"]] = Path(shutil.copy(volume["source"], folder)) if volume["type"] == "bind" else folder
    return Container(machine, ["rowcall", *service["command"]], service["environment"], mounts)


@needs("docker-compose")
class Compose(unittest.TestCase):
    def test_the_services_find_the_drift_in_the_sample(self) -> None:
        machine = self.enterContext(Machine())
        names = ["ROWCALL_TOKEN", "ROWCALL_WORKER_TOKEN", "ROWCALL_SECRET_KEY", "SAMPLE_PASSWORD"]
        env = machine.env | {name: secrets.token_hex(16) for name in names}
        command = ["docker-compose", f"--file={DEPLOY}/compose.yaml", f"--env-file={os.devnull}", "config"]
        services = json.loads(run([*command, "--format=json"], env).stdout)["services"]

        for name in ("main", "replica"):
            url = machine.database(f"{name}:5432", [Path(volume["source"]) for volume in services[name]["volumes"]])
            password = services[name]["environment"]["POSTGRES_PASSWORD"]
            machine.psql(url, "-c", f"ALTER USER postgres PASSWORD '{password}'")
        coordinator, worker = container(machine, services["coordinator"]), container(machine, services["worker"])
        machine.routes["coordinator:7460"] = coordinator.ports[7460] = machine.port()
        # Nothing listens there: a job must not depend on its traces.
        machine.routes["jaeger:4317"] = machine.port()

        def healthy() -> bool:
            check, env = coordinator.invocation(services["coordinator"]["healthcheck"]["test"][1:])
            return subprocess.run(check, env=env, capture_output=True, timeout=PATIENCE).returncode == 0

        coordinator.start().wait_until(healthy)
        worker.start()
        report = coordinator.execute(["rowcall", "compare", "main", "replica", "--format=json"], exits=1)
        self.assertEqual(counts(report), DRIFT)
        self.assertNotIn(env["ROWCALL_TOKEN"], worker.env.values())
