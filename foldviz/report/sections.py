"""A comparison as HTML, for the report and the explorer. What can be clicked asks for the action "select"."""

import io
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from foldviz.diagnosis.findings import Finding
from foldviz.diagnosis.result import Diagnosis
from foldviz.drawing.heat import Heat
from foldviz.drawing.palette import DARK, LIGHT
from foldviz.drift import LayerDrift, Outcome
from foldviz.drift.measuring import Flip
from foldviz.errors import FoldvizError
from foldviz.graph import Array
from foldviz.report.markup import Content, Html, action, facts, join, link, note, row, table, tag
from foldviz.text import counted, data_url

MAX_LINKS, MAX_UNMATCHED = 8, 200
TONES = {Outcome.SAME: "good", Outcome.LOSSY: "lossy", Outcome.DIFFERENT: "bad", Outcome.CANNOT_TELL: "unsure"}
THUMBNAIL = 128  # pixels


def stylesheet() -> str:
    themes = f".fx{{{LIGHT.css()}}}\n.fx[data-theme=dark]{{{DARK.css()}color-scheme:dark}}\n"
    return themes + Path(__file__).with_name("sections.css").read_text(encoding="utf-8")


def verdict(result: Diagnosis) -> Html:
    return note(result.verdict.text, tone=TONES[result.verdict.outcome])


def findings(result: Diagnosis, found: Iterable[Finding], selected: str = "") -> Html:
    return join(_finding(result, finding, selected) for finding in found)


def layers_of(result: Diagnosis, finding: Finding) -> list[str]:
    """A finding's layers, by the names that the graph shows."""
    nodes = result.original.by_name
    return list(dict.fromkeys(nodes[name].label for name in finding.nodes if name in nodes))


def main_layer_of(result: Diagnosis, finding: Finding) -> str:
    """The layer whose channels a finding names."""
    try:
        return label_of(result.layer(finding.layer))
    except FoldvizError:
        return next(iter(layers_of(result, finding)), "")


def _finding(result: Diagnosis, finding: Finding, selected: str) -> Html:
    layers, channels = layers_of(result, finding), [int(channel) for channel in finding.channels]
    first = main_layer_of(result, finding)
    return tag(
        "article.card",
        tag("h3", tag("span.badge.bad", finding.cause), first),
        tag("p", finding.explanation),
        facts(
            ("Where", _some([link(layer, "select", layer=layer) for layer in layers])),
            ("Channels", _some([link(str(c), "select", layer=first, channel=c, tab="Activations") for c in channels])),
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


def layers(rows: Sequence[LayerDrift], own: Mapping[str, float] | None, selected: str = "", wide: bool = False) -> Html:
    """`own` holds the rows' own errors, if they are to be shown."""

    def line(layer: LayerDrift) -> Html:
        mark = tag("span.badge.bad", "suspect") if own is not None and layer.suspect else None
        cells: list[Content] = [join(mark, layer.name), *([layer.converted_name] if wide else [])]
        cells += [Heat.text(layer.error), Heat.text(layer.expected)]
        cells += [] if own is None else [Heat.text(own[layer.name])]
        cells += [f"{layer.sqnr:.0f} dB" if math.isfinite(layer.sqnr) else "–"]
        select = action("select", layer=label_of(layer))
        return row(*cells, tabindex=0, aria_selected=layer.name == selected, title=layer.kind, **select)

    headings = ["layer", *["converted"] * wide, "error", "rounding", *["own error"] * (own is not None), "SQNR"]
    return table(headings, map(line, rows), "numbers")


def label_of(layer: LayerDrift) -> str:
    """The box in the original's graph that stands for a row."""
    return layer.name if layer.name in layer.labels else next(iter(layer.labels), "")


def converted_label_of(layer: LayerDrift) -> str:
    labels = layer.converted_labels
    return layer.converted_name if layer.converted_name in labels else next(iter(labels), "")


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
