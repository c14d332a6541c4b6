"""One plot as a PNG of a given size, for the explorer and the report. It is safe on any thread."""

import io
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from foldviz.drawing.palette import palette
from foldviz.plots.readout import READOUTS
from foldviz.text import data_url

DPI = 96  # so that sizes are CSS pixels
ABOVE, BELOW = 38, 36  # pixels above the axes for the title, and below them for the ticks and their label


class RenderedPlot(NamedTuple):
    url: str  # the PNG as a data URL
    readout: str  # what its marks stand for, as JSON; "null" if it has none


def render(
    draw: Callable[..., object], size: tuple[int, int], margins: tuple[int, int], theme: str, scale: float, small: bool
) -> RenderedPlot:
    """`draw` takes `ax` and `theme`. The margins are given, because fitting them would draw everything twice.

    `scale` is the screen's pixels per CSS pixel. `small` takes longer, and makes a smaller file.
    """
    (width, height), left = size, margins[0]
    inner_width, inner_height = width - sum(margins), height - ABOVE - BELOW
    figure = Figure((width / DPI, height / DPI), DPI * scale, facecolor=palette(theme).background)
    figure.set_layout_engine("none")
    ax = figure.add_axes((left / width, BELOW / height, inner_width / width, inner_height / height))
    draw(ax=ax, theme=theme)
    ax.xaxis.set_label_coords(0.5, -20 / inner_height)
    ax.yaxis.set_label_coords((15 - left) / inner_width, 0.5)

    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    image, buffer = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"), io.BytesIO()
    if small:
        image.quantize(64, Image.Quantize.MAXCOVERAGE).save(buffer, "png")
    else:
        image.save(buffer, "png", compress_level=1)
    readout = READOUTS.get(ax)
    return RenderedPlot(data_url(buffer.getvalue()), readout.to_json(ax) if readout else "null")
