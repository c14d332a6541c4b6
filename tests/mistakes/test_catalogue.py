"""Each mistake computes what a converter that really makes it computes."""

from pathlib import Path

import numpy as np
import pytest

import foldviz as fv
from tests.diagnosis.architectures import PLACES, everything
from tests.diagnosis.converter import convert
from tests.networks import error_between, run_ort

MODEL, FEEDS = everything()
NET = fv.load(MODEL)
STD = NET.weights[NET.node("div1").inputs[1]].array().mean() * 1.7
PARAMETERS = {
    "moving-average-factor-ignored": {"factor": 312.5},
    "leaky-relu-slope": {"slope": 0.23},
    "resize-coordinate-mode": {"mode": "align_corners"},
    "input-normalisation": {"mean": NET.weights[NET.node("sub1").inputs[1]].array().ravel(), "std": STD},
}


def outputs(network):
    return run_ort(network.to_onnx(), FEEDS)


@pytest.mark.parametrize("cause", PLACES)
def test_a_planted_mistake_equals_the_faulty_conversion(cause):
    place = PLACES[cause][0]
    planted = fv.mistakes.plant(NET, cause, place, **PARAMETERS.get(cause, {}))
    faulty = run_ort(convert(MODEL, {place: cause}), FEEDS)
    harm = error_between(faulty, run_ort(MODEL, FEEDS))
    assert error_between(outputs(planted), faulty) < min(harm / 5, 2e-5 * np.abs(faulty[0]).max())
    assert planted.inexact
    assert set(NET.producers) <= set(planted.producers)


def test_every_mistake_has_a_place_and_reads_as_sentences():
    assert fv.mistakes.applicable(NET) == list(fv.mistakes.CATALOGUE.values())
    for mistake in fv.mistakes.CATALOGUE.values():
        assert mistake.explanation.endswith(".")
        assert mistake.fix.endswith(".")


def test_any_node_of_a_block_selects_it():
    causes = [[m.cause for m in fv.mistakes.applicable(NET, name)] for name in ("conv2", "bn2", "leakyrelu1")]
    assert causes[0] == causes[1] == causes[2]
    assert {"leaky-relu-slope", "padding-shifted", "wrong-epsilon"} <= set(causes[0])
    assert {"wrong-scale-axis", "pool-ceil-mode", "input-channel-order"}.isdisjoint(causes[0])


def test_planting_shares_what_it_does_not_touch():
    planted = fv.mistakes.plant(NET, "mean-not-subtracted", "conv3")
    assert [node.name for node in planted.nodes if node is not NET.by_name[node.name]] == ["bn3"]
    assert not NET.inexact


@pytest.mark.parametrize(
    ("cause", "axes"), [("weights-int8-per-tensor", None), ("weights-int8-per-channel", (1, 2, 3))]
)
def test_rounding_applies_to_the_folded_weights(cause, axes):
    folded = fv.fold(fv.mistakes.plant(NET, cause, "conv3"))
    weight = folded.weights[folded.node("conv3").inputs[1]].array()
    levels = 127 * weight / np.abs(weight).max(axes, keepdims=True)
    np.testing.assert_allclose(levels, levels.round(), atol=1e-4)


def test_overflow_and_clipping_show_in_the_block():
    overflowing = fv.mistakes.plant(NET, "float16-overflow", "conv3")
    assert np.isinf(overflowing.run(FEEDS, ["conv3_out"])["conv3_out"]).any()
    clipped = fv.mistakes.plant(NET, "activation-range-clipped", "conv3", limit=0.5)
    assert clipped.run(FEEDS, ["hardswish1_out"])["hardswish1_out"].max() == pytest.approx(0.5)


@pytest.mark.parametrize("cause", ["wrong-epsilon", "conv-bias-dropped", "wrong-scale-axis", "kernel-transposed"])
def test_what_if_refolds_a_block_that_is_folded_already(cause):
    stepper = fv.Stepper(NET)
    right = stepper.finish()
    step = fv.mistakes.what_if(stepper, cause, "conv3")
    assert step.nodes == ("conv3",)
    assert stepper.network.inexact
    assert stepper.network.batchnorms == right.batchnorms
    assert error_between(outputs(stepper.network), outputs(fv.mistakes.plant(NET, cause, "conv3"))) < 2e-5
    stepper.undo()
    assert stepper.network.to_onnx() == right.to_onnx()


def test_what_ifs_add_up():
    stepper, planted = fv.Stepper(NET), NET
    stepper.finish()
    for cause, layer in [("bn-dropped", "conv2"), ("kernel-transposed", "conv3"), ("mean-not-subtracted", "conv3")]:
        fv.mistakes.what_if(stepper, cause, layer)
        planted = fv.mistakes.plant(planted, cause, layer)
    assert error_between(outputs(stepper.network), outputs(planted)) < 2e-5


@pytest.mark.parametrize(
    ("arguments", "parameters", "message"),
    [
        (("wrong-epsilom",), {}, "Did you mean 'wrong-epsilon'"),
        (("wrong-epsilon", "nowhere"), {}, "no layer named 'nowhere'"),
        (("leaky-relu-slope", "conv3"), {}, "cannot be made in Conv 'conv3'. Possible there: wrong-epsilon"),
        (("wrong-epsilon",), {"eps": 1}, "no parameter eps. It takes epsilon"),
        (("wrong-epsilon",), {"epsilon": "large"}, "cannot be made with"),
        (("resize-coordinate-mode",), {"mode": "corners"}, "no coordinate mode 'corners'"),
    ],
)
def test_a_bad_request_names_its_cause(arguments, parameters, message):
    with pytest.raises(fv.FoldvizError, match=message):
        fv.mistakes.plant(NET, *arguments, **parameters)


def test_the_manual_lists_every_cause():
    manual = (Path(__file__).parents[2] / "docs" / "debugging.md").read_text(encoding="utf-8")
    assert [cause for cause in fv.mistakes.CATALOGUE if f"| `{cause}` |" not in manual] == []
