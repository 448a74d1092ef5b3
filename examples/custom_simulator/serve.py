"""Plays the exported policy with ONNX Runtime, without qflock or PyTorch."""

import numpy as np
import onnxruntime
from courier import Courier

session = onnxruntime.InferenceSession("courier.onnx")
rng = np.random.default_rng(0)


def served(observation, mask):
    (values,) = session.run(["q_values"], {key: np.array([value]) for key, value in observation.items()})
    return np.where(mask, values[0], -np.inf).argmax()


def random(observation, mask):
    return rng.choice(np.flatnonzero(mask))


def delivers(act, seed):
    env, over = Courier(), False
    observation, info = env.reset(seed=seed)
    while not over:
        observation, _, over, _, info = env.step(act(observation, info["action_mask"]))
    return info["is_success"]


for act in (served, random):
    print(f"{act.__name__}: {np.mean([delivers(act, seed) for seed in range(200)]):.0%} delivered")
