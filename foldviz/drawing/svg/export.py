"""A picture as one SVG file, with its title, notes and legend."""

import re
import textwrap

from foldviz.drawing.heat import LEVELS, SCALE_LABELS, Heat
from foldviz.drawing.layout.placement import Rect
from foldviz.drawing.palette import palette
from foldviz.drawing.svg import marks
from foldviz.drawing.svg.marks import marks_css
from foldviz.drawing.svg.picture import Picture
from foldviz.text import counted, printable

_PAD, _NARROWEST = 20, 560
CROPPED_SIZE = (820, 640)  # the largest width and height of a cropped export


def export_svg(picture: Picture, theme: str, cropped: bool = False) -> str:
    """All of the graph; or, if `cropped`, the part around the latest step."""
    whole = picture.bounds.grown(_PAD)
    window = _window(picture, whole) if cropped else whole
    width = max(window.width, _NARROWEST)
    window = Rect(window.middle - width / 2, window.y, width, window.height)
    inside = [
        (key, mark)
        for key, mark in picture.marks.items()
        if mark.y < window.bottom and mark.y + mark.height + _PAD > window.y
        if mark.x < window.x + width and mark.x + mark.width > window.x
    ]
    # Larger outlines and frames lie below smaller ones.
    inside.sort(key=lambda item: ("gpeb".index(item[0][0]), -item[1].height * (item[0][0] in "gp")))
    drawn = sum(key[0] == "b" and bool(mark.text) for key, mark in inside)
    total = len(picture.boxes.shown)
    header, top = _header(picture, width, f" · {drawn:,} of {total:,} boxes shown" if drawn < total else "")
    height = top + window.height
    markup = "".join(marks.placed(mark) for _, mark in inside)
    body = f'<g transform="translate({-window.x:g} {top - window.y:.8g})">{markup}</g>'
    content = (
        marks.rectangle(Rect(0, 0, width, height), 0, "fv-canvas")
        + body
        + marks.rectangle(Rect(0, 0, width, top), 0, "fv-banner")
        + header
    )
    # Variables are resolved and unused rules dropped: few programs other than browsers know variables.
    colours = palette(theme).variables()
    used = {name for names in set(re.findall(r'class="([^"]*)"', content)) for name in names.split()}
    rules = (rule for rule in marks_css().splitlines() if used.issuperset(re.findall(r"\.(fv-[\w-]+)", rule)))
    style = re.sub(r"var\(([\w-]+)\)", lambda variable: colours[variable[1]], "".join(rules))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
        f'viewBox="0 0 {width:.0f} {height:.0f}" font-family="{colours["--fv-font"]}">'
        f"<style>{style}</style>{content}</svg>"
    )


def _window(picture: Picture, whole: Rect) -> Rect:
    height, y = min(whole.height, CROPPED_SIZE[1]), whole.y
    if latest := picture.marks.get(f"b{picture.latest}"):
        y = min(max(latest.y - height / 3, y), whole.bottom - height)
    near = [mark for mark in picture.marks.values() if y <= mark.y < y + height]
    across = Rect.around(near or [whole]).grown(_PAD)
    if across.width <= CROPPED_SIZE[0]:
        return Rect(across.x, y, across.width, height)
    centre = latest or min(near, key=lambda mark: mark.y, default=whole)
    return Rect(centre.x + (centre.width - CROPPED_SIZE[0]) / 2, y, CROPPED_SIZE[0], height)


def _header(picture: Picture, width: float, extent: str) -> tuple[str, float]:
    network, free = picture.network, width - 2 * _PAD
    counts = f"{counted(len(network.nodes), 'node')} · {counted(network.batchnorms, 'BatchNorm')}{extent}"
    parts = [marks.label(marks.clipped(network.name, 15, free), _PAD, 26, "fv-title")]
    parts.append(marks.label(counts, _PAD, 43, "fv-caption"))
    y = 43.0
    warnings = [(f"Inexact: {text}", "fv-caption fv-alarm") for text in network.inexact]
    for note, style in (*warnings, *((note, "fv-caption") for note in picture.notes)):
        for line in textwrap.wrap(printable(note), int(free / 6.2), max_lines=3):
            y += 15
            parts.append(marks.label(line, _PAD, y, style))
    entries = [_pattern_entry(kind, f"{meaning} ({count:,})") for kind, _, meaning, count in picture.legend]
    x = width
    for entry, size in (*entries, *([_heat_entry(picture.heat)] if picture.heat else [])):
        if x + size > width - _PAD:
            x, y = _PAD, y + 22
        parts.append(f'<g transform="translate({x:g} {y - 11:g})">{entry}</g>')
        x += size + 14
    return "".join(parts), y + 16


def _pattern_entry(kind: str, words: str) -> tuple[str, float]:
    _, size = marks.badge(kind, 0, 0)
    entry = marks.badge(kind, size, 0)[0] + marks.label(words, size + 6, 11, "fv-caption")
    return entry, size + 6 + marks.text_width(words, 11)


def _heat_entry(heat: Heat) -> tuple[str, float]:
    words = f"{heat.title}: {SCALE_LABELS[0]}"
    start = marks.text_width(words, 11) + 6
    scale = "".join(marks.rectangle(Rect(start + 14 * i, 2, 14, 11), 0, f"fv-soft-heat{i}") for i in range(LEVELS))
    end = marks.label(SCALE_LABELS[1], start + 14 * LEVELS + 6, 11, "fv-caption")
    return marks.label(words, 0, 11, "fv-caption") + scale + end, start + 14 * LEVELS + 40
