"""Plots of one layer's weights and bias before and after, channel by channel.

`channel` marks one, `sort` puts the largest first, and `span` shows only the places from its first to its last.
"""

import numpy as np
from matplotlib.axes import Axes

from foldviz.drift import Measurement, WeightDrift
from foldviz.errors import FoldvizError
from foldviz.plots import style
from foldviz.plots.index_axis import IndexAxis, Span

Weights = Measurement | WeightDrift  # a comparison and a layer's name, or one row of `Measurement.weights`


def weights(
    result: Weights,
    layer: str = "",
    ax: Axes | None = None,
    *,
    kind: str | None = None,
    channel: int | None = None,
    sort: bool = False,
    span: Span = None,
    theme: str = "light",
) -> Axes:
    """Each output channel's weights before and after, as a "range" or a "box": by default a box where there is room."""
    row = _row(result, layer)
    style.require_choice(kind or "box", ("range", "box"), "kind of plot")
    ax, colours = style.prepare(ax, theme, "weights per channel", "output channel", "weight", row.name)
    axis = IndexAxis(ax, colours, np.abs(row.after).max(axis=0), channel, sort, span)
    apart = len(axis.x) <= style.MAX_MARKERS
    sides = [(row.before, colours.before, "before", -0.2), (row.after, colours.accent, "after", 0.2)]
    for quartiles, colour, label, offset in sides:
        low, first, median, third, high = quartiles[:, axis.shown]
        x, width = (axis.x + offset, min(0.36 * axis.room, 9)) if apart else (axis.x, max(0.8 * axis.room, 0.5))
        if not apart and label == "before":  # its bars would lie under the others, so its ends are drawn on top
            style.dots(ax, x, low, colours.text, label, zorder=5)
            style.dots(ax, x, high, colours.text, zorder=5)
        elif kind == "box" or (apart and not kind):
            style.vertical_lines(ax, x, low, high, colour, linewidth=min(width / 2, 0.8))
            style.vertical_lines(ax, x, first, third, colour, linewidth=width, label=label)
            ax.plot(x, median, "_", color=colours.background, markersize=width, markeredgewidth=0.6, zorder=4)
        else:
            style.vertical_lines(ax, x, low, high, colour, linewidth=width, label=label)
    ranges = {"before": row.before[[0, 4]], "after": row.after[[0, 4]]}
    lowest, highest = np.fmin(row.before[0], row.after[0]), np.fmax(row.before[4], row.after[4])
    axis.describe(ranges, lowest, highest, reach=0.25 if apart else 0)
    style.legend(ax, colours)
    return ax


def factors(
    result: Weights,
    layer: str = "",
    ax: Axes | None = None,
    *,
    side: str | None = None,
    channel: int | None = None,
    sort: bool = False,
    span: Span = None,
    theme: str = "light",
) -> Axes:
    """The factor that the weights of each "output" or "input" channel got: by default, on the side that was scaled."""
    row = _row(result, layer)
    style.require_choice(side := side or row.scaled_sides[0], ("output", "input"), "side")
    if (values := row.factor if side == "output" else row.input_factor) is None:
        raise FoldvizError(f"Nothing was folded forward into '{row.name}', so its input channels have no factors.")
    noun = "channel" if side == "output" else "input channel"
    ax, colours = style.prepare(ax, theme, f"the factor of each {noun}", f"{side} channel", "factor", row.name)
    axis = IndexAxis(ax, colours, np.abs(values), channel, sort, span)
    ax.axhline(1, color=colours.muted, linewidth=0.8, linestyle=(0, (4, 3)), label="unchanged")
    style.vertical_lines(ax, axis.x, 0, values[axis.shown], colours.accent, linewidth=min(1, axis.room), alpha=0.4)
    style.dots(ax, axis.x, values[axis.shown], colours.accent)
    axis.describe({"factor": values}, values, noun=noun)
    style.legend(ax, colours)
    return ax


def bias(
    result: Weights,
    layer: str = "",
    ax: Axes | None = None,
    *,
    channel: int | None = None,
    sort: bool = False,
    span: Span = None,
    theme: str = "light",
) -> Axes:
    """Each channel's bias before and after, joined by its shift. A wrong bias stands beside the exact fold's."""
    row = _row(result, layer)
    before, after, exact, wrong = row.bias_before, row.bias_after, row.bias_exact, row.bias_is_wrong
    ax, colours = style.prepare(ax, theme, "the bias", "output channel", "bias", row.name)
    start = exact if wrong else before
    axis = IndexAxis(ax, colours, np.abs(after - start), channel, sort, span)
    x, shown, line = axis.x, axis.shown, colours.bad if wrong else colours.accent
    style.vertical_lines(ax, x, start[shown], after[shown], line, linewidth=min(1, axis.room), alpha=0.4)
    style.dots(ax, x, before[shown], colours.before, "before", marker="s")
    style.dots(ax, x, after[shown], colours.accent, "after")
    if wrong:
        style.dots(ax, x, exact[shown], colours.good, "exact fold", marker="D")
    values = {"before": before, "after": after} | ({"exact fold": exact} if wrong else {})
    axis.describe(values, start, after, superlative="most wrong" if wrong else "largest shift")
    style.legend(ax, colours)
    return ax


def weight_error(
    result: Weights,
    layer: str = "",
    ax: Axes | None = None,
    *,
    channel: int | None = None,
    sort: bool = False,
    span: Span = None,
    theme: str = "light",
) -> Axes:
    """Each channel's distance from the exact float64 fold, over the band that its number type explains."""
    row = _row(result, layer)
    ax, colours = style.prepare(ax, theme, "distance from the exact fold", "output channel", "relative L2", row.name)
    axis = IndexAxis(ax, colours, row.error, channel, sort, span)
    style.errors(ax, colours, axis.x, row.error[axis.shown], row.expected)
    axis.describe({"distance": row.error}, row.error)
    style.legend(ax, colours)
    return ax


def _row(result: Weights, layer: str) -> WeightDrift:
    return result.weights.layer(layer) if isinstance(result, Measurement) else result
