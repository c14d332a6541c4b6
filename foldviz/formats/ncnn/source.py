"""The lines that a network was read from, and which folds an ncnn pair can store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from foldviz.formats.ncnn.param import Line
from foldviz.formats.ncnn.weights import Stored
from foldviz.formats.text_editing.equivalence import LINEAR_OPS
from foldviz.graph import Edit, Node
from foldviz.runtime.devices.source import DeployedSource

NORMALISERS = ("BatchNorm", "Scale", "Bias")


@dataclass(frozen=True, eq=False, repr=False)
class NcnnSource(DeployedSource):
    format: str = "ncnn"
    lines: Sequence[Line] = ()
    stored: Sequence[Stored] = ()

    @cached_property
    def by_name(self) -> dict[str, Line]:
        return {line.name: line for line in self.lines}

    def objection(self, nodes: Mapping[str, Node], edit: Edit) -> str | None:
        after = {node.name: node for node in edit.added}
        for node in (*edit.removed, *(node for node in edit.added if node.name not in nodes)):
            line, new = self.by_name.get(node.label), after.get(node.name)
            if line is None:
                return f"{node.title} is no layer of the .param file."
            renamed = new and new is not node and edit.weights.keys().isdisjoint(new.inputs)
            if renamed or (line.kind in NORMALISERS and len(line.inputs) == 1) or (node.op == "Cast" and not new):
                continue
            if not (new and node.is_op(*LINEAR_OPS)) or line.kind == "Gemm" or line.options.get("8"):
                return f"ncnn fixes the arithmetic within {node.title}, so a .param file cannot store this change."
        return None
