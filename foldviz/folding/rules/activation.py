"""Fuse an activation into its layer, as a runtime does. Only the boxes join, so a saved file stays standard."""

from foldviz.folding.activations import FIRST_OPS, FORMULAS, activation_at
from foldviz.folding.formula import Formula, Line
from foldviz.folding.step_draft import StepDraft
from foldviz.folding.steps import Kind, Obstacle, Outcome, Refusal, Stage, Step
from foldviz.graph import Editor, Node
from foldviz.graph.channel_maps import ARITHMETIC


def _may_start(editor: Editor, node: Node) -> bool:
    if node.op not in FIRST_OPS or node.fused_into:
        return False
    return node.op not in ARITHMETIC or any(map(editor.is_constant, node.inputs))


def _fuse(editor: Editor, node: Node) -> Outcome:
    if node.op not in FIRST_OPS or node.domain or node.fused_into:
        return None
    source = next((name for name in node.inputs if not editor.is_constant(name)), "")
    layer = _layer_behind(editor, source)
    if layer is None or layer.scope != node.scope or not (found := activation_at(editor, node, source)):
        return None
    name, nodes = found
    what = "" if len({part.label for part in nodes}) == 1 else name
    if source in editor.exposed:
        reason = f"The result of {layer.title} is also an output, so it has to be written out before the activation."
        return Refusal(nodes, (Obstacle("graph-output", layer, reason),), what)
    if other := next((reader for reader in editor.value_readers(source) if reader not in nodes), None):
        reason = f"{other.title} also reads the result of {layer.title}, and needs it without the activation."
        return Refusal(nodes, (Obstacle("second-reader", other, reason),), what)
    draft = StepDraft(editor, nodes)
    for part in nodes:
        draft.put(part.replaced(fused_into=layer.name))
    return draft.step(ACTIVATION, targets=(layer,), what=what, note=name)


def _layer_behind(editor: Editor, tensor: str) -> Node | None:
    """The Conv, ConvTranspose or Gemm that writes `tensor`, perhaps through a change of layout within its own box."""
    node = first = editor.producers.get(tensor)
    while node and first and first.layer and node.layer == first.layer and node.is_op("Transpose", "Reshape"):
        node = editor.producers.get(node.inputs[0])
    in_box = node and first and node.layer == first.layer
    return node if node and in_box and node.is_op("Conv", "ConvTranspose", "Gemm") else None


def _formula(step: Step, channel: int) -> Formula:
    idea = (
        "A runtime applies the activation to each value before it writes the layer's result, which saves a "
        "pass over memory. No number changes, and a saved file keeps the standard operators."
    )
    line = Line("out", f"{FORMULAS[step.note]}, where y = {step.targets[0].kind}(x)")
    return Formula(step.title, idea, lines=(line,))


ACTIVATION = Kind(
    name="activation",
    stage=Stage.FIRST,
    starts_at=_may_start,
    rule=_fuse,
    title=lambda step: f"Fuse {step.subject_text} into {step.targets_text}",
    formula=_formula,
    meaning="fuse an activation",
    badge="↑ fuse",
    button="Fuse",
    colours={"light": "#0b8262", "dark": "#3fcf9f"},
)
