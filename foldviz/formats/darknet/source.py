"""The cfg that a network was read from, and which folds a cfg can store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from foldviz.formats.darknet.cfg import Section
from foldviz.formats.text_editing.equivalence import AFFINE_OPS, LINEAR_OPS, resized_conv
from foldviz.graph import Edit, Node, Source, Tensor

REFERENCES = ("layers", "from", "share_index", "embedding_layer", "yolo_layer")  # the keys that name other sections


def is_copy(node: Node) -> bool:
    return node.label.endswith("_copy")


@dataclass(frozen=True, eq=False)
class DarknetSource(Source):
    format: str = "darknet"
    sections: Sequence[Section] = field(default=(), repr=False)
    header: bytes = b""
    stored: Mapping[int, Sequence[Tensor]] = field(default_factory=dict, repr=False)  # each section's values

    def section_of(self, node: Node) -> Section | None:
        """For a copy of a layer, that is the section of the original."""
        return self.by_name.get(node.label.partition("/")[0].partition("_")[0])

    def is_batchnorm(self, node: Node) -> bool:
        """Whether it is a section's BatchNorm, or a part of the Scale that this has become."""
        section = self.section_of(node)
        if section is None or not node.is_op(*AFFINE_OPS):
            return False
        return section.kind == "batchnorm" or node.label.endswith("/bn")

    def objection(self, nodes: Mapping[str, Node], edit: Edit) -> str | None:
        after = {node.name: node for node in edit.added}
        if resized := resized_conv(nodes, edit):
            return f"{resized.title} would need another kernel size, padding or group, which foldviz does not write."
        if any(
            node.is_op("Add", "Sum") and node.kind == "shortcut" and node.name not in after for node in edit.removed
        ):
            return self._branches_objection(nodes, edit)
        for node in (*edit.removed, *(node for node in edit.added if node.name not in nodes)):
            section, new = self.section_of(node), after.get(node.name)
            if section is None:
                return f"{node.title} belongs to no section of the cfg."
            if node is new and is_copy(node) and section.index <= len(self._leading):
                return f"A copy of {section.title} would have to read the network's input, which a cfg cannot name."
            if node is not new and new and edit.weights.keys().isdisjoint(new.inputs):
                continue  # only the names of its tensors change
            if not (self.is_batchnorm(node) or (new and node.is_op(*LINEAR_OPS))):
                return f"Darknet fixes the arithmetic within {node.title}, so a cfg cannot leave out a part of it."
            if borrower := self._borrowers.get(section.index):
                return f"{borrower.title} borrows the weights of {section.title} (share_index), so they must stay."
            if new is None and (reader := self._input_reader(nodes, section, after)):
                return f"{reader.title} would have to read the network's input, which Darknet does not allow it."
        return None

    def _branches_objection(self, nodes: Mapping[str, Node], edit: Edit) -> str | None:
        """A section reads the one before it, so the merged [convolutional] must take the place of a whole run."""
        run = {section.index: section for node in edit.removed if (section := self.section_of(node))}
        first, last = run[min(run)], run[max(run)]
        if [node.op for node in edit.added] != ["Conv"] or last.kind != "shortcut":
            return f"{last.title} can go only if all that it adds are branches that become one [convolutional]."
        if first.kind == "route":
            return f"The branches start at {first.title}, which the merged [convolutional] would still need."
        if borrower := next(filter(None, map(self._borrowers.get, run)), None):
            return f"{borrower.title} borrows the weights of one of the branches (share_index), so they must stay."
        for node in nodes.values():
            section = self.section_of(node)
            if section and first.index <= section.index <= last.index and (section.index not in run or is_copy(node)):
                return f"{section.title} lies between the branches, and needs the section before it."
        return None

    def _input_reader(self, nodes: Mapping[str, Node], section: Section, after: Mapping[str, Node]) -> Section | None:
        """A section that refers to this one, if this one is a [batchnorm] that would go with nothing ahead of it."""
        if section.index >= len(self._leading) or any(node.label == section.name for node in after.values()):
            return None
        left = {node.label for node in nodes.values()} - {section.name}
        for leading in self._leading:
            if leading.name in left:
                break
            if reader := self._readers.get(leading.index):
                return reader
        return None

    @cached_property
    def _leading(self) -> Sequence[Section]:
        return self.sections[: next((s.index for s in self.sections if s.kind != "batchnorm"), None)]

    @cached_property
    def by_name(self) -> dict[str, Section]:
        return {section.name: section for section in self.sections}

    @cached_property
    def _readers(self) -> dict[int, Section]:
        """A [dropout] or an [empty] has no memory of its own, and uses that of the section before it."""
        borrowing = {s.index - 1: s for s in self.sections if s.kind in ("dropout", "empty")}
        return borrowing | self._naming("layers") | self._naming("from")

    @cached_property
    def _borrowers(self) -> dict[int, Section]:
        return self._naming("share_index")

    def _naming(self, key: str) -> dict[int, Section]:
        return {index: s for s in self.sections if key in s.options for index in s.references(key)}
