"""Editing a prototxt so that it describes the folded network. Comments, unknown layers and options stay."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from foldviz.errors import FoldvizError
from foldviz.formats.caffe.caffemodel import Blob
from foldviz.formats.caffe.definition import LayerEntry
from foldviz.formats.caffe.naming import PendingLayer, choose_blobs
from foldviz.formats.caffe.ops.context import WeightMismatch, options_of
from foldviz.formats.caffe.prototxt import Message, quoted
from foldviz.formats.caffe.source import CaffeSource, Origin
from foldviz.formats.caffe.wiring import shares_memory
from foldviz.formats.text_editing.document import Splice
from foldviz.formats.text_editing.equivalence import LINEAR_OPS, overall_map
from foldviz.graph import Graph, Node, Port, Tensor
from foldviz.graph.names import Names


def _layers(network: Graph) -> list[list[Node]]:
    """The nodes of each layer, in the order in which the layers finish."""
    layers: dict[int, list[Node]] = {}
    for node in reversed(network.nodes):
        if node.layer is None:
            raise WeightMismatch(f"{node.title} belongs to no Caffe layer.")
        layers.setdefault(id(node.layer), []).append(node)  # two copies of a layer are equal, but separate
    return [nodes[::-1] for nodes in reversed(layers.values())]


def _weights(node: Node, weights: Mapping[str, Tensor]) -> list[Tensor]:
    return [weights[name] for name in node.inputs if name in weights]


class Rewriter:
    """`text` is the new prototxt, and `blobs` holds the weights under its layers' names."""

    def __init__(self, network: Graph, source: CaffeSource) -> None:
        definition = source.definition
        self.network, self.source, self.definition, self.document = network, source, definition, definition.document
        self.blobs: dict[str, Sequence[Blob]] = {}
        self._names = Names()
        self._names.taken.update(entry.name for entry in definition.entries)
        self._name_counts = Counter(entry.name for entry in definition.layers)

        # Each block of the old text gives way to the blocks of the layers that are left of it.
        self._pending = {entry: list[PendingLayer]() for entry in definition.layers}
        place = definition.layers[0]
        positions = {entry: index for index, entry in enumerate(definition.layers)}
        for nodes in _layers(network):
            origin = self._origin(nodes[0])
            place = max(place, origin.entry, key=lambda entry: positions.get(entry, 0))  # an implied layer has none
            self._pending[place].append(self._layer(nodes, origin))
        self.blob_names = self._blob_names()  # tensor -> its blob in the new text
        self.text = self._text()
        self._pending.clear()  # they refer to this object, and a cycle would keep the weights in memory

    def _text(self) -> str:
        splices, document, names = [], self.document, self.blob_names
        for entry in self.definition.entries:
            start, end = entry.block.start, entry.block.end
            blocks = self._declaration(entry) if entry in self._pending else []
            for layer in self._pending.get(entry, ()):
                blocks.append(layer.text([names[x] for x in layer.bottoms], [names[x] for x in layer.tops]))
            splices.append((start, end, document.newline.join(blocks)) if blocks else document.deletion(start, end))
        return document.spliced(splices)

    def _origin(self, node: Node) -> Origin:
        label = node.label
        while label not in self.source.origins:
            if not label.endswith("_copy"):
                raise WeightMismatch(f"{node.title} is no layer of {self.document.path.name}.")
            label = label.removesuffix("_copy")
        return self.source.origins[label]

    def _declaration(self, entry: LayerEntry) -> list[str]:
        """An Input layer stays, and a data layer becomes one."""
        if not entry.loads_data:
            return [self._edited(entry.block, [])] if entry.kind == "Input" else []
        shapes = {port.name: self._dims(port) for port in self.network.inputs if port.name in entry.tops}
        if self.definition.is_v1:
            return [line for x, dims in shapes.items() for line in (f"input: {quoted(x)}", f"input_shape {{ {dims} }}")]
        sizes = " ".join(f"shape {{ {dims} }}" for dims in shapes.values())
        lines = [*(f"top: {quoted(name)}" for name in shapes), f"input_param {{ {sizes} }}"]
        return [self._new_block(entry.name, "Input", lines)]

    def _dims(self, port: Port) -> str:
        if port.shape is None or not all(isinstance(size, int) for size in port.shape[1:]):
            problem = f"A deploy prototxt must state the size of {port.name!r}."
            raise FoldvizError(f"{problem} Load the network with inputs=.")
        return " ".join(f"dim: {size if isinstance(size, int) else 1}" for size in port.shape)

    def _layer(self, nodes: list[Node], origin: Origin) -> PendingLayer:
        entry, first = origin.entry, nodes[0]
        intact = [node.name for node in nodes] == [node.name for node in origin.nodes] and all(
            _weights(new, self.network.weights) == _weights(old, self.source.weights)
            for new, old in zip(nodes, origin.nodes, strict=True)
        )
        if not intact and self.source.is_affine(first):
            return self._scale(nodes, origin)
        bottoms, tops = self._present_ends(origin)
        name, blobs, splices = entry.name, origin.blobs, list[Splice]()
        linear = next((node for node in nodes if node.is_op(*LINEAR_OPS)), None)
        if not intact:
            tops = list(nodes[-1].outputs)
            splices += self._unshared(entry.block)
        if not intact and linear:
            blobs = [Blob(weight) for weight in _weights(linear, self.network.weights)]
            if len(blobs) > 1 and not (options := options_of(entry)).flag("bias_term", True):
                splices += (self.document.deletion(item.start, item.end) for item in options.fields["bias_term"])
            if first.label not in self.source.origins:  # a copy, which reads what its original reads
                name = self._names.claim(first.label)
                splices += self._set(entry.block, "name", [name])
        elif not intact and entry.kind == "Normalize":  # its gain has gone into the layers after it
            blobs = [blob._replace(values=Tensor(np.ones(blob.values.shape, np.float32))) for blob in blobs]
        elif not intact and entry.kind == "Eltwise":
            bottoms = self._terms(nodes, entry, splices)
        if blobs:
            self.blobs[name] = blobs

        def text(bottoms: list[str], tops: list[str]) -> str:
            wires = [*self._set(entry.block, "bottom", bottoms), *self._set(entry.block, "top", tops)]
            return self._edited(entry.block, splices + wires)

        return PendingLayer(bottoms, tops, text, origin.in_place, shares_memory(entry), origin.changes_values)

    def _present_ends(self, origin: Origin) -> tuple[list[str], list[str]]:
        """A layer's bottoms and tops, under the names that folds have given those tensors."""
        renames: dict[str, str] = {}
        for old in origin.nodes:
            if new := self.network.by_name.get(old.name):
                renames |= dict(zip(old.inputs, new.inputs, strict=False))
                renames |= dict(zip(old.outputs, new.outputs, strict=False))
        return [renames.get(x, x) for x in origin.bottoms], [renames.get(x, x) for x in origin.tops]

    def _scale(self, nodes: list[Node], origin: Origin) -> PendingLayer:
        """Caffe's BatchNorm has no gain of its own, so one that took in a Scale is written as that one Scale."""
        source = nodes[0].inputs[0]
        scale, shift = overall_map(self.network, nodes).at_rank(2)
        varying = [axis for axis, size in enumerate(scale.shape) if size > 1] or [1]
        spanned = (self.network.shapes.shape(source) or (None,) * 32)[varying[0] : varying[-1] + 1]
        own = (*scale.shape, 1, 1)[varying[0] : varying[-1] + 1]
        shape = [size if isinstance(size, int) else known for size, known in zip(spanned, own, strict=False)]
        # Caffe gives weights to the first layer of their name.
        reusable = self._name_counts[origin.entry.name] == 1 and not self._pending[origin.entry]
        reusable = reusable and origin.entry.name not in self.blobs and bool(origin.entry.name)
        name = origin.entry.name if reusable else self._names.claim(f"{origin.entry.name}/scale")
        self.blobs[name] = [Blob(Tensor(np.broadcast_to(x.reshape(own), shape), np.float32)) for x in (scale, shift)]
        axes = "" if varying == [1] else f"axis: {varying[0]} num_axes: {len(shape)} "

        def text(bottoms: list[str], tops: list[str]) -> str:
            wires = [f"bottom: {quoted(bottoms[0])}", f"top: {quoted(tops[0])}"]
            return self._new_block(name, "Scale", [*wires, f"scale_param {{ {axes}bias_term: true }}"])

        return PendingLayer([source], nodes[-1].outputs[:1], text, in_place=True)

    def _terms(self, nodes: list[Node], entry: LayerEntry, splices: list[Splice]) -> list[str]:
        """The bottoms of a weighted sum, some of whose coefficients have been folded and are now 1."""
        products = {node.outputs[0]: node for node in nodes[:-1]}
        terms = [products.get(name) or name for name in nodes[-1].inputs]
        factors = [1.0 if isinstance(x, str) else float(overall_map(self.network, [x]).scale.flat[0]) for x in terms]
        typed = [str(np.float32(factor)) for factor in factors] if products else []
        splices += self._set(entry.block.child("eltwise_param"), "coeff", typed, spell=str)
        return [x if isinstance(x, str) else x.inputs[0] for x in terms]

    def _blob_names(self) -> dict[str, str]:
        layers = [layer for own in self._pending.values() for layer in own]
        wanted = {port.name: port.name for port in self.network.inputs}
        inputs = list(wanted)
        # A fold can make a top of a tensor that lay inside a layer.
        origins = (origin for origin in self.source.origins.values() if origin.tops)
        known = {x: origin.entry.tops[0] for origin in origins for node in origin.nodes for x in node.outputs}
        known |= self.source.blob_names
        for layer in layers:
            if lost := [tensor for tensor in layer.bottoms if tensor not in wanted]:
                raise WeightMismatch(f"No blob holds {lost[0]!r}.")
            wanted |= {top: known.get(top) or top.partition("@")[0] for top in layer.tops}
        return choose_blobs(layers, inputs, wanted)

    def _unshared(self, block: Message) -> Iterator[Splice]:
        """Weights that changed are no longer those of the layers that shared them."""
        for item in block.fields.get("param", ()):
            names = item.value.fields.get("name", ()) if isinstance(item.value, Message) else [item]
            yield from (self.document.deletion(name.start, name.end) for name in names)

    def _set(
        self, block: Message, key: str, values: Sequence[str], spell: Callable[[str], str] = quoted
    ) -> Iterator[Splice]:
        if block.texts(key) == list(values):
            return
        items, lines = block.fields.get(key, ()), [f"{key}: {spell(value)}" for value in values]
        if len(items) == len(lines):
            yield from ((item.start, item.end, line) for item, line in zip(items, lines, strict=True))
            return
        yield from (self.document.deletion(item.start, item.end) for item in items)
        yield block.inside, block.inside, "".join(f" {line}" for line in lines) + " " * bool(lines)

    def _edited(self, block: Message, splices: Sequence[Splice]) -> str:
        """Phase rules go, since the layers that they would have left out are gone."""
        rules = (item for key in ("include", "exclude") for item in block.fields.get(key, ()))
        deletions = (self.document.deletion(rule.start, rule.end) for rule in rules)
        return block.document.spliced([*splices, *deletions], block.start, block.end)

    def _new_block(self, name: str, kind: str, lines: Sequence[str]) -> str:
        lines = [f"name: {quoted(name)}", f'type: "{kind}"', *lines]
        return self.document.newline.join(["layer {", *(f"  {line}" for line in lines), "}"])
