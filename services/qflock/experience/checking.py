"""Whether a chunk that decodes also makes sense. Compiled loops rely on it, and check no bounds of their own."""

import math

import numpy as np

from qflock.experience.chunk import EVENT, Chunk, ends_episode
from qflock.experience.codec import BadChunk

_FLAGS = slice(EVENT.fields["first"][1], None)  # type: ignore[index]


def check_sense(chunk: Chunk) -> None:
    """What holds for any job."""
    events, counters = chunk.rows.events, chunk.counters
    if events.view(np.uint8).reshape(len(events), -1)[:, _FLAGS].max() > 1:
        raise BadChunk("the chunk has a flag that is neither 0 nor 1")
    probabilities = events["probability"]
    if not (np.isfinite(events["reward"]).all() and probabilities.min() >= 0 and probabilities.max() <= 1):
        raise BadChunk("the chunk has a reward that is not finite, or an impossible probability")
    if not np.count_nonzero(ends_episode(events)) == len(counters.episode_returns) == len(counters.episode_lengths):
        raise BadChunk("the chunk's counters do not match the episodes that end in it")
    if len(counters.info_keys) != len(counters.info_values) or not all(map(math.isfinite, counters.info_values)):
        raise BadChunk("the chunk has an info value that is not finite, or has no key")
    seconds = (counters.acting_seconds, counters.stepping_seconds, counters.waiting_seconds)
    if not all(map(math.isfinite, [*seconds, *counters.episode_returns])) or min(seconds) < 0:
        raise BadChunk("the chunk has an impossible time or return")


def check_fit(chunk: Chunk, observation_bytes: int, actions: int) -> None:
    observations, events, masks = chunk.rows
    if observations.shape[1] != observation_bytes or masks.shape[1] != -(-actions // 8) * 8:
        raise BadChunk("the chunk's rows have another width than this job's")
    if events["action"].max() >= actions:
        raise BadChunk("the chunk has an action that this job does not")
