"""Helpers that format names, numbers and lists for messages."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from html import escape


def printable(text: str) -> str:
    """Spell out control characters, so that a layer's name cannot steer a terminal or break a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def html_text(text: str) -> str:
    # MathJax pairs dollar signs and brackets only within one run of text.
    return escape(text).replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")


def data_url(content: bytes, media_type: str = "image/png") -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"


def capitalised(sentence: str) -> str:
    return sentence[:1].upper() + sentence[1:]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def number_text(value: float) -> str:
    """Four digits, and a real minus sign."""
    return f"{value + 0.0:.4g}".replace("e-0", "e-").replace("inf", "∞").replace("nan", "NaN").replace("-", "−")


def percent(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.995 else f"{share:.0%}"


def listed(names: Iterable[str], most: int = 4) -> str:
    """`a, b and c`, or `a, b, c and 7 more`."""
    items = list(names)
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence to append to an error about a mistyped name, or nothing."""
    close = get_close_matches(str(name), list(known), n=3)
    return f" Did you mean {' or '.join(map(repr, close))}?" if close else ""


def shape_text(shape: Sequence[int | str | None] | None) -> str:
    if shape is None:
        return "?"
    return "×".join("?" if size is None else str(size) for size in shape) or "scalar"
