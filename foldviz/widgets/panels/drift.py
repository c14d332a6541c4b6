"""The tabs that show drift: Weights, Activations, Layers, Channels and Findings."""

from contextlib import suppress

from foldviz.api.comparison import Comparison
from foldviz.drawing.heat import Heat
from foldviz.drift import LayerDrift
from foldviz.errors import FoldvizError
from foldviz.report import figures, rankings, sections
from foldviz.report.markup import Html, join, link, note, tag
from foldviz.text import shape_text
from foldviz.widgets.background import Pending
from foldviz.widgets.panels.int8 import remedies
from foldviz.widgets.panels.page import Page, button, line, take_button

MAX_ROWS = 300
FEW_CHANNELS, MANY_CHANNELS = 6, 100  # in each ranking
METRICS = {"error": "L2", "largest": "Largest", "cosine": "Cosine", "sqnr": "SQNR"}


def weights(page: Page) -> Html:
    state = page.state
    if not state.original.source.has_weights:
        raise FoldvizError(f"{state.original.name} is a definition with no weights. Load it with its weights file.")
    table, layer = state.drift.weights(), page.layer
    try:
        drift = table.layer(layer)
    except FoldvizError:
        return note(
            f"'{layer}' has no matched weights. Select a convolution, a dense layer, or a BatchNorm behind one."
        )
    state.drift.matches.need(drift, "Fitting the factors", lambda: drift.scaled_sides)  # they decide which plots show
    picker = page.channel_picker(drift.channels)
    kind, kinds = page.choice("spread", {"range": "Range", "box": "Box"}, "box" if drift.channels <= 64 else "range")
    owner, chosen = page.options.get("input channel", ("", None))
    plots = figures.weights(drift, page.channel, chosen if owner == layer else None, kind)
    partner = tag("span.muted", f" → {drift.converted_name}") if drift.converted_name != drift.name else None
    return join(
        line(tag("h3", drift.name, partner), kinds),
        _unfolded(page, drift.name),
        picker,
        page.figures(*plots),
    )


def activations(page: Page) -> Html:
    state = page.state
    result = state.drift.layers(state.sample)
    if (layer := _row(result, page.layer)) is None:
        return note(f"'{page.layer}' has no result of its own in both networks. Select a layer near it.")
    picker = page.channel_picker(len(layer.channels))
    metric, metrics = page.choice("metric", METRICS, "error")
    error = f"{Heat.text(layer.error)}; rounding explains up to {Heat.text(layer.expected)}"
    sample = state.sample or 0
    return join(
        _scope(page),
        line(tag("h3", layer.name, title=f"{layer.kind}, {shape_text(layer.shape)}"), metrics),
        tag("p.muted", f"Its result differs by {error}."),
        page.figures(figures.channels(result, layer.name, page.channel, metric)),
        picker,
        page.figures(*figures.one_channel(state.drift.comparison(), layer.name, page.channel, sample), columns=2),
        tag("p.muted", f"These two show sample {sample}."),
    )


def layers(page: Page) -> Html:
    state = page.state
    result, own = state.drift.layers(state.sample), None
    if not state.folding or not state.drift.comparison().verdict.same:
        with suppress(Pending):
            own = state.drift.own_errors(state.sample)
    layer = _row(result, state.layer)
    orders = rankings.orders(result.layers, own)
    order = chosen if (chosen := page.options.get("order", "")) in orders else rankings.RUNNING_ORDER
    name, rows = layer.name if layer else None, orders[order]
    around = layer if order == rankings.RUNNING_ORDER else None
    start = max(0, min(rows.index(around) - MAX_ROWS // 2, len(rows) - MAX_ROWS)) if around else 0
    part = f"Rows {start + 1:,} to {start + MAX_ROWS:,} of {len(rows):,}{', around the selected layer' * bool(around)}."
    return join(
        _scope(page),
        page.figures(figures.depth(result, name), figures.heatmap(result, name, state.channel)),
        tag("p.muted", part) if len(rows) > MAX_ROWS else None,
        rankings.layers(rows[start : start + MAX_ROWS], own, name or "", order),
        sections.unmatched(result),
    )


def channels(page: Page) -> Html:
    state = page.state
    ranked, many = state.drift.channels(state.sample), page.options.get("many channels", False)
    labels = {row.name: row.label for row in state.drift.layers(state.sample).layers}
    count = MANY_CHANNELS if many else FEW_CHANNELS
    more = link(
        "Show fewer" if many else f"Show {MANY_CHANNELS} of each", "option", name="many channels", value=not many
    )
    return join(
        _scope(page),
        rankings.drifting(ranked[:count], labels),
        rankings.changed(ranked.changed[:count]),
        tag("p", more, " · ", link("Save as CSV", "select", tab="Save")),
    )


def findings(page: Page) -> Html:
    state = page.state
    result = state.drift.comparison()
    try:
        found = sections.findings(result, state.drift.findings(), page.figures, state.layer)
    except Pending:
        found = tag("p.muted", "Looking for the cause…")
    accuracy = sections.accuracy(result, state.sample, clickable=True, classes=page.options.get("classes", ()))
    return join(sections.verdict(result) if state.folding else None, found, remedies(page), accuracy, depth(page))


def depth(page: Page) -> Html | None:
    with suppress(Pending):
        result = page.state.drift.layers()
        layer = _row(result, page.state.layer)
        return page.figures(figures.depth(result, layer.name if layer else None))
    return None


def error_per_channel(page: Page) -> Html | None:
    with suppress(Pending, FoldvizError):  # the header says why there is none
        result = page.state.drift.layers()
        plot = figures.channels(result, result.layer(page.layer).name, page.channel)
        return join(page.figures(plot), link("See where it differs", "select", tab="Activations"))
    return None


def _row(result: Comparison, layer: str) -> LayerDrift | None:
    with suppress(FoldvizError):
        return result.layer(layer) if layer else None
    return None


def _unfolded(page: Page, layer: str) -> Html | None:
    if not page.state.folding:
        return None
    stepper = page.state.stepper
    for step in stepper.pending:
        if any(change.node.label == layer for change in step.changes):
            hint = tag("span", "Its fold is still to come.")
            return tag("div.note.line", hint, take_button(step))
    return None


def _scope(page: Page) -> Html | None:
    if page.state.folding and not page.state.position:
        hint = tag("span", "Nothing is folded yet, so nothing drifts.")
        return tag("div.note.line", hint, button("Take a step", "next"))
    if (sample := page.state.sample) is None:
        return None
    return note(f"This is sample {sample} alone. ", link("Show all samples", "sample"))
