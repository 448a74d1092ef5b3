"""Convolutions on only the parts of images that are not background, for the CPU.

With the background taken away most of an image is 0. A layer gives the same output for every window that sees only
that, so it is worked out once. The results are those of the plain convolution.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor, nn

from qflock.arrays import Array

_MOST_BLOCKS, _MOST_WINDOWS = 0.4, 0.7  # Shares of foreground above which little is saved; they are estimates.
_ROUND = 256  # Counts of rows are rounded up to this, since torch compiles a product for each new shape.


class _Pixels(NamedTuple):
    rows: Tensor  # [count, channels]; row 0 is the background's
    places: Array  # [batch, height, width]: each pixel's row


def through_layers(images: Tensor, layers: Sequence[nn.Module]) -> tuple[Tensor, int]:
    """Apply as many of the layers as gain by it, and give their number.

    They are ReLUs, and square convolutions without padding that also take windows as rows.
    """
    pixels, done = None, 0
    for layer in layers:
        seen = pixels
        if isinstance(layer, nn.Conv2d):
            side, stride = layer.kernel_size[0], layer.stride[0]
            seen = _windows(pixels, side, stride) if pixels else _blocks(images, side) if side == stride else None
        if not seen:
            break
        pixels, done = _Pixels(layer(seen.rows), seen.places), done + 1
    return _pick(pixels.rows, torch.from_numpy(pixels.places)).permute(0, 3, 1, 2) if pixels else images, done


def _blocks(images: Tensor, side: int) -> _Pixels | None:
    """Each square block of the images as one pixel, unless too many hold something."""
    batch, channels, height, width = images.shape
    if height % side or width % side or side * channels * images.element_size() % 8:
        return None
    words = images.permute(0, 2, 3, 1).contiguous().view(batch, height, -1).view(torch.int64).numpy()
    places = np.zeros((batch, height // side, width // side), np.int32)
    rows = _room(_MOST_BLOCKS * places.size, side * words.shape[2] // places.shape[2], np.int64)
    used = _used(rows, _find_blocks(words, places, rows))
    return None if used is None else _Pixels(used.view(images.dtype), places)


def _windows(below: _Pixels, side: int, stride: int) -> _Pixels | None:
    """What a convolution sees at each of its places, as one pixel, unless too many see something."""
    batch, *sides = below.places.shape
    places = np.zeros((batch, *((length - side) // stride + 1 for length in sides)), np.int32)
    table = _room(_MOST_WINDOWS * places.size, side * side, np.int32)
    used = _used(table, _find_windows(below.places, side, stride, places, table))
    return None if used is None else _Pixels(_pick(below.rows, used).flatten(1), places)


def _rounded_up(count: float) -> int:
    return int(-(-count // _ROUND) * _ROUND)


def _room(count: float, width: int, dtype: type[np.integer]) -> Array:
    return np.empty((_rounded_up(count), width), dtype)


def _used(rows: Array, count: int) -> Tensor | None:
    if not count:
        return None
    end = _rounded_up(count)
    rows[0] = rows[count:end] = 0
    return torch.from_numpy(rows[:end])


@numba.njit(cache=True, nogil=True)
def _find_blocks(words: Array, places: Array, rows: Array) -> int:
    """Copies each block that is not all 0 to a row, from row 1 on. Gives the next row, or 0 if there were too few."""
    batch, down, across = places.shape
    side, run = words.shape[1] // down, words.shape[2] // across
    count, merged = 1, np.empty(words.shape[2], np.int64)
    for b in range(batch):
        if count * batch > len(rows) * (b + 4):  # At this rate they will run out.
            return 0
        for y in range(down):
            band = words[b, y * side : (y + 1) * side]
            merged[:] = 0
            for line in range(side):
                for word in range(len(merged)):
                    merged[word] |= band[line, word]
            for x in range(across):
                seen = 0
                for word in range(run):
                    seen |= merged[x * run + word]
                if not seen:
                    continue
                if count == len(rows):
                    return 0
                for line in range(side):
                    for word in range(run):
                        rows[count, line * run + word] = band[line, x * run + word]
                places[b, y, x] = count
                count += 1
    return count


@numba.njit(cache=True, nogil=True)
def _find_windows(below: Array, side: int, stride: int, places: Array, table: Array) -> int:
    """Lists the rows in each window that has any but row 0, as `_find_blocks` does."""
    count = 1
    for b, y, x in np.ndindex(places.shape):
        if count == len(table):
            return 0
        seen = 0
        for line in range(side):
            for column in range(side):
                table[count, line * side + column] = row = below[b, y * stride + line, x * stride + column]
                seen |= row
        if seen:
            places[b, y, x] = count
            count += 1
    return count


class _Pick(torch.autograd.Function):
    """rows[numbers]. Torch's own would sum the background's many gradients slowly, and in the rows' precision."""

    @staticmethod
    def forward(context: Any, rows: Tensor, numbers: Tensor) -> Tensor:
        context.numbers, context.shape = numbers.numpy().ravel(), rows.shape
        return torch.embedding(rows, numbers)

    @staticmethod
    def backward(context: Any, *errors: Tensor) -> tuple[Tensor, None]:
        (error,) = errors
        sums = torch.zeros(context.shape)
        _add_rows(error.reshape(-1, context.shape[1]).float().contiguous().numpy(), context.numbers, sums.numpy())
        return sums.to(error.dtype), None


def _pick(rows: Tensor, numbers: Tensor) -> Tensor:
    picked: Tensor = _Pick.apply(rows, numbers)  # type: ignore[no-untyped-call]
    return picked


@numba.njit(cache=True, nogil=True)
def _add_rows(terms: Array, numbers: Array, sums: Array) -> None:
    for index, number in enumerate(numbers):
        for channel in range(terms.shape[1]):
            sums[number, channel] += terms[index, channel]
