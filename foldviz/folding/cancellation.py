"""Refusing folds whose sums would cancel.

`(x - mean) / spread` subtracts first, which is exact. Once folded, it is `a*x + b`: two terms of about mean / spread
that are each rounded, and then cancel. An *offset* is such a term, as a multiple of the spread of the result. Only a
BatchNorm knows that spread. Elsewhere it is taken to be 1, as after any normalisation.
"""

from collections.abc import Sequence
from functools import cache, reduce
from typing import Any

import numpy as np

from foldviz.folding.affine import Affine
from foldviz.folding.kernel import Kernel
from foldviz.folding.steps import Blocked
from foldviz.graph import Array, Node
from foldviz.graph.tensor import float_range

LEEWAY = 8  # trained networks have single channels whose offset is this many times the float16 limit


@cache
def largest_offset(dtype: np.dtype[Any]) -> float:
    """At this offset, two fifths of the digits cancel."""
    return float(float_range(dtype).epsilon ** -0.4)


def require_small_offsets(node: Node, offsets: Array, dtype: np.dtype[Any], rounded_already: bool = False) -> None:
    """`rounded_already` says that the original rounds at this magnitude too, as it does behind a layer.

    The fold then only rounds differently, and single channels may pass the limit.
    """
    limit = largest_offset(dtype)
    if (total := np.vdot(offsets, offsets)) <= limit**2:
        return
    peak = np.abs(offsets).max()
    if peak > limit * (LEEWAY if rounded_already else 1) or total > limit**2 * offsets.size:
        reason = f"An offset is {peak:.3g} times the spread, so the sums of {node.title} would cancel in {dtype}."
        raise Blocked("cancellation", node, reason)


def require_small_response(node: Node, kernel: Kernel, weight: Array, shift: Array, dtype: np.dtype[Any]) -> None:
    """Large weights magnify a shift on a layer's input. The terms count, since their sum may be small."""
    if np.vdot(weight, weight) * np.square(shift).max() > (largest_offset(dtype) * LEEWAY) ** 2:
        terms = np.sqrt(kernel.response(np.square(weight), np.square(shift)))
        if terms.max() > largest_offset(dtype) * LEEWAY:
            require_small_offsets(node, terms, dtype)


def summed_offsets(links: Sequence[Affine]) -> Array:
    """The offsets of maps in a row. Shifts that cancel each other count in full."""
    if len(links) == 1:
        return links[0].shift
    return reduce(Affine.then, (Affine(np.abs(link.scale), np.abs(link.shift)) for link in links)).shift
