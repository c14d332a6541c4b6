"""Protobuf's text format, parsed without a schema.

Each fork of Caffe adds options of its own. The protobuf library would refuse those, or drop them unseen, and it keeps
no positions for a writer to edit at.
"""

import codecs
import math
import re
from collections.abc import Callable, Collection
from typing import TypeVar

from msgspec import Struct, field

from foldviz.errors import BadFile
from foldviz.formats.text_editing.document import LARGEST_INTEGER, Document, legible
from foldviz.limits import MAX_NESTING

T = TypeVar("T")

_GAP = r"\s*+(?:#[^\r\n]*+\s*+)*+"
_STRING = r""""(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+'"""
_SCALAR = rf"(?:{_STRING})(?:{_GAP}(?:{_STRING}))*+|[\w.+-]++"
_LIST = rf"\[{_GAP}(?:(?:{_SCALAR}){_GAP},?{_GAP})*+\]"
_ITEM = re.compile(
    rf"{_GAP}(?:(?P<key>[A-Za-z_]\w*+){_GAP}(?::?{_GAP}(?P<open>[{{<])|:{_GAP}(?P<value>{_SCALAR}|{_LIST}))"
    rf"|(?P<close>[}}>]))(?:{_GAP}[,;])?"
)
_STRINGS, _SCALARS = rf"{_GAP}({_STRING})", rf"{_GAP}({_SCALAR}){_GAP},?"  # few files need these compiled
_TRUTHS = {"true": True, "True": True, "t": True, "1": True, "false": False, "False": False, "f": False, "0": False}


class Field(Struct, frozen=True, gc=False):
    value: "str | Message"  # a scalar or a list of them is kept as it was typed
    start: int
    end: int


class Message(Struct, eq=False, gc=False):
    document: Document
    start: int = 0  # of its key
    inside: int = 0  # just after its opening brace
    end: int = 0
    fields: dict[str, list[Field]] = field(default_factory=dict)

    def __contains__(self, key: str) -> bool:
        return key in self.fields

    def error(self, problem: str, key: str = "") -> BadFile:
        return self.document.error(self.fields[key][-1].start if key in self.fields else self.start, problem)

    def children(self, key: str) -> list["Message"]:
        found = [item.value for item in self.fields.get(key, ()) if isinstance(item.value, Message)]
        if len(found) < len(self.fields.get(key, ())):
            raise self.error(f"{key} takes a block. Write it as {key} {{ ... }}.", key)
        return found

    def child(self, key: str) -> "Message":
        """An absent block is an empty one."""
        if len(found := self.children(key)) > 1:
            raise self.error(f"{key} is given twice. Merge the two blocks.", key)
        return found[0] if found else Message(self.document, self.start)

    def texts(self, key: str) -> list[str]:
        return self._all(key, _text, "a name")

    def integers(self, key: str, least: int = -LARGEST_INTEGER) -> list[int]:
        values = self._all(key, _integer, "a whole number of ordinary size")
        if values and min(values) < least:
            raise self.error(f"{key} must be at least {least}, not {min(values)}. Correct this line.", key)
        return values

    def numbers(self, key: str) -> list[float]:
        return self._all(key, _number, "a finite number")

    def text(self, key: str, default: str = "") -> str:
        return self._one(key, self.texts(key), default)

    def integer(self, key: str, default: int, least: int = -LARGEST_INTEGER) -> int:
        return self._one(key, self.integers(key, least), default)

    def number(self, key: str, default: float) -> float:
        return self._one(key, self.numbers(key), default)

    def flag(self, key: str, default: bool) -> bool:
        return self._one(key, self._all(key, _TRUTHS.__getitem__, "true or false"), default)

    def choice(self, key: str, names: Collection[str]) -> str:
        """An enum's value, by name or by number. `names` are in the enum's order, and the first is the default."""
        value = self.text(key, "0")
        return {str(number): name for number, name in enumerate(names)}.get(value, value)

    def summary(self) -> dict[str, str]:
        """Its scalar options, as they were typed."""
        scalars = ((key, [x.value for x in items if isinstance(x.value, str)]) for key, items in self.fields.items())
        return {key: legible(", ".join(values)) for key, values in scalars if values}

    def _all(self, key: str, convert: Callable[[str], T], wanted: str) -> list[T]:
        values: list[T] = []
        for item in self.fields.get(key, ()):
            typed, start = item.value, item.start
            try:
                if isinstance(typed, Message):
                    raise ValueError
                values += map(convert, _run(_SCALARS, typed, 1)) if typed[0] == "[" else [convert(typed)]
            except (ValueError, KeyError):
                shown = "a block" if isinstance(typed, Message) else legible(typed[:40])
                raise self.document.error(start, f"{key} must be {wanted}, not {shown}. Correct this line.") from None
        return values

    def _one(self, key: str, values: list[T], default: T) -> T:
        if len(values) > 1 and len(set(values)) > 1:
            raise self.error(f"{key} is given twice, with different values. Remove one.", key)
        return values[0] if values else default


def parse(document: Document) -> Message:
    text, position = document.text, 0
    nest, keys = [Message(document, end=len(text))], list[str]()
    while match := _ITEM.match(text, position):
        key, opening, value, _ = match.groups()
        position = match.end()
        if value:
            nest[-1].fields.setdefault(key, []).append(Field(value, match.start("key"), position))
        elif opening:
            nest.append(Message(document, match.start("key"), position))
            keys.append(key)
            if len(nest) > MAX_NESTING:
                raise nest[-1].error(f"blocks are nested more than {MAX_NESTING} deep. Check for missing braces.")
        elif keys:
            block = nest.pop()
            block.end = position
            nest[-1].fields.setdefault(keys.pop(), []).append(Field(block, block.start, position))
        else:
            raise document.error(match.start("close"), "this brace closes no block. Remove it.")
    position = gap.end() if (gap := re.compile(_GAP).match(text, position)) else position
    if rest := text[position : position + 40].splitlines():
        problem = f"{legible(rest[0])!r} is neither `key: value` nor `key {{`. Look for a missing colon, value or quote"
        raise document.error(position, f"{problem}, and check that the file is complete.")
    if len(nest) > 1:
        raise nest[1].error("this block is never closed. Add the missing brace, or check that the file is complete.")
    return nest[0]


def quoted(name: str) -> str:
    escaped = (c if c.isprintable() and c not in '"\\' else "".join(f"\\{b:03o}" for b in c.encode()) for c in name)
    return f'"{"".join(escaped)}"'


def _run(pattern: str, typed: str, position: int) -> list[str]:
    found = []
    while match := re.compile(pattern).match(typed, position):
        found.append(match[1])
        position = match.end()
    return found


def _text(typed: str) -> str:
    if typed[0] not in "\"'":
        return legible(typed)
    if "\\" not in typed and typed.count(typed[0]) == 2 and typed[-1] == typed[0]:
        return legible(typed[1:-1])
    content = "".join(part[1:-1] for part in _run(_STRINGS, typed, 0)).encode(errors="surrogateescape")
    return codecs.decode(content, "unicode_escape").encode("latin-1").decode(errors="replace")


def _integer(typed: str) -> int:
    value = int(typed, 8 if typed.isdigit() and typed[0] == "0" else 0)
    if abs(value) > LARGEST_INTEGER:
        raise ValueError
    return value


def _number(typed: str) -> float:
    value = float(typed.rstrip("fF"))
    if not math.fabs(value) <= 3.4028235e38:
        raise ValueError
    return value
