"""Small made-up networks for exercises, with BatchNorm statistics that fit their weights."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from foldviz.api.network import Network
from foldviz.errors import FoldvizError
from foldviz.examples.recipe import ACTIVATIONS, Recipe, parse
from foldviz.graph import Array, Builder, Source
from foldviz.text import shape_text, suggestion

_MAX_VALUES = 2**24  # in one weight, or in one sample of a tensor


def toy(layers: Sequence[str], input: Sequence[int] = (1, 3, 16, 16), seed: int = 0) -> Network:
    """Build a network from a list such as `["conv 8 3x3", "bn", "relu", "flatten", "dense 10"]`.

    Layers are named by kind and count (conv1, bn1, conv2), after the network's `input`. Weights are random, and each
    BatchNorm's mean and variance are measured on standard normal inputs. The batch size stays open.

        conv 8 3x3          zero-padded unless `valid`; also `stride 2`, `groups 2`, `nobias`
        depthwise 3x3       the same, with one filter per channel
        deconv 8 2x2        a transposed convolution; also `stride 2`, `groups 2`, `nobias`
        dense 10            after `flatten`; also `nobias`
        conv shares conv1   any of these four with an earlier layer's weights
        bn, scale           `negative` makes every second gamma negative
        maxpool, avgpool    2x2 with stride 2, or as in `maxpool 3x3 stride 1 same`
        add conv1           a skip from an earlier layer, which so gets a second reader; likewise `concat conv1`
        relu, leakyrelu, sigmoid, tanh, hardswish, globalpool, flatten

    `from relu1` makes a layer read that one instead of the previous. Layers that nothing reads are the outputs.
    """
    if isinstance(layers, str) or not layers:
        raise FoldvizError("A toy network needs a list of layers, such as ['conv 8 3x3', 'bn', 'relu'].")
    if np.ndim(input) != 1 or len(input) < 2 or np.asarray(input).dtype.kind != "i" or min(input) < 1:
        raise FoldvizError(f"`input` is a shape with the batch first, such as (1, 3, 16, 16), not {input!r}.")
    maker = _Toy(tuple(map(int, input)), seed)
    for number, line in enumerate(layers, 1):
        try:
            maker.append(parse(line))
        except FoldvizError as error:
            raise FoldvizError(f"Layer {number} of the toy network, {line!r}: {error}") from None
    return maker.network()


def _require_small(shape: Sequence[int]) -> None:
    if math.prod(shape) > _MAX_VALUES:
        raise FoldvizError(f"{shape_text(tuple(shape))} is too large for a toy, which stops at {_MAX_VALUES:,} values.")


class _Toy:
    def __init__(self, shape: tuple[int, ...], seed: int) -> None:
        _require_small(shape[1:])
        self.random = np.random.default_rng(seed)
        self.builder = Builder("toy")
        self.source = Source(example_shapes={"input": shape})
        self.last = self.builder.input("input", ("N", *shape[1:]))
        self.shapes = {self.last: shape[1:]}  # of each layer's result, without the batch axis
        self.recipes: dict[str, Recipe] = {}
        self.counts = Counter[str]()
        batch = min(256, max(8, 2**18 // math.prod(shape[1:])))
        self.probe = self.random.standard_normal((batch, *shape[1:]), np.float32)

    def network(self) -> Network:
        read = {name for node in self.builder.nodes for name in node.inputs}
        return Network.of(self.builder.build([name for name in self.shapes if name not in read], self.source))

    def append(self, recipe: Recipe) -> None:
        kind, x = recipe.kind, self.earlier(recipe.source or self.last)
        self.counts[kind] += 1
        self.last = name = f"{kind}{self.counts[kind]}"
        if recipe.shares:
            recipe = self.inherited(recipe, self.earlier(recipe.shares))
        self.recipes[name] = recipe
        match kind:
            case "conv" | "depthwise" | "deconv":
                self.convolution(x, recipe)
            case "dense":
                self.dense(x, recipe)
            case "bn":
                self.batchnorm(x, recipe)
            case "scale":
                self.scale(x, recipe)
            case "maxpool" | "avgpool":
                kernel = self.kernel(x, recipe, default=2)
                strides = [recipe.stride or size for size in kernel]
                window = self.window(x, kernel, padded=bool(recipe.padded))
                self.add("MaxPool" if kind == "maxpool" else "AveragePool", x, strides=strides, **window)
            case "globalpool":
                self.kernel(x, recipe, default=1)
                self.add("GlobalAveragePool", x)
            case "add" | "concat":
                self.join(x, self.earlier(recipe.other or ""), kind)
            case "flatten":
                self.add("Flatten", x)
            case _:
                self.add(ACTIVATIONS[kind], x, alpha=0.1 if kind == "leakyrelu" else None)
        self.shapes[name] = tuple(int(size or 0) for size in (self.builder.shape(name) or ())[1:])
        _require_small(self.shapes[name])

    def convolution(self, x: str, recipe: Recipe) -> None:
        transposed, depth = recipe.kind == "deconv", self.shapes[x][0]
        kernel = self.kernel(x, recipe, default=2 if transposed else 3)
        filters, groups = recipe.channels or depth, depth if recipe.kind == "depthwise" else recipe.groups
        if depth % groups or filters % groups:
            raise FoldvizError(f"{groups} groups do not divide {depth} input and {filters} output channels.")
        shape = (depth, filters // groups, *kernel) if transposed else (filters, depth // groups, *kernel)
        weights = self.weights(recipe, shape, filters, output_axis=int(transposed))
        window = {"kernel_shape": kernel} if transposed else self.window(x, kernel, padded=recipe.padded is not False)
        strides = [recipe.stride or 1] * len(kernel)
        self.add("ConvTranspose" if transposed else "Conv", x, *weights, strides=strides, group=groups, **window)

    def dense(self, x: str, recipe: Recipe) -> None:
        if len(self.shapes[x]) != 1:
            raise FoldvizError(f"its input is {shape_text(self.shapes[x])}, not a vector. Put 'flatten' ahead of it.")
        outputs = recipe.channels or 1
        self.add("Gemm", x, *self.weights(recipe, (outputs, *self.shapes[x]), outputs), transB=1)

    def batchnorm(self, x: str, recipe: Recipe) -> None:
        values = Network.of(self.builder.build([x])).run({"input": self.probe})[x] if self.builder.nodes else self.probe
        axes = (0, *range(2, values.ndim))
        gamma, beta = self.gamma_beta(x, recipe)
        mean, variance = values.mean(axes, np.float64), values.var(axes, np.float64)
        self.add("BatchNormalization", x, *self.store(gamma=gamma, beta=beta, mean=mean, var=variance), epsilon=1e-5)

    def scale(self, x: str, recipe: Recipe) -> None:
        per_channel = (-1, *[1] * (len(self.shapes[x]) - 1))
        gamma, beta = (values.reshape(per_channel) for values in self.gamma_beta(x, recipe))
        factor, shift = self.store(gamma=gamma, beta=beta)
        with self.builder.layer(self.last, "Scale"):
            self.builder.add("Add", self.builder.add("Mul", x, factor), shift, output=self.last)

    def join(self, x: str, other: str, kind: str) -> None:
        first = int(kind == "concat")  # a concat's channels may differ
        if self.shapes[x][first:] != self.shapes[other][first:]:
            raise FoldvizError(f"{x} is {shape_text(self.shapes[x])}, but {other} is {shape_text(self.shapes[other])}.")
        self.add(kind.title(), x, other, axis=first or None)

    def earlier(self, name: str) -> str:
        if name not in self.shapes:
            hint = suggestion(name, self.shapes)
            raise FoldvizError(f"no earlier layer is named {name!r}.{hint} There are {', '.join(self.shapes)}.")
        return name

    def inherited(self, recipe: Recipe, name: str) -> Recipe:
        owner = self.recipes.get(name)
        if owner is None or owner.kind != recipe.kind:
            raise FoldvizError(f"a {recipe.kind} can share weights only with another {recipe.kind}, not with {name}.")
        sizes: dict[str, Any] = {"channels": recipe.channels or owner.channels, "kernel": recipe.kernel or owner.kernel}
        bias = recipe.bias and owner.bias
        return replace(recipe, **sizes, groups=owner.groups, bias=bias, shares=owner.shares or name)

    def kernel(self, x: str, recipe: Recipe, default: int) -> tuple[int, ...]:
        axes = len(self.shapes[x]) - 1
        kernel = recipe.kernel or (default,) * axes
        if not axes or len(kernel) != axes:
            raise FoldvizError(f"it does not fit its input of {shape_text(self.shapes[x])}, with {axes} spatial axes.")
        return kernel

    def window(self, x: str, kernel: tuple[int, ...], padded: bool) -> dict[str, Any]:
        if padded:
            return {"kernel_shape": kernel, "pads": [(k - 1) // 2 for k in kernel] + [k // 2 for k in kernel]}
        if any(k > size for k, size in zip(kernel, self.shapes[x][1:], strict=True)):
            raise FoldvizError(f"its window is larger than its input of {shape_text(self.shapes[x])}.")
        return {"kernel_shape": kernel}

    def weights(self, recipe: Recipe, shape: tuple[int, ...], outputs: int, output_axis: int = 0) -> list[str]:
        if recipe.shares:
            names = [f"{recipe.shares}.weight", f"{recipe.shares}.bias"][: 1 + recipe.bias]
            if (held := self.builder.weights[names[0]].shape) != shape:
                raise FoldvizError(f"it needs {shape_text(shape)} weights, but {recipe.shares} has {shape_text(held)}.")
            return names
        _require_small(shape)
        # He's initialisation keeps activations near unit size; the spread makes channels differ as trained ones do.
        spread = self.random.lognormal(0, 0.4, [size if axis == output_axis else 1 for axis, size in enumerate(shape)])
        weight = self.random.normal(0, math.sqrt(2 * outputs / math.prod(shape)), shape) * spread
        return self.store(weight=weight, **{"bias": self.random.normal(0, 0.2, outputs)} if recipe.bias else {})

    def gamma_beta(self, x: str, recipe: Recipe) -> tuple[Array, Array]:
        channels = self.shapes[x][0]
        gamma = self.random.uniform(0.5, 1.5, channels)
        gamma[::2] *= -1 if recipe.negative else 1
        return gamma, self.random.normal(0, 0.5, channels)

    def store(self, **arrays: Array) -> list[str]:
        return [self.builder.weight(f"{self.last}.{key}", values.astype(np.float32)) for key, values in arrays.items()]

    def add(self, op: str, *inputs: str, **attrs: Any) -> None:
        self.builder.add(op, *inputs, name=self.last, output=self.last, **attrs)
