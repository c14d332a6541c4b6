"""What the commands print, and the statuses that they exit with."""

import sys
from argparse import Namespace
from typing import Any, TextIO

from foldviz.table import to_json
from foldviz.text import printable

SUCCESS, DIFFERENT, ERROR, CANNOT_TELL, LOSSY = 0, 1, 2, 3, 4


def report(arguments: Namespace, facts: dict[str, Any], *paragraphs: object) -> None:
    """Print the facts for a program, or the paragraphs for a person."""
    _print(to_json(facts) if arguments.json else "\n\n".join(filter(None, map(str, paragraphs))), sys.stdout)


def fail(message: str, arguments: Namespace) -> int:
    _print(f"foldviz: error: {message}", sys.stderr)
    if getattr(arguments, "json", False):
        report(arguments, {"error": message})
    return ERROR


def _print(text: str, stream: TextIO) -> None:
    safe = "\n".join(map(printable, text.split("\n")))
    encoding = stream.encoding or "utf-8"
    print(safe.encode(encoding, "backslashreplace").decode(encoding), file=stream)
