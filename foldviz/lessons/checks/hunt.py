"""The exercises of the regression hunt."""

from typing import Any

import numpy as np

from foldviz import examples
from foldviz.api.comparison import compare
from foldviz.lessons.checks.trained import norm, tiny
from foldviz.lessons.converter import BUGS, converted
from foldviz.lessons.exercises import exercise, layer_name, network
from foldviz.mistakes import CATALOGUE
from foldviz.text import suggestion

RELEASE = 2


@exercise("The error starts there, and every later layer inherits it.")
def faulty_layer(answer: Any) -> str | None:
    name, result = layer_name(answer, tiny()), compare(tiny(), converted(RELEASE), examples.samples()[0][:8])
    row = result.layer(name)
    if row.suspect:
        return None
    if row.error > row.expected:
        return f"{name} gives wrong results, but only because its input is wrong. Look earlier."
    return f"The results of {name} are still right. Look later."


@exercise("The weights are right, and the layer had no bias to drop. That leaves the mean.")
def cause(answer: Any) -> str | None:
    if not isinstance(answer, str) or (name := answer.strip()) not in CATALOGUE:
        return f"The answer is one of the ids above, in quotes.{suggestion(str(answer), CATALOGUE)}"
    if name == "conv-bias-dropped":
        return "Close: only the bias is wrong. But does this convolution have a bias in the original?"
    if name != BUGS[RELEASE][0]:
        return "Look at plot_weight_error and plot_bias for this layer. Would that mistake leave the weights right?"
    return None


@exercise("A converted file gives away the epsilon that it was folded with.")
def fitted_epsilon(function: Any) -> str | None:
    for epsilon in (1e-3, 2e-5):
        bn = norm("block3.expand.bn")._replace(epsilon=epsilon)
        given = np.asarray(function(bn.gamma, bn.variance, bn.a), np.float64)
        if not given.size or not np.allclose(given, epsilon, rtol=1e-3, atol=0):
            if given.size and np.allclose(given, epsilon + bn.variance, rtol=1e-3, atol=0):
                return "That is the variance plus epsilon."
            return "Start from factor = gamma / sqrt(variance + epsilon), and solve for epsilon."
    return None


@exercise("Keep such a comparison in your tests, and the next bad release fails there first.")
def repaired(answer: Any) -> str | None:
    if network(answer).by_name.keys().isdisjoint(converted(RELEASE).by_name):
        return "That is not the converter's network. Repair the converted file instead of folding the original again."
    verdict = compare(tiny(), answer, examples.samples()[0][:32]).verdict
    return None if verdict.same else f"{verdict.text} A comparison can hand you a repaired network."
