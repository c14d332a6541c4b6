"""Caffe's rules for blobs: which share memory, which a layer overwrites, and which wirings it refuses to load."""

from collections.abc import Sequence

from foldviz.errors import BadFile
from foldviz.formats.caffe.definition import Definition, LayerEntry
from foldviz.formats.caffe.prototxt import parse, quoted
from foldviz.formats.text_editing.document import Document

_NEVER_IN_PLACE = ("Split", "Flatten", "Reshape", "AbsVal")  # these check for it, and abort
# The others clear or resize their top before they have read all of their bottom.
_RIGHT_IN_PLACE = {
    *("ReLU", "ReLU6", "PReLU", "ELU", "Sigmoid", "TanH", "BNLL", "Swish", "Mish", "Clip", "Threshold", "Power"),
    *("Exp", "Log", "Dropout", "BatchNorm", "BN", "Scale", "Bias", "Normalize", "MVN", "Softmax"),
}


def shares_memory(entry: LayerEntry) -> bool:
    """Whether its tops are its bottom's own memory, and no copy of it."""
    if entry.kind == "Permute":
        order = entry.block.child("permute_param").integers("order")
        return order == list(range(len(order)))
    if entry.kind in ("Concat", "Slice"):
        return len(entry.bottoms) == len(entry.tops) == 1
    return entry.kind in ("Split", "Flatten", "Reshape")


class Wiring:
    """What a definition's bottoms and tops mean to Caffe. Where Caffe refuses a top, that top has memory of its own."""

    def __init__(self, definition: Definition) -> None:
        self.refusals: list[BadFile] = []
        # For each layer that works in place: the tops that do, each with the other blobs that change with it.
        self.in_place: dict[LayerEntry, dict[str, list[str]]] = {}
        reads = dict.fromkeys(definition.root.texts("input"), 0)  # of each blob since it was last written
        memory = {name: [name] for name in reads}  # blob -> all the blobs in its memory
        for entry in definition.layers:
            for bottom in entry.bottoms:
                reads[bottom] = reads.get(bottom, 0) + 1
            for index, top in enumerate(entry.tops):
                problem = top in memory and _problem(entry, index, reads[top])
                if top in memory and not problem:
                    self.in_place.setdefault(entry, {})[top] = [blob for blob in memory[top] if blob != top]
                else:
                    if problem:
                        self.refusals.append(entry.error(f"Caffe would not load this layer, as {problem}."))
                        memory[top].remove(top)
                    memory[top] = memory.get(entry.bottoms[0], []) if entry.bottoms and shares_memory(entry) else []
                    memory[top].append(top)
                reads[top] = 0

    def corrupts_input(self, entry: LayerEntry) -> bool:
        """Whether a layer that foldviz knows overwrites numbers that it has yet to read."""
        if entry not in self.in_place or shares_memory(entry):
            return False
        if entry.kind == "Eltwise":  # only a product starts from its first two bottoms, instead of from a constant
            is_product = entry.block.child("eltwise_param").text("operation") in ("PROD", "0")
            rereads = any(blob in entry.bottoms[2:] for others in self.in_place[entry].values() for blob in others)
            return rereads or not is_product
        return entry.kind not in _RIGHT_IN_PLACE


def _problem(entry: LayerEntry, index: int, reads: int) -> str:
    """Why Caffe refuses a top that exists already, if it does."""
    top = entry.tops[index]
    if entry.bottoms[index : index + 1] != [top]:
        return f"its top {top!r} has another source"
    if reads > 1:  # Caffe gives each reader a blob of its own, and the top is then a second source
        return f"it works in place on {top!r}, which has another reader"
    return "its type cannot work in place" if entry.kind in _NEVER_IN_PLACE else ""


def implied_layer(cause: LayerEntry, kind: str, blob: str, sizes: Sequence[int] = ()) -> LayerEntry:
    """A layer that spells out what `cause` does to a blob through shared memory."""
    name, tops = f"{cause.name or cause.kind}/{blob}", [] if kind == "Silence" else [blob]
    fields = [f"name: {quoted(name)}", f'type: "{kind}"', f"bottom: {quoted(blob)}"]
    fields += [f"top: {quoted(top)}" for top in tops]
    fields += [f"reshape_param {{ shape {{ {' '.join(f'dim: {size}' for size in sizes)} }} }}"] * (kind == "Reshape")
    document = Document(cause.block.document.path, f"layer {{ {' '.join(fields)} }}")
    return LayerEntry(parse(document).child("layer"), name, kind, [blob], tops, loads_data=False)
