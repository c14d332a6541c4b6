"""Turn a BatchNorm into a Mul and an Add, which TensorRT takes as one Scale layer."""

from foldviz.folding.affine.folds import finish, map_rule, may_be_map, write_as_scale
from foldviz.folding.affine.maps import Map
from foldviz.folding.affine.worked_examples import map_formula
from foldviz.folding.step_draft import StepDraft
from foldviz.folding.steps import Kind, Stage, Step


def _scale(draft: StepDraft, subject: Map) -> Step | None:
    if not subject.is_batchnorm:
        return None
    write_as_scale(draft, subject, ["Mul", "Add"])
    return finish(draft, SCALE, subject)


SCALE = Kind(
    name="scale",
    stage=Stage.OPT_IN,
    starts_at=may_be_map,
    rule=map_rule(_scale),
    title=lambda step: f"Turn {step.subject_text} into a channel Scale",
    formula=map_formula(
        "TensorRT has no BatchNorm layer. Its Scale layer computes (x·scale + shift)^power per channel, "
        "with scale = a, shift = b and power = 1."
    ),
    meaning="BatchNorm as a Scale",
    badge="scale",
    button="Make a Scale",
    colours={"light": "#7a7000", "dark": "#d3c84a"},
)
