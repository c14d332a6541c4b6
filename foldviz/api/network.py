"""`Network` and `fv.load`. Methods import what they need when called, so that folding loads no runtime or widget."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from foldviz import formats
from foldviz.graph import Array, Graph
from foldviz.saving import PathLike


class Network(Graph):
    """A graph that runs, saves and draws itself. Whatever is derived from one, such as its fold, is one too."""

    @classmethod
    def of(cls, graph: Graph) -> Self:
        if isinstance(graph, cls):
            return graph
        network = cls.__new__(cls)
        vars(network).update(vars(graph))  # with the shapes and indexes that are known already
        return network

    def run(
        self, inputs: Any = None, outputs: Sequence[str] | None = None, providers: Sequence[Any] | None = None
    ) -> dict[str, Array]:
        """Run one batch, and return the named tensors: by default the graph's outputs."""
        from foldviz.runtime.sessions.session import run

        return run(self, inputs, outputs, providers)

    def save(self, *paths: PathLike, overwrite: bool = True, allow_inexact: bool = False, **options: Any) -> list[Path]:
        """Write the format that the names' extensions stand for, atomically, and return the files written."""
        return formats.save(self, *paths, overwrite=overwrite, allow_inexact=allow_inexact, **options)

    @property
    def nodes_to_exclude(self) -> list[str]:
        """The nodes that `fv.quantize` left in float, in the form that ONNX Runtime's quantiser and others take."""
        from foldviz.quantizing.quantizer import nodes_to_exclude

        return nodes_to_exclude(self)

    def draw(self, **options: Any) -> Any:
        """The graph with its patterns, as a drawing that exports to SVG, PNG and Graphviz."""
        from foldviz.drawing import draw

        return draw(self, **options)

    def _ipython_display_(self) -> None:
        from foldviz.drawing.viewer.widget import show

        show(self)._ipython_display_()

    def _repr_svg_(self) -> Any:
        """For notebooks that do not run on IPython."""
        return self.draw()._repr_svg_()


def load(model: Any, weights: PathLike | None = None, *, inputs: Any = None) -> Network:
    """Load a network from a file, a definition and its weights, a folder, an ONNX model or a PyTorch module.

    `inputs` gives a shape or an example array for each input, by name, or for the only one. Caffe2 and PyTorch
    need it; elsewhere it sets the sizes that the file leaves open. `model` may also be a (definition, weights) tuple.
    """
    if isinstance(model, tuple) and len(model) in (1, 2) and weights is None:
        return load(*model, inputs=inputs)
    return Network.of(formats.load(model, weights, inputs=inputs))
