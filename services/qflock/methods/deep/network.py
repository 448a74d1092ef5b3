"""The Q-network: scaled inputs, a body that makes features of them, and a float32 head."""

import re
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qflock.arrays import Array, Weights
from qflock.errors import BadInput, explain
from qflock.job import Job
from qflock.methods.deep.bodies import Mlp
from qflock.methods.deep.hardware import fastest_dtype
from qflock.methods.deep.inputs import Image, Parts, Pixels, Window, input_for
from qflock.methods.deep.losses import Inputs
from qflock.methods.deep.noise import NoisyLinear, add_noise, draw_noise
from qflock.methods.deep.parts import make_body, make_loss


class QNetwork(nn.Module):
    def __init__(self, job: Job, seed: int = 0) -> None:
        super().__init__()
        settings = job.settings
        self._dueling, self._actions, self._row_bytes = settings.dueling, job.actions.count, job.layout.width
        self.sources = {leaf.key: input_for(leaf, settings.frame_stack) for leaf in job.layout.leaves}
        self.inputs = nn.ModuleList(self.sources.values())
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.body = make_body(settings, {name: source.shape for name, source in self.sources.items()})
            for parameter in self.body.parameters():
                if parameter.dim() == 4:
                    parameter.data = parameter.data.to(memory_format=torch.channels_last)
            width, self.loss = self._count_features(job), make_loss(settings)
            atoms, size = self.loss.atoms or 1, settings.stream_size
            self.streams = nn.Linear(width, 2 * size) if size else None
            self.head = nn.Linear(size or width, atoms * (self._actions + (self._dueling and not size)))
            self.value_head = nn.Linear(size, atoms) if size else None
        if settings.layer_norm:  # Normalised features are large, and a random head would start as noise.
            nn.init.zeros_(self.head.weight)
            nn.init.zeros_(self.head.bias)
        self._noisy = add_noise(self) if settings.noisy else []
        self.noise_sizes = [layer.out_features + layer.in_features for layer in self._noisy]
        self._exact: dict[str, Tensor] = {}  # the float32 originals of weights that are used rounded
        self._originals: dict[Tensor, Tensor] = {}  # the same, by parameter

    def _count_features(self, job: Job) -> int:
        stack = (2, job.settings.frame_stack)
        blank = {key: s.encode(torch.zeros(*stack, s.leaf.size), torch.float32) for key, s in self.sources.items()}
        try:
            with torch.no_grad():
                features = self.body.eval()(blank)
        except Exception as error:
            shapes = {name: list(part.shape) for name, part in blank.items()}
            raise BadInput(f"network: it fails on a dict of inputs with shapes {shapes}:\n{explain(error)}") from error
        if not (isinstance(features, Tensor) and features.dim() == 2 and len(features) == 2):
            given = list(features.shape) if isinstance(features, Tensor) else type(features).__name__
            raise BadInput(f"network: it must return features as [batch, width]; for a batch of 2 it gave {given}")
        self.body.train()
        return features.shape[1]

    def read(self, frames: Tensor, slots: Array, dtype: torch.dtype) -> Inputs:
        """The inputs for the stacks of rows that `slots` picks from `frames`."""
        return {name: source.forward(frames, slots, dtype) for name, source in self.sources.items()}

    def read_windows(self, frames: Tensor, slots: Array, dtype: torch.dtype) -> Parts:
        """As `read`, but an image that repeats itself comes as its first windows."""
        found = {name: image.windows(frames, slots, dtype, window) for name, image, window in self.windowed()}
        return {name: found.get(name) or source.forward(frames, slots, dtype) for name, source in self.sources.items()}

    def windowed(self) -> list[tuple[str, Image, Window]]:
        """The images that the body can also take as windows."""
        windows = self.body.first_windows() if isinstance(self.body, Mlp) else []
        pairs = zip(self.sources.items(), windows, strict=False)
        return [
            (name, source, window)
            for (name, source), window in pairs
            if window and isinstance(source, Image) and source.has_windows(window, self._row_bytes)
        ]

    def forward(self, inputs: Parts) -> Tensor:
        """[batch, actions], or [batch, actions, atoms]. The inputs' dtype is the precision below the head.

        Dueling: Q(s, a) = V(s) + A(s, a) − mean A(s, ·) (Wang et al. 2016).
        """
        with _precision_of(next(iter(inputs.values()))):
            features = self.body(inputs)
            if self.streams:
                features = self.streams(features).relu_()
        if self.value_head:
            for_value, for_actions = features.float().chunk(2, 1)
            outputs: Tensor = torch.cat([self.value_head(for_value), self.head(for_actions)], 1)
        else:
            outputs = self.head(features.float())
        if self.loss.atoms:
            outputs = outputs.unflatten(1, (-1, self.loss.atoms))
        if not self._dueling:
            return outputs
        value, advantages = torch.split(outputs, [1, self._actions], 1)
        return advantages + (value - advantages.mean(1, keepdim=True))

    def values(self, inputs: Parts) -> Tensor:
        """Q [batch, actions]"""
        return self.loss.values(self.forward(inputs))

    def shake(self, noise: Array | Tensor) -> None:
        """Take new noise, if the network is noisy: as many numbers as `noise_sizes` add up to."""
        if self._noisy:
            for layer, part in zip(self._noisy, torch.as_tensor(noise).split(self.noise_sizes), strict=True):
                layer.shake(part)

    def layers(self) -> dict[str, nn.Module]:
        """The convolutions and dense layers below the head."""
        below = ((place, layer) for place, layer in self.named_modules() if place.startswith(("body", "streams")))
        return {place: layer for place, layer in below if isinstance(layer, nn.Conv2d | nn.Linear | NoisyLinear)}

    def lower(self, dtype: torch.dtype) -> None:
        """Keep rounded copies of the weights below the head. Autocast would make them anew in every pass."""
        for place, layer in self.layers().items():
            for name, parameter in layer.named_parameters(place, recurse=False):
                if parameter.dtype != dtype:
                    self._exact[name], parameter.data = parameter.data, parameter.data.to(dtype)
        self._originals = {self.get_parameter(name): exact for name, exact in self._exact.items()}

    def refresh(self, only: Iterable[Tensor] | None = None) -> None:
        """Follow a change in the exact weights, or in those behind `only` these parameters."""
        if stale := [each for each in (self._originals if only is None else only) if each in self._originals]:
            torch._foreach_copy_([each.detach() for each in stale], [self._originals[each] for each in stale])

    def trained(self) -> tuple[list[Tensor], list[Tensor]]:
        """The parameters that have gradients, and the exact weights behind them."""
        named = {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}
        return list(named.values()), [self._exact.get(name, parameter.detach()) for name, parameter in named.items()]

    def tensors(self) -> dict[str, Tensor]:
        """All that is saved, by the names that it has in files. After they are written to, call `refresh`."""
        tensors = self.state_dict() | self._exact
        return {re.sub(r"^body\.(?=(torsos|dense)\.)", "", name): part for name, part in tensors.items()}


def _precision_of(part: Tensor | Pixels) -> AbstractContextManager[Any]:
    input = part.rows if isinstance(part, Pixels) else part
    return nullcontext() if input.dtype == torch.float32 else torch.autocast(input.device.type, input.dtype)


def to_numpy(tensors: dict[str, Tensor]) -> Weights:
    """Row-major copies on the host."""
    return {name: np.array(tensor.numpy(force=True), order="C") for name, tensor in tensors.items()}


def fill(tensors: dict[str, Tensor], weights: Weights) -> None:
    """A class of the user's may have changed since the weights were saved."""
    for name, tensor in tensors.items():
        if (stored := weights[name].shape if name in weights else "nothing") != tensor.shape:
            raise BadInput(f"network, loss: the model has {name} of {tuple(tensor.shape)}, and the run has {stored}")
        tensor.copy_(torch.tensor(weights[name]))


class FrozenQ:
    """The network as actors and policies use it: on the CPU, in float32 and without noise, until told otherwise."""

    def __init__(self, job: Job) -> None:
        self.network = QNetwork(job).requires_grad_(False).eval()
        self._job, self._tensors, self._dtype = job, self.network.tensors(), torch.float32

    def load(self, weights: Weights) -> None:
        fill(self._tensors, weights)
        self.network.refresh()

    def hurry(self) -> None:
        if self._job.settings.precision != "float32":
            self._dtype = fastest_dtype(self._job, torch.device("cpu"))
            self.network.lower(self._dtype)

    def shake(self, rng: np.random.Generator) -> None:
        self.network.shake(draw_noise(rng, sum(self.network.noise_sizes)))

    def _read(self, stacks: Array) -> Inputs:
        batch, depth, width = stacks.shape
        slots = np.arange(batch * depth).reshape(batch, depth)
        return self.network.read(torch.from_numpy(stacks.reshape(-1, width)), slots, self._dtype)

    def __call__(self, stacks: Array) -> Array:
        return self.network.values(self._read(stacks)).numpy()

    def distribution(self, stacks: Array) -> tuple[Array, Array] | None:
        if not self.network.loss.atoms:
            return None
        returns, chances = self.network.loss.distribution(self.network.forward(self._read(stacks)))
        return returns.numpy().copy(), chances.numpy()
