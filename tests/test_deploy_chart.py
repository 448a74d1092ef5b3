"""The Helm chart, as Helm renders it and as a real kube-apiserver takes it."""

import json

import pytest

from deploy_apiserver import running_apiserver
from deploy_tools import documents, helm, pods, rendered
from qflock.settings.reading import from_file
from support import ROOT

PLACED = {
    "nodeSelector": {"pool": "gpu"},
    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
}
# Between them, the defaults and these two take every branch of the templates but for monitoring.
EVERYTHING = {
    "job": {"env": "ALE/Breakout-v5", "steps": 10_000_000},
    "imagePullSecrets": [{"name": "registry"}],
    "tlsSecret": "tls",
    "learner": {"gpus": 1, "image": "registry.example/qflock:cuda", **PLACED},
    "actor": {"replicas": 0, "rayActors": 4, "env": [{"name": "LICENCE", "value": "1"}]},
    "redis": {"storageClass": "fast", "env": [{"name": "TZ", "value": "UTC"}]},
    "results": {"reader": True},
}
BROUGHT_ALONG = {
    "run": "mine",
    "tokenSecret": "my-token",
    "redis": {"url": "rediss://user@redis.example:6380/1", "passwordSecret": "my-redis"},
    "results": {"existingClaim": "my-claim"},
    "networkPolicy": {"enabled": False},
}
variants = pytest.mark.parametrize("values", [{}, EVERYTHING, BROUGHT_ALONG], ids=["defaults", "all", "brought"])


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_apiserver(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def namespace(cluster, tmp_path):
    return cluster.restricted_namespace(tmp_path.name.replace("_", "-"))


def run_directory(**values):
    arguments = pods(rendered(**values))["learner"]["containers"][0]["args"]
    return next(argument for argument in arguments if argument.startswith("--out="))


@variants
def test_lint_is_clean(values):
    monitored = values | {"monitoring": {"serviceMonitor": True, "dashboard": True}}
    assert "0 chart(s) failed" in helm("lint", "--strict", values=monitored).stdout


@variants
def test_the_restricted_level_admits_every_pod(cluster, namespace, values):
    assert cluster.helm("install", "flock", f"--namespace={namespace}", values=values).stderr == ""
    workloads = cluster.get(namespace, "deployments,jobs")
    assert len(workloads) == len(pods(rendered(**values))) >= 3
    for workload in workloads:
        answer = cluster.admit(namespace, workload["spec"]["template"]["spec"])
        assert (answer.returncode, answer.stderr) == (0, "")


def test_the_restricted_level_is_in_force(cluster, namespace):
    spec = pods(rendered())["actor"]
    del spec["containers"][0]["securityContext"]["capabilities"]
    assert 'violates PodSecurity "restricted' in cluster.admit(namespace, spec).stderr


def test_the_restricted_level_admits_the_kuberay_pods(cluster, namespace):
    ray, *others = documents((ROOT / "deploy/kuberay.yaml").read_text())
    assert f"ray=={ray['spec']['rayVersion']}\n" in (ROOT / "constraints.txt").read_text()
    for other in others:
        cluster.kubectl("create", f"--namespace={namespace}", "--filename=-", given=other)
    for group in (ray["spec"]["headGroupSpec"], *ray["spec"]["workerGroupSpecs"]):
        answer = cluster.admit(namespace, group["template"]["spec"])
        assert (answer.returncode, answer.stderr) == (0, "")


def test_upgrades_keep_secrets_and_scale_and_replace_the_job_only_when_it_changes(cluster, namespace):
    def upgrade(**values):
        cluster.helm("upgrade", "--install", "flock", f"--namespace={namespace}", values=values)
        (job,) = cluster.get(namespace, "jobs")
        secrets = [each["data"] for each in cluster.get(namespace, "secrets") if each["type"] == "Opaque"]
        return job["metadata"]["uid"], secrets

    job, secrets = upgrade()
    assert len({value for secret in secrets for value in secret.values()}) == 2
    cluster.kubectl("scale", "deployment/flock-actor", "--replicas=8", f"--namespace={namespace}")
    assert upgrade(results={"reader": True}, actor={"rayActors": 2}) == (job, secrets)

    jobs = {job}
    for change in ({"job": {"env": "Taxi-v3"}}, {"job": {"env": "Taxi-v3", "steps": 10**6}}, {"image": "qflock:next"}):
        job, kept = upgrade(**change)
        assert kept == secrets
        assert job not in jobs
        jobs.add(job)
    replicas = {each["metadata"]["name"]: each["spec"]["replicas"] for each in cluster.get(namespace, "deployments")}
    assert replicas["flock-actor"] == 8


def test_the_longest_release_name_is_accepted(cluster, namespace):
    assert cluster.helm("install", "x" * 53, f"--namespace={namespace}", values=EVERYTHING).stderr == ""


def test_each_install_has_its_own_secrets():
    first, second = rendered(), rendered()
    assert all(first["Secret", part]["data"] != second["Secret", part]["data"] for part in ("token", "redis"))


def test_each_job_has_its_own_run_directory():
    jobs = [{}, {"env": "ALE/Pong-v5"}, {"env": "ALE/Pong-v5", "seed": 1}, {"env": "sim:Pong-v5"}]
    directories = [run_directory(job=job) for job in jobs]
    assert len(set(directories)) == len(jobs)
    assert run_directory(job=jobs[1] | {"steps": 10**7}) == directories[1]
    assert run_directory(job=jobs[1], run="mine") == "--out=/runs/mine"


def test_settings_reach_the_learner_as_they_were_written(tmp_path):
    texts = ["{{ .Release.Name }}", "$(HOME)", "no", "007", "0o17", "1e3", "1_000", "a: b # c", '"\n---\n', "é 🐦"]
    job = {"env": "sim:Id", "steps": 50_000_000, "learning_rate": 1e-5, "env_kwargs": {"texts": texts}}
    (tmp_path / "job.yaml").write_text(rendered(job=job)["ConfigMap", "learner"]["data"]["job.yaml"])
    assert from_file(tmp_path / "job.yaml") == job


def test_a_role_has_its_own_image_and_place():
    specs = pods(rendered(**EVERYTHING))
    learner, actor = specs["learner"]["containers"][0], specs["actor"]["containers"][0]
    assert (learner["image"], actor["image"]) == (EVERYTHING["learner"]["image"], "qflock:0.1.0")
    assert PLACED.items() <= specs["learner"].items()
    assert not PLACED.keys() & specs["actor"].keys()
    assert [role for role, spec in specs.items() if 'nvidia.com/gpu": 1' in json.dumps(spec)] == ["learner"]
    assert "--set=device=cuda" in learner["args"]
    assert "--actors=4" in actor["args"]


def test_nothing_is_made_in_place_of_what_the_user_brings():
    objects = rendered(**BROUGHT_ALONG)
    assert {kind for kind, _ in objects} == {"Deployment", "Job", "Service"}
    text = json.dumps(pods(objects))
    assert all(name in text for name in ("my-token", "my-redis", "my-claim", BROUGHT_ALONG["redis"]["url"]))
    assert "redis-password" not in json.dumps(pods(rendered(redis={"url": "redis://open.example"})))


def test_the_network_policies_admit_only_the_pipeline():
    objects = rendered(results={"reader": True}, networkPolicy={"metricsFrom": []})
    labels = {role: each["spec"]["template"]["metadata"]["labels"] for (_, role), each in objects.items()
              if "template" in each.get("spec", {})}  # fmt: skip
    policies = [each["spec"] for (kind, _), each in objects.items() if kind == "NetworkPolicy"]

    def chosen(part):
        return [role for role in labels if part["podSelector"]["matchLabels"].items() <= labels[role].items()]

    assert {role for policy in policies for role in chosen(policy)} == set(labels)
    allowed = set()
    for policy in policies:
        for rule in policy.get("ingress", []):
            callers = [caller for peer in rule["from"] for caller in chosen(peer)]
            allowed |= {(a, b, port["port"]) for a in callers for b in chosen(policy) for port in rule["ports"]}
    assert allowed == {
        ("actor", "learner", 7400),
        ("actor", "replay", 7401),
        ("learner", "replay", 7401),
        ("replay", "redis", 6379),
    }


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"actors": {"replicas": 8}}, "actors"),
        ({"actor": {"replica": 8}}, "replica"),
        ({"actor": {"replicas": 1.5}}, "replicas"),
        ({"job": {"algo": "sarsa"}}, "env"),
        ({"job": {"env": "Taxi-v3", "redis": "redis://elsewhere"}}, "redis"),
        ({"run": "../elsewhere"}, "run"),
        ({"redis": {"url": "redis://:secret@host"}}, "url"),
        ({"redis": {"url": "redis://host?password=secret"}}, "url"),
        ({"redis": {"maxMemory": "1Gi"}}, "maxMemory"),
        ({"podSecurityContext": {"runAsUser": 0}}, "runAsUser"),
    ],
)
def test_the_schema_refuses_a_bad_value_by_name(values, named):
    refusal = helm("template", "flock", values=values, check=False).stderr
    assert "specifications of the schema" in refusal
    assert named in refusal
