"""`Page`, the argument of each panel: it gives the state, and collects the plots that the panel asks for."""

from collections.abc import Mapping
from typing import Any

from foldviz.errors import FoldvizError
from foldviz.folding import Step
from foldviz.report.figures import Plot
from foldviz.report.markup import Content, Html, action, join, link, tag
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

    @property
    def about(self) -> object:
        """What the plots are about. Those of another state, layer or sample must not stand under its caption."""
        state = self.state
        return state.subject, state.stepper.taken if state.folding else None, state.layer, state.sample

    def figures(self, *plots: Plot, columns: int = 0) -> Html:
        """Room for plots, which are drawn afterwards. By default, as many stand side by side as fit."""
        columns = columns or max(1, min(len(plots), 2, self.width // NARROWEST_PLOT))
        self.plots += [(self._arranged(plot), self.width // columns) for plot in plots]
        room = tag("div.figures", (plot.figure() for plot in plots), style=f"--columns:{columns}")
        return join(self._tools([*dict.fromkeys(plot.axis for plot in plots if plot.axis)]), room)

    def _span(self, axis: str) -> Any:
        return self.options.get(zoom_option(axis, self.state.layer))

    def _arranged(self, plot: Plot) -> Plot:
        if plot.axis in ("output", "input"):
            plot = plot.with_options(sort=self.options.get("sort", False))
        return plot.with_options(span=self._span(plot.axis)) if plot.axis else plot

    def _tools(self, axes: list[str]) -> Html | None:
        if not axes:
            return None
        everything = {"output": "Show all channels", "input": "Show all input channels", "layers": "Show all layers"}
        resets = [link(everything[axis], "zoom", axis=axis) for axis in axes if self._span(axis)]
        sort = self.options.get("sort", False)
        order = link("Sort by channel" if sort else "Sort by value", "option", name="sort", value=not sort)
        hint = tag("span.muted", "Click to select, drag to zoom.")
        return tag("div.plot-tools", hint, resets, None if axes == ["layers"] else order)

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


def zoom_option(axis: str, layer: str) -> str:
    """The name of the option that holds an axis' zoom. Each layer's channels have their own."""
    return "zoom" if axis == "layers" else f"zoom {axis} {layer}"


def button(label: str, name: str, style: str = "", /, **arguments: Any) -> Html:
    return tag(f"button.button.{style}", label, **action(name, **arguments))


def take_button(step: Step, style: str = "") -> Html:
    return button(step.definition.button, "take", style, layer=step.subject[0].name, kind=step.kind)


def line(*content: Content) -> Html:
    return tag("div.line", *content)
