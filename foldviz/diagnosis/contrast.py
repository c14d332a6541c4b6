"""`Contrast`: the very thing that differs between the two networks, for showing side by side."""

from typing import Any, Literal, NamedTuple

from foldviz.graph import Array


class Contrast(NamedTuple):
    kind: Literal["settings", "curves", "weights"]
    title: str
    original: Any  # texts by name; a curve's values; or a matrix
    converted: Any
    labels: tuple[str, str] = ("original", "converted")
    positions: Array | None = None  # a curve's inputs; or for each converted row, the original's row that it holds
