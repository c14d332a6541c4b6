"""Parallel branches as Convs of one input, and the one Conv that equals their sum."""

import math
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from foldviz.graph import Array, Node, Tensor


class Window(NamedTuple):
    """Along one axis, output i reads the inputs at `i * stride + tap`, and zeros beyond the border."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0  # the padding
    after: int = 0

    @property
    def taps(self) -> range:
        return range(-self.before, self.size * self.dilation - self.before, self.dilation)

    @property
    def growth(self) -> int:
        """How much longer the result would be than the input, at a stride of 1."""
        return self.after - self.taps[-1]

    def outputs(self, inputs: int) -> int:
        return (inputs - 1 + self.growth) // self.stride + 1

    def covering(self, other: "Window") -> "Window":
        """The smallest window that has the taps of both, and as many outputs as this one."""
        taps = {*self.taps, *other.taps}
        first, last = min(taps), max(taps)
        dilation = math.gcd(*(tap - first for tap in taps)) or 1
        return Window((last - first) // dilation + 1, self.stride, dilation, -first, self.growth + last)

    def place_of(self, inner: "Window") -> slice:
        """Which of its taps are those of a window that it covers."""
        first, last = self.taps.index(inner.taps[0]), self.taps.index(inner.taps[-1])
        return slice(first, last + 1, max(inner.dilation // self.dilation, 1))


class Branch(Struct, frozen=True, eq=False):
    """A branch with its maps folded in. An identity is a depthwise Conv with one tap."""

    conv: Node | None  # None for an identity
    weight: Tensor
    bias: Array
    groups: int
    windows: tuple[Window, ...]

    @property
    def outputs(self) -> int:
        return self.weight.shape[0]

    @property
    def inputs(self) -> int:
        return self.weight.shape[1] * self.groups

    @property
    def title(self) -> str:
        return self.conv.title if self.conv else "the identity"


class Merged(Struct, frozen=True, eq=False, dict=True):
    """The sum of branches that have the same strides and outputs. The first is the Conv that stays."""

    branches: Sequence[Branch]

    @cached_property
    def groups(self) -> int:
        return math.gcd(*(branch.groups for branch in self.branches))

    @cached_property
    def windows(self) -> tuple[Window, ...]:
        along_axes = zip(*(branch.windows for branch in self.branches), strict=True)
        return tuple(reduce(Window.covering, windows) for windows in along_axes)

    @property
    def shape(self) -> tuple[int, ...]:
        first = self.branches[0]
        return (first.outputs, first.inputs // self.groups, *(window.size for window in self.windows))

    @property
    def extra_weights(self) -> int:
        """How many more weights it has than its branches. Each costs one multiply-add per position."""
        return math.prod(self.shape) - sum(branch.weight.size for branch in self.branches)

    def bias(self) -> Array:
        return reduce(np.add, (branch.bias for branch in self.branches))

    def weight(self) -> Array:
        total = np.zeros(self.shape)
        for branch in self.branches:
            taps, values = total[:, :, *self.taps_of(branch)], branch.weight.exact()
            if branch.groups == self.groups:
                taps += values
            else:
                taps[np.arange(branch.outputs)[:, None], self.columns_of(branch)] += values
        return total

    def taps_of(self, branch: Branch) -> tuple[slice, ...]:
        return tuple(map(Window.place_of, self.windows, branch.windows))

    def columns_of(self, branch: Branch) -> Array:
        """For each of a branch's filters, where its input channels lie in the merged filter."""
        width, group = branch.weight.shape[1], np.arange(branch.outputs) // (branch.outputs // branch.groups)
        return np.asarray((group[:, None] * width + np.arange(width)) % self.shape[1])
