"""The networks, files and sliders that the lessons are built on."""

import numpy as np
import pytest

import foldviz as fv
from foldviz.lessons import OneChannel, convert, rewire, write_caffe2, write_paddle
from tests.lab import jupyter

NET, IMAGES = fv.examples.tiny(), fv.examples.samples()[0][:4]
STEM = NET.run(IMAGES, outputs=["stem.conv", "stem.bn"])


def test_rewired_layers_keep_their_weights():
    twice = rewire(NET, ["stem.conv", "stem.bn", ("stem.conv", "image"), ("block2.add", "stem.bn", "stem.conv.again")])
    np.testing.assert_allclose(twice.run(IMAGES)["block2.add"], STEM["stem.bn"] + STEM["stem.conv"], atol=1e-6)
    assert len(twice.readers["stem.conv.weight"]) == 2


@pytest.mark.parametrize(
    ("layers", "words"),
    [(["stem.con"], "Did you mean"), ([("stem.bn", "stem.conv")], "not among image"), (["block2.add"], "reads 2")],
)
def test_a_wrong_wiring_is_named(layers, words):
    with pytest.raises(fv.FoldvizError, match=words):
        rewire(NET, layers)


@pytest.mark.parametrize("write", [write_paddle, write_caffe2])
def test_a_file_loads_as_the_batchnorm_that_was_written(write, tmp_path):
    arrays = [NET.weights[name].array() for name in NET.node("stem.bn").inputs[1:]]
    loaded = fv.load(*write(tmp_path, *arrays, 1e-5), inputs=STEM["stem.conv"])
    np.testing.assert_allclose(loaded.run(STEM["stem.conv"])["y"], STEM["stem.bn"], atol=1e-6)


def test_the_converter_leaves_no_name_and_no_clue(tmp_path):
    content = convert(tmp_path / "converted.onnx").read_bytes()
    assert not any(word in content for word in (b"block3", b"stem", b"epsilon"))
    with pytest.raises(fv.FoldvizError, match="1 and 2"):
        convert(tmp_path / "third.onnx", release=3)


def test_one_channel_starts_as_the_network_and_stays_equal_to_its_fold():
    widget = OneChannel(channel=6, sample=2)
    np.testing.assert_allclose(widget.one_layer, STEM["stem.bn"][2, 6], atol=1e-6)
    for name, value in {"gamma": 1.5, "beta": 1, "mean": -1, "variance": 1e-8, "epsilon": 0.1}.items():
        before, widget.sliders[name].value = widget.one_layer, value
        assert not np.allclose(widget.one_layer, before)
        np.testing.assert_allclose(widget.one_layer, widget.two_layers, atol=1e-9)
    widget.reset()
    np.testing.assert_allclose(widget.one_layer, STEM["stem.bn"][2, 6], atol=1e-6)
    with pytest.raises(fv.FoldvizError, match="0 to 23"):
        OneChannel(channel=24)


def test_a_slider_redraws_the_picture_in_jupyterlab(tmp_path):
    with jupyter(tmp_path) as lab:
        notebook = lab.open("from foldviz.lessons import OneChannel\nwidget = OneChannel(12)\nwidget")
        page = notebook.page
        page.locator(".widget-html svg image").first.wait_for()
        np.testing.assert_allclose(notebook.evaluate("widget.one_layer.tolist()"), STEM["stem.bn"][0, 12], atol=0.01)
        page.locator(".noUi-handle").first.press("Home")
        page.wait_for_function("document.querySelector('.widget-html b').textContent.startsWith('−')")
        assert notebook.evaluate("widget.sliders['gamma'].value") == -2
        assert notebook.errors == []
