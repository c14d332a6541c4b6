"""Judging one output of an export, value by value, so that large values hide no small ones."""

import numpy as np

from foldviz.graph import Array
from foldviz.graph.tensor import float_range, is_float
from foldviz.runtime.tolerances import EXPORT_MARGIN, EXPORT_TOLERANCE, UNDERFLOW
from foldviz.text import counted


class Values:
    def __init__(self, name: str, actual: Array, expected: Array) -> None:
        self.name, self.actual, self.expected = name, actual.astype(np.float64), expected.astype(np.float64)
        self.error = self._distance(self.actual)
        self.allowed = np.zeros(())
        if is_float(expected.dtype):
            self.allowed = (
                max(EXPORT_TOLERANCE, float_range(expected.dtype).epsilon) * _scale(self.expected) + UNDERFLOW
            )

    @property
    def differ(self) -> bool:
        return bool((self.error > self.allowed).any())

    def allow_for(self, perturbed: Array) -> None:
        """`perturbed` is what the module gives with larger rounding errors."""
        if perturbed.shape == self.expected.shape:
            moved = self._distance(perturbed.astype(np.float64))
            moved = np.maximum(moved, _scale(moved))
            # A Relu's zero tells nothing of how large the value was that has been rounded.
            usual = np.sqrt(np.mean(np.square(np.nan_to_num(moved, posinf=0))))
            moved = np.where(self.expected == 0, np.maximum(moved, usual), moved)
            self.allowed = np.maximum(self.allowed, EXPORT_MARGIN * moved)

    def describe(self) -> str:
        wrong = np.asarray(self.error > self.allowed)
        worst = np.unravel_index(np.where(wrong, self.error, 0).argmax(), wrong.shape)
        return (
            f"the output {self.name!r} differs beyond rounding in {wrong.sum():,} of {counted(wrong.size, 'value')}: "
            f"at {list(map(int, worst))} it is {self.actual[worst]:.6g}, but {self.expected[worst]:.6g} in the module"
        )

    def _distance(self, values: Array) -> Array:
        """Where the module itself gives NaN, there is nothing to hold the export to."""
        with np.errstate(invalid="ignore"):
            distance = np.nan_to_num(np.abs(values - self.expected), nan=np.inf, posinf=np.inf)
        return np.where((values == self.expected) | np.isnan(self.expected), 0, distance)


def _scale(values: Array) -> Array:
    """Each value's own size or, if that is more, the mean size of the smallest channel or row that it lies in."""
    sizes = np.abs(np.nan_to_num(values, posinf=0, neginf=0))
    if not sizes.any():
        return np.asarray(sizes)
    least, small = np.percentile(sizes[sizes > 0], [0, 2])
    around = np.full(sizes.shape, np.inf)
    for axis in range(sizes.ndim):
        means = sizes.mean(tuple(other for other in range(sizes.ndim) if other != axis), keepdims=True)
        np.minimum(around, means, out=around, where=means > 0)
    around = np.minimum(np.nan_to_num(around, posinf=0), 1000 * small)  # a mask's huge values may lie in every row
    return np.asarray(np.maximum(sizes, around) + min(small, 100 * least))  # some values are near 0 by chance
