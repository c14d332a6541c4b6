"""Comparing a network with activations that were recorded elsewhere.

There is no graph to match, so tensors pair by shape and value. And there is no converted block to feed, so a block's
own error is found the other way round: the original's block runs on the recorded inputs.
"""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from foldviz.drift.accuracy import Accuracy, Metric, score
from foldviz.drift.activations import Activations, Providers, session
from foldviz.drift.bench import BAND
from foldviz.drift.blocks import Side, Span
from foldviz.drift.boundaries import Boundary
from foldviz.drift.matching import Pins
from foldviz.drift.polygraphy import polygraphy_files, read_polygraphy
from foldviz.drift.recordings import Recording
from foldviz.drift.resemblance import pair_by_value
from foldviz.drift.rounding import TYPES, NumberType, number_type
from foldviz.drift.settling import undone_later
from foldviz.drift.skeleton import Skeleton
from foldviz.drift.streaming import copied, require_no_nan, samples_in
from foldviz.drift.sums import Sums, is_sound, summed
from foldviz.errors import FoldvizError
from foldviz.graph import Array
from foldviz.graph.tensor import is_float
from foldviz.progress import track
from foldviz.runtime.data import Batch, Data
from foldviz.runtime.feeds import Feeds
from foldviz.saving import expanded
from foldviz.text import counted, listed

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
        firsts = {name: pieces[0] for name, pieces in self._pieces.items()}
        self.boundaries = pair_by_value(original, self.feeds[0], firsts, dict(pins or ()), providers)
        if not self.boundaries:
            raise FoldvizError(
                f"No tensor in {recording.name} resembles one of {network.name} on these "
                f"{counted(len(batches), 'input')}. Pass exactly the inputs that it was recorded with, in their order."
            )
        ends = {port.name for port in network.outputs}
        halves = [_holds_halves(firsts[b.converted]) for b in self.boundaries if b.original not in ends]
        halves = halves or [_holds_halves(firsts[b.converted]) for b in self.boundaries]
        self.coarser = COARSER if 2 * sum(halves) > len(halves) and number_type(network).name == "float32" else 1
        self.number_type = TYPES["float16"] if self.coarser > 1 else number_type(network)
        self.originals = Activations(network, self.feeds[:1], providers)
        self.outputs = [b for b in self.boundaries if b.original in ends] or self.boundaries[-1:]
        self.drift: dict[Boundary, Sums] = {}
        self.accuracy: Accuracy | None = None
        self._measure(batches, labels is not None or metric is not None, metric)

        # A tensor that the device has and the original lacks may have been taken for one that resembles it.
        mistaken = undone_later(self._blocks_between(self.boundaries))
        kept = {*dict(pins or ()), *(end.original for end in self.outputs)}
        mistaken = {b for b in mistaken if b.original not in kept and self.drift[b].overall < math.inf}
        self.boundaries = [boundary for boundary in self.boundaries if boundary not in mistaken]
        self.blocks = self.spans = self._blocks_between(self.boundaries)

    def recorded(self, boundary: Boundary, batch: int) -> Array:
        """In the original's layout."""
        return boundary.to_original(self._pieces[boundary.converted][batch])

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

    def objection(self) -> str:
        """What is wrong beyond the blocks, if anything is."""
        paired = {boundary.converted for boundary in self.boundaries}
        broken = [repr(name) for name in self._pieces if name not in paired and not is_sound(self.twin.arrays[name])]
        return f"the recorded {listed(broken)} holds NaN or infinity" if broken else ""

    def values(self, boundary: Boundary, feeds: Feeds) -> tuple[Array, Array]:
        index = next(i for i, each in enumerate(self.feeds) if all(map(np.array_equal, each.values(), feeds.values())))
        side = self.originals if index == 0 else Activations(self.original.network, [feeds], self.providers)
        return side[boundary.original][0], self.recorded(boundary, index)

    def _measure(self, batches: list[Batch], scored: bool, metric: Metric | None) -> None:
        network = self.original.network
        runner = session(network, self.providers, [boundary.original for boundary in self.boundaries])
        for index, batch in enumerate(track(batches, "Comparing", len(batches))):
            values = runner.run(batch.feeds)
            for boundary in self.boundaries:
                sums = Sums.of(values[boundary.original], self.recorded(boundary, index), boundary.axis)
                self.drift[boundary] = self.drift[boundary] + sums if index else sums
            if scored:
                these = {end.original: values[end.original] for end in self.outputs}
                those = {end.original: self.recorded(end, index) for end in self.outputs}
                samples = samples_in(network, batch.feeds)
                scores = score(batch, samples, samples, (these, those), metric)
                self.accuracy = self.accuracy + scores if self.accuracy else scores

    def _blocks_between(self, boundaries: list[Boundary]) -> list["RecordedBlock"]:
        inputs = [Boundary(port.name, "") for port in self.original.network.inputs]
        stops = {self.original.first_copy.get(b.original, b.original): b for b in (*inputs, *boundaries)}
        return [RecordedBlock(self, b, Side(self.original, b.original, stops)) for b in boundaries]


class RecordedBlock(Span):
    """The original's block runs on the recorded inputs, and should give the recorded result."""

    converted = None

    def __init__(self, bench: RecordedBench, output: Boundary, side: Side) -> None:
        super().__init__(side, output, bench.providers)
        self.bench, self.converted_name, self.tried_inputs = bench, output.converted, self.inputs
        self._tried = range(min(len(bench.feeds), TRIED_BATCHES))

    def original_feeds(self, instead: Mapping[Boundary, list[Array]] | None = None) -> list[Feeds]:
        def value(start: Boundary, batch: int) -> Array:
            if instead and start in instead:
                return instead[start][batch]
            if not start.converted:
                return self.bench.feeds[batch][start.original]
            return np.asarray(self.bench.recorded(start, batch), start.dtype, order="C")

        values = [[value(start, i) for i in self._tried] for start in self.inputs]
        return self._side.feeds(values, self.bench.feeds[:TRIED_BATCHES])

    def reference(self) -> list[Array]:
        return self.run(self.original, self.original_feeds())

    def run_converted(self) -> list[Array]:
        return [self.bench.recorded(self.output, batch) for batch in self._tried]

    def carry(self, values: Mapping[Boundary, list[Array]]) -> tuple[list[Array], float]:
        results = self.run(self.original, self.original_feeds(values))
        return results, summed(results, self.run_converted()).overall

    @property
    def number_type(self) -> NumberType:
        return self.bench.number_type

    @cached_property
    def expected(self) -> float:
        noise = self._noise(self._side, self.original, self.original_feeds())
        return math.hypot(self.bench.coarser * noise, self._summing_error(), self._saturation_error())

    @cached_property
    def deviates(self) -> bool:
        drift = self.bench.drift
        if any(drift[start].overall == math.inf for start in self.inputs if start.converted):
            return False  # NaN and infinity count where they start
        return drift[self.output].overall == math.inf or self.exceeds_rounding()

    @property
    def non_finite(self) -> str:
        if not self.deviates or self.bench.drift[self.output].overall < math.inf:
            return ""
        return "original" if np.isfinite(self.bench.twin.arrays[self.output.converted]).all() else "converted"


def _batches(original: Skeleton, recording: Recording, inputs: Any, labels: Any) -> list[Batch]:
    network = original.network
    if isinstance(inputs, str | PathLike) and polygraphy_files(expanded(inputs)):
        inputs = read_polygraphy(expanded(inputs))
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


def _holds_halves(array: Array) -> bool:
    """Devices hand float16 results over as float32, but the values still lie on the coarser grid."""
    with np.errstate(all="ignore"):
        return is_float(array.dtype) and np.array_equal(array, array.astype(np.float16), equal_nan=True)
