"""Clip a gate's input where the gate stops changing. It takes measured ranges, so there is no rule."""

from foldviz.folding.formula import Formula, Line
from foldviz.folding.steps import Kind, Stage, Step


def _formula(step: Step, channel: int) -> Formula:
    low, high = step.numbers["limits"]
    idea = (
        f"The gate's input reaches {step.numbers['range'].max():.3g}, but the gate changes only within narrower "
        "limits. A quantiser takes the Clip as its range, and so has finer steps, and the Clip itself goes."
    )
    return Formula(step.title, idea, lines=(Line("gate(x)", f"gate(clip(x, {low:.3g}, {high:.3g}))"),))


SATURATE = Kind(
    name="saturate",
    stage=Stage.OPT_IN,
    starts_at=lambda editor, node: False,
    rule=None,
    title=lambda step: f"Clip the input of {step.subject_text} where it saturates",
    formula=_formula,
    meaning="clip a gate's input",
    badge="clip",
    button="Clip",
    colours={"light": "#5a6b00", "dark": "#c3d65a"},
)
