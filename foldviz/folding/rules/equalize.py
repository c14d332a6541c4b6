"""Divide each channel by a factor. `quantizing/` chooses the factors from measured ranges, so there is no rule."""

from foldviz.folding.formula import Formula, Line
from foldviz.folding.steps import Kind, Stage, Step


def _formula(step: Step, channel: int) -> Formula:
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


EQUALIZE = Kind(
    name="equalize",
    stage=Stage.OPT_IN,
    starts_at=lambda editor, node: False,
    rule=None,
    title=lambda step: f"Equalise the channels of {step.subject_text}{step.through_text}",
    formula=_formula,
    meaning="equalise channel ranges",
    badge="equalise",
    button="Equalise",
    colours={"light": "#0a6fa8", "dark": "#5cc1f2"},
)
