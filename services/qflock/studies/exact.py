"""A finite problem's model as experience, so that a method can be given expectations in place of samples."""

import numpy as np

from qflock.arrays import Array
from qflock.experience.chunk import EVENT, Chunk, Rows
from qflock.methods.classic.base import Classic
from qflock.methods.classic.steps import Batch
from qflock.studies.rig import Rig


def every_step(rig: Rig, visits: Array | None = None) -> Batch:
    """Each step that counts for the method, weighted by its chance, and with a lane of its own.

    `visits` is the share of each state and action. By default it is that of the run's behaviour.
    """
    assert isinstance(rig.method, Classic)
    model, rows = rig.truth.model, rig.truth.rows
    state, action, outcome = np.nonzero(model.chances)
    ended = outcome >= len(rows)
    events = np.zeros((len(state), 2), EVENT)
    events["first"][:, 0] = True
    rewards = np.broadcast_to(model.rewards, model.chances.shape)[state, action, outcome]
    for name, column in {"action": action, "reward": rewards, "terminated": ended, "truncated": ~ended}.items():
        events[name][:, 1] = column
    observations = rows[np.stack([state, np.where(ended, state, outcome)], 1).ravel()]
    masks = np.ones((len(observations), rig.job.actions.count), bool)
    batch = rig.method.frame(Chunk(0, 0, 0, np.full(len(state), 2), Rows(observations, events.ravel(), masks)))

    chances = (rig.truth.visits if visits is None else visits)[state, action] * model.chances[state, action, outcome]
    steps = batch.steps._replace(weight=batch.steps.weight * chances)
    steps = steps.select(steps.weight > 0)
    lanes = np.arange(len(steps.now))
    return Batch(batch.observations, steps._replace(lane=lanes, last=lanes == lanes[-1]))


def solve_exactly(rig: Rig, visits: Array | None = None) -> None:
    """Bring a least-squares method to the answer that endless experience would."""
    assert isinstance(rig.method, Classic)
    rig.method.absorb(every_step(rig, visits), 0)


def evenly(rig: Rig) -> Array:
    """Visits that favour no state or action."""
    return np.full(rig.truth.visits.shape, 1 / rig.truth.visits.size)
