"""The number type that a network declares, and what its rounding does.

How much rounding costs depends on the weights and the data: a BatchNorm with a tiny variance magnifies it a
hundredfold. So it is measured. Every value is moved by one step of its own grid, and the change in the result shows
what a rounding error, which is 1/√12 of a step on average, would do.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from foldviz.drift.skeleton import FUSED
from foldviz.folding.linear import LINEAR_OPS
from foldviz.graph import Array, Attributes, Editor, Graph, Node, Tensor
from foldviz.graph.channel_maps import ARITHMETIC
from foldviz.graph.tensor import is_float
from foldviz.runtime.feeds import Feeds
from foldviz.runtime.halves import HALVES, widened


class NumberType(NamedTuple):
    name: str
    floor: float  # a block whose own error is below this is never suspect
    ruin: float  # an output error above this is a collapse, whatever its cause

    @property
    def is_coarse(self) -> bool:
        """Whether its rounding can cost accuracy."""
        return self.floor > FLOAT32.floor


INT8, FLOAT32 = NumberType("int8", 2e-3, 0.25), NumberType("float32", 3e-6, 0.01)
FAINT = 30  # times the number type's floor: an error below this may well be rounding that has added up
TYPES = {  # the coarsest first
    "int8": INT8,
    "bfloat16": NumberType("bfloat16", 8e-3, 0.15),
    "float16": NumberType("float16", 1e-3, 0.05),
    "float32": FLOAT32,
    "float64": NumberType("float64", 1e-14, 1e-6),
}
# Runtimes approximate these to within a step of 1, however small the result.
SATURATING, SATURATED_STEP = frozenset(("Sigmoid", "Tanh", "Erf", "Softplus", "HardSigmoid")), 2**-23
STEPS_PER_ERROR = math.sqrt(12)
WEIGHTED = frozenset((*LINEAR_OPS, *FUSED, *ARITHMETIC, "BatchNormalization", "PRelu"))
_INTEGER_OPS = ("QLinear", "QGemm", "QAttention", "DynamicQuantize", "MatMulInteger", "ConvInteger", "MatMulNBits")


def number_type(*networks: Graph) -> NumberType:
    """The coarsest type that any of them declares."""
    declared = set().union(*map(_declared, networks))
    return next((kind for name, kind in TYPES.items() if name in declared), FLOAT32)


def computes_in_integers(node: Node) -> bool:
    """Whether it rounds inside itself, where no quantiser shows by how much."""
    return node.op.startswith(_INTEGER_OPS) and node.op != "DynamicQuantizeLinear"


def _declared(network: Graph) -> set[str]:
    casts = {node.attrs.get("to") for node in network.nodes if node.op == "Cast"}
    types = {port.dtype for port in network.inputs} | {
        tensor.dtype for tensor in network.weights.values() if tensor.size > 1
    }
    names = {dtype.name for dtype in types if dtype is not None} | {
        name for code, name in HALVES.items() if code in casts
    }
    names |= {"float32"} if onnx.TensorProto.FLOAT in casts else set()
    quantised = any(node.op == "DequantizeLinear" or computes_in_integers(node) for node in network.nodes)
    return names - {"int8"} | ({"int8"} if quantised else set())


def truly_rounded(network: Graph) -> Graph:
    """The network with every 16-bit result rounded. On a CPU, ONNX Runtime would carry float32 from node to node."""
    return network if _declared(network).isdisjoint(HALVES.values()) else widened(network)


def shaken_feeds(feeds: Mapping[str, Array], seed: int = 0) -> dict[str, Array]:
    """Every float moved one step up or down."""
    generator = np.random.default_rng(seed)
    return {
        name: _moved(array, _spacing(array), generator) if is_float(getattr(array, "dtype", None)) else array
        for name, array in feeds.items()
    }


def shaken(network: Graph, constant: Callable[[str], Tensor | None] | None = None, seed: int = 0) -> Graph:
    """The network with its weights, and what its quantisers give, moved by one step of their grids."""
    generator, constant = np.random.default_rng(seed), constant or Editor(network).constant
    weights, nodes = dict(network.weights), []
    overridable = {port.name for port in network.overridable}
    for node in network.nodes:
        moved = {}
        for name in node.inputs if node.op in WEIGHTED else ():
            if name not in overridable and (value := constant(name)) and is_float(value.dtype):
                moved[name] = f"{name} (shaken)"
                values = value.array()
                weights[moved[name]] = Tensor(_moved(values, _grid(network, constant, name, values), generator))
        nodes.append(node.replaced(inputs=tuple(moved.get(name, name) for name in node.inputs)))
        if node.op == "DequantizeLinear" and not constant(node.inputs[0]):
            result, step = node.outputs[0], node.inputs[1]
            exact, unit, noise = (f"{result} ({part})" for part in ("exact", "unit noise", "noise"))
            if (scale := constant(step)) and scale.size > 1:
                weights[step := f"{result} (step)"] = Tensor(np.abs(scale.array()).max())
            attrs = Attributes().updated(low=-math.sqrt(3), high=math.sqrt(3), seed=float(generator.integers(2**20)))
            nodes[-1:] = [
                node.replaced(outputs=(exact,)),
                Node(unit, "RandomUniformLike", (exact,), (unit,), attrs, scope=node.scope),
                Node(noise, "Mul", (unit, step), (noise,), scope=node.scope),
                Node(f"{result} (shaken)", "Add", (exact, noise), (result,), scope=node.scope),
            ]
    return network.derive(nodes=tuple(nodes), weights=weights)


def on_integer_grid(network: Graph, feeds: Sequence[Feeds], bits: int) -> tuple[Graph, list[Feeds]]:
    """A float network and its inputs, with each matrix and input moved by one step of a grid that spans it."""
    generator = np.random.default_rng(0)

    def moved(values: Array, bits: int) -> Array:
        spanned = is_float(getattr(values, "dtype", None)) and values.ndim > 1
        return _moved(values, np.abs(values).max(initial=0) / 2 ** (bits - 1), generator) if spanned else values

    weights = {name: Tensor(moved(tensor.array(), bits)) for name, tensor in network.weights.items()}
    return network.derive(weights=weights), [{name: moved(x, 8) for name, x in batch.items()} for batch in feeds]


def unrounded(network: Graph, constant: Callable[[str], Tensor | None]) -> Graph:
    """The network with quantisers of activations that still clip, but no longer round."""
    weights, nodes = dict(network.weights), []
    for node in network.nodes:
        source = network.producers.get(node.operand(0)) if node.op == "DequantizeLinear" else None
        scale, zero = (constant(node.operand(slot)) for slot in (1, 2)) if source else (None, None)
        if source and source.op == "DynamicQuantizeLinear":
            node = Node(node.name, "Identity", source.inputs, node.outputs, scope=node.scope)
        elif source and source.op == "QuantizeLinear" and scale and scale.size == 1 and not constant(node.inputs[0]):
            origin = zero.array() if zero else np.uint8(0)
            if origin.dtype.kind in "iu":
                limits, floored = np.iinfo(origin.dtype), f"{node.outputs[0]} (floored)"
                low, high = (f"{node.outputs[0]} ({end})" for end in ("low", "high"))
                for name, level in ((low, limits.min), (high, limits.max)):
                    weights[name] = Tensor(np.asarray((level - origin.item()) * scale.exact().item()), scale.dtype)
                nodes.append(Node(floored, "Max", (source.inputs[0], low), (floored,), scope=node.scope))
                node = Node(node.name, "Min", (floored, high), node.outputs, scope=node.scope)
        nodes.append(node)
    return network.derive(nodes=tuple(nodes), weights=weights)


def _grid(network: Graph, constant: Callable[[str], Tensor | None], tensor: str, values: Array) -> Array:
    """The distance between neighbouring values of a weight, in the coarsest form that it passes through."""
    step = _spacing(values)
    while node := network.producers.get(tensor):
        if node.op == "DequantizeLinear" and (scale := constant(node.inputs[1])):
            steps, axis = np.abs(scale.exact()), node.attrs.get("axis", 1) % max(values.ndim, 1)
            if steps.ndim == 1 and values.shape[axis : axis + 1] == steps.shape:
                # A filter of zeros is exact, and quantisers give it an arbitrary scale, such as 1.
                live = values.any(tuple({*range(values.ndim)} - {axis})) if values.ndim > 1 else True
                return np.asarray(steps * live).reshape(-1, *[1] * (values.ndim - 1 - axis))
            return np.asarray(steps.max())
        tensor = node.operand(0)
        if node.op == "Cast" and (source := constant(tensor)) and is_float(source.dtype):
            step = np.maximum(step, _spacing(values.astype(source.dtype)))
    return step


def _spacing(values: Array) -> Array:
    with np.errstate(all="ignore"):
        step = np.asarray(np.abs(np.spacing(values)))
    # In a wide type a zero is exact, and its neighbours are subnormal numbers, on which processors are very slow.
    step[~np.isfinite(step) | ((values == 0) & (values.itemsize > 2))] = 0
    return step


def _moved(values: Array, step: Any, generator: np.random.Generator) -> Array:
    signs = np.unpackbits(np.frombuffer(generator.bytes(values.size // 8 + 1), np.uint8), count=values.size)
    with np.errstate(over="ignore"):
        moved = np.asarray(values + step * (signs.view(np.int8).reshape(values.shape) * 2 - 1), values.dtype)
    np.copyto(moved, values, where=np.isinf(moved))  # a mask may hold the largest number
    return moved
