"""Where a gate stops changing. A quantiser that need not cover the rest has finer steps."""

import numpy as np

from foldviz.folding.affine.linear import LINEAR_OPS
from foldviz.folding.channel_groups import Activation
from foldviz.graph import Editor, Node
from foldviz.quantizing.calibration import Statistics

SIGMOID_FLOAT32 = 16.0  # beyond it, a Sigmoid is within a float32 step of 0 or 1
SIGMOID_INT8 = 6.5  # beyond it, within half an 8-bit step
_MAGNIFY_SMALL_VALUES = ("Log", "Sqrt", "Reciprocal", "Div")


def gate_limits(gate: Node, seen: Statistics, exact: bool) -> tuple[float, float] | None:
    """The inputs between which a gate changes, in float32 if `exact`, and otherwise in 8 bits."""
    if gate.is_op("HardSwish"):
        return -3.0, 3.0
    if gate.is_op("HardSigmoid") and (alpha := gate.attrs.get("alpha", 0.2)) > 0:
        beta = gate.attrs.get("beta", 0.5)
        return -beta / alpha, (1 - beta) / alpha
    if gate.is_op("Sigmoid"):
        limit = SIGMOID_FLOAT32 if exact else SIGMOID_INT8
        return min(float(seen.high.max()), 0) - limit, limit  # a result that is always small has finer steps
    return None


def small_values_matter(editor: Editor, gate: Node) -> bool:
    """Whether a logarithm or the like reads a Sigmoid's result before any layer does, and so tells 1e-7 from 1e-9."""
    waiting, seen = [gate] if gate.is_op("Sigmoid") else [], set[str]()
    for node in waiting:
        if node.is_op(*_MAGNIFY_SMALL_VALUES):
            return True
        for reader in (reader for name in node.outputs for reader in editor.readers(name)):
            if reader.name not in seen and not reader.is_op(*LINEAR_OPS, "Shape"):
                seen.add(reader.name)
                waiting.append(reader)
    return False


def lowest_that_matters(editor: Editor, activation: Activation, seen: Statistics) -> float:
    """Below it, x·gate(x) is 0 in 8 bits. It is -inf if another node reads x too."""
    readers = {node.name for node in editor.readers(activation.source)}
    if activation.source in editor.exposed or not readers <= {node.name for node in activation.nodes}:
        return -np.inf
    if activation.name == "HardSwish":
        return -3.0
    return -np.inf if activation.name == "Clip" else min(float(seen.high.max()), 0) - SIGMOID_INT8
