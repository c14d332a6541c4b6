"""The SVG of each box, edge, outline and frame. Colours come from CSS classes, so one markup serves both themes."""

import re
import textwrap
from collections.abc import Sequence
from functools import cache, lru_cache
from html import escape
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from unicodedata import east_asian_width

from msgspec import Struct

from foldviz.drawing.layout.placement import GAP, HEIGHT, WIDTH, Point, Rect
from foldviz.drawing.palette import LIGHT
from foldviz.folding import KINDS
from foldviz.text import printable

STRIP, LINE = 15, 12  # the heights of a folded layer's row and of a line of a reason
BADGES = {name: kind.badge for name, kind in KINDS.items()} | {"blocked": "× stays"}
_TEXT = WIDTH - 22

Strip = tuple[str, str, str]  # a layer that a box took in: the kind of step, its type if known, and its name


class Mark(Struct, frozen=True, array_like=True, gc=False):
    """One thing to draw. The viewer gets these as arrays, and draws those that are in sight.

    The markup is measured from the mark's own corner, so that what repeats in a network is spelled out only once.
    """

    x: float
    y: float
    width: float
    height: float
    svg: str
    tone: str = ""  # its colour in the minimap
    text: str = ""  # what a search finds it by
    links: tuple[str, ...] = ()  # an edge's ends, a pattern's subject, or the box that a folded one has joined


class BoxContent(Struct, frozen=True, gc=False):
    """All that shows on a box besides its name."""

    role: str
    family: str
    kind: str
    hint: str = ""
    shape: str = ""
    shared: bool = False
    strips: tuple[Strip, ...] = ()
    room: int = 1  # strips that fit below its place
    badge: str = ""
    reason: tuple[str, ...] = ()
    heat: int | None = None
    value: str = ""
    state: str = ""  # "latest" or "inexact"

    @property
    def height(self) -> int:
        return height_with(self.reason)


def height_with(reason: Sequence[str]) -> int:
    return HEIGHT + (len(reason) * LINE + 9 if reason else 0)


@lru_cache(8192)  # each step asks again for those of all blocked patterns
def wrapped(reason: str) -> tuple[str, ...]:
    """A reason as the lines of a box, with long names shortened."""
    short = re.sub(r"'([^' ]{20,})'", lambda name: f"'…{name[1][-17:]}'", printable(reason))
    for letters in range(36, 0, -2):  # wide letters need shorter lines
        lines = textwrap.wrap(short, letters, max_lines=7, placeholder=" …")
        if all(text_width(line, 9.5) <= _TEXT + 6 for line in lines):
            break
    return tuple(lines)


@lru_cache(1024)
def text_width(text: str, size: float) -> float:
    """An estimate, on the wide side: the font is the reader's."""
    return size * sum(map(_advance, text))


@lru_cache(1024)
def _advance(c: str) -> float:
    if c in "iIjl.,:;'|! ":
        return 0.29
    if c in "frt/()[]-1":
        return 0.42
    if c in "mwMW@…↑↓%" or east_asian_width(c) in "WF":
        return 1.0
    return 0.71 if c.isupper() else 0.6


@lru_cache(1024)
def clipped(text: str, size: float, width: float, head: float = 0.3) -> str:
    """Shorten in the middle, mostly from the front: exporters put what tells layers apart at the end."""
    text = printable(text)
    if len(text) * size <= width:
        return text
    text = text if len(text) < 400 else text[:200] + text[-200:]
    keep, short = len(text), text
    while keep and (needed := text_width(short, size)) > width:
        keep = min(keep - 1, int(keep * width / needed))
        front = int(keep * head)
        short = f"{text[:front]}…{text[len(text) - keep + front :]}"
    return short


@lru_cache(1024)
def label(text: str, x: float, y: float, style: str) -> str:
    return f'<text class="{style}" x="{x:.7g}" y="{y:.8g}">{escape(printable(text), quote=False)}</text>'


@lru_cache(1024)
def rectangle(rect: Rect, radius: float, style: str) -> str:
    x, y, width, height = rect
    return f'<rect class="{style}" x="{x:.7g}" y="{y:.8g}" width="{width:g}" height="{height:.8g}" rx="{radius:g}"/>'


@lru_cache(64)
def badge(kind: str, right: float, top: float) -> tuple[str, float]:
    """A pattern's tag, and its width."""
    width = round(text_width(BADGES[kind], 9.5) + 11)
    body = rectangle(Rect(right - width, top, width, 15), 7.5, f"fv-fill-{kind}")
    return f'<g class="fv-badge">{body}{label(BADGES[kind], right - width / 2, top + 11, "fv-tag")}</g>', width


def _title(text: str) -> str:
    return f"<title>{escape(printable(text), quote=False)}</title>"


def placed(mark: Mark) -> str:
    return f'<g transform="translate({mark.x:.7g} {mark.y:.8g})">{mark.svg}</g>'


class _Card(NamedTuple):
    svg: str
    height: int
    tone: str
    free: float  # the width that is left for the second line


def box(slot: Rect, name: str, content: BoxContent) -> Mark:
    if content.role == "layer":
        card = _card(content, content.kind, slot.height)
        second = _second_line(name, card.free, content)
    elif content.role == "group":
        card = _card(content, f"+ {name}", slot.height)
        second = _second_line(content.hint, card.free, content)
    else:
        card = _card(content, name, slot.height)
        kind = clipped(f"{content.kind} · {content.hint}" if content.hint else content.kind, 10, _TEXT - 10, 1)
        second = label(kind, WIDTH / 2, 30, "fv-name fv-centre")
    style = f"fv-box fv-{content.state}" if content.state else "fv-box"
    svg = f'<g class="{style}">{_title(f"{content.kind} {name}")}{card.svg}{second}</g>'
    text = " ".join((name, content.kind, *(strip[2] for strip in content.strips)))
    return Mark(slot.x, slot.y, WIDTH, card.height, svg, card.tone, text)


@lru_cache(1024)
def _card(content: BoxContent, heading: str, slot_height: float) -> _Card:
    """A box without its second line, which is all that tells most layers of a type apart."""
    strips, room = content.strips, max(content.room, int(slot_height - content.height) // STRIP)
    if len(strips) > room:
        rest = strips[room - 1 :]
        strips = (*strips[: room - 1], (rest[0][0], " + ".join(kind or name for _, kind, name in rest), ""))
    height = content.height + len(strips) * STRIP
    tone = content.family if content.heat is None else f"heat{content.heat}"
    aside = " ".join(filter(None, ("shared" * content.shared, content.value)))
    parts = []
    if height < slot_height:
        parts.append(f'<path class="fv-wire" d="M{WIDTH / 2:g} {height}V{slot_height:g}"/>')
    if content.role == "group":
        parts.append(rectangle(Rect(4, 4, WIDTH, HEIGHT), 7, "fv-stack"))
    port = content.role in ("input", "output")
    style = f"fv-card fv-line-{content.family if content.heat is None else 'other'} fv-soft-{tone}" + " fv-port" * port
    parts.append(rectangle(Rect(0, 0, WIDTH, height), HEIGHT / 2 if port else 7, style))
    if content.role == "opaque":
        stripes = "".join(f"M{x} {HEIGHT - 1}l{HEIGHT - 2} {2 - HEIGHT}" for x in range(4, WIDTH - HEIGHT, 9))
        parts.append(f'<path class="fv-hatch" d="{stripes}"/>')
    if port:
        parts.append(label(clipped(heading, 12.5, _TEXT - 14), WIDTH / 2, 17, "fv-kind fv-centre"))
    else:
        parts += _first_line(heading, content)
        parts += [label(aside, WIDTH - 9, 30.5, "fv-value")] * bool(aside)
    if content.reason:
        parts.append(f'<path class="fv-rule" d="M0 {HEIGHT}H{WIDTH}"/>')
        parts += (label(line, 10, HEIGHT + 14 + LINE * i, "fv-reason") for i, line in enumerate(content.reason))
    for index, strip in enumerate(strips):
        parts.append(_strip(content.height + index * STRIP, *strip, last=index == len(strips) - 1))
    parts.append(rectangle(Rect(0, 0, WIDTH, height), HEIGHT / 2 if port else 7, "fv-ring"))
    if content.shape:
        below = max(height + 12, slot_height + GAP / 2 + 3.5)
        parts.append(label(clipped(content.shape, 9.5, 104, 1), WIDTH / 2 + 7, below, "fv-shape"))
    tone = content.badge if content.badge and content.heat is None else tone
    return _Card("".join(parts), height, tone, _TEXT - text_width(aside, 11))


def _first_line(heading: str, content: BoxContent) -> list[str]:
    parts, free = [], float(_TEXT)
    if content.badge:
        tag, width = badge(content.badge, WIDTH - 6, 5)
        parts.append(tag)
        free -= width
    heading = clipped(heading, 12.6, free, 0.6)
    spare = free - text_width(heading, 12.6) - 6
    if content.hint and content.role == "layer" and not content.badge and spare > 24:
        style = "fv-hint fv-strong" if content.heat else "fv-hint"
        parts.append(label(clipped(content.hint, 9.5, spare, 1), WIDTH - 9, 16, style))
    return [*parts, label(heading, 10, 16.5, "fv-kind")]


def _second_line(text: str, free: float, content: BoxContent) -> str:
    return label(clipped(text, 10, free), 10, 30.5, "fv-name fv-strong" if content.heat else "fv-name")


def _strip(top: float, step: str, kind: str, name: str, last: bool) -> str:
    r = 6.5 * last
    outline = f"M.5 {top}H{WIDTH - 0.5}v{STRIP - 0.5 - r}q0 {r} {-r} {r}H{r + 0.5}q{-r} 0 {-r} {-r}z"
    kind, name = (clipped(f"+ {kind}", 10, _TEXT, 1), name) if kind else (f"+ {clipped(name, 10, _TEXT - 10, 0)}", "")
    spare = _TEXT - text_width(kind, 10) - 6
    named = label(clipped(name, 9.5, spare, 0), WIDTH - 9, top + 10.5, "fv-hint") if name and spare > 24 else ""
    text = label(kind, 10, top + 10.5, f"fv-took fv-fill-{step}")
    return f'<path class="fv-strip fv-soft-{step}" d="{outline}"/>{text}{named}'


def gap(slot: Rect, entry: float, host: str, name: str) -> Mark:
    """The place that a folded layer left, with the edge running through. `name` is given if its host is far away."""
    parts = [f'<path class="fv-wire" d="{_curve(((entry - slot.x, 0), (WIDTH / 2, slot.height)))}"/>']
    if name:
        parts.append(f'<circle class="fv-was" cx="{(WIDTH / 2 + entry - slot.x) / 2:g}" cy="{slot.height / 2}" r="3"/>')
        parts.append(label(clipped(name, 9.5, 86, 0), WIDTH / 2 + 9, slot.height / 2 - 2, "fv-gone"))
        parts.append(label("folded away", WIDTH / 2 + 9, slot.height / 2 + 9, "fv-gone"))
    return Mark(*slot, f'<g class="fv-trace">{"".join(parts)}</g>', links=(host,))


def _curve(points: Sequence[Point]) -> str:
    moves = [f"M{points[0][0]:.7g} {points[0][1]:.8g}"]
    for (x0, y0), (x1, y1) in pairwise(points):
        half = (y0 + y1) / 2
        moves.append(f"V{y1:.8g}" if x0 == x1 else f"C{x0:.7g} {half:.8g} {x1:.7g} {half:.8g} {x1:.7g} {y1:.8g}")
    return "".join(moves)


def edge(ends: tuple[str, str], points: tuple[Point, ...], arrow: bool, kind: str, far: bool) -> Mark:
    """`kind` is that of the pattern which the edge belongs to. A far edge got no lane, and passes behind the boxes."""
    (x0, y0), (x, y) = points[0], points[-1]
    if far:
        side = max(x0, x) + WIDTH / 2 + 16 + min((y - y0) / 80, 120)
        points = ((x0, y0), (side, y0 + 44), (side, y - 44), (x, y - 8), (x, y))
    left, right = min(points)[0], max(points)[0]
    svg = _wire(tuple([(across - left, down - y0) for across, down in points]), arrow, kind, far)
    return Mark(left, y0, right - left, y - y0, svg, links=ends)


@lru_cache(1024)
def _wire(points: tuple[Point, ...], arrow: bool, kind: str, far: bool) -> str:
    x, y = points[-1]
    style = f"fv-wire fv-stroke-{kind}" if kind else "fv-wire fv-far" if far else "fv-wire"
    svg = f'<path class="{style}" d="{_curve((*points[:-1], (x, y - 5 * arrow)))}"/>'
    if arrow:
        svg += f'<path class="fv-head{f" fv-fill-{kind}" * bool(kind)}" d="M{x:.7g} {y - 0.5:.8g}l-3.4-6.5h6.8z"/>'
    return svg


def outline(rect: Rect, kind: str, subject: str, title: str) -> Mark:
    style = f"fv-outline fv-stroke-{kind} fv-wash-{kind}" + " fv-dashed" * (kind == "blocked")
    shape = rectangle(Rect(0, 0, rect.width, rect.height), 11, style)
    return Mark(*rect, f"<g>{_title(title)}{shape}</g>", kind, links=(subject,))


def frame(rect: Rect, title: str) -> Mark:
    """The title ends short of the edge that enters the first column."""
    border = rectangle(Rect(0, 0, rect.width, rect.height), 12, "fv-frame")
    text = label(f"− {clipped(title, 10.2, WIDTH / 2 - 10, 0.2)}", 8, 16, "fv-heading")
    grip = rectangle(Rect(0, 0, rect.width, 24), 10, "fv-grip")
    return Mark(*rect, f"{border}<g>{_title(title)}{grip}{text}</g>")


@cache
def marks_css() -> str:
    """For the viewer and for exported files. One rule a line, so that an export can drop the unused ones."""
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
