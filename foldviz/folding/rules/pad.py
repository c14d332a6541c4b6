"""Make a Pad with zeros the padding of the Convs that read it, or of the pointwise Conv before it."""

from foldviz.folding.affine.integer_layers import require_float_input
from foldviz.folding.affine.maps import shape_of
from foldviz.folding.affine.passing import padded, pads_nonzero
from foldviz.folding.branches import Window
from foldviz.folding.formula import Formula, Line
from foldviz.folding.step_draft import StepDraft
from foldviz.folding.steps import Blocked, Kind, Stage, Step
from foldviz.folding.sums import private_producer
from foldviz.folding.windows import conv_attributes, windows_of
from foldviz.graph import Editor, Node

Amounts = dict[int, tuple[int, int]]


def _fold(editor: Editor, pad: Node) -> Step | None:
    if not pad.is_op("Pad") or editor.is_constant(pad.outputs[0]):
        return None
    draft, readers = StepDraft(editor, (pad,)), list(editor.readers(pad.outputs[0]))
    try:
        return _into_readers(draft, pad, readers) if readers else None
    except Blocked:
        if step := _into_producer(StepDraft(editor, (pad,)), pad, readers):
            return step
        if any(reader.is_op("Conv") for reader in readers):
            raise
    return None


def _zeros(draft: StepDraft, pad: Node) -> Amounts:
    amounts, mode = padded(draft, pad), pad.attrs.get("mode", "constant")
    if amounts and (mode != "constant" or pads_nonzero(draft, pad)):
        how = "with another constant" if mode == "constant" else f"in the mode '{mode}'"
        raise Blocked("padding", pad, f"{pad.title} pads {how}, and a Conv pads only with zeros.")
    if any(axis < 2 or min(ends) < 0 for axis, ends in amounts.items()):
        raise Blocked("padding", pad, f"{pad.title} crops, or pads the batch or the channels, which a Conv cannot do.")
    return amounts


def _into_readers(draft: StepDraft, pad: Node, readers: list[Node]) -> Step:
    amounts, result = _zeros(draft, pad), pad.outputs[0]
    if result in draft.editor.exposed:
        raise Blocked("graph-output", pad, f"The result of {pad.title} is also an output, and must stay.")
    for conv in readers:
        if not conv.is_op("Conv") or result in conv.inputs[1:]:
            raise Blocked("second-reader", conv, f"{conv.title} also reads the result of {pad.title}, as it is.")
        require_float_input(draft, conv)
        _widen(draft, conv, _windows(draft, conv), amounts)
        draft.set_input(conv, 0, pad.inputs[0])
    return draft.step(PAD, tuple(readers))


def _into_producer(draft: StepDraft, pad: Node, readers: list[Node]) -> Step | None:
    """With one tap and no bias, a Conv turns zeros into zeros."""
    editor = draft.editor
    conv = private_producer(editor, pad.inputs[0], pad)
    if not (conv and conv.is_op("Conv")) or (pad.layer and any(reader.layer == pad.layer for reader in readers)):
        return None
    try:
        amounts, windows = _zeros(draft, pad), _windows(draft, conv)
        biased = conv.operand(2) and draft.require_constant(conv, conv.inputs[2], "bias").exact().any()
        if biased or any(window.size > 1 for axis, window in enumerate(windows, 2) if axis in amounts):
            return None
        require_float_input(draft, conv)
        _widen(draft, conv, windows, amounts, of_result=True)
        draft.put(draft.current(conv).replaced(outputs=pad.outputs))
        draft.consulted += readers
        return draft.step(PAD, (conv,))
    except Blocked:  # nobody expects a Pad to fold this way, so it is no refusal
        return None


def _windows(draft: StepDraft, conv: Node) -> tuple[Window, ...]:
    weight = draft.require_constant(conv, conv.inputs[1], "weight")
    return windows_of(conv, weight.shape[2:], shape_of(draft.editor, conv.inputs[0]))


def _widen(
    draft: StepDraft, conv: Node, windows: tuple[Window, ...], amounts: Amounts, of_result: bool = False
) -> None:
    wider = []
    for axis, window in enumerate(windows, 2):
        before, after = (amount * (window.stride if of_result else 1) for amount in amounts.get(axis, (0, 0)))
        wider.append(window._replace(before=window.before + before, after=window.after + after))
    changed = draft.set_attrs(conv, pads=conv_attributes(wider)["pads"], auto_pad=None)
    draft.put(changed.replaced(absorbed=(*conv.absorbed, draft.subject[0].label)))


def _formula(step: Step, channel: int) -> Formula:
    conv = step.targets[0]
    idea = "A Conv reads zeros beyond its border without storing them, so it can do the work of the Pad."
    if conv.outputs[0] in step.subject[0].inputs:
        idea = "A Conv with one tap and no bias turns zeros into zeros, so it can pad its input in place of its result."
    new = next(node for node in step.edit.added if node.name == conv.name).attrs["pads"]
    old = conv.attrs.get("pads", [0] * len(new))
    numbers = f"{old} + {[a - b for a, b in zip(new, old, strict=True)]}" if "auto_pad" not in conv.attrs else ""
    return Formula(step.title, idea, lines=(Line("pads′", "pads + zeros of the Pad", numbers, str(new)),))


PAD = Kind(
    name="pad",
    stage=Stage.DEFAULT,
    starts_at=lambda editor, node: node.op == "Pad",
    rule=_fold,
    title=lambda step: f"Fold {step.subject_text} into the padding of {step.targets_text}",
    formula=_formula,
    meaning="fold a Pad into its Conv",
    badge="pad",
    button="Fold",
    colours={"light": "#4f6f1d", "dark": "#a5cf62"},
)
