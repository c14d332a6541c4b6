"""The viewer's JavaScript and CSS. There is no build step: the files are joined in this order."""

from pathlib import Path

from foldviz.drawing.palette import DARK, LIGHT
from foldviz.drawing.svg.style import marks_css

_PARTS = ("dom.js", "stage.js", "minimap.js", "panel.js", "search.js", "keys.js", "viewer.js")


def _read(name: str) -> str:
    return (Path(__file__).parent / name).read_text(encoding="utf-8")


def script(host: str) -> str:
    """The viewer, with the file that ties it to a widget or to a page."""
    return "\n".join(map(_read, (*_PARTS, host)))


def stylesheet() -> str:
    themes = f".fv{{{LIGHT.css()}}}\n.fv[data-theme=dark]{{{DARK.css()}color-scheme:dark}}"
    return "\n".join((themes, marks_css(), _read("viewer.css")))
