"""Dry-run k8s/ on a kube-apiserver and an etcd of its own, on loopback."""

import copy
import json
import secrets
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

K8S = Path(__file__).resolve().parent.parent / "k8s"
NAMESPACE = "a2a-router"
PATIENCE = 50
DRY_RUN = ["apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors"]


class Refused(Exception):
    """kubectl failed."""


class Api:
    def __init__(self, folder, port, token):
        self.command = [
            "kubectl",
            "--kubeconfig=/dev/null",
            f"--cache-dir={folder}/cache",
            f"--server=https://127.0.0.1:{port}",
            f"--certificate-authority={folder}/apiserver.crt",
            f"--token={token}",
            f"--namespace={NAMESPACE}",
        ]

    def __call__(self, *args, text=""):
        done = subprocess.run(
            [*self.command, *args],
            input=text,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        if done.returncode:
            raise Refused(done.stderr)
        return done.stdout

    def is_ready(self):
        try:
            return self("get", "--raw=/readyz") == "ok"
        except Refused:
            return False

    def dry_run(self, text):
        """Return the objects as the server would have stored them."""
        rest, objects = self(*DRY_RUN, "-o=json", "-f=-", text=text), []
        while rest := rest.lstrip():
            found, end = json.JSONDecoder().raw_decode(rest)
            objects += found.get("items", [found])
            rest = rest[end:]
        return objects

    def refuses(self, manifest, reason):
        try:
            self.dry_run(json.dumps(manifest))
        except Refused as error:
            assert reason in str(error), error
        else:
            raise AssertionError(f"accepted, in spite of: {reason}")


def free_ports(count):
    with ExitStack() as stack:
        address = ("127.0.0.1", 0)
        held = [
            stack.enter_context(socket.create_server(address)) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in held]


@contextmanager
def api_server():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        log = stack.enter_context((folder / "log").open("w"))

        def start(command):
            process = subprocess.Popen(
                command.split(), cwd=folder, stdout=log, stderr=log
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        (port, client, peer), token = free_ports(3), secrets.token_hex()
        etcd, peers = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}"
        (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        assert start("openssl genrsa -out accounts.key 2048").wait() == 0
        servers = [
            start(
                f"etcd --listen-client-urls={etcd} --advertise-client-urls={etcd}"
                f" --listen-peer-urls={peers} --initial-advertise-peer-urls={peers}"
                f" --initial-cluster=default={peers}"
            ),
            start(
                f"kube-apiserver --etcd-servers={etcd} --secure-port={port}"
                " --bind-address=127.0.0.1 --advertise-address=127.0.0.1"
                " --endpoint-reconciler-type=none --cert-dir=."
                " --token-auth-file=tokens --authorization-mode=RBAC"
                " --service-cluster-ip-range=10.96.0.0/24"
                " --service-account-issuer=https://127.0.0.1"
                " --service-account-key-file=accounts.key"
                " --service-account-signing-key-file=accounts.key"
            ),
        ]
        api, deadline = Api(folder, port, token), time.monotonic() + PATIENCE
        while not api.is_ready():
            alive = all(server.poll() is None for server in servers)
            assert alive and time.monotonic() < deadline, (folder / "log").read_text()
            time.sleep(0.25)
        yield api


def pod_of(workload):
    """A workload is accepted even if its pods would not be, so they are tried too."""
    pod = copy.deepcopy(workload["spec"]["template"])
    pod |= {"apiVersion": "v1", "kind": "Pod"}
    pod["metadata"]["name"] = workload["metadata"]["name"]
    for claim in workload["spec"].get("volumeClaimTemplates", []):
        name = claim["metadata"]["name"]
        volume = {"name": name, "persistentVolumeClaim": {"claimName": name}}
        pod["spec"].setdefault("volumes", []).append(volume)
    return pod


def check_selectors(objects, pods):
    for each in objects:
        spec = each.get("spec", {})
        selector = spec.get("selector", spec.get("podSelector", {}))
        labels = selector.get("matchLabels", selector).items()
        found = any(labels <= pod["metadata"]["labels"].items() for pod in pods)
        assert found, f"{each['kind']} {each['metadata']['name']} selects no pod"


def check_grace(objects, router):
    (container,) = router["spec"]["containers"]
    name = container["envFrom"][0]["configMapRef"]["name"]
    (settings,) = (each["data"] for each in objects if each["metadata"]["name"] == name)
    drain = int(settings["A2A_DRAIN_PERIOD"].removesuffix("s"))
    needed = container["lifecycle"]["preStop"]["sleep"]["seconds"] + 2 * drain + 10
    assert router["spec"]["terminationGracePeriodSeconds"] >= needed


def check_controls(api, pod):
    root, misspelt = copy.deepcopy(pod), copy.deepcopy(pod)
    root["spec"]["securityContext"]["runAsNonRoot"] = False
    api.refuses(root, 'violates PodSecurity "restricted')
    misspelt["spec"]["enableServiceLink"] = False
    api.refuses(misspelt, "unknown field")


def main():
    with api_server() as api:
        # A dry run needs these to exist, and no controller is there to add the account.
        api("apply", f"--filename={K8S}/base/namespace.yaml")
        api("create", "serviceaccount", "default")
        for folder in sorted(path.parent for path in K8S.rglob("kustomization.yaml")):
            objects = api.dry_run(api("kustomize", str(folder)))
            pods = [
                pod_of(each) for each in objects if "template" in each.get("spec", {})
            ]
            for pod in pods:
                api.dry_run(json.dumps(pod))
                assert pod["spec"]["enableServiceLinks"] is False
                if pod["metadata"]["name"] == "a2a-router":
                    check_grace(objects, pod)
            check_selectors(objects, pods)
            check_controls(api, pods[0])
            print(f"{folder.name}: {len(objects)} objects and {len(pods)} pods pass")


if __name__ == "__main__":
    main()
