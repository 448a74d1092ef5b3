"""The CPU's fast path from stored frames to a batch of images."""

import numba
import numpy as np

from qflock.arrays import Array


@numba.njit(cache=True, nogil=True)
def gather_images(
    frames: Array, offset: int, slots: Array, depth: tuple[int, ...], centre: Array, scale: float, out: Array
) -> None:
    """out[b, pixel·S + s] = (frames[slots[b, s], offset + pixel] − centre[pixel]) · scale, in one pass.

    `out` takes the bits of float32 values if it is uint32, and of bfloat16 if it is uint16.
    Only the length of `depth` matters: it makes S a constant, which lets the loop be vectorised.
    """
    stack, pixels = len(depth), len(centre)
    dropped = np.uint32(32 - 8 * out.itemsize)
    half = np.uint32((1 << dropped) >> 1)
    factor = np.float32(scale)
    planes = np.empty((stack, pixels), np.uint8)
    for b in range(len(slots)):
        for s in range(stack):
            source, plane = frames[slots[b, s], offset:], planes[s]
            for pixel in range(pixels):
                plane[pixel] = source[pixel]
        row = out[b]
        for pixel in range(pixels):
            for s in range(stack):
                value = np.float32((np.float32(planes[s, pixel]) - centre[pixel]) * factor)
                row[pixel * stack + s] = np.uint32(value.view(np.uint32) + half) >> dropped
