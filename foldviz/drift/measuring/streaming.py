"""The pass over the data: run both networks on a batch, reduce each pair of tensors to sums, and let them go."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from foldviz.drift.matching.boundaries import Boundary, converted_feeds
from foldviz.drift.measuring.accuracy import Accuracy, LabelsDoNotFit, Metric, agreeing, score
from foldviz.drift.measuring.batching import Batching
from foldviz.drift.measuring.groups import GroupErrors
from foldviz.drift.measuring.model_pair import ModelPair
from foldviz.drift.measuring.statistics import ErrorStatistics
from foldviz.errors import FoldvizError
from foldviz.progress import track
from foldviz.runtime.backends.backend import Backend, Runner
from foldviz.runtime.data.dataset import Batch, Data, Part
from foldviz.runtime.data.feeds import Feeds, copied, require_no_nan, rows_in
from foldviz.runtime.tolerances import INT8, NumberType


@dataclass(frozen=True, eq=False)
class Totals:
    """All that is kept of some samples."""

    sums: list[ErrorStatistics]  # one for each boundary
    groups: list[GroupErrors]  # one for each output
    samples: int
    worst_error: float
    worst: Feeds = field(repr=False)  # the batch with that error, so that a rare fault can be tried again
    accuracy: Accuracy | None = None
    agreeing: int | None = None  # the samples with the same top class, if the only output holds class scores

    @property
    def agreement(self) -> float | None:
        return None if self.agreeing is None else self.agreeing / self.samples

    def __add__(self, later: "Totals") -> "Totals":
        worse = later if later.worst_error > self.worst_error else self
        return Totals(
            [one + other for one, other in zip(self.sums, later.sums, strict=True)],
            [one + other for one, other in zip(self.groups, later.groups, strict=True)],
            self.samples + later.samples,
            worse.worst_error,
            worse.worst,
            self.accuracy + later.accuracy if self.accuracy and later.accuracy else None,
            None if self.agreeing is None or later.agreeing is None else self.agreeing + later.agreeing,
        )


@dataclass(frozen=True, eq=False)
class Job:
    """What a worker needs to measure parts of the data."""

    original: Backend
    converted: Backend
    delivered: Backend | None  # as in `ModelPair`
    inputs: list[Boundary]
    boundaries: list[Boundary]
    outputs: list[Boundary]
    metric: Metric | None
    labelled: bool  # whether the labels were asked for, rather than found beside the inputs
    number_type: NumberType
    batching: Batching
    batch_size: int  # a small network may run more rows at once than it has to

    @classmethod
    def of(cls, models: ModelPair, data: Data, metric: Metric | None, batch_size: int) -> "Job":
        backends = models.originals.backend.of(data.network), models.twins.backend, models.delivered
        boundaries = models.inputs, models.boundaries, models.outputs
        labelled = data.labels is not None
        return cls(*backends, *boundaries, metric, labelled, models.number_type, models.batching, batch_size)

    def by_boundary(self, totals: Totals) -> tuple[dict[Boundary, ErrorStatistics], dict[Boundary, GroupErrors]]:
        return dict(zip(self.boundaries, totals.sums, strict=True)), dict(zip(self.outputs, totals.groups, strict=True))

    def measure(self, part: Part) -> Totals:
        totals = map(self.measure_batch, part.batches(self.original.graph, self.batch_size))
        if (first := next(totals, None)) is None:
            raise FoldvizError("A batch of the inputs holds no sample.")
        return sum(totals, first)

    def measure_batch(self, batch: Batch) -> Totals:
        require_no_nan(batch.feeds)
        these, those = self._run(batch.feeds)
        pairs = ((b, these[b.original], b.to_original(those[b.converted])) for b in self.boundaries)
        drift = {b: ErrorStatistics.of(x, y, b.axis) for b, x, y in pairs}
        samples, rows, accuracy = self.batching.samples(batch.feeds), rows_in(batch.feeds), None
        ends = [(b, these[b.original], b.to_original(those[b.converted])) for b in self.outputs]
        groups = {b: GroupErrors.of(x, y, samples, b.probabilities, self.number_type) for b, x, y in ends}
        if batch.labels is not None or self.metric:
            outputs = {b.original: x for b, x, _ in ends}, {b.original: y for b, _, y in ends}
            unit = rows if self.batch_size == self.batching.rows else 1
            try:
                accuracy = score(batch, rows, unit, outputs, self.metric)
            except LabelsDoNotFit:
                if self.labelled:
                    raise
        same = agreeing(*ends[0][1:], samples) if len(ends) == 1 else None
        worst = _batch_error(drift, groups, self.number_type)
        return Totals([*drift.values()], [*groups.values()], samples, worst, copied(batch.feeds), accuracy, same)

    def _run(self, feeds: Feeds) -> tuple[Feeds, Feeds]:
        original, *converted = self._runners
        theirs = converted_feeds(self.inputs, self.converted.graph, feeds)
        return original(feeds), {name: y for run in converted for name, y in run(theirs).items()}

    @cached_property
    def _runners(self) -> tuple[Runner, ...]:
        return (
            self.original.runner(boundary.original for boundary in self.boundaries),
            self.converted.runner(boundary.converted for boundary in self.boundaries),
            *([self.delivered.runner()] if self.delivered else []),
        )


def added_up(parts: Iterable[Totals], samples: int | None) -> Totals:
    totals: list[Totals] = []

    def each_sample() -> Iterator[int]:
        for part in parts:
            totals[:] = [totals[0] + part if totals else part]
            yield from range(part.samples)

    for _ in track(each_sample(), "Comparing", samples):
        pass
    return totals[0]


def _batch_error(
    drift: Mapping[Boundary, ErrorStatistics], groups: Mapping[Boundary, GroupErrors], kind: NumberType
) -> float:
    """A figure by which to find the batch that is most worth trying again."""
    if any(sums.overall == np.inf for sums in drift.values()):
        return np.inf
    if kind is INT8:  # single slices are mostly noise
        parts = [group.error for errors in groups.values() for group in errors.groups()]
    else:
        parts = [errors.worst for errors in groups.values()]
    # A batch with -inf shows where that starts.
    return max([*parts, *(drift[end].overall + kind.floor * bool(errors.infinite) for end, errors in groups.items())])
