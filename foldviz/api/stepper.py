"""`fv.Stepper`. Its method imports the page when called, so that folding loads no plot or drawing."""

from pathlib import Path

from typing_extensions import TypeVar

from foldviz import folding
from foldviz.graph import Graph
from foldviz.saving import PathLike

_Folded = TypeVar("_Folded", bound=Graph, default=Graph, covariant=True)


class Stepper(folding.Stepper[_Folded]):
    """A network's folds, to take one at a time, or to save as a page that steps through them.

    `kinds` and `layers` narrow the steps, or add the opt-in kinds. With `target="onnx"`, a network also gets the
    folds that its own format could not store.
    """

    def save_html(self, path: PathLike, overwrite: bool = True, *, theme: str = "light") -> Path:
        """Write the graph and every step, with its formula and its weights plot, as one file that works offline."""
        from foldviz.report import save_steps

        return save_steps(self, path, overwrite, theme)
