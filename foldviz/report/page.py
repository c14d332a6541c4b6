"""The report: one HTML file that needs no network and no kernel."""

import json
from collections.abc import Iterable
from pathlib import Path

from foldviz.diagnosis.findings import Finding
from foldviz.diagnosis.result import Diagnosis
from foldviz.drawing import draw
from foldviz.drift import LayerDrift
from foldviz.errors import FoldvizError
from foldviz.graph import Graph
from foldviz.progress import one_bar, track
from foldviz.report import figures, rounding, sections
from foldviz.report.figures import Plot
from foldviz.report.markup import Html, facts, join, note, tag
from foldviz.saving import PathLike, require_writable, write_file
from foldviz.text import counted, listed

DETAILED_LAYERS = 3  # those with findings first, then those with the largest own error
MAX_DETAILED, MAX_ROWS = 6, 2000
WIDTH, SCALE, GRAPH_HEIGHT = 540, 1.5, 480
# The content security policy makes the browser refuse any request, whatever a layer is named.
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'; form-action 'none'"


def save_html(result: Diagnosis, path: PathLike, overwrite: bool = True) -> Path:
    require_writable(path, overwrite=overwrite, sources=result.read_from)
    write_file(path, page(result), overwrite)
    return Path(path)


@one_bar()
def page(result: Diagnosis) -> str:
    title = f"{result.original.name} against {result.converted.name}"
    found = () if result.verdict.same else result.findings
    _ = result.ranking  # measures the own errors, with a progress bar
    own = {row.name: row.own_error for row in result.layers}
    first = next((sections.main_layer_of(result, finding) for finding in found), "")
    inexact = getattr(result.converted, "inexact", ())
    worst = {*sorted(result.layers, key=lambda row: -own[row.name])[:MAX_ROWS]}
    body = tag(
        "main.report",
        tag("p.muted", "foldviz report"),
        tag("h1", title),
        sections.verdict(result),
        note(f"The converted network is inexact on purpose: {listed(inexact)}.", tone="warning") if inexact else None,
        _facts(result),
        (tag("h2", "Findings"), sections.findings(result, found)) if found else None,
        rounding.remedies(result.remedies),
        sections.accuracy(result),
        tag("h2", "The graphs, by each block's own error"),
        _graphs(result, own, first),
        tag("h2", "Drift along the network"),
        _figures([figures.depth(result)._replace(height=230), figures.heatmap(result)]),
        (_detail(result, row, found) for row in track(_detailed(result, found, own), "Plotting")),
        tag("h2", "Layers"),
        tag("p.muted", "The error is a layer's relative L2 difference. Its own error leaves out what it inherits."),
        tag("p.muted", f"The {MAX_ROWS:,} with the largest own error.") if len(worst) < len(own) else None,
        sections.layers([row for row in result.layers if row in worst], own, wide=True),
        sections.unmatched(result),
    )
    head = join(
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=POLICY),
        tag("meta", name="viewport", content="width=device-width"),
        Html('<link rel="icon" href="data:,">'),
        tag("title", title),
        tag("style", Html(sections.stylesheet() + _read("page.css"))),
    )
    script = tag("script", Html(_read("page.js")))
    return f'<!doctype html><html lang="en"><head>{head}</head><body class="fx">{body}{script}</body></html>'


def _read(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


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
    rows = [(sections.label_of(r), r.labels, sections.converted_label_of(r), r.converted_labels) for r in result.layers]
    return tag("div.graphs", panes, data_rows=json.dumps(rows), data_selected=selected)


def _detailed(result: Diagnosis, found: Iterable[Finding], own: dict[str, float]) -> list[LayerDrift]:
    faulty = [result.layer(place) for finding in found if (place := sections.main_layer_of(result, finding))]
    worst = sorted(result.layers, key=lambda row: -own[row.name])
    return list(dict.fromkeys([*faulty, *worst]))[: min(max(len(faulty), DETAILED_LAYERS), MAX_DETAILED)]


def _detail(result: Diagnosis, row: LayerDrift, found: Iterable[Finding]) -> Html:
    blamed = (channel for finding in found if finding.layer == row.name for channel in finding.channels)
    channel = next(blamed, int(row.channels.largest.argmax()))
    try:
        weights = figures.weights(result.weights.layer(row.name), channel)
    except FoldvizError:  # it has none
        weights = []
    return tag(
        "section.detail",
        tag("h2", row.name, tag("span.muted", f" {row.kind}; channel {channel} is marked")),
        _figures(
            [figures.channels(result, row.name, channel)._replace(height=170)],
            figures.one_channel(result, row.name, channel),
        ),
        _figures(weights),
    )


def _figures(plots: list[Plot], halves: Iterable[Plot] = ()) -> Html:
    def figure(plot: Plot, width: int) -> Html:
        url = plot.render(width, "light", SCALE, small=True).url
        return tag("figure.figure.half" if width < WIDTH else "figure.figure", tag("img", src=url, alt=plot.title))

    return tag("div.plots", (figure(plot, WIDTH) for plot in plots), (figure(plot, WIDTH // 2) for plot in halves))
