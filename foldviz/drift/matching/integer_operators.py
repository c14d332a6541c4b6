"""Operators that compute in integers, spelt out as ONNX defines them: dequantise, compute in floats, quantise.

In that form, their layers match the original's one by one. Each keeps its name and type for the user.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from foldviz.drift.matching.opsets import at_opset
from foldviz.errors import FoldvizError
from foldviz.folding.affine.quantised import PER_AXIS_OPSET
from foldviz.graph import Draft, Editor, Graph, Layer, Node

Grid = tuple[str, ...]  # the names of a scale and a zero point
_LAYERS = {"QLinearConv": "Conv", "QLinearMatMul": "MatMul", "QGemm": "Gemm"}
_DYNAMIC_LAYERS = {"ConvInteger": "Conv", "MatMulInteger": "MatMul"}
_POINTWISE = ("Add", "Mul", "Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
_MOVES = ("MaxPool", "Resize", "Split", "Slice", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze")


def spelt_out(network: Graph) -> Graph:
    """The network itself if it has no such operator. One that is not known here stays as it is."""
    if not any(node.op.startswith("QLinear") or node.op in (*_LAYERS, *_DYNAMIC_LAYERS) for node in network.nodes):
        return network
    if network.opset < PER_AXIS_OPSET:
        with suppress(FoldvizError):
            network = at_opset(network, PER_AXIS_OPSET).derive(source=network.source)
    return _Speller(network).network() if network.opset >= PER_AXIS_OPSET else network


def _only_moves(node: Node) -> bool:
    """Not a Resize that interpolates, nor a MaxPool that gives indices too."""
    return node.attrs.get("mode", "nearest") == "nearest" and (node.op == "Split" or len(node.outputs) == 1)


class _Speller:
    def __init__(self, source: Graph) -> None:
        self.source, self.editor = source, Editor(source)
        self.draft = Draft(self.editor)
        self.grids: dict[str, Grid] = {}  # of the tensors that hold quantised activations

    def network(self) -> Graph:
        for node in self.source.nodes:
            self._spell(node)
        return self.draft.graph().piece()

    def _spell(self, node: Node) -> None:
        inputs, op = node.inputs, node.op.removeprefix("QLinear")
        if node.op == "QuantizeLinear" and (scale := self.editor.constant(inputs[1])) and scale.size == 1:
            self.grids[node.outputs[0]] = inputs[1:]
        elif node.op in _LAYERS:
            self._layer(node)
        elif node.op in _DYNAMIC_LAYERS:
            self._dynamic_layer(node)
        elif node.op == "QLinearConcat":
            operands = [self._dequantised(node, *inputs[slot : slot + 3]) for slot in range(2, len(inputs), 3)]
            self._compute(node, op, operands, inputs[:2])
        elif op in _POINTWISE and op != node.op and not node.attrs.get("channels_last"):
            slots = (0, 3) if op in ("Add", "Mul") else (0,)
            operands = [self._dequantised(node, *inputs[slot : slot + 3]) for slot in slots]
            # Before opset 13, a softmax ran over all the axes from its own on.
            flattens = op == "Softmax" and node.attrs.get("opset", 13) < 13 and node.attrs.get("axis", -1) != -1
            if not flattens or len(self.source.shapes.shape(inputs[0]) or "??") == 2:
                self._compute(node, op, operands, inputs[3 * len(slots) :], channels_last=None, opset=None)
        elif node.is_op(*_MOVES) and (grid := self.grids.get(inputs[0])) and _only_moves(node):
            self._compute(node, op, [self._dequantised(node, inputs[0], *grid), *inputs[1:]], grid)

    def _layer(self, node: Node) -> None:
        op, inputs = _LAYERS[node.op], node.inputs
        bias, grid = (node.operand(6), inputs[7:9]) if op == "Gemm" else (node.operand(8), inputs[6:8])
        scales = [self.editor.constant(inputs[slot]) for slot in (1, 4)]
        if scales[0] is None or scales[1] is None or scales[0].size != 1:
            return
        axis = 0 if op == "Conv" or node.attrs.get("transB") else -1
        operands = [self._dequantised(node, *inputs[:3]), self._dequantised(node, *inputs[3:6], axis=axis)]
        if bias:
            step = scales[0].exact().item() * scales[1].exact() * node.attrs.get("alpha", 1.0)
            name = self.draft.new_weight(f"{bias}/scale", step.astype(np.float32))
            operands.append(self._dequantised(node, bias, name, axis=-1))
        self._compute(node, op, operands, grid)

    def _dynamic_layer(self, node: Node) -> None:
        """The integer product is cast, and then multiplied by the product of both operands' scales."""
        readers, producers = self.source.readers, self.source.producers
        chain = [node]
        for op in ("Cast", "Mul"):
            following = readers.get(chain[-1].outputs[0], [])
            if [each.op for each in following] != [op] or chain[-1].outputs[0] in self.editor.exposed:
                return
            chain += following
        product = next((producers.get(name) for name in chain[2].inputs if name != chain[1].outputs[0]), None)
        if not (product and product.op == "Mul"):
            return
        # The data's scale is computed, or for the rows of a quantised table, stored and listed first.
        own, weights = sorted(product.inputs, key=self.editor.is_constant)
        op, stored, scale = _DYNAMIC_LAYERS[node.op], self.editor.constant(own), self.editor.constant(weights)
        quantiser = producers.get(own)
        computed = quantiser and quantiser.outputs == (node.inputs[0], own, node.operand(2))
        if not (stored.size == 1 if stored else computed):
            return
        if scale is None or len(scale.shape) > 1 or (op == "Conv" and scale.size > 1):
            return
        for each in chain[1:]:
            self.draft.remove(each)
        operands = [
            self._dequantised(node, node.inputs[0], own, node.operand(2)),
            self._dequantised(node, node.inputs[1], weights, node.operand(3), axis=-1),
        ]
        self._compute(node.replaced(outputs=chain[2].outputs), op, operands, ())

    def _compute(self, node: Node, op: str, operands: Sequence[str], grid: Grid, **attrs: Any) -> None:
        """Add the float operator, and with a grid, the quantisers that give the node's own results."""
        results = tuple(self.draft.new_name(f"{name}/float") for name in node.outputs) if any(grid) else node.outputs
        node = _as_layer(node)
        fields = {"inputs": tuple(operands), "outputs": results, "attrs": node.attrs.updated(**attrs)}
        self.draft.put(node.replaced(op=op, domain="", **fields))
        for result, name in zip(results, node.outputs, strict=True) if any(grid) else ():
            self.draft.insert_after(node, self.draft.new_node(node, "QuantizeLinear", result, *grid, output=name))
            self.grids[name] = grid

    def _dequantised(self, reader: Node, tensor: str, *grid: str, axis: int | None = None) -> str:
        node = self.draft.new_node(_as_layer(reader), "DequantizeLinear", tensor, *grid, axis=axis)
        return self.draft.insert_before(reader, node).outputs[0]


def _as_layer(node: Node) -> Node:
    return node.replaced(layer=node.layer or Layer(node.name, node.op))
