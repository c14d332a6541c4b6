import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import foldviz as fv
from foldviz.cli import main
from tests.drift.twins import halved
from tests.networks import run_ort
from tests.quantizing.nets import F, built, error, gathering, quantize_static, spreading

TINY, (IMAGES, _) = fv.examples.tiny(), fv.examples.samples()


def one_bad_tensor(m, x):
    """No factor crosses the Tanh, so only widening helps. The other layers hold most of the weights."""
    y = m.op("Relu", gathering(m, m.op("Tanh", spreading(m, x, 3))))
    for channels in (6, *[32] * 7):
        y = m.op("Relu", m.op("Conv", y, m.random(32, channels, 1, 1) / F(4)))
    return y


def cancelling_norm(m, x):
    """The BatchNorm takes away a large offset, which an unfolded quantiser has to span."""
    y = m.op("Conv", x, m.random(8, 3, 3, 3) / F(5), np.full(8, 200, F))
    return m.conv(m.op("BatchNormalization", y, *(np.full(8, value, F) for value in (1, 0, 200, 1))), 8, 4)


def outlier(m, x):
    return m.conv(m.op("Exp", m.op("Mul", m.conv(x, 3, 8, bias=False), F(0.1))), 8, 4)


def follow(remedy, net, base, x):
    """Do what the advice says, with the real quantiser."""
    options = {"per_channel": remedy.per_channel, "nodes_to_exclude": list(remedy.nodes_to_exclude)}
    if remedy.name == "quantize":
        return fv.quantize(net, x, per_channel=remedy.per_channel).to_onnx()
    if remedy.name == "percentile":
        options["calibrate_method"] = quantization.CalibrationMethod.Percentile
    changed = {"fold-first": lambda: fv.fold(net), "equalize": lambda: fv.equalize(net, x, remedy.per_channel)}
    return quantize_static(changed.get(remedy.name, lambda: base)().to_onnx(), x, **options)


@pytest.mark.parametrize(
    ("structure", "folded", "calibrated", "expected", "useless"),
    [
        ("hardswish", True, 1, {"quantize", "equalize"}, {"fold-first", "recalibrate"}),
        (cancelling_norm, False, 1, {"fold-first"}, {"per-channel"}),
        (one_bad_tensor, True, 1, {"widen"}, {"recalibrate"}),
        (outlier, True, 20, {"recalibrate"}, {"fold-first"}),
    ],
)
def test_each_printed_remedy_lowers_the_error(structure, folded, calibrated, expected, useless):
    model, x, unseen = built(structure)
    net = fv.load(model)
    base = fv.fold(net) if folded else net
    twin = quantize_static(base.to_onnx(), calibrated * x)
    result = fv.compare(net, twin, x)
    names, errors = [remedy.name for remedy in result.remedies], [remedy.error for remedy in result.remedies]
    assert expected <= set(names)
    assert useless.isdisjoint(names)
    assert errors == sorted(errors)
    assert folded or "folding has spread" not in repr(result.findings)
    before = error(twin, model, unseen)
    for remedy in result.remedies:
        assert remedy.advice in repr(result.findings)
        after = error(follow(remedy, net, base, x), model, unseen)
        assert after < 0.9 * before
        assert after == pytest.approx(remedy.error, rel=0.5)
    repaired = result.repaired()
    assert error(repaired.to_onnx(), model, unseen) == pytest.approx(errors[0], rel=0.5)
    weights = [w for w in repaired.weights.values() if len(w.shape) == 4]
    assert sum(w.nbytes for w in weights) <= 2 * sum(w.size for w in weights)


def test_per_channel_weights_are_advised_where_they_help():
    images = IMAGES[:160]
    twin = quantize_static(fv.fold(TINY).to_onnx(), images)
    result = fv.compare(TINY, twin, images)
    (remedy,) = (each for each in result.remedies if each.name == "per-channel")
    followed = follow(remedy, TINY, fv.fold(TINY), images)
    assert error(followed, TINY.to_onnx(), IMAGES[160:]) < 0.8 * error(twin, TINY.to_onnx(), IMAGES[160:])
    these, those = (run_ort(each, {"image": images})[0].argmax(1) for each in (TINY.to_onnx(), twin))
    assert result.agreement == np.mean(these == those)
    assert "Top-1 agreement on 160 samples" in repr(result)


def test_random_inputs_give_no_remedy():
    model, x, _ = built("relu")
    result = fv.compare(model, quantize_static(model, x))
    assert not result.remedies
    assert "real inputs" in repr(result.remedies)


def test_the_command_and_the_report_list_them(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model, x, unseen = built("silu")
    onnx.save(model, "float.onnx")
    onnx.save(quantize_static(fv.fold(fv.load(model)).to_onnx(), x, per_channel=True), "int8.onnx")
    np.save("x.npy", x)
    line = ["compare", "float.onnx", "int8.onnx", "--inputs", "x.npy"]
    main([*line, "--html", "report.html", "--repair", "better.onnx"])
    assert "Equalise first" in capsys.readouterr().out
    assert "Equalise first" in (tmp_path / "report.html").read_text("utf-8")
    assert error("better.onnx", model, unseen) < error("int8.onnx", model, unseen) / 3
    main([*line, "--no-remedies"])
    assert "Equalise first" not in capsys.readouterr().out


@pytest.mark.parametrize("form", [quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator])
def test_sensitivity_is_what_one_quantiser_alone_costs(form):
    model, x, _ = built(lambda m, x: m.conv(gathering(m, m.op("Relu", spreading(m, x, 3))), 6, 4))
    folded = fv.fold(fv.load(model))
    twin = quantize_static(folded.to_onnx(), x, per_channel=True, quant_format=form)
    table = fv.compare(model, twin, x[:4]).sensitivity
    assert [row.kind for row in table].count("weight") == 3
    assert sum(row.share for row in table) == pytest.approx(1)
    worst = next(row for row in table if row.kind == "activation")
    assert worst.layer.startswith("conv1")

    values = folded.run(x, ["relu1_out"])["relu1_out"]
    step, rest = values.max() / 255, folded.piece(inputs=["relu1_out"]).to_onnx()
    exact, coarse = (run_ort(rest, {"relu1_out": each})[0] for each in (values[:4], np.rint(values[:4] / step) * step))
    assert worst.error == pytest.approx(np.linalg.norm(coarse - exact) / np.linalg.norm(exact), rel=0.02)


def test_sensitivity_finds_the_float16_tensor_that_loses_its_digits():
    model, x, _ = built(cancelling_norm)
    table = fv.compare(model, halved(model), x[:4]).sensitivity
    assert (table[0].layer, table[0].kind) == ("conv1", "activation")
    assert table[0].share > 0.9
    assert not fv.compare(model, model, x[:4]).sensitivity


def test_a_scale_per_channel_comes_with_the_opset_that_it_needs():
    def layers(m, x):  # only the narrow filter reaches the output
        y = m.op("Conv", x, m.random(2, 3, 3, 3) * F([0.01, 1])[:, None, None, None])
        return m.op("Conv", m.op("Clip", y, F(0), F(0.1)), m.random(4, 2, 1, 1) * F([1, 0])[:, None, None])

    model, x, unseen = built(layers, opset=11)
    twin = quantize_static(model, x)
    (remedy,) = (each for each in fv.compare(fv.load(model), twin, x).remedies if each.name == "per-channel")
    assert "opset 13" in remedy.advice
    followed = quantize_static(onnx.version_converter.convert_version(model, 13), x, per_channel=True)
    assert error(followed, model, unseen) < error(twin, model, unseen) / 2
