"""Comparing a network with activations that were recorded elsewhere.

There is no graph to match, so tensors pair by shape and value. And there is no converted block to feed, so a block's
own error is found the other way round: the original's block runs on the recorded inputs.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, reduce
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from foldviz.drift.accuracy import Accuracy, Metric, score
from foldviz.drift.activations import Activations, Providers, session
from foldviz.drift.bench import BAND
from foldviz.drift.blocks import Side, Span
from foldviz.drift.boundaries import Boundary
from foldviz.drift.matching import Pins
from foldviz.drift.recordings import Recording, is_polygraphy, read_polygraphy
from foldviz.drift.rounding import TYPES, NumberType, number_type
from foldviz.drift.skeleton import Skeleton
from foldviz.drift.streaming import copied, require_no_nan, samples_in
from foldviz.drift.sums import Sums, is_sound, merged, numbers
from foldviz.errors import FoldvizError
from foldviz.graph import Array
from foldviz.graph.tensor import is_float
from foldviz.progress import track
from foldviz.runtime.data import Batch, Data
from foldviz.runtime.feeds import Feeds
from foldviz.text import counted, suggestion

GLANCE = 2048  # values of a tensor that are looked at to pair it
RELATED = 0.4  # the correlation above which two tensors are taken for the same, however far apart
TRIED_BATCHES = 4
COARSER = 2**13  # float16 against float32


class RecordedBench:
    def __init__(
        self,
        original: Skeleton,
        recording: Recording,
        inputs: Any,
        labels: Any,
        metric: Metric | None,
        pins: Pins | None,
        providers: Providers,
    ) -> None:
        self.original, self.twin, self.providers = original, recording, providers
        network = original.network
        batches = _batches(original, recording, inputs, labels)
        self.feeds = [batch.feeds for batch in batches]
        arrays = {name: np.atleast_1d(array) for name, array in recording.arrays.items() if array.dtype.kind in "fiub"}
        self._pieces = {name: np.split(x, len(batches)) for name, x in arrays.items() if len(x) % len(batches) == 0}
        self.boundaries = sorted(self._pair(dict(pins or ())), key=lambda b: original.position_of(b.original))
        if not self.boundaries:
            raise FoldvizError(
                f"No tensor in {recording.name} resembles one of {network.name} on these "
                f"{counted(len(batches), 'input')}. Pass exactly the inputs that it was recorded with, in their order."
            )
        ends = {port.name for port in network.outputs}
        self.outputs = [b for b in self.boundaries if b.original in ends] or self.boundaries[-1:]
        halves = all(_holds_halves(self._pieces[b.converted][0]) for b in self.boundaries if b not in self.outputs)
        halves &= any(_holds_halves(self._pieces[b.converted][0]) for b in self.boundaries)
        self.coarser = COARSER if halves and number_type(network).name == "float32" else 1
        self.number_type = TYPES["float16"] if self.coarser > 1 else number_type(network)
        self.originals = Activations(network, self.feeds[:1], providers)

        runner = session(network, providers, [boundary.original for boundary in self.boundaries])
        sums, scores = {b: [] for b in self.boundaries}, []  # type: ignore[var-annotated]
        for index, batch in enumerate(track(batches, "Comparing", len(batches))):
            values = runner.run(batch.feeds)
            for b, each in sums.items():
                each[:] = [merged([*each, Sums.of(values[b.original], self.recorded(b, index), b.axis)])]
            if labels is not None or metric:
                these = {end.original: values[end.original] for end in self.outputs}
                those = {end.original: self.recorded(end, index) for end in self.outputs}
                samples = samples_in(network, batch.feeds)
                scores.append(score(batch, samples, samples, (these, those), metric))
        self.drift: dict[Boundary, Sums] = {boundary: each[0] for boundary, each in sums.items()}
        self.accuracy: Accuracy | None = reduce(Accuracy.__add__, scores) if scores else None

    def recorded(self, boundary: Boundary, batch: int) -> Array:
        """In the original's layout."""
        return boundary.to_original(self._pieces[boundary.converted][batch])

    @cached_property
    def blocks(self) -> list["RecordedBlock"]:
        inputs = [Boundary(port.name, "") for port in self.original.network.inputs]
        stops = {self.original.first_copy.get(b.original, b.original): b for b in (*inputs, *self.boundaries)}
        return [RecordedBlock(self, b, Side(self.original, b.original, stops)) for b in self.boundaries]

    @property
    def spans(self) -> list["RecordedBlock"]:
        return self.blocks

    @cached_property
    def band(self) -> Mapping[Boundary, float]:
        noise = self.originals.noise([boundary.original for boundary in self.boundaries], weights=False)
        return {b: self.number_type.floor / 4 + BAND * self.coarser * noise[b.original] for b in self.boundaries}

    def unmatched(self) -> Iterator[tuple[str, str, str]]:
        covered = {node for block in self.blocks for node in block.nodes}
        heads = (stage.head for stage in self.original.stages if stage.head and stage.head not in covered)
        yield from (("original", head.label, head.kind) for head in heads)
        paired = {b.converted for b in self.boundaries} | self.feeds[0].keys()
        yield from (("converted", name, "recorded tensor") for name in self.twin.arrays if name not in paired)

    def values(self, boundary: Boundary, feeds: Feeds) -> tuple[Array, Array]:
        index = next(i for i, each in enumerate(self.feeds) if all(map(np.array_equal, each.values(), feeds.values())))
        side = self.originals if index == 0 else Activations(self.original.network, [feeds], self.providers)
        return side[boundary.original][0], self.recorded(boundary, index)

    def _pair(self, pins: dict[str, str]) -> Iterator[Boundary]:
        """The closest pairs first. The outputs pair by shape alone if they must, since a fault may have ruined them."""
        original, network = self.original, self.original.network
        inner = [name for node in network.nodes if node in original.live and not node.scope for name in node.outputs]
        inner = [name for name in inner if name in original.stage_of]
        for these, those in pins.items():
            for name, known in ((these, inner), (those, self._pieces)):
                if name not in known:
                    raise FoldvizError(f"There is no tensor named {name!r} to pin.{suggestion(name, known)}")
        values = session(network, self.providers, inner).run(self.feeds[0])
        by_size: dict[int, list[str]] = defaultdict(list)
        for name, value in values.items():
            if isinstance(value, np.ndarray) and value.dtype.kind != "O" and value.size:
                by_size[value.size].append(name)
        ends, candidates = {port.name for port in network.outputs}, []
        for recorded, (piece, *_) in self._pieces.items():
            if any(np.array_equal(piece, given) for given in self.feeds[0].values()):
                continue
            for name in by_size[piece.size]:
                x = values[name]
                for boundary in _layouts(Boundary(name, recorded, axis=original.channel_axis(name, x.ndim)), x, piece):
                    distance, correlation = _resemblance(x, boundary.to_original(piece))
                    if pins.get(name) == recorded:
                        candidates.append((0, distance, boundary))
                    elif correlation > RELATED or distance < 0.1:
                        # Of equal tensors, such as a Flatten's input and result, a namesake or an output is preferred.
                        favoured = name == recorded or (name in ends and x.shape == piece.shape)
                        candidates.append((1, (distance + 1e-9) / (2 if favoured else 1), boundary))
                    elif name == recorded or (name in ends and x.shape == piece.shape) or not is_sound(piece):
                        candidates.append((2 + (name != recorded) + (name not in ends), distance, boundary))
        these, those = set(), set()
        for *_, boundary in sorted(candidates, key=lambda candidate: candidate[:2]):
            if boundary.original not in these and boundary.converted not in those:
                these.add(boundary.original)
                those.add(boundary.converted)
                yield boundary


class RecordedBlock(Span):
    """The original's block runs on the recorded inputs, and should give the recorded result."""

    converted = None

    def __init__(self, bench: RecordedBench, output: Boundary, side: Side) -> None:
        super().__init__(side, output, bench.providers)
        self.bench, self.converted_name = bench, output.converted
        self._tried = range(min(len(bench.feeds), TRIED_BATCHES))

    def original_feeds(self) -> list[Feeds]:
        def value(start: Boundary, batch: int) -> Array:
            if not start.converted:
                return self.bench.feeds[batch][start.original]
            return np.asarray(self.bench.recorded(start, batch), start.dtype, order="C")

        return self._side.feeds([[value(start, i) for i in self._tried] for start in self.inputs], len(self._tried))

    def reference(self) -> list[Array]:
        return self.run_original()

    def run_converted(self) -> list[Array]:
        return [self.bench.recorded(self.output, batch) for batch in self._tried]

    @property
    def number_type(self) -> NumberType:
        return self.bench.number_type

    @cached_property
    def expected(self) -> float:
        return self.bench.coarser * self._noise(self._side, self.original, self.original_feeds())

    @cached_property
    def suspect(self) -> bool:
        drift = self.bench.drift
        if any(drift[start].overall == math.inf for start in self.inputs if start.converted):
            return False  # NaN and infinity count where they start
        return drift[self.output].overall == math.inf or self.exceeds_rounding()

    @property
    def non_finite(self) -> str:
        if not self.suspect or self.bench.drift[self.output].overall < math.inf:
            return ""
        return "original" if np.isfinite(self.bench.twin.arrays[self.output.converted]).all() else "converted"


def _batches(original: Skeleton, recording: Recording, inputs: Any, labels: Any) -> list[Batch]:
    network = original.network
    if isinstance(inputs, str | PathLike) and is_polygraphy(Path(inputs).expanduser()):
        inputs = read_polygraphy(Path(inputs).expanduser())
    if inputs is None:
        if any(port.name not in recording.arrays for port in network.inputs):
            raise FoldvizError(
                f"{recording.name} holds recorded activations. Pass the inputs that they were made from."
            )
        inputs = {port.name: recording.arrays[port.name] for port in network.inputs}
    parts = Data(network, inputs, labels).parts()
    batches = [batch._replace(feeds=copied(batch.feeds)) for part in parts for batch in part.batches(network)]
    for batch in batches:
        require_no_nan(batch.feeds)
    return batches


def _layouts(boundary: Boundary, x: Array, piece: Array) -> Iterator[Boundary]:
    """A recording may lack the batch axis, be flat, or be channels-last."""
    boundary = replace(boundary, dtype=x.dtype, shape=x.shape)
    sizes = [size for size in piece.shape if size != 1]
    for order in [tuple(range(x.ndim))] + [(0, *range(2, x.ndim), 1)] * (x.ndim > 2):
        shape = tuple(x.shape[axis] for axis in order)
        if len(sizes) <= 1 or sizes == [size for size in shape if size != 1]:
            yield replace(boundary, order=order, shapes=None if shape == piece.shape else (shape, piece.shape))


def _resemblance(x: Array, y: Array) -> tuple[float, float]:
    """The relative distance and the correlation, where both are finite."""
    places = np.unique(np.linspace(0, x.size - 1, GLANCE).astype(int))
    x, y = (numbers(array.flat[places]).astype(np.float64) for array in (x, y))
    finite = np.isfinite(x) & np.isfinite(y)
    if not finite.any():
        return math.inf, 0.0
    x, y = x[finite], y[finite]
    with np.errstate(all="ignore"):
        distance = np.linalg.norm(x - y) / max(np.linalg.norm(x), np.linalg.norm(y), 1e-300)
        return float(distance), float(np.nan_to_num(np.corrcoef(x, y)[0, 1])) if len(x) > 16 else 0.0


def _holds_halves(array: Array) -> bool:
    """Devices hand float16 results over as float32, but the values still lie on the coarser grid."""
    with np.errstate(all="ignore"):
        return is_float(array.dtype) and np.array_equal(array, array.astype(np.float16), equal_nan=True)
