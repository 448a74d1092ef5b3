"""A run's experience as RLlib records its own: Parquet, with the state of one `SingleAgentEpisode` in each row.

The state is written out here, since to import RLlib would be to import Ray.
"""

import os
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgpack
import msgpack_numpy
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from qflock.errors import BadInput, RunFailed
from qflock.experience.chunk import Rows
from qflock.experience.codec import row_bytes
from qflock.experience.episodes import Episode, to_episode
from qflock.experience.spaces import Actions, Space
from qflock.job import Job
from qflock.results import drafted, experience

FILE_BYTES = 16 << 20  # before compression; the episode that passes this ends a file
EPISODE_BYTES = 128 << 20  # Writer and reader each hold several copies of a row, so a larger episode is cut.


class Exported(NamedTuple):
    episodes: int
    steps: int


def export_rllib(directory: str | os.PathLike[str], folder: str | os.PathLike[str]) -> Exported:
    """Write the run's whole episodes to a new or empty folder, for RLlib's `input_read_episodes=True`."""
    job, retained = experience(directory)
    _refuse_number_keys(job.task.observation)
    _refuse_number_keys(job.task.action)
    with drafted("rllib", folder, folder=True) as draft:
        try:
            exported = _write(_episodes(job, retained), draft)
        except OSError as error:
            raise RunFailed(f"rllib: cannot write {os.fspath(folder)}: {error}") from error
        if not exported.episodes:
            raise BadInput(f"{os.fspath(directory)} holds no whole episode in its retained experience")
    return exported


def _refuse_number_keys(space: Space) -> None:
    if space.kind == "dict" and not all(isinstance(key, str) for key in space.keys):
        raise BadInput(f"rllib: RLlib reads a Dict space only if its keys are strings (got {list(space.keys)})")
    for part in space.parts:
        _refuse_number_keys(part)


def _episodes(job: Job, retained: Iterable[Rows]) -> Iterator[Episode]:
    actions, depth = Actions(_from_zero(job.task.action)), job.settings.frame_stack
    most_steps = max(1, EPISODE_BYTES // row_bytes(depth * job.layout.width, actions.count))
    for rows in retained:
        for start in range(0, len(rows.events) - 1, most_steps):
            history = min(start, depth - 1)  # The first stacks of a later part reach back into the part before.
            part = rows.select(slice(start - history, start + most_steps + 1))
            stacks = to_episode(part, job.layout, actions, depth).observations[history:]
            yield replace(to_episode(part.select(slice(history, None)), job.layout, actions, 1), observations=stacks)


def _from_zero(space: Space) -> Space:
    """RLlib's policies number each choice from 0, whatever the space's `start`."""
    return space.model_copy(update={"starts": (0,) * len(space.starts), "parts": tuple(map(_from_zero, space.parts))})


def _write(episodes: Iterable[Episode], folder: Path) -> Exported:
    count = steps = size = 0
    items: list[bytes] = []

    def flush() -> None:
        table = pa.table({"item": pa.array(items, pa.binary())})
        path = folder / f"episodes-{count - len(items):09d}.parquet"
        items.clear()
        pq.write_table(table, path, compression="zstd", use_dictionary=False, write_statistics=False)

    for episode in episodes:
        items.append(msgpack.packb(_state(episode), default=msgpack_numpy.encode))
        count, steps, size = count + 1, steps + len(episode.rewards), size + len(items[-1])
        if size >= FILE_BYTES:
            flush()
            size = 0
    if items:
        flush()
    return Exported(count, steps)


def _state(episode: Episode) -> dict[str, Any]:
    """What `SingleAgentEpisode.get_state` would give."""
    assert episode.masks is not None
    masked, chances = not episode.masks.all(), episode.probabilities
    unknown = ("agent_id", "module_id", "multi_agent_episode_id", "_observation_space", "_action_space")
    return dict.fromkeys((*unknown, "_start_time", "_last_step_time")) | {
        "id_": uuid.uuid4().hex,
        "observations": _buffer(episode.observations),
        "actions": _buffer(episode.actions),
        "rewards": _buffer(episode.rewards.tolist()),
        "infos": _buffer({"action_mask": mask} if masked else {} for mask in episode.masks.astype(np.int8)),
        "extra_model_outputs": {} if chances is None else {"action_logp": _buffer(np.log(chances))},
        "is_terminated": episode.terminated,
        "is_truncated": not episode.terminated,
        "t_started": 0,
        "t": len(episode.rewards),
        "custom_data": {},
    }


def _buffer(values: Iterable[Any]) -> dict[str, Any]:
    return {"data": list(values), "lookback": 0, "finalized": False, "space": None}
