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
    assert (result.verdict.outcome, result.number_type) == ("lossy", "float16")
    assert "first layers show float16" in result.verdict.text
    assert fv.compare(model, record(twin, feeds), feeds, number_type="tf32").verdict.outcome == "lossy"
    assert fv.compare(model, record(twin, feeds), feeds, number_type="float32").verdict.outcome == "different"

    result = fv.compare(model, record(edited(twin, "conv4", 2, lambda bias: bias + 0.5), feeds), feeds)
    assert "rounding at 'conv4'" in result.verdict.text
    assert [(f.cause, f.nodes[0]) for f in result.findings if f.cause != "weights-float16"] == [("unknown", "conv4")]


def test_a_small_mistake_in_every_layer_is_not_taken_for_rounding(tmp_path):
    model, feeds = residual()
    twin = model
    for index in range(1, 7):
        twin = edited(twin, f"bn{index}", 4, lambda variance: variance + 1e-3)
    result = fv.compare(model, record(twin, feeds), feeds)
    assert (result.number_type, result.verdict.same) == ("float32", False)


def in_int8(arrays):
    """Each array on the 8-bit grid that spans it, and those grids."""
    grids = {name: (np.ptp(x) / 255, round(-128 - 255 * x.min() / np.ptp(x))) for name, x in arrays.items()}
    levels = {name: (arrays[name] / step).round() + zero for name, (step, zero) in grids.items()}
    return {name: q.clip(-128, 127).astype(np.int8) for name, q in levels.items()}, grids


def test_int8_is_stated_by_its_scales_or_seen_in_its_values(tmp_path):
    model, feeds = residual()
    levels, grids = in_int8(record(model, feeds))
    (tmp_path / "scales.json").write_text(json.dumps({name: [float(s), z] for name, (s, z) in grids.items()}))
    real = {name: (levels[name] - np.float32(zero)) * step for name, (step, zero) in grids.items()}
    for arrays, scales in ((levels, grids), (levels, tmp_path / "scales.json"), (real, None)):
        result = fv.compare(model, arrays, feeds, scales=scales)
        assert (result.verdict.outcome, result.number_type, len(result.layers)) == ("lossy", "int8", 7)

    levels, grids = in_int8(record(edited(model, "bn4", 2, lambda bias: bias + 2), feeds))
    assert suspects(fv.compare(model, levels, feeds, scales=grids)) == ["conv4"]
    for options, message in (
        ({}, "Give their scales"),
        ({"scales": {"blob": 1.0}}, "no tensor named 'blob'"),
        ({"scales": {"blob0": [1, 2, 3]}}, "scale, zero point"),
        ({"scales": grids, "number_type": "half"}, "no number type"),
    ):
        with pytest.raises(fv.FoldvizError, match=message):
            fv.compare(model, levels, feeds, **options)


def test_every_fault_is_found_behind_one_that_ruins_all_later_tensors():
    m = Model()
    x = m.input(4, 6, 8, 8)
    for _ in range(7):
        x = m.op("Relu", m.conv(x, 6, 6))
    model = twin = m.proto(m.op("Flatten", x))
    for layer in ("conv2", "conv4", "conv6"):
        twin = edited(twin, layer, 1, lambda weight: m.random(*weight.shape) * weight.std())
    result = fv.compare(model, record(twin, m.feeds), m.feeds)
    assert suspects(result) == ["conv2", "conv4", "conv6"]
    assert [node for finding in result.findings for node in finding.nodes if "conv" in node] == suspects(result)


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
