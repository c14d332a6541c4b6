"""A block: what each network does between matched tensors, and whether its own error is more than rounding.

The error at a tensor is partly inherited from further up. Feeding both sides of a block the original's activations
leaves its own error alone, and a block is suspect when that is more than its number type explains.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from foldviz.drift.blocks.epsilon_check import EpsilonFault, epsilon_fault
from foldviz.drift.blocks.rounding_error import Perturbation, operator_error, run_piece, saturates, step_error
from foldviz.drift.matching import Boundary, CanonicalGraph
from foldviz.drift.measuring import ErrorStatistics, Group, GroupErrors, ModelPair, error_statistics, is_finite, numbers
from foldviz.errors import CannotRun
from foldviz.graph import Array, Graph, Port
from foldviz.graph.tensor import is_float
from foldviz.runtime.data.feeds import Feeds
from foldviz.runtime.number_types import computes_in_integers, number_type
from foldviz.runtime.perturbation import on_integer_grid, unrounded
from foldviz.runtime.tolerances import FLOAT32, GROWTH, INT8, MARGIN, PERTURBATIONS, REFITTED, NumberType


class Side:
    """One network's part of a block: all that computes `end` from boundaries."""

    def __init__(self, canonical: CanonicalGraph, end: str, stops: Mapping[str, Boundary]) -> None:
        self.canonical, self.end = canonical, end
        self._whole, self._starts = canonical.between(end, stops)
        self.nodes = tuple(filter(canonical.on_data_path, self._whole))
        self.inputs = tuple(stops[canonical.first_copy.get(name, name)] for name in self._starts)
        read = {end, *(name for node in self.nodes for name in node.reads())}  # of the others, only the shape counts
        self.value_inputs = tuple(start for name, start in zip(self._starts, self.inputs, strict=True) if name in read)
        stage = canonical.stage_of.get(end)
        self.head = stage.head if stage and stage.head in self.nodes else next(iter(self.nodes), None)
        self.name = self.head.label if self.head else end

    def feeds(self, values: Sequence[Sequence[Any]], batches: Sequence[Feeds]) -> list[Feeds]:
        """`values` has, for each input, an array per batch. Weights that a batch overrides are passed on."""
        ports = self.canonical.network.overridable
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
                ports.append(self.canonical.network.shapes.port(name))
                continue
            sizes = zip(*(batch[name].shape for batch in feeds), strict=False)
            shape = [each[0] if len(set(each)) == 1 else None for each in sizes]
            ports.append(Port.of(name, feeds[0][name].dtype, shape))
        return self.canonical.network.part(self._whole, ports, [Port.of(self.end)])


class Block:
    can_run = True  # whether its converted side runs alone
    coarser = 1  # how many times more coarsely the twin rounds than the sides that run show

    def __init__(self, models: ModelPair, output: Boundary, original: Side, converted: Side) -> None:
        self.models, self.output, self._side, self._twin = models, output, original, converted
        self.name, self.head, self.nodes, self.inputs = original.name, original.head, original.nodes, original.inputs
        self.kind = " + ".join(dict.fromkeys(node.kind for node in self.nodes))
        self.converted_name, self.converted_nodes = converted.name, converted.nodes
        self.converted_inputs = converted.inputs
        self.shown_nodes = converted.nodes  # the same, also where they cannot stand in for the twin
        pairs, theirs = (models.linear.get(node.name) for node in self.nodes), set(converted.nodes)
        self.linear = tuple(pair for pair in pairs if pair and pair.converted.node in theirs)
        self.value_inputs = {*original.value_inputs, *converted.value_inputs}
        self.tried_inputs = converted.value_inputs  # of the side that runs on the other's activations
        self.passes_maps = not self.linear  # whether a per-channel map on its inputs may come out as one

    # Running

    @cached_property
    def original(self) -> Graph:
        return self._side.piece(self.original_feeds())

    @cached_property
    def converted(self) -> Graph:
        return self._twin.piece(self.converted_feeds())

    def original_feeds(self) -> list[Feeds]:
        """The activations that both sides are tried on, for each kept batch."""
        return self._side.feeds([self.models.reference(start.original) for start in self.inputs], self.models.feeds)

    def converted_feeds(self, instead: Mapping[Boundary, list[Array]] | None = None) -> list[Feeds]:
        """The original's activations in the converted block's layout; or at some boundaries, other values."""
        values = [
            (instead or {}).get(start) or [start.to_converted(x) for x in self.models.reference(start.original)]
            for start in self.converted_inputs
        ]
        return self._twin.feeds(values, self.models.feeds)

    def twin_feeds(self, instead: Mapping[Boundary, list[Array]] | None = None) -> list[Feeds]:
        """The converted network's activations in the original block's layout; or at some boundaries, other values."""
        values = []
        for start in self.inputs:
            own = self.models.reference(start.original)
            theirs = (instead or {}).get(start) or (self.models.twin_values(start) if start.converted else own)
            values.append([np.asarray(y, own[0].dtype, order="C") if hasattr(y, "dtype") else y for y in theirs])
        return self._side.feeds(values, self.models.feeds)

    def run(self, piece: Graph, feeds: Sequence[Feeds]) -> list[Array]:
        return run_piece(self.models.originals.backend, piece, feeds)

    def reference(self) -> list[Array]:
        """The original's results for `original_feeds`."""
        return self.models.reference(self.output.original)

    def run_converted(self, piece: Graph | None = None) -> list[Array]:
        """Run the converted block, or an edited copy of it. The results have the original's layout."""
        return [self.output.to_original(y) for y in self.run(piece or self.converted, self.converted_feeds())]

    def carry(self, values: Mapping[Boundary, list[Array]]) -> tuple[list[Array], float]:
        """The results and the error of the side that is tried, when some of its inputs have its own `values`."""
        results = self.run(self._unrounded, self.converted_feeds(values))
        return results, self.error_of([self.output.to_original(y) for y in results])

    # Its own error

    @cached_property
    def own(self) -> ErrorStatistics:
        try:
            results = self.run_converted()
        except CannotRun:  # the original's activations do not fit it
            results = [np.array(np.nan)] * len(self.reference())
        return self._retried(error_statistics(self.reference(), results, self.output.axis))

    @property
    def own_error(self) -> float:
        return self.own.overall

    def error_of(self, results: Sequence[Array]) -> float:
        """The relative L2 error against the original's result. It is infinite for NaN, or for another shape."""
        return error_statistics(self.reference(), results).overall

    def _retried(self, first: ErrorStatistics) -> ErrorStatistics:
        """Quantisers that were calibrated behind a fault clip the original's activations, through no fault of their
        own. So a quantised block that fails on those gets a second try, on the converted network's."""
        # Rounding the original's activations can also turn two scores into a tie, and change a label.
        retried = self.number_type is INT8 or (self.output.labels and self.number_type.is_coarse)
        if not retried or self.is_rounding(first.overall) or (first.overall == math.inf and not self.output.labels):
            return first
        results = self.models.twin_values(self.output)
        try:
            second = error_statistics(self.run(self.original, self.twin_feeds()), results, self.output.axis)
        except CannotRun:
            return first
        # A quantiser's error has the same size however small the signal, so the larger signal is the fair measure.
        if first.xx.sum() > second.xx.sum() and len(first) == len(second):
            second = replace(second, xx=first.xx)
        return second if second.overall <= self.limit else first

    # What rounding explains

    @cached_property
    def number_type(self) -> NumberType:
        return number_type(self.original, self.converted)

    @cached_property
    def expected(self) -> float:
        """The own error that rounding should cause on this data."""
        reference, exact = self.reference(), self.number_type.name == "float64"
        inner = 0.0 if exact else operator_error(self.nodes, self.original_feeds()[0], reference)
        sides = (self.coarser * side.error(reference) for side in [*self._perturbations()][:-1])
        return math.hypot(inner, self._integer_error(), *sides, self._last_side_error)

    @cached_property
    def _last_side_error(self) -> float:
        """The part of `expected` that comes from the converted side, or from the original if only that one runs."""
        *_, side = self._perturbations()
        return self.coarser * side.error(self.reference())

    @property
    def limit(self) -> float:
        """The largest own error that rounding explains."""
        return self.number_type.floor + MARGIN * self.expected

    def is_rounding(self, error: float) -> bool:
        """Whether it is within `limit`, of which only as much is measured as decides that."""
        if error <= (floor := self.number_type.floor):
            return True
        return error < math.inf and (error <= floor + MARGIN * self._last_side_error or error <= self.limit)

    def _perturbations(self) -> Iterator[Perturbation]:
        backend = self.models.originals.backend
        yield Perturbation(backend, self.original, self.original_feeds(), self.models.original.constant)
        # The chance in a live Dropout is no rounding.
        if self.can_run and not any(map(self.models.converted.is_random, self.converted_nodes)):
            yield Perturbation(backend, self.converted, self.converted_feeds(), self.models.converted.constant)

    def _rounding_changes(self, seed: int) -> Iterator[list[Array]]:
        """For each side, how its results change when its values are moved by one step, in the original's layout."""
        for index, side in enumerate(self._perturbations()):
            yield [self.output.to_original(x) if index else self.coarser * x for x in side.changes(seed)]

    def _integer_error(self) -> float:
        """An operator that rounds inside itself shows no grid, so the original's values get one of as many bits."""
        bits = [node.attrs.get("bits", 8) for node in self.nodes + self.converted_nodes if computes_in_integers(node)]
        if not bits:
            return 0.0
        moved = self.run(*on_integer_grid(self.original, self.original_feeds(), min(bits)))
        return step_error(self.reference(), moved, self.reference())

    @cached_property
    def _unrounded(self) -> Graph:
        return unrounded(self.converted, self.models.converted.constant) if self.number_type is INT8 else self.converted

    @cached_property
    def _is_only_rounded(self) -> bool:
        """Beside an outlier, most values round the same way, and that costs more than random steps would."""
        if self.number_type is not INT8 or self.own_error == math.inf:
            return False
        return self.error_of(self.run_converted(self._unrounded)) <= self.limit

    # Whether it is at fault

    @property
    def suspect(self) -> bool:
        return self.deviates or bool(self.epsilon_faults)

    @cached_property
    def deviates(self) -> bool:
        """Whether its results show a fault of its own."""
        if self._is_quiet():
            return self.wrong_group is not None
        if self.own_error == math.inf:  # NaN and infinity count where they start
            return all(is_finite(array) for batch in self.converted_feeds() for array in batch.values())
        return self.exceeds_rounding() or self.wrong_group is not None

    def exceeds_rounding(self) -> bool:
        return not (self.is_rounding(self.own_error) or self._is_only_rounded or self._compensates())

    def _compensates(self) -> bool:
        """In an equalised int8 twin, factors are known only roughly, and layers are fitted to inherited error."""
        drift = self.models.drift
        if self.models.number_type is not INT8 or all(boundary.factors is None for boundary in drift):
            return False
        inherited = max((drift[start].overall for start in self.converted_inputs if start in drift), default=0.0)
        error = min(self.own_error, drift[self.output].overall if self.output in drift else math.inf)
        return error <= REFITTED * inherited + self.limit < math.inf

    @cached_property
    def epsilon_faults(self) -> Sequence[EpsilonFault]:
        """Faults that its weights show."""
        pairs = self.linear if self.models.number_type is FLOAT32 else ()
        return [fault for pair in pairs if (fault := epsilon_fault(self.models.matching, pair))]

    @cached_property
    def non_finite(self) -> str:
        """The side, "original" or "converted", on which NaN or infinity starts here, if it does."""
        if not self.deviates or not self._has_infinite_error():
            return ""
        if not all(map(is_finite, self.reference())):
            return "original"
        try:
            return "" if all(np.isfinite(numbers(y)).all() for y in self.run_converted()) else "converted"
        except CannotRun:
            return ""

    def groups(self, results: Sequence[Array]) -> GroupErrors:
        samples = map(self.models.batching.samples, self.models.feeds)
        batches = zip(self.reference(), results, samples, strict=False)
        probabilities = saturates(self.nodes) or self.models.original.holds_probabilities(self.output.original)
        return GroupErrors.over(batches, probabilities, self.number_type)

    @cached_property
    def wrong_group(self) -> Group | None:
        """Values that are further off than their rounding explains, and that larger ones hide in the own error."""
        if not self.models.hides_error or not is_float(self.output.dtype):
            return None
        try:
            errors, reference = self.groups(self.run_converted()), self.reference()
            wrong = {axis: errors.errors(axis) > self.number_type.accumulated for axis in errors.axes}
            if not any(map(np.any, wrong.values())) or self.own_error == math.inf:  # the second costs another run
                return None
            for seed in range(PERTURBATIONS):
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

    def _has_infinite_error(self) -> bool:
        return self.own_error == math.inf

    def _is_quiet(self) -> bool:
        """Whether the error behind it is so small that running it alone could show no fault."""
        drift, kind = self.models.drift, min(self.models.number_type, FLOAT32, key=lambda kind: kind.floor)
        inherited = max((drift[start].overall for start in self.converted_inputs if start in drift), default=0.0)
        return drift[self.output].overall <= min(kind.floor + GROWTH * inherited, kind.accumulated)

    def __repr__(self) -> str:
        return f"<Block {self.name!r}>"
