"""No fold rests on a shape that the runtime does not enforce, or on a Resize that mixes channels."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import foldviz as fv
from tests.networks import Model, error_between, run_ort

# It pads an odd size, and so takes a shift only if its input is known to be even.
FOLDS_IF_EVEN = """n = BatchNormalization(u, g, b, b, g)  y = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(n, w)"""
EVEN, OPEN = "float[1, 3, 8, 8]", "float[1, 3, H, W]"
DECLARED = {
    "value_info": f"({OPEN} x) => (float[] y) <{EVEN} u> {{ u = Tile(x, ones)  {FOLDS_IF_EVEN} }}",
    "output": f"({OPEN} x) => (float[] y, {EVEN} u) {{ u = Relu(x)  {FOLDS_IF_EVEN} }}",
    "unknown operator": f"({OPEN} x) => (float[] y) <{EVEN} u> {{ u = com.microsoft.QuickGelu(x)  {FOLDS_IF_EVEN} }}",
    "input of a loop": f"""({OPEN} x) => (float[] z) {{
        z = Loop(one, yes, x) <body = l (int64 i, bool c, {EVEN} u) => (bool d, float[] y) {{
            d = Identity(c)  {FOLDS_IF_EVEN} }}> }}""",
    "sequence": f"(seq({EVEN}) x) => (float[] y) {{ u = SequenceAt(x, one)  {FOLDS_IF_EVEN} }}",
}


def parsed(graph):
    m = Model()
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]> net {graph}')
    weights = {"g": m.positive(3), "b": m.random(3), "w": m.random(3, 3, 2, 2)}
    weights |= {"ones": np.ones(4, np.int64), "one": np.array(1), "yes": np.array(True)}
    model.graph.initializer.extend(numpy_helper.from_array(values, name) for name, values in weights.items())
    return model


@pytest.mark.parametrize("place", DECLARED)
def test_a_declared_shape_is_shown_but_not_trusted(place):
    model, x = parsed(DECLARED[place]), Model().random(1, 3, 9, 9)
    net, feeds = fv.load(model), {"x": [x, x] if place == "sequence" else x}
    assert error_between(run_ort(fv.fold(net).to_onnx(), feeds), run_ort(model, feeds)) < 1e-6
    assert [refusal.obstacles[-1].code for refusal in fv.Stepper(net).refusals] == ["padding"]
    assert place == "output" or net.shapes.shape("u") == (1, 3, 8, 8)


def test_the_shape_of_an_input_is_trusted():
    net = fv.load(parsed(f"({EVEN} x) => (float[] y) {{ u = Tile(x, ones)  {FOLDS_IF_EVEN} }}"))
    assert fv.fold(net).batchnorms == 0


def test_open_sizes_of_one_name_may_differ():
    net = fv.load(parsed("(float[N, 3, S, S] x, float[N, 3] v) => (float[] y) { y = Relu(x) }"))
    assert net.shapes.shape("y") == ("N", 3, "S", "S")
    assert len({*net.shapes.symbolic("y"), *net.shapes.symbolic("v")}) == 5


def test_an_overridable_weight_has_the_shape_of_its_input():
    model = parsed(f"({OPEN} u) => (float[] y) {{ {FOLDS_IF_EVEN} }}")
    model.graph.initializer.append(numpy_helper.from_array(Model().random(1, 3, 8, 8), "u"))
    assert fv.fold(fv.load(model)).batchnorms == 1


def scales(*values):
    return np.array(values, "f")


def overridable_scales(m, y):
    m.inputs.append(helper.make_tensor_value_info(name := m.constant(scales(1, 1, 2, 2)), 1, [4]))
    return m.op("Resize", y, "", name)


HALF_PIXEL_OFF = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "ceil"}
ONE_SCALE = {"keep_aspect_ratio_policy": "not_smaller"}
RESIZES = [
    (9, 1, lambda m, y: m.op("Upsample", y, scales(1, 1.2, 2, 2))),
    (9, 0, lambda m, y: m.op("Upsample", y, scales(1, 1, 2, 2))),
    (7, 1, lambda m, y: m.op("Upsample", y, scales=[1.0, 1.2, 2.0, 2.0])),
    (7, 0, lambda m, y: m.op("Upsample", y, scales=[1.0, 1.0, 2.0, 2.0])),
    (10, 1, lambda m, y: m.op("Resize", y, scales(1, 1.2, 2, 2))),
    (11, 0, lambda m, y: m.op("Resize", y, scales(), scales(), np.array([1, 4, 9, 9]))),
    (11, 1, lambda m, y: m.op("Resize", y, scales(), scales(1, 1, 2, 2), **HALF_PIXEL_OFF)),
    (17, 1, lambda m, y: m.op("Resize", y, "", m.op("Concat", scales(1, 1.2), scales(2, 2), axis=0))),
    (17, 1, overridable_scales),
    (18, 1, lambda m, y: m.op("Resize", y, "", scales(2, 1.2), axes=[3, -3])),
    (18, 0, lambda m, y: m.op("Resize", y, "", scales(2, 1.2), axes=[3, -2])),
    (18, 1, lambda m, y: m.op("Resize", y, "", "", np.array([4, 11]), axes=[1, 3], **ONE_SCALE)),
    (18, 0, lambda m, y: m.op("Resize", y, "", "", np.array([4, 11]), axes=[2, 3], **ONE_SCALE)),
]


@pytest.mark.parametrize("forward", [False, True])
@pytest.mark.parametrize(("opset", "left", "resize"), RESIZES)
def test_a_map_crosses_a_resize_only_if_its_channels_stay(opset, left, resize, forward):
    m = Model(opset=opset)
    x = m.input(1, 4, 10, 10)
    model = m.proto(m.conv(resize(m, m.bn(x, 4)), 4, 4) if forward else m.bn(resize(m, m.conv(x, 4, 4)), 4))
    folded = fv.fold(fv.load(model))
    assert folded.batchnorms == left
    assert error_between(run_ort(folded.to_onnx(), m.feeds), run_ort(model, m.feeds)) < 1e-5
