"""The HTML around the graph, made from the state: the header, the notice, the tabs and the visible panel."""

from collections.abc import Mapping
from typing import Any

from foldviz.report.markup import Html, action, join, note, tag
from foldviz.widgets import header
from foldviz.widgets.background import Pending, error_message
from foldviz.widgets.panels import PANELS
from foldviz.widgets.panels.page import Page, button
from foldviz.widgets.panels.saving import opening
from foldviz.widgets.state import ExplorerState


def frame(page: Page, previous: Mapping[str, Any]) -> dict[str, Any]:
    """A panel that waits for a measurement stays as it was, dimmed, so that nothing jumps."""
    state, stale = page.state, False
    tab, opened = state.tab, bool(state.tabs)
    try:
        panel = PANELS[tab](page) if opened else opening(page)
    except Pending as pending:
        stale = previous.get("tab") == tab
        panel = previous["panel"] if stale else tag("p.muted", f"{pending}…")
    except Exception as error:
        panel = note(error_message(error))
    tabs = (
        tag("button", name, role="tab", aria_selected=name == tab, **action("select", tab=name)) for name in state.tabs
    )
    steps = {"position": state.position, "steps": len(state.stepper.steps)} if state.folding else {}
    return steps | {
        "mode": "folding" if state.folding else "comparison" if opened else "opening",
        "head": header.head(state) if opened else tag("b.name", "foldviz"),
        "inexact": state.folding and bool(state.network.inexact),
        "tabs": join(tabs),
        "tab": tab,
        "layer": state.layer,
        "panel": panel,
        "stale": stale,
        "notice": _notice(state),
    }


def _notice(state: ExplorerState) -> Html:
    if state.notice is None:
        return Html()
    text, tone, asked = state.notice
    confirm = button(asked.label, asked.action, "danger", **asked.arguments) if asked else None
    dismiss = button("Cancel" if asked else "Close", "dismiss") if state.subject else None
    return note(tag("span", text), confirm, dismiss, tone=tone)
