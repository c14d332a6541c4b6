"""Colouring boxes by a number per layer, such as its drift."""

import math
from collections.abc import Callable, Mapping

from foldviz.drawing.palette import LIGHT

LEVELS = len(LIGHT.heat)
ROUNDING = 1e-6  # about what float32 costs, so an exact fold looks cold however its small errors rank
ALARMING = 1e-1


class Heat:
    """A logarithmic scale of relative errors. It is the same for every picture, unless values run past its top."""

    def __init__(self, values: Mapping[str, float], title: str) -> None:
        self.values = {name: abs(float(value)) for name, value in values.items()}
        self.title = title
        self.low, self.high = ROUNDING, max([ALARMING, *filter(math.isfinite, self.values.values())])

    def level(self, value: float) -> int:
        if not value < self.high:  # NaN is as bad as it gets
            return LEVELS - 1
        if value < self.low:
            return 0
        return 1 + int((LEVELS - 2) * math.log(value / self.low) / math.log(self.high / self.low))

    def by_box(self, locate: Callable[[str], str]) -> dict[str, float]:
        """The worst value among the layers that show in each box."""
        ranked = sorted(self.values.items(), key=lambda item: math.inf if math.isnan(item[1]) else item[1])
        return {locate(name): value for name, value in ranked}

    @staticmethod
    def text(value: float) -> str:
        if not math.isfinite(value):
            return "NaN" if math.isnan(value) else "∞"
        return f"{value:.2g}" if value >= 0.01 or not value else f"{value:.1e}".replace("e-0", "e-").replace(".0e", "e")
