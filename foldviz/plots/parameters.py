"""Plots of one layer's weights and bias before and after, channel by channel."""

import numpy as np
from matplotlib.axes import Axes

from foldviz.drift import Measurement, WeightDrift
from foldviz.plots import style

Weights = Measurement | WeightDrift  # a comparison and a layer's name, or one row of `Measurement.weights`


def weights(
    result: Weights,
    layer: str = "",
    ax: Axes | None = None,
    *,
    kind: str | None = None,
    channel: int | None = None,
    theme: str = "light",
) -> Axes:
    """Each output channel's weights before and after, as a "range" or a "box": by default a box where there is room."""
    row = _row(result, layer)
    count = row.before.shape[1]
    kind = kind or ("box" if count <= style.MAX_MARKERS else "range")
    style.require_choice(kind, ("range", "box"), "kind of plot")
    ax, colours = style.prepare(ax, theme, "weights per channel", "output channel", "weight", row.name)
    x, room = style.index_axis(ax, colours, count, channel), style.points_per_mark(ax, count)
    sides = [(row.before, colours.before, "before", -0.2), (row.after, colours.accent, "after", 0.2)]
    narrower = min(sides, key=lambda side: np.nan_to_num(side[0][4] - side[0][0]).mean())[2]
    for (low, first, median, third, high), colour, label, offset in sides:
        look = {"label": label, "zorder": 2 + (label == narrower)}  # of many channels, the two overlap
        places, width = (x + offset, min(0.36 * room, 9)) if count <= style.MAX_MARKERS else (x, max(0.8 * room, 0.5))
        if kind == "box":
            style.vertical_lines(ax, places, low, high, colour, linewidth=min(width / 2, 0.8))
            style.vertical_lines(ax, places, first, third, colour, linewidth=width, **look)
            ax.plot(places, median, "_", color=colours.background, markersize=width, markeredgewidth=0.6, zorder=4)
        else:
            style.vertical_lines(ax, places, low, high, colour, linewidth=width, **look)
    style.legend(ax, colours)
    return ax


def factors(
    result: Weights, layer: str = "", ax: Axes | None = None, *, channel: int | None = None, theme: str = "light"
) -> Axes:
    """The factor by which each output channel's weights were multiplied."""
    row = _row(result, layer)
    ax, colours = style.prepare(ax, theme, "the factor of each channel", "output channel", "factor", row.name)
    x = style.index_axis(ax, colours, len(row.factor), channel)
    ax.axhline(1, color=colours.muted, linewidth=0.8, linestyle=(0, (4, 3)), label="unchanged")
    width = min(1, style.points_per_mark(ax, len(x)))
    style.vertical_lines(ax, x, 0, row.factor, colours.accent, linewidth=width, alpha=0.4)
    style.dots(ax, row.factor, colours.accent)
    style.legend(ax, colours)
    return ax


def bias(
    result: Weights, layer: str = "", ax: Axes | None = None, *, channel: int | None = None, theme: str = "light"
) -> Axes:
    """Each channel's bias before and after. The line between the two is its shift."""
    row = _row(result, layer)
    ax, colours = style.prepare(ax, theme, "the shift of each bias", "output channel", "bias", row.name)
    x = style.index_axis(ax, colours, len(row.bias_after), channel)
    width = min(1, style.points_per_mark(ax, len(x)))
    style.vertical_lines(ax, x, row.bias_before, row.bias_after, colours.accent, linewidth=width, alpha=0.4)
    style.dots(ax, row.bias_before, colours.before, "before", marker="s")
    style.dots(ax, row.bias_after, colours.accent, "after")
    style.legend(ax, colours)
    return ax


def weight_error(
    result: Weights, layer: str = "", ax: Axes | None = None, *, channel: int | None = None, theme: str = "light"
) -> Axes:
    """Each channel's distance from the exact float64 fold, over the band that its number type explains."""
    row = _row(result, layer)
    ax, colours = style.prepare(ax, theme, "distance from the exact fold", "output channel", "relative L2", row.name)
    style.index_axis(ax, colours, len(row.error), channel)
    style.errors(ax, colours, row.error, row.expected)
    style.legend(ax, colours)
    return ax


def _row(result: Weights, layer: str) -> WeightDrift:
    return result.weights.layer(layer) if isinstance(result, Measurement) else result
