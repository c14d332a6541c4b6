import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

import foldviz as fv
from foldviz.cli import main
from tests.lab import chromium, open_file
from tests.networks import conv_bn_relu

HOSTILE = '</script><img src="missing.png" onerror="document.title=1">'


def test_a_reader_steps_through_the_fold_with_only_a_browser(tmp_path):
    model = conv_bn_relu()[0]
    model.graph.node[0].name = HOSTILE
    _, _, gamma, _, _, variance = map(onnx.numpy_helper.to_array, model.graph.initializer)
    onnx.save(model, tmp_path / "model.onnx")
    path = tmp_path / "steps.html"
    assert main(["show", str(tmp_path / "model.onnx"), "--html", str(path)]) == 0

    with chromium() as browser:
        page, requests, errors = open_file(browser, path)
        tag = page.locator('[data-key="bbn1"] .fv-badge')
        expect(page.locator("#panel li")).to_have_count(2)
        tag.click()
        expect(page.locator("#panel h2")).to_have_text(f"Fold BatchNorm 'bn1' into Conv '{HOSTILE}'")
        expect(page.locator("#counts")).to_contain_text("0 BatchNorms")
        expect(tag).to_have_count(0)
        assert page.get_by_alt_text("Weights per channel").evaluate("image => image.decode().then(() => image.width)")

        plot = page.locator(".fx-overlay")
        for x, channel in ((60, 0), (plot.bounding_box()["width"] - 12, 3)):
            plot.click(position={"x": x, "y": 90})
            expect(page.locator("#channel")).to_have_value(str(channel))
            factor = gamma[channel] / np.sqrt(variance[channel] + 1e-5)
            expect(page.locator("#formula b").first).to_have_text(f"= {factor:.4g}".replace("-", "−"))

        page.get_by_role("button", name="Next").click()
        expect(page.locator("#position")).to_have_text("step 2 of 2")
        page.get_by_role("slider").fill("0")
        expect(tag).to_be_visible()
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert errors == []


def test_saving_leaves_the_stepper_alone_even_after_a_mistake(tmp_path):
    stepper = fv.Stepper(fv.load(conv_bn_relu()[0]))
    fv.mistakes.what_if(stepper, "mean-not-subtracted", "conv1")
    before = stepper.steps, stepper.position
    assert stepper.save_html(tmp_path / "steps.html").exists()
    assert (stepper.steps, stepper.position) == before


def test_it_replaces_no_model_and_refuses_too_many_steps(tmp_path, monkeypatch):
    onnx.save(conv_bn_relu()[0], model := tmp_path / "model.onnx")
    stepper = fv.Stepper(fv.load(model))
    with pytest.raises(fv.FoldvizError, match="was read from"):
        stepper.save_html(model)
    monkeypatch.setattr("foldviz.report.steps_page.MAX_STEPS", 1)
    with pytest.raises(fv.FoldvizError, match="at most 1"):
        stepper.save_html(tmp_path / "steps.html")
    assert list(tmp_path.iterdir()) == [model]
