"""A comparison as HTML, for the report and the explorer. What can be clicked asks for the action "select"."""

import io
from collections.abc import Callable, Container, Iterable, Mapping, Sequence

import numpy as np
from PIL import Image

from foldviz.diagnosis.findings import Finding
from foldviz.diagnosis.result import Diagnosis
from foldviz.drift import LayerDrift, Outcome, WeightDrift
from foldviz.drift.measuring import Flip
from foldviz.errors import FoldvizError
from foldviz.graph import Array
from foldviz.report.figures import Plot, difference
from foldviz.report.markup import Html, action, facts, join, link, note, row, table, tag
from foldviz.text import counted, data_url

MAX_LINKS, MAX_UNMATCHED, MAX_PLOTTED = 8, 200, 6
TONES = {Outcome.SAME: "good", Outcome.LOSSY: "lossy", Outcome.DIFFERENT: "bad", Outcome.CANNOT_TELL: "unsure"}
THUMBNAIL = 128  # pixels


def verdict(result: Diagnosis) -> Html:
    return note(result.verdict.text, tone=TONES[result.verdict.outcome])


def findings(
    result: Diagnosis,
    found: Iterable[Finding],
    draw: Callable[[Plot], Html],
    selected: str = "",
    plotted: Container[str] | None = None,
) -> Html:
    """Those that cost most come first. `plotted` names the layers that have plots to link to. By default, all do."""
    numbered = sorted(enumerate(found, 1), key=lambda each: not each[1].costliest)
    contrasts = ((finding, _contrast(finding, number, draw)) for number, finding in numbered)
    return join(_finding(result, finding, contrast, selected, plotted) for finding, contrast in contrasts)


def layers_of(result: Diagnosis, finding: Finding) -> list[str]:
    """A finding's layers, by the names that the graph shows."""
    nodes = result.original.by_name
    return list(dict.fromkeys(nodes[name].label for name in finding.nodes if name in nodes))


def main_layer_of(result: Diagnosis, finding: Finding) -> str:
    """The layer whose channels a finding names."""
    try:
        return result.layer(finding.layer).label
    except FoldvizError:
        return next(iter(layers_of(result, finding)), "")


def weights_of(result: Diagnosis, layer: str) -> WeightDrift | None:
    try:
        return result.weights.layer(layer)
    except FoldvizError:
        return None


def _contrast(finding: Finding, number: int, draw: Callable[[Plot], Html]) -> Html | None:
    if (contrast := finding.contrast) is None:
        return None
    if contrast.kind != "settings":
        return draw(difference(finding, number)) if number <= MAX_PLOTTED or finding.costliest else None
    rows = (row(name, value, contrast.converted[name]) for name, value in contrast.original.items())
    return table((contrast.title, "original", "converted"), rows, "contrast")


def _finding(
    result: Diagnosis, finding: Finding, contrast: Html | None, selected: str, plotted: Container[str] | None
) -> Html:
    layers, channels = layers_of(result, finding), [int(channel) for channel in finding.channels]
    first = main_layer_of(result, finding)
    tabs = ["Activations", *["Weights"] * (weights_of(result, first) is not None)]
    worst = {"channel": channels[0]} if channels else {}
    plots = [link(tab.lower(), "select", layer=first, tab=tab, **worst) for tab in tabs]
    return tag(
        "article.card",
        tag(
            "h3",
            tag("span.badge.bad", finding.cause),
            tag("span.badge", "costs most") if finding.costliest else None,
            first,
        ),
        tag("p", finding.explanation),
        contrast,
        facts(
            ("Where", _some([link(layer, "select", layer=layer) for layer in layers])),
            ("Channels", _some([link(str(c), "select", layer=first, channel=c, tab="Activations") for c in channels])),
            ("Plots", _some(plots) if first and (plotted is None or first in plotted) else None),
            ("Evidence", finding.evidence),
            ("Effect", finding.effect),
            ("Fix", finding.fix),
        ),
        aria_current=selected in (first, *layers),
    )


def _some(links: Sequence[Html]) -> Html:
    rest = f" and {len(links) - MAX_LINKS} more" if len(links) > MAX_LINKS else ""
    return Html(", ".join(links[:MAX_LINKS]) + rest)


def accuracy(
    result: Diagnosis, selected: int | None = None, clickable: bool = False, classes: Sequence[str] = ()
) -> Html:
    """Both scores, and the samples that flipped. `classes` are the names of the classes."""
    if (scores := result.accuracy) is None:
        return tag("p", result.scores) if result.scores else Html()

    def named(index: int) -> str:
        return "NaN" if index < 0 else str(classes[index] if index < len(classes) else index)

    def card(flip: Flip) -> Html:
        picture = _thumbnail(next(iter(result.sample(flip.index).values())))
        content = (
            picture and tag("img", src=data_url(picture), alt=f"sample {flip.index}"),
            tag("span", f"{named(flip.original)} → {named(flip.converted)}"),
            tag("span.muted", f"#{flip.index}", "" if flip.label is None else f", label {named(flip.label)}"),
        )
        if not clickable:
            return tag("div.sample", content)
        return tag("button.sample", content, aria_pressed=flip.index == selected, **action("sample", index=flip.index))

    first = f"The first {len(scores.flipped)}" if scores.flips > len(scores.flipped) else "The"
    hint = f"{first} samples that changed class, as original → converted.{' Click one to see its drift.' * clickable}"
    flips = (tag("p.muted", hint), tag("div.samples", map(card, scores.flipped))) if scores.flipped else None
    return join(tag("h3", "Accuracy"), tag("p", repr(scores)), flips)


def _thumbnail(sample: Array) -> bytes | None:
    """An input that is shaped like an image, stretched to the full range of brightness."""
    pixels = np.squeeze(sample)
    if pixels.ndim == 3 and len(pixels) == 3:
        pixels = np.moveaxis(pixels, 0, -1)
    if pixels.dtype.kind not in "iuf" or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,)):
        return None
    pixels = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
    image = Image.fromarray(((pixels - pixels.min()) * 255 / (np.ptp(pixels) or 1)).astype(np.uint8))
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    buffer = io.BytesIO()
    (image.quantize(128) if image.mode == "RGB" else image).save(buffer, "png")
    return buffer.getvalue()


def unmatched(result: Diagnosis) -> Html:
    if not (unpaired := result.unmatched):
        return Html()
    rows = (
        row(name, kind, side, tabindex=0, **action("select", layer=name, side=side))
        for side, name, kind in unpaired[:MAX_UNMATCHED]
    )
    rest = f"The first {MAX_UNMATCHED} are listed. " * (len(unpaired) > MAX_UNMATCHED)
    return join(
        tag("h3", f"{counted(len(unpaired), 'layer')} without a partner"),
        tag("p.muted", f"{rest}Each is still compared, as part of the block around it."),
        table(("layer", "type", "only in the"), rows),
    )


def colours(rows: Iterable[LayerDrift], own: Mapping[str, float] | None, converted: bool = False) -> dict[str, float]:
    """Each row's own error, or else its whole error, for all its boxes in the original or the converted graph."""
    return {
        label: row.error if own is None else own[row.name]
        for row in rows
        for label in (row.converted_labels if converted else row.labels)
    }
