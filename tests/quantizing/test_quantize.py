import json

import numpy as np
import onnx
import pytest

import foldviz as fv
from foldviz.cli import main
from foldviz.quantizing import calibration
from foldviz.quantizing.refitting import refitted
from foldviz.quantizing.rounding import rounded
from tests.networks import run_ort
from tests.quantizing.nets import SPREAD, STRUCTURES, F, built, error, gathering, quantize_static, spreading

TINY, (IMAGES, _) = fv.examples.tiny(), fv.examples.samples()


def float_layers(model):
    dequantised = {node.output[0] for node in model.graph.node if node.op_type == "DequantizeLinear"}
    layers = (node for node in model.graph.node if node.op_type in ("Conv", "Gemm", "MatMul"))
    return [node.name for node in layers if not dequantised.issuperset(node.input)]


@pytest.mark.parametrize(("structure", "per_channel"), [(name, i % 2 == 0) for i, name in enumerate(STRUCTURES)])
def test_it_is_standard_8_bit_and_beats_onnx_runtime(structure, per_channel):
    model, x, unseen = built(structure)
    int8 = fv.quantize(fv.load(model), x, per_channel=per_channel)
    exported = int8.to_onnx()
    onnx.checker.check_model(exported, full_check=True)
    assert float_layers(exported) == int8.nodes_to_exclude == []
    assert per_channel == any(w.size > 1 for name, w in int8.weights.items() if name.endswith("_scale"))
    plain = quantize_static(fv.fold(fv.load(model)).to_onnx(), x, per_channel=per_channel)
    assert error(exported, model, unseen) < error(plain, model, unseen) / 3
    # The integer kernels take a bias to be in units of the input's step times the weight's.
    fused, spelt = (run_ort(exported, {"x1": unseen}, optimise)[0] for optimise in (True, False))
    assert np.linalg.norm(fused - spelt) < 0.05 * np.linalg.norm(spelt)


@pytest.mark.parametrize(
    "attrs",
    [
        {"strides": [2, 1], "pads": [0, 1, 2, 1]},
        {"dilations": [2, 2], "group": 2},
        {"auto_pad": "SAME_LOWER", "strides": [2, 2]},
        {"auto_pad": "SAME_UPPER", "strides": [2, 2], "group": 4},
    ],
)
def test_refitting_reads_each_window_as_the_convolution_does(attrs):
    model, x, unseen = built(lambda m, x: m.conv(m.conv(x, 3, 4), 4, 8, 3, **attrs), opset=11)
    plain = quantize_static(model, x)
    fitted = refitted(fv.load(plain), fv.load(model), [{"x1": x}]).to_onnx()
    assert error(fitted, model, unseen) < 1.05 * error(plain, model, unseen)  # other windows would ruin it


def test_rounding_with_compensation_beats_rounding_to_nearest():
    rng = np.random.default_rng(0)
    x = (rng.standard_normal((100, 5)) @ rng.standard_normal((5, 4000)) + 3).astype(F)[None]  # correlated inputs
    weight = rng.standard_normal((1, 10, 100)).astype(F)
    levels, steps, shift = rounded(weight, x, weight @ x, True, np.zeros((1, 10)))
    assert (levels == levels.round()).all()
    assert np.abs(levels).max() == 127
    step = np.abs(weight).max(axis=2, keepdims=True) / 127
    nearest = np.round(weight / step) * step @ x
    fitted = levels * steps[..., None] @ x + shift[..., None]
    assert np.linalg.norm(fitted - weight @ x) < np.linalg.norm(nearest - weight @ x) / 3


@pytest.mark.parametrize("joined", [True, False])
def test_boxes_and_scores_do_not_share_a_quantiser(joined):
    def detector(m, x):
        y = m.op("Relu", m.conv(x, 3, 8, 3))
        if not joined:
            return m.op("Conv", y, m.random(6, 8, 1, 1) * F([200] * 4 + [0.1] * 2)[:, None, None, None])
        boxes = m.op("Mul", m.conv(y, 8, 4), F(200))
        return m.op("Concat", boxes, m.op("Sigmoid", m.op("Mul", m.conv(y, 8, 2), F(0.1))), axis=1)

    model, x, unseen = built(detector)
    int8 = fv.quantize(fv.load(model), x).to_onnx()
    expected, actual = (run_ort(each, {"x1": unseen})[0][:, 4:] for each in (model, int8))
    assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)
    assert float_layers(int8) == []


@pytest.mark.parametrize(("op", "masked"), [("Add", -1e4), ("Add", np.finfo(F).min), ("Where", -np.inf)])
def test_a_mask_does_not_share_a_quantiser_with_the_scores(op, masked):
    def attention(m, x):
        scores, seen = m.op("MatMul", x, m.random(8, 8) / 3), np.tri(8, dtype=bool)
        operands = (seen, scores, F(masked)) if op == "Where" else (scores, np.where(seen, F(0), F(masked)))
        return m.op("MatMul", m.op("Softmax", m.op(op, *operands)), m.random(8, 4))

    model, x, unseen = built(attention)
    int8 = fv.quantize(fv.load(model), x)
    assert error(int8.to_onnx(), model, unseen) < 0.03
    assert set(int8.nodes_to_exclude) == {"softmax1", f"{op.lower()}1"}
    assert float_layers(int8.to_onnx()) == []


@pytest.mark.parametrize(
    "layers",
    [
        lambda m, x: m.op("Gemm", m.op("Flatten", x), m.random(192, 4), F([0.5])),
        lambda m, x: m.op("Gemm", m.op("Flatten", x), m.random(192, 4), m.random(4), alpha=0.1, beta=3.0),
        lambda m, x: m.conv(m.op("Clip", m.conv(x, 3, 4), F(1), F(4)), 4, 4),
    ],
    ids=["one bias for all channels", "alpha and beta", "a Clip that leaves out 0"],
)
def test_spellings_that_onnx_runtimes_quantiser_gets_wrong(layers):
    model, x, unseen = built(layers)
    assert error(fv.quantize(fv.load(model), x).to_onnx(), model, unseen) < 0.03


def test_outputs_that_are_not_finite_are_refused_with_advice_that_helps():
    def layers(m, x):  # the Sigmoid's small results round to 0
        scores = m.op("Sigmoid", m.op("Conv", m.op("Relu", m.conv(x, 3, 4)), m.random(4, 4, 1, 1), F([-6, 0, 0, 0])))
        return m.op("Log", m.op("Add", scores, F(1e-6)))

    model, x, unseen = built(layers)
    with pytest.raises(fv.FoldvizError, match=r"NaN or infinity.*max_error=0\.05"):
        fv.quantize(fv.load(model), x)
    assert error(fv.quantize(fv.load(model), x, max_error=0.05).to_onnx(), model, unseen) < 0.06


def test_a_shared_quantiser_behind_a_split_is_repaired():
    def detector(m, x):
        y = m.op("Sigmoid", m.conv(m.op("Relu", m.conv(x, 3, 8, 3)), 8, 9))
        centres, sizes, scores = m.op("Split", y, np.array([2, 2, 5]), axis=1, results=3)
        sizes = m.op("Mul", m.op("Pow", sizes, F(2)), F(400))
        return m.op("Concat", m.op("Mul", centres, F(400)), sizes, scores, axis=1)

    model, x, unseen = built(detector)
    repaired = fv.compare(fv.load(model), fv.load(quantize_static(model, x)), x[:16]).repaired().to_onnx()
    expected, actual = (run_ort(each, {"x1": unseen})[0][:, 4:] for each in (model, repaired))
    assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)


def test_a_largest_error_widens_few_nodes_and_lists_them(tmp_path):
    def layers(m, x):  # no factor crosses the Tanh, so its narrow channels are lost in 8 bits
        y = m.op("Relu", gathering(m, m.op("Tanh", spreading(m, m.op("Relu", m.conv(x, 3, 4)), 4))))
        return m.conv(m.op("Relu", m.conv(y, 6, 6)), 6, 4)

    model, x, unseen = built(layers)
    assert error(fv.quantize(fv.load(model), x).to_onnx(), model, unseen) > 0.1
    (path,) = fv.quantize(fv.load(model), x, max_error=0.05).save(tmp_path / "int8.onnx")
    excluded = fv.load(path).nodes_to_exclude
    assert error(path, model, unseen) < 0.06
    assert "conv2" in excluded
    assert "conv5" not in excluded
    elsewhere = quantize_static(
        fv.equalize(fv.load(model), x).to_onnx(), x, per_channel=True, nodes_to_exclude=excluded
    )
    assert error(elsewhere, model, unseen) < 0.1


def test_a_comparison_finds_no_fault_in_the_result():
    result = fv.compare(TINY, fv.quantize(TINY, IMAGES[:200], per_channel=False), IMAGES[200:264])
    assert result.verdict.outcome == "lossy"
    assert result.verdict.output_error < 0.02
    assert len(result.layers) == 16


def test_a_bias_that_was_folded_forward_is_no_fault_in_the_result():
    def layers(m, x):
        y = m.op("LayerNormalization", x, SPREAD, SPREAD / 4)
        y = m.op("Relu", m.op("MatMul", y, m.random(8, 16) / SPREAD[:, None] / F(3)))
        y = m.op("Add", m.op("MatMul", y, m.random(16, 8) / 8), m.random(8) / 6)
        return m.op("Add", m.op("MatMul", m.op("Add", x, y), m.random(8, 4)), m.random(4))

    model, x, _ = built(layers)
    net = fv.load(model)
    assert fv.compare(net, fv.quantize(net, x), x).verdict.outcome == "lossy"


def test_only_a_bounded_sample_of_the_inputs_is_kept(monkeypatch):
    monkeypatch.setattr(calibration, "MAX_SAMPLES", 40)
    stream = (np.full((4, 1, 28, 28), number, F) for number in range(200))
    numbers = [int(feeds["image"].max()) for feeds in calibration.draw_batches(TINY, stream)]
    assert len(numbers) == 40
    assert max(numbers) > 100


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fv.quantize(TINY, None), "needs real inputs"),
        (lambda: fv.quantize("tiny.onnx", IMAGES), "fv.load"),
        (lambda: fv.quantize(TINY, IMAGES * np.nan), "NaN"),
        (lambda: fv.quantize(TINY, IMAGES[:0]), "no sample"),
        (lambda: fv.quantize(TINY, IMAGES, max_error=0), "such as 0.05"),
        (lambda: fv.quantize(TINY, IMAGES, max_error=5), "such as 0.05"),
        (lambda: fv.quantize(TINY, IMAGES, max_error="5%"), "such as 0.05"),
        (lambda: fv.quantize(TINY, IMAGES[:1], max_error=0.05), "held out"),
        (lambda: fv.quantize(TINY, IMAGES[:8] * 0), "all zeros"),
        (lambda: fv.equalize(fv.quantize(TINY, IMAGES[:4]), IMAGES), "quantised already"),
        (lambda: fv.equalize(fv.Stepper(fv.examples.tiny("caffe")), IMAGES), 'target="onnx"'),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(fv.FoldvizError, match=message):
        call()


def test_the_command_writes_the_model_and_reports_its_error(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", IMAGES[:96])
    line = ["quantize", str(fv.examples.files("darknet")[0]), "--inputs", "x.npy", "-o"]
    assert main([*line, "int8.onnx", "--per-tensor", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["output_error"] < facts["onnxruntime_error"] / 2
    assert float_layers(onnx.load("int8.onnx")) == []
    assert main([*line, "int8.onnx"]) == 2
    assert main([*line, "even.onnx", "--equalize-only"]) == 0
    assert "groups of layers equalised" in capsys.readouterr().out
    assert main([*line[:2], "-o", "other.onnx"]) == 2
    assert "--inputs" in capsys.readouterr().err
