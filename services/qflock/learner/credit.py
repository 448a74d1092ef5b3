"""Flow control. The one rule: summed over subscriptions, granted − consumed ≤ window."""

import math
from typing import NamedTuple

from qflock import methods
from qflock.settings.schema import Settings


class Grant(NamedTuple):
    subscription: int
    position: int  # where in the run its steps fall
    steps: int
    episodes: int  # finished so far


class Credit:
    """`window_steps` is for `actors` actors. Each one beyond those adds its share, unless the method is on-policy."""

    def __init__(self, settings: Settings, consumed: int, episodes: int = 0) -> None:
        lanes, self.window = settings.envs_per_actor, settings.window_steps
        self.grant_steps = lanes * min(settings.chunk_length, self.window // lanes)
        self._widens = not methods.find(settings.algo).on_policy
        self._share = self.window // max(1, settings.actors) if self._widens else self.window
        self._most_held = self.grant_steps * max(1, math.ceil(self._share / self.grant_steps))
        self._consumed, self._episodes = consumed, episodes
        self.limit = consumed  # No step past this one is granted.
        self.live: dict[int, int] = {}  # granted − consumed, longest unserved first
        self._retired: dict[int, int] = {}
        self.in_flight = 0  # the sum of both

    def join(self, subscription: int) -> None:
        self.live[subscription] = 0
        if self._widens:
            self.window = max(self.window, len(self.live) * self._share)

    def retire(self, subscription: int) -> None:
        """It gets no more. It keeps what it has, since chunks of its may still be on their way."""
        self._retired[subscription] = self.live.pop(subscription)

    def release(self, subscription: int) -> None:
        """All that a retired subscription sent has been consumed, so the rest of its credit returns."""
        self.in_flight -= self._retired.pop(subscription, 0)

    def consume(self, subscription: int, steps: int, episodes: int = 0) -> None:
        self._consumed += steps
        self._episodes += episodes
        for held in (self.live, self._retired):
            if subscription in held:
                held[subscription] -= steps
                self.in_flight -= steps

    def grant(self) -> Grant | None:
        """One chunk's worth for the subscription that has least, if the window and the limit allow."""
        position = self._consumed + self.in_flight
        steps = min(self.grant_steps, self.limit - position)
        if not self.live or steps <= 0 or self.in_flight + steps > self.window:
            return None
        neediest = min(self.live, key=self.live.__getitem__)
        if self.live[neediest] + steps > self._most_held:
            return None
        self.live[neediest] = self.live.pop(neediest) + steps
        self.in_flight += steps
        return Grant(neediest, position, steps, self._episodes)
