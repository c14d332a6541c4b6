"""Two matched networks and a few batches: the place where blocks are run and tried."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from foldviz.drift.activations import Activations, Providers
from foldviz.drift.batching import Batching
from foldviz.drift.blocks import Block, Side, Span
from foldviz.drift.boundaries import Boundary
from foldviz.drift.groups import GroupErrors
from foldviz.drift.matching import Matching
from foldviz.drift.outcomes import Objection, Outcome
from foldviz.drift.outputs import hides_error, ruined_outputs
from foldviz.drift.rounding import FAINT, FLOAT32, number_type
from foldviz.drift.sums import Sums, summed
from foldviz.errors import FoldvizError
from foldviz.graph import Array, Graph
from foldviz.runtime.feeds import Feeds
from foldviz.text import listed, shape_text

BAND = 3  # times the typical rounding error
GROWTH = 3  # rounding error grows by less than this across a sound block, as a rule


def input_boundaries(matching: Matching, feeds: Feeds) -> list[Boundary]:
    """The converted network's inputs may be channels-last, or of another number type."""
    network, boundaries = matching.converted.network, []
    ports = {port.name: port for port in network.inputs}
    for original, converted in matching.inputs:
        if not isinstance(feeds[original], np.ndarray):  # a sequence or a map
            boundaries.append(Boundary(original, converted))
            continue
        given, port = feeds[original].shape, ports[converted]
        if port.dtype is not None and port.dtype.kind in "iu" and feeds[original].dtype.kind == "f":
            raise FoldvizError(
                f"{network.name} takes {port.dtype} where the original takes floats, and only you know the scaling "
                "between the two. Export it with a float input."
            )
        boundary = Boundary(original, converted).laid_out(matching, given, port.shape or given, port.dtype)
        shape = np.shape(boundary.to_converted(feeds[original]))
        wanted = shape if port.shape is None else port.shape
        if len(shape) != len(wanted) or any(isinstance(b, int) and a != b for a, b in zip(shape, wanted, strict=True)):
            raise FoldvizError(
                f"{matching.original.network.name} gets an input of {shape_text(given)}, but {network.name} takes "
                f"{shape_text(wanted)}. Export both with the same input size."
            )
        boundaries.append(boundary)
    return boundaries


def converted_feeds(inputs: Iterable[Boundary], network: Graph, feeds: Feeds) -> Feeds:
    overridden = {port.name: feeds[port.name] for port in network.overridable if port.name in feeds}
    return overridden | {boundary.converted: boundary.to_converted(feeds[boundary.original]) for boundary in inputs}


class Bench:
    """`boundaries`, `drift` and `groups` are set once the matched tensors are settled.

    It keeps none of its blocks, which refer to it: with no cycle, a dropped comparison frees its networks at once.
    """

    FINER = "Export it with its layers in ONNX's own operators, such as QDQ, or pin them with pairs=."

    def __init__(
        self,
        matching: Matching,
        originals: Activations,
        batching: Batching,
        generated: bool = False,
        twins: Activations | None = None,
    ) -> None:
        """`twins` are the activations of an earlier version of the converted network, on the same batches."""
        self.matching, self.original, self.converted = matching, matching.original, matching.converted
        self.feeds: list[Feeds] = originals.feeds
        self.batching, self.generated = batching, generated
        self.providers: Providers = originals.providers
        self.inputs = input_boundaries(matching, self.feeds[0])
        self.linear = matching.linear()
        self.number_type = number_type(self.original.network, self.converted.network)
        self.twin = network = self.converted.network
        feeds = [converted_feeds(self.inputs, network, batch) for batch in self.feeds]
        # Integer operators are spelt out to show each layer, but the outputs come from the real kernels.
        spelt = network is not self.converted.source and self.original.network is self.original.source
        self.delivered = self.converted.source if spelt else None
        self.originals = originals
        self.twins = twins.carried_over(network, feeds) if twins else Activations(network, feeds, self.providers)
        self.boundaries: list[Boundary] = []
        self.drift: dict[Boundary, Sums] = {}  # the error at each boundary, inherited error included
        self.groups: dict[Boundary, GroupErrors] = {}  # the same for the parts of each output
        self._aside: Bench | None = None  # for the last other batch that was looked at

    def cut(self) -> list[Block]:
        """The blocks between the boundaries at which both networks hold the same values."""
        return self.blocks_between([boundary for boundary in self.boundaries if boundary.map is None])

    @property
    def worst_slice(self) -> float:
        """The largest error of any slice of an output, on its own scale."""
        return max((errors.worst for errors in self.groups.values()), default=0.0)

    @property
    def hides_error(self) -> bool:
        return bool(self.groups) and self._hides_error

    @cached_property
    def _hides_error(self) -> bool:
        return hides_error(self)

    @cached_property
    def outputs(self) -> list[Boundary]:
        by_pair = {(boundary.original, boundary.converted): boundary for boundary in self.boundaries}
        return [by_pair[pair] for pair in dict.fromkeys(self.matching.outputs)]

    def blocks_between(self, boundaries: Sequence[Boundary]) -> list[Block]:
        stops = (*(boundary for boundary in boundaries if boundary.dtype is not None), *self.inputs)
        unread = {port.name: Boundary(port.name, "") for port in self.original.network.inputs}
        these = unread | {self.original.first_copy.get(b.original, b.original): b for b in stops}
        those = {self.converted.first_copy.get(b.converted, b.converted): b for b in stops}
        those |= {b.inner.converted: b.inner for b in boundaries if b.inner}
        blocks = []
        for boundary in boundaries:
            own = {name: b for name, b in those.items() if b is not boundary.inner} if boundary.inner else those
            sides = Side(self.original, boundary.original, these), Side(self.converted, boundary.converted, own)
            blocks.append(Block(self, boundary, *sides))
        return blocks

    def reference(self, tensor: str) -> list[Array]:
        """A tensor of the original, on each batch."""
        if tensor not in self.originals.batches[0]:
            self.originals.compute([tensor, *(boundary.original for boundary in self.boundaries)])
        return self.originals[tensor]

    def twin_activations(self) -> Activations:
        """The converted network's, with every boundary computed."""
        self.twins.compute(boundary.converted for boundary in self.boundaries)
        return self.twins

    def values(self, boundary: Boundary, feeds: Feeds) -> tuple[Array, Array]:
        """Both tensors of a boundary for any batch, in the original's layout."""
        bench = next((each for each in (self, self._aside) if each and any(own is feeds for own in each.feeds)), None)
        if bench is None:
            bench = self._aside = self.on(feeds)
        index = [own is feeds for own in bench.feeds].index(True)
        twin = bench.twins[boundary.converted][index]
        return bench.originals[boundary.original][index], boundary.to_original(twin)

    def on(self, feeds: Feeds) -> "Bench":
        """The same networks on another batch, not yet settled."""
        return Bench(self.matching, Activations(self.original.network, [feeds], self.providers), self.batching)

    def unmatched(self) -> Iterator[tuple[str, str, str]]:
        """The side, name and type of each layer that has no partner."""
        for name, side in (("original", self.original), ("converted", self.converted)):
            heads = (stage.head for stage in side.stages if stage not in self.matching.partner)
            yield from dict.fromkeys((name, head.label, head.kind) for head in heads if head)

    def objections(self) -> Iterator[Objection]:
        """What is wrong or unknown beyond the blocks."""
        (missing, extra), producers = self.matching.unpaired_outputs(), self.original.network.producers
        for name in missing:
            remedy = "Export it with all its outputs, or pin the pair with pairs=."
            nodes = (producers[name],) if name in producers else ()
            yield Objection(Outcome.DIFFERENT, f"the converted network lacks the output {name!r}", remedy, nodes)
        if failure := self.batching.failure:
            reason = f"the converted network fails on a batch that the original takes ({failure.rstrip('.')})"
            remedy = "Look for a Reshape with a fixed batch size, and export with an open one or declare the fixed one."
            yield Objection(Outcome.DIFFERENT, reason, remedy)
        if self.delivered and any(ruined_outputs(self)) and (error := self.output_error()) <= self.number_type.ruin:
            reason = (
                "ONNX Runtime's integer kernels ruin the outputs on this processor, where the operators as ONNX "
                f"defines them give an error of {error:.1e}"
            )
            remedy = "On x86 without VNNI, sums of uint8 times int8 saturate. Quantise the activations to int8."
            yield Objection(Outcome.DIFFERENT, reason, remedy)
        if extra:
            reason = f"the converted network's output {listed(map(repr, extra))} has no partner in the original"
            remedy = "Remove it, or pin it to the original's tensor with pairs= (--pair)."
            yield Objection(Outcome.CANNOT_TELL, reason, remedy)

    def undeclared_rounding(self, blocks: Sequence[Span]) -> None:
        """A file declares its number types, so any other rounding is a fault."""

    def sums(self, boundary: Boundary) -> Sums:
        twins = [boundary.to_original(value) for value in self.twins[boundary.converted]]
        return summed(self.reference(boundary.original), twins, boundary.axis)

    def is_quiet(self, block: Block) -> bool:
        """Whether the error behind a block is so small that running it alone could show no fault."""
        floor = min(self.number_type.floor, FLOAT32.floor)
        inherited = max((self.drift[b].overall for b in block.converted_inputs if b in self.drift), default=0.0)
        return self.drift[block.output].overall <= min(floor + GROWTH * inherited, FAINT * floor)

    def output_error(self, network: Graph | None = None) -> float:
        """The error of the outputs on the kept batches, or of their worst group, for the twin or an edited copy."""
        results = Activations(network or self.converted.network, self.twins.feeds, self.providers)
        results.compute(boundary.converted for boundary in self.outputs)
        errors = []
        for end in self.outputs:
            errors.append(summed(self.reference(end.original), results[end.converted]).overall)
            errors += [group.error for group in self.groups_of(end, results[end.converted]).groups()]
        return max(errors)

    def measure_outputs(self) -> None:
        """Set `groups`, and the drift of the outputs, on the bench's own batches."""
        results = Activations(self.delivered, self.twins.feeds, self.providers) if self.delivered else self.twins
        results.compute(end.converted for end in self.outputs)
        for end in self.outputs:
            self.groups[end] = self.groups_of(end, results[end.converted])
            if self.delivered:
                self.drift[end] = summed(self.reference(end.original), results[end.converted], end.axis)

    def groups_of(self, output: Boundary, results: Sequence[Array]) -> GroupErrors:
        samples = map(self.batching.samples, self.feeds)
        return GroupErrors.over(
            zip(self.reference(output.original), results, samples, strict=True), output.probabilities, self.number_type
        )

    @cached_property
    def band(self) -> Mapping[Boundary, float]:
        """For each boundary, the error up to which rounding all the way from the input explains it."""
        coarse = self.number_type.is_coarse
        these = self.originals.noise([boundary.original for boundary in self.boundaries], weights=coarse)
        # At full precision both sides round alike, and the original's figures serve every step of a fold.
        those = (
            self.twins.noise([boundary.converted for boundary in self.boundaries], weights=True) if coarse else these
        )
        return {
            b: self.number_type.floor / 4
            + BAND * math.hypot(these[b.original], those[b.converted if coarse else b.original])
            for b in self.boundaries
        }
