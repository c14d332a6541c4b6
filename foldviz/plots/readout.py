"""What a plot's marks stand for. A plot leaves this beside its axes, and the browser shows it under the pointer."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import msgspec
import numpy as np
from matplotlib.axes import Axes

from foldviz.graph import Array
from foldviz.text import number_text, printable

MAX_MARKS = 4096  # of more, each run of neighbours is represented by its largest
UNITS = 10_000  # places are sent in such parts of the picture's width and height


class Readout(NamedTuple):
    """Each array has an entry per mark."""

    boxes: tuple[Array, Array, Array, Array]  # left, right, low and high, in the plot's own values
    values: Mapping[str, Array]  # by label; one with two rows is a range
    channels: Array | None = None
    layers: Sequence[tuple[str, str]] | None = None  # the name to show, and the box in the graph to select
    selected: int | None = None  # the index of a mark
    largest: int | None = None
    superlative: str = "largest"
    noun: str = "channel"
    places: int = 0  # on the whole x axis, if it can be zoomed

    def to_json(self, ax: Axes) -> str:
        """For report/plots.js. The axes must have their final place."""
        to_shares, (left, right, low, high) = ax.transData + ax.figure.transSubfigure.inverted(), self.boxes
        bottom, top = sorted(ax.get_ylim())

        def corner(x: Array, y: Array) -> Array:
            points = np.column_stack([x, np.nan_to_num(np.asarray(y, np.float64), nan=top).clip(bottom, top)])
            return np.asarray((np.array([0, 1]) + [1, -1] * to_shares.transform(points)) * UNITS).round().astype(int)

        corners = np.sort([corner(left, low), corner(right, high)], axis=0)
        frame = ax.get_position()
        layers = {layer: index for index, layer in enumerate(dict.fromkeys(self.layers or ()))}
        content = {
            "units": UNITS,
            "frame": [round(UNITS * float(x)) for x in (frame.x0, frame.x1, 1 - frame.y1, 1 - frame.y0)],
            "limits": list(map(float, ax.get_xlim())),
            "boxes": corners.transpose(1, 2, 0).reshape(-1, 4).tolist(),  # left, right, top, bottom
            "values": [(label, _texts(values)) for label, values in self.values.items()],
            "channels": None if self.channels is None else self.channels.tolist(),
            "layers": [layers[layer] for layer in self.layers] if self.layers else None,
            "names": [(printable(name), box) for name, box in layers],
        }
        rest = {name: getattr(self, name) for name in ("selected", "largest", "superlative", "noun", "places")}
        return msgspec.json.encode(content | rest).decode()


READOUTS: WeakKeyDictionary[Axes, Readout] = WeakKeyDictionary()


def peaks(values: Array, most: int) -> tuple[Array, Array]:
    """Cut the values into at most so many runs. Gives the runs' edges, and the index of the largest value in each."""
    runs = min(len(values), most)
    edges = np.arange(runs + 1) * len(values) // max(runs, 1)
    run_of = np.arange(runs).repeat(np.diff(edges))
    return edges, np.lexsort((values, run_of))[edges[1:] - 1]  # NaN sorts last


def _texts(values: Array) -> list[str]:
    if values.ndim == 2:
        return [f"{low} to {high}" for low, high in zip(*map(_texts, values), strict=True)]
    return list(map(str if values.dtype.kind in "iu" else number_text, values.tolist()))
