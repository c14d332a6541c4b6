"""Lowering a deployed model's operators, one after the other."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from foldviz.errors import BadGraph
from foldviz.formats.deployed.builder import DeployedBuilder, Grid
from foldviz.formats.interface import Inputs, given_for
from foldviz.formats.lowering import Context, Lowering, Unsupported, Value
from foldviz.formats.lowering.errors import MALFORMED, unwritten
from foldviz.graph import Graph, Shape, Tensor
from foldviz.graph.names import Names
from foldviz.runtime.devices.source import DeployedSource, versions_of
from foldviz.runtime.devices.worker import Exposed
from foldviz.text import shape_text

ABSENT = Value("")  # an operand that is left out
FLOAT = np.dtype(np.float32)


@dataclass(frozen=True, eq=False)
class Operator:
    """Its operands and results are keys: whatever the runtime knows tensors by. None is an absent operand."""

    name: str
    kind: str
    inputs: Sequence[Hashable]
    outputs: Sequence[Hashable]
    options: Mapping[str, Any]
    stored: Mapping[str, Any] = field(default_factory=dict)  # the weights that lie in the operator itself


class Declared(NamedTuple):
    """What a file says of a tensor."""

    name: str
    shape: Shape | None = None
    dtype: np.dtype[Any] = FLOAT  # in the graph, where a quantised tensor holds real numbers
    grid: Grid | None = None
    scale: float = 1.0  # as in `Exposed`


class OperatorContext(Context):
    builder: DeployedBuilder

    def __init__(self, reader: "ProgramReader", op: Operator) -> None:
        inputs = [ABSENT if key is None else reader.values[key] for key in op.inputs]
        super().__init__(reader.builder, op.kind, inputs, op.options)
        self.op, self.declared, self._channels_last = op, reader.declared, reader.channels_last

    @property
    def channels_last(self) -> bool:
        return self._channels_last

    def prepare(self, lowering: Lowering[Self]) -> None:
        if lowering.options:  # a binary format stores every option, whether it was set or not
            super().prepare(lowering)

    def given(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) and self.inputs[index] is not ABSENT else None

    def numbers(self, index: int) -> list[Any]:
        return self.builder.numbers(self.inputs[index])

    def weight(self, name: str, shape: Sequence[int] = (-1,)) -> Value:
        from_file = self.op.stored[name]
        tensor = from_file if isinstance(from_file, Tensor) else Tensor(from_file)
        return Value(f"{self.op.name}.{name}", tensor).reshaped(shape)

    @property
    def rank(self) -> int:
        return self.builder.rank(self.input)

    @property
    def sizes(self) -> Shape:
        return self.builder.sizes(self.input) or (None,) * self.rank


class ProgramReader:
    """The runtime decides whether a file is valid. So a layer that cannot be lowered, for any reason, is opaque."""

    def __init__(
        self,
        name: str,
        lowerings: Mapping[str, Lowering[OperatorContext]],
        declared: Mapping[Any, Declared],
        channels_last: bool = False,
    ) -> None:
        self.builder, self.lowerings, self.declared = DeployedBuilder(name), lowerings, declared
        self.channels_last = channels_last  # whether its convolutions and pools are
        self.values: dict[Any, Value] = {}
        self.wanted: set[Any] = set()  # the tensors that something reads
        self._fed: dict[str, Any] = {}
        self._computed: dict[Any, Value] = {}  # the results that an operator's own nodes write
        self._has_open_sizes = False

    def feed(self, keys: Sequence[Any], inputs: Inputs, known_as: Sequence[Any] = ()) -> None:
        """`known_as` is for a runtime that needs more of an input than its key."""
        for key, known in zip(keys, known_as or keys, strict=True):
            name, shape, dtype, grid, _ = self.declared[key]
            given = given_for(name, inputs, len(keys) == 1)
            self._has_open_sizes |= shape is None or None in shape
            value = Value(self.builder.input(name, _filled(shape, given.shape if given else None), dtype))
            self._fed[value.name] = known
            if grid:
                with self.builder.layer(f"{name}/quantise", "Quantize"):
                    value = self.builder.rounded(value, grid)
            self.values[key] = value

    def lower(self, operators: Sequence[Operator], outputs: Sequence[Any]) -> None:
        self.wanted = {*outputs, *(key for op in operators for key in op.inputs)}
        for op in operators:
            self._lower(op)

    def _lower(self, op: Operator) -> None:
        if unset := [key for key in op.inputs if key is not None and key not in self.values]:
            raise unwritten(f"{op.kind} '{op.name}'", str(unset[0]))
        ctx, builder, count = OperatorContext(self, op), self.builder, len(self.builder.nodes)
        with builder.operator(op.name, op.kind, op.options):
            try:
                results = self._lowered(ctx, count)
            except (Unsupported, BadGraph, *MALFORMED) as error:
                builder.take_back(count)
                reason = str(error) if isinstance(error, Unsupported) else f"foldviz cannot follow it ({error})"
                results = self._opaque(ctx, reason)
        builder.mark_fused(count)
        self.values.update(zip(op.outputs, results, strict=False))
        made = {name for node in builder.nodes[count:] for name in node.outputs}
        self._computed.update((k, v) for k, v in zip(op.outputs, results, strict=False) if v.name in made)

    def finish(self, outputs: Sequence[Any], source: DeployedSource, *paths: Path) -> Graph:
        if missing := [key for key in outputs if key not in self.values]:
            raise unwritten("an output", str(missing[0]))
        names, builder = Names(), self.builder
        named = {key: names.claim(self.declared[key].name) for key in dict.fromkeys([*outputs, *self._computed])}
        ends = {named[key]: self.values[key] for key in outputs}
        graph = builder.finish({named[key]: value for key, value in self._computed.items()}, ends, source)
        pairs = zip(builder.nodes, graph.nodes, strict=True)
        final = {old: new for before, after in pairs for old, new in zip(before.outputs, after.outputs, strict=True)}
        on_data, exposed = set(self._fed), {}
        for node in graph.nodes:
            on_data.update(node.outputs if node.op != "Shape" and not on_data.isdisjoint(node.inputs) else ())
        for key, value in self._computed.items():
            if key in self.wanted and (final[value.name] in on_data or graph.producers[final[value.name]].domain):
                exposed[final[value.name]] = Exposed(key, value.moved, self.declared[key].scale)
        for key, port in zip(dict.fromkeys(outputs), graph.outputs, strict=True):
            if key in self._computed or self.values[key].name not in self._fed:
                exposed[port.name] = Exposed(key, False, self.declared[key].scale)
        read = {name for node in graph.nodes for name in node.inputs}
        weights = {name: tensor for name, tensor in graph.weights.items() if name in read}
        source = replace(
            source,
            paths=paths,
            notes=graph.source.notes,
            files=tuple(path.absolute() for path in paths),
            versions=versions_of(paths),
            fed=self._fed,
            exposed=exposed,
            nodes=frozenset(graph.nodes),
            weights=weights,
            has_open_sizes=self._has_open_sizes or source.has_open_sizes,
        )
        return graph.derive(vars(graph).get("shapes"), source=source, weights=weights)

    def _lowered(self, ctx: OperatorContext, count: int) -> Sequence[Value]:
        builder, lowering = self.builder, self.lowerings.get(ctx.kind)
        results = ctx.lower(lowering)
        if not self.wanted.isdisjoint(ctx.op.outputs[len(results) :]):
            raise Unsupported("foldviz does not compute all its results")
        if all(value is ABSENT or (value.constant and not builder.is_narrow(value)) for value in ctx.inputs):
            results = list(builder.evaluated(count, results))
        first = self.declared[ctx.op.inputs[0]].grid if ctx.op.inputs and ctx.op.inputs[0] is not None else None
        for index, key in enumerate(ctx.op.outputs[: len(results)]):
            declared, shape = self.declared[key], builder.sizes(results[index])
            if shape is not None and declared.shape is not None and not _fits(shape, declared.shape):
                raise Unsupported(f"its result is {shape_text(declared.shape)}, not {shape_text(shape)}")
            if declared.shape is not None and (shape is None or None in shape) and not results[index].moved:
                builder.assume(results[index].name, _merged(declared.shape, shape), builder.dtype(results[index]))
            if (grid := declared.grid) and not results[index].constant:
                only_moves = lowering and lowering.details.get("moves") and first and first.equals(grid)
                results[index] = results[index] if only_moves else builder.rounded(results[index], grid)
        return results

    def _opaque(self, ctx: OperatorContext, reason: str) -> list[Value]:
        builder, inputs = self.builder, [value for value in ctx.inputs if value is not ABSENT]
        for weight in map(ctx.weight, ctx.op.stored):  # they declare the model's number type
            is_quantised = builder.dtype(weight) == np.int8
            inputs.append(builder.on_grid(weight, Grid(np.ones(1), np.zeros(1, np.int8))) if is_quantised else weight)
        results = builder.box(ctx.kind, inputs, max(len(ctx.op.outputs), 1), reason)
        like = max((builder.sizes(x) or () for x in inputs if not x.constant), key=len, default=())  # as most layers do
        for key, value in zip(ctx.op.outputs, results, strict=False):
            _, shape, dtype, *_ = self.declared[key]
            builder.assume(value.name, ([None] * len(like) or None) if shape is None else shape, dtype)
        return results


def _fits(shape: Shape, other: Shape) -> bool:
    pairs = zip(shape, other, strict=False)
    return len(shape) == len(other) and all(a == b for a, b in pairs if isinstance(a, int) and isinstance(b, int))


def _merged(shape: Shape, other: Shape | None) -> Shape:
    return tuple(b if a is None else a for a, b in zip(shape, other, strict=True)) if other else shape


def _filled(shape: Shape | None, given: Shape | None) -> Shape | None:
    """The caller's sizes fill the open ones. Devices run one sample at a time, so an open batch is 1."""
    if shape is None:
        shape = given
    elif given and _fits(shape, given):
        shape = _merged(shape, given)
    return shape and (shape[0] or (given or (1,))[0] or 1, *shape[1:])
