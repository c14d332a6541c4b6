"""Checking what the inputs did not exercise: other values, other branches and unread rows of tables."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from foldviz.drift.blocks.block import Block
from foldviz.drift.blocks.cutting import cut
from foldviz.drift.blocks.validate_boundaries import validate_boundaries
from foldviz.drift.judge.outcomes import Objection, Outcome
from foldviz.drift.matching import CanonicalGraph, StructureMatching
from foldviz.drift.measuring import Activations, ModelPair, is_finite
from foldviz.errors import FoldvizError
from foldviz.graph import Array, Draft, Editor, Graph, Node
from foldviz.graph.tensor import is_float
from foldviz.runtime.data.feeds import Feeds
from foldviz.runtime.data.random_inputs import random_feeds
from foldviz.runtime.tolerances import BAND_MARGIN, GROSS, INT8, NEAR_ZERO, NEAR_ZERO_COARSE

GAINS = (1, 8, -8)  # on random inputs; large values of both signs activate the units that a Relu held at zero
BEST_ROWS = 0.02  # this share of a table's rows, the closest ones, shows its rounding
FAR = 10  # a wrong row is this many times further off


def unseen_differences(models: ModelPair) -> Iterator[Objection]:
    """For networks that agree on the data."""
    yield from _empty_outputs(models)
    constant = [name for name in models.feeds[0] if _is_constant([feeds.get(name) for feeds in models.feeds])]
    dead = [boundary.original for boundary, sums in models.drift.items() if not sums.xx.any()]
    if not _takes_any_values(models):
        if len(constant) == len(models.feeds[0]) or all(end.original in dead for end in models.outputs):
            reason = "the inputs hold a single value" if constant else "the outputs are all zeros"
            yield Objection(Outcome.CANNOT_TELL, f"{reason}, which can hide a difference", "Pass real inputs.")
    elif (constant or dead) and (block := _differing(models, _other_inputs(models))):
        hidden = f"hold a single value in {constant[0]!r}" if constant else f"leave {dead[0]!r} all zeros"
        reason = f"these inputs {hidden}, and on random ones the networks differ at '{block.name}'"
        yield Objection(Outcome.CANNOT_TELL, reason, "Pass inputs that are more varied.", block.nodes)
    if models.twin.can_run:
        yield from _other_branches(models)
        yield from _unread_rows(models)


def cancels_out(models: ModelPair, suspects: Sequence[Block]) -> bool:
    """Whether later layers remove these blocks' errors on any input, as a softmax does a shift or a mask's size."""
    if not suspects or not _takes_any_values(models):
        return False
    if not all(block.own_error > GROSS * block.limit for block in suspects):
        return False
    if not all(is_finite(y) for block in suspects for y in models.twin_values(block.output)):
        return False
    if not all(is_float(end.dtype) for end in models.outputs) or not _values_agree(models):
        return False
    inputs = _other_inputs(models)
    others = (_validated(models, [feeds]) for feeds in inputs)
    return bool(inputs) and all(other and _values_agree(other) for other in others)


def _takes_any_values(models: ModelPair) -> bool:
    """An int8 network is right only within the range that it was calibrated for."""
    return models.twin.can_run and models.number_type is not INT8


def _outputs_agree(models: ModelPair) -> bool:
    within = (models.drift[end].overall <= BAND_MARGIN * models.band[end] for end in models.outputs)
    return models.worst_slice <= models.number_type.accumulated and all(within)


def _values_agree(models: ModelPair) -> bool:
    """Clearing a suspect takes more: nearly every value agrees on its own scale. A few lie near zero by chance."""
    tolerance = GROSS * models.number_type.floor
    near_zero = NEAR_ZERO_COARSE if models.number_type.is_coarse else NEAR_ZERO
    pairs = (zip(models.reference(end.original), models.twin_values(end), strict=True) for end in models.outputs)
    close = (np.isclose(y, x, rtol=tolerance, atol=0) for batches in pairs for x, y in batches)
    return _outputs_agree(models) and all((~each).sum() <= 1 + near_zero * each.size for each in close)


def _is_constant(arrays: list[object]) -> bool:
    if not all(isinstance(array, np.ndarray) and array.size for array in arrays):
        return False
    values = [np.asarray(array) for array in arrays]
    return sum(map(np.size, values)) > 1 and all((array == values[0].flat[0]).all() for array in values)


def _other_inputs(models: ModelPair) -> list[Feeds]:
    """Random values of the data's shapes. An integer that varies or stands alone may have a meaning, and stays."""
    given, network = models.feeds[0], models.original.network
    shapes = {name: array.shape for name, array in given.items() if isinstance(array, np.ndarray)}
    try:
        drawn = random_feeds(network.derive(network.shapes, source=replace(network.source, example_shapes=shapes)), 1)
    except FoldvizError:
        return []
    floats = [name for name in drawn if is_float(drawn[name].dtype)]
    varied = given | {name: drawn[name] for name in drawn if drawn[name].ndim > 1 and _is_constant([given[name]])}
    return [varied | {name: np.asarray(drawn[name] * gain) for name in floats} for gain in (GAINS if floats else [1])]


def _validated(models: ModelPair, feeds: list[Feeds]) -> ModelPair | None:
    try:
        validate_boundaries(other := models.on(feeds))
    except FoldvizError:  # the networks were not made for this
        return None
    return other


def _differing(models: ModelPair, feeds: list[Feeds]) -> Block | None:
    """The first block that deviates on these inputs, if that shows in the outputs."""
    other = _validated(models, feeds) if feeds else None
    if other is None or _outputs_agree(other):
        return None
    return next((block for block in cut(other) if block.deviates and not block.non_finite), None)


def _other_branches(models: ModelPair) -> Iterator[Objection]:
    sides = models.original, models.converted
    these, those = ([node for node in side.network.nodes if node.is_op("If")] for side in sides)
    if these and len(these) == len(those):
        original, converted = (CanonicalGraph(_with_other_branches(side.network)) for side in sides)
        originals = Activations(models.originals.backend.of(original.network), models.feeds)
        twin = models.twin.of(converted.source)
        negated = ModelPair(StructureMatching(original, converted), originals, twin, models.batching)
        if block := _differing(negated, models.feeds[:1]):
            reason = f"the networks differ at '{block.name}', in a branch that these inputs do not take"
            yield Objection(Outcome.DIFFERENT, reason, "Pass inputs that take that branch.", block.nodes)
    # An If on sizes alone may rightly be resolved by a converter.
    these = [node for node in these if node.inputs[0] in models.original.stage_of]
    those = [node for node in those if node.inputs[0] in models.converted.stage_of]
    for node in these if len(these) > len(those) else ():
        if not node.scope and len({bool(value) for value in models.reference(node.inputs[0])}) == 1:
            reason = f"the converted network lacks {node.title}, and these inputs take only one of its branches"
            yield Objection(Outcome.CANNOT_TELL, reason, "Put inputs for both branches among the first four.", (node,))


def _empty_outputs(models: ModelPair) -> Iterator[Objection]:
    """Such as those of a detector that finds nothing."""
    for end in models.outputs:
        if 0 in end.shape and not models.drift[end].xx.any():
            nodes = models.original.network.piece([end.original]).nodes
            if any(node.is_op("NonMaxSuppression", "NonZero", "Compress") for node in nodes):
                reason = f"the output {end.original!r} is empty for all these inputs"
                yield Objection(Outcome.CANNOT_TELL, reason, "Pass real inputs on which it finds something.")


def _with_other_branches(network: Graph) -> Graph:
    draft = Draft(Editor(network))
    for node in network.nodes:
        if node.is_op("If"):
            draft.set_input(node, 0, draft.insert_before(node, draft.new_node(node, "Not", node.inputs[0])).outputs[0])
    return draft.graph()


def _unread_rows(models: ModelPair) -> Iterator[Objection]:
    """Indices read a few rows of a table. A fold or a quantiser may change all of its rows, but never some alone."""
    for one, other in models.matching.pairs():
        if not (one.head and other.head and one.head.is_op("Gather") and not one.head.attrs.get("axis")):
            continue
        if models.original.constant(one.head.inputs[0]) is models.converted.constant(other.head.inputs[0]):
            continue  # a fold shares the tables that it leaves alone
        x, y = _table(models.original, one.head), _table(models.converted, other.head)
        if x is None or y is None or x.shape[1] != y.shape[1] or not np.isfinite(x).all():
            continue
        rows = min(len(x), len(y))
        errors, sizes = np.linalg.norm(y[:rows] - x[:rows], axis=1), np.linalg.norm(x[:rows], axis=1)
        if (live := sizes > 0).any():
            least, least_share = (np.quantile(each, BEST_ROWS) for each in (errors[live], errors[live] / sizes[live]))
            allowed = np.maximum(FAR * least, (FAR * least_share + models.number_type.accumulated) * sizes)
            for row in [*np.flatnonzero(~(errors <= allowed)), *range(rows, len(x))][:1]:
                reason = f"the table of {one.head.title} differs in row {row}, which these inputs do not read"
                yield Objection(Outcome.CANNOT_TELL, reason, f"Pass inputs that hold {row}.", (one.head,))


def _table(side: CanonicalGraph, gather: Node) -> Array | None:
    """Its rows as floats, also where they are dequantised only after the lookup."""
    if (table := side.constant(gather.inputs[0])) is None or not table.size or len(table.shape) < 2:
        return None
    rows = np.asarray(table.array(), np.float32).reshape(table.shape[0], -1)
    for reader in side.network.readers.get(gather.outputs[0], ()):
        scale, zero = (side.constant(reader.operand(slot)) for slot in (1, 2))
        if reader.op == "DequantizeLinear" and scale and scale.size == 1:
            return np.asarray((rows - (zero.array().item() if zero else 0)) * scale.array().item())
    return rows if is_float(table.dtype) else None
