"""Flow control. The one rule: summed over live subscriptions, granted − consumed ≤ window."""

from typing import NamedTuple

from qflock.settings.schema import Settings


class Grant(NamedTuple):
    subscription: int
    position: int  # where in the run its steps fall
    steps: int
    episodes: int  # finished so far


class Credit:
    def __init__(self, settings: Settings, consumed: int, episodes: int = 0) -> None:
        lanes = settings.envs_per_actor
        self._window = settings.window_steps
        self._grant_steps = lanes * min(settings.chunk_length, self._window // lanes)
        self._consumed, self._episodes = consumed, episodes
        self.limit = consumed  # No step past this one is granted.
        self.outstanding: dict[int, int] = {}  # granted − consumed, longest unserved first

    def join(self, subscription: int) -> None:
        self.outstanding[subscription] = 0

    def leave(self, subscription: int) -> None:
        """Its credit returns to the others."""
        del self.outstanding[subscription]

    def consume(self, subscription: int, steps: int, episodes: int = 0) -> None:
        self._consumed += steps
        self._episodes += episodes
        if subscription in self.outstanding:
            self.outstanding[subscription] -= steps

    def grant(self) -> Grant | None:
        """One chunk's worth for the subscription that has least, if the window and the limit allow."""
        in_flight = sum(self.outstanding.values())
        position = self._consumed + in_flight
        steps = min(self._grant_steps, self.limit - position)
        if not self.outstanding or steps <= 0 or in_flight + steps > self._window:
            return None
        neediest = min(self.outstanding, key=self.outstanding.__getitem__)
        self.outstanding[neediest] = self.outstanding.pop(neediest) + steps
        return Grant(neediest, position, steps, self._episodes)
