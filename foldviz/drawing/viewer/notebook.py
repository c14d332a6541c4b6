"""Closing a widget when the notebook cell that made it runs again."""

from typing import Any

from IPython.core.getipython import get_ipython

_runs: dict[str, tuple[str, list[Any]]] = {}  # a cell -> its latest run, and the widgets which that made


def running_cell() -> str:
    """The id of the cell that is running, or "" outside an interactive notebook."""
    return str(_request().get("metadata", {}).get("cellId", ""))


def close_on_rerun(widget: Any) -> None:
    """Close this widget when its cell runs again and makes another. ipywidgets would keep each one for ever."""
    if cell := running_cell():
        (previous, widgets), run = _runs.get(cell, ("", [])), _request()["header"]["msg_id"]
        while widgets and previous != run:
            widgets.pop().close()
        _runs[cell] = run, [*widgets, widget]


def _request() -> Any:
    return getattr(get_ipython(), "parent_header", {})
