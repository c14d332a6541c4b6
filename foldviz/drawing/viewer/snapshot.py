"""A widget in a notebook: the static picture that shows without a kernel, and closing it when its cell runs again.

The picture is an output of its own, because JupyterLab prefers a widget to the other forms of an output even
when no kernel is left to run it. CSS hides the snapshot while its widget is live, and otherwise the widget.
"""

from collections.abc import Mapping
from html import escape
from pathlib import Path
from threading import Timer
from typing import Any, NamedTuple

import anywidget
import ipywidgets
from IPython.core.getipython import get_ipython

from foldviz.text import data_url, html_text, printable

KERNEL_SCRIPT, KERNEL_CSS = (Path(__file__).with_name(f"kernel.{kind}").read_text("utf-8") for kind in ("js", "css"))
DELAY = 1.0  # seconds without a change, after which the snapshot is published
_LIVE = ".fv-live-{id}:not(.fv-disconnected)"
_STYLE = (
    'body:has({live}) :is([data-snapshot="{id}"],.jp-OutputArea-child:has([data-snapshot="{id}"])),'
    "body:not(:has({live})) .jp-OutputArea-child:has(.lm-Panel.jp-OutputArea-output)"
    ':has(+ * [data-snapshot="{id}"]){{display:none}}'
)
_runs: dict[str, tuple[str, list[Any]]] = {}  # a cell -> its latest run, and the widgets which that made


class Snapshot(NamedTuple):
    caption: str
    svgs: Mapping[str, str]  # by title; they stand side by side
    plots: Mapping[str, str] = {}  # data URLs by title; they fill a column on the right

    def bundle(self, widget_id: str) -> dict[str, str]:
        def image(title: str, url: str, style: str) -> str:
            return f'<img alt="{escape(title)}" src="{url}" style="{style}">'

        size = f"max-width:{46 // len(self.svgs)}%;max-height:560px" if self.plots else "min-width:0"
        left = "".join(image(title, data_url(svg.encode(), "image/svg+xml"), size) for title, svg in self.svgs.items())
        right = "".join(image(title, url, "max-width:100%;max-height:230px") for title, url in self.plots.items())
        style = _STYLE.format(id=widget_id, live=_LIVE.format(id=widget_id))
        html = (
            f'<style>{style}</style><div data-snapshot="{widget_id}">'
            f"<p><code>{html_text(printable(self.caption))}</code> Run the cell to explore it.</p>"
            f'<div style="display:flex;gap:12px;align-items:flex-start">{left}<div style="flex:1">{right}</div></div>'
            "</div>"
        )
        first = {"image/svg+xml": next(iter(self.svgs.values()))} if self.svgs else {}
        return {"text/html": html, **first, "text/plain": self.caption}


class SnapshotWidget(ipywidgets.DOMWidget):  # type: ignore[misc]
    """A widget that is displayed with a snapshot. A subclass defines `snapshot`, and may call `_update_snapshot`."""

    _snapshot_id = ""  # set once it is displayed
    _snapshot_timer: Timer | None = None

    def snapshot(self) -> Snapshot | None:
        """What the widget shows now. It is called on another thread too."""
        raise NotImplementedError

    def close(self) -> None:
        if self._snapshot_timer and not self._snapshot_timer.finished.is_set():
            self._snapshot_timer.cancel()
            self._publish_snapshot()
        super().close()

    def _ipython_display_(self) -> None:
        shell: Any = get_ipython()
        if self.comm is not None:
            self.add_class(f"fv-live-{self.model_id}")
        bundle = self._repr_mimebundle_() or {"text/plain": repr(self)}
        shell.display_pub.publish(*bundle if isinstance(bundle, tuple) else (bundle,))
        if self.comm is not None and hasattr(shell, "kernel"):
            self._prepare_snapshot()
            self._snapshot_id = self.model_id
            shell.display_pub.publish({}, transient={"display_id": self._snapshot_id})
            if running_cell():  # any HTML makes JupyterLab load MathJax, which would delay the live widget
                self._update_snapshot()
            else:
                self._publish_snapshot()

    def _prepare_snapshot(self) -> None:
        """Wait for whatever the first snapshot needs. The live widget has been sent by now."""

    def _update_snapshot(self) -> None:
        if self._snapshot_timer:
            self._snapshot_timer.cancel()
        if self._snapshot_id:
            self._snapshot_timer = Timer(DELAY, self._publish_snapshot)
            self._snapshot_timer.start()

    def _publish_snapshot(self) -> None:
        shell: Any = get_ipython()
        if snapshot := self.snapshot():
            bundle = snapshot.bundle(self._snapshot_id)
            shell.display_pub.publish(bundle, transient={"display_id": self._snapshot_id}, update=True)


class KernelWatch(anywidget.AnyWidget):
    """An invisible child for a `SnapshotWidget` that has no script of its own to call `watchKernel`."""

    _esm = KERNEL_SCRIPT + "export default { render: watchKernel };"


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
