"""A value that is too large for float16, even if a Clip hides that afterwards."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx

from foldviz.diagnosis.causes.catalogued import Catalogued
from foldviz.diagnosis.faults import joined
from foldviz.drift import Block, numbers
from foldviz.graph import Draft, Editor, Graph, Node, Tensor
from foldviz.runtime.number_types import HALVES
from foldviz.text import percent

FLOAT16_MAX = float(np.finfo(np.float16).max)


class Overflow(NamedTuple):
    node: Node
    peak: float
    share: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Overflowed(Catalogued):
    overflow: Overflow

    is_measured = True

    def values(self) -> str:
        return f"The result of the converted {self.overflow.node.title} reaches {self.overflow.peak:.3g}."

    def evidence(self) -> str:
        wide = self.errors and f"Computed in float32, the same block is within {self.errors[1]:.1e} of the original."
        return joined(f"{percent(self.overflow.share)} of its values exceed {FLOAT16_MAX:.0f}.", wide or "")


def in_float32(block: Block) -> Graph | None:
    """The converted block computing in float32, or None if it does so already."""
    if block.number_type.name not in HALVES.values() or not block.converted_nodes:
        return None
    piece, draft = block.converted, Draft(Editor(block.converted))
    for node in piece.nodes:
        if node.op == "Cast" and node.attrs["to"] in HALVES:
            draft.set_attrs(node, to=onnx.TensorProto.FLOAT)
    for port in piece.inputs:
        if port.dtype is not None and port.dtype.name in HALVES.values():
            cast = draft.new_node(piece.nodes[0], "Cast", port.name, to=onnx.TensorProto.FLOAT)
            draft.rewire(port.name, draft.insert_before(piece.nodes[0], cast).outputs[0])
    halves = {name: tensor for name, tensor in piece.weights.items() if tensor.dtype.name in HALVES.values()}
    draft.weights |= {name: Tensor(tensor.array(), np.float32) for name, tensor in halves.items()}
    return draft.graph()


def overflow(block: Block, wide: Graph) -> Overflow | None:
    """The first node whose result, computed in float32, is too large for float16."""
    for node in block.converted_nodes:
        results = block.run(wide.piece(node.outputs[:1]), block.converted_feeds())
        sizes = np.abs(np.concatenate([numbers(result).ravel() for result in results]))
        if FLOAT16_MAX < sizes.max(initial=0) < math.inf:
            return Overflow(node, float(sizes.max()), float(np.mean(sizes > FLOAT16_MAX)))
    return None
