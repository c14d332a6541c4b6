"""Constant tensors. A folded one stays a reference to the stored values plus float64 factors until it is needed."""

import math
from collections.abc import Iterator
from functools import cache
from types import EllipsisType
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from foldviz.limits import MAX_ELEMENTS, require_within

Array = NDArray[Any]
CACHED_ELEMENTS = 2**16  # so many float64 values stay in the processor's cache
PIECE_ELEMENTS = 2**19


def is_float(dtype: np.dtype[Any] | None) -> bool:
    return dtype is not None and (dtype.kind == "f" or dtype.name == "bfloat16")


class FloatRange(NamedTuple):
    epsilon: float
    largest: float


@cache
def float_range(dtype: np.dtype[Any]) -> FloatRange:
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    return FloatRange(float(info.eps), float(info.max))


class Tensor:
    """The values `stored * factors`, rounded once to `dtype`. Never changes."""

    __slots__ = ("dtype", "factors", "stored")

    def __init__(self, stored: Array, dtype: DTypeLike | None = None, factors: tuple[Array, ...] = ()) -> None:
        self.stored = np.asarray(stored).view()
        self.stored.flags.writeable = False
        self.dtype = self.stored.dtype if dtype is None else np.dtype(dtype)
        self.factors = factors

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape

    @property
    def size(self) -> int:
        return self.stored.size

    @property
    def nbytes(self) -> int:
        return self.stored.size * self.dtype.itemsize

    def scaled(self, factor: Array) -> "Tensor":
        """This tensor times a factor of the same rank that broadcasts to it. Costs no copy."""
        if self.factors and self.factors[-1].shape == factor.shape:
            return Tensor(self.stored, self.dtype, (*self.factors[:-1], self.factors[-1] * factor))
        return Tensor(self.stored, self.dtype, (*self.factors, factor))

    def exact(self) -> Array:
        """The values in float64, before rounding."""
        values = self.stored.astype(np.float64)
        for factor in self.factors:
            values *= factor
        return values

    def array(self) -> Array:
        """The values as a runtime or a file gets them."""
        if not self.factors:
            return self.stored.astype(self.dtype, copy=False)
        rounded = np.empty(self.shape, self.dtype)
        for rows, part in self._parts(CACHED_ELEMENTS):
            rounded[rows] = part.exact()
        return rounded

    def pieces(self) -> Iterator[Array]:
        """`array()` as contiguous runs of rows, for writing without a second copy in memory."""
        return (np.ascontiguousarray(part.array()) for _, part in self._parts(PIECE_ELEMENTS))

    def _parts(self, elements: int) -> Iterator[tuple[slice | EllipsisType, "Tensor"]]:
        if self.size <= elements:
            yield ..., self
            return
        step = max(1, elements * self.shape[0] // self.size)
        for start in range(0, self.shape[0], step):
            rows = slice(start, start + step)
            factors = tuple(factor[rows] if len(factor) > 1 else factor for factor in self.factors)
            yield rows, Tensor(self.stored[rows], self.dtype, factors)

    def bound(self) -> float:
        """A number that no value's magnitude exceeds, from one quick pass. It is not finite if a value is not."""
        flat = self.stored.reshape(-1)
        flat = flat if flat.dtype.itemsize > 2 else flat.astype(np.float32)
        return math.sqrt(np.vdot(flat, flat)) * math.prod(float(np.abs(factor).max()) for factor in self.factors)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dtype}, {self.shape})"


class Placeholder(Tensor):
    """A weight that a definition declares but no file supplies.

    Its stand-in values take no memory, and are positive and uneven, so that matching treats it as any trained weight.
    """

    __slots__ = ()

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> None:
        size = math.prod(shape)
        require_within("The size of a declared weight", size, MAX_ELEMENTS)
        few = size <= 2**14 and size == max(shape, default=1)
        values = np.linspace(0.4, 0.6, size).reshape(shape) if few else np.array(0.5)
        super().__init__(np.broadcast_to(values.astype(dtype), shape))

    def scaled(self, factor: Array) -> Tensor:
        return self

    def bound(self) -> float:
        return 1.0
