"""Finding the scales and shifts that can fold: a BatchNorm, or a run of Mul, Div, Add and Sub by constants."""

import math
from typing import Any

import numpy as np
from msgspec import Struct

from foldviz.folding.affine.linear import Linear
from foldviz.folding.step_draft import StepDraft
from foldviz.folding.steps import Blocked
from foldviz.graph import Array, Editor, Node, Shape, Tensor
from foldviz.graph.affine import MAX_ELEMENTS, Affine
from foldviz.graph.channel_maps import ARITHMETIC, arithmetic_map, epsilon_of, is_training
from foldviz.graph.tensor import is_float

_KEEP_CHANNELS = ("BatchNormalization", "Relu", "MaxPool", "AveragePool", "GlobalAveragePool", "Identity")
PARAMETERS = ("gamma", "beta", "mean", "variance")
LONGEST_CHAIN = 16  # a longer one takes several steps
NORMS = ("LayerNormalization", "RMSNormalization", "GroupNormalization", "InstanceNormalization")
SPELT_OPS = frozenset(("Neg", "Cast", "CastLike", "Add", "Sum"))
OPEN_RANK = 24  # stands for a rank that is not known, so that the last axis has a number that no other axis has


class Map(Struct, frozen=True):
    """Nodes that together compute `affine` of the tensor `source`."""

    nodes: tuple[Node, ...]
    source: str
    affine: Affine
    numbers: dict[str, Array] = {}
    links: tuple[Affine, ...] = ()  # for a chain: the map of each node

    @property
    def result(self) -> str:
        return self.nodes[-1].outputs[0]

    @property
    def is_batchnorm(self) -> bool:
        return bool(self.numbers)

    @property
    def what(self) -> str:
        if self.is_batchnorm or len({node.label for node in self.nodes}) == 1:
            return ""
        return "Scale" if self.affine.scales else "Bias"


def batchnorm_map(draft: StepDraft, node: Node) -> Map:
    if is_training(node):
        reason = f"{node.title} is in training mode: it uses each batch's own statistics, which no weight can hold."
        raise Blocked("training-mode", node, reason)
    numbers = {}
    for role, name in zip(PARAMETERS, node.inputs[1:], strict=True):
        if not is_float((tensor := draft.require_constant(node, name, role)).dtype):
            raise Blocked("not-finite", node, f"The parameters of {node.title} are no floating-point numbers.")
        numbers[role] = tensor.exact()
    gamma, beta, mean, variance = numbers.values()
    if not (gamma.shape == beta.shape == mean.shape == variance.shape and gamma.ndim and gamma.size):
        raise Blocked("wrong-axis", node, f"The parameters of {node.title} are not one per channel.")
    epsilon = epsilon_of(node)
    affine = Affine.batchnorm(gamma, beta, mean, variance, epsilon)
    if not math.isfinite(np.vdot(affine.shift, np.sqrt(variance))):  # any NaN or infinity spreads to the sum
        raise Blocked("not-finite", node, _bad_number(node, numbers))
    return Map((node,), node.inputs[0], affine, {**numbers, "epsilon": np.array(epsilon)})


def norm_map(draft: StepDraft, node: Node) -> Map:
    """The gamma and beta with which a fused norm ends, as a map of its result without them."""
    gamma = draft.require_constant(node, node.inputs[1], "gamma")
    beta = draft.require_constant(node, node.inputs[2], "beta") if node.operand(2) else Tensor(np.zeros(gamma.shape))
    if any(map(draft.editor.is_quantised, node.inputs[1:])):
        raise Blocked("quantised", node, f"{node.title} has quantised parameters.")
    shape = shape_of(draft.editor, node.inputs[0])
    axis = 1 if node.op in NORMS[2:] else (OPEN_RANK if shape is None else len(shape)) - 1
    # Up to opset 20, a GroupNormalization has one gamma per group.
    per_group = node.op == "GroupNormalization" and draft.editor.original.opset < 21
    if per_group or len(gamma.shape) != 1 or gamma.size < 2 or beta.shape != gamma.shape or axis < 0:
        raise Blocked("wrong-axis", node, f"The parameters of {node.title} are not one per channel.")
    affine = Affine(*(tensor.exact().reshape(*[1] * axis, -1) for tensor in (gamma, beta)))
    if not _all_finite(affine.scale + affine.shift):
        raise Blocked("not-finite", node, f"The parameters of {node.title} hold NaN or infinity.")
    return Map((node,), node.outputs[0], affine)


def _all_finite(values: Array) -> bool:
    return bool(np.count_nonzero(np.isfinite(values)) == values.size)  # on short arrays, `all` takes twice as long


def _bad_number(node: Node, numbers: dict[str, Array]) -> str:
    problems = {f"NaN or infinity in its {role}": ~np.isfinite(values) for role, values in numbers.items()}
    for problem, where in (problems | {"a negative variance": numbers["variance"] < 0}).items():
        if where.any():
            return f"{node.title} has {problem}, first at channel {where.argmax()}."
    return f"{node.title} has no finite scale: a variance plus epsilon is not above 0."


def constant_map(editor: Editor, node: Node) -> Map | None:
    """None unless the node applies a constant to one tensor and leaves that tensor's shape as it is."""
    if not node.is_op(*ARITHMETIC) or node.fused_into or "axis" in node.attrs:  # up to opset 6, `axis` moved operands
        return None
    left, right = node.inputs
    on_left = editor.is_constant(left)
    if on_left == editor.is_constant(right) or (on_left and node.op == "Div"):
        return None
    name, source = (left, right) if on_left else (right, left)
    constant = None if editor.is_quantised(name) else editor.constant(name)
    if constant is None or not is_float(constant.dtype) or not 0 < constant.size <= MAX_ELEMENTS:
        return None
    values = constant.exact()
    if values.ndim:
        shape = shape_of(editor, source)
        if shape is None and values.ndim == 1 and (width := _last_size(editor, source)):
            shape = (*[None] * (OPEN_RANK - 1), width)
        if shape is None or values.ndim > len(shape):
            return None
        values = values.reshape((1,) * (len(shape) - values.ndim) + values.shape)
        if any(size not in (1, own) for size, own in zip(values.shape, shape, strict=True)):
            return None
    affine = arithmetic_map(node.op, values, on_left)
    # An infinite constant is a mask, not a parameter.
    return Map((node,), source, affine) if _all_finite(affine.scale + affine.shift) else None


def spelt_map(editor: Editor, node: Node) -> Map | None:
    """A map with no constant: Neg, a tensor added to itself, or a Cast to the type that it has."""
    if node.op not in SPELT_OPS or node.domain or node.fused_into or editor.is_constant(source := node.inputs[0]):
        return None
    if node.op in ("Add", "Sum") and set(node.inputs) != {source}:
        return None
    types = editor.original.shapes.dtype
    if not is_float(types(source)) or types(source) != types(node.outputs[0]):
        return None
    return Map((node,), source, Affine(-1 if node.op == "Neg" else 1 if "Cast" in node.op else len(node.inputs)))


def chain(editor: Editor, head: Map) -> Map:
    """`head` with the constant maps that follow it along the same axis, such as a Scale's Mul and Add."""
    while len(head.nodes) < LONGEST_CHAIN and (reader := editor.sole_reader(head.result)):
        link = constant_map(editor, reader) if reader.scope == head.nodes[0].scope else None
        if link is None or (head.affine.axes and link.affine.axes and head.affine.axes != link.affine.axes):
            break
        links = (*(head.links or [head.affine]), link.affine)
        head = Map((*head.nodes, reader), head.source, head.affine.then(link.affine), links=links)
    return head


def parameter_type(editor: Editor, subject: Map) -> np.dtype[Any]:
    constants = filter(None, map(editor.constant, subject.nodes[0].inputs))
    return next((tensor.dtype for tensor in constants), None) or np.dtype(editor.original.shapes.dtype(subject.source))


def _last_size(editor: Editor, tensor: str, depth: int = 6) -> int | None:
    """The size of the last axis of a tensor of unknown rank, as the MatMul or LayerNorm ahead of it sets it."""
    if not depth or not (node := editor.producers.get(tensor)):
        return None
    if node.is_op("MatMul", "LayerNormalization", "RMSNormalization"):
        weight = editor.constant(node.inputs[1])
        return weight.shape[-1] if weight and len(weight.shape) > (node.op == "MatMul") else None
    elementwise = node.is_op(*ARITHMETIC, "Identity", "Relu", "Gelu", "Tanh", "Sigmoid")
    sizes = (_last_size(editor, name, depth - 1) for name in node.inputs if elementwise)
    return next((size for size in sizes if size and size > 1), None)


def shape_of(editor: Editor, tensor: str, depth: int = 6) -> Shape | None:
    """The inferred shape. Where inference lost track, the layers just ahead still tell the rank and the channels."""
    shape, producer = editor.shape(tensor), editor.producers.get(tensor)
    if (shape is not None and (len(shape) < 2 or isinstance(shape[1], int))) or not producer or not depth:
        return shape
    return editor.memoised(("shape", tensor, depth), lambda: _shape_after(editor, producer, shape, depth))


def _shape_after(editor: Editor, producer: Node, shape: Shape | None, depth: int) -> Shape | None:
    if producer.is_op("Conv", "ConvTranspose", "Gemm"):
        weight = editor.constant(producer.inputs[1])
        if weight and (layer := Linear.of(producer, weight.shape)):
            return (shape[0] if shape else None, layer.kernel.outputs, *(shape or [None] * len(weight.shape))[2:])
    elif shape and producer.is_op("BatchNormalization") and (gamma := editor.constant(producer.inputs[1])):
        return (shape[0], *gamma.shape[:1], *shape[2:]) if gamma.shape else shape
    elif producer.is_op(*_KEEP_CHANNELS, *ARITHMETIC):
        names = producer.inputs if producer.op in ARITHMETIC else producer.inputs[:1]
        known = [found for name in names if (found := shape_of(editor, name, depth - 1)) is not None]
        widest = max(known, key=len) if len(known) == len(names) else ()
        if len(widest) > 1 and isinstance(widest[1], int) and widest[1] > 1:
            return (shape[0] if shape else None, widest[1], *(shape or [None] * len(widest))[2:])
    return shape
