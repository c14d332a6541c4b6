"""A network against activations that were recorded from its twin."""

import base64
import io
import json

import numpy as np
import onnx
import pytest

import foldviz as fv
from tests.drift.twins import edited, optimised, residual, suspects
from tests.networks import Model, run_ort


def record(model, feeds):
    """Every Relu's result and the output, under meaningless names and out of order."""
    model = edited(model, "conv1", 1, np.copy)
    model.graph.output.extend(onnx.ValueInfoProto(name=n.output[0]) for n in model.graph.node if n.op_type == "Relu")
    return {f"blob{index}": array for index, array in enumerate(run_ort(model, feeds)[::-1])}


def polygraphy(arrays, path):
    """The layout of `polygraphy run --save-outputs`, with an iteration per sample."""

    def saved(array):
        np.save(buffer := io.BytesIO(), array)
        values = {"array": base64.b64encode(buffer.getvalue()).decode(), "polygraphy_class": "ndarray"}
        return {"values": values, "polygraphy_class": "LazyArray"}

    iterations = [
        {"outputs": {name: saved(x[i : i + 1]) for name, x in arrays.items()}, "polygraphy_class": "IterationResult"}
        for i in range(4)
    ]
    path.write_text(json.dumps({"lst": [["trt-runner-N0", iterations]], "polygraphy_class": "RunResults"}))
    return path


def npz(arrays, path):
    np.savez(path.with_suffix(".npz"), **arrays)
    return path.with_suffix(".npz")


def folder(arrays, path):
    path.mkdir()
    for name, array in arrays.items():
        np.save(path / name, np.moveaxis(array, 1, -1))  # channels-last
    return path


@pytest.mark.parametrize("save", [npz, folder, polygraphy])
def test_the_first_parting_is_found(save, tmp_path):
    model, feeds = residual()
    clean = fv.compare(model, save(record(optimised(model, tmp_path), feeds), tmp_path / "clean"), feeds)
    assert clean.verdict.same
    assert [row.tensor for row in clean.layers] == [*(f"relu{i}_out" for i in range(1, 7)), "gemm1_out"]

    twin = optimised(edited(model, "bn4", 3, np.zeros_like), tmp_path)
    result = fv.compare(model, save(record(twin, feeds), tmp_path / "faulty"), feeds)
    assert suspects(result) == ["conv4"]
    original, recorded = result.channel("conv1", 2, sample=1)
    np.testing.assert_allclose(original, recorded, atol=1e-4)


def test_float16_values_are_judged_as_float16():
    model, feeds = residual()
    arrays = {name: array.astype(np.float16).astype(np.float32) for name, array in record(model, feeds).items()}
    result = fv.compare(model, arrays, feeds)
    assert (result.number_type, result.verdict.same) == ("float16", True)


def test_nan_and_strangers():
    model, feeds = residual()
    arrays = record(model, feeds) | {"stranger": np.ones((4, 7), "f")}
    arrays["blob5"][3, 0, 0, 0] = np.nan
    result = fv.compare(model, arrays, feeds)
    assert [(block.name, block.non_finite) for block in result.blocks if block.suspect] == [("conv1", "converted")]
    assert list(result.unmatched) == [("converted", "stranger", "recorded tensor")]


def test_clear_errors(tmp_path):
    model, feeds = residual()
    arrays = record(model, feeds)
    with pytest.raises(fv.FoldvizError, match="Pass the inputs"):
        fv.compare(model, arrays)
    with pytest.raises(fv.FoldvizError, match="exactly the inputs"):
        fv.compare(model, arrays, feeds["x1"][:3])
    with pytest.raises(fv.FoldvizError, match="cannot be timed"):
        fv.compare(model, arrays | feeds).latency()
    path = polygraphy(arrays, tmp_path / "cut.json")
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(fv.FoldvizError, match=r"cut\.json: these are not whole"):
        fv.compare(model, path, feeds)
    np.savez(tmp_path / "pickled.npz", x=np.array([{}], object))
    with pytest.raises(fv.FoldvizError, match=r"pickled\.npz"):
        fv.compare(model, tmp_path / "pickled.npz", feeds)


def softmax(logits):
    powers = np.exp(logits - logits.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [
        (lambda y: {"out": y}, "same"),
        (lambda y: {}, "cannot-tell"),
        (lambda y: {"out": softmax(y)}, "different"),
        (lambda y: {"prob": softmax(y), "out": y}, "cannot-tell"),
        (lambda y: {"inner": y, "gemm1_out": softmax(y)}, "different"),
        (lambda y: {"gemm1_out": y[:, :3]}, "different"),
        (lambda y: {"out": y[..., None, None]}, "cannot-tell"),
        (lambda y: {"out": y.ravel()}, "cannot-tell"),
    ],
)
def test_a_recording_must_end_in_the_outputs_as_they_are_delivered(ending, outcome):
    model, feeds = residual()
    arrays = record(model, feeds)
    logits = arrays.pop("blob6")
    assert fv.compare(model, arrays | ending(logits), feeds).verdict.outcome == outcome


def test_a_fault_in_one_late_sample_is_found():
    model, _ = residual()
    feeds = {"x1": np.random.default_rng(0).standard_normal((12, 3, 8, 8), np.float32)}
    arrays = record(model, feeds)
    arrays["blob6"][9] *= 1.001
    assert suspects(fv.compare(model, arrays, feeds)) == ["gemm1"]


def with_float16_weights(model, biases):
    for node in (node for node in model.graph.node if node.op_type in ("Conv", "Gemm")):
        for slot in (1, 2)[: 1 + biases]:
            model = edited(model, node.name, slot, lambda values: values.astype(np.float16))
    return model


@pytest.mark.parametrize("biases", [False, True])
def test_float16_weights_get_no_wrong_cause_and_hide_no_gross_fault(biases, tmp_path):
    model, feeds = residual()
    twin = with_float16_weights(optimised(model, tmp_path), biases)
    result = fv.compare(model, record(twin, feeds), feeds)
    assert (result.verdict.outcome, "float32 weights" in result.verdict.remedy) == ("cannot-tell", True)
    assert {finding.cause for finding in result.findings} <= {"weights-float16"}

    result = fv.compare(model, record(edited(twin, "conv4", 2, lambda bias: bias + 0.5), feeds), feeds)
    assert "rounding at 'conv4'" in result.verdict.text
    assert [(f.cause, f.nodes[0]) for f in result.findings if f.cause != "weights-float16"] == [("unknown", "conv4")]


def test_an_output_that_no_input_reaches_has_to_be_recorded_too():
    m = Model()
    model = m.proto(m.conv(m.input(1, 3, 4, 4), 3, 2), m.op("Neg", m.random(2, 3)))
    y, anchors = run_ort(model, m.feeds)
    for more, outcome in (
        ({"neg1_out": anchors}, "same"),
        ({"neg1_out": 2 * anchors}, "different"),
        ({}, "cannot-tell"),
    ):
        assert fv.compare(model, {"conv1_out": y, **more}, m.feeds).verdict.outcome == outcome


def test_tensors_that_a_fold_changed_are_no_fault_where_the_outputs_agree():
    m = Model()
    x = m.op("Add", m.op("Mul", m.op("Relu", m.input(2, 16, 8)), m.positive(8)), m.random(8) / 10)
    net = fv.load(m.proto(m.op("Tanh", m.op("Add", m.op("MatMul", x, m.random(8, 8) / 3), m.random(8) / 10))))
    folded = fv.fold(net)
    assert fv.compare(net, folded.run(m.feeds, [node.outputs[0] for node in folded.nodes]), m.feeds).verdict.same
