"""Moving a network's values by one step of their grids, to measure what rounding does.

How much rounding costs depends on the weights and the data: a BatchNorm with a tiny variance magnifies it a
hundredfold. So it is measured. Every value is moved by one step of its own grid, and the change in the result shows
what a rounding error, which is 1/√12 of a step on average, would do.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from foldviz.graph import Array, Draft, Editor, Graph, Node, Tensor
from foldviz.graph.channel_maps import ARITHMETIC
from foldviz.graph.tensor import is_float
from foldviz.runtime.data.feeds import Feeds

_LINEAR = ("Conv", "ConvTranspose", "Gemm", "MatMul", "FusedConv", "FusedGemm", "FusedMatMul")
WEIGHTED = frozenset((*_LINEAR, *ARITHMETIC, "BatchNormalization", "PRelu"))
UNIT_RANGE = math.sqrt(3)  # uniform noise within this has a standard deviation of 1


def perturbed_feeds(feeds: Mapping[str, Array], seed: int = 0) -> dict[str, Array]:
    """Every float moved one step up or down."""
    generator = np.random.default_rng(seed)
    return {
        name: _moved(array, _spacing(array), generator) if is_float(getattr(array, "dtype", None)) else array
        for name, array in feeds.items()
    }


def perturbed(network: Graph, constant: Callable[[str], Tensor | None] | None = None, seed: int = 0) -> Graph:
    """The network with its weights, and what its quantisers give, moved by one step of their grids."""
    generator, draft = np.random.default_rng(seed), Draft(Editor(network))
    constant, scalars = constant or draft.editor.constant, dict[tuple[Any, ...], Array]()
    for node in network.nodes:
        for slot, name in enumerate(node.inputs) if node.op in WEIGHTED else ():
            if name not in draft.editor.overridable and (value := constant(name)) and is_float(value.dtype):
                values = value.array()
                moved = _moved(values, _grid(network, constant, name, values), generator)
                if values.size == 1:  # equal scalars are rounded alike, so their errors never cancel
                    moved = scalars.setdefault((values.dtype, values.shape, values.item()), moved)
                draft.set_constant(node, slot, Tensor(moved))
        if node.op == "DequantizeLinear" and not constant(node.inputs[0]):
            scale = constant(node.inputs[1])
            step = np.abs(scale.array()).max() if scale and scale.size > 1 else node.inputs[1]
            add = draft.append(node, "Add")
            uniform: dict[str, Any] = {"low": -UNIT_RANGE, "high": UNIT_RANGE, "seed": float(generator.integers(2**20))}
            unit = draft.insert_before(add, draft.new_node(node, "RandomUniformLike", add.inputs[0], **uniform))
            noise = draft.insert_before(add, draft.new_node(node, "Mul", unit.outputs[0], step))
            draft.set_input(add, 1, noise.outputs[0])
    return draft.graph()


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
    draft = Draft(Editor(network))
    for node in network.nodes:
        source = network.producers.get(node.operand(0)) if node.op == "DequantizeLinear" else None
        scale, zero = (constant(node.operand(slot)) for slot in (1, 2)) if source else (None, None)
        if source and source.op == "DynamicQuantizeLinear":
            draft.put(Node(node.name, "Identity", source.inputs, node.outputs, scope=node.scope))
        elif source and source.op == "QuantizeLinear" and scale and scale.size == 1 and not constant(node.inputs[0]):
            origin = zero.array() if zero else np.uint8(0)
            if origin.dtype.kind in "iu":
                levels = np.array([np.iinfo(origin.dtype).min, np.iinfo(origin.dtype).max]) - origin.item()
                clamp(draft, node, source.inputs[0], (levels * scale.exact().item()).astype(scale.dtype))
    return draft.graph()


def clamp(draft: Draft, node: Node, tensor: str, bounds: Array) -> None:
    """Make the node give `tensor`, kept within two bounds. Clip would differ between opsets."""
    floored = draft.new_node(node, "Max", tensor, bounds[0, ...])
    capped = draft.new_node(node, "Min", floored.outputs[0], bounds[1, ...], output=node.outputs[0])
    draft.replace(node, floored, capped)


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
            return np.asarray(steps.max() * values.any())
        tensor = node.operand(0)
        if node.op == "Cast" and (source := constant(tensor)) and is_float(source.dtype):
            step = np.maximum(step, _spacing(values.astype(source.dtype)))
    return step


def _spacing(values: Array) -> Array:
    with np.errstate(all="ignore"):
        if values.itemsize <= 2:
            step = np.asarray(np.abs(np.spacing(values)))
        else:  # a zero is exact here, and np.spacing would give a subnormal number, on which processors are very slow
            size = np.abs(values)
            following = size.view(f"u{size.itemsize}") + (size != 0)
            step = np.asarray(following.view(size.dtype) - size)
    step[~np.isfinite(step)] = 0
    return step


def _moved(values: Array, step: Any, generator: np.random.Generator) -> Array:
    signs = np.unpackbits(np.frombuffer(generator.bytes(values.size // 8 + 1), np.uint8), count=values.size)
    with np.errstate(over="ignore"):
        moved = np.asarray(values + step * (signs.view(np.int8).reshape(values.shape) * 2 - 1), values.dtype)
    np.copyto(moved, values, where=np.isinf(moved))  # a mask may hold the largest number
    return moved
