"""The pass over the data: run both networks on a batch, reduce each pair of tensors to sums, and let them go."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from foldviz.drift.accuracy import Accuracy, LabelsDoNotFit, Metric, score
from foldviz.drift.activations import Providers, session
from foldviz.drift.batching import Batching, rows_in
from foldviz.drift.bench import converted_feeds
from foldviz.drift.boundaries import Boundary
from foldviz.drift.groups import GroupErrors
from foldviz.drift.outputs import batch_error
from foldviz.drift.rounding import NumberType
from foldviz.drift.sums import Sums
from foldviz.errors import FoldvizError
from foldviz.graph import Attributes, Graph, Source
from foldviz.runtime import Session
from foldviz.runtime.data import Batch, Part
from foldviz.runtime.feeds import Feeds


@dataclass(frozen=True, eq=False)
class Totals:
    """All that is kept of some samples."""

    sums: list[Sums]  # one for each boundary
    groups: list[GroupErrors]  # one for each output
    samples: int
    worst_error: float
    worst: Feeds = field(repr=False)  # the batch with that error, so that a rare fault can be tried again
    accuracy: Accuracy | None = None

    def __add__(self, later: "Totals") -> "Totals":
        worse = later if later.worst_error > self.worst_error else self
        return Totals(
            [one + other for one, other in zip(self.sums, later.sums, strict=True)],
            [one + other for one, other in zip(self.groups, later.groups, strict=True)],
            self.samples + later.samples,
            worse.worst_error,
            worse.worst,
            self.accuracy + later.accuracy if self.accuracy and later.accuracy else None,
        )


@dataclass(frozen=True, eq=False)
class Job:
    """What a worker needs to measure parts of the data."""

    original: Graph
    converted: Graph
    delivered: Graph | None  # gives the converted outputs, if `converted` only stands for it
    inputs: list[Boundary]
    boundaries: list[Boundary]
    outputs: list[Boundary]
    providers: Providers
    metric: Metric | None
    labelled: bool  # whether the labels were asked for, rather than found beside the inputs
    number_type: NumberType
    batching: Batching
    batch_size: int  # a small network may run more rows at once than it has to

    def measure(self, part: Part) -> Totals:
        totals = map(self.measure_batch, part.batches(self.original, self.batch_size))
        if (first := next(totals, None)) is None:
            raise FoldvizError("A batch of the inputs holds no sample.")
        return sum(totals, first)

    def measure_batch(self, batch: Batch) -> Totals:
        require_no_nan(batch.feeds)
        these, those = self._run(batch.feeds)
        sums = [Sums.of(these[b.original], b.to_original(those[b.converted]), b.axis) for b in self.boundaries]
        samples, rows, accuracy = self.batching.samples(batch.feeds), rows_in(batch.feeds), None
        groups = [
            GroupErrors.of(these[b.original], those[b.converted], samples, b.probabilities, self.number_type)
            for b in self.outputs
        ]
        drift = dict(zip(self.boundaries, sums, strict=True))
        worst = batch_error(drift, dict(zip(self.outputs, groups, strict=True)), self.number_type)
        if batch.labels is not None or self.metric:
            outputs = (
                {end.original: these[end.original] for end in self.outputs},
                {end.original: end.to_original(those[end.converted]) for end in self.outputs},
            )
            try:
                accuracy = score(
                    batch, rows, rows if self.batch_size == self.batching.rows else 1, outputs, self.metric
                )
            except LabelsDoNotFit:
                if self.labelled:
                    raise
        return Totals(sums, groups, samples, worst, copied(batch.feeds), accuracy)

    def head_start(self, feeds: Feeds, these: Feeds, those: Feeds) -> None:
        """Both networks' results for a batch that has run already, in case it comes first."""
        vars(self)["_head_start"] = feeds, these, those

    def _run(self, feeds: Feeds) -> tuple[Feeds, Feeds]:
        ran, these, those = vars(self).pop("_head_start", ({}, {}, {}))
        if these and ran.keys() == feeds.keys() and all(np.array_equal(ran[name], feeds[name]) for name in feeds):
            return these, those
        original, *converted = self._sessions
        theirs = converted_feeds(self.inputs, self.converted, feeds)
        return original.run(feeds), {name: y for each in converted for name, y in each.run(theirs).items()}

    @cached_property
    def _sessions(self) -> tuple[Session, ...]:
        return (
            session(self.original, self.providers, [boundary.original for boundary in self.boundaries]),
            session(self.converted, self.providers, [boundary.converted for boundary in self.boundaries]),
            *([session(self.delivered, self.providers)] if self.delivered else []),
        )

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return {name: _portable(value) if isinstance(value, Graph) else value for name, value in state.items()}


def copied(feeds: Feeds) -> Feeds:
    """A loader may write its next batch into the same memory."""
    return {name: array.copy() if isinstance(array, np.ndarray) else array for name, array in feeds.items()}


def require_no_nan(feeds: Feeds) -> None:
    for name, array in feeds.items():
        if isinstance(array, np.ndarray) and array.dtype.kind == "f" and not array.max(initial=0) < np.inf:
            raise FoldvizError(
                f"The input {name!r} holds NaN or infinity, so no comparison could pass. Check the data."
            )


def _portable(network: Graph) -> Graph:
    """Without the views into a parsed file, which cannot be pickled, and without what only a writer needs."""
    nodes = (
        node.replaced(attrs=Attributes(list(node.attrs.protos)), origin=None, layer=None) for node in network.nodes
    )
    return network.derive(nodes=tuple(nodes), source=Source(network.source.format, network.source.paths))
