"""From the settings `network` and `loss` to modules. The built-in ones are found and made as a user's are."""

from typing import Any, TypeVar

from torch import nn

from qflock.errors import BadInput, explain
from qflock.extending import find_class
from qflock.methods.deep.bodies import Shapes
from qflock.methods.deep.losses import Loss
from qflock.methods.deep.recipe import BUILT_IN
from qflock.settings.live import require_objects
from qflock.settings.schema import Settings

Part = TypeVar("Part", bound=nn.Module)


def make_body(settings: Settings, shapes: Shapes) -> nn.Module:
    built_in = settings.network in tuple(BUILT_IN["network"])
    dense = {"hidden_sizes": settings.hidden_sizes, "layer_norm": settings.layer_norm} if built_in else {}
    return _make(settings, "network", nn.Module, "torch.nn.Module", shapes, **dense)


def make_loss(settings: Settings) -> Loss:
    return _make(settings, "loss", Loss, "qflock.Loss")


def _make(settings: Settings, key: str, base: type[Part], label: str, *arguments: Any, **keywords: Any) -> Part:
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
    return part
