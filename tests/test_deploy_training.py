"""Trains with the very commands, users, mounts and variables of docker-compose.yml and of the rendered chart."""

import json
import math
import re
from statistics import fmean

import pytest
import torch
import trustme

import qflock
from deploy_stack import clone_into, from_chart, from_compose, prometheus_for_chart, up
from deploy_tools import CHART, dashboard_queries, documents, rendered
from network import needs_namespaces
from qflock.settings.reading import from_file
from support import ROOT

pytestmark = needs_namespaces

# A job that lasts for as long as a test needs to watch it, on a simulator of the user's own.
ENDLESS = {"env": "balance:Balance-v0", "steps": 10**9, "log_every_steps": 500, "eval": {"every_steps": 1000}}
SIMULATOR = """
import gymnasium
gymnasium.register("Balance-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=100)
"""
(ALERTS,) = documents((CHART / "files/alerts.yml").read_text())
RULES = {rule["alert"]: rule["expr"] for rule in ALERTS["groups"][0]["rules"]}


@pytest.fixture
def clone(tmp_path):
    return clone_into(tmp_path)


def unanswered(stack, job):
    """The dashboard's queries, and the alerts' metrics, for which Prometheus has no number."""
    queries = [query.replace("$job", job).replace("$__rate_interval", "1m") for query in dashboard_queries()]
    queries += re.findall(r"qflock_\w+", " ".join(RULES.values()))
    return [query for query in queries if not any(map(math.isfinite, stack.query(query)))]


def assert_reached_475(run, algo):
    summary = json.loads((run / "summary.json").read_text())
    assert (summary["status"], summary["until_return"]) == ("reached", 475)
    assert from_file(run / "config.yaml")["algo"] == algo
    assert fmean(qflock.evaluate(run, episodes=10)) > 300  # On fresh seeds, and outside the containers.


def test_compose_trains_is_watched_scales_and_takes_another_job(clone):
    (clone / "deploy/jobs/balance.py").write_text(SIMULATOR)
    (clone / "deploy/jobs/endless.yaml").write_text(json.dumps(ENDLESS))
    services = from_compose(clone, QFLOCK_JOB="endless")
    with up(services, clone, spare=["actor-2"]) as stack:
        stack.until(lambda: stack.query("qflock_steps_total > 0"))
        stack.start("actor-2", services["actor"])
        stack.until(lambda: all(map(stack.query, ["qflock_actors == 2", "qflock_eval_return", "qflock_loss"])))
        stack.until(lambda: stack.query("rate(qflock_replay_steps_total[1m]) > 0"))  # A rate needs two scrapes.
        assert unanswered(stack, "qflock") == []
        assert not any(map(stack.query, RULES.values()))
        assert all(each.healthy() for each in stack.running.values())
        assert json.loads(stack.running["learner"].execute("qflock", "status", "--json").stdout)["actors"] == 2
        assert "NOAUTH" in stack.running["redis"].execute("redis-cli", "ping").stdout

        assert stack.running.pop("learner").stop() == 143
        stack.until(lambda: stack.query(RULES["QflockLearnerDown"]))

        stack.start("learner", from_compose(clone, QFLOCK_JOB="cartpole")["learner"])
        assert stack.finish("learner") == 0
        stack.until(lambda: stack.query("up == 0") and not any(map(stack.query, RULES.values())))

        assert stack.running.pop("redis").stop() == 0
        stack.until(lambda: not stack.running["replay"].healthy())
        assert [stack.running[name].stop() for name in ("actor", "actor-2", "replay")] == [0] * 3

    results = clone / "results"
    assert sorted(path.name for path in results.iterdir()) == ["cartpole", "endless"]
    assert_reached_475(results / "cartpole", "dqn")
    assert {(path.stat().st_uid, path.stat().st_mode & 0o444) for path in results.rglob("*")} == {(1000, 0o444)}


def test_setup_makes_distinct_secrets_and_keeps_them(clone):
    def secrets_after_setup():
        with up({"setup": from_compose(clone)["setup"]}, clone):
            return {path.read_text() for path in clone.glob("volumes/*/value")}

    first = secrets_after_setup()
    assert [len(secret.strip()) for secret in first] == [64] * 3
    assert secrets_after_setup() == first


@pytest.mark.full
def test_compose_trains_sarsa_with_ray_actors_as_another_user(clone):
    services = from_compose(clone, QFLOCK_JOB="cartpole-sarsa", QFLOCK_RAY_ACTORS="2", QFLOCK_USER="1234:5678")
    with up(services, clone) as stack:
        stack.until(lambda: any(each.name() == "raylet" for each in stack.running["actor"].processes()))
        assert stack.finish("learner") == 0
        stack.until(lambda: stack.query("qflock_replay_steps_total > 0"))
        assert stack.running["actor"].healthy()

        summary = clone / "results/cartpole-sarsa/summary.json"
        before = summary.read_text()
        stack.start("learner", services["learner"])  # As a second `docker compose up` would.
        assert stack.finish("learner") == 0
        assert summary.read_text() == before
    assert_reached_475(summary.parent, "sarsa")
    assert (summary.stat().st_uid, summary.stat().st_gid) == (1234, 5678)


@pytest.mark.full
@pytest.mark.parametrize(
    ("variables", "run", "env"),
    [({}, "pong", "PongNoFrameskip-v4"), ({"QFLOCK_JOB": "ALE/Boxing-v5"}, "ALE/Boxing-v5", "ALE/Boxing-v5")],
)
def test_compose_starts_pong_or_a_gymnasium_id(clone, variables, run, env):
    with up(from_compose(clone, **variables), clone) as stack:
        stack.until(lambda: stack.query("qflock_steps_total > 0"))
    assert from_file(clone / "results" / run / "config.yaml")["env"] == env


@pytest.mark.full
@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_the_gpu_override_does_not_fall_back_on_the_cpu(clone):
    services = from_compose(clone, "docker-compose.gpu.yml", QFLOCK_JOB="cartpole")
    with up({name: services[name] for name in ("setup", "learner")}, clone) as stack:
        assert stack.finish("learner") == 2
    assert "cuda" in (clone / "learner.log").read_text().lower()


@pytest.mark.full
def test_the_chart_trains_over_tls(clone):
    authority = trustme.CA()
    certificate = authority.issue_cert("flock")
    blobs = {
        "ca.crt": authority.cert_pem,
        "tls.crt": certificate.cert_chain_pems[0],
        "tls.key": certificate.private_key_pem,
    }
    secrets = {("Secret", "tls"): {name: blob.bytes() for name, blob in blobs.items()}}
    job = from_file(ROOT / "deploy/jobs/cartpole.yaml")
    objects = rendered(job=job, tlsSecret="tls", monitoring={"serviceMonitor": True})
    containers = from_chart(objects, clone / "pods", secrets) | {"prometheus": prometheus_for_chart(objects, clone)}
    actor = containers.pop("flock-actor")
    with up(containers, clone, spare=["flock-actor"]) as stack:
        stack.until(lambda: all(each.healthy() for each in stack.running.values()))
        stack.until(lambda: stack.query(RULES["QflockNoActors"]))
        stack.start("flock-actor", actor)
        assert stack.finish("flock-learner") == 0
        assert stack.running["flock-actor"].healthy()
        stack.until(lambda: stack.query('qflock_replay_steps_total{job="default/flock"} > 0'))
    (run,) = (clone / "pods/learner/results").iterdir()
    assert_reached_475(run, "dqn")
