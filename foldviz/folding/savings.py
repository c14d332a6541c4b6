"""The nodes, parameters and arithmetic that a step removes."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from foldviz.graph import Edit, Node, Tensor
from foldviz.graph.channel_maps import ARITHMETIC
from foldviz.graph.shapes import Shapes

_ELEMENTWISE = ("BatchNormalization", "Sum", "Neg", *ARITHMETIC)


class Savings(NamedTuple):
    """Negative where a step costs more. The last two count an open batch as 1, and are None if other sizes are open."""

    nodes: int = 0
    parameters: int = 0
    multiply_adds: int | None = 0
    activation_bytes: int | None = 0

    @classmethod
    def total(cls, items: Iterable["Savings"]) -> "Savings":
        columns = zip(cls(), *items, strict=True)
        return cls._make(None if None in column else sum(column) for column in columns)

    def __str__(self) -> str:
        def phrase(verb: str, sign: int) -> str:
            nouns = ("node", "parameter", "multiply-add", "activation byte")
            amounts = ((sign * (amount or 0), noun) for amount, noun in zip(self, nouns, strict=True))
            parts = [f"{amount:,} {noun}{'s' * (amount > 1)}" for amount, noun in amounts if amount > 0]
            return f"{verb} {', '.join(parts)}" if parts else ""

        work = "saves a pass over the activations" if self.activation_bytes is None else "saves nothing"
        return "; ".join(filter(None, [phrase("saves", 1), phrase("costs", -1)])) or work


def savings(edit: Edit, shapes: Shapes, merged: Mapping[str, Tensor]) -> Savings:
    """`merged` are the weights of the layers that go, or that get a weight of another size."""

    def known(tensor: str) -> str:
        """`shapes` learns a step's new tensors only when it is taken."""
        return edit.aliases.get(tensor, tensor)

    def elements(tensor: str) -> int | None:
        shape = edit.weights[tensor].shape if tensor in edit.weights else shapes.shape(known(tensor))
        if shape is None or not all(isinstance(size, int) for size in shape[1:]):
            return None
        return math.prod(size for size in shape if isinstance(size, int))

    def work(node: Node, sign: int) -> Savings:
        size, dtype = elements(node.outputs[0]), shapes.dtype(known(node.outputs[0]))
        if size is None or dtype is None:
            return Savings(0, 0, None, None)
        weight = edit.weights.get(node.operand(1)) or merged.get(node.operand(1))
        if node.op in _ELEMENTWISE or weight is None:
            products = size * (node.op in _ELEMENTWISE)
        else:  # each weight is used once at each position of the output, or of a ConvTranspose's input
            tensor = node.inputs[0] if node.op == "ConvTranspose" else node.outputs[0]
            channels = (shapes.shape(known(tensor)) or (1, 1))[-1 if node.op == "MatMul" else 1]
            products = weight.size * (elements(tensor) or 0) // (channels if isinstance(channels, int) else 1)
        return Savings(0, 0, sign * products, sign * size * dtype.itemsize)

    before, after = ({node.name: node for node in nodes} for nodes in (edit.removed, edit.added))
    alike = {name for name in before.keys() & after.keys() if before[name].operand(1) not in merged}
    gone = [node for name, node in before.items() if name not in alike]
    new = [node for name, node in after.items() if name not in alike]
    # A fused activation still computes, but its layer's result is no longer written out and read back.
    fused = [node for name, node in after.items() if name in before and node.fused_into != before[name].fused_into]
    return Savings.total(
        [
            Savings(len(gone) - len(new), edit.freed - sum(tensor.size for tensor in edit.weights.values())),
            *(work(node, 1) for node in gone if node.name not in edit.constants),
            *(work(node, -1) for node in new if node.name not in edit.constants),
            *(work(node, 1)._replace(multiply_adds=0) for node in fused),
        ]
    )
