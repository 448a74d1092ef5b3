"""The Q-network: convolutions for each image, dense layers over everything, and a float32 head."""

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from qflock.arrays import Array, Weights
from qflock.job import Job
from qflock.methods.deep.inputs import Image, Input, input_for
from qflock.methods.deep.recipe import CONVOLUTIONS


class Torso(nn.Sequential):
    """Turns one input into `width` features."""

    def __init__(self, source: Input, convolutions: Sequence[tuple[int, int, int]]) -> None:
        super().__init__()
        self.width = source.width
        if isinstance(source, Image):
            height, width, channels = source.shape
            for filters, kernel, stride in convolutions:
                self.extend([nn.Conv2d(channels, filters, kernel, stride), nn.ReLU(inplace=True)])
                height, width = (height - kernel) // stride + 1, (width - kernel) // stride + 1
                channels = filters
            self.width = height * width * channels

    def forward(self, input: Tensor) -> Tensor:
        if input.dim() == 2:
            return input
        maps: Tensor = super().forward(input)  # type: ignore[no-untyped-call]
        return maps.permute(0, 2, 3, 1).flatten(1)  # In channels-last memory this copies nothing.


class QNetwork(nn.Module):
    def __init__(self, job: Job, seed: int = 0) -> None:
        super().__init__()
        settings = job.settings
        self.dueling = settings.dueling
        self.sources = [input_for(leaf, settings.frame_stack) for leaf in job.layout.leaves]
        self.inputs = nn.ModuleList(self.sources)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            torsos = [Torso(source, CONVOLUTIONS[settings.network]) for source in self.sources]
            self.torsos = nn.ModuleList(torsos)
            self.dense = nn.Sequential()
            width = sum(torso.width for torso in torsos)
            for size in settings.hidden_sizes:
                self.dense.append(nn.Linear(width, size))
                if settings.layer_norm:
                    self.dense.append(nn.LayerNorm(size))
                self.dense.append(nn.ReLU(inplace=True))
                width = size
            self.head = nn.Linear(width, job.actions.count + self.dueling)
        if settings.layer_norm:  # Normalised features are large, and a random head would start as noise.
            nn.init.zeros_(self.head.weight)
            nn.init.zeros_(self.head.bias)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def read(self, frames: Tensor, slots: Array, dtype: torch.dtype) -> list[Tensor]:
        """The inputs for the stacks of rows that `slots` picks from `frames`."""
        return [source.forward(frames, slots, dtype) for source in self.sources]

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        """Q [batch, actions]. The inputs' dtype is the precision of all that lies below the head.

        Dueling: Q(s, a) = V(s) + A(s, a) − mean A(s, ·) (Wang et al. 2016).
        """
        first = inputs[0]
        with nullcontext() if first.dtype == torch.float32 else torch.autocast(first.device.type, first.dtype):
            parts = [torso(part) for torso, part in zip(self.torsos, inputs, strict=True)]
            features = self.dense(parts[0] if len(parts) == 1 else torch.cat(parts, 1))
        outputs: Tensor = self.head(features.float())
        if not self.dueling:
            return outputs
        value, advantages = torch.split(outputs, [1, outputs.shape[1] - 1], 1)
        return advantages + (value - advantages.mean(1, keepdim=True))

    def export(self) -> Weights:
        return {name: to_numpy(tensor) for name, tensor in self.state_dict().items()}

    def load(self, weights: Weights) -> None:
        for name, tensor in self.state_dict().items():
            tensor.copy_(torch.tensor(weights[name]))


def to_numpy(tensor: Tensor) -> Array:
    """A row-major copy on the host."""
    return np.array(tensor.numpy(force=True), order="C")


class FrozenQ:
    """The network as actors and policies use it: on the CPU, in float32."""

    def __init__(self, job: Job) -> None:
        self._network = QNetwork(job).requires_grad_(False)

    def load(self, weights: Weights) -> None:
        self._network.load(weights)

    def __call__(self, stacks: Array) -> Array:
        batch, depth, width = stacks.shape
        frames = torch.from_numpy(stacks.reshape(-1, width))
        slots = np.arange(batch * depth).reshape(batch, depth)
        return self._network.forward(self._network.read(frames, slots, torch.float32)).numpy()
