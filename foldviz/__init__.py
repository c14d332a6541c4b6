"""See BatchNorm folding step by step, and find out why a converted model lost accuracy.

Names are imported on first use, so that `import foldviz` loads no heavy library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from foldviz.errors import FoldvizError
from foldviz.telemetry import disable_onnxruntime_telemetry

if TYPE_CHECKING:
    from foldviz import examples as examples
    from foldviz import mistakes as mistakes
    from foldviz import testing as testing
    from foldviz.api.comparison import compare as compare
    from foldviz.api.fold_module import fold_module as fold_module
    from foldviz.api.network import Network as Network
    from foldviz.api.network import load as load
    from foldviz.api.quantizing import quantize as quantize
    from foldviz.api.stepper import Stepper as Stepper
    from foldviz.folding import fold as fold
    from foldviz.folding import patterns as patterns
    from foldviz.quantizing.equalizing import equalize as equalize
    from foldviz.runtime.data.images import Images as Images
    from foldviz.widgets import explore as explore

_DEFINED_IN = {
    "Images": "runtime.data.images",
    "Network": "api.network",
    "Stepper": "api.stepper",
    "compare": "api.comparison",
    "equalize": "quantizing.equalizing",
    "explore": "widgets",
    "fold": "folding",
    "fold_module": "api.fold_module",
    "load": "api.network",
    "patterns": "folding",
    "quantize": "api.quantizing",
}
_MODULES = ("examples", "mistakes", "testing")

__all__ = ["FoldvizError", *_DEFINED_IN, *_MODULES]

disable_onnxruntime_telemetry()


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"foldviz.{name}")
    if name in _DEFINED_IN:
        return getattr(import_module(f"foldviz.{_DEFINED_IN[name]}"), name)
    raise AttributeError(f"module 'foldviz' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
