"""With a table and default settings, each method finds the exact values of a random small problem."""

import gymnasium as gym
import numpy as np
import pytest

from qflock.problems.finite import FiniteProblem, Model

STATES, ACTIONS, GAMMA, STEPS = 6, 2, 0.9, 300_000
PREDICTION = ["mc", "td", "residual-gradient", "gtd2", "tdc", "etd", "replay-td", "lsmc", "lstd", "batch-ls"]
CONTROL = ["q-learning", "greedy-gq", "lspi", "fitted-q"]
full = pytest.mark.full


class RandomProblem:
    """Every step may end the episode, with chance 0.02, and a time limit ends the rest."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.moves = 0.98 * rng.dirichlet(np.full(STATES, 0.5), (STATES, ACTIONS))
        self.rewards = rng.normal(size=(STATES, ACTIONS))
        self.rewards -= self.rewards.mean()
        self.policy = rng.dirichlet(np.full(ACTIONS, 3), STATES)
        self.behaviour = rng.dirichlet(np.full(ACTIONS, 30), STATES)

    def settings(self):
        chances = np.dstack([self.moves, np.full((STATES, ACTIONS), 0.02)])
        model = Model(
            gym.spaces.Discrete(STATES), range(STATES), chances, self.rewards[..., None], np.full(STATES, 1 / STATES)
        )
        return {
            "env": FiniteProblem,
            "env_kwargs": {"model": model},
            "max_episode_steps": 50,
            "gamma": GAMMA,
            "steps": STEPS,
        }

    def q(self, optimal=False):
        q = np.zeros((STATES, ACTIONS))
        for _ in range(500):
            q = self.rewards + GAMMA * self.moves @ (q.max(1) if optimal else (self.policy * q).sum(1))
        return q

    def least_squared_td_error(self, behaviour):
        """The v that minimises E[ρ δ²] over the states that the behaviour visits."""
        chain = np.einsum("sa,san->sn", behaviour, self.moves)
        visits = sum(np.full(STATES, 1 / STATES) @ np.linalg.matrix_power(chain, step) for step in range(50))
        state, action, outcome = np.indices((STATES, ACTIONS, STATES + 1)).reshape(3, -1)
        chances = np.dstack([self.moves, np.full((STATES, ACTIONS), 0.02)])[state, action, outcome]
        scale = np.sqrt(visits[state] * self.policy[state, action] * chances)
        differences = np.eye(STATES)[state] - GAMMA * np.eye(STATES + 1, STATES)[outcome]
        return np.linalg.lstsq(scale[:, None] * differences, scale * self.rewards[state, action])[0]


def assert_near(learned, exact):
    assert np.sqrt(np.mean((learned - exact) ** 2)) < 0.1 * np.sqrt(np.mean(exact**2))


def cases(algos, quick_with_ray):
    """Every method runs on one problem in lock-step; the full matrix adds problems, and Ray."""
    for algo in algos:
        for placement, seed in [("lock-step", 0), ("lock-step", 1), ("lock-step", 2), ("ray", 3)]:
            quick = seed == 0 or (placement == "ray" and algo in quick_with_ray)
            yield pytest.param(algo, placement, seed, marks=[] if quick else full)


@pytest.mark.parametrize("off_policy", [pytest.param(False, marks=full), True], ids=["on-policy", "off-policy"])
@pytest.mark.parametrize(("algo", "placement", "seed"), list(cases(PREDICTION, ["etd"])), indirect=["placement"])
def test_prediction_finds_v(train, algo, placement, seed, off_policy):
    problem = RandomProblem(seed)
    behaviour = problem.behaviour if off_policy else None
    run = train(None, algo=algo, policy=problem.policy, behaviour=behaviour, **problem.settings() | placement)
    learned, exact = run.policy.batch_values(range(STATES)), (problem.policy * problem.q()).sum(1)
    assert run.metrics[-1]["value_error"] == pytest.approx(np.sqrt(np.mean((learned - exact) ** 2)))
    if algo == "residual-gradient":
        exact = problem.least_squared_td_error(problem.behaviour if off_policy else problem.policy)
    assert_near(learned, exact)


@pytest.mark.parametrize(("algo", "placement", "seed"), list(cases(CONTROL, ["lspi"])), indirect=["placement"])
def test_control_finds_q_star(train, algo, placement, seed):
    problem = RandomProblem(seed)
    run = train(None, algo=algo, **problem.settings() | placement)
    assert_near(run.policy.batch_q_values(range(STATES)), problem.q(optimal=True))


VARIANTS = [
    ("td", {"trace_decay": 0.7}),
    ("td", {"trace_decay": 0.7, "view": "true-online"}),
    ("td", {"trace_decay": 0.7, "view": "forward"}),
    ("td", {"trace_decay": 0.7, "offline": True}),
    ("td", {"learning_rate": 0.1, "optimizer": {"schedule": "robbins-monro", "decay_steps": 2000}}),
    ("etd", {"trace_decay": 0.5}),
    ("lstd", {"trace_decay": 0.7}),
    ("lstd", {"trace_decay": 0.7, "solver": {"kind": "incremental"}}),
    *(pytest.param("lstd", {"solver": {"kind": kind}}, marks=full) for kind in ("ridge", "damped")),
    ("replay-td", {"targets": "return"}),
    *(pytest.param(algo, {}, marks=full) for algo in ("mc", "tdc", "gtd2", "lsmc", "batch-ls")),
]


@pytest.mark.parametrize(
    ("head", "off_policy"),
    [("action-out", True), pytest.param("action-out", False, marks=full), pytest.param("state", True, marks=full)],
)
@pytest.mark.parametrize(("algo", "settings"), VARIANTS, ids=str)
def test_every_view_and_solver_finds_v_and_q(train, algo, settings, head, off_policy):
    problem = RandomProblem(4)
    policies = {"policy": problem.policy, "behaviour": problem.behaviour if off_policy else None}
    policy = train(None, algo=algo, head=head, **problem.settings() | policies | settings).policy
    assert_near(policy.batch_values(range(STATES)), (problem.policy * problem.q()).sum(1))
    if head != "state":
        assert_near(policy.batch_q_values(range(STATES)), problem.q())


def test_without_importance_ratios_the_check_fails(train):
    problem = RandomProblem(0)
    run = train(None, algo="lstd", policy=problem.behaviour, **problem.settings())
    with pytest.raises(AssertionError):
        assert_near(run.policy.batch_values(range(STATES)), (problem.policy * problem.q()).sum(1))
