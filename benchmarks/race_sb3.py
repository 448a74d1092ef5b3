"""Stable-Baselines3's DQN, until a greedy snapshot averages a return over 20 episodes. Prints how far it got.

The settings are those of hyperparams/dqn.yml in DLR-RM/rl-baselines3-zoo. Environments are made here: given an id, it
would turn rendering on, and LunarLander would then simulate its exhaust too.
"""

import json
import sys
import time
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback

EPISODES = 20
ZOO: dict[str, dict[str, Any]] = {
    "CartPole-v1": {
        "learning_rate": 2.3e-3,
        "batch_size": 64,
        "buffer_size": 100_000,
        "learning_starts": 1000,
        "target_update_interval": 10,
        "train_freq": 256,
        "gradient_steps": 128,
        "exploration_fraction": 0.16,
        "exploration_final_eps": 0.04,
    },
    "LunarLander-v3": {
        "learning_rate": 6.3e-4,
        "batch_size": 128,
        "buffer_size": 50_000,
        "learning_starts": 0,
        "target_update_interval": 250,
        "train_freq": 4,
        "gradient_steps": -1,
        "exploration_fraction": 0.12,
        "exploration_final_eps": 0.1,
    },
}
BUDGETS = {"CartPole-v1": 50_000, "LunarLander-v3": 100_000}
EVALUATION_PERIODS = {"CartPole-v1": 1024, "LunarLander-v3": 2500}  # Not the zoo's, whose 25,000 would be late.
TIMED_ONE_IN = 4  # evaluations: qflock makes about so many times fewer, and the peer should not pay for the rest


class Judge(BaseCallback):
    def __init__(self, env: str, goal: float, seed: int, deadline: float) -> None:
        super().__init__()
        self._envs = [gymnasium.make(env) for _ in range(EPISODES)]
        for number, each in enumerate(self._envs):
            each.reset(seed=1000 * (seed + 1) + number)
        self._goal, self._period, self._deadline = goal, EVALUATION_PERIODS[env], deadline
        self.reached, self.untimed_seconds = False, 0.0

    def _on_step(self) -> bool:
        if self.num_timesteps % self._period == 0:
            began = time.monotonic()
            self.evaluate()
            if self.num_timesteps // self._period % TIMED_ONE_IN:
                self.untimed_seconds += time.monotonic() - began
        return not self.reached and time.time() < self._deadline + self.untimed_seconds

    def evaluate(self) -> None:
        """Its own `evaluate_policy` would go on stepping the environments that have finished."""
        playing, total = {env: env.reset()[0] for env in self._envs}, 0.0
        while playing:
            actions, _ = self.model.predict(np.array([*playing.values()]), deterministic=True)
            for env, action in zip([*playing], actions, strict=True):
                playing[env], reward, terminated, truncated, _ = env.step(action)
                total += float(reward)
                if terminated or truncated:
                    del playing[env]
        self.reached = total / EPISODES >= self._goal


def main(env: str, goal: float, seed: int, deadline: float) -> dict[str, Any]:
    torch.set_num_threads(1)  # Networks so small gain nothing from more.
    model = DQN(
        "MlpPolicy", gymnasium.make(env), policy_kwargs={"net_arch": [256, 256]}, seed=seed, device="cpu", **ZOO[env]
    )
    model.learn(BUDGETS[env], judge := Judge(env, goal, seed, deadline))
    if not judge.reached and model.num_timesteps >= BUDGETS[env]:
        judge.evaluate()
    return {"reached": judge.reached, "steps": model.num_timesteps, "untimed_seconds": judge.untimed_seconds}


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))))
