"""The text of a .param file: a line for each layer, with its blobs and its numbered options."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from foldviz.errors import BadFile
from foldviz.formats.interface import EXPORT_AGAIN

MAGIC = "7767517"
ARRAY = -23300  # an array's id is this minus its own, and its length comes first


@dataclass(frozen=True, eq=False)
class Line:
    kind: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    settings: tuple[str, ...]  # as they are written

    @cached_property
    def options(self) -> dict[str, Any]:
        options: dict[str, Any] = {}
        for setting in self.settings:
            key, text = setting.split("=", 1)
            if text[0] == '"' or (text[0].isalpha() and text not in ("inf", "nan")):
                options[key] = text.strip('"')
                continue
            numbers = [int(each) if each.lstrip("+-").isdigit() else float(each) for each in text.split(",") if each]
            if int(key) <= ARRAY:
                options[str(ARRAY - int(key))] = numbers[1:]
            else:
                options[key] = numbers if "," in text else numbers[0]
        return options

    def __str__(self) -> str:
        blobs = len(self.inputs), len(self.outputs), *self.inputs, *self.outputs
        return " ".join([f"{self.kind:24} {self.name:24}", *map(str, blobs), *self.settings])


def parse(path: Path, text: str) -> list[Line]:
    rows = [(number, row.split()) for number, row in enumerate(text.splitlines(), 1) if row.strip()]
    lines = []
    declared = int(rows[1][1][0]) if rows[1:] and rows[1][1][0].isdecimal() else 0
    for number, words in rows[2:][:declared]:  # ncnn reads no further either
        try:
            kind, name, reads, writes, *rest = words
            middle, end = int(reads), int(reads) + int(writes)
            line = Line(kind, name, tuple(rest[:middle]), tuple(rest[middle:end]), tuple(rest[end:]))
            if len(rest) < end:
                raise ValueError
            _ = line.options  # parsed here, so that an error has the line's number
        except (ValueError, IndexError):
            raise BadFile(path, f"this is no layer of an ncnn model. {EXPORT_AGAIN}", number) from None
        lines.append(line)
    if not lines or len(lines) < declared:
        raise BadFile(path, f"it declares {declared} layers, but holds {len(lines)}. {EXPORT_AGAIN}")
    return lines


def text_of(lines: Sequence[Line]) -> str:
    blobs = sum(len(line.outputs) for line in lines)
    return "\n".join([MAGIC, f"{len(lines)} {blobs}", *map(str, lines), ""])
