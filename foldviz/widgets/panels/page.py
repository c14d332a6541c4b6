"""`Page`, the argument of each panel: it gives the state, and collects the plots that the panel asks for."""

from collections.abc import Mapping
from typing import Any

from foldviz.errors import FoldvizError
from foldviz.folding import Step
from foldviz.report.figures import Plot
from foldviz.report.markup import Content, Html, action, tag
from foldviz.widgets.state import ExplorerState

NARROWEST_PLOT = 400  # pixels
MARGINS = 24


class Page:
    def __init__(self, state: ExplorerState) -> None:
        self.state, self.options = state, state.options
        self.width, self.channel = max(state.options["width"] - MARGINS, 280), state.channel
        self.plots: list[tuple[Plot, int]] = []  # with their widths

    @property
    def layer(self) -> str:
        if not self.state.layer:
            raise FoldvizError("Select a layer in the graph.")
        return str(self.state.layer)

    def figures(self, *plots: Plot, columns: int = 0) -> Html:
        """Room for plots, which are drawn afterwards. By default, as many stand side by side as fit."""
        columns = columns or max(1, min(len(plots), 2, self.width // NARROWEST_PLOT))
        width = self.width // columns
        self.plots += [(plot, width) for plot in plots]
        images = (tag("img", alt=plot.title, data_picture=plot.title, height=plot.height) for plot in plots)
        return tag("div.figures", (tag("figure.figure", image) for image in images), style=f"--columns:{columns}")

    def channel_picker(self, channels: int) -> Html:
        """This also brings `channel` within so many channels."""
        self.channel = min(self.channel, max(channels - 1, 0))
        field = {"name": "channel", "min": 0, "max": channels - 1, "value": self.channel, "required": True}
        return tag(
            "label.line.picker",
            "Channel",
            tag("input.field", type="number", **field, **action("select")),
            tag("input", type="range", aria_label="Channel slider", **field, **action("select")),
            f"of {channels:,}",
        )

    def choice(self, option: str, labels: Mapping[str, str], default: str) -> tuple[str, Html]:
        """An option's value, and the buttons that set it."""
        value = self.options.get(option, default)
        buttons = (
            tag("button.button", label, aria_pressed=key == value, **action("option", name=option, value=key))
            for key, label in labels.items()
        )
        return value, tag("div.choices", buttons)


def button(label: str, name: str, style: str = "", /, **arguments: Any) -> Html:
    return tag(f"button.button.{style}", label, **action(name, **arguments))


def take_button(step: Step, style: str = "") -> Html:
    return button(step.definition.button, "take", style, layer=step.subject[0].name, kind=step.kind)


def line(*content: Content) -> Html:
    return tag("div.line", *content)
