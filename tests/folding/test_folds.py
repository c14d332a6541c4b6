"""Each kind of fold, judged by ONNX Runtime on the original model."""

import numpy as np
import onnx
import pytest
from onnx import helper

import foldviz as fv
from tests.networks import Model, conv_bn_relu, error_between, run_ort


def folded_ops(m, *outputs, tolerance=1e-5, functions=(), **options):
    model = m.proto(*outputs, functions=functions)
    folded = fv.fold(fv.load(model), **options)
    exported = folded.to_onnx()
    onnx.checker.check_model(exported, full_check=True)
    assert error_between(run_ort(exported, m.feeds), run_ort(model, m.feeds)) < tolerance
    return [node.op for node in folded.nodes]


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("group", [1, 2, 4])
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_backward_into_convolutions(op, group, rank):
    m = Model()
    y = m.op(op, m.input(2, 4, *[5] * rank), m.random(4, 4 // group, *[2] * rank), group=group)
    assert folded_ops(m, m.bn(y, 4, gamma=[1, -2, 0, 0.5], epsilon=1e-2)) == [op]


def test_matmul_and_add_become_one_gemm():
    m = Model()
    y = m.op("Add", m.op("MatMul", m.input(3, 4), m.random(4, 4)), m.random(4))
    assert folded_ops(m, m.bn(y, 4)) == ["Gemm"]


def test_forward_into_several_readers_at_once():
    m = Model()
    y = m.bn(m.input(2, 4, 3, 3), 4)
    dense = m.op("Gemm", m.op("Flatten", y), m.random(5, 36), m.random(5), transB=1, alpha=0.5, beta=2.0)
    assert folded_ops(m, m.conv(y, 4, 6, 3, group=2), dense) == ["Flatten", "Gemm", "Conv"]


def test_forward_into_matmuls_uses_their_own_bias_adds():
    m = Model()
    y = m.op("Transpose", m.bn(m.input(2, 4, 4), 4), perm=[0, 2, 1])
    heads = [m.op("Add", m.op("MatMul", y, m.random(4, 4)), m.random(4)) for _ in range(3)]
    assert folded_ops(m, *heads) == ["Transpose", *["MatMul", "Add"] * 3]


def test_a_scale_alone_crosses_zero_padding():
    m = Model()
    y = m.conv(m.op("Div", m.input(1, 3, 5, 5), np.float32(255)), 3, 4, 3, pads=[1] * 4)
    assert folded_ops(m, y) == ["Conv"]


def test_forward_through_add_divides_the_other_operand():
    m = Model()
    x = m.input(1, 4, 3, 3)
    y = m.conv(m.op("Add", m.bn(x, 4), m.conv(m.input(1, 4, 3, 3), 4, 4, 3, pads=[1] * 4)), 4, 4)
    assert folded_ops(m, y) == ["Conv", "Add", "Conv"]


def test_through_a_channel_shuffle():
    m = Model()
    y = m.op("Reshape", m.conv(m.input(2, 3, 4, 4, dynamic=True), 3, 6), np.array([0, 2, 3, 4, 4]))
    y = m.op("Reshape", m.op("Transpose", y, perm=[0, 2, 1, 3, 4]), np.array([0, 6, 4, 4]))
    assert folded_ops(m, m.bn(y, 6)) == ["Conv", "Reshape", "Transpose", "Reshape"]


def test_through_split_and_through_slices_that_do_not_overlap():
    m = Model()
    x = m.input(1, 3, 4, 4)
    left, right = m.op("Split", m.conv(x, 3, 5), np.array([2, 3]), axis=1, results=2)
    y = m.conv(x, 3, 5)
    first, second = (m.op("Slice", y, np.array([a]), np.array([b]), np.array([1])) for a, b in [(0, 2), (2, 5)])
    assert "BatchNormalization" not in folded_ops(m, m.bn(left, 2), right, m.bn(first, 2), m.bn(second, 3))


def test_a_reader_of_the_shape_alone_is_no_second_reader():
    m = Model()
    y = m.conv(m.input(1, 3, 4, 4), 3, 4)
    assert folded_ops(m, m.op("Shape", y), m.bn(y, 4)) == ["Conv", "Shape"]


def test_a_chain_with_no_layer_gathers_in_its_batchnorm():
    m = Model()
    y = m.bn(m.op("Sub", m.random(4, 1, 1), m.input(1, 4, 3, 3)), 4)
    y = m.op("Add", m.bn(m.op("Div", y, m.positive(1, 4, 1, 1)), 4), np.float32(2))
    assert folded_ops(m, y) == ["BatchNormalization"]


def test_a_long_chain_of_constants_shrinks_to_a_mul_and_an_add():
    m = Model()
    y = m.input(1, 4, 3, 3)
    for op in ["Sub", "Div", "Mul", "Add"] * 10:
        y = m.op(op, y, m.positive(4, 1, 1))
    assert folded_ops(m, y) == ["Mul", "Add"]


def test_a_frozen_batchnorms_arithmetic_is_evaluated_and_removed():
    m = Model()
    root = m.op("Sqrt", m.op("Add", m.positive(4), np.float32(1e-5)))
    scale = m.op("Div", m.op("Cast", m.positive(4).astype("f2"), to=1), root)
    shift = m.op("Sub", m.random(4), m.op("Mul", m.op("Identity", m.random(4)), scale))
    scale, shift = (m.op("Reshape", name, np.array([1, -1, 1, 1])) for name in (scale, shift))
    assert folded_ops(m, m.op("Add", m.op("Mul", m.conv(m.input(1, 3, 4, 4), 3, 4), scale), shift)) == ["Conv"]


@pytest.mark.parametrize("scale", [np.float32(0.02), np.array([0.01, 0.02, 0.03, 0.04], "f")])
def test_shared_quantised_weights_keep_their_integers(scale):
    m = Model()
    integers = m.rng.integers(-127, 127, (4, 3, 1, 1), np.int8)
    weight = m.op("DequantizeLinear", integers, scale, np.full(scale.shape, 3, np.int8), axis=0)
    x = m.input(1, 3, 4, 4)
    outputs = m.bn(m.op("Conv", x, weight), 4), m.op("Conv", x, weight)
    assert folded_ops(m, *outputs) == ["DequantizeLinear"] * 2 + ["Conv"] * 2
    assert np.array_equal(fv.fold(fv.load(m.proto(*outputs))).weights["w1"].array(), integers)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_weights_keep_their_type_and_are_rounded_once(dtype):
    m = Model(dtype=dtype)
    y = m.op("Mul", m.bn(m.conv(m.input(1, 8, 4, 4), 8, 8, 3, bias=False), 8), m.positive(8, 1, 1))
    weight, gamma, _, _, variance, factor = (onnx.numpy_helper.to_array(t).astype(float) for t in m.initializers)
    exact = weight * (gamma / np.sqrt(variance + float(np.float32(1e-5))) * factor.ravel())[:, None, None, None]
    folded = fv.fold(fv.load(m.proto(y)))
    rounded = folded.weights[folded.nodes[0].inputs[1]].array()
    assert rounded.dtype == dtype
    assert np.array_equal(rounded, exact.astype(dtype))


@pytest.mark.parametrize("opset", [9, 11])
def test_constant_expressions_keep_the_meaning_of_their_opset(opset):
    m = Model(opset=opset)
    scale = m.op("Squeeze", m.random(1, 4, 1, 1), axes=[0])
    y = m.op("Mul", m.conv(m.input(1, 4, 4, 4), 4, 4), scale)
    assert folded_ops(m, m.op("Add", y, m.op("Unsqueeze", m.random(4), axes=[1, 2]))) == ["Conv"]


@pytest.mark.parametrize("opset", [11, 17])
def test_through_a_view_whose_size_is_computed_from_an_open_batch(opset):
    m = Model(opset=opset)
    y = m.bn(m.input(2, 4, 3, 3, dynamic=True), 4)
    size = m.op("Concat", m.op("Gather", m.op("Shape", y), np.array([0])), np.array([-1]), axis=0)
    y = m.op("Gemm", m.op("Reshape", y, size), m.random(36, 5))
    assert "BatchNormalization" not in folded_ops(m, m.op("Reshape", y, np.array([-1, 5])))


def test_through_a_resize_whose_scales_are_computed():
    m = Model()
    scales = m.op("Concat", np.ones(2, "f"), np.full(2, 2, "f"), axis=0)
    y = m.bn(m.op("Resize", m.conv(m.input(1, 3, 4, 4), 3, 4), "", scales), 4)
    assert folded_ops(m, y) == ["Concat", "Conv", "Resize"]


def test_quantised_weights_behind_a_transpose():
    m = Model()
    weight = m.op("DequantizeLinear", m.rng.integers(-127, 127, (4, 4), np.int8), np.float32(0.01))
    y = m.bn(m.op("Gemm", m.input(3, 4), m.op("Transpose", weight)), 4)
    assert folded_ops(m, y) == ["DequantizeLinear", "Transpose", "Gemm"]


def branch(m, build):
    start = len(m.nodes)
    result = build()
    nodes, m.nodes = m.nodes[start:], m.nodes[:start]
    for node in nodes:  # both branches use the same names, as ONNX allows
        for names in (node.input, node.output):
            names[:] = [{result: "y", nodes[0].output[0]: "t"}.get(name, name) for name in names] if names else []
    nodes[1].input[0] = "t"
    return helper.make_graph(nodes, "branch", [], [helper.make_tensor_value_info("y", 1, [1, 4, 4, 4])])


@pytest.mark.parametrize("condition", [True, False])
def test_inside_both_branches_of_an_if(condition):
    m = Model()
    x = m.input(1, 3, 4, 4)
    branches = {f"{name}_branch": branch(m, lambda: m.bn(m.conv(x, 3, 4), 4)) for name in ("then", "else")}
    assert folded_ops(m, m.op("If", np.array(condition), **branches)) == ["Conv", "Conv", "If"]


def test_each_call_of_a_function_folds_its_own_weights():
    nodes = [helper.make_node("Conv", ["x", "w"], ["c"]), helper.make_node("BatchNormalization", [*"cgbmv"], ["y"])]
    function = helper.make_function("my", "Block", [*"xwgbmv"], ["y"], nodes, [helper.make_opsetid("", 17)])
    m = Model()
    y = m.input(1, 4, 3, 3)
    for _ in range(2):
        y = m.op("Block", y, m.random(4, 4, 1, 1), *(m.positive(4) for _ in range(4)), domain="my")
    assert folded_ops(m, y, functions=[function]) == ["Conv", "Conv"]
    assert [node.group for node in fv.load(m.proto(y, functions=[function])).nodes] == [("block1",)] * 2 + [
        ("block2",)
    ] * 2


def hard_swish(m, y):
    gate = m.op("Clip", m.op("Add", y, np.float32(3)), np.float32(0), np.float32(6))
    return m.op("Div", m.op("Mul", y, gate), np.float32(6))


ACTIVATIONS = [
    *((op, lambda m, y, op=op: m.op(op, y)) for op in ("Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSwish", "Mish")),
    ("Clip", lambda m, y: m.op("Clip", y, np.float32(0), np.float32(6))),
    ("Swish", lambda m, y: m.op("Mul", m.op("Sigmoid", y), y)),
    ("Mish", lambda m, y: m.op("Mul", y, m.op("Tanh", m.op("Softplus", y)))),
    ("HardSwish", lambda m, y: m.op("Mul", y, m.op("HardSigmoid", y, alpha=1 / 6))),
    ("HardSwish", hard_swish),
]


@pytest.mark.parametrize(("name", "activate"), ACTIVATIONS)
def test_a_fused_activation_joins_its_layer_and_stays_standard(name, activate):
    m = Model(opset=18)
    y = m.conv(activate(m, m.bn(m.conv(m.input(1, 3, 4, 4), 3, 4), 4)), 4, 4)
    assert folded_ops(m, y) == [node.op_type for node in m.nodes if node.op_type != "BatchNormalization"]
    stepper = fv.Stepper(fv.load(m.proto(y)))
    assert [step.pattern for step in stepper.steps] == ["Conv + BatchNorm", f"Conv + {name}"]
    assert {node.fused_into for node in stepper.finish().nodes[1:-1]} == {"conv1"}


def test_the_scale_step_hands_over_three_arrays():
    model, feeds = conv_bn_relu()
    net = fv.load(model)
    stepper = fv.Stepper(net)
    shift, scale, power = (array[:, None, None] for array in stepper.apply("bn1", kind="scale").channel_scale)
    before, after = net.run(feeds, ["conv1_out", "bn1_out"]).values()
    assert np.allclose((before * scale + shift) ** power, after, atol=1e-5)
    assert [node.op for node in stepper.network.nodes] == ["Conv", "Mul", "Add", "Relu"]
    assert error_between(run_ort(stepper.network.to_onnx(), feeds), run_ort(model, feeds)) < 1e-6


def test_a_second_reader_gets_a_copy_only_on_request_and_the_cost_is_shown():
    m = Model()
    y = m.conv(m.input(1, 3, 5, 5), 3, 4, 3)
    outputs = m.bn(y, 4), m.op("Exp", y)
    assert folded_ops(m, *outputs) == ["Conv", "BatchNormalization", "Exp"]
    assert folded_ops(m, *outputs, kinds="copy") == ["Conv", "Conv", "Exp"]
    savings = fv.Stepper(fv.load(m.proto(*outputs))).apply("bn1", kind="copy").savings
    assert savings == (0, 16 - (108 + 4), 36 - 108 * 9, 0)


@pytest.mark.parametrize("direction", ["backward", "forward"])
def test_a_wide_concat_of_uneven_branches(direction):
    m, widths = Model(), [1 + index % 3 for index in range(40)]
    x = m.input(1, 2, 3, 3)
    if direction == "backward":
        y = m.bn(m.op("Concat", *(m.conv(x, 2, width) for width in widths), axis=1), sum(widths))
    else:
        ends = [m.bn(m.op("Relu", m.conv(x, 2, width)), width) for width in widths]
        y = m.conv(m.op("Concat", *ends, axis=1), sum(widths), 2)
    assert "BatchNormalization" not in folded_ops(m, y)
