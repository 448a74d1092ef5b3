"""The one table of steps that every classical method learns from.

A step's TD error is δ = reward + discount · Σₐ πₐ value(then, a) − value(now, head), where π is `onward`
plus `greed` on the best allowed action. State values have the single head 0. So prediction, Sarsa and
Q-learning differ only in what `Framer` writes here.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numba
import numpy as np

from qflock.arrays import Array
from qflock.errors import RunFailed
from qflock.experience.chunk import Chunk, Rows, ends_episode
from qflock.job import Job
from qflock.methods.classic.stitching import Stitcher, Wait
from qflock.methods.exploration import epsilons
from qflock.methods.fixed_policy import fixed_policy

# Whose values are learned: those of the `policy` setting, of the actors' own ε-greedy policy, or the greedy one's.
type Aim = Literal["policy", "own", "greedy"]


class Steps(NamedTuple):
    now: Array  # the row of the state,
    then: Array  # and of the state that it led to
    head: Array
    next_head: Array  # the head of the step after, where that was waited for
    reward: Array
    discount: Array  # γ, or 0 at termination
    onward: Array  # [steps, heads]
    greed: Array
    allowed: Array  # [steps, heads], in the next state
    weight: Array  # scales the whole update: ρ for state values, 1 for action values
    carry: Array  # scales the trace that comes in: 0 as an episode starts, else ρ for action values
    lane: Array
    last: Array  # whether an episode, or a minibatch, ends here

    def select(self, index: Array | slice) -> "Steps":
        return Steps(*(column[index] for column in self))

    def toward(self, targets: Array) -> "Steps":
        """The same states with fixed targets, so that δ = target − value."""
        zeros = np.zeros(len(targets))
        return self._replace(reward=targets, discount=zeros, carry=zeros, weight=zeros + 1)

    def to_ends(self) -> "Steps":
        """Each step leading straight to its episode's end, by all the rewards on the way. For whole episodes.

        The discount that is left is 0, unless a time limit ended the episode.
        """
        ends = np.flatnonzero(self.last)
        final = self.select(ends[np.searchsorted(ends, np.arange(len(self.now)))])
        returns = sum_backwards(self.weight * self.reward, self.carried())
        discounts = sum_backwards(self.weight * self.discount * self.last, self.carried())
        return self.toward(returns)._replace(discount=discounts, then=final.then, onward=final.onward)

    def carried(self) -> Array:
        """How much of the next step's error counts towards each step's own, before λ. For whole episodes."""
        return np.asarray(self.weight * self.discount * ~self.last * np.append(self.carry[1:], 0))


class Batch(NamedTuple):
    observations: Array  # packed rows
    steps: Steps


@numba.njit(cache=True, nogil=True)
def sum_backwards(terms: Array, factors: Array) -> Array:
    """sumₜ = termₜ + factorₜ · sumₜ₊₁"""
    sums, later = np.empty_like(terms), 0.0
    for t in range(len(terms) - 1, -1, -1):
        later = terms[t] + factors[t] * later
        sums[t] = later
    return sums


class Framer:
    """Turns chunks into steps."""

    def __init__(self, job: Job, aim: Aim, wait: Wait, oracle: Callable[[Array], Array] | None) -> None:
        settings = self._settings = job.settings
        self.stitcher = Stitcher(wait)
        self._aim, self._oracle = aim, oracle
        self._actions, self._by_action = job.actions.count, settings.head != "state"
        self._policy = fixed_policy(job, "policy") if aim == "policy" else None
        self._off_policy = job.predicts and (settings.behaviour is not None or bool(job.task.log))
        self._behaviour = fixed_policy(job, "behaviour") if job.predicts and settings.behaviour is not None else None
        # On-policy, the action that was really taken next is a sample of the policy's.
        self._sampled = self._by_action and wait != "nothing" and aim != "greedy" and not self._off_policy

    def __call__(self, chunk: Chunk, position: int, episodes: int = 0) -> Batch:
        rows, lanes, now = self.stitcher.add(chunk)
        rows = rows._replace(masks=rows.masks[:, : self._actions])
        then, ones = now + 1, np.ones(len(now))
        events, after = rows.events[then], rows.events[np.minimum(then + 1, len(lanes) - 1)]
        ended = ends_episode(events) | after["first"]  # An actor may also abandon an episode.
        actions = events["action"].astype(np.int64)
        next_actions = after["action"].astype(np.int64)
        chances = None
        if self._policy and len(now) and (self._by_action or self._off_policy):
            chances = self._policy(rows.observations, rows.masks)
        ratios = ones if chances is None else self._ratios(rows, now, chances[now], actions)

        heads = self._actions if self._by_action else 1
        allowed = rows.masks[then] if self._by_action else np.ones((len(now), 1), bool)
        onward, greed = np.full((len(now), heads), float(not self._by_action)), ones * (self._aim == "greedy")
        if self._by_action and chances is not None:
            onward = chances[then]
        elif self._aim == "own":  # No action follows a time limit, so there the expectation stands in.
            epsilon = epsilons(self._settings, position, episodes)[lanes[now] % self._settings.envs_per_actor]
            onward, greed = allowed * (epsilon / allowed.sum(1))[:, None], 1 - epsilon
        if self._sampled:
            onward[~ended], greed[~ended] = next_actions[~ended, None] == np.arange(heads), 0

        steps = Steps(
            now,
            then,
            actions * self._by_action,
            next_actions * self._by_action,
            np.ascontiguousarray(events["reward"].clip(-1, 1) if self._settings.clip_rewards else events["reward"]),
            np.where(events["terminated"], 0.0, self._settings.gamma),
            onward,
            greed,
            allowed,
            ones if self._by_action else ratios,
            (ratios if self._by_action else ones) * ~rows.events["first"][now],
            lanes[now],
            ended,
        )
        if self._oracle:
            steps = steps.toward(self._oracle(rows.observations[now])[np.arange(len(now)), steps.head])
        return Batch(rows.observations, steps)

    def _ratios(self, rows: Rows, now: Array, chances: Array, actions: Array) -> Array:
        """ρ = π(a|s) / b(a|s)"""
        if not self._off_policy:
            return np.ones(len(now))
        taken = np.arange(len(now)), actions
        if self._behaviour:
            behaviour = self._behaviour(rows.observations[now], rows.masks[now])
        else:  # A log tells only the chance of the action that was taken, and so what is left for the others.
            logged = rows.events["probability"][now + 1].astype(float)
            behaviour = np.repeat(1 - logged[:, None], self._actions, 1)
            behaviour[taken] = logged
        if ((chances > 0) & (behaviour == 0)).any():
            raise RunFailed(
                "behaviour: it never takes an action that the policy takes, so the policy's values cannot be learned"
            )
        return np.asarray(chances[taken] / behaviour[taken])
