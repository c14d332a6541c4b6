"""Reading a prototxt and its caffemodel into a `Graph`.

A blob's name stands for its last value. A value that an in-place layer overwrites is the tensor `blob@layer`.
Where such a layer changes another blob through shared memory, an implied layer brings the new value to its readers.
"""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from foldviz.errors import BadFile, BadGraph, MissingShape
from foldviz.formats.caffe.caffemodel import Blob, read_blobs, starts_caffemodel
from foldviz.formats.caffe.definition import Definition, LayerEntry, declared_inputs, shapes_in
from foldviz.formats.caffe.ops.context import LOWERINGS, CaffeContext, WeightMismatch
from foldviz.formats.caffe.source import CaffeSource, Origin
from foldviz.formats.caffe.wiring import Wiring, implied_layer
from foldviz.formats.interface import Inputs, Role
from foldviz.formats.lowering import LayoutBuilder, Unsupported
from foldviz.formats.text_editing.document import Document, decoded
from foldviz.graph import Graph, Placeholder, Shape, Tensor
from foldviz.graph.names import Names
from foldviz.limits import MAX_ELEMENTS, require_within
from foldviz.text import counted, listed, suggestion

Blobs = Mapping[str, Sequence[Blob]]

_PRIORS = re.compile("Prior(Box)?|PriorBoxClustered")
_HEADS = re.compile(r".*DetectionOutput|DetectionOut|Proposal|Region|Yolo(v\d)?")
_OPENING = re.compile(r"(?:\s++|#[^\r\n]*+)*+\w++\s*+[:{<]")
_KEYWORD = re.compile(
    r"""#[^\r\n]*|"[^"\n]*"|\b(?:(?P<net>layers?\s*+:?\s*+[{<]|input_(?:dim|shape)\s*+[:{])|(?P<solver>base_lr\s*+:))"""
)


def role(path: Path, head: bytes) -> Role | None:
    if starts_caffemodel(head):
        return "weights"
    text = "" if b"\0" in head else decoded(head)
    keywords = (match.lastgroup for match in _KEYWORD.finditer(text) if match.lastgroup)
    return "definition" if _OPENING.match(text) and next(keywords, None) == "net" else None


def read(definition: Path, weights: Path | None, inputs: Inputs) -> Graph:
    parsed, shapes = Definition(Document.read(definition)), {name: port.shape for name, port in inputs.items()}
    try:
        return lower(parsed, read_blobs(weights) if weights else None, shapes, weights)
    except WeightMismatch as mismatch:
        remedy = f"Check that it was trained with {definition.name}, under the same layer names."
        raise BadFile(weights or definition, f"{mismatch} {remedy}") from None


def lower(
    definition: Definition, blobs: Blobs | None, shapes: Mapping[str, Shape | None], weights: Path | None = None
) -> Graph:
    """`shapes` overrides those of the inputs. Raises `WeightMismatch` if the blobs do not fit the layers."""
    reader = _NetReader(definition, blobs)
    reader.declare(shapes)
    for entry in definition.layers:
        if not entry.loads_data and entry.kind != "Input":
            reader.add(entry)
    return reader.finish((definition.document.path, *filter(None, [weights])))


class _NetReader:
    def __init__(self, definition: Definition, blobs: Blobs | None) -> None:
        self.definition, self.blobs = definition, blobs
        self.builder = LayoutBuilder(definition.root.text("name"))
        self.wiring = Wiring(definition)
        self.notes = list(definition.notes())
        self.notes += [f"{error.problem} It is read as if the top were a new blob." for error in self.wiring.refusals]
        self.current: dict[str, str] = {}  # blob -> the tensor that it holds by now
        self.written: dict[str, tuple[str, str]] = {}  # tensor -> its blob, and the layer that wrote it
        self.overwritten: dict[str, tuple[LayerEntry, str]] = {}  # blob -> who wrote its memory since, and what
        self.unread: dict[str, LayerEntry] = {}  # blob -> the layer that wrote it, while no other has read it
        self.shared: dict[str, Tensor] = {}
        self.weighted: set[str] = set()
        self.origins: dict[str, Origin] = {}
        self.consumed: set[str] = set()  # tensors whose values a layer goes on with
        self.decoding: set[str] = set()  # results of detection post-processing, ahead of which the network ends

    def declare(self, given: Mapping[str, Shape | None]) -> None:
        inputs, path = declared_inputs(self.definition, self.blobs or {}), self.definition.document.path
        read = {bottom for entry in self.definition.layers for bottom in entry.bottoms}
        used = [name for name in inputs if name in read]  # not those that only training reads, such as labels
        for name, shape in given.items():
            if (name := name or next(iter(used), "")) not in inputs:
                raise BadFile(path, f"it has no input named {name!r}. Its inputs are {listed(inputs)}.")
            inputs[name] = (1, *shape) if shape and len(shape) + 1 == len(inputs[name] or ()) else shape
        for name in used:
            if (shape := inputs[name]) is None or not all(isinstance(size, int) for size in shape[1:]):
                self.notes.append(f"The definition leaves the size of {name!r} open. Give it with inputs=.")
            self.current[name] = self.builder.input(name, shape)
            self.written[name] = name, ""

    def add(self, entry: LayerEntry) -> None:
        if missing := [bottom for bottom in entry.bottoms if bottom not in self.current]:
            remedy = suggestion(missing[0], self.current) or " Check the name, and the order of the layers."
            raise entry.error(f"it reads the blob {missing[0]!r}, which nothing ahead of it writes.{remedy}")
        for bottom in entry.bottoms:
            if bottom in self.overwritten:
                self._reread(bottom, *self.overwritten[bottom])
            self.unread.pop(bottom, None)
        origin = self._lower(entry, [self.current[bottom] for bottom in entry.bottoms])
        self.unread.update(dict.fromkeys(entry.tops, entry))
        for top, others in self.wiring.in_place.get(entry, {}).items():
            if others and origin.changes_values:
                self.overwritten.update(dict.fromkeys(others, (entry, self.current[top])))

    def _reread(self, blob: str, writer: LayerEntry, values: str) -> None:
        """Give a blob the values that a layer has written into its memory through another blob."""
        shape = self.builder.shape(old := self.current[blob])
        sizes = [size for size in (shape or ())[1:] if isinstance(size, int)]
        if old not in self.consumed:
            self._lower(implied_layer(writer, "Silence", blob), [old])
        if shape is not None and None not in shape[1:] and shape == self.builder.shape(values):
            self._lower(implied_layer(writer, "Split", blob), [values])
        elif shape is not None and len(sizes) == len(shape[1:]):
            self._lower(implied_layer(writer, "Reshape", blob, [-1, *sizes][: len(shape)]), [values])
        else:
            problem = f"it works in place on the memory of {blob!r}, whose size is not known."
            error = writer.error(f"{problem} Give the layer a top of its own, or pass the input's shape as inputs=.")
            raise MissingShape(error.path, error.problem, error.line)

    def _lower(self, entry: LayerEntry, inputs: list[str]) -> Origin:
        builder, first = self.builder, len(self.builder.nodes)
        blobs = None if self.blobs is None else () if entry.name in self.weighted else self.blobs.get(entry.name, ())
        ctx = CaffeContext(builder, entry, inputs, blobs, self.shared)
        with builder.layer(entry.name or entry.kind, entry.kind, ctx.attrs) as layer:
            try:
                results = self._results(ctx)
                for result in results:
                    sizes = [size for size in builder.shape(result) or () if isinstance(size, int)]
                    require_within("the size of its result", math.prod(sizes), MAX_ELEMENTS)
            except BadGraph as error:
                raise entry.error(f"{str(error).rstrip('.')}. Check its options and those ahead of it.") from error
            except WeightMismatch as mismatch:
                raise WeightMismatch(f"{entry.title} {mismatch}.{self._hint(entry)}") from None
        kept = (blobs or ()) if ctx.taken or entry.kind not in LOWERINGS or builder.nodes[-1].domain else ()
        self.weighted.update([entry.name] if kept else ())
        nodes, in_place = tuple(builder.nodes[first:]), entry in self.wiring.in_place
        self.origins[layer.name] = Origin(entry, nodes, tuple(inputs), tuple(results), kept, in_place)
        for top, result in zip(entry.tops, results, strict=True):
            self.current[top], self.written[result] = result, (top, layer.name)
            self.overwritten.pop(top, None)
        return self.origins[layer.name]

    def finish(self, paths: tuple[Path, ...]) -> Graph:
        # The blobs that no layer reads are the outputs. Each needs a tensor of its own, with what its memory ends as.
        for blob in [blob for blob in self.unread if blob in self.overwritten]:
            self._reread(blob, *self.overwritten[blob])
        for blob, writer in self.unread.items():
            if self.current[blob] in self.consumed:
                self._lower(implied_layer(writer, "Split", blob), [self.current[blob]])
        names = Names()
        inputs = [names.claim(tensor) for tensor, (_, layer) in self.written.items() if not layer]
        final = {tensor: names.claim(blob) for blob, tensor in self.current.items() if blob not in inputs}
        for tensor, (blob, layer) in self.written.items():
            final[tensor] = final.get(tensor) or (names.claim(f"{blob}@{layer}") if layer else tensor)
        ends = [x for x in self.written if x not in self.consumed and x not in self.decoding and self.written[x][1]]
        if not ends:
            raise BadFile(paths[0], "nothing that it computes is an output. Check that the file is complete.")
        network = self.builder.build(ends, None, final)
        origins = {
            label: replace(
                origin,
                nodes=tuple([network.by_name[node.name] for node in origin.nodes]),
                bottoms=tuple([final[tensor] for tensor in origin.bottoms]),
                tops=tuple([final[tensor] for tensor in origin.tops]),
            )
            for label, origin in self.origins.items()
        }
        source = CaffeSource(
            paths=paths,
            notes=(*self.notes, *self._unused_weights_notes()),
            has_weights=self.blobs is not None or not any(isinstance(w, Placeholder) for w in network.weights.values()),
            definition=self.definition,
            origins=origins,
            weights=network.weights,
            blob_names={final[tensor]: blob for tensor, (blob, _) in self.written.items()},
        )
        return network.derive(source=source)

    def _results(self, ctx: CaffeContext) -> Sequence[str]:
        entry, builder = ctx.entry, ctx.builder
        if _PRIORS.fullmatch(entry.kind) or _HEADS.fullmatch(entry.kind) or not self.decoding.isdisjoint(ctx.bottoms):
            results = _opaque(ctx, "it is detection post-processing, and the network ends ahead of that")
            self.decoding.update(results)
            return results
        self.consumed.update(ctx.bottoms)
        if (lowering := LOWERINGS.get(entry.kind)) is None:
            return _opaque(ctx, "")
        if len(ctx.bottoms) not in lowering.details.get("bottoms", [1]) or (not entry.tops and entry.kind != "Silence"):
            bottoms, tops = counted(len(ctx.bottoms), "bottom"), counted(len(entry.tops), "top")
            raise BadGraph(f"it cannot have {bottoms} and {tops}")
        try:
            if self.wiring.corrupts_input(entry):
                raise Unsupported("it works in place, where Caffe overwrites numbers that the layer has yet to read")
            results = [value.name for value in ctx.lower(lowering)]
        except Unsupported as reason:
            return _opaque(ctx, str(reason))
        if len(results) != len(entry.tops):
            raise BadGraph(f"it has {counted(len(entry.tops), 'top')} for {counted(len(results), 'result')}")
        if ctx.taken and ctx.blobs and len(ctx.blobs) > len(ctx.taken):
            raise WeightMismatch(f"has {len(ctx.blobs)} blobs of weights where it needs {len(ctx.taken)} (bias_term?)")
        return [builder.add("Identity", result) if result in ctx.bottoms else result for result in results]

    def _hint(self, entry: LayerEntry) -> str:
        if entry.name in self.weighted:
            return " An earlier layer has the same name, and Caffe matches weights by name."
        return "" if entry.name in (self.blobs or ()) else suggestion(entry.name, self.blobs or ())

    def _unused_weights_notes(self) -> list[str]:
        """A definition whose BatchNorms were deleted by hand still loads the old weights, and is then wrong."""
        known = {entry.name for entry in self.definition.entries}
        unused = [repr(name) for name in self.blobs or () if name not in known]
        return [f"The caffemodel also has weights for {listed(unused)}, which the definition lacks."] * bool(unused)


def _opaque(ctx: CaffeContext, reason: str) -> Sequence[str]:
    builder, entry = ctx.builder, ctx.entry
    results = [value.name for value in ctx.opaque(len(entry.tops), reason)]
    declared = [] if entry.bottoms else shapes_in(ctx.options, "shape")
    for top, result in zip(entry.tops, results, strict=True):
        if top in entry.bottoms:  # working in place cannot change a shape
            builder.assume(result, builder.shape(ctx.bottoms[entry.bottoms.index(top)]))
        else:
            builder.assume(result, declared[0] if len(declared) == 1 else None)
    return results
