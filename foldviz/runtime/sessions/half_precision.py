"""Computing 16-bit operators in float32, and rounding each result to its declared type."""

import onnx

from foldviz.graph import Draft, Editor, Graph
from foldviz.runtime.number_types import HALVES

_NO_ARITHMETIC = ("Cast", "Const", "Random", "EyeLike", "Sequence", "Optional", "Identity", "Reshape", "Transpose")
_COMPARISONS = ("ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsNaN", "IsInf")


def widened(network: Graph) -> Graph:
    """The network with Casts around every operator that computes in 16 bits. It is itself if there is none."""
    codes = {name: code for code, name in HALVES.items()}
    halves: dict[str, int | None] = {}

    def half(tensor: str, otherwise: int | None = None) -> int | None:
        if tensor not in halves:
            dtype = network.shapes.dtype(tensor) if tensor else None
            halves[tensor] = otherwise if dtype is None else codes.get(dtype.name)
        return halves[tensor]

    draft = Draft(Editor(network))
    for node in network.nodes:
        # Inference stops at an operator of another domain; from there on a result has its first operand's type.
        inherited = node.attrs.get("to") if node.op == "Cast" else half(node.operand(0))
        results = [name and half(name, inherited if inherited in HALVES else None) for name in node.outputs]
        compares = node.is_op(*_COMPARISONS) and half(node.operand(0))
        if not (any(results) or compares) or node.bodies or node.op.startswith(_NO_ARITHMETIC):
            continue
        wide = {name: draft.new_name(f"{name} (float32)") for name in node.inputs + node.outputs if name and half(name)}
        inputs, outputs = (tuple(wide.get(name, name) for name in names) for names in (node.inputs, node.outputs))
        draft.put(node.replaced(inputs=inputs, outputs=outputs))
        for name, twin in wide.items():
            if name in node.inputs:
                draft.insert_before(node, draft.new_node(node, "Cast", name, output=twin, to=onnx.TensorProto.FLOAT))
            else:
                draft.insert_after(node, draft.new_node(node, "Cast", twin, output=name, to=halves[name]))
    return draft.graph()
