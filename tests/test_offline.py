"""Learning from logged data."""

import shutil

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import qflock
from qflock import methods
from qflock.offline.episodes import checked
from qflock.offline.inferring import infer_task
from support import command

full = pytest.mark.full
LOGGER = {"algo": "q-learning", "features": {"kind": "raw"}, "learning_rate": 1e-30, "behaviour": "uniform"}
SMALL = {"hidden_sizes": [32], "batch_size": 32, "samples_per_step": 8}
WALK = "qflock/RandomWalk19-v0"


def log_of(factory, env, **settings):
    return qflock.train(env, out=factory.mktemp("log"), quiet=True, eval={"episodes": 0}, **LOGGER | settings)


@pytest.fixture(scope="module")
def two_states(tmp_path_factory):
    return log_of(tmp_path_factory, "probes:TwoStates-v0", steps=300, envs_per_actor=3, chunk_length=4)


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    return log_of(tmp_path_factory, "probes:Mask-v0", steps=200, envs_per_actor=2, chunk_length=3)


@pytest.mark.parametrize("form", ["run", "episodes"])
@pytest.mark.parametrize("algo", [name for name in methods.NAMES if not methods.find(name).on_policy])
def test_every_off_policy_method_learns_a_known_value(train, masked, algo, form):
    """Each pass over the log has chunks that end in mid-episode, and an action that is never allowed."""
    budget = SMALL | {"steps": 2000} if algo == "dqn" else {} if algo[:2] in ("ls", "fi") else {"steps": 3000}
    run = train(None, data=masked if form == "run" else qflock.episodes(masked), algo=algo, gamma=0.9, **budget)
    assert run.policy.value(0, mask=[0, 1, 1]) == pytest.approx(-1.9, abs=0.05)
    assert not {"episode_return", "epsilon"} & run.metrics[-1].keys()


@pytest.mark.parametrize(("algo", "settings"), [("lspi", {}), ("dqn", SMALL | {"steps": 6000})])
def test_a_time_limit_in_the_log_still_bootstraps(train, two_states, algo, settings):
    policy = train(None, data=qflock.episodes(two_states), algo=algo, gamma=0.9, **settings).policy
    assert policy.batch_q_values([0, 1]) == pytest.approx(np.array([[9, 9], [10, 10]]), abs=0.2)


@pytest.mark.parametrize("algo", ["lstd", "td"])
def test_prediction_corrects_for_the_logged_probabilities(train, tmp_path_factory, algo):
    log = log_of(tmp_path_factory, WALK, behaviour=[0.4, 0.6], steps=20_000, env_kwargs={"random_start": True})
    settings = {"algo": algo, "gamma": 0.9, "policy": [0.6, 0.4]}
    assert train(WALK, data=log, **settings).metrics[-1]["value_error"] < 0.03
    told_wrongly = train(WALK, data=log, behaviour=[0.6, 0.4], **settings)
    assert told_wrongly.metrics[-1]["value_error"] > 0.15


@pytest.mark.parametrize("options", [{"prioritised": True}, {"frame_stack": 2, "noisy": True}])
def test_a_resumed_run_needs_no_source_and_equals_an_uninterrupted_one(train, tmp_path_factory, options):
    log = log_of(tmp_path_factory, "CartPole-v1", steps=500, envs_per_actor=3, chunk_length=7)
    settings = SMALL | options | {"steps": 2200, "log_every_steps": 350, "checkpoint": {"every_steps": 150}}
    whole = train(None, data=log, **settings)
    run = train(None, data=log, callback=lambda progress: progress.stop(), **settings)
    shutil.rmtree(log.directory)
    for callback in [lambda progress: progress.stop()] * 3 + [None]:
        assert run.summary["status"] == "stopped"
        run = qflock.resume(run, callback=callback, quiet=True)
    assert (run.summary["steps"], run.summary["updates"]) == (2200, whole.summary["updates"])
    np.testing.assert_equal(run.policy.weights, whole.policy.weights)

    again = train(run.directory / "config.yaml")
    np.testing.assert_equal(again.policy.weights, whole.policy.weights)


def test_a_larger_total_goes_on_from_the_middle_of_a_chunk(train, two_states, caplog):
    run = train(None, data=two_states, algo="q-learning", steps=7)
    assert "only the first 7 of the log's 300" in caplog.text
    summary = qflock.resume(run, steps=900, quiet=True).summary
    assert (summary["steps"], summary["episodes"]) == (900, 3 * two_states.summary["episodes"])
    with pytest.raises(qflock.BadInput, match="keeps its own copy"):
        qflock.resume(run, data=two_states)


def test_stacked_episodes_make_the_same_log_as_their_run(train):
    settings = {"frame_stack": 3, "hidden_sizes": [8], "batch_size": 8, "samples_per_step": 1, "steps": 100}
    log = train("probes:Chain-v0", envs_per_actor=1, **settings)
    ours, theirs = (train("probes:Chain-v0", data=data, **settings) for data in (log, qflock.episodes(log)))
    np.testing.assert_equal(*([vars(episode) for episode in qflock.episodes(run)] for run in (ours, theirs)))


@full
def test_an_atari_log_needs_no_emulator(train):
    log = train("ALE/Pong-v5", steps=200, envs_per_actor=1, replay={"capacity": 5000})
    run = train(None, data=log, steps=400, batch_size=8, samples_per_step=0.5)
    assert run.summary["updates"] == 12
    assert run.policy.q_values(np.zeros((4, 84, 84), np.uint8)).any()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"algo": "sarsa"}, "sarsa is on-policy"),
        ({"algo": "mc-control"}, "mc-control is on-policy"),
        ({"actors": 2}, "actors: a run on logged data collects nothing"),
        ({"info_keys": ["is_success"]}, "info_keys: a run on logged data collects nothing"),
        ({"exploration": {"end": 0.1}}, "does not use this setting when it learns from data"),
        ({"until_return": 3}, "an evaluation needs an environment"),
        ({"env": "CartPole-v1"}, "has another observation or action space"),
    ],
)
def test_what_a_log_cannot_serve_is_refused(train, two_states, tmp_path, settings, cause):
    with pytest.raises(qflock.BadInput, match=cause):
        train(None, data=two_states, **settings)
    assert not any(tmp_path.iterdir())


def test_a_damaged_copy_is_named(train, two_states):
    run = train(None, data=two_states, algo="q-learning", steps=10)
    copy = run.directory / "given-data.chunks"
    for size in (copy.stat().st_size - 3, 0):
        copy.write_bytes(copy.read_bytes()[:size])
        with pytest.raises((qflock.BadInput, qflock.RunFailed), match="damaged"):
            qflock.resume(run, steps=1000, quiet=True)


def test_the_command_trains_and_the_environment_only_scores(masked, tmp_path):
    done = command("train", "probes:Mask-v0", "--data", masked.directory, "--algo", "lspi", "--out", "a", cwd=tmp_path)
    assert "Trained for 200 steps" in done.stdout and "mean return -2.00" in done.stdout, done.stderr


@full
def test_a_sweep_takes_a_run_as_its_data(two_states, tmp_path):
    settings = {"algo": "lspi", "grid": {"gamma": [0.5, 0.9]}, "out": tmp_path, "quiet": True}
    with pytest.raises(qflock.BadInput, match="a sweep takes a run directory"):
        qflock.sweep(data=list(qflock.episodes(two_states)), **settings)
    qflock.sweep(data=two_states, **settings)
    summaries = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("summary.json")}
    assert sorted(qflock.load(path.parent).value(1) for path in summaries) == pytest.approx([2, 10])
    qflock.sweep(data=two_states, **settings)
    assert {path: path.stat().st_mtime_ns for path in summaries} == summaries


def cartpole_score(folder, data, algo, seed):
    run = qflock.train(data=data, algo=algo, seed=seed, out=folder / f"{algo}-{seed}", quiet=True)
    score = np.mean(qflock.evaluate(run, 100, env="CartPole-v1"))
    print(f"{algo}, seed {seed}: {score:.0f}")
    return score


@pytest.mark.parametrize(
    ("algos", "seed"), [(["lspi"], 3), *(pytest.param(["lspi", "dqn"], seed, marks=full) for seed in range(3))]
)
def test_the_defaults_balance_cartpole_from_a_run_of_random_play(tmp_path, tmp_path_factory, algos, seed):
    log = log_of(tmp_path_factory, "CartPole-v1", steps=100_000, seed=seed)
    assert min(cartpole_score(tmp_path, log, algo, seed) for algo in algos) >= 400


def random_play(seed, steps):
    """Plain dicts from a plain loop, of at most so many steps in all."""
    env, rng = gym.make("CartPole-v1"), np.random.default_rng(seed)
    env.reset(seed=seed)
    while steps:
        seen, actions, terminated = [env.reset()[0]], [], False
        while steps and not terminated:
            actions.append(rng.integers(2))
            observation, _, terminated, _, _ = env.step(actions[-1])
            seen.append(observation)
            steps -= 1
        yield {"observations": seen, "actions": actions, "rewards": [1] * len(actions), "terminated": terminated}


@full
def test_lspi_mostly_balances_cartpole_from_bare_episodes(tmp_path):
    """Even the bounds come from the log. Random play never nears the track's ends, so a policy may drift there."""
    scores = sorted(cartpole_score(tmp_path, random_play(seed, 100_000), "lspi", seed) for seed in range(6))
    assert scores[0] >= 300 and scores[1] >= 400


def test_a_table_may_mix_flags_and_numbers():
    table = np.array([[0.5, True], [1.5, False]], object)  # as pandas gives such columns
    episodes = list(checked([{"observations": table, "actions": [1], "rewards": [0], "terminated": True}]))
    assert episodes[0].observations.tolist() == [[0.5, 1.0], [1.5, 0.0]]
    assert infer_task(episodes).observation.dtype == "float64"


def test_a_file_as_data_is_told_the_way(tmp_path):
    (file := tmp_path / "log.csv").touch()
    with pytest.raises(qflock.BadInput, match="Read it into episodes"):
        qflock.train(data=file, out=tmp_path / "run")


def test_a_policy_takes_a_data_frame_by_its_rows(train):
    rows = [[0.0, 1.0], [0.5, 1.0], [1.0, 0.0]]
    episodes = [{"observations": rows, "actions": [1, 0], "rewards": [0, 1], "terminated": True}]
    policy = train(None, data=episodes, algo="lspi").policy
    assert policy.batch_q_values(pd.DataFrame(rows)) == pytest.approx(policy.batch_q_values(rows))


def test_the_documented_way_from_a_log_to_a_tuned_run(train, tmp_path_factory):
    log = log_of(tmp_path_factory, "CartPole-v1", steps=300)
    fitted = train(None, data=log, algo="lspi")
    assert train("CartPole-v1", start_from=fitted, algo="q-learning", steps=100).summary["steps"] == 100


def test_a_policy_from_wider_numbers_can_be_the_behaviour(train):
    wide = [episode | {"observations": np.array(episode["observations"], float)} for episode in random_play(0, 300)]
    source = train(None, data=wide, algo="lspi", features={"kind": "raw", "constant": True})
    (episode, *_) = qflock.episodes(train("CartPole-v1", **LOGGER | {"behaviour": source, "steps": 600}))
    assert episode.actions.tolist() == [source.policy.act(seen) for seen in episode.observations[:-1]]
    assert set(episode.actions) == {0, 1}
