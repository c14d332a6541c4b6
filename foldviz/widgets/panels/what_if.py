"""The What if tab: mistakes that can be made on purpose, and the drift that they cause."""

from foldviz.errors import FoldvizError
from foldviz.mistakes import CATALOGUE
from foldviz.report.markup import Html, action, join, note, tag
from foldviz.widgets.background import Pending
from foldviz.widgets.panels import drift, step
from foldviz.widgets.panels.page import Page, button


def panel(page: Page) -> Html:
    state = page.state
    network, layer = state.original, state.layer
    if not network.source.has_weights:
        raise FoldvizError(f"{network.name} has no weights, so there is nothing to get wrong.")
    possible = state.drift.mistakes(network, layer) if layer in network.by_label else []
    roundings = (
        button(cause.removeprefix("weights-").replace("-", " "), "what_if", cause=cause, layer=None)
        for cause, mistake in CATALOGUE.items()
        if mistake.rounds_weights
    )
    menu = (
        tag("button.button", each.title, title=each.explanation, **action("what_if", cause=each.cause, layer=layer))
        for each in possible
    )
    forced = step.offers(page, ("forced",))
    return join(
        _effect(page) if state.network.inexact else tag("p.muted", "Do something wrong, and watch the drift."),
        tag("h3", "Round all the weights, as they are folded by now"),
        tag("div.choices", roundings),
        (tag("h3", "Force a blocked fold"), forced) if forced else None,
        tag("h3", f"Make a mistake in '{layer}'" if possible else "Make a mistake"),
        tag("div.menu", menu) if possible else tag("p.muted", "Select a convolution, a BatchNorm or a pool first."),
    )


def _effect(page: Page) -> Html:
    state = page.state
    done = tag("span", "\n".join(state.network.inexact))
    cleared = tag("div.note.bad.line", done, button("Clear", "clear"))
    try:
        scores = state.drift.comparison().accuracy
        return join(cleared, drift.depth(page), tag("p", repr(scores)) if scores else None)
    except Pending:
        return cleared
    except FoldvizError as error:
        return join(cleared, note(str(error)))
