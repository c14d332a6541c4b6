"""Recordings that are folders."""

import base64
import io
import json

import numpy as np
import pytest

import foldviz as fv
from foldviz.formats.recordings import read_recording
from tests.networks import conv_bn_relu, run_ort

MODEL, FEEDS = conv_bn_relu()
X = np.random.default_rng(0).standard_normal((12, 1, *FEEDS["x1"].shape[1:]), "f")
Y = np.stack([run_ort(MODEL, {"x1": np.resize(x, FEEDS["x1"].shape)})[0][:1] for x in X])


def encoded(array):
    np.save(buffer := io.BytesIO(), array)
    return {"array": base64.b64encode(buffer.getvalue()).decode(), "polygraphy_class": "ndarray"}


def polygraphy_folders(folder, width):
    for name in ("inputs", "outputs"):
        (folder / name).mkdir()
        (folder / name / "notes.json").write_text("{}")
    for index, (x, y) in enumerate(zip(X, Y, strict=True)):
        run = {"outputs": {"y": {"values": encoded(y), "polygraphy_class": "LazyArray"}}}
        results = {"lst": [["trt-runner-N0", [run]]], "polygraphy_class": "RunResults"}
        (folder / f"inputs/{index:0{width}}.json").write_text(json.dumps({"x1": encoded(x)}))
        (folder / f"outputs/{index:0{width}}.json").write_text(json.dumps(results))
    return folder / "outputs", folder / "inputs"


@pytest.mark.parametrize("width", [10, 1])
def test_polygraphys_folders_of_iterations(tmp_path, width):
    outputs, inputs = polygraphy_folders(tmp_path, width)
    assert np.array_equal(read_recording(outputs).arrays["y"], Y[:, 0])
    result = fv.compare(MODEL, outputs, inputs)
    assert (result.verdict.same, result.samples) == (True, 12)


def test_a_damaged_iteration_is_named(tmp_path):
    outputs, inputs = polygraphy_folders(tmp_path, 1)
    (inputs / "11.json").write_text("")
    with pytest.raises(fv.FoldvizError, match=r"11\.json: these are not whole"):
        fv.compare(MODEL, outputs, inputs)


def test_a_subfolder_for_each_sample(tmp_path):
    for index, y in enumerate(Y):
        (tmp_path / f"Result_{index}").mkdir()
        np.save(tmp_path / f"Result_{index}/y.npy", y)
    assert np.array_equal(read_recording(tmp_path).arrays["y"], Y[:, 0])


def test_files_of_one_name_are_all_kept(tmp_path):
    for name in ("stem/out", "head/out", "head/logits"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.save(tmp_path / name, Y[0])
    assert list(read_recording(tmp_path).arrays) == ["logits", "head/out", "stem/out"]


def test_a_folder_with_a_model_and_arrays_is_ambiguous(tmp_path):
    fv.mistakes.plant(fv.load(MODEL), "mean-not-subtracted", "bn1").save(tmp_path / "broken.onnx", allow_inexact=True)
    np.save(tmp_path / "expected.npy", Y[0])
    with pytest.raises(fv.FoldvizError, match=r"both a model, broken\.onnx, .* expected\.npy"):
        fv.compare(MODEL, tmp_path, X[0])
