"""Evaluating the small expressions that stand between stored weights and the layers that use them."""

import math
from collections.abc import Sequence

import numpy as np
import onnx

from foldviz.graph.node import Node
from foldviz.graph.proto import node_proto
from foldviz.graph.tensor import Tensor

QUANTISERS = ("QuantizeLinear", "DequantizeLinear")
RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "Where", "Equal")
EVALUABLE = {
    *QUANTISERS,
    *_ARITHMETIC,
    *("Abs", "Exp", "Neg", "Reciprocal", "Sqrt", "Cast", "Constant", "ConstantOfShape", "Identity", "Shape"),
    *("CastLike", "Clip", "Floor", "ReduceL2", "ReduceMean", "ReduceSum", "Tile"),
    *("Concat", "Expand", "Flatten", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"),
}
MAX_GROWTH = 2**20  # elements that an expression may hold beyond its largest operand


def evaluate(node: Node, operands: Sequence[Tensor | None], opset: int, output: int = 0) -> Tensor | None:
    """One of the node's results, or None if it is too large or is not valid."""
    if node.op == "Identity":
        return operands[0]
    from onnx.reference import ReferenceEvaluator  # slow to import, and most networks never need it

    feeds = {name: tensor.array() for name, tensor in zip(node.inputs, operands, strict=True) if tensor is not None}
    arrays = [feeds[name] for name in node.inputs if name]
    try:
        if _result_size(node, arrays) > MAX_GROWTH + max((array.size for array in arrays), default=0):
            return None
        # The reference has the quantisers from opset 19 on only; their meaning has not changed.
        version = onnx.helper.make_opsetid("", max(opset, 19) if node.op in QUANTISERS else opset)
        # Given a bare node, the reference would use the operator's newest meaning, so it gets a model.
        fed, results = ([onnx.ValueInfoProto(name=name) for name in names] for names in (feeds, node.outputs))
        graph = onnx.helper.make_graph([node_proto(node)], "", fed, results)
        model = onnx.helper.make_model(graph, opset_imports=[version])
        with np.errstate(all="ignore"):
            result = list(ReferenceEvaluator(model).run(None, feeds))[output]
        return Tensor(np.asarray(result))
    except Exception:  # the reference reports invalid operands with any type of error
        return None


def _result_size(node: Node, arrays: list[np.ndarray]) -> int:
    if node.op in _ARITHMETIC:
        return math.prod(np.broadcast_shapes(*(array.shape for array in arrays)))
    if node.op in ("Expand", "ConstantOfShape"):
        return math.prod(np.broadcast_shapes(*(array.shape for array in arrays[:-1]), arrays[-1].tolist()))
    if node.op == "Tile":
        return int(arrays[0].size * math.prod(arrays[1].tolist()))
    if node.op == "Gather":
        return int(arrays[0].size // arrays[0].shape[node.attrs.get("axis", 0)] * arrays[1].size)
    return sum(array.size for array in arrays)
