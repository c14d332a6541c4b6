"""The look that all plots share. It is set on each axes, since rcParams belong to the user and to other threads."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator

from foldviz.drawing.palette import Palette, palette
from foldviz.errors import FoldvizError
from foldviz.graph import Array
from foldviz.text import listed, printable

TEXT_SIZE = 8.5
LETTER_WIDTH = 5.6  # in a title, in points, roughly
MAX_MARKERS = 64  # up to this many channels or layers, each gets a mark of its own
SMALLEST = 1e-20  # where a logarithmic axis ends


def prepare(ax: Axes | None, theme: str, title: str, x: str, y: str, layer: str = "") -> tuple[Axes, Palette]:
    """Titled and labelled axes: the given ones, or those of a new pyplot figure."""
    colours = palette(theme)
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(7.5, 2.8), layout="constrained", facecolor=colours.background)[1]
    ax.set_facecolor(colours.background)
    name = name_text(layer, max(int(points_per_mark(ax, 1) / LETTER_WIDTH), 24))
    _fit_title(ax, colours, f"{name}: {title}" if layer else title.capitalize(), 0)
    ax.set_xlabel(x, size=TEXT_SIZE, color=colours.muted, labelpad=2)
    ax.set_ylabel(y, size=TEXT_SIZE, color=colours.muted, labelpad=3)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(colours.edge)
    ax.tick_params(color=colours.edge, labelcolor=colours.muted, labelsize=TEXT_SIZE, length=2.5, pad=2)
    for axis, most in ((ax.xaxis, 6), (ax.yaxis, 5)):
        axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 5, 10], min_n_ticks=3))
        axis.set_major_formatter(FuncFormatter(tick_text))
    return ax, colours


def _fit_title(ax: Axes, colours: Palette, title: str, beside: float) -> bool:
    """Break the title after the layer's name if need be, and say whether that leaves `beside` points free."""
    title = title.replace("\n", " ")
    for text in (title, ":\n".join(title.rsplit(": ", 1))):
        if fits := LETTER_WIDTH * len(text.rpartition("\n")[2]) + beside < points_per_mark(ax, 1):
            break
    ax.set_title(text, loc="left", y=1, pad=7, size=9, weight="bold", color=colours.text, parse_math=False)
    return fits


def tick_text(value: float, _: object = None) -> str:
    if abs(value) < SMALLEST / 10:
        return "0"
    text = f"{value:.6g}" if 1e-3 <= abs(value) < 1e5 else np.format_float_scientific(value, 2, trim="-", exp_digits=1)
    return text.replace(".e", "e").replace("+", "").replace("-", "−")


def name_text(name: str, most: int) -> str:
    """A layer's name, shortened, in the letters that the font has."""
    font, name = get_font(findfont(FontProperties())), printable(name)
    name = name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"
    return "".join(letter if font.get_char_index(ord(letter)) else "?" for letter in name)


def dots(ax: Axes, x: Array, values: Array, colour: str, label: str = "", **style: Any) -> None:
    size = 3.6 if len(values) <= MAX_MARKERS else 2.2 if len(values) <= 8 * MAX_MARKERS else 1.4
    plain: dict[str, Any] = {"marker": "o", "ls": "", "ms": size, "mew": 0}
    ax.plot(x, values, color=colour, label=label, **plain | style)


def vertical_lines(ax: Axes, x: Array, low: Array | float, high: Array, colour: str, **style: Any) -> None:
    """A vertical line at each x, all as one path, which draws many times faster than bars."""
    ends = np.column_stack(np.broadcast_arrays(low, high, np.nan)).ravel()
    ax.plot(np.repeat(x, 3), ends, color=colour, solid_capstyle="butt", **style)


def points_per_mark(ax: Axes, count: int) -> float:
    """The room that each of so many marks has along x, in points."""
    return float(ax.bbox.width * 72 / ax.figure.dpi / max(count, 1))


def decades(*series: Array | float) -> tuple[float, float]:
    """The powers of ten around all the positive values."""
    values = np.concatenate([np.ravel(each) for each in series]).astype(np.float64)
    values = values[np.isfinite(values) & (values > 0)].clip(SMALLEST, 1e38)
    if not values.size:
        return 1e-9, 1e-6
    return 10.0 ** math.floor(math.log10(values.min() / 1.2)), 10.0 ** math.ceil(math.log10(values.max() * 1.2))


def decade_ticks(low: float, high: float) -> FixedLocator:
    first, last = round(math.log10(low)), round(math.log10(high))
    return FixedLocator([10.0**power for power in range(last, first - 1, -math.ceil((last - first) / 4))])


def errors(
    ax: Axes,
    colours: Palette,
    x: Array,
    values: Array,
    expected: Array | float | None,
    band: str = "rounding",
    **style: Any,
) -> None:
    """Errors on a logarithmic axis, over the band that rounding explains. Zeros and NaNs sit on the axis' two ends."""
    low, high = decades(values, *(() if expected is None else (expected, expected / 3)))
    ax.set_yscale("log")
    ax.set_ylim(low, high)
    ax.yaxis.set_major_locator(decade_ticks(low, high))
    ax.yaxis.set_minor_locator(NullLocator())
    ax.yaxis.set_major_formatter(FuncFormatter(tick_text))
    if expected is not None and len(values):
        tops = np.broadcast_to(np.nan_to_num(expected), values.shape).clip(low, high).repeat(2)
        edges = np.add.outer(x, (-0.5, 0.5)).ravel()
        ax.fill_between(edges, low, tops, color=colours.good, alpha=0.2, linewidth=0, label=band)
    broken, zero = ~np.isfinite(values), values == 0
    dots(ax, x, np.where(broken | zero, np.nan, values.clip(low, high)), colours.accent, **style)
    if zero.all():
        centred_note(ax, colours, "no difference at all")
    elif zero.any():
        dots(ax, x, np.where(zero, low, np.nan), colours.before, "zero", marker="v", clip_on=False)
    if broken.any():
        dots(ax, x, np.where(broken, high, np.nan), colours.bad, "NaN", marker="x", mew=1.2, ms=4, clip_on=False)


def legend(ax: Axes, colours: Palette) -> None:
    """On the title's line, where it hides no data, unless the axes are too narrow for both."""
    if not (labels := ax.get_legend_handles_labels()[1]):
        return
    spacing: dict[str, Any] = {"borderpad": 0, "borderaxespad": 0.45, "handletextpad": 0.35, "columnspacing": 0.8}
    needed = sum(16 + 4.6 * len(label) for label in labels)  # points, roughly
    fits = _fit_title(ax, colours, ax.get_title("left"), needed)
    place = {"loc": "lower right", "ncols": 5} if fits else {"loc": "upper right"}
    if not fits and ax.get_yscale() == "linear":
        low, high = ax.get_ylim()
        ax.set_ylim(low, high + 0.45 * (high - low))
    box = ax.legend(bbox_to_anchor=(1, 1), frameon=False, fontsize=8, handlelength=1, **spacing | place)
    for text in box.get_texts():
        text.set_color(colours.muted)
    for line in box.get_lines():
        line.set(markersize=4.5, linewidth=1 if line.is_dashed() else 3)


def centred_note(ax: Axes, colours: Palette, text: str) -> None:
    ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", va="center", size=TEXT_SIZE, color=colours.muted)


def heat_image(ax: Axes, colours: Palette, values: Array, **scale: Any) -> ScalarMappable:
    heat = LinearSegmentedColormap.from_list("drift", colours.heat).with_extremes(bad=colours.muted)
    return ax.imshow(values, cmap=heat, aspect="auto", interpolation="nearest", **scale)


def colour_bar(ax: Axes, colours: Palette, image: ScalarMappable, label: str) -> None:
    norm = image.norm
    ticks = decade_ticks(norm.vmin or 1, norm.vmax or 1) if isinstance(norm, LogNorm) else MaxNLocator(3)
    beside = ax.inset_axes((1.025, 0, 0.035, 1))
    bar = ax.figure.colorbar(image, cax=beside, ticks=ticks, format=FuncFormatter(tick_text))
    bar.minorticks_off()
    bar.ax.spines["outline"].set_visible(False)
    bar.ax.tick_params(labelcolor=colours.muted, labelsize=TEXT_SIZE, length=0, pad=2)
    bar.set_label(label, size=TEXT_SIZE, color=colours.muted, labelpad=2)


def require_choice(value: str, choices: Mapping[str, Any] | tuple[str, ...], what: str) -> None:
    if value not in choices:
        raise FoldvizError(f"There is no {what} {value!r}. Choose from {listed(map(repr, choices), 9)}.")
