"""The defaults learn real tasks."""

from statistics import fmean

import gymnasium as gym
import numpy as np
import pytest

import qflock

full = pytest.mark.full


def race(folder, env, target, steps, seed):
    return qflock.train(env, until_return=target, steps=steps, seed=seed, out=folder / str(seed), quiet=True).summary


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=full) for seed in range(1, 5))])
def test_cartpole_reaches_475(tmp_path, seed):
    assert race(tmp_path, "CartPole-v1", 475, 150_000, seed)["status"] == "reached"


def test_cartpole_is_not_solved_without_learning(train):
    run = train("CartPole-v1", steps=5000, learning_rate=1e-12, gamma=0, until_return=475, eval={"episodes": 20})
    assert run.summary["status"] == "finished"


@full
def test_lunar_lander_reaches_200_on_two_seeds_of_three(tmp_path):
    outcomes = [race(tmp_path, "LunarLander-v3", 200, 400_000, seed)["status"] for seed in range(3)]
    assert outcomes.count("reached") >= 2


SEEDS = [0, *(pytest.param(seed, marks=full) for seed in (1, 2))]


@pytest.mark.parametrize(
    ("seed", "placement"),
    [(0, "lock-step"), *(pytest.param(*case, marks=full) for case in [(1, "lock-step"), (2, "lock-step"), (3, "ray")])],
    indirect=["placement"],
)
def test_sarsa_solves_mountain_car(train, seed, placement):
    run = train("MountainCar-v0", algo="sarsa", steps=500_000, seed=seed, **placement)
    assert fmean(qflock.evaluate(run, 100)) >= -120


def test_lspi_balances_the_pole_on_its_default_tiles(train):
    run = train("CartPole-v1", algo="lspi", steps=50_000, features={"bounds": [None, [-3, 3], None, [-3.5, 3.5]]})
    assert fmean(qflock.evaluate(run)) > 400


def test_gradient_td_is_not_held_back_where_plain_td_is_safe(train):
    assert train("qflock/RandomWalk19-v0", algo="tdc", gamma=1).metrics[-1]["value_error"] < 0.06


@full
def test_greedy_gq_learns_taxi(train):
    assert fmean(qflock.evaluate(train("Taxi-v3", algo="greedy-gq", steps=500_000), 200)) > 7


def expected_return(name, choose):
    """Exactly, within the time limit, from the environment's own table of transitions."""
    env = gym.make(name)
    table, values = env.unwrapped.P, np.zeros(env.observation_space.n)
    for _ in range(env.spec.max_episode_steps or 100):
        q = [
            [sum(p * (r + values[to] * (not end)) for p, to, r, end in moves) for moves in table[s].values()]
            for s in table
        ]
        values = choose(np.array(q))
    return env.unwrapped.initial_state_distrib @ values


@full
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", ["Taxi-v3", "CliffWalking-v1", "FrozenLake-v1"])
def test_q_learning_comes_within_a_tenth_of_the_best_return(train, name, seed):
    policy, env = train(name, algo="q-learning", steps=500_000, seed=seed).policy, gym.make(name).unwrapped
    states = range(env.observation_space.n)
    actions = [policy.act(state, env.action_mask(state) if name == "Taxi-v3" else None) for state in states]
    best = expected_return(name, lambda q: q.max(1))
    assert expected_return(name, lambda q: q[states, actions]) >= best - 0.1 * abs(best)
