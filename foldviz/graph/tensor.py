"""Constant tensors. A folded one stays a reference to the stored values plus float64 factors until it is needed."""

import math
import mmap
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, reduce
from itertools import accumulate
from types import EllipsisType
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from foldviz.limits import MAX_ELEMENTS, require_within

Array = NDArray[Any]
PIECE_ELEMENTS = 2**16  # so many values stay in the processor's cache, and reuse memory that is mapped already
ALIGNMENT = 64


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
        self.stored = np.asarray(stored)
        if self.stored.flags.writeable:
            self.stored = self.stored.view()
            self.stored.setflags(write=False)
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
        if self.factors:
            values *= reduce(np.multiply, self.factors)
        return values

    def row(self, index: int) -> Array:
        """`exact()[index]`, without computing the other rows."""
        factors = (factor[index if len(factor) > 1 else 0] for factor in self.factors)
        return np.asarray(reduce(np.multiply, factors, self.stored[index].astype(np.float64)))

    def array(self) -> Array:
        """The values as a runtime or a file gets them."""
        if not self.factors:
            return self.stored.astype(self.dtype, copy=False)
        return self._rounded_into(np.empty(self.shape, self.dtype))

    def _rounded_into(self, rounded: Array) -> Array:
        for rows, part in self._parts():
            # The product is taken in float64, a few values at a time, and rounded as it is stored.
            np.multiply(part.stored, reduce(np.multiply, part.factors), rounded[rows], dtype=float, casting="unsafe")
        return rounded

    def pieces(self) -> Iterator[Array]:
        """`array()` as contiguous runs of rows, for writing without a second copy in memory."""
        return (np.ascontiguousarray(part.array()) for _, part in self._parts())

    def _parts(self) -> Iterator[tuple[slice | EllipsisType, "Tensor"]]:
        if self.size <= PIECE_ELEMENTS:
            yield ..., self
            return
        step = max(1, PIECE_ELEMENTS * self.shape[0] // self.size)
        for start in range(0, self.shape[0], step):
            rows = slice(start, start + step)
            factors = tuple(factor[rows] if len(factor) > 1 else factor for factor in self.factors)
            yield rows, Tensor(self.stored[rows], self.dtype, factors)

    def bound(self) -> float:
        """A number that no value's magnitude exceeds, from one quick pass. It is not finite if a value is not."""
        stored = self.stored if self.stored.itemsize > 2 else self.stored.astype(np.float32)
        return math.prod([math.sqrt(np.vdot(array, array)) for array in (stored, *self.factors)])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dtype}, {self.shape})"


def buffers(lengths: Sequence[int]) -> list[Array]:
    """Empty arrays of so many bytes each, in one block of ordinary pages.

    NumPy would ask for huge pages. Those fill three times as fast on a machine that has them at hand, but up to four
    times as slowly in a virtual machine that hands its free memory back to the host.
    """
    starts = [0, *accumulate(length + -length % ALIGNMENT for length in lengths)]
    try:
        whole = np.frombuffer(mmap.mmap(-1, max(starts.pop(), 1), access=mmap.ACCESS_COPY), np.uint8)
    except OSError as error:
        raise MemoryError from error
    return [whole[start : start + length] for start, length in zip(starts, lengths, strict=True)]


def multiplied_out(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The weights with their factors applied, for a caller that needs the values often. It takes a second copy."""
    folded = {name: tensor for name, tensor in weights.items() if tensor.factors}
    result = dict(weights)
    for (name, tensor), buffer in zip(folded.items(), buffers([t.nbytes for t in folded.values()]), strict=True):
        result[name] = Tensor(tensor._rounded_into(buffer.view(tensor.dtype).reshape(tensor.shape)))
    return result


class Placeholder(Tensor):
    """A weight that a definition declares but no file supplies.

    Its stand-in values take no memory, and are positive and uneven, so that matching treats it as any trained weight.
    """

    __slots__ = ()

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> None:
        size = math.prod(shape)
        require_within("The size of a declared weight", size, MAX_ELEMENTS)
        if size <= 2**14 and size == max(shape, default=1):
            super().__init__((0.4 + np.arange(size) * (0.2 / max(size, 1))).astype(dtype).reshape(shape))
        else:
            super().__init__(np.broadcast_to(np.array(0.5, dtype), shape))

    def scaled(self, factor: Array) -> Tensor:
        return self

    def bound(self) -> float:
        return 1.0
