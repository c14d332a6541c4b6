"""A folding as one HTML file, which a reader steps through with only a browser."""

from base64 import b64encode
from pathlib import Path
from typing import Any

import numpy as np

from foldviz.drawing.layout.boxes import changed_keys
from foldviz.drawing.palette import palette
from foldviz.drawing.svg.marks import Mark
from foldviz.drawing.svg.scene import Scene
from foldviz.drawing.viewer import payload
from foldviz.errors import FoldvizError
from foldviz.folding import Step, Stepper
from foldviz.folding.overview import summary
from foldviz.progress import one_bar, track
from foldviz.report import steps
from foldviz.report.markup import Html, join, link, note, tag
from foldviz.report.page import document, read
from foldviz.saving import PathLike, require_writable, write_file
from foldviz.text import counted

MAX_STEPS = 500
ALL_FORMULAS = 64  # a step with up to so many channels has a formula for each
SOME_FORMULAS = 8  # a wider one has formulas for so many of its largest factors
WIDTH = 480  # pixels


def save_steps(stepper: Stepper, path: PathLike, overwrite: bool = True, theme: str = "light") -> Path:
    require_writable(path, overwrite=overwrite, sources=stepper.original.read_from)
    write_file(path, page(stepper, theme), overwrite)
    return Path(path)


@one_bar()
def page(stepper: Stepper, theme: str) -> str:
    palette(theme)  # refuses an unknown theme ahead of the long work
    name, every = stepper.original.name, stepper.steps
    if len(every) > MAX_STEPS:
        raise FoldvizError(
            f"{name} has {len(every):,} steps, and a page holds at most {MAX_STEPS}. "
            "Choose some with fv.Stepper(net, layers=...) or kinds=."
        )
    panels = [{"html": _start(stepper)}]
    panels += [_step(step, theme) for step in track(every, "Plotting", len(every))]
    # A click on a box goes to its step. Later pairs win: a layer's own step, and of several the first.
    numbered = list(enumerate(every, 1))[::-1]
    step_of = [(node.label, 0) for refusal in stepper.refusals for node in refusal.subject]
    step_of += [
        (node.label, k) for part in ("targets", "subject") for k, step in numbered for node in getattr(step, part)
    ]
    data = {"states": _states(stepper), "panels": panels, "stepOf": step_of, "position": stepper.position}
    body = tag(
        "main.stepping",
        tag(
            "header",
            tag("h1", f"Folding {name}"),
            tag("span.muted", id="counts"),
            tag(
                "nav",
                tag("button", "Back", id="back"),
                tag("button", "Next", id="next"),
                tag("input", type="range", id="slider", min=0, max=len(every), aria_label="Step"),
                tag("span", id="position", aria_live="polite"),
            ),
        ),
        tag("div", id="graph"),
        tag("aside", id="panel"),
        data_steps=b64encode(payload.packed(data)).decode(),
    )
    script = payload.script() + read("steps_page.js")
    return document(f"Folding {name}", body, script, payload.stylesheet() + read("steps_page.css"), theme)


def _states(stepper: Stepper) -> list[dict[str, Any]]:
    """The graph at each position, as the marks that differ from those of the next one.

    It goes backwards, since a stepper that returns to the start forgets its inexact steps.
    """
    scene, states = Scene(walker := stepper.copy()), []
    later: dict[str, Mark] = {}
    for position in track(range(len(stepper.steps), -1, -1), "Drawing", len(stepper.steps) + 1):
        walker.goto(position)
        picture, network = scene.picture(), walker.network
        counts = f"{counted(network.batchnorms, 'BatchNorm')}, {counted(len(network.nodes), 'node')}"
        changed = {key: picture.marks.get(key) for key in changed_keys(later, picture.marks)}
        states.append({"marks": changed, "summary": payload.summary(picture), "counts": counts})
        later = picture.marks
    return states[::-1]


def _start(stepper: Stepper) -> Html:
    listed = (tag("li", link(step.title, "goto", position=k)) for k, step in enumerate(stepper.steps, 1))
    blocked = [note(tag("b", f"{each.title}. "), each.reason, tone="warning") for each in stepper.refusals]
    return join(
        tag("h2", "Before the first step"),
        tag("p", summary(stepper)),
        tag("p.muted", "Press Next or →, or click a layer in the graph to see its step.") if stepper.steps else None,
        (tag("h3", "What stays after the last step"), blocked) if blocked else None,
        (tag("h3", "The steps"), tag("ol", listed)) if stepper.steps else None,
    )


def _step(step: Step, theme: str) -> dict[str, Any]:
    """Its panel, and its formula for each channel that can be chosen, starting with the one to show."""
    channels = _channels(step)
    formulas = [step.formula(channel) for channel in channels or [0]]
    options = (tag("option", channel) for channel in sorted(channels))
    some = f" of {step.channels:,}. The list has those with the largest factors." * (len(channels) < step.channels)
    html = join(
        tag("h2", None if step.exact else tag("span.badge.bad", "inexact"), step.title),
        tag("p.muted", formulas[0].idea),
        tag("label", "The formula for channel ", tag("select", options, id="channel"), some) if channels else None,
        tag("div", id="formula"),
        (plot.for_file(WIDTH, theme) for plot in steps.plots(step)) if step.has_numbers else None,
        steps.several_layers(step) if step.has_numbers else None,
        tag("p", f"This step {step.detail}.") if step.exact else None,
        tag("div", id="parameters"),
    )
    parts = [(each.channel, join(steps.equations(each)), join(steps.parameters(each))) for each in formulas]
    return {"html": html, "formulas": parts}


def _channels(step: Step) -> list[int]:
    if step.affine is None or not step.has_numbers:
        return []
    ranked: list[int] = np.argsort(-np.abs(step.affine.scale.ravel()), kind="stable").tolist()
    return list(
        dict.fromkeys([steps.first_channel(step), *ranked[: None if len(ranked) <= ALL_FORMULAS else SOME_FORMULAS]])
    )
