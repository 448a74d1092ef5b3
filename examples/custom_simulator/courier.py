"""A courier on a small grid must fetch a parcel and bring it to a door before the battery runs out."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

SIZE, BATTERY = 5, 24
MOVES = np.array([[0, 1], [0, -1], [1, 0], [-1, 0]])
HANDLE = len(MOVES)  # the last action: pick the parcel up, or hand it over


class Courier(gym.Env):
    action_space = spaces.Discrete(HANDLE + 1)
    observation_space = spaces.Dict(
        {
            "to_parcel": spaces.Box(-SIZE, SIZE, (2,), np.float32),
            "to_door": spaces.Box(-SIZE, SIZE, (2,), np.float32),
            "carrying": spaces.Discrete(2),
            "battery": spaces.Box(0, BATTERY, (1,), np.float32),
        }
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.parcel, self.door = self.np_random.integers(SIZE, size=(3, 2))
        self.carrying, self.battery = False, BATTERY
        return self.observe(), {"action_mask": self.mask()}

    def step(self, action):
        if not self.mask()[action]:
            raise ValueError(f"action {action} is not allowed here")
        delivered = bool(action == HANDLE and self.carrying)
        if action == HANDLE:
            self.carrying = not self.carrying
        else:
            self.place = self.place + MOVES[action]
            self.parcel = self.place if self.carrying else self.parcel
        self.battery -= 1
        reward = 1.0 if action == HANDLE else -0.02
        info = {"action_mask": self.mask(), "is_success": delivered}
        return self.observe(), reward, delivered or not self.battery, False, info

    def observe(self):
        return {
            "to_parcel": np.float32(self.parcel - self.place),
            "to_door": np.float32(self.door - self.place),
            "carrying": int(self.carrying),
            "battery": np.float32([self.battery]),
        }

    def mask(self):
        """It cannot leave the grid, or handle a parcel in the wrong place."""
        inside = ((self.place + MOVES >= 0) & (self.place + MOVES < SIZE)).all(1)
        return np.append(inside, (self.place == (self.door if self.carrying else self.parcel)).all())
