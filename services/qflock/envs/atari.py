"""Steps Atari games in the emulator's own batched code: 4 frames a step, 84×84 grey, raw rewards."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ale_py.env import AtariEnv
from ale_py.vector_env import AtariVectorEnv
from gymnasium.envs.registration import EnvSpec

from qflock.arrays import Array
from qflock.errors import BadInput
from qflock.experience.chunk import EVENT, Rows
from qflock.experience.spaces import Space
from qflock.job import Task
from qflock.settings.schema import Settings

ACTION_REPEAT = 4
SCREEN = (210, 160, 3)
_SHRUNK = (84, 84)
_NEVER = 2**31 - 1
_KWARGS = ("repeat_action_probability", "full_action_space", "max_num_frames_per_episode")


def is_native(spec: EnvSpec, settings: Settings) -> bool:
    return settings.atari.native and spec.entry_point is AtariEnv


def describe(spec: EnvSpec, settings: Settings) -> Task:
    simulator = AtariSimulator(spec, settings, 1)
    return Task(
        observation=Space(kind="numbers", shape=_SHRUNK, dtype="uint8"),
        action=Space(kind="categories", starts=(0,), sizes=(simulator.action_count,)),
        atari=True,
    )


def _options(spec: EnvSpec, settings: Settings) -> dict[str, Any]:
    # The id's own frame skip is replaced, so that a step means the same for every id.
    options = {key: value for key, value in spec.kwargs.items() if key != "frameskip"} | settings.env_kwargs
    refused = [f"env_kwargs.{key}" for key in options if key not in ("game", *_KWARGS)]
    if settings.wrappers or spec.additional_wrappers:
        refused.append("wrappers")
    if refused:
        raise BadInput(
            f"{refused[0]}: the batched Atari emulator takes no wrappers, and only the arguments "
            f"{', '.join(_KWARGS)}. Set atari.native=false to use the game as Gymnasium makes it"
        )
    if not (isinstance(sticky := options.get("repeat_action_probability", 0), int | float) and 0 <= sticky <= 1):
        raise BadInput(f"env_kwargs.repeat_action_probability: should be from 0 to 1 (got {sticky!r})")
    return options


class AtariSimulator:
    infos: Sequence[tuple[str, float]] = ()

    def __init__(
        self, spec: EnvSpec, settings: Settings, count: int, apart: bool = False, full_screen: bool = False
    ) -> None:
        """An emulator steps all its games or none, on one thread. `apart` gives each game its own.

        With `full_screen` it plays the same games, but its rows hold the screen in colour.
        """
        options = _options(spec, settings)
        if full_screen:
            options |= {"img_height": SCREEN[0], "img_width": SCREEN[1], "grayscale": False}
        most_frames = options.pop("max_num_frames_per_episode", None) or _NEVER
        self._lanes = np.arange(count).reshape(count if apart else 1, -1)  # by emulator
        # Life losses and the time limit are handled here. The emulator's own options for the first
        # reset the whole game or spoil the final observation, and its limit gives a stale last frame.
        try:
            self.emulators = [
                AtariVectorEnv(
                    num_envs=len(lanes),
                    num_threads=1,
                    frameskip=ACTION_REPEAT,
                    stack_num=1,
                    noop_max=settings.atari.noop_max,
                    autoreset_mode="SameStep",
                    reward_clipping=False,
                    use_fire_reset=False,
                    max_num_frames_per_episode=_NEVER,
                    **options,
                )
                for lanes in self._lanes
            ]
            self.time_limit = settings.max_episode_steps or spec.max_episode_steps or most_frames // ACTION_REPEAT
        except (TypeError, AssertionError) as error:
            raise BadInput(f"env_kwargs: the Atari emulator refuses {settings.env_kwargs}") from error
        self.action_count = len(self.emulators[0].ale.get_action_set())
        self._screens = np.zeros((count, 1, *(SCREEN if full_screen else _SHRUNK)), np.uint8)
        self._lives = np.zeros(count, np.int32)
        self._ages = np.zeros(count, np.int64)

    def reset(self, seeds: Sequence[int]) -> Rows:
        for emulator, lanes in zip(self.emulators, self._lanes[: len(seeds)], strict=False):
            self._restart(emulator, lanes, seed=np.array(seeds)[lanes])
        self._ages[:] = 0
        return self._rows(self._screens[: len(seeds)].copy(), first=True)

    def step(self, lanes: Array, actions: Array) -> tuple[Rows, Rows | None]:
        """Games that share an emulator with one of `lanes` idle for a step."""
        count, lives = len(self._lives), self._lives.copy()
        everyone, rewards, (terminated, cut) = np.zeros(count, np.int64), np.zeros(count), np.zeros((2, count), bool)
        everyone[lanes] = actions
        busy = [(self.emulators[at], self._lanes[at]) for at in set((lanes // self._lanes.shape[1]).tolist())]
        for emulator, its in busy:
            emulator.send(everyone[its])
        frames = np.empty_like(self._screens)
        for emulator, its in busy:
            frames[its], rewards[its], terminated[its], cut[its], info = emulator.recv()
            self._screens[its], self._lives[its] = frames[its], info["lives"]
            if (over := terminated[its] | cut[its]).any():  # Then the screen and lives already belong to the next game.
                frames[its[over]] = info["final_obs"][over]
            self._ages[its] += 1

        restarted = terminated | cut
        life_lost = (self._lives < lives) & ~restarted
        if (late := (self._ages >= self.time_limit) & ~restarted).any():
            for emulator, its in busy:
                self._restart(emulator, its, options={"reset_mask": late[its]})
        ended = restarted | late
        self._ages[ended] = 0
        arrivals = self._rows(
            frames,
            action=everyone,
            reward=rewards,
            terminated=terminated,
            truncated=cut | late,
            life_lost=life_lost,
        )
        starting = lanes[ended[lanes]]
        return arrivals.select(lanes), self._rows(self._screens[starting], first=True) if len(starting) else None

    def _restart(self, emulator: AtariVectorEnv, lanes: Array, **how: Any) -> None:
        screens: Array
        screens, info = emulator.reset(**how)
        self._screens[lanes], self._lives[lanes] = screens, info["lives"]

    def _rows(self, frames: Array, **fields: Any) -> Rows:
        events = np.zeros(len(frames), EVENT)
        for name, values in fields.items():
            events[name] = values
        return Rows(frames.reshape(len(frames), -1), events, np.ones((len(frames), self.action_count), bool))

    def close(self) -> None:
        for emulator in self.emulators:
            emulator.close()
