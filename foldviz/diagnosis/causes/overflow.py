"""A value that is too large for float16, even if a Clip hides that afterwards."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx

from foldviz.diagnosis.causes.catalogued import Catalogued
from foldviz.diagnosis.faults import Fault, Words, joined
from foldviz.drift import Block, ModelPair, numbers
from foldviz.drift.measuring import Activations
from foldviz.errors import CannotRun
from foldviz.graph import Draft, Editor, Graph, Node, Port, Tensor
from foldviz.graph.tensor import is_float
from foldviz.runtime.number_types import HALVES
from foldviz.text import listed, percent

FLOAT16_MAX = float(np.finfo(np.float16).max)
LOOKAHEAD = 16  # the results of so many nodes are computed in one run


class Overflow(NamedTuple):
    node: Node
    peak: float
    share: float


class Stretch(NamedTuple):
    """The converted nodes that write or read values too large for float16, from the first overflow on."""

    nodes: tuple[Node, ...]
    large: frozenset[str]


@dataclass(frozen=True, eq=False, kw_only=True)
class Overflowed(Catalogued):
    overflow: Overflow
    stretch: Stretch

    is_measured = True

    def describe(self, fault: Fault) -> Words:
        nodes = (node for seen in fault.observations if isinstance(seen, Overflowed) for node in seen.stretch.nodes)
        titles = listed(dict.fromkeys(node.title for node in nodes), 12)
        explanation, evidence, fix = super().describe(fault)
        if not titles:
            return Words(explanation, evidence, fix)
        return Words(
            f"{explanation} The stretch that needs float32 is {titles}.", evidence, f"Keep {titles} in float32."
        )

    def values(self) -> str:
        return f"The result of the converted {self.overflow.node.title} reaches {self.overflow.peak:.3g}."

    def evidence(self) -> str:
        wide = self.errors and f"Computed in float32, the same block is within {self.errors[1]:.1e} of the original."
        return joined(f"{percent(self.overflow.share)} of its values exceed {FLOAT16_MAX:.0f}.", wide or "")

    def repair(self, draft: Draft) -> bool:
        """Put the stretch between Casts to float32 and back."""
        network, (nodes, large) = self.block.models.converted.network, self.stretch
        for node in (node for node in nodes if node.name not in draft.nodes):
            if node.op == "Cast":
                draft.set_attrs(node, to=onnx.TensorProto.FLOAT if node.outputs[0] in large else node.attrs["to"])
                continue
            draft.put(node)
            for slot, name in enumerate(node.inputs):
                if name not in large and _is_half(network, name):
                    cast = draft.insert_before(node, draft.new_node(node, "Cast", name, to=onnx.TensorProto.FLOAT))
                    draft.set_input(node, slot, cast.outputs[0])
            if node.outputs[0] not in large and _is_half(network, node.outputs[0]):
                draft.append(node, "Cast", to=onnx.TensorProto.FLOAT16)
        return bool(nodes)


def in_float32(block: Block) -> Graph | None:
    """The converted block computing in float32, or None if it does so already."""
    return _in_float32(block.converted) if block.number_type.name in HALVES.values() and block.converted_nodes else None


def _in_float32(piece: Graph) -> Graph:
    draft = Draft(Editor(piece))
    for node in piece.nodes:
        if node.op == "Cast" and node.attrs["to"] in HALVES:
            draft.set_attrs(node, to=onnx.TensorProto.FLOAT)
        elif node.op == "ConstantOfShape" and (value := node.attrs.get("value")) is not None and is_float(value.dtype):
            draft.set_attrs(node, value=value.astype(np.float32))
    for port in piece.inputs:
        if port.dtype is not None and port.dtype.name in HALVES.values():
            cast = draft.new_node(piece.nodes[0], "Cast", port.name, to=onnx.TensorProto.FLOAT)
            draft.rewire(port.name, draft.insert_before(piece.nodes[0], cast).outputs[0])
    halves = {name: tensor for name, tensor in piece.weights.items() if tensor.dtype.name in HALVES.values()}
    draft.weights |= {name: Tensor(tensor.array(), np.float32) for name, tensor in halves.items()}
    return draft.graph(outputs=tuple(Port.of(port.name) for port in piece.outputs))


def stretch_from(models: ModelPair, first: Node) -> Stretch:
    """It may run through many blocks, as a mask does. Nothing if the values reach an output or a subgraph."""
    network = models.converted.network
    wide = Activations(models.twin.of(_in_float32(network)), models.twins.feeds)
    nodes, large = [], set[str]()
    for index, node in enumerate(network.nodes):
        if node is not first and (large.isdisjoint(node.inputs) or node.op in ("Shape", "Size")):
            continue
        if node.scope or node.bodies:
            return Stretch((), frozenset())
        if node.outputs[0] not in wide.batches[0]:
            wide.compute(each.outputs[0] for each in network.nodes[index : index + LOOKAHEAD] if not each.scope)
        peaks = {name: max(np.abs(numbers(x)).max(initial=0) for x in wide[name]) for name in node.outputs if name}
        large.update(name for name, peak in peaks.items() if peak > FLOAT16_MAX)
        nodes += [node] * any(_is_half(network, name) for name in node.inputs + node.outputs)
    return Stretch(tuple(nodes) * large.isdisjoint(port.name for port in network.outputs), frozenset(large))


def _is_half(network: Graph, tensor: str) -> bool:
    return bool(tensor) and network.shapes.dtype(tensor) == np.float16


def overflow(block: Block, wide: Graph) -> Overflow | None:
    """The first node whose result, computed in float32, is too large for float16."""
    for node in block.converted_nodes:
        if block.models.converted.network.shapes.dtype(node.outputs[0]) == np.float32:
            continue
        try:
            results = block.run(wide.piece(node.outputs[:1]), block.converted_feeds())
        except CannotRun:  # the original's activations do not fit it
            return None
        sizes = np.abs(np.concatenate([numbers(result).ravel() for result in results]))
        if FLOAT16_MAX < sizes.max(initial=0) < math.inf:
            return Overflow(node, float(sizes.max()), float(np.mean(sizes > FLOAT16_MAX)))
    return None
