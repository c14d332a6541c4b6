"""What the rules that fold a map share: finding it at a node, moving it either way, and finishing the step."""

from collections.abc import Callable

from msgspec.structs import replace

from foldviz.folding.affine.cancellation import offsets, require_no_cancelling, require_small_offsets
from foldviz.folding.affine.integer_layers import require_safe_to_fuse
from foldviz.folding.affine.maps import SPELT_OPS, Map, batchnorm_map, chain, constant_map, parameter_type, spelt_map
from foldviz.folding.affine.passing import known_shape
from foldviz.folding.affine.sweep import Backward, Forward
from foldviz.folding.step_draft import StepDraft, require_digits_kept
from foldviz.folding.steps import Blocked, Kind, Outcome, Refusal, Rule, Side, Step
from foldviz.graph import Editor, Layer, Node, Tensor
from foldviz.graph.channel_maps import ARITHMETIC


def may_be_map(editor: Editor, node: Node) -> bool:
    if node.op in ARITHMETIC and any(map(editor.is_constant, node.inputs)):
        return not node.fused_into
    return node.op == "BatchNormalization" or (node.op in SPELT_OPS and spelt_map(editor, node) is not None)


def map_rule(attempt: Callable[[StepDraft, Map], Step | None], direction: str = "", force: bool = False) -> Rule:
    """The rule that tries `attempt` on each map that starts at a node. `direction` labels its obstacles."""

    def rule(editor: Editor, node: Node) -> Outcome:
        refusal = None
        for subject in editor.memoised(("maps", node), lambda: _maps_at(editor, node)):
            try:
                return attempt(StepDraft(editor, subject.nodes, force), subject) or refusal
            except Blocked as blocked:
                obstacle = replace(blocked.obstacle, direction=direction)
                refusal = refusal or Refusal(subject.nodes, (obstacle,), subject.what)
        return refusal

    return rule


def _maps_at(editor: Editor, node: Node) -> list[Map]:
    """A BatchNorm; or a whole chain of constant maps, and then its first link alone."""
    if node.is_op("BatchNormalization"):
        return [batchnorm_map(StepDraft(editor), node)]
    if not (head := constant_map(editor, node) or spelt_map(editor, node)):
        return []
    whole = chain(editor, head)
    return [head] if whole is head else [whole, head]


def fold_backward(draft: StepDraft, subject: Map) -> None:
    producer = draft.editor.producers.get(subject.source)
    if producer and producer.scope != subject.nodes[0].scope and subject.result in draft.editor.exposed:
        reason = f"{producer.title} lies outside this subgraph, whose result must be computed inside it."
        raise Blocked("graph-output", producer, reason)
    draft.renames[subject.source] = subject.result  # it takes on the result's value, and so its name
    Backward(draft).run(subject.source, subject.affine, subject.nodes[0])
    _require_sound(draft, subject, "output")


def fold_forward(draft: StepDraft, subject: Map) -> None:
    draft.renames[subject.result] = subject.source
    Forward(draft).run(subject.result, subject.affine)
    if not draft.changes:
        raise Blocked("not-linear", subject.nodes[-1], "No layer reads its result.")
    _require_sound(draft, subject, "input")


def _require_sound(draft: StepDraft, subject: Map, side: Side) -> None:
    require_no_cancelling(draft, subject, side)
    require_safe_to_fuse(draft)
    # A fold leaves fewer nodes, or fewer BatchNorms and no more nodes. That is why folding ends.
    added = sum(name not in draft.editor.nodes and name not in draft.constants for name in draft.nodes)
    if added >= len(subject.nodes) + subject.is_batchnorm:
        layer = draft.changes[0].node
        reason = f"{layer.title} has no bias, so the shift would stay behind as an Add, which saves nothing."
        raise Blocked("no-saving", layer, reason)


def write_as_scale(draft: StepDraft, subject: Map, ops: list[str]) -> None:
    """Replace the subject by a Mul and an Add, or by one of them."""
    editor, last = draft.editor, subject.nodes[-1]
    rank = len(known_shape(draft, last, subject.source)) if subject.affine.axes else 0
    dtype = editor.original.shapes.dtype(subject.source) or parameter_type(editor, subject)
    require_small_offsets(last, offsets(subject, "input"), dtype, "input")
    require_digits_kept(last, Tensor(subject.affine.scale, dtype), subject.affine.scale)
    arrays = dict(zip(("Mul", "Add"), subject.affine.at_rank(rank), strict=True))
    tensor, anchor, layer = subject.source, last, Layer(subject.nodes[0].label, "Scale")
    for op in ops:
        constant = draft.store(last, f"{last.name}.{'scale' if op == 'Mul' else 'shift'}", Tensor(arrays[op], dtype))
        result = subject.result if op == ops[-1] else draft.new_name_like(subject.source, "_scaled")
        new = Node(f"{last.name}/{op}", op, (tensor, constant), (result,), layer=layer, group=last.group)
        tensor, anchor = result, draft.insert_after(anchor, new)
    require_safe_to_fuse(draft)


def finish(draft: StepDraft, kind: Kind, subject: Map, targets: tuple[Node, ...] = ()) -> Step:
    return draft.step(kind, targets, affine=subject.affine, numbers=subject.numbers, what=subject.what)
