"""Steps and refusals as data. The picture, the tables, the command line and the lessons all read these."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from msgspec import Struct

from foldviz.errors import FoldvizError
from foldviz.folding.kernel import Kernel
from foldviz.folding.savings import Savings, savings
from foldviz.graph import Array, Edit, Node, Tensor
from foldviz.graph.affine import Affine
from foldviz.graph.shapes import Shapes
from foldviz.text import listed

if TYPE_CHECKING:
    from foldviz.folding.formula import Formula

KINDS = {
    "backward": "fold into the layer before",
    "forward": "fold into the layer after",
    "merge": "merge with a BatchNorm or Scale",
    "activation": "fuse an activation",
    "copy": "fold into a copy of the layer",
    "scale": "BatchNorm as a Scale",
    "forced": "forced fold (inexact)",
    "what-if": "what if (inexact)",
}
DEFAULT_KINDS = ("backward", "forward", "merge", "activation")  # exact, and they save work
OPT_IN_KINDS = ("copy", "scale")  # exact too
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

    kind: str
    subject: tuple[Node, ...]  # what is folded or fused
    edit: Edit
    shapes: Shapes
    targets: tuple[Node, ...] = ()  # what takes it in
    through: tuple[Node, ...] = ()  # what it crosses on the way
    affine: Affine | None = None
    numbers: Mapping[str, Array] = {}  # a BatchNorm's gamma, beta, mean, variance, epsilon
    changes: tuple[Change, ...] = ()
    what: str = ""  # the subject's type where it takes several nodes, such as Scale or Swish
    note: str = ""  # for an inexact step: what was done wrong
    has_numbers: bool = True  # False in a definition without weights

    status = "foldable"

    @property
    def exact(self) -> bool:
        return self.kind not in ("forced", "what-if")

    @cached_property
    def nodes(self) -> tuple[str, ...]:
        """The names of all the nodes in the pattern, the subject first."""
        return tuple(dict.fromkeys(node.name for node in (*self.subject, *self.targets, *self.through)))

    @cached_property
    def touched(self) -> frozenset[str]:
        """Those, and the names of all the other nodes that it adds, removes or rewires."""
        return frozenset((*self.nodes, *(node.name for node in self.edit.removed + self.edit.added)))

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
        if self.kind == "what-if":
            return f"What if: {self.note}"
        subject, targets = _named(self), listed(node.title for node in self.targets)
        way = f" through {listed(dict.fromkeys(node.kind for node in self.through))}" if self.through else ""
        return {
            "backward": f"Fold {subject}{way} into {targets or 'constants'}",
            "forward": f"Fold {subject} forward{way} into {targets or 'constants'}",
            "merge": f"Merge {subject}{way} into {targets or 'one scale and one shift'}",
            "activation": f"Fuse {subject} into {targets}",
            "copy": f"Fold {subject} into a copy of {targets}",
            "scale": f"Turn {subject} into a channel Scale",
            "forced": f"Force {subject}{way} into {targets}",
        }[self.kind]

    @property
    def detail(self) -> str:
        return str(self.savings)

    @cached_property
    def savings(self) -> Savings:
        return savings(self.edit, self.shapes)

    @property
    def channels(self) -> int:
        """How many channels `formula` can be asked for."""
        return self.affine.scale.size if self.affine else 0

    @property
    def channel_scale(self) -> ChannelScale:
        """The subject as float32 arrays for a channel-mode Scale layer."""
        if self.affine is None or len(self.affine.axes) > 1:
            raise FoldvizError(f"The step '{self.title}' has no single scale and shift per channel.")
        scale, shift = (np.array(x, np.float32).reshape(-1) for x in (self.affine.scale, self.affine.shift))
        return ChannelScale(shift, scale, np.ones_like(scale))

    def formula(self, channel: int = 0) -> "Formula":
        """The step's arithmetic with one channel's numbers."""
        from foldviz.folding.formula import explain

        return explain(self, channel)

    def _in_order(self) -> tuple[Node, ...]:
        if any(change.side == "input" for change in self.changes):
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
    """Ends an attempt to match."""

    def __init__(self, code: str, node: Node | None, reason: str) -> None:
        self.obstacle = Obstacle(code, node, reason)


class Refusal(Struct, frozen=True, eq=False):
    """A pattern that stays as it is, with what stands in each way."""

    subject: tuple[Node, ...]
    obstacles: tuple[Obstacle, ...]
    what: str = ""

    status = "blocked"

    @property
    def obstacle(self) -> Obstacle:
        """The one that tells most: that the graph ends or bends there is less news than what bars a layer."""

        def dullness(obstacle: Obstacle) -> tuple[bool, bool]:
            ends = obstacle.code == "input" or (obstacle.code == "graph-output" and obstacle.node in self.subject)
            return ends, obstacle.code == "not-linear"

        return min(self.obstacles, key=dullness)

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
    def reason(self) -> str:
        return " ".join(f"{o.direction.capitalize()}: {o.reason}" if o.direction else o.reason for o in self.obstacles)

    detail = reason

    def __repr__(self) -> str:
        return f"<Refusal {f'{self.title}. {self.reason}'!r}>"


def _labels(nodes: tuple[Node, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(node.label for node in nodes))


def _what(pattern: Step | Refusal) -> str:
    return pattern.what or pattern.subject[0].kind


def _named(pattern: Step | Refusal) -> str:
    labels = [f"'{label}'" for label in _labels(pattern.subject)]
    return f"{_what(pattern)} {labels[0] if len(labels) == 1 else f'{labels[0]} to {labels[-1]}'}"
