"""`Comparison`, the object that `fv.compare` returns."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from foldviz.drift.accuracy import Accuracy, Flip
from foldviz.drift.bench import Bench
from foldviz.drift.blocks import Span
from foldviz.drift.latency import Latency, measure_latency
from foldviz.drift.matching import Matching
from foldviz.drift.recorded import RecordedBench
from foldviz.drift.results import LAYER_COLUMNS, LayerDrift, Unmatched
from foldviz.drift.rounding import FAINT
from foldviz.drift.settling import settle
from foldviz.drift.skeleton import Skeleton
from foldviz.drift.sources import data_files
from foldviz.drift.sums import Sums, numbers
from foldviz.drift.verdict import Verdict, judge
from foldviz.drift.weights import Weights
from foldviz.errors import FoldvizError
from foldviz.graph import Array, Graph
from foldviz.graph.names import Names
from foldviz.progress import track
from foldviz.runtime.feeds import Feeds, has_rows, prepare
from foldviz.saving import PathLike, SourceFile
from foldviz.table import Table, plain
from foldviz.text import counted, html_text, printable, suggestion

if TYPE_CHECKING:
    from foldviz.drift.diagnosis import Findings


class Comparison:
    """How far a converted network is from its original, layer by layer. What costs time is computed when first read."""

    def __init__(
        self,
        bench: Bench | RecordedBench,
        kept: Sequence[Feeds],
        samples: int,
        accuracy: Accuracy | None = None,
    ) -> None:
        self.bench, self.samples, self.generated, self.accuracy = bench, samples, bench.generated, accuracy
        self.original = bench.original.source
        self.converted: Any = bench.converted.source if isinstance(bench, Bench) else bench.twin  # or a Recording
        self.number_type = bench.number_type.name
        # The inputs that are still at hand, by sample: the batch, and the sample's row in it.
        places = [(feeds, row) for feeds in kept for row in range(bench.batching.samples(feeds))]
        flips = accuracy.flipped if accuracy else ()
        self._kept = {flip.index: (flip.feeds, flip.row) for flip in flips} | dict(enumerate(places))
        self._latest = bench
        self.read_from: frozenset[SourceFile] = self.original.read_from | self.converted.read_from

    @classmethod
    def on(cls, bench: Bench, samples: int | None = None) -> "Comparison":
        """On the bench's own batches alone."""
        settle(bench)
        return cls(bench, bench.feeds, samples or sum(map(bench.batching.samples, bench.feeds)))

    def protecting(self, files: Iterable[SourceFile]) -> "Comparison":
        """This comparison, whose exports will not replace these files either."""
        self.read_from = self.read_from.union(files)
        return self

    @cached_property
    def blocks(self) -> Sequence[Span]:
        return self.bench.cut()

    @cached_property
    def layers(self) -> Table[LayerDrift]:
        """A row for each boundary. Those where tensors agree only up to a map lie inside a block."""
        bench, names = self.bench, Names()
        spans = self.blocks if len(self.blocks) == len(bench.boundaries) else bench.blocks_between(bench.boundaries)
        ending = {block.output: block for block in self.blocks}
        holding = {node: block for block in reversed(self.blocks) for node in block.nodes}
        blocks = (ending.get(span.output) or (span.head and holding.get(span.head)) or span for span in spans)
        rows = (LayerDrift(bench, span, names.claim(span.name), b) for span, b in zip(spans, blocks, strict=True))
        return Table(rows, LAYER_COLUMNS).protecting(self.read_from)

    @cached_property
    def outputs(self) -> Table[LayerDrift]:
        rows = {row.boundary: row for row in self.layers}
        columns = ("tensor", "error", "largest", "cosine", "sqnr")
        return Table([rows[end] for end in self.bench.outputs], columns).protecting(self.read_from)

    @cached_property
    def unmatched(self) -> Table[Unmatched]:
        """The layers that have no partner. They are compared all the same, within the block that they lie in."""
        return Table([Unmatched(*row) for row in self.bench.unmatched()], Unmatched._fields).protecting(self.read_from)

    @cached_property
    def weights(self) -> Weights:
        return Weights(self.bench.matching if isinstance(self.bench, Bench) else None).protecting(self.read_from)

    @cached_property
    def verdict(self) -> Verdict:
        data = counted(self.samples, "random input" if self.generated else "sample")
        return judge(self.bench, self.blocks, data, self.accuracy)

    @cached_property
    def ranking(self) -> Table[Span]:
        """The blocks by their own error, the largest first. In float16 and int8, that is what their rounding costs."""
        errors = {block: block.own_error for block in track(self.blocks, "Trying blocks", len(self.blocks))}
        blocks = sorted(self.blocks, key=errors.__getitem__, reverse=True)
        return Table(blocks, ("name", "kind", "own_error", "expected", "suspect")).protecting(self.read_from)

    @cached_property
    def findings(self) -> "Findings":
        """One for each fault, with its cause, its nodes, its worst channels and what to change."""
        from foldviz.drift.diagnosis import diagnose

        return diagnose(self).protecting(self.read_from)

    def repaired(self) -> Graph:
        """The converted network with its faulty blocks put right."""
        from foldviz.drift.diagnosis import repair

        return repair(self).derive(read_from=self.read_from)

    def layer(self, name: str | LayerDrift) -> LayerDrift:
        """The row of a layer, node or tensor of either network."""
        if isinstance(name, LayerDrift):
            return name
        if name not in self._rows:
            raise FoldvizError(f"No matched layer is named {name!r}.{suggestion(str(name), self._rows)}")
        return self._rows[name]

    @property
    def kept_samples(self) -> list[int]:
        """The samples whose inputs are still at hand: the first few, and those that flipped."""
        return sorted(self._kept)

    def sample(self, index: int = 0) -> Feeds:
        """A kept sample's inputs, without the batch axis."""
        feeds, row = self._place(index)
        count = self.bench.batching.samples(feeds)
        return {name: x[row] if has_rows(x, count) else x for name, x in feeds.items()}

    def tensors(self, layer: str | LayerDrift, sample: int = 0) -> tuple[Array, Array]:
        """A layer's result for one sample in both networks, channels first and without the batch axis."""
        boundary, (feeds, row) = self.layer(layer).boundary, self._place(sample)
        count = self.bench.batching.samples(feeds)

        def arranged(value: Any) -> Array:
            array = numbers(value)
            if not 0 <= boundary.axis < array.ndim:
                samples, place = (count, row) if array.size % count == 0 else (1, 0)
                return array.reshape(samples, -1)[place : place + 1]
            array = np.moveaxis(array, boundary.axis, 0)
            return array[:, row] if boundary.axis and array.shape[1] == count else array

        original, converted = self.bench.values(boundary, feeds)
        return arranged(original), arranged(converted)

    def channel(self, layer: str | LayerDrift, channel: int, sample: int = 0) -> tuple[Array, Array]:
        """One channel of a layer's result for one sample, in the original and in the converted network."""
        original, converted = self.tensors(layer, sample)
        if not 0 <= channel < min(len(original), len(converted)):
            raise FoldvizError(f"'{self.layer(layer).name}' has the channels 0 to {len(original) - 1}, not {channel}.")
        return np.atleast_1d(original[channel]), np.atleast_1d(converted[channel])

    def select(self, sample: int | Flip | Any) -> "Comparison":
        """The comparison on one sample alone: a kept one by its index, a flipped one, or any inputs."""
        bench = self._runnable("compared on other inputs")
        if not isinstance(sample, int | np.integer | Flip):
            other = Comparison.on(bench.on(prepare(self.original, sample)))
            return other.protecting(self.read_from | data_files(sample))
        feeds, row = self._place(sample.index if isinstance(sample, Flip) else int(sample))
        chosen, count = bench.on(feeds), bench.batching.samples(feeds)
        if count > 1:  # the networks need a whole batch, so it is filled with this sample
            filled = bench.on({name: x[[row] * count] if has_rows(x, count) else x for name, x in feeds.items()})
            these, those = (each.originals[bench.outputs[0].original][0] for each in (chosen, filled))
            change = Sums.of(these[row], those[0], None).overall if has_rows(these, count) else np.inf
            if change <= FAINT * bench.number_type.floor:  # otherwise its rows are no samples
                chosen, count = filled, 1
        chosen.generated = self.generated
        return Comparison.on(chosen, count).protecting(self.read_from)

    def against(self, converted: Graph) -> "Comparison":
        """The same original against another network, on the first few samples.

        The original does not run again, and the other network runs only from where it differs from the last one.
        """
        bench = self._runnable("followed step by step")
        assert isinstance(self._latest, Bench)
        matching = Matching(bench.original, Skeleton(converted))
        batching = bench.batching._replace(failure="")
        self._latest = Bench(matching, bench.originals, batching, self.generated, self._latest.twins)
        return Comparison.on(self._latest).protecting(self.read_from)

    def latency(self, rounds: int | None = None) -> Latency:
        """Time both networks on the first batch."""
        return measure_latency(self._runnable("timed"), rounds)

    def to_dict(self) -> dict[str, Any]:
        """Everything but the per-channel arrays, as plain values."""
        verdict = self.verdict
        content = {
            "original": self.original.name,
            "converted": self.converted.name,
            "same": verdict.same,
            "outcome": verdict.outcome.value,
            "verdict": verdict.text,
            "remedy": verdict.remedy,
            "output_error": verdict.output_error,
            "number_type": self.number_type,
            "samples": self.samples,
            "random_inputs": self.generated,
            "findings": [] if verdict.same else self.findings.records(),
            "accuracy": self.accuracy and self.accuracy.to_dict(),
            "outputs": self.outputs.records(),
            "layers": Table(self.layers, (*LAYER_COLUMNS, "largest", "nodes", "converted_nodes")).records(),
            "unmatched": self.unmatched.records(),
        }
        return dict(plain(content))

    def summary(self) -> list[str]:
        """The verdict and what goes with it, a sentence or two to a line."""
        matched = f"{counted(len(self.layers), 'layer')} matched, {len(self.unmatched)} without a partner."
        lines = [f"{self.original.name} against {self.converted.name}: {matched}", self.verdict.text]
        if not self.verdict.same:
            lines += [str(found) for found in self.findings]
        return lines + [repr(self.accuracy)] * bool(self.accuracy)

    def __repr__(self) -> str:
        return "\n".join(map(printable, self.summary()))

    def _repr_html_(self) -> str:
        lines = "".join(f"<p>{html_text(printable(line))}</p>" for line in self.summary())
        return lines + self.layers._repr_html_()

    # The methods below are conveniences over higher layers, which they import only when called.

    def save_html(self, path: PathLike, overwrite: bool = True) -> Path:
        """Write a report that needs no network and no kernel."""
        from foldviz.report import save_html

        return save_html(self, path, overwrite=overwrite)

    def plot_weights(self, layer: str, ax: Any = None, **options: Any) -> Any:
        """Each channel's weights before and after."""
        return self._plot("weights", layer, ax=ax, **options)

    def plot_factors(self, layer: str, ax: Any = None, **options: Any) -> Any:
        """The factor that each channel got."""
        return self._plot("factors", layer, ax=ax, **options)

    def plot_bias(self, layer: str, ax: Any = None, **options: Any) -> Any:
        """Each channel's bias before and after."""
        return self._plot("bias", layer, ax=ax, **options)

    def plot_weight_error(self, layer: str, ax: Any = None, **options: Any) -> Any:
        """Each channel's distance from the exact fold."""
        return self._plot("weight_error", layer, ax=ax, **options)

    def plot_channels(self, layer: str, ax: Any = None, **options: Any) -> Any:
        """The error of each channel of a layer's result; `metric` chooses the measure."""
        return self._plot("channels", layer, ax=ax, **options)

    def plot_depth(self, ax: Any = None, **options: Any) -> Any:
        """The error along the network, with the band that rounding explains."""
        return self._plot("depth", ax=ax, **options)

    def plot_heatmap(self, ax: Any = None, **options: Any) -> Any:
        """The error of every layer and channel."""
        return self._plot("heatmap", ax=ax, **options)

    def plot_histograms(self, layer: str, channel: int = 0, ax: Any = None, **options: Any) -> Any:
        """One channel's values in both networks."""
        return self._plot("histograms", layer, channel, ax=ax, **options)

    def plot_map(self, layer: str, channel: int = 0, ax: Any = None, **options: Any) -> Any:
        """Where in the image one channel differs."""
        return self._plot("error_map", layer, channel, ax=ax, **options)

    def _plot(self, name: str, *arguments: Any, **options: Any) -> Any:
        from foldviz import plots

        return getattr(plots, name)(self, *arguments, **options)

    @cached_property
    def _rows(self) -> dict[str, LayerDrift]:
        """Where a name could mean several rows, a row's own name wins, and then the original's."""
        rows: dict[str, LayerDrift] = {}
        named = [(row, (row.name,)) for row in self.layers]
        original = [(row, (*row.nodes, *row.labels, row.boundary.original)) for row in self.layers]
        converted = [
            (row, (*row.converted_nodes, *row.converted_labels, row.boundary.converted)) for row in self.layers
        ]
        for row, names in (*named, *original, *converted):
            for name in names:
                rows.setdefault(name, row)
        return rows

    def _place(self, sample: int) -> tuple[Feeds, int]:
        if sample not in self._kept:
            raise FoldvizError(
                f"Sample {sample} was not kept: only the first few and those that flipped are. "
                "Pass its inputs to select()."
            )
        return self._kept[sample]

    def _runnable(self, action: str) -> Bench:
        if not isinstance(self.bench, Bench):
            raise FoldvizError(f"{self.converted.name} holds recorded activations, which cannot be {action}.")
        return self.bench
