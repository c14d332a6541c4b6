"""Merge a map into the norm before it, or shorten a chain of constants to one Mul and one Add."""

from foldviz.folding.affine.folds import finish, map_rule, may_be_map, write_as_scale
from foldviz.folding.affine.maps import Map
from foldviz.folding.affine.worked_examples import map_formula
from foldviz.folding.step_draft import StepDraft
from foldviz.folding.steps import Kind, Stage, Step


def _shorten(draft: StepDraft, subject: Map) -> Step | None:
    ops = ["Mul"] * (subject.affine.scales or not subject.affine.shifts) + ["Add"] * subject.affine.shifts
    if len(ops) >= len(subject.nodes):
        return None
    write_as_scale(draft, subject, ops)
    return finish(draft, MERGE, subject)


def _title(step: Step) -> str:
    return f"Merge {step.subject_text}{step.through_text} into {step.targets_text or 'one scale and one shift'}"


MERGE = Kind(
    name="merge",
    stage=Stage.DEFAULT,
    starts_at=may_be_map,
    rule=map_rule(_shorten),
    also_found_by=("backward",),
    title=_title,
    formula=map_formula("Two maps a·x + b in a row are again one such map."),
    meaning="merge with a norm or Scale",
    badge="+ merge",
    button="Fold",
    colours={"light": "#0b7fa8", "dark": "#4cc3ee"},
)
