"""Choosing the layer and the channel to select: by name, after a step, or for a finding."""

from collections.abc import Sequence
from contextlib import suppress

from foldviz.api.comparison import Comparison
from foldviz.diagnosis.findings import Finding, with_largest_share
from foldviz.errors import FoldvizError
from foldviz.folding import Refusal, Step, Stepper
from foldviz.folding.timeline import Bookmark
from foldviz.report import sections
from foldviz.report.steps import first_channel

LONG_JUMP = 8  # steps; a longer move to either end leaves the selection where it was


def layer_named(subject: Stepper | Comparison, name: str) -> str:
    """The layer in the original's graph that a name stands for."""
    for network in [subject.original, *([subject.network] if isinstance(subject, Stepper) else [])]:
        if node := network.by_name.get(name) or network.by_label.get(name):
            return node.label
    if isinstance(subject, Comparison):
        return subject.layer(name).label
    return subject.original.node(name).label


def after_move(stepper: Stepper, start: Bookmark | None, has_selection: bool) -> Step | Refusal | None:
    """The step that was just taken, or just taken back. None leaves the selection alone."""
    position, steps, before = stepper.position, stepper.steps, start.taken if start else []
    if start and (start.target != stepper.target or steps[: min(position, len(before))] != before[:position]):
        return None  # other steps have taken the place of those before
    if has_selection and abs(position - len(before)) > LONG_JUMP and position in (0, len(steps)):
        return None
    if position < len(before):
        step = before[position]
    elif steps:
        step = steps[max(position - 1, 0)]
    else:
        return next(iter(stepper.refusals), None)
    return None if step.kind == "what-if" else step


def layer_of(stepper: Stepper, pattern: Step | Refusal) -> str:
    """The layer whose box stays: a step's target, unless the step was asked for and has been taken back."""
    targets = pattern.targets if isinstance(pattern, Step) and pattern in stepper.steps else ()
    return (targets or pattern.subject)[0].label


def costliest_finding(result: Comparison, findings: Sequence[Finding]) -> tuple[str, int]:
    """Its layer and worst channel. With no finding, those of the largest error."""
    if finding := with_largest_share(findings):
        layer, channels = sections.main_layer_of(result, finding), finding.channels
    else:
        layer, channels = max(result.layers, key=lambda row: row.error).label, ()
    return layer, int(channels[0]) if len(channels) else default_channel(result, layer)


def default_channel(subject: Stepper | Comparison | None, layer: str) -> int:
    """The one with the largest difference, or for a step the largest γ."""
    if isinstance(subject, Comparison):
        with suppress(FoldvizError, ValueError):
            return int(subject.layer(layer).channels.largest.argmax())
    elif subject:
        for pattern in subject.patterns_at(layer):
            if isinstance(pattern, Step) and "gamma" in pattern.numbers:
                return first_channel(pattern)
    return 0
