"""The Save tab: the network, the steps as Python, the report, the tables, and the latency."""

from pathlib import Path

from foldviz.drift import Outcome
from foldviz.errors import FoldvizError
from foldviz.formats.interface import NAMES, WRITTEN
from foldviz.formats.marks import export_note
from foldviz.report.markup import Content, Html, action, join, tag
from foldviz.widgets.background import Pending
from foldviz.widgets.panels.page import Page, button, line

MAX_SCRIPT_LINES = 500
MODULE_HINT = "In Python, explorer.module is your PyTorch module with those of these steps that it can hold."


def panel(page: Page) -> Html:
    state = page.state
    stem = Path(state.original.name).stem
    rest = (
        tag("h3", "A report"),
        tag("p.muted", "The comparison as one HTML file that needs no network and no kernel."),
        _form("report", f"{stem}.report.html", "Save the report"),
        tag("h3", "The layer table"),
        _form("table", f"{stem}.layers.csv", "Save the table"),
        tag("h3", "The channels, ranked by drift and by factor"),
        _form("channels", f"{stem}.channels.csv", "Save the drifts"),
        _form("factors", f"{stem}.factors.csv", "Save the factors"),
        tag("h3", "Latency"),
        _latency(page),
    )
    return join(_folded(page, stem) if state.folding else _repaired(page), rest)


def _folded(page: Page, stem: str) -> Content:
    stepper = page.state.stepper
    network, origin = stepper.network, stepper.original.source.format
    own = origin if origin in WRITTEN and not stepper.target else "onnx"
    pair = f"It is saved as {' and '.join(WRITTEN[own])}, or exported if its name ends in .onnx."
    gain = f"Taking these steps {stepper.savings}." if stepper.position else "Nothing is folded yet."
    target = None if stepper.target else "onnx"
    switch = button(f"Fold for {NAMES[target or origin]} instead", "target", target=target) if origin in WRITTEN else ""
    try:
        lines = stepper.script().splitlines()
        shown = lines if len(lines) <= MAX_SCRIPT_LINES else [*lines[:20], "# … The file has all the steps."]
        script: Content = tag("pre.code", "\n".join(shown)), _form("script", f"fold_{stem}.py", "Save the script")
    except FoldvizError as error:
        script = tag("p.muted", str(error))
    mark = "inexact" if network.inexact else "folded"
    return (
        tag("h3", f"The {mark} network"),
        tag("p.muted", gain, f" {pair}" * (own != "onnx")),
        _form("network", f"{stem}.{mark}{WRITTEN[own][0]}", "Save", "primary"),
        _export_note(page),
        line(switch) if switch and origin != "onnx" else None,
        tag("p.muted", MODULE_HINT) if stepper.original.source.has_module else None,
        tag("h3", "These steps as Python"),
        script,
    )


def _repaired(page: Page) -> Content:
    result = page.state.drift.comparison()
    improvable = result.verdict.outcome is Outcome.LOSSY and result.number_type == "int8"
    if not (result.verdict.outcome is Outcome.DIFFERENT or improvable) or result.converted_graph is None:
        return None
    heading, name = tag("h3", "The converted network, repaired"), f"{Path(result.converted.name).stem}.repaired.onnx"
    try:
        if improvable and not page.state.drift.remedies():
            return None
        page.state.drift.repaired()
    except Pending:
        return heading, tag("p.muted", "Trying a repair…")
    except FoldvizError as error:
        return heading, tag("p.muted", str(error))
    return heading, _form("repaired", name, "Save the repair", "primary"), _export_note(page)


def _export_note(page: Page) -> Html | None:
    return tag("p.muted", text) if (text := export_note(page.state.network)) else None


def _form(what: str, name: str, label: str, style: str = "") -> Html:
    field = tag("input.field", name="path", value=name, required=True, spellcheck="false", aria_label=f"{what} file")
    return tag("form.line", field, tag(f"button.button.{style}", label), **action("save", what=what))


def _latency(page: Page) -> Html:
    if not page.options.get("latency"):
        hint = tag("span.muted", "Time both networks, with ONNX Runtime's own folding off.")
        return line(hint, button("Measure", "option", name="latency", value=True))
    try:
        return tag("p", f"{page.state.drift.latency()!r}.")
    except Pending:
        return tag("p.muted", "Timing…")
    except FoldvizError as error:
        return tag("p.muted", str(error))


def opening(page: Page) -> Html:
    """In place of the tabs, when the file could not be opened."""
    given = page.options.get("opening", {})

    def field(name: str, label: str) -> Html:
        return tag("input.field", name=name, value=given.get(name), placeholder=label, aria_label=label)

    fields = field("path", "model file"), field("weights", "weights file, if it has one")
    return tag("form.line", fields, tag("button.button.primary", "Open"), **action("open"))
