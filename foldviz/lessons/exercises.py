"""Checking a student's answer. A blank is `...`, and no answer makes a check raise."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from html import escape
from numbers import Real
from typing import Any, Literal

import numpy as np

from foldviz.api.network import Network
from foldviz.graph import Array
from foldviz.text import shape_text

Judge = Callable[[Any], str | None]
_LOOKS = {
    "right": ("✓ Right.", "var(--jp-success-color1,#0b8262)"),
    "wrong": ("✗ Not yet.", "var(--jp-warn-color0,#b85c00)"),
    "blank": ("○ Not answered yet.", "#8b96a8"),
}


@dataclass(frozen=True, repr=False)
class Feedback:
    """It is true if the answer is right."""

    status: Literal["right", "wrong", "blank"]
    text: str

    def __bool__(self) -> bool:
        return self.status == "right"

    def __repr__(self) -> str:
        return f"{_LOOKS[self.status][0]} {self.text}".strip()

    def _repr_html_(self) -> str:
        heading, colour = _LOOKS[self.status]
        style = f"border-left:4px solid {colour};background:#8881;padding:.5em .8em;max-width:60em"
        return f'<div style="{style}"><b>{heading}</b> {escape(self.text)}</div>'


class _Stop(Exception):
    """Ends a check early, with this feedback."""

    def __init__(self, status: Literal["wrong", "blank"], text: str) -> None:
        self.feedback = Feedback(status, text)


def exercise(lesson: str = "") -> Callable[[Judge], Callable[[Any], Feedback]]:
    """Make a check of a function that returns a hint for a wrong answer, and None for a right one.

    `lesson` is shown once the answer is right. An answer that is a function is blank while it returns `...`.
    """

    def decorate(judge: Judge) -> Callable[[Any], Feedback]:
        @wraps(judge)
        def check(answer: Any) -> Feedback:
            try:
                with np.errstate(all="ignore"):
                    hint = judge(_guarded(answer) if callable(answer) else _filled(answer))
            except _Stop as stop:
                return stop.feedback
            except Exception as error:
                return Feedback("wrong", f"That answer could not be checked ({type(error).__name__}: {error}).")
            return Feedback("right", lesson) if hint is None else Feedback("wrong", hint)

        return check

    return decorate


def _filled(answer: Any) -> Any:
    if answer is ... or (isinstance(answer, tuple | list) and any(part is ... for part in answer)):
        raise _Stop("blank", "Replace the ... in this cell, and run it again.")
    return answer


def _guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        # A function that works in place must not change what it is checked against.
        copies = [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]
        try:
            result = function(*copies)
        except Exception as error:
            raise _Stop("wrong", f"Your function raised {type(error).__name__}: {error}") from error
        if result is None:
            raise _Stop("wrong", "Your function returned nothing. It needs a return statement.")
        return _filled(result)

    return call


# Each of these takes an answer of one type, and answers any other with a hint.


def whole_number(answer: Any) -> int:
    if isinstance(answer, bool) or not (isinstance(answer, Real) and float(answer).is_integer()):
        raise _Stop("wrong", f"The answer is a whole number, not {answer!r:.60}.")
    return round(float(answer))


def network(answer: Any) -> Network:
    if not isinstance(answer, Network):
        raise _Stop("wrong", f"The answer is a network, not a {type(answer).__name__}.")
    return answer


def layer_name(answer: Any, of: Network) -> str:
    if not isinstance(answer, str) or answer.strip() not in of.by_name:
        raise _Stop("wrong", f"The answer is the name of a layer in quotes, such as {of.nodes[0].name!r}.")
    return answer.strip()


def arrays(answer: Any, **shapes: tuple[int, ...]) -> list[Array]:
    """One array for each of these names, in this order."""
    parts = [answer] if len(shapes) == 1 else answer
    if not isinstance(parts, tuple | list) or len(parts) != len(shapes):
        raise _Stop("wrong", f"Return {len(shapes)} arrays: {', '.join(shapes)}.")
    for part, (name, shape) in zip(parts, shapes.items(), strict=True):
        if np.shape(part) != shape:
            raise _Stop("wrong", f"Your {name} has the shape {shape_text(np.shape(part))}, not {shape_text(shape)}.")
    return [np.asarray(part, np.float64) for part in parts]


def close(these: Any, those: Any) -> bool:
    """Equal but for float32 rounding."""
    return bool(np.allclose(these, those, rtol=1e-4, atol=1e-6 * np.abs(those).max()))
