"""Fold the gamma and beta of a fused LayerNorm, RMSNorm, GroupNorm or InstanceNorm into the layers that read it.

Where they are spelt as a Mul and an Add, they are a map like any other, and fold by default.
"""

import numpy as np

from foldviz.folding.affine.cancellation import require_no_cancelling
from foldviz.folding.affine.folds import finish
from foldviz.folding.affine.integer_layers import require_safe_to_fuse
from foldviz.folding.affine.maps import NORMS, norm_map
from foldviz.folding.affine.sweep import Forward
from foldviz.folding.affine.worked_examples import map_formula
from foldviz.folding.step_draft import StepDraft
from foldviz.folding.steps import Blocked, Kind, Stage, Step
from foldviz.graph import Editor, Node, Tensor


def _fold(editor: Editor, node: Node) -> Step | None:
    if not node.is_op(*NORMS):
        return None
    gamma, *beta = (editor.constant(name) for name in node.inputs[1:] if name)
    if gamma and (gamma.exact() == 1).all() and all(each and not each.exact().any() for each in beta):
        return None
    draft = StepDraft(editor, (node,))
    subject = norm_map(draft, node)
    Forward(draft).run(subject.result, subject.affine)
    if not draft.changes:
        raise Blocked("not-linear", node, "No layer reads its result.")
    if other := next((change.node for change in draft.changes if change.node.op in NORMS), None):
        raise Blocked("not-linear", other, f"Its result is added to that of {other.title}, which has another γ.")
    require_no_cancelling(draft, subject, "input")
    require_safe_to_fuse(draft)
    old = draft.operand(node, 1)
    plain = [np.ones(old.shape), np.zeros(old.shape)][: 2 if node.op in NORMS[2:] else 1]  # only those need a beta
    names = (draft.store(node, name, Tensor(x, old.dtype)) for name, x in zip(node.inputs[1:], plain, strict=False))
    draft.put(draft.current(node).replaced(inputs=(node.inputs[0], *names)))
    return finish(draft, NORM, subject)


NORM = Kind(
    name="norm",
    stage=Stage.OPT_IN,
    starts_at=lambda editor, node: node.op in NORMS,
    rule=_fold,
    unasked="It applies γ and β in the pass that normalises, so folding them saves no work. The kind 'norm' does it.",
    title=lambda step: f"Fold γ and β of {step.subject_text}{step.through_text} into {step.targets_text}",
    formula=map_formula(
        "The mean and the variance depend on each sample, and stay. What follows them is only a·x + b with a = γ and "
        "b = β, which the layers that read it can take into their weights and biases."
    ),
    meaning="fold a norm's γ and β",
    badge="↓ γ β",
    button="Fold γ and β",
    colours={"light": "#4b55c4", "dark": "#9aa3ff"},
)
