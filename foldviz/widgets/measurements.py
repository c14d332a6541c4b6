"""The drift of the state that an explorer shows, measured in the background and only as far as it is looked at."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice, tee
from typing import Any, NoReturn

from foldviz.api.comparison import Comparison, compare, compare_first
from foldviz.api.network import Network
from foldviz.diagnosis.findings import Finding
from foldviz.drift import CanonicalGraph
from foldviz.drift.channels import Channels
from foldviz.drift.matching import StructureMatching
from foldviz.drift.measuring import Weights
from foldviz.drift.measuring.batching import AS_GIVEN
from foldviz.drift.measuring.latency import Latency
from foldviz.errors import FoldvizError
from foldviz.graph import Graph
from foldviz.mistakes import Mistake, applicable
from foldviz.quantizing.ranges import Ranges
from foldviz.quantizing.remedies import Remedies
from foldviz.quantizing.sensitivity import Sensitivity
from foldviz.runtime.data.dataset import Data
from foldviz.runtime.data.feeds import rows_in
from foldviz.widgets.background import Worker

FIRST_BATCHES, LARGE_NETWORK = 4, 2e6  # a network with so many parameters is measured on one batch only
COUNTED_BATCHES = 65
MAX_FULL_WORK = 3e8  # samples times parameters, up to which every step is measured on all the data
# Seconds after a step before it is measured. Its plot is drawn first, and for a large network the next click may come.
PAUSE, LARGE_PAUSE = 0.1, 0.3


class StepComparer:
    """Compares one original with each state of its folding."""

    def __init__(self, original: Graph, inputs: Any, labels: Any, **options: Any) -> None:
        self.original, self._inputs, self._labels, self._options = original, inputs, labels, options
        self.generated, self.uses_all = inputs is None, False
        self._first: Comparison | None = None
        self.has_more = False  # whether the last comparison left out samples or labels

    def compare(self, network: Graph) -> Comparison:
        """On the first few samples; on all of them if that is little work, or `uses_all` is set."""
        self.original.piece().require_complete("compared")
        size = self._size
        if self.uses_all or (not self.generated and size and size * self.original.parameters <= MAX_FULL_WORK):
            self.has_more = False
            return compare(self.original, network, self._replayed(), labels=self._labels, **self._options)
        result = self._on_first_samples(network)
        self.has_more = not self.generated and (size != result.samples or self._labels is not None)
        return result

    def weights(self, network: Graph) -> Weights:
        return Weights(StructureMatching(self._canonical, CanonicalGraph(network)))

    @cached_property
    def _canonical(self) -> CanonicalGraph:
        return CanonicalGraph(self.original)

    @cached_property
    def _size(self) -> int | None:
        """The number of samples, if it is stated or few are left to count."""
        if size := Data(self.original, self._inputs, self._labels).size:
            return size
        batches = Data(self.original, self._replayed()).batches(AS_GIVEN)
        counts = [rows_in(batch.feeds) for batch in islice(batches, COUNTED_BATCHES)]
        return sum(counts) if len(counts) < COUNTED_BATCHES else None

    def _on_first_samples(self, network: Graph) -> Comparison:
        """Each side runs once. Later states run only from where they differ."""
        if self._first:
            return self._first.against(network)
        batches = FIRST_BATCHES if self.original.parameters < LARGE_NETWORK else 1
        self._first = compare_first(self.original, network, self._replayed(), batches, self._options["providers"])
        return self._first

    def _replayed(self) -> Any:
        if not isinstance(self._inputs, Iterator):
            return self._inputs
        self._inputs, copy = tee(self._inputs)
        return copy


class Measurements:
    """Each method raises `Pending` until its result is there. Weights need no run, so they do not queue behind one."""

    def __init__(self, changed: Callable[[bool], None]) -> None:
        self.runs, self.matches = Worker(changed), Worker(changed)
        self._ranges: Ranges | None = None

    def show(self, result: Comparison) -> None:
        self._start(lambda: result, lambda: result.weights, 0)

    def follow(self, comparer: StepComparer, network: Graph) -> None:
        pause = PAUSE if comparer.original.parameters < LARGE_NETWORK else LARGE_PAUSE
        self._start(partial(comparer.compare, network), partial(comparer.weights, network), pause)

    def close(self) -> None:
        self.runs.close()
        self.matches.close()
        self._ranges = None
        self._start(_closed, _closed, 0)

    def _start(self, compare: Callable[[], Comparison], weights: Callable[[], Weights], pause: float) -> None:
        self.runs.forget()
        self.matches.forget()
        self._compare, self._weights, self._pause = compare, weights, pause

    def comparison(self, urgent: bool = False) -> Comparison:
        """With its verdict. If the visible plots wait for it, it is `urgent`, and starts without a pause."""
        compare = self._compare

        def judged() -> Comparison:
            comparison = compare()
            _ = comparison.verdict
            return comparison

        return self.runs.need("comparison", "Comparing", judged, 0 if urgent else self._pause)

    def layers(self, sample: int | None = None) -> Comparison:
        """On all the samples or on one, with the rounding that is expected of each layer."""
        whole = self.comparison(urgent=True)

        def detailed() -> Comparison:
            comparison = whole if sample is None else whole.select(sample)
            _ = [row.expected for row in comparison.layers]
            return comparison

        return self.runs.need(("layers", sample), "Measuring the layers", detailed)

    def own_errors(self, sample: int | None = None) -> dict[str, float]:
        """By row."""
        comparison = self.layers(sample)

        def measured() -> dict[str, float]:
            _ = comparison.ranking  # this is what reports progress
            return {row.name: row.own_error for row in comparison.layers}

        return self.runs.need(("own errors", sample), "Trying each block alone", measured)

    def channels(self, sample: int | None = None) -> Channels:
        comparison = self.layers(sample)

        def ranked() -> Channels:
            _ = comparison.channels.changed
            return comparison.channels

        return self.runs.need(("channels", sample), "Ranking the channels", ranked)

    def findings(self) -> Sequence[Finding]:
        comparison = self.comparison()
        return () if comparison.verdict.same else self.runs.need("findings", "Diagnosing", lambda: comparison.findings)

    def remedies(self) -> Remedies:
        comparison = self.comparison()
        return self.runs.need("remedies", "Trying remedies", lambda: comparison.remedies)

    def ranges(self) -> Ranges:
        """They are the original's, so all steps share them."""
        comparison = self.comparison(urgent=True)
        if self._ranges is None or self._ranges.original is not comparison.original:
            self._ranges = self.runs.need("ranges", "Equalising", lambda: comparison.ranges)
        comparison.ranges = self._ranges
        return self._ranges

    def costliest_tensors(self) -> list[Sensitivity]:
        self.ranges()
        comparison = self.comparison()
        return self.runs.need("costliest", "Rounding one tensor at a time", lambda: comparison.costliest_tensors)

    def repaired(self) -> Network:
        return self.runs.need("repaired", "Trying a repair", self.comparison().repaired)

    def latency(self) -> Latency:
        return self.runs.need("latency", "Timing", self.comparison().latency)

    def weights(self) -> Weights:
        return self.matches.need("weights", "Matching the weights", self._weights)

    def mistakes(self, network: Graph, layer: str) -> list[Mistake]:
        search = partial(applicable, network, layer)
        return self.matches.need(("mistakes", layer), "Looking for mistakes to make", search)


def _closed() -> NoReturn:
    raise FoldvizError("This explorer is closed.")
