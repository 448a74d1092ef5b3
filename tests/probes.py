"""Tiny environments whose right answers are known. Each is registered under its class name."""

import ctypes
import json
import os
import time
import uuid
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Probe(gym.Env):
    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(2)

    def __init_subclass__(cls):
        gym.register(f"{cls.__name__}-v0", f"{cls.__module__}:{cls.__name__}")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.start()

    def start(self):
        return 0, {}

    def step(self, action):
        self.t += 1
        return self.move(action)


class Loop(Probe):
    def move(self, action):
        return 0, 1, False, self.t == 5, {}


class TwoStates(Probe):
    observation_space = spaces.Discrete(2)

    def move(self, action):
        return 1, int(self.t > 1), False, self.t == 3, {}


class BothFlags(Probe):
    def move(self, action):
        return 0, 1, True, True, {}


class Chain(Probe):
    """Overwrites one array, and returns it at every step."""

    observation_space = spaces.Box(0, 1, (6,))

    def __init__(self):
        self.array = np.zeros(6, np.float32)

    def start(self):
        self.array[:] = np.eye(6)[self.t]
        return self.array, {}

    def move(self, action):
        return self.start()[0], float(self.t == 5), self.t == 5, False, {}


class Stamp(Probe):
    """Shows who it is, the episode, the step and the action that led there."""

    LENGTHS = (1, 2, 3, 7)
    observation_space = spaces.Box(0, 2**31, (4,), np.int64)
    episode = 0

    def start(self):
        if not self.episode:
            self.name = 1 + int(self.np_random.integers(2**30))
        self.episode += 1
        return np.array([self.name, self.episode, 0, 0]), {}

    def move(self, action):
        over = self.t == self.length(self.episode)
        observation = np.array([self.name, self.episode, self.t, action])
        terminated = over and self.terminates(self.episode)
        return observation, self.reward(self.episode, self.t), terminated, over and not terminated, {}

    @classmethod
    def length(cls, episode):
        return cls.LENGTHS[episode % 4]

    @staticmethod
    def terminates(episode):
        return episode % 3 > 0

    @staticmethod
    def reward(episode, step):
        return episode % 5 + step / 8


class Mask(Probe):
    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(3)
    ALLOWED = np.array([0, 1, 1], np.int8)

    def start(self):
        return 0, {"action_mask": self.ALLOWED}

    def move(self, action):
        assert self.ALLOWED[action], "a forbidden action was taken"
        return self.t, -1, self.t == 2, False, {"action_mask": self.ALLOWED * (self.t < 2)}


class Gamble(Probe):
    """The first step pays 1. Then action 0 pays 3 with chance 0.7, or else −1, and action 1 pays nothing."""

    observation_space = spaces.Discrete(3)

    def move(self, action):
        if self.t == 1:
            return 1, 1, False, False, {}
        return 2, 0 if action else 3 if self.np_random.random() < 0.7 else -1, True, False, {}


class Lottery(Probe):
    """Pays 1 in every tenth episode, and nothing shows which."""

    action_space = spaces.Discrete(1)
    played = 0

    def move(self, action):
        self.played += 1
        return 0, self.played % 10 == 0, True, False, {}


class Wander(Probe):
    """Random observations, rewards, masks and endings."""

    observation_space = spaces.Box(-1, 1, (3,))
    action_space = spaces.Discrete(4)

    def start(self):
        mask = self.np_random.random(4) < 0.5
        mask[self.np_random.integers(4)] = True
        return self.np_random.uniform(-1, 1, 3).astype(np.float32), {"action_mask": mask}

    def move(self, action):
        observation, info = self.start()
        return observation, 2 * self.np_random.normal(), self.np_random.random() < 0.2, False, info


class Spy(Probe):
    """Records its seeds and actions. Action 1 pays until a file named `switch` appears, then action 2."""

    action_space = spaces.Discrete(3)
    lived = 0

    def __init__(self, folder):
        self.folder = Path(folder)
        self.file = (self.folder / f"{uuid.uuid4().hex}.spy").open("a", buffering=1)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            print(
                json.dumps({"seed": seed, "pid": os.getpid(), "home": os.environ.get("HOME"), "nice": os.nice(0)}),
                file=self.file,
            )
        return super().reset(seed=seed)

    def move(self, action):
        self.lived, switched = self.lived + 1, (self.folder / "switch").exists()
        record = {"action": action, "time": time.monotonic(), "lived": self.lived, "switched": switched}
        print(json.dumps(record), file=self.file)
        return 0, float(action == 1 + switched), True, False, {}

    def close(self):
        self.file.close()

    @staticmethod
    def records(folder, key):
        rows = (json.loads(line) for path in folder.glob("*.spy") for line in path.read_text().splitlines())
        return [row for row in rows if key in row]


class Guess(Probe):
    """Shows one of two observations, and pays for the action that goes with it."""

    def __init__(self, observation_space, action_space, pairs):
        self.observation_space, self.action_space, self.pairs = observation_space, action_space, pairs

    def start(self):
        self.shown, self.wanted = self.pairs[self.np_random.integers(2)]
        return self.shown, {}

    def move(self, action):
        assert self.action_space.contains(action), action
        right = np.array_equal(*(spaces.flatten(self.action_space, one) for one in (action, self.wanted)))
        return self.shown, int(right), True, False, {}


class Faulty(Probe):
    """Goes wrong, in the chosen way, on its 40th step."""

    observation_space = spaces.Box(-1, 1, (2,))
    lived = 0

    def __init__(self, fault):
        self.fault = fault

    def start(self):
        return np.zeros(2, np.float32), {}

    def move(self, action):
        self.lived += 1
        fault = self.fault if self.lived >= 40 else None
        if fault == "raise":
            raise ZeroDivisionError("the gearbox seized")
        if fault == "crash":
            os._exit(3)
        observation = {"nan": [0, np.nan], "shape": [0]}.get(fault, [0, 0])
        reward = {"reward": np.nan, "huge": 1e38}.get(fault, 0)
        info = {"action_mask": [0, 0]} if fault == "mask" else {}
        return np.array(observation, np.float32), reward, False, self.t == 7, info


class Slow(Probe):
    def move(self, action):
        time.sleep(1)
        return 0, 1, False, False, {}


class Lengths(Probe):
    """Pays 1 a step, for 1 step or for 50."""

    def start(self):
        self.length = self.np_random.choice([1, 50])
        return 0, {}

    def move(self, action):
        return 0, 1, self.t == self.length, False, {}


class Endless(Probe):
    def move(self, action):
        return 0, 1, False, False, {}


class Doubled(gym.RewardWrapper):
    def __init__(self, env, factor=2):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


class Paced(gym.Wrapper):
    def __init__(self, env, seconds):
        super().__init__(env)
        self.seconds = seconds

    def step(self, action):
        time.sleep(self.seconds)
        return super().step(action)


class Flaky(Probe):
    """Each instance goes wrong on its 300th step, until the folder holds `times` records of that."""

    lived = 0

    def __init__(self, folder, times, how="raise"):
        self.folder, self.times, self.how = Path(folder), times, how

    def move(self, action):
        self.lived += 1
        assert self.lived <= 300 or not hasattr(self, "broken"), "a broken simulator was used again"
        if self.lived == 300 and len(list(self.folder.glob("*.fault"))) < self.times:
            (self.folder / f"{uuid.uuid4().hex}.fault").touch()
            self.broken = True
            if self.how == "hang":
                hold_the_interpreter(3600)
            if self.how == "crash":
                os._exit(3)
            raise ConnectionError("the simulator went away")
        return 0, 1, self.t == 20, False, {}


def hold_the_interpreter(seconds):
    """As a simulator or a solver in C may: no other Python thread runs meanwhile."""
    ctypes.PyDLL(None).sleep(seconds)


class Fussy(Probe):
    """It cannot be made under the variable NO_LICENCE, nor the first time that it is made at a lower priority."""

    def __init__(self, record=None, nice=0):
        if record and os.nice(0) > nice and not Path(record).exists():
            Path(record).touch()
            raise PermissionError("no licence just now")
        if "NO_LICENCE" in os.environ:
            raise PermissionError("no licence")

    def move(self, action):
        return 0, 1, True, False, {}


class Engrossed(Probe):
    def move(self, action):
        hold_the_interpreter(9 * (self.t == 2))
        return 0, 1, False, False, {}
