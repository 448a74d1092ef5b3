"""The published and independently computed answers for the textbook problems."""

import itertools
from statistics import fmean, median

import gymnasium as gym
import numpy as np
import pytest

import qflock
from qflock.experience.chunk import EVENT, Chunk, Rows
from qflock.methods.classic.steps import Batch
from qflock.methods.classic.systems import system
from qflock.problems import features
from qflock.problems.truth import find_truth
from support import built

full = pytest.mark.full


def model_of(name):
    return gym.make(f"qflock/{name}-v0").unwrapped.model


def single_steps(method, states, actions, rewards, next_states, terminated=False):
    """A batch with one lane for each of these steps."""
    events = np.zeros((len(states), 2), EVENT)
    events["first"][:, 0] = True
    for name, values in {"action": actions, "reward": rewards, "terminated": terminated}.items():
        events[name][:, 1] = values
    observations = np.stack([states, next_states], 1).astype(np.int64).reshape(-1, 1).view(np.uint8)
    rows = Rows(observations, events.ravel(), np.ones((2 * len(states), 8), bool))
    return method._framer(Chunk(next(single_steps.subscriptions), 0, 0, np.full(len(states), 2), rows), 0)


single_steps.subscriptions = itertools.count(1)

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


BAIRD = {"gamma": 0.99, "behaviour": [6 / 7, 1 / 7], "envs_per_actor": 1}
BAIRD_V = BAIRD | {"features": features.Baird, "policy": [0, 1], "initial_weights": [1, 1, 1, 1, 1, 1, 10, 1]}
BAIRD_X = np.array([features.Baird()(state) for state in range(1, 8)])


def baird_errors(weights):
    """RMS value error, and RMS projected Bellman error. The features span every function of the state."""
    values = BAIRD_X @ weights
    return np.sqrt(np.mean(values**2)), np.sqrt(np.mean((0.99 * values[6] - values) ** 2))


@pytest.mark.parametrize(
    ("algo", "rates", "weights", "errors"),
    [
        ("td", {"learning_rate": 0.01}, (114.43372, 6.85003, 335.00121), (581.355,)),
        ("tdc", {"learning_rate": 0.005, "correction_rate": 0.05}, (2.13531, 6.62805, -2.33796), (1.93546, 0.007379)),
        ("gtd2", {"learning_rate": 0.005, "correction_rate": 0.05}, (2.13525, 6.62811, -2.33803), (1.93528, 0.007378)),
        ("etd", {"learning_rate": 0.03}, (22 / 13, 88 / 13, -44 / 13), (0,)),
    ],
)
def test_bairds_expected_updates(algo, rates, weights, errors):
    """A sweep is the seven solid steps, made together. Each has chance 1/49, and a dashed one has ρ = 0."""
    with built("qflock/Baird-v0", algo=algo, **BAIRD_V | rates | {"envs_per_actor": 7}) as (_, method):
        observations, steps = single_steps(method, np.arange(1, 8), 1, 0, np.full(7, 7))
        assert steps.weight == pytest.approx(7)
        batch = Batch(observations, steps._replace(last=np.arange(7) == 6, carry=np.ones(7)))
        method.work = method.work._replace(offline=True, direct=False)
        lanes = method.traces_for(0, 8)
        for _ in range(1000):
            lanes.memos[:] = [0] * 6 + [7 / (1 - 0.99)]  # The expected ρF before each state, for emphatic TD.
            method.follow(batch, lanes, np.zeros(7), share=1 / 49)
        learned = method.weights()["w"]
    assert learned == pytest.approx([weights[0]] * 6 + list(weights[1:]), abs=1e-5)
    assert baird_errors(learned)[: len(errors)] == pytest.approx(errors, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_baird_sampled(train, seed):
    run = train("qflock/Baird-v0", algo="td", learning_rate=0.01, steps=1000, seed=seed, **BAIRD_V)
    assert max(row["value_error"] for row in run.metrics) > 100
    for algo in ("gtd2", "tdc"):
        rates = {"learning_rate": 0.005, "correction_rate": 0.05}
        run = train("qflock/Baird-v0", algo=algo, steps=5000, seed=seed, **BAIRD_V | rates)
        value_error, projected = baird_errors(run.policy.weights)
        assert projected < 0.1
        assert run.metrics[-1]["value_error"] == pytest.approx(value_error) == pytest.approx(1.93, abs=0.15)


def test_baird_control(train):
    settings = BAIRD | {"features": features.BairdControl, "initial_weights": [1] * 6 + [10] + [1] * 8, "steps": 20_000}
    diverging = train("qflock/Baird-v0", algo="q-learning", learning_rate=0.01, **settings)
    assert abs(diverging.policy.weights).max() > 1e4
    bounded = train("qflock/Baird-v0", algo="greedy-gq", learning_rate=0.005, correction_rate=0.05, **settings)
    assert abs(bounded.policy.weights).max() < 10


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


@pytest.fixture(scope="module")
def walks():
    """100 runs of 10 episodes, each episode a batch."""
    with built("qflock/RandomWalk19-v0", algo="td", gamma=1, episodes=1000) as (actor, method):
        episodes = [method._framer(chunk, 0) for chunk in itertools.islice(actor.collect(0, 10**7), 1000)]
    return [episodes[start : start + 10] for start in range(0, 1000, 10)]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ({}, [0.347, 0.276, 0.266, 0.295, 0.340, 0.496]),
        ({"trace": "replacing"}, [0.347, 0.276, 0.251, 0.259, 0.277, 0.368]),
        ({"view": "true-online"}, [0.347, 0.276, 0.257, 0.280, 0.320, 0.482]),
    ],
    ids=["accumulating", "replacing", "true online"],
)
def test_the_19_state_walk(walks, kind, expected):
    truth = (np.arange(1, 20) - 10) / 10

    def error(trace_decay, rate):
        settings = {"algo": "td", "gamma": 1, "trace_decay": trace_decay, "learning_rate": rate, **kind}
        errors = []
        with built("qflock/RandomWalk19-v0", **settings) as (_, method):
            for run in walks:
                method.q.weights[:] = 0
                for episode in run:
                    try:
                        method.absorb(episode, 0)
                    except qflock.RunFailed:
                        return np.inf
                    errors.append(np.sqrt(np.mean((method.q.weights - truth) ** 2)))
        return fmean(errors)

    rates = (0.01, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.3, 0.45, 0.6, 0.8, 1)
    best = [min(error(decay, rate) for rate in rates) for decay in (0, 0.4, 0.8, 0.9, 0.95, 1)]
    assert best == pytest.approx(expected, abs=0.03)


GROUPS = {"gamma": 1, "features": {"kind": "aggregate", "bins": 10}}


def test_the_1000_state_walks_exact_limits():
    model, uniform = model_of("RandomWalk1000"), np.full((1000, 2), 0.5)
    values, visits = model.state_values(uniform, 1), model.visits(uniform, model.start)
    assert values[[0, 249]] == pytest.approx([-0.9219605, -0.4727017], abs=1e-7)

    state, action, outcome = np.nonzero(model.chances)
    shares, ended = visits[state] * model.chances[state, action, outcome], outcome >= 1000
    for targets, limit in (("bootstrap", 0.11674), ("oracle", 0.05438)):
        with built("qflock/RandomWalk1000-v0", algo="lstd", targets=targets, **GROUPS) as (_, method):
            batch = single_steps(method, state + 1, action, model.rewards[outcome], outcome.clip(0, 999) + 1, ended)
            method.totals.add(*system(method.q, method.q.bind(batch.observations), batch.steps._replace(weight=shares)))
            method.unsolved = True
            assert find_truth(method.job).errors(method.weights())["weighted_value_error"] == pytest.approx(
                limit, abs=1e-5
            )


@pytest.mark.parametrize(
    ("algo", "settings", "limit"),
    [
        ("mc", {}, 0.05438),
        ("td", {"steps": 4_000_000}, 0.11674),
        ("lstd", {"trace_decay": 0.8}, 0.06001),
        ("replay-td", {"targets": "oracle", "steps": 100_000}, 0.05438),
        pytest.param("lsmc", {}, 0.05438, marks=full),
        pytest.param("lstd", {"steps": 4_000_000}, 0.11674, marks=full),
        pytest.param("td", {"trace_decay": 0.8}, 0.06001, marks=full),
    ],
)
def test_the_1000_state_walk_sampled(train, algo, settings, limit):
    run = train("qflock/RandomWalk1000-v0", algo=algo, **GROUPS | {"steps": 1_000_000} | settings)
    assert run.metrics[-1]["weighted_value_error"] == pytest.approx(limit, abs=0.008)


@pytest.mark.parametrize("algo", ["td", "tdc", pytest.param("gtd2", marks=full)])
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


@pytest.mark.parametrize("kind", [features.Chattering, "table"])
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


CHAIN = {"algo": "lspi", "features": {"kind": "rbf", "bins": 10, "width": 4 / (49 / 9), "constant": True}}


def test_lspi_on_the_50_state_chain(train):
    model = model_of("Chain50")
    best = model.action_values(model.optimal_policy(0.9), 0.9)
    assert best.max(1)[[0, 9, 24]] == pytest.approx([1.533288, 4.800190, 0.710313], abs=1e-6)

    outcomes = []
    for seed in range(20):
        run = train("qflock/Chain50-v0", gamma=0.9, steps=10_000, seed=seed, **CHAIN)
        last = [row for row in run.metrics if "iteration" in row][-1]
        actions = run.policy.batch_q_values(range(1, 51)).argmax(1)
        optimal = (best[range(50), actions] > best.max(1) - 1e-4).sum()
        ratio = model.state_values(np.eye(2)[actions], 0.9).sum() / best.max(1).sum()
        outcomes.append((last["policy_changes"] == 0, last["iteration"], optimal, ratio))
    converged, iterations, optimal, ratios = zip(*outcomes, strict=True)
    assert sum(converged) >= 17
    assert median(iterations) <= 7
    assert median(optimal) >= 48
    assert median(ratios) >= 0.99


@pytest.mark.parametrize("gamma", [0.9, 0.95])
def test_lspi_on_the_chains_exact_model(gamma, caplog):
    """Each move is there ten times, once of which it goes the wrong way."""
    state, action, attempt = np.indices((50, 2, 10)).reshape(3, -1)
    after = (state + np.where(action ^ (attempt == 0), 1, -1)).clip(0, 49)
    with built("qflock/Chain50-v0", gamma=gamma, policy=[1, 0], **CHAIN) as (_, method):
        iterations = list(method.fit(single_steps(method, state + 1, action, np.isin(state, (9, 40)), after + 1)))
    if gamma == 0.9:
        assert (len(iterations), iterations[-1]["policy_changes"]) == (5, 0)
    else:
        assert iterations[-1]["cycling"]
        assert "lspi: the policy cycles" in caplog.text


TILES = {"features": {"kind": "tiles", "tilings": 8, "bins": 8}, "learning_rate": 0.5 / 8, "episodes": 500}
BELLS = {"features": "rbf", "trace_decay": 0.9, "learning_rate": 0.02, "episodes": 100}


@pytest.mark.parametrize("seeds", [1, pytest.param(10, marks=full)])
@pytest.mark.parametrize(
    ("settings", "last", "bound"),
    [(TILES, 100, 130), (TILES | {"trace_decay": 0.9, "trace": "replacing"}, 100, 120), (BELLS, 20, 170)],
    ids=["Sarsa(0)", "Sarsa(0.9)", "RBF"],
)
def test_mountain_car(train, settings, last, bound, seeds):
    lengths = []
    for seed in range(seeds):
        usual = {"algo": "sarsa", "gamma": 1, "exploration": {"start": 0, "end": 0}, "seed": seed}
        run = train("qflock/MountainCar-v0", **usual | settings)
        lengths += [len(episode.rewards) for episode in qflock.episodes(run)][-last:]
    assert fmean(lengths) < bound


def test_the_grid_world(train):
    model = model_of("GridWorld")
    values = model.state_values(np.full((151, 4), 0.25), 0.99)
    assert values[-1] == pytest.approx(5.841205, abs=1e-6)
    assert np.sqrt(np.mean(values**2)) == pytest.approx(1.47, abs=0.005)

    def error(algo, **settings):
        polynomial = {"kind": "polynomial", "degree": [3, 2]}
        return train("qflock/GridWorld-v0", algo=algo, features=polynomial, steps=27_617, **settings).metrics[-1][
            "value_error"
        ]

    assert 0.131 < error("lstd", targets="oracle") < 0.17
    assert 0.131 < error("lstd") < 0.48
    assert 0.131 < error("batch-ls", offline=True, samples_per_step=1e6 / 27_617) < 0.73
