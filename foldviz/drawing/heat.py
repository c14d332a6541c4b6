"""Colouring boxes by a number per layer, such as its drift."""

import math
from collections.abc import Callable, Mapping

from foldviz.drawing.palette import LIGHT
from foldviz.text import printable

LEVELS = len(LIGHT.heat)
THRESHOLDS = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)  # the first is about what float32 costs, so exact folds get level 0
SCALE_LABELS = "< 1e-6", "≥ 0.1"


class Heat:
    """Relative errors, a colour per power of ten. The scale is fixed, so that any two pictures can be compared."""

    def __init__(self, values: Mapping[str, float], title: str) -> None:
        self.values = {name: abs(float(value)) for name, value in values.items()}
        self.title = printable(str(title))

    @staticmethod
    def level(value: float) -> int:
        return sum(not value < limit for limit in THRESHOLDS)  # NaN gets the highest level

    def by_box(self, locate: Callable[[str], str]) -> dict[str, float]:
        """The worst value among the layers that show in each box."""
        ranked = sorted(self.values.items(), key=lambda item: math.inf if math.isnan(item[1]) else item[1])
        return {locate(name): value for name, value in ranked}

    @staticmethod
    def text(value: float) -> str:
        if not math.isfinite(value):
            return "NaN" if math.isnan(value) else "∞"
        return f"{value:.2g}" if value >= 0.01 or not value else f"{value:.1e}".replace("e-0", "e-").replace(".0e", "e")
