"""Recognising an equalised twin, whose inner tensors are the original's with each channel divided by a factor.

Each of its weights is then W·s_in / s_out, so the factors follow from the weights, layer by layer. They count only if
the layers that read the channels take them back. A factor that none takes back is a fault, and shows where it starts.
"""

from dataclasses import replace

import numpy as np

from foldviz.drift.matching import Boundary, Matching
from foldviz.drift.matching.canonical_graph import WEIGHT_FOLDS
from foldviz.drift.measuring import ModelPair
from foldviz.folding import fold
from foldviz.folding.affine.linear import LINEAR_OPS
from foldviz.folding.channel_groups import FIXED, ChannelGroups, ScaledLayer
from foldviz.graph import Array, Editor
from foldviz.runtime.tolerances import EQUALISED_DRIFT, EQUALISED_MISFIT


@np.errstate(all="ignore")
def with_factors(models: ModelPair) -> list[Boundary]:
    """The pair's boundaries, with their factors if the twin is equalised."""
    if not any(sums.overall > EQUALISED_DRIFT for sums in models.drift.values()):
        return models.boundaries
    matching = models.matching.merged
    folded = fold(matching.original.network, WEIGHT_FOLDS, target="onnx")
    if folded.batchnorms != models.converted.network.batchnorms:
        return models.boundaries
    channels = ChannelGroups(Editor(folded))
    if (factors := _from_weights(matching, channels)) is None:
        return models.boundaries

    def scaled(boundary: Boundary) -> Boundary:
        own = factors[channels.of(boundary.original)]
        own = own.reshape(own.shape + (1,) * (len(boundary.shape) - own.ndim))
        return boundary if (own == 1).all() else replace(boundary, factors=own)

    return list(map(scaled, models.boundaries))


def _from_weights(matching: Matching, channels: ChannelGroups) -> Array | None:
    partners, factors = _twin_weights(matching), np.full(channels.count, np.nan)
    factors[FIXED] = 1
    misfits: list[tuple[float, float]] = []  # of each layer, with its inputs' factors and without them
    for name, layer in channels.layers.items():
        inputs, outputs = channels.shared[layer.inputs], channels.shared[layer.outputs]
        filters, theirs = layer.filters(), partners.get(name, _namesake(matching, layer))
        if theirs is None or theirs.size != filters.size:
            return None
        theirs = theirs.reshape(len(outputs), -1).astype(float)
        scaled = filters * np.nan_to_num(factors[inputs], nan=1).reshape(layer.kernel.groups, 1, -1, 1)
        fitted, misfit = _row_factors(scaled.reshape(theirs.shape), theirs)
        if filters.shape[2] > 1:  # a depthwise layer fits any factors
            misfits.append((misfit, _row_factors(filters.reshape(theirs.shape), theirs)[1]))
        factors[outputs] = np.where(np.isnan(factors[outputs]), fitted, factors[outputs])
    # A layer with a fault fits neither way, and may outweigh all the others.
    return factors if _are_taken_back(misfits) or _are_taken_back(sorted(misfits)[:-1]) else None


def _are_taken_back(misfits: list[tuple[float, float]]) -> bool:
    with_them, without = (sum(each[side] for each in misfits) for side in (0, 1))
    return with_them < EQUALISED_MISFIT * without and without > EQUALISED_DRIFT**2


def _row_factors(own: Array, theirs: Array) -> tuple[Array, float]:
    """What each row was divided by, and the squared relative error that this leaves."""
    fitted = np.linalg.norm(own.astype(float), axis=1) / np.linalg.norm(theirs, axis=1)  # a wrong order leaves it right
    fitted = np.where(np.isfinite(fitted) & (fitted > 0), fitted, 1)
    return fitted, float(((theirs - own / fitted[:, None]) ** 2).sum() / ((theirs**2).sum() or 1))


def _twin_weights(matching: Matching) -> dict[str, Array]:
    """By the name of the original's layer, with the outputs first."""
    layers = {name: pair.converted for name, pair in matching.linear().items()}
    return {name: layer.kernel.filters(matching.converted.weight(layer).array()) for name, layer in layers.items()}


def _namesake(matching: Matching, layer: ScaledLayer) -> Array | None:
    """A norm or a Mul has no partner by structure. Without one of its name, it counts as unchanged."""
    if layer.node.op in LINEAR_OPS:
        return None
    node = matching.converted.network.by_name.get(layer.node.name)
    weight = next(filter(None, map(matching.converted.constant, node.inputs if node else ())), layer.weight)
    return weight.array()
