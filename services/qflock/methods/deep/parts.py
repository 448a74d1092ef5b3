"""From the settings `network` and `loss` to modules. The built-in ones are found and made as a user's are."""

from typing import Any

import torch
from torch import nn

from qflock.errors import BadInput, explain
from qflock.extending import find_class
from qflock.methods.deep.bodies import Shapes
from qflock.methods.deep.losses import Loss
from qflock.methods.deep.recipe import BUILT_IN
from qflock.settings.live import require_objects
from qflock.settings.schema import Settings


def make_body(settings: Settings, shapes: Shapes) -> nn.Module:
    built_in = settings.network in tuple(BUILT_IN["network"])
    dense = {"hidden_sizes": settings.hidden_sizes, "layer_norm": settings.layer_norm} if built_in else {}
    return _make(settings, "network", nn.Module, "torch.nn.Module", shapes, **dense)


def make_loss(settings: Settings) -> Loss:
    loss = _make(settings, "loss", Loss, "qflock.Loss")
    if not (loss.atoms is None or (type(loss.atoms) is int and loss.atoms > 0)):
        raise BadInput(f"loss: its `atoms` must be None or a whole number above 0 (got {loss.atoms!r})")
    for leading in ([2, 3], [2]):
        _check_values(loss, leading)
    return loss


def _check_values(loss: Loss, leading: list[int]) -> None:
    """`values` is given all actions' outputs, and also those of one action."""
    shape = [*leading, loss.atoms] if loss.atoms else leading
    try:
        with torch.no_grad():
            values = loss.values(torch.zeros(shape))
    except Exception as error:
        raise BadInput(f"loss: its `values` fails on outputs of shape {shape}:\n{explain(error)}") from error
    if (given := list(values.shape) if isinstance(values, torch.Tensor) else type(values).__name__) != leading:
        raise BadInput(f"loss: its `values` must turn outputs of shape {shape} into {leading} (got {given})")


def _make[Part: nn.Module](
    settings: Settings, key: str, base: type[Part], label: str, *arguments: Any, **keywords: Any
) -> Part:
    require_objects(settings, key, f"{key}_kwargs")
    maker = settings[key]
    if isinstance(maker, str):
        maker = find_class(key, BUILT_IN[key].get(maker, maker), base, label)
    if isinstance(maker, nn.Module):
        raise BadInput(f"{key}: give the class, and its arguments as {key}_kwargs; each process makes its own")
    try:
        part = maker(*arguments, **keywords, **settings[f"{key}_kwargs"])
    except Exception as error:
        plain = isinstance(error, TypeError | ValueError) or settings[key] in tuple(BUILT_IN[key])
        raise BadInput(f"{key}, {key}_kwargs: it cannot be made: {error if plain else explain(error)}") from error
    if not isinstance(part, base):
        raise BadInput(f"{key}: expected a subclass of {label}, and it made a {type(part).__name__}")
    if not hasattr(part, "_modules"):
        raise BadInput(f"{key}: {type(part).__name__}.__init__ must call super().__init__()")
    if type(part).forward is base.forward and "forward" not in vars(part):
        raise BadInput(f"{key}: {type(part).__name__} must define `forward`")
    return part
