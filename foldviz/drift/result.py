"""`Measurement`: the plain result of a comparison, from its rows to its verdict."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from foldviz.drift.blocks.block import Block
from foldviz.drift.blocks.cutting import blocks_between, cut
from foldviz.drift.blocks.validate_boundaries import validate_boundaries
from foldviz.drift.channels import Channels
from foldviz.drift.judge.outcomes import Objection
from foldviz.drift.judge.outputs import graph_objections
from foldviz.drift.judge.verdict import Verdict, judge
from foldviz.drift.matching import CanonicalGraph, StructureMatching
from foldviz.drift.measuring import Accuracy, Flip, ModelPair, Weights, numbers, relative_error
from foldviz.drift.measuring.latency import Latency, measure_latency
from foldviz.drift.rows import LAYER_COLUMNS, LayerDrift, Unmatched
from foldviz.errors import FoldvizError
from foldviz.graph import Array, Graph
from foldviz.graph.names import Names
from foldviz.progress import track
from foldviz.runtime.data.feeds import Feeds, has_rows, prepare
from foldviz.runtime.data.source_files import data_files
from foldviz.saving import SourceFile
from foldviz.table import Table
from foldviz.text import counted, suggestion


class Measured(NamedTuple):
    """What a pass over the data leaves."""

    models: ModelPair
    kept: Sequence[Feeds]  # the batches that are still at hand
    samples: int
    accuracy: Accuracy | None = None
    objections: Callable[[ModelPair], Iterable[Objection]] = graph_objections
    agreement: float | None = None


class Measurement:
    """How far a converted network is from its original, layer by layer. What costs time is computed when first read."""

    def __init__(self, measured: Measured) -> None:
        models, kept, self.samples, self.accuracy, self._objections, self.agreement = measured
        self.models, self.generated, self.number_type = models, models.generated, models.number_type.name
        self.original, self.converted = models.original.source, models.twin.model
        self.converted_graph = models.twin.graph if models.twin.can_run else None
        # The inputs that are still at hand, by sample: the batch, and the sample's row in it.
        places = [(feeds, row) for feeds in kept for row in range(models.batching.samples(feeds))]
        flips = self.accuracy.flipped if self.accuracy else ()
        self._kept = {flip.index: (flip.feeds, flip.row) for flip in flips} | dict(enumerate(places))
        self._latest, self.kept = models, kept
        self.read_from: frozenset[SourceFile] = self.original.read_from | self.converted.read_from

    @classmethod
    def on(cls, models: ModelPair, samples: int | None = None) -> Self:
        """On the pair's own batches alone."""
        validate_boundaries(models)
        return cls(Measured(models, models.feeds, samples or models.samples))

    def protecting(self, files: Iterable[SourceFile]) -> Self:
        """This comparison, whose exports will not replace these files either."""
        self.read_from = self.read_from.union(files)
        return self

    @property
    def scores(self) -> str:
        """The accuracy in a sentence, or without labels the top-1 agreement, where there is any doubt of it."""
        if self.accuracy:
            return repr(self.accuracy)
        if self.agreement is None or self.generated or not (self.models.number_type.is_coarse or self.agreement < 1):
            return ""
        return f"Top-1 agreement on {counted(self.samples, 'sample')}: {self.agreement:.1%}."

    @cached_property
    def blocks(self) -> Sequence[Block]:
        return cut(self.models)

    @cached_property
    def layers(self) -> Table[LayerDrift]:
        """A row for each boundary. Those where tensors agree only up to a map lie inside a block."""
        models, names = self.models, Names()
        mapped = len(self.blocks) < len(models.boundaries)
        layers = blocks_between(models, models.boundaries) if mapped else self.blocks
        ending = {block.output: block for block in self.blocks}
        holding = {node: block for block in reversed(self.blocks) for node in block.nodes}
        blocks = (ending.get(own.output) or (own.head and holding.get(own.head)) or own for own in layers)
        rows = (LayerDrift(models, own, names.claim(own.name), b) for own, b in zip(layers, blocks, strict=True))
        return Table(rows, LAYER_COLUMNS).protecting(self.read_from)

    @cached_property
    def outputs(self) -> Table[LayerDrift]:
        rows = {row.boundary: row for row in self.layers}
        columns = ("tensor", "error", "largest", "cosine", "sqnr")
        return Table([rows[end] for end in self.models.outputs], columns).protecting(self.read_from)

    @cached_property
    def unmatched(self) -> Table[Unmatched]:
        """The layers that have no partner. They are compared all the same, within the block that they lie in."""
        return Table(map(Unmatched._make, self.models.matching.unmatched), Unmatched._fields).protecting(self.read_from)

    @cached_property
    def weights(self) -> Weights:
        return Weights(self.models.matching.merged).protecting(self.read_from)

    @cached_property
    def channels(self) -> Channels:
        """All layers' channels, ranked by their drift. Its `changed` ranks them by their weights' factors."""
        return Channels(self.layers, self.weights).protecting(self.read_from)

    @cached_property
    def verdict(self) -> Verdict:
        data = counted(self.samples, "random input" if self.generated else "sample")
        return judge(self.models, self.blocks, self._objections(self.models), data, self.accuracy)

    @cached_property
    def ranking(self) -> Table[Block]:
        """The blocks by their own error, the largest first. In float16 and int8, that is what their rounding costs."""
        errors = {block: block.own_error for block in track(self.blocks, "Trying blocks", len(self.blocks))}
        blocks = sorted(self.blocks, key=errors.__getitem__, reverse=True)
        return Table(blocks, ("name", "kind", "own_error", "expected", "suspect")).protecting(self.read_from)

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
        count = self.models.batching.samples(feeds)
        return {name: x[row] if has_rows(x, count) else x for name, x in feeds.items()}

    def tensors(self, layer: str | LayerDrift, sample: int = 0) -> tuple[Array, Array]:
        """A layer's result for one sample in both networks, channels first and without the batch axis."""
        boundary, (feeds, row) = self.layer(layer).boundary, self._place(sample)
        count = self.models.batching.samples(feeds)

        def arranged(value: Any) -> Array:
            array = numbers(value)
            if not 0 <= boundary.axis < array.ndim:
                samples, place = (count, row) if array.size % count == 0 else (1, 0)
                return array.reshape(samples, -1)[place : place + 1]
            array = np.moveaxis(array, boundary.axis, 0)
            return array[:, row] if boundary.axis and array.shape[1] == count else array

        original, converted = self.models.values(boundary, feeds)
        return arranged(original), arranged(converted)

    def channel(self, layer: str | LayerDrift, channel: int, sample: int = 0) -> tuple[Array, Array]:
        """One channel of a layer's result for one sample, in the original and in the converted network."""
        original, converted = self.tensors(layer, sample)
        if not 0 <= channel < min(len(original), len(converted)):
            raise FoldvizError(f"'{self.layer(layer).name}' has the channels 0 to {len(original) - 1}, not {channel}.")
        return np.atleast_1d(original[channel]), np.atleast_1d(converted[channel])

    def select(self, sample: int | Flip | Any) -> Self:
        """The comparison on one sample alone: a kept one by its index, a flipped one, or any inputs."""
        models = self.runnable("compared on other inputs")
        if not isinstance(sample, int | np.integer | Flip):
            other = self.on(models.on([prepare(self.original, sample)]))
            return other.protecting(self.read_from | data_files(sample))
        feeds, row = self._place(sample.index if isinstance(sample, Flip) else int(sample))
        chosen, count = models.on([feeds]), models.batching.samples(feeds)
        if count > 1:  # the networks need a whole batch, so it is filled with this sample
            filled = models.on([{name: x[[row] * count] if has_rows(x, count) else x for name, x in feeds.items()}])
            these, those = (each.originals[models.outputs[0].original][0] for each in (chosen, filled))
            change = relative_error(these[row], those[0]) if has_rows(these, count) else np.inf
            if change <= models.number_type.accumulated:  # otherwise its rows are no samples
                chosen, count = filled, 1
        chosen.generated = self.generated
        return self.on(chosen, count).protecting(self.read_from)

    def against(self, converted: Graph) -> Self:
        """The same original against another network, on the first few samples.

        The original does not run again, and the other network runs only from where it differs from the last one.
        """
        models = self.runnable("followed step by step")
        matching = StructureMatching(models.original, CanonicalGraph(converted))
        twin, batching = models.twin.of(converted), models.batching._replace(failure="")
        self._latest = ModelPair(matching, models.originals, twin, batching, self.generated, self._latest.twins)
        return self.on(self._latest).protecting(self.read_from)

    def latency(self, rounds: int | None = None) -> Latency:
        """Time both networks on the first batch."""
        return measure_latency(self.runnable("timed"), rounds)

    @cached_property
    def _rows(self) -> dict[str, LayerDrift]:
        """Where a name could mean several rows, a row's own name wins, and then the original's."""
        rows = self.layers.rows[::-1]  # so that the earliest row is entered last, and wins
        converted = {name: r for r in rows for name in (*r.converted_nodes, *r.converted_labels, r.boundary.converted)}
        original = {name: r for r in rows for name in (*r.nodes, *r.labels, r.boundary.original)}
        return converted | original | {row.name: row for row in rows}

    def _place(self, sample: int) -> tuple[Feeds, int]:
        if sample not in self._kept:
            raise FoldvizError(
                f"Sample {sample} was not kept: only the first few and those that flipped are. "
                "Pass its inputs to select()."
            )
        return self._kept[sample]

    def runnable(self, action: str) -> ModelPair:
        if not self.models.twin.can_run:
            raise FoldvizError(f"{self.converted.name} holds recorded activations, which cannot be {action}.")
        return self.models
