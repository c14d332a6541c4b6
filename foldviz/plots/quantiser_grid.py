"""A tensor's channel ranges against the one 8-bit grid that they share."""

import numpy as np
from matplotlib.axes import Axes

from foldviz.plots import style
from foldviz.plots.index_axis import IndexAxis, Span
from foldviz.quantizing.ranges import ChannelRanges

FEW_LEVELS = 16  # also the distance between the grid's lines


def ranges(
    row: ChannelRanges,
    ax: Axes | None = None,
    *,
    channel: int | None = None,
    sort: bool = False,
    span: Span = None,
    theme: str = "light",
) -> Axes:
    """A bar from each channel's lowest value to its highest, over a line at every 16th level."""
    levels, (low, high) = row.levels, row.grid
    title = f"{row.stage}, median {np.median(levels):.0f} levels"
    ax, colours = style.prepare(ax, theme, title, "channel", row.kind, row.layer)
    axis, step = IndexAxis(ax, colours, levels, channel, sort, span), (high - low) / row.steps or 1
    lines = np.arange(np.ceil(low / step / FEW_LEVELS), high / step / FEW_LEVELS) * FEW_LEVELS * step
    ax.hlines(lines, *ax.get_xlim(), color=colours.edge, linewidth=0.4, alpha=0.6, zorder=1)
    few, width = levels[axis.shown] < FEW_LEVELS, float(np.clip(0.7 * axis.room, 0.5, 9))
    for chosen, colour, label in ((~few, colours.accent, ""), (few, colours.bad, f"under {FEW_LEVELS}")):
        if (shown := axis.shown[chosen]).size:  # a channel of one level is still drawn
            ends = row.low[shown] - 2 * step, row.high[shown] + 2 * step
            style.vertical_lines(ax, axis.x[chosen], *ends, colour, linewidth=width, label=label)
    ax.set_ylim(low - 6 * step, high + 6 * step)
    axis.describe({"range": np.stack([row.low, row.high]), "levels": levels}, row.low, row.high, superlative="widest")
    style.legend(ax, colours)
    return ax
