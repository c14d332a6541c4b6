"""What became of each linear layer's weights. Nothing here runs a network."""

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations
from typing import Any

import ml_dtypes
import numpy as np

from foldviz.drift.matching import CanonicalGraph, LinearPair, Matching
from foldviz.errors import FoldvizError
from foldviz.folding import Change
from foldviz.folding.affine.linear import Kernel, Linear
from foldviz.folding.affine.maps import constant_map
from foldviz.folding.steps import Side
from foldviz.graph import Array, Tensor
from foldviz.runtime.tolerances import PARAMETER_CHANGE
from foldviz.table import Table
from foldviz.text import suggestion

COLUMNS = ("name", "converted_name", "channels", "smallest_factor", "largest_factor", "largest_error", "expected")
NEAR = 0.05  # weights this close to a partial fold are taken to be that fold
SAMPLED = 8  # so many output channels decide which fold is nearest


class WeightDrift:
    """One layer's arrays have an entry per output channel, and are computed when first read."""

    def __init__(self, matching: Matching, pair: LinearPair) -> None:
        self._matching, self.pair = matching, pair
        self.name, self.converted_name = pair.original.node.label, pair.converted.node.label
        self.channels = pair.original.kernel.outputs

    @cached_property
    def before(self) -> Array:
        """The minimum, the three quartiles and the maximum of each channel's weights: [5, channels]."""
        return quartiles(self.pair.original.kernel, self._matching.original.weight(self.pair.original))

    @cached_property
    def after(self) -> Array:
        return quartiles(self.pair.converted.kernel, self._matching.converted.weight(self.pair.converted))

    @property
    def factor(self) -> Array:
        """What each channel's weights were multiplied by, fitted by least squares."""
        return self._fit[0]

    @property
    def input_factor(self) -> Array | None:
        """The same for each input channel, where a map was folded forward into this layer."""
        return self._fit[2]

    @property
    def scaled_sides(self) -> tuple[Side, ...]:
        """Those whose factors are worth showing: "output", unless only the input channels were scaled."""
        forward = any(change.side == "input" for change in self._possible_folds)  # known without any fitting
        if not forward or self.input_factor is None or not self.is_scaled(self.input_factor).any():
            return ("output",)
        return ("output", "input") if self.is_scaled(self.factor).any() else ("input",)

    def is_scaled(self, factors: Array) -> Array:
        """For each factor, whether it is further from 1 than rounding explains."""
        return np.asarray(np.abs(factors - 1) > self._least_change)

    @property
    def error(self) -> Array:
        """The relative L2 distance from the exact float64 fold."""
        return self._fit[1]

    @cached_property
    def bias_before(self) -> Array:
        return _bias(self._matching.original, self.pair.original)

    @cached_property
    def bias_after(self) -> Array:
        return _bias(self._matching.converted, self.pair.converted)

    @property
    def bias_shift(self) -> Array:
        return self.bias_after - self.bias_before

    @cached_property
    def bias_exact(self) -> Array:
        """The bias that the exact fold gives.

        The weights do not tell whether a map that only shifts was folded, so the bias may be that with or without it.
        """
        scaling = {change for change in self._folded if (change.scale != 1).any()}
        biases = [self._bias_with(some) for some in _choices(self._folded) if scaling.issubset(some)]
        return next((bias for bias in biases if not self._differs_from(bias)), biases[0])

    @property
    def bias_is_wrong(self) -> bool:
        return self._differs_from(self.bias_exact)

    @property
    def smallest_factor(self) -> float:
        return float(self.factor.min())

    @property
    def largest_factor(self) -> float:
        return float(self.factor.max())

    @property
    def largest_error(self) -> float:
        return float(self.error.max())

    @property
    def expected(self) -> float:
        """The error of rounding once: at most half a step of a float, and for integers that of a full-range channel."""
        quantised = self._matching.converted.editor.is_quantised(self.pair.converted.weight)
        return 2**-7 if quantised else float(self._float.eps) / 2

    @property
    def _least_change(self) -> float:
        return max(PARAMETER_CHANGE, 2 * self.expected)

    def _differs_from(self, bias: Array) -> bool:
        size = np.abs([bias, self.bias_before]).max()
        return bool((np.abs(self.bias_after - bias) > self._least_change * size).any())

    def _bias_with(self, changes: tuple[Change, ...]) -> Array:
        if not changes:
            return self.bias_before
        layer, stored = self.pair.original, self._possible_folds[0].bias_before
        bias = np.zeros(self.channels) if stored is None else stored.reshape(-1)
        if bias.size not in (1, self.channels):
            return np.full(self.channels, np.nan)
        for index, change in enumerate(changes):
            if change.side == "output":
                bias = change.scale * bias + change.shift
            else:
                weights = self._exact(self._filters()[0], changes[:index])
                response = np.vecdot(weights, self._per_weight(change.shift, weights))
                bias = bias + layer.node.attrs.get("alpha", 1.0) * response
        return bias

    @property
    def _float(self) -> Any:
        """The limits of the converted weight's type."""
        dtype = self._matching.converted.weight(self.pair.converted).dtype
        return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]

    @property
    def _possible_folds(self) -> tuple[Change, ...]:
        return tuple(self._matching.original.folds.get(self.pair.original.node.name, ()))

    @cached_property
    def _folded(self) -> tuple[Change, ...]:
        """The folds that the converted layer seems to have had: all that are exact, unless fewer fit."""
        changes = self._possible_folds
        if not changes:
            return ()
        before, after = self._filters(SAMPLED)
        with np.errstate(all="ignore"):
            distance, nearest = min(
                ((np.median(_distances(after, self._exact(before, some))), some) for some in _choices(changes)),
                key=lambda candidate: candidate[0],
            )
        return nearest if distance < NEAR else changes

    @cached_property
    def _fit(self) -> tuple[Array, Array, Array | None]:
        before, after = self._filters()
        with np.errstate(all="ignore"):
            exact = self._exact(before, self._folded)
            unscaled = self._exact(before, tuple(change for change in self._folded if change.side == "input"))
            # Below the smallest normal number, the steps of a float no longer shrink with its size.
            error = _distances(after, exact, float(self._float.smallest_normal))
            if self.pair.original.node.op in ("Gemm", "MatMul") and np.median(error) > NEAR:
                # Behind a channels-last Flatten, a dense layer has the same weights in another order.
                moved = after[:, after[0].argsort()[exact[0].argsort().argsort()]]
                if np.median(_distances(moved, exact)) < NEAR:
                    after, error = moved, _distances(moved, exact)
            energy = np.vecdot(unscaled, unscaled)
            return np.where(energy > 0, np.vecdot(after, unscaled) / energy, 1.0), error, self._input_fit(before, after)

    def _input_fit(self, before: Array, after: Array) -> Array | None:
        backward = tuple(change for change in self._folded if change.side == "output")
        if len(backward) == len(self._folded):
            return None
        kernel, unscaled = self.pair.original.kernel, self._exact(before, backward)
        shape = kernel.groups, kernel.outputs // kernel.groups, kernel.inputs // kernel.groups, -1
        product, energy = ((rows * unscaled).reshape(shape).sum(axis=(1, 3)).ravel() for rows in (after, unscaled))
        return np.where(energy > 0, product / energy, 1.0)

    def _exact(self, before: Array, changes: tuple[Change, ...]) -> Array:
        kernel, rows = self.pair.original.kernel, len(before)
        exact = before * _product(changes, "output", kernel.outputs)[:rows, None]
        if any(change.side == "input" for change in changes):
            exact *= self._per_weight(_product(changes, "input", kernel.inputs), before)
        return np.asarray(exact)

    def _per_weight(self, per_input: Array, filters: Array) -> Array:
        """A value per input channel, repeated for each weight of `filters` that reads this channel."""
        kernel = self.pair.original.kernel
        by_row = per_input.reshape(kernel.groups, -1).repeat(kernel.outputs // kernel.groups, axis=0)[: len(filters)]
        return by_row.repeat(filters.shape[1] // by_row.shape[1], axis=1)

    def _filters(self, rows: int | None = None) -> tuple[Array, Array]:
        sides = (self._matching.original, self.pair.original), (self._matching.converted, self.pair.converted)
        before, after = (_rows(layer.kernel, side.weight(layer))[:rows].astype(np.float64) for side, layer in sides)
        return before, after if after.shape == before.shape else np.full_like(before, np.nan)

    def __repr__(self) -> str:
        return f"<WeightDrift {self.name!r}: {self.channels} channels, off the exact fold by {self.largest_error:.1e}>"


class Weights(Table[WeightDrift]):
    def __init__(self, matching: Matching) -> None:
        self._matching = matching
        pairs = (p for p in matching.linear().values() if p.original.kernel.outputs == p.converted.kernel.outputs)
        super().__init__([WeightDrift(matching, pair) for pair in pairs], COLUMNS)

    def layer(self, name: str) -> WeightDrift:
        """By the name of the layer, or of a BatchNorm or activation behind it, in either network."""
        for index, side in enumerate((self._matching.original, self._matching.converted)):
            nodes = [node for node in side.network.nodes if name in (node.name, node.label)]
            stages = [side.stage_of.get(tensor) for tensor in (name, *(node.outputs[0] for node in nodes))]
            layers = [stage.linear for stage in stages if stage and stage.linear]
            if found := next((row for row in self.rows if row.pair[index] in layers), None):
                return found
        known = [row.name for row in self.rows]
        raise FoldvizError(f"There is no matched layer with weights named {name!r}.{suggestion(name, known)}")


def _choices(changes: tuple[Change, ...]) -> Iterator[tuple[Change, ...]]:
    for size in range(len(changes), -1, -1):
        yield from combinations(changes, size) if len(changes) <= 5 else [changes[:size]]


def _product(changes: tuple[Change, ...], side: str, size: int) -> Array:
    return np.asarray(np.prod([np.ones(size), *(change.scale for change in changes if change.side == side)], axis=0))


def _distances(actual: Array, exact: Array, smallest: float = 0.0) -> Array:
    difference, energy = actual - exact, np.maximum(np.vecdot(exact, exact), exact.shape[1] * smallest**2)
    distances = np.sqrt(np.vecdot(difference, difference) / np.where(energy > 0, energy, 1))
    return np.where(np.isnan(distances), np.inf, distances)


def _rows(kernel: Kernel, weight: Tensor) -> Array:
    """One row per output channel."""
    return kernel.filters(weight.array()).reshape(kernel.outputs, -1)


def quartiles(kernel: Kernel, weight: Tensor) -> Array:
    """The minimum, the three quartiles and the maximum of each output channel's weights: [5, channels]."""
    rows = _rows(kernel, weight)
    ordered = np.sort(rows.astype(np.float32) if rows.itemsize < 4 else rows, axis=1)  # faster than np.quantile
    places = np.linspace(0, ordered.shape[1] - 1, 5)
    low, high = (ordered[:, rounding(places).astype(int)].astype(np.float64) for rounding in (np.floor, np.ceil))
    with np.errstate(all="ignore"):
        return np.asarray(low + (high - low) * (places % 1)).T


def _bias(side: CanonicalGraph, layer: Linear) -> Array:
    node, channels = layer.node, layer.kernel.outputs
    values: Array = np.zeros(1)
    if layer.bias and (bias := side.constant(layer.bias)):
        values = bias.exact() * (node.attrs.get("beta", 1.0) if "Gemm" in node.op else 1)
    elif node.op == "MatMul" and (reader := side.editor.sole_reader(node.outputs[0])) and reader.op == "Add":
        added = constant_map(side.editor, reader)
        values = added.affine.shift if added else values
    return np.broadcast_to(values.reshape(-1) if values.size in (1, channels) else np.nan, channels)
