"""Maps `scale * x + shift` in float64: how they compose, and how they follow a tensor's elements when these move."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from foldviz.graph.port import Shape
from foldviz.graph.tensor import Array

MAX_ELEMENTS = 2**22


class Affine:
    """`scale * x + shift`.

    Both arrays have one shape, which lines up with the tensor's *leading* axes and has 1 wherever the map does not
    vary. A BatchNorm's is (1, C) at any rank, and a scalar's is ().
    """

    __slots__ = ("scale", "shift")

    def __init__(self, scale: ArrayLike = 1.0, shift: ArrayLike = 0.0) -> None:
        a, b = np.asarray(scale, np.float64), np.asarray(shift, np.float64)
        if a.shape != b.shape:
            shape = np.broadcast(a, b).shape
            a, b = np.full(shape, a), np.full(shape, b)
        while a.ndim and a.shape[-1] == 1:
            a, b = a[..., 0], b[..., 0]
        self.scale, self.shift = a, b

    @classmethod
    def batchnorm(cls, gamma: Array, beta: Array, mean: Array, variance: Array, epsilon: float) -> "Affine":
        """gamma * (x - mean) / sqrt(variance + epsilon) + beta, along axis 1."""
        scale = gamma / np.sqrt(variance + epsilon)
        return cls(scale[None], (beta - mean * scale)[None])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.scale.shape

    @property
    def axes(self) -> set[int]:
        """The axes along which it varies."""
        return {axis for axis, size in enumerate(self.shape) if size != 1}

    @property
    def shifts(self) -> bool:
        return bool(np.count_nonzero(self.shift))

    @property
    def scales(self) -> bool:
        return self.scale.item(0) != 1 or bool(np.count_nonzero(self.scale != 1))

    def at_rank(self, rank: int) -> tuple[Array, Array]:
        """Both arrays, ready to broadcast against a tensor of this rank."""
        shape = self.shape + (1,) * (rank - len(self.shape))
        return self.scale.reshape(shape), self.shift.reshape(shape)

    def along(self, axis: int, size: int) -> tuple[Array, Array] | None:
        """Both arrays as vectors over `axis`, or None if the map varies along another."""
        if not self.shape:
            return np.full(size, self.scale), np.full(size, self.shift)
        if self.shape != (1,) * axis + (size,):
            return None
        return self.scale.reshape(size), self.shift.reshape(size)

    def then(self, other: "Affine") -> "Affine":
        rank = max(len(self.shape), len(other.shape))
        (a, b), (c, d) = self.at_rank(rank), other.at_rank(rank)
        return Affine(c * a, c * b + d)

    def equals(self, other: "Affine") -> bool:
        """Up to the rounding of float64."""
        if self is other:
            return True
        rank = max(len(self.shape), len(other.shape))
        pairs = zip(self.at_rank(rank), other.at_rank(rank), strict=True)
        return all(np.allclose(these, those, rtol=1e-14, atol=0) for these, those in pairs)

    def moved(self, rank: int, move: Callable[[Array], Array]) -> "Affine":
        """The map after `move` has rearranged the elements of a tensor of this rank."""
        return Affine(*map(move, self.at_rank(rank)))

    def compact(self) -> "Affine":
        """The same map, with size 1 along every axis where its values all agree."""
        a, b = self.scale, self.shift
        for axis in self.axes:
            first_a, first_b = a.take([0], axis), b.take([0], axis)
            if (a == first_a).all() and (b == first_b).all():
                a, b = first_a, first_b
        return Affine(a, b)

    def selected(self, axis: int, index: Array) -> "Affine":
        """The map on the part of a tensor at `index` along `axis`."""
        return self.moved(0, lambda array: array.take(index, axis)) if axis in self.axes else self

    def embedded(self, axis: int, index: Array, size: int) -> "Affine":
        """The map on a whole tensor that is this one at `index` along `axis`, and the identity elsewhere."""
        a, b = self.at_rank(axis + 1)
        shape = (*a.shape[:axis], size, *a.shape[axis + 1 :])
        scale, shift = np.ones(shape), np.zeros(shape)
        scale.swapaxes(0, axis)[index], shift.swapaxes(0, axis)[index] = a.swapaxes(0, axis), b.swapaxes(0, axis)
        return Affine(scale, shift)

    def reshaped(self, old: Shape, new: Shape) -> "Affine | None":
        """The map on the same elements in another shape, or None if the known sizes do not tell."""
        if not (axes := self.axes):
            return self
        first, last = min(axes), max(axes) + 1
        # Find a run of known sizes around those axes that becomes a run of the new shape.
        runs = [(start, stop) for start in range(first + 1) for stop in range(last, len(old) + 1)]
        for start, stop in sorted(runs, key=lambda run: run[1] - run[0]):
            sizes = _known(old[start:stop])
            if sizes and 0 < math.prod(sizes) <= MAX_ELEMENTS and (target := _counterpart(old, start, stop, new)):
                a, b = (np.broadcast_to(x, (1,) * start + sizes).reshape(target) for x in self.at_rank(stop))
                return Affine(a, b).compact()
        return None


def _known(sizes: Sequence[int | str | None]) -> tuple[int, ...] | None:
    known = tuple(size for size in sizes if isinstance(size, int))
    return known if len(known) == len(sizes) else None


def _same_product(these: Shape, those: Shape) -> bool:
    def product(sizes: Shape) -> tuple[int, list[str]]:
        return math.prod(s for s in sizes if isinstance(s, int)), sorted(s for s in sizes if isinstance(s, str))

    return None not in these + those and product(these) == product(those)


def _counterpart(old: Shape, start: int, stop: int, new: Shape) -> tuple[int, ...] | None:
    """The run of `new` that holds the same elements as `old[start:stop]`, led by a 1 for each axis ahead of it."""
    for begin in range(len(new)):
        for end in range(begin + 1, len(new) + 1):
            # Both shapes hold the same number of elements, so where one side agrees, the other does too.
            placed = _same_product(old[:start], new[:begin]) or _same_product(old[stop:], new[end:])
            if placed and _same_product(old[start:stop], new[begin:end]) and (sizes := _known(new[begin:end])):
                return (1,) * begin + sizes
    return None
