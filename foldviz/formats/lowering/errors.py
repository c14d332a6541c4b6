"""How lowering a layer fails: it is valid but not supported, or it is malformed."""

from collections.abc import Container, Iterable

from foldviz.errors import BadGraph
from foldviz.formats.interface import EXPORT_AGAIN
from foldviz.text import listed

MALFORMED = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError)  # what a malformed option raises
NEEDS_SIZE = "it needs the size of its input, which is open. Load the model with that shape as inputs="


class Unsupported(Exception):
    """Raised before a layer's first node is added, to make it an opaque box. The message is the reason."""


def require_known(noun: str, given: Iterable[str], known: Container[str]) -> None:
    if unknown := sorted(name for name in given if name not in known):
        raise Unsupported(f"foldviz does not know its {noun} {listed(unknown)}, which may change its result")


def unwritten(title: str, name: str) -> BadGraph:
    return BadGraph(f"{title} reads {name!r}, which nothing ahead of it writes. {EXPORT_AGAIN}")
