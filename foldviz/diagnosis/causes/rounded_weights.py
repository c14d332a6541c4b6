"""Rounding that a model does not declare: its weights are floats, but their values lie on a coarser grid."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from foldviz.diagnosis.causes.catalogued import Catalogued
from foldviz.diagnosis.faults import joined
from foldviz.diagnosis.hypotheses import Hypothesis
from foldviz.drift import Block, CanonicalGraph, LinearPair
from foldviz.graph import Array, Draft, Editor, Graph, Tensor
from foldviz.mistakes import CATALOGUE
from foldviz.mistakes.precision import INT8_LEVELS, to_float16

PER_TENSOR = "weights-int8-per-tensor"
FEWEST_LEVELS = 8  # fewer distinct values may lie on a grid by design or by chance
SAMPLED = 512  # so many values are looked at first, which rules most grids out


class Grid(NamedTuple):
    cause: str
    pair: LinearPair
    steps: dict[str, tuple[Tensor, Array]]  # each rounded constant, and the distance between its levels

    def perturbed(self, piece: Graph) -> Graph:
        """The piece with these constants moved by half a step, up or down."""
        generator, draft = np.random.default_rng(0), Draft(Editor(piece))
        for name, (tensor, step) in self.steps.items():
            signs = generator.integers(2, size=tensor.shape, dtype=np.int8) - np.float32(0.5)
            draft.rewire(name, draft.new_weight(name, Tensor(tensor.array() + step * signs, tensor.dtype)))
        return draft.graph()


class OnGrid(Catalogued):
    @property
    def reproduction(self) -> Hypothesis:
        return Hypothesis(CATALOGUE[self.cause], self.nodes[0], {})

    def values(self) -> str:
        return joined(*(range_spread(self.block, pair) for pair in self.block.linear[-1:] if self.cause == PER_TENSOR))

    def evidence(self) -> str:
        error = (self.errors or (0,))[0]
        return f"Every weight of {self.name} lies on that grid, which accounts for the block's error of {error:.1e}."


def grid_of(side: CanonicalGraph, pair: LinearPair) -> Grid | None:
    layer = pair.converted
    weight = side.weight(layer)
    if side.editor.is_quantised(layer.weight):
        return None
    values = weight.array()
    sampled = values.reshape(-1)[:: max(1, values.size // SAMPLED)].astype(np.float64)
    if len(np.unique(sampled)) < min(FEWEST_LEVELS, values.size) and len(np.unique(values)) < FEWEST_LEVELS:
        return None
    slack = 300 * float(np.finfo(np.float16 if values.itemsize == 2 else np.float32).eps) / 2 + 1e-4
    with np.errstate(all="ignore"):
        for cause, origin, step in _integer_grids(pair, values):
            levels = (values[:1] - origin) / step[:1]
            if _are_whole(levels, slack) and _are_whole((values - origin) / step, slack):
                return Grid(cause, pair, {layer.weight: (weight, step)})
        if values.itemsize > 2 and all(np.array_equal(to_float16(some), some) for some in (sampled, values)):
            halves = {name: tensor for name in (layer.weight, *_biases(side, pair)) if (tensor := side.constant(name))}
            steps = {name: (t, np.spacing(t.array().astype(np.float16)).astype(t.dtype)) for name, t in halves.items()}
            return Grid("weights-float16", pair, steps)
    return None


def range_spread(block: Block, pair: LinearPair) -> str:
    """What one scale for a whole weight does to its channels. The converted ones may have been rounded to nothing."""
    models, node = block.models, pair.original.node
    filters = pair.original.kernel.filters(models.original.weight(pair.original).array())
    ranges = np.asarray(np.abs(filters).max(axis=(1, 2)), np.float32)
    for change in models.original.folds.get(node.name, ()):
        ranges = ranges * np.abs(change.scale) if change.side == "output" else ranges
    live = ranges[ranges > 0] if ranges.any() else np.ones(1)
    coarse = int((live * INT8_LEVELS < 4 * live.max()).sum())
    spread = f"In '{node.label}' the channels' ranges run from {live.min():.2g} to {live.max():.2g} after folding"
    return f"{spread}, which leaves {coarse} of {len(ranges)} with under 3 bits." if coarse else f"{spread}."


def _integer_grids(pair: LinearPair, values: Array) -> Iterator[tuple[str, float, Array]]:
    kernel, low, high = pair.converted.kernel, float(values.min()), float(values.max())
    whole = np.ones([1] * values.ndim, np.float32)
    for levels in (127, 127.5, 128):
        yield PER_TENSOR, 0.0, whole * max(high, -low) / levels
    yield PER_TENSOR, low, whole * (high - low) / 255
    if values.size >= 3 * kernel.outputs:
        peaks = np.abs(kernel.filters(values)).max(axis=(1, 2)).astype(np.float32)
        yield "weights-int8-per-channel", 0.0, kernel.per_output(np.where(peaks > 0, peaks, 1e-30) / 127)


def _are_whole(levels: Array, slack: float) -> bool:
    return bool((np.abs(levels - levels.round()) <= slack).all())


def _biases(side: CanonicalGraph, pair: LinearPair) -> list[str]:
    node = pair.converted.node
    adds = (reader for reader in side.network.readers.get(node.outputs[0], ()) if reader.op == "Add")
    return [node.inputs[2]] if node.operand(2) else [name for add in adds for name in add.inputs]
