"""The groups of plots that the report and the explorer show."""

from functools import partial

from foldviz import plots
from foldviz.drift import Comparison
from foldviz.drift.weights import WeightDrift
from foldviz.plots.picture import Plot

BAR = 62  # pixels, for a colour bar


def depth(result: Comparison, layer: str | None = None) -> Plot:
    return Plot("Error along the depth", partial(plots.depth, result, layer=layer), picks="layer")


def heatmap(result: Comparison, layer: str | None = None) -> Plot:
    draw = partial(plots.heatmap, result, layer=layer)
    return Plot("Error by layer and channel", draw, height=230, left=120, right=BAR + 12, picks="cell")


def weights(row: WeightDrift, channel: int | None = None, kind: str | None = None) -> list[Plot]:
    draws = {
        "Weights per channel": partial(plots.weights, row, channel=channel, kind=kind),
        "The factor of each channel": partial(plots.factors, row, channel=channel),
        "The shift of each bias": partial(plots.bias, row, channel=channel),
        "Distance from the exact fold": partial(plots.weight_error, row, channel=channel),
    }
    return [Plot(title, draw, height=150, picks="channel") for title, draw in draws.items()]


def channels(result: Comparison, layer: str, channel: int | None = None, metric: str = "error") -> Plot:
    draw = partial(plots.channels, result, layer, channel=channel, metric=metric)
    return Plot("Error per channel", draw, picks="channel")


def one_channel(result: Comparison, layer: str, channel: int, sample: int = 0) -> list[Plot]:
    return [
        Plot("Both histograms", partial(plots.histograms, result, layer, channel, sample), 170, left=48),
        Plot("Where it differs", partial(plots.error_map, result, layer, channel, sample), 170, left=40, right=BAR + 6),
    ]
