"""The tables across a network: its layers in any order, and its channels that drift and change most."""

import math
from collections.abc import Mapping, Sequence

from foldviz.drawing.heat import Heat
from foldviz.drift import LayerDrift
from foldviz.drift.channels import ChannelChange, ChannelDrift
from foldviz.report.markup import Content, Html, action, join, link, row, table, tag
from foldviz.text import number_text

RUNNING_ORDER = "layer"


def orders(rows: Sequence[LayerDrift], own: Mapping[str, float] | None) -> dict[str, list[LayerDrift]]:
    """By column, the rows as its heading sorts them: the worst first."""
    keys = {
        RUNNING_ORDER: [0.0] * len(rows),
        "error": [each.error for each in rows],
        "rounding": [each.expected for each in rows],
        **({} if own is None else {"own error": [own[each.name] for each in rows]}),
        "SQNR": [-each.sqnr for each in rows],
        "worst channel": [each.channels.error.max() for each in rows],
    }
    return {
        column: [each for _, each in sorted(zip(values, rows, strict=True), key=lambda pair: -pair[0])]
        for column, values in keys.items()
    }


def layers(
    rows: Sequence[LayerDrift],
    own: Mapping[str, float] | None,
    selected: str = "",
    order: str = RUNNING_ORDER,
    wide: bool = False,
) -> Html:
    """The rows as they are given. `own` holds their own errors, if they are to be shown, and `order` names a column."""

    def line(layer: LayerDrift) -> Html:
        mark = tag("span.badge.bad", "suspect") if own is not None and layer.suspect else None
        cells: list[Content] = [join(mark, layer.name), *([layer.converted_name] if wide else [])]
        cells += [Heat.text(layer.error), Heat.text(layer.expected)]
        cells += [] if own is None else [Heat.text(own[layer.name])]
        cells += [_decibels(layer.sqnr), _worst_channel(layer)]
        select = action("select", layer=layer.label)
        return row(*cells, tabindex=0, aria_selected=layer.name == selected, title=layer.kind, **select)

    first, *rest = (
        tag("button.sort", column, aria_pressed=column == order, **action("option", name="order", value=column))
        for column in orders((), own)
    )
    return tag("div.scrolls", table([first, *["converted"] * wide, *rest], map(line, rows), "numbers.layers"))


def drifting(rows: Sequence[ChannelDrift], labels: Mapping[str, str]) -> Html:
    """`labels` has the box in the graph of each layer."""

    def line(each: ChannelDrift) -> Html:
        name = f"{each.layer}, channel {each.channel}"
        select = link(name, "select", layer=labels[each.layer], channel=each.channel, tab="Activations")
        return row(select, number_text(each.error), number_text(each.largest), _decibels(each.sqnr))

    lines = [line(each) for each in rows if each.error]
    body = table(("channel", "relative L2", "largest", "SQNR"), lines, "numbers") if lines else None
    return tag("section.ranking", tag("h3", "Channels that drift most"), body or tag("p.muted", "No channel differs."))


def changed(rows: Sequence[ChannelChange]) -> Html:
    def line(each: ChannelChange) -> Html:
        if each.side == "input":
            name, asked = f"{each.layer}, input channel {each.channel}", "select_input"
            return row(link(name, asked, layer=each.layer, channel=each.channel), number_text(each.factor))
        name = f"{each.layer}, channel {each.channel}"
        return row(
            link(name, "select", layer=each.layer, channel=each.channel, tab="Weights"), number_text(each.factor)
        )

    body = (
        table(("channel", "factor"), map(line, rows), "numbers") if rows else tag("p.muted", "No weights were scaled.")
    )
    return tag("section.ranking", tag("h3", "Channels whose weights changed most"), body)


def _worst_channel(layer: LayerDrift) -> Content:
    if not layer.error:
        return "–"
    channel = layer.worst_channel
    select = link(str(channel), "select", layer=layer.label, channel=channel, tab="Activations")
    return select, tag("span.muted", f" ({Heat.text(layer.channels.error[channel])})")


def _decibels(sqnr: float) -> str:
    return f"{number_text(round(sqnr))} dB" if math.isfinite(sqnr) else "–"
