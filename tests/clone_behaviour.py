"""Clones the behaviour in an exported CartPole log with RLlib, and prints its mean return: `FOLDER SEED SCRATCH`."""

import os
import sys
from pathlib import Path

from qflock.launch.local_ray import start_ray


def clone(folder, seed):
    from ray.rllib.algorithms.bc import BCConfig

    algorithm = (
        BCConfig()
        .environment("CartPole-v1")
        .offline_data(
            input_=[folder], input_read_episodes=True, input_read_batch_size=2, dataset_num_iters_per_learner=200
        )
        .training(lr=1e-3, train_batch_size_per_learner=512)
        .evaluation(evaluation_interval=1, evaluation_duration=20, evaluation_config={"explore": False})
        .debugging(seed=seed)
        .build_algo()
    )
    return algorithm.train()["evaluation"]["env_runners"]["episode_return_mean"]


if __name__ == "__main__":
    folder, seed, scratch = sys.argv[1:]
    start_ray(Path(scratch), cpus=4, store_bytes=256 << 20)  # RLlib would start an unconfined one.
    print(f"mean return: {clone(folder, int(seed))}", flush=True)
    os._exit(0)  # Ray's processes end with this one. `start_ray` would take an orderly shutdown for their death.
