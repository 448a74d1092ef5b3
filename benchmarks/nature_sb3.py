"""Stable-Baselines3 on the Nature workload. Prints its steps a second; `nature.py` runs it."""

import sys
import time

import ale_py
import gymnasium as gym
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack


def main(game: str, envs: int, warmup: int, settle: int, timed: int) -> None:
    gym.register_envs(ale_py)
    model = DQN(
        "CnnPolicy",
        VecFrameStack(make_atari_env(game, envs, seed=0), 4),
        buffer_size=100_000,
        learning_starts=warmup,
        batch_size=32,
        train_freq=max(1, 4 // envs),  # Together, one update for every four steps.
        gradient_steps=max(1, envs // 4),
        target_update_interval=10_000,
        exploration_initial_eps=0.1,
        exploration_final_eps=0.1,
        device="cpu",
    )
    model.learn(warmup + settle)
    steps, updates, started = model.num_timesteps, model._n_updates, time.perf_counter()
    model.learn(timed, reset_num_timesteps=False)
    seconds, steps = time.perf_counter() - started, model.num_timesteps - steps
    assert 4 * (model._n_updates - updates) == steps
    print(steps / seconds)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
