"""Films the first episode of an evaluation as it is played."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, cast

import av
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from qflock.arrays import Array
from qflock.envs.atari import ACTION_REPEAT, SCREEN, AtariSimulator
from qflock.envs.generic import GymSimulator
from qflock.envs.lanes import SimulatorMaker
from qflock.envs.making import Env, make_rendering
from qflock.errors import BadInput, RunFailed
from qflock.experience.chunk import Rows, ends_episode
from qflock.job import Job

_FORMATS = {  # codec, pixel format, options for the container
    ".mp4": ("libx264", "yuv420p", {"movflags": "faststart"}),
    ".webm": ("libvpx-vp9", "yuv420p", {}),
    ".gif": ("gif", "rgb8", {}),
}
_USUAL_RATE = 30
_ATARI_RATE = 60 / ACTION_REPEAT


@contextmanager
def filming(path: Path) -> Iterator[SimulatorMaker]:
    """Makes a simulator that writes the first episode of its first lane to `path`."""
    film = _Film(path)
    try:
        yield lambda spec, job, count: (_FilmedAtari if job.task.atari else _FilmedGym)(spec, job, count, film)
        film.finish()
    finally:
        film.close()


class _Film:
    """Encodes pictures as they come. The first one sets the size and the rate."""

    def __init__(self, path: Path) -> None:
        if (suffix := path.suffix.lower()) not in _FORMATS:
            raise BadInput(f"video: the file's name should end in one of {', '.join(_FORMATS)} (got {path.name!r})")
        self._codec, self._pixels, options = _FORMATS[suffix]
        self._file = av.open(str(path), "w", container_options=options)
        self._stream: av.VideoStream | None = None

    def add(self, picture: Array, rate: float) -> None:
        if self._pixels == "yuv420p":  # It is what browsers play, and it needs even sides.
            picture = np.pad(picture, ((0, picture.shape[0] % 2), (0, picture.shape[1] % 2), (0, 0)), "edge")
        with _encoding():
            if self._stream is None:
                stream = self._file.add_stream(self._codec, Fraction(float(rate)).limit_denominator(1001))
                self._stream = cast(av.VideoStream, stream)
                self._stream.cctx.height, self._stream.cctx.width, _ = picture.shape
                self._stream.cctx.pix_fmt = self._pixels
            self._file.mux(self._stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")))

    def finish(self) -> None:
        with _encoding():
            if self._stream is not None:
                self._file.mux(self._stream.encode())
            self._file.close()

    def close(self) -> None:
        with suppress(av.FFmpegError):  # The error that stopped the film is the one to report.
            self._file.close()


@contextmanager
def _encoding() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise RunFailed(f"video: cannot write it: {error.strerror}") from error


class _FilmedGym(GymSimulator):
    """Films the very environment that is scored, since a copy need not repeat it."""

    def __init__(self, spec: EnvSpec, job: Job, count: int, film: _Film) -> None:
        first = _Camera(make_rendering(spec, job.settings), film)
        super().__init__(spec, job, count)
        self._envs[0].close()
        self._envs[0] = first


class _Camera(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, film: _Film) -> None:
        super().__init__(env)
        self._film, self._episode = film, 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        start = self.env.reset(seed=seed, options=options)
        self._episode += 1
        self._shoot()
        return start

    def step(self, action: Any) -> Any:
        arrival = self.env.step(action)
        self._shoot()
        return arrival

    def _shoot(self) -> None:
        if self._episode > 1:
            return
        try:
            picture: Array = np.asarray(self.env.render())
        except (gym.error.DependencyNotInstalled, ImportError, NotImplementedError) as error:
            raise BadInput(f"video: this environment cannot draw itself: {str(error) or 'it has no render'}") from error
        if picture.shape[2:] != (3,) or picture.dtype != np.uint8:
            raise BadInput(
                "video: the environment's render should give uint8 of shape (height, width, 3), "
                f"not {picture.dtype} of shape {picture.shape}"
            )
        self._film.add(picture, self.metadata.get("render_fps") or _USUAL_RATE)


class _FilmedAtari(AtariSimulator):
    """An emulator gives only one kind of picture, so a twin plays the same seed and actions in colour."""

    def __init__(self, spec: EnvSpec, job: Job, count: int, film: _Film) -> None:
        super().__init__(spec, job.settings, count, apart=True)
        self._twin = AtariSimulator(spec, job.settings, 1, full_screen=True)
        self._film, self._episode = film, 0

    def reset(self, seeds: Sequence[int]) -> Rows:
        self._episode += 1
        if self._episode == 1:
            self._shoot(self._twin.reset(seeds[:1]))
        return super().reset(seeds)

    def step(self, lanes: Array, actions: Array) -> tuple[Rows, Rows | None]:
        if self._episode == 1:
            arrival, _ = self._twin.step(lanes[:1], actions[:1])
            self._shoot(arrival)
            self._episode += int(ends_episode(arrival.events)[0])
        return super().step(lanes, actions)

    def _shoot(self, row: Rows) -> None:
        self._film.add(row.observations.reshape(SCREEN), _ATARI_RATE)

    def close(self) -> None:
        self._twin.close()
        super().close()
