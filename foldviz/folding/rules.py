"""The rules. Each looks at one node, and returns a step, a refusal, or None where there is no pattern to speak of."""

from collections.abc import Callable
from functools import partial

import numpy as np
from msgspec.structs import replace

from foldviz.folding.absorb import absorb
from foldviz.folding.activations import FIRST_OPS, activation_at
from foldviz.folding.cancellation import offsets, require_no_cancelling, require_small_offsets
from foldviz.folding.draft import StepDraft
from foldviz.folding.integer_layers import require_safe_to_fuse
from foldviz.folding.linear import LINEAR_OPS
from foldviz.folding.maps import (
    Map,
    batchnorm_map,
    chain,
    constant_map,
    parameter_type,
    value_readers,
)
from foldviz.folding.passing import known_shape
from foldviz.folding.precision import require_digits_kept
from foldviz.folding.steps import Blocked, Obstacle, Refusal, Step
from foldviz.folding.sweep import Backward, Forward
from foldviz.graph import Editor, Layer, Node, Tensor
from foldviz.graph.channel_maps import ARITHMETIC

Outcome = Step | Refusal | None
Attempt = Callable[[StepDraft, Map], Step | None]


def may_be_subject(editor: Editor, node: Node) -> bool:
    if node.op in ARITHMETIC:
        return not node.fused_into and any(map(editor.is_constant, node.inputs))
    return node.op == "BatchNormalization" or (node.op in FIRST_OPS and not node.fused_into)


def _candidates(editor: Editor, node: Node) -> list[Map]:
    """A BatchNorm; or a whole chain of constant maps, and then its first link alone."""
    if node.is_op("BatchNormalization"):
        return [batchnorm_map(StepDraft(editor), node)]
    if not (head := constant_map(editor, node)):
        return []
    whole = chain(editor, head)
    return [head] if whole is head else [whole, head]


def _on_map(attempt: Attempt, editor: Editor, node: Node, direction: str = "", force: bool = False) -> Outcome:
    if node not in editor.memo:
        try:
            editor.memo[node] = _candidates(editor, node)
        except Blocked as blocked:
            return Refusal((node,), (blocked.obstacle,))
    refusal = None
    for subject in editor.memo[node]:
        try:
            step = attempt(StepDraft(editor, subject.nodes, subject.numbers, force), subject)
            return _storable(editor, step) if step else refusal
        except Blocked as blocked:
            refusal = refusal or Refusal(subject.nodes, (replace(blocked.obstacle, direction=direction),), subject.what)
    return refusal


def _storable(editor: Editor, step: Step) -> Step:
    if step.exact and (objection := editor.original.source.objection(editor.nodes, step.edit)):
        reason = f'{objection} Folding for ONNX (target="onnx") lifts this.'
        raise Blocked("format", (step.targets or step.subject)[0], reason)
    return step


def _finish(draft: StepDraft, kind: str, subject: Map) -> Step:
    step = draft.step("forced" if draft.overruled else kind, subject.affine, what=subject.what)
    require_safe_to_fuse(draft)
    return step


def _worthwhile(step: Step, subject: Map) -> Step:
    """Every default step leaves fewer nodes, or fewer BatchNorms and no more nodes. That is why folding ends."""
    if len(step.edit.anchors.keys() - step.edit.constants) >= len(subject.nodes) + subject.is_batchnorm:
        reason = f"{step.targets[0].title} has no bias, so the shift would stay behind as an Add, which saves nothing."
        raise Blocked("no-saving", step.targets[0], reason)
    return step


def _require_same_scope(editor: Editor, subject: Map) -> None:
    producer = editor.producers.get(subject.source)
    if producer and producer.scope != subject.nodes[0].scope and subject.result in editor.exposed:
        reason = f"{producer.title} lies outside this subgraph, whose result must be computed inside it."
        raise Blocked("graph-output", producer, reason)


def _backward(draft: StepDraft, subject: Map) -> Step:
    _require_same_scope(draft.editor, subject)
    draft.renames[subject.source] = subject.result  # it takes on the result's value, and so its name
    Backward(draft).run(subject.source, subject.affine, subject.nodes[0])
    into_layer = any(change.kernel for change in draft.changes)
    require_no_cancelling(draft, subject, "output")
    return _worthwhile(_finish(draft, "backward" if into_layer else "merge", subject), subject)


def _forward(draft: StepDraft, subject: Map) -> Step:
    draft.renames[subject.result] = subject.source
    Forward(draft).run(subject.result, subject.affine)
    if not draft.changes:
        raise Blocked("not-linear", subject.nodes[-1], "No layer reads its result.")
    require_no_cancelling(draft, subject, "input")
    return _worthwhile(_finish(draft, "forward", subject), subject)


def _copy(draft: StepDraft, subject: Map) -> Step | None:
    editor, node = draft.editor, subject.nodes[0]
    layer = editor.producers.get(subject.source)
    if not (subject.is_batchnorm and layer and layer.is_op(*LINEAR_OPS)):
        return None
    if subject.source not in editor.exposed and len(list(value_readers(editor, subject.source))) < 2:
        return None
    name = f"{layer.label}_copy"
    twin = layer.replaced(
        name=name,
        outputs=node.outputs,
        scope=node.scope,
        layer=layer.layer and Layer(name, layer.kind, layer.layer.options),
    )
    absorb(draft, draft.insert_after(node, twin), subject.affine, "output")
    require_no_cancelling(draft, subject, "output")
    return replace(_finish(draft, "copy", subject), targets=(layer,))


def _spell_out(draft: StepDraft, subject: Map, ops: list[str], layer: Layer | None) -> None:
    """Replace the subject by a Mul and an Add, or by one of them."""
    editor, last = draft.editor, subject.nodes[-1]
    rank = len(known_shape(draft, last, subject.source)) if subject.affine.axes else 0
    dtype = editor.original.shapes.dtype(subject.source) or parameter_type(editor, subject)
    require_small_offsets(last, offsets(subject, "input"), dtype, "input")
    require_digits_kept(last, Tensor(subject.affine.scale, dtype), subject.affine.scale)
    arrays = dict(zip(("Mul", "Add"), subject.affine.at_rank(rank), strict=True))
    tensor, anchor = subject.source, last
    for op in ops:
        constant = draft.store(last, f"{last.name}.{'scale' if op == 'Mul' else 'shift'}", Tensor(arrays[op], dtype))
        result = subject.result if op == ops[-1] else draft.new_name_like(subject.source, "_scaled")
        new = Node(f"{last.name}/{op}", op, (tensor, constant), (result,), layer=layer, group=last.group)
        tensor, anchor = result, draft.insert_after(anchor, new)


def _shorten(draft: StepDraft, subject: Map) -> Step | None:
    ops = ["Mul"] * (subject.affine.scales or not subject.affine.shifts) + ["Add"] * subject.affine.shifts
    if len(ops) >= len(subject.nodes):
        return None
    _spell_out(draft, subject, ops, Layer(subject.nodes[0].label, "Scale"))
    return _finish(draft, "merge", subject)


def _scale(draft: StepDraft, subject: Map) -> Step | None:
    if not subject.is_batchnorm:
        return None
    _spell_out(draft, subject, ["Mul", "Add"], Layer(subject.nodes[0].label, "Scale"))
    return _finish(draft, "scale", subject)


def activation(editor: Editor, node: Node) -> Outcome:
    """Fusing joins the boxes, as a runtime joins the kernels. The operators stay, so the saved file is standard."""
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
    if other := next((reader for reader in value_readers(editor, source) if reader not in nodes), None):
        reason = f"{other.title} also reads the result of {layer.title}, and needs it without the activation."
        return Refusal(nodes, (Obstacle("second-reader", other, reason),), what)
    draft = StepDraft(editor, nodes)
    for part in nodes:
        draft.put(part.replaced(fused_into=layer.name))
    return draft.step("activation", targets=(layer,), what=what, note=name)


def _layer_behind(editor: Editor, tensor: str) -> Node | None:
    """The Conv, ConvTranspose or Gemm that writes `tensor`, perhaps through a change of layout within its own box."""
    node = first = editor.producers.get(tensor)
    while node and first and first.layer and node.layer == first.layer and node.is_op("Transpose", "Reshape"):
        node = editor.producers.get(node.inputs[0])
    return (
        node if node and first and node.is_op("Conv", "ConvTranspose", "Gemm") and node.layer == first.layer else None
    )


def forced(editor: Editor, node: Node) -> Outcome:
    """Fold although a second reader, padding or a negative factor forbids it. The result is wrong, on purpose."""
    outcomes = [_on_map(attempt, editor, node, force=True) for attempt in (_backward, _forward)]
    return next((step for step in outcomes if isinstance(step, Step) and step.kind == "forced"), None)


Rule = Callable[[Editor, Node], Outcome]
backward: Rule = partial(_on_map, _backward, direction="backward")
forward: Rule = partial(_on_map, _forward, direction="forward")
shorten: Rule = partial(_on_map, _shorten)
copy: Rule = partial(_on_map, _copy)
scale: Rule = partial(_on_map, _scale)

BY_KIND: dict[str, tuple[Rule, ...]] = {
    "backward": (backward,),
    "forward": (forward,),
    "merge": (backward, shorten),
    "activation": (activation,),
    "copy": (copy,),
    "scale": (scale,),
    "forced": (forced,),
}


def match(editor: Editor, node: Node, kind: str) -> Outcome:
    """The step of this kind whose subject starts at `node`, or else why there is none."""
    with np.errstate(all="ignore"):
        outcomes = [rule(editor, node) for rule in BY_KIND[kind]]
    steps = (outcome for outcome in outcomes if isinstance(outcome, Step) and outcome.kind == kind)
    return next(steps, None) or next((outcome for outcome in outcomes if isinstance(outcome, Refusal)), None)
