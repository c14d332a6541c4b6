"""What a finding says differs: the two activation curves, or the two weights with their order."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from foldviz.diagnosis.contrast import Contrast
from foldviz.diagnosis.findings import Finding
from foldviz.drawing.palette import Palette
from foldviz.errors import FoldvizError
from foldviz.plots import style

GAP = 0.3  # between the two weights, as a share of the width of one
MOST_LINKS = 48
VISIBLE = 0.05  # curves that are closer than this share of their range get a line for their magnified difference


def difference(finding: Finding, ax: Axes | None = None, *, theme: str = "light") -> Axes:
    """The two activations or the two weights of a finding."""
    contrast = finding.contrast
    if contrast is None or contrast.kind == "settings":
        raise FoldvizError(f"This finding has no curves or weights to plot. {finding.explanation}")
    if contrast.kind == "curves":
        return _curves(*style.prepare(ax, theme, "both activations", "input", "output"), contrast)
    return _weights(*style.prepare(ax, theme, "both weights", "", "row", contrast.title), contrast)


def _curves(ax: Axes, colours: Palette, contrast: Contrast) -> Axes:
    x, original, converted = np.asarray(contrast.positions), contrast.original, contrast.converted
    ax.plot(x, original, color=colours.before, linewidth=2.5, label="original")
    ax.plot(x, converted, color=colours.accent, linewidth=1.3, label="converted")
    with np.errstate(all="ignore"):
        gap = np.abs(converted - original).max() / np.ptp(original)
    if 0 < gap < VISIBLE:
        gain = 10 ** np.floor(-np.log10(gap * 2))
        ax.plot(
            x, gain * (converted - original), "--", color=colours.bad, linewidth=1, label=f"{gain:.0f} × difference"
        )
    style.legend(ax, colours)
    if legend := ax.get_legend():  # activations rise to the right
        legend.set_loc("upper left")
        legend.set_bbox_to_anchor((0.01, 1))
    return ax


def _weights(ax: Axes, colours: Palette, contrast: Contrast) -> Axes:
    """Side by side on one colour scale. Lines join the rows that moved."""
    peak = np.quantile(np.abs(np.nan_to_num(contrast.original, posinf=0, neginf=0)), 0.99) or 1
    signed = LinearSegmentedColormap.from_list("signed", [colours.accent, colours.background, colours.bad])
    starts = 0, 1 + GAP
    for start, values in zip(starts, (contrast.original, contrast.converted), strict=True):
        extent = (start, start + 1, contrast.rows - 0.5, -0.5)
        ax.imshow(values, signed, vmin=-peak, vmax=peak, aspect="auto", interpolation="nearest", extent=extent)
    if (sources := contrast.positions) is not None:
        for row in range(0, len(sources), -(-len(sources) // MOST_LINKS)):
            colour = colours.edge if sources[row] == row else colours.text
            ax.plot((1, starts[1]), (sources[row], row), color=colour, linewidth=0.5)
    ax.set_xlim(0, 2 + GAP)
    ax.set_xticks([start + 0.5 for start in starts], ["original", "converted"])
    return ax
