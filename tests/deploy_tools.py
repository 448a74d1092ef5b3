"""The deployment files as their own tools read them."""

import json
import os
import subprocess

from ruamel.yaml import YAML

from support import ROOT

TOOLS = ROOT / ".tools/bin"
CHART = ROOT / "deploy/chart"
DASHBOARD = CHART / "files/dashboard.json"


def tool(name, *arguments, env=None, text=None, check=True):
    """Run a program from .tools, in which the user's own variables for compose, Helm or kubectl play no part."""
    assert (TOOLS / name).exists(), f"{TOOLS / name} is missing; `make test` installs it"
    surroundings = {"PATH": os.defpath, "HOME": "/nonexistent"} | (env or {})
    command = [TOOLS / name, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, env=surroundings, input=text, capture_output=True, text=True, timeout=120)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def documents(text):
    return [document for document in YAML(typ="safe").load_all(text) if document]


def compose(*overrides, clone=ROOT, **variables):
    """The services of docker-compose.yml, with its anchors and variables resolved."""
    files = [f"--file={clone / name}" for name in ("docker-compose.yml", *overrides)]
    done = tool("docker-compose", *files, f"--env-file={os.devnull}", "config", "--format=json", env=variables)
    assert done.stderr == ""
    return json.loads(done.stdout)["services"]


def helm(*arguments, values=None, **options):
    return tool("helm", *arguments, CHART, "--values=-", text=json.dumps(values or {}, ensure_ascii=False), **options)


def rendered(**values):
    """The chart's objects for a release named `flock`, by kind and component."""
    objects = documents(helm("template", "flock", values=values).stdout)
    return {(each["kind"], each["metadata"]["labels"]["app.kubernetes.io/component"]): each for each in objects}


def pods(objects):
    """The pod specs among rendered objects, by component."""
    workloads = {role: each for (kind, role), each in objects.items() if kind in ("Deployment", "Job")}
    return {role: each["spec"]["template"]["spec"] for role, each in workloads.items()}


def dashboard_queries():
    panels = json.loads(DASHBOARD.read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel.get("targets", [])]
