"""`StepDraft`: a step in the making. A rule writes into it, and a refusal simply drops it."""

import re
from typing import Any

import numpy as np

from foldviz.folding.steps import Blocked, Change, Kind, Stage, Step
from foldviz.graph import Array, Draft, Editor, Node, Tensor
from foldviz.graph.tensor import float_range, is_float

_FOLDED = re.compile(r"_folded(_\d+)?$")


class StepDraft(Draft):
    """A draft that also records what the step did, and refuses what it must not do."""

    def __init__(self, editor: Editor, subject: tuple[Node, ...] = (), force: bool = False) -> None:
        super().__init__(editor)
        self.subject, self.force = subject, force
        self.through: list[Node] = []
        self.consulted: list[Node] = []
        self.changes: list[Change] = []
        self.overruled: list[str] = []

    def forbid(self, code: str, node: Node, reason: str) -> None:
        """Refuse, unless the fold is being forced to show what goes wrong."""
        if not self.force:
            raise Blocked(code, node, reason)
        self.overruled.append(reason)

    def require_constant(self, node: Node, tensor: str, role: str) -> Tensor:
        """The value of one of a node's operands, which must be fixed."""
        if value := self.constant(tensor):
            return value
        if tensor in self.editor.overridable:
            reason = f"The caller can override {tensor!r}, the {role} of {node.title}, because it is also an input."
            raise Blocked("overridable", node, reason)
        raise Blocked("not-constant", node, f"The {role} of {node.title} is known only while the network runs.")

    def store(self, node: Node, like: str, tensor: Tensor) -> str:
        """Add a new weight for `node`. The old one keeps its name and value, since others may share it."""
        require_in_range(node, tensor)
        return self.new_weight(_FOLDED.sub("", like) + "_folded", tensor)

    def revalue(self, tensor: str) -> None:
        """Rename a tensor whose value changes, so that an old name never gives a new value."""
        if tensor not in self.renames:
            self.renames[tensor] = self.new_name_like(tensor, "_folded")

    def step(self, kind: Kind, targets: tuple[Node, ...] = (), note: str = "", **details: Any) -> Step:
        """Finish: the subject goes unless it was put back."""
        editor = self.editor
        for node in self.subject:
            if node.name not in self.nodes:
                self.remove(node)
        edit, source = self.edit(), editor.original.source
        targets = targets or tuple({change.node.name: change.node for change in self.changes}.values())
        if kind.stage < Stage.INEXACT and (objection := source.objection(editor.nodes, edit)):
            reason = f'{objection} Folding for ONNX (target="onnx") lifts this.'
            raise Blocked("format", (targets or self.subject)[0], reason)
        return Step(
            kind,
            self.subject,
            edit,
            editor.original.shapes,
            targets,
            tuple(self.through),
            consulted=tuple(self.consulted),
            changes=tuple(self.changes),
            note=" ".join(dict.fromkeys(self.overruled)) if self.overruled else note,
            has_numbers=source.has_weights,
            **details,
        )


def require_in_range(node: Node, tensor: Tensor) -> None:
    """A fold that is exact on paper may still overflow the weights' own number type."""
    if not is_float(tensor.dtype) or not tensor.size or tensor.bound() <= (limit := float_range(tensor.dtype).largest):
        return
    if not np.isfinite(tensor.stored).all():
        raise Blocked("not-finite", node, f"The weights of {node.title} hold NaN or infinity.")
    if not (peak := np.abs(tensor.exact()).max()) <= limit:
        reason = f"The folded weights of {node.title} would reach {peak:.3g}; {tensor.dtype} overflows at {limit:.5g}."
        raise Blocked("overflow", node, reason)


def require_digits_kept(node: Node, tensor: Tensor, factor: Array) -> None:
    """No channel's float16 weights may shrink so far that they lose more digits than rounding should cost."""
    if tensor.dtype != np.float16:
        return
    exact, within = tensor.exact(), tuple(axis for axis, size in enumerate(factor.shape) if size == 1)
    lost, whole = (np.sqrt(np.square(x).sum(within, keepdims=True)) for x in (tensor.array() - exact, exact))
    if (lost > 4 * float_range(tensor.dtype).epsilon * whole).any():
        reason = f"The folded weights of {node.title} would be too small for float16 to keep their digits."
        raise Blocked("underflow", node, reason)
