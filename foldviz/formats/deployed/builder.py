"""`DeployedBuilder`: a builder whose constants keep their number types, and which can take a layer back."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from foldviz.formats.lowering import LayoutBuilder, Unsupported, Value, floats, integers
from foldviz.graph import Array, Tensor
from foldviz.graph.builder import OPSET
from foldviz.graph.constants import QUANTISERS, evaluate


class Grid(NamedTuple):
    """real = (stored - zero) * scale, with one scale for all, or one for each index of `axis`."""

    scale: Array
    zero: Array  # of the stored type
    axis: int = 0

    def equals(self, other: "Grid") -> bool:
        return np.array_equal(self.scale, other.scale) and np.array_equal(self.zero, other.zero)

    def operands(self) -> tuple[Array, Array]:
        shape = -1 if self.scale.size > 1 else ()
        return floats(self.scale).reshape(shape), np.resize(self.zero, self.scale.size).reshape(shape)


class DeployedBuilder(LayoutBuilder):
    """The graph computes in float32. A float16 weight gets a Cast where it is read, and a quantised one its scale."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.grids: dict[str, Grid] = {}  # by the constant's name, which it keeps when it is rearranged

    def is_narrow(self, value: Value) -> bool:
        return value.constant is not None and (value.name in self.grids or value.constant.dtype == np.float16)

    def tensor(self, value: Value, moved: bool = False) -> str:
        if not self.is_narrow(value):
            return super().tensor(value, moved)
        stored = super().tensor(value, moved and self.rank(value) > 2)
        if grid := self.grids.get(value.name):
            return self.add("DequantizeLinear", stored, *grid.operands(), name=self._inner(value), axis=grid.axis)
        return self.add("Cast", stored, name=self._inner(value), to=onnx.TensorProto.FLOAT)

    def dtype(self, value: Value) -> np.dtype[Any]:
        return np.dtype(np.float32) if self.is_narrow(value) else super().dtype(value)

    def transposed(self, x: Value, order: Sequence[int]) -> Value:
        result = super().transposed(x, order)
        if x.constant and (grid := self.grids.get(x.name)) and grid.scale.size > 1:
            return self.on_grid(result, grid._replace(axis=list(order).index(grid.axis)))
        return result

    def on_grid(self, stored: Value, grid: Grid) -> Value:
        """A constant that stands for real numbers. It gets a name of its own, since others may share its values."""
        name = stored.name
        while name in self.grids:
            name += "'"
        self.grids[name] = grid
        return Value(name, stored.constant)

    def rounded(self, x: Value, grid: Grid) -> Value:
        """An activation as it comes out of a quantised tensor. The builder's opset has only 8-bit quantisers."""
        if grid.zero.itemsize > 1:
            return x
        axis = self.axis(x, grid.axis) if grid.scale.size > 1 else None
        scale, zero = (self.weight(f"{x.name}.{n}", v) for n, v in zip(("scale", "zero"), grid.operands(), strict=True))
        stored = self.add("QuantizeLinear", self.tensor(x, x.moved), scale, zero, axis=axis)
        return Value(self.add("DequantizeLinear", stored, scale, zero, axis=axis), moved=x.moved)

    def values(self, value: Value) -> Array:
        """Of an operand that has to be constant."""
        if value.constant is None:
            raise Unsupported("one of its settings is computed as it runs")
        if grid := self.grids.get(value.name):
            return floats((floats(value.constant.array()) - grid.zero.item()) * grid.scale.item())
        return value.constant.array()

    def numbers(self, value: Value) -> list[Any]:
        return list(self.values(value).ravel().tolist())

    def indices(self, value: Value) -> str | Array:
        """As ONNX wants sizes and indices."""
        return integers(value.constant.array()) if value.constant else self.cast(value, np.dtype(np.int64)).name

    def mark_fused(self, count: int) -> None:
        """Among the nodes after the first `count`, an activation behind a layer is part of that layer already."""
        layer = ""
        for index, node in enumerate(self.nodes[count:], count):
            if layer and node.op not in (*QUANTISERS, "Unsqueeze"):
                self.nodes[index] = node.replaced(fused_into=layer)
            layer = node.name if node.is_op("Conv", "ConvTranspose", "Gemm") else layer

    def take_back(self, count: int) -> None:
        """Drop all nodes but the first `count`."""
        gone = {name for node in self.nodes[count:] for name in node.outputs}
        self._node_names.taken.difference_update(node.name for node in self.nodes[count:])
        del self.nodes[count:]
        self._inferred = min(self._inferred, count)
        for key in [key for key, name in self._made.items() if name in gone]:
            del self._made[key]

    def evaluated(self, count: int, results: Sequence[Value]) -> Sequence[Value]:
        """The results as constants, in place of the nodes after the first `count`, which read only constants."""
        known: dict[str, Tensor] = {}
        for node in self.nodes[count:]:
            operands = [known.get(name) or self.weights.get(name) for name in node.inputs]
            if len(node.outputs) > 1 or not (value := evaluate(node, operands, OPSET)):
                return results
            known[node.outputs[0]] = value
        self.take_back(count)
        return [Value(value.name, known[value.name]) if value.name in known else value for value in results]

    def _inner(self, value: Value) -> str:
        """The layer's own name is kept for the node that computes it."""
        return f"{self._layer.name}/weight" if self._layer else value.name
