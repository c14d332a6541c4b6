"""Plots of how one layer's activations differ between two networks."""

import numpy as np
from matplotlib.axes import Axes

from foldviz.drift import Measurement
from foldviz.plots import style
from foldviz.plots.index_axis import IndexAxis, Span
from foldviz.plots.readout import MAX_MARKS, READOUTS, Readout, peaks

METRICS = {"error": "relative L2", "largest": "largest difference", "cosine": "1 − cosine", "sqnr": "SQNR (dB)"}
BINS = 40


def channels(
    result: Measurement,
    layer: str,
    ax: Axes | None = None,
    *,
    metric: str = "error",
    channel: int | None = None,
    sort: bool = False,
    span: Span = None,
    theme: str = "light",
) -> Axes:
    """Each channel's error by a `metric`: "error" (relative L2), "largest", "cosine" or "sqnr"."""
    style.require_choice(metric, METRICS, "metric")
    row = result.layer(layer)
    values = np.abs(1 - row.channels.cosine) if metric == "cosine" else getattr(row.channels, metric)
    ax, colours = style.prepare(ax, theme, "error per channel", "channel", METRICS[metric], row.name)
    axis = IndexAxis(ax, colours, -values if metric == "sqnr" else values, channel, sort, span)
    if metric == "sqnr":
        style.dots(ax, axis.x, values[axis.shown], colours.accent)
        if np.isposinf(values).all():
            style.centred_note(ax, colours, "no difference at all")
    else:
        expected = row.expected if metric == "error" else None
        style.errors(ax, colours, axis.x, values[axis.shown], expected, "layer's rounding")
    numbers = {METRICS[metric]: values, METRICS["error"]: row.channels.error, METRICS["largest"]: row.channels.largest}
    axis.describe(numbers, values, superlative="lowest" if metric == "sqnr" else "largest")
    style.legend(ax, colours)
    return ax


def histograms(
    result: Measurement, layer: str, channel: int = 0, sample: int = 0, ax: Axes | None = None, *, theme: str = "light"
) -> Axes:
    """The values of one channel in both networks."""
    sides = [array[np.isfinite(array)].astype(np.float64) for array in result.channel(layer, channel, sample)]
    ax, colours = style.prepare(ax, theme, "values", "value", "count", _name(result, layer, channel))
    values = np.concatenate(sides)
    low, high = (values.min(), values.max()) if values.size else (0, 0)
    margin = max(abs(high), 1) / 20 if np.isclose(low, high, atol=0) else 0
    edges = np.linspace(low - margin, high + margin, BINS + 1)
    original, converted = (np.histogram(side, edges)[0] for side in sides)
    ax.stairs(original, edges, fill=True, color=colours.before, alpha=0.55, label="before")
    ax.stairs(converted, edges, color=colours.accent, linewidth=1.1, label="after")
    counts = {"values": np.stack([edges[:-1], edges[1:]]), "before": original, "after": converted}
    READOUTS[ax] = Readout((edges[:-1], edges[1:], np.zeros(BINS), np.maximum(original, converted)), counts)
    ax.locator_params(axis="x", nbins=4)
    ax.locator_params(axis="y", integer=True)
    style.legend(ax, colours)
    return ax


def error_map(
    result: Measurement, layer: str, channel: int = 0, sample: int = 0, ax: Axes | None = None, *, theme: str = "light"
) -> Axes:
    """Where in the image one channel differs. Further axes, such as depth, show their largest difference."""
    original, converted = result.channel(layer, channel, sample)
    ax, colours = style.prepare(ax, theme, "where it differs", "x", "y", _name(result, layer, channel))
    if original.shape != converted.shape or not original.size:
        style.centred_note(ax, colours, "the shapes differ" if original.shape != converted.shape else "it is empty")
        return ax
    with np.errstate(invalid="ignore"):
        difference = np.atleast_2d(np.abs(converted.astype(np.float64) - original))
    difference = difference.reshape(-1, *difference.shape[-2:]).max(axis=0)
    top = difference.max(initial=0, where=np.isfinite(difference))
    image = style.heat_image(ax, colours, difference, vmin=0, vmax=top or 1)
    y, x = np.unravel_index(peaks(difference.ravel(), MAX_MARKS)[1], difference.shape)
    READOUTS[ax] = Readout((x - 0.5, x + 0.5, y - 0.5, y + 0.5), {"x": x, "y": y, "differs by": difference[y, x]})
    ax.locator_params(integer=True, nbins=4, min_n_ticks=1)
    if difference.any():
        style.colour_bar(ax, colours, image, "|after − before|")
    else:
        style.centred_note(ax, colours, "nowhere")
    return ax


def _name(result: Measurement, layer: str, channel: int) -> str:
    return f"{result.layer(layer).name}, channel {channel}"
