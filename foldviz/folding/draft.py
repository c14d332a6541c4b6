"""`StepDraft`: a step in the making. A rule writes into it, and a refusal simply drops it."""

import re
from collections.abc import Mapping
from typing import Any

from foldviz.folding.precision import require_in_range
from foldviz.folding.steps import Blocked, Change, Step
from foldviz.graph import Array, Draft, Editor, Node, Tensor
from foldviz.graph.affine import Affine

_FOLDED = re.compile(r"_folded(_\d+)?$")


class StepDraft(Draft):
    def __init__(
        self,
        editor: Editor,
        subject: tuple[Node, ...] = (),
        numbers: Mapping[str, Array] | None = None,
        force: bool = False,
    ) -> None:
        super().__init__(editor)
        self.subject, self.force = subject, force
        self.numbers = numbers or {}  # the subject's parameters, if it is a BatchNorm
        self.through: list[Node] = []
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
        """A tensor keeps its name only if it keeps its value."""
        if tensor not in self.renames:
            self.renames[tensor] = self.new_name_like(tensor, "_folded")

    def step(self, kind: str, affine: Affine | None = None, **details: Any) -> Step:
        """Finish: the subject goes unless it was put back."""
        editor = self.editor
        for node in self.subject:
            if node.name not in self.nodes:
                self.remove(node)
        fields: dict[str, Any] = {
            "targets": tuple({change.node.name: change.node for change in self.changes}.values()),
            "note": " ".join(dict.fromkeys(self.overruled)),
            **details,
        }
        return Step(
            kind,
            self.subject,
            self.edit(),
            editor.original.shapes,
            through=tuple(self.through),
            affine=affine,
            numbers=self.numbers,
            changes=tuple(self.changes),
            has_numbers=editor.original.source.has_weights,
            **fields,
        )
