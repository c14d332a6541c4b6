"""Recognising activations, whether they are one operator or spelled out in several."""

import math
from collections.abc import Iterator

from foldviz.graph import Editor, Node

FORMULAS = {
    "Relu": "max(y, 0)",
    "Sigmoid": "1 / (1 + exp(−y))",
    "Tanh": "tanh(y)",
    "LeakyRelu": "y if y > 0, else α·y",
    "Clip": "min(max(y, low), high)",
    "HardSwish": "y · clip(y + 3, 0, 6) / 6",
    "Swish": "y · sigmoid(y)",
    "Mish": "y · tanh(softplus(y))",
}
# In these spellings, "gate" multiplies by the tensor that the activation started from.
_SPELLINGS = {
    ("Sigmoid", "gate"): "Swish",
    ("Softplus", "Tanh", "gate"): "Mish",
    ("hard sigmoid", "gate"): "HardSwish",
    ("+3", "clip 0 6", "gate", "/6"): "HardSwish",
    ("+3", "clip 0 6", "/6", "gate"): "HardSwish",
}
FIRST_OPS = frozenset((*FORMULAS, "Softplus", "HardSigmoid", "Add"))


def activation_at(editor: Editor, node: Node, source: str) -> tuple[str, tuple[Node, ...]] | None:
    """The name and the nodes of the activation of `source` that starts at `node`."""
    if node.op not in FORMULAS or node.op == "Sigmoid":
        nodes, words = [], []
        for link in _run_from(editor, node):
            nodes.append(link)
            words.append(_word(editor, link, source))
            if name := _SPELLINGS.get(tuple(words)):
                return name, tuple(nodes)
    simple = node.op in FORMULAS and all(editor.is_constant(name) for name in node.inputs[1:] if name)
    return (node.op, (node,)) if simple else None


def clip_bounds(editor: Editor, clip: Node) -> tuple[float, float] | None:
    """None unless both are constant."""
    bounds = [clip.attrs.get("min", -math.inf), clip.attrs.get("max", math.inf)]
    for index, name in enumerate(clip.inputs[1:]):
        if name:
            if not (bound := editor.constant(name)):
                return None
            bounds[index] = bound.exact().item()
    return bounds[0], bounds[1]


def _run_from(editor: Editor, first: Node) -> Iterator[Node]:
    node: Node | None = first
    for _ in range(max(map(len, _SPELLINGS))):
        if node is None or node.domain or node.scope != first.scope:
            return
        yield node
        node = editor.sole_reader(node.outputs[0])


def _word(editor: Editor, node: Node, source: str) -> str:
    def near(*wanted: float) -> bool:
        return len(numbers) == len(wanted) and all(
            math.isclose(number, value, rel_tol=1e-3) for number, value in zip(numbers, wanted, strict=True)
        )

    constants = (editor.constant(name) for name in node.inputs)
    numbers = [float(tensor.exact().item()) for tensor in constants if tensor and tensor.size == 1]
    if node.op == "Mul" and source in node.inputs:
        return "gate"
    if node.op == "HardSigmoid":
        numbers = [node.attrs.get("alpha", 0.2), node.attrs.get("beta", 0.5)]
        return "hard sigmoid" if near(1 / 6, 0.5) else node.op
    if node.op == "Clip":
        numbers = numbers or [node.attrs.get("min", -math.inf), node.attrs.get("max", math.inf)]
        return "clip 0 6" if near(0, 6) else node.op
    if (node.op == "Div" and near(6) and not editor.is_constant(node.inputs[0])) or (node.op == "Mul" and near(1 / 6)):
        return "/6"
    return "+3" if node.op == "Add" and near(3) else node.op
