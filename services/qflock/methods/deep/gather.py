"""The CPU's fast path from stored frames to a batch of images."""

import numba
import numpy as np
import torch

from qflock.arrays import Array


def bits_of(tensor: torch.Tensor) -> Array:
    """NumPy has no bfloat16, so compiled loops take the bits: as uint16 for that, and as uint32 for float32."""
    return tensor.view(torch.uint16 if tensor.dtype == torch.bfloat16 else torch.uint32).numpy()


@numba.njit(cache=True, nogil=True)
def gather_images(
    frames: Array,
    offset: int,
    slots: Array,
    depth: tuple[int, ...],
    centres: Array,
    kinds: Array,
    scale: float,
    out: Array,
) -> None:
    """out[b, pixel·S + s] = (frames[slots[b, s], offset + pixel] − centres[kinds[b], pixel]) · scale, in one pass.

    `out` is as `bits_of` gives it.
    Only the length of `depth` matters: it makes S a constant, which lets the loop be vectorised.
    """
    stack, pixels = len(depth), centres.shape[1]
    dropped = np.uint32(32 - 8 * out.itemsize)
    half = np.uint32((1 << dropped) >> 1)
    factor = np.float32(scale)
    planes = np.empty((stack, pixels), np.uint8)
    for b in range(len(slots)):
        for s in range(stack):
            source, plane = frames[slots[b, s], offset:], planes[s]
            for pixel in range(pixels):
                plane[pixel] = source[pixel]
        row, centre = out[b], centres[kinds[b]]
        for pixel in range(pixels):
            for s in range(stack):
                value = np.float32((np.float32(planes[s, pixel]) - centre[pixel]) * factor)
                row[pixel * stack + s] = np.uint32(value.view(np.uint32) + half) >> dropped
