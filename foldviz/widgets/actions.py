"""The explorer's actions: each is a function that changes the state. The browser sends a name and arguments.

A click may arrive twice, or after the state has moved on. So arguments name what was clicked, not where it stood.
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

from foldviz import mistakes
from foldviz.api.stepper import Stepper
from foldviz.errors import FoldvizError
from foldviz.folding import Step
from foldviz.formats.marks import export_note
from foldviz.formats.saving import files_written
from foldviz.mistakes.inject import is_made, repeat
from foldviz.progress import checkpoint
from foldviz.saving import expanded, require_writable, write_file
from foldviz.text import counted, listed
from foldviz.widgets.background import Pending, error_message
from foldviz.widgets.history import is_at
from foldviz.widgets.panels.page import zoom_option
from foldviz.widgets.state import Confirmation, ExplorerState

Action = Callable[..., None]
ACTIONS: dict[str, Action] = {}
TABLES = {"table": "layers", "channels": "channels", "factors": "channels.changed"}  # what each CSV file holds


def register(function: Action) -> Action:
    ACTIONS[function.__name__.rstrip("_")] = function
    return function


def perform(state: ExplorerState, name: str, /, **arguments: Any) -> None:
    """Do one action. An error becomes the state's notice."""
    with state.changing():
        if name not in ("resize", "confirm") and state.subject:
            state.notice = None
        try:
            ACTIONS[name](state, **arguments)
        except Pending:
            state.notify("The comparison is still running. Try again when it has finished.")
        except Exception as error:
            state.notify(error_message(error), "bad")


# Moving through the steps. A click past either end does nothing, since clicks can outrun the buttons' state.


@register
def next_(state: ExplorerState) -> None:
    goto(state, state.position + 1)


@register
def back(state: ExplorerState) -> None:
    goto(state, state.position - 1)


@register
def restart(state: ExplorerState) -> None:
    goto(state, 0)


@register
def undo(state: ExplorerState) -> None:
    state.history.undo(state.stepper)


@register
def goto(state: ExplorerState, position: int, drag: float | None = None) -> None:
    """`drag` tells one drag of the slider from the next."""
    state.stepper.seek(max(0, min(position, len(state.stepper.steps))))
    state.history.record(state.stepper, drag)


@register
def fold_all(state: ExplorerState) -> None:
    state.stepper.finish()


@register
def take(state: ExplorerState, layer: str, kind: str) -> None:
    """The step of this kind whose subject starts at this node, unless it has been taken."""
    stepper = state.stepper
    named = [step for step in stepper.steps if (step.subject[0].name, step.kind) == (layer, kind)]
    if pending := [step for step in stepper.pending if step in named]:
        stepper.apply(pending[0])
    elif not named:
        stepper.apply(layer, kind)


# Changing the steps. These may go through all the weights and plan again, so they work on a copy in the background.


@register
def what_if(state: ExplorerState, cause: str, layer: str | None) -> None:
    def make(trial: Stepper) -> Stepper:
        if is_made(trial, cause, layer):
            raise FoldvizError("That mistake has been made already.")
        mistakes.what_if(trial, cause, layer)
        return trial

    _replace_steps(state, "Making the mistake", make)


@register
def clear(state: ExplorerState, drop: bool = False) -> None:
    """Take out the inexact steps, and keep the others."""

    def make(trial: Stepper) -> Stepper:
        taken = trial.taken
        first = next((index for index, step in enumerate(taken) if not step.exact), len(taken))
        trial.seek(first)
        _repeat(trial, [step for step in taken[first:] if step.exact], drop)
        return trial

    _replace_steps(state, "Clearing", make, partial(clear, state, drop=True))


@register
def target(state: ExplorerState, target: str | None, drop: bool = False) -> None:
    """Fold for another format, and keep the steps taken."""

    def make(old: Stepper) -> Stepper:
        if old.target == target:
            return old
        _repeat(trial := Stepper(old.original, old.kinds, old.layers, target), old.taken, drop)
        return trial

    _replace_steps(state, "Changing the format", make, partial(ACTIONS["target"], state, target, drop=True))


class _WouldDrop(Exception):
    """Some of the steps cannot be kept. Its text says which."""


def _repeat(trial: Stepper, steps: Sequence[Step], drop: bool) -> None:
    if (lost := repeat(trial, steps)) and not drop:
        raise _WouldDrop(f"{counted(len(lost), 'step')} cannot be kept: {listed(step.title for step in lost)}.")


def _replace_steps(
    state: ExplorerState, label: str, make: Callable[[Stepper], Stepper], dropping: Callable[[], None] | None = None
) -> None:
    """`make` gets a copy of the stepper, and gives the one to adopt. `dropping` is offered if steps would be lost."""
    stepper = state.stepper

    def work() -> None:
        with state.changing():
            start, copy, question = stepper.bookmark(), stepper.copy(), ""
        try:
            _ = (trial := make(copy)).steps
        except _WouldDrop as loss:
            question = str(loss)
        with state.changing():
            checkpoint(label)  # Stop needs the lock too, so from here on the change is made
            if state.stepper is not stepper or not is_at(stepper, start):
                raise FoldvizError("The steps have moved on since the click, so the change was not made.")
            if question:
                state.notify(question, "warning", Confirmation("Go on without", dropping) if dropping else None)
            else:
                stepper.adopt(trial)

    state.tasks.run(label, work)


@register
def open_(state: ExplorerState, path: str, weights: str = "") -> None:
    """Another try after a failed open. It keeps the `target`, `tab` and `layer` that were asked for."""
    model, weights = (text.strip().strip("'\"").strip() for text in (path, weights))
    if not model:
        raise FoldvizError("Type the name of a model file.")
    wanted = state.options.get("opening", {})

    def work() -> None:
        state.load((model, weights or None), wanted.get("target"), wanted.get("tab"))
        state.layer = wanted.get("layer") or state.layer

    state.notice = None
    state.tasks.run("Opening", work)


# Selecting


@register
def select(
    state: ExplorerState, layer: str | None = None, channel: int | None = None, tab: str = "", side: str = "original"
) -> None:
    if side == "converted":
        state.select_converted(layer or "")
    elif layer is not None:
        state.layer = layer
    if channel is not None:
        state.channel = int(channel)
    state.tab = tab or state.tab


@register
def select_input(state: ExplorerState, channel: int, layer: str = "") -> None:
    """An input channel of a layer. On the Step tab of a forward fold, those are the step's own channels."""
    if layer:
        state.layer, state.tab = layer, "Weights"
    if state.tab == "Step":
        state.channel = channel
    state.options["input channel"] = state.layer, channel


@register
def zoom(state: ExplorerState, axis: str, span: list[int] | None = None) -> None:
    """Show only these places on an axis of the plots, or all. An axis of channels is the selected layer's."""
    state.options[zoom_option(axis, state.layer)] = span and tuple(span)


@register
def pattern(state: ExplorerState, layer: str, title: str) -> None:
    state.layer = layer
    state.pattern = next((each for each in state.stepper.patterns_at(layer) if each.title == title), None)


@register
def next_blocked(state: ExplorerState) -> None:
    if refusals := state.stepper.refusals:
        after = next((index + 1 for index, refusal in enumerate(refusals) if refusal is state.pattern), 0)
        state.pattern = refusal = refusals[after % len(refusals)]
        state.layer, state.tab = refusal.subject[0].label, "Step"


@register
def reveal(state: ExplorerState, layer: str) -> None:
    state.reveal(layer)


@register
def sample(state: ExplorerState, index: int | None = None) -> None:
    state.sample = index
    if index is not None:
        state.tab = "Layers"


@register
def option(state: ExplorerState, name: str, value: Any) -> None:
    state.options[name] = value


@register
def colour(state: ExplorerState, by_drift: bool) -> None:
    state.coloured = by_drift


@register
def resize(state: ExplorerState, width: int, scale: float) -> None:
    state.plots.start()
    state.options |= {"width": int(width), "scale": min(float(scale), 3)}


@register
def dismiss(state: ExplorerState) -> None:
    """Any action takes the notice away, so this one has nothing more to do."""


@register
def confirm(state: ExplorerState, question: str) -> None:
    """Say yes to the notice, if it is still the one that asks this."""
    if (notice := state.notice) and notice.confirmation and notice.text == question:
        state.notice = None
        notice.confirmation.proceed()


# Measuring


@register
def stop(state: ExplorerState) -> None:
    state.active_worker.stop()


@register
def resume(state: ExplorerState) -> None:
    state.drift.runs.forget(keep=lambda _, result: not (result.done() and result.exception()))


@register
def use_all(state: ExplorerState) -> None:
    if state.comparer:
        state.comparer.uses_all = True
        state.drift.follow(state.comparer, state.network)


# Saving


@register
def save(state: ExplorerState, what: str, path: str, overwrite: bool = False, inexact: bool = False) -> None:
    """Replacing a file, and saving a network that is wrong on purpose, each take a second click."""
    if not path.strip():
        raise FoldvizError("Type a name for the file.")
    file = expanded(path.strip())
    models = [file] if what in ("network", "repaired") else []
    files = files_written(state.network, file) if models else [file]
    require_writable(*files, sources=state.read_from, models=models)
    again = partial(save, state, what, path, overwrite=overwrite, inexact=inexact)
    if what == "network" and state.network.inexact and not inexact:
        question = f"This network is inexact on purpose: {file.name} would not give the original's outputs."
        state.notify(question, "bad", Confirmation("Save it anyway", partial(again, inexact=True)))
    elif not overwrite and (taken := [each.name for each in files if each.exists()]):
        question = f"{listed(taken)} {'exists' if len(taken) == 1 else 'exist'} already."
        state.notify(question, "warning", Confirmation("Overwrite", partial(again, overwrite=True)))
    else:
        state.tasks.run("Saving", _writer(state, what, file, overwrite))


def _writer(state: ExplorerState, what: str, file: Path, overwrite: bool) -> Callable[[], str]:
    """The returned function writes the state as it was at the click, even if more steps are taken meanwhile."""
    network = state.network if what == "network" else state.drift.repaired() if what == "repaired" else None
    note = export_note(state.network) if network is not None and file.suffix.lower() == ".onnx" else ""
    script = state.stepper.script() if what == "script" else None
    result = state.drift.comparison() if network is None and script is None else None

    def write() -> str:
        files = [file]
        if network is not None:
            files = network.save(file, overwrite=overwrite, allow_inexact=True)
        elif result is None:
            write_file(file, script or "", overwrite)
        elif what == "report":
            result.save_html(file, overwrite, classes=state.options.get("classes", ()))
        else:
            write_file(file, attrgetter(TABLES[what])(result).to_csv(), overwrite, result.read_from)
        return f"Saved {listed(str(each.resolve()) for each in files)}. {note}".strip()

    return write
