"""The exercises of "One BatchNorm in six frameworks"."""

from itertools import permutations
from typing import Any

import numpy as np

from foldviz.graph import Array
from foldviz.lessons.checks.trained import Norm, norm
from foldviz.lessons.exercises import arrays, close, exercise, in_any_form

LAYER = "block3.dw.bn"  # its variances are small enough for epsilon to show


@exercise("Some published Caffe models have a factor of 1, so a converter can ignore it for long without harm.")
def caffe(function: Any) -> str | None:
    bn = norm(LAYER)._replace(gamma=np.array(1), beta=np.array(0))
    for factor in (1.0, 999.982):
        sums = bn.mean * factor, bn.variance * factor
        answer = in_any_form(function, *((*sums, f, bn.epsilon) for f in (factor, np.array([factor]))))
        a, b = arrays(answer, a=bn.a.shape, b=bn.a.shape)
        if close(a, bn.a) and close(b, bn.b):
            continue
        if factor != 1:
            return "That is right for a factor of 1 only. Both blobs carry the factor; epsilon does not."
        return f"Your {'b' if close(a, bn.a) else 'a'} is wrong. With no Scale layer, gamma is 1 and beta is 0."
    return None


@exercise("Nothing in the file says which Darknet trained the model. You have to know.")
def darknet(function: Any) -> str | None:
    bn = norm(LAYER)
    parts = bn.beta, bn.gamma, bn.mean, bn.variance
    (a,) = arrays(function(np.concatenate(parts)), a=bn.a.shape)

    def factor(gamma: Array, variance: Array) -> Array:
        return np.asarray(gamma / (np.sqrt(variance) + 1e-6))

    if close(a, factor(bn.gamma, bn.variance)):
        return None
    if any(close(a, bn._replace(epsilon=epsilon).a) for epsilon in (1e-5, 1e-6)):
        return "The order is right, but the original Darknet does not put epsilon under the root."
    if close(a, bn._replace(epsilon=0).a):
        return "The order is right, but the divisor lacks the original Darknet's epsilon."
    if any(close(a, factor(*pair)) for pair in permutations(parts, 2)):
        return "The formula is right, but you took a wrong quarter of the floats. The table at the top has their order."
    return "Split the floats into four equal parts. The table at the top has their order and the divisor."


@exercise("Epsilon is now part of the scale, so TensorRT never sees it.")
def paddle_to_tensorrt(function: Any) -> str | None:
    bn = norm(LAYER)
    answer = function([bn.mean.copy(), bn.variance.copy(), bn.gamma.copy(), bn.beta.copy()], bn.epsilon)
    shift, scale, power = arrays(answer, shift=bn.a.shape, scale=bn.a.shape, power=bn.a.shape)
    if close(shift, bn.a) and close(scale, bn.b):
        return "Shift and scale have changed places. TensorRT takes the shift first."
    if not close(scale, bn.a):
        if close(scale, Norm(bn.mean, bn.variance, bn.gamma, bn.beta, bn.epsilon).a):
            return "Your scale is wrong. Paddle 3 does not list its operands in ONNX's order."
        return "Your scale is wrong. It is the second array, and it is a. The table at the top has the operands' order."
    if not close(shift, bn.b):
        return "Your scale is right, and your shift is not. The layer multiplies first and adds afterwards."
    return None if close(power, 1) else "The power must leave each value as it is."
