"""The types that ONNX Runtime cannot exchange with numpy."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto

import foldviz as fv
from foldviz.runtime.sessions.session import Session
from tests.networks import Model, run_ort

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
VALUES = {
    "bfloat16": [1.5, -(2.0**127), np.inf, 2.0**-100, 0],
    "float8e4m3fn": [1.5, -448, 2**-9, 0, 3],
    "float8e4m3fnuz": [1.5, -240, 0, 2, 3],
    "float8e5m2": [1.5, -57344, 0, 2, 3],
    "float8e5m2fnuz": [1.5, -57344, 0, 2, 3],
    "float4e2m1": [1.5, -6, 0, 0.5, 3],
    "int4": [-8, 7, 0, 1, -1],
    "uint4": [15, 7, 0, 1, 2],
    "int2": [-2, 1, 0, 1, -1],
}


def parsed(text):
    return fv.load(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 25]> {text}'))


@pytest.mark.parametrize("name", VALUES)
def test_as_input_output_and_inner_tensor(name):
    code = TensorProto.DataType.Value(name.upper())
    dtype, values = onnx.helper.tensor_dtype_to_np_dtype(code), np.array(VALUES[name], "f")
    net = parsed(f"""g ({name}[5] x) => (float[5] y, {name}[5] z) {{
        y = Cast<to=1>(x)  inner = Cast<to={code}>(y)  wide = Cast<to=1>(inner)  z = Cast<to={code}>(wide) }}""")
    results = net.run(values.astype(dtype), outputs=["y", "z", "inner", "x"])
    assert [array.dtype for array in results.values()] == [np.float32, dtype, dtype, dtype]
    assert all(np.array_equal(array.astype("f"), values) for array in results.values())
    assert np.array_equal(
        Session(net, ["wide"], ["inner"]).run({"inner": values[::-1].astype(dtype)[::-1]})["wide"], values
    )


def test_beside_strings_scalars_and_sequences():
    net = parsed("""g (bfloat16 x, string[1] s) => (bfloat16 y, string[1] t, seq(float) q) {
        y = Identity(x)  t = Identity(s)  f = Cast<to=1>(x)  q = SequenceConstruct(f, f) }""")
    y, t, q = net.run({"x": np.array(1.5, BFLOAT16), "s": np.array(["a"], object)}).values()
    assert (y.dtype, y.shape, y, t, q) == (BFLOAT16, (), 1.5, ["a"], [1.5, 1.5])


def test_a_sequence_of_bfloat16():
    net = parsed("g (bfloat16[2] x) => (seq(bfloat16) q) { q = SequenceConstruct(x, x) }")
    assert np.array_equal(net.run(x := np.array([1, 2], BFLOAT16))["q"], [x, x])


def classifier(dtype):
    """The same values in either type. It has large weights, which are fed, and long sums."""
    m, source = Model(dtype=dtype, opset=22), Model(dtype=BFLOAT16)
    m.random = lambda *shape: source.random(*shape).astype(dtype)
    m.positive = lambda *shape: source.positive(*shape).astype(dtype)
    y = m.op("Relu", m.bn(m.op("Conv", m.input(1, 8, 48, 48), m.random(16, 8, 3, 3)), 16))
    y = m.op("Flatten", m.op("GlobalAveragePool", y))
    return m.proto(y, m.op("ArgMax", y, axis=1)), m.feeds


def test_a_whole_network_runs_and_folds_in_bfloat16():
    model, feeds = classifier(BFLOAT16)
    expected, best = run_ort(*classifier(np.float32))
    net = fv.load(model)
    assert fv.fold(net).batchnorms == 0
    for each in (net, fv.fold(net)):
        actual, index = each.run(feeds).values()
        assert (actual.dtype, index) == (BFLOAT16, best)
        np.testing.assert_allclose(actual.astype("f"), expected, rtol=2**-6)
