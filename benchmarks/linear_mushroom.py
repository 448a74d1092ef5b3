"""MushroomRL's side of the races in `linear.py`. Prints its figure."""

import sys
import time

import gymnasium as gym
import numpy as np
from mushroom_rl.algorithms.value import LSPI, SARSALambdaContinuous
from mushroom_rl.approximators.parametric import LinearApproximator
from mushroom_rl.core import Core, Environment, MDPInfo
from mushroom_rl.features import Features
from mushroom_rl.features.basis import GaussianRBF, PolynomialBasis
from mushroom_rl.features.tiles import Tiles
from mushroom_rl.policy import EpsGreedy
from mushroom_rl.utils.parameters import Parameter
from mushroom_rl.utils.spaces import Box, Discrete


class MountainCar(Environment):
    """MushroomRL's own adapter is for the old `gym`, and both sides should step the same code."""

    def __init__(self) -> None:
        self._env = gym.make("MountainCar-v0", disable_env_checker=True)
        space = self._env.observation_space
        super().__init__(MDPInfo(Box(space.low, space.high), Discrete(3), 0.99, 200))

    def reset(self, state: None = None) -> np.ndarray:
        return self._env.reset()[0]

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, dict]:
        observation, reward, terminated, _, info = self._env.step(int(action[0]))
        return observation, reward, terminated, info


def shapes(features: Features) -> dict:
    return {"input_shape": (features.size,), "output_shape": (3,), "n_actions": 3}


def sarsa(steps: int) -> float:
    world = MountainCar()
    space = world.info.observation_space
    features = Features(tilings=Tiles.generate(8, [9, 9], space.low, space.high))
    agent = SARSALambdaContinuous(
        world.info, EpsGreedy(Parameter(0.0)), LinearApproximator, Parameter(0.1 / 8), 0.9, features, shapes(features)
    )
    started = time.perf_counter()
    Core(agent, world).learn(n_steps=steps, n_steps_per_fit=1, quiet=True)
    return steps / (time.perf_counter() - started)


def lspi(samples: int) -> float:
    world = MountainCar()
    space = world.info.observation_space
    features = Features(basis_list=[PolynomialBasis(), *GaussianRBF.generate([8, 8], space.low, space.high)])
    assert 3 * features.size == 195
    # It iterates while the change in the weights is above epsilon, so this makes it iterate once.
    agent = LSPI(world.info, EpsGreedy(Parameter(1.0)), shapes(features), epsilon=1e300, features=features)
    data = Core(agent, world).evaluate(n_steps=samples, quiet=True)
    started = time.perf_counter()
    agent.fit(data)
    return 1000 * (time.perf_counter() - started)


if __name__ == "__main__":
    print({"sarsa": sarsa, "lspi": lspi}[sys.argv[1]](int(sys.argv[2])))
