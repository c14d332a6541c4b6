"""The embedded example's numbers, on which the answers are tried."""

from functools import cache
from typing import NamedTuple

import numpy as np

from foldviz import examples
from foldviz.graph import Array

tiny = cache(examples.tiny)


class Norm(NamedTuple):
    gamma: Array
    beta: Array
    mean: Array
    variance: Array
    epsilon: float

    @property
    def a(self) -> Array:
        return np.asarray(self.gamma / np.sqrt(self.variance + self.epsilon))

    @property
    def b(self) -> Array:
        return np.asarray(self.beta - self.a * self.mean)


def weights(layer: str) -> list[Array]:
    return [tiny().weights[name].exact() for name in tiny().node(layer).inputs[1:]]


def norm(layer: str) -> Norm:
    gamma, beta, mean, variance = weights(layer)
    return Norm(gamma, beta, mean, variance, tiny().node(layer).attrs["epsilon"])
