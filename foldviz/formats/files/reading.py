"""Identifying the format of a named file from its content, and calling that format's reader."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from foldviz.errors import BadFile, BadGraph, MissingShape
from foldviz.formats.files.signatures import describe_unknown
from foldviz.formats.interface import NAMES, RAW_WEIGHTS, Inputs, Role, head_of, module
from foldviz.gc_pause import collection_paused
from foldviz.graph import Graph
from foldviz.text import suggestion


@contextmanager
def os_errors_as_bad_file(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadFile(error.filename or path, f"cannot be read: {error.strerror or error}.") from error


def require_file(path: Path) -> None:
    if path.is_symlink() and not path.exists():
        raise BadFile(path, f"this is a link to {path.readlink()}, which is missing. Download or copy that file.")
    if not path.exists():
        nearby = (other.name for other in path.parent.glob("*"))
        raise BadFile(path, f"there is no such file.{suggestion(path.name, nearby) or ' Check the path.'}")
    if not path.is_file():
        raise BadFile(path, "this is not a file. Give a folder alone, or a definition and its weights.")


def identify(path: Path) -> tuple[str, Role]:
    """A file's format and its role there, or an error that says what it is instead."""
    with os_errors_as_bad_file(path):
        require_file(path)
        head = head_of(path)
        for name in NAMES:  # a format is imported only once those before it have declined
            if role := module(name).role(path, head):
                return name, role
    raise BadFile(path, describe_unknown(path, head))


@collection_paused()  # repeated loads of the 670 nodes of DenseNet-121's prototxt take 7 to 12% longer without it
def read(name: str, definition: Path, weights: Path | None, inputs: Inputs) -> Graph:
    try:
        with os_errors_as_bad_file(definition):
            return module(name).read(definition, weights, inputs)
    except MissingShape as error:
        raise MissingShape(error.path or definition, error.problem, error.line) from error
    except BadGraph as error:
        raise BadFile(definition, str(error)) from error


def read_pair(first: Path, second: Path, inputs: Inputs) -> Graph:
    """A definition and its weights, in either order."""
    for definition, weights in ((first, second), (second, first)):
        if weights.suffix.lower() == ".bin" != definition.suffix.lower() and identify(definition)[0] in RAW_WEIGHTS:
            require_file(weights)
            return read(identify(definition)[0], definition, weights, inputs)
    paths, kinds = [first, second], [identify(first), identify(second)]
    if kinds[0][1] == "weights":
        paths, kinds = paths[::-1], kinds[::-1]
    (name, role), (other_name, other_role) = kinds
    if name != other_name or (role, other_role) != ("definition", "weights"):
        raise BadFile(
            paths[1],
            f"this {NAMES[other_name]} {other_role} file does not go with the {NAMES[name]} {role} file "
            f"{paths[0].name}. Give one model, or a definition and its weights.",
        )
    return read(name, paths[0], paths[1], inputs)
