"""The pass over the data: run both networks on a batch, reduce each pair of tensors to sums, and let them go."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from foldviz.drift.matching.boundaries import Boundary, converted_feeds
from foldviz.drift.measuring.accuracy import Accuracy, LabelsDoNotFit, Metric, agreeing, score
from foldviz.drift.measuring.activations import Activations
from foldviz.drift.measuring.batching import Batching
from foldviz.drift.measuring.groups import GroupErrors
from foldviz.drift.measuring.model_pair import ModelPair
from foldviz.drift.measuring.statistics import ErrorStatistics
from foldviz.errors import FoldvizError
from foldviz.progress import track
from foldviz.runtime.backends.backend import Backend
from foldviz.runtime.data.dataset import Batch, Data, Part
from foldviz.runtime.data.feeds import Feeds, copied, require_no_nan, rows_in
from foldviz.runtime.sessions.session import HALF_THE_CORES
from foldviz.runtime.tolerances import INT8, NumberType

Lookup = Callable[[str], Any]  # from a tensor's name to its value
PairRunner = Callable[[Feeds], tuple[Lookup, Lookup]]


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
    in_windows: bool  # whether a batch has more activations than can be held at once
    in_pairs: bool = False  # whether two batches run at a time, which keeps the cores busy while sums are formed

    @classmethod
    def of(cls, models: ModelPair, data: Data, metric: Metric | None, batch_size: int) -> "Job":
        backends = models.originals.backend.of(data.network), models.twins.backend, models.delivered
        boundaries = models.inputs, models.boundaries, models.outputs
        labelled, running = data.labels is not None, (models.batching, batch_size, models.originals.in_windows)
        return cls(*backends, *boundaries, metric, labelled, models.number_type, *running)

    def by_boundary(self, totals: Totals) -> tuple[dict[Boundary, ErrorStatistics], dict[Boundary, GroupErrors]]:
        return dict(zip(self.boundaries, totals.sums, strict=True)), dict(zip(self.outputs, totals.groups, strict=True))

    def measure(self, part: Part) -> Totals:
        batches = list(part.batches(self.original.graph, self.batch_size))
        if not batches:
            raise FoldvizError("A batch of the inputs holds no sample.")
        if not self.in_pairs or len(batches) == 1:
            return reduce(Totals.__add__, map(self.measure_batch, batches))
        with ThreadPoolExecutor(2) as pool:
            return reduce(Totals.__add__, pool.map(partial(self.measure_batch, run=self._run_on_half), batches))

    def measure_batch(self, batch: Batch, run: PairRunner | None = None) -> Totals:
        require_no_nan(batch.feeds)
        these, those = (run or self._run)(batch.feeds)
        pairs = ((b, these(b.original), b.to_original(those(b.converted))) for b in self.boundaries)
        drift = {b: ErrorStatistics.of(x, y, b.axis) for b, x, y in pairs}
        samples, rows, accuracy = self.batching.samples(batch.feeds), rows_in(batch.feeds), None
        ends = [(b, these(b.original), b.to_original(those(b.converted))) for b in self.outputs]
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

    @cached_property
    def _run(self) -> PairRunner:
        return self._pair_runner(threads=0)

    @cached_property
    def _run_on_half(self) -> PairRunner:
        return self._pair_runner(HALF_THE_CORES)

    def _pair_runner(self, threads: int) -> PairRunner:
        original = self._runner(self.original, [boundary.original for boundary in self.boundaries], threads)
        converted = self._runner(self.converted, [boundary.converted for boundary in self.boundaries], threads)
        delivered = self.delivered.runner(threads=threads) if self.delivered else None
        inputs, twin = self.inputs, self.converted.graph  # with `self` in it, `run` would be part of a cycle

        def run(feeds: Feeds) -> tuple[Lookup, Lookup]:
            theirs = converted_feeds(inputs, twin, feeds)
            these, those, outputs = original(feeds), converted(theirs), delivered(theirs) if delivered else {}
            return these, lambda name: outputs[name] if name in outputs else those(name)

        return run

    def _runner(self, backend: Backend, tensors: list[str], threads: int) -> Callable[[Feeds], Lookup]:
        def in_windows(feeds: Feeds) -> Lookup:
            (activations := Activations(backend, [feeds])).compute(tensors)
            return lambda name: activations[name][0]

        if self.in_windows and backend.resumes:
            return in_windows
        run = backend.runner(tensors, threads=threads)
        return lambda feeds: run(feeds).__getitem__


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
