"""Error statistics: two tensors reduced to a few sums per channel. They merge, so memory stays constant."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from foldviz.graph import Array

PIECE = 2**16  # elements that stay in the processor's cache through all the passes over them


@dataclass(frozen=True, eq=False)
class ErrorStatistics:
    """Over x, the original, and d, the converted tensor minus x. A NaN or an infinity makes the error infinite."""

    xx: Array
    xd: Array
    dd: Array
    largest: Array  # of |d|

    @classmethod
    def of(cls, original: Any, converted: Any, axis: int | None = 1) -> "ErrorStatistics":
        if are_labels(original) and original.shape == np.shape(converted):  # right or wrong, and never nearly right
            original, converted = np.ones(original.shape, np.float32), np.asarray(original == converted, np.float32)
        x, y = numbers(original), numbers(converted)
        if axis is None or not 0 <= axis < x.ndim or not x.size:
            shape = (1, 1, x.size)
        else:
            shape = (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))
        if x.shape != y.shape or _structure(original) != _structure(converted):
            return cls(np.ones(shape[1]), np.zeros(shape[1]), np.full(shape[1], np.inf), np.full(shape[1], np.inf))
        x, y = x.reshape(shape), y.reshape(shape)
        with np.errstate(all="ignore"):
            sums = _reduce(x, y)
            if not np.isfinite(sums).all():  # squares may have overflowed; and -inf in both is a mask, not a fault
                masked = (x == -np.inf) & (y == -np.inf)
                sums = _reduce(np.where(masked, np.float64(0), x), np.where(masked, np.float64(0), y))
                sums[:, ~np.isfinite(sums).all(axis=0)] = np.array([[1], [0], [np.inf], [np.inf]])
        return cls(*sums)

    def __add__(self, other: "ErrorStatistics") -> "ErrorStatistics":
        if len(self) != len(other):  # that axis varies in size, so it holds no channels
            return self.total() + other.total()
        largest = np.maximum(self.largest, other.largest)
        return ErrorStatistics(self.xx + other.xx, self.xd + other.xd, self.dd + other.dd, largest)

    def __len__(self) -> int:
        return len(self.xx)

    def total(self) -> "ErrorStatistics":
        """All channels as one."""
        xx, xd, dd = (sums.sum(keepdims=True) for sums in (self.xx, self.xd, self.dd))
        return ErrorStatistics(xx, xd, dd, self.largest.max(keepdims=True))

    @property
    def error(self) -> Array:
        """The relative L2 error. Where the original is all zeros, it is relative to the average channel."""
        return np.asarray(np.sqrt(self.dd / np.where(self.xx > 0, self.xx, self.xx.mean() or 1)))

    @property
    def overall(self) -> float:
        """The relative L2 error of the whole tensor."""
        return math.sqrt(self.dd.sum() / (self.xx.sum() or 1))

    @property
    def cosine(self) -> Array:
        with np.errstate(all="ignore"):
            cosine = (self.xx + self.xd) / np.sqrt(self.xx * (self.xx + 2 * self.xd + self.dd))
        return np.where(self.dd == 0, 1.0, np.clip(np.nan_to_num(cosine), -1, 1))

    @property
    def sqnr(self) -> Array:
        """In decibels; infinite where the tensors are equal."""
        with np.errstate(divide="ignore"):
            return np.asarray(-20 * np.log10(self.error))


def error_statistics(originals: Sequence[Any], converted: Sequence[Any], axis: int | None = None) -> ErrorStatistics:
    """The sums over several batches."""
    batches = (ErrorStatistics.of(x, y, axis) for x, y in zip(originals, converted, strict=True))
    return reduce(ErrorStatistics.__add__, batches)


def relative_error(original: Any, converted: Any) -> float:
    return ErrorStatistics.of(original, converted, None).overall


def numbers(value: Any) -> Array:
    """Any result of a network as float32 or float64. Sequences are laid end to end, and texts become their bytes."""
    if isinstance(value, list | dict):
        items = value.values() if isinstance(value, dict) else value
        return np.concatenate([np.empty(0), *(numbers(item).ravel() for item in items)])
    array = np.asarray(() if value is None else value)
    if array.dtype.kind in "OSU":
        array = np.frombuffer("\0".join(map(str, array.flat)).encode(), np.uint8)
    return array if array.dtype == np.float32 else np.asarray(array, np.float32 if array.itemsize < 4 else np.float64)


def are_labels(value: Any) -> bool:
    """Indices, ids, flags and texts. Their error is the square root of the share that differs."""
    kind = value.dtype.kind if isinstance(value, np.ndarray) else "f"
    return kind in "bOSU" or (kind in "iu" and value.itemsize > 2)


def is_finite(value: Any) -> bool:
    """Whether it is free of NaN and of infinity, but for the -inf that masks use."""
    return bool(numbers(value).max(initial=0) < np.inf)


def _structure(value: Any) -> object:
    """What `numbers` leaves out of a sequence or a map."""
    if isinstance(value, list):
        return [_structure(item) or np.shape(item) for item in value]
    return list(value) if isinstance(value, dict) else None


def _reduce(x: Array, y: Array) -> Array:
    outer, channels, inner = x.shape
    if outer > 1 and inner < 32:  # make the rows long
        x, y = (np.ascontiguousarray(array.transpose(1, 0, 2)).reshape(1, channels, -1) for array in (x, y))
        outer, channels, inner = x.shape
    x, y = x.reshape(outer * channels, inner), y.reshape(outer * channels, inner)
    sums = np.zeros((4, len(x)))
    step = max(1, PIECE // max(inner, 1))
    for start in range(0, len(x), step):
        rows = slice(start, start + step)
        own = x[rows]
        difference = y[rows] - own
        sums[0, rows] = np.vecdot(own, own)
        sums[1, rows] = np.vecdot(own, difference)
        sums[2, rows] = np.vecdot(difference, difference)
        if inner:  # on short rows, this is twice as fast as max(axis=1)
            flat = np.abs(difference, out=difference).ravel()
            sums[3, rows] = np.maximum.reduceat(flat, np.arange(0, flat.size, inner))
    stacked = sums.reshape(4, outer, channels)
    return np.concatenate([stacked[:3].sum(axis=1), stacked[3:].max(axis=1)])
