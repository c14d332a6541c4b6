"""A fault: the observations of one cause, in one block or in many."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from foldviz.diagnosis.contrast import Contrast
from foldviz.diagnosis.hypotheses import Hypothesis
from foldviz.drift import Block
from foldviz.graph import Draft
from foldviz.mistakes.block_index import Nodes
from foldviz.mistakes.mistake import Parameters
from foldviz.text import listed

Errors = tuple[float, float]  # a block's, and what a cause leaves of it


class Words(NamedTuple):
    explanation: str
    evidence: str
    fix: str


@dataclass(frozen=True, eq=False)
class Observation(ABC):
    """A cause, at one place. Each file in `causes/` has a subclass."""

    cause: str
    block: Block
    nodes: Nodes
    errors: Errors | None = None  # None where the error is too small to measure
    hypothesis: Hypothesis | None = None  # the mistake that was found by trying it

    replaces_block: ClassVar[bool] = False  # whether right weights and attributes cannot repair it

    @property
    def name(self) -> str:
        return f"'{self.nodes[0].label if self.nodes else self.block.name}'"

    @property
    def group(self) -> Hashable:
        """Observations of one group may be one fault."""
        return self.cause

    @property
    def reproduction(self) -> Hypothesis | None:
        """The mistake that gives the original this fault, if the catalogue has one."""
        return self.hypothesis

    @property
    def contrast(self) -> Contrast | None:
        return None

    @abstractmethod
    def describe(self, fault: "Fault") -> Words:
        """The whole fault, of which this is the first observation."""

    def repair(self, draft: Draft) -> bool:
        """Make its own repair in the converted network, if it has one. Otherwise its block is put right."""
        return False


@dataclass(eq=False)
class Fault:
    observations: list[Observation]  # in the original's order
    everywhere: bool = False
    blocks: list[Block] = field(default_factory=list)  # those to put right

    @property
    def cause(self) -> str:
        return self.observations[0].cause

    @property
    def worst(self) -> Observation:
        return max(self.observations, key=lambda seen: seen.errors[0] if seen.errors else 0)

    @property
    def parameters(self) -> Parameters:
        hypothesis = self.worst.hypothesis
        return {name: np.asarray(value).tolist() for name, value in hypothesis.parameters.items()} if hypothesis else {}

    def located(self, sentence: str, *more: str, lower: bool = True) -> str:
        """The sentence with the fault's places ahead of it, and further sentences behind it."""
        names = list(dict.fromkeys(seen.name for seen in self.observations))
        where = listed(names, 3) if len(names) <= 3 else f"{len(names)} blocks from {names[0]} on"
        if self.everywhere:
            where = f"all {len(names)} blocks where it can happen, from {names[0]} on"
        return joined(f"In {where}, {sentence[0].lower() if lower else sentence[0]}{sentence[1:]}", *more)


def error_change(errors: Errors | None) -> str:
    before, after = errors or (0, 0)
    start = f"falls from {before:.1e} to" if math.isfinite(before) else "is then"
    return f"{start} {after:.1e}" if after else f"{start} 0"


def joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))
