"""Two matched networks and a few batches: the place where blocks are run and tried."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from foldviz.drift.activations import Activations, Providers
from foldviz.drift.blocks import Block, Side
from foldviz.drift.boundaries import Boundary
from foldviz.drift.matching import Matching
from foldviz.drift.rounding import TYPES, number_type
from foldviz.drift.sums import Sums, summed
from foldviz.errors import FoldvizError
from foldviz.graph import Array, Network
from foldviz.runtime.feeds import Feeds
from foldviz.text import listed, shape_text

BAND = 3  # times the typical rounding error
GROWTH = 3  # rounding error grows by less than this across a sound block, as a rule
FAINT = 30  # times the number type's floor: an error below this may well be rounding that has added up


def input_boundaries(matching: Matching, feeds: Feeds) -> list[Boundary]:
    """The converted network's inputs may be channels-last, or of another number type."""
    network, boundaries = matching.converted.network, []
    ports = {port.name: port for port in network.inputs}
    for original, converted in matching.inputs:
        given, port = np.shape(feeds[original]), ports[converted]
        if port.dtype is not None and port.dtype.kind in "iu" and np.asarray(feeds[original]).dtype.kind == "f":
            raise FoldvizError(
                f"{network.name} takes {port.dtype} where the original takes floats, and only you know the scaling "
                "between the two. Export it with a float input."
            )
        boundary = Boundary(original, converted).laid_out(matching, given, port.shape or given, port.dtype)
        shape = np.shape(boundary.to_converted(feeds[original])) if port.dtype else given
        wanted = shape if port.shape is None else port.shape
        if len(shape) != len(wanted) or any(isinstance(b, int) and a != b for a, b in zip(shape, wanted, strict=True)):
            raise FoldvizError(
                f"{matching.original.network.name} gets an input of {shape_text(given)}, but {network.name} takes "
                f"{shape_text(wanted)}. Export both with the same input size."
            )
        boundaries.append(boundary)
    return boundaries


def converted_feeds(inputs: Iterable[Boundary], network: Network, feeds: Feeds) -> Feeds:
    overridden = {port.name: feeds[port.name] for port in network.overridable if port.name in feeds}
    return overridden | {
        b.converted: b.to_converted(feeds[b.original]) if b.dtype else feeds[b.original] for b in inputs
    }


class Bench:
    """`boundaries` and `drift` are set once the matched tensors are settled."""

    def __init__(self, matching: Matching, originals: Activations, twins: Activations | None = None) -> None:
        """`twins` are the activations of an earlier version of the converted network, on the same batches."""
        self.matching, self.original, self.converted = matching, matching.original, matching.converted
        self.feeds: list[Feeds] = originals.feeds
        self.providers: Providers = originals.providers
        self.inputs = input_boundaries(matching, self.feeds[0])
        self.linear = matching.linear()
        self.number_type = number_type(self.original.network, self.converted.network)
        self.twin = network = self.converted.network
        feeds = [converted_feeds(self.inputs, network, batch) for batch in self.feeds]
        self.originals = originals
        self.twins = twins.carried_over(network, feeds) if twins else Activations(network, feeds, self.providers)
        self.boundaries: list[Boundary] = []
        self.drift: dict[Boundary, Sums] = {}  # the error at each boundary, inherited error included
        self._aside: Bench | None = None  # for the last other batch that was looked at

    @cached_property
    def blocks(self) -> list[Block]:
        return self.blocks_between([boundary for boundary in self.boundaries if boundary.map is None])

    @cached_property
    def spans(self) -> list[Block]:
        """One for each boundary: the blocks, cut further where tensors agree only up to a map."""
        return self.blocks if len(self.blocks) == len(self.boundaries) else self.blocks_between(self.boundaries)

    @cached_property
    def outputs(self) -> list[Boundary]:
        by_pair = {(boundary.original, boundary.converted): boundary for boundary in self.boundaries}
        return [by_pair[pair] for pair in dict.fromkeys(self.matching.outputs)]

    def blocks_between(self, boundaries: Sequence[Boundary]) -> list[Block]:
        stops = (*boundaries, *self.inputs)
        unread = {port.name: Boundary(port.name, "") for port in self.original.network.inputs}
        these = unread | {self.original.first_copy.get(b.original, b.original): b for b in stops if _is_tensor(b)}
        those = {self.converted.first_copy.get(b.converted, b.converted): b for b in stops if _is_tensor(b)}
        those = {b.inner.converted: b.inner for b in boundaries if b.inner} | those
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
            bench = self._aside = Bench(self.matching, Activations(self.original.network, [feeds], self.providers))
        index = [own is feeds for own in bench.feeds].index(True)
        twin = bench.twins[boundary.converted][index]
        return bench.originals[boundary.original][index], boundary.to_original(twin)

    def unmatched(self) -> Iterator[tuple[str, str, str]]:
        """The side, name and type of each layer that has no partner."""
        for name, side in (("original", self.original), ("converted", self.converted)):
            heads = (stage.head for stage in side.stages if stage not in self.matching.partner)
            yield from dict.fromkeys((name, head.label, head.kind) for head in heads if head)

    def objection(self) -> str:
        """What is wrong beyond the blocks, if anything is."""
        paired = {end.original for end in self.outputs}
        missing = [repr(port.name) for port in self.original.network.outputs if port.name not in paired]
        return f"the converted network lacks the output {listed(missing)}" if missing else ""

    def sums(self, boundary: Boundary) -> Sums:
        twins = [boundary.to_original(value) for value in self.twins[boundary.converted]]
        return summed(self.reference(boundary.original), twins, boundary.axis)

    def is_quiet(self, block: Block) -> bool:
        """Whether the error behind a block is so small that running it alone could show no fault."""
        floor = min(self.number_type.floor, TYPES["float32"].floor)
        inherited = max((self.drift[b].overall for b in block.converted_inputs if b in self.drift), default=0.0)
        return self.drift[block.output].overall <= min(floor + GROWTH * inherited, FAINT * floor)

    def output_error(self, network: Network | None = None, right: Iterable[Block] = ()) -> float:
        """The error of the outputs on the kept batches: for the converted network or an edited copy of it, and with
        the blocks in `right` computed as the original computes them."""
        network = network or self.converted.network
        results = Activations(network, self.twins.feeds, self.providers)
        for block in sorted(right, key=lambda block: self.converted.position_of(block.output.converted)):
            results.compute(start.converted for start in block.inputs if start.converted)
            values = block.run_original_on(results)
            copies = [name for name, first in self.converted.first_copy.items() if first == block.output.converted]
            for batch, value in zip(results.batches, values, strict=True):
                batch.update(dict.fromkeys((block.output.converted, *copies), block.output.to_converted(value)))
                if inner := block.output.inner:
                    batch[inner.converted] = inner.to_converted(value)
        results.compute(boundary.converted for boundary in self.outputs)
        return max(
            summed(self.reference(end.original), [end.to_original(y) for y in results[end.converted]]).overall
            for end in self.outputs
        )

    @cached_property
    def band(self) -> Mapping[Boundary, float]:
        """For each boundary, the error up to which rounding all the way from the input explains it."""
        coarse = self.number_type.floor > TYPES["float32"].floor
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


def _is_tensor(boundary: Boundary) -> bool:
    return boundary.dtype is not None
