"""The explorer's top lines: what is shown, and in words how far it has drifted."""

from typing import TYPE_CHECKING

from foldviz.drift.judge.outcomes import Outcome
from foldviz.errors import FoldvizError
from foldviz.report.markup import Content, Html, action, join, tag
from foldviz.report.sections import TONES
from foldviz.text import counted
from foldviz.widgets.background import Pending, Stopped, explained

if TYPE_CHECKING:
    from foldviz.widgets.explorer import Explorer


def head(explorer: "Explorer") -> Html:
    original = explorer.original
    if not explorer.folding:
        result = explorer.comparison
        return join(
            tag("span", tag("b.name", original.name), " against ", tag("b.name", result.converted.name)),
            tag("span", f"{counted(len(result.layers), 'layer')} matched"),
            tag("span", f"{len(result.unmatched)} without a partner") if result.unmatched else None,
        )

    def change(noun: str, before: int, after: int) -> Html:
        return tag("span", f"{noun} ", f"{before:,} → " * (before != after), tag("b", f"{after:,}"))

    network, blocked = explorer.network, len(explorer.stepper.refusals)
    return join(
        tag("b.name", original.name),
        tag("span.badge.bad", "INEXACT") if network.inexact else None,
        change("BatchNorms", original.batchnorms, network.batchnorms),
        change("nodes", len(original.nodes), len(network.nodes)),
        change("parameters", original.parameters, network.parameters) if original.source.has_weights else None,
        _link(f"{blocked:,} blocked", "next_blocked") if blocked else None,
    )


def status(explorer: "Explorer") -> Html:
    try:
        text = _verdict(explorer) if explorer.tabs else None
    except Pending:
        text = None
    except Stopped as error:
        text = _said(str(error)), _link("Measure again", "resume")
    except Exception as error:
        text = _said(f"No drift to show: {explained(error)}", "warning")
    if progress := explorer.foremost.progress:
        bar = tag("progress", max=progress.total, value=progress.done if progress.total else None)
        return join(text, tag("span.last" if text else "span", f"{progress.label}…"), bar, _link("Stop", "stop"))
    if text is None:
        return join(tag("span", "Comparing…"), tag("progress")) if explorer.tabs else Html()
    colours = "Colour by type" if explorer.coloured else "Colour by drift"
    return join(text, _link(colours, "colour", "last") if _has_drift(explorer) else None)


def caption(explorer: "Explorer") -> str:
    """The state in one line of plain text."""
    if not explorer.folding:
        return f"{explorer.original.name} against {explorer.network.name}, at '{explorer.layer}'."
    steps, mark = len(explorer.stepper.steps), " (INEXACT)" * bool(explorer.network.inexact)
    return f"{explorer.original.name} after step {explorer.position} of {steps}{mark}, at '{explorer.layer}'."


def _verdict(explorer: "Explorer") -> Content:
    if explorer.folding and not explorer.position:
        explorer.original.piece().require_complete("run")
        if not explorer.stepper.steps:
            blocked = counted(len(explorer.stepper.refusals), "pattern")
            return _said(
                f"No exact fold is possible: {blocked} blocked."
                if explorer.stepper.refusals
                else "There is nothing to fold."
            )
        return _said("Nothing is folded yet. Click a tag in the graph, or take the steps in turn.")
    result, follower = explorer.drift.comparison(), explorer.follower
    verdict, scores = result.verdict, result.accuracy
    text = verdict.text
    if scores and scores.agreement is not None and scores.original != scores.converted:
        form = ".1%" if scores.metric == "top-1 accuracy" else ".4g"
        text = f"{scores.metric.capitalize()} {scores.original:{form}} → {scores.converted:{form}}. {text}"
    inexact = verdict.outcome is Outcome.SAME and explorer.folding and explorer.network.inexact
    tone = "warning" if inexact else TONES[verdict.outcome]
    return _said(text, f"verdict.{tone}"), _link(
        "Use all the samples", "use_all"
    ) if follower and follower.has_more else None


def _has_drift(explorer: "Explorer") -> bool:
    try:
        return not explorer.folding or bool(explorer.position and explorer.drift.comparison())
    except (Pending, FoldvizError):
        return False


def _said(text: str, style: str = "") -> Html:
    return tag(f"span.{style}", text)


def _link(text: str, name: str, style: str = "") -> Html:
    return tag(f"button.link.{style}", text, **action(name))
