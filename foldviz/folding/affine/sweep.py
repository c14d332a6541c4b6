"""Carrying an affine map through the graph until layers have absorbed all of it.

Going backward, each tensor on the way takes the map on: it becomes `affine(tensor)`. Going forward, each tensor on
the way loses it: its old value is `affine` of its new one. Nodes are visited in order, so that one with several
inputs or outputs sees all of its maps at once.
"""

from bisect import insort
from collections import Counter
from collections.abc import Iterator
from functools import reduce
from itertools import accumulate, filterfalse, pairwise

import numpy as np

from foldviz.folding.affine.absorbing import absorb, absorb_constant
from foldviz.folding.affine.linear import LINEAR_OPS, weight_slot
from foldviz.folding.affine.maps import NORMS, OPEN_RANK
from foldviz.folding.affine.passing import PASSING, impassable, indices, known_shape, known_size, sliced
from foldviz.folding.step_draft import StepDraft
from foldviz.folding.steps import Blocked
from foldviz.folding.sums import SUMS, signs
from foldviz.graph import Node
from foldviz.graph.affine import Affine

ABSORBERS = (*LINEAR_OPS, "BatchNormalization")
KNOWN = frozenset((*ABSORBERS, *SUMS, *PASSING, "Concat", "Split"))
RECTIFIERS = ("Relu", "LeakyRelu", "PRelu")
_AT_ANY_RANK = ("MatMul", "Identity", "Dropout", *NORMS, *RECTIFIERS)
REJOINS_WITHIN = 6  # nodes behind a sum, at most, for its shift to be shared among branches of one tensor
REACH = 256  # nodes that one map may cross; it bounds the time that each refusal takes


class Sweep:
    def __init__(self, draft: StepDraft) -> None:
        self.draft, self.editor = draft, draft.editor
        self._waiting: dict[Node, dict[str, Affine]] = {}
        self._queue: list[Node] = []  # the same nodes, in running order

    def _maps_for(self, node: Node) -> dict[str, Affine]:
        """The maps that wait at a node, by tensor. Asking for them schedules its visit."""
        if node not in self._waiting:
            insort(self._queue, node, key=lambda node: self.editor.order[node.name])
        return self._waiting.setdefault(node, {})

    def _visits(self, forward: bool) -> Iterator[tuple[Node, dict[str, Affine]]]:
        while self._queue:
            node = self._queue.pop(0 if forward else -1)
            if node.op not in _AT_ANY_RANK and any(len(x.shape) == OPEN_RANK for x in self._waiting[node].values()):
                raise Blocked("unknown-shape", node, f"The rank at {node.title} is open, and so is its channel axis.")
            if (node.op not in ABSORBERS and node.op not in NORMS) or self._is_product(node):
                self.draft.through.append(node)
            if len(self.draft.through) > REACH:
                raise Blocked("too-far", node, f"No layer absorbs it within {REACH} nodes, as far as {node.title}.")
            yield node, self._waiting.pop(node)

    def _is_product(self, node: Node) -> bool:
        """A MatMul of two activations, as in attention."""
        return node.op == "MatMul" and not any(map(self.editor.is_constant, node.inputs))

    def _require_hidden(self, tensor: str) -> None:
        if tensor in self.editor.exposed:
            node = self.editor.producers[tensor]
            whose = "its subgraph" if node.scope else "the graph"
            raise Blocked("graph-output", node, f"The result of {node.title} is an output of {whose}, and must stay.")

    def _axis(self, node: Node, tensors: tuple[str, ...]) -> int:
        axis: int = node.attrs.get("axis", 0)
        return axis if axis >= 0 else axis % max(len(known_shape(self.draft, node, tensors[0])), 1)

    def _bounds(self, node: Node, tensors: tuple[str, ...]) -> tuple[int, list[int]]:
        """The axis of a Concat or Split, and where along it each part starts and the last one ends."""
        axis = self._axis(node, tensors)
        sizes = self.editor.sizes[axis]
        for tensor in filterfalse(sizes.__contains__, tensors):
            sizes[tensor] = known_size(self.draft, node, tensor, axis)
        return axis, [0, *accumulate(map(sizes.__getitem__, tensors))]

    def _divide(self, node: Node, affine: Affine, tensors: tuple[str, ...]) -> list[Affine]:
        if not affine.axes or self._axis(node, tensors) not in affine.axes:
            return [affine] * len(tensors)
        axis, bounds = self._bounds(node, tensors)
        if affine.shape[axis] != bounds[-1]:
            raise Blocked("wrong-axis", node, f"The factors do not match the channels of {node.title}.")
        parts = (np.arange(start, stop) for start, stop in pairwise(bounds))
        return [affine.selected(axis, index) if index.size else Affine() for index in parts]

    def _join(self, node: Node, maps: dict[str, Affine], tensors: tuple[str, ...]) -> Affine:
        axis, bounds = self._bounds(node, tensors)
        parts = ((maps[name], np.arange(*bounds[slot : slot + 2])) for slot, name in enumerate(tensors) if name in maps)
        return reduce(Affine.then, (affine.embedded(axis, index, bounds[-1]) for affine, index in parts)).compact()

    def _aligned(self, node: Node, affine: Affine, operand: str, forward: bool) -> Affine:
        """A map on a sum as one on its operand, or the reverse. Broadcasting may stand between the two."""
        if "axis" in node.attrs:
            raise impassable(node)
        if not affine.axes:
            return affine
        shape = known_shape(self.draft, node, operand)
        extra = len(known_shape(self.draft, node, node.outputs[0])) - len(shape)
        if forward:
            return affine.moved(0, lambda array: array.reshape((1,) * extra + array.shape))
        if any(axis < extra or shape[axis - extra] != affine.shape[axis] for axis in affine.axes):
            reason = f"{node.title} broadcasts {operand!r} over channels that have different factors."
            raise Blocked("wrong-axis", node, reason)
        return affine.moved(0, lambda array: array.reshape(array.shape[extra:]))


class Backward(Sweep):
    """A tensor may have several readers, if they all ask for the same map: those are branches that rejoin."""

    def __init__(self, draft: StepDraft, trial: bool = False) -> None:
        """A `trial` only finds out which operand of a product leads to a layer."""
        super().__init__(draft)
        self.trial = trial
        self.asked: dict[str, list[tuple[Node, Affine]]] = {}  # for each tensor: an entry for each operand that it is

    def run(self, tensor: str, affine: Affine, reader: Node) -> None:
        for _ in range(reader.inputs.count(tensor)):
            self._push(tensor, affine, reader)
        self.finish()

    def finish(self) -> None:
        for node, waiting in self._visits(forward=False):
            maps = {tensor: self._agreed(tensor, node) for tensor in waiting}
            if node.op == "Split":
                self._push(node.inputs[0], self._join(node, maps, node.outputs), node)
            elif (carried := maps.get(node.outputs[0])) is None or len(maps) > 1:
                raise impassable(node)
            elif self._is_product(node):
                self._through_product(node, carried)
            elif node.op in ABSORBERS or node.op in NORMS:
                absorb(self.draft, node, carried, "output")
            elif node.op in SUMS:
                self._through_sum(node, carried)
            elif node.op == "Concat":
                for slot, part in enumerate(self._divide(node, carried, node.inputs)):
                    self.push_operand(node, slot, part)
            else:
                self._push(node.inputs[0], PASSING[node.op](self.draft, node, carried, False), node)

    def push_operand(self, node: Node, slot: int, affine: Affine) -> None:
        tensor = node.inputs[slot]
        if not affine.scales and not affine.shifts:
            return
        if self.editor.is_constant(tensor):
            absorb_constant(self.draft, node, slot, affine, len(known_shape(self.draft, node, node.outputs[0])))
        else:
            self._push(tensor, self._aligned(node, affine, tensor, False) if node.op in SUMS else affine, node)

    def _through_sum(self, node: Node, affine: Affine) -> None:
        """a*(x + z) + b = (a*x + b) + a*z: all operands take the scale, and the one best placed takes the shift."""

        def preference(slot: int) -> tuple[bool, bool]:
            producer = self.editor.producers.get(node.inputs[slot])
            return self.editor.is_constant(node.inputs[slot]), bool(producer and producer.is_op(*ABSORBERS))

        chosen = max(range(len(node.inputs)), key=preference)
        shared = self._shared(node) if affine.shifts else None
        for slot, share in enumerate(shared or [sign * (slot == chosen) for slot, sign in enumerate(signs(node))]):
            self.push_operand(node, slot, Affine(affine.scale, share * affine.shift))

    def _shared(self, node: Node) -> list[float] | None:
        """Each operand's share of a shift, if several come from one tensor, whose shift would arrive through all."""
        counts = [self._origins(name, REJOINS_WITHIN) for name in node.inputs]
        totals = self._origins(node.outputs[0], REJOINS_WITHIN + 1)
        rejoining = [name for name in totals if sum(name in each for each in counts) > 1]
        if not rejoining:
            return None
        origin = next((name for name in (*rejoining, *totals) if totals[name]), None)
        return [each[origin] / totals[origin] for each in counts] if origin else None

    def _origins(self, tensor: str, depth: int) -> Counter[str]:
        """The tensors whose shift would arrive here, and how many times it would."""
        node, found = self.editor.producers.get(tensor), Counter[str]()
        if not (depth and node and node.is_op(*SUMS, *PASSING)) or node.op in RECTIFIERS:
            return Counter({tensor: 1})
        for name, sign in zip(node.inputs, signs(node) if node.op in SUMS else [1], strict=False):
            (found.update if sign > 0 else found.subtract)(self._origins(name, depth - 1))
        return found

    def _through_product(self, node: Node, affine: Affine) -> None:
        """a*(Q·K) = (a*Q)·K = Q·(a*K) for a scalar a: the first operand that a layer computes takes it."""
        if affine.shifts or affine.axes:
            raise Blocked("not-constant", node, f"{node.title} has no weights, so only a scalar factor can cross it.")
        operand, scratch = node.inputs[0], StepDraft(self.editor)
        try:
            if not self.trial:
                Backward(scratch, trial=True).run(operand, affine, node)
        except Blocked as blocked:
            tried = (self.editor.producers.get(operand), *scratch.through, blocked.obstacle.node)
            self.draft.consulted += filter(None, tried)
            operand = node.inputs[1]
        self._push(operand, affine, node)

    def _push(self, tensor: str, affine: Affine, reader: Node) -> None:
        producer = self.editor.producers.get(tensor)
        if producer is None or self.editor.is_constant(tensor):
            raise Blocked("input", None, f"{reader.title} reads {tensor!r}, which no layer computes.")
        if producer.domain or (producer.op not in KNOWN and producer.op not in NORMS):
            raise impassable(producer)
        if producer.op in RECTIFIERS:  # this says more than a second reader would
            PASSING[producer.op](self.draft, producer, affine, False)
        self._require_hidden(tensor)
        self.draft.revalue(tensor)
        self.asked.setdefault(tensor, []).append((reader, affine))
        self._maps_for(producer)[tensor] = affine

    def _agreed(self, tensor: str, producer: Node) -> Affine:
        """The map that a tensor takes on. All of its readers that ask for one have done so by now."""
        asked, readers = self.asked.pop(tensor), self.editor.value_readers(tensor)
        first = asked[0][1]
        reads = sum(self.editor.times_read(node, tensor) for node in readers)
        if len(asked) == reads and all(first.equals(x) for _, x in asked):
            return first
        confined = []
        for reader, affine in asked:
            if reader.inputs.count(tensor) > 1:
                raise Blocked("second-reader", reader, f"{reader.title} reads the result of {producer.title} twice.")
            for other in (other for other in readers if other.name != reader.name):
                if (spared := self._sparing(affine, reader, other)) is not None:
                    affine = spared
                else:
                    how = "with other factors" if any(other.name == asker.name for asker, _ in asked) else "as it is"
                    reason = f"{other.title} also reads the result of {producer.title}, and needs it {how}."
                    self.draft.forbid("second-reader", other, reason)
            confined.append(affine)
        return reduce(Affine.then, confined)

    def _sparing(self, affine: Affine, reader: Node, other: Node) -> Affine | None:
        """If both are Slices or Gathers that take different channels: the map, confined to those of `reader`."""
        if not (reader.is_op("Slice", "Gather") and other.is_op("Slice", "Gather")):
            return None
        own, theirs = sliced(self.draft, reader), sliced(self.draft, other)
        for axis in own.keys() & theirs.keys():
            index, size = indices(self.draft, reader, axis, own[axis])
            if not np.intersect1d(index, indices(self.draft, other, axis, theirs[axis])[0]).size:
                return affine.selected(axis, index).embedded(axis, index, size)
        return None


class Forward(Sweep):
    def run(self, tensor: str, affine: Affine) -> None:
        self._push(tensor, affine)
        layers = []  # a shift costs a pass over a layer's weights, so they wait until the way is known to be clear
        for node, maps in self._visits(forward=True):
            if node.op in SUMS:
                self._through_sum(node, maps)
            elif node.op == "Concat":
                self._push(node.outputs[0], self._join(node, maps, node.inputs))
            elif node.op in ABSORBERS:
                layers.append((node, maps))
            elif (carried := maps.get(node.inputs[0])) is None or not maps.keys().isdisjoint(node.inputs[1:]):
                raise impassable(node)
            elif node.op == "Split":
                for output, part in zip(node.outputs, self._divide(node, carried, node.outputs), strict=True):
                    self._push(output, part)
            else:
                self._push(node.outputs[0], PASSING[node.op](self.draft, node, carried, True))
        for node, maps in layers:
            self._into_layer(node, maps)

    def _into_layer(self, node: Node, maps: dict[str, Affine]) -> None:
        slot = 1 - weight_slot(self.editor, node)
        if any(name in maps for index, name in enumerate(node.inputs) if index != slot):
            raise Blocked("not-constant", node, f"{node.title} uses the result as a weight, not as its data.")
        absorb(self.draft, node, maps[node.inputs[slot]], "input")

    def _through_sum(self, node: Node, maps: dict[str, Affine]) -> None:
        """(a*x + b) + z = a*(x + z/a) + b: the other operands must have the same scale, or take its inverse."""
        carried = {
            slot: self._aligned(node, maps[name], name, True) for slot, name in enumerate(node.inputs) if name in maps
        }
        rank = max(len(affine.shape) for affine in carried.values())
        scales, shifts = zip(*(affine.at_rank(rank) for affine in carried.values()), strict=True)
        if any((scale != scales[0]).any() for scale in scales):
            raise Blocked("not-linear", node, f"{node.title} adds tensors that would have different scales.")
        total = Affine(scales[0], sum(signs(node)[slot] * shift for slot, shift in zip(carried, shifts, strict=True)))
        others = [slot for slot in range(len(node.inputs)) if slot not in carried]
        if others and total.scales:
            # Dividing by a tiny scale could take the sum out of its number type's range.
            wide = self.editor.original.shapes.dtype(node.outputs[0]) in (np.float32, np.float64)
            if not wide or np.abs(total.scale).min() < 1e-12:
                raise Blocked("overflow", node, f"The other operand of {node.title} cannot be divided by the scale.")
            backward = Backward(self.draft)
            try:
                for slot in others:
                    backward.push_operand(node, slot, Affine(1 / total.scale))
                backward.finish()
            except Blocked as blocked:
                operand = node.inputs[others[0]]
                reason = f"{node.title} combines it with {operand!r}, which cannot be divided by the same scale."
                raise Blocked("not-linear", node, reason) from blocked
        self._push(node.outputs[0], total)

    def _push(self, tensor: str, affine: Affine) -> None:
        if tensor not in self.draft.renames and not affine.scales and not affine.shifts:
            return
        self._require_hidden(tensor)
        self.draft.revalue(tensor)
        for reader in self.editor.value_readers(tensor):
            if reader.domain or reader.op not in KNOWN:
                raise impassable(reader)
            self._maps_for(reader)[tensor] = affine
