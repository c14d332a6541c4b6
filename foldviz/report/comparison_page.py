"""The report: one HTML file that needs no network and no kernel."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from foldviz.diagnosis.findings import Finding, with_largest_share
from foldviz.diagnosis.result import Diagnosis
from foldviz.drawing import draw
from foldviz.drawing.heat import Heat
from foldviz.drift import LayerDrift, Outcome
from foldviz.graph import Graph
from foldviz.progress import one_bar, track
from foldviz.report import figures, rankings, rounding, sections
from foldviz.report.figures import Plot
from foldviz.report.markup import Html, facts, note, tag
from foldviz.report.page import document, read
from foldviz.saving import PathLike, require_writable, write_file
from foldviz.text import counted, listed

CARD_PLOT = 640  # pixels
DETAILED_LAYERS = 3  # those with findings first, then those with the largest own error
MAX_DETAILED, MAX_ROWS = 6, 2000
RANKED_CHANNELS = 10
WIDE, NARROW, GRAPH_HEIGHT = 540, 360, 480  # pixels; a narrow plot keeps its size on a phone


def save_html(result: Diagnosis, path: PathLike, overwrite: bool = True, classes: Sequence[str] = ()) -> Path:
    require_writable(path, overwrite=overwrite, sources=result.read_from)
    write_file(path, page(result, classes), overwrite)
    return Path(path)


@one_bar()
def page(result: Diagnosis, classes: Sequence[str]) -> str:
    title = f"{result.original.name} against {result.converted.name}"
    found = () if result.verdict.same else result.findings
    _ = result.ranking  # measures the own errors, with a progress bar
    own = {row.name: row.own_error for row in result.layers}
    first = sections.main_layer_of(result, worst) if (worst := with_largest_share(found)) else ""
    inexact = getattr(result.converted, "inexact", ())
    detailed, ranked = _detailed(result, found, own), result.channels
    plotted = {row.label for row in detailed}
    body = tag(
        "main.report",
        tag("p.muted", "foldviz report"),
        tag("h1", title),
        sections.verdict(result),
        note(f"The converted network is inexact on purpose: {listed(inexact)}.", tone="warning") if inexact else None,
        _facts(result),
        (tag("h2", "Findings"), sections.findings(result, found, _in_card, plotted=plotted)) if found else None,
        rounding.remedies(result.remedies),
        sections.accuracy(result, classes=classes),
        tag("h2", "The graphs, by each block's own error"),
        _graphs(result, own, first),
        tag("h2", "Drift along the network"),
        _figures([figures.depth(result)._replace(height=240), figures.heatmap(result)], WIDE),
        tag(
            "div.rankings",
            rankings.drifting(ranked[:RANKED_CHANNELS], {row.name: row.label for row in result.layers}),
            rankings.changed(ranked.changed[:RANKED_CHANNELS]),
        ),
        (_detail(result, row, found) for row in track(detailed, "Plotting")),
        tag("h2", "Layers"),
        tag("p.muted", "The error is a layer's relative L2 difference. Its own error leaves out what it inherits."),
        _layers(result, own),
        sections.unmatched(result),
    )
    return document(title, body, read("comparison_page.js"))


def _layers(result: Diagnosis, own: dict[str, float]) -> Html:
    """The table carries the order of its rows for each heading."""
    worst = {*sorted(result.layers, key=lambda row: -own[row.name])[:MAX_ROWS]}
    index = {row: place for place, row in enumerate(row for row in result.layers if row in worst)}
    orders = {column: [index[row] for row in rows] for column, rows in rankings.orders(list(index), own).items()}
    part = tag("p.muted", f"The {MAX_ROWS:,} with the largest own error.") if len(worst) < len(own) else None
    return tag("div", part, rankings.layers(list(index), own, wide=True), data_orders=json.dumps(orders))


def _facts(result: Diagnosis) -> Html:
    def described(side: Graph | None) -> str:
        if side is None:
            return "recorded activations"
        return f"{side.source.format}, {counted(len(side.nodes), 'node')}, {counted(side.batchnorms, 'BatchNorm')}"

    return facts(
        ("Original", described(result.original)),
        ("Converted", f"{described(result.converted_graph)}; {result.number_type}"),
        ("Data", counted(result.samples, "seeded random input" if result.generated else "sample")),
        ("Layers", f"{len(result.layers):,} matched, {len(result.unmatched):,} without a partner"),
    )


def _graphs(result: Diagnosis, own: dict[str, float], selected: str) -> Html:
    """Each graph carries the names that its boxes have in the other one."""
    sides = {"original": result.original, "converted": result.converted_graph}
    panes = []
    for side, network in sides.items():
        if network is not None:
            colours = sections.colours(result.layers, own, converted=side == "converted")
            drawing = draw(network, patterns=False, colours=colours, colour_title="own error")
            viewer = Html(drawing.html(GRAPH_HEIGHT, "light"))
            panes.append(tag("div.graph", tag("h3", side.capitalize()), viewer, id=side))
    rows = [(r.label, r.labels, r.converted_label, r.converted_labels) for r in result.layers]
    return tag("div.graphs", panes, data_rows=json.dumps(rows), data_selected=selected)


def _in_card(plot: figures.Plot) -> Html:
    return tag("div.figures", plot.for_file(CARD_PLOT), style=f"--columns:1;max-width:{CARD_PLOT}px")


def _detailed(result: Diagnosis, found: Iterable[Finding], own: dict[str, float]) -> list[LayerDrift]:
    faulty = [result.layer(place) for finding in found if (place := sections.main_layer_of(result, finding))]
    worst = sorted(result.layers, key=lambda row: -own[row.name])
    return list(dict.fromkeys([*faulty, *worst]))[: min(max(len(faulty), DETAILED_LAYERS), MAX_DETAILED)]


def _detail(result: Diagnosis, row: LayerDrift, found: Iterable[Finding]) -> Html:
    blamed = (channel for finding in found if finding.layer == row.name for channel in finding.channels)
    channel = next(blamed, row.worst_channel)
    weights = sections.weights_of(result, row.name)
    plots = [figures.channels(result, row.name), *figures.one_channel(result, row.name, channel)]
    badge, remark = _health(result, row, found)
    return tag(
        "section.detail",
        tag("h2", badge, row.name, tag("span.muted", f" {row.kind}")),
        tag("p.muted", remark),
        _figures(plots + (figures.weights(weights) if weights else []), NARROW),
        data_layer=row.label,
        data_channel=channel,
    )


def _health(result: Diagnosis, row: LayerDrift, found: Iterable[Finding]) -> tuple[Html, str]:
    """A badge and a sentence, so that a layer which only fills up the plots is not taken for a faulty one."""
    errors = f"Its own error is {Heat.text(row.own_error)}. With what it inherits, the error is {Heat.text(row.error)}."
    causes = [each.cause for each in found if each.layer == row.name or set(each.nodes) & set(row.nodes)]
    if causes or row.suspect:
        return tag("span.badge.bad", listed(dict.fromkeys(causes)) or "suspect"), errors
    if result.verdict.outcome is Outcome.CANNOT_TELL or result.verdict.collapsed:
        return tag("span.badge", "no fault found"), errors
    return tag("span.badge.good", "healthy"), f"{errors} Rounding explains its own, and it is shown for reference."


def _figures(plots: list[Plot], width: int) -> Html:
    return tag("div.plots", (plot.for_file(width) for plot in plots), style=f"--width:{width}px")
