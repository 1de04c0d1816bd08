"""The Helm chart, installed in a real API server."""

import socket
import ssl
import unittest
from urllib.parse import urlsplit

from kubernetes import CHART, IMAGE, ApiServer, Namespace, Pod
from machine import DEPLOY, DRIFT, Json, Machine, counts, needs, run

COORDINATOR = ("statefulsets", "rowcall-coordinator")
WORKER = ("deployments", "rowcall-worker")
NIGHTLY = ("cronjobs", "rowcall-nightly")


@needs("helm")
class Templates(unittest.TestCase):
    def setUp(self) -> None:
        self.env = self.enterContext(Machine()).env

    def test_the_chart_passes_lint(self) -> None:
        run(["helm", "lint", "--strict", CHART, IMAGE, f"-f={DEPLOY}/example-values.yaml"], self.env)

    def test_bad_values_are_refused_with_their_cause(self) -> None:
        for values, cause in [
            ("image=", "set image"),
            ("worker.slot=2", "slot"),
            ("tls.mesh=true,tls.secret=mine", "not both"),
        ]:
            self.assertIn(cause, run(["helm", "template", CHART, IMAGE, f"--set={values}"], self.env, exits=1).stderr)

    def test_only_workers_can_write_to_the_archive_claim(self) -> None:
        for template, read_only in [("worker", "false"), ("coordinator", "true"), ("cron-jobs", None)]:
            render = ["helm", "template", CHART, IMAGE, f"-f={DEPLOY}/example-values.yaml"]
            render.append(f"--show-only=templates/{template}.yaml")
            self.assertNotIn("archive", run(render, self.env).stdout)
            text = run([*render, "--set=archive.existingClaim=vault"], self.env).stdout
            mount = f"mountPath: /srv/archive, readOnly: {read_only}"
            for wanted in [mount, "ROWCALL_ARCHIVE_ROOT, value: /srv/archive", 'claimName: "vault"']:
                self.assertEqual(wanted in text, read_only is not None, f"{wanted} in {template}")


@needs("helm", "kube-apiserver", "etcd", "openssl")
class Installed(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        cls.machine = cls.enterClassContext(Machine())
        cls.api = ApiServer(cls.machine)
        shop, drift = DEPLOY / "sample/shop.sql", DEPLOY / "sample/drift.sql"
        cls.passwords = {}
        for name, address, scripts in [("main", "db1:5432", [shop]), ("replica", "db2:5432", [shop, drift])]:
            url = cls.machine.database(address, scripts)
            cls.passwords[name] = password = urlsplit(url).password
            cls.machine.psql(url, "-c", f"CREATE USER app PASSWORD '{password}'; GRANT SELECT ON orders TO app")

    def install(self, name: str, values: Json) -> Namespace:
        namespace = Namespace(self.api, name)
        namespace.create("secrets", {"metadata": {"name": "rowcall-databases"}, "stringData": self.passwords})
        namespace.install(values)
        return namespace

    def run_first_job(self, namespace: Namespace) -> list[Pod]:
        pods = [Pod(self.machine, namespace, *workload) for workload in (COORDINATOR, WORKER, NIGHTLY)]
        coordinator, worker, nightly = pods
        coordinator.serve("rowcall-coordinator")
        # Pods start in any order, and a worker must not be restarted for want of a coordinator.
        working = worker.start()
        coordinator.start()

        coordinator.container.execute(["rowcall", "db", "test", "main"])
        self.assertEqual(counts(nightly.container.execute(nightly.container.command, exits=1)), DRIFT)
        scraped = coordinator.container.ports[int(coordinator.pod["metadata"]["annotations"]["prometheus.io/port"])]
        self.assertRegex(coordinator.http_get(scraped, "/metrics")[1], r"(?m)^rowcall_pending_shards 0")
        self.assertEqual(working.terminate(), 0)
        return pods

    def test_the_example_runs_a_first_job_over_tls_with_each_secret_only_where_it_is_needed(self) -> None:
        namespace = self.install("example", {})
        coordinator, worker, nightly = self.run_first_job(namespace)

        # The processes dialled 127.0.0.1, but pods check the certificate against the Service's name.
        context = ssl.create_default_context(cadata=namespace.secret("rowcall-tls")["ca.crt"])
        with socket.create_connection(("127.0.0.1", coordinator.port("api"))) as plain:
            host = urlsplit(worker.container.env["ROWCALL_COORDINATOR"]).hostname
            context.wrap_socket(plain, server_hostname=host).close()

        keys = namespace.secret("rowcall-keys")
        for pod, key in [(worker, "worker-token"), (nightly, "token")]:
            self.assertEqual([name for name, value in keys.items() if value in pod.container.env.values()], [key])
            files = [file.name for folder in pod.container.mounts.values() for file in folder.iterdir()]
            self.assertEqual(files, ["ca.crt"])
        for pod in (coordinator, worker, nightly):
            self.assertTrue(pod.spec["securityContext"]["readOnlyRootFilesystem"])
            self.assertFalse(pod.pod["spec"]["automountServiceAccountToken"])

        (rule,) = namespace.get(*NIGHTLY)["spec"]["jobTemplate"]["spec"]["podFailurePolicy"]["rules"]
        self.assertEqual((rule["action"], rule["onExitCodes"]["values"]), ("FailJob", [1]))
        (ingress,) = namespace.get("networkpolicies", "rowcall")["spec"]["ingress"]
        (peer,) = ingress["from"]
        for pod in (coordinator, worker, nightly):
            self.assertLessEqual(peer["podSelector"]["matchLabels"].items(), pod.pod["metadata"]["labels"].items())

    def test_a_first_job_runs_in_a_mesh_with_further_flags(self) -> None:
        values = {
            "tls": {"mesh": True},
            "coordinator": {"args": ["--retention", "90d", "--max-jobs", 10]},
            "autoscaler": {"enabled": False},
            "networkPolicy": {"enabled": False},
            "cronJobs": {"nightly": {"args": ["compare", "main", "replica", "--format=json", "--shard-rows", 1000000]}},
        }
        namespace = self.install("mesh", values)
        self.run_first_job(namespace)
        self.assertNotIn("rowcall-tls", namespace.names("secrets"))
        self.assertEqual(namespace.names("horizontalpodautoscalers"), [])

    def test_generated_secrets_survive_an_upgrade_and_the_keys_a_reinstall(self) -> None:
        namespace = self.install("upgraded", {})
        keys, tls = namespace.secret("rowcall-keys"), namespace.secret("rowcall-tls")
        namespace.install({"worker": {"slots": 2}})
        self.assertIn("--slots=2", namespace.admit(*WORKER)["spec"]["containers"][0]["args"])
        self.assertEqual((namespace.secret("rowcall-keys"), namespace.secret("rowcall-tls")), (keys, tls))
        namespace.helm("uninstall", "rowcall")
        namespace.install({})
        self.assertEqual(namespace.secret("rowcall-keys"), keys)

    def test_the_other_options_are_accepted(self) -> None:
        peers = [{"namespaceSelector": {"matchLabels": {"team": "data"}}}]
        placed = {
            "env": [{"name": "RUST_LOG", "value": "debug"}],
            "podAnnotations": {"team": "data"},
            "nodeSelector": {"pool": "batch"},
            "tolerations": [{"key": "batch", "operator": "Exists"}],
        }
        values = {
            "imagePullSecrets": [{"name": "pull"}],
            "keysSecret": "my-keys",
            "tls": {"secret": "my-tls"},
            "listenHost": "[::]",
            "otlpEndpoint": "http://collector:4317",
            "coordinator": placed | {"storageClass": "fast"},
            "worker": placed,
            "client": placed,
            "autoscaler": {"pendingShardsPerWorker": 16},
            "networkPolicy": {"clients": peers, "scrapers": peers},
            "cronJobs": {"nightly": {"timeZone": "Etc/UTC"}},
        }
        namespace = self.install("options", values)
        for workload in (COORDINATOR, WORKER, NIGHTLY):
            pod = namespace.admit(*workload)["spec"]
            self.assertEqual(pod["nodeSelector"], placed["nodeSelector"])
            self.assertIn("my-keys", str(pod["containers"][0]["env"]))
            self.assertIn("my-tls", str(pod["volumes"]))
        self.assertFalse({"rowcall-keys", "rowcall-tls"} & set(namespace.names("secrets")))
        _, external = namespace.get("horizontalpodautoscalers", "rowcall-worker")["spec"]["metrics"]
        self.assertEqual(external["external"]["metric"]["name"], "rowcall_pending_shards")
