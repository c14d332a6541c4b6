"""Fold a map into the layers before it: a·(W·x + bias) + b = (a·W)·x + (a·bias + b)."""

from foldviz.folding.affine.folds import finish, fold_backward, map_rule, may_be_map
from foldviz.folding.affine.maps import Map
from foldviz.folding.affine.worked_examples import map_formula
from foldviz.folding.rules.merge import MERGE
from foldviz.folding.step_draft import StepDraft
from foldviz.folding.steps import Kind, Stage, Step


def _fold(draft: StepDraft, subject: Map) -> Step:
    fold_backward(draft, subject)
    into_layer = any(change.kernel for change in draft.changes)
    return finish(draft, BACKWARD if into_layer else MERGE, subject)


BACKWARD = Kind(
    name="backward",
    stage=Stage.FIRST,
    starts_at=may_be_map,
    rule=map_rule(_fold, "backward"),
    title=lambda step: f"Fold {step.subject_text}{step.through_text} into {step.targets_text or 'constants'}",
    formula=map_formula(
        "At inference this is only a·y + b per channel, so the layer that computes y can scale its own weights "
        "and bias instead."
    ),
    meaning="fold into the layer before",
    badge="↑ fold",
    button="Fold",
    colours={"light": "#b85a00", "dark": "#f5a840"},
)
