"""Reading a cfg and its weights into a `Graph`. Section N's result is the tensor `layer<N>`."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from foldviz.errors import BadFile, BadGraph
from foldviz.formats.darknet.cfg import Section, parse
from foldviz.formats.darknet.ops.context import LOWERINGS, DarknetContext
from foldviz.formats.darknet.ops.sections import HEADS, STATISTICS, activate
from foldviz.formats.darknet.source import REFERENCES, DarknetSource
from foldviz.formats.darknet.weights import HEADER, header_size, read_values
from foldviz.formats.interface import Inputs, Role
from foldviz.formats.lowering import LayoutBuilder, Unsupported
from foldviz.formats.lowering.shaping import known_sizes
from foldviz.formats.lowering.values import reshaped
from foldviz.formats.text_editing.document import Document
from foldviz.graph import Array, Graph, Shape, Tensor
from foldviz.limits import MAX_ELEMENTS, require_within
from foldviz.text import listed, shape_text

INPUT = "input"
_SECTION = re.compile(rb"\[[ \t]*(net|network|convolutional)[ \t]*\][ \t]*($|[\r\n#;])")


def role(path: Path, head: bytes) -> Role | None:
    if header_size(head):
        return "weights"
    return "definition" if b"\0" not in head and _SECTION.search(head) else None


def read(definition: Path, weights: Path | None, inputs: Inputs) -> Graph:
    if unknown := inputs.keys() - {"", INPUT}:
        raise BadFile(definition, f"it has no input named {min(unknown)!r}. Its only input is {INPUT!r}.")
    reader = CfgReader(Document.read(definition), next((port.shape for port in inputs.values()), None))
    if weights is None:
        return reader.network(None, paths=(definition,))
    header, values = read_values(weights)
    return reader.network(reader.divide(values, weights), (definition, weights), header)


class CfgReader:
    """A cfg's graph, whose weights are still placeholders."""

    def __init__(self, document: Document, shape: Shape | None) -> None:
        net, self.sections = parse(document)
        self.builder = LayoutBuilder(document.path.stem)
        self.contexts: list[DarknetContext] = []
        self.results: list[str] = []
        x = self.builder.input(INPUT, _input_shape(net, shape))
        for section in self.sections:
            self.contexts.append(DarknetContext(self.builder, section, x, self.results))
            try:
                x = _lower(self.contexts[-1])
                require_within("the size of its result", math.prod(known_sizes(self.builder, x)), MAX_ELEMENTS)
            except (BadGraph, Unsupported) as error:
                raise section.error(f"{str(error).rstrip('.')}. Check its options and those ahead of it.") from error
            self.results.append(x)

    def divide(self, values: Array, path: Path) -> dict[int, list[Tensor]]:
        """Each section's share of a weights file. Darknet itself never checks that the sizes add up."""
        weights = self.builder.weights
        shapes = {index: [weights[name].shape for name in self._loaded(ctx)] for index, ctx in enumerate(self.contexts)}
        surplus = values.size - sum(math.prod(shape) for own in shapes.values() for shape in own)
        unknown = [section for section in self.sections if section.kind not in (*LOWERINGS, *HEADS)]
        if surplus > 0 and len(unknown) == 1:
            shapes[unknown[0].index] = [(surplus,)]
        elif surplus:
            raise BadFile(path, self._mismatch(values.size, shapes, unknown))
        stored, start = {index: list[Tensor]() for index in shapes}, 0
        for index, own in shapes.items():
            for shape in own:
                stored[index].append(Tensor(values[start : (start := start + math.prod(shape))].reshape(shape)))
        return stored

    def network(
        self, stored: Mapping[int, Sequence[Tensor]] | None, paths: tuple[Path, ...], header: bytes = HEADER
    ) -> Graph:
        builder = self.builder
        for index, tensors in (stored or {}).items():
            for name, tensor in zip(self._loaded(self.contexts[index]), tensors, strict=False):
                builder.weights[name] = reshaped(tensor, builder.weights[name].shape)
        # What a head reads is an output, and so is the last section's result.
        ends = [ctx.x for ctx in self.contexts if ctx.kind in HEADS] + self.results[-1:]
        decoded_by_heads = {self.results[section.index] for section in self.sections if section.kind in HEADS}
        source = DarknetSource(
            paths=paths,
            notes=tuple(builder.notes),
            has_weights=stored is not None or not any(ctx.weights for ctx in self.contexts),
            sections=self.sections,
            header=header,
            stored=stored or {section.index: () for section in self.sections},
        )
        names = {result: section.name for result, section in zip(self.results, self.sections, strict=True)}
        read = {name for node in builder.nodes for name in node.inputs}  # an opaque section's weights are not
        builder.weights = {name: tensor for name, tensor in builder.weights.items() if name in read}
        return builder.build([end for end in dict.fromkeys(ends) if end not in decoded_by_heads], source, names)

    def _loaded(self, ctx: DarknetContext) -> list[str]:
        """Those of a section's weights that Darknet takes from the file."""
        skipped = STATISTICS if ctx.normalises and ctx.section.flag("dontloadscales") else ()
        return [name for role, name in ctx.weights.items() if role not in skipped and not ctx.section.flag("dontload")]

    def _mismatch(self, held: int, shapes: Mapping[int, Sequence[tuple[int, ...]]], unknown: Sequence[Section]) -> str:
        needed, last = 0, None
        for section in self.sections:
            needed += sum(map(math.prod, shapes[section.index]))
            last = last or (section if needed > held else None)
        counts = f"it holds {held:,} values, but {self.sections[0].document.path.name} needs {needed:,}"
        if last:
            return (
                f"{counts}; they run out in {last.title}. The file is cut short, holds only a backbone, or belongs to "
                "another cfg. Download it again, or give the cfg that it was trained with."
            )
        if unknown:
            titles = listed(section.title for section in unknown)
            return f"{counts}, and foldviz cannot tell how the rest divides among {titles}. Load the cfg alone."
        return f"{counts}, so it belongs to another cfg. Give the one that it was trained with; check its filters."


def _input_shape(net: Section, given: Shape | None) -> Shape:
    declared = [net.integer(key, 0) for key in ("channels", "height", "width")]
    if not all(declared):
        declared = [net.integer("inputs", 0)]
    if given is None:
        if not all(declared):
            raise net.error("it needs the keys width, height and channels, in lower case. Add the missing ones.")
        return (1, *declared)
    shape = (1, *given) if len(given) == len(declared) else given
    sizes_known = all(isinstance(size, int) and size > 0 for size in shape[1:])
    if not sizes_known or len(shape) not in (2, 4) or (all(declared) and shape[1] != declared[0]):
        wanted = shape_text(["N", *declared[:1], "height", "width"])
        raise net.error(f"it takes {wanted}, channels first, but inputs= gives {shape_text(given)}. Correct inputs=.")
    return shape


def _lower(ctx: DarknetContext) -> str:
    with ctx.box():
        if ctx.kind not in LOWERINGS:
            return _without_lowering(ctx)
        try:
            x = activate(ctx, ctx.lower(LOWERINGS[ctx.kind])[0].name)
        except Unsupported as reason:
            return _opaque(ctx, str(reason))
        return x if x != ctx.x else ctx.builder.add("Identity", x)


def _without_lowering(ctx: DarknetContext) -> str:
    section = ctx.section
    if section.kind in HEADS:
        return _opaque(ctx, "it decodes detections or computes a loss, and the network ends ahead of that")
    sizes = known_sizes(ctx.builder, ctx.x)
    ctx.result_shape = (section.integer("output", section.integer("filters", sizes[0], least=1), least=1), *sizes[1:])
    if section.kind in ("rnn", "gru", "lstm"):
        ctx.result_shape = ctx.result_shape[:1]
    ctx.builder.note(f"{section.title} is not understood. Its result is taken to be {shape_text(ctx.result_shape)}.")
    return _opaque(ctx, "")


def _opaque(ctx: DarknetContext, reason: str) -> str:
    builder, section = ctx.builder, ctx.section
    named = [source for key in REFERENCES[:2] if key in section.options for source in ctx.sources(key)]
    [result] = builder.opaque(section.kind, [ctx.x, *named], [""], reason)
    shape = builder.shape(ctx.x) or (1,)
    builder.assume(result, (shape[0], *ctx.result_shape) if ctx.result_shape else shape)
    return result
