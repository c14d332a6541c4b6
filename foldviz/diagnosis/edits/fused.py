"""Fused operators, spelt out in plain ones. A spelling is used only after a run has shown that it computes the same."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from foldviz.diagnosis.edits.form import Form
from foldviz.drift.matching.norms import FUSED_NORMS
from foldviz.graph import Array, Attributes, Graph, Layer, Node
from foldviz.graph.channel_maps import is_training
from foldviz.graph.tensor import is_float

Operand = str | float | Array
_PARAMETERS = {"LeakyRelu": ("alpha",), "HardSigmoid": ("alpha", "beta")}


class Speller:
    """Calling it adds a node in the fused one's place."""

    def __init__(self, form: Form, joint_projection: bool) -> None:
        self.form, self.draft, self.joint_projection = form, form.draft(), joint_projection

    def spell(self, node: Node) -> None:
        given = self.form.value(self.form.operands(node)[0])
        if given is None or not is_float(given.dtype):
            return
        self.node, self.dtype = node.replaced(layer=node.layer or Layer(node.name, node.kind)), given.dtype
        self.made: list[Node] = []
        if (SPELLINGS | NORM_SPELLINGS)[node.op](self, node, *node.inputs):
            last = self.made.pop()
            self.draft.replace(node, *self.made, last.replaced(outputs=node.outputs[:1] + last.outputs[1:]))

    def __call__(self, op: str, *operands: Operand, **attrs: Any) -> str:
        arrays = (x if isinstance(x, str) else np.asarray(x) for x in operands)
        typed = (x if isinstance(x, str) or x.dtype.kind in "ib" else x.astype(self.dtype) for x in arrays)
        self.made.append(self.draft.new_node(self.node, op, *typed, **attrs))
        return self.made[-1].outputs[0]

    def constant(self, tensor: str) -> Array:
        return self.form.required(tensor)


def unfused(form: Form, other: Form | None = None) -> Graph:
    """For comparing with the `other` side, which it follows where it can; or without one, for an older opset."""
    layers = [node for node in other.nodes if node.op in ("MatMul", "Gemm")] if other else []
    speller = Speller(form, sum(other.constant(node.inputs[1]) is not None for node in layers if other) < 3)
    for node in form.nodes:
        if node.op in SPELLINGS or (node.op in NORM_SPELLINGS and not other):
            speller.spell(node)
    return speller.draft.graph()


def _fused_layer(s: Speller, node: Node, *inputs: str) -> str:
    own = {name: value for name, value in node.attrs.items() if not name.startswith("activation")}
    y = s(node.op.removeprefix("Fused"), *inputs[:3], **own)
    y = s("Add", y, inputs[3]) if node.operand(3) else y
    if not (op := node.attrs.get("activation")):
        return y
    given = (node.attrs.get(f"activation_{name}") for name in ("alpha", "beta"))
    values = node.attrs.get("activation_params") or list(given)
    return s(op, y, *values) if op == "Clip" else s(op, y, **dict(zip(_PARAMETERS.get(op, ()), values, strict=False)))


def _fused_matmul(s: Speller, node: Node, *operands: str) -> str:
    def turned(tensor: str, flag: str) -> str:
        axes = list(range(s.constant(tensor).ndim))
        return s("Transpose", tensor, perm=axes[:-2] + axes[:-3:-1]) if node.attrs.get(flag) else tensor

    y = s("MatMul", *map(turned, operands, ("transA", "transB")))
    return y if node.attrs.get("alpha", 1) == 1 else s("Mul", y, node.attrs["alpha"])


def _gelu(s: Speller, node: Node, x: str, bias: str = "") -> str:
    x = s("Add", x, bias) if bias else x
    if node.op == "FastGelu" or node.attrs.get("approximate") == "tanh":
        cubic = s("Add", x, s("Mul", s("Mul", s("Mul", x, x), x), 0.044715))
        gate = s("Tanh", s("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        gate = s("Erf", s("Div", x, math.sqrt(2)))
    return s("Mul", s("Mul", x, s("Add", gate, 1.0)), 0.5)


def _swish(s: Speller, node: Node, x: str) -> str:
    return s("Mul", x, s("Sigmoid", s("Mul", x, node.attrs.get("alpha", 1.702 if node.op == "QuickGelu" else 1.0))))


def _batchnorm(s: Speller, node: Node, x: str, *operands: str) -> str:
    if is_training(node):
        return ""
    gamma, beta, mean, variance = (s.constant(name).astype(float) for name in operands)
    scale, shape = gamma / np.sqrt(variance + node.attrs.get("epsilon", 1e-5)), (-1,) + (1,) * (s.constant(x).ndim - 2)
    return s("Add", s("Mul", x, scale.reshape(shape)), (beta - mean * scale).reshape(shape))


def _norm(s: Speller, node: Node, x: str, scale: str, bias: str = "") -> str:
    rank = s.constant(x).ndim
    axes = list(range(node.attrs.get("axis", -1) % rank - rank, 0))

    def mean(tensor: str) -> str:
        return (
            s("ReduceMean", tensor, axes=axes) if s.form.graph.opset < 18 else s("ReduceMean", tensor, np.array(axes))
        )

    x = s("Sub", x, mean(x)) if node.op == "LayerNormalization" else x
    y = s("Mul", s("Div", x, s("Sqrt", s("Add", mean(s("Mul", x, x)), node.attrs.get("epsilon", 1e-5)))), scale)
    return s("Add", y, bias) if bias else y


def _skip_norm(s: Speller, node: Node, x: str, skip: str, *weights: str) -> str:
    count = 2 if node.op == "SkipLayerNormalization" else 1
    total = s("Add", s("Add", x, weights[count]) if any(weights[count:]) else x, skip)
    if s.form.output in node.outputs[1:]:
        return ""
    if s.form.readers(node.outputs[-1]) and node.outputs[1:]:  # the sum is a result too
        s.made[-1], total = s.made[-1].replaced(outputs=node.outputs[-1:]), node.outputs[-1]
    return s(node.op.removeprefix("Skip"), total, *weights[:count], epsilon=node.attrs.get("epsilon", 1e-12))


def _attend(s: Speller, node: Node, q: str, k: str, v: str, heads: int, shape: tuple[int, ...], mask: str) -> str:
    """With `heads`, the operands are [batch, length, width], and without, [batch, heads, length, size]."""
    if heads:
        split = np.array([0, 0, heads, -1])
        q, k, v = (s("Transpose", s("Reshape", x, split), perm=[0, 2, 1, 3]) for x in (q, k, v))
    scale = node.attrs.get("scale") or (shape[-1] // (heads or 1)) ** -0.5
    scores = s("Mul", s("MatMul", q, s("Transpose", k, perm=[0, 1, 3, 2])), scale)
    if mask:
        scores = s("Where", mask, scores, -math.inf) if s.constant(mask).dtype == bool else s("Add", scores, mask)
    if node.attrs.get("is_causal") or node.attrs.get("unidirectional"):
        scores = s("Add", scores, np.triu(np.full(shape[-2:-1] * 2, -math.inf), 1))
    y = s("MatMul", s("Softmax", scores, axis=-1), v)
    return s("Reshape", s("Transpose", y, perm=[0, 2, 1, 3]), np.array([0, 0, -1])) if heads else y


def _attention(s: Speller, node: Node, x: str, *rest: str) -> str:
    shape = s.constant(x).shape
    if not node.domain:
        heads = node.attrs.get("q_num_heads", 0) if len(shape) == 3 else 0
        return _attend(s, node, x, rest[0], rest[1], heads, shape, node.operand(3))
    weight = s.constant(rest[0])
    bias, width = s.constant(rest[1]) if node.operand(2) else np.zeros(weight.shape[1]), weight.shape[1] // 3
    parts = [(start, start + width) for start in range(0, 3 * width, width)]
    if s.joint_projection:
        joint = s("Add", s("MatMul", x, weight), bias)
        q, k, v = (s("Slice", joint, *np.array([[start], [end], [2]])) for start, end in parts)
    else:
        q, k, v = (s("Add", s("MatMul", x, weight[:, start:end]), bias[start:end]) for start, end in parts)
    return _attend(s, node, q, k, v, node.attrs["num_heads"], (*shape[:2], width), node.operand(5))


def _multi_head(s: Speller, node: Node, *inputs: str) -> str:
    biases = np.array_split(s.constant(inputs[3]), 3) if node.operand(3) else ()
    q, k, v = (s("Add", node.operand(i), biases[i]) if biases else node.operand(i) for i in range(3))
    return _attend(s, node, q, k, v, node.attrs["num_heads"], s.constant(inputs[0]).shape, node.operand(5))


def _integer_lstm(s: Speller, node: Node, x: str, *rest: str) -> str:
    def matrix(levels: str, scale: str, zero: str) -> Array:
        step, origin = (
            s.constant(name).astype(float).reshape(len(s.constant(levels)), 1, -1) for name in (scale, zero)
        )
        return np.asarray((s.constant(levels) - origin) * step).swapaxes(1, 2)

    s("LSTM", x, matrix(rest[0], *rest[7:9]), matrix(rest[1], *rest[9:11]), *rest[2:7])
    s.made[-1] = s.made[-1].replaced(attrs=Attributes(node.attrs.protos), outputs=node.outputs)
    return s.form.output


INTEGER_SPELLINGS = ("DynamicQuantizeLSTM",)  # their weights come out as floats
NORM_SPELLINGS: dict[str, Callable[..., str]] = dict.fromkeys(FUSED_NORMS, _norm)
SPELLINGS: dict[str, Callable[..., str]] = {
    **dict.fromkeys(("FusedConv", "FusedGemm"), _fused_layer),
    **dict.fromkeys(("Gelu", "FastGelu", "BiasGelu"), _gelu),
    **dict.fromkeys(("Swish", "QuickGelu"), _swish),
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), _skip_norm),
    "FusedMatMul": _fused_matmul,
    "HardSwish": lambda s, node, x: s("Mul", x, s("HardSigmoid", x, alpha=1 / 6)),
    "Mish": lambda s, node, x: s("Mul", x, s("Tanh", s("Softplus", x))),
    "BatchNormalization": _batchnorm,
    "Attention": _attention,
    "MultiHeadAttention": _multi_head,
    "DynamicQuantizeLSTM": _integer_lstm,
}
