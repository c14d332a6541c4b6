"""The HTML around the graph, made from the state: the header, the notice, the tabs and the visible panel."""

from collections.abc import Mapping
from typing import Any

from foldviz.drift import Outcome
from foldviz.errors import FoldvizError
from foldviz.report.markup import Content, Html, action, join, link, note, tag
from foldviz.report.sections import TONES
from foldviz.text import counted
from foldviz.widgets.background import Pending, Stopped, error_message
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
        "undoable": bool(state.history.past),
        "mode": "folding" if state.folding else "comparison" if opened else "opening",
        "head": _head(state) if opened else tag("b.name", "foldviz"),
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
    confirm = button(asked.label, "confirm", "danger", question=text) if asked else None
    dismiss = button("Cancel" if asked else "Close", "dismiss") if state.subject else None
    return note(tag("span", text), confirm, dismiss, tone=tone)


def _head(state: ExplorerState) -> Html:
    original = state.original
    if not state.folding:
        result = state.comparison
        return join(
            tag("span", tag("b.name", original.name), " against ", tag("b.name", result.converted.name)),
            tag("span", f"{counted(len(result.layers), 'layer')} matched"),
            tag("span", f"{len(result.unmatched)} without a partner") if result.unmatched else None,
        )

    def change(noun: str, before: int, after: int) -> Html:
        return tag("span", f"{noun} ", f"{before:,} → " * (before != after), tag("b", f"{after:,}"))

    network, blocked = state.network, len(state.stepper.refusals)
    return join(
        tag("b.name", original.name),
        tag("span.badge.bad", "INEXACT") if network.inexact else None,
        change("BatchNorms", original.batchnorms, network.batchnorms),
        change("nodes", len(original.nodes), len(network.nodes)),
        change("parameters", original.parameters, network.parameters) if original.source.has_weights else None,
        link(f"{blocked:,} blocked", "next_blocked") if blocked else None,
    )


def status(state: ExplorerState) -> Html:
    try:
        text = _verdict(state) if state.tabs else None
    except Pending:
        text = None
    except Stopped as error:
        text = tag("span", str(error)), link("Measure again", "resume")
    except Exception as error:
        text = tag("span.warning", f"No drift to show: {error_message(error)}")
    if progress := state.active_worker.progress:
        bar = tag("progress", max=progress.total, value=progress.done if progress.total else None)
        return join(text, tag("span.last" if text else "span", f"{progress.label}…"), bar, link("Stop", "stop"))
    if text is None:
        return join(tag("span", "Comparing…"), tag("progress")) if state.tabs else Html()
    colours = "Colour by type" if state.coloured else "Colour by drift"
    return join(text, link(colours, "colour", "last", by_drift=not state.coloured) if _has_drift(state) else None)


def caption(state: ExplorerState) -> str:
    """The state in one line of plain text."""
    if not state.folding:
        return f"{state.original.name} against {state.network.name}, at '{state.layer}'."
    steps, mark = len(state.stepper.steps), " (INEXACT)" * bool(state.network.inexact)
    return f"{state.original.name} after step {state.position} of {steps}{mark}, at '{state.layer}'."


def _verdict(state: ExplorerState) -> Content:
    if state.folding and not state.position:
        state.original.piece().require_complete("run")
        if state.stepper.steps:
            return tag("span", "Nothing is folded yet. Click a tag in the graph, or take the steps in turn.")
        if blocked := len(state.stepper.refusals):
            return tag("span", f"Fold all has no step to take: {counted(blocked, 'pattern')} blocked.")
        return tag("span", "Fold all has no step to take.")
    result, comparer = state.drift.comparison(), state.comparer
    verdict, scores = result.verdict, result.accuracy
    text = verdict.text
    if scores and scores.agreement is not None and scores.original != scores.converted:
        form = ".1%" if scores.metric == "top-1 accuracy" else ".4g"
        text = f"{scores.metric.capitalize()} {scores.original:{form}} → {scores.converted:{form}}. {text}"
    inexact = verdict.outcome is Outcome.SAME and state.folding and state.network.inexact
    tone = "warning" if inexact else TONES[verdict.outcome]
    more = link("Use all the samples", "use_all") if comparer and comparer.has_more else None
    return tag(f"span.verdict.{tone}", text), more


def _has_drift(state: ExplorerState) -> bool:
    try:
        return not state.folding or bool(state.position and state.drift.comparison())
    except (Pending, FoldvizError):
        return False
