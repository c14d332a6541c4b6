"""Finding out which of the proposed boundaries really hold equal values.

A fold may carry a per-channel map across a boundary, through a pool or a Concat. The blocks on both sides of it then
look wrong when tried alone, but the second undoes what the first did. Such a boundary is no place to cut. After a real
fault, in contrast, the next block is sound on the original's activations and passes the converted ones' error on.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from foldviz.drift.bench import Bench
from foldviz.drift.blocks import Block, Span
from foldviz.drift.boundaries import Boundary, propose, read_further
from foldviz.drift.rounding import INT8
from foldviz.drift.sums import are_labels, numbers, summed
from foldviz.errors import CannotRun
from foldviz.folding.activations import FORMULAS
from foldviz.graph import Array
from foldviz.graph.tensor import is_float
from foldviz.progress import track

UNDONE = 0.1  # of a block's error is left, at most, when its inputs made up for it
GONE = 0.3  # of a difference further up is left, at most; one that is still there is a fault
FARTHEST = 32  # blocks that are searched for where a map went
FEWEST_VALUES = 8  # per channel, to fit a map to


def settle(bench: Bench) -> None:
    """Set the bench's boundaries and their drift."""
    ends = set(bench.matching.outputs)
    fixed = ends | set(bench.matching.pinned)
    proposed = propose(bench.matching)
    bench.originals.compute(boundary.original for boundary in proposed)
    inner = {
        b: found for b in proposed if (b.original, b.converted) in ends and (found := read_further(bench.matching, b))
    }
    bench.twins.compute(boundary.converted for boundary in (*proposed, *inner.values()))

    def laid_out(boundary: Boundary) -> Boundary:
        x, y = bench.originals[boundary.original][0], bench.twins[boundary.converted][0]
        return boundary.laid_out(bench.matching, x.shape, y.shape, y.dtype)

    def as_delivered(output: Boundary) -> Boundary:
        """An output gets no change of layout: its users would not make one."""
        fitted = laid_out(output)
        further = laid_out(inner[output]) if output in inner else fitted if fitted.order or fitted.shapes else None
        probabilities = bench.original.holds_probabilities(output.original)
        labels = are_labels(bench.originals[output.original][0])
        return replace(fitted, order=(), shapes=None, inner=further, probabilities=probabilities, labels=labels)

    for boundary in proposed:
        x, y = bench.originals[boundary.original][0], bench.twins[boundary.converted][0]
        arrays, pair = isinstance(x, np.ndarray) and isinstance(y, np.ndarray), (boundary.original, boundary.converted)
        if pair in ends:
            bench.boundaries.append(as_delivered(boundary) if arrays else boundary)
        elif arrays and ((is_float(x.dtype) and is_float(y.dtype)) or pair in fixed):
            bench.boundaries.append(laid_out(boundary))
    bench.drift = {each: bench.sums(each) for each in track(bench.boundaries, "Comparing", len(bench.boundaries))}

    blocks = bench.blocks_between(sorted(bench.boundaries, key=lambda b: bench.converted.position_of(b.converted)))
    moved = undone_later(blocks)
    moved |= _unconfirmed([block for block in blocks if block.output not in moved])
    settled = []
    for boundary in bench.boundaries:
        if boundary not in moved or (boundary.original, boundary.converted) in fixed:
            settled.append(boundary)
        elif mapped := _with_map(bench, boundary):
            settled.append(mapped)
            bench.drift[mapped] = bench.sums(mapped)
    bench.boundaries = settled
    bench.measure_outputs()


def undone_later(blocks: Sequence[Span]) -> set[Boundary]:
    """The boundaries at which the converted network differs, and rightly so, since a later block makes up for it."""
    carried: dict[Boundary, list[Array]] = {}  # the tried side's own values since both last agreed
    sources: dict[Boundary, list[Boundary]] = {}
    errors: dict[Boundary, float] = {}
    moved: set[Boundary] = set()
    for block in track(blocks, "Trying blocks", len(blocks)):
        differing = [start for start in block.tried_inputs if start in carried]
        wrong = block.exceeds_rounding() if differing else block.deviates
        # In int8, a block's limit may be wide enough to hold a map.
        far = block.bench.number_type is INT8 and block.own_error > INT8.ruin
        if not (wrong or far or (differing and block.passes_maps)):
            continue
        try:
            results, error = block.carry(carried)
        except CannotRun:
            continue
        if wrong or far:
            undone = bool(differing) and error < math.inf and error < max(UNDONE * block.own_error, block.limit)
        else:  # a mask may hide that it is wrong, or two operands of a sum may have been taken for each other
            undone = error < UNDONE * block.own_error or (len(differing) > 1 and error <= block.number_type.floor)
        if not (undone and any(error < GONE * errors[start] for start in differing)):
            carried[block.output], sources[block.output], errors[block.output] = results, differing, error
            continue
        for start in differing:
            if start not in moved and error < GONE * errors[start]:
                moved.add(start)
                differing += sources[start]
    return moved


def _unconfirmed(blocks: list[Block]) -> set[Boundary]:
    """Where a fault hides whether a boundary is real, it is dropped if the structure gives reason to doubt it."""
    writers = {block.output: block for block in blocks}
    before: dict[Block, list[Block]] = {block: [] for block in blocks}
    after: dict[Block, list[Block]] = {block: [] for block in blocks}
    for block in blocks:
        for other in (writers[start] for start in block.converted_inputs if start in writers):
            after[other].append(block)
            before[block] += [other] * (not _bends(other))  # no shift goes back through an activation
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
            elif other.passes_maps and not _bends(other) and len(waiting) < FARTHEST:
                waiting.append((other, passed | {other}))
    return way


def _bends(block: Block) -> bool:
    return any(node.op in FORMULAS for node in block.nodes)


def _lost_a_map(block: Block) -> bool:
    """Whether one side has a BatchNorm that the other lacks, with no layer in the block that could have taken it."""
    maps = [
        any(node.op in ("BatchNormalization", "Mul", "Div") for node in nodes)
        for nodes in (block.nodes, block.converted_nodes)
    ]
    return not block.linear and maps[0] != maps[1]


def _with_map(bench: Bench, boundary: Boundary) -> Boundary | None:
    """The boundary with the per-channel map that takes the converted tensor to the original, if the data shows one."""
    x = numbers(bench.originals[boundary.original][0]).astype(np.float64)
    y = numbers(boundary.to_original(bench.twins[boundary.converted][0])).astype(np.float64)
    if x.shape != y.shape or x.ndim < 2 or not x.size >= FEWEST_VALUES * x.shape[boundary.axis] > 0:
        return None
    others = tuple(axis for axis in range(x.ndim) if axis != boundary.axis)
    with np.errstate(all="ignore"):
        x_mean, y_mean = x.mean(others, keepdims=True), y.mean(others, keepdims=True)
        variance = y.var(others, keepdims=True)
        scale = ((x - x_mean) * (y - y_mean)).mean(others, keepdims=True) / variance
        mapped = replace(boundary, map=(scale, x_mean - scale * y_mean))
        left = summed([x], [(y - y_mean) * scale + x_mean]).overall
    return mapped if (variance > 1e-4 * y_mean**2).all() and left < UNDONE * bench.drift[boundary].overall else None
