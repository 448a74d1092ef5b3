"""A small float64 network over the features, for the rules that update one step at a time."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from qflock.arrays import Array, Weights
from qflock.errors import BadInput
from qflock.extending import find_class
from qflock.job import Job
from qflock.methods.classic.linear import fill_initial, head_count
from qflock.methods.classic.vectors import Vector, add
from qflock.methods.deep.optimizers import Optimizer
from qflock.methods.features.building import build_basis
from qflock.seeds import Use, draw_seeds, stream
from qflock.settings.live import require_objects


def _network(job: Job, inputs: int, outputs: int) -> nn.Module:
    """The built-in one uses tanh, since gradient TD needs second derivatives."""
    require_objects(job.settings, "network", "network_kwargs")
    maker = job.settings.network
    if maker == "mlp":
        sizes = [inputs, *job.settings.hidden_sizes, outputs]
        return nn.Sequential(*[layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.Tanh())][:-1])
    maker = find_class("network", maker, nn.Module, "torch.nn.Module") if isinstance(maker, str) else maker
    try:
        network = maker(inputs, outputs, **job.settings.network_kwargs)
    except TypeError as error:
        raise BadInput(
            f"network: expected a class that is made as Class(inputs, outputs, **network_kwargs): {error}"
        ) from error
    if not isinstance(network, nn.Module):
        raise BadInput(f"network: expected a torch.nn.Module, and got {network!r}")
    return network


class NeuralQ:
    def __init__(self, job: Job) -> None:
        self.basis, self.heads, self._job = build_basis(job), head_count(job), job
        self._action_in = job.settings.head == "action-in" or self.basis.joint
        self._one_hot = self._action_in and not self.basis.joint
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(*draw_seeds(stream(job.settings.seed, Use.NETWORK), 1))
            inputs = self.basis.size + self.heads * self._one_hot
            self._network = _network(job, inputs, 1 if self._action_in else self.heads).double()
        self._parameters = list(self._network.parameters())
        # The parameters become views of one vector, which the rules treat as they do a linear model's.
        self._flat = nn.utils.parameters_to_vector(self._parameters).detach()
        nn.utils.vector_to_parameters(self._flat, self._parameters)
        self.weights: Array = self._flat.numpy()
        self.size, self.shape = len(self.weights), self.weights.shape
        self.batch_size = 1  # Each step of a minibatch comes with that share of the step size.
        self._all = np.arange(self.size)
        self._outputs: dict[int, Tensor] = {}

    def initialise(self) -> None:
        fill_initial(self.weights, self._job)
        self.optimizer = Optimizer([self._flat], self._job.settings.optimizer, batch_size=1)

    def _inputs(self, observations: Array) -> Tensor:
        """[rows, variants, inputs]"""
        inputs = torch.tensor(self.basis.spread(observations))
        if not self._one_hot:
            return inputs
        actions = torch.eye(self.heads, dtype=inputs.dtype).expand(len(inputs), -1, -1)
        return torch.cat([inputs.expand(-1, self.heads, -1), actions], 2)

    def export(self) -> Weights:
        return {"w": self.weights.copy()}

    def load(self, weights: Weights) -> None:
        self.weights[:] = weights["w"]

    def __call__(self, stacks: Array) -> Array:
        with torch.no_grad():
            values: Tensor = self._network(self._inputs(stacks[:, -1]).flatten(0, 1))
        return values.reshape(len(stacks), self.heads).numpy()

    # The rest is what `model` asks of a network.

    def bind(self, observations: Array) -> "NeuralQ":
        self._bound = self._inputs(observations)
        self._outputs.clear()
        return self

    def _output(self, row: int, head: int) -> Tensor:
        if row not in self._outputs:
            if len(self._outputs) > 2:
                del self._outputs[next(iter(self._outputs))]
            with torch.enable_grad():
                self._outputs[row] = self._network(self._bound[row]).flatten()
        with torch.enable_grad():
            return self._outputs[row][head]

    def _derivative(self, scalar: Tensor, again: bool = False) -> Tensor:
        parts = torch.autograd.grad(scalar, self._parameters, None, True, again, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    def value(self, row: int, head: int) -> float:
        return self._output(row, head).item()

    def gradient(self, row: int, head: int) -> Vector:
        return Vector(self._all, self._derivative(self._output(row, head)).numpy(), 0)

    def curvature(self, row: int, head: int, direction: Array) -> Vector:
        with torch.enable_grad():
            slope = self._derivative(self._output(row, head), again=True) @ torch.tensor(direction)
        return Vector(self._all, self._derivative(slope).numpy() if slope.requires_grad else np.zeros(self.size), 0)

    def apply(self, change: Vector, rate: float) -> None:
        if rate := rate * self.batch_size:
            descent = np.zeros(self.size)
            add(descent, -1 / rate, change)
            self.optimizer.step([torch.from_numpy(descent)], rate)
            self._outputs.clear()
