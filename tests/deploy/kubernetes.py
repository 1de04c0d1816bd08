"""A real API server with no nodes, and the part of a kubelet that turns a pod into a process."""

import base64
import http.client
import json
import secrets
import ssl
from pathlib import Path

from machine import DEPLOY, PATIENCE, Container, Json, Machine, Process, run

GROUPS = {
    "statefulsets": "apis/apps/v1",
    "deployments": "apis/apps/v1",
    "cronjobs": "apis/batch/v1",
    "horizontalpodautoscalers": "apis/autoscaling/v2",
    "networkpolicies": "apis/networking.k8s.io/v1",
}
CHART = str(DEPLOY / "chart")
IMAGE = "--set=image=rowcall:test"


class ApiServer:
    def __init__(self, machine: Machine) -> None:
        self.machine, self.port, self.token = machine, machine.port(), secrets.token_hex()
        folder = machine.folder()
        self.certificate = folder / "apiserver.crt"
        store, peer = (f"http://127.0.0.1:{machine.port()}" for _ in range(2))
        etcd = [f"--data-dir={folder}/etcd", "--unsafe-no-fsync", f"--initial-cluster=default={peer}"]
        etcd += [f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
        etcd += [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"]
        machine.start(["etcd", *etcd], machine.env)

        (folder / "tokens").write_text(f"{self.token},test,test,system:masters\n")
        run(["openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", f"{folder}/key"], machine.env)
        flags = {
            "etcd-servers": store,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self.port,
            "permit-address-sharing": "true",
            "endpoint-reconciler-type": "none",
            "cert-dir": folder,
            "token-auth-file": folder / "tokens",
            "authorization-mode": "RBAC",
            "service-account-issuer": "test",
            "service-account-key-file": folder / "key",
            "service-account-signing-key-file": folder / "key",
            "service-cluster-ip-range": "10.0.0.0/24",
        }
        server = machine.start(["kube-apiserver", *(f"--{name}={value}" for name, value in flags.items())], machine.env)
        server.wait_until(lambda: self.request("GET", "readyz")[0] == 200)

    def request(self, method: str, path: str, body: Json | None = None) -> tuple[int, bytes]:
        context = ssl.create_default_context(cafile=self.certificate)
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=context, timeout=PATIENCE)
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        try:
            connection.request(method, f"/{path}", body and json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        status, reply = self.request(method, path, body)
        assert status < 300, f"{method} {path}: {reply.decode()}"
        return json.loads(reply)


class Namespace:
    """Holds one release, named rowcall, and admits only pods that meet the restricted Pod Security Standard."""

    def __init__(self, api: ApiServer, name: str) -> None:
        self.api, self.name = api, name
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        api.call("POST", "api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        self.create("serviceaccounts", {"metadata": {"name": "default"}})

    def path(self, kind: str) -> str:
        return f"{GROUPS.get(kind, 'api/v1')}/namespaces/{self.name}/{kind}"

    def create(self, kind: str, body: Json) -> Json:
        return self.api.call("POST", self.path(kind), body)

    def get(self, kind: str, name: str) -> Json:
        return self.api.call("GET", f"{self.path(kind)}/{name}")

    def names(self, kind: str) -> list[str]:
        return [item["metadata"]["name"] for item in self.api.call("GET", self.path(kind))["items"]]

    def secret(self, name: str) -> dict[str, str]:
        return {key: base64.b64decode(value).decode() for key, value in self.get("secrets", name)["data"].items()}

    def helm(self, *arguments: str) -> None:
        env = self.api.machine.env | {
            "HELM_KUBEAPISERVER": f"https://127.0.0.1:{self.api.port}",
            "HELM_KUBECAFILE": str(self.api.certificate),
            "HELM_KUBETOKEN": self.api.token,
            "HELM_NAMESPACE": self.name,
        }
        run(["helm", *arguments], env)

    def install(self, values: Json) -> None:
        file = self.api.machine.folder() / "values.json"
        file.write_text(json.dumps(values))
        self.helm("upgrade", "--install", "rowcall", CHART, IMAGE, f"-f={DEPLOY}/example-values.yaml", f"-f={file}")

    def admit(self, kind: str, name: str) -> Json:
        """The pod that a controller would make, as the API server admits it."""
        spec = self.get(kind, name)["spec"]
        pod = (spec["jobTemplate"]["spec"] if kind == "cronjobs" else spec)["template"]
        pod["metadata"]["generateName"] = f"{name}-"
        for claim in (template["metadata"]["name"] for template in spec.get("volumeClaimTemplates", [])):
            pod["spec"]["volumes"].append({"name": claim, "persistentVolumeClaim": {"claimName": f"{claim}-{name}-0"}})
        return self.create("pods", pod)


class Pod:
    def __init__(self, machine: Machine, namespace: Namespace, kind: str, name: str) -> None:
        self.machine, self.namespace, self.pod = machine, namespace, namespace.admit(kind, name)
        (self.spec,) = self.pod["spec"]["containers"]
        volumes = {volume["name"]: volume for volume in self.pod["spec"]["volumes"]}
        mounts = {mount["mountPath"]: self.fill(volumes[mount["name"]]) for mount in self.spec["volumeMounts"]}
        env = {variable["name"]: self.value(variable) for variable in self.spec["env"]}
        command = self.spec["command"] + self.spec["args"]
        for variable, value in env.items():
            command = [word.replace(f"$({variable})", value) for word in command]
        ports = {port["containerPort"]: machine.port() for port in self.spec.get("ports", [])}
        self.container = Container(machine, command, env, mounts, ports)

    def value(self, variable: Json) -> str:
        match variable:
            case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                return self.namespace.secret(name)[key]
            case {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}:
                return self.pod["metadata"]["name"]
        return variable["value"]

    def files(self, volume: Json) -> dict[str, str]:
        match volume:
            case {"secret": {"secretName": name, "items": items}}:
                return {item["path"]: self.namespace.secret(name)[item["key"]] for item in items}
            case {"secret": {"name": name}}:
                return self.namespace.secret(name)
            case {"configMap": {"name": name}}:
                return self.namespace.get("configmaps", name)["data"]
            case {"projected": {"sources": sources}}:
                return {name: text for source in sources for name, text in self.files(source).items()}
            case {"emptyDir": _} | {"persistentVolumeClaim": _}:
                return {}
        raise AssertionError(f"no stand-in for the volume {volume}")

    def fill(self, volume: Json) -> Path:
        folder = self.machine.folder()
        for name, text in self.files(volume).items():
            (folder / name).write_text(text)
            (folder / name).chmod(0o640)
        return folder

    def port(self, name: str) -> int:
        (port,) = (port for port in self.spec["ports"] if port["name"] == name)
        return self.container.ports[port["containerPort"]]

    def serve(self, name: str) -> None:
        """Routes a Service's address to this pod, which it must select."""
        service = self.namespace.get("services", name)["spec"]
        assert service["selector"].items() <= self.pod["metadata"]["labels"].items()
        for port in service["ports"]:
            self.machine.routes[f"{name}.{self.namespace.name}.svc:{port['port']}"] = self.port(port["targetPort"])

    def http_get(self, port: int, path: str) -> tuple[int, str]:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def passes_probes(self) -> bool:
        probes = [self.spec[f"{kind}Probe"]["httpGet"] for kind in ("startup", "readiness", "liveness")]
        return all(self.http_get(self.port(probe["port"]), probe["path"])[0] == 200 for probe in probes)

    def start(self) -> Process:
        process = self.container.start()
        process.wait_until(self.passes_probes)
        return process
