"""Which layers, inputs and outputs of two networks belong together."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from foldviz.drift.matching.canonical_graph import CanonicalGraph, Stage
from foldviz.errors import FoldvizError
from foldviz.folding import Step, Stepper, fold
from foldviz.folding.affine.linear import Linear

Pins = Mapping[str, str] | Iterable[tuple[str, str]]


class LinearPair(NamedTuple):
    original: Linear
    converted: Linear


class Matching:
    """It starts with nothing paired. Against a recording, whose graph is empty, only tensors ever are."""

    def __init__(self, original: CanonicalGraph, converted: CanonicalGraph, pins: Pins | None = None) -> None:
        self.original, self.converted = original, converted
        self.pins = list(pins.items() if isinstance(pins, Mapping) else pins or ())
        self.partner: dict[Stage, Stage] = {}  # both ways
        self.inputs: list[tuple[str, str]] = []
        self.outputs: list[tuple[str, str]] = []
        self.unmatched: list[tuple[str, str, str]] = []  # the side, name and type of each layer without a partner
        self.pinned: list[tuple[str, str]] = []  # those of the pins that are tensors
        self.note = ""  # a sentence for the verdict, on what was compared

    def require_outputs(self) -> None:
        if not self.outputs:
            names = f"{self.original.network.name} and {self.converted.network.name}"
            raise FoldvizError(f"No output of {names} corresponds to one of the other. Are they the same network?")

    def pairs(self) -> Iterator[tuple[Stage, Stage]]:
        return ((stage, self.partner[stage]) for stage in self.original.stages if stage in self.partner)

    def linear(self) -> dict[str, LinearPair]:
        """By the name of the original's node."""
        pairs = (LinearPair(one.linear, other.linear) for one, other in self.pairs() if one.linear and other.linear)
        return {pair.original.node.name: pair for pair in pairs}

    @property
    def merged(self) -> "Matching":
        """For comparing weights: the same layers, with the original's parallel branches merged where the twin's are."""
        return self._merged or self  # caching `self` would be a reference cycle

    @cached_property
    def _merged(self) -> "Matching | None":
        original = self.original
        if not self.partner or all(stage in self.partner for stage in original.stages if stage.family == "sum"):
            return None
        steps = Stepper(original.network, "branches", target="onnx").steps
        hosts = {step.targets[0]: twin for step in steps if (twin := self._merged_in_twin(step))}
        if not hosts:
            return None
        network = fold(original.network, "branches", [host.label for host in hosts], target="onnx")
        merged = Matching(CanonicalGraph(network, spell_out=False), self.converted)
        partners = {one.head.name: other for one, other in self.pairs() if one.head and one.linear}
        partners |= {host.name: twin for host, twin in hosts.items()}
        for stage in merged.original.stages:
            if stage.head and (twin := partners.get(stage.head.name)):
                merged.partner |= {stage: twin, twin: stage}
                for label in stage.head.absorbed:  # users look a layer up by its branches' names too
                    merged.original.stage_of.setdefault(label, stage)
        return merged

    def _merged_in_twin(self, step: Step) -> Stage | None:
        """The converted layer that stands for all the branches of a step: the only one that any of them pairs with."""
        stages = (self.original.stage_of.get(node.outputs[0]) for node in (*step.targets, *step.subject))
        own = {stage for stage in stages if stage and stage.head in (*step.targets, *step.subject)}
        twins = [self.partner[stage] for stage in own if stage in self.partner]
        return twins[0] if len(twins) == 1 and twins[0].linear else None

    def unpaired_outputs(self) -> tuple[list[str], list[str]]:
        """Of each network. An extra output of the converted one may be pinned to an inner tensor."""
        these, those = {pair[0] for pair in self.outputs}, {pair[1] for pair in (*self.outputs, *self.pins)}
        sides = (self.original, these), (self.converted, those)
        missing, extra = ([p.name for p in side.network.outputs if p.name not in paired] for side, paired in sides)
        return missing, extra

    def are_partners(self, original: str, converted: str) -> bool:
        """Whether two tensors come from stages that are paired."""
        stage = self.original.stage_of.get(original)
        return stage in self.partner and self.partner[stage] is self.converted.stage_of.get(converted)

    def operand_pairs(self, these: Sequence[str], those: Sequence[str], ordered: bool) -> list[tuple[str, str]]:
        """Operands pair by where they come from, and those left over by their places."""
        free: dict[Stage | None, list[str]] = defaultdict(list)
        for name in those:
            free[self.converted.stage_of.get(name)].append(name)
        found: dict[int, str] = {}
        for slot, name in enumerate(these):
            stage = self.original.stage_of.get(name)
            if stage in self.partner and free[self.partner[stage]]:
                found[slot] = free[self.partner[stage]].pop(0)
        rest = [slot for slot in range(len(these)) if slot not in found]
        taken = set(found.values())
        others = [name for name in those if name not in taken]
        if len(rest) == len(others) and (ordered or len(rest) == 1):
            found.update(zip(rest, others, strict=True))
        return [(these[slot], found[slot]) for slot in sorted(found)]
