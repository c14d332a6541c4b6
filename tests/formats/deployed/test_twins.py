"""Twins from the real converters, on the real runtimes."""

import pickle

import numpy as np
import onnx
import pytest

import foldviz as fv
from foldviz.cli import main
from foldviz.formats.ncnn.ops import LOWERINGS
from tests.drift.twins import suspects
from tests.formats.deployed.runtimes import FILES, converted


def with_other_weights(path, layer):
    """The original with other values in one weight, so that its twin has the wrong ones."""
    model = onnx.load(path)
    (node,) = (each for each in model.graph.node if each.name == layer)
    (weight,) = (each for each in model.graph.initializer if each.name == node.input[1])
    values = onnx.numpy_helper.to_array(weight)
    other = np.random.default_rng(0).normal(0, values.std(), values.shape).astype("f")
    weight.CopyFrom(onnx.numpy_helper.from_array(other, weight.name))
    return model


@pytest.mark.parametrize("runtime", FILES)
@pytest.mark.parametrize(("network", "layers"), [("segmenter", 12), ("series", 8), ("transformer", 9)])
def test_every_layer_is_read_as_its_runtime_computes_it(network, layers, runtime, tmp_path):
    result = fv.compare(*converted(tmp_path, network, runtime))
    assert result.verdict.same
    assert len(result.layers) >= layers
    assert not result.models.unconfirmed


@pytest.mark.parametrize(
    ("runtime", "name", "number_type"),
    [
        ("tflite", "model_dynamic_range_quant.tflite", "int8"),
        ("mnn", "int8.mnn", "int8"),
        ("ncnn", None, "float16"),
        ("openvino", None, "float16"),
    ],
)
def test_one_wrong_layer_is_told_from_the_declared_rounding(runtime, name, number_type, tmp_path):
    original, twin = converted(tmp_path, "segmenter", runtime, name)
    result = fv.compare(with_other_weights(original, "/third/third.0/Conv"), twin)
    assert (result.number_type, suspects(result)) == (number_type, ["/third/third.0/Conv"])
    assert not result.models.unconfirmed
    with pytest.raises(fv.FoldvizError, match=r"not patched.*third"):
        result.repaired()


@pytest.mark.parametrize("runtime", FILES)
def test_an_opaque_layer_is_judged_on_the_runtimes_activations(runtime, tmp_path):
    original, twin = converted(tmp_path, "recurrent", runtime)
    if runtime == "ncnn":  # pnnx lists the LSTM's states ahead of its input, on which ncnn crashes
        twin.write_text(twin.read_text().replace(" 3 1 2 1 4 5 ", " 3 1 4 2 1 5 "))
    clean = fv.compare(original, twin)
    assert clean.verdict.same
    assert clean.models.unconfirmed
    model = onnx.load(original)
    next(node for node in model.graph.node if node.op_type == "LSTM").attribute.append(
        onnx.helper.make_attribute("clip", 0.1)
    )
    assert any("/lstm/LSTM" in finding.nodes for finding in fv.compare(model, twin).findings)


def test_a_misread_layer_is_neither_a_false_alarm_nor_a_false_pass(tmp_path, monkeypatch):
    original, twin = converted(tmp_path, "series", "ncnn")
    monkeypatch.setitem(LOWERINGS, "TanH", LOWERINGS["Sigmoid"]._replace(options=frozenset()))
    assert fv.compare(original, twin).verdict.same

    model = onnx.load(original)  # now the graph agrees with the original, and the runtime does not
    next(node for node in model.graph.node if node.op_type == "Tanh").op_type = "Sigmoid"
    result = fv.compare(model, twin)
    assert suspects(result) == ["/branch/branch.2/Conv"]
    assert "own kernel" in result.findings[0].fix


@pytest.mark.parametrize(
    ("runtime", "own", "other", "words"),
    [("tflite", "detector", "backbone", "lacks the original's"), ("ncnn", "backbone", "detector", "adds a")],
)
def test_detectors_are_compared_up_to_a_head_that_one_of_them_lacks(runtime, own, other, words, tmp_path):
    original, twin = converted(tmp_path, own, runtime)[0], converted(tmp_path, other, runtime)[1]
    verdict = fv.compare(original, twin).verdict
    assert verdict.same
    assert f"{words} detection head" in verdict.text
    assert suspects(fv.compare(with_other_weights(original, "/heads.1/Conv"), twin)) == ["/heads.1/Conv"]


def test_the_command_line_draws_compares_and_advises(tmp_path, capfd):
    original, twin = converted(tmp_path, "backbone", "mnn")
    assert main(["show", str(twin), "-o", str(tmp_path / "graph.svg")]) == 0
    assert "Convolution" in (tmp_path / "graph.svg").read_text()
    onnx.save(with_other_weights(original, "/heads.1/Conv"), original)
    assert main(["compare", str(original), str(twin), "--repair", str(tmp_path / "repaired.onnx")]) == 1
    printed = "".join(capfd.readouterr())
    assert "not patched" in printed
    assert "MNN use" not in printed
    assert not (tmp_path / "repaired.onnx").exists()


def test_an_activation_that_is_an_option_of_its_layer_is_drawn_under_its_own_kind(tmp_path):
    _, twin = converted(tmp_path, "segmenter", "tflite")
    assert main(["show", str(twin), "-o", str(tmp_path / "graph.svg")]) == 0
    drawn = (tmp_path / "graph.svg").read_text()
    assert "+ Relu" in drawn
    assert "+ CONV_2D" not in drawn


def test_a_backend_goes_to_a_worker_and_an_edited_graph_leaves_its_runtime(tmp_path):
    result = fv.compare(*converted(tmp_path, "series", "ncnn"))
    twin, feeds = result.models.twin, result.models.twins.feeds[0]
    np.testing.assert_equal(pickle.loads(pickle.dumps(twin)).runner()(feeds), twin.runner()(feeds))
    assert type(twin.of(fv.fold(twin.graph, target="onnx"))) is not type(twin)


def test_sensitivity_names_the_files_own_layers(tmp_path):
    result = fv.compare(*converted(tmp_path, "backbone", "ncnn"))
    layers = {node.label for node in result.converted.nodes if node.op == "Conv"}
    assert {row.layer for row in result.sensitivity} == layers
