"""Steps and refusals as data. The picture, the tables, the command line and the lessons all read these."""

from collections.abc import Callable, Mapping
from enum import IntEnum
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from foldviz.errors import FoldvizError
from foldviz.folding.affine.linear import Kernel
from foldviz.folding.branches import Merged
from foldviz.folding.formula import Formula
from foldviz.folding.savings import Savings, savings
from foldviz.graph import Array, Edit, Editor, Node, Tensor
from foldviz.graph.affine import Affine
from foldviz.graph.shapes import Shapes
from foldviz.text import listed

Side = Literal["output", "input"]


class ChannelScale(NamedTuple):
    """(x * scale + shift) ** power per channel, in the order that TensorRT's Scale layer takes the arrays."""

    shift: Array
    scale: Array
    power: Array


class Change(Struct, frozen=True, eq=False, gc=False):
    """What one layer absorbed: `scale` and `shift` per channel of its `side`. A BatchNorm's weight is its gamma."""

    node: Node
    side: Side
    scale: Array
    shift: Array
    kernel: Kernel | None  # None for a BatchNorm
    weight_before: Tensor
    weight_after: Tensor
    bias_before: Array | None
    bias_after: Array | None


class Step(Struct, frozen=True, eq=False, dict=True, weakref=True):
    """One change to the graph. Its nodes are as they stood before it."""

    definition: "Kind"
    subject: tuple[Node, ...]  # what is folded or fused
    edit: Edit
    shapes: Shapes
    targets: tuple[Node, ...] = ()  # the layers that absorb it
    through: tuple[Node, ...] = ()  # what it crosses on the way
    consulted: tuple[Node, ...] = ()  # what barred a way that it would have preferred
    affine: Affine | None = None
    numbers: Mapping[str, Array] = {}  # a BatchNorm's gamma, beta, mean, variance, epsilon
    changes: tuple[Change, ...] = ()
    what: str = ""  # the subject's type where it takes several nodes, such as Scale or Swish
    note: str = ""  # the name of a fused activation, or what an inexact step does wrong
    has_numbers: bool = True  # False in a definition without weights
    merged: Merged | None = None  # the parallel branches that became one Conv

    status = "foldable"

    @property
    def kind(self) -> str:
        return self.definition.name

    @property
    def exact(self) -> bool:
        return self.definition.stage < Stage.INEXACT

    @cached_property
    def nodes(self) -> tuple[str, ...]:
        """The names of all the nodes in the pattern, the subject first."""
        return tuple(dict.fromkeys(node.name for node in (*self.subject, *self.targets, *self.through)))

    @cached_property
    def touched(self) -> frozenset[str]:
        """Those, and the names of all the other nodes that it adds, removes, rewires or depends on."""
        others = self.edit.removed + self.edit.added + self.consulted
        return frozenset((*self.nodes, *(node.name for node in others)))

    @property
    def layers(self) -> tuple[str, ...]:
        return _labels(self._in_order())

    @property
    def pattern(self) -> str:
        """Such as "Conv + BatchNorm"."""
        names = (_what(self) if node in self.subject else node.kind for node in self._in_order())
        return " + ".join(dict.fromkeys(names))

    @cached_property
    def vanished(self) -> list[str]:
        """The tensors that no longer exist afterwards."""
        kept = {name for node in self.edit.added for name in node.outputs}
        return [name for node in self.edit.removed for name in node.outputs if name and name not in kept]

    @cached_property
    def title(self) -> str:
        return self.definition.title(self)

    @property
    def subject_text(self) -> str:
        return _named(self)

    @property
    def through_text(self) -> str:
        return f" through {listed(dict.fromkeys(node.kind for node in self.through))}" if self.through else ""

    @property
    def targets_text(self) -> str:
        return listed(node.title for node in self.targets)

    @property
    def detail(self) -> str:
        return str(self.savings)

    @cached_property
    def savings(self) -> Savings:
        branches = self.merged.branches if self.merged else ()
        return savings(self.edit, self.shapes, {each.conv.inputs[1]: each.weight for each in branches if each.conv})

    @property
    def channels(self) -> int:
        """How many channels `formula` can be asked for."""
        return self.affine.scale.size if self.affine else self.merged.shape[0] if self.merged else 0

    @property
    def channel_scale(self) -> ChannelScale:
        """The subject as float32 arrays for a channel-mode Scale layer."""
        if self.affine is None or len(self.affine.axes) > 1:
            raise FoldvizError(f"The step '{self.title}' has no single scale and shift per channel.")
        scale, shift = (np.array(x, np.float32).reshape(-1) for x in (self.affine.scale, self.affine.shift))
        return ChannelScale(shift, scale, np.ones_like(scale))

    def formula(self, channel: int = 0) -> Formula:
        """The step's arithmetic with one channel's numbers."""
        return self.definition.formula(self, channel)

    def _in_order(self) -> tuple[Node, ...]:
        ahead = not self.changes and any(self.subject[0].outputs[0] in node.inputs for node in self.targets)
        if ahead or any(change.side == "input" for change in self.changes):
            return (*self.subject, *self.through, *self.targets)
        return (*self.targets, *reversed(self.through), *self.subject)

    def __repr__(self) -> str:
        return f"<Step {self.title!r}>"


class Obstacle(Struct, frozen=True):
    """The node in the way (None for a network's input), the kind of problem, and the reason in plain words."""

    code: str
    node: Node | None
    reason: str
    direction: str = ""  # "backward" or "forward", if it bars only that way


class Blocked(Exception):
    """Raised by whatever stands in a rule's way. It becomes the refusal."""

    def __init__(self, code: str, node: Node | None, reason: str) -> None:
        self.obstacle = Obstacle(code, node, reason)


class Refusal(Struct, frozen=True, eq=False):
    """A pattern that stays as it is, with what stands in each way."""

    subject: tuple[Node, ...]
    obstacles: tuple[Obstacle, ...]
    what: str = ""
    after: int = 0  # the number of a step that is still to come, if the obstacles describe the graph after it

    status = "blocked"

    @property
    def obstacle(self) -> Obstacle:
        """The most informative one. An end of the graph ranks last, and a nonlinear operator next to last."""

        def rank(obstacle: Obstacle) -> tuple[bool, bool]:
            ends = obstacle.code == "input" or (obstacle.code == "graph-output" and obstacle.node in self.subject)
            return ends, obstacle.code == "not-linear"

        return min(self.obstacles, key=rank)

    @property
    def kind(self) -> str:
        return self.obstacle.code

    @property
    def nodes(self) -> tuple[str, ...]:
        """The subject's names, and then that of the node in the way."""
        return tuple(dict.fromkeys(node.name for node in (*self.subject, self.obstacle.node) if node))

    @property
    def layers(self) -> tuple[str, ...]:
        return _labels(self.subject)

    @property
    def pattern(self) -> str:
        return _what(self)

    @property
    def title(self) -> str:
        return f"{_named(self)} stays"

    @property
    def condition(self) -> str:
        """What goes ahead of an obstacle's reason to make it true of the present graph."""
        return f"Once step {self.after} is taken: " if self.after else ""

    @property
    def reason(self) -> str:
        reasons = (f"{o.direction.capitalize()}: {o.reason}" if o.direction else o.reason for o in self.obstacles)
        return self.condition + " ".join(reasons)

    @property
    def main_reason(self) -> str:
        return self.condition + self.obstacle.reason

    detail = reason

    def __repr__(self) -> str:
        return f"<Refusal {f'{self.title}. {self.reason}'!r}>"


Outcome = Step | Refusal | None  # None where the pattern is not there at all
Rule = Callable[[Editor, Node], Outcome]


class Stage(IntEnum):
    """When the steps of a kind are taken."""

    FIRST = 0  # by default, in a first pass over the whole graph and in all later ones
    DEFAULT = 1  # by default, from the second pass on
    OPT_IN = 2  # only if asked for, and only once no default step is left
    INEXACT = 3  # only one at a time, by name; the result is wrong on purpose


class Kind(Struct, frozen=True, eq=False, kw_only=True):
    """All that foldviz knows of one kind of step.

    Its rule may start at any operator and may add nodes. Folding ends when no rule matches, so a rule must not match
    its own result without end, nor undo another's.
    """

    name: str
    stage: Stage
    starts_at: Callable[[Editor, Node], bool]  # a quick test, true wherever the rule could match
    rule: Rule | None  # writes into a `StepDraft`; it gets any node, and may raise `Blocked`
    also_found_by: tuple[str, ...] = ()  # the other kinds whose rules can give this one
    unasked: str = ""  # for an opt-in kind that people expect: why its pattern stays, which makes it a refusal
    title: Callable[[Step], str]
    formula: Callable[[Step, int], Formula]  # for a channel
    meaning: str  # in the picture's legend
    badge: str  # on its box in the picture
    button: str  # in the explorer
    colours: Mapping[str, str]  # per theme

    def match(self, editor: Editor, node: Node) -> Outcome:
        try:
            return self.rule(editor, node) if self.rule else None
        except Blocked as blocked:
            return Refusal((node,), (blocked.obstacle,))


def _labels(nodes: tuple[Node, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(node.label for node in nodes))


def _what(pattern: Step | Refusal) -> str:
    return pattern.what or pattern.subject[0].kind


def _named(pattern: Step | Refusal) -> str:
    labels = [f"'{label}'" for label in _labels(pattern.subject)]
    return f"{_what(pattern)} {labels[0] if len(labels) == 1 else f'{labels[0]} to {labels[-1]}'}"
