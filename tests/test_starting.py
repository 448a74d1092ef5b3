"""`start_from`: a run that begins with another's model and weights."""

import shutil

import numpy as np
import pytest

import qflock
from fleet import job_arguments
from probes import Spy
from support import command, ray_in_full

FROZEN = {"learning_rate": 1e-30}
DQN = {"hidden_sizes": [16], "dueling": False, "gamma": 0.9, "batch_size": 16, "samples_per_step": 4}
STATES = np.random.default_rng(0).normal(0, 0.1, (20, 4)).astype(np.float32)


@pytest.mark.parametrize(
    "settings",
    [
        DQN,
        DQN | {"loss": "c51", "loss_kwargs": {"atoms": 7, "low": 0, "high": 10}, "noisy": True},
        {"algo": "q-learning", "features": {"kind": "fourier", "degree": 1, "bounds": [[-3, 3]] * 4}},
        {"algo": "sarsa", "model": "neural", "hidden_sizes": [5]},
        {"algo": "td", "features": {"kind": "raw"}, "policy": [0.2, 0.8]},
    ],
)
def test_it_takes_over_the_method_the_environment_the_model_and_the_weights(train, settings):
    source = train("CartPole-v1", steps=400, max_episode_steps=30, **settings)
    run = train(None, start_from=source, steps=400, seed=1, **FROZEN)
    assert run.summary["updates"]
    for key in {"env", "max_episode_steps", *settings} - {"batch_size", "samples_per_step"}:
        assert run.policy.job.settings[key] == source.policy.job.settings[key]
    wanted = source.policy.batch_values(STATES)
    assert wanted.std() > 1e-4
    assert run.policy.batch_values(STATES) == pytest.approx(wanted, abs=1e-6)


@ray_in_full
def test_actors_follow_the_weights_from_their_first_step(train, tmp_path, placement):
    for name in ("before", "after"):
        (tmp_path / name).mkdir()
    source = train("probes:Spy-v0", env_kwargs={"folder": str(tmp_path / "before")}, steps=800, **DQN)
    settings = {"env_kwargs": {"folder": str(tmp_path / "after")}, "steps": 320, "warmup_steps": 320}
    train(None, start_from=source.policy, **settings, **placement)
    assert np.mean([row["action"] == 1 for row in Spy.records(tmp_path / "after", "action")]) > 0.9


def test_the_target_network_starts_from_them_too_and_a_resume_needs_no_source(train):
    source = train("probes:Loop-v0", steps=4000, **DQN)
    assert source.policy.value(0) == pytest.approx(10, abs=0.3)
    run = train(None, start_from=source, steps=600, learning_rate=1e-3, target_network={"period_updates": 10**6})
    shutil.rmtree(source.directory)
    assert qflock.resume(run, steps=1200, quiet=True).policy.value(0) == pytest.approx(10, abs=0.3)


def test_another_linear_method_can_go_on_from_least_squares(train):
    source = train("probes:TwoStates-v0", algo="lspi", gamma=0.9, steps=300)
    run = train(None, start_from=source, algo="q-learning", steps=10)
    assert run.policy.batch_q_values([0, 1]) == pytest.approx(np.array([[9, 9], [10, 10]]))


def test_a_log_does_not_move_the_features_under_the_weights(train):
    """Raw features rescale only what has bounds, and a log has them for everything."""
    source = train("CartPole-v1", algo="q-learning", features={"kind": "raw", "rescale": True}, steps=400)
    run = train(None, start_from=source, data=source, steps=400, **FROZEN)
    assert run.policy.batch_q_values(STATES) == pytest.approx(source.policy.batch_q_values(STATES))


def test_weights_that_would_mean_something_else_are_refused(train, tmp_path):
    deep, table = train("probes:Loop-v0", steps=16, **DQN), train("probes:Loop-v0", algo="sarsa", steps=16)
    for source, settings, cause in [
        (deep, {"hidden_sizes": [8]}, r"hidden_sizes: the weights of start_from belong to \[16\]"),
        (deep, {"algo": "sarsa"}, "sarsa cannot use the weights of dqn"),
        (deep, {"loss": "quantile"}, "the model has head.weight"),
        (deep, {"preset": "rainbow"}, "was not trained as rainbow"),
        (deep, {"env": "CartPole-v1"}, "another observation or action space"),
        (table, {"algo": "lstd"}, "start_from: lstd does not use this setting"),
        (table, {"algo": "fitted-q"}, "start_from: fitted-q does not use this setting"),
        (table, {"features": {"kind": "raw"}}, "features.kind: the weights of start_from belong to 'table'"),
        (table, {"initial_weights": 1}, "give one of the two"),
        (tmp_path / "absent", {}, "start_from: .* is not a run directory"),
        (7, {}, "expected a run directory or a policy"),
    ]:
        with pytest.raises(qflock.BadInput, match=cause):
            train(None, start_from=source, out=tmp_path / "refused", **settings)
        assert not list(tmp_path.glob("refused/[!.]*"))


def test_the_command_needs_no_target(train, tmp_path):
    source = train("probes:TwoStates-v0", algo="lspi", gamma=0.9, steps=300)
    done = command(
        "train", "--from", source.directory.name, "--algo", "q-learning", "--steps", 5, "--out", "b", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert qflock.load(tmp_path / "b").value(0) == pytest.approx(9)


@pytest.mark.full
def test_a_served_learner_starts_from_a_run_and_restarts_without_it(train, fleet):
    source = train("probes:TwoStates-v0", algo="lspi", gamma=0.9, steps=300, features={"kind": "aggregate", "bins": 2})
    job = job_arguments("probes:TwoStates-v0", pause=0, steps=32, start_from=source.directory)
    for role in ("redis", "replay", "actor"):
        fleet.start(role)
    assert fleet.start("learner", *job).wait() == 0, fleet.log("learner")
    shutil.rmtree(source.directory)
    assert fleet.start("learner", *job, "--steps", 64).wait() == 0, fleet.log("learner")
    assert fleet.run.summary()["steps"] == 64
    assert qflock.load(fleet.run.path).value(0) == pytest.approx(9)
