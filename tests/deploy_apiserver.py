"""A real kube-apiserver and its etcd on loopback. There are no controllers or nodes, so nothing that it stores runs."""

import json
import secrets
import subprocess
from contextlib import ExitStack, contextmanager

import trustme

from deploy_tools import TOOLS, helm, tool
from redis_server import free_port
from support import eventually


class Cluster:
    def __init__(self, folder):
        self._env = {"KUBECONFIG": str(folder / "kubeconfig"), "HOME": str(folder)}

    def kubectl(self, *arguments, given=None, check=True):
        return tool("kubectl", *arguments, env=self._env, text=given and json.dumps(given), check=check)

    def helm(self, *arguments, **options):
        return helm(*arguments, env=self._env, **options)

    def get(self, namespace, kinds):
        return json.loads(self.kubectl("get", kinds, f"--namespace={namespace}", "--output=json").stdout)["items"]

    def restricted_namespace(self, name):
        """Pods that break the restricted level are refused there, and workloads that would make them draw a warning."""
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
        self.kubectl("create", "--filename=-", given=namespace)
        self.kubectl("create", "serviceaccount", "default", f"--namespace={name}")
        return name

    def admit(self, namespace, spec):
        """Ask for a pod, as a workload's controller would."""
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod", "namespace": namespace}, "spec": spec}
        return self.kubectl("create", "--dry-run=server", "--filename=-", given=pod, check=False)


@contextmanager
def running_apiserver(folder):
    store, peers, port, token = free_port(), free_port(), free_port(), secrets.token_hex()
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    (folder / "tokens.csv").write_text(f"{token},tester,tester,system:masters\n")
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "ca.pem"}
    config = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").touch(0o600)
    (folder / "kubeconfig").write_text(json.dumps(config))
    programs = {
        "etcd": [
            f"--listen-client-urls=http://127.0.0.1:{store}",
            f"--advertise-client-urls=http://127.0.0.1:{store}",
            f"--listen-peer-urls=http://127.0.0.1:{peers}",
        ],
        "kube-apiserver": [
            f"--etcd-servers=http://127.0.0.1:{store}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",  # It would refuse to advertise loopback.
            f"--secure-port={port}",
            "--tls-cert-file=server.pem",
            "--tls-private-key-file=server.pem",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=test",
            "--service-account-key-file=server.pem",
            "--service-account-signing-key-file=server.pem",
            "--service-cluster-ip-range=10.96.0.0/24",
        ],
    }
    with ExitStack() as stack:
        log, processes = stack.enter_context((folder / "log").open("w")), []
        for name, options in programs.items():
            process = subprocess.Popen([TOOLS / name, *options], cwd=folder, stdout=log, stderr=log)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        cluster = Cluster(folder)

        def ready():
            assert all(process.poll() is None for process in processes), (folder / "log").read_text()[-4000:]
            return cluster.kubectl("get", "--raw=/readyz", check=False).returncode == 0

        eventually(ready)
        yield cluster
