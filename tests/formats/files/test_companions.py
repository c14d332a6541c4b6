"""A model among other files: neighbours, damaged companions and the links of a download cache."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import foldviz as fv
from foldviz.lessons.batchnorm_files import write_caffe2, write_paddle
from tests.formats.paddle.test_files import ONES, record, shifted
from tests.networks import conv_bn_relu

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1270727\n".encode()
NEIGHBOURS = {
    "solver.prototxt": b'net: "train_val.prototxt"\nbase_lr: 0.01\n',
    "labelmap.prototxt": b'item { name: "cat" label: 1 }\n',
    "labels.pbtxt": b"item { id: 1 name: 'cat' }\n",
    "iter_5.solverstate": b"\x08\x05\x12\x04name",  # starts as ONNX does
    "setup.cfg": b"[metadata]\nname = tool\n",
    "README.md": b"Change this:\n[convolutional]\nfilters=255\n",
    "tiny.md": b"[net]\n",
    "tiny.idx": bytes(4) + b"\x01" + bytes(35),  # starts as Darknet's weights do
    "config.json": b"{}",
    "photo.jpg": POINTER,
    "log.txt": b"",
}
TRAINING = """layer { name: "data" type: "Data" top: "data" top: "label" transform_param { crop_size: 28 } }
layer { name: "pool" type: "Pooling" bottom: "data" top: "pool" pooling_param { kernel_size: 2 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "pool" bottom: "label" top: "loss" }"""
PAIRS = ["caffe", "darknet", "paddle", "caffe2"]


def model_files(format, folder):
    if format == "onnx":
        onnx.save(conv_bn_relu()[0], folder / "tiny.onnx", save_as_external_data=True, location="w", size_threshold=0)
        return [folder / "tiny.onnx"]
    if writer := {"paddle": write_paddle, "caffe2": write_caffe2}.get(format):
        return list(writer(folder, *np.float32([[1, 2], [3, 4], [5, 6], [7, 8]]), 1e-5))
    return [Path(shutil.copy(file, folder)) for file in fv.examples.files(format)]


def values(*paths):
    return {name: tensor.array().tolist() for name, tensor in fv.load(*paths).weights.items()}


@pytest.mark.parametrize("format", ["onnx", *PAIRS])
def test_neighbours_change_nothing(tmp_path, format):
    files = model_files(format, tmp_path)
    clean = fv.load(*files).source
    for name, content in NEIGHBOURS.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "old.caffemodel").mkdir()
    for path in (*files, tmp_path):
        source = fv.load(path).source
        assert (source.paths, source.notes) == (clean.paths, clean.notes)


def test_a_deploy_definition_wins_over_the_one_that_trained_its_weights(tmp_path):
    definition, weights = model_files("caffe", tmp_path)
    deploy, training = definition.rename(tmp_path / "deploy.prototxt"), tmp_path / "a_train_val.prototxt"
    training.write_text(TRAINING)
    assert fv.load(weights).source.paths == fv.load(tmp_path).source.paths == (deploy, weights)
    assert fv.load(training).source.paths == (training, weights)

    deploy.unlink()
    model_files("onnx", tmp_path)
    with pytest.raises(fv.FoldvizError, match=r"several models: a_train_val\.prototxt and tiny\.onnx"):
        fv.load(tmp_path)


def test_a_solver_that_is_named_as_the_weights_are_is_passed_over(tmp_path):
    definition, weights = model_files("caffe", tmp_path)
    deploy = definition.rename(tmp_path / "deploy.prototxt")
    definition.write_bytes(NEIGHBOURS["solver.prototxt"])
    assert fv.load(weights).source.paths == (deploy, weights)


DAMAGE = {
    "git lfs pull": lambda path: path.write_bytes(POINTER),
    "empty": lambda path: path.write_bytes(b""),
    "web page": lambda path: path.write_bytes(b"<!DOCTYPE html>"),
    "link to gone": lambda path: (path.unlink(), path.symlink_to("gone")),
    "": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 1]),
}


@pytest.mark.parametrize("cause", DAMAGE)
@pytest.mark.parametrize("format", PAIRS)
def test_damaged_weights_are_named_and_no_others_take_their_place(tmp_path, format, cause):
    definition, weights = model_files(format, tmp_path)
    shutil.copy(weights, tmp_path / f"other_{weights.name}")
    DAMAGE[cause](weights)
    for path in (definition, tmp_path):
        with pytest.raises(fv.FoldvizError, match=rf"(?<!_){weights.name}.*{cause}"):
            fv.fold(fv.load(path), target="onnx").save(tmp_path / "out.onnx")


@pytest.mark.parametrize("cause", [cause for cause in DAMAGE if cause])
@pytest.mark.parametrize("format", PAIRS)
def test_a_damaged_definition_is_named(tmp_path, format, cause):
    definition, weights = model_files(format, tmp_path)
    DAMAGE[cause](definition)
    for path in (weights, tmp_path):
        with pytest.raises(fv.FoldvizError, match=f"{definition.name}.*{cause}"):
            fv.load(path)


def test_damaged_weights_under_another_name_are_told_of(tmp_path):
    definition, weights = model_files("caffe", tmp_path)
    snapshot = weights.rename(tmp_path / "iter_10.caffemodel")
    (tmp_path / "final.caffemodel").write_bytes(POINTER)
    assert "final.caffemodel: this is a Git LFS pointer" in fv.load(definition).source.notes[0]
    snapshot.unlink()
    assert fv.load(definition).batchnorms == 10
    with pytest.raises(fv.FoldvizError, match=r"final\.caffemodel: this is a Git LFS pointer"):
        fv.load(definition).run()


def test_a_pointer_never_passes_for_raw_values(tmp_path):
    (model,) = model_files("onnx", tmp_path)
    (tmp_path / "w").write_bytes(POINTER.ljust(9999))
    with pytest.raises(fv.FoldvizError, match="w: this is a Git LFS pointer"):
        fv.load(model)


def as_cached(cache, shared):
    """Move the snapshot's files to where Hugging Face's cache keeps them, and leave links."""
    for index, file in enumerate(sorted(path for path in snapshot(cache).rglob("*") if path.is_file())):
        blob = file.rename(cache / "models--a--b/blobs" / f"{index:040}")
        file.symlink_to(Path(*[".."] * (len(file.relative_to(cache).parts) - 2), "blobs", blob.name))
        if index in shared:
            (store := cache / "blobs" / f"{index:02}").mkdir(parents=True)
            blob.rename(store / blob.name)
            blob.symlink_to(Path("../../blobs", store.name, blob.name))


def snapshot(cache):
    for folder in ("blobs", "snapshots/0/model"):
        (cache / "models--a--b" / folder).mkdir(parents=True, exist_ok=True)
    return cache / "models--a--b/snapshots/0/model"


@pytest.mark.parametrize("shared", [(), (0,), (1,), (0, 1)], ids=str)
@pytest.mark.parametrize("format", ["onnx", *PAIRS])
def test_a_model_in_the_hubs_cache_loads(tmp_path, format, shared):
    files = model_files(format, snapshot(tmp_path))
    expected = values(*files)
    as_cached(tmp_path, shared)
    assert values(*files) == values(files[-1]) == values(snapshot(tmp_path)) == expected
    exec(fv.Stepper(fv.load(*files)).script(), replayed := {})
    assert replayed["net"].source.paths == tuple(files)


def test_paddles_separate_parameters_load_from_the_cache(tmp_path):
    shifted(folder := snapshot(tmp_path), "a", "b")
    (folder / "a").write_bytes(record([1, 2]))
    (folder / "b").write_bytes(record([10, 20]))
    as_cached(tmp_path, shared=(1,))
    assert fv.load(folder).run(ONES)["t2"][0, :, 0, 0].tolist() == [12, 23]


@pytest.mark.parametrize("location", ["link", "../../../blobs/other", "../../../../secret"])
def test_a_cached_model_cannot_name_other_files(tmp_path, location):
    (path,) = model_files("onnx", folder := snapshot(tmp_path))
    for place in ("secret", "models--a--b/blobs/other"):
        shutil.copy(folder / "w", tmp_path / place)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    as_cached(tmp_path, shared=())
    (folder / "link").symlink_to(tmp_path / "secret")
    with pytest.raises(fv.FoldvizError, match="outside its folder"):
        fv.load(path)
