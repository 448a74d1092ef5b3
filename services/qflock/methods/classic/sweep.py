"""Runs an update rule along a table of steps: compiled for a linear model, interpreted for a network."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np

from qflock.arrays import Array
from qflock.methods.classic.model import Linear, apply, value
from qflock.methods.classic.rules import Step, Work, extend_trace
from qflock.methods.classic.steps import Steps
from qflock.methods.classic.vectors import Sum, add, entries, fade, inlined

type Rule = Callable[[Any, Work, Step, Sum, Array], None]


class Traces(NamedTuple):
    """What each lane of one subscription carries from step to step. Pages are taken only as they fill."""

    indices: Array  # [lanes, weights]
    values: Array
    sizes: Array
    places: Array
    memos: Array  # one number a lane, for the rule's own use


def new_traces(lanes: int, length: int) -> Traces:
    shape = (lanes, length)
    return Traces(
        np.zeros(shape, np.int64),
        np.zeros(shape),
        np.zeros(lanes, np.int64),
        np.zeros(length, np.int64),
        np.zeros(lanes),
    )


@inlined
def _trace_of(traces: Traces, lane: int) -> Sum:
    return Sum(traces.indices[lane], traces.values[lane], traces.sizes[lane : lane + 1], traces.places)


@inlined
def _best(model: Any, row: int, allowed: Array) -> tuple[int, float]:
    """The first of the best allowed heads, and its value."""
    best, highest = 0, -np.inf
    for head in range(len(allowed)):
        candidate = value(model, row, head)
        if allowed[head] and candidate > highest:
            best, highest = head, candidate
    return best, highest


@inlined
def _look(model: Any, work: Work, steps: Steps, t: int, rate: float) -> Step:
    """Step t under the current weights. It leaves the target policy in `work.chances`."""
    row, head, next_row, chances = steps.now[t], steps.head[t], steps.then[t], work.chances
    now, later = value(model, row, head), 0.0
    if steps.discount[t]:
        for other in range(len(chances)):
            chances[other] = steps.onward[t, other]
            if chances[other]:
                later += chances[other] * value(model, next_row, other)
        if steps.greed[t]:
            best, highest = _best(model, next_row, steps.allowed[t])
            chances[best] += steps.greed[t]
            later += steps.greed[t] * highest
    error = steps.reward[t] + steps.discount[t] * later - now
    return Step(
        row,
        head,
        next_row,
        steps.next_head[t],
        now,
        error,
        steps.discount[t],
        steps.weight[t],
        steps.carry[t],
        rate,
    )


def _sweeper(rule: Rule) -> Callable[..., Array]:
    sources = _source_checksum()

    def sweep(model: Any, work: Work, steps: Steps, rates: Array, traces: Traces) -> Array:
        _ = sources
        seen = np.empty((2, len(rates)))
        for t in range(len(rates)):
            lane = steps.lane[t]
            step, trace = _look(model, work, steps, t, rates[t]), _trace_of(traces, lane)
            seen[0, t], seen[1, t] = step.value, step.error
            explores = False
            if work.watkins and step.discount:
                explores = (
                    value(model, step.next_row, step.next_head) < _best(model, step.next_row, steps.allowed[t])[1]
                )
            rule(model, work, step, trace, traces.memos[lane : lane + 1])
            if explores:
                fade(trace, 0.0)
            if steps.last[t] or not work.offline:
                add(work.corrector, 1.0, entries(work.corrector_change))
                fade(work.corrector_change, 0.0)
                if not work.direct:
                    apply(model, work.change, step.rate)
                    fade(work.change, 0.0)
        return seen

    sweep.__qualname__ = f"sweep_{rule.__name__}"  # Cached functions of one name would clash when loaded together.
    return sweep


@cache
def _compiled(rule: Rule) -> Callable[..., Array]:
    function: Callable[..., Array] = numba.njit(cache=True, nogil=True, error_model="numpy")(_sweeper(rule))
    return function


def sweep(rule: Rule, model: Any, work: Work, steps: Steps, rates: Array, traces: Traces) -> Array:
    """Apply the rule to each step in turn. Gives the values and the TD errors that it met, as [2, steps]."""
    run = _compiled(rule) if isinstance(model, Linear) else _sweeper(rule)
    with np.errstate(all="ignore"):  # The caller looks for divergence, and names it.
        return run(model, work, steps, rates, traces)


@cache
def _source_checksum() -> int:
    """Numba keys its cache on a function's own file and closure, so this makes it see its callees change."""
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


@cache
def trace_recorder() -> Callable[[Linear, Work, Steps, Traces], tuple[Array, Array, Array]]:
    """The function that gives each step's trace, as the three arrays of a CSR matrix."""
    sources = _source_checksum()

    def record(model: Linear, work: Work, steps: Steps, traces: Traces) -> tuple[Array, Array, Array]:
        _ = sources
        values, indices, ends = np.empty(0), np.empty(0, np.int64), np.zeros(len(steps.now) + 1, np.int64)
        for t in range(len(steps.now)):
            trace = _trace_of(traces, steps.lane[t])
            step = Step(steps.now[t], steps.head[t], 0, 0, 0.0, 0.0, 0.0, steps.weight[t], steps.carry[t], 0.0)
            extend_trace(model, work, step, trace, 1.0)
            ends[t + 1] = ends[t] + trace.size[0]
            if ends[t + 1] > len(values):
                values, indices = _grown(values, 2 * ends[t + 1]), _grown(indices, 2 * ends[t + 1])
            for k in range(trace.size[0]):
                values[ends[t] + k], indices[ends[t] + k] = trace.values[k], trace.indices[k]
        return values[: ends[-1]], indices[: ends[-1]], ends

    return numba.njit(cache=True, nogil=True)(record)


@inlined
def _grown(array: Array, length: int) -> Array:
    longer = np.empty(length, array.dtype)
    for k in range(len(array)):
        longer[k] = array[k]
    return longer
