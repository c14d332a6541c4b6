"""The steps of equalising. `quantizing/` makes them from measured ranges, so they have no rule."""

from foldviz.folding.formula import Formula, Line
from foldviz.folding.steps import Kind, Stage, Step

_COLOURS = {"light": "#0a6fa8", "dark": "#5cc1f2"}


def _equalize_formula(step: Step, channel: int) -> Formula:
    assert step.affine is not None
    s = 1 / float(step.affine.scale.flat[channel])
    idea = (
        "One 8-bit scale serves all of a tensor's channels, so a narrow channel gets few levels. Each channel is "
        "divided by a factor s in the layers that write it, and multiplied by s in those that read it."
    )
    lines = [Line("s", "", "", f"{s:.4g}"), Line("W′, b′", "W / s, b / s, in the layers that write it")]
    if "range" in step.numbers:
        before = float(step.numbers["range"][channel])
        lines.append(Line("range′", "range / s", f"{before:.4g} / {s:.4g}", f"{before / s:.4g}"))
    added = {node.op for node in step.edit.added if node.name in step.edit.anchors}
    lines += [Line("x·gate(x) / s", "u·gate(s·u), where u = x / s")] * ("Mul" in added)
    lines += [Line("min(x, cap) / s", "min(u, cap / s), where u = x / s")] * ("Min" in added)
    return Formula(step.title, idea, channel, (*lines, Line("W′", "W · s, in the layers that read it")))


def _saturate_formula(step: Step, channel: int) -> Formula:
    low, high = step.numbers["limits"]
    idea = (
        f"The gate's input reaches {step.numbers['range'].max():.3g}, but the gate changes only within narrower "
        "limits. A quantiser takes the Clip as its range, and so has finer steps, and the Clip itself goes."
    )
    return Formula(step.title, idea, lines=(Line("gate(x)", f"gate(clip(x, {low:.3g}, {high:.3g}))"),))


EQUALIZE = Kind(
    name="equalize",
    stage=Stage.OPT_IN,
    starts_at=lambda editor, node: False,
    rule=None,
    title=lambda step: f"Equalise the channels of {step.subject_text}{step.through_text}",
    formula=_equalize_formula,
    meaning="equalise channel ranges",
    badge="equalise",
    button="Equalise",
    colours=_COLOURS,
)
SATURATE = Kind(
    name="saturate",
    stage=Stage.OPT_IN,
    starts_at=lambda editor, node: False,
    rule=None,
    title=lambda step: f"Clip the input of {step.subject_text} where it saturates",
    formula=_saturate_formula,
    meaning="clip a gate's input",
    badge="clip",
    button="Clip",
    colours=_COLOURS,
)
