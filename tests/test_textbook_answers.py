"""The published and independently computed answers for the textbook problems. test_studies.py has more."""

from statistics import median

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv, MountainCarEnv

from qflock.problems import features
from qflock.studies import baird
from support import built

full = pytest.mark.full


def model_of(name):
    return gym.make(f"qflock/{name}-v0").unwrapped.model


STEPPED = {"learning_rate": 0.3, "initial_weights": [0.1, -0.2]}
ONE_EPISODE = [
    ("td", {"trace_decay": 0.8, "view": "forward", "offline": True, **STEPPED}, (0.57905008, 0.513832)),
    ("td", {"trace_decay": 0.8, "offline": True, **STEPPED}, (0.57905008, 0.513832)),
    ("td", {"trace_decay": 0.8, **STEPPED}, (0.4954981648, 0.5466935276)),
    ("td", {"trace_decay": 0.8, "view": "true-online", **STEPPED}, (0.4590690787, 0.4848395227)),
    ("td", STEPPED, (-0.0691517, 0.485473)),
    ("mc", STEPPED, (0.691549, 0.516469)),
    ("lstd", {}, (1.4991482112, 1.8398637138)),
    ("lstd", {"trace_decay": 0.8}, (1.0948949001, 1.673318272)),
    ("lstd", {"trace_decay": 0.8, "solver": {"kind": "plain"}}, (1.0948949001, 1.673318272)),
    ("lstd", {"trace_decay": 1}, (1.0618181818, 1.6756363636)),
    ("lsmc", {}, (1.0618181818, 1.6756363636)),
]


@pytest.mark.parametrize("chunk_length", [1, 3])
@pytest.mark.parametrize(("algo", "settings", "weights"), ONE_EPISODE)
def test_one_episode_exactly(train, algo, settings, weights, chunk_length):
    usual = {"features": features.OneEpisode, "gamma": 0.9, "episodes": 1, "chunk_length": chunk_length}
    run = train("qflock/OneEpisode-v0", algo=algo, **usual | settings)
    assert run.summary["steps"] == 4
    assert run.policy.weights == pytest.approx(weights, abs=1e-8)


@pytest.mark.parametrize(("algo", "settings", "weights"), ONE_EPISODE[6:8] + ONE_EPISODE[10:])
def test_sherman_morrison_gives_the_direct_answer(train, algo, settings, weights):
    usual = {
        "features": features.OneEpisode,
        "gamma": 0.9,
        "episodes": 1,
        "solver": {"kind": "incremental", "ridge": 1e-7},
    }
    assert train("qflock/OneEpisode-v0", algo=algo, **usual | settings).policy.weights == pytest.approx(
        weights, abs=1e-6
    )


@pytest.mark.parametrize("algo", ["gtd2", "tdc"])
def test_a_run_logs_its_value_error_on_bairds_counterexample(train, algo):
    rates = {"learning_rate": 0.005, "correction_rate": 0.05}
    run = train(None, algo=algo, steps=5000, **baird.PREDICTION | rates)
    values = np.array([features.Baird()(state) for state in range(1, 8)]) @ run.policy.weights
    assert run.metrics[-1]["value_error"] == pytest.approx(np.sqrt(np.mean(values**2))) == pytest.approx(1.93, abs=0.15)


@pytest.mark.parametrize("trace_decay", [0, 0.8])
def test_boyan_chain(train, trace_decay):
    settings = {"algo": "lstd", "features": features.Boyan, "gamma": 1, "episodes": 200, "trace_decay": trace_decay}
    runs = [train("qflock/BoyanChain-v0", seed=seed, **settings) for seed in range(11)]
    assert median(run.metrics[-1]["value_error"] for run in runs) < 0.25
    assert np.mean([run.policy.weights for run in runs], 0) == pytest.approx([-24, -16, -8, 0], abs=0.2)


def test_the_slides_batch_rule_grows_without_bound_and_its_mends_do_not(train):
    def first_weight(rule):
        settings = {"features": features.Boyan, "gamma": 1, "steps": 5000, "samples_per_step": 20, "offline": True}
        return train("qflock/BoyanChain-v0", algo="batch-ls", solver={"rule": rule}, **settings).policy.weights[0]

    assert first_weight("add") == pytest.approx(-2400, rel=0.02)
    assert [first_weight("blend"), first_weight("average")] == pytest.approx([-24, -24], abs=0.6)


GROUPS = {"gamma": 1, "features": {"kind": "aggregate", "bins": 10}}


@pytest.mark.parametrize(
    ("algo", "settings", "limit"),
    [
        ("mc", {}, 0.05438),
        pytest.param("lstd", {"trace_decay": 0.8}, 0.06001, marks=full),
        ("replay-td", {"targets": "oracle", "steps": 100_000}, 0.05438),
        pytest.param("td", {"steps": 4_000_000}, 0.11674, marks=full),
        pytest.param("lsmc", {}, 0.05438, marks=full),
        pytest.param("lstd", {"steps": 4_000_000}, 0.11674, marks=full),
        pytest.param("td", {"trace_decay": 0.8}, 0.06001, marks=full),
    ],
)
def test_the_1000_state_walk_sampled(train, algo, settings, limit):
    run = train("qflock/RandomWalk1000-v0", algo=algo, **GROUPS | {"steps": 1_000_000} | settings)
    assert run.metrics[-1]["weighted_value_error"] == pytest.approx(limit, abs=0.008)


@pytest.mark.parametrize("algo", ["td", *(pytest.param(algo, marks=full) for algo in ("tdc", "gtd2"))])
def test_the_spiral(train, algo):
    settings = {"network": "qflock.problems.spiral:Spiral", "optimizer": {"kind": "sgd"}, "learning_rate": 0.05}
    settings |= {"steps": 2000} if algo == "td" else {"steps": 10_000, "correction_rate": 0.1}
    growth = []

    def watch(progress):
        growth.append(progress.metrics["value_error"] / np.sqrt((1 + 0.7**2 + 0.3**2) / 3))
        if growth[-1] > 10:  # From here θ takes ever wilder leaps.
            progress.stop()

    settings |= {"chunk_length": 1, "log_every_steps": 1} if algo == "td" else {}
    train("qflock/Spiral-v0", algo=algo, gamma=0.9, callback=watch, **settings)
    assert growth[-1] > 10 if algo == "td" else growth[-1] < 0.9


@pytest.mark.parametrize("kind", [features.Chattering, pytest.param("table", marks=full)])
def test_chattering(kind):
    settings = {"gamma": 1, "learning_rate": 0.01, "exploration": {"start": 0.2, "end": 0.2}, "envs_per_actor": 1}
    choices, start = [], np.array([[[1]]]).view(np.uint8)
    with built("qflock/Chattering-v0", algo="sarsa", features=kind, **settings) as (actor, method):
        for episode in range(40_000):
            actor.load(episode, method.weights())
            method.learn(next(actor.collect(2 * episode, 2)), 2 * episode + 2)
            choices.append(method.q(start).argmax())
        assert abs(method.q.weights).max() < 2.1
    flips = np.count_nonzero(np.diff(choices[20_000:]))
    assert flips == 0 if kind == "table" else flips > 1000


def test_the_grid_worlds_true_values_can_be_fitted(train):
    polynomial = {"kind": "polynomial", "degree": [3, 2]}
    run = train("qflock/GridWorld-v0", algo="lstd", targets="oracle", features=polynomial, steps=27_617)
    assert 0.131 < run.metrics[-1]["value_error"] < 0.17


@pytest.mark.parametrize("name", ["MountainCar", "CartPoleBoxes"])
def test_the_control_problems_move_as_gymnasiums_do(name):
    ours = gym.make(f"qflock/{name}-v0")
    theirs = MountainCarEnv() if name == "MountainCar" else CartPoleEnv(sutton_barto_reward=True)
    rng, lowest = np.random.default_rng(0), 0
    for seed in range(20):
        ours.reset(seed=seed), theirs.reset(seed=seed)
        ended = False
        while not ended:  # Pushing mostly along the velocity reaches both the car's wall and its goal.
            action = int(theirs.state[1] > 0) * (theirs.action_space.n - 1)
            action = int(action if rng.random() < 0.7 else rng.integers(theirs.action_space.n))
            _, reward, ended, *_ = theirs.step(action)
            assert ours.step(action)[1:3] == (reward, ended)
            assert ours.unwrapped.state == pytest.approx(tuple(theirs.state), abs=1e-10)
            lowest = min(lowest, theirs.state[0])
    assert lowest == -1.2 or name != "MountainCar"


def test_kolters_values_and_the_corridors():
    assert model_of("Kolter").state_values(np.full((2, 2), 0.5), 0.99) == pytest.approx([1, 1.05])
    starts = [model_of("Corridor").state_values(np.tile([1 - p, p], (3, 1)), 1)[0] for p in (0.95, 0.05)]
    assert starts == pytest.approx([-44.2, -82.1], abs=0.05)
