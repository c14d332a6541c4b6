"""The viewer in a plain page, in a real browser."""

import pytest
from playwright.sync_api import expect

from foldviz.drawing import draw
from tests.drawing.pictures import AWKWARD, residual, second_reader
from tests.lab import chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, tmp_path):
    """Opens fragments from a file, and checks at the end that they asked for nothing and raised nothing."""
    page, trouble = browser.new_page(viewport={"width": 1000, "height": 1100}), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))

    def visit(*fragments):
        (tmp_path / "page.html").write_text(f'<!doctype html><meta charset="utf-8">{"".join(fragments)}', "utf-8")
        page.goto((tmp_path / "page.html").as_uri())
        page.wait_for_selector(".fv-box")
        return page

    yield visit
    page.close()
    assert trouble == []


def box(page, name):
    return page.locator(f'[data-key="b{name}"] .fv-card')


def test_a_deep_graph_opens_readable_and_holds_only_what_is_in_sight(visit):
    page = visit(draw(residual(400)).html())
    assert box(page, "b0.conv").bounding_box()["width"] > 180
    assert page.locator(".fv-box").count() < 20
    page.get_by_placeholder("Find a layer").fill("B333.relu")
    expect(box(page, "b333.relu")).to_be_in_viewport()
    page.get_by_title("Fit all").click()
    expect(page.locator(".fv-stage canvas")).to_be_visible()
    page.get_by_title("Fit all").click()
    expect(box(page, "b0.conv")).to_be_visible()
    page.locator(".fv-minimap").click(position={"x": 20, "y": page.locator(".fv-minimap").bounding_box()["height"] / 2})
    expect(
        page.locator(".fv-name", has_text="b199.").or_(page.locator(".fv-name", has_text="b200.")).first
    ).to_be_visible()


def test_the_pointer_pans_and_zooms(visit):
    page = visit(draw(residual(9)).html())
    start = box(page, "b0.add").bounding_box()
    page.mouse.move(100, 300)
    page.mouse.down()
    page.mouse.move(100, 200, steps=2)
    page.mouse.up()
    top = "document.querySelector('[data-key=\"bb0.add\"] .fv-card').getBoundingClientRect()"
    page.wait_for_function(f"Math.abs({top}.y - {start['y'] - 100}) < 2")
    page.get_by_title("Zoom out").click()
    page.wait_for_function(f"{top}.width < {start['width'] * 0.8}")


def test_the_keyboard_walks_the_graph_and_the_panel_follows(visit):
    page = visit(draw(residual()).html())
    box(page, "b0.conv").click(position={"x": 100, "y": 8})
    expect(page.locator(".fv-panel")).to_contain_text("mean 7.5, std 4.61")
    page.keyboard.press("ArrowDown")
    expect(page.locator(".fv-callout")).to_contain_text("Fold BatchNorm 'b0.bn' into Convolution 'b0.conv'")
    page.locator(".fv-panel").get_by_role("button", name="b0.relu").click()
    expect(page.locator(".fv-selected")).to_have_attribute("data-key", "bb0.relu")
    page.locator(".fv-stage").press("Escape")
    expect(page.locator(".fv-panel")).to_be_hidden()


def test_two_viewers_keep_to_themselves(visit):
    page = visit(draw(second_reader()).html(theme="dark"), draw(second_reader()).html())
    first, second = page.locator(".fv").all()
    page.evaluate("document.querySelector('.fv-embed').viewer.select('bn1')")
    expect(first.locator(".fv-callout")).to_contain_text("also reads")
    expect(second.locator(".fv-selected")).to_have_count(0)
    expect(second).to_have_attribute("data-theme", "light")
    page.evaluate("document.body.dataset.vscodeThemeKind = 'vscode-dark'")
    expect(second).to_have_attribute("data-theme", "dark")
    second.get_by_title("Light or dark").click()
    expect(second).to_have_attribute("data-theme", "light")
    expect(first).to_have_attribute("data-theme", "dark")


def test_names_stay_text_and_inside_their_boxes(visit):
    page = visit(draw(residual(1, grouped=True, prefix=AWKWARD)).html(selected=f"{AWKWARD}0.bn"))
    expect(page.locator(".fv-panel header")).to_contain_text("<img src=x")
    assert page.locator("img").count() == 0
    overhang = "box => Math.max(...[...box.querySelectorAll('.fv-kind, .fv-name')].map(t => t.getBBox().width))"
    assert max(each.evaluate(overhang) for each in page.locator(".fv-box").all()) < 186
