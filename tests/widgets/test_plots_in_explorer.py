"""The explorer's plots and rankings: under a real pointer, and in a saved notebook."""

import onnx
import pytest
from playwright.sync_api import expect

import foldviz as fv
from tests.lab import PATIENCE, jupyter
from tests.plots.marks import EXTREME, FACTOR, highest_dot, wide_model

expect.set_options(timeout=PATIENCE * 1000 / 2)


def test_hover_snap_zoom_and_the_ranked_list(tmp_path):
    onnx.save(wide_model(), tmp_path / "wide.onnx")
    with jupyter(tmp_path) as lab:
        notebook = lab.open("import foldviz as fv\nex = fv.explore('wide.onnx', tab='Weights')\nex.position = 1\nex")
        page, field = notebook.page, notebook.page.get_by_role("spinbutton")
        image = page.locator("img[data-picture='The factor of each channel']")
        tip, printed, overlay = (image.locator(f"~ * .fx-{name}") for name in ("tip", "printed", "overlay"))

        def point(x, y, right=0):
            image.scroll_into_view_if_needed()
            box = image.bounding_box()
            page.mouse.move(box["x"] + x * box["width"] + right, box["y"] + y * box["height"])

        def redrawn(act):
            old = image.get_attribute("src")
            act()
            expect(image).not_to_have_attribute("src", old)

        field.fill("3")
        expect(printed).to_contain_text("channel 3 ·")
        notebook.execute("ex.wait()")
        x, y = highest_dot(image.get_attribute("src"))
        point(x, y, right=4)  # over a dozen channels away
        expect(tip).to_have_text(f"channel {EXTREME} factor {FACTOR:g}")
        redrawn(lambda: (page.mouse.down(), page.mouse.up()))
        expect(field).to_have_value(str(EXTREME))
        expect(printed).to_have_text(f"channel {EXTREME} · factor {FACTOR:g}")

        def drag():
            point(0.2, 0.5)
            page.mouse.down()
            point(0.22, 0.5)
            page.mouse.up()

        redrawn(drag)
        point(0.05, 0.6)
        leftmost = int(tip.inner_text().split()[1])
        assert 80 < leftmost < 200
        assert notebook.evaluate("ex.channel") == EXTREME  # a drag selects nothing
        redrawn(image.locator("..").get_by_role("button", name=f"largest: channel {EXTREME}").click)
        assert highest_dot(image.get_attribute("src"))[0] == pytest.approx(0.55, abs=0.05)  # the zoom follows
        overlay.press("ArrowRight")
        expect(field).to_have_value(str(EXTREME + 1))

        page.get_by_role("button", name="Show all channels").click()
        page.get_by_role("button", name="Sort by value").click()
        expect(page.get_by_role("button", name="Sort by channel")).to_be_visible()
        notebook.execute("ex.wait()")
        expect(page.locator(".fx-stale")).to_have_count(0)
        point(0.05, 0.25)
        expect(tip).to_contain_text(f"channel {EXTREME}")

        worst = notebook.evaluate("int(ex.comparison.layers[0].channels.error.argmax())")
        for ranking, channel, tab in ((0, worst, "Activations"), (1, EXTREME, "Weights")):
            page.get_by_role("tab", name="Channels").click()
            page.locator(".fx-ranking").nth(ranking).get_by_role("button").first.click()
            expect(page.get_by_role("tab", selected=True).filter(has_text=tab)).to_be_visible()
            expect(page.locator(".fx-printed").first).to_contain_text(f"channel {channel} ·")
        assert not notebook.errors
        notebook.close()


@pytest.fixture
def explorer():
    explorer = fv.explore(fv.examples.toy(["conv 4 1x1", "bn", "relu", "bn", "conv 6 1x1", "relu", "conv 2 1x1"]))
    yield explorer
    explorer.close()


@pytest.mark.parametrize("change", [("layer", "conv2"), ("position", 0)])
@pytest.mark.parametrize("tab", ["Save", "Weights"])
def test_a_snapshot_never_holds_the_plots_of_another_layer_or_step(explorer, tab, change):
    explorer.position, explorer.tab = 1, "Weights"
    explorer.wait()
    old = explorer.snapshot().plots
    explorer.tab = tab
    assert old and explorer.snapshot().plots == old
    explorer.set_trait(*change)
    assert set(explorer.snapshot().plots.values()).isdisjoint(old.values())


def test_the_layer_table_sorts_and_a_forward_fold_links_to_its_input_channel(explorer):
    explorer.stepper.finish()
    explorer.tab = "Layers"
    explorer.act("option", name="order", value="error")
    explorer.wait()
    table = explorer._frame["panel"].partition("<tbody>")[2]
    errors = [row.error for row in sorted(explorer.comparison.layers, key=lambda row: table.index(f">{row.name}<"))]
    assert errors == sorted(errors, reverse=True) != [row.error for row in explorer.comparison.layers]

    explorer.act("select_input", layer="conv2", channel=2)
    explorer.wait()
    assert '"selected":2' in explorer._pictures["The factor of each input channel"]["readout"]


def test_the_explorer_saves_its_steps_and_its_rankings(explorer, tmp_path):
    explorer.position = 1
    assert explorer.stepper.save_html(tmp_path / "steps.html").exists()
    for what, table in (("channels", explorer.comparison.channels), ("factors", explorer.comparison.channels.changed)):
        explorer.act("save", what=what, path=str(tmp_path / what))
        explorer.wait()
        assert (tmp_path / what).read_text().splitlines() == table.to_csv().splitlines() != []
