"""The int8 tab: a layer's channel ranges against the quantiser's grid, and the tensors whose rounding costs most."""

from contextlib import suppress

from foldviz.errors import FoldvizError
from foldviz.quantizing.sensitivity import Sensitivity
from foldviz.report import rounding
from foldviz.report.figures import Plot
from foldviz.report.markup import Html, join, note, tag
from foldviz.widgets.background import Pending
from foldviz.widgets.panels.page import Page, line


def panel(page: Page) -> Html:
    state = page.state
    ranges, result = state.drift.ranges(), state.drift.comparison()
    costs: list[Sensitivity] = []
    ranking: Html | None = tag("p.muted", "Rounding one tensor at a time…")
    with suppress(Pending):
        costs = state.drift.costliest_tensors()
        plain = "once the folded network is quantised, with one scale per weight"
        whose = "in the converted network" if result.has_sensitivity else plain
        ranking = rounding.sensitivity(costs, f"The output error with only this rounded, {whose}.", state.layer)
    if not state.layer:
        return join(ranking)
    default = next((row.kind for row in costs if row.layer == state.layer), "activation")
    kind, kinds = page.choice("rounded", {"activation": "Result", "weight": "Weight"}, default)
    try:
        rows = ranges.of(state.layer, kind)
    except FoldvizError as error:
        return join(line(tag("h3", state.layer), kinds), note(str(error)), ranking)
    options = (("channel", page.channel),)
    plots = (Plot(f"Ranges {row.stage}", "ranges", (row,), options, "output", height=135) for row in rows)
    return join(
        line(tag("h3", state.layer), kinds),
        note("These ranges come from random inputs. Pass real ones with inputs=.") if result.generated else None,
        tag("p.muted", "All channels share one 8-bit grid. A line marks every 16th level."),
        page.figures(*plots, columns=1),
        ranking,
    )


def remedies(page: Page) -> Html | None:
    """For the Findings tab."""
    if page.state.drift.comparison().number_type != "int8":
        return None
    try:
        return rounding.remedies(page.state.drift.remedies())
    except Pending:
        return tag("p.muted", "Trying remedies…")
