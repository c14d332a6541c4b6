"""What the package of a format has to provide."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Protocol

from foldviz.errors import FoldvizError
from foldviz.graph import Graph, Port

Role = Literal["model", "definition", "weights"]
Inputs = Mapping[str, Port]  # what the caller said of the inputs; one given without a name has the name ""
EXPORT_AGAIN = "Download or export the model again."


class Format(Protocol):
    """What the package `foldviz.formats.<name>` exports. Only those in `registry.WRITTEN` have `write`."""

    def role(self, path: Path, head: bytes) -> Role | None:
        """What a file is to this format, judged by its content; `head` is its start. None for any other file."""

    def read(self, definition: Path, weights: Path | None, inputs: Inputs) -> Graph: ...

    def write(self, network: Graph, *paths: Path, overwrite: bool, **options: Any) -> list[Path]:
        """Write atomically, and return the files written."""


def head_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(2**16)


def given_for(name: str, inputs: Inputs, only: bool) -> Port | None:
    """What the caller said of this input. A shape without a name applies if this is the `only` input."""
    return inputs.get(name) or (inputs.get("") if only else None)


def with_notes(network: Graph, *notes: str) -> Graph:
    return network.derive(source=replace(network.source, notes=(*notes, *network.source.notes)))


def refuse_options(format_name: str, unknown: Collection[str]) -> None:
    if unknown:
        raise FoldvizError(f"Saving as {format_name} takes no option {min(unknown)}=. Leave it out.")
