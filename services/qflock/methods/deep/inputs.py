"""From stored rows of bytes to a network's inputs. The statistics that scale them are part of the model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from qflock.arrays import Array
from qflock.experience.spaces import Leaf

_LONGEST_LINE_BYTES = 256  # of a window: its loops are unrolled


class Window(NamedTuple):
    """What a square convolution without padding sees."""

    side: int
    stride: int
    filters: int


@dataclass(frozen=True)
class Pixels:
    """A batch of images in which each distinct pixel is kept once."""

    rows: Tensor  # [count, channels]
    places: Array  # [batch, height, width]: each pixel's row

    def __getitem__(self, samples: slice) -> "Pixels":
        return Pixels(self.rows, self.places[samples])


type Parts = Mapping[str, Tensor | Pixels]  # A built-in network also takes its first windows for an image.


class Input(nn.Module):
    """Reads one array of the observation. `frames` is [rows, bytes] and `slots` is [batch, stack]."""

    def __init__(self, leaf: Leaf, stack: int) -> None:
        super().__init__()
        self.leaf = leaf
        self.shape: tuple[int, ...] = (stack * leaf.size,)  # of one observation's input
        self._stored: torch.dtype = getattr(torch, leaf.dtype.name)

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def forward(self, frames: Tensor, slots: Array, dtype: torch.dtype) -> Tensor:
        return self.encode(self.values(frames, slots), dtype)

    def encode(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        """From `values` to [batch, *shape]."""
        raise NotImplementedError

    def values(self, frames: Tensor, slots: Array) -> Tensor:
        """[batch, stack, size], in the array's own dtype, on the model's device."""
        device = next(iter(self._buffers.values())).device  # type: ignore[union-attr]
        rows = frames[:, self.leaf.span].index_select(0, torch.as_tensor(slots.ravel(), device=frames.device))
        return rows.to(device).view(self._stored).view(*slots.shape, -1)

    def calibrate(self, frames: Tensor, slots: Array) -> None:
        """Fit the scaling to these rows."""


class Categories(Input):
    """One-hot."""

    shifts: Tensor
    bounds: Tensor

    def __init__(self, leaf: Leaf, stack: int) -> None:
        super().__init__(leaf, stack)
        sizes, starts = np.tile(leaf.space.sizes, stack), np.tile(leaf.space.starts, stack)
        self.shape = (int(sizes.sum()),)
        self.register_buffer("shifts", torch.tensor(sizes.cumsum() - sizes - starts), persistent=False)
        # The zeros that pad a stack may lie outside the space, so they are moved into it.
        self.register_buffer("bounds", torch.tensor(np.array([starts, starts + sizes - 1])), persistent=False)

    def encode(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        places = values.flatten(1).long().clamp(*self.bounds) + self.shifts
        return places.new_zeros(places.shape[0], self.width, dtype=dtype).scatter_(1, places, 1)


class Numbers(Input):
    """(x − centre) · scale, for each number apart."""

    centre: Tensor
    scale: Tensor

    def __init__(self, leaf: Leaf, stack: int) -> None:
        super().__init__(leaf, stack)
        # Wide numbers are centred before they are rounded to float32.
        wide = leaf.dtype.itemsize == 8 and not leaf.axes
        self.register_buffer("centre", torch.zeros(leaf.size, dtype=torch.float64 if wide else torch.float32))
        self.register_buffer("scale", torch.full((leaf.size,), 1 / 255 if leaf.dtype == np.uint8 else 1.0))

    def calibrate(self, frames: Tensor, slots: Array) -> None:
        values = self.values(frames, slots).flatten(0, 1).double()
        self.centre.copy_(values.mean(0))
        spread = (values - values[0]).std(0, correction=0)
        rounding = 4 * torch.finfo(self.centre.dtype).eps * values.abs().amax(0) + 1e-30
        self.scale.copy_(torch.where(spread > rounding, 1 / spread, 1))

    def encode(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        return ((values.to(self.centre.dtype) - self.centre) * self.scale).flatten(1).to(dtype)


class Image(Numbers):
    """[batch, channels, height, width] in channels-last memory, less the background."""

    def __init__(self, leaf: Leaf, stack: int) -> None:
        super().__init__(leaf, stack)
        self.scale = self.scale[0].clone()
        height, width, *channels = leaf.stored_shape
        self.shape = (stack * math.prod(channels), height, width)

    def calibrate(self, frames: Tensor, slots: Array) -> None:
        """With the median frame taken away, what moves stands out, however small it is."""
        few = slots[:: math.ceil(len(slots) / 256)]
        values = self.values(frames, few).flatten(0, 1).float()
        self.centre.copy_(values.median(0).values)
        if (span := values.max() - values.min()) > 0:
            self.scale.copy_(8 / span)

    def encode(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        return self._shaped(super().encode(values, dtype).view_as(values).transpose(1, 2).contiguous())

    def _shaped(self, pixels: Tensor) -> Tensor:
        channels, height, width = self.shape
        return pixels.view(-1, height, width, channels).permute(0, 3, 1, 2)

    @property
    def is_fast(self) -> bool:
        """Whether compiled loops can read it."""
        return self.centre.is_cpu and self.leaf.dtype == np.uint8

    def has_windows(self, window: Window, row_bytes: int) -> bool:
        """Whether compiled loops can compare them, which they do in words of 4 bytes."""
        depth = math.prod(self.leaf.stored_shape[2:])
        lengths = self.shape[2] * depth, window.side * depth, window.stride * depth, self.leaf.offset, row_bytes
        return self.is_fast and math.gcd(*lengths) % 4 == 0 and window.side * depth <= _LONGEST_LINE_BYTES

    def windows(self, frames: Tensor, slots: Array, dtype: torch.dtype, window: Window) -> Pixels | None:
        """Each window as one pixel, if enough of them repeat."""
        from qflock.methods.deep.repeats import windows_of_frames

        return windows_of_frames(self, frames, slots, dtype, window)

    def forward(self, frames: Tensor, slots: Array, dtype: torch.dtype) -> Tensor:
        if self.leaf.dtype != np.uint8:
            return super().forward(frames, slots, dtype)
        if self.centre.is_cuda:  # One kernel scales, rounds and transposes.
            values = self.values(frames, slots).transpose(1, 2)
            pixels = torch.empty(values.shape, dtype=dtype, device=values.device)
            return self._shaped(torch.addcmul((-self.scale * self.centre)[:, None], values, self.scale, out=pixels))
        from qflock.methods.deep.gather import bits_of, gather_images  # Actors without images never load numba.

        images = torch.empty(len(slots), self.width, dtype=dtype)
        scaling = self.centre.numpy()[None], np.zeros(len(slots), np.int32), self.scale.item()
        gather_images(frames.numpy(), self.leaf.offset, slots, (0,) * slots.shape[1], *scaling, bits_of(images))
        return self._shaped(images)


def input_for(leaf: Leaf, stack: int) -> Input:
    if leaf.space.kind == "categories":
        return Categories(leaf, stack)
    return Image(leaf, stack) if leaf.axes else Numbers(leaf, stack)
