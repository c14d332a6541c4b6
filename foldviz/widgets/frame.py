"""What the browser is told to show round the graph."""

from collections.abc import Mapping
from typing import Any

from foldviz.report.markup import action, join, note, tag
from foldviz.widgets import header
from foldviz.widgets.background import Pending, explained
from foldviz.widgets.panels import PANELS, Page
from foldviz.widgets.panels.saving import opening


def frame(page: Page, previous: Mapping[str, Any]) -> dict[str, Any]:
    """A panel that waits for a measurement stays as it was, dimmed, so that nothing jumps."""
    explorer, stale = page.explorer, False
    tab, opened = explorer.tab, bool(explorer.tabs)
    try:
        panel = PANELS[tab](page) if opened else opening(page)
    except Pending as pending:
        stale = previous.get("tab") == tab
        panel = previous["panel"] if stale else tag("p.muted", f"{pending}…")
    except Exception as error:
        panel = note(explained(error))
    tabs = (
        tag("button", name, role="tab", aria_selected=name == tab, **action("select", tab=name))
        for name in explorer.tabs
    )
    steps = {"position": explorer.position, "steps": len(explorer.stepper.steps)} if explorer.folding else {}
    return steps | {
        "id": explorer.model_id,
        "mode": "folding" if explorer.folding else "comparison" if opened else "opening",
        "head": header.head(explorer) if opened else tag("b.name", "foldviz"),
        "inexact": explorer.folding and bool(explorer.network.inexact),
        "tabs": join(tabs),
        "tab": tab,
        "layer": explorer.layer,
        "panel": panel,
        "stale": stale,
    }
