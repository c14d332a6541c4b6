"""Values that a number type cannot hold: float16 overflows, and a quantiser clips."""

import math
from typing import NamedTuple

import numpy as np
import onnx

from foldviz.drift.blocks import Block
from foldviz.drift.rounding import STEPS_PER_ERROR
from foldviz.drift.sums import numbers
from foldviz.graph import Array, Attributes, Graph, Node, Tensor
from foldviz.runtime.halves import HALVES

FLOAT16_MAX = float(np.finfo(np.float16).max)
HEAVY = 8  # times its rounding error is what clipping costs when it is a fault of its own,
NARROW = 2 / 3  # and then the range covers less than this share of the values' own
_RECTIFIERS = ("Relu", "Clip", "HardSwish", "HardSigmoid")  # the last two hold a Clip when they are spelled out


class Quantiser(NamedTuple):
    node: Node
    step: float
    range: tuple[float, float]
    meant: tuple[float, float]  # where it rightly clips, because it stands in for a Relu or a Clip


class Clipping(NamedTuple):
    quantiser: Quantiser
    reach: tuple[float, float]  # of the values that it gets
    share: float  # of them are cut off
    cost: float  # as a multiple of its rounding error

    @property
    def is_heavy(self) -> bool:
        (low, high), (least, most) = self.quantiser.range, self.reach
        return self.cost > HEAVY and min(high, most) - max(low, least) < NARROW * (most - least)


class Overflow(NamedTuple):
    node: Node
    peak: float
    share: float


def quantisers(block: Block) -> list[Quantiser]:
    """Those that the block's data passes, and that a DequantizeLinear undoes."""
    side, found = block.bench.converted, []
    rectifies = any(node.op in _RECTIFIERS for node in block.nodes)
    for node in block.converted_nodes:
        scale = side.constant(node.inputs[1]) if node.op == "QuantizeLinear" else None
        readers = side.network.readers.get(node.outputs[0], ())
        if scale and scale.size == 1 and readers and all(reader.op == "DequantizeLinear" for reader in readers):
            zero = zero_point(block, node)
            if zero.dtype.kind in "iu":
                step, limits = scale.exact().item(), np.iinfo(zero.dtype)
                low, high = ((level - zero.item()) * step for level in (limits.min, limits.max))
                meant = (0.0, _ceiling(block, high, step)) if low == 0 and rectifies else (-math.inf, math.inf)
                found.append(Quantiser(node, step, (low, high), meant))
    return found


def zero_point(block: Block, quantiser: Node) -> Array:
    zero = block.bench.converted.constant(quantiser.operand(2))
    return zero.array() if zero else np.zeros((), np.uint8)


def _ceiling(block: Block, high: float, step: float) -> float:
    """The upper bound of a Clip that the converted block has lost."""
    side = block.bench.original
    if not any(node.op == "Clip" for node in block.converted_nodes):
        for node in block.nodes:
            if node.op == "Clip":
                bound = side.constant(node.operand(2))
                return float(bound.exact().item() if bound else node.attrs.get("max", math.inf))
    return 6.0 if abs(high - 6) < step else math.inf  # that of a HardSwish that was spelled out


def unclipped(block: Block) -> Graph | None:
    """The converted block without the quantisers of its activations, or None if it has none."""
    if not (found := {quantiser.node: quantiser for quantiser in quantisers(block)}):
        return None
    piece, results = block.converted, {node.outputs[0] for node in found}
    nodes, weights = [], dict(piece.weights)
    for node in piece.nodes:
        if node in found:
            low, high, floored = (f"{node.outputs[0]} ({part})" for part in ("low", "high", "floored"))
            scale = block.bench.converted.constant(node.inputs[1])
            dtype = scale.dtype if scale else np.float32
            weights |= {
                name: Tensor(np.array(x, dtype)) for name, x in zip((low, high), found[node].meant, strict=True)
            }
            nodes.append(Node(floored, "Max", (node.inputs[0], low), (floored,)))
            nodes.append(Node(node.name, "Min", (floored, high), node.outputs))
        elif node.operand(0) in results:
            nodes.append(Node(node.name, "Identity", node.inputs[:1], node.outputs))
        else:
            nodes.append(node)
    return piece.derive(nodes=tuple(nodes), weights=weights)


def clippings(block: Block) -> list[Clipping]:
    """Judged on the converted network's own activations, which are those that it was calibrated for."""
    found = []
    for quantiser in quantisers(block):
        arrays = block.bench.twins[quantiser.node.inputs[0]]
        values = np.concatenate([array.ravel() for array in arrays]).astype(np.float32).clip(*quantiser.meant)
        cut = values - values.clip(*quantiser.range)
        cost = float(np.sqrt(np.mean(cut**2))) / (quantiser.step / STEPS_PER_ERROR)
        if 1 < cost < math.inf:
            found.append(
                Clipping(quantiser, (float(values.min()), float(values.max())), float(np.mean(cut != 0)), cost)
            )
    return found


def widened(block: Block) -> Graph | None:
    """The converted block computing in float32, or None if it does so already."""
    if block.number_type.name not in HALVES.values():
        return None
    piece, single = block.converted, Attributes().updated(to=onnx.TensorProto.FLOAT)
    halves = [port.name for port in piece.inputs if port.dtype is not None and port.dtype.name in HALVES.values()]
    wide = {name: f"{name} (float32)" for name in halves}
    nodes = [Node(wide[name], "Cast", (name,), (wide[name],), single) for name in halves]
    for node in piece.nodes:
        attrs = single if node.op == "Cast" and node.attrs["to"] in HALVES else node.attrs
        nodes.append(node.replaced(inputs=tuple(wide.get(name, name) for name in node.inputs), attrs=attrs))
    weights = {
        name: Tensor(tensor.array(), np.float32) if tensor.dtype.name in HALVES.values() else tensor
        for name, tensor in piece.weights.items()
    }
    return piece.derive(nodes=tuple(nodes), weights=weights)


def overflow(block: Block, wide: Graph) -> Overflow | None:
    """The first node whose result, computed in float32, is too large for float16."""
    for node in block.converted_nodes:
        results = block.run(wide.piece(node.outputs[:1]), block.converted_feeds())
        sizes = np.abs(np.concatenate([numbers(result).ravel() for result in results]))
        if FLOAT16_MAX < sizes.max(initial=0) < math.inf:
            return Overflow(node, float(sizes.max()), float(np.mean(sizes > FLOAT16_MAX)))
    return None
