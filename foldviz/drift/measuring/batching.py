"""Whether the first axis of the inputs counts samples. It may as well be time, so the networks have to show it."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from foldviz.drift.matching.canonical_graph import CHANNELS_FIRST, FAMILIES, FUSED, TRAILING, CanonicalGraph
from foldviz.drift.measuring.statistics import relative_error
from foldviz.errors import CannotRun
from foldviz.folding.affine.linear import LINEAR_OPS
from foldviz.graph import Array, Node
from foldviz.runtime.backends.backend import Backend
from foldviz.runtime.data.dataset import PART_BYTES, Data, has_fixed_rows
from foldviz.runtime.data.feeds import Feeds, rows_in
from foldviz.runtime.tolerances import FLOAT32

AS_GIVEN = sys.maxsize
TRIAL_WORK = 2**22  # rows times parameters and input values; it bounds the batch that is tried, down to two rows
# These never move a value from one row to another, as long as the batch axis stays first and keeps its size.
_ROWWISE = {*TRAILING, *CHANNELS_FIRST, *FAMILIES, *LINEAR_OPS, *FUSED, "Concat"} - {
    *("DynamicQuantizeLinear", "Pad", "Resize", "Upsample")
}


class Batching(NamedTuple):
    rows: int = 1  # of the first axis, that run together
    samplewise: bool = True  # whether each row is a sample; otherwise each run is one
    failure: str = ""  # why the converted network does not take a batch that the original takes

    def samples(self, feeds: Feeds) -> int:
        return rows_in(feeds) if self.samplewise else 1


class Runnable(NamedTuple):
    canonical: CanonicalGraph
    backend: Backend


class _Trial(NamedTuple):
    """How a network does on some rows, one by one and together."""

    runs_singly: bool
    failure: str  # of the joint run
    independent: bool  # whether both ways give the same results
    shapes: tuple[tuple[int, ...], ...] = ()  # of the joint run's results


def find_batching(
    data: Data, original: Runnable, twin: Runnable | None = None, twin_feeds: Callable[[Feeds], Feeds] = dict
) -> Batching:
    """Rows run one by one, which takes the least memory, where both networks treat each row by itself."""
    names = [port.name for port in data.network.inputs if port.shape]
    if not names or has_fixed_rows(data.network):
        return Batching()
    if all(_is_rowwise(side.canonical) for side in (original, twin) if side):  # that saves a large network eight runs
        return Batching()
    row = data.first(1)
    row_values, row_bytes = (sum(getattr(row[name], what) for name in names) for what in ("size", "nbytes"))
    feeds = data.first(max(2, TRIAL_WORK // (original.backend.graph.parameters + row_values + 1)))
    if len(lengths := {len(feeds[name]) for name in names}) > 1:
        return Batching(AS_GIVEN, samplewise=False)
    bounded = max(2, PART_BYTES // max(row_bytes, 1))
    if (count := lengths.pop()) == 1:  # nothing can be shown, so longer batches are not cut up either
        return Batching(bounded)
    feeds = feeds | {name: _varied(feeds[name]) for name in names}
    ends = [feeds | {name: feeds[name][index : index + 1] for name in names} for index in (0, count - 1)]

    own = _try(original.backend, feeds, ends, count)
    if not own.runs_singly:
        return Batching(AS_GIVEN, samplewise=False)
    if own.failure:  # it declares an open batch, and takes only one sample
        return Batching()
    if not own.independent:
        return Batching(bounded, samplewise=False)
    if twin is None:
        return Batching()
    other = _try(twin.backend, twin_feeds(feeds), [*map(twin_feeds, ends)], count)
    if not other.runs_singly:
        return Batching(AS_GIVEN)
    singly = other.failure or (other.independent and other.shapes == own.shapes)
    return Batching(1 if singly else bounded, failure=other.failure)


def _is_rowwise(side: CanonicalGraph) -> bool:
    """Whether its operators and shapes prove that it takes any batch, and treats each row by itself."""
    shapes = side.network.shapes
    firsts = {(shapes.symbolic(port.name) or (0,))[0] for port in side.network.inputs}
    if len(firsts) != 1 or not isinstance(batch := firsts.pop(), str):
        return False

    def keeps_rows(node: Node) -> bool:
        shape, fed = shapes.symbolic(node.outputs[0]) or (), side.data_operands(node)
        inner_softmax = node.op == "Softmax" and node.attrs.get("axis", -1) % max(len(shape), 1) > 0
        plain = len(node.outputs) == 1 and (node.op != "Dropout" or len(node.inputs) < 3)
        constant = all(name in fed or side.editor.is_constant(name) for name in node.inputs if name)
        aligned = all(len(shapes.symbolic(name) or ()) == len(shape) for name in fed) or len(fed) == 1
        known = inner_softmax or (node.op in _ROWWISE and (node.op not in ("Gemm", "MatMul") or len(fed) == 1))
        return known and plain and constant and aligned and shape[:1] == (batch,) and batch not in shape[1:]

    return all(map(keeps_rows, filter(side.on_data_path, side.network.nodes)))


def _try(backend: Backend, feeds: Feeds, ends: Sequence[Feeds], count: int) -> _Trial:
    run = backend.runner()
    try:
        first, last = map(run, ends)
    except CannotRun:
        return _Trial(False, "", False)
    try:
        joint = run(feeds)
    except CannotRun as error:
        return _Trial(True, str(error), False)
    tolerance = max(FLOAT32.accumulated, backend.number_type.floor)
    independent = _is_row(first, joint, 0, count, tolerance) and _is_row(last, joint, -1, count, tolerance)
    return _Trial(True, "", independent, tuple(sorted(getattr(result, "shape", ()) for result in joint.values())))


def _varied(rows: Array) -> Array:
    """A series may start in silence, and rows that are alike cannot show that they mix."""
    if rows.dtype.kind != "f" or (rows[0].any() and (rows[0] != rows[-1]).any()):
        return rows
    return np.asarray(rows + np.random.default_rng(0).random(rows.shape), rows.dtype)


def _is_row(single: Mapping[str, Any], joint: Mapping[str, Any], row: int, count: int, tolerance: float) -> bool:
    """Whether each result for one row is that row of the joint result, along the axis that grew."""
    for name, own in single.items():
        whole = joint[name]
        if isinstance(own, np.ndarray) and own.ndim == whole.ndim:
            for axis in (axis for axis, size in enumerate(own.shape) if size and whole.shape[axis] == count * size):
                whole = np.split(whole, count, axis)[row]
        elif isinstance(own, list) and len(whole) == count * len(own):
            whole = whole[row * len(own) :][: len(own)]
        if relative_error(own, whole) > tolerance:
            comparable = isinstance(own, np.ndarray) and own.dtype.kind == "f" and own.shape == whole.shape
            if not (comparable and np.allclose(own, whole, equal_nan=True)):  # shared NaN is no sign that rows mix
                return False
    return True
