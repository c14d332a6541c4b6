"""`ExplorerState`: all that the explorer shows, under one lock. It needs no widget, kernel or browser."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from threading import RLock
from time import monotonic
from typing import Any, NamedTuple, cast

import traitlets

from foldviz.api.comparison import Comparison
from foldviz.api.network import Network, load
from foldviz.api.stepper import Stepper
from foldviz.errors import FoldvizError
from foldviz.folding import Refusal, Step
from foldviz.folding.timeline import Bookmark
from foldviz.formats.loading import is_module
from foldviz.progress import checkpoint
from foldviz.runtime.data.source_files import data_files
from foldviz.saving import SourceFile
from foldviz.text import listed
from foldviz.widgets import selection
from foldviz.widgets.background import Pending, Tasks, Worker
from foldviz.widgets.history import History, is_at
from foldviz.widgets.measurements import Measurements, StepComparer
from foldviz.widgets.plot_renderer import PlotRenderer

FOLDING_TABS = ("Step", "Weights", "Activations", "Layers", "Channels", "int8", "Findings", "What if", "Save")
COMPARISON_TABS = ("Findings", "Weights", "Activations", "Layers", "Channels", "int8", "Save")


class Confirmation(NamedTuple):
    """The button of a notice that asks a question, and what it does."""

    label: str
    proceed: Callable[[], None]


class Notice(NamedTuple):
    text: str
    tone: str
    confirmation: Confirmation | None


class ExplorerState(traitlets.HasTraits):
    """Actions change it inside `changing()`, and panels read it. Its traits are the selection."""

    layer = traitlets.Unicode(help='The selected layer\'s name, or "".')
    channel = traitlets.CInt(help="The selected channel.")
    sample = traitlets.CInt(None, allow_none=True, help="The one sample whose drift is shown, or None for all.")
    tab = traitlets.Unicode("Step", help="The visible tab.")
    position = traitlets.CInt(help="How many steps are taken.")
    coloured = traitlets.Bool(help="Whether the graph is coloured by drift.")

    def __init__(self, inputs: Any = None, labels: Any = None, metric: Any = None, providers: Any = None) -> None:
        """The arguments are those of `fv.compare`. The state is empty until `load` is called."""
        self._lock, self._depth = RLock(), 0
        self._data = {"inputs": inputs, "labels": labels, "metric": metric, "providers": providers}
        self._shown: Bookmark | None = None  # the stepper at the last update
        self._awaits_finding = False  # a comparison opens on its costliest finding, unless the user selects first
        self._awaits_costliest = True  # the int8 tab first opens on the costliest tensor
        self._channel_chosen, self._suggested = False, 0  # until the user chooses, each layer has a default channel
        self.subject: Stepper | Comparison | None = None
        self.notice: Notice | None = None
        self.comparer: StepComparer | None = None
        self.pattern: Step | Refusal | None = None  # of those at the selected layer, the one that the Step tab shows
        self.history = History()
        self.options: dict[str, Any] = {"width": 490, "scale": 1.0}
        self.drift, self.tasks = Measurements(self._work_changed), Tasks(self._work_changed, self.notify)
        self.plots = PlotRenderer(self._render_plots)
        super().__init__()

    @property
    def folding(self) -> bool:
        """Whether it steps through folds, rather than showing a given comparison."""
        return isinstance(self.subject, Stepper)

    @property
    def _outdated(self) -> bool:
        """Whether the stepper has moved since the last update."""
        return self.folding and not is_at(self.stepper, self._shown)

    @property
    def stepper(self) -> Stepper:
        if not isinstance(subject := self._opened(), Stepper):
            raise FoldvizError("This explorer shows a comparison, which has no steps.")
        return subject

    @property
    def original(self) -> Network:
        return cast(Network, self._opened().original)

    @property
    def network(self) -> Network:
        """The network after the steps taken, or a comparison's converted one."""
        subject = self._opened()
        return cast(Network, subject.network if isinstance(subject, Stepper) else subject.converted)

    @property
    def comparison(self) -> Comparison:
        """The original against `network`. This waits until it is measured."""
        if isinstance(subject := self._opened(), Comparison):
            return subject
        while True:
            with suppress(Pending), self.changing():
                self._follow_stepper()
                return self.drift.comparison()
            self.drift.runs.wait()

    @property
    def read_from(self) -> frozenset[SourceFile]:
        """The files of all that it shows."""
        if isinstance(subject := self._opened(), Comparison):
            return subject.read_from
        return subject.original.read_from | data_files(self._data["inputs"], self._data["labels"])

    @property
    def tabs(self) -> tuple[str, ...]:
        return FOLDING_TABS if self.folding else COMPARISON_TABS if self.subject else ()

    @property
    def active_worker(self) -> Worker:
        """The work whose progress the header shows, and which Stop cancels."""
        return self.tasks if self.tasks.progress else self.drift.runs

    def load(self, subject: Any, target: str | None = None, tab: str | None = None) -> None:
        """Show a stepper, a comparison, or anything that `fv.load` takes, in place of what is shown."""
        if is_module(subject):
            from foldviz.formats.pytorch.example import example_from

            example, self._data["inputs"] = example_from(subject, self._data["inputs"], None)
            subject = load(subject, inputs=example)
        if not isinstance(subject, Stepper | Comparison):
            subject = Stepper(load(subject), target=target)
        with self._opening(subject), self.changing():
            checkpoint("Opening")
            self.subject, self._shown, self.history, self.notice = subject, None, History(), None
            self.layer, self.sample, self.tab = "", None, tab if tab in self.tabs else self.tabs[0]
            self.coloured, self._awaits_costliest = not self.folding, True
            if isinstance(subject, Stepper):
                self.comparer = StepComparer(subject.original, **self._data)
            else:
                self.comparer, self._awaits_finding = None, True
                self.drift.show(subject)

    def refresh(self) -> None:
        """Catch up with a stepper that was moved directly. The end of each notebook cell does that too."""
        with self.changing():
            pass

    def wait(self, timeout: float | None = None) -> None:
        """Wait until all that is visible has been measured, drawn and saved, or for so many seconds."""
        if not self.plots.started:
            self.plots.start()
            self.refresh()
        end = None if timeout is None else monotonic() + timeout
        workers = self.tasks, self.drift.runs, self.drift.matches, self.plots.worker
        while any([worker.wait(None if end is None else end - monotonic()) for worker in workers]):  # noqa: C419
            if end is not None and monotonic() > end:
                return

    def notify(self, text: str, tone: str = "", confirmation: Confirmation | None = None) -> None:
        with self.changing():
            self.notice = Notice(text, tone, confirmation)

    def close(self) -> None:
        """Stop all work and release the networks."""
        with self._lock:
            for part in (self.drift, self.plots, self.tasks):
                part.close()
            self.subject = self._shown = self.comparer = self.pattern = self.notice = None
            self._data, self.history = {}, History()

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Hold the lock. At the end of the outermost block, the state catches up with the stepper and is rendered."""
        with self._lock:
            self._depth += 1
            try:
                yield
            finally:
                try:
                    if self._depth == 1:
                        self._follow_stepper()
                        self._select_fault()
                        self._render()
                finally:
                    self._depth -= 1

    # The widget overrides these. Without one, they do nothing.

    def reveal(self, layer: str) -> None:
        """Scroll the graph to a layer."""

    def select_converted(self, layer: str) -> None:
        """Select a layer of the converted network."""

    def _opening(self, subject: Stepper | Comparison) -> AbstractContextManager[None]:
        """Surrounds the switch to another subject, which Stop can cancel."""
        return nullcontext()

    def _render(self) -> None: ...

    def _render_progress(self) -> None: ...

    def _render_plots(self) -> None: ...

    # Keeping the selection valid, and in step with the stepper.

    @traitlets.validate("layer", "channel", "tab", "position")
    def _checked(self, proposal: Any) -> Any:
        name, value = proposal.trait.name, proposal.value
        if name == "layer" and value and self.subject:
            return selection.layer_named(self.subject, value)
        if name == "tab" and value not in self.tabs:
            raise FoldvizError(f"There is no tab {value!r}. Choose from {listed(self.tabs, 9)}.")
        if name == "channel" and value < 0:
            raise FoldvizError(f"Channels are counted from 0, so there is no channel {value}.")
        if name == "position" and (value or self.folding):
            with self._lock:
                self.stepper.seek(value)
        return value

    @traitlets.observe("layer", "channel", "sample", "tab", "position", "coloured")
    def _changed(self, change: Any) -> None:
        with self.changing():
            if change.name == "layer":
                self._awaits_finding = False
                self._awaits_costliest &= self.tab != "int8"
                if not self._channel_chosen:
                    self._suggest_channel(selection.default_channel(self.subject, self.layer))
            elif change.name == "channel" and change.new != self._suggested:
                self._channel_chosen = True

    def _work_changed(self, finished: bool) -> None:
        if finished:
            self.refresh()
        else:
            self._render_progress()

    def _follow_stepper(self) -> None:
        """If the stepper has moved, measure its new state, and select where that happened."""
        if not self.comparer or not self._outdated:
            return
        stepper, before = self.stepper, self._shown
        pattern = selection.after_move(stepper, before, bool(self.layer))
        self.history.record(stepper)
        self._shown = stepper.bookmark()
        self.position, self.sample = stepper.position, None
        self.options.pop("latency", None)
        if self.notice and self.notice.confirmation:  # the question was about another state
            self.notice = None
        self.drift.follow(self.comparer, stepper.network)
        if pattern:
            self.pattern, self.layer = pattern, selection.layer_of(stepper, pattern)

    def _select_fault(self) -> None:
        """Select where the fault is, once the drift is known, unless the user has made a selection."""
        with suppress(Exception):  # it is pending, or the header shows the error
            if self.tab == "int8" and self._awaits_costliest:
                self.layer, self._awaits_costliest = self.drift.costliest_tensors()[0].layer, False
            elif self._awaits_finding:
                self.layer, channel = selection.costliest_finding(self.drift.comparison(), self.drift.findings())
                self._suggest_channel(channel)
            elif self.folding and self.network.inexact and not self._channel_chosen:
                self._suggest_channel(selection.default_channel(self.drift.comparison(), self.layer))

    def _suggest_channel(self, channel: int) -> None:
        self._suggested = self.channel = channel

    def _opened(self) -> Stepper | Comparison:
        if self.subject is None:
            raise FoldvizError("This explorer shows no network: it is closed, or its file could not be opened.")
        return self.subject
