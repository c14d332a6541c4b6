"""Lowering a net's operators in order, with a tensor of its own for each value that a blob holds."""

from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import dropwhile
from typing import Any

import numpy as np

from foldviz.errors import BadGraph, MissingShape
from foldviz.formats.caffe2 import fills
from foldviz.formats.caffe2.inputs import CONTROL, first_readers
from foldviz.formats.caffe2.netdef import Caffe2Op, walk, written_within
from foldviz.formats.caffe2.ops.context import LOWERINGS, TUNING, Caffe2Context, StandIns
from foldviz.formats.lowering import LayoutBuilder, Unsupported, Value, integers
from foldviz.formats.lowering.errors import unwritten
from foldviz.graph import Shape, Tensor

_EMPTY = Tensor(np.empty(0, np.float32))


class Workspace:
    def __init__(
        self, builder: LayoutBuilder, ops: Sequence[Caffe2Op], outputs: Sequence[str], missing: Iterable[str]
    ) -> None:
        """`missing` names the weights that need stand-ins, if there is no init net."""
        self.builder = builder
        self.blobs: ChainMap[str, Value] = ChainMap()
        self.unread: dict[str, None] = {}  # the results that nothing has read since, in order
        self._ops, self._reads = ops, _reads(ops)
        self._outputs = set(outputs)
        self._starts: dict[str, int] = {}  # a subgraph -> the number of nodes ahead of it
        self._stand_ins: StandIns = {name: {} for name in missing}

    def run(self, op: Caffe2Op) -> None:
        if fills.is_fill(op):
            self.blobs[op.outputs[0]] = Value(op.outputs[0], fills.filled(op))
            return
        options = {name: _option(x) for name, x in op.args.items() if name not in TUNING and not isinstance(x, tuple)}
        with self.builder.operator(op.name, op.kind, options, group=tuple(filter(None, op.name.split("/")[:-1]))):
            try:
                results = self._if(op) if op.kind == "If" else self._while(op) if op.kind == "While" else self._call(op)
            except Unsupported as reason:
                operands = [self.blobs[name] for name in op.inputs if name in self.blobs]
                boxed = self.builder.box(op.kind, operands, len(op.outputs), str(reason))
                results = dict(zip(op.outputs, boxed, strict=True))
        for name in written_within(op):  # one that is not among the results must not keep an outdated value
            self.blobs.pop(name, None)
        for name in (*op.inputs, *written_within(op)):
            self.unread.pop(name, None)
        self.blobs.update(results)
        if len(self.blobs.maps) == 1:
            self.unread.update(dict.fromkeys(results))

    def _call(self, op: Caffe2Op) -> dict[str, Value]:
        ctx = Caffe2Context(self.builder, op, self.blobs, self._stand_ins)
        if op.kind == "Alias" and ctx.inputs and self._alias_changes(op):
            both = ctx.opaque(2, "its two blobs share memory, and a later operator overwrites one of them")
            return dict(zip((op.inputs[0], op.outputs[0]), both, strict=True))
        results = ctx.lower(LOWERINGS.get(op.kind))
        # Further results, such as Dropout's mask, serve training. One that is read all the same gets an opaque box.
        further = [name for name in op.outputs[len(results) :] if self._reads[name] and name not in op.inputs]
        if further:
            with self.builder.operator(further[0], f"{op.kind} result", {}):
                reason = "foldviz computes only the operator's main result"
                boxed = self.builder.box(op.kind, results[:1], len(further), reason)
                self.blobs.update(zip(further, boxed, strict=True))
        return dict(zip(op.outputs, results, strict=False))

    def _alias_changes(self, alias: Caffe2Op) -> bool:
        """Whether a blob is needed after its memory has been overwritten through the other."""
        _, *later = dropwhile(lambda op: op is not alias, walk(self._ops))
        written, read = {x for op in later for x in op.outputs}, {x for op in later for x in op.inputs} | self._outputs
        source, copy = alias.inputs[0], alias.outputs[0]
        return source in written or (copy in written and source in read)

    def _if(self, op: Caffe2Op) -> dict[str, Value]:
        """A blob that the branch taken does not write keeps its value."""
        builder, nets = self.builder, op.subnets()
        condition, names = self._condition(op), self._carried(op)
        bodies = []
        for side in ("then", "else"):
            with self._subgraph(f"{op.name}/{side}") as scope:
                for inner in nets.get(f"{side}_net", ()):
                    self.run(inner)
                bodies.append(builder.body(f"{side}_branch", scope, [], self._results(names, scope)))
        ends = builder.node("If", [condition], [""] * len(names), bodies=bodies)
        for end, then, other in zip(ends, bodies[0].outputs, bodies[1].outputs, strict=True):
            if then.dtype and other.dtype and then.dtype != other.dtype:
                problem = f"{builder.title} gives {then.dtype} in one branch and {other.dtype} in the other."
                raise BadGraph(f"{problem} Write each of its blobs in both, with one type.")
            shapes = [port.shape for port in (then, other) if port.shape != (0,)] or [(0,)]
            builder.assume(end, _common(shapes[0], shapes[-1]), builder.dtype(Value(then.name)))
        return dict(zip(names, map(Value, ends), strict=True))

    def _while(self, op: Caffe2Op) -> dict[str, Value]:
        """`cond_net` runs ahead of every test, so it stands both before ONNX's Loop and at the end of its body."""
        builder, nets = self.builder, op.subnets()
        for inner in nets.get("cond_net", ()):
            self.run(inner)
        condition, names = self._condition(op), self._carried(op)
        starts = [self.blobs.get(name) for name in names]
        operands = [builder.tensor(start) if start else "" for start in starts]
        with self._subgraph(f"{op.name}/loop") as scope:
            inputs = [builder.declare(f"{scope}/turn", (), np.int64), builder.declare(f"{scope}/goes_on", (), np.bool_)]
            for name, start in zip(names, starts, strict=True):
                shape, dtype = (builder.sizes(start), builder.dtype(start)) if start else (None, np.dtype(np.float32))
                inputs.append(builder.declare(f"{scope}/{name}", shape, dtype))
                if start:
                    self.blobs[name] = Value(inputs[-1])
            for inner in (*nets["loop_net"], *nets.get("cond_net", ())):
                self.run(inner)
            with builder.operator(f"{scope}/test", "Copy", {}):
                again = builder.add("Identity", self._condition(op))
            results = self._results(names, scope)
        for index, (name, result) in enumerate(zip(inputs[2:], results, strict=True)):
            dtype = builder.dtype(Value(result))
            builder.assume(name, _common(builder.shape(name), builder.shape(result)), dtype)
            operands[index] = operands[index] or builder.weight(f"{name}.unset", np.empty(0, dtype))
        body = builder.body("body", scope, inputs, [again, *results])
        ends = builder.node("Loop", ["", condition, *operands], [""] * len(names), bodies=[body])
        for end, name, result, start in zip(ends, inputs[2:], results, starts, strict=True):
            builder.assume(end, builder.shape(name if start else result), builder.dtype(Value(result)))
        return dict(zip(names, map(Value, ends), strict=True))

    @contextmanager
    def _subgraph(self, name: str) -> Iterator[str]:
        self.blobs = self.blobs.new_child()
        with self.builder.scope(name) as scope:
            self._starts[scope] = len(self.builder.nodes)
            yield scope
        self.blobs = self.blobs.parents

    def _carried(self, op: Caffe2Op) -> list[str]:
        """The blobs that its subnets write, and whose values matter outside one pass through them."""
        within = _reads([each for net in op.subnets().values() for each in net])
        inherited = {name for net in op.subnets().values() for name in first_readers(net, self.blobs)}
        wanted = {*op.outputs, *self._outputs, *inherited}
        if names := [name for name in written_within(op) if name in wanted or self._reads[name] > within[name]]:
            return names
        raise Unsupported("nothing reads what it writes")

    def _condition(self, op: Caffe2Op) -> str:
        if (value := self.blobs.get(op.inputs[0])) is None:
            raise unwritten(self.builder.title, op.inputs[0])
        if self.builder.dtype(value) != np.bool_ and self.builder.sizes(value) is not None:
            problem = f"{self.builder.title} needs {op.inputs[0]!r} to be a bool."
            raise MissingShape("", f"{problem} Pass an example of it as inputs=.")
        if self.builder.sizes(value) == ():
            return self.builder.tensor(value)
        with self.builder.operator(op.inputs[0], "Reshape", {}):
            return self.builder.apply("Reshape", value, integers([])).name

    def _results(self, names: list[str], scope: str) -> list[str]:
        """These blobs as a subgraph's results, which ONNX wants computed inside it. A blob never written is empty."""
        builder = self.builder
        tensors = [builder.tensor(self.blobs.get(name) or Value(f"{name}.unset", _EMPTY)) for name in names]
        inside = {name for node in builder.nodes[self._starts[scope] :] for name in node.outputs}
        for index, name in enumerate(names):
            if tensors[index] not in inside:
                with builder.operator(f"{scope}/{name}", "Copy", {}):
                    tensors[index] = builder.add("Identity", tensors[index])
        return tensors


def _reads(ops: Sequence[Caffe2Op]) -> Counter[str]:
    """An If or While lists the inputs of its subnets, but itself reads only its condition."""
    return Counter(name for op in walk(ops) for name in (op.inputs[:1] if op.kind in CONTROL else op.inputs))


def _common(one: Shape | None, other: Shape | None) -> Shape | None:
    if one is None or other is None or len(one) != len(other):
        return None
    return tuple(a if a == b else None for a, b in zip(one, other, strict=True))


def _option(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray) else value
