"""`Formula`: what a step does, in words and in equations."""

from dataclasses import dataclass
from typing import NamedTuple

from foldviz.text import html_text, printable


class Line(NamedTuple):
    """symbol = rule = numbers = value. Any of the last three may be empty."""

    symbol: str
    rule: str
    numbers: str = ""
    value: str = ""

    def __str__(self) -> str:
        return " = ".join(filter(None, self))


class Parameter(NamedTuple):
    """A value before and after the step. `after` is empty for one that the step removes."""

    name: str
    before: str
    after: str = ""


class Grid(NamedTuple):
    """A kernel's values as rows. A cell is empty where the kernel is padded."""

    title: str
    rows: tuple[tuple[str, ...], ...]

    def __str__(self) -> str:
        width = max(len(cell) for row in self.rows for cell in row)
        rows = ("  ".join((cell or "·").rjust(width) for cell in row) for row in self.rows)
        return "\n    ".join([f"  {printable(self.title)}", *rows])


@dataclass(frozen=True, repr=False)
class Formula:
    title: str
    idea: str
    channel: int | None = None
    lines: tuple[Line, ...] = ()
    parameters: tuple[Parameter, ...] = ()
    grids: tuple[Grid, ...] = ()  # the kernels that are added, and last their sum

    def __repr__(self) -> str:
        heading = self.title + ("" if self.channel is None else f", channel {self.channel}")
        rows = (f"  {name}: {before}{f' → {after}' if after else ''}" for name, before, after in self.parameters)
        text = map(printable, [heading, self.idea, *(f"  {line}" for line in self.lines), *rows])
        return "\n".join([*text, *map(str, self.grids)])

    def _repr_html_(self) -> str:
        heading, idea, *rest = map(html_text, repr(self).split("\n"))
        return f"<p><b>{heading}</b></p><p>{idea}</p><pre>{'<br>'.join(rest)}</pre>"
