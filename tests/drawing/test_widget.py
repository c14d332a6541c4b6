import gc
import json
import weakref
import zlib

import msgspec
import nbformat
import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect

import foldviz as fv
from foldviz.drawing.viewer import widget
from foldviz.drawing.viewer.widget import GraphView
from tests.drawing.pictures import residual, second_reader, texts
from tests.lab import jupyter


def browser_says(view, action, value=""):
    view._handle_custom_msg({"action": action, "value": value}, [])


def received(view):
    """The marks and the summary, put together as the browser does."""
    base, change = (json.loads(zlib.decompress(data)) for data in (view._base, view._change))
    return {key: mark for key, mark in (base | change["marks"]).items() if mark}, change["summary"]


@pytest.mark.parametrize("most_changes", [3, 2000])
def test_the_browser_gets_each_state(monkeypatch, most_changes):
    monkeypatch.setattr(widget, "_MAX_CHANGES", most_changes)
    view = GraphView(residual())
    for message, position in [
        (("fold", "b1.relu"), 2),  # with the fold that it builds on
        (("fold", "b1.relu"), 2),  # a double click
        (("move", "back"), 1),
        (("move", "end"), 6),
        (("move", "next"), 6),
        (("gaps",), 6),
        (("move", "start"), 0),
        (("move", "back"), 0),
    ]:
        browser_says(view, *message)
        marks, summary = received(view)
        assert summary["steps"] == [position, 6]
        assert marks == json.loads(msgspec.json.encode(view.draw().picture.marks))


def test_the_view_follows_a_step_and_its_undoing():
    stepper, clicked = fv.Stepper(residual()), []
    view = GraphView(stepper, on_fold=clicked.append)
    browser_says(view, "fold", "b2.bn")
    assert ([step.layers for step in clicked], stepper.position) == ([("b2.conv", "b2.bn")], 0)
    for move in (lambda: stepper.apply(clicked[0]), stepper.undo):
        move()
        view.refresh()
        assert received(view)[1]["follow"] == "b2.conv"


def test_the_selection_goes_both_ways_and_survives_a_fold():
    view = GraphView(residual(), selected="b1.bn")
    assert view._details["name"] == "b1.bn"
    browser_says(view, "move", "end")
    assert (view.selected, view._picked) == ("b1.bn", "b1.conv")
    browser_says(view, "move", "start")
    assert view._picked == "b1.bn"
    view.set_state({"_picked": "b2.add"})
    assert view.selected == "b2.add"
    view.set_state({"_picked": "\ninput image"})
    assert (view.selected, view._details["name"]) == ("", "image")
    with pytest.raises(fv.FoldvizError, match=r"Did you mean 'b1\.conv'"):
        view.selected = "b1.cnov"


def test_selecting_inside_a_collapsed_group_selects_its_box():
    view = GraphView(residual(grouped=True))
    browser_says(view, "groups")
    view.selected = "b1.bn"
    assert view._picked == "\ngroup b1"
    browser_says(view, "toggle", "\ngroup b1")
    assert (view.selected, view._picked) == ("b1.bn", "b1.bn")
    browser_says(view, "toggle", "\ngroup b1")
    view.selected = ""
    assert (view._picked, view._details) == ("", {})


def test_errors_surface_on_both_sides():
    def refuse(step):
        raise fv.FoldvizError("Not now.")

    view = GraphView(residual(), on_fold=refuse)
    browser_says(view, "fold", "b0.bn")
    assert received(view)[1]["problem"] == "Not now."
    with pytest.warns(RuntimeWarning, match="TypeError: x"):
        browser_says(view, "error", "TypeError: x")
    assert view.error == "TypeError: x"


def test_colours_come_and_go():
    view = GraphView(second_reader(), patterns=False)
    plain = received(view)[0]
    view.colour_by({"bn1": 0.5}, "own error")
    assert received(view)[1]["heat"]["title"] == "own error"
    assert "0.5" in texts(view.svg())
    view.colour_by(None)
    assert received(view)[0] == plain


def test_the_snapshot_is_small_however_deep_the_network():
    data = GraphView(residual(200)).snapshot().bundle("id")
    assert "b0.conv" in texts(data["image/svg+xml"])
    assert len(json.dumps(data)) < 50_000


def test_a_closed_view_lets_go_of_its_network():
    view = GraphView(residual())
    alive = weakref.ref(view.network)
    view.close()
    del view
    gc.collect()
    assert alive() is None


def test_in_jupyterlab_and_without_a_kernel(tmp_path):
    residual(8).save(tmp_path / "model.onnx")
    cell = "from foldviz.drawing.viewer.widget import show\nview = show(fv.load('model.onnx'))\nview"
    with jupyter(tmp_path) as lab:
        notebook = lab.open("import foldviz as fv, ipywidgets", cell, name="saved.ipynb")
        page = notebook.page
        page.locator('[data-key="bb0.bn"] .fv-badge').click()
        page.wait_for_selector("text=step 1 of 16")
        assert notebook.evaluate("view.network.batchnorms") == 7
        page.keyboard.press(",")
        page.wait_for_selector("text=step 0 of 16")
        page.locator('[data-key="bb0.conv"] .fv-kind').click()
        assert notebook.evaluate("view.selected") == "b0.conv"
        notebook.execute("view.selected = 'b7.relu'")
        page.wait_for_selector('.fv-selected[data-key="bb7.relu"]')
        notebook.set_theme("dark")
        assert notebook.evaluate("(view.shown_theme, view.error)") == ("dark", "")
        page.wait_for_selector("[data-snapshot]", state="attached")
        expect(page.locator("[data-snapshot]")).to_be_hidden()
        with page.expect_console_message(lambda message: message.type == "error"):
            notebook.execute("view._change = b'damaged'")
        assert "Error" in notebook.evaluate("view.error")

        widgets = "len(ipywidgets.widgets.widget._instances)"
        before = notebook.evaluate(widgets)
        notebook.run_all()
        page.wait_for_selector(".fv-box")
        assert notebook.evaluate(widgets) == before
        page.wait_for_selector("[data-snapshot]", state="attached")
        notebook.save()
        assert notebook.errors == []
        notebook.close()

        page = lab.open(name="saved.ipynb", run=False).page
        page.wait_for_selector("[data-snapshot] img")
        expect(page.get_by_text("model not found")).to_be_hidden()
    exported, _ = HTMLExporter().from_notebook_node(nbformat.read(tmp_path / "saved.ipynb", 4))
    assert exported.count('alt="The graph"') == 1
