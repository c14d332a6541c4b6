"""Blocks: what each network does between matched tensors.

The error at a tensor is partly inherited from further up. Feeding the converted block the original's activations
leaves its own error alone, and a block is suspect when that is more than its number type explains.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from foldviz.drift.activations import Activations, session
from foldviz.drift.boundaries import Boundary
from foldviz.drift.matching import LinearPair
from foldviz.drift.rounding import (
    INT8,
    STEPS_PER_ERROR,
    NumberType,
    computes_in_integers,
    number_type,
    shaken,
    shaken_feeds,
)
from foldviz.drift.skeleton import Skeleton
from foldviz.drift.sums import Sums, is_sound, summed
from foldviz.errors import CannotRun
from foldviz.graph import Array, Network, Node, Port
from foldviz.runtime.feeds import Feeds

if TYPE_CHECKING:
    from foldviz.drift.bench import Bench

MARGIN = 6  # how many times the expected rounding error a block may have
SMALL = 2**20  # elements; for less, starting threads takes longer than they save


class Span:
    """What is known of any block, even if the converted side is only a recording."""

    converted: Network | None
    converted_nodes: tuple[Node, ...] = ()
    linear: tuple[LinearPair, ...] = ()
    converted_name: str
    suspect: bool
    non_finite: str
    own: Sums
    expected: float
    number_type: NumberType

    def __init__(self, skeleton: Skeleton, output: Boundary, stops: Mapping[str, Boundary]) -> None:
        self.output = output
        self._whole, self._starts = skeleton.between(output.original, stops)
        self.nodes = tuple(filter(skeleton.on_data_path, self._whole))
        self.inputs = tuple(stops[skeleton.first_copy.get(name, name)] for name in self._starts)
        stage = skeleton.stage_of.get(output.original)
        self.head = stage.head if stage and stage.head in self.nodes else next(iter(self.nodes), None)
        self.name = self.head.label if self.head else output.original
        self.kind = " + ".join(dict.fromkeys(node.kind for node in self.nodes))

    @property
    def own_error(self) -> float:
        return self.own.overall

    @property
    def channel_errors(self) -> Array:
        return self.own.error

    @property
    def limit(self) -> float:
        """The largest own error that rounding explains."""
        return self.number_type.floor + MARGIN * self.expected

    @property
    def exceeds_rounding(self) -> bool:
        return self.own_error > self.number_type.floor and (self.own_error == math.inf or self.own_error > self.limit)

    def __repr__(self) -> str:
        return f"<Block {self.name!r}>"


class Block(Span):
    def __init__(
        self, bench: "Bench", output: Boundary, these: Mapping[str, Boundary], those: Mapping[str, Boundary]
    ) -> None:
        """`these` and `those` hold all boundaries, by their tensors in the original and in the converted network."""
        super().__init__(bench.original, output, these)
        self.bench, side = bench, bench.converted
        self._converted_whole, self._converted_starts = side.between(output.converted, those)
        self.converted_nodes = tuple(filter(side.on_data_path, self._converted_whole))
        self.converted_inputs = tuple(those[side.first_copy.get(name, name)] for name in self._converted_starts)
        stage = side.stage_of.get(output.converted)
        head = stage.head if stage and stage.head in self.converted_nodes else next(iter(self.converted_nodes), None)
        self.converted_name = head.label if head else output.converted
        pairs = (bench.linear.get(node.name) for node in self.nodes)
        self.linear = tuple(pair for pair in pairs if pair and pair.converted.node in self.converted_nodes)

    @cached_property
    def original(self) -> Network:
        return self.bench.original.piece(self._whole, _ports(self.original_feeds()), self.output.original)

    @cached_property
    def converted(self) -> Network:  # type: ignore[override]
        return self.bench.converted.piece(self._converted_whole, _ports(self.converted_feeds()), self.output.converted)

    def reference(self) -> list[Array]:
        """The original's result on each kept batch."""
        return self.bench.reference(self.output.original)

    def original_feeds(self) -> list[Feeds]:
        return self._by_batch([self.bench.reference(start.original) for start in self.inputs], self._starts)

    def converted_feeds(self, instead: Mapping[Boundary, list[Array]] | None = None) -> list[Feeds]:
        """The original's activations in the converted block's layout; or at some boundaries, other values."""
        values = [
            (instead or {}).get(start) or [start.to_converted(x) for x in self.bench.reference(start.original)]
            for start in self.converted_inputs
        ]
        return self._by_batch(values, self._converted_starts)

    def run_original(self, piece: Network | None = None) -> list[Array]:
        """Run the original's block, or an edited copy of it."""
        return self.run(piece or self.original, self.original_feeds())

    def run_original_on(self, twins: Activations) -> list[Array]:
        """Run the original's block on the converted network's activations."""
        values = [
            [np.asarray(start.to_original(y), x.dtype, order="C") for y in twins[start.converted]]
            for start in self.inputs
            for x in self.bench.reference(start.original)[:1]
        ]
        return self.run(self.original, self._by_batch(values, self._starts))

    def run_converted(self, piece: Network | None = None) -> list[Array]:
        """Run the converted block, or an edited copy, on the original's activations. The result has their layout."""
        return [self.output.to_original(y) for y in self.run(piece or self.converted, self.converted_feeds())]

    def run(self, piece: Network, feeds: Sequence[Feeds]) -> list[Array]:
        small = piece.parameters + sum(np.size(array) for array in feeds[0].values()) < SMALL
        loose = piece.derive(inputs=tuple(Port.of(port.name, port.dtype) for port in piece.inputs))
        runner = session(loose, self.bench.providers, threads=int(small))
        return [runner.run(batch)[runner.outputs[0]] for batch in feeds]

    def error_of(self, results: Sequence[Array]) -> float:
        """The relative L2 error against the original's result. It is infinite for NaN, or for another shape."""
        return summed(self.reference(), results).overall

    @cached_property
    def own(self) -> Sums:  # type: ignore[override]
        try:
            results = self.run_converted()
        except CannotRun:  # the original's activations do not fit it
            results = [np.array(np.nan)] * len(self.reference())
        return summed(self.reference(), results, self.output.axis)

    @cached_property
    def number_type(self) -> NumberType:  # type: ignore[override]
        return number_type(self.original, self.converted)

    @cached_property
    def expected(self) -> float:  # type: ignore[override]
        """The own error that the rounding of both sides should cause on this data."""
        if any(map(computes_in_integers, self.nodes + self.converted_nodes)):
            return INT8.ruin / MARGIN
        sides = (
            (self.bench.original, self.original, self.original_feeds()),
            (self.bench.converted, self.converted, self.converted_feeds()),
        )
        noise = 0.0
        for skeleton, piece, feeds in sides:
            try:
                moved = self.run(shaken(piece, skeleton.constant), [shaken_feeds(batch) for batch in feeds])
                change = summed(self.run(piece, feeds), moved).dd.sum()
            except CannotRun:
                continue
            noise += change if math.isfinite(change) else 0
        return math.sqrt(noise / (self.own.xx.sum() or 1)) / STEPS_PER_ERROR

    @cached_property
    def suspect(self) -> bool:  # type: ignore[override]
        if self.bench.is_quiet(self):
            return False
        if self.own_error == math.inf:  # NaN and infinity count where they start
            return all(is_sound(array) for batch in self.converted_feeds() for array in batch.values())
        return self.exceeds_rounding

    @cached_property
    def non_finite(self) -> str:  # type: ignore[override]
        """The side, "original" or "converted", on which NaN or infinity starts here, if it does."""
        if not self.suspect or self.own_error < math.inf:
            return ""
        if not all(map(is_sound, self.reference())):
            return "original"
        try:
            return "" if all(np.isfinite(y).all() for y in self.run_converted()) else "converted"
        except CannotRun:
            return ""

    def _by_batch(self, values: list[list[Any]], names: list[str]) -> list[Feeds]:
        batches = range(len(self.bench.feeds))
        return [{name: arrays[index] for name, arrays in zip(names, values, strict=True)} for index in batches]


def _ports(feeds: list[Feeds]) -> list[Port]:
    """A size that differs between the batches is left open."""
    ports = []
    for name, array in feeds[0].items():
        sizes = zip(*(batch[name].shape for batch in feeds), strict=False)
        ports.append(Port.of(name, array.dtype, [each[0] if len(set(each)) == 1 else None for each in sizes]))
    return ports
