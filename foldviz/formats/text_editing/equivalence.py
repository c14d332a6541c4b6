"""Proving that the files about to be written compute the network that was checked, without running either.

Tensors are numbered so that two get one number only if the same operators make them from the same weights. Runs of
biases, BatchNorms, scales and shifts count by their overall effect, since formats spell those differently.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from foldviz.graph import Array, Graph, Node, Tensor

LINEAR_OPS = ("Conv", "ConvTranspose", "Gemm")
ROUNDING = 1e-6  # a few float32 roundings
SMALL = 2**14


class Gain(NamedTuple):
    """scale * x + shift. The arrays' axes are reversed, so that they broadcast from the batch axis on at any rank."""

    scale: Array = np.ones(())
    shift: Array = np.zeros(())

    def then(self, other: "Gain") -> "Gain":
        if self is UNIT or other is UNIT:
            return other if self is UNIT else self
        return Gain(other.scale * self.scale, other.scale * self.shift + other.shift)

    def matches(self, other: "Gain") -> bool:
        return self is other or all(map(_close, self, other))


UNIT = Gain()


def gain_of(network: Graph, node: Node) -> Gain | None:
    """What a node does to its first input, if that is to scale and shift it. For a linear layer, its bias."""
    if node.is_op("Identity") or (node.is_op(*LINEAR_OPS) and not node.operand(2)):
        return UNIT
    if node.domain or not all(name in network.weights for name in node.inputs[1:]):
        return None
    if node.op in LINEAR_OPS:
        return Gain(shift=_values(network, node.inputs[2]).reshape(-1, 1))
    if node.op == "BatchNormalization" and len(node.outputs) == 1:
        gamma, beta, mean, variance = (_values(network, name).reshape(-1, 1) for name in node.inputs[1:])
        scale = gamma / np.sqrt(variance + node.attrs.get("epsilon", 1e-5))
        return Gain(scale, beta - mean * scale)
    if node.op not in ("Mul", "Add"):
        return None
    values = _values(network, node.inputs[1])
    rank = len(network.shapes.shape(node.inputs[0]) or ()) if values.ndim else 0
    values = values.reshape((1,) * (rank - values.ndim) + values.shape).T
    return Gain(scale=values) if node.op == "Mul" else Gain(shift=values)


def overall_gain(network: Graph, chain: Iterable[Node]) -> Gain:
    gain = UNIT
    with np.errstate(all="ignore"):
        for node in chain:
            gain = gain.then(gain_of(network, node) or UNIT)
    return gain


def first_difference(network: Graph, other: Graph, partners: Mapping[str, str]) -> Node | None:
    """The first node of `network` whose result `other` does not compute, or None if it computes them all.

    `partners` maps outputs of `network` to the tensors of `other` that must be equal to them.
    """
    numbering, outputs = _Numbering(), {port.name for port in network.outputs}
    with np.errstate(all="ignore"):
        ours, theirs = numbering.of(network), numbering.of(other)
        gains = defaultdict(list)
        for base, gain in theirs.values():
            gains[base].append(gain)
        for node in network.nodes:
            for name in node.outputs:
                base, gain = ours[name]
                candidates = gains[base]
                if name in partners:
                    candidates = [theirs[partners[name]].gain] if theirs[partners[name]].base == base else []
                if not candidates or (name in outputs and not any(map(gain.matches, candidates))):
                    return node
    return None


class _Value(NamedTuple):
    base: int  # the number of an operator's result
    gain: Gain  # all that has scaled and shifted it since


class _Numbering:
    def __init__(self) -> None:
        self._bases: dict[Hashable, int] = {}
        self._gains: defaultdict[int, list[Gain]] = defaultdict(list)  # those with which each base has been read

    def of(self, network: Graph) -> dict[str, _Value]:
        values = {port.name: _Value(self._base(index), UNIT) for index, port in enumerate(network.inputs)}
        for node in network.nodes:
            gain, linear = gain_of(network, node), node.is_op(*LINEAR_OPS)
            if gain is not None and not linear and node.inputs[0] in values:
                base, earlier = values[node.inputs[0]]
                values[node.outputs[0]] = _Value(base, earlier.then(gain))
                continue
            operands, bias = (node.inputs[:2], gain) if linear and gain is not None else (node.inputs, UNIT)
            keys = [self._read(values[x]) if x in values else x and _key(network.weights[x]) for x in operands]
            settings = "" if node.domain else repr(sorted(node.attrs.items()))
            call = (node.op, settings, frozenset(Counter(keys).items()) if _commutes(node) else tuple(keys))
            values |= {name: _Value(self._base((call, i)), bias) for i, name in enumerate(node.outputs)}
        return values

    def _base(self, key: Hashable) -> int:
        return self._bases.setdefault(key, len(self._bases))

    def _read(self, value: _Value) -> Hashable:
        gains = self._gains[value.base]
        index = next((index for index, gain in enumerate(gains) if gain.matches(value.gain)), len(gains))
        if index == len(gains):
            gains.append(value.gain)
        return value.base, index


def _commutes(node: Node) -> bool:
    return node.is_op("Add", "Mul", "Sum", "Max")


def _values(network: Graph, name: str) -> Array:
    return network.weights[name].array().astype(np.float64)


def _key(tensor: Tensor) -> Hashable:
    """Writers hand large weights on as they are, so where they lie in memory identifies them."""
    if tensor.size <= SMALL:
        return tensor.shape, tensor.array().tobytes()
    return tensor.shape, tensor.stored.ctypes.data, tensor.stored.strides, tuple(map(id, tensor.factors))


def _close(these: Array, those: Array) -> bool:
    try:
        error = np.abs(these - those)
    except ValueError:  # different numbers of channels
        return False
    agreed = (these == those) | (np.isnan(these) & np.isnan(those))
    return bool((agreed | (error <= ROUNDING * np.abs(these).max(initial=0, where=np.isfinite(these)))).all())
