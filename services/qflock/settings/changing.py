"""Which settings may differ from those that a run was trained with."""

from collections.abc import Collection, Mapping
from typing import Any

from qflock.errors import BadInput
from qflock.settings.live import storable
from qflock.settings.schema import FIELDS, Settings, validate

WORLD_KEYS = ("env", "env_kwargs", "wrappers", "max_episode_steps")
_ENVIRONMENT = (*WORLD_KEYS, "envs_per_actor")
IDENTITY_KEYS = (
    *WORLD_KEYS,
    "algo",
    "preset",
    "seed",
)  # Their defaults depend on nothing, so leaving one out says much.
EVALUATION_KEYS = (*_ENVIRONMENT, "seed", "eval")
RESUME_KEYS = (
    *_ENVIRONMENT,
    *(
        "steps",
        "episodes",
        "log_every_episodes",
        "until_return",
        "learning_rate",
        "exploration",
        "eval",
        "checkpoint",
        "log_every_steps",
    ),
    *("optimizer.schedule", "optimizer.decay_steps", "optimizer.final_rate_share", "prioritised.correction_steps"),
    *("actors", "chunk_length", "window_steps", "broadcast_period_updates"),
    *("device", "precision", "cuda_graphs", "learner_threads"),
    *("env_restarts", "silence_seconds", "outage_seconds", "info_keys", "tensorboard"),
)


def refuse_changes(stored: Mapping[str, Any], settings: Settings, free: Collection[str]) -> None:
    before, after = validate(stored), validate(storable(settings))
    for key in FIELDS:
        old, new = before[key], after[key]
        if old != new and not {key, key.partition(".")[0]} & set(free):
            raise BadInput(
                f"{key}: this run was trained with {old!r}, and cannot change to {new!r}"
                + f". These can change: {', '.join(free)}" * bool(free)
            )
