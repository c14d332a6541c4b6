"""The exercises of "Folding by hand"."""

from typing import Any

from foldviz.lessons.checks.trained import norm, weights
from foldviz.lessons.exercises import arrays, close, exercise


@exercise("The folded layer needs a bias, although the original had none.")
def new_bias(function: Any) -> str | None:
    bn = norm("block1.dw.bn")
    (bias,) = arrays(function(*bn), bias=bn.b.shape)
    if close(bias, bn.b):
        return None
    if close(bias, bn.beta):
        return "That is beta alone. What happened to the mean?"
    if close(bias, bn.beta - bn.mean):
        return "The mean is subtracted before the scaling, so it gets scaled too."
    if close(bias, bn.beta + bn.a * bn.mean):
        return "Check the sign of the mean."
    return "Work out what the BatchNorm gives for an input of zero. Epsilon goes under the root."


@exercise("With as many inputs as outputs, the wrong axis raises no error. Only the results show it.")
def transposed(function: Any) -> str | None:
    (weight,), a = weights("block2.a.conv"), norm("block2.a.bn").a
    (folded,) = arrays(function(weight, a), weight=weight.shape)
    if close(folded, weight * a[:, None, None]):
        return None
    if close(folded, weight * a[:, None, None, None]):
        return "That scales the input channels. Which axis holds the outputs here?"
    return "Multiply the weights of each output channel by that channel's a."


@exercise("This holds if every input gets the shift. Lesson 3 shows a layer where some do not.")
def forward(function: Any) -> str | None:
    (weight, bias), bn = weights("head.fc"), norm("final.bn")
    new_weight, new_bias = arrays(function(bn.a, bn.b, weight, bias), weight=weight.shape, bias=bias.shape)
    if not close(new_weight, weight * bn.a):
        return "The weight is wrong. Here a has one entry for each input, which is a column of the weight."
    if close(new_bias, bias + new_weight @ bn.b):
        return "The weight is right. But b is added after the scaling by a, so it meets the old weight."
    if not close(new_bias, bias + weight @ bn.b):
        return "The weight is right, and the bias is not. What do the two layers give for x = 0?"
    return None
