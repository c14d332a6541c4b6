"""The explorer's graph, or for a comparison its two graphs with one selection."""

from collections.abc import Callable
from typing import Any

from foldviz.api.comparison import Comparison
from foldviz.drawing.viewer.widget import GraphView
from foldviz.folding import Stepper
from foldviz.report import sections
from foldviz.widgets.measurements import Measurements


class LinkedGraphs:
    def __init__(
        self,
        subject: Stepper | Comparison,
        on_select: Callable[[str], None],
        on_theme: Callable[[], None],
        **options: Any,
    ) -> None:
        """`options` holds the arguments of `GraphView`."""
        self._subject, self._on_select = subject, on_select
        self._rows = subject.layers if isinstance(subject, Comparison) else ()
        self._syncing, self._layer = False, ""
        self._coloured_by: object = None
        self.converted: GraphView | None = None
        if isinstance(subject, Stepper):
            self.original = GraphView(subject, details=False, **options)
        else:
            self.original = GraphView(subject.original, patterns=False, details=False, **options)
            if subject.converted_graph is not None:
                self.converted = GraphView(subject.converted_graph, patterns=False, details=False, **options)
        self.views = [view for view in (self.original, self.converted) if view]
        for view in self.views:
            view.observe(self._clicked, "selected")
        self.original.observe(lambda _: on_theme(), ["shown_theme", "theme"])

    def show(self, layer: str) -> None:
        """Bring the graphs up to date with the stepper and the selection."""
        self._syncing = True
        try:
            self.original.refresh()
            self.original.selected = layer
            if self.converted and layer != self._layer and self._to_original(self.converted.selected) != layer:
                self.converted.selected = self._to_converted(layer)
            self._layer = layer
        finally:
            self._syncing = False

    def colour(self, drift: Measurements | None, sample: int | None) -> None:
        """Colour a comparison by each block's own error, which locates a fault, and a folding by each layer's error."""
        title, values, result = "drift", None, None
        try:
            if drift:
                result = drift.layers(sample)
                if isinstance(self._subject, Comparison):
                    title, values = "own error", drift.own_errors(sample)
        except Exception:  # it is not measured yet, or cannot be, and the header says which
            result = None
        if result is not self._coloured_by:
            self._coloured_by = result
            for view in self.views:
                errors = sections.colours(result.layers, values, converted=view is self.converted) if result else None
                view.colour_by(errors, title)

    def close(self) -> None:
        for view in self.views:
            view.unobserve_all()
            view.close()

    def _clicked(self, change: Any) -> None:
        if not self._syncing:
            self._on_select(self._to_original(change.new) if change.owner is self.converted else change.new)

    def _to_original(self, layer: str) -> str:
        return next((row.label for row in self._rows if layer in row.converted_labels), "")

    def _to_converted(self, layer: str) -> str:
        return next((row.converted_label for row in self._rows if layer in row.labels), "")
