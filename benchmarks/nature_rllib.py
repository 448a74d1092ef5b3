"""RLlib on the Nature workload, after its examples/algorithms/dqn/atari_dqn.py. Prints its steps a second.

The example's Rainbow extras are off. Frames are stacked by the wrapper, since the example's connector stacks only the
learner's observations, and not the next ones. The example's remote runner is left out: the learner
waits for it anyway, and it adds copying.
"""

import os
import shutil
import sys
import time
from pathlib import Path

import workload as work
from window import Window

sys.path.append(str(Path(__file__).parents[1] / "services"))
from qflock.launch.local_ray import make_scratch, start_ray


def main(seconds: float, envs: int) -> float:
    """Ray is already running: left to start it, RLlib would reach beyond this machine."""
    import gymnasium as gym
    from ray.rllib.algorithms.dqn import DQNConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
    from ray.rllib.env.wrappers.atari_wrappers import wrap_atari_for_new_api_stack
    from ray.tune.registry import register_env

    name = f"ale_py:{work.GAME}"
    register_env("game", lambda _: wrap_atari_for_new_api_stack(gym.make(name), dim=84, framestack=4))
    layers = [(32, 8, 4, "valid"), (64, 4, 2, "valid"), (64, 3, 1, "valid")]
    config = (
        DQNConfig()
        .environment("game", clip_rewards=True)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=envs, rollout_fragment_length=4)
        .rl_module(model_config=DefaultModelConfig(conv_filters=layers, head_fcnet_hiddens=[512]))
        .training(
            lr=work.LEARNING_RATE,
            train_batch_size_per_learner=work.BATCH,
            training_intensity=work.SAMPLES_A_STEP,
            num_steps_sampled_before_learning_starts=work.WARMUP,
            target_network_update_freq=work.TARGET_PERIOD_STEPS,
            replay_buffer_config={"type": "EpisodeReplayBuffer", "capacity": work.CAPACITY},
            epsilon=work.EPSILON,
            double_q=False,
            dueling=False,
            grad_clip=None,
        )
        .reporting(min_sample_timesteps_per_iteration=128)
    )
    algorithm, window = config.build_algo(), Window(seconds)
    network = algorithm.get_module()
    assert (
        sum(each.numel() for part in (network.encoder, network.af) for each in part.parameters()) == work.NATURE_WEIGHTS
    )
    steps = samples = 0
    while not window.closes(time.perf_counter(), steps, samples):
        result = algorithm.train()
        steps = result["env_runners"]["num_env_steps_sampled_lifetime"]
        samples = result.get("learners", {}).get("default_policy", {}).get("num_module_steps_trained_lifetime", 0)
    algorithm.stop()
    return window.steps_a_second()


if __name__ == "__main__":
    scratch = make_scratch()
    try:
        start_ray(scratch)
        print(main(float(sys.argv[1]), int(sys.argv[2])), flush=True)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)  # Ray's processes end with this one. In an orderly exit, `start_ray` would take that for a failure.
