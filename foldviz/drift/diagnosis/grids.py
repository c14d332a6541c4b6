"""Rounding that a model does not declare: its weights are floats, but their values lie on a coarser grid."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from foldviz.drift.matching import LinearPair
from foldviz.drift.skeleton import Skeleton
from foldviz.graph import Array, Graph, Tensor
from foldviz.mistakes.precision import to_float16

FEWEST_LEVELS = 8  # fewer distinct values may lie on a grid by design or by chance
GLANCE = 512  # values that rule most grids out


class Grid(NamedTuple):
    cause: str
    pair: LinearPair
    steps: dict[str, tuple[Tensor, Array]]  # each rounded constant, and the distance between its levels

    def shaken(self, piece: Graph) -> Graph:
        """The piece with these constants moved by half a step, up or down."""
        generator, moved = np.random.default_rng(0), {}
        for name, (tensor, step) in self.steps.items():
            signs = generator.integers(2, size=tensor.shape, dtype=np.int8) - np.float32(0.5)
            moved[f"{name} (moved)"] = Tensor(tensor.array() + step * signs, tensor.dtype)
        names = {name: f"{name} (moved)" for name in self.steps}
        nodes = (node.replaced(inputs=tuple(names.get(name, name) for name in node.inputs)) for node in piece.nodes)
        return piece.derive(nodes=tuple(nodes), weights={**piece.weights, **moved})


def grid_of(side: Skeleton, pair: LinearPair) -> Grid | None:
    layer = pair.converted
    weight = side.weight(layer)
    if side.editor.is_quantised(layer.weight):
        return None
    values = weight.array()
    glance = values.reshape(-1)[:: max(1, values.size // GLANCE)].astype(np.float64)
    if len(np.unique(glance)) < min(FEWEST_LEVELS, values.size) and len(np.unique(values)) < FEWEST_LEVELS:
        return None
    slack = 300 * float(np.finfo(np.float16 if values.itemsize == 2 else np.float32).eps) / 2 + 1e-4
    with np.errstate(all="ignore"):
        for cause, origin, step in _integer_grids(pair, values):
            levels = (values[:1] - origin) / step[:1]
            if _are_whole(levels, slack) and _are_whole((values - origin) / step, slack):
                return Grid(cause, pair, {layer.weight: (weight, step)})
        if values.itemsize > 2 and all(np.array_equal(to_float16(some), some) for some in (glance, values)):
            halves = {name: tensor for name in (layer.weight, *_biases(side, pair)) if (tensor := side.constant(name))}
            spacings = {
                name: (t, np.spacing(t.array().astype(np.float16)).astype(t.dtype)) for name, t in halves.items()
            }
            return Grid("weights-float16", pair, spacings)
    return None


def channel_ranges(side: Skeleton, pair: LinearPair, converted: bool = True) -> Array:
    """Each output channel's largest weight."""
    layer = pair[converted]
    return np.asarray(np.abs(layer.kernel.filters(side.weight(layer).array())).max(axis=(1, 2)), np.float32)


def _integer_grids(pair: LinearPair, values: Array) -> Iterator[tuple[str, float, Array]]:
    kernel, low, high = pair.converted.kernel, float(values.min()), float(values.max())
    whole = np.ones([1] * values.ndim, np.float32)
    for levels in (127, 127.5, 128):
        yield "weights-int8-per-tensor", 0.0, whole * max(high, -low) / levels
    yield "weights-int8-per-tensor", low, whole * (high - low) / 255
    if values.size >= 3 * kernel.outputs:
        peaks = np.abs(kernel.filters(values)).max(axis=(1, 2)).astype(np.float32)
        yield "weights-int8-per-channel", 0.0, kernel.per_output(np.where(peaks > 0, peaks, 1e-30) / 127)


def _are_whole(levels: Array, slack: float) -> bool:
    return bool((np.abs(levels - levels.round()) <= slack).all())


def _biases(side: Skeleton, pair: LinearPair) -> list[str]:
    node = pair.converted.node
    adds = (reader for reader in side.network.readers.get(node.outputs[0], ()) if reader.op == "Add")
    return [node.inputs[2]] if node.operand(2) else [name for add in adds for name in add.inputs]
