"""A sequence of rows that prints well and exports to CSV, JSON and pandas."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from typing import Any, Self, TypeVar, overload

from foldviz.errors import FoldvizError
from foldviz.saving import PathLike, SourceFile, write_file
from foldviz.text import html_text, printable

Row = TypeVar("Row")
SHOWN_ROWS = 200


class Table(Sequence[Row]):
    """Rows are objects, and `columns` names the attributes that are shown and exported."""

    def __init__(self, rows: Iterable[Row], columns: Sequence[str], caption: str = "") -> None:
        self.rows, self.columns, self.caption = list(rows), tuple(columns), caption
        self.read_from: frozenset[SourceFile] = frozenset()

    def protecting(self, files: frozenset[SourceFile]) -> Self:
        """This table, whose exports will not replace the files that its rows were made from."""
        self.read_from = files
        return self

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> "Table[Row]": ...
    def __getitem__(self, index: int | slice) -> "Row | Table[Row]":
        if isinstance(index, slice):
            return Table(self.rows[index], self.columns).protecting(self.read_from)
        return self.rows[index]

    def records(self) -> list[dict[str, Any]]:
        return [{column: plain(getattr(row, column)) for column in self.columns} for row in self.rows]

    def to_json(self, path: PathLike | None = None) -> str:
        return self._saved(to_json(self.records()), path)

    def to_csv(self, path: PathLike | None = None) -> str:
        buffer = io.StringIO()
        rows = ([_csv_cell(value) for value in record.values()] for record in self.records())
        csv.writer(buffer).writerows([self.columns, *rows])
        return self._saved(buffer.getvalue(), path)

    def to_pandas(self) -> Any:
        try:
            import pandas
        except ImportError as error:
            raise FoldvizError("to_pandas() needs pandas: pip install pandas") from error
        return pandas.DataFrame(self.records(), columns=list(self.columns))

    def _saved(self, text: str, path: PathLike | None) -> str:
        if path is not None:
            write_file(path, text, sources=self.read_from)
        return text

    def _cells(self) -> list[list[str]]:
        return [[printable(_cell(value)) for value in record.values()] for record in self.records()]

    def _headings(self) -> list[str]:
        return [column.replace("_", " ") for column in self.columns]

    def __repr__(self) -> str:
        lines = [self._headings(), *self._cells()] if self.rows else []
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        body = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        return "\n".join(filter(None, [printable(self.caption), *body])) or "(no rows)"

    def _repr_html_(self) -> str:
        def row(tag: str, cells: list[str]) -> str:
            inner = "".join(f'<{tag} style="{_style(cell)}">{html_text(cell)}</{tag}>' for cell in cells)
            return f"<tr>{inner}</tr>"

        body = "".join(row("td", cells) for cells in self[:SHOWN_ROWS]._cells())
        table = f"<table><thead>{row('th', self._headings())}</thead><tbody>{body}</tbody></table>" if body else ""
        rest = f"<p>The first {SHOWN_ROWS} of {len(self):,} rows.</p>" if len(self) > SHOWN_ROWS else ""
        caption = f"<p>{html_text(self.caption or ('' if body else 'No rows.'))}</p>"
        return f'{caption}<div style="max-height:24em;overflow:auto">{table}</div>{rest}'


def plain(value: Any) -> Any:
    """Arrays, tuples and numpy scalars as Python's own lists and numbers."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def to_json(value: Any) -> str:
    """Strict JSON, which has no NaN or infinity: those become strings."""
    finite = json.loads(json.dumps(plain(value), default=str), parse_constant=str)
    return json.dumps(finite, indent=2)


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    if isinstance(value, float):
        return f"{value:.3g}"
    return "" if value is None else str(value)


def _style(cell: str) -> str:
    # A browser would break 6.6e-08 at its minus sign.
    return "text-align:left;vertical-align:top" + ("" if " " in cell else ";white-space:nowrap")


def _csv_cell(value: Any) -> Any:
    value = ", ".join(map(str, value)) if isinstance(value, list) else value
    # A spreadsheet would run such text as a formula.
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r")) else value
