"""Building HTML so that every name stays text: whatever is not `Html` already gets escaped."""

import json
from collections.abc import Iterable
from html import escape
from typing import Any, TypeAlias

from foldviz.text import printable


class Html(str):
    """Markup that is safe to insert as it is."""


Content: TypeAlias = "str | int | Iterable[Content] | None"


def join(*content: Content) -> Html:
    def text(item: Content) -> str:
        if item is None or isinstance(item, Html):
            return item or ""
        if isinstance(item, str | int):
            return escape("\n".join(map(printable, str(item).split("\n"))))
        return join(*item)

    return Html("".join(map(text, content)))


def tag(element: str, /, *content: Content, **attributes: Any) -> Html:
    """`tag("p.note.warning", "text", data_x=1)`. An attribute that is None or False is left out."""
    name, *classes = element.split(".")
    attributes["class"] = " ".join(f"fx-{each}" for each in classes if each) or None
    written = "".join(
        f' {key.replace("_", "-")}="{"true" if value is True else escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None and value is not False
    )
    return Html(f"<{name}{written}>" + ("" if name in ("img", "input", "meta") else f"{join(*content)}</{name}>"))


def action(name: str, /, **arguments: Any) -> dict[str, str]:
    """The attributes that make an element ask for this when it is clicked, changed or submitted."""
    return {"data_action": name, "data_arguments": json.dumps(arguments)}


def link(text: str, name: str, style: str = "", /, **arguments: Any) -> Html:
    """A button that looks like a link, and asks for the action `name`."""
    return tag(f"button.link.{style}", text, **action(name, **arguments))


def note(*content: Content, tone: str = "") -> Html:
    """A boxed remark. `tone` is "good", "lossy", "warning", "bad", "unsure" or none."""
    return tag(f"div.note.{tone}", *content)


def table(headings: Iterable[Content], rows: Iterable[Html], style: str = "") -> Html:
    head = tag("thead", tag("tr", (tag("th", heading) for heading in headings)))
    return tag(f"table.table.{style}", head, tag("tbody", rows))


def row(*cells: Content, **attributes: Any) -> Html:
    return tag("tr", (tag("td", cell) for cell in cells), **attributes)


def facts(*pairs: tuple[str, Content]) -> Html:
    """Labelled values in two columns. One with no value is left out."""
    return tag("dl.facts", ((tag("dt", label), tag("dd", value)) for label, value in pairs if value))
