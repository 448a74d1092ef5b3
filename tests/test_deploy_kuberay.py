"""The pods of deploy/kuberay.yaml, started as the KubeRay operator would start them, on hosts with no route out."""

import json
import secrets
import socket

import pytest

from deploy_containers import Container
from deploy_stack import up
from deploy_tools import documents
from network import needs_namespaces
from support import ROOT

CLUSTER, BOOTSTRAP, _ = documents((ROOT / "deploy/kuberay.yaml").read_text())
HEAD, (WORKERS,) = CLUSTER["spec"]["headGroupSpec"], CLUSTER["spec"]["workerGroupSpecs"]


def node(group, token, volumes, *options):
    spec = group["template"]["spec"]
    (container,) = spec["containers"]
    given = {"num-cpus": container["resources"]["requests"]["cpu"]} | group["rayStartParams"]
    given["object-store-memory"] = 80 << 20  # Ray would size it by the whole machine.
    return Container(
        container["image"],
        ["ray", "start", "--block"],
        [*options, *(f"--{name}={value}" for name, value in given.items())],
        {each["name"]: each["value"] for each in container["env"]}
        | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token},
        "{runAsUser}:{fsGroup}".format(**spec["securityContext"]),
        [(volumes[each["name"]], each["mountPath"], False) for each in container.get("volumeMounts", [])],
        [],
    )


def ready(running, group):
    port = group["template"]["spec"]["containers"][0]["readinessProbe"]["tcpSocket"]["port"]
    with running.host.inside(), socket.socket() as probe:
        return probe.connect_ex((running.host.ip, port)) == 0


@needs_namespaces
@pytest.mark.full
def test_the_nodes_pass_their_probes_and_train(tmp_path):
    volumes = {name: tmp_path / name for name in ("results", "bootstrap")}
    volumes["bootstrap"].write_text(BOOTSTRAP["data"]["config.yaml"])
    volumes["results"].mkdir()
    volumes["results"].chmod(0o777)
    token = secrets.token_hex(32)

    with up({}, tmp_path, spare=["head", "worker"]) as stack:
        head, worker = (host.ip for host in stack.hosts.values())
        stack.start("head", node(HEAD, token, volumes, "--head", f"--node-ip-address={head}"))
        stack.until(lambda: ready(stack.running["head"], HEAD))
        stack.start("worker", node(WORKERS, token, volumes, f"--address={head}:6379", f"--node-ip-address={worker}"))
        stack.until(lambda: ready(stack.running["worker"], WORKERS))
        train = "qflock train cartpole.yaml --steps 3000 --actors 2 --ray-address auto --out /runs/a"
        done = stack.running["head"].execute(*train.split())
        assert done.returncode == 0, done.stderr
    assert json.loads((volumes["results"] / "a/summary.json").read_text())["steps"] > 0
