"""`Contrast`: the very thing that differs between the two networks, for showing side by side."""

from dataclasses import dataclass
from typing import Any, Literal

from foldviz.graph import Array


@dataclass(frozen=True, eq=False)
class Contrast:
    kind: Literal["settings", "curves", "weights"]
    title: str
    original: Any  # texts by name; a curve's values; or a weight as a matrix, thinned out if it is large
    converted: Any
    positions: Array | None = None  # a curve's inputs; or for each converted row, the original's row that it holds
    rows: int = 0  # of the whole weight
