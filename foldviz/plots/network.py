"""The drift of all layers at once."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from foldviz.drift import Comparison
from foldviz.graph import Array
from foldviz.plots import style

CELLS = 256  # the most rows and columns in the heat map; a cell shows the worst of what it covers
NAMED_ROWS = 12
HOT = 0.05  # the colours reach at least this error, so that mere rounding looks cool


def depth(result: Comparison, ax: Axes | None = None, *, layer: str | None = None, theme: str = "light") -> Axes:
    """Each layer's error in running order, over the band expected from rounding. `layer` is marked."""
    rows = result.layers
    ax, colours = style.start(ax, theme, "error along the depth", "layer, in running order", "relative L2")
    style.counted_axis(ax, colours, len(rows), _index(result, layer))
    errors, expected = np.array([(row.error, row.expected) for row in rows], np.float64).reshape(-1, 2).T
    style.errors(ax, colours, errors, expected, ls="-", linewidth=1)
    style.legend(ax, colours)
    return ax


def heatmap(result: Comparison, ax: Axes | None = None, *, layer: str | None = None, theme: str = "light") -> Axes:
    """Every channel's error, one row per layer. Each row is stretched to the full width, and `layer` is marked."""
    rows = result.layers
    ax, colours = style.start(ax, theme, "error by layer and channel", "channel, as % of the layer's width", "layer")
    if not rows:
        style.remark(ax, colours, "no layers match")
        return ax
    cells = np.array([_stretched(row.channels.error, CELLS) for row in rows])
    cells = _stretched(cells, min(len(rows), CELLS))
    low, high = style.decades(cells, HOT)
    image = ax.imshow(
        np.nan_to_num(cells, nan=high).clip(low, high),
        cmap=style.heat(colours),
        norm=LogNorm(low, high),
        extent=(0, 100, len(rows) - 0.5, -0.5),
        aspect="auto",
        interpolation="nearest",
    )
    named = range(0, len(rows), math.ceil(len(rows) / NAMED_ROWS))
    ax.set_yticks(named, [style.name_text(rows[index].name, 16) for index in named], parse_math=False, size=7.5)
    if (index := _index(result, layer)) is not None:
        ax.axhspan(index - 0.5, index + 0.5, fill=False, edgecolor=colours.accent, linewidth=1.2)
    style.colour_bar(ax, colours, image, "relative L2")
    return ax


def _stretched(values: Array, size: int) -> Array:
    if not len(values):
        return np.zeros(size)
    return np.maximum.reduceat(values, np.arange(size) * len(values) // size)


def _index(result: Comparison, layer: str | None) -> int | None:
    return None if layer is None else result.layers.index(result.layer(layer))
