"""The viewer's JavaScript and CSS. There is no build step: the files are joined in this order."""

from functools import cache
from pathlib import Path

from foldviz.drawing.palette import DARK, LIGHT

_PARTS = ("dom.js", "stage.js", "minimap.js", "panel.js", "finder.js", "keys.js", "viewer.js")


def _read(name: str) -> str:
    return (Path(__file__).parent / name).read_text(encoding="utf-8")


def script(front: str) -> str:
    """The viewer, with the file that ties it to a widget or to a page."""
    return "\n".join(map(_read, (*_PARTS, front)))


@cache
def picture_css() -> str:
    """The look of the marks, one rule a line."""
    rules = [f".fv-soft-heat{level}{{fill:var(--fv-heat{level})}}" for level in range(len(LIGHT.heat))]
    for name in (*LIGHT.kinds, *LIGHT.families):
        rules += [
            f".fv-fill-{name}{{fill:var(--fv-{name})}}",
            f".fv-stroke-{name}{{stroke:var(--fv-{name});stroke-width:1.5}}",
            f".fv-soft-{name}{{fill:var(--fv-{name}-soft)}}",
            f".fv-wash-{name}{{fill:var(--fv-{name}-wash)}}",
            f".fv-line-{name}{{stroke:var(--fv-{name}-line)}}",
        ]
    return "\n".join((_read("picture.css"), *rules))


def stylesheet() -> str:
    themes = f".fv{{{LIGHT.css()}}}\n.fv[data-theme=dark]{{{DARK.css()}color-scheme:dark}}"
    return "\n".join((themes, picture_css(), _read("viewer.css")))
