"""Flow control, against a model of actors that join, die and send their steps in pieces."""

import itertools
from collections import deque

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from qflock.learner.credit import Credit
from qflock.settings.schema import validate


def credit_for(lanes, chunk_length, window, algo="dqn", actors=1):
    shape = {"envs_per_actor": lanes, "chunk_length": chunk_length, "window_steps": window}
    return Credit(validate({"env": "", "algo": algo, "actors": actors} | shape), consumed=0)


class Pipeline(RuleBasedStateMachine):
    """A step is granted, then sent into the log, then consumed. A death reaches the learner through the log too."""

    @initialize(
        lanes=st.integers(1, 5),
        length=st.integers(1, 6),
        slack=st.integers(0, 60),
        actors=st.integers(1, 3),
        algo=st.sampled_from(["dqn", "sarsa"]),
        rounds=st.lists(st.integers(1, 150), min_size=1, max_size=3),
    )
    def begin(self, lanes, length, slack, actors, algo, rounds):
        self.lanes, self.most, self.window, self.actors, self.algo = lanes, lanes * length, lanes + slack, actors, algo
        self.credit = credit_for(lanes, length, self.window, algo, actors)
        self.limits = deque(itertools.accumulate(rounds))
        self.credit.limit, self.total = self.limits[0], self.limits[-1]
        self.names, self.log = itertools.count(), deque()
        self.unsent, self.unconsumed, self.consumed, self.peak = {}, {}, 0, 0

    def deal(self):
        while grant := self.credit.grant():
            assert grant.position == self.consumed + sum(self.unconsumed.values())
            assert 0 < grant.steps <= self.most
            assert grant.steps % self.lanes == 0 or grant.position + grant.steps == self.credit.limit
            self.unsent[grant.subscription] += grant.steps  # It must be alive.
            self.unconsumed[grant.subscription] += grant.steps

    @rule()
    def join(self):
        self.credit.join(name := next(self.names))
        self.unsent[name] = self.unconsumed[name] = 0
        self.peak = max(self.peak, len(self.unsent))
        self.deal()

    @precondition(lambda self: self.unsent)
    @rule(which=st.integers(0, 99))
    def die(self, which):
        del self.unsent[name := list(self.unsent)[which % len(self.unsent)]]
        self.credit.retire(name)
        self.log.append((name, None))

    @precondition(lambda self: any(self.unsent.values()))
    @rule(which=st.integers(0, 99), turns=st.integers(1, 6))
    def send(self, which, turns):
        able = [name for name, steps in self.unsent.items() if steps]
        steps = min(self.unsent[name := able[which % len(able)]], turns * self.lanes)
        self.unsent[name] -= steps
        self.log.append((name, steps))

    @precondition(lambda self: self.log)
    @rule()
    def consume(self):
        name, steps = self.log.popleft()
        if steps is None:
            self.credit.release(name)
            del self.unconsumed[name]
        else:
            self.credit.consume(name, steps)
            self.unconsumed[name] -= steps
            self.consumed += steps
        if self.consumed == self.credit.limit < self.total:
            self.limits.popleft()
            self.credit.limit = self.limits[0]
        self.deal()

    @invariant()
    def the_window_holds(self):
        widening = 1 if self.algo == "sarsa" else max(1, self.peak / self.actors)
        assert sum(self.unconsumed.values()) == self.credit.in_flight <= self.window * widening
        assert self.consumed + self.credit.in_flight <= self.credit.limit

    @invariant()
    def someone_can_go_on(self):
        assert not self.unsent or self.log or any(self.unsent.values()) or self.consumed == self.total

    def teardown(self):
        """From any state, one live actor brings the run to exactly its end."""
        if not hasattr(self, "credit"):
            return
        self.join()
        while self.log or any(self.unsent.values()):
            self.consume() if self.log else self.send(0, 6)
        assert self.consumed == self.total


TestPipeline = Pipeline.TestCase
TestPipeline.settings = settings(max_examples=200, stateful_step_count=60)


def test_actors_take_turns_in_a_window_of_one_chunk():
    credit, served = credit_for(lanes=2, chunk_length=4, window=8, algo="sarsa"), []
    credit.limit = 48
    for name in range(3):
        credit.join(name)
    while grant := credit.grant():
        served.append(grant.subscription)
        credit.consume(grant.subscription, grant.steps)
    assert served == [0, 1, 2, 0, 1, 2]


def test_more_actors_widen_the_window_but_no_actor_gets_staler():
    credit = credit_for(lanes=2, chunk_length=4, window=16)
    credit.limit = 10**6
    for name in range(10):
        credit.join(name)
    assert sum(grant.steps for grant in iter(credit.grant, None)) == 160
    for name in range(1, 10):
        credit.retire(name), credit.release(name)
    assert credit.grant() is None
