"""Fold a map into all the layers that read it: W·(a·x + b) + bias = (W·a)·x + (bias + W·b)."""

from foldviz.folding.affine.folds import finish, fold_forward, map_rule, may_be_map
from foldviz.folding.affine.maps import Map
from foldviz.folding.affine.worked_examples import map_formula
from foldviz.folding.step_draft import StepDraft
from foldviz.folding.steps import Kind, Stage, Step


def _fold(draft: StepDraft, subject: Map) -> Step:
    fold_forward(draft, subject)
    return finish(draft, FORWARD, subject)


FORWARD = Kind(
    name="forward",
    stage=Stage.DEFAULT,
    starts_at=may_be_map,
    rule=map_rule(_fold, "forward"),
    title=lambda step: f"Fold {step.subject_text} forward{step.through_text} into {step.targets_text or 'constants'}",
    formula=map_formula(
        "At inference this is only a·x + b per channel. The layer that reads it can scale its weights by a, "
        "and add its constant response to b to its bias."
    ),
    meaning="fold into the layer after",
    badge="↓ fold",
    button="Fold",
    colours={"light": "#7c3aed", "dark": "#b794ff"},
)
