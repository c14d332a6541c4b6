import io
import pickle
import shutil
import zipfile

import numpy as np
import pytest

import foldviz as fv
from tests.networks import conv_bn_relu


def archive(member):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        file.writestr(member, "")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
        (b"\n\n<!DOCTYPE html>\n<html>", "web page"),
        (archive("model/data.pkl"), "PyTorch checkpoint"),
        (pickle.dumps({"weights": 1}), "PyTorch checkpoint"),
        (b"RKNN" + bytes(40), "RKNN model"),
        (b"\x89HDF\r\n\x1a\n", "Keras"),
        (archive("metadata.json"), "Keras"),
        (archive("model.onnx"), "Unpack it"),
        (b"Dear colleague, here is the model.", "no ONNX, Caffe"),
    ],
)
@pytest.mark.parametrize("name", ["model.onnx", "model.cfg", "model.caffemodel", "model.weights"])
def test_a_file_that_is_no_model_is_told_for_what_it_is(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(fv.FoldvizError, match=f"{name}.*{words}"):
        fv.load(tmp_path / name)


@pytest.mark.parametrize("name", ["MODEL.ONNX", "model", "my модель 模型.bin"])
def test_the_format_comes_from_the_content(tmp_path, name):
    (tmp_path / name).write_bytes(conv_bn_relu()[0].SerializeToString())
    assert fv.load(tmp_path / name).batchnorms == fv.load(tmp_path).batchnorms == 1


def test_a_tilde_that_names_no_user_is_an_ordinary_missing_path():
    net, path = fv.load(conv_bn_relu()[0]), "~no-such-user/x.npy"
    for given in [(path, net), (net, path), (net, net, path), (net, net, fv.Images(path))]:
        with pytest.raises(fv.FoldvizError, match="no-such-user"):
            fv.compare(*given)


def test_a_mistyped_name_gets_a_suggestion(tmp_path):
    (tmp_path / "model.onnx").touch()
    with pytest.raises(fv.FoldvizError, match=r"no such file\. Did you mean 'model\.onnx'"):
        fv.load(tmp_path / "modle.onnx")


@pytest.mark.parametrize("format", ["caffe", "darknet"])
def test_a_companion_is_found_beside_either_file(tmp_path, format):
    definition, weights = fv.examples.files(format)
    expected = list(fv.load(definition, weights).run().values())
    own, other = shutil.copy(definition, tmp_path / "Net.TXT"), shutil.copy(weights, tmp_path / "one")
    for given in [(own,), (other,), (other, own), (tmp_path,)]:
        assert np.array_equal(list(fv.load(*given).run().values()), expected)

    shutil.copy(weights, tmp_path / "two")
    with pytest.raises(fv.FoldvizError, match=r"several weights files .* one and two"):
        fv.load(own)
    shutil.copy(weights, tmp_path / "NET.bin")
    assert fv.load(own).source.paths[1].name == "NET.bin"


def test_files_of_two_formats_do_not_go_together():
    with pytest.raises(fv.FoldvizError, match="Darknet weights file does not go with the Caffe definition"):
        fv.load(fv.examples.files("caffe")[0], fv.examples.files("darknet")[1])


def test_a_name_that_no_writer_makes_lists_the_choices(tmp_path):
    net = fv.load(conv_bn_relu()[0])
    with pytest.raises(fv.FoldvizError, match=r"\.onnx; \.prototxt and \.caffemodel"):
        net.save(tmp_path / "folded.tflite")
    with pytest.raises(fv.FoldvizError, match="came from Darknet"):
        net.save(tmp_path / "folded.cfg")
    assert not list(tmp_path.iterdir())


def test_a_tuple_is_a_definition_with_its_weights():
    files = tuple(fv.examples.files("caffe"))
    assert fv.load(files, inputs=(3, 1, 28, 28)).run()["logits"].shape == (3, 10)
    with pytest.raises(fv.FoldvizError, match="Cannot load a tuple"):
        fv.load(files * 2)
