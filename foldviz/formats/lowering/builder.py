"""`LayoutBuilder`: a graph builder that also takes channels-last values and named constants.

ONNX convolves channels-first only. A channels-last value therefore stays transposed for as long as its readers can take
it so, and a Transpose stands only where the layout really changes.
"""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike

from foldviz.errors import BadGraph
from foldviz.formats.lowering.errors import MALFORMED, Unsupported
from foldviz.formats.lowering.values import Value, rearranged
from foldviz.graph import Array, Builder, Graph, Shape, Source, Tensor
from foldviz.graph.schema import require_valid
from foldviz.text import shape_text

LAYOUT_NOTE = (
    "Channels-last layers run channels-first here, between boxes named 'to NCHW' and 'to NHWC'. "
    "Inputs and outputs keep their layout; a tensor whose name ends in ':NCHW' has the other one."
)


class LayoutBuilder(Builder):
    """A builder that takes `Value`s, and keeps track of their layout."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.notes: list[str] = []
        self._made: ChainMap[tuple[Value, bool], str] = ChainMap()  # weights and Transposes, each made once

    @property
    def title(self) -> str:
        """The operator that is being lowered."""
        return f"{self._layer.kind} '{self._layer.name}'" if self._layer else self.name

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    @contextmanager
    def operator(self, name: str, kind: str, options: Mapping[str, Any], group: tuple[str, ...] = ()) -> Iterator[None]:
        """Like `layer`, but a repeated name gets the kind appended, and a malformed option becomes `BadGraph`."""
        name = f"{name}/{kind}" if name in self._layer_names.taken else name
        count = len(self.nodes)
        with self.layer(name.removeprefix("/"), kind, options, group) as layer:
            try:
                yield
            except MALFORMED as error:
                problem = f"{self.title} has operands or options that do not fit together ({error})."
                raise BadGraph(f"{problem} Check the file, or export the model again.") from error
        if len(self.nodes) == count:  # it only made a constant
            self._layer_names.taken.discard(layer.name)

    @contextmanager
    def scope(self, name: str) -> Iterator[str]:
        self._made = self._made.new_child()  # a Transpose inside a subgraph is of no use outside it
        with super().scope(name) as scope:
            yield scope
        self._made = self._made.parents

    def tensor(self, value: Value, moved: bool = False) -> str:
        """The value's tensor in the source's layout or, if `moved`, with its last axis moved to the front."""
        if value.constant is None and moved == value.moved:
            return value.name
        if moved and self.rank(value) < 3:
            return self.tensor(value)
        if (value, moved) in self._made:
            return self._made[value, moved]
        if (constant := value.constant) is not None:
            constant = rearranged(constant, np.moveaxis(constant.stored, -1, 1)) if moved else constant
            name = self._made.maps[-1][value, moved] = self.weight(value.name, constant)
            return name
        self.note(LAYOUT_NOTE)
        last = self.rank(value) - 1
        order = [0, last, *range(1, last)] if moved else [0, *range(2, last + 1), 1]
        with self.layer("to NCHW" if moved else "to NHWC", "Transpose", group=self._group):
            name = self._made[value, moved] = self.add("Transpose", value.name, perm=order)
        return name

    def sizes(self, value: Value) -> Shape | None:
        """The value's shape in the source's layout."""
        shape = self.shape(value.name) if value.constant is None else value.constant.shape
        return (shape[0], *shape[2:], shape[1]) if shape and value.moved else shape

    def rank(self, value: Value) -> int:
        if (shape := self.sizes(value)) is None:
            raise Unsupported("the number of its input's axes is not known")
        return len(shape)

    def require_shape(self, weight: Value, wanted: Sequence[int | None]) -> None:
        """ONNX's own inference lets weights for the wrong number of channels pass."""
        if (shape := self.sizes(weight)) is None:
            return
        differ = (a and isinstance(b, int) and a != b for a, b in zip(wanted, shape, strict=True))
        if len(shape) != len(wanted) or any(differ):
            raise BadGraph(
                f"{self.title} needs {weight.name!r} to be {shape_text(wanted)}, but it is {shape_text(shape)}. "
                "Check the input's shape, and that the weights belong to this definition."
            )

    def dtype(self, value: Value) -> np.dtype[Any]:
        found = self.port(value.name).dtype if value.constant is None else value.constant.dtype
        return np.dtype(np.float32) if found is None else found

    def scalar(self, number: float, like: Value) -> Value:
        name = self._layer.name if self._layer else like.name
        return Value(f"{name}.constant", Tensor(np.array(number).astype(self.dtype(like))))

    def apply(self, op: str, *operands: Value | str | Array, moved: bool = False, **attrs: Any) -> Value:
        """Add an operator whose values are all in the source's layout, or all moved."""
        inputs = [self.tensor(x, moved) if isinstance(x, Value) else x for x in operands]
        first = operands[0]
        return Value(self.add(op, *inputs, **attrs), moved=moved and isinstance(first, Value) and self.rank(first) > 2)

    def elementwise(self, op: str, *values: Value, **attrs: Any) -> Value:
        """Add an operator that broadcasts as NumPy does. It keeps a moved layout if all its operands can follow."""
        ranks = [None if (shape := self.sizes(value)) is None else len(shape) for value in values]
        rank = max((own or 0 for value, own in zip(values, ranks, strict=True) if value.moved), default=0)
        pairs = list(zip(values, ranks, strict=True))
        if not rank or not all(own in (0, rank) or (own and own < rank and value.constant) for value, own in pairs):
            return self.apply(op, *values, **attrs)
        widened = [v.reshaped((1,) * (rank - own) + v.constant.shape) if own and v.constant else v for v, own in pairs]
        return Value(self.add(op, *(self.tensor(value, True) for value in widened), **attrs), moved=True)

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        return self.elementwise("Cast", x, to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def as_type(self, x: Value, dtype: DTypeLike) -> Value:
        """`cast`, unless the value has this type already."""
        return x if self.dtype(x) == dtype else self.cast(x, dtype)

    def reshaped(self, value: Value, shape: Sequence[int]) -> Value:
        return value.reshaped(shape) if value.constant else self.apply("Reshape", value, np.array(shape, np.int64))

    def aligned(self, value: Value, axis: int, rank: int) -> Value:
        """The value with axes of size 1 appended, so that broadcasting puts its first one at `axis` of `rank`."""
        own = self.rank(value)
        extra = rank - range(rank)[axis] - own
        if extra <= 0 or not own:
            return value
        if value.constant:
            return value.reshaped(value.constant.shape + (1,) * extra)
        return self.apply("Unsqueeze", value, np.arange(own, own + extra))

    def axis(self, value: Value, axis: int) -> int:
        """Where an axis of the source lies in the value's tensor."""
        if not value.moved:
            return axis
        return (0, *range(2, self.rank(value)), 1)[axis]

    def transposed(self, x: Value, order: Sequence[int]) -> Value:
        if x.constant:
            return Value(x.name, rearranged(x.constant, x.constant.stored.transpose(order)))
        return Value(self.add("Transpose", x.name, perm=[self.axis(x, axis) for axis in order]))

    def concat(self, values: Sequence[Value], axis: int) -> Value:
        lead = next((value for value in values if value.moved), values[0])
        return self.apply("Concat", *values, moved=lead.moved, axis=self.axis(lead, axis))

    def split(self, x: Value, axis: int, count: int, sizes: Sequence[int] = ()) -> list[Value]:
        operands: list[str | Array] = [self.tensor(x, x.moved), *([np.array(sizes, np.int64)] if sizes else [])]
        parts = self.node("Split", operands, [""] * count, attrs={"axis": self.axis(x, axis)})
        return [Value(part, moved=x.moved) for part in parts]

    def box(self, kind: str, inputs: Sequence[Value], count: int, reason: str) -> list[Value]:
        """An opaque box with this many results."""
        return [Value(name) for name in self.opaque(kind, [self.tensor(x) for x in inputs], [""] * count, reason)]

    def box_like(self, kind: str, x: str, reason: str) -> str:
        """An opaque box whose result has the shape and type of its input."""
        [result] = self.opaque(kind, [x], [""], reason)
        self.assume(result, self.shape(x), self.dtype(Value(x)))
        return result

    def finish(self, named: Mapping[str, Value], outputs: Mapping[str, Value], source: Source) -> Graph:
        """Build the network, with the source's names on the tensors that hold their values."""
        if not outputs:
            raise BadGraph("the network has no outputs. Export it again for inference.")
        fed = {port.name for port in self._inputs}
        ends: dict[str, str] = {}
        for name, value in outputs.items():
            tensor = self.tensor(value)
            if tensor in ends or tensor in fed or value.constant:
                tensor = self.add("Identity", tensor, name=name)
            ends[tensor] = f"{name}:out" if name in fed else name
        names: dict[str, str] = {}
        for name, value in named.items():
            if value.constant is None and value.name not in fed and name not in fed:
                names[f"{name}:NCHW" if value.moved else name] = value.name
                if value.moved and (value, False) in self._made:
                    names[name] = self._made[value, False]
        renames = {tensor: name for name, tensor in names.items() if name not in outputs} | ends
        network = self.build(list(ends), replace(source, notes=tuple(self.notes)), renames)
        require_valid(network)
        return network
