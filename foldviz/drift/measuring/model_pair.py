"""Two matched models on a few batches, with the drift that was measured between them."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

from foldviz.drift.matching import Matching
from foldviz.drift.matching.boundaries import Boundary, converted_feeds, input_boundaries
from foldviz.drift.measuring.activations import Activations
from foldviz.drift.measuring.batching import Batching
from foldviz.drift.measuring.groups import GroupErrors
from foldviz.drift.measuring.statistics import ErrorStatistics, error_statistics
from foldviz.graph import Array, Graph, Node
from foldviz.runtime.backends.backend import Backend
from foldviz.runtime.data.feeds import Feeds
from foldviz.runtime.number_types import number_type
from foldviz.runtime.tolerances import BAND, INT8


class ModelPair:
    """`boundaries`, `drift` and `groups` are set once the matched tensors are validated.

    It keeps none of its blocks, which refer to it: with no cycle, a dropped comparison frees its networks at once.
    """

    def __init__(
        self,
        matching: Matching,
        originals: Activations,
        twin: Backend,
        batching: Batching,
        generated: bool = False,
        earlier: Activations | None = None,
    ) -> None:
        """`earlier` are the activations of an earlier version of the converted network, on the same batches."""
        self.matching, self.original, self.converted = matching, matching.original, matching.converted
        self.originals, self.feeds, self.twin = originals, originals.feeds, twin
        self.batching, self.generated = batching, generated
        self.inputs = input_boundaries(matching, self.feeds[0])
        self.linear = matching.linear()
        self.number_type = number_type(self.original.network, self.converted.network)
        self.is_stated = False  # whether the user gave that type, for a recording
        # Where integer operators were spelt out to show each layer, the outputs still come from the real kernels.
        spelt = self.converted.network is not twin.graph
        self.delivered = twin if spelt and self.original.network is self.original.source else None
        backend = twin.of(self.converted.network) if spelt else twin
        feeds = [converted_feeds(self.inputs, backend.graph, batch) for batch in self.feeds]
        self.twins = earlier.carried_over(backend, feeds) if earlier else Activations(backend, feeds)
        self.boundaries: list[Boundary] = []
        self.drift: dict[Boundary, ErrorStatistics] = {}  # the error at each boundary, inherited error included
        self.groups: dict[Boundary, GroupErrors] = {}  # the same for the parts of each output
        self._other: ModelPair | None = None  # for the last other batch that was looked at

    @cached_property
    def outputs(self) -> list[Boundary]:
        by_pair = {(boundary.original, boundary.converted): boundary for boundary in self.boundaries}
        return [by_pair[pair] for pair in dict.fromkeys(self.matching.outputs)]

    @cached_property
    def unconfirmed(self) -> frozenset[Node]:
        """The converted nodes that cannot stand in for the twin: they are opaque, or its runtime disagrees."""
        return self.twins.backend.unconfirmed(self.twins.feeds)

    @property
    def is_editable(self) -> bool:
        """Whether an edited copy of the converted graph shows what that edit would do to the twin."""
        return self.twin.can_run and not self.unconfirmed

    @property
    def coarser(self) -> int:
        """How many times more coarsely the twin rounds than the original, for where it cannot be measured."""
        return 1 if self.originals.backend.number_type.is_coarse else self.number_type.step

    @property
    def samples(self) -> int:
        return sum(map(self.batching.samples, self.feeds))

    @property
    def worst_slice(self) -> float:
        """The largest error of any slice of an output, on its own scale."""
        return max((errors.worst for errors in self.groups.values()), default=0.0)

    @property
    def hides_error(self) -> bool:
        """Whether part of an output is wrong, so that blocks have to be judged part by part too."""
        if self.number_type is not INT8:
            return self.worst_slice > self.number_type.accumulated
        return bool(self.groups) and self._has_collapsed_group

    @cached_property
    def _has_collapsed_group(self) -> bool:
        intact = (end for end in self.groups if self.drift[end].overall <= INT8.collapse_limit)
        return any(next(self.groups[end].collapsed(end.axis, INT8), None) for end in intact)

    @cached_property
    def band(self) -> Mapping[Boundary, float]:
        """For each boundary, the error up to which rounding all the way from the input explains it."""
        coarse = self.number_type.is_coarse and self.is_editable
        these = self.originals.noise([boundary.original for boundary in self.boundaries], weights=coarse)
        # At full precision both sides round alike, and the original's figures serve every step of a fold.
        those = self.twins.noise([boundary.converted for boundary in self.boundaries], weights=True) if coarse else {}
        sides = {b: (these[b.original], those.get(b.converted, these[b.original])) for b in self.boundaries}
        noise = {b: math.hypot(*both) if self.is_editable else self.coarser * both[0] for b, both in sides.items()}
        return {b: self.number_type.floor / 4 + BAND * noise[b] for b in self.boundaries}

    def reference(self, tensor: str) -> list[Array]:
        """A tensor of the original, on each batch."""
        if tensor not in self.originals.batches[0]:
            self.originals.compute([*(boundary.original for boundary in self.boundaries), tensor])
        return self.originals[tensor]

    def twin_values(self, boundary: Boundary) -> list[Array]:
        """A tensor of the converted network on each batch, in the original's layout."""
        if boundary.converted not in self.twins.batches[0]:
            self.twins.compute(each.converted for each in (*self.boundaries, boundary))
        return [boundary.to_original(value) for value in self.twins[boundary.converted]]

    def values(self, boundary: Boundary, feeds: Feeds) -> tuple[Array, Array]:
        """Both tensors of a boundary for any batch, in the original's layout."""
        models = next((each for each in (self, self._other) if each and any(own is feeds for own in each.feeds)), None)
        if models is None:
            models = self._other = self.on([feeds])
        index = [own is feeds for own in models.feeds].index(True)
        return models.originals[boundary.original][index], boundary.to_original(models.twins[boundary.converted][index])

    def on(self, feeds: Sequence[Feeds]) -> "ModelPair":
        """The same models on other batches, with no boundaries yet."""
        return ModelPair(self.matching, Activations(self.originals.backend, feeds), self.twin, self.batching)

    def statistics(self, boundary: Boundary) -> ErrorStatistics:
        return error_statistics(self.reference(boundary.original), self.twin_values(boundary), boundary.axis)

    def output_error(self, network: Graph | None = None) -> float:
        """The error of the outputs on the kept batches, or of their worst group, for the twin or an edited copy."""
        results = Activations(self.twin.of(network or self.converted.network), self.twins.feeds)
        results.compute(boundary.converted for boundary in self.outputs)
        errors = []
        for end in self.outputs:
            arranged = [end.to_original(y) for y in results[end.converted]]
            errors.append(error_statistics(self.reference(end.original), arranged).overall)
            errors += [group.error for group in self._groups_of(end, results[end.converted]).groups()]
        return max(errors)

    def measure_outputs(self) -> None:
        """Set `groups`, and the drift of the outputs, on the pair's own batches."""
        results = Activations(self.delivered, self.twins.feeds) if self.delivered else self.twins
        results.compute(end.converted for end in self.outputs)
        for end in self.outputs:
            self.groups[end] = self._groups_of(end, results[end.converted])
            if self.delivered:
                self.drift[end] = error_statistics(self.reference(end.original), results[end.converted], end.axis)

    def _groups_of(self, output: Boundary, results: Sequence[Array]) -> GroupErrors:
        arranged, samples = map(output.to_original, results), map(self.batching.samples, self.feeds)
        batches = zip(self.reference(output.original), arranged, samples, strict=True)
        return GroupErrors.over(batches, output.probabilities, self.number_type)
