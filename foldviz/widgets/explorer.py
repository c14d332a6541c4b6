"""`Explorer`: the graph, the steps and the drift around one selection.

All state is here, under one lock. The browser sends actions, and gets back the HTML of what is visible.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from os import PathLike
from pathlib import Path
from threading import RLock
from time import monotonic
from typing import Any

import anywidget
import traitlets
from IPython.core.getipython import get_ipython

from foldviz.api.comparison import Comparison
from foldviz.api.network import load
from foldviz.errors import FoldvizError
from foldviz.folding import Refusal, Step, Stepper
from foldviz.graph import Graph
from foldviz.progress import checkpoint
from foldviz.report import sections
from foldviz.report.markup import Html, note, tag
from foldviz.runtime.data.source_files import data_files
from foldviz.saving import SourceFile
from foldviz.text import listed, printable
from foldviz.widgets import header, selection
from foldviz.widgets.actions import ACTIONS
from foldviz.widgets.background import Jobs, Pending, explained
from foldviz.widgets.chores import Chores
from foldviz.widgets.frame import frame
from foldviz.widgets.gallery import Gallery
from foldviz.widgets.graph import GraphView
from foldviz.widgets.graphs import Graphs
from foldviz.widgets.measuring import Drift, Follower
from foldviz.widgets.notebook import close_on_rerun
from foldviz.widgets.panels import COMPARISON_TABS, PANELS, Page
from foldviz.widgets.panels.page import button
from foldviz.widgets.still import Still

PROGRESS_INTERVAL = 0.1  # seconds


def _read(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


class Explorer(anywidget.AnyWidget):
    """Made by `fv.explore`. Setting one of its traits does what the matching click does."""

    _esm = _read("explorer.js")
    _css = sections.stylesheet() + _read("explorer.css")

    layer = traitlets.Unicode(help='The selected layer\'s name, or "".')
    channel = traitlets.CInt(help="The selected channel.")
    sample = traitlets.CInt(None, allow_none=True, help="The one sample whose drift is shown, or None for all.")
    tab = traitlets.Unicode("Step", help="The visible tab.")
    position = traitlets.CInt(help="How many steps are taken.")
    coloured = traitlets.Bool(help="Whether the graph is coloured by drift.")

    _frame = traitlets.Dict().tag(sync=True)
    _status = traitlets.Unicode().tag(sync=True)
    _pictures = traitlets.Dict().tag(sync=True)
    _graphs = traitlets.List(traitlets.Unicode()).tag(sync=True)

    def __init__(self, subject: Any, target: str | None, height: int, theme: str, data: Mapping[str, Any]) -> None:
        """`data` holds the arguments for `fv.compare`."""
        self._lock, self._depth, self._reported = RLock(), 0, 0.0
        self._data, self._look = data, {"height": height, "theme": theme}
        self._subject: Stepper | Comparison | None = None
        self._views: Graphs | None = None
        self._taken: list[Step] | None = None
        self._notice, self._asking = Html(), False
        self._seeking = False  # for the first finding, until the user selects something
        self._channel_chosen, self._suggested = False, 0  # until the user chooses, each layer opens on a telling one
        self.follower: Follower | None = None
        self.pattern: Step | Refusal | None = None  # of those at the selected layer, the one that the Step tab shows
        self.marks: set[int] = set()  # the positions that Undo returns to
        self.options: dict[str, Any] = {"width": 490, "scale": 1.0}
        self.drift, self.gallery = Drift(self._work_changed), Gallery(self._show_pictures)
        self.chores, self._still = Chores(self._work_changed, self.notify), Still()
        super().__init__()
        self.on_msg(self._receive)
        close_on_rerun(self)
        self._shell = get_ipython()
        if self._shell:
            self._shell.events.register("post_run_cell", self._cell_ran)
        with self.changing():
            try:
                self.load(subject, target)
            except FoldvizError as error:
                if not isinstance(subject, str | PathLike | tuple):
                    self.close()
                    raise
                # The last of a pair is its weights. The definition alone could open with others from its folder.
                self.options["path"] = str(subject[-1] if isinstance(subject, tuple) else subject)
                self.notify(str(error), "bad")

    @property
    def folding(self) -> bool:
        """Whether it steps through folds, rather than showing a given comparison."""
        return isinstance(self._subject, Stepper)

    @property
    def behind(self) -> bool:
        """Whether the stepper has moved since it was last shown."""
        return self.folding and self.stepper.taken != self._taken

    @property
    def stepper(self) -> Stepper:
        if not isinstance(subject := self._opened(), Stepper):
            raise FoldvizError("This explorer shows a comparison, which has no steps.")
        return subject

    @property
    def original(self) -> Graph:
        return self._opened().original

    @property
    def network(self) -> Graph:
        """The network after the steps taken, or a comparison's converted one."""
        subject = self._opened()
        return subject.network if isinstance(subject, Stepper) else subject.converted

    @property
    def comparison(self) -> Comparison:
        """The original against `network`. This waits until it is measured."""
        if isinstance(subject := self._opened(), Comparison):
            return subject
        while True:
            with suppress(Pending), self.changing():
                self._follow()
                return self.drift.comparison()
            self.drift.runs.wait()

    @property
    def read_from(self) -> frozenset[SourceFile]:
        """The files of all that it shows."""
        if isinstance(subject := self._opened(), Comparison):
            return subject.read_from
        return subject.original.read_from | data_files(self._data["inputs"], self._data["labels"])

    @property
    def graph(self) -> GraphView:
        self._opened()
        assert self._views
        return self._views.original

    @property
    def twin(self) -> GraphView | None:
        """The converted network's graph in a comparison."""
        return self._views.twin if self._views else None

    @property
    def tabs(self) -> tuple[str, ...]:
        return tuple(PANELS) if self.folding else COMPARISON_TABS if self._subject else ()

    @property
    def foremost(self) -> Jobs:
        """The work whose progress the header shows, and which its Stop calls off."""
        return self.chores if self.chores.progress else self.drift.runs

    def load(self, subject: Any, target: str | None = None) -> None:
        """Show a stepper, a comparison, or anything that `fv.load` takes, in place of what is shown."""
        if not isinstance(subject, Stepper | Comparison):
            subject = Stepper(load(*subject) if isinstance(subject, tuple) else load(subject), target=target)
        views = Graphs(subject, self._fold, self._graph_selected, self.refresh, **self._look)
        with self.changing():
            with ExitStack() as if_stopped:
                if_stopped.callback(views.close)
                checkpoint("Opening")
                if_stopped.pop_all()
            if self._views:
                self._views.close()
            self._subject, self._views, self._taken, self.marks = subject, views, None, set()
            self._graphs, self._notice = views.references, Html()
            self.layer, self.sample, self.tab = "", None, self.tabs[0]
            self.coloured = not self.folding
            if isinstance(subject, Stepper):
                self.follower = Follower(subject.original, **self._data)
            else:
                self.follower, self._seeking = None, True
                self.drift.show(subject)

    def act(self, name: str, /, **arguments: Any) -> None:
        """Do what a control does. An error shows in the explorer."""
        with self.changing():
            if name != "resize" and self._subject:
                self._notice = Html()
            try:
                ACTIONS[name](self, **arguments)
            except Pending:
                self.notify("The comparison is still running. Try again when it has finished.")
            except Exception as error:
                self.notify(explained(error), "bad")

    def refresh(self) -> None:
        """Catch up with a stepper that was moved directly. The end of each notebook cell does that too."""
        with self.changing():
            pass

    def wait(self, timeout: float | None = None) -> None:
        """Wait until all that is visible has been measured, drawn and saved, or for so many seconds."""
        if not self.gallery.started:
            self.gallery.start()
            self.refresh()
        end = None if timeout is None else monotonic() + timeout
        lanes = self.chores, self.drift.runs, self.drift.matches, self.gallery.jobs
        while any([lane.wait(None if end is None else end - monotonic()) for lane in lanes]):  # noqa: C419
            if end is not None and monotonic() > end:
                return

    def notify(self, text: str, tone: str = "", *buttons: Html) -> None:
        with self.changing():
            dismiss = button("Cancel" if buttons else "Close", "dismiss") if self._subject else None
            self._notice, self._asking = note(tag("span", text), buttons, dismiss, tone=tone), bool(buttons)

    def close(self) -> None:
        """Stop all work and let go of the networks."""
        if self.comm is not None:
            with self._lock:
                for part in (self.drift, self.gallery, self.chores, self._still, self._views, self.layout):
                    if part:
                        part.close()
                self._subject = self._views = self._taken = self.follower = self.pattern = None
                self._data = {}
                if self._shell:
                    self._shell.events.unregister("post_run_cell", self._cell_ran)
                super().close()
                self._frame, self._pictures = {}, {}

    def __repr__(self) -> str:
        return printable(f"<Explorer of {self.original.name if self._subject else 'nothing'}>")

    def _ipython_display_(self) -> None:
        self._still.display(self)

    # What comes in: from the browser, from the graphs, from Python and from the background.

    def _receive(self, _: object, message: Mapping[str, Any], buffers: object) -> None:
        try:
            self.act(message["action"], **message["arguments"])
        finally:
            self.send({"sender": message.get("sender")})

    def _cell_ran(self, _: object) -> None:
        if self.behind:
            self.refresh()

    def _fold(self, step: Step) -> None:
        with self.changing():
            if step in self.stepper.pending:
                self.act("take", number=self.stepper.steps.index(step) + 1)

    def _graph_selected(self, layer: str) -> None:
        self.layer = layer

    @traitlets.validate("layer", "channel", "tab", "position")
    def _checked(self, proposal: Any) -> Any:
        name, value = proposal.trait.name, proposal.value
        if name == "layer" and value and self._views:
            return self._views.label(value)
        if name == "tab" and value not in self.tabs:
            raise FoldvizError(f"There is no tab {value!r}. Choose from {listed(self.tabs, 9)}.")
        if name == "channel" and value < 0:
            raise FoldvizError(f"Channels are counted from 0, so there is no channel {value}.")
        if name == "position" and (value or self.folding):
            with self._lock:
                self.stepper.goto(value)
        return value

    @traitlets.observe("layer", "channel", "sample", "tab", "position", "coloured")
    def _changed(self, change: Any) -> None:
        with self.changing():
            if change.name == "layer":
                self._seeking = False
                if not self._channel_chosen:
                    self._suggest_channel(selection.telling_channel(self._subject, self.layer))
            elif change.name == "channel" and change.new != self._suggested:
                self._channel_chosen = True

    def _work_changed(self, finished: bool) -> None:
        if finished:
            self.refresh()
        elif monotonic() - self._reported > PROGRESS_INTERVAL:
            with self._lock:
                self._reported = monotonic()
                self._status = header.status(self)

    # What goes out.

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Everything that changes in here is shown once, at the end."""
        with self._lock:
            self._depth += 1
            try:
                yield
            finally:
                try:
                    if self._depth == 1 and self.comm is not None:
                        self._show()
                finally:
                    self._depth -= 1

    def _show(self) -> None:
        if self._views:
            self._follow()
            self._go_to_the_fault()
            self._views.show(self.layer)  # first, since the graph is what the eye is on
            self._views.colour(
                self.drift if self.coloured and (self.position or not self.folding) else None, self.sample
            )
        page = Page(self, self.options["width"], self.options)
        shown = frame(page, self._frame) | {"notice": self._notice, "height": self._look["height"]}
        self._suggest_channel(page.channel)
        self.gallery.show(page.plots, self._views.theme if self._views else "light", self.options["scale"])
        with self.hold_sync():
            self._frame, self._status = shown, header.status(self)
            self._show_pictures()

    def _show_pictures(self) -> None:
        with self._lock:
            if self._views:
                self._pictures = self.gallery.pictures()
                self._still.update(header.caption(self), self._views, self._pictures)

    def _follow(self) -> None:
        """If the stepper has moved, measure its new state, and select where that happened."""
        if not self.follower or not self.behind:
            return
        before, self._taken = self._taken or [], self.stepper.taken
        self.position, self.sample = self.stepper.position, None
        self.marks = {mark for mark in (*self.marks, len(before)) if mark < self.position}
        self.options.pop("latency", None)
        if self._asking:  # the question was about another state
            self._notice = Html()
        self.drift.follow(self.follower, self.stepper.network)
        if pattern := selection.after_move(self.stepper, before, bool(self.layer)):
            self.pattern, self.layer = pattern, selection.layer_of(self.stepper, pattern)

    def _go_to_the_fault(self) -> None:
        """Once the drift is known, unless the user has chosen what to look at."""
        with suppress(Exception):  # it is pending, or the header shows the error
            if self._seeking:
                self.layer, channel = selection.first_finding(self.drift.comparison(), self.drift.findings())
                self._suggest_channel(channel)
            elif self.folding and self.network.inexact and not self._channel_chosen:
                self._suggest_channel(selection.telling_channel(self.drift.comparison(), self.layer))

    def _suggest_channel(self, channel: int) -> None:
        self._suggested = self.channel = channel

    def _opened(self) -> Stepper | Comparison:
        if self._subject is None:
            raise FoldvizError("This explorer shows no network: it is closed, or its file could not be opened.")
        return self._subject
