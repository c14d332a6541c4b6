"""Refusing folds whose sums would cancel.

`(x - mean) / spread` subtracts first, which is exact. Once folded, it is `a*x + b`: two terms of about mean / spread
that are each rounded, and then cancel. An *offset* is such a term, as a multiple of the spread of the result. Only a
BatchNorm knows that spread. Elsewhere it is taken to be 1, as after any normalisation.

On a layer's output side, the original rounds at that magnitude too, and the fold only rounds differently.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, reduce
from typing import Any

import numpy as np

from foldviz.folding.affine.linear import Kernel
from foldviz.folding.affine.maps import LONGEST_CHAIN, Map, constant_map, parameter_type
from foldviz.folding.affine.passing import PASSING
from foldviz.folding.step_draft import StepDraft
from foldviz.folding.steps import Blocked, Side
from foldviz.graph import Array, Editor, Node
from foldviz.graph.affine import Affine
from foldviz.graph.tensor import float_range

LEEWAY = 8  # for single channels on an output side: in trained networks they reach five times float16's limit


@cache
def largest_offset(dtype: np.dtype[Any]) -> float:
    """At this offset, two fifths of the digits cancel."""
    return float(float_range(dtype).epsilon ** -0.4)


def require_no_cancelling(draft: StepDraft, subject: Map, side: Side) -> None:
    """Check a finished sweep, in the number types of the layers that took the map in."""
    changes = draft.changes
    only_a_bias = side == "output" and len(subject.nodes) == 1 and subject.nodes[0].op in ("Add", "Sub")
    if only_a_bias and changes and all(change.bias_before is None for change in changes):
        return  # the sum stays the one that it was
    found = [offsets(subject, side)]
    # A scale that went alone would hide how large the shift ahead of it is, and that shift would go next.
    if side == "input" and (arriving := _arriving(draft.editor, subject.source)).shifts:
        found.append(_summed([arriving, Affine(subject.affine.scale)]))
    absorbers = [(change.node, change.weight_after.dtype) for change in changes]
    for node, dtype in absorbers or [(subject.nodes[-1], parameter_type(draft.editor, subject))]:
        for each in found:
            require_small_offsets(node, each, dtype, side)


def require_small_offsets(node: Node, offsets: Array, dtype: np.dtype[Any], side: Side) -> None:
    limit = largest_offset(dtype)
    if (total := np.vdot(offsets, offsets)) <= limit * limit:
        return
    peak = np.abs(offsets).max()
    if peak > limit * (LEEWAY if side == "output" else 1) or total > limit * limit * offsets.size:
        reason = f"An offset is {peak:.3g} times the spread, so the sums of {node.title} would cancel in {dtype}."
        raise Blocked("cancellation", node, reason)


def require_small_response(node: Node, kernel: Kernel, weight: Array, shift: Array, dtype: np.dtype[Any]) -> None:
    """Large weights magnify a shift on a layer's input. The terms count, since their sum may be small.

    A first layer's results often spread far wider than 1, hence the leeway.
    """
    limit = largest_offset(dtype) * LEEWAY
    flat = weight.reshape(-1)  # `vdot` would share a long sum among threads, and wait for them on a busy machine
    if np.einsum("i,i", flat, flat) * np.square(shift).max() > limit * limit:
        terms = np.sqrt(kernel.response(np.square(weight), np.square(shift)))
        if terms.max() > limit:
            require_small_offsets(node, terms, dtype, "input")


def offsets(subject: Map, side: Side) -> Array:
    if not subject.is_batchnorm:
        return _summed(subject.links) if sum(link.shifts for link in subject.links) > 1 else subject.affine.shift
    sizes = spread(subject, side)
    return subject.affine.shift.reshape(sizes.shape) / sizes


def spread(batchnorm: Map, side: Side) -> Array:
    """The size of its results. On an input side it counts as 1 at most, since gamma may hold a scale merged into it."""
    gamma, beta = batchnorm.numbers["gamma"], batchnorm.numbers["beta"]
    sizes: Array = np.sqrt(gamma * gamma + beta * beta + 1e-300)
    return sizes if side == "output" else np.minimum(sizes, 1)


def _summed(links: Sequence[Affine]) -> Array:
    """The offsets of maps in a row. Shifts that cancel each other count in full."""
    return reduce(Affine.then, (Affine(np.abs(link.scale), np.abs(link.shift)) for link in links)).shift


def _arriving(editor: Editor, tensor: str, depth: int = LONGEST_CHAIN) -> Affine:
    """The map that constants have applied to a tensor since the last layer."""
    if depth and (node := editor.producers.get(tensor)):
        if link := constant_map(editor, node):
            return _arriving(editor, link.source, depth - 1).then(link.affine)
        if node.is_op(*PASSING) and (before := _arriving(editor, node.inputs[0], depth - 1)).shifts:
            with suppress(Blocked):
                return PASSING[node.op](StepDraft(editor), node, before, True)
    return Affine()
