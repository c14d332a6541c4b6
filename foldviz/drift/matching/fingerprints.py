"""Recognising a linear layer by its weights, whatever was folded into them."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from foldviz.drift.matching.canonical_graph import CanonicalGraph, Stage
from foldviz.folding.affine.linear import Kernel, Linear
from foldviz.graph import Array, Tensor
from foldviz.progress import track

CHANNELS = 12  # a fingerprint is made of the first so many input and output channels
ROUNDS, TINY = 4, 1e-100
TAPS = 3  # only the largest weights of each filter count


class Fingerprint(NamedTuple):
    """Two unit vectors. Those of unrelated layers are nearly orthogonal."""

    size: tuple[int, int, int]  # outputs, inputs per group, taps
    pattern: Array  # a factor per input or output channel leaves it as it is, and so does turning the kernel
    gains: Array  # what the layer's BatchNorm makes of it, which tells apart layers that share one weight

    def likeness(self, other: "Fingerprint") -> float:
        """From 1 for the same layer to about 0 for another."""
        if self.size != other.size:
            return -1.0
        return 0.99 * float(self.pattern @ other.pattern) + 0.01 * float(self.gains @ other.gains)


def first_filters(canonical: CanonicalGraph, layer: Linear, outputs: int | None, inputs: int) -> Array:
    """The filters of the first channels, in float64, without touching the rest: [outputs, inputs, taps]."""
    kernel, weight = layer.kernel, canonical.weight(layer)
    if not kernel.out_first and kernel.groups > 1:
        return kernel.filters(weight.exact())[:outputs, :inputs]
    part = (slice(outputs), slice(inputs))[:: 1 if kernel.out_first else -1]
    values = weight.stored[part].astype(np.float64)
    for factor in weight.factors:
        values *= factor[part]
    return Kernel(values.shape, kernel.out_first).filters(values)


@np.errstate(all="ignore")
def fingerprints(original: CanonicalGraph, converted: CanonicalGraph) -> dict[Stage, Fingerprint]:
    """A step changes few layers, so those of the original's last matching are kept by what they were made from."""
    layers = [(side, stage, stage.linear) for side in (original, converted) for stage in side.stages if stage.linear]
    known, made, found = original.fingerprints, dict[Hashable, Fingerprint](), {}
    for side, stage, layer in track(layers, "Matching layers", len(layers)):
        norm = _gamma_and_variance(side, layer)
        key = layer.kernel, side.weight(layer), norm
        found[stage] = made[key] = made.get(key) or known.get(key) or _fingerprint(side, layer, norm)
    original.fingerprints = made
    return found


def _fingerprint(canonical: CanonicalGraph, layer: Linear, norm: tuple[Tensor, Tensor] | None) -> Fingerprint:
    kernel, values = layer.kernel, first_filters(canonical, layer, CHANNELS, CHANNELS)
    values = np.where(np.isfinite(values), values, 0)

    energy = np.sort(values**2)
    totals, columns = energy.sum(axis=2), np.ones(energy.shape[1])
    for _ in range(ROUNDS):  # give all rows one sum, then all columns, until the factors have cancelled
        columns = 1 / (1 / (totals @ columns + TINY) @ totals + TINY)
    pattern = np.sqrt(energy[..., -TAPS:] * (columns / (totals @ columns + TINY)[:, None])[..., None])
    gains = values.sum((1, 2))
    if norm:
        gains *= (norm[0].exact() / np.sqrt(norm[1].exact() + 1e-5))[: len(values)]
    size = (kernel.outputs, kernel.inputs // kernel.groups, values.shape[2])
    return Fingerprint(size, _unit(pattern - pattern.mean((0, 1))), _unit(gains))


def _gamma_and_variance(canonical: CanonicalGraph, layer: Linear) -> tuple[Tensor, Tensor] | None:
    readers = canonical.network.readers.get(layer.node.outputs[0], [])
    if len(readers) == 1 and readers[0].is_op("BatchNormalization"):
        gamma, variance = (canonical.constant(readers[0].inputs[slot]) for slot in (1, 4))
        if gamma and variance and gamma.shape == variance.shape == (layer.kernel.outputs,):
            return gamma, variance
    return None


def _unit(values: Array) -> Array:
    length = np.linalg.norm(values)
    return (values / length if 1e-9 < length < np.inf else np.zeros_like(values)).astype(np.float32).ravel()
