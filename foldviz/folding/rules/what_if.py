"""Step to a network with a deliberate mistake in it. The caller makes that network, so there is no rule."""

from foldviz.errors import FoldvizError
from foldviz.folding.formula import Formula
from foldviz.folding.steps import Kind, Stage, Step
from foldviz.graph import Edit, Graph
from foldviz.graph.shapes import Shapes


def step_between(current: Graph, changed: Graph, note: str, shapes: Shapes) -> Step:
    edit = Edit.between(current, changed)
    readers = (node for name in edit.weights for node in current.readers.get(name, ()))
    subject = tuple(dict.fromkeys((*edit.removed, *readers))) or edit.added
    if not subject:
        raise FoldvizError(f"This changes nothing: {note}.")
    return Step(WHAT_IF, subject, edit, shapes, note=note)


WHAT_IF = Kind(
    name="what-if",
    stage=Stage.INEXACT,
    starts_at=lambda editor, node: False,
    rule=None,
    title=lambda step: f"What if: {step.note}",
    formula=lambda step, channel: Formula(step.title, f"This is wrong on purpose. {step.note}"),
    meaning="what if (inexact)",
    badge="what if",
    button="Try it",
    colours={"light": "#cf2d43", "dark": "#ff7585"},
)
