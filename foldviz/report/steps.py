"""A step's arithmetic and plots, for the explorer's Step tab and the offline page."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldviz.drift.measuring.weights import quartiles
from foldviz.folding import Change, Step
from foldviz.folding.affine.linear import Kernel
from foldviz.folding.formula import Formula, Grid, Line
from foldviz.graph import Array
from foldviz.report import figures
from foldviz.report.figures import Plot
from foldviz.report.markup import Html, join, row, table, tag


def first_channel(step: Step) -> int:
    """The one to show first, which has the largest γ. Channel 0 is often dead, and shows nothing."""
    return int(np.abs(step.numbers["gamma"]).argmax()) if "gamma" in step.numbers else 0


def equations(formula: Formula) -> Html | None:
    signs = ["", *"+" * (len(formula.grids) - 2), "="]
    kernels = tag("div.kernels", map(_kernel, signs, formula.grids)) if formula.grids else None
    return join(kernels, tag("div.formula", map(_equation, formula.lines))) if formula.lines else None


def parameters(formula: Formula) -> Html | None:
    rows = [row(*parameter) for parameter in formula.parameters if parameter.after]
    if gone := [parameter for parameter in formula.parameters if not parameter.after]:
        names, values, _ = map(", ".join, zip(*gone, strict=True))
        rows.append(row(names, values, tag("span.muted", "folded away")))
    return table((f"channel {formula.channel}", "before", "after"), rows, "parameters") if rows else None


def plots(step: Step, channel: int | None = None, layer: str = "") -> list[Plot]:
    """The weights of the layer that absorbs the step, and for a forward fold the factors of its input channels.

    Of several such layers, this is `layer`, or else the first. Only the plot of the step's own channels selects.
    """
    absorbed = [_Absorbed(change.kernel, change) for change in step.changes if change.kernel]
    if not absorbed:
        return []
    shown = next((each for each in absorbed if each.name == layer), absorbed[0])
    # Concat, Slice and Reshape renumber the channels on the way.
    same = step.affine is not None and shown.change.scale.tolist() == step.affine.scale.ravel().tolist()
    marked = channel if same else None
    if shown.change.side == "output":
        return [figures.weight_ranges(shown, marked)._replace(selects=same)]
    factors = figures.factors(shown, "input", marked)._replace(selects=same)
    return [factors, figures.weight_ranges(shown)._replace(selects=False)]


def several_layers(step: Step) -> Html | None:
    count = sum(1 for change in step.changes if change.kernel)
    return tag("p.muted", f"This is one of the {count} layers that absorb it.") if count > 1 else None


def _kernel(sign: str, grid: Grid) -> Html:
    rows = (tag("tr", (tag("td", cell) if cell else tag("td.padding", "0") for cell in cells)) for cells in grid.rows)
    kernel = tag("table.sum" if sign == "=" else "table", tag("caption", grid.title), rows)
    return tag("div", tag("b", sign) if sign else None, kernel)


def _equation(equation: Line) -> Html:
    parts = (("i", equation.rule), ("span", equation.numbers), ("b", equation.value))
    return join(tag("i", equation.symbol), tag("div", ((tag(name, f"= {text}"), " ") for name, text in parts if text)))


@dataclass(frozen=True)
class _Absorbed:
    """As much of a `WeightDrift` as these plots need, for a step that may not have been taken yet."""

    kernel: Kernel
    change: Change

    @property
    def name(self) -> str:
        return self.change.node.label

    @property
    def input_factor(self) -> Array:
        return self.change.scale

    @cached_property
    def before(self) -> Array:
        return quartiles(self.kernel, self.change.weight_before)

    @cached_property
    def after(self) -> Array:
        return quartiles(self.kernel, self.change.weight_after)
