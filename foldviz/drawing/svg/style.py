"""The CSS of the marks, for the viewer and for exported SVG files."""

from functools import cache
from pathlib import Path

from foldviz.drawing.palette import LIGHT


@cache
def marks_css() -> str:
    """One rule a line, so that an export can drop the unused ones."""
    rules = [f".fv-soft-heat{level}{{fill:var(--fv-heat{level})}}" for level in range(len(LIGHT.heat))]
    for name in (*LIGHT.kinds, *LIGHT.families):
        rules += [
            f".fv-fill-{name}{{fill:var(--fv-{name})}}",
            f".fv-stroke-{name}{{stroke:var(--fv-{name});stroke-width:1.5}}",
            f".fv-soft-{name}{{fill:var(--fv-{name}-soft)}}",
            f".fv-wash-{name}{{fill:var(--fv-{name}-wash)}}",
            f".fv-line-{name}{{stroke:var(--fv-{name}-line)}}",
        ]
    return "\n".join((Path(__file__).with_name("marks.css").read_text(encoding="utf-8"), *rules))
