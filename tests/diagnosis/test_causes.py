"""Faults made by a converter that knows nothing of the catalogue are found, named and repaired."""

import numpy as np
import pytest

import foldviz as fv
from tests.diagnosis.architectures import PLACES, everything
from tests.diagnosis.converter import convert
from tests.networks import Model, error_between, run_ort

MODEL, FEEDS = everything()
NET = fv.load(MODEL)
ONE = {name: array[:2] for name, array in FEEDS.items()}
BATCHNORMS = [node.name for node in NET.nodes if node.op == "BatchNormalization"]
LAYERS = [node.name for node in NET.nodes if node.op in ("Conv", "Gemm")]
FORMS = ["plain", "channels-last+decomposed", "keep-bn+onnxruntime"]


def compared(faults, form="plain"):
    return fv.compare(NET, fv.load(convert(MODEL, faults, form, ONE)), ONE)


def named(result):
    return [(finding.cause, finding.nodes[0]) for finding in result.findings]


def assert_repairs(result, tolerance=2e-5):
    assert error_between(run_ort(result.repaired().to_onnx(), ONE), run_ort(MODEL, ONE)) < tolerance


@pytest.mark.parametrize("form", [*FORMS, "float16", "int8"])
def test_a_correct_conversion_has_no_finding(form):
    assert named(compared({}, form)) == []


@pytest.mark.parametrize(("index", "cause"), list(enumerate(PLACES)))
def test_each_cause_is_named_and_repaired(index, cause):
    place, first = PLACES[cause]
    result = compared({place: cause}, FORMS[index % len(FORMS)])
    assert named(result) == [(cause, first)]
    assert result.findings[0].share > 0.95
    assert_repairs(result)


@pytest.mark.parametrize(
    ("faults", "parameters", "words"),
    [
        ({"bn3": "odd-epsilon"}, {"epsilon": 0.0037}, "matches epsilon 0.0037; the original says 1e-05"),
        ({"bn3": "moving-average-factor-ignored"}, {"factor": 312.5}, "a factor of 312.5"),
        ({"leakyrelu1": "leaky-relu-slope"}, {"slope": 0.23}, "a slope of 0.23; the original says 0.1"),
        ({"resize1": "resize-coordinate-mode"}, {"mode": "align_corners"}, "the original says half_pixel"),
    ],
)
def test_parameters_are_fitted(faults, parameters, words):
    (finding,) = compared(faults).findings
    assert finding.parameters == parameters
    assert words in finding.explanation


def test_the_normalisation_of_the_input_is_fitted():
    (finding,) = compared({"div1": "input-normalisation"}).findings
    mean, std = (NET.weights[NET.node(name).inputs[1]].array().ravel() for name in ("sub1", "div1"))
    assert finding.parameters["mean"] == pytest.approx(mean, abs=1e-4)
    assert finding.parameters["std"] == pytest.approx([std.mean() * 1.7] * 3, rel=1e-4)


def test_the_worst_channel_of_a_wrong_epsilon_is_that_of_small_variance():
    assert compared({"bn3": "wrong-epsilon"}).findings[0].channels[0] == 1


@pytest.mark.parametrize(
    ("cause", "places", "form"),
    [
        ("wrong-epsilon", BATCHNORMS, "plain"),
        ("wrong-epsilon", BATCHNORMS, "float16"),
        ("epsilon-outside-sqrt", BATCHNORMS, "channels-last"),
        ("weights-float16", LAYERS, "plain"),
        ("weights-int8-per-tensor", LAYERS, "decomposed"),
    ],
)
def test_a_fault_in_all_layers_is_one_finding(cause, places, form):
    result = compared(dict.fromkeys(places, cause), form)
    assert named(result) == [(cause, "conv1")]
    assert set(places) <= set(result.findings[0].nodes)


def test_several_faults_are_all_found():
    result = compared({"bn2": "bn-dropped", "conv3": "kernel-transposed", "bn9": "bn-dropped"})
    assert named(result) == [("bn-dropped", "conv2"), ("kernel-transposed", "conv3"), ("bn-dropped", "gemm1")]
    assert_repairs(result)


@pytest.mark.parametrize(
    "faults",
    [
        {"bn3": "mean-not-subtracted", "conv3": "kernel-transposed"},
        {**dict.fromkeys(BATCHNORMS, "wrong-epsilon"), "conv3": "kernel-transposed"},
        {**dict.fromkeys(LAYERS, "weights-float16"), "bn3": "gamma-beta-swapped"},
    ],
)
def test_two_faults_in_one_block(faults):
    assert sorted(cause for cause, _ in named(compared(faults))) == sorted(set(faults.values()))


@pytest.mark.parametrize("form", ["float16+channels-last", "int8"])
@pytest.mark.parametrize("cause", ["mean-not-subtracted", "kernel-transposed", "bn-dropped", "leaky-relu-slope"])
def test_a_fault_shows_through_a_coarse_number_type(cause, form):
    place, first = PLACES[cause]
    result = compared({place: cause}, form)
    assert named(result) == [(cause, first)]
    assert_repairs(result, 0.15 if form == "int8" else 0.01)


@pytest.mark.parametrize(
    ("place", "fault", "cause", "first", "words"),
    [
        ("conv3", "kernel-flipped", "weights-rearranged", "conv3", "flipped, in reverse order along"),
        ("conv3", "filter-zeroed", "weights-differ", "conv3", "is zero in 1 of 6 channels"),
        ("conv4", "weights-noisy", "weights-differ", "conv4", "The weight of Conv 'conv4' differs"),
        ("bn5", "beta-negated", "weights-differ", "conv4", "The bias of Conv 'conv4' differs"),
        ("relu1", "activation-dropped", "operator-missing", "relu1", "lacks Relu 'relu1'"),
        ("leakyrelu1", "activation-swapped", "activation-differs", "leakyrelu1", "the original applies LeakyRelu"),
        ("maxpool1", "pool-swapped", "operator-missing", "maxpool1", "has AveragePool"),
    ],
)
def test_what_the_catalogue_lacks_gets_a_general_cause(place, fault, cause, first, words):
    result = compared({place: fault})
    (finding,) = result.findings
    assert (finding.cause, finding.nodes[0]) == (cause, first)
    assert words in finding.explanation
    assert_repairs(result)


def test_findings_read_as_text_and_export_as_rows():
    findings = compared({"bn3": "wrong-epsilon"}).findings
    assert repr(findings).startswith("wrong-epsilon: In 'conv3', the BatchNorm was folded with another epsilon")
    assert "removes 100% of the output error" in repr(findings)
    assert "<b>Fix:</b> Read epsilon" in findings._repr_html_()
    assert findings.records()[0]["nodes"] == ["conv3", "bn3", "hardswish1"]


def test_repair_changes_only_the_faulty_weights():
    result = compared({"bn3": "wrong-epsilon"}, "channels-last+onnxruntime")
    before, after = result.converted, result.repaired()
    assert [(node.name, node.op) for node in after.nodes] == [(node.name, node.op) for node in before.nodes]
    assert sum(node is not before.by_name[node.name] for node in after.nodes) == 1


def test_a_repaired_network_is_no_longer_inexact(tmp_path):
    tiny, images = fv.examples.tiny(), fv.examples.samples()[0][:4]
    result = fv.compare(tiny, fv.fold(fv.mistakes.plant(tiny, "bn-dropped", "block2.a.conv")), images)
    (path,) = result.repaired().save(tmp_path / "repaired.onnx")
    np.testing.assert_allclose(run_ort(path, {"image": images})[0], tiny.run(images)["logits"], atol=1e-4)


@pytest.mark.parametrize("format", ["onnx", "caffe", "darknet"])
def test_every_mistake_that_applies_is_named_in_a_trained_network(format):
    tiny, images = fv.examples.tiny(format), fv.examples.samples()[0][:2]
    layer = [node.name for node in tiny.nodes if node.op == "Conv"][3]
    for mistake in fv.mistakes.applicable(tiny, layer):
        planted = fv.fold(fv.mistakes.plant(tiny, mistake, layer), target="onnx")
        assert named(fv.compare(tiny, planted, images)) == [(mistake.cause, layer)]


@pytest.mark.parametrize("names", [("a.prototxt", "a.caffemodel"), ("a.cfg", "a.weights")])
def test_a_repaired_network_saves_in_its_own_format(names, tmp_path):
    tiny, images = fv.examples.tiny("caffe" if "a.prototxt" in names else "darknet"), fv.examples.samples()[0][:1]
    layer = [node.name for node in tiny.nodes if node.op == "Conv"][3]
    faulty = fv.fold(fv.mistakes.plant(tiny, "mean-not-subtracted", layer))
    twin = fv.load(*faulty.save(*(tmp_path / name for name in names), allow_inexact=True))
    paths = fv.compare(tiny, twin, images).repaired().save(*(tmp_path / name for name in names))
    (expected,), (actual,) = (network.run(images).values() for network in (tiny, fv.load(*paths)))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_faults_on_both_sides_of_a_moved_scale_are_named():
    m = Model()
    x = m.conv(m.input(2, 3, 8, 8), 3, 4)
    for _ in range(3):  # each positive scale can move back through its Relu
        x = m.conv(m.bn(m.op("Relu", x), 4), 4, 4, 3, pads=[1] * 4)
    net = fv.load(m.proto(x))
    twin = fv.fold(fv.mistakes.plant(net, "folded-through-padding"))
    assert named(fv.compare(net, twin, m.feeds)) == [("folded-through-padding", "bn1")]


def test_weights_that_were_rounded_before_a_later_fold_are_named():
    twin = fv.fold(fv.mistakes.plant(NET, "weights-int8-per-tensor", "conv1"))  # the input's scale comes in afterwards
    assert named(fv.compare(NET, twin, ONE)) == [("weights-int8-per-tensor", "conv1")]


def test_a_batchnorm_that_went_forward_is_not_called_dropped():
    m = Model()
    model = m.proto(m.conv(m.bn(m.conv(m.input(2, 3, 8, 8), 3, 4), 4), 4, 4, 3, pads=[1] * 4))
    result = fv.compare(fv.load(model), fv.load(convert(model, {"bn1": "folded-through-padding"})), m.feeds)
    assert named(result) == [("folded-through-padding", "bn1")]
