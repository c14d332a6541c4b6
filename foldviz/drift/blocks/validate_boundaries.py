"""Finding out which of the proposed boundaries really hold equal values.

A fold may carry a per-channel map across a boundary, through a pool or a Concat. The blocks on both sides of it then
look wrong when tried alone, but the second undoes what the first did. Such a boundary is no place to cut. After a real
fault, in contrast, the next block is correct on the original's activations and passes the converted ones' error on.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from foldviz.drift.blocks.block import Block
from foldviz.drift.blocks.cutting import blocks_between
from foldviz.drift.blocks.factors import with_factors
from foldviz.drift.matching.boundaries import Boundary, propose, read_further
from foldviz.drift.measuring import ModelPair
from foldviz.drift.measuring.statistics import are_labels, error_statistics, numbers
from foldviz.errors import CannotRun
from foldviz.folding.activations import FORMULAS
from foldviz.graph import Array
from foldviz.graph.tensor import is_float
from foldviz.progress import track
from foldviz.runtime.tolerances import INT8

MAX_LEFT = 0.1  # inputs cancel a block's error if they remove nine tenths of it
MAX_UPSTREAM = 0.3  # if more than this share of a difference further up is still there, that is a fault
FARTHEST = 32  # the search for where a map went stops after so many blocks
FEWEST_VALUES = 8  # a map is fitted only to channels with so many values
SCALING = ("BatchNormalization", "Mul", "Div")


def validate_boundaries(models: ModelPair) -> None:
    """Set the pair's boundaries and their drift."""
    ends = set(models.matching.outputs)
    fixed = ends | set(models.matching.pinned)
    proposed = propose(models.matching)
    models.originals.compute(boundary.original for boundary in proposed)
    outputs = (boundary for boundary in proposed if (boundary.original, boundary.converted) in ends)
    inner = {output: found for output in outputs if (found := read_further(models.matching, output))}
    models.twins.compute(boundary.converted for boundary in (*proposed, *inner.values()))

    def laid_out(boundary: Boundary) -> Boundary:
        x, y = models.originals[boundary.original][0], models.twins[boundary.converted][0]
        fitted = boundary.laid_out(models.matching, x.shape, y.shape, y.dtype)
        if not fitted.order or x.shape != y.shape:
            return fitted
        # Both layouts fit. Transposes are tracked poorly through a sequence model's Reshapes, so the values decide.
        likely, other = (replace(fitted, order=()), fitted)[:: 1 if x.ndim == 3 else -1]
        errors = [error_statistics([x], [each.to_original(y)]).overall for each in (likely, other)]
        return other if errors[1] < errors[0] / 2 else likely

    def as_delivered(output: Boundary) -> Boundary:
        """An output gets no change of layout but its format's own: its users would not make one."""
        fitted, delivered = laid_out(output), models.twins[output.converted][0].shape
        further = laid_out(inner[output]) if output in inner else fitted if fitted.order or fitted.shapes else None
        probabilities = models.original.holds_probabilities(output.original)
        labels = are_labels(models.originals[output.original][0])
        if not models.converted.source.source.may_deliver(fitted.shape, delivered, fitted.order):
            fitted = replace(fitted, order=(), shapes=None)
        return replace(fitted, inner=further, probabilities=probabilities, labels=labels)

    for boundary in track(proposed, "Comparing", len(proposed)):  # in one pass, since large tensors are not all held
        x, y = models.originals[boundary.original][0], models.twins[boundary.converted][0]
        arrays, pair = isinstance(x, np.ndarray) and isinstance(y, np.ndarray), (boundary.original, boundary.converted)
        if pair in ends:
            models.boundaries.append(as_delivered(boundary) if arrays else boundary)
        elif arrays and ((is_float(x.dtype) and is_float(y.dtype) and not _is_expanded(x, y)) or pair in fixed):
            models.boundaries.append(laid_out(boundary))
        else:
            continue
        models.drift[models.boundaries[-1]] = models.statistics(models.boundaries[-1])
    models.boundaries = with_factors(models)
    models.drift = {b: models.drift[b] if b.factors is None else models.statistics(b) for b in models.boundaries}

    blocks = blocks_between(models, sorted(models.boundaries, key=lambda b: models.converted.position_of(b.converted)))
    if beside := _beside_opaque_layers(blocks) - {b for b in models.boundaries if (b.original, b.converted) in fixed}:
        models.boundaries = [boundary for boundary in models.boundaries if boundary not in beside]
        blocks = blocks_between(models, [block.output for block in blocks if block.output not in beside])
    moved = cancelled_later(blocks)
    moved |= _unconfirmed([block for block in blocks if block.output not in moved])
    valid = []
    for boundary in models.boundaries:
        if boundary not in moved or (boundary.original, boundary.converted) in fixed:
            valid.append(boundary)
        elif mapped := _with_map(models, boundary):
            valid.append(mapped)
            models.drift[mapped] = models.statistics(mapped)
    models.boundaries = valid
    models.measure_outputs()


def cancelled_later(blocks: Sequence[Block]) -> set[Boundary]:
    """The boundaries at which the converted network differs, and rightly so, since a later block makes up for it."""
    carried: dict[Boundary, list[Array]] = {}  # the tried side's own values since both last agreed
    sources: dict[Boundary, list[Boundary]] = {}
    errors: dict[Boundary, float] = {}
    moved: set[Boundary] = set()
    runs = {block.output: block.can_run for block in blocks}  # which decides the side that is tried
    for block in track(blocks, "Trying blocks", len(blocks)):
        differing = [start for start in block.tried_inputs if start in carried and runs[start] == block.can_run]
        wrong = block.exceeds_rounding() if differing else block.deviates
        # In int8, a block's limit may be wide enough to hold a map.
        far = block.models.number_type is INT8 and block.own_error > INT8.collapse_limit
        wrong = wrong or (bool(differing) and not far and _expects(block, carried))
        if not (wrong or far or (differing and block.passes_maps)):
            continue
        try:
            results, error = block.carry(carried)
        except CannotRun:
            continue
        if wrong or far:
            undone = bool(differing) and error < math.inf and error < max(MAX_LEFT * block.own_error, block.limit)
        else:  # a mask may hide that it is wrong, or two operands of a sum may have been taken for each other
            undone = error < MAX_LEFT * block.own_error or (len(differing) > 1 and error <= block.number_type.floor)
        if not (undone and any(error < MAX_UPSTREAM * errors[start] for start in differing)):
            carried[block.output], sources[block.output], errors[block.output] = results, differing, error
            continue
        for start in differing:
            if start not in moved and error < MAX_UPSTREAM * errors[start]:
                moved.add(start)
                differing += sources[start]
    behind_others = [block for block in blocks if sources.get(block.output) and block.deviates]
    return moved | _cancelled_directly(behind_others, moved)


def _cancelled_directly(blocks: Sequence[Block], moved: set[Boundary]) -> set[Boundary]:
    """Behind a fault, carried values hold its error too. So each block is also tried on its writers' own results."""
    writers, found = {block.output: block for block in blocks if block.output not in moved}, set()
    for block in blocks:
        near = [writers[b] for b in block.tried_inputs if b in writers and writers[b].can_run == block.can_run]
        with suppress(CannotRun):
            error = block.carry({writer.output: writer.carry({})[0] for writer in near})[1] if near else math.inf
            if error < MAX_LEFT * block.own_error and block.is_rounding(error):
                found |= {writer.output for writer in near if error < MAX_UPSTREAM * writer.own_error}
    return found


def _expects(block: Block, carried: Mapping[Boundary, list[Array]]) -> bool:
    """Whether an int8 layer, without its rounding, does far better on the differing inputs than on the original's."""
    if block.models.number_type is not INT8 or not block.linear or not block.can_run:
        return False
    try:
        return block.carry(carried)[1] < MAX_UPSTREAM * block.carry({})[1]
    except CannotRun:
        return False


def _is_expanded(x: Array, y: Array) -> bool:
    """Whether the original repeats values that the converted network leaves to its reader to broadcast."""
    if x.ndim != y.ndim or x.size <= y.size or any(b not in (1, a) for a, b in zip(x.shape, y.shape, strict=True)):
        return False
    return bool((x == x[tuple(map(slice, y.shape))]).all())


def _beside_opaque_layers(blocks: Sequence[Block]) -> set[Boundary]:
    """A layer that is not understood may hand its values on in any form, so a boundary there has to prove itself."""
    writers, doubted = {block.output: block for block in blocks}, set()
    for reader in blocks:
        for writer in (writers[start] for start in reader.converted_inputs if start in writers):
            if not (reader.can_run and writer.can_run) and (
                reader.models.drift[writer.output].overall == math.inf or (writer.deviates and reader.deviates)
            ):
                doubted.add(writer.output)
    return doubted


def _unconfirmed(blocks: list[Block]) -> set[Boundary]:
    """Where a fault hides whether a boundary is real, it is dropped if the structure gives reason to doubt it."""
    writers = {block.output: block for block in blocks}
    before: dict[Block, list[Block]] = {block: [] for block in blocks}
    after: dict[Block, list[Block]] = {block: [] for block in blocks}
    for block in blocks:
        for other in (writers[start] for start in block.converted_inputs if start in writers):
            after[other].append(block)
            before[block] += [other] * (not _has_activation(other))  # no shift goes back through an activation
    doubted = set()
    for block in (block for block in blocks if block.deviates):
        if _lost_a_map(block) and (way := _way_to_suspects(block, before)):  # the map went backward
            doubted |= {other.output for other in way}
        elif (_lost_a_map(block) or not block.output.sure) and (way := _way_to_suspects(block, after)):
            doubted |= {block.output, *(other.output for other in way if not other.deviates)}
    return doubted


def _way_to_suspects(block: Block, neighbours: Mapping[Block, list[Block]]) -> set[Block]:
    """The suspects that a map could reach in one direction, and the blocks on the way; nothing if there are none."""
    way, waiting = set(), [(block, frozenset[Block]())]
    for current, passed in waiting:
        for other in neighbours[current]:
            if other.deviates:
                way |= {other, *passed}
            elif other.passes_maps and not _has_activation(other) and len(waiting) < FARTHEST:
                waiting.append((other, passed | {other}))
    return way


def _has_activation(block: Block) -> bool:
    return any(node.op in FORMULAS for node in block.nodes)


def _lost_a_map(block: Block) -> bool:
    """Whether one side has a BatchNorm that the other lacks, with no layer in the block that could have taken it."""
    sides = (block.models.original, block.nodes), (block.models.converted, block.converted_nodes)
    these, those = (any(node.op in SCALING and node not in side.norm_of for node in nodes) for side, nodes in sides)
    return not block.linear and these != those


def _with_map(models: ModelPair, boundary: Boundary) -> Boundary | None:
    """The boundary with the per-channel map that takes the converted tensor to the original, if the data shows one."""
    x = numbers(models.originals[boundary.original][0]).astype(np.float64)
    y = numbers(boundary.to_original(models.twins[boundary.converted][0])).astype(np.float64)
    if x.shape != y.shape or x.ndim < 2 or not x.size >= FEWEST_VALUES * x.shape[boundary.axis] > 0:
        return None
    others = tuple(axis for axis in range(x.ndim) if axis != boundary.axis)
    with np.errstate(all="ignore"):
        x_mean, y_mean = x.mean(others, keepdims=True), y.mean(others, keepdims=True)
        variance = y.var(others, keepdims=True)
        scale = ((x - x_mean) * (y - y_mean)).mean(others, keepdims=True) / variance
        mapped = replace(boundary, map=(scale, x_mean - scale * y_mean))
        left = error_statistics([x], [(y - y_mean) * scale + x_mean]).overall
    return mapped if (variance > 1e-4 * y_mean**2).all() and left < MAX_LEFT * models.drift[boundary].overall else None
