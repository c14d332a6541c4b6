"""The syntax of a cfg file: sections of `key=value` lines."""

import math
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from foldviz.errors import BadFile
from foldviz.formats.text_editing.document import LARGEST_INTEGER, Document, legible
from foldviz.limits import MAX_NODES, require_within

_SPELLINGS = {
    "network": "net",
    "conv": "convolutional",
    "conn": "connected",
    "max": "maxpool",
    "avg": "avgpool",
    "local_avg": "local_avgpool",
    "soft": "softmax",
    "lrn": "normalization",
    "silence": "empty",
}
_LINE = re.compile(r"([^\r\n#;]++)([#;][^\r\n]*)?|[#;][^\r\n]*")


class OptionLine(NamedTuple):
    key: str
    value: str
    start: int
    end: int  # of the value; a comment may follow
    comment: str


@dataclass(eq=False)
class Section:
    document: Document
    index: int  # -1 for [net]
    kind: str
    start: int
    end: int  # of its header
    entries: list[OptionLine] = field(default_factory=list)
    options: dict[str, OptionLine] = field(default_factory=dict)  # where a key repeats, its first line counts

    @property
    def name(self) -> str:
        return f"layer{self.index}"

    @property
    def title(self) -> str:
        return f"[{self.kind}] {self.name}" if self.index >= 0 else f"[{self.kind}]"

    def error(self, problem: str, key: str = "") -> BadFile:
        position = self.options[key].start if key in self.options else self.start
        return self.document.error(position, f"{self.title}: {problem}")

    def text(self, key: str, default: str) -> str:
        return self.options[key].value if key in self.options else default

    def choice(self, key: str, names: str) -> str:
        """The first of `names` is the default."""
        if (value := self.text(key, names.split()[0])) not in names.split():
            raise self.error(f"{key} must be one of {', '.join(names.split())}, not {value!r}. Correct this line.", key)
        return value

    def number(self, key: str, default: float) -> float:
        return self._parsed(key, self.options[key].value) if key in self.options else default

    def integer(self, key: str, default: int, least: int = 0) -> int:
        value = int(self.number(key, default))
        if value < least:
            raise self.error(f"{key} must be at least {least}, not {value}. Correct this line.", key)
        return value

    def flag(self, key: str) -> bool:
        return int(self.number(key, 0)) != 0

    def offsets(self, key: str) -> list[int]:
        if key not in self.options:
            raise self.error(f"it does not say which layers it reads. Add a line such as {key}=-2.")
        return [int(self._parsed(key, item)) for item in self.options[key].value.split(",")]

    def references(self, key: str) -> list[int]:
        """The indices of the sections that a key names. Negative numbers count back from this one."""
        indices = [offset + self.index if offset < 0 else offset for offset in self.offsets(key)]
        for index in indices:
            if not 0 <= index < self.index:
                problem = f"{key} names layer {index}, but a section can read only the {self.index} before it"
                raise self.error(f"{problem}. Count them from 0, leaving out [net].", key)
        return indices

    def _parsed(self, key: str, text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not abs(value) <= LARGEST_INTEGER:
            raise self.error(f"{key} must be a number of ordinary size, not {text[:40]!r}. Correct this line.", key)
        return value


def parse(document: Document) -> tuple[Section, list[Section]]:
    """The [net] section, and the layers."""
    require_within("The number of sections", document.text.count("\n["), MAX_NODES)
    sections: list[Section] = []
    for match in _LINE.finditer(document.text):
        line = legible("".join((match[1] or "").split()))
        if not line:
            continue
        start, end = match.start(), match.start() + len(match[1].rstrip())
        if line[0] == "[" and line[-1] == "]" and line[1:-1]:
            sections.append(Section(document, len(sections) - 1, _SPELLINGS.get(line[1:-1], line[1:-1]), start, end))
            continue
        key, equals, value = line.partition("=")
        if not (equals and sections):
            problem = "is neither a [section] nor a key=value within one. Correct it, or start it with #."
            raise document.error(start, f"{line[:40]!r} {problem}")
        entry = OptionLine(key, value, start, end, match[2] or "")
        sections[-1].entries.append(entry)
        sections[-1].options.setdefault(key, entry)
    if not sections or sections[0].kind != "net":
        raise document.error(0, "a cfg must start with a [net] section. Add one with the width, height and channels.")
    if len(sections) == 1:
        raise document.error(len(document.text), "no layer follows [net]. Check that the file is complete.")
    return sections[0], sections[1:]
