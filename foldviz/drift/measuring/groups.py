"""A tensor's error, with each channel or group of values on its own scale.

One figure for a whole tensor follows its largest values: boxes hide scores, and a mask hides the logits. Layouts
differ, so the slices along every axis are measured. A mask may lie anywhere, so all other values form one more slice.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from foldviz.drift.measuring.statistics import PIECE, are_labels, numbers
from foldviz.graph import Array
from foldviz.runtime.tolerances import SATURATED_STEP, WIPED_OUT, NumberType
from foldviz.text import listed

Axis = int | None  # None stands for the one slice of all the values that are not masked
MASK_SIZE = 100  # a mask's values are at least this large, and this many times larger than all other values
# Slices form a group of their own if they are GAP times smaller than the next larger ones, unless chance explains
# that: the m smallest of some random values have a gap g with odds of 1 to g**m.
GAP, GAP_ODDS = 8, 1e4
MANY_VALUES = 32  # per sample; a channel with fewer may be small by chance
DEAD_SIZE, DEAD_SHARE = 1e-6, 1e-5  # below both, float16 and int8 cannot hold a channel, and it carries nothing
TYPICAL = 0.1  # each slice's scale includes this share of a typical one, since its own may be near zero by chance


class Group(NamedTuple):
    """Some slices along one axis."""

    axis: Axis
    indices: Array
    error: float  # relative L2, on its own scale
    size: float  # the root mean square of its values that are not zero

    def __str__(self) -> str:
        if self.axis is None:
            return "the values beside the mask"
        first, last, count = self.indices.min(), self.indices.max(), len(self.indices)
        which = f"{first} to {last}" if 2 < count == last - first + 1 else listed(map(str, np.sort(self.indices)))
        return f"the values at {which} on axis {self.axis}"


class Slices(NamedTuple):
    """Sums for each index of one axis, over x, the original, and d, the converted tensor minus x."""

    xx: Array
    dd: Array
    nonzero: Array
    x: Array

    def merged(self, other: "Slices") -> "Slices":
        if len(self.xx) != len(other.xx):  # that axis varies in size
            return Slices(*(one.sum(keepdims=True) + two.sum() for one, two in zip(self, other, strict=True)))
        return Slices(*(one + two for one, two in zip(self, other, strict=True)))


@dataclass(frozen=True, eq=False)
class GroupErrors:
    """Empty where the tensors hold labels, differ in shape or are not finite, which the error of the whole shows."""

    axes: Mapping[Axis, Slices] = field(default_factory=dict)
    values: int = 0
    samples: int = 0
    probabilities: bool = False  # whether values up to 1 come from a sigmoid or softmax, and so share one scale
    resolution: float = 0.0  # an absolute error below this does not count
    batched: bool = False  # whether the first axis counts samples
    infinite: int = 0  # values that are -inf on both sides
    worst: float = 0.0  # the largest error of a slice, in any one batch

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, original: Any, converted: Any, samples: int, probabilities: bool, kind: NumberType) -> "GroupErrors":
        x, y = np.atleast_1d(numbers(original)), np.atleast_1d(numbers(converted))
        if x.shape != y.shape or not x.size or are_labels(original):
            return cls()
        infinite = (x == -np.inf) & (y == -np.inf) if x.min() == -np.inf else np.False_
        if infinite.any():
            x, y = np.where(infinite, 0, x), np.where(infinite, 0, y)
        peak = max(x.max(), -x.min())
        axes = _slices(x, y, np.float32 if 1e-12 < peak < 1e12 else np.float64)  # for squares that stay in range
        if not np.isfinite(axes[0]).all():
            return cls()
        kept = np.abs(x) < peak / GAP if peak >= MASK_SIZE else np.False_
        masked = kept.any() and 0 < np.abs(x[kept]).max() < peak / MASK_SIZE
        rest = _slices(x[kept], y[kept], np.float64)[0] if masked else axes[0]
        axes[None] = Slices(*(sums.sum(keepdims=True) for sums in rest))
        dead = min(DEAD_SIZE, DEAD_SHARE * math.sqrt(axes[None].xx[0] / x.size)) if kind.is_coarse else 0.0
        resolution = max(dead, 2 * SATURATED_STEP * probabilities)
        errors = cls(axes, x.size, samples, probabilities, resolution, len(x) == samples, int(infinite.sum()))
        return replace(errors, worst=max(float(errors.errors(axis).max()) for axis in axes))

    @classmethod
    def over(cls, batches: Iterable[tuple[Any, Any, int]], probabilities: bool, kind: NumberType) -> "GroupErrors":
        """`batches` holds both tensors and the number of samples."""
        return reduce(cls.__add__, (cls.of(*batch, probabilities, kind) for batch in batches))

    def __add__(self, other: "GroupErrors") -> "GroupErrors":
        if self.axes.keys() != other.axes.keys():
            return self if self.axes and self.worst >= other.worst else other
        return replace(
            self,
            axes={axis: slices.merged(other.axes[axis]) for axis, slices in self.axes.items()},
            values=self.values + other.values,
            samples=self.samples + other.samples,
            infinite=self.infinite + other.infinite,
            worst=max(self.worst, other.worst),
        )

    def errors(self, axis: Axis) -> Array:
        """Each slice's error, on its own scale. Where the whole original is zero, it is absolute."""
        xx, dd, *_ = self.axes[axis]
        count, groups = self.values / len(xx), self._by_size(axis)
        typical = math.sqrt(_median(xx[groups[0]]) / count) if groups else 1 / TYPICAL
        error = np.sqrt(dd / count) - self.resolution
        return np.asarray(np.maximum(error, 0) / (np.sqrt(xx / count) + TYPICAL * typical))

    def groups(self) -> Iterator[Group]:
        """The sets of slices that differ far in size."""
        for axis in self.axes:
            if axis != 0 or not self.batched:  # a faint sample is no other kind of value
                yield from (self.group(axis, indices) for indices in self._by_size(axis))

    def worst_channel(self, axis: int) -> Group | None:
        """Among those with a scale of their own: not one that is nearly dead behind a Relu, or an absent class."""
        if axis not in self.axes:
            return None
        xx, dd, nonzero, _ = self.axes[axis]
        count = self.values / len(xx)
        informative = (nonzero >= max(count / 2, MANY_VALUES * self.samples)) & (xx > count * self.probabilities)
        channels = np.flatnonzero(informative & (dd > count * self.resolution**2))
        return self.group(axis, channels[[np.argmax(dd[channels] / xx[channels])]]) if channels.size else None

    def collapsed(self, channel_axis: int, kind: NumberType) -> Iterator[Group]:
        """The groups whose error is past what any use of this number type can accept."""
        yield from (group for group in self.groups() if group.error > kind.collapse_limit)
        if (channel := self.worst_channel(channel_axis)) and channel.error > WIPED_OUT:
            yield channel

    def group(self, axis: Axis, indices: Array) -> Group:
        xx, dd, nonzero, _ = (float(sums[indices].sum()) for sums in self.axes[axis])
        count = self.values * len(indices) / len(self.axes[axis].xx)
        faint = math.sqrt(dd / count) <= self.resolution
        error = 0.0 if faint else math.sqrt(dd / xx) if xx else math.inf
        return Group(axis, indices, error, math.sqrt(xx / (nonzero or 1)))

    def _by_size(self, axis: Axis) -> list[Array]:
        """The slices that are not all zeros, in groups that a gap in size separates, the smallest first."""
        xx, _, nonzero, x = self.axes[axis]
        indices = np.flatnonzero(xx)
        indices = indices[np.argsort(xx[indices] / nonzero[indices])]
        sizes = np.sqrt(xx[indices] / nonzero[indices])
        spreads = np.sqrt(np.maximum(sizes**2 - (x[indices] / nonzero[indices]) ** 2, 0))
        # A logit may stay near zero for every sample by chance, but it then varies as much as the others do.
        samples = np.where(GAP * spreads[:-1] < spreads[1:], 1, self.samples)
        gaps, smaller = np.log(sizes[1:] / sizes[:-1]), np.cumsum(nonzero[indices])[:-1] / samples
        cuts = (gaps >= math.log(GAP)) & (gaps * smaller >= math.log(GAP_ODDS))
        if self.probabilities:
            cuts = np.where(sizes[:-1] > 1, cuts, sizes[1:] > 1)
        return np.split(indices, np.flatnonzero(cuts) + 1) if indices.size else []


def _median(values: Array) -> float:
    """`np.median` imports masked arrays, and takes ten times as long on short ones."""
    ordered = np.sort(values)
    return float(ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2


def _slices(x: Array, y: Array, narrowest: DTypeLike) -> dict[Axis, Slices]:
    """One pass gives the sums of each row and each column of the last axis, and the other axes follow from those."""
    shape, dtype = x.shape, np.result_type(x, y, narrowest)
    x, y = x.reshape(-1, shape[-1]), y.reshape(-1, shape[-1])
    rows, columns = np.empty((4, len(x))), np.zeros((4, shape[-1]))
    step = max(1, PIECE // shape[-1])
    for start in range(0, len(x), step):
        own = x[start : start + step].astype(dtype, copy=False)
        terms = np.square(own), np.square(y[start : start + step] - own), (own != 0).astype(dtype), own
        for index, term in enumerate(terms):
            rows[index, start : start + step] = term @ np.ones(shape[-1], dtype)
            columns[index] += np.ones(len(term), dtype) @ term
    rows, last = rows.reshape(4, *shape[:-1]), len(shape) - 1
    others = {axis: rows.sum(tuple({*range(1, last + 1)} - {axis + 1})) for axis in range(last)}
    return {axis: Slices(*sums) for axis, sums in (others | {last: columns}).items()}
