"""The x axis of a plot that has a mark for each channel or layer: its order, its zoom and its selection."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from foldviz.drawing.palette import Palette
from foldviz.errors import FoldvizError
from foldviz.graph import Array
from foldviz.plots import style
from foldviz.plots.readout import MAX_MARKS, READOUTS, Readout, peaks

Span = tuple[int, int] | None  # the first and the last place to show
TICK_WIDTH = 21  # points that a channel's number needs


class IndexAxis:
    """`shown` holds the indexes that are drawn, and `x` their places. `size` ranks them, and NaN ranks first."""

    def __init__(
        self, ax: Axes, colours: Palette, size: Array, selected: int | None, sort: bool = False, span: Span = None
    ) -> None:
        count = len(size)
        first, last = (0, count - 1) if span is None else (max(span[0], 0), min(span[1], count - 1))
        if span is not None and first > last:
            raise FoldvizError(f"The span {tuple(span)} holds none of the places 0 to {count - 1}.")
        self._ax, self._size = ax, np.nan_to_num(size, nan=np.inf, posinf=np.inf, neginf=-np.inf)
        self._selected = selected if selected is not None and 0 <= selected < count else None
        order = np.argsort(-self._size, kind="stable") if sort else np.arange(count)
        self._places = np.argsort(order)
        self.x, self.shown = np.arange(first, last + 1), order[first : last + 1]
        self.room = style.points_per_mark(ax, width := len(self.x))

        ax.set_xlim(first - 0.5 - width / 200, max(last, first) + 0.5 + width / 200)
        ticks = width + 1 if sort and self.room > TICK_WIDTH else 6
        ax.xaxis.set_major_locator(MaxNLocator(ticks, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        if sort:
            ax.xaxis.set_major_formatter(FuncFormatter(lambda x, _: str(order[int(x)]) if 0 <= x < count else ""))
            ax.xaxis.label.set_text(f"{ax.get_xlabel()}, sorted by value")
        if self._selected is not None and count > 1:
            place, half = self._places[self._selected], max(min(0.5, width / 16), width / 250)
            ax.axvspan(place - half, place + half, color=colours.warning, alpha=0.17, linewidth=0, zorder=0)

    def describe(
        self,
        values: Mapping[str, Array],
        low: Array,
        high: Array | None = None,
        *,
        reach: float = 0,
        layers: Sequence[tuple[str, str]] | None = None,
        superlative: str = "largest",
        noun: str = "channel",
    ) -> None:
        """Leave the readout. A mark spans `low` to `high` and `reach` to either side. Arrays cover all indexes."""
        size = self._size
        largest = int(size.argmax()) if size.size and size.max() > size.min() else None
        named = np.array([index for index in (self._selected, largest) if index is not None], int)
        marks = np.union1d(self.shown[peaks(size[self.shown], MAX_MARKS)[1]], named)
        x = self._places[marks := marks[np.argsort(self._places[marks])]]
        selected, largest = (None if i is None else marks.tolist().index(i) for i in (self._selected, largest))
        READOUTS[self._ax] = Readout(
            (x - reach, x + reach, low[marks], (low if high is None else high)[marks]),
            {label: array[..., marks] for label, array in values.items()},
            marks if layers is None else None,
            layers and [layers[mark] for mark in marks],
            selected,
            largest,
            superlative,
            noun,
            len(size),
        )
