"""Plots of the drift of all layers: the error along the depth, and the heat map."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.markers import CARETLEFTBASE, CARETRIGHTBASE

from foldviz.drift import Measurement
from foldviz.graph import Array
from foldviz.plots import style

CELLS = 256  # the most rows and columns in the heat map; a cell shows the worst of what it covers
NAMED_ROWS = 12
OUTLIER_FACTOR = 3  # a layer is named if its error is this many times what rounding explains
SCALE_LOW, SCALE_HIGH = 1e-7, 0.1  # the least range of the colour scale, so that rounding alone stays pale


def depth(result: Measurement, ax: Axes | None = None, *, layer: str | None = None, theme: str = "light") -> Axes:
    """Each layer's error in running order, over the band expected from rounding.

    The first layer clearly above the band is named, and `layer` is marked.
    """
    rows = result.layers
    ax, colours = style.prepare(ax, theme, "error along the depth", "layer, in running order", "relative L2")
    style.index_axis(ax, colours, len(rows), _index(result, layer))
    errors, expected = np.array([(row.error, row.expected) for row in rows], np.float64).reshape(-1, 2).T
    style.errors(ax, colours, errors, expected, ls="-", linewidth=1)
    if (above := np.flatnonzero(~(errors <= OUTLIER_FACTOR * expected))).size:
        first = int(above[0])
        right = first < len(rows) / 2
        ax.annotate(
            style.name_text(rows[first].name, 26),
            (first, np.nan_to_num(errors[first], nan=np.inf).clip(*ax.get_ylim())),
            (6 if right else -6, -11),
            textcoords="offset points",
            ha="left" if right else "right",
            size=style.TEXT_SIZE,
            color=colours.bad,
            parse_math=False,
        )
    style.legend(ax, colours)
    return ax


def heatmap(result: Measurement, ax: Axes | None = None, *, layer: str | None = None, theme: str = "light") -> Axes:
    """Every channel's error, one row per layer. Each row is stretched to the full width, and `layer` is marked."""
    rows = result.layers
    ax, colours = style.prepare(ax, theme, "error by layer and channel", "channel, as % of the layer's width", "layer")
    if not rows:
        style.centred_note(ax, colours, "no layers match")
        return ax
    cells = np.array([_resampled(row.channels.error, CELLS) for row in rows])
    cells = _resampled(cells, min(len(rows), CELLS))
    low, high = SCALE_LOW, max(SCALE_HIGH, style.decades(cells)[1])
    cells = np.nan_to_num(cells, nan=high).clip(low, high)
    image = style.heat_image(ax, colours, cells, norm=LogNorm(low, high), extent=(0, 100, len(rows) - 0.5, -0.5))
    named = range(0, len(rows), math.ceil(len(rows) / NAMED_ROWS))
    ax.set_yticks(named, [style.name_text(rows[index].name, 16) for index in named], parse_math=False, size=7.5)
    if (index := _index(result, layer)) is not None:
        for edge, pointer in ((0, CARETRIGHTBASE), (100, CARETLEFTBASE)):
            ax.plot(edge, index, marker=pointer, markersize=8, color=colours.accent, scalex=False, scaley=False)
    style.colour_bar(ax, colours, image, "relative L2")
    return ax


def _resampled(values: Array, size: int) -> Array:
    if not len(values):
        return np.zeros(size)
    return np.maximum.reduceat(values, np.arange(size) * len(values) // size)


def _index(result: Measurement, layer: str | None) -> int | None:
    return None if layer is None else result.layers.index(result.layer(layer))
