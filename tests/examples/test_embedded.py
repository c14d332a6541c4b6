import cv2
import numpy as np
import onnx
import onnxruntime
import pytest

import foldviz as fv

FORMATS = ["onnx", "caffe", "darknet"]


@pytest.fixture(scope="module")
def images():
    return fv.examples.samples()[0]


@pytest.fixture(scope="module")
def logits(images):
    return onnxruntime.InferenceSession(fv.examples.files("onnx")[0]).run(None, {"image": images})[0]


def opencv(images, *paths):
    network = cv2.dnn.readNet(*map(str, paths))
    network.setInput(images)
    return network.forward()


def test_the_network_is_trained_on_what_the_samples_show(images, logits):
    labels = fv.examples.samples()[1]
    assert (images.shape, images.dtype, images.min(), images.max()) == ((400, 1, 28, 28), np.float32, 0, 1)
    assert set(labels) == set(range(len(fv.examples.CLASSES)))
    assert (logits.argmax(1) == labels).mean() > 0.9


def test_the_onnx_file_is_valid_and_has_a_bias_ahead_of_a_batchnorm():
    onnx.checker.check_model(fv.examples.files("onnx")[0], full_check=True)
    network = fv.examples.tiny()
    assert np.abs(network.weights[network.node("stem.conv").inputs[2]].array()).max() > 0.1


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_holds_the_same_network_and_folds_fully(format, images, logits):
    network = fv.examples.tiny(format)
    folded = fv.fold(network)
    assert (network.source.format, network.batchnorms, folded.batchnorms) == (format, 10, 0)
    for each in network, folded:
        np.testing.assert_allclose(*each.run(images).values(), logits, atol=1e-4)


def test_opencv_agrees_on_the_caffe_files(images, logits):
    np.testing.assert_allclose(opencv(images, *fv.examples.files("caffe")), logits, atol=1e-4)


def test_opencv_agrees_on_the_darknet_files(images, logits, tmp_path):
    # OpenCV has another epsilon than Darknet, and misreads a connected section's BatchNorm. Folded files have neither.
    paths = fv.fold(fv.examples.tiny("darknet")).save(tmp_path / "folded.cfg", tmp_path / "folded.weights")
    np.testing.assert_allclose(opencv(images, *paths), logits, atol=1e-4)


def test_the_data_is_small_and_credited():
    folder = fv.examples.files()[0].parent
    assert sum(path.stat().st_size for path in folder.iterdir()) < 1_000_000
    assert "Zalando" in (folder / "NOTICE.txt").read_text()


def test_an_unknown_format_lists_the_known_ones():
    with pytest.raises(fv.FoldvizError, match=r"'paddle'.*onnx, caffe, darknet"):
        fv.examples.tiny("paddle")
