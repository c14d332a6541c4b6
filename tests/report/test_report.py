import onnx
import pytest
from playwright.sync_api import expect

import foldviz as fv
from tests.lab import chromium
from tests.networks import conv_bn_relu

HOSTILE = '</script><img src="missing.png" onerror="document.title=1">$x$'


def test_the_report_works_from_disk_with_no_request_and_no_error(tmp_path):
    model = fv.examples.tiny().to_onnx()
    next(node for node in model.graph.node if node.name == "block2.a.conv").name = HOSTILE
    net = fv.load(model)
    twin = fv.fold(fv.mistakes.plant(net, "mean-not-subtracted", HOSTILE))
    images, labels = (array[:32] for array in fv.examples.samples())
    result = fv.compare(net, twin, images, labels=labels)
    path = result.save_html(tmp_path / "report.html")

    with chromium() as browser:
        page, requests, errors = browser.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        page.goto(path.as_uri())
        expect(page.locator(".fx-note").first).to_have_text(result.verdict.text)
        expect(page.locator(".fx-card h3")).to_have_text(f"mean-not-subtracted{HOSTILE}")
        expect(page.locator(".fx-sample img")).to_have_count(result.accuracy.flips)
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")

        page.locator("#converted .fv-stage").scroll_into_view_if_needed()
        page.locator('#converted [data-key="bblock2.b.conv"] .fv-kind').click()
        expect(page.locator("tr[aria-selected] td").first).to_have_text("block2.b.conv")
        page.get_by_role("cell", name="classifier").first.click()
        for side in ("original", "converted"):
            expect(page.locator(f'#{side} [data-key="bclassifier"]')).to_be_in_viewport()
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert errors == []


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
