"""The notebook front. Its names are imported on first use, so that showing a graph does not load the plots."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from foldviz.widgets.explorer import Explorer as Explorer
    from foldviz.widgets.graph import show as show
    from foldviz.widgets.opening import explore as explore

_HOMES = {"Explorer": "explorer", "explore": "opening", "show": "graph"}

__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
