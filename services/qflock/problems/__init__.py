"""The textbook problems. Importing this registers them with Gymnasium, as `qflock/Name-v0`."""

import gymnasium as gym

# The time limits only give endless problems an episode to report; values bootstrap through them.
_FINITE = {
    "Baird": ("baird", 1000),
    "BoyanChain": ("boyan_chain", None),
    "Chain50": ("chain_50", 1000),
    "Chattering": ("chattering", None),
    "Corridor": ("corridor", None),
    "Doubling": ("doubling", None),
    "GridWorld": ("grid_world", None),
    "Kolter": ("kolter", 1000),
    "OneEpisode": ("one_episode", None),
    "RandomWalk19": ("random_walk_19", None),
    "RandomWalk1000": ("random_walk_1000", None),
    "Spiral": ("spiral", 1000),
    "SteeredSpiral": ("steered_spiral", 1000),
}

for _name, (_model, _limit) in _FINITE.items():
    gym.register(f"qflock/{_name}-v0", "qflock.problems.models:make", max_episode_steps=_limit, kwargs={"name": _model})
for _name in ("CartPoleBoxes", "MountainCar", "PuddleWorld"):
    gym.register(f"qflock/{_name}-v0", f"qflock.problems.control:{_name}")
