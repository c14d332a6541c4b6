"""One plot as a PNG of a given size, for the explorer and the report. It is safe on any thread."""

import io
from functools import partial
from typing import Any, NamedTuple

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Affine2D, BboxTransform
from PIL import Image

from foldviz.drawing.palette import palette

DPI = 96  # so that sizes are CSS pixels


class Plot(NamedTuple):
    """`draw` takes `ax` and `theme`. The margins are fixed, because fitting them would draw everything twice."""

    title: str
    draw: partial[Any]
    height: int = 160
    left: int = 58
    right: int = 10
    picks: str = ""  # what a click on it selects: a "channel", a "layer", or as a "cell" both


class Picture(NamedTuple):
    png: bytes
    to_data: Affine2D  # from shares of the picture's width and height to the plot's values, on linear axes


def render(plot: Plot, width: int, theme: str, scale: float = 1.0, small: bool = False) -> Picture:
    """`scale` is the screen's pixels per CSS pixel. `small` takes longer, for a file of a third the size."""
    figure = Figure((width / DPI, plot.height / DPI), DPI * scale, facecolor=palette(theme).background)
    figure.set_layout_engine("none")
    canvas = FigureCanvasAgg(figure)
    box = plot.left / width, 36 / plot.height, 1 - (plot.left + plot.right) / width, 1 - 62 / plot.height
    ax = figure.add_axes(box, label="captioned")
    plot.draw(ax=ax, theme=theme)
    ax.xaxis.set_label_coords(0.5, -20 / (plot.height - 62))
    ax.yaxis.set_label_coords((15 - plot.left) / (width * box[2]), 0.5)
    image = _pixels(canvas)
    buffer = io.BytesIO()
    if small:
        image.quantize(64, Image.Quantize.MAXCOVERAGE).save(buffer, "png")
    else:
        image.save(buffer, "png", compress_level=1)
    return Picture(buffer.getvalue(), Affine2D(BboxTransform(ax.get_position(), ax.viewLim).get_matrix()))


def _pixels(canvas: FigureCanvasAgg) -> Image.Image:
    pixels, size = canvas.print_to_buffer()  # type: ignore[no-untyped-call]
    return Image.frombytes("RGBA", size, pixels).convert("RGB")
