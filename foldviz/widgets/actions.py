"""What the explorer's controls do. The browser sends an action's name and its arguments."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foldviz import mistakes
from foldviz.errors import FoldvizError
from foldviz.formats.saving import files_written
from foldviz.progress import checkpoint
from foldviz.report import sections
from foldviz.report.markup import Html
from foldviz.saving import expanded, require_writable, write_file
from foldviz.text import listed
from foldviz.widgets.panels.page import button

if TYPE_CHECKING:
    from foldviz.widgets.explorer import Explorer

Action = Callable[..., None]
ACTIONS: dict[str, Action] = {}


def offered(function: Action) -> Action:
    ACTIONS[function.__name__.rstrip("_")] = function
    return function


# Moving through the steps. A click past either end does nothing, since clicks can outrun the buttons' state.


@offered
def next_(explorer: "Explorer") -> None:
    goto(explorer, explorer.position + 1)


@offered
def back(explorer: "Explorer") -> None:
    _rewind(explorer, explorer.position - 1)


@offered
def restart(explorer: "Explorer") -> None:
    _rewind(explorer, 0)


@offered
def undo(explorer: "Explorer") -> None:
    _rewind(explorer, max((mark for mark in explorer.marks if mark < explorer.position), default=explorer.position - 1))


@offered
def clear(explorer: "Explorer") -> None:
    """Back to before the first inexact step."""
    taken = explorer.stepper.taken
    _rewind(explorer, next((index for index, step in enumerate(taken) if not step.exact), len(taken)))


@offered
def goto(explorer: "Explorer", position: int) -> None:
    explorer.stepper.goto(max(0, min(position, len(explorer.stepper.steps))))


@offered
def fold_all(explorer: "Explorer") -> None:
    explorer.stepper.finish()


@offered
def take(explorer: "Explorer", number: int = 0, layer: str = "", kind: str | None = None) -> None:
    """A planned step by its number, or one of the kinds that have to be asked for."""
    stepper = explorer.stepper
    if kind:
        stepper.apply(layer, kind)
    elif stepper.position < number <= len(stepper.steps):
        stepper.apply(stepper.steps[number - 1])


@offered
def what_if(explorer: "Explorer", cause: str, layer: str | None) -> None:
    """It may round every weight, and the steps ahead are planned again, so it is tried on a copy in the background."""
    stepper = explorer.stepper

    def make() -> None:
        with explorer.changing():
            taken, trial = stepper.taken, stepper.copy()
        mistakes.what_if(trial, cause, layer)
        _ = trial.steps
        with explorer.changing():
            checkpoint("Making the mistake")  # Stop needs the lock too, so from here on the mistake is made
            if explorer.stepper is not stepper or stepper.taken != taken:
                raise FoldvizError("The steps have moved on since the click, so the mistake was not made.")
            stepper.adopt(trial)

    explorer.chores.run("Making the mistake", make)


@offered
def target(explorer: "Explorer", target: str | None) -> None:
    explorer.chores.run("Opening", lambda: explorer.load(explorer.original, target))


@offered
def open_(explorer: "Explorer", path: str) -> None:
    explorer.chores.run("Opening", lambda: explorer.load(path.strip().strip("'\"")))


def _rewind(explorer: "Explorer", position: int) -> None:
    while explorer.stepper.position > max(position, 0):
        explorer.stepper.undo()  # unlike goto, this forgets the steps that had to be asked for


# Selecting


@offered
def select(
    explorer: "Explorer", layer: str | None = None, channel: int | None = None, tab: str = "", side: str = "original"
) -> None:
    if side == "converted" and explorer.twin:
        explorer.twin.selected = layer or ""
    elif layer is not None and (side == "original" or explorer.folding):
        explorer.layer = layer
    if channel is not None:
        explorer.channel = int(channel)
    explorer.tab = tab or explorer.tab


@offered
def pick(explorer: "Explorer", picture: str, x: float, y: float) -> None:
    """A click on a plot."""
    picks, x, y = explorer.gallery.locate(picture, x, y)
    if picks == "channel":
        explorer.channel = max(0, round(x))
    elif picks and (rows := explorer.drift.layers(explorer.sample).layers):
        row = rows[min(max(round(x if picks == "layer" else y), 0), len(rows) - 1)]
        explorer.layer = sections.label_of(row)
        if picks == "cell":
            explorer.channel = max(0, min(int(x / 100 * len(row.channels)), len(row.channels) - 1))


@offered
def pattern(explorer: "Explorer", index: int) -> None:
    explorer.pattern = next(iter(explorer.stepper.patterns_at(explorer.layer)[index:]), None)


@offered
def next_blocked(explorer: "Explorer") -> None:
    if refusals := explorer.stepper.refusals:
        after = next((index + 1 for index, refusal in enumerate(refusals) if refusal is explorer.pattern), 0)
        explorer.pattern = refusal = refusals[after % len(refusals)]
        explorer.layer, explorer.tab = refusal.subject[0].label, "Step"


@offered
def reveal(explorer: "Explorer", layer: str) -> None:
    explorer.graph.focus(layer)


@offered
def sample(explorer: "Explorer", index: int | None = None) -> None:
    explorer.sample = index
    if index is not None:
        explorer.tab = "Layers"


@offered
def option(explorer: "Explorer", name: str, value: Any) -> None:
    explorer.options[name] = value


@offered
def colour(explorer: "Explorer") -> None:
    explorer.coloured = not explorer.coloured


@offered
def resize(explorer: "Explorer", width: int, scale: float) -> None:
    explorer.gallery.start()
    explorer.options |= {"width": int(width), "scale": min(float(scale), 3)}


@offered
def dismiss(explorer: "Explorer") -> None:
    """Any action takes the notice away, so this one has nothing more to do."""


# Measuring


@offered
def stop(explorer: "Explorer") -> None:
    explorer.foremost.stop()


@offered
def resume(explorer: "Explorer") -> None:
    explorer.drift.runs.forget(keep=lambda _, result: not (result.done() and result.exception()))


@offered
def use_all(explorer: "Explorer") -> None:
    if explorer.follower:
        explorer.follower.uses_all = True
        explorer.drift.follow(explorer.follower, explorer.network)


# Saving


@offered
def save(explorer: "Explorer", what: str, path: str, overwrite: bool = False, inexact: bool = False) -> None:
    """Replacing a file, and saving a network that is wrong on purpose, each take a second click."""
    file = expanded(path.strip())
    models = [file] if what in ("network", "repaired") else []
    files = files_written(explorer.network, file) if models else [file]
    require_writable(*files, sources=explorer.read_from, models=models)

    def confirm(label: str, **choice: bool) -> Html:
        given = {"what": what, "path": path, "overwrite": overwrite, "inexact": inexact}
        return button(label, "save", "danger", **given | choice)

    if what == "network" and explorer.network.inexact and not inexact:
        question = "This network is inexact on purpose: it does not give the original's outputs."
        explorer.notify(question, "bad", confirm("Save it anyway", inexact=True))
    elif not overwrite and (taken := [each.name for each in files if each.exists()]):
        question = f"{listed(taken)} {'exists' if len(taken) == 1 else 'exist'} already."
        explorer.notify(question, "warning", confirm("Overwrite", overwrite=True))
    else:
        explorer.chores.run("Saving", _writer(explorer, what, file, overwrite))


def _writer(explorer: "Explorer", what: str, file: Path, overwrite: bool) -> Callable[[], str]:
    """What is written is the state at the click, whatever steps follow while it is."""
    network = explorer.network if what == "network" else None
    script = explorer.stepper.script() if what == "script" else None
    result = explorer.drift.comparison() if network is None and script is None else None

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
