"""The explorer in a real Jupyter."""

from importlib.util import find_spec

import nbformat
import onnx
import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect

import foldviz as fv
from tests.lab import PATIENCE, jupyter, unavailable
from tests.networks import error_between, run_ort

CELL = "import foldviz as fv\nex = fv.explore(fv.examples.tiny())\nex"
expect.set_options(timeout=PATIENCE * 1000 / 2)


@pytest.fixture
def lab(tmp_path):
    with jupyter(tmp_path) as lab:
        yield lab


def fold_by_click_and_back(page):
    head = page.locator(".fx-head")
    page.locator('[data-key="bstem.bn"] .fv-badge').click()
    expect(head).to_contain_text("BatchNorms 10 → 9")
    expect(page.locator(".fx-status")).to_contain_text("the difference is rounding")
    page.get_by_role("button", name="Back", exact=True).click()
    expect(page.locator(".fx-count")).to_contain_text("step 0 of")
    expect(head).not_to_contain_text("→")
    expect(page.locator('[data-key="bstem.bn"] .fv-badge')).to_be_visible()


def test_from_the_graph_to_a_saved_file_and_a_saved_notebook(lab):
    notebook = lab.open(CELL)
    page = notebook.page
    fold_by_click_and_back(page)
    expect(page.locator("[data-snapshot]")).to_be_hidden()

    page.evaluate("() => { for (let i = 0; i < 7; i++) document.querySelector('[data-action=next]').click() }")
    expect(page.locator(".fx-count")).to_contain_text("step 7 of")
    page.get_by_role("button", name="Fold all").click()
    page.get_by_role("tab", name="Weights").click()
    plot = page.locator("img[data-picture='Weights per channel']:not(.fx-stale)")
    expect(page.locator(".fx-panel h3").first).to_have_text("block2.a.conv")
    first = plot.get_attribute("src")
    page.locator('[data-key="bblock2.b.conv"] .fv-kind').click()
    expect(page.locator(".fx-panel h3").first).to_have_text("block2.b.conv")
    expect(plot).not_to_have_attribute("src", first)
    page.get_by_role("spinbutton").fill("5")
    expect(page.get_by_role("slider", name="Channel slider")).to_have_value("5")
    assert notebook.evaluate("(ex.layer, ex.channel)") == ("block2.b.conv", 5)
    notebook.execute("ex.layer = 'final.bn'")
    expect(page.locator(".fx-panel h3").first).to_have_text("final.conv")
    notebook.execute("ex.wait()")

    page.get_by_role("tab", name="Save").click()
    page.get_by_label("network file").fill("my net.onnx")
    page.keyboard.press("Enter")
    expect(page.locator(".fx-notice")).to_contain_text("Saved")
    saved, feeds = lab.folder / "my net.onnx", {"image": fv.examples.samples()[0][:8]}
    assert "BatchNormalization" not in {node.op_type for node in onnx.load(saved).graph.node}
    assert error_between(run_ort(saved, feeds), run_ort(fv.examples.files()[0], feeds)) < 1e-5
    assert not notebook.errors

    expect(page.locator("[data-snapshot]")).to_contain_text("after step 18 of 18, at 'final.bn'")
    notebook.save()
    notebook.close()
    reopened = lab.open(name=notebook.path.name, run=False)  # a new kernel knows nothing of the old widget
    expect(reopened.page.get_by_alt_text("The graph")).to_be_visible()
    expect(reopened.page.get_by_alt_text("Weights per channel")).to_be_visible()
    expect(reopened.page.get_by_text("model not found")).to_be_hidden()
    reopened.close()
    exported = lab.browser.new_page(java_script_enabled=False, offline=True)
    exported.set_content(HTMLExporter().from_notebook_node(nbformat.read(notebook.path, 4))[0])
    expect(exported.get_by_alt_text("The graph")).to_be_visible()
    expect(exported.get_by_alt_text("Weights per channel")).to_be_visible()
    exported.close()


def test_double_clicks_typing_and_a_restart(lab):
    slow = "import time\nfrom foldviz.progress import track\nfor _ in track(range(13), 'Counting', 13): time.sleep(0.1)"
    notebook = lab.open(CELL, slow)
    page, count = notebook.page, notebook.page.locator(".fx-count")
    page.locator('[data-key="bstem.bn"] .fv-badge').dblclick(delay=100)
    notebook.execute("ex.layer = 'final.bn'")
    page.get_by_role("button", name="Fold", exact=True).dblclick(delay=100)
    expect(count).to_contain_text("step 2 of")
    page.locator(".fv-stage").press(",")
    expect(count).to_contain_text("step 1 of")
    page.get_by_role("button", name="Undo").click()
    expect(count).to_contain_text("step 2 of")

    notebook.execute("ex.layer = 'stem.bn'")
    expect(page.locator(".fx-picker")).to_contain_text("of 24")
    page.get_by_role("spinbutton").fill("")
    page.keyboard.type("100")
    expect(page.get_by_role("slider", name="Channel slider")).to_have_value("23")
    expect(page.get_by_role("spinbutton")).to_have_value("23")

    page.get_by_role("tab", name="Weights").click()
    page.locator(".fx-panel").get_by_alt_text("Weights per channel").wait_for()
    page.wait_for_function("(panel => (panel.scrollTop = 1e4) && panel.scrollTop)(document.querySelector('.fx-panel'))")
    page.get_by_role("tab", name="Save").click()
    (lab.folder / "mine.onnx").write_text("mine")
    page.get_by_label("network file").wait_for()
    assert page.locator(".fx-panel").evaluate("panel => panel.scrollTop") == 0
    page.get_by_label("network file").fill("mine.onnx")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Overwrite")).to_be_visible()
    page.get_by_label("network file").fill("other.onnx")
    expect(page.get_by_role("button", name="Overwrite")).to_be_hidden()

    assert not notebook.errors
    page.evaluate("async () => { await jupyterapp.shell.currentWidget.sessionContext.restartKernel(); }")
    expect(page.get_by_alt_text("The graph")).to_be_visible()
    expect(page.locator(".fx-explorer")).to_be_hidden()
    notebook.save()
    assert [output.data for output in nbformat.read(notebook.path, 4).cells[1].outputs] == [{}]
    # A kernel that is shutting down may send half a message, of which JupyterLab itself complains.
    assert not [error for error in notebook.errors if not error.startswith("Kernel message validation error")]
    notebook.close()


def test_running_a_cell_again_leaves_nothing_behind(lab):
    notebook = lab.open("import foldviz as fv, gc, ipywidgets\nfv.explore(fv.examples.toy(['conv 4 1x1', 'bn']))")
    count = "sum(isinstance(each, fv.Network) for each in gc.get_objects())"
    census = f"(gc.collect() * 0, len(ipywidgets.widgets.widget._instances), {count})"
    before = notebook.evaluate(census)
    for _ in range(4):
        notebook.run_all()
    expect(notebook.page.locator(".fx-explorer .fv-badge")).to_have_count(1)
    assert notebook.evaluate(census) == before
    notebook.close()


def test_notebook_7(tmp_path):
    if not find_spec("notebook"):
        unavailable("Notebook 7 is not installed")
    with jupyter(tmp_path, app="notebook") as lab:
        notebook = lab.open(CELL)
        fold_by_click_and_back(notebook.page)
        expect(notebook.page.locator("img[data-picture][src]")).to_be_visible()
