import onnx
import pytest
from playwright.sync_api import expect

import foldviz as fv
from tests.lab import chromium, open_file
from tests.networks import conv_bn_relu

HOSTILE = '</script><img src="missing.png" onerror="document.title=1">$x$'


def test_the_report_works_from_disk_with_no_request_and_no_error(tmp_path):
    model = fv.examples.tiny().to_onnx()
    next(node for node in model.graph.node if node.name == "block2.a.conv").name = HOSTILE
    net = fv.load(model)
    twin = fv.fold(fv.mistakes.plant(net, "mean-not-subtracted", HOSTILE))
    images, labels = (array[:32] for array in fv.examples.samples())
    result = fv.compare(net, twin, images, labels=labels)
    path = result.save_html(tmp_path / "report.html", classes=fv.examples.CLASSES)

    with chromium() as browser:
        page, requests, errors = open_file(browser, path)
        expect(page.locator(".fx-note").first).to_have_text(result.verdict.text)
        expect(page.locator(".fx-card h3")).to_have_text(f"mean-not-subtracted{HOSTILE}")
        expect(page.locator(".fx-sample img")).to_have_count(result.accuracy.flips)
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")

        page.locator("#converted .fv-stage").scroll_into_view_if_needed()
        page.locator('#converted [data-key="bblock2.b.conv"] .fv-kind').click()
        expect(page.locator("tr[aria-selected] td").first).to_have_text("block2.b.conv")
        page.locator(".fx-layers").get_by_role("cell", name="classifier").first.click()
        for side in ("original", "converted"):
            expect(page.locator(f'#{side} [data-key="bclassifier"]')).to_be_in_viewport()

        flip = result.accuracy.flipped[0]
        expect(page.locator(".fx-sample").first).to_contain_text(f"{fv.examples.CLASSES[flip.original]} → ")
        expect(page.locator(".fx-detail h2 .fx-badge")).to_have_text(["mean-not-subtracted", "healthy", "healthy"])

        channel, faulty = result.findings[0].channels[1], page.locator(".fx-detail").first
        page.locator(".fx-card").get_by_role("button", name=str(channel), exact=True).click()
        expect(faulty.locator("h2")).to_be_in_viewport()
        expect(faulty.locator(".fx-printed").first).to_contain_text(f"channel {channel} ·")
        faulty.locator(".fx-overlay").first.hover(position={"x": 1, "y": 80})
        expect(faulty.locator(".fx-tip").first).to_contain_text(
            f"channel 0 relative L2 {result.layer(HOSTILE).channels.error[0]:.4g}"
        )

        page.get_by_role("button", name="own error", exact=True).click()
        expect(page.locator(".fx-layers td").first).to_have_text(f"suspect{HOSTILE}")
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert errors == []


def test_on_a_phone_the_page_scrolls_over_the_graphs_and_names_stay_whole(tmp_path):
    model = conv_bn_relu()[0]
    model.graph.node[0].name = "block3.project.conv"
    path = fv.compare(model, fv.fold(fv.load(model))).save_html(tmp_path / "report.html")
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 390, "height": 844}, has_touch=True, is_mobile=True)
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.locator(".fx-layers td").first.bounding_box()["height"] < 30

        stage, touch = page.locator(".fv-stage").first.bounding_box(), page.context.new_cdp_session(page)
        for kind, up in (("touchStart", 0), *(("touchMove", up) for up in range(20, 200, 20))):
            points = [{"x": 100, "y": stage["y"] + 50 - up}]
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        page.wait_for_function("() => scrollY > 100", timeout=10_000)


def test_a_clean_pair_and_an_existing_file(tmp_path):
    model = conv_bn_relu()[0]
    result, path = fv.compare(model, fv.fold(fv.load(model))), tmp_path / "report.html"
    path.write_text("mine")
    with pytest.raises(fv.FoldvizError, match="exists already"):
        result.save_html(path, overwrite=False)
    assert path.read_text() == "mine"
    text = result.save_html(path).read_text(encoding="utf-8")
    assert "No fault found" in text
    assert "4 seeded random inputs" in text


def test_layers_without_a_partner_are_listed(tmp_path):
    model = conv_bn_relu()[0]
    twin = onnx.ModelProto.FromString(model.SerializeToString())
    twin.graph.node[-1].output[0] = "inner"
    twin.graph.node.append(onnx.helper.make_node("Softmax", ["inner"], ["relu1_out"], name="stray"))
    text = fv.compare(model, twin).save_html(tmp_path / "report.html").read_text(encoding="utf-8")
    assert "stray" in text.partition("without a partner</h3>")[2]
