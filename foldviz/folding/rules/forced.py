"""Fold although a second reader, padding or a negative factor forbids it. The result is wrong, on purpose."""

from foldviz.folding.affine.folds import finish, fold_backward, fold_forward, map_rule, may_be_map
from foldviz.folding.affine.maps import Map
from foldviz.folding.affine.worked_examples import map_formula
from foldviz.folding.step_draft import StepDraft
from foldviz.folding.steps import Kind, Stage, Step
from foldviz.graph import Editor, Node


def _force(editor: Editor, node: Node) -> Step | None:
    outcomes = (map_rule(attempt, force=True)(editor, node) for attempt in (_backward, _forward))
    return next((outcome for outcome in outcomes if isinstance(outcome, Step)), None)


def _backward(draft: StepDraft, subject: Map) -> Step | None:
    fold_backward(draft, subject)
    return finish(draft, FORCED, subject) if draft.overruled else None


def _forward(draft: StepDraft, subject: Map) -> Step | None:
    fold_forward(draft, subject)
    return finish(draft, FORCED, subject) if draft.overruled else None


FORCED = Kind(
    name="forced",
    stage=Stage.INEXACT,
    starts_at=may_be_map,
    rule=_force,
    title=lambda step: f"Force {step.subject_text}{step.through_text} into {step.targets_text}",
    formula=lambda step, channel: map_formula(f"This is wrong on purpose. {step.note}")(step, channel),
    meaning="forced fold (inexact)",
    badge="forced",
    button="Force it",
    colours={"light": "#cf2d43", "dark": "#ff7585"},
)
