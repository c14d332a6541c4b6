"""What the inputs could not show, looked for on other inputs, in other branches and in unread rows of tables."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from foldviz.drift.activations import Activations
from foldviz.drift.bench import Bench
from foldviz.drift.blocks import Span
from foldviz.drift.matching import Matching
from foldviz.drift.outcomes import Objection, Outcome
from foldviz.drift.rounding import FAINT, INT8
from foldviz.drift.settling import settle
from foldviz.drift.skeleton import Skeleton
from foldviz.drift.sums import is_sound
from foldviz.errors import FoldvizError
from foldviz.graph import Array, Graph, Node
from foldviz.graph.tensor import is_float
from foldviz.runtime import random_feeds
from foldviz.runtime.feeds import Feeds

if TYPE_CHECKING:
    from foldviz.drift.recorded import RecordedBench

GAINS = (1, 8, -8)  # on random inputs; large values of both signs wake the units that a Relu held at zero
GROSS = 100  # times its limit; a fainter error may be missing from the outputs only because it is small
BAND_MARGIN = 3
# The share of an output's values whose rounding may be large beside their own size, in fine and in coarse types.
NEAR_ZERO = {False: 0.02, True: 0.1}
SOUND_ROWS, FAR = 0.02, 10  # a table's best rows show its rounding, and a wrong row is this many times further off


def unseen_differences(bench: "Bench | RecordedBench") -> Iterator[Objection]:
    """For networks that agree on the data."""
    yield from _empty_outputs(bench)
    constant = [name for name in bench.feeds[0] if _is_constant([feeds.get(name) for feeds in bench.feeds])]
    dead = [boundary.original for boundary, sums in bench.drift.items() if not sums.xx.any()]
    if not isinstance(bench, Bench) or bench.number_type is INT8:  # it cannot run, or not outside its calibration
        if len(constant) == len(bench.feeds[0]) or all(end.original in dead for end in bench.outputs):
            reason = "the inputs hold a single value" if constant else "the outputs are all zeros"
            yield Objection(Outcome.CANNOT_TELL, f"{reason}, which can hide a difference", "Pass real inputs.")
    elif (constant or dead) and (block := _differing(bench.matching, _other_inputs(bench), bench)):
        hidden = f"hold a single value in {constant[0]!r}" if constant else f"leave {dead[0]!r} all zeros"
        reason = f"these inputs {hidden}, and on random ones the networks differ at '{block.name}'"
        yield Objection(Outcome.CANNOT_TELL, reason, "Pass inputs that are more varied.", block.nodes)
    if isinstance(bench, Bench):
        yield from _other_branches(bench)
        yield from _unread_rows(bench)


def cancels_out(bench: "Bench | RecordedBench", suspects: Sequence[Span]) -> bool:
    """Whether later layers remove these blocks' errors on any input, as a softmax does a shift or a mask's size."""
    if not suspects or not isinstance(bench, Bench) or bench.number_type is INT8:
        return False
    if not all(block.own_error > GROSS * block.limit for block in suspects):
        return False
    if not all(is_sound(y) for block in suspects for y in bench.twin_activations()[block.output.converted]):
        return False
    if not all(is_float(end.dtype) for end in bench.outputs) or not _values_agree(bench):
        return False
    inputs = _other_inputs(bench)
    others = (_tried(bench.matching, [feeds], bench) for feeds in inputs)
    return bool(inputs) and all(other and _values_agree(other) for other in others)


def _outputs_agree(bench: Bench) -> bool:
    within = (bench.drift[end].overall <= BAND_MARGIN * bench.band[end] for end in bench.outputs)
    return bench.worst_slice <= FAINT * bench.number_type.floor and all(within)


def _values_agree(bench: Bench) -> bool:
    """Clearing a suspect takes more: nearly every value agrees on its own scale. A few lie near zero by chance."""
    tolerance = GROSS * bench.number_type.floor
    pairs = (zip(bench.reference(end.original), bench.twins[end.converted], strict=True) for end in bench.outputs)
    close = (np.isclose(y, x, rtol=tolerance, atol=0) for batches in pairs for x, y in batches)
    return _outputs_agree(bench) and all(
        (~each).sum() <= 1 + NEAR_ZERO[bench.number_type.is_coarse] * each.size for each in close
    )


def _is_constant(arrays: list[object]) -> bool:
    if not all(isinstance(array, np.ndarray) and array.size for array in arrays):
        return False
    values = [np.asarray(array) for array in arrays]
    return sum(map(np.size, values)) > 1 and all((array == values[0].flat[0]).all() for array in values)


def _other_inputs(bench: Bench) -> list[Feeds]:
    """Random values of the data's shapes. An integer that varies or stands alone may have a meaning, and stays."""
    given, network = bench.feeds[0], bench.original.network
    shapes = {name: array.shape for name, array in given.items() if isinstance(array, np.ndarray)}
    try:
        drawn = random_feeds(network.derive(network.shapes, source=replace(network.source, example_shapes=shapes)), 1)
    except FoldvizError:
        return []
    floats = [name for name in drawn if is_float(drawn[name].dtype)]
    varied = given | {name: drawn[name] for name in drawn if drawn[name].ndim > 1 and _is_constant([given[name]])}
    return [varied | {name: np.asarray(drawn[name] * gain) for name in floats} for gain in (GAINS if floats else [1])]


def _tried(matching: Matching, feeds: list[Feeds], like: Bench) -> Bench | None:
    try:
        settle(bench := Bench(matching, Activations(matching.original.network, feeds, like.providers), like.batching))
    except FoldvizError:  # the networks were not made for this
        return None
    return bench


def _differing(matching: Matching, feeds: list[Feeds], like: Bench) -> Span | None:
    """The first block that deviates on these inputs, if that shows in the outputs."""
    bench = _tried(matching, feeds, like) if feeds else None
    if bench is None or _outputs_agree(bench):
        return None
    return next((block for block in bench.cut() if block.deviates and not block.non_finite), None)


def _other_branches(bench: Bench) -> Iterator[Objection]:
    sides = bench.original, bench.converted
    these, those = ([node for node in side.network.nodes if node.is_op("If")] for side in sides)
    if these and len(these) == len(those):
        original, converted = (Skeleton(_with_other_branches(side.network)) for side in sides)
        if block := _differing(Matching(original, converted), bench.feeds[:1], bench):
            reason = f"the networks differ at '{block.name}', in a branch that these inputs do not take"
            yield Objection(Outcome.DIFFERENT, reason, "Pass inputs that take that branch.", block.nodes)
    # An If on sizes alone may rightly be resolved by a converter.
    on_data = [
        [n for n in ifs if n.inputs[0] in side.stage_of] for ifs, side in zip((these, those), sides, strict=True)
    ]
    for node in on_data[0] if len(on_data[0]) > len(on_data[1]) else ():
        if not node.scope and len({bool(value) for value in bench.reference(node.inputs[0])}) == 1:
            reason = f"the converted network lacks {node.title}, and these inputs take only one of its branches"
            yield Objection(Outcome.CANNOT_TELL, reason, "Put inputs for both branches among the first four.", (node,))


def _empty_outputs(bench: "Bench | RecordedBench") -> Iterator[Objection]:
    """Such as those of a detector that finds nothing."""
    for end in bench.outputs:
        if 0 in end.shape and not bench.drift[end].xx.any():
            nodes = bench.original.network.piece([end.original]).nodes
            if any(node.is_op("NonMaxSuppression", "NonZero", "Compress") for node in nodes):
                reason = f"the output {end.original!r} is empty for all these inputs"
                yield Objection(Outcome.CANNOT_TELL, reason, "Pass real inputs on which it finds something.")


def _with_other_branches(network: Graph) -> Graph:
    nodes = []
    for node in network.nodes:
        if node.is_op("If"):
            negated = f"{node.name} (negated)"
            nodes.append(Node(negated, "Not", node.inputs, (negated,), scope=node.scope))
            node = node.replaced(inputs=(negated,))
        nodes.append(node)
    return network.derive(nodes=tuple(nodes))


def _unread_rows(bench: Bench) -> Iterator[Objection]:
    """Indices read a few rows of a table. A fold or a quantiser may change all of its rows, but never some alone."""
    for one, other in bench.matching.pairs():
        if not (one.head and other.head and one.head.is_op("Gather") and not one.head.attrs.get("axis")):
            continue
        if bench.original.constant(one.head.inputs[0]) is bench.converted.constant(other.head.inputs[0]):
            continue  # a fold shares the tables that it leaves alone
        x, y = _table(bench.original, one.head), _table(bench.converted, other.head)
        if x is None or y is None or x.shape[1] != y.shape[1] or not np.isfinite(x).all():
            continue
        rows = min(len(x), len(y))
        errors, sizes = np.linalg.norm(y[:rows] - x[:rows], axis=1), np.linalg.norm(x[:rows], axis=1)
        if (live := sizes > 0).any():
            least, least_share = (np.quantile(each, SOUND_ROWS) for each in (errors[live], errors[live] / sizes[live]))
            allowed = np.maximum(FAR * least, (FAR * least_share + FAINT * bench.number_type.floor) * sizes)
            for row in [*np.flatnonzero(~(errors <= allowed)), *range(rows, len(x))][:1]:
                reason = f"the table of {one.head.title} differs in row {row}, which these inputs do not read"
                yield Objection(Outcome.CANNOT_TELL, reason, f"Pass inputs that hold {row}.", (one.head,))


def _table(side: Skeleton, gather: Node) -> Array | None:
    """Its rows as floats, also where they are dequantised only after the lookup."""
    if (table := side.constant(gather.inputs[0])) is None or not table.size or len(table.shape) < 2:
        return None
    rows = np.asarray(table.array(), np.float32).reshape(table.shape[0], -1)
    for reader in side.network.readers.get(gather.outputs[0], ()):
        scale, zero = (side.constant(reader.operand(slot)) for slot in (1, 2))
        if reader.op == "DequantizeLinear" and scale and scale.size == 1:
            return np.asarray((rows - (zero.array().item() if zero else 0)) * scale.array().item())
    return rows if is_float(table.dtype) else None
