"""The exercises of the tour."""

from typing import Any

import numpy as np

from foldviz.api.comparison import compare
from foldviz.folding import fold
from foldviz.lessons.checks.trained import norm, tiny, weights
from foldviz.lessons.exercises import exercise, network, whole_number
from foldviz.text import listed


@exercise("A small variance or a large gamma makes a large factor. Lesson 5 shows what that does to int8.")
def largest_factor(answer: Any) -> str | None:
    channel, factors = whole_number(answer), norm("block1.pw.bn").a
    if channel not in range(len(factors)):
        return f"This layer's channels run from 0 to {len(factors) - 1}."
    if channel != np.argmax(factors):
        return f"Channel {channel} gets {factors[channel]:.3g}, and another gets more. Plot the factors of this layer."
    return None


@exercise("Each fold is exact by itself, so any choice of them is exact too.")
def partly_folded(answer: Any) -> str | None:
    answer = network(answer)
    left = {node.name for node in answer.nodes if node.is_op("BatchNormalization")}
    wanted = {node.name for node in tiny().nodes if node.is_op("BatchNormalization") and "block2" not in node.name}
    if extra := sorted(left - wanted):
        return f"It still has {listed(extra)}. Give fv.fold a list of names as layers=."
    if missing := sorted(wanted - left):
        return f"Too much is folded: it lacks {listed(missing)}. Give fv.fold a list of names as layers=."
    return None if compare(tiny(), answer).verdict.same else "It does not compute what net does. Start from net."


@exercise("Folding saves few parameters. What it saves most is a pass over each activation.")
def parameters_saved(function: Any) -> str | None:
    for layer in ("stem", "block1.pw"):
        filters, *bias = weights(f"{layer}.conv")
        saved = tiny().parameters - fold(tiny(), layers=[f"{layer}.bn"]).parameters
        if (given := whole_number(function(len(filters), bool(bias)))) != saved:
            case = f"For {len(filters)} channels {'with' if bias else 'without'} a bias, {given} is not right."
            if bias:
                return f"{case} Count the numbers that a BatchNorm stores for each channel."
            return f"{case} The BatchNorm's shift needs a place in the convolution."
    return None
