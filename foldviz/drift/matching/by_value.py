"""Pairing recorded arrays with a network's tensors, by shape and value."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from foldviz.drift.matching.boundaries import Boundary
from foldviz.drift.matching.canonical_graph import CanonicalGraph
from foldviz.errors import CannotRun, FoldvizError
from foldviz.graph import Array, Port
from foldviz.runtime.backends.backend import Backend
from foldviz.runtime.data.feeds import Feeds
from foldviz.text import suggestion

CHANNELS, PLACES = 32, 64  # two tensors are compared on so many channels, at so many places in each
EQUAL, CLOSE = 0.01, 0.1  # relative distances
RELATED = 0.4  # the correlation above which two tensors are taken for the same, however far apart
MOST_FAULTS, MOST_STARTS = 16, 32  # pairing starts again behind so many faults, with so many tries for each
PINNED, BY_VALUE, BY_NAME, BY_SHAPE = range(4)
_rank = attrgetter("criterion", "distance")


class Candidate(NamedTuple):
    criterion: int
    distance: float
    boundary: Boundary


def match_by_value(
    original: CanonicalGraph, backend: Backend, feeds: Feeds, recorded: Mapping[str, Array], pins: Mapping[str, str]
) -> list[Boundary]:
    """Each recorded array goes to the tensor that it is closest to, unless another array is closer still."""
    nodes = (node for node in original.network.nodes if node in original.live and not node.scope)
    inner = [name for node in nodes for name in node.outputs if name in original.stage_of]
    for pair in pins.items():
        for name, known in zip(pair, (inner, recorded), strict=True):
            if name not in known:
                raise FoldvizError(f"There is no tensor named {name!r} to pin.{suggestion(name, known)}")
    left = {name: x for name, x in recorded.items() if not any(np.array_equal(x, given) for given in feeds.values())}
    tensors = backend.runner(inner)(feeds)
    chosen = _closest(original, tensors, left, pins)
    for _ in range(MOST_FAULTS):
        if not (found := _behind_a_fault(original, backend, feeds | tensors, left, chosen, pins)):
            break
        these, those = {b.original for b in found}, {b.converted for b in found}
        chosen = [*found, *(b for b in chosen if b.original not in these and b.converted not in those)]
    return sorted(chosen, key=lambda boundary: original.position_of(boundary.original))


def _closest(
    original: CanonicalGraph, tensors: Feeds, recorded: Mapping[str, Array], pins: Mapping[str, str]
) -> list[Boundary]:
    """A pair is `sure` if its values are close."""
    by_size, candidates = _by_size(tensors), []
    for name, array in recorded.items():
        found = sorted(_candidates(original, by_size[array.size], name, array, pins), key=_rank)
        candidates += [each for each in found if _rank(each) <= (found[0].criterion, 1.01 * found[0].distance)]
    chosen: dict[str, Boundary] = {}
    taken = set()
    for _, distance, boundary in sorted(candidates, key=_rank):
        if boundary.original not in chosen and boundary.converted not in taken:
            chosen[boundary.original] = replace(boundary, sure=distance < CLOSE / 2)
            taken.add(boundary.converted)
    return list(chosen.values())


def _behind_a_fault(
    original: CanonicalGraph,
    backend: Backend,
    tensors: Feeds,
    recorded: Mapping[str, Array],
    chosen: Sequence[Boundary],
    pins: Mapping[str, str],
) -> list[Boundary]:
    """The faulty tensor, and those behind it: from the right array on, the original gives the next ones again."""
    sure = {b.original: b for b in chosen if b.sure}
    left = {name: x for name, x in recorded.items() if all(b.converted != name for b in sure.values())}
    if len(left) < 2 or len(sure) == len(chosen):
        return []
    settled = {name for node in original.network.piece(sure).nodes for name in node.outputs}
    later = [name for name in tensors if name in original.network.producers and name not in settled]
    known = {name: b.to_original(recorded[b.converted]).astype(b.dtype) for name, b in sure.items()}
    for start in islice(_starts(original, {name: tensors[name] for name in later}, left, chosen), MOST_STARTS):
        given = known | {start.original: start.to_original(left[start.converted]).astype(start.dtype)}
        ports = [Port.of(name, x.dtype) for name, x in given.items()]
        run = backend.runner((name for name in later if name != start.original), ports)
        others = {name: array for name, array in left.items() if name != start.converted}
        with suppress(CannotRun):
            if found := [b for b in _closest(original, run(tensors | given), others, pins) if b.sure]:
                return [replace(start, sure=True), *found]
    return []


def _starts(
    original: CanonicalGraph, tensors: Feeds, recorded: Mapping[str, Array], chosen: Sequence[Boundary]
) -> Iterator[Boundary]:
    """Pairs to try, the earliest first: those that resemble each other, and any that fit a layer's result."""
    resembling = {b.original: b for b in chosen}
    for name, x in tensors.items():
        readers = original.network.readers.get(name, ())
        if name in resembling and readers:
            yield resembling[name]
        if any(original.stage_of.get(node.outputs[0]) is not original.stage_of[name] for node in readers):
            axis = original.network.channel_axis(name, np.ndim(x))
            fitting = (other for other, array in recorded.items() if array.size == getattr(x, "size", 0) > 0)
            yield from (b for other in fitting for b in _layouts(Boundary(name, other, axis=axis), x, recorded[other]))


def _by_size(tensors: Feeds) -> dict[int, dict[str, Array]]:
    by_size: dict[int, dict[str, Array]] = defaultdict(dict)
    for name, value in tensors.items():
        if isinstance(value, np.ndarray) and value.dtype.kind != "O" and value.size:
            by_size[value.size][name] = value
    return by_size


def _candidates(
    original: CanonicalGraph, tensors: Mapping[str, Array], recorded: str, array: Array, pins: Mapping[str, str]
) -> Iterator[Candidate]:
    ends = {port.name for port in original.network.outputs}
    for name, x in tensors.items():
        is_end = name in ends and x.shape == array.shape
        # A layer's raw result resembles that of its BatchNorm, and has probably been folded away.
        layer, readers = original.stage_of[name].linear, original.network.readers.get(name, ())
        folded = layer and name in layer.node.outputs and any(node.is_op("BatchNormalization") for node in readers)
        for boundary in _layouts(Boundary(name, recorded, axis=original.network.channel_axis(name, x.ndim)), x, array):
            distance, correlation = _similarity(x, boundary.to_original(array), boundary.axis)
            if pins.get(name) == recorded:
                yield Candidate(PINNED, distance, boundary)
            elif distance < EQUAL or (not folded and (distance < CLOSE or correlation > RELATED)):
                # Of equal tensors, such as a Flatten's input and its result, a namesake or an output is preferred.
                yield Candidate(BY_VALUE, (distance + 1e-9) / (2 if name == recorded or is_end else 1), boundary)
            elif name == recorded and not folded:
                yield Candidate(BY_NAME, distance, boundary)
            elif is_end or (distance == math.inf and not folded):  # a fault may have ruined it beyond recognition
                yield Candidate(BY_SHAPE + (not is_end), distance, boundary)


def _layouts(boundary: Boundary, x: Array, array: Array) -> Iterator[Boundary]:
    """A recording may lack the batch axis, be flat, or be channels-last."""
    boundary = replace(boundary, dtype=x.dtype, shape=x.shape)
    sizes = [size for size in array.shape if size != 1]
    for order in [tuple(range(x.ndim))] + [(0, *range(2, x.ndim), 1)] * (x.ndim > 2):
        shape = tuple(x.shape[axis] for axis in order)
        if len(sizes) <= 1 or sizes == [size for size in shape if size != 1]:
            yield replace(boundary, order=order, shapes=None if shape == array.shape else (shape, array.shape))


def _similarity(x: Array, y: Array, axis: int) -> tuple[float, float]:
    """The relative distance, and the correlation. Taken per channel, that survives any mistake in a BatchNorm."""
    x, y = (_sampled(array, axis) for array in (x, y))
    finite = np.isfinite(x) & np.isfinite(y)
    if not finite.any():
        return math.inf, 0.0
    x, y = np.where(finite, x, 0), np.where(finite, y, 0)
    with np.errstate(all="ignore"):
        distance = float(np.linalg.norm(x - y) / np.max([np.linalg.norm(x), np.linalg.norm(y), 1e-300]))
        if x.size < PLACES // 2:
            return distance, 0.0
        x, y = (array - array.mean(axis=1, keepdims=True) for array in (x, y))
        correlations = np.abs(np.vecdot(x, y)) / np.sqrt(np.vecdot(x, x) * np.vecdot(y, y))
    varying = correlations[np.isfinite(correlations)]
    return distance, float(varying.mean()) if varying.size else 0.0


def _sampled(array: Array, axis: int) -> Array:
    """A row of values for each of a few channels; or one row, if the channels hold too few."""
    if not 0 <= axis < array.ndim or array.size < PLACES // 2 * array.shape[axis]:
        array, axis = array.reshape(1, -1), 0
    channels = np.moveaxis(array, axis, 0)[:CHANNELS]
    size = channels[0].size
    places = np.unique(np.linspace(0, size - 1, PLACES * CHANNELS // len(channels)).astype(int))
    index: Any = (slice(None), *np.unravel_index(places, channels.shape[1:]))
    return np.asarray(channels[index], np.float64)
