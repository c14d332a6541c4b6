"""Pairing the layers of two networks by their neighbours and filters, with no help from names or activations.

Pairs spread from the inputs and outputs to their neighbours, the surest first. So a layer whose weights are wrong
still gets its partner, because all around it have theirs, and only what structure cannot reach is searched for.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from itertools import count, islice, product

import numpy as np

from foldviz.drift.matching.canonical_graph import PRODUCTS, CanonicalGraph, Stage
from foldviz.drift.matching.fingerprints import fingerprints
from foldviz.drift.matching.matching import Matching, Pins
from foldviz.errors import FoldvizError
from foldviz.graph.channel_maps import ARITHMETIC
from foldviz.text import counted

# The scores of a pair, from the surest down. Likeness and the number of agreeing neighbours add less than 1.
SAME_FILTERS, ALL_PARENTS, BOTH_SIDES, FILTERS_ALONE, ONE_NEIGHBOUR, WRONG_FILTERS = 12, 10, 8, 6, 4, 2
ALIKE = 0.8  # the likeness above which two layers have the same filters
FARTHEST = 32  # a search among a stage's descendants or siblings stops after so many
MOST_CANDIDATES = 4096  # around one pair; past that, siblings are tried in the order of the files


class StructureMatching(Matching):
    def __init__(
        self, original: CanonicalGraph, converted: CanonicalGraph, pins: Pins | None = None, partly: bool = False
    ) -> None:
        """Unless it may match `partly`, some outputs have to correspond."""
        super().__init__(original, converted, pins)
        self._fingerprints = fingerprints(original, converted)
        self._queue: list[tuple[float, int, Stage, Stage]] = []
        self._arrival = count()

        self.inputs = self._inputs()
        for these, those in self.inputs:
            self._join(original.stage_of[these], converted.stage_of[those])
        for these, those in self.pins:
            self._pin(these, those)
        ends = [[port.name for port in side.network.outputs] for side in (original, converted)]
        chosen = [(these, those) for these, those in self.pins if these in ends[0] and those in ends[1]]
        ends = [[name for name in names if all(name != pair[i] for pair in chosen)] for i, names in enumerate(ends)]
        in_place = self._outputs_in_place(*ends)
        for these, those in in_place or product(*ends):
            self._offer(original.stage_of.get(these), converted.stage_of.get(those))
        self._spread(down_to=FILTERS_ALONE)
        for one, other in self._unique_by_filters():
            heapq.heappush(self._queue, (-FILTERS_ALONE, next(self._arrival), one, other))
        self._spread(down_to=0)
        self._bridge()
        self.outputs = chosen + (in_place or self.operand_pairs(ends[0], ends[1], ordered=False))
        if not partly:
            self.require_outputs()
        for name, side in (("original", original), ("converted", converted)):
            heads = (stage.head for stage in side.stages if stage not in self.partner)
            self.unmatched += dict.fromkeys((name, head.label, head.kind) for head in heads if head)

    def _inputs(self) -> list[tuple[str, str]]:
        one, other = self.original.network, self.converted.network
        these, those = ([port.name for port in network.inputs] for network in (one, other))
        if set(those) <= set(these):
            return [(name, name) for name in those]
        if len(these) != len(those):
            raise FoldvizError(
                f"{one.name} takes {counted(len(these), 'input')} and {other.name} takes {len(those)}, under other "
                "names, so it is not clear what to feed them. Give the inputs the same names."
            )
        return list(zip(these, those, strict=True))

    def _outputs_in_place(self, these: list[str], those: list[str]) -> list[tuple[str, str]]:
        """Converters keep the outputs' names or their order. Two formats may each have an order of their own."""
        if set(these) <= set(those) or set(those) <= set(these):
            return [(name, name) for name in these if name in those]
        formats = {side.network.source.format for side in (self.original, self.converted)}
        in_order = len(these) == len(those) and (len(formats) == 1 or len(these) == 1)
        return list(zip(these, those, strict=True)) if in_order else []

    def _pin(self, these: str, those: str) -> None:
        """Two tensors are pinned as equal; two layers, as partners."""
        sides = (self.original, these), (self.converted, those)
        if all(name in side.stage_of and name not in side.network.by_name for side, name in sides):
            self.pinned.append((these, those))
            return
        tensors = [name if name in side.stage_of else side.network.node(name).outputs[0] for side, name in sides]
        one, other = self.original.stage_of.get(tensors[0]), self.converted.stage_of.get(tensors[1])
        if one is None or other is None:
            raise FoldvizError(f"{these!r} and {those!r} cannot be paired: one of them does not depend on the input.")
        if self.partner.get(one, other) is not other or self.partner.get(other, one) is not one:
            raise FoldvizError(f"{these!r} and {those!r} cannot be paired: one of them has another partner already.")
        self._join(one, other)

    def _join(self, one: Stage, other: Stage) -> None:
        self.partner[one], self.partner[other] = other, one
        for near, far in ((one.children, other.children), (one.parents, other.parents)):
            near, far = ([stage for stage in stages if stage not in self.partner] for stages in (near, far))
            for pair in product(near, far) if len(near) * len(far) <= MOST_CANDIDATES else zip(near, far, strict=False):
                self._offer(*pair)

    def _offer(self, one: Stage | None, other: Stage | None) -> None:
        if one and other and one.family == other.family:
            heapq.heappush(self._queue, (-self._score(one, other), next(self._arrival), one, other))

    def _spread(self, down_to: float) -> None:
        while self._queue and -self._queue[0][0] >= down_to:
            *_, one, other = heapq.heappop(self._queue)
            if one not in self.partner and other not in self.partner:
                self._join(one, other)

    def _bridge(self) -> None:
        """Pair layers across the joins that only one side has, as where parallel branches became one Conv."""
        for stage in self.original.stages:
            if stage in self.partner and (near := self._next_single_layers(stage)):
                for one, other in islice(product(near, self._next_single_layers(self.partner[stage])), MOST_CANDIDATES):
                    if self._fingerprints[one].size == self._fingerprints[other].size:
                        self._offer(one, other)
                self._spread(down_to=0)

    def _next_single_layers(self, start: Stage) -> list[Stage]:
        reached = [start]
        for stage in reached:
            if (stage is start or not stage.linear) and len(reached) < FARTHEST:
                reached += [child for child in stage.children if child not in self.partner and child not in reached]
        return [stage for stage in reached[1:] if stage.linear]

    def _changed_places(self, one: Stage, other: Stage) -> bool:
        """Whether these filters serve another purpose on each side, and a sibling's the reverse: Q and K, say."""
        these, those = (
            [s for s in stage.parents[0].children if s.linear and s is not stage][:FARTHEST] for stage in (one, other)
        )
        if not (these and those) or (own := _role(one)) == (theirs := _role(other)):
            return False
        pairs = product((s for s in these if _role(s) == theirs), (s for s in those if _role(s) == own))
        return self._fingerprints[one].size in (
            self._fingerprints[a].size
            for a, b in pairs
            if self._fingerprints[a].likeness(self._fingerprints[b]) > ALIKE
        )

    def _score(self, one: Stage, other: Stage) -> float:
        parents, children = (
            len({self.partner.get(stage) for stage in near}.intersection(far))
            for near, far in ((one.parents, other.parents), (one.children, other.children))
        )
        traits = zip(_traits(self.original, one), _traits(self.converted, other), (0.1, 0.004, 0.002), strict=True)
        support = 0.01 * min(parents + children, 9) + sum(worth for own, theirs, worth in traits if own == theirs)
        if one.linear:
            likeness = self._fingerprints[one].likeness(self._fingerprints[other])
            if likeness > ALIKE and self._changed_places(one, other):
                return 0
            if likeness > ALIKE:
                return SAME_FILTERS + likeness + support / 100
            enclosed = parents and (children or not one.children)
            return (BOTH_SIDES if enclosed else WRONG_FILTERS) + likeness / 2 + support
        whole = parents == len(set(one.parents)) == len(set(other.parents))
        return (ALL_PARENTS if whole else ONE_NEIGHBOUR) + support

    def _unique_by_filters(self) -> Iterator[tuple[Stage, Stage]]:
        """Among the layers still single, those whose filters are like each other's and like no other's."""
        groups: dict[tuple[int, ...], tuple[list[Stage], list[Stage]]] = defaultdict(lambda: ([], []))
        for index, side in enumerate((self.original, self.converted)):
            for stage in side.stages:
                if stage.linear and stage not in self.partner:
                    groups[self._fingerprints[stage].size][index].append(stage)
        for these, those in groups.values():
            patterns = np.array([self._fingerprints[stage].pattern for stage in those])
            for stage in these if those else ():
                distances = 1 - patterns @ self._fingerprints[stage].pattern
                nearest = int(distances.argmin())
                if distances[nearest] < 0.05 and (distances < 10 * distances[nearest] + 1e-5).sum() == 1:
                    yield from [(stage, those[nearest])] * (not self._changed_places(stage, those[nearest]))


def _role(layer: Stage) -> object:
    """Which operand of an attention product a layer gives, or whether it is the gate of a gated unit."""
    if [child.family for child in layer.children] == ["Mul"]:
        return "gate" if layer.tail - {*ARITHMETIC, "BatchNormalization"} else "value"
    reached = [layer]
    for stage in reached:
        for child in stage.children:
            if child.family in PRODUCTS:
                return child.parents.index(stage) + (child.parents[0].family == "Softmax")
            reached += [child] * (not child.linear and child not in reached and len(reached) < FARTHEST)
    return None


def _traits(canonical: CanonicalGraph, stage: Stage) -> tuple[object, object, object]:
    """What tells siblings apart: their settings, such as a pool's window; all that follows; and their own tails."""
    settings: object = None
    if stage.head and stage.linear:
        settings = [size for name in ("strides", "dilations") for size in stage.head.attrs.get(name, ()) if size != 1]
    elif stage.head:
        constants = (canonical.constant(name) for name in stage.head.inputs)
        bounds = [tensor.array().tolist() for tensor in constants if tensor and tensor.size <= 8]
        settings = stage.head.attrs.get("kernel_shape"), bounds
    return settings, stage.future, stage.tail
