"""The built-in networks. Like a user's, each is made from its inputs' shapes, and turns the inputs into features."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from qflock.methods.deep.inputs import Parts, Pixels, Window

type Shapes = Mapping[str, tuple[int, ...]]  # (width,), or (channels, height, width) for an image


class Mlp(nn.Module):
    """Dense layers over all the inputs. A subclass passes each image through its `torso` first."""

    def __init__(self, shapes: Shapes, hidden_sizes: Sequence[int] = (256,), layer_norm: bool = True) -> None:
        super().__init__()
        self.torsos = nn.ModuleList(
            _Torso(*(self.torso(shape[0]) if len(shape) == 3 else ())) for shape in shapes.values()
        )
        self.dense = nn.Sequential()
        width = self._joined({name: torch.zeros(1, *shape) for name, shape in shapes.items()}).shape[1]
        for size in hidden_sizes:
            self.dense.extend([nn.Linear(width, size), *[nn.LayerNorm(size)] * layer_norm, nn.ReLU(inplace=True)])
            width = size

    def torso(self, channels: int) -> list[nn.Module]:
        return []

    def first_windows(self) -> list[Window | None]:
        """For each input, the window whose pixels may stand for it."""
        return [getattr(next(iter(torso.children()), None), "window", None) for torso in self.torsos]

    def _joined(self, inputs: Parts) -> Tensor:
        parts = [
            part
            if isinstance(part, Tensor) and part.dim() == 2
            else torso(part).permute(0, 2, 3, 1).flatten(1)  # This copies nothing.
            for torso, part in zip(self.torsos, inputs.values(), strict=True)
        ]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)

    def forward(self, inputs: Parts) -> Tensor:
        features: Tensor = self.dense(self._joined(inputs))
        return features


class Compact(Mlp):
    convolutions: Sequence[Sequence[int]] = ((16, 4, 4), (32, 3, 2), (32, 4, 2))  # filters, kernel, stride

    def __init__(self, shapes: Shapes, convolutions: Sequence[Sequence[int]] = (), **dense: Any) -> None:
        self.convolutions = convolutions or self.convolutions
        super().__init__(shapes, **dense)

    def torso(self, channels: int) -> list[nn.Module]:
        layers: list[nn.Module] = []
        for filters, kernel, stride in self.convolutions:
            layers += [_Folding(channels, filters, kernel, stride), nn.ReLU(inplace=True)]
            channels = filters
        return layers


class Pooled(Compact):
    """Reports patterns wherever they are, so that what is learned in one place holds in all."""

    convolutions = ((16, 4, 4), (32, 3, 2), (64, 3, 1))

    def __init__(self, shapes: Shapes, located: int = 16, **others: Any) -> None:
        self.located = located
        super().__init__(shapes, **others)

    def torso(self, channels: int) -> list[nn.Module]:
        return [*super().torso(channels)[:-1], _Peaks(self.located)]


class Nature(Compact):
    """Mnih et al. 2015."""

    convolutions = ((32, 8, 4), (64, 4, 2), (64, 3, 1))


class Impala(Mlp):
    """Espeholt et al. 2018: each stage is a convolution, a pooling that halves the image, and two residual blocks."""

    def __init__(self, shapes: Shapes, stages: Sequence[int] = (16, 32, 32), **dense: Any) -> None:
        self.stages = stages
        super().__init__(shapes, **dense)

    def torso(self, channels: int) -> list[nn.Module]:
        layers: list[nn.Module] = []
        for filters in self.stages:
            layers += [nn.Conv2d(channels, filters, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)]
            layers += [_Residual(filters), _Residual(filters)]
            channels = filters
        return [*layers, nn.ReLU(inplace=True)]


class _Torso(nn.Sequential):
    def forward(self, input: Tensor | Pixels) -> Tensor:
        layers = list(self)
        if isinstance(input, Pixels):
            input, done = _through_rows(input, layers)
            del layers[:done]
        for layer in layers:
            input = layer(input)
        assert isinstance(input, Tensor)
        return input


def _through_rows(windows: Pixels, layers: Sequence[nn.Module]) -> tuple[Tensor, int]:
    """From the first layer's windows, apply as many layers as gain by repeats. Also gives their number."""
    from qflock.methods.deep.repeats import spread, windows_of_pixels  # Actors without images never load numba.

    pixels, done = Pixels(layers[0](windows.rows), windows.places), 1
    for layer in takewhile(lambda layer: isinstance(layer, _Folding | nn.ReLU), layers[1:]):
        if not (seen := windows_of_pixels(pixels, layer.window) if isinstance(layer, _Folding) else pixels):
            break
        pixels, done = Pixels(layer(seen.rows), seen.places), done + 1
    return spread(pixels), done


class _Folding(nn.Conv2d):
    """Takes the pixels of one stride as one, with more channels. It gives the same sums, and fills vectors better."""

    @property
    def window(self) -> Window:
        return Window(self.kernel_size[0], self.stride[0], self.out_channels)

    def forward(self, input: Tensor) -> Tensor:
        if input.dim() == 2:  # Each row is one window.
            return functional.linear(input, self.weight.permute(0, 2, 3, 1).flatten(1), self.bias)
        stride = self.stride[1]
        if stride == 1 or input.shape[3] % stride or self.kernel_size[1] % stride:
            return super().forward(input)
        images, kernels = (
            part.permute(0, 2, 3, 1).unflatten(2, (-1, stride)).flatten(3).permute(0, 3, 1, 2)
            for part in (input, self.weight)
        )
        return functional.conv2d(images, kernels, self.bias, (stride, 1))


class _Peaks(nn.Module):
    """Each channel's highest response, and for the first few the place of it, as a softmax's mean (Levine et al. 2016).

    They come as the channels of one pixel.
    """

    _SHARPNESS = 4.0

    def __init__(self, located: int) -> None:
        super().__init__()
        self.located = located

    def forward(self, input: Tensor) -> Tensor:
        sides = input.shape[2:]
        axes = (torch.linspace(-1, 1, side, device=input.device) for side in sides)
        located = input.permute(0, 2, 3, 1).flatten(1, 2)[:, :, : self.located]  # Its gradient lies as the input does.
        shares = (self._SHARPNESS * located.transpose(1, 2)).softmax(2)
        places = shares @ torch.stack(torch.meshgrid(*axes, indexing="ij"), 2).flatten(0, 1)
        return torch.cat([functional.max_pool2d(input, sides).flatten(1).relu(), places.flatten(1)], 1)[..., None, None]


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, input: Tensor) -> Tensor:
        change: Tensor = self.second(functional.relu(self.first(functional.relu(input)), inplace=True))
        return input + change
