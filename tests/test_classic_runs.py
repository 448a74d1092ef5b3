"""The classical methods as users meet them: every model, resuming, notebooks, and failures."""

import shutil
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

import qflock
from probes import Doubled
from qflock.methods.classic.catalogue import ENTRIES
from qflock.problems import features
from qflock.problems.truth import find_truth
from qflock.store.directory import RunDirectory
from support import built, command, job_for, ray_in_full

full = pytest.mark.full
MODELS = [(algo, model) for algo, entry in ENTRIES.items() for model in entry.models]
WALK = "qflock/RandomWalk19-v0"


@pytest.mark.parametrize("name", [name for name in gym.registry if name.startswith("qflock/")])
def test_the_problems_pass_gymnasiums_checker(name):
    check_env(gym.make(name).unwrapped, skip_render_check=True)


@pytest.mark.parametrize(("algo", "model"), MODELS)
def test_every_method_resumes_and_loads(train, tmp_path, algo, model):
    settings = {"algo": algo, "model": model, "gamma": 0.9, "env_kwargs": {"random_start": True}}
    seen = []
    run = train(
        WALK, steps=600, callback=lambda progress: seen.append(progress.policy.batch_values(range(1, 20))), **settings
    )
    assert np.ptp(seen[-1]) > 0
    assert qflock.load(run).batch_values(range(1, 20)).tolist() == seen[-1].tolist()

    stored = RunDirectory(run)
    saved = stored.latest_checkpoint()
    with built(WALK, steps=600, **settings) as (_, method):
        method.restore(saved.method, stored.chunks(saved.segments))
        assert find_truth(method.job).errors(method.weights())["value_error"] == run.metrics[-1]["value_error"]
        assert len(method.memory) == run.metrics[-1].get("replay_size", 0)
        arrays, values = method.state()
    assert values == saved.method.values
    assert {name: array.tolist() for name, array in arrays.items()} == {
        name: array.tolist() for name, array in saved.method.arrays.items()
    }

    twin = shutil.copytree(run, tmp_path / "twin")
    one, other = (qflock.resume(folder, steps=900, quiet=True) for folder in (run, twin))
    assert one.summary["samples"] > run.summary["samples"]
    assert one.policy.batch_values(range(1, 20)).tolist() == other.policy.batch_values(range(1, 20)).tolist()
    assert one.policy.batch_values(range(1, 20)).tolist() != seen[-1].tolist()


@pytest.mark.parametrize("features", ["table", "fourier"])
def test_least_squares_over_three_resumes_is_that_of_all_the_data(train, features):
    run = train("qflock/BoyanChain-v0", algo="lsmc", features=features, gamma=1, episodes=20)
    for episodes in (40, 60, 80):
        run = qflock.resume(run, episodes=episodes, quiet=True)
    data = list(qflock.episodes(run))
    states = np.concatenate([episode.observations[:-1] for episode in data])
    returns = np.concatenate([episode.rewards[::-1].cumsum()[::-1] for episode in data])
    design = np.eye(12)[states - 1] if features == "table" else np.cos(np.pi * np.outer((states - 1) / 11, range(4)))
    assert len(data) == 80
    assert run.policy.weights == pytest.approx(np.linalg.lstsq(design, returns)[0])


@pytest.mark.parametrize(
    ("algo", "model"),
    [
        pytest.param(*pair, marks=full if pair[1] == "neural" and pair[0] not in ("td", "greedy-gq") else [])
        for pair in MODELS
    ],
)
def test_a_time_limit_bootstraps_for_every_method(train, algo, model):
    settings = {"steps": 6000 if model == "neural" else 30_000, "max_episode_steps": 3}
    policy = train("probes:TwoStates-v0", algo=algo, model=model, gamma=0.5, **settings).policy
    assert policy.batch_values([0, 1]) == pytest.approx([1, 2], abs=0.03)


@pytest.mark.parametrize("algo", ["mc-control", "sarsa", "q-learning", "greedy-gq", "lspi", "fitted-q"])
def test_masks_bind_every_control_method(train, algo):
    policy = train("probes:Mask-v0", algo=algo, gamma=0.9, steps=10_000).policy
    assert policy.value(0, [0, 1, 1]) == pytest.approx(-1.9, abs=0.03)


@pytest.mark.parametrize(
    "settings",
    [
        {"algo": "q-learning", "model": "neural", "head": "action-in", "steps": 5000},
        {"algo": "sarsa", "model": "neural", "optimizer": {"kind": "rmsprop"}, "view": "forward", "steps": 5000},
        {"algo": "sarsa", "view": "true-online"},
        {"algo": "fitted-q", "head": "action-in"},
        {"algo": "fitted-q", "head": "action-in", "model": "neighbours"},
        *(
            {"algo": algo, "features": {"kind": lambda s, a: np.eye(6)[2 * s + a - 2], "joint": True}}
            for algo in ("lspi", "fitted-q", "q-learning")
        ),
    ],
    ids=lambda settings: " ".join(value for value in settings.values() if isinstance(value, str)),
)
def test_every_head_tells_the_actions_apart(train, settings):
    policy = train("qflock/Chattering-v0", **{"gamma": 1, "steps": 10_000} | settings).policy
    assert policy.q_values(1) == pytest.approx([-2, -1], abs=0.1)
    assert policy.act(1) == 1


class Unseeded(qflock.Features):
    def __init__(self):
        self.directions = np.random.default_rng().normal(size=(4, 2))

    def __call__(self, observation):
        return self.directions @ observation


class LinearNetwork(torch.nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs, bias=False)


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("td", {"trace_decay": 0.8}),
        ("mc", {}),
        ("residual-gradient", {}),
        ("tdc", {"correction_rate": 0.02}),
        ("replay-td", {"samples_per_step": 2}),
        ("greedy-gq", {"behaviour": "uniform"}),
    ],
)
def test_a_network_of_one_layer_learns_as_the_linear_model_does(train, algo, settings):
    settings = {
        "algo": algo,
        "features": "fourier",
        "learning_rate": 0.01,
        "initial_weights": 0.1,
        "steps": 500,
        **settings,
    }
    linear = train(WALK, **settings).policy.weights
    neural = train(WALK, network=LinearNetwork, optimizer={"kind": "sgd"}, **settings).policy.weights
    assert np.ptp(linear) > 0.001
    assert neural == pytest.approx(linear.ravel(), abs=1e-10)


def test_dqn_logs_its_value_error_too(train):
    run = train("qflock/Chattering-v0", gamma=1, steps=8000, n_step=1, exploration={"end": 0.5})
    exact = np.array([[-2, -1], [-2, -2], [-1, -1]])
    error = np.sqrt(np.mean((run.policy.batch_q_values([1, 2, 3]) - exact) ** 2))
    assert run.metrics[-1]["value_error"] == pytest.approx(error)
    assert error < 0.05 < run.metrics[0]["value_error"]


def test_trees_predict_what_scikit_learn_does():
    from sklearn.ensemble import ExtraTreesRegressor

    rng = np.random.default_rng(0)
    points, targets, others = rng.normal(size=(300, 3)), rng.normal(size=300), rng.normal(size=(50, 3))
    trees = job_for(WALK, algo="fitted-q")[1].q_function().parts[0]
    pool = trees.grow(points, np.ones(300), targets, seed=1)
    forest = ExtraTreesRegressor(20, min_weight_fraction_leaf=5 / 300, random_state=1).fit(points, targets)
    assert trees.reach(others) @ (pool @ targets) == pytest.approx(forest.predict(others))


@ray_in_full
def test_live_features_and_policies_are_asked_for_again(train, placement):
    live = {"features": lambda state: np.eye(19)[state - 1], "policy": lambda state: 1}
    run = train(WALK, algo="lstd", gamma=0.5, steps=2000, env_kwargs={"random_start": True}, **live | placement)
    assert run.policy.weights == pytest.approx(0.5 ** np.arange(18, -1, -1))
    with pytest.raises(qflock.BadInput, match=r"features.kind: .* live Python object.* features=\.\.\."):
        qflock.load(run)
    assert qflock.load(run, features=live["features"]).value(18) == pytest.approx(0.5)
    with pytest.raises(qflock.BadInput, match=r"policy: .* live Python object"):
        qflock.resume(run, steps=3000, features=live["features"])
    assert qflock.resume(run, steps=3000, quiet=True, **live).summary["steps"] == 3000


def test_a_trained_run_can_be_predicted(train):
    trained = train(WALK, algo="lspi", gamma=0.9, steps=5000)
    for policy in (trained, str(trained.directory), trained.policy):
        run = train(WALK, algo="lstd", gamma=0.9, steps=5000, policy=policy, behaviour="uniform", eval={"episodes": 3})
        assert run.policy.batch_values([17, 19]) == pytest.approx([0.81, 1])
        assert (run.policy.act(5), run.summary["eval_return"]) == (1, 1)
    with pytest.raises(qflock.BadInput, match="state values only"):
        run.policy.q_values(5)


def test_a_predicted_run_is_copied_so_that_it_may_go(train):
    trained = train(WALK, algo="lspi", gamma=0.9, steps=5000)
    run = train(
        WALK, algo="lstd", head="action-out", gamma=0.9, steps=5000, policy=trained.directory, behaviour="uniform"
    )
    shutil.rmtree(trained)
    assert qflock.load(run).value(17) == pytest.approx(0.81)
    assert qflock.evaluate(run, 2) == [1, 1]
    assert qflock.resume(run, steps=6000, quiet=True).policy.value(17) == pytest.approx(0.81)
    assert train(run.directory / "config.yaml").policy.value(17) == pytest.approx(0.81)


@ray_in_full
def test_schedules_follow_a_budget_in_episodes(train, placement):
    run = train("FrozenLake-v1", algo="sarsa", episodes=3000, **placement)
    epsilon = {row["episodes"]: row["epsilon"] for row in run.metrics}
    assert len(epsilon) >= 100
    assert all(value == pytest.approx(max(0, 1 - episodes / 1500)) for episodes, value in epsilon.items())
    assert np.mean([episode.rewards.sum() for episode in qflock.episodes(run)][-500:]) > 0.2  # 0.014 at random


def test_features_are_called_only_on_real_observations(train):
    assert train("CartPole-v1", algo="td", steps=200, features=lambda s: s / np.linalg.norm(s)).policy.weights.any()
    assert train("Blackjack-v1", algo="mc", steps=200, features=lambda s: [1, 1 / s[0]]).policy.weights.any()


def test_the_units_of_features_do_not_change_a_least_squares_answer(train):
    def values(unit):
        run = train(
            "qflock/RandomWalk1000-v0", algo="lstd", gamma=1, steps=5000, features=lambda s: (s / unit) ** np.arange(4)
        )
        return run.policy.batch_values(range(1, 1001, 50))

    assert values(1) == pytest.approx(values(1000), abs=1e-6)


def test_a_wrapped_problem_has_no_true_values(train):
    run = train(lambda: Doubled(gym.make(WALK)), algo="td", steps=100)
    assert "value_error" not in run.metrics[-1]


def test_monte_carlo_says_when_its_episodes_do_not_end(train, caplog):
    train("probes:Endless-v0", algo="mc", steps=500)
    assert "mc could not use 500 of the 500 steps" in caplog.text


def test_rules_that_were_compiled_in_different_processes_work_together(tmp_path):
    code = "import qflock, sys; [qflock.train('FrozenLake-v1', algo=algo, steps=200) for algo in sys.argv[1:]]"
    for algos in (["td"], ["td", "mc"], ["td", "mc"]):
        done = command(
            "-c", code, *algos, cwd=tmp_path, program=[sys.executable], env={"NUMBA_CACHE_DIR": str(tmp_path)}
        )
        assert done.returncode == 0, done.stderr


def test_callbacks_come_by_episodes_and_by_iterations(train):
    seen = []
    train(
        WALK,
        algo="td",
        episodes=12,
        log_every_episodes=3,
        log_every_steps=10**6,
        callback=lambda p: seen.append(p.metrics["episodes"]),
    )
    assert seen == [3, 6, 9, 12]

    def note(progress):
        if "iteration" in progress.metrics:
            iterations.append((progress.steps, progress.metrics["iteration"], progress.policy.weights))

    iterations = []
    run = train("qflock/Chain50-v0", algo="lspi", gamma=0.9, steps=5000, round_steps=3000, callback=note)
    assert [entry[:2] for entry in iterations[:2]] == [(3000, 1), (3000, 2)]
    assert {entry[0] for entry in iterations} == {3000, 5000}
    assert len(iterations) == run.summary["updates"]
    assert not np.array_equal(iterations[0][2], iterations[1][2])
    assert np.array_equal(iterations[-1][2], run.policy.weights)


def test_a_diverging_run_names_the_cause_and_keeps_its_history(train, tmp_path):
    settings = {"features": features.Baird, "policy": [0, 1], "behaviour": [6 / 7, 1 / 7], "initial_weights": 1}
    with pytest.raises(qflock.RunFailed, match=r"td diverged: .* Off-policy bootstrapping with function approximation"):
        train("qflock/Baird-v0", algo="td", learning_rate=0.01, out=tmp_path, **settings)
    errors = [row["value_error"] for row in RunDirectory(tmp_path).metrics()]
    assert errors[-1] > 1e6 * errors[0]
    assert np.isfinite(qflock.load(tmp_path).weights).all()
    with pytest.raises(qflock.RunFailed, match=r"sarsa diverged: .* lower learning_rate"):
        train("MountainCar-v0", algo="sarsa", learning_rate=1)


def test_a_singular_system_gets_a_least_squares_answer_and_says_so(train, caplog):
    run = train("probes:Loop-v0", algo="lstd", gamma=0.9, steps=500, features=lambda state: [1, 1, 0])
    assert run.policy.weights == pytest.approx([5, 5, 0])
    assert run.metrics[-1]["singular"]
    assert caplog.text.count("lstd: the system is singular") == 1


def test_a_hundred_thousand_sparse_weights_stay_sparse(train):
    """As a dense matrix, A would take 80 GB."""
    run = train(
        "qflock/PuddleWorld-v0",
        algo="lstd",
        trace_decay=0.3,
        features={"kind": "aggregate", "bins": 317},
        steps=3000,
        log_every_steps=3000,
    )
    assert run.policy.weights.shape == (317**2,)
    assert 1000 < np.count_nonzero(run.policy.weights) <= 3100


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"algo": "lstd", "model": "neural"}, "model: lstd takes linear, not neural"),
        ({"algo": "sarsa", "model": "trees"}, "model: sarsa takes linear or neural"),
        ({"algo": "fitted-q", "model": "linear"}, "model: fitted-q takes trees or neighbours"),
        ({"algo": "dqn", "model": "linear"}, "model: dqn does not use"),
        ({"algo": "td", "model": "neural", "view": "true-online"}, "view: true-online is for linear"),
        ({"algo": "td", "n_step": 5}, "n_step: td does not use"),
        ({"algo": "sarsa", "n_step": 3}, "n_step: sarsa does not use"),
        ({"algo": "sarsa", "batch_size": 256}, "batch_size: sarsa does not use"),
        ({"algo": "td", "features": {"degree": 5}}, "features.degree: .* when features.kind is 'tiles'"),
        ({"algo": "lstd", "solver": {"ridge": 9}}, "solver.ridge: .* when solver.kind is 'least-squares'"),
        ({"algo": "td", "hidden_sizes": [9]}, "hidden_sizes: .* when model is 'linear'"),
        ({"algo": "td", "features": "rbf", "trace": "replacing"}, "trace: rbf features are active everywhere"),
        ({"algo": "td", "features": Unseeded}, "features.kind: the features differ each time"),
        ({"algo": "td", "features": {"kind": "wavelet", "degree": 600}}, "weights, with their traces"),
        ({"algo": "mc", "trace_decay": 0}, "trace_decay: mc does not use"),
        ({"algo": "sarsa", "behaviour": "uniform"}, "behaviour: sarsa does not use"),
        ({"algo": "sarsa", "head": "state"}, "head: sarsa chooses actions"),
        ({"algo": "td", "until_return": 1}, "until_return: td predicts"),
        ({"algo": "td", "preset": "nature"}, "preset: nature is an agent of dqn"),
        ({"algo": "lstd", "features": {"kind": "rbf", "bins": 1000}}, "a matrix of 1,000,000 × 1,000,000.* GB"),
        ({"algo": "lstd", "features": {"bins": 300}, "solver": {"kind": "incremental"}}, "a matrix of .* GB"),
        ({"algo": "td", "features": {"bins": 10**6}}, "weights, with their traces"),
        ({"algo": "td", "features": "table"}, "features.kind: a table needs"),
        ({"algo": "td", "features": "tile"}, "features.kind: choose from"),
        ({"algo": "td", "features": "builtins:dict"}, "subclass of qflock.Features"),
        ({"algo": "td", "features": {"bins": [3]}}, "features.bins: expected one number, or 2"),
        ({"algo": "td", "initial_weights": [1, 2]}, "initial_weights: expected one number, or 1,296"),
        ({"algo": "td", "policy": [0.5, 0.6, 0]}, "policy: expected 3 probabilities"),
        ({"algo": "td", "policy": "unifrom"}, "policy: expected `uniform`"),
        ({"algo": "td", "targets": "oracle"}, "targets: `oracle` needs a problem that knows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_work_is_refused_before_the_run(train, tmp_path, settings, cause):
    with pytest.raises(qflock.BadInput, match=cause):
        train("MountainCar-v0", **settings)
    assert not list(tmp_path.iterdir())


def test_a_behaviour_that_misses_the_policys_actions_is_named(train):
    with pytest.raises(qflock.RunFailed, match="behaviour: it never takes"):
        train(WALK, algo="td", behaviour=[1, 0])


@pytest.mark.parametrize("algo", ["mc", "td", "sarsa", "lstd", "lspi", "fitted-q"])
def test_a_stored_config_repeats_the_run(train, algo):
    run = train(WALK, algo=algo, steps=1000)
    assert train(run.directory / "config.yaml").metrics[-1]["value_error"] == run.metrics[-1]["value_error"]


def test_an_on_policy_window_does_not_grow_with_the_actors():
    def window(algo, actors):
        return job_for("MountainCar-v0", algo=algo, actors=actors)[1].settings.window_steps

    assert window("sarsa", 1) == window("sarsa", 8) <= 750
    assert window("q-learning", 8) == 8 * window("q-learning", 1)


def test_a_linear_job_never_imports_torch(tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    code = "import qflock; print(qflock.train('MountainCar-v0', algo='sarsa', steps=2000, actors=1).policy.act([0, 0]))"
    done = command("-c", code, cwd=tmp_path, program=[sys.executable])
    assert done.stdout.strip() in ("0", "1", "2"), done.stderr
