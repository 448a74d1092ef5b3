"""Tianshou on the Nature workload, after its examples/atari/atari_dqn.py. Prints its steps a second.

The loop is its trainer's without the logging: collect, then update. With EnvPool installed, Tianshou uses it.
"""

import sys
import time

import ale_py
import gymnasium as gym
import workload as work
from tianshou.algorithm import DQN
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env.atari.atari_network import DQNet
from tianshou.env.atari.atari_wrapper import AtariEnvFactory, frame_stack_buffer_options
from tianshou.highlevel.env import EnvMode
from tianshou.utils.torch_utils import policy_within_training_step
from window import Window


def main(seconds: float, envs: int) -> float:
    gym.register_envs(ale_py)
    factory = AtariEnvFactory(work.GAME, frame_stack=4)
    assert factory.envpool_factory, "EnvPool cannot be imported"
    games = factory.create_venv(envs, EnvMode.TRAINING, seed=0)
    network = DQNet(4, 84, 84, games.action_space.n)
    assert sum(each.numel() for each in network.parameters()) == work.NATURE_WEIGHTS
    policy = DiscreteQLearningPolicy(model=network, action_space=games.action_space, eps_training=work.EPSILON)
    algorithm = DQN(
        policy=policy,
        optim=AdamOptimizerFactory(lr=work.LEARNING_RATE),
        target_update_freq=work.TARGET_PERIOD_STEPS // work.STEPS_AN_UPDATE,
        is_double=False,
    )
    replay = VectorReplayBuffer(work.CAPACITY, envs, **frame_stack_buffer_options(4))
    collector = Collector(algorithm, games, replay, exploration_noise=True)
    collector.collect(n_step=work.WARMUP, random=True, reset_before_collect=True)

    window, samples = Window(seconds), 0
    with policy_within_training_step(policy):
        while not window.closes(time.perf_counter(), collector.collect_step, samples):
            collector.collect(n_step=4 * envs)
            for _ in range(4 * envs // work.STEPS_AN_UPDATE):
                algorithm.update(replay, work.BATCH)
                samples += work.BATCH
    return window.steps_a_second()


if __name__ == "__main__":
    print(main(float(sys.argv[1]), int(sys.argv[2])))
