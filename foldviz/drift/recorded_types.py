"""The number type of a recording, which declares none: as the user states it, or as its first layers show it."""

from collections.abc import Callable, Sequence

import numpy as np

from foldviz.drift.blocks.block import Block
from foldviz.drift.blocks.cutting import cut
from foldviz.drift.measuring import ModelPair, numbers
from foldviz.errors import FoldvizError
from foldviz.graph import Array
from foldviz.graph.tensor import is_float
from foldviz.runtime.backends.recording import Replay
from foldviz.runtime.tolerances import FLOAT16, FLOAT32, INT8, TF32, TYPES, NumberType
from foldviz.text import listed

FIRST_LAYERS, FEWEST_LAYERS = 7, 3  # most of so many must show a type; fewer could share a fault
LEVELS = 256
FEWEST_VALUES = 16  # of a channel, for a line to be fitted to its error
NOISE = 0.25  # rounding leaves more than this share of its error when a scale and a shift per channel are fitted
NEAR = 30  # errors that are this many times smaller than a type's rounding are not of that type


def stated(name: str) -> NumberType:
    kinds = {kind.name: kind for kind in (*TYPES[:-1], TF32)}
    if (kind := kinds.get(str(name).lower())) is None:
        raise FoldvizError(f"{name!r} is no number type of a recording. Give one of {listed(kinds, len(kinds))}.")
    return kind


def from_values(models: ModelPair, replay: Replay) -> NumberType | None:
    """Devices hand their results over as float32, but the values still lie on the coarser grid."""
    ends = {port.name for port in models.original.network.outputs}
    inner = [b for b in models.boundaries if b.original not in ends] or models.boundaries
    arrays = [x for boundary in inner if is_float((x := replay.pieces[boundary.converted][0]).dtype)]
    shown = {INT8: sum(map(_has_few_levels, arrays)), FLOAT16: sum(map(_holds_halves, arrays))}
    return next((kind for kind, count in shown.items() if 2 * count > len(inner)), None)


def from_errors(models_in: Callable[[NumberType], ModelPair]) -> NumberType | None:
    """Coarse weights or TF32 leave no grid in the results. Their errors have a known size, and follow no pattern."""
    for kind in (FLOAT32, FLOAT16, INT8):
        first = _first_layers(models_in(kind))
        if len(first) < FEWEST_LAYERS:
            return None
        if kind is FLOAT32 and 2 * sum(block.exceeds_rounding() for block in first) <= len(first):
            return None
        if kind is not FLOAT32 and 2 * sum(map(_shows_rounding, first)) > len(first):
            return kind
    return None


def _has_few_levels(x: Array) -> bool:
    """So few distinct values among so many, all a whole number of steps apart."""
    levels = np.unique(x)
    if not FEWEST_VALUES <= len(levels) <= min(LEVELS, x.size // 2) or not np.isfinite(levels).all():
        return False
    steps = np.diff(levels) / np.diff(levels).min()
    return bool(np.abs(steps - steps.round()).max() < 0.05)


@np.errstate(all="ignore")
def _holds_halves(x: Array) -> bool:
    return np.array_equal(x, x.astype(np.float16), equal_nan=True)


def _first_layers(models: ModelPair) -> Sequence[Block]:
    layers = {stage.head for stage in models.original.stages if stage.linear}
    return [block for block in cut(models) if not layers.isdisjoint(block.nodes)][:FIRST_LAYERS]


@np.errstate(all="ignore")
def _shows_rounding(block: Block) -> bool:
    """A mistake in every BatchNorm's fold can be as small as rounding, but it is a scale and a shift per channel."""
    if block.exceeds_rounding() or block.own_error < block.expected / NEAR:
        return False
    axis = block.output.axis
    x, y = (
        np.hstack([np.moveaxis(numbers(each), axis, 0).reshape(len(block.own), -1) for each in side]).astype(float)
        for side in (block.reference(), block.run_converted())
    )
    # Activations bend the error near zero and cut it off at their cap, so only the values between are fitted.
    used = (np.minimum(x, y) > 0) & (np.maximum(x, y) < min(x.max(), y.max()))
    counts = used.sum(axis=1, keepdims=True)
    used &= counts >= FEWEST_VALUES
    error = np.where(used, y - x, 0)
    basis = np.linalg.qr(np.stack([used * x**power for power in range(3)], axis=-1))[0]
    left = error - np.einsum("cnk,ck->cn", basis, np.einsum("cnk,cn->ck", basis, error))
    return bool(np.linalg.norm(left) > NOISE * np.linalg.norm(error))
