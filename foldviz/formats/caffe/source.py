"""The prototxt that a network was read from, and which folds a prototxt can store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from foldviz.formats.caffe.caffemodel import Blob
from foldviz.formats.caffe.definition import Definition, LayerEntry
from foldviz.formats.text_editing.equivalence import AFFINE_OPS, LINEAR_OPS, resized_conv
from foldviz.graph import Edit, Node, Source, Tensor


class Origin(Struct, frozen=True):
    """A layer as it was loaded."""

    entry: LayerEntry
    nodes: tuple[Node, ...]
    bottoms: tuple[str, ...]  # as tensors
    tops: tuple[str, ...]
    blobs: Sequence[Blob]
    in_place: bool

    @property
    def changes_values(self) -> bool:
        return not all(node.is_op("Identity") for node in self.nodes)


@dataclass(frozen=True, eq=False, kw_only=True)
class CaffeSource(Source):
    format: str = "caffe"
    definition: Definition = field(repr=False)
    origins: Mapping[str, Origin] = field(repr=False)  # by the label of their nodes
    weights: Mapping[str, Tensor] = field(repr=False)  # the network's, as it was loaded
    blob_names: Mapping[str, str] = field(repr=False)  # tensor -> the blob that held it

    @property
    def is_for_training(self) -> bool:
        return len(self.definition.layers) < len(self.definition.entries)

    def is_affine(self, node: Node) -> bool:
        """Whether its whole layer only scales and shifts, so that one Scale layer can store whatever is left of it."""
        origin = self.origins.get(node.label)
        if origin is None or origin.entry.kind != node.kind:
            return node.kind == "Scale"  # one that a fold made
        return all(part.is_op(*AFFINE_OPS) and set(part.inputs[1:]) <= self.weights.keys() for part in origin.nodes)

    def objection(self, nodes: Mapping[str, Node], edit: Edit) -> str | None:
        after = {node.name: node for node in edit.added}
        changed = [node for node in edit.added if not edit.weights.keys().isdisjoint(node.inputs)]
        changed += [node for node in edit.added if node.name not in nodes]
        if resized := resized_conv(nodes, edit):
            return f"{resized.title} would need another kernel size, padding or group, which foldviz does not write."
        gone = {node.name for node in edit.removed} - after.keys()
        for node in (node for node in edit.removed if node.name in gone):
            if node.is_op("Conv") and (kept := next((x for x in edit.added if not x.is_op("Conv")), None)):
                return f"{kept.title} would keep some of its bottoms, which foldviz does not write."
            if self._goes_whole(node, nodes, gone):
                continue
            if not self.is_affine(node) and (node.kind, node.op) not in (("Eltwise", "Mul"), ("Normalize", "Mul")):
                return f"Caffe computes {node.title} as one layer, so a prototxt cannot leave out a part of it."
            if self.definition.is_v1 and self._leaves_rest(nodes, edit, node):
                return f"A prototxt with V1 layers has no Scale layer for what would be left of {node.title}."
        for node in changed:
            if node.is_op(*LINEAR_OPS):
                if node.label in self.origins and len(self.origins[node.label].bottoms) > 1:
                    return f"{node.title} applies the same weights to several bottoms."
            elif self.definition.is_v1 or not self.is_affine(node):
                return f"Caffe has no place for a scale or a shift per channel in {node.title}."
        return None

    def _goes_whole(self, node: Node, nodes: Mapping[str, Node], gone: set[str]) -> bool:
        """Whether nothing is left of its layer, as of a branch's Convolution or Eltwise."""
        origin = self.origins.get(node.label)
        return origin is not None and all(part.name in gone or part.name not in nodes for part in origin.nodes)

    def _leaves_rest(self, nodes: Mapping[str, Node], edit: Edit, node: Node) -> bool:
        left = {part.name for part in self.origins[node.label].nodes if part.name in nodes}
        return self.is_affine(node) and bool(left - {gone.name for gone in edit.removed})
