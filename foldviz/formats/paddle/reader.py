"""Reading a Paddle program and its parameters into a `Graph`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from foldviz.errors import BadGraph, FoldvizError
from foldviz.formats.interface import EXPORT_AGAIN, Inputs, given_for, head_of
from foldviz.formats.lowering import LayoutBuilder, Unsupported, Value
from foldviz.formats.lowering.errors import unwritten
from foldviz.formats.paddle import desc, parameters, pir
from foldviz.formats.paddle.ops.context import LOWERINGS, PaddleContext
from foldviz.formats.paddle.program import PaddleOp, Program, Variable
from foldviz.graph import Graph, Port, Shape, Source, Tensor
from foldviz.text import listed, shape_text

ANCHORS = frozenset(("prior_box", "density_prior_box", "anchor_generator"))  # these read sizes only
POST_PROCESSING = ANCHORS | {"yolo_box", "box_coder", "matrix_nms", *(f"multiclass_nms{v}" for v in ("", 2, 3))}
_UNDECLARED = Variable(None, ())


def read(definition: Path, weights: Path | None, inputs: Inputs) -> Graph:
    is_desc = bool(desc.START.match(head_of(definition)))
    program = (desc if is_desc else pir).parse(definition)
    separate = not weights and is_desc and parameters.lie_beside(definition, program.parameters)
    if weights:
        tensors = parameters.combined(weights, program)
    else:
        tensors = parameters.separate(definition, program) if separate else parameters.placeholders(program)

    reader = _ProgramReader(definition.stem, program, tensors)
    reader.feed(inputs)
    for op in program.ops:
        reader.lower(op)
    outputs = reader.outputs()
    paths = (definition, weights) if weights else (definition,)
    has_weights = bool(weights or separate or not tensors)
    files = (parameters.file_of(definition, name) for name in program.parameters if separate)
    source = Source("paddle", paths, has_weights=has_weights, data_files=tuple(filter(None, files)))
    return reader.builder.finish(reader.values, outputs, source)


class _ProgramReader:
    def __init__(self, name: str, program: Program, tensors: Mapping[str, Tensor]) -> None:
        self.builder, self.program = LayoutBuilder(name), program
        self.values = {name: Value(name, tensor) for name, tensor in tensors.items()}
        self.wanted = {*program.outputs.values(), *(name for op in program.ops for name in op.reads())}

    def feed(self, inputs: Inputs) -> None:
        names = self.program.inputs
        if unknown := [repr(name) for name in inputs if name and name not in names]:
            raise FoldvizError(f"The program has no input named {listed(unknown)}. Its inputs are {listed(names)}.")
        for name in names:
            variable = self.program.variables.get(name, _UNDECLARED)
            if variable.dtype is None:
                raise BadGraph(f"the input {name!r} has no number type that foldviz reads. Export it as float32.")
            shape = _input_shape(name, variable, given_for(name, inputs, len(names) == 1))
            self.values[name] = Value(self.builder.input(name, shape, variable.dtype))

    def lower(self, op: PaddleOp) -> None:
        ctx = PaddleContext(self.builder, op, self.values)
        generation = "pir" if self.program.is_pir else "desc"
        lowering = LOWERINGS.get(f"{generation}.{op.kind}") or LOWERINGS.get(op.kind)
        unset = [name for name in op.reads() if name not in self.values]
        if unset and lowering:  # an unknown operator may read what is no tensor, such as a scope
            raise unwritten(f"{op.kind} '{op.name}'", unset[0])
        with self.builder.operator(op.name, op.kind, op.attrs, op.group):
            try:
                results = self._as_declared(op, ctx.lower(lowering))
            except Unsupported as reason:
                results = self._opaque(ctx, str(reason))
        self.values.update(zip(op.outputs, results, strict=False))

    def _as_declared(self, op: PaddleOp, results: Sequence[Value]) -> list[Value]:
        """The results, at their declared ranks. Declared sizes do not count: Paddle itself does not hold to them."""
        for name in op.outputs[len(results) :]:
            if name in self.wanted and name not in op.reads():
                raise Unsupported(f"foldviz does not compute its further result {name!r}")
        settled = []
        for name, value in zip(op.outputs, results, strict=False):
            variable, shape = self.program.variables.get(name, _UNDECLARED), self.builder.sizes(value)
            stated = variable.dtype if self.program.is_pir and shape is not None else None  # ProgramDesc's are loose
            if stated is not None and stated != self.builder.dtype(value):
                raise Unsupported(f"it makes {stated}, where foldviz would make {self.builder.dtype(value)}")
            if shape is None and variable.dtype is not None:
                self.builder.assume(value.name, [None] * len(variable.shape), variable.dtype)
            elif shape == () and variable.shape == (1,):  # before 2.5 there were no scalars
                value = value.reshaped([1]) if value.constant else self.builder.apply("Unsqueeze", value, np.array([0]))
            settled.append(value)
        return settled

    def _opaque(self, ctx: PaddleContext, reason: str) -> list[Value]:
        reason = "it is detection post-processing" if ctx.kind in POST_PROCESSING else reason
        results = ctx.opaque(len(ctx.op.outputs), reason)
        for name, value in zip(ctx.op.outputs, results, strict=True):
            if (variable := self.program.variables.get(name)) and variable.dtype is not None:
                self.builder.assume(value.name, variable.shape, variable.dtype)
        return results

    def outputs(self) -> dict[str, Value]:
        """What the program fetches, with the inputs of detection post-processing in place of its results."""
        behind: set[str] = set()
        heads: list[str] = []
        for op in self.program.ops:
            if op.kind in POST_PROCESSING - ANCHORS:
                heads += [name for name in op.reads() if name not in behind and name not in self.program.inputs]
            if op.kind in POST_PROCESSING or not behind.isdisjoint(op.reads()):
                behind.update(op.outputs)
        outputs = {name: variable for name, variable in self.program.outputs.items() if variable not in behind}
        computed = [name for name in heads if name in self.values and not self.values[name].constant]
        if len(outputs) < len(self.program.outputs) and computed:
            self.builder.note("Detection post-processing is drawn, but running and exporting end at its inputs.")
            outputs |= {name: name for name in computed}
        else:
            outputs = self.program.outputs
        if missing := [name for name, variable in outputs.items() if variable not in self.values]:
            raise BadGraph(f"nothing writes the output {missing[0]!r}. {EXPORT_AGAIN}")
        return {name: self.values[variable] for name, variable in outputs.items()}


def _input_shape(name: str, variable: Variable, given: Port | None) -> Shape:
    """Open sizes stay open. Paddle does not enforce the others, so the caller's win over them."""
    shape: list[int | str | None] = list(variable.shape)
    if given and given.shape is not None:
        if len(given.shape) not in (len(shape), len(shape) - 1):
            wanted = f"the program takes {shape_text(shape)}"
            raise FoldvizError(f"inputs= gives {name!r} the shape {shape_text(given.shape)}, but {wanted}.")
        for axis, size in enumerate(given.shape, len(shape) - len(given.shape)):
            shape[axis] = shape[axis] and size
    return tuple("N" if size is None and not axis else size for axis, size in enumerate(shape))
