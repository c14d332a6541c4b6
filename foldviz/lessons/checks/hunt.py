"""The exercises of the regression hunt."""

from typing import Any

import numpy as np

from foldviz import examples
from foldviz.api.comparison import compare
from foldviz.lessons.checks.trained import norm, tiny
from foldviz.lessons.converter import BUGS, converted
from foldviz.lessons.exercises import arrays, close, exercise, layer_name, network
from foldviz.mistakes import plant
from foldviz.text import suggestion

RELEASE = 2
CHANGE_WEIGHTS = ("wrong-epsilon", "variance-without-sqrt", "wrong-scale-axis", "kernel-transposed")
CHOICES = (*CHANGE_WEIGHTS, "conv-bias-dropped", "mean-not-subtracted")


@exercise("The error starts there, and every later layer inherits it.")
def faulty_layer(answer: Any) -> str | None:
    name, (cause, faulty) = layer_name(answer, tiny()), BUGS[RELEASE]
    if name in (faulty, tiny().producers[tiny().node(faulty).inputs[0]].name):  # the converter made one layer of both
        return None
    (tensor,), images = tiny().node(name).outputs, examples.samples()[0][:8]
    right, wrong = (each.run(images, [tensor])[tensor] for each in (tiny(), plant(tiny(), cause, faulty)))
    if close(wrong, right):
        return f"The results of {name} are still right. Look later."
    return f"{name} gives wrong results, but only because its input is wrong. Look earlier."


@exercise("The weights are right, and the layer had no bias to drop. That leaves the mean.")
def cause(answer: Any) -> str | None:
    name = str(getattr(answer, "cause", answer)).strip()
    if name == BUGS[RELEASE][0]:
        return None
    if name == "conv-bias-dropped":
        return "Close: only the bias is wrong. But does this convolution have a bias in the original?"
    if name in CHANGE_WEIGHTS:
        return "Look at plot_weight_error and plot_bias for this layer. Would that mistake leave the weights right?"
    return f"The answer is one of the six ids above, in quotes.{suggestion(name, CHOICES)}"


@exercise("A converted file gives away the epsilon that it was folded with.")
def fitted_epsilon(function: Any) -> str | None:
    for epsilon in (1e-3, 2e-5):
        bn = norm("block3.expand.bn")._replace(epsilon=epsilon)
        (given,) = arrays(function(bn.gamma, bn.variance, bn.a), epsilon=bn.a.shape)
        if not np.allclose(given, epsilon, rtol=1e-3, atol=0):
            if np.allclose(given, epsilon + bn.variance, rtol=1e-3, atol=0):
                return "That is the variance plus epsilon."
            return "Start from factor = gamma / sqrt(variance + epsilon), and solve for epsilon."
    return None


@exercise("Keep such a comparison in your tests, and the next bad release fails there first.")
def repaired(answer: Any) -> str | None:
    answer = network(answer)
    if answer.by_name.keys().isdisjoint(converted(RELEASE).by_name):
        return "That is not the converter's network. Repair the converted file instead of folding the original again."
    if (release := answer.header.producer_version) in map(str, BUGS) and release != str(RELEASE):
        return f"That comes from release {release}. Repair release {RELEASE}."
    verdict = compare(tiny(), answer, examples.samples()[0][:32]).verdict
    return None if verdict.same else f"{verdict.text} A comparison can hand you a repaired network."
