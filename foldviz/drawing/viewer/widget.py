"""`GraphView`: a network's graph in a notebook."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import anywidget
import traitlets

from foldviz.drawing.drawing import Drawing
from foldviz.drawing.heat import Heat
from foldviz.drawing.layout.boxes import changed_keys
from foldviz.drawing.svg.export import export_svg
from foldviz.drawing.svg.marks import Mark
from foldviz.drawing.svg.picture import Picture
from foldviz.drawing.svg.scene import Scene
from foldviz.drawing.viewer.details import Details
from foldviz.drawing.viewer.payload import packed, script, stylesheet, summary
from foldviz.drawing.viewer.snapshot import KERNEL_CSS, KERNEL_SCRIPT, Snapshot, SnapshotWidget, close_on_rerun
from foldviz.errors import FoldvizError
from foldviz.folding import Step, Stepper
from foldviz.gc_pause import collection_paused
from foldviz.graph import Graph
from foldviz.progress import one_bar
from foldviz.text import suggestion

_TIP = "Click a tag to fold it. fv.explore(net) adds formulas and drift."
_MAX_CHANGES = 2000  # marks that differ from those last sent whole, before all are sent again


class GraphView(SnapshotWidget, anywidget.AnyWidget):
    """The graph of a network, or of a stepper's present state, with its patterns.

    A click on a pattern calls `on_fold(step)`, which takes the step and calls `refresh`, and the key for Back calls
    `on_back()`. Without `on_fold`, the view folds by itself and has its own buttons for that.
    """

    _esm = KERNEL_SCRIPT + script("widget.js")
    _css = KERNEL_CSS + stylesheet()

    selected = traitlets.Unicode(help='The selected layer\'s name, or "".')
    theme = traitlets.Enum(("auto", "light", "dark"), "auto").tag(sync=True)
    shown_theme = traitlets.Enum(("light", "dark"), "light", help='What "auto" came to.').tag(sync=True)
    height = traitlets.Int(520, min=160, help="In pixels.").tag(sync=True)
    details = traitlets.Bool(True, help="Whether a selection opens the node panel unasked.").tag(sync=True)
    error = traitlets.Unicode(help="The last error in the browser.")

    _base = traitlets.Bytes().tag(sync=True)
    _change = traitlets.Bytes().tag(sync=True)
    _picked = traitlets.Unicode(help="The selected box, which may be an input or a group.").tag(sync=True)
    _details = traitlets.Dict().tag(sync=True)

    def __init__(
        self,
        network: Graph | Stepper,
        patterns: bool = True,
        on_fold: Callable[[Step], object] | None = None,
        *,
        on_back: Callable[[], object] | None = None,
        height: int = 520,
        theme: str = "auto",
        details: bool = True,
        selected: str = "",
    ) -> None:
        # The widget opens first, so that the browser loads the viewer while the kernel plans and draws.
        super().__init__(height=height, theme=theme, details=details)
        self.on_msg(self._receive)
        self._on_fold, self._on_back = on_fold, on_back
        self._picture: Picture
        self._sent: dict[str, Mark] = {}
        self._serial, self._moves, self._follow = 0, 0, ""
        with one_bar(), ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._scene = Scene(network, patterns)
            self._taken, self._target = self.stepper.taken, self.stepper.target
            self._redraw()
            self.selected = selected
            on_failure.pop_all()

    @property
    def stepper(self) -> Stepper:
        return self._scene.stepper

    @property
    def network(self) -> Graph:
        """The network as it is shown."""
        return self._picture.network

    def refresh(self) -> None:
        """Show the stepper's present state, and follow its last move."""
        taken, before = self.stepper.taken, self._taken
        if taken == before and self._target == self.stepper.target:
            return
        undone = self._picture.latest if taken == before[:-1] else ""
        self._taken, self._target, self._picture = taken, self.stepper.target, self._scene.picture()
        # After a long jump, such as Fold all, the camera stays where the user has put it.
        jump = abs(len(taken) - len(before)) > 8 and len(taken) in (0, len(self.stepper.steps))
        self._moves, self._follow = self._moves + 1, "" if jump else undone or self._picture.latest
        self._publish()

    def colour_by(self, values: Mapping[str, float] | None, title: str = "drift") -> None:
        """Colour the boxes by a relative error per layer name. None brings back the colours by type."""
        if values is not None or self._scene.heat is not None:
            self._scene.heat = None if values is None else Heat(values, title)
            self._redraw()

    def focus(self, layer: str) -> None:
        """Scroll to a layer without selecting it."""
        self.send({"reveal": self._picture.locate(self._known(layer))})

    def draw(self) -> Drawing:
        """What is shown, to save as SVG, PNG, DOT or HTML."""
        return Drawing(self._picture, self.resolved_theme)

    def snapshot(self) -> Snapshot:
        return Snapshot(self.network.name, {"The graph": self.svg()})

    def svg(self) -> str:
        """The part of the graph around the last step."""
        return export_svg(self._picture, self.resolved_theme, cropped=True)

    def close(self) -> None:
        if getattr(self, "comm", None) is not None:
            self.on_msg(self._receive, remove=True)
            self.layout.close()
        super().close()

    @property
    def resolved_theme(self) -> str:
        return str(self.shown_theme if self.theme == "auto" else self.theme)

    def _known(self, layer: str) -> str:
        original = self.stepper.original
        if layer and not (self._picture.locate(layer) or layer in original.by_name or layer in original.by_label):
            raise FoldvizError(f"{original.name} has no layer named {layer!r}.{suggestion(layer, original.by_label)}")
        return layer

    @traitlets.validate("selected")
    def _check_selected(self, proposal: Any) -> str:
        return self._known(proposal.value)

    @traitlets.observe("selected")
    def _show_selected(self, change: Any) -> None:
        # An input or a group that was clicked is no layer: it clears the selection, and stays picked itself.
        if change.new or self._picked == self._picture.locate(change.old):
            self._picked = self._picture.locate(change.new)

    @traitlets.observe("_picked")
    def _show_picked(self, _: object = None) -> None:
        key = self._picked
        self._details = Details(self._picture, {key}).of(key) if key in self._picture.boxes.shown else {}
        # A layer that has folded stays selected, although its host's box shows it.
        if self._picture.locate(self.selected) != key:
            self.selected = key if key in self._picture.boxes.layers and not key.startswith("\n") else ""

    def _redraw(self, problem: str = "") -> None:
        self._picture = self._scene.picture()
        self._publish(problem)

    def _publish(self, problem: str = "") -> None:
        with self.hold_sync():
            self._send_marks(problem)
            self._picked = self._picture.locate(self.selected or self._picked)
            self._show_picked()

    @collection_paused()  # saves a sixth of Fold all in 20,000 nodes
    def _send_marks(self, problem: str) -> None:
        marks, sent = self._picture.marks, self._sent
        changed = {key: marks.get(key) for key in changed_keys(sent, marks)} if sent else {}
        if not sent or len(changed) > _MAX_CHANGES:
            self._sent, self._base, changed = marks, packed(marks), {}
        facts = summary(self._picture) | {"moves": self._moves, "follow": self._follow, "problem": problem}
        if self._on_fold is None and self._scene.patterns:
            steps = self.stepper.position, len(self.stepper.steps)
            facts |= {"steps": steps, "tip": _TIP if steps[1] else ""}
        self._serial += 1
        facts["serial"] = self._serial  # the browser redraws when this trait changes, so it must differ each time
        self._change = packed({"marks": changed, "summary": facts})

    def _receive(self, _: object, message: Mapping[str, Any], buffers: object) -> None:
        action, value = message.get("action"), message.get("value", "")
        try:
            if action == "error":
                self.error = str(value)
                warnings.warn(f"The graph view failed in the browser: {value}", RuntimeWarning, stacklevel=1)
            elif action == "fold":
                self._fold(self._picture.patterns.get(value))
            elif action == "move" and self._scene.patterns:
                self._move(value)
            elif action == "toggle":
                self._scene.collapse(self._scene.collapsed ^ {value})
                self._redraw()
            elif action == "gaps":
                self._scene.close_gaps()
                self._redraw()
            elif action == "groups":
                self._scene.collapse(() if self._scene.collapsed else self._scene.outermost_groups())
                self._redraw()
        except FoldvizError as error:
            self._redraw(str(error))

    def _fold(self, pattern: object) -> None:
        if isinstance(pattern, Step):  # a second click on the same tag finds nothing
            (self._on_fold or self.stepper.apply)(pattern)
            self.refresh()

    def _move(self, where: str) -> None:
        stepper = self.stepper
        if where == "next":
            self._fold(next(iter(stepper.pending), None))
        elif where == "back" and self._on_back:
            self._on_back()
        elif self._on_fold is None:
            stepper.seek({"start": 0, "back": max(stepper.position - 1, 0), "end": len(stepper.steps)}[where])
            self.refresh()

    def __repr__(self) -> str:
        return f"<GraphView of {self.network!r}>"


def show(network: Graph | Stepper, **options: Any) -> GraphView:
    """The graph with its patterns. This is what a network displays in a notebook."""
    close_on_rerun(view := GraphView(network, **options))
    return view
