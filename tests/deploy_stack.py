"""The containers that docker-compose.yml and the chart describe, each started on a host of its own."""

import base64
import json
import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlencode

from deploy_containers import Container, running
from deploy_tools import compose, pods
from network import network
from support import ROOT, eventually


def clone_into(folder):
    """The files that compose reads, in a place where a test may add jobs and leave results."""
    shutil.copytree(ROOT / "deploy", folder / "deploy")
    for file in ROOT.glob("docker-compose*.yml"):
        shutil.copy(file, folder)
    return folder


def from_compose(clone, *overrides, **variables):
    """Every service but Grafana, by name."""
    services = compose(*overrides, clone=clone, **variables)
    del services["grafana"]
    return {name: _compose_container(service, clone) for name, service in services.items()}


def _compose_container(service, clone):
    mounts = []
    for volume in service["volumes"]:
        source = clone / "volumes" / volume["source"]  # A bind mount's path is absolute.
        if not source.exists():
            source.mkdir(parents=True)
            if volume["target"] in (
                "/data",
                "/prometheus",
            ):  # Docker gives these the owner that they have in the image.
                os.chown(source, int(service["user"].split(":")[0]), -1)
        mounts.append((source, volume["target"], volume.get("read_only", False)))
    probes = [service["healthcheck"]["test"][1:]] if "healthcheck" in service else []
    env = service.get("environment", {})
    return Container(service["image"], service["entrypoint"], service["command"], env, service["user"], mounts, probes)


def from_chart(objects, folder, secrets):
    """A container for each workload, by the name of its Service or Deployment. `secrets` are those the user made."""
    files = dict(secrets)
    for (kind, _), each in objects.items():
        if kind in ("Secret", "ConfigMap"):
            decode = base64.b64decode if kind == "Secret" else str.encode
            files[kind, each["metadata"]["name"]] = {key: decode(value) for key, value in each["data"].items()}
    names = {
        role: each["metadata"]["name"] for (kind, role), each in objects.items() if kind in ("Deployment", "Service")
    }
    return {names[role]: _chart_container(spec, files, folder / role) for role, spec in pods(objects).items()}


def _chart_container(spec, files, folder):
    (container,), ids = spec["containers"], spec["securityContext"]
    for volume in spec["volumes"]:
        contents = {}
        if "configMap" in volume:
            contents = files["ConfigMap", volume["configMap"]["name"]]
        elif secret := volume.get("secret"):
            contents = files["Secret", secret["secretName"]]
            contents = {item["path"]: contents[item["key"]] for item in secret.get("items", [])} or contents
        place = folder / volume["name"]
        place.mkdir(parents=True)
        for name, content in contents.items():
            (place / name).write_bytes(content)
        os.chown(place, 0, ids["fsGroup"])
        place.chmod(0o2770)
    return Container(
        container["image"],
        container.get("command"),
        container["args"],
        {each["name"]: each["value"] for each in container.get("env", [])},
        f"{ids['runAsUser']}:{ids['runAsGroup']}",
        [(folder / each["name"], each["mountPath"], each.get("readOnly", False)) for each in container["volumeMounts"]],
        [probe["exec"]["command"] for key, probe in container.items() if key.endswith("Probe") and "exec" in probe],
    )


def prometheus_for_chart(objects, clone):
    """Compose's Prometheus, with the targets and rules that the Prometheus Operator would take from the chart."""
    (endpoint,) = objects["ServiceMonitor", "monitoring"]["spec"]["endpoints"]
    services = [each for (kind, _), each in objects.items() if kind == "Service"]
    ports = [(each["metadata"]["name"], port) for each in services for port in each["spec"]["ports"]]
    targets = [f"{name}:{port['port']}" for name, port in ports if port["name"] == endpoint["port"]]
    job = endpoint["relabelings"][0]["replacement"]
    scrape = {"job_name": job, "scrape_interval": "1s", "static_configs": [{"targets": targets}]}
    config = {"rule_files": ["alerts.yml"], "scrape_configs": [scrape]}
    (clone / "deploy/compose/prometheus.yml").write_text(json.dumps(config))
    (clone / "deploy/chart/files/alerts.yml").write_text(json.dumps(objects["PrometheusRule", "monitoring"]["spec"]))
    return from_compose(clone)["prometheus"]


class Stack:
    def __init__(self, hosts, exits, folder):
        self.hosts, self._exits, self._folder = hosts, exits, folder
        self.running = {}

    def start(self, name, container):
        log = self._folder / f"{name}.log"
        self.running[name] = self._exits.enter_context(running(container, self.hosts[name], log))

    def finish(self, name):
        """Wait for a container to exit, while the others stay up. Returns its status."""
        process = self.running.pop(name).process
        self.until(lambda: process.poll() is not None, 600)
        return process.returncode

    def until(self, condition, seconds=180):
        def holds():
            assert [name for name, each in self.running.items() if each.process.poll() is not None] == []
            return condition()

        return eventually(holds, seconds)

    def query(self, expression):
        """The values that Prometheus gives for an expression now; none while it is starting."""
        connection = HTTPConnection("127.0.0.1", 9090, timeout=60)
        try:
            with self.hosts["prometheus"].inside():
                connection.request("GET", "/api/v1/query?" + urlencode({"query": expression}))
        except ConnectionRefusedError:
            return []
        with connection.getresponse() as answer:
            if answer.status == 503:
                return []
            assert answer.status == 200, answer.read()
            return [float(series["value"][1]) for series in json.load(answer)["data"]["result"]]


@contextmanager
def up(containers, folder, spare=()):
    """Start the containers all at once, after `setup` if there is one. `spare` names hosts for later ones."""
    containers = dict(containers)
    if setup := containers.pop("setup", None):
        subprocess.run(["unshare", "--net", *setup.command()], check=True)
    with network(*containers, *spare) as hosts, ExitStack() as exits:
        stack = Stack(hosts, exits, folder)
        for name, container in containers.items():
            stack.start(name, container)
        yield stack
