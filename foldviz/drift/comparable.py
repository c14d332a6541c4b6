"""Refusing comparisons whose result would say nothing about the conversion."""

import math

import numpy as np

from foldviz.drift.bench import Bench
from foldviz.drift.skeleton import Skeleton
from foldviz.errors import CannotRun

RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial")
PARTIAL = ("Log", "Sqrt", "Pow", "Div", "Reciprocal", "Exp", "Acos", "Asin", "Acosh", "Atanh", "ReduceLogSum")


def require_deterministic(skeleton: Skeleton) -> None:
    for node in skeleton.network.nodes:
        training = node.is_op("Dropout") and (mode := skeleton.constant(node.operand(2))) and mode.array().any()
        if (training or node.is_op(*RANDOM)) and node in skeleton.live:
            raise CannotRun(
                f"{skeleton.network.name} draws random numbers in {node.title}, so no two runs of it agree. "
                "Export it for inference, or make those numbers an input."
            )


def require_fit_for_noise(bench: Bench) -> None:
    """Random inputs may leave the domain of a Log or a Sqrt. With sound weights, that NaN is theirs."""
    for block in bench.blocks if any(sums.overall == math.inf for sums in bench.drift.values()) else ():
        node = next((node for node in block.nodes if node.is_op(*PARTIAL)), None)
        if node and block.non_finite == "original":
            weights = block.original.weights
            variances = [weights.get(other.inputs[4]) for other in block.nodes if other.is_op("BatchNormalization")]
            finite = all(np.isfinite(weight.exact()).all() for weight in weights.values())
            if finite and not any(variance and variance.array().min() < 0 for variance in variances):
                raise CannotRun(
                    f"Random inputs do not suit {bench.original.network.name}: with them, {node.title} gives NaN or "
                    "infinity. Pass real inputs."
                )
