"""The Step tab: the pattern at the selected layer, with its arithmetic or the reason why it stays."""

from dataclasses import dataclass
from functools import cached_property

from foldviz.drift.measuring.weights import quartiles
from foldviz.folding import Change, Refusal, Step
from foldviz.folding.affine.linear import Kernel
from foldviz.folding.formula import Formula, Line
from foldviz.folding.overview import ALREADY_FOLDED, summary
from foldviz.folding.rules import DEFAULT_KINDS, EXACT_KINDS
from foldviz.graph import Array
from foldviz.report import figures
from foldviz.report.markup import Html, facts, join, link, note, row, table, tag
from foldviz.text import shape_text
from foldviz.widgets.panels import drift
from foldviz.widgets.panels.page import Page, button, line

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
    others = [tag("p", link(each.title, "pattern", index=i)) for i, each in enumerate(found) if each is not chosen]
    more = offers(page, OPT_IN) if isinstance(chosen, Step) else None
    return join(notes, body, [tag("h3", "Also at this layer"), others] if others else None, more)


def offers(page: Page, kinds: tuple[str, ...]) -> Html:
    """The steps of these kinds that can be asked for at the selected layer, or at a BatchNorm that belongs to it."""
    stepper, layer = page.state.stepper, page.state.layer
    subjects = {layer, *(each.subject[0].label for each in stepper.patterns_at(layer))}
    present = subjects & stepper.network.by_label.keys()
    steps = {step.title: step for name in sorted(present) for step in stepper.offers(name) if step.kind in kinds}
    return join(map(_offer, steps.values()))


def _offer(step: Step) -> Html:
    effect = f"This {step.detail}." if step.exact else "This is wrong on purpose, to show the error."
    style = "" if step.exact else "danger"
    take = button(step.definition.button, "take", style, layer=step.subject[0].name, kind=step.kind)
    return tag("div.card.line", tag("span", step.title, tag("div.muted", effect)), take)


def _step(page: Page, step: Step) -> Html:
    stepper = page.state.stepper
    number = stepper.steps.index(step) + 1
    taken = number <= stepper.position
    badge = tag("span.badge.good", f"done: step {number}") if taken else tag("span.badge", "preview")
    fold = None if taken else button(step.definition.button, "take", "primary", number=number)
    picker = page.channel_picker(step.channels) if step.channels and stepper.original.source.has_weights else None
    formula = step.formula(page.channel if picker else 0)
    return join(
        line(tag("h3", badge if step.exact else tag("span.badge.bad", "inexact"), step.title), fold),
        tag("p.muted", formula.idea),
        picker,
        tag("div.formula", map(_equation, formula.lines)) if formula.lines else None,
        _scale_arrays(page, step) if step.kind == "scale" and picker else None,
        (_plot(page, step) if picker else None) if step.exact else drift.error_per_channel(page),
        tag("p", f"This step {step.detail}.") if step.exact else None,
        _parameters(formula),
    )


def _equation(equation: Line) -> Html:
    parts = (("i", equation.rule), ("span", equation.numbers), ("b", equation.value))
    return join(tag("i", equation.symbol), tag("div", ((tag(name, f"= {text}"), " ") for name, text in parts if text)))


def _parameters(formula: Formula) -> Html | None:
    rows = [row(*parameter) for parameter in formula.parameters if parameter.after]
    if gone := [parameter for parameter in formula.parameters if not parameter.after]:
        names, values, _ = map(", ".join, zip(*gone, strict=True))
        rows.append(row(names, values, tag("span.muted", "folded away")))
    return table((f"channel {formula.channel}", "before", "after"), rows, "parameters") if rows else None


def _scale_arrays(page: Page, step: Step) -> Html:
    arrays, first = step.channel_scale, max(0, min(page.channel - SCALE_ROWS // 2, step.channels - SCALE_ROWS))
    rows = (
        row(c, *(f"{values[c]:.6g}" for values in arrays), aria_selected=c == page.channel)
        for c in range(first, min(first + SCALE_ROWS, step.channels))
    )
    index = page.state.stepper.steps.index(step)
    code = f"shift, scale, power = explorer.stepper.steps[{index}].channel_scale"
    return join(table(("channel", *arrays._fields), rows, "numbers"), tag("pre.code", code))


def _plot(page: Page, step: Step) -> Html | None:
    if not (changes := [change for change in step.changes if change.kernel]):
        return None
    change = next((each for each in changes if each.node.label == page.state.layer), changes[0])
    # Concat and Slice renumber channels on the way, and a forward fold scales the inputs.
    marked = page.channel if change.side == "output" and len(change.scale) == step.channels else None
    assert change.kernel
    plot = figures.weight_ranges(_Spread(change.kernel, change), marked)
    which = tag("p.muted", f"Of the {len(changes)} layers, this is '{change.node.label}'.") if changes[1:] else None
    return join(page.figures(plot), which)


@dataclass(frozen=True)
class _Spread:
    """As much of a `WeightDrift` as its first plot needs, for a step that may not have been taken yet."""

    kernel: Kernel
    change: Change
    name = ""

    @cached_property
    def before(self) -> Array:
        return quartiles(self.kernel, self.change.weight_before)

    @cached_property
    def after(self) -> Array:
        return quartiles(self.kernel, self.change.weight_after)


def _refusal(page: Page, refusal: Refusal) -> Html:
    reasons = []
    for obstacle in refusal.obstacles:
        direction = tag("b", f"{obstacle.direction.capitalize()}: ") if obstacle.direction else None
        node = obstacle.node
        show = (" ", link("Show it", "reveal", layer=node.label)) if node and node not in refusal.subject else None
        reasons.append(note(direction, obstacle.reason, show, tone="warning" if obstacle is refusal.obstacle else ""))
    lift = tag("span", "ONNX can store this fold. The steps start again, and the result is saved as ONNX.")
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
        tag("p.muted", "Nothing folds here. The tags in the graph mark what does."),
        facts(
            ("result", shape_text(shapes.shape(nodes[-1].outputs[0])) if nodes[-1].outputs else None),
            *((str(name), str(options[name])[:200]) for name in list(options)[:20]),
        ),
    )
