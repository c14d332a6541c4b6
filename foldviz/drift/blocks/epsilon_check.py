"""Mistakes with epsilon that are too small for activations to show, read off the folded weights.

A fold multiplies each filter by one factor, which any one weight gives to a float's last digit. Factors that are not
the BatchNorm's are no fault by that alone, since other maps fold into a layer too. Factors that another use of epsilon
reproduces, in every channel, are.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from foldviz.drift.matching import LinearPair, Matching
from foldviz.drift.matching.fingerprints import first_filters
from foldviz.graph import Array, Node
from foldviz.mistakes.patch import VARIANCE, Patch
from foldviz.runtime.tolerances import FACTOR_ROUNDING, MAX_RESIDUAL

FEWEST_CHANNELS = 4  # a fitted epsilon could match fewer by chance
TINY = 1e-30  # weights near the end of float32's range have fewer digits


class EpsilonFault(NamedTuple):
    cause: str
    batchnorm: Node
    parameters: dict[str, float]
    errors: tuple[float, float]  # of the worst channel's factor: against the right fold, and against this one


@np.errstate(all="ignore")
def epsilon_fault(matching: Matching, pair: LinearPair) -> EpsilonFault | None:
    original, converted = matching.original, matching.converted
    weights = original.constant(pair.original.weight), converted.constant(pair.converted.weight)
    if weights[0] is weights[1] or not (norm := original.block_index.norm_after(pair.original)):
        return None
    before, after = (
        first_filters(side, layer, None, 1)[:, 0] for side, layer in zip((original, converted), pair, strict=True)
    )
    patch = Patch(original.block_index)
    scale, variance, epsilon = patch.affine(norm)[0], patch.values(norm[0], VARIANCE), patch.epsilon(norm[0])
    if before.shape != after.shape or not len(before) == len(scale) == len(variance):
        return None
    right, found = np.abs(before).max(axis=1) * np.abs(scale), np.abs(after).max(axis=1)
    informative = (right > TINY) & (right < np.inf)
    ratios, variance = (found / right)[informative], variance[informative]
    if len(ratios) < FEWEST_CHANNELS or not FACTOR_ROUNDING < (error := float(np.abs(ratios - 1).max())) < np.inf:
        return None
    for cause, parameters, divisor in _divisors(ratios, variance, epsilon):
        left = float(np.abs(ratios * divisor / np.sqrt(variance + epsilon) - 1).max())
        if left <= min(FACTOR_ROUNDING, MAX_RESIDUAL * error):
            return EpsilonFault(cause, norm[0], parameters, (error, left))
    return None


def _divisors(ratios: Array, variance: Array, epsilon: float) -> Iterator[tuple[str, dict[str, float], Array]]:
    """What the fold may have divided by, the plainest first."""
    yield "epsilon-outside-sqrt", {}, np.sqrt(variance) + epsilon
    total = (variance + epsilon) / ratios**2
    fitted = max(float(np.sum((total - variance) / total**2) / np.sum(total**-2)), 0.0)
    for other in (0.0, *(float(f"{fitted:.{digits}g}") for digits in range(1, 8))):
        yield "wrong-epsilon", {"epsilon": other}, np.sqrt(variance + other)
