"""The embedded example as a flat list of named layers, which PyTorch trains and each format's writer walks."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import nn

INPUT = "image"
IMAGE_SHAPE = (1, 28, 28)


class Add(nn.Module):
    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a + b


class Layer(NamedTuple):
    name: str
    module: nn.Module
    skip: str | None = None  # the layer that an Add reads besides the previous one


def conv_bn(
    name: str, inputs: int, outputs: int, kernel: int, *, groups: int = 1, bias: bool = False, relu: bool = True
) -> Iterator[Layer]:
    yield Layer(f"{name}.conv", nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, groups=groups, bias=bias))
    yield Layer(f"{name}.bn", nn.BatchNorm2d(outputs))
    if relu:
        yield Layer(f"{name}.relu", nn.ReLU())


class Example(nn.Module):
    """A stem, then a depthwise-separable, a residual and an inverted-residual block, then a dense head."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = [
            *conv_bn("stem", 1, 24, 3, bias=True),
            Layer("stem.pool", nn.MaxPool2d(2)),
            *conv_bn("block1.dw", 24, 24, 3, groups=24),
            *conv_bn("block1.pw", 24, 32, 1),
            Layer("block1.pool", nn.MaxPool2d(2)),
            *conv_bn("block2.a", 32, 32, 3),
            *conv_bn("block2.b", 32, 32, 3, relu=False),
            Layer("block2.add", Add(), skip="block1.pool"),
            Layer("block2.relu", nn.ReLU()),
            *conv_bn("block3.expand", 32, 96, 1),
            *conv_bn("block3.dw", 96, 96, 3, groups=96),
            *conv_bn("block3.project", 96, 32, 1, relu=False),
            Layer("block3.add", Add(), skip="block2.relu"),
            *conv_bn("final", 32, 64, 1),
            Layer("head.pool", nn.AdaptiveAvgPool2d(1)),
            Layer("head.flatten", nn.Flatten()),
            Layer("head.fc", nn.Linear(64, 48)),
            Layer("head.bn", nn.BatchNorm1d(48)),
            Layer("head.relu", nn.ReLU()),
            Layer("classifier", nn.Linear(48, 10)),
        ]
        self.trained = nn.ModuleList(layer.module for layer in self.layers)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        outputs = {}
        for name, module, skip in self.layers:
            x = outputs[name] = module(x, outputs[skip]) if skip else module(x)
        return x
