"""Blocks: what each network does between matched tensors.

The error at a tensor is partly inherited from further up. Feeding both sides of a block the same activations leaves
its own error alone, and a block is suspect when that is more than its number type explains.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from foldviz.drift.activations import Activations, Providers, session
from foldviz.drift.boundaries import Boundary
from foldviz.drift.groups import Group, GroupErrors
from foldviz.drift.matching import LinearPair
from foldviz.drift.rounding import (
    FAINT,
    INT8,
    SATURATED_STEP,
    SATURATING,
    STEPS_PER_ERROR,
    NumberType,
    computes_in_integers,
    number_type,
    on_integer_grid,
    shaken,
    shaken_feeds,
    unrounded,
)
from foldviz.drift.skeleton import FAMILIES, Skeleton
from foldviz.drift.slips import Slip, slip_in
from foldviz.drift.sums import Sums, is_sound, numbers, summed
from foldviz.errors import CannotRun
from foldviz.graph import Array, Graph, Node, Port
from foldviz.graph.tensor import is_float
from foldviz.runtime.feeds import Feeds

if TYPE_CHECKING:
    from foldviz.drift.bench import Bench
    from foldviz.drift.recorded import RecordedBench

MARGIN = 6  # how many times the expected rounding error a block may have
SHAKES = 3  # one measurement of a few values' rounding may come out near zero by chance
SMALL = 2**20  # elements; for less, starting threads takes longer than they save


class Side:
    """One network's part of a block: all that computes `end` from boundaries."""

    def __init__(self, skeleton: Skeleton, end: str, stops: Mapping[str, Boundary]) -> None:
        self.skeleton, self.end = skeleton, end
        self._whole, self._starts = skeleton.between(end, stops)
        self.nodes = tuple(filter(skeleton.on_data_path, self._whole))
        self.inputs = tuple(stops[skeleton.first_copy.get(name, name)] for name in self._starts)
        stage = skeleton.stage_of.get(end)
        self.head = stage.head if stage and stage.head in self.nodes else next(iter(self.nodes), None)
        self.name = self.head.label if self.head else end

    def feeds(self, values: Sequence[Sequence[Any]], batches: Sequence[Feeds]) -> list[Feeds]:
        """`values` has, for each input, an array per batch. Weights that a batch overrides are passed on."""
        ports = self.skeleton.network.overridable
        return [
            {name: each[i] for name, each in zip(self._starts, values, strict=True)}
            | {port.name: batch[port.name] for port in ports if port.name in batch}
            for i, batch in enumerate(batches)
        ]

    def piece(self, feeds: list[Feeds]) -> Graph:
        """As a network of its own. A size that differs between the batches is left open."""
        ports = []
        for name in self._starts:
            if not isinstance(feeds[0][name], np.ndarray):  # a sequence or a map
                ports.append(self.skeleton.network.shapes.port(name))
                continue
            sizes = zip(*(batch[name].shape for batch in feeds), strict=False)
            shape = [each[0] if len(set(each)) == 1 else None for each in sizes]
            ports.append(Port.of(name, feeds[0][name].dtype, shape))
        return self.skeleton.network.part(self._whole, ports, [Port.of(self.end)])


class Span(ABC):
    """What is known of any block, even if the converted side is only a recording."""

    bench: "Bench | RecordedBench"
    converted_name: str
    tried_inputs: tuple[Boundary, ...]  # of the side that runs on the other's activations
    passes_maps = False  # whether a per-channel map on its inputs may come out as one on its result
    converted_nodes: tuple[Node, ...] = ()
    linear: tuple[LinearPair, ...] = ()

    def __init__(self, side: Side, output: Boundary, providers: Providers) -> None:
        self._side, self.output, self._providers = side, output, providers
        self.name, self.head, self.nodes, self.inputs = side.name, side.head, side.nodes, side.inputs
        self.kind = " + ".join(dict.fromkeys(node.kind for node in self.nodes))

    @abstractmethod
    def original_feeds(self) -> list[Feeds]:
        """The activations that both sides are tried on, for each kept batch."""

    @abstractmethod
    def reference(self) -> list[Array]:
        """The original's results for those."""

    @abstractmethod
    def run_converted(self) -> list[Array]:
        """The converted side's results for those, in the original's layout."""

    @abstractmethod
    def carry(self, values: Mapping[Boundary, list[Array]]) -> tuple[list[Array], float]:
        """The results and the error of the side that is tried, when some of its inputs have its own `values`."""

    @property
    @abstractmethod
    def number_type(self) -> NumberType: ...

    @property
    @abstractmethod
    def expected(self) -> float:
        """The own error that rounding should cause on this data."""

    @property
    @abstractmethod
    def deviates(self) -> bool:
        """Whether its results show a fault of its own."""

    @abstractmethod
    def _rounding_changes(self, seed: int) -> Iterator[list[Array]]:
        """For each side, how its results change when its values are moved by one step, in the original's layout."""

    @property
    def slips(self) -> Sequence[Slip]:
        """Faults that its weights show."""
        return ()

    @property
    def suspect(self) -> bool:
        return self.deviates or bool(self.slips)

    @property
    @abstractmethod
    def non_finite(self) -> str:
        """The side, "original" or "converted", on which NaN or infinity starts here, if it does."""

    @cached_property
    def original(self) -> Graph:
        return self._side.piece(self.original_feeds())

    @cached_property
    def own(self) -> Sums:
        return self._measure()

    def _measure(self) -> Sums:
        try:
            results = self.run_converted()
        except CannotRun:  # the original's activations do not fit it
            results = [np.array(np.nan)] * len(self.reference())
        return summed(self.reference(), results, self.output.axis)

    @property
    def own_error(self) -> float:
        return self.own.overall

    @property
    def limit(self) -> float:
        """The largest own error that rounding explains."""
        return self.number_type.floor + MARGIN * self.expected

    def exceeds_rounding(self) -> bool:
        return self.own_error > self.number_type.floor and (self.own_error == math.inf or self.own_error > self.limit)

    def groups(self, results: Sequence[Array]) -> GroupErrors:
        samples = cycle(map(self.bench.batching.samples, self.bench.feeds))
        batches = zip(self.reference(), results, samples, strict=False)
        probabilities = self.saturates or self.bench.original.holds_probabilities(self.output.original)
        return GroupErrors.over(batches, probabilities, self.number_type)

    @cached_property
    def wrong_group(self) -> Group | None:
        """Values that are further off than their rounding explains, and that larger ones hide in the own error."""
        if not self.bench.hides_error or self.own_error == math.inf or not is_float(self.output.dtype):
            return None
        errors, reference = self.groups(self.run_converted()), self.reference()
        wrong = {axis: errors.errors(axis) > FAINT * self.number_type.floor for axis in errors.axes}
        try:
            for seed in range(SHAKES):
                for changes in self._rounding_changes(seed) if any(map(np.any, wrong.values())) else ():
                    noise = self.groups([x + change for x, change in zip(reference, changes, strict=True)])
                    for axis, slices in noise.axes.items():
                        # The fewer values a slice has, the less sure is the measure of its rounding.
                        margin = MARGIN * (1 + 4 / math.sqrt(errors.values / len(slices.dd)))
                        wrong[axis] &= errors.axes[axis].dd > margin**2 * slices.dd
        except CannotRun:
            return None
        groups = (errors.group(axis, np.flatnonzero(flags)) for axis, flags in wrong.items() if flags.any())
        return max(groups, key=lambda group: group.error, default=None)

    def run(self, piece: Graph, feeds: Sequence[Feeds]) -> list[Array]:
        small = piece.parameters + _sizes(feeds[0]).sum() < SMALL
        loose = piece.derive(inputs=tuple(Port.of(p.name, p.dtype) if p.dtype else p for p in piece.inputs))
        runner = session(loose, self._providers, threads=int(small))
        return [runner.run(batch)[runner.outputs[0]] for batch in feeds]

    def error_of(self, results: Sequence[Array]) -> float:
        """The relative L2 error against the original's result. It is infinite for NaN, or for another shape."""
        return summed(self.reference(), results).overall

    def _noise(self, side: Side, piece: Graph, feeds: list[Feeds]) -> float:
        """The error that one side's rounding causes, relative to the original's result."""
        try:
            return self._rounding_error(summed(*self._shaken_results(side, piece, feeds)))
        except CannotRun:
            return 0.0

    def _shaken_results(
        self, side: Side, piece: Graph, feeds: list[Feeds], seed: int = 0
    ) -> tuple[list[Array], list[Array]]:
        """As they are, and with the side's values moved by one step."""
        moved = self.run(shaken(piece, side.skeleton.constant, seed), [shaken_feeds(batch, seed) for batch in feeds])
        return self.run(piece, feeds), moved

    def _changes(self, side: Side, piece: Graph, feeds: list[Feeds], seed: int) -> list[Array]:
        with np.errstate(all="ignore"):
            pairs = zip(*self._shaken_results(side, piece, feeds, seed), strict=True)
            return [np.nan_to_num(numbers(moved) - numbers(x), posinf=0, neginf=0) for x, moved in pairs]

    def _rounding_error(self, shaken: Sums) -> float:
        change = shaken.dd.sum()
        energy = summed(reference := self.reference(), reference).xx.sum()
        return math.sqrt(change / (energy or 1)) / STEPS_PER_ERROR if math.isfinite(change) else 0.0

    def _summing_error(self) -> float:
        """An average over a whole map rounds at each of its many additions, which moving its terms hardly changes."""
        if all(FAMILIES.get(node.op) != "average" for node in self.nodes) or self.number_type.name == "float64":
            return 0.0
        terms = _sizes(self.original_feeds()[0]).max(initial=0) / max(np.size(self.reference()[0]), 1)
        return 2**-24 * math.sqrt(terms)

    @property
    def saturates(self) -> bool:
        return any(node.op in SATURATING for node in self.nodes)

    def _saturation_error(self) -> float:
        if not self.saturates or self.number_type.name == "float64":
            return 0.0
        reference = self.reference()
        energy = summed(reference, reference).xx.sum()
        return SATURATED_STEP / STEPS_PER_ERROR * math.sqrt(sum(map(np.size, reference)) / (energy or 1))

    def __repr__(self) -> str:
        return f"<Block {self.name!r}>"


class Block(Span):
    """A block of two networks. Both sides are tried on the original's activations."""

    bench: "Bench"

    def __init__(self, bench: "Bench", output: Boundary, original: Side, converted: Side) -> None:
        super().__init__(original, output, bench.providers)
        self.bench, self._twin = bench, converted
        self.converted_name, self.converted_nodes = converted.name, converted.nodes
        self.converted_inputs = self.tried_inputs = converted.inputs
        pairs, theirs = (bench.linear.get(node.name) for node in self.nodes), set(converted.nodes)
        self.linear = tuple(pair for pair in pairs if pair and pair.converted.node in theirs)
        self.passes_maps = not self.linear

    @cached_property
    def converted(self) -> Graph:
        return self._twin.piece(self.converted_feeds())

    def reference(self) -> list[Array]:
        return self.bench.reference(self.output.original)

    def original_feeds(self) -> list[Feeds]:
        return self._side.feeds([self.bench.reference(start.original) for start in self.inputs], self.bench.feeds)

    def converted_feeds(self, instead: Mapping[Boundary, list[Array]] | None = None) -> list[Feeds]:
        """The original's activations in the converted block's layout; or at some boundaries, other values."""
        values = [
            (instead or {}).get(start) or [start.to_converted(x) for x in self.bench.reference(start.original)]
            for start in self.converted_inputs
        ]
        return self._twin.feeds(values, self.bench.feeds)

    def run_converted(self, piece: Graph | None = None) -> list[Array]:
        """Run the converted block, or an edited copy of it. The results have the original's layout."""
        return [self.output.to_original(y) for y in self.run(piece or self.converted, self.converted_feeds())]

    def carry(self, values: Mapping[Boundary, list[Array]]) -> tuple[list[Array], float]:
        results = self.run(self._unrounded, self.converted_feeds(values))
        return results, self.error_of([self.output.to_original(y) for y in results])

    def run_original_on(self, twins: Activations) -> list[Array]:
        """Run the original's block on the converted network's activations."""
        values = []
        for start in self.inputs:
            own = self.bench.reference(start.original)
            theirs = map(start.to_original, twins[start.converted]) if start.converted else own
            values.append([np.asarray(y, own[0].dtype, order="C") for y in theirs])
        return self.run(self.original, self._side.feeds(values, self.bench.feeds))

    @cached_property
    def number_type(self) -> NumberType:
        return number_type(self.original, self.converted)

    @cached_property
    def expected(self) -> float:
        return math.hypot(
            self._integer_error(),
            self._summing_error(),
            self._saturation_error(),
            self._noise(self._side, self.original, self.original_feeds()),
            self._noise(self._twin, self.converted, self.converted_feeds()),
        )

    def exceeds_rounding(self) -> bool:
        return super().exceeds_rounding() and not self._is_only_rounded

    @cached_property
    def _unrounded(self) -> Graph:
        return unrounded(self.converted, self._twin.skeleton.constant) if self.number_type is INT8 else self.converted

    @cached_property
    def _is_only_rounded(self) -> bool:
        """Beside an outlier, most values round the same way, and that costs more than random steps would."""
        if self.number_type is not INT8 or self.own_error == math.inf:
            return False
        return self.error_of(self.run_converted(self._unrounded)) <= self.limit

    def _integer_error(self) -> float:
        """An operator that rounds inside itself shows no grid, so the original's values get one of as many bits."""
        bits = [node.attrs.get("bits", 8) for node in self.nodes + self.converted_nodes if computes_in_integers(node)]
        if not bits:
            return 0.0
        moved = self.run(*on_integer_grid(self.original, self.original_feeds(), min(bits)))
        return self._rounding_error(summed(self.reference(), moved))

    def _rounding_changes(self, seed: int) -> Iterator[list[Array]]:
        yield self._changes(self._side, self.original, self.original_feeds(), seed)
        changes = self._changes(self._twin, self.converted, self.converted_feeds(), seed)
        yield [self.output.to_original(change) for change in changes]

    @cached_property
    def slips(self) -> Sequence[Slip]:
        pairs = self.linear if self.bench.number_type.name == "float32" else ()
        return [slip for pair in pairs if (slip := slip_in(self.bench.matching, pair))]

    @cached_property
    def deviates(self) -> bool:
        if self.bench.is_quiet(self):
            return self.wrong_group is not None
        if self.own_error == math.inf:  # NaN and infinity count where they start
            return all(is_sound(array) for batch in self.converted_feeds() for array in batch.values())
        return self.exceeds_rounding() or self.wrong_group is not None

    def _measure(self) -> Sums:
        """Quantisers that were calibrated behind a fault clip the original's activations, through no fault of their
        own. So a quantised block that fails on those gets a second try, on the converted network's."""
        first = super()._measure()
        # Rounding the original's activations can also turn two scores into a tie, and change a label.
        retried = self.number_type is INT8 or (self.output.labels and self.number_type.is_coarse)
        if not retried or first.overall <= self.limit or (first.overall == math.inf and not self.output.labels):
            return first
        twins = self.bench.twin_activations()
        try:
            results = [self.output.to_original(y) for y in twins[self.output.converted]]
            second = summed(self.run_original_on(twins), results, self.output.axis)
        except CannotRun:
            return first
        # A quantiser's error has the same size however small the signal, so the larger signal is the fair measure.
        second = (
            replace(second, xx=first.xx) if first.xx.sum() > second.xx.sum() and len(first) == len(second) else second
        )
        return second if second.overall <= self.limit else first

    @cached_property
    def non_finite(self) -> str:
        if not self.deviates or self.own_error < math.inf:
            return ""
        if not all(map(is_sound, self.reference())):
            return "original"
        try:
            return "" if all(np.isfinite(numbers(y)).all() for y in self.run_converted()) else "converted"
        except CannotRun:
            return ""


def _sizes(feeds: Feeds) -> Array:
    return np.array([getattr(value, "size", 0) for value in feeds.values()], int)
