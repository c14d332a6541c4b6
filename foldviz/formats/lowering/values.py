"""The operands of lowered layers: values with their layout, constants and weights."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from msgspec import Struct, field
from numpy.typing import ArrayLike, DTypeLike

from foldviz.graph import Array, Placeholder, Tensor


class Value(Struct, frozen=True, eq=False):
    """A tensor of the builder, or a constant that becomes a weight of this name once a node reads it."""

    name: str
    constant: Tensor | None = None
    moved: bool = False  # the source has it channels-last, and the builder's tensor is channels-first
    _views: dict[tuple[int, ...], "Value"] = field(default_factory=dict)

    def reshaped(self, shape: Sequence[int]) -> "Value":
        """This constant in another shape. Layers that ask for the same shape share one weight."""
        assert self.constant is not None
        view = reshaped(self.constant, shape)
        return self if view is self.constant else self._views.setdefault(view.shape, Value(self.name, view))


def floats(values: ArrayLike) -> Array:
    return np.asarray(values, np.float32)


def integers(values: ArrayLike) -> Array:
    return np.asarray(values, np.int64)


@lru_cache(maxsize=512)
def placeholder(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Placeholder:
    return Placeholder(shape, dtype)


def rearranged(weight: Tensor, view: Array) -> Tensor:
    """A weight for a view of the values of `weight`. It is a placeholder if `weight` is one."""
    return placeholder(view.shape, view.dtype) if isinstance(weight, Placeholder) else Tensor(view)


def reshaped(weight: Tensor, shape: Sequence[int]) -> Tensor:
    view = weight.stored if weight.shape == shape else weight.array().reshape(shape)
    return weight if view.shape == weight.shape else rearranged(weight, view)
