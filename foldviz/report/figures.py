"""The plots that the pages and the explorer show, as data. Only drawing one imports matplotlib."""

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from foldviz.diagnosis.findings import Finding
from foldviz.diagnosis.result import Diagnosis
from foldviz.drift import WeightDrift
from foldviz.gc_pause import cycles_freed
from foldviz.report.markup import Html, tag

if TYPE_CHECKING:
    from foldviz.plots.png import RenderedPlot

FILE_SCALE = 1.5  # pixels per CSS pixel, for a picture in a file


class Plot(NamedTuple):
    """A call of a function in `foldviz.plots`. Sizes are in CSS pixels."""

    title: str
    function: str
    arguments: tuple[Any, ...]
    options: tuple[tuple[str, Any], ...] = ()
    axis: str = ""  # what its x axis counts, and a drag zooms: "output" or "input" channels, or "layers"
    selects: bool = True  # whether a click selects its mark everywhere, or only prints its numbers
    height: int = 170
    margins: tuple[int, int] = (58, 10)  # left and right

    def with_options(self, **options: Any) -> "Plot":
        return self._replace(options=tuple((dict(self.options) | options).items()))

    def render(self, width: int, theme: str, scale: float = 1.0, small: bool = False) -> "RenderedPlot":
        from foldviz import plots
        from foldviz.plots.png import render

        draw = partial(getattr(plots, self.function), *self.arguments, **dict(self.options))
        with cycles_freed():  # a figure that outlives some collections makes the collector search all objects
            return render(draw, (width, self.height), self.margins, theme, scale, small)

    def figure(self, drawn: "RenderedPlot | None" = None) -> Html:
        """For plots.js, which fills the caption. Unless it is `drawn`, this is room for a picture that comes later."""
        image = tag(
            "img", alt=self.title, data_picture=self.title, src=drawn and drawn.url, height=not drawn and self.height
        )
        # In JSON, "<" occurs only inside strings, where its escape means the same and cannot end the element.
        readout = drawn and tag("script", Html(drawn.readout.replace("<", "\\u003c")), type="application/json")
        caption = tag("figcaption.readout", data_keep=True)
        return tag("figure.figure", image, caption, readout, data_axis=self.axis, data_selects=self.selects)

    def for_file(self, width: int, theme: str = "light") -> Html:
        return self.figure(self.render(width, theme, FILE_SCALE, small=True))


def difference(finding: Finding, number: int) -> Plot:
    return Plot(f"What differs in finding {number}", "difference", (finding,), selects=False, height=190)


def depth(result: Diagnosis, layer: str | None = None) -> Plot:
    return Plot("Error along the depth", "depth", (result,), (("layer", layer),), "layers")


def heatmap(result: Diagnosis, layer: str | None = None, channel: int | None = None) -> Plot:
    plot = Plot("Error by layer and channel", "heatmap", (result,), height=240, margins=(124, 74))
    return plot.with_options(layer=layer, channel=channel)


def weight_ranges(row: object, channel: int | None = None, kind: str | None = None) -> Plot:
    """`row` has a `WeightDrift`'s name, before and after."""
    return Plot("Weights per channel", "weights", (row,), (("channel", channel), ("kind", kind)), "output")


def factors(row: object, side: str, channel: int | None = None) -> Plot:
    """`row` has a `WeightDrift`'s name, and its factors on that side."""
    title = "The factor of each channel" if side == "output" else "The factor of each input channel"
    return Plot(title, "factors", (row,), (("channel", channel), ("side", side)), side)


def weights(
    row: WeightDrift, channel: int | None = None, input_channel: int | None = None, kind: str | None = None
) -> list[Plot]:
    marked = (("channel", channel),)
    return [
        weight_ranges(row, channel, kind),
        *(factors(row, side, channel if side == "output" else input_channel) for side in row.scaled_sides),
        Plot("The bias", "bias", (row,), marked, "output"),
        Plot("Distance from the exact fold", "weight_error", (row,), marked, "output"),
    ]


def channels(result: Diagnosis, layer: str, channel: int | None = None, metric: str = "error") -> Plot:
    return Plot("Error per channel", "channels", (result, layer), (("channel", channel), ("metric", metric)), "output")


def one_channel(result: Diagnosis, layer: str, channel: int, sample: int = 0) -> list[Plot]:
    arguments = result, layer, channel, sample
    return [
        Plot("Both histograms", "histograms", arguments, selects=False, margins=(50, 14)),
        Plot("Where it differs", "error_map", arguments, selects=False, margins=(40, 70)),
    ]
