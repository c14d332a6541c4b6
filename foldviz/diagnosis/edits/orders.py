"""Whether one array holds another's values in another order, and which order that is."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, islice, permutations
from typing import NamedTuple

import numpy as np

from foldviz.graph import Array
from foldviz.text import listed

MOST_AXES = 5  # other orders of the axes are tried up to this rank
MOST_SLICES = 8192  # along an axis whose order is searched for
SAMPLED = 64  # so many values of each slice identify it


class Order(NamedTuple):
    text: str  # what was done to the values
    axis: int | None = None  # along which the slices moved
    slices: Array | None = None  # for each place, the slice that it holds


def order_of(x: Array, y: Array, tolerance: float, axes: Sequence[str] = (), moved: bool = False) -> Order | None:
    """`tolerance` is the relative error that rounding may cause, and `axes` has the axes' names.

    With `moved`, it is known that the two were made from the same values.
    """
    if x.size != y.size or x.size < 2:
        return None
    x, y = (np.nan_to_num(np.asarray(array, np.float32)) for array in (x, y))
    limit, names = tolerance * np.linalg.norm(x), list(axes) or [f"axis {axis}" for axis in range(x.ndim)]
    if x.shape == y.shape and np.linalg.norm(x - y) <= 3 * limit:
        return None
    if np.linalg.norm(np.sort(x, None) - np.sort(y, None)) > limit:
        return None
    for order, values in _orders(x, y, names):
        if np.linalg.norm(values.ravel() - y.ravel()) <= limit:
            return order
    # Two draws from one distribution have nearly the same sorted values too.
    return Order("in another order") if moved or tolerance < 0.1 / math.sqrt(x.size) else None


def _orders(x: Array, y: Array, names: list[str]) -> Iterator[tuple[Order, Array]]:
    long = [axis for axis, size in enumerate(x.shape) if size > 1]
    orders = list(islice(permutations(range(x.ndim)), 1, None)) if x.ndim <= MOST_AXES else []
    orders.sort(key=lambda order: sum(axis != place for place, axis in enumerate(order)))
    for order in (order for order in orders if x.transpose(order).shape == y.shape):
        yield Order(f"transposed: {_axes_text(order, names)}"), x.transpose(order)
    if x.shape != y.shape:
        return
    for order in (order for order in orders if x.transpose(order).shape != y.shape):
        turned, how = x.transpose(order), _axes_text(order, names)
        yield Order(f"in transposed order, reshaped to fit: {how}"), turned
        yield Order(f"reshaped, not transposed: {how}"), x.reshape(turned.shape).transpose(np.argsort(order))
    for count in range(1, min(len(long), 3) + 1):
        for some in combinations(long, count):
            yield Order(f"flipped, in reverse order along {listed(names[axis] for axis in some)}"), np.flip(x, some)
    for axis in (axis for axis in long if x.shape[axis] <= MOST_SLICES):
        slices = _nearest_slices(x, y, axis)
        yield Order(f"in another order along {names[axis]}: {_pattern(slices)}", axis, slices), x.take(slices, axis)


def _axes_text(order: tuple[int, ...], names: list[str]) -> str:
    moved = [names[place] for place, axis in enumerate(order) if axis != place]
    return f"{listed(moved)} changed places" if len(moved) == 2 else f"the axes come in the order {order}"


def _nearest_slices(x: Array, y: Array, axis: int) -> Array:
    these, those = (np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1) for array in (x, y))
    if these.shape[1] > SAMPLED:
        mixture = np.random.default_rng(0).standard_normal((these.shape[1], SAMPLED), np.float32)
        these, those = these @ mixture, those @ mixture
    these, those = these.astype(float), those.astype(float)
    distances = (these**2).sum(axis=1) - 2 * those @ these.T
    nearest, places = distances.argmin(axis=1), np.arange(len(these))
    # Among equal slices, such as those of dead channels, the one that continues a run is meant.
    for place in places:
        following = nearest[place - 1] + 1 if place else 0
        if following < len(places) and distances[place, following] <= distances[place, nearest[place]] + 1e-12:
            nearest[place] = following
    return np.asarray(nearest)


def parts_of(slices: Array) -> list[int]:
    """The order of the fewest equal parts that moved as wholes."""
    size = math.gcd(len(slices), *(np.flatnonzero(np.diff(slices) != 1) + 1).tolist())
    return (slices[::size] // size).tolist()  # type: ignore[no-any-return]


def _pattern(slices: Array) -> str:
    parts = parts_of(slices)
    start = ", ".join(str(part + 1) for part in parts[:8]) + ", …" * (len(parts) > 8)
    if len(parts) == len(slices):
        return f"its {len(slices)} entries come as {start}"
    return f"its {len(parts)} parts of {len(slices) // len(parts)} come as {start}"
