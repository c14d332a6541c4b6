import numpy as np
import pytest

from foldviz.lessons import exercise


@exercise("Well <done>.")
def doubles(function):
    values = np.arange(3.0)
    return None if np.array_equal(function(values), 2 * values) else "Try <again>."


def in_place(values):
    values *= 2
    return values


@pytest.mark.parametrize(
    ("answer", "status", "words"),
    [
        (lambda x: x + x, "right", "Well"),
        (in_place, "right", "Well"),
        (lambda x: x, "wrong", "Try"),
        (lambda x: None, "wrong", "return statement"),
        (lambda x: x.missing, "wrong", "raised AttributeError"),
        (lambda: 1, "wrong", "raised TypeError"),
        (3, "wrong", "could not be checked"),
        (..., "blank", "Replace"),
        (lambda x: ..., "blank", "Replace"),
        (lambda x: (x, ...), "blank", "Replace"),
    ],
)
def test_any_answer_gets_feedback(answer, status, words):
    feedback = doubles(answer)
    assert (feedback.status, bool(feedback)) == (status, status == "right")
    assert words in repr(feedback)


def test_feedback_is_shown_as_text():
    assert "Try &lt;again&gt;." in doubles(lambda x: x)._repr_html_()
