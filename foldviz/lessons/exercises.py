"""Checking a student's answer. A blank is `...`, and no answer makes a check raise."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import wraps
from html import escape
from os import PathLike
from pathlib import Path
from traceback import extract_tb
from typing import Any, Literal

import numpy as np
import onnx

from foldviz.api.network import Network, load
from foldviz.errors import FoldvizError
from foldviz.graph import Array
from foldviz.text import shape_text

Judge = Callable[[Any], str | None]
_LOOKS = {
    "right": ("✓ Right.", "var(--jp-success-color1,#0b8262)"),
    "wrong": ("✗ Not yet.", "var(--jp-warn-color0,#b85c00)"),
    "blank": ("○ Not answered yet.", "#8b96a8"),
    "unchecked": ("? Not marked.", "#8b96a8"),
}


@dataclass(frozen=True, repr=False)
class Feedback:
    """It is true if the answer is right."""

    status: Literal["right", "wrong", "blank", "unchecked"]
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
                return Feedback("unchecked", _failure(error))
            return Feedback("right", lesson) if hint is None else Feedback("wrong", hint)

        return check

    return decorate


def _failure(error: Exception) -> str:
    """The student's own code raised nothing, so the fault is not put down to the student."""
    frame = extract_tb(error.__traceback__, limit=2)[-1]  # the first is that of `check`
    where = f"{Path(frame.filename).name}, line {frame.lineno}"
    return (
        f"The check itself failed ({where}: {type(error).__name__}: {error}). "
        "If your answer has the form that was asked for, show this to whoever set the exercise."
    )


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


# Each of these takes an answer of one type in any natural form, and answers any other with a hint.


def whole_number(answer: Any) -> int:
    value = _numbers(answer)
    if value is None or value.size != 1 or value.dtype == bool or not float(value.item()).is_integer():
        raise _Stop("wrong", f"The answer is a whole number, not {answer!r:.60}.")
    return int(value.item())


def channel_numbers(answer: Any, channels: int) -> set[int]:
    """From a list, a set or a range, from what `np.where` or `np.argwhere` gives, or from a mask."""
    values = _numbers(list(answer)) if np.iterable(answer) and not isinstance(answer, str) else None
    if values is None:
        raise _Stop("wrong", "The answer is a list of channel numbers, such as [0, 1].")
    is_mask = values.dtype == bool and values.size == channels
    return set(map(whole_number, (np.flatnonzero(values) if is_mask else values.ravel()).tolist()))


def network(answer: Any) -> Network:
    """A network, an ONNX model, or a file's path."""
    if not isinstance(answer, Network | onnx.ModelProto | str | PathLike):
        raise _Stop("wrong", f"The answer is a network, not a {type(answer).__name__}.")
    try:
        return load(answer)
    except FoldvizError as error:
        raise _Stop("wrong", f"The answer is a network, or the path of one. {error}") from error


def layer_name(answer: Any, of: Network) -> str:
    """A name, or a node or a table's row that has one."""
    name = getattr(answer, "name", answer)
    if not isinstance(name, str) or name.strip() not in of.by_name:
        raise _Stop("wrong", f"The answer is the name of a layer in quotes, such as {of.nodes[0].name!r}.")
    return name.strip()


def arrays(answer: Any, **shapes: tuple[int, ...]) -> list[Array]:
    """One array for each of these names, in this order. They may come stacked, and a vector may have axes of size 1."""
    parts = [answer] if len(shapes) == 1 else answer
    stacked = isinstance(parts, np.ndarray) and parts.ndim > 1
    if not (stacked or isinstance(parts, tuple | list)) or len(parts) != len(shapes):
        raise _Stop("wrong", f"Return {len(shapes)} arrays: {', '.join(shapes)}.")
    return [_array(part, name, shape) for part, (name, shape) in zip(parts, shapes.items(), strict=True)]


def _array(given: Any, name: str, shape: tuple[int, ...]) -> Array:
    if (values := _numbers(given)) is None:
        raise _Stop("wrong", f"Your {name} is no array of numbers.")
    if len(shape) == 1 and values.squeeze().shape in (shape, ()):  # one number stands for all the channels
        values = np.broadcast_to(values.squeeze(), shape)
    if values.shape != shape:
        raise _Stop("wrong", f"Your {name} has the shape {shape_text(values.shape)}, not {shape_text(shape)}.")
    return values.astype(np.float64)


def _numbers(given: Any) -> Array | None:
    try:
        values = np.asarray(given)
    except ValueError:  # its rows differ in length
        return None
    return values if values.dtype.kind in "biuf" else None


def in_any_form(function: Callable[..., Any], *forms: tuple[Any, ...]) -> Any:
    """The function's result for the first of these tuples of arguments that it can take."""
    for arguments in forms[:-1]:
        with suppress(_Stop):
            return function(*arguments)
    return function(*forms[-1])


def close(these: Any, those: Any) -> bool:
    """Equal but for float32 rounding."""
    return bool(np.allclose(these, those, rtol=1e-4, atol=1e-6 * np.nanmax(np.abs(those)), equal_nan=True))
