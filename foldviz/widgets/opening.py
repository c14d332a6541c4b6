"""`fv.explore`."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

from foldviz.drift import Comparison
from foldviz.errors import FoldvizError
from foldviz.folding import Stepper
from foldviz.formats.files.reading import require_file
from foldviz.progress import one_bar
from foldviz.runtime.folders import ARRAY_SUFFIXES
from foldviz.saving import expanded
from foldviz.widgets.explorer import Explorer


@one_bar()
def explore(
    subject: Any,
    inputs: Any = None,
    labels: Any = None,
    *,
    target: str | None = None,
    tab: str | None = None,
    layer: str | None = None,
    height: int = 500,
    theme: str = "auto",
    classes: Sequence[str] = (),
    metric: Any = None,
    providers: Any = None,
) -> Explorer:
    """Step through the folds of a network, a file or a stepper; or look into a comparison.

    `inputs`, `labels`, `metric` and `providers` are those of `fv.compare`. With `target="onnx"`, a Caffe or Darknet
    network also gets the folds that its own format cannot store. `tab` and `layer` say where to open, `height` is in
    pixels, and `theme` is "auto", "light" or "dark". `classes` names the classes under the samples that flipped.
    """
    if _is_weights_file(subject, inputs):
        subject, inputs = (subject, inputs), None
    data = {"inputs": inputs, "labels": labels, "metric": metric, "providers": providers}
    if isinstance(subject, Comparison) and any(value is not None for value in (*data.values(), target)):
        raise FoldvizError("A comparison has been measured already. Give its inputs and labels to fv.compare.")
    if isinstance(subject, Stepper) and target not in (None, subject.target):
        raise FoldvizError("A stepper has its target already. Give target= to fv.Stepper.")
    if theme not in ("auto", "light", "dark") or height < 160:
        raise FoldvizError('The theme is "auto", "light" or "dark", and the height at least 160 pixels.')
    explorer = Explorer(subject, target, height, theme, data)
    explorer.act("option", name="classes", value=tuple(classes))
    if explorer.tabs:
        explorer.layer, explorer.tab = layer or explorer.layer, tab or explorer.tab
    return explorer


def _is_weights_file(model: Any, second: Any) -> bool:
    """`fv.explore("deploy.prototxt", "net.caffemodel")` means what it does for `fv.load`."""
    if not (isinstance(model, str | PathLike) and isinstance(second, str | PathLike)):
        return False
    path = expanded(second)
    if path.is_dir() or path.suffix.lower() in ARRAY_SUFFIXES:
        return False
    require_file(path)  # a mistyped name could be that of the weights or of the data, so nothing is opened
    return True
