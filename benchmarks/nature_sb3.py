"""Stable-Baselines3 on the Nature workload, after its zoo's Atari settings. Prints its steps a second."""

import sys
import time

import ale_py
import gymnasium as gym
import workload as work
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack
from window import Window


def main(seconds: float, envs: int) -> float:
    gym.register_envs(ale_py)
    model = DQN(
        "CnnPolicy",
        VecFrameStack(make_atari_env(work.GAME, envs, seed=0), 4),
        learning_rate=work.LEARNING_RATE,
        buffer_size=work.CAPACITY,
        learning_starts=work.WARMUP,
        batch_size=work.BATCH,
        train_freq=max(1, work.STEPS_AN_UPDATE // envs),
        gradient_steps=max(1, envs // work.STEPS_AN_UPDATE),
        target_update_interval=work.TARGET_PERIOD_STEPS,
        exploration_initial_eps=work.EPSILON,
        exploration_final_eps=work.EPSILON,
        device="cpu",
    )
    assert sum(each.numel() for each in model.q_net.parameters()) == work.NATURE_WEIGHTS
    window = Window(seconds)
    while not window.closes(time.perf_counter(), model.num_timesteps, work.BATCH * model._n_updates):
        model.learn(128, reset_num_timesteps=False)
    return window.steps_a_second()


if __name__ == "__main__":
    print(main(float(sys.argv[1]), int(sys.argv[2])))
