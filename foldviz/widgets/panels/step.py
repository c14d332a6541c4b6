"""The Step tab: the pattern at the selected layer, with its arithmetic or the reason why it stays."""

from contextlib import suppress

from foldviz.errors import FoldvizError
from foldviz.folding import Refusal, Step
from foldviz.folding.overview import ALREADY_FOLDED, summary
from foldviz.folding.rules import DEFAULT_KINDS, EXACT_KINDS
from foldviz.report import steps
from foldviz.report.markup import Html, facts, join, link, note, row, table, tag
from foldviz.text import shape_text
from foldviz.widgets.panels import drift
from foldviz.widgets.panels.page import Page, button, line, take_button

SCALE_ROWS = 6
OPT_IN = tuple(name for name in EXACT_KINDS if name not in DEFAULT_KINDS)


def panel(page: Page) -> Html:
    state = page.state
    stepper, layer = state.stepper, state.layer
    found = stepper.patterns_at(layer)
    chosen = next((each for each in found if each is state.pattern), found[0] if found else None)
    notes = note(ALREADY_FOLDED) if not stepper.position and ALREADY_FOLDED in summary(stepper) else None
    if chosen is None:
        return join(notes, _plain_layer(page), offers(page, OPT_IN))
    body = _step(page, chosen) if isinstance(chosen, Step) else _refusal(page, chosen)
    titles = (each.title for each in found if each is not chosen)
    others = [tag("p", link(title, "pattern", layer=layer, title=title)) for title in titles]
    more = offers(page, OPT_IN) if isinstance(chosen, Step) else None
    return join(notes, body, [tag("h3", "Also at this layer"), others] if others else None, more)


def offers(page: Page, kinds: tuple[str, ...]) -> Html:
    """The steps of these kinds that can be asked for at the selected layer, or at a BatchNorm that belongs to it."""
    stepper, layer = page.state.stepper, page.state.layer
    subjects = {layer, *(each.subject[0].label for each in stepper.patterns_at(layer))}
    present = subjects & stepper.network.by_label.keys()
    possible = {step.title: step for name in sorted(present) for step in stepper.offers(name) if step.kind in kinds}
    return join(map(_offer, possible.values()))


def _offer(step: Step) -> Html:
    effect = f"This {step.detail}." if step.exact else "This is wrong on purpose, to show the error."
    take = take_button(step, "" if step.exact else "danger")
    return tag("div.card.line", tag("span", step.title, tag("div.muted", effect)), take)


def _step(page: Page, step: Step) -> Html:
    stepper = page.state.stepper
    number = stepper.steps.index(step) + 1
    taken = number <= stepper.position
    badge = tag("span.badge.good", f"done: step {number}") if taken else tag("span.badge", "preview")
    fold = None if taken else take_button(step, "primary")
    picker = page.channel_picker(step.channels) if step.channels and stepper.original.source.has_weights else None
    formula = step.formula(page.channel if picker else 0)
    return join(
        line(tag("h3", badge if step.exact else tag("span.badge.bad", "inexact"), step.title), fold),
        tag("p.muted", formula.idea),
        picker,
        steps.equations(formula),
        _scale_arrays(page, step) if step.kind == "scale" and picker else None,
        (_plot(page, step) if picker else None) if step.exact else drift.error_per_channel(page),
        tag("p", f"This step {step.detail}.") if step.exact else None,
        steps.parameters(formula),
    )


def _scale_arrays(page: Page, step: Step) -> Html:
    arrays, first = step.channel_scale, max(0, min(page.channel - SCALE_ROWS // 2, step.channels - SCALE_ROWS))
    rows = (
        row(c, *(f"{values[c]:.6g}" for values in arrays), aria_selected=c == page.channel)
        for c in range(first, min(first + SCALE_ROWS, step.channels))
    )
    code = None
    with suppress(FoldvizError):  # it builds on a what-if, which has no script
        script = page.state.stepper.script(only=step)
        code = tag("pre.code", f"{script}shift, scale, power = stepper.taken[-1].channel_scale")
    return join(table(("channel", *arrays._fields), rows, "numbers"), code)


def _plot(page: Page, step: Step) -> Html | None:
    plots = steps.plots(step, page.channel, page.state.layer)
    return join(page.figures(*plots), steps.several_layers(step)) if plots else None


def _refusal(page: Page, refusal: Refusal) -> Html:
    stepper = page.state.stepper
    condition = stepper.refusals_now[stepper.refusals.index(refusal)].condition
    reasons = [tag("p.muted", condition)] if condition else []
    for obstacle in refusal.obstacles:
        direction = tag("b", f"{obstacle.direction.capitalize()}: ") if obstacle.direction else None
        node = obstacle.node
        show = (" ", link("Show it", "reveal", layer=node.label)) if node and node not in refusal.subject else None
        reasons.append(note(direction, obstacle.reason, show, tone="warning" if obstacle is refusal.obstacle else ""))
    lift = tag("span", "ONNX can store this fold. The result is then saved as ONNX.")
    barred = any(obstacle.code == "format" for obstacle in refusal.obstacles)
    ways = join(
        tag("div.card.line", lift, button("Fold for ONNX", "target", target="onnx")) if barred else None,
        offers(page, (*OPT_IN, "forced")),
    )
    heading = line(tag("h3", tag("span.badge.warning", "blocked"), refusal.title))
    return join(heading, reasons, (tag("h3", "What you can do"), ways) if ways else None)


def _plain_layer(page: Page) -> Html:
    network, layer = page.state.stepper.original, page.state.layer
    nodes = [node for node in network.nodes if node.label == layer]
    if not nodes:
        return tag("p.muted", "Select a layer or a pattern in the graph.")
    first, shapes = nodes[0], network.shapes
    options = first.layer.options if first.layer else first.attrs
    return join(
        tag("h3", first.title),
        tag("p.muted", "Fold all takes no step here. The tags in the graph mark where it does."),
        facts(
            ("result", shape_text(shapes.shape(nodes[-1].outputs[0])) if nodes[-1].outputs else None),
            *((str(name), str(options[name])[:200]) for name in list(options)[:20]),
        ),
    )
