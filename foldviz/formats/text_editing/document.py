"""A text definition, edited by splices so that whatever a writer does not touch stays as it was."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from foldviz.errors import BadFile
from foldviz.formats.marks import INEXACT
from foldviz.limits import MAX_TEXT_BYTES, require_within

Splice = tuple[int, int, str]  # a start, an end, and the text that takes the place of what lies between
LARGEST_INTEGER = 2**31 - 1


@dataclass(frozen=True, slots=True)
class Document:
    path: Path
    text: str

    @classmethod
    def read(cls, path: Path) -> "Document":
        require_within("The size of the file in bytes", path.stat().st_size, MAX_TEXT_BYTES)
        return cls(path, decoded(path.read_bytes()))

    @property
    def newline(self) -> str:
        return "\r\n" if self.text.endswith("\r", 0, max(self.text.find("\n"), 0)) else "\n"

    def encoded(self, inexact: bool = False) -> bytes:
        """Its first line is a comment that says so if, and only if, the network is `inexact`."""
        comment = f"# foldviz: {INEXACT}{self.newline}"
        return (comment * inexact + self.text.removeprefix(comment)).encode(errors="surrogateescape")

    def error(self, position: int, problem: str) -> BadFile:
        return BadFile(self.path, problem, self.text.count("\n", 0, position) + 1)

    def deletion(self, start: int, end: int) -> Splice:
        """Remove a span with the space on one side of it, and its lines too if they hold nothing else."""
        text, left, right = self.text, start, end
        while left and text[left - 1] in " \t":
            left -= 1
        while right < len(text) and text[right] in " \t\r":
            right += 1
        if text[left - 1 : left] not in ("", "\n"):
            return (left if text[end : end + 1].isspace() else start), end, ""
        return (left, min(right + 1, len(text)), "") if text[right : right + 1] in ("", "\n") else (start, right, "")

    def spliced(self, splices: Iterable[Splice], start: int = 0, end: int | None = None) -> str:
        """The text, or a part of it, after splices that do not overlap."""
        pieces = []
        for left, right, text in sorted(splices, key=lambda splice: splice[:2]):
            pieces += [self.text[start:left], text]
            start = max(start, right)
        return "".join([*pieces, self.text[start:end]])


def decoded(content: bytes) -> str:
    """Comments come in any encoding. What is not UTF-8 is carried along, and written back as it was."""
    return content.decode("utf-8-sig", errors="surrogateescape")


def legible(text: str) -> str:
    """A piece of a document, fit to be a name or to be shown."""
    return text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="replace")
