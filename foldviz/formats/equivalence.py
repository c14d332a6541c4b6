"""Proving that the files about to be written compute the network that was checked, without running either.

Tensors are numbered so that two get one number only if the same operators make them from the same weights. Runs of
biases, BatchNorms, scales and shifts count by their overall effect, since formats spell those differently.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from foldviz.errors import CannotRun
from foldviz.graph import Array, Network, Node, Tensor

LINEAR_OPS = ("Conv", "ConvTranspose", "Gemm")
ROUNDING = 1e-6  # a few float32 roundings
SMALL = 2**14


class Gain(NamedTuple):
    """scale * x + shift. The arrays' axes are reversed, so that they broadcast from the batch axis on at any rank."""

    scale: Array = np.ones(())
    shift: Array = np.zeros(())

    def then(self, other: "Gain") -> "Gain":
        return Gain(other.scale * self.scale, other.scale * self.shift + other.shift)

    def matches(self, other: "Gain") -> bool:
        return self is other or all(map(_close, self, other))


UNIT = Gain()


def gain_of(network: Network, node: Node) -> Gain | None:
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


def overall_gain(network: Network, chain: Iterable[Node]) -> Gain:
    gain = UNIT
    with np.errstate(all="ignore"):
        for node in chain:
            gain = gain.then(gain_of(network, node) or UNIT)
    return gain


def require_weights(network: Network) -> None:
    if not network.source.has_weights:
        raise CannotRun(f"{network.name} has no weights, so it cannot be saved. Load it with its weights file.")


def first_difference(network: Network, other: Network, partners: dict[str, str]) -> Node | None:
    """The first node of `network` whose result `other` does not compute, or None if it computes them all.

    `partners` maps outputs of `network` to the tensors of `other` that must be equal to them.
    """
    numbering = _Numbering()
    with np.errstate(all="ignore"):
        ours, theirs = numbering.of(network), numbering.of(other)
    computed, outputs = set(theirs.values()), {port.name for port in network.outputs}
    for node in network.nodes:
        passing = node.is_op("Identity", "BatchNormalization", "Mul", "Add")  # one of a run, which counts as a whole
        for name in node.outputs:
            if name in partners and theirs.get(partners[name]) != ours[name]:
                return node
            wanted = ours[name] if name in outputs else None if passing else numbering.bases[ours[name]]
            if wanted is not None and wanted not in computed:
                return node
    return None


class _Numbering:
    def __init__(self) -> None:
        self.bases: list[int] = []  # for each number: the number of the tensor before any gain
        self._gains: list[Gain] = []
        self._known: defaultdict[Hashable, list[int]] = defaultdict(list)

    def of(self, network: Network) -> dict[Hashable, int]:
        numbers: dict[Hashable, int] = {port.name: self._base(("input", i)) for i, port in enumerate(network.inputs)}
        for node in network.nodes:
            gain, linear = gain_of(network, node), node.is_op(*LINEAR_OPS)
            if gain is not None and not linear and node.inputs[0] in numbers:
                numbers[node.outputs[0]] = self._after(numbers[node.inputs[0]], gain)
                continue
            operands = node.inputs[:2] if linear and gain is not None else node.inputs
            keys = [_key(network.weights[x]) if x in network.weights else numbers.get(x) for x in operands]
            settings = node.layer.options if node.domain and node.layer else node.attrs
            call = (node.op, repr(sorted(settings.items())), *(sorted(keys, key=repr) if _commutes(node) else keys))
            for index, name in enumerate(node.outputs):
                numbers[name] = numbers[name, "bare"] = self._base((index, call))
                if linear and gain is not None:
                    numbers[name] = self._after(numbers[name], gain)
        return numbers

    def _base(self, key: Hashable) -> int:
        if key not in self._known:
            self._known[key].append(self._new(len(self.bases), UNIT))
        return self._known[key][0]

    def _after(self, number: int, gain: Gain) -> int:
        base, whole = self.bases[number], self._gains[number].then(gain)
        # Only the ends of a list are searched, so that a long run of gains takes linear time.
        nearby = self._known[base]
        for candidate in (number, *nearby) if len(nearby) < 64 else (number, *nearby[:32], *nearby[-32:]):
            if self._gains[candidate].matches(whole):
                return candidate
        return self._new(base, whole)

    def _new(self, base: int, gain: Gain) -> int:
        self._known[base].append(len(self.bases))
        self.bases.append(base)
        self._gains.append(gain)
        return len(self.bases) - 1


def _commutes(node: Node) -> bool:
    return node.is_op("Add", "Mul", "Sum", "Max")


def _values(network: Network, name: str) -> Array:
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
