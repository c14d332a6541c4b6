"""The explorer's tabs. Each is a function from a `Page` to HTML, and only the visible one is called."""

from collections.abc import Callable

from foldviz.report.markup import Html
from foldviz.widgets.panels import drift, int8, saving, step, what_if
from foldviz.widgets.panels.page import Page

PANELS: dict[str, Callable[[Page], Html]] = {
    "Step": step.panel,
    "Weights": drift.weights,
    "Activations": drift.activations,
    "Layers": drift.layers,
    "Channels": drift.channels,
    "int8": int8.panel,
    "Findings": drift.findings,
    "What if": what_if.panel,
    "Save": saving.panel,
}
