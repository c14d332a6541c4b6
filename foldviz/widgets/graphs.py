"""The explorer's graph, or for a comparison its two graphs with one selection."""

from collections.abc import Callable
from typing import Any

from foldviz.api.comparison import Comparison
from foldviz.folding import Step, Stepper
from foldviz.graph import Graph
from foldviz.report import sections
from foldviz.widgets.graph import GraphView
from foldviz.widgets.measuring import Drift


class Graphs:
    def __init__(
        self,
        subject: Stepper | Comparison,
        on_fold: Callable[[Step], None],
        on_select: Callable[[str], None],
        on_theme: Callable[[], None],
        **look: Any,
    ) -> None:
        self._subject, self._on_select = subject, on_select
        self._placing, self._layer = False, ""
        self._painted: object = None
        self.twin: GraphView | None = None
        if isinstance(subject, Stepper):
            self.original = GraphView(subject, on_fold=on_fold, details=False, **look)
        else:
            self.original = GraphView(subject.original, patterns=False, details=False, **look)
            if isinstance(subject.converted, Graph):
                self.twin = GraphView(subject.converted, patterns=False, details=False, **look)
        self.views = [view for view in (self.original, self.twin) if view]
        for view in self.views:
            view.observe(self._clicked, "selected")
        self.original.observe(lambda _: on_theme(), ["shown_theme", "theme"])

    @property
    def references(self) -> list[str]:
        """How one anywidget names another."""
        return [f"anywidget:{view.model_id}" for view in self.views]

    @property
    def theme(self) -> str:
        return str(self.original.shown_theme if self.original.theme == "auto" else self.original.theme)

    def label(self, name: str) -> str:
        """The layer in the original's graph that a name stands for."""
        subject = self._subject
        networks = [subject.original, *([subject.network] if isinstance(subject, Stepper) else [])]
        for network in networks:
            if node := network.by_name.get(name) or network.by_label.get(name):
                return node.label
        if isinstance(subject, Comparison):
            return sections.label_of(subject.layer(name))
        return subject.original.node(name).label

    def show(self, layer: str) -> None:
        """Bring the graphs up to date with the stepper and the selection."""
        self._placing = True
        try:
            self.original.refresh()
            self.original.selected = layer
            if self.twin and layer != self._layer and self._partner(self.twin.selected, to_twin=False) != layer:
                self.twin.selected = self._partner(layer, to_twin=True)
            self._layer = layer
        finally:
            self._placing = False

    def colour(self, drift: Drift | None, sample: int | None) -> None:
        """A comparison by each block's own error, which shows where a fault is; a folding by each layer's error."""
        title, values, result = "drift", None, None
        try:
            if drift:
                result = drift.layers(sample)
                if isinstance(self._subject, Comparison):
                    title, values = "own error", drift.own_errors(sample)
        except Exception:  # it is not measured yet, or cannot be, and the header says which
            result = None
        if result is not self._painted:
            self._painted = result
            for view in self.views:
                errors = sections.colours(result.layers, values, twin=view is self.twin) if result else None
                view.colour_by(errors, title)

    def close(self) -> None:
        for view in self.views:
            view.unobserve_all()
            view.close()

    def _clicked(self, change: Any) -> None:
        if not self._placing:
            self._on_select(self._partner(change.new, to_twin=False) if change.owner is self.twin else change.new)

    def _partner(self, layer: str, to_twin: bool) -> str:
        assert isinstance(self._subject, Comparison)
        for row in self._subject.layers:
            if to_twin and layer in row.labels:
                return sections.twin_label_of(row)
            if not to_twin and layer in row.converted_labels:
                return sections.label_of(row)
        return ""
