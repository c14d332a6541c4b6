"""The explorer's actions: each is a function that changes the state. The browser sends a name and arguments."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from foldviz import mistakes
from foldviz.errors import FoldvizError
from foldviz.formats.saving import files_written
from foldviz.progress import checkpoint
from foldviz.report import sections
from foldviz.saving import expanded, require_writable, write_file
from foldviz.text import listed
from foldviz.widgets.background import Pending, error_message
from foldviz.widgets.state import Confirmation, ExplorerState

Action = Callable[..., None]
ACTIONS: dict[str, Action] = {}


def register(function: Action) -> Action:
    ACTIONS[function.__name__.rstrip("_")] = function
    return function


def perform(state: ExplorerState, name: str, /, **arguments: Any) -> None:
    """Do one action. An error becomes the state's notice."""
    with state.changing():
        if name != "resize" and state.subject:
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
    _rewind(state, state.position - 1)


@register
def restart(state: ExplorerState) -> None:
    _rewind(state, 0)


@register
def undo(state: ExplorerState) -> None:
    _rewind(state, max((p for p in state.undo_positions if p < state.position), default=state.position - 1))


@register
def clear(state: ExplorerState) -> None:
    """Back to before the first inexact step."""
    taken = state.stepper.taken
    _rewind(state, next((index for index, step in enumerate(taken) if not step.exact), len(taken)))


@register
def goto(state: ExplorerState, position: int) -> None:
    state.stepper.goto(max(0, min(position, len(state.stepper.steps))))


@register
def fold_all(state: ExplorerState) -> None:
    state.stepper.finish()


@register
def take(state: ExplorerState, number: int = 0, layer: str = "", kind: str | None = None) -> None:
    """A planned step by its number, or one of the kinds that have to be asked for."""
    stepper = state.stepper
    if kind:
        stepper.apply(layer, kind)
    elif stepper.position < number <= len(stepper.steps):
        stepper.apply(stepper.steps[number - 1])


@register
def what_if(state: ExplorerState, cause: str, layer: str | None) -> None:
    """It may round every weight, and the steps ahead are planned again, so it is tried on a copy in the background."""
    stepper = state.stepper

    def make() -> None:
        with state.changing():
            taken, trial = stepper.taken, stepper.copy()
        mistakes.what_if(trial, cause, layer)
        _ = trial.steps
        with state.changing():
            checkpoint("Making the mistake")  # Stop needs the lock too, so from here on the mistake is made
            if state.stepper is not stepper or stepper.taken != taken:
                raise FoldvizError("The steps have moved on since the click, so the mistake was not made.")
            stepper.adopt(trial)

    state.tasks.run("Making the mistake", make)


@register
def target(state: ExplorerState, target: str | None) -> None:
    state.tasks.run("Opening", lambda: state.load(state.original, target))


@register
def open_(state: ExplorerState, path: str) -> None:
    state.tasks.run("Opening", lambda: state.load(path.strip().strip("'\"")))


def _rewind(state: ExplorerState, position: int) -> None:
    while state.stepper.position > max(position, 0):
        state.stepper.undo()  # unlike goto, this forgets the steps that had to be asked for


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
def pick(state: ExplorerState, picture: str, x: float, y: float) -> None:
    """A click on a plot."""
    picks, x, y = state.plots.locate(picture, x, y)
    if picks == "channel":
        state.channel = max(0, round(x))
    elif picks and (rows := state.drift.layers(state.sample).layers):
        row = rows[min(max(round(x if picks == "layer" else y), 0), len(rows) - 1)]
        state.layer = sections.label_of(row)
        if picks == "cell":
            state.channel = max(0, min(int(x / 100 * len(row.channels)), len(row.channels) - 1))


@register
def pattern(state: ExplorerState, index: int) -> None:
    state.pattern = next(iter(state.stepper.patterns_at(state.layer)[index:]), None)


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
def colour(state: ExplorerState) -> None:
    state.coloured = not state.coloured


@register
def resize(state: ExplorerState, width: int, scale: float) -> None:
    state.plots.start()
    state.options |= {"width": int(width), "scale": min(float(scale), 3)}


@register
def dismiss(state: ExplorerState) -> None:
    """Any action takes the notice away, so this one has nothing more to do."""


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
    file = expanded(path.strip())
    models = [file] if what in ("network", "repaired") else []
    files = files_written(state.network, file) if models else [file]
    require_writable(*files, sources=state.read_from, models=models)

    def confirm(label: str, **choice: bool) -> Confirmation:
        given = {"what": what, "path": path, "overwrite": overwrite, "inexact": inexact}
        return Confirmation(label, given | choice)

    if what == "network" and state.network.inexact and not inexact:
        question = "This network is inexact on purpose: it does not give the original's outputs."
        state.notify(question, "bad", confirm("Save it anyway", inexact=True))
    elif not overwrite and (taken := [each.name for each in files if each.exists()]):
        question = f"{listed(taken)} {'exists' if len(taken) == 1 else 'exist'} already."
        state.notify(question, "warning", confirm("Overwrite", overwrite=True))
    else:
        state.tasks.run("Saving", _writer(state, what, file, overwrite))


def _writer(state: ExplorerState, what: str, file: Path, overwrite: bool) -> Callable[[], str]:
    """The returned function writes the state as it was at the click, even if more steps are taken meanwhile."""
    network = state.network if what == "network" else None
    script = state.stepper.script() if what == "script" else None
    result = state.drift.comparison() if network is None and script is None else None

    def write() -> str:
        files = [file]
        if network is not None:
            files = network.save(file, overwrite=overwrite, allow_inexact=True)
        elif result is None:
            write_file(file, script or "", overwrite)
        elif what == "repaired":
            files = result.repaired().save(file, overwrite=overwrite)
        elif what == "report":
            result.save_html(file, overwrite)
        else:
            write_file(file, result.layers.to_csv(), overwrite, result.read_from)
        return f"Saved {listed(str(each.resolve()) for each in files)}."

    return write
