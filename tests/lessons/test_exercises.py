import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import foldviz as fv
from foldviz.lessons import exercise
from foldviz.lessons.checks import frameworks, hunt, not_allowed, tour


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
        (3, "unchecked", "the form that was asked for"),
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


def test_a_bug_in_the_check_is_not_the_students_mistake():
    feedback = exercise()(lambda answer: {}["expected"])(1)
    assert (feedback.status, bool(feedback)) == ("unchecked", False)
    assert re.search(r"check itself failed \(test_exercises.py, line \d+: KeyError", repr(feedback))


def test_the_manuals_exercise_works_in_a_file_of_its_own(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "teaching.md").read_text("utf-8")
    (code,) = (block for block in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if "@exercise" in block)
    (path := tmp_path / "checks.py").write_text(code, "utf-8")
    check = runpy.run_path(str(path))["batchnorms_left"]
    assert [check(answer).status for answer in (..., 0, 1)] == ["blank", "wrong", "right"]


@pytest.mark.parametrize("answer", [None, "seven", {"a": 1}, [[1], [2, 3]], ["x", "y"], np.zeros((2, 2)), np.nan])
def test_an_answer_of_another_type_gets_a_hint(answer):
    of_values = tour.largest_factor, tour.partly_folded, not_allowed.wrong_channels, hunt.faulty_layer, hunt.cause
    of_functions = tour.parameters_saved, frameworks.caffe, frameworks.darknet, hunt.fitted_epsilon
    feedback = [check(answer) for check in of_values] + [check(lambda *_: answer) for check in of_functions]
    assert {each.status for each in feedback} == {"wrong"}


def test_each_layer_of_the_hunt_gets_a_true_hint():
    names = [node.name for node in fv.examples.tiny().nodes]
    first = names.index("block2.a.conv")
    hints = [repr(hunt.faulty_layer(name)) for name in names]
    assert all("Look later" in hint for hint in hints[:first])
    assert all("Right" in hint for hint in hints[first : first + 2])
    assert all("Look earlier" in hint for hint in hints[first + 2 :])
