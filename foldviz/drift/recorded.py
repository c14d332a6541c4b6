"""Comparing a network with activations that were recorded elsewhere.

There is no graph to match, so tensors pair by shape and value. And there is no converted block to feed, so a block's
own error is found the other way round: the original's block runs on the recorded inputs.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from foldviz.drift.accuracy import Accuracy, Metric, score
from foldviz.drift.activations import Activations, Providers, session
from foldviz.drift.batching import AS_GIVEN, Batching, find_batching, rows_in
from foldviz.drift.bench import BAND
from foldviz.drift.blocks import MARGIN, Side, Span
from foldviz.drift.boundaries import Boundary
from foldviz.drift.groups import GroupErrors
from foldviz.drift.matching import Pins
from foldviz.drift.outcomes import Objection, Outcome
from foldviz.drift.outputs import batch_error, hides_error
from foldviz.drift.polygraphy import polygraphy_files, read_polygraphy
from foldviz.drift.recorded_outputs import output_objections
from foldviz.drift.recordings import Recording
from foldviz.drift.resemblance import pair_by_value
from foldviz.drift.rounding import FAINT, FLOAT32, TYPES, NumberType, number_type
from foldviz.drift.settling import undone_later
from foldviz.drift.skeleton import Skeleton
from foldviz.drift.streaming import copied, require_no_nan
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


class UndeclaredRounding(NamedTuple):
    blocks: list[Span]  # whose errors it would explain
    objection: Objection


class RecordedBench:
    FINER = "Record the results of more layers."
    generated = False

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
        self.batching, batches = _batches(original, recording, inputs, labels, providers)
        self.feeds = [batch.feeds for batch in batches]
        arrays = {name: np.atleast_1d(array) for name, array in recording.arrays.items() if array.dtype.kind in "fiub"}
        self._pieces = {name: pieces for name, x in arrays.items() if (pieces := _split(x, self.feeds))}
        firsts = {name: pieces[0] for name, pieces in self._pieces.items()}
        ends = {port.name for port in network.outputs}
        pins = dict(pins or ())
        pins = {name: name for name in ends & firsts.keys() & original.stage_of.keys() - {*pins.values()}} | pins
        self.boundaries = [
            replace(b, probabilities=b.original in ends and original.holds_probabilities(b.original))
            for b in pair_by_value(original, self.feeds[0], firsts, pins, providers)
        ]
        if not self.boundaries:
            raise FoldvizError(
                f"No tensor in {recording.name} resembles one of {network.name} on these "
                f"{counted(len(batches), 'input')}. Pass exactly the inputs that it was recorded with, in their order."
            )
        halves = [_holds_halves(arrays[b.converted]) for b in self.boundaries if b.original not in ends]
        halves = halves or [_holds_halves(arrays[b.converted]) for b in self.boundaries]
        self.coarser = COARSER if 2 * sum(halves) > len(halves) and number_type(network).name == "float32" else 1
        self.number_type = TYPES["float16"] if self.coarser > 1 else number_type(network)
        self.originals = Activations(network, self.feeds[:1], providers)
        self.outputs = [b for b in self.boundaries if b.original in ends] or self.boundaries[-1:]
        self.drift: dict[Boundary, Sums] = {}
        self.groups: dict[Boundary, GroupErrors] = {}
        self.accuracy: Accuracy | None = None
        worst = self._measure(batches, labels is not None or metric is not None, metric)
        self.tried = sorted({*range(min(len(batches), TRIED_BATCHES)), worst})
        self.hides_error = False

        # A tensor that the device has and the original lacks may have been taken for one that resembles it.
        mistaken = undone_later(self.cut()) | self._unlike_the_outputs()
        kept = {*pins, *(end.original for end in self.outputs)}
        mistaken = {b for b in mistaken if b.original not in kept and self.drift[b].overall < math.inf}
        self.boundaries = [boundary for boundary in self.boundaries if boundary not in mistaken]
        self.hides_error = hides_error(self)

    def _unlike_the_outputs(self) -> set[Boundary]:
        """Where every output agrees, a tensor that is far off is one that a fold changed."""
        if {end.original for end in self.outputs} != {port.name for port in self.original.network.outputs}:
            return set()
        if hides_error(self) or any(self.drift[end].overall > BAND * self.band[end] for end in self.outputs):
            return set()
        return {b for b in self.boundaries if self.drift[b].overall > FAINT * self.band[b]}

    def cut(self) -> list["RecordedBlock"]:
        return self.blocks_between(self.boundaries)

    @property
    def worst_slice(self) -> float:
        return max(errors.worst for errors in self.groups.values())

    def recorded(self, boundary: Boundary, batch: int) -> Array:
        """In the original's layout."""
        return boundary.to_original(self._pieces[boundary.converted][batch])

    @cached_property
    def band(self) -> Mapping[Boundary, float]:
        noise = self.originals.noise([boundary.original for boundary in self.boundaries], weights=False)
        return {b: self.number_type.floor / 4 + BAND * self.coarser * noise[b.original] for b in self.boundaries}

    def unmatched(self) -> Iterator[tuple[str, str, str]]:
        covered = {node for block in self.cut() for node in block.nodes}
        heads = (stage.head for stage in self.original.stages if stage.head and stage.head not in covered)
        yield from (("original", head.label, head.kind) for head in heads)
        paired = {b.converted for b in self.boundaries} | self.feeds[0].keys()
        yield from (("converted", name, "recorded tensor") for name in self.twin.arrays if name not in paired)

    def objections(self) -> Iterator[Objection]:
        """What is wrong or unknown beyond the blocks."""
        paired = {boundary.converted for boundary in self.boundaries} | self.feeds[0].keys()
        others = {name: array for name, array in self.twin.arrays.items() if name not in paired}
        if broken := [repr(name) for name in others if name in self._pieces and not is_sound(others[name])]:
            reason = f"the recorded {listed(broken)} holds NaN or infinity"
            yield Objection(Outcome.DIFFERENT, reason, "Look for an overflow or a division by zero on the device.")
        yield from output_objections(self, others)

    def undeclared_rounding(self, blocks: Sequence[Span]) -> UndeclaredRounding | None:
        """A recording does not say whether the device had float16 weights or TF32, but most layers then show it."""
        if self.number_type is not FLOAT32:
            return None
        layers = {stage.head for stage in self.original.stages if stage.linear}
        weighted = [block for block in blocks if not layers.isdisjoint(block.nodes)]
        within = [block for block in blocks if block.deviates and _could_be_float16(block)]
        telling = [block for block in within if block in weighted and block.own_error > FAINT * FLOAT32.floor / 4]
        if 2 * len(telling) <= len(weighted):
            return None
        reason = (
            "most layers are off by as much as float16 weights or TF32 would cause, which a recording cannot declare"
        )
        remedy = "Record it with float32 weights and TF32 off, or compare the converted model's own file."
        return UndeclaredRounding(within, Objection(Outcome.CANNOT_TELL, reason, remedy))

    def values(self, boundary: Boundary, feeds: Feeds) -> tuple[Array, Array]:
        index = next(i for i, each in enumerate(self.feeds) if all(map(np.array_equal, each.values(), feeds.values())))
        side = self.originals if index == 0 else Activations(self.original.network, [feeds], self.providers)
        return side[boundary.original][0], self.recorded(boundary, index)

    def _measure(self, batches: list[Batch], scored: bool, metric: Metric | None) -> int:
        """Add up the errors, and return the worst batch."""
        network, errors = self.original.network, []
        runner = session(network, self.providers, [boundary.original for boundary in self.boundaries])
        for index, batch in enumerate(track(batches, "Comparing", len(batches))):
            values = runner.run(batch.feeds)
            pairs = {b: (values[b.original], self.recorded(b, index)) for b in self.boundaries}
            samples = self.batching.samples(batch.feeds)
            drift = {b: Sums.of(*pair, b.axis) for b, pair in pairs.items()}
            groups = {
                end: GroupErrors.of(*pairs[end], samples, end.probabilities, self.number_type) for end in self.outputs
            }
            errors.append(batch_error(drift, groups, self.number_type))
            self.drift = {b: self.drift[b] + sums if index else sums for b, sums in drift.items()}
            self.groups = {end: self.groups[end] + each if index else each for end, each in groups.items()}
            if scored:
                these = {end.original: values[end.original] for end in self.outputs}
                those = {end.original: self.recorded(end, index) for end in self.outputs}
                rows = rows_in(batch.feeds)
                scores = score(batch, rows, rows, (these, those), metric)
                self.accuracy = self.accuracy + scores if self.accuracy else scores
        return int(np.argmax(errors))

    def blocks_between(self, boundaries: Sequence[Boundary]) -> list["RecordedBlock"]:
        inputs = [Boundary(port.name, "") for port in self.original.network.inputs]
        stops = {self.original.first_copy.get(b.original, b.original): b for b in (*inputs, *boundaries)}
        return [RecordedBlock(self, b, Side(self.original, b.original, stops)) for b in boundaries]


class RecordedBlock(Span):
    """The original's block runs on the recorded inputs, and should give the recorded result."""

    bench: RecordedBench
    converted = None

    def __init__(self, bench: RecordedBench, output: Boundary, side: Side) -> None:
        super().__init__(side, output, bench.providers)
        self.bench, self.converted_name, self.tried_inputs = bench, output.converted, self.inputs
        self._tried = bench.tried

    def original_feeds(self, instead: Mapping[Boundary, list[Array]] | None = None) -> list[Feeds]:
        def value(start: Boundary, batch: int) -> Array:
            if instead and start in instead:
                return instead[start][self._tried.index(batch)]
            if not start.converted:
                return self.bench.feeds[batch][start.original]
            return np.asarray(self.bench.recorded(start, batch), start.dtype, order="C")

        values = [[value(start, i) for i in self._tried] for start in self.inputs]
        return self._side.feeds(values, [self.bench.feeds[i] for i in self._tried])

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

    def _rounding_changes(self, seed: int) -> Iterator[list[Array]]:
        changes = self._changes(self._side, self.original, self.original_feeds(), seed)
        yield [self.bench.coarser * change for change in changes]

    @cached_property
    def deviates(self) -> bool:
        drift = self.bench.drift
        if any(drift[start].overall == math.inf for start in self.inputs if start.converted):
            return False  # NaN and infinity count where they start
        return drift[self.output].overall == math.inf or self.exceeds_rounding() or self.wrong_group is not None

    @property
    def non_finite(self) -> str:
        if not self.deviates or self.bench.drift[self.output].overall < math.inf:
            return ""
        if not all(map(is_sound, self.reference())):
            return "original"
        return "" if np.isfinite(self.bench.twin.arrays[self.output.converted]).all() else "converted"


def _batches(
    original: Skeleton, recording: Recording, inputs: Any, labels: Any, providers: Providers
) -> tuple[Batching, list[Batch]]:
    network = original.network
    if isinstance(inputs, str | PathLike) and polygraphy_files(expanded(inputs)):
        inputs = read_polygraphy(expanded(inputs))
    if inputs is None:
        if any(port.name not in recording.arrays for port in network.inputs):
            raise FoldvizError(
                f"{recording.name} holds recorded activations. Pass the inputs that they were made from."
            )
        inputs = {port.name: recording.arrays[port.name] for port in network.inputs}
    data = Data(network, inputs, labels)
    batching = find_batching(data, providers, original)
    rows = batching.rows if batching.samplewise else AS_GIVEN  # the device got all of it
    batches = [batch._replace(feeds=copied(batch.feeds)) for batch in data.batches(rows)]
    for batch in batches:
        require_no_nan(batch.feeds)
    return batching, batches


def _split(array: Array, batches: Sequence[Feeds]) -> list[Array]:
    """A piece for each batch, along the first axis that divides so. Nothing if there is none."""
    ends = np.cumsum([rows_in(feeds) for feeds in batches])
    for axis, size in enumerate(array.shape):
        if not (ends * size % ends[-1]).any():
            return np.split(array, ends[:-1] * size // ends[-1], axis)
        if size != 1:
            break
    return []


def _could_be_float16(block: Span) -> bool:
    half = TYPES["float16"]
    groups = block.groups(block.run_converted()).groups()
    return block.own_error <= half.floor + MARGIN * COARSER * block.expected and all(
        g.error < half.ruin for g in groups
    )


def _holds_halves(array: Array) -> bool:
    """Devices hand float16 results over as float32, but the values still lie on the coarser grid."""
    with np.errstate(all="ignore"):
        return is_float(array.dtype) and np.array_equal(array, array.astype(np.float16), equal_nan=True)
