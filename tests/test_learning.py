"""The defaults learn real tasks, through Ray actors."""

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
