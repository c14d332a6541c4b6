"""Branches, Pads, norms and odd spellings. ONNX Runtime judges each result, and foldviz's own checks must agree."""

import numpy as np
import onnx
import pytest

import foldviz as fv
from foldviz.drift.fold_check import verify
from tests.networks import Model, error_between, run_ort

SAME = {"pads": [1] * 4}


def folded(m, *outputs, open_rank=False, **options):
    """The operators that are left, and the kinds of refusal."""
    model = m.proto(*outputs)
    for port in (*model.graph.input, *model.graph.output) if open_rank else ():
        port.type.tensor_type.ClearField("shape")
    stepper = fv.Stepper(net := fv.load(model), **options)
    result = stepper.finish()
    assert error_between(run_ort(result.to_onnx(), m.feeds), run_ort(model, m.feeds)) < 1e-5
    assert all(step.title in str(step.formula(0)) and step.detail for step in stepper.steps)
    if not open_rank:
        onnx.checker.check_model(result.to_onnx(), full_check=True)
        assert verify(net, result).passed and fv.compare(net, result).verdict.same
    return " ".join(node.op for node in result.nodes), [refusal.kind for refusal in stepper.refusals]


def pad(m, x, *operands, **attrs):
    return m.op("Pad", x, np.array([0, 0, 1, 2, 0, 0, 1, 0]), *operands, **attrs)


def linear(m, x, inputs=6, outputs=6):
    return m.op("Add", m.op("MatMul", x, m.random(inputs, outputs)), m.random(outputs))


def rejoined(m, x):
    y = m.op("ConvTranspose", x, m.random(4, 4, 1, 1))
    pooled = (m.op("AveragePool", y, kernel_shape=[size] * 2, pads=[size // 2] * 4) for size in (3, 5))
    return m.bn(m.op("Add", m.op("Add", y, next(pooled)), next(pooled)), 4)


def shared_conv(m, x):
    y = m.conv(x, 4, 4, 3, **SAME)
    return m.op("Mul", m.op("Add", y, m.conv(x, 4, 4)), y)


IMAGES = {
    "residual": (lambda m, x: m.op("Sub", x, m.conv(x, 4, 4, 3, **SAME)), "Conv", []),
    "groups": (lambda m, x: m.op("Sum", m.conv(x, 4, 4, 3, group=2, **SAME), m.conv(x, 4, 4, group=4), x), "Conv", []),
    "auto_pad": (
        lambda m, x: m.op("Add", *(m.conv(x, 4, 4, k, auto_pad="SAME_LOWER", strides=[2, 2]) for k in (1, 3))),
        "Conv",
        [],
    ),
    "dilated": (lambda m, x: m.op("Add", m.conv(x, 4, 4, 3, dilations=[2, 2], pads=[2] * 4), m.bn(x, 4)), "Conv", []),
    "other terms": (
        lambda m, x: m.op("Sub", m.op("Add", m.conv(x, 4, 4), m.op("Tanh", x)), m.conv(x, 4, 4, 3, **SAME)),
        "Tanh Conv Add",
        [],
    ),
    "costly": (
        lambda m, x: m.op("Add", m.conv(x, 4, 4, 3, dilations=[3, 3], pads=[3] * 4), m.conv(x, 4, 4, 3, **SAME)),
        "Conv Conv Add",
        ["no-saving"],
    ),
    "broadcast channel": (lambda m, x: m.op("Add", m.conv(x, 4, 1), x), "Conv Add", ["misaligned"]),
    "broadcast pixel": (lambda m, x: m.op("Add", m.conv(x, 4, 4, 6), x), "Conv Add", ["misaligned"]),
    "second reader": (shared_conv, "Conv Conv Add Mul", ["second-reader"]),
    "two maps of one Conv": (lambda m, x: m.op("Add", m.bn(y := m.conv(x, 4, 4), 4), m.bn(y, 4)), "Conv", []),
    "rejoining": (rejoined, "ConvTranspose AveragePool Add AveragePool Add", []),
    "pad ahead": (lambda m, x: m.conv(pad(m, x), 4, 4, 3, strides=[2, 2], **SAME), "Conv", []),
    "pad behind": (lambda m, x: m.bn(pad(m, m.conv(x, 4, 4, bias=False, strides=[2, 2])), 4), "Conv", []),
    "pad behind a bias": (lambda m, x: pad(m, m.conv(x, 4, 4)), "Conv Pad", []),
    "pad of ones": (lambda m, x: m.conv(pad(m, x, np.float32(1)), 4, 4), "Pad Conv", ["padding"]),
    "mirrored": (lambda m, x: m.conv(pad(m, x, mode="reflect"), 4, 4), "Pad Conv", ["padding"]),
    "pixel shuffle": (
        lambda m, x: m.bn(m.op("DepthToSpace", m.conv(x, 4, 8), blocksize=2, mode="CRD"), 2),
        "Conv DepthToSpace",
        [],
    ),
    "spellings": (
        lambda m, x: m.bn(m.op("Add", *[m.op("Neg", m.op("Cast", m.conv(x, 4, 4), to=1))] * 2), 4),
        "Conv",
        [],
    ),
    "split": (
        lambda m, x: m.op("BatchNormalization", m.conv(x, 4, 4), *m.op("Split", m.positive(16), results=4)),
        "Conv",
        [],
    ),
}


@pytest.mark.parametrize("case", IMAGES)
def test_structures_of_convs(case):
    make, ops, refusals = IMAGES[case]
    m = Model()
    assert folded(m, make(m, m.input(2, 4, 6, 6, dynamic=True))) == (ops, refusals)


def test_a_split_stays_for_its_other_readers():
    m = Model()
    *parameters, other = m.op("Split", m.positive(20), results=5)
    y = m.op("BatchNormalization", m.conv(m.input(1, 4, 4, 4), 4, 4), *parameters)
    assert folded(m, m.op("Max", y, other))[0] == "Split Conv Max"


def test_the_step_shows_its_kernels_and_counts_its_savings():
    m = Model()
    x = m.input(1, 4, 5, 5)
    y = m.op("Sum", m.conv(x, 4, 4, 3, bias=False, **SAME), m.conv(x, 4, 4, bias=False), x)
    net = fv.load(m.proto(y))
    (step,) = fv.Stepper(net).steps
    large, small, identity, total = step.formula(2).grids
    assert identity.rows == (("", "", ""), ("", "1", ""), ("", "", "")) and small.rows[0] == ("", "", "")
    assert total.rows[0] == large.rows[0]
    centre = net.weights["w1"].array()[2, 2, 1, 1] + net.weights["w2"].array()[2, 2, 0, 0] + 1
    assert float(total.rows[1][1].replace("−", "-")) == pytest.approx(centre, rel=0.01)
    assert step.savings[:3] == (2, 16, 16 * 25 + 100)


@pytest.mark.parametrize("pick", ["Gather", "Split"])
def test_attentions_scalar_goes_into_a_packed_linear(pick):
    m = Model()
    packed = m.op("Reshape", linear(m, m.input(2, 5, 6), 6, 18), np.array([2, 5, 3, 2, 3]))
    packed = m.op("Transpose", packed, perm=[2, 0, 3, 1, 4])
    if pick == "Gather":
        q, k, v = (m.op("Gather", packed, np.array(index)) for index in range(3))
    else:
        q, k, v = (m.op("Squeeze", part, np.array([0])) for part in m.op("Split", packed, results=3))
    scores = m.op("MatMul", m.op("Tanh", q), m.op("Transpose", k, perm=[0, 1, 3, 2]))
    ops, _ = folded(m, m.op("MatMul", m.op("Softmax", m.op("Div", scores, np.float32(3))), v))
    assert "Div" not in ops


def test_a_matmul_of_unknown_rank_takes_maps_of_its_last_axis():
    m = Model()
    y = m.op("Mul", m.op("Tanh", m.op("Mul", linear(m, m.input(6, 6, 6)), m.positive(6))), m.positive(6))
    assert folded(m, linear(m, y), open_rank=True)[0] == "MatMul Add Tanh MatMul Add"
    m = Model()  # a BatchNorm's axis is the last only at rank 2
    y = m.bn(m.op("MatMul", m.input(6, 6, 6), m.random(6, 6)), 6)
    assert folded(m, y, open_rank=True) == ("MatMul BatchNormalization", ["unknown-shape"])


@pytest.mark.parametrize("op", ["LayerNormalization", "RMSNormalization", "GroupNormalization"])
def test_a_fused_norm_folds_when_asked(op):
    m, grouped = Model(opset=23), op.startswith("Group")
    parameters = [m.positive(6), m.random(6)][: 1 if op.startswith("RMS") else 2]
    y = m.op(op, m.input(2, 6, 6), *parameters, **{"num_groups": 2} if grouped else {})
    outputs = [m.op("Conv", y, m.random(3, 6, 1)) if grouped else linear(m, y) for _ in range(2)]
    ops, refusals = folded(m, *outputs)
    assert refusals == ["no-saving"] and folded(m, *outputs, kinds="norm") == (ops, [])
    result = fv.fold(fv.load(m.proto(*outputs)), kinds="norm")
    assert (result.weights[result.nodes[0].inputs[1]].array() == 1).all()
    assert folded(m, *outputs, y, kinds="norm")[1] == ["graph-output"]


def test_a_fused_norm_takes_the_maps_behind_it():
    m = Model()
    y = m.op("LayerNormalization", m.input(2, 5, 6), m.positive(6))
    assert folded(m, m.op("Add", m.op("Mul", y, m.random(6)), m.random(6)))[0] == "LayerNormalization"


def test_two_norms_do_not_hand_their_gammas_to_and_fro():
    m = Model()
    terms = (m.op("LayerNormalization", m.input(2, 6), m.positive(6)) for _ in range(2))
    assert folded(m, linear(m, m.op("Add", *terms)), kinds="norm")[1] == ["not-linear"] * 2
