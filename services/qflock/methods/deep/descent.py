"""From a loss to new weights."""

import re
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge

from qflock.methods.deep.helper import Helper
from qflock.methods.deep.network import QNetwork
from qflock.methods.deep.optimizers import Optimizer
from qflock.settings.schema import Settings


class Descent:
    """A helper with a thread takes over each inner layer once the error has passed back through it.

    It works out that layer's gradient and moves its weights, while the error travels on. The result is the same.
    """

    def __init__(self, network: QNetwork, settings: Settings, helper: Helper) -> None:
        self._parameters, self.weights = network.trained()
        self.optimizer = Optimizer(self.weights, settings.optimizer, settings.batch_size)
        self._network, self._helper = network, helper
        self._handed: list[Callable[[], None]] = []
        places = {parameter: place for place, parameter in enumerate(self._parameters)}
        for layer in _inner_layers(network) if helper.thread else ():
            layer.register_forward_hook(partial(self._watch, [places.pop(each) for each in layer.parameters()]))
        self._kept = list(places.values())

    def step(self, loss: Tensor, rate: float | Tensor) -> None:
        self.optimizer.begin(rate)
        self._descend(self._kept, loss)
        while self._handed:
            self._handed.pop()()

    def _watch(self, places: list[int], _layer: nn.Module, _inputs: object, output: Tensor) -> None:
        def hand_over(_passed_on: object, errors: Sequence[Tensor]) -> None:
            hook.remove()
            self._handed.append(self._helper.start(partial(self._descend, places, edge, errors[0])))

        if output.grad_fn:
            edge = get_gradient_edge(output)  # A ReLU in place will give `output` another.
            hook = output.grad_fn.register_hook(hand_over)

    def _descend(self, places: list[int], start: Tensor | GradientEdge, error: Tensor | None = None) -> None:
        parameters = [self._parameters[place] for place in places]
        shared = bool(self._helper.thread)  # Then both threads need what a layer has saved.
        gradients = torch.autograd.grad(start, parameters, error, retain_graph=shared, materialize_grads=True)
        self.optimizer.move(places, gradients)
        self._network.refresh(parameters)


def _inner_layers(network: QNetwork) -> list[nn.Module]:
    """The error only travels as far as the layers that are left out, so each image's first is among them."""
    later = list(network.layers().items())[1:]
    return [layer for place, layer in later if not re.fullmatch(r"body\.torsos\.\d+\.0", place)]
