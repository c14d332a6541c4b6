"""What is sent to the browser, in a notebook or in an HTML file: the viewer's JavaScript and CSS, and its data."""

import base64
import zlib
from html import escape
from pathlib import Path
from typing import Any

import msgspec

from foldviz.drawing.heat import LEVELS, SCALE_LABELS
from foldviz.drawing.palette import DARK, LIGHT, palette
from foldviz.drawing.svg.marks import marks_css
from foldviz.drawing.svg.picture import Picture
from foldviz.drawing.viewer.details import Details
from foldviz.progress import track
from foldviz.text import printable

_PARTS = ("dom.js", "stage.js", "minimap.js", "panel.js", "search.js", "keys.js", "viewer.js")


def _read(name: str) -> str:
    return (Path(__file__).parent / name).read_text(encoding="utf-8")


def script(*host: str) -> str:
    """The viewer, with the file that ties it to a widget or to a page. Joining the files is the only build step."""
    return "\n".join(map(_read, (*_PARTS, *host)))


def stylesheet() -> str:
    themes = f".fv{{{LIGHT.css()}}}\n.fv[data-theme=dark]{{{DARK.css()}color-scheme:dark}}"
    return "\n".join((themes, marks_css(), _read("viewer.css")))


def packed(data: Any) -> bytes:
    """Compressed JSON. The markup shrinks tenfold, and no layer name in it can be read as HTML."""
    return zlib.compress(msgspec.json.encode(data, enc_hook=str.__str__), 1)  # the hook is for subclasses of str


def summary(picture: Picture) -> dict[str, Any]:
    """All that the viewer shows besides the marks."""
    heat, boxes = picture.heat, picture.boxes
    return {
        "name": printable(picture.network.name),
        "legend": picture.legend,
        "notes": [printable(note) for note in picture.notes],
        "inexact": picture.network.inexact,
        "heat": heat and {"title": heat.title, "low": SCALE_LABELS[0], "high": SCALE_LABELS[1], "n": LEVELS},
        "gaps": picture.gaps,
        "latest": picture.latest,
        "grouped": boxes.depth > 0,
    }


def embedded(picture: Picture, height: int | str, theme: str, selected: str) -> str:
    if theme != "auto":
        palette(theme)
    details, names = Details(picture), (*picture.boxes.layers, *picture.hosts, *picture.network.by_name)
    shown = picture.boxes.shown
    data = {
        "marks": picture.marks,
        "summary": summary(picture),
        "details": [details.of(key) for key in track(shown, "Describing layers", len(shown))],
        "homes": [(name, home) for name in names if (home := picture.locate(name)) != name],
        "theme": theme,
        "selected": selected,
    }
    size = escape(height if isinstance(height, str) else f"{height}px")
    text = base64.b64encode(packed(data)).decode()
    return (
        f'<div class="fv-embed" style="height:{size}"><style>{stylesheet()}</style>'
        f'<script>(() => {{\n{script("embed.js")}\nembed(document.currentScript.parentElement, "{text}");\n}})()'
        "</script></div>"
    )
