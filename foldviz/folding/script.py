"""Writing steps as Python that takes them again."""

from foldviz.errors import FoldvizError
from foldviz.folding.steps import Step
from foldviz.graph import Graph


def replay_script(original: Graph, target: str | None, taken: list[Step]) -> str:
    if kinds := [step.kind for step in taken if step.definition.rule is None]:
        what = "A what-if" if "what-if" in kinds else "Equalising"
        raise FoldvizError(f"{what} cannot be replayed as a script. Undo it first.")
    source = original.source
    arguments = [repr(str(path.absolute())) for path in source.paths[:2]]
    arguments += [f"inputs={dict(source.example_shapes)!r}"] * bool(source.example_shapes)
    loaded = f"net = fv.load({', '.join(arguments)})"
    lines = [
        "import foldviz as fv\n",
        loaded if source.paths and not original.removed else "# `net` is the network that the steps start from.",
        f"stepper = fv.Stepper(net{f', target={target!r}' if target else ''})",
        *(f"stepper.apply({step.subject[0].name!r}, kind={step.kind!r})" for step in taken),
        "folded = stepper.network\n",
    ]
    return "\n".join(lines)
