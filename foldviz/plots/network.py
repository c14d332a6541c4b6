"""Plots of the drift of all layers: the error along the depth, and the heat map."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.markers import CARETLEFTBASE, CARETRIGHTBASE

from foldviz.drift import LayerDrift, Measurement
from foldviz.graph import Array
from foldviz.plots import style
from foldviz.plots.index_axis import IndexAxis, Span
from foldviz.plots.readout import MAX_MARKS, READOUTS, Readout, peaks

CELLS = 256  # the most rows and columns in the heat map; a cell shows the worst of what it covers
NAMED_ROWS = 12
OUTLIER_FACTOR = 3  # a layer is named if its error is this many times what rounding explains
PALEST = 0.02  # this share of the cells lies below the colour scale, so that a few tiny errors do not stretch it


def depth(
    result: Measurement, ax: Axes | None = None, *, layer: str | None = None, span: Span = None, theme: str = "light"
) -> Axes:
    """Each layer's error in running order, over the band expected from rounding.

    The first layer clearly above the band is named, and `layer` is marked.
    """
    rows = result.layers
    ax, colours = style.prepare(ax, theme, "error along the depth", "layer, in running order", "relative L2")
    errors, expected = np.array([(row.error, row.expected) for row in rows], np.float64).reshape(-1, 2).T
    axis = IndexAxis(ax, colours, errors, _index(result, layer), span=span)
    style.errors(ax, colours, axis.x, errors[axis.shown], expected[axis.shown], ls="-", linewidth=1)
    axis.describe({"error": errors, "rounding": expected}, errors, layers=[(row.name, row.label) for row in rows])
    if (above := np.flatnonzero(~(errors <= OUTLIER_FACTOR * expected))).size and above[0] in axis.x:
        first = int(above[0])
        right = first < axis.x.mean()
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


def heatmap(
    result: Measurement,
    ax: Axes | None = None,
    *,
    layer: str | None = None,
    channel: int | None = None,
    theme: str = "light",
) -> Axes:
    """Every channel's error, one row per layer. Each row is stretched to the full width, and `layer` is marked."""
    rows = result.layers
    ax, colours = style.prepare(ax, theme, "error by layer and channel", "channel, as % of the layer's width", "layer")
    if not rows:
        style.centred_note(ax, colours, "no layers match")
        return ax
    cells = np.array([_resampled(row.channels.error, CELLS) for row in rows])
    cells = _resampled(cells, min(len(rows), CELLS))
    positive = np.sort(cells[np.isfinite(cells) & (cells > 0)])
    low, high = style.decades(positive[int(PALEST * len(positive)) :])
    high = high if np.isfinite(cells).all() else max(high, 1)  # NaN takes the top colour, which must not mean rounding
    cells = np.nan_to_num(cells, nan=high).clip(low, high)
    image = style.heat_image(ax, colours, cells, norm=LogNorm(low, high), extent=(0, 100, len(rows) - 0.5, -0.5))
    named = range(0, len(rows), math.ceil(len(rows) / NAMED_ROWS))
    ax.set_yticks(named, [style.name_text(rows[index].name, 16) for index in named], parse_math=False, size=7.5)
    if (index := _index(result, layer)) is not None:
        for edge, pointer in ((0, CARETRIGHTBASE), (100, CARETLEFTBASE)):
            ax.plot(edge, index, marker=pointer, markersize=8, color=colours.accent, scalex=False, scaley=False)
    style.colour_bar(ax, colours, image, "relative L2")
    READOUTS[ax] = _cell_readout(rows, (index, channel))
    return ax


def _cell_readout(rows: Sequence[LayerDrift], selected: tuple[int | None, int | None]) -> Readout:
    """A mark for each run of channels, which stands for the worst of them. `selected` is a row and a channel."""
    errors = [row.channels.error for row in rows]
    row_edges, worst_rows = peaks(np.array([each.max(initial=0) for each in errors]), CELLS)
    marks, marked = [], None
    layers: list[tuple[str, str]] = []
    for (top, bottom), index in zip(pairwise(row_edges - 0.5), worst_rows, strict=True):
        edges, channels = peaks(errors[index], MAX_MARKS // len(worst_rows))
        runs = np.array([edges[:-1], edges[1:], channels])
        if index == selected[0] and (channel := selected[1]) is not None and channel < edges[-1]:
            runs, marked = np.column_stack([runs, (channel, channel + 1, channel)]), len(layers) + len(channels)
        (left, right), channels = 100 * runs[:2] / edges[-1], runs[2]
        marks.append(np.broadcast_arrays(left, right, top, bottom, channels, errors[index][channels]))
        layers += [(rows[index].name, rows[index].label)] * len(channels)
    left, right, low, high, channels, values = np.concatenate(marks, axis=1)
    largest = int(values.argmax()) if values.any() else None
    return Readout((left, right, low, high), {"relative L2": values}, channels.astype(int), layers, marked, largest)


def _resampled(values: Array, size: int) -> Array:
    if not len(values):
        return np.zeros(size)
    return np.maximum.reduceat(values, np.arange(size) * len(values) // size)


def _index(result: Measurement, layer: str | None) -> int | None:
    return None if layer is None else result.layers.index(result.layer(layer))
