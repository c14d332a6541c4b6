"""Editing a prototxt so that it describes the folded network. Comments, unknown layers and options stay."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from foldviz.errors import FoldvizError
from foldviz.formats.caffe.caffemodel import Blob
from foldviz.formats.caffe.definition import Definition, Entry
from foldviz.formats.caffe.prototxt import Message, quoted
from foldviz.formats.caffe.reader import KINDS
from foldviz.formats.caffe.site import Misfit
from foldviz.formats.caffe.source import CaffeSource, Origin
from foldviz.formats.document import Splice
from foldviz.formats.equivalence import LINEAR_OPS, overall_gain
from foldviz.graph import Network, Node, Tensor
from foldviz.graph.names import Names, fresh


def _layers(network: Network) -> list[list[Node]]:
    """The nodes of each layer, in the order in which the layers finish."""
    layers: dict[int, list[Node]] = {}
    for node in reversed(network.nodes):
        if node.layer is None:
            raise Misfit(f"{node.title} belongs to no Caffe layer.")
        layers.setdefault(id(node.layer), []).append(node)  # two copies of a layer are equal, but separate
    return [nodes[::-1] for nodes in reversed(layers.values())]


class Rewriting:
    """`text()` is the new prototxt, and `blobs` holds the weights under its layers' names."""

    def __init__(self, network: Network, source: CaffeSource, definition: Definition) -> None:
        self.network, self.source, self.definition, self.document = network, source, definition, definition.document
        self.blobs: dict[str, Sequence[Blob]] = {}
        self.blob_names = {port.name: port.name for port in network.inputs}  # tensor -> its blob in the new text
        self._holds = dict(self.blob_names)  # blob -> the tensor in it by now
        self._waiting = Counter(name for node in network.nodes for name in node.inputs)
        self._names = Names()
        self._names.taken.update(entry.name for entry in definition.entries)

        # Each block of the old text gives way to the blocks of the layers that are left of it.
        self._blocks = {entry: self._declaration(entry) for entry in definition.layers}
        place = definition.layers[0]
        positions = {entry: index for index, entry in enumerate(definition.layers)}
        for nodes in _layers(network):
            origin = self._origin(nodes[0])
            place = max(place, origin.entry, key=positions.__getitem__)
            self._blocks[place].append(self._layer(nodes, origin))

    def text(self) -> str:
        splices, document = [], self.document
        for entry in self.definition.entries:
            start, end = entry.block.start, entry.block.end
            blocks = self._blocks.get(entry)
            splices.append((start, end, document.newline.join(blocks)) if blocks else document.deletion(start, end))
        return document.spliced(splices)

    def _origin(self, node: Node) -> Origin:
        label = node.label
        while label not in self.source.origins:
            if not label.endswith("_copy"):
                raise Misfit(f"{node.title} is no layer of {self.document.path.name}.")
            label = label.removesuffix("_copy")
        return self.source.origins[label]

    def _declaration(self, entry: Entry) -> list[str]:
        """An Input layer stays, and a data layer becomes one."""
        if not entry.loads_data:
            return [self._edited(entry.block, [])] if entry.kind == "Input" else []
        name = entry.tops[0]
        shape = self.network.shapes.shape(name) or (None,)
        if not all(isinstance(size, int) for size in shape[1:]):
            raise FoldvizError(f"A deploy prototxt must state the size of {name!r}. Load the network with inputs=.")
        dims = " ".join(f"dim: {size if isinstance(size, int) else 1}" for size in shape)
        if self.definition.is_v1:
            return [self.document.newline.join([f"input: {quoted(name)}", f"input_shape {{ {dims} }}"])]
        return [self._new_block(entry.name, "Input", [f"top: {quoted(name)}", f"input_param {{ shape {{ {dims} }} }}"])]

    def _layer(self, nodes: list[Node], origin: Origin) -> str:
        self._waiting.subtract(name for node in nodes for name in node.inputs)
        entry, first = origin.entry, nodes[0]
        intact = [node.name for node in nodes] == [node.name for node in origin.nodes] and all(
            self._weights(new) == self._loaded_weights(old) for new, old in zip(nodes, origin.nodes, strict=True)
        )
        if not intact and self.source.is_gain(first):
            return self._scale(nodes, origin)
        bottoms, tops = self._present_ends(origin)
        name, blobs, splices = entry.name, origin.blobs, list[Splice]()
        linear = next((node for node in nodes if node.is_op(*LINEAR_OPS)), None)
        if not intact:
            tops = list(nodes[-1].outputs)
            splices += self._unshared(entry.block)
        if not intact and linear:
            blobs = [Blob(weight) for weight in self._weights(linear)]
            splices += self._with_bias(entry) if len(blobs) > 1 else ()
            if first.label not in self.source.origins:  # a copy, which reads what its original reads
                name = self._names.claim(first.label)
                splices += self._set(entry.block, "name", [name])
        elif not intact and entry.kind == "Normalize":  # its gain has gone into the layers after it
            blobs = [blob._replace(values=Tensor(np.ones(blob.values.shape, np.float32))) for blob in blobs]
        elif not intact and entry.kind == "Eltwise":
            bottoms = self._terms(nodes, entry, splices)
        if blobs:
            self.blobs[name] = blobs
        bottom_names, top_names = self._wire(entry, bottoms, tops)
        splices += [*self._set(entry.block, "bottom", bottom_names), *self._set(entry.block, "top", top_names)]
        return self._edited(entry.block, splices)

    def _present_ends(self, origin: Origin) -> tuple[list[str], list[str]]:
        """A layer's bottoms and tops, under the names that folds have given those tensors."""
        renames: dict[str, str] = {}
        for old in origin.nodes:
            if new := self.network.by_name.get(old.name):
                renames |= dict(zip(old.inputs, new.inputs, strict=False))
                renames |= dict(zip(old.outputs, new.outputs, strict=False))
        return [renames.get(x, x) for x in origin.bottoms], [renames.get(x, x) for x in origin.tops]

    def _scale(self, nodes: list[Node], origin: Origin) -> str:
        """Caffe's BatchNorm has no gain of its own, so one that took in a Scale is written as that one Scale."""
        source = nodes[0].inputs[0]
        scale, shift = (array.T.copy() for array in np.broadcast_arrays(*overall_gain(self.network, nodes)))
        varying = [axis for axis, size in enumerate(scale.shape) if size > 1] or [1]
        spanned = (self.network.shapes.shape(source) or (None,) * 32)[varying[0] : varying[-1] + 1]
        own = (*scale.shape, 1, 1)[varying[0] : varying[-1] + 1]
        shape = [size if isinstance(size, int) else known for size, known in zip(spanned, own, strict=False)]
        reusable = origin.entry.name not in self.blobs and not self._blocks[origin.entry]
        name = origin.entry.name if reusable else self._names.claim(f"{origin.entry.name}/scale")
        self.blobs[name] = [Blob(Tensor(np.broadcast_to(x.reshape(own), shape), np.float32)) for x in (scale, shift)]
        [bottom], [top] = self._wire(origin.entry, [source], [nodes[-1].outputs[0]], any_in_place=True)
        axes = "" if varying == [1] else f"axis: {varying[0]} num_axes: {len(shape)} "
        lines = [f"bottom: {quoted(bottom)}", f"top: {quoted(top)}", f"scale_param {{ {axes}bias_term: true }}"]
        return self._new_block(name, "Scale", lines)

    def _terms(self, nodes: list[Node], entry: Entry, splices: list[Splice]) -> list[str]:
        """The bottoms of a weighted sum, some of whose coefficients have been folded and are now 1."""
        products = {node.outputs[0]: node for node in nodes[:-1]}
        terms = [products.get(name) or name for name in nodes[-1].inputs]
        factors = [1.0 if isinstance(x, str) else float(overall_gain(self.network, [x]).scale.flat[0]) for x in terms]
        typed = [str(np.float32(factor)) for factor in factors] if products else []
        splices += self._set(entry.block.child("eltwise_param"), "coeff", typed, spell=str)
        return [x if isinstance(x, str) else x.inputs[0] for x in terms]

    def _wire(
        self, entry: Entry, bottoms: Sequence[str], tops: Sequence[str], any_in_place: bool = False
    ) -> tuple[list[str], list[str]]:
        """The blobs for a layer's tensors: the old ones, unless that would overwrite a value or hide a changed one."""
        if lost := [tensor for tensor in bottoms if tensor not in self.blob_names]:
            raise Misfit(f"{entry.title} reads {lost[0]!r}, which no blob holds.")
        names = [self.blob_names[tensor] for tensor in bottoms]
        works_in_place = any_in_place or not set(entry.tops).isdisjoint(entry.bottoms)
        for index, tensor in enumerate(tops):
            blob = self.source.blob_names.get(tensor) or tensor.partition("@")[0]
            if blob in self._holds:
                in_place = works_in_place and names[index : index + 1] == [blob]
                fits = in_place if blob in names else blob in entry.tops
                if not fits or self._waiting[self._holds[blob]] > 0:
                    blob = fresh(blob, lambda name: name in self._holds or name in self.source.blob_names)
            self.blob_names[tensor], self._holds[blob] = blob, tensor
        return names, [self.blob_names[tensor] for tensor in tops]

    def _weights(self, node: Node) -> list[Tensor]:
        return [self.network.weights[name] for name in node.inputs if name in self.network.weights]

    def _loaded_weights(self, node: Node) -> list[Tensor]:
        return [self.source.weights[name] for name in node.inputs if name in self.source.weights]

    def _with_bias(self, entry: Entry) -> Iterator[Splice]:
        options = entry.block.child(KINDS[entry.kind].block)
        if not options.flag("bias_term", True):
            yield from (self.document.deletion(item.start, item.end) for item in options.fields["bias_term"])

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
        return self.document.spliced([*splices, *deletions], block.start, block.end)

    def _new_block(self, name: str, kind: str, lines: Sequence[str]) -> str:
        lines = [f"name: {quoted(name)}", f'type: "{kind}"', *lines]
        return self.document.newline.join(["layer {", *(f"  {line}" for line in lines), "}"])
