"""Finds the distinct windows of a minibatch, so that a convolution on the CPU works out each of them once.

Drawn images repeat themselves: the same background and the same sprites turn up in sample after sample.
The results are those of the plain convolution.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from qflock.arrays import Array
from qflock.methods.deep.gather import bits_of, gather_images
from qflock.methods.deep.inputs import Image, Pixels, Window

_MOST_DISTINCT = 0.85  # Near this share of the windows, the plain convolution is as fast.
_ROUND = 128  # Counts of rows are rounded up to this, since torch compiles a product for each new shape.
_MIXERS = np.random.default_rng(0).integers(2**64, size=1 << 12, dtype=np.uint64)  # a hash's factors


class _Grids(NamedTuple):
    """Stacks of grids of 4-byte words."""

    words: Array  # [count, width]: each holds a grid, from `offset` on
    offset: int
    shape: tuple[int, int]
    slots: Array  # [batch, stack], into `words`


def windows_of_frames(image: Image, frames: Tensor, slots: Array, dtype: torch.dtype, window: Window) -> Pixels | None:
    """What `image.forward` would give, with each window as one pixel. Only the distinct ones are ever scaled."""
    height, width, *_ = image.leaf.stored_shape
    depth, stack = image.leaf.size // (height * width), slots.shape[1]
    pitch, run, step = (pixels * depth // 4 for pixels in (width, window.side, window.stride))
    centre = _Grids(image.centre.numpy().view(np.int32)[None], 0, (height, 4 * pitch), np.zeros((1, 1), np.int64))
    centres = _distinct(centre, (window.side, 4 * run), (window.stride, 4 * step), most=1)
    assert centres
    stacks = _Grids(frames.numpy().view(np.int32), image.leaf.offset // 4, (height, pitch), np.ascontiguousarray(slots))
    if not (found := _distinct(stacks, (window.side, run), (window.stride, step), centres.places[0])):
        return None
    rows = torch.empty(len(found.rows), 4 * found.rows.shape[1], dtype=dtype)
    planes = found.rows.view(np.uint8).reshape(len(rows) * stack, -1)
    numbers = np.arange(len(planes)).reshape(-1, stack)
    scaling = centres.rows.view(np.float32), found.kinds, image.scale.item()
    gather_images(planes, 0, numbers, (0,) * stack, *scaling, bits_of(rows))
    return Pixels(rows, found.places)


def windows_of_pixels(below: Pixels, window: Window) -> Pixels | None:
    batch, height, width = below.places.shape
    grids = _Grids(below.places.reshape(batch, -1), 0, (height, width), np.arange(batch)[:, None])
    found = _distinct(grids, (window.side,) * 2, (window.stride,) * 2)
    return found and Pixels(_pick(below.rows, found.rows).flatten(1), found.places)


def spread(pixels: Pixels) -> Tensor:
    """[batch, channels, height, width]"""
    return _pick(pixels.rows, pixels.places).permute(0, 3, 1, 2)


class _Found(NamedTuple):
    rows: Array  # [count, words]: the distinct windows
    kinds: Array  # [count]
    places: Array  # [batch, down, across]: each window's row


def _distinct(
    grids: _Grids,
    size: tuple[int, int],
    strides: tuple[int, int],
    kinds: Array | None = None,
    most: float = _MOST_DISTINCT,
) -> _Found | None:
    """None if over `most` of the windows are distinct. Those at places of different `kinds` always are."""
    counts = [(length - side) // stride + 1 for length, side, stride in zip(grids.shape, size, strides, strict=True)]
    places = np.empty((len(grids.slots), *counts), np.int32)
    room = _rounded_up(most * places.size + 1)
    found = _Found(
        np.empty((room, grids.slots.shape[1] * size[0] * size[1]), np.int32), np.zeros(room, np.int32), places
    )
    kinds = np.zeros(counts, np.int32) if kinds is None else kinds
    if not (count := _number(*grids, (0,) * size[0], (0,) * size[1], strides, kinds, _MIXERS, *found)):
        return None
    end = _rounded_up(count)
    found.rows[count:end] = 0
    return _Found(found.rows[:end], found.kinds[:end], places)


def _rounded_up(count: float) -> int:
    return int(-(-count // _ROUND) * _ROUND)


@numba.njit(cache=True, nogil=True)
def _number(
    words: Array,
    offset: int,
    shape: tuple[int, int],
    slots: Array,
    lines: tuple[int, ...],
    run: tuple[int, ...],
    strides: tuple[int, int],
    kinds: Array,
    mixers: Array,
    rows: Array,
    row_kinds: Array,
    places: Array,
) -> int:
    """Copies each new window to a row, and notes every window's row. Gives the count, or 0 if rows ran out.

    Only the lengths of `lines` and `run` matter: they make the window's size a constant, which unrolls the loops.
    """
    (batch, down, across), pitch, count = places.shape, shape[1], 0
    table = np.full(4 << int(np.log2(len(rows))), -1, np.int32)
    changes = np.ones(shape[0] * pitch, np.int32)  # since the sample before
    for b in range(batch):
        if count * batch > len(rows) * (b + 4):  # At this rate they will run out.
            return 0
        if b:
            _compare(words, offset, slots[b], slots[b - 1], changes)
        for y in range(down):
            for x in range(across):
                corner, changed = y * strides[0] * pitch + x * strides[1], 0
                for line in range(len(lines)):
                    for at in range(len(run)):
                        changed |= changes[np.uint64(corner + line * pitch + at)]
                if not changed:
                    places[b, y, x] = places[b - 1, y, x]
                    continue
                for s in range(slots.shape[1]):
                    slot = np.uint64(slots[b, s])
                    for line in range(len(lines)):
                        for at in range(len(run)):
                            word = words[slot, np.uint64(offset + corner + line * pitch + at)]
                            rows[np.uint64(count), np.uint64((s * len(lines) + line) * len(run) + at)] = word
                row_kinds[count] = kinds[y, x]
                places[b, y, x] = row = _look_up(rows, row_kinds, count, mixers, table)
                count += row == count
                if count == len(rows):
                    return 0
    return count


@numba.njit(cache=True, nogil=True, inline="always")
def _compare(words: Array, offset: int, these: Array, those: Array, changes: Array) -> None:
    changes[:] = 0
    for s in range(len(these)):
        this, that = words[these[s], offset:], words[those[s], offset:]
        for at in range(len(changes)):
            changes[at] |= this[at] ^ that[at]


@numba.njit(cache=True, nogil=True, inline="always")
def _look_up(rows: Array, kinds: Array, new: int, mixers: Array, table: Array) -> int:
    """The first row that equals the new one. `table` holds the earlier rows by their hashes."""
    mixed = np.uint64(kinds[new] + 1) * mixers[-1]
    for at in range(min(rows.shape[1], len(mixers))):
        mixed += np.uint64(np.uint32(rows[new, at])) * mixers[at]
    place = np.int64(mixed >> np.uint64(32))
    while True:
        place = (place + 1) & (len(table) - 1)
        if table[place] < 0:
            table[place] = new
            return new
        old: int = table[place]
        difference = kinds[old] ^ kinds[new]
        for at in range(rows.shape[1]):
            difference |= rows[old, at] ^ rows[new, at]
        if not difference:
            return old


class _Pick(torch.autograd.Function):
    """rows[numbers]. Torch's own would sum a common row's many gradients slowly, and in the rows' precision."""

    @staticmethod
    def forward(context: Any, rows: Tensor, numbers: Array) -> Tensor:
        context.numbers, context.shape = numbers.ravel(), rows.shape
        return torch.embedding(rows, torch.from_numpy(numbers))

    @staticmethod
    def backward(context: Any, *errors: Tensor) -> tuple[Tensor, None]:
        (error,) = errors
        sums = torch.zeros(context.shape)
        _add_rows(bits_of(error.reshape(-1, context.shape[1]).contiguous()), context.numbers, sums.numpy())
        return sums.to(error.dtype), None


def _pick(rows: Tensor, numbers: Array) -> Tensor:
    picked: Tensor = _Pick.apply(rows, numbers)
    return picked


@numba.njit(cache=True, nogil=True)
def _add_rows(terms: Array, numbers: Array, sums: Array) -> None:
    """`terms` are as `bits_of` gives them."""
    dropped = np.uint32(32 - 8 * terms.itemsize)
    for index, number in enumerate(numbers):
        for channel in range(terms.shape[1]):
            sums[np.uint32(number), channel] += np.uint32(terms[index, channel] << dropped).view(np.float32)
