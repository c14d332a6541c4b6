"""The plots that the report and the explorer show, as data. Only drawing one imports matplotlib."""

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from foldviz.diagnosis.result import Diagnosis
from foldviz.drift import WeightDrift

if TYPE_CHECKING:
    from foldviz.plots.png import RenderedPlot

_WEIGHT_PLOTS = {
    "factors": "The factor of each channel",
    "bias": "The shift of each bias",
    "weight_error": "Distance from the exact fold",
}


class Plot(NamedTuple):
    """A call of a function in `foldviz.plots`. Sizes are in CSS pixels."""

    title: str
    function: str
    arguments: tuple[Any, ...]
    options: tuple[tuple[str, Any], ...] = ()
    picks: str = ""  # what a click on it selects: a "channel", a "layer", or as a "cell" both
    height: int = 160
    margins: tuple[int, int] = (58, 10)  # left and right

    def render(self, width: int, theme: str, scale: float = 1.0, small: bool = False) -> "RenderedPlot":
        from foldviz import plots
        from foldviz.plots.png import render

        draw = partial(getattr(plots, self.function), *self.arguments, **dict(self.options))
        return render(draw, (width, self.height), self.margins, theme, scale, small)


def depth(result: Diagnosis, layer: str | None = None) -> Plot:
    return Plot("Error along the depth", "depth", (result,), (("layer", layer),), "layer")


def heatmap(result: Diagnosis, layer: str | None = None) -> Plot:
    return Plot("Error by layer and channel", "heatmap", (result,), (("layer", layer),), "cell", 230, (124, 74))


def weight_ranges(row: object, channel: int | None = None, kind: str | None = None) -> Plot:
    """`row` has a `WeightDrift`'s name, before and after."""
    picks = "" if channel is None else "channel"
    return Plot("Weights per channel", "weights", (row,), (("channel", channel), ("kind", kind)), picks, 150)


def weights(row: WeightDrift, channel: int, kind: str | None = None) -> list[Plot]:
    rest = (Plot(title, name, (row,), (("channel", channel),), "channel", 150) for name, title in _WEIGHT_PLOTS.items())
    return [weight_ranges(row, channel, kind), *rest]


def channels(result: Diagnosis, layer: str, channel: int, metric: str = "error") -> Plot:
    return Plot("Error per channel", "channels", (result, layer), (("channel", channel), ("metric", metric)), "channel")


def one_channel(result: Diagnosis, layer: str, channel: int, sample: int = 0) -> list[Plot]:
    arguments = result, layer, channel, sample
    return [
        Plot("Both histograms", "histograms", arguments, height=170, margins=(50, 14)),
        Plot("Where it differs", "error_map", arguments, height=170, margins=(40, 70)),
    ]
