"""`fv.explore` and its widget, which passes the browser's actions to the state and sends back what is visible."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from time import monotonic
from typing import Any

import anywidget
import msgspec
import traitlets
from IPython.core.getipython import get_ipython

from foldviz.api.comparison import Comparison
from foldviz.drawing.viewer.snapshot import KERNEL_CSS, KERNEL_SCRIPT, Snapshot, SnapshotWidget, close_on_rerun
from foldviz.drawing.viewer.widget import GraphView
from foldviz.errors import FoldvizError
from foldviz.folding import Step, Stepper
from foldviz.formats.files.reading import require_file
from foldviz.progress import one_bar
from foldviz.report.page import read, stylesheet
from foldviz.runtime.data.folders import ARRAY_SUFFIXES
from foldviz.saving import expanded
from foldviz.text import printable
from foldviz.widgets import actions
from foldviz.widgets.frame import caption, frame, status
from foldviz.widgets.linked_graphs import LinkedGraphs
from foldviz.widgets.panels.page import Page
from foldviz.widgets.state import ExplorerState

_SCRIPTS = ("pictures.js", "explorer.js")
PROGRESS_INTERVAL = 0.1  # seconds
FIRST_PLOTS_TIMEOUT = 5.0  # seconds that a cell waits for the plots of the first snapshot
# These may redraw the whole graph. In one of many nodes, they get a bar with this label, and leave the kernel free.
JUMPS, MANY_NODES = {"fold_all": "Folding", "restart": "Drawing", "goto": "Drawing", "undo": "Drawing"}, 2000


def _plain(value: Any, _: object) -> Any:
    """With `Html` as plain strings, since marimo sends a subclass of str as an object."""
    return msgspec.to_builtins(value, enc_hook=str.__str__)


class Explorer(ExplorerState, SnapshotWidget, anywidget.AnyWidget):
    """Made by `fv.explore`. Setting one of its traits does what the matching click does."""

    _esm = "".join(
        [KERNEL_SCRIPT, read("plots.js"), *(Path(__file__).with_name(x).read_text("utf-8") for x in _SCRIPTS)]
    )
    _css = KERNEL_CSS + stylesheet() + Path(__file__).with_suffix(".css").read_text(encoding="utf-8")

    _frame = traitlets.Dict().tag(sync=True, to_json=_plain)
    _status = traitlets.Unicode().tag(sync=True, to_json=_plain)
    _pictures = traitlets.Dict().tag(sync=True)
    _graphs = traitlets.List(traitlets.Unicode()).tag(sync=True)

    def __init__(
        self, subject: Any, start: Mapping[str, Any], height: int, theme: str, data: Mapping[str, Any]
    ) -> None:
        """`start` holds the target, tab and layer to open with, and `data` the arguments for `fv.compare`."""
        self._look, self._reported = {"height": height, "theme": theme}, 0.0
        self._linked: LinkedGraphs | None = None
        super().__init__(**data)
        self.on_msg(self._receive)
        close_on_rerun(self)
        self._shell = get_ipython()
        if self._shell:
            self._shell.events.register("post_run_cell", self._cell_ran)
        with self.changing():
            try:
                self.load(subject, start["target"])
            except FoldvizError as error:
                if not isinstance(subject, str | PathLike | tuple):
                    self.close()
                    raise
                paths = subject if isinstance(subject, tuple) else (subject,)
                self.options["opening"] = {**start, **dict(zip(("path", "weights"), paths, strict=False))}
                self.notify(str(error), "bad")

    @property
    def graph(self) -> GraphView:
        self._opened()
        assert self._linked
        return self._linked.original

    @property
    def converted_graph(self) -> GraphView | None:
        return self._linked.converted if self._linked else None

    @property
    def module(self) -> Any:
        """For a PyTorch module: a new one, with those of the steps taken that it can hold."""
        from foldviz.api.modules import module_after

        return module_after(self.stepper.original, self.stepper.taken)

    def act(self, name: str, /, **arguments: Any) -> None:
        """Do what a control does. An error shows in the explorer."""
        actions.perform(self, name, **arguments)

    def reveal(self, layer: str) -> None:
        self.graph.focus(layer)

    def select_converted(self, layer: str) -> None:
        if self.converted_graph:
            self.converted_graph.selected = layer

    def snapshot(self) -> Snapshot | None:
        with self._lock:
            if not self._linked:
                return Snapshot(self.notice.text, {}) if self.notice else None
            graphs = zip(("The graph", "The converted graph"), self._linked.views, strict=False)
            return Snapshot(caption(self), {title: view.svg() for title, view in graphs}, self.plots.urls())

    def close(self) -> None:
        """Stop all work and release the networks."""
        if self.comm is not None:
            with self._lock:
                SnapshotWidget.close(self)  # first, since a pending snapshot still needs the state
                ExplorerState.close(self)
                self.layout.close()
                if self._linked:
                    self._linked.close()
                if self._shell:
                    self._shell.events.unregister("post_run_cell", self._cell_ran)
                self._linked, self._frame, self._pictures = None, {}, {}

    def __repr__(self) -> str:
        return printable(f"<Explorer of {self.original.name if self.subject else 'nothing'}>")

    # Events from the browser, the notebook and the graphs.

    def _receive(self, _: object, message: Mapping[str, Any], buffers: object) -> None:
        """The browser sends its next action once this one is answered."""
        name, answer = message["action"], {"sender": message.get("sender")}
        act = partial(self.act, name, **message["arguments"])
        if name in JUMPS and self.folding and len(self.original.nodes) > MANY_NODES and not self.tasks.progress:
            self._reported = 0.0  # so that the bar shows at once
            self.tasks.run(JUMPS[name], act).add_done_callback(lambda _: self.send(answer))
            return
        try:
            act()
        finally:
            self.send(answer)

    def _cell_ran(self, _: object) -> None:
        if self._outdated:
            self.refresh()

    def _fold(self, step: Step) -> None:
        self.act("take", layer=step.subject[0].name, kind=step.kind)

    # Rendering.

    @contextmanager
    def _opening(self, subject: Stepper | Comparison) -> Iterator[None]:
        """Draw the new graphs without the lock, and swap them in unless opening is stopped."""
        spare: LinkedGraphs | None = LinkedGraphs(
            subject,
            partial(self.set_trait, "layer"),
            self.refresh,
            on_fold=self._fold,
            on_back=partial(self.act, "back"),
            **self._look,
        )
        with self.changing():
            try:
                yield
                self._linked, spare = spare, self._linked
            finally:
                if spare:
                    spare.close()

    def _render(self) -> None:
        if self.comm is None:
            return
        if linked := self._linked:
            self._graphs = [f"anywidget:{view.model_id}" for view in linked.views]
            linked.show(self.layer)  # first, since the user is looking at the graph
            linked.colour(self.drift if self.coloured and (self.position or not self.folding) else None, self.sample)
        page = Page(self)
        shown = frame(page, self._frame) | {"height": self._look["height"]}
        self._suggest_channel(page.channel)
        self.plots.show(
            page.plots, linked.original.resolved_theme if linked else "light", self.options["scale"], page.about
        )
        with self.hold_sync():
            self._frame, self._status = shown, status(self)
            self._render_plots()

    def _render_progress(self) -> None:
        if monotonic() - self._reported > PROGRESS_INTERVAL:
            with self._lock:
                self._reported, self._status = monotonic(), status(self)

    def _render_plots(self) -> None:
        with self._lock:
            if self._linked:
                self._pictures = self.plots.pictures()
                self._update_snapshot()

    def _prepare_snapshot(self) -> None:
        try:
            self.wait(FIRST_PLOTS_TIMEOUT)
        except KeyboardInterrupt:
            self.act("stop")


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
    """Step through the folds of a network, a file, a PyTorch module or a stepper; or look into a comparison.

    `inputs`, `labels`, `metric` and `providers` are those of `fv.compare`. With `target="onnx"`, a network also
    gets the folds that its own format cannot store. `tab` and `layer` say where to open, `height` is in pixels, and
    `theme` is "auto", "light" or "dark". `classes` names the classes under the samples that flipped.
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
    explorer = Explorer(subject, {"target": target, "tab": tab, "layer": layer}, height, theme, data)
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
