"""A renderer that sets each piece of text once. Plots repeat their titles and ticks, a third of their cost."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.font_manager import FontProperties

from foldviz.graph import Array


class Renderer(RendererAgg):
    """Fonts can change, so the caches get copies of them."""

    def get_text_width_height_descent(self, s: str, prop: FontProperties, ismath: Any) -> tuple[float, float, float]:
        return _size(s, prop.copy(), ismath, self.dpi)

    def draw_text(
        self,
        gc: Any,
        x: float,
        y: float,
        s: str,
        prop: FontProperties,
        angle: float,
        ismath: Any = False,
        mtext: Any = None,
    ) -> None:
        pixels, left, bottom = _sprite(s, prop.copy(), ismath, self.dpi, angle, gc.get_rgb())
        self.draw_image(gc, round(x) + left, round(self.height - y) + bottom, pixels)


@lru_cache(2048)
def _size(text: str, font: FontProperties, ismath: Any, dpi: float) -> tuple[float, float, float]:
    width, height, descent = RendererAgg(1, 1, dpi).get_text_width_height_descent(text, font, ismath)
    return width, height, descent


@lru_cache(1024)
def _sprite(
    text: str, font: FontProperties, ismath: Any, dpi: float, angle: float, colour: Any
) -> tuple[Array, int, int]:
    """Its pixels from the bottom up, and where their corner lies from the start of its baseline."""
    width, height, _ = _size(text, font, ismath, dpi)
    run, rise, margin = width * math.cos(math.radians(angle)), width * math.sin(math.radians(angle)), int(height) + 4
    left, bottom = math.floor(min(run, 0)) - margin, math.floor(min(rise, 0)) - margin
    sheet = RendererAgg(int(abs(run)) + 2 * margin, int(abs(rise)) + 2 * margin, dpi)
    pen = sheet.new_gc()
    pen.set_foreground(colour)
    sheet.draw_text(pen, -left, sheet.height + bottom, text, font, angle, ismath)
    return np.array(sheet.buffer_rgba())[::-1].copy(), left, bottom
