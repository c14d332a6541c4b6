"""Checking symbolically that the files about to be written compute the same as the network being saved.

Tensors are numbered so that two get one number only if the same operators make them from the same weights. Runs of
biases, BatchNorms, scales and shifts count by their overall effect, since formats store those differently.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from foldviz.graph import Array, Edit, Graph, Node, Tensor
from foldviz.graph.affine import Affine
from foldviz.graph.channel_maps import channel_map

LINEAR_OPS = ("Conv", "ConvTranspose", "Gemm")
AFFINE_OPS = ("BatchNormalization", "Mul", "Add")
ROUNDING = 1e-6  # a few float32 roundings
SMALL = 2**14  # weights of up to this many elements are compared by value
IDENTITY = Affine()


def map_of(network: Graph, node: Node) -> Affine | None:
    """What a node does to its first input, if that is to scale and shift it. For a linear layer, its bias."""
    if node.is_op("Identity") or (node.is_op(*LINEAR_OPS) and not node.operand(2)):
        return IDENTITY
    if not node.is_op(*LINEAR_OPS, *AFFINE_OPS) or not all(name in network.weights for name in node.inputs[1:]):
        return None
    if node.op in LINEAR_OPS:
        return Affine(1, network.weights[node.inputs[2]].array().reshape(1, -1))
    rounded = {name: Tensor(network.weights[name].array()) for name in node.inputs[1:]}  # as a file holds them
    return channel_map(node, rounded.get, len(network.shapes.shape(node.inputs[0]) or ()))


def overall_map(network: Graph, chain: Iterable[Node]) -> Affine:
    with np.errstate(all="ignore"):
        return reduce(_composed, (map_of(network, node) or IDENTITY for node in chain), IDENTITY)


def resized_conv(nodes: Mapping[str, Node], edit: Edit) -> Node | None:
    """A Conv whose attributes the edit changes. The writers keep a layer's options as they are."""
    convs = (node for node in edit.added if node.is_op("Conv") and node.name in nodes)
    return next((node for node in convs if node.attrs is not nodes[node.name].attrs), None)


def first_difference(network: Graph, other: Graph, partners: Mapping[str, str]) -> Node | None:
    """The first node of `network` whose result `other` does not compute, or None if it computes them all.

    `partners` maps outputs of `network` to the tensors of `other` that must be equal to them.
    """
    numbering, outputs = _Numbering(), {port.name for port in network.outputs}
    with np.errstate(all="ignore"):
        ours, theirs = numbering.of(network), numbering.of(other)
        maps = defaultdict(list)
        for base, affine in theirs.values():
            maps[base].append(affine)
        for node in network.nodes:
            for name in node.outputs:
                base, affine = ours[name]
                candidates = maps[base]
                if name in partners:
                    candidates = [theirs[partners[name]].affine] if theirs[partners[name]].base == base else []
                if not candidates or (name in outputs and not any(_agree(affine, each) for each in candidates)):
                    return node
    return None


class _Numbered(NamedTuple):
    base: int  # the number of an operator's result
    affine: Affine  # all that has scaled and shifted it since


class _Numbering:
    def __init__(self) -> None:
        self._bases: dict[Hashable, int] = {}
        self._maps: defaultdict[int, list[Affine]] = defaultdict(list)  # those with which each base has been read

    def of(self, network: Graph) -> dict[str, _Numbered]:
        values = {port.name: _Numbered(self._base(index), IDENTITY) for index, port in enumerate(network.inputs)}
        for node in network.nodes:
            affine, linear = map_of(network, node), node.is_op(*LINEAR_OPS)
            if affine is not None and not linear and node.inputs[0] in values:
                base, earlier = values[node.inputs[0]]
                values[node.outputs[0]] = _Numbered(base, _composed(earlier, affine))
                continue
            operands, bias = (node.inputs[:2], affine) if linear and affine is not None else (node.inputs, IDENTITY)
            keys = [self._read(values[x]) if x in values else x and _key(network.weights[x]) for x in operands]
            settings = "" if node.domain else repr(sorted(node.attrs.items()))
            call = (node.op, settings, frozenset(Counter(keys).items()) if _commutes(node) else tuple(keys))
            values |= {name: _Numbered(self._base((call, i)), bias) for i, name in enumerate(node.outputs)}
        return values

    def _base(self, key: Hashable) -> int:
        return self._bases.setdefault(key, len(self._bases))

    def _read(self, value: _Numbered) -> Hashable:
        maps = self._maps[value.base]
        index = next((index for index, affine in enumerate(maps) if _agree(affine, value.affine)), len(maps))
        if index == len(maps):
            maps.append(value.affine)
        return value.base, index


def _commutes(node: Node) -> bool:
    return node.is_op("Add", "Mul", "Sum", "Max")


def _composed(first: Affine, second: Affine) -> Affine:
    return second if first is IDENTITY else first if second is IDENTITY else first.then(second)


def _agree(one: Affine, other: Affine) -> bool:
    rank = max(len(one.shape), len(other.shape))
    return one is other or all(map(_close, one.at_rank(rank), other.at_rank(rank)))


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
