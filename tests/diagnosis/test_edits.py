"""The general causes: on faults of hand ports, in other spellings, and on a seeded mutator's."""

from collections import Counter

import numpy as np
import onnx
import pytest

import foldviz as fv
from benchmarks.mutations import score
from tests.diagnosis.converter import quantised
from tests.networks import error_between, run_ort

RANDOM = np.random.default_rng(0)
WEIGHTS = {name: RANDOM.normal(size=(16, 16)).astype("f") / 3 for name in ("wq", "wk", "wv", "wo", "up", "down")}
WEIGHTS |= {name: RANDOM.normal(1, 0.3, 16).astype("f") for name in ("gamma", "beta", "bias")}
WEIGHTS |= {"heads": np.array([0, 0, 2, 8]), "width": np.array([0, 0, 16]), "four": np.array([0, 0, 4, 4])}
WEIGHTS |= {
    name: np.float32(x) for name, x in {"root": 8**0.5, "eps": 1e-5, "one": 1, "half": 0.5, "r2": 2**0.5}.items()
}
FEEDS = {name: RANDOM.normal(size=(2, 6, 16)).astype("f") for name in ("x", "z")}
FUSED = {"norm": "n = LayerNormalization(x, gamma, beta)", "gelu": "g = Gelu(u)", "opset": 20}
SPELT_OUT = {
    "norm": """m = ReduceMean<axes=[-1]>(x) c = Sub(x, m) c2 = Mul(c, c) var = ReduceMean<axes=[-1]>(c2)
        ve = Add(var, eps) sd = Sqrt(ve) unit = Div(c, sd) scaled = Mul(unit, gamma) n = Add(scaled, beta)""",
    "gelu": "g1 = Div(u, r2) g2 = Erf(g1) g3 = Add(g2, one) g4 = Mul(u, g3) g = Mul(g4, half)",
    "opset": 14,
}
LAYER = """<ir_version: 9, opset_import: ["": {opset}]> layer (float[N,6,16] x, float[N,6,16] z) => (float[N,6,16] y) {{
    {norm} q = MatMul(n, wq) k = MatMul(n, wk) v = MatMul(n, wv)
    q1 = Reshape(q, heads) k1 = Reshape(k, heads) v1 = Reshape(v, heads)
    q2 = Transpose<perm=[0,2,1,3]>(q1) k2 = Transpose<perm=[0,2,3,1]>(k1) v2 = Transpose<perm=[0,2,1,3]>(v1)
    s = MatMul(q2, k2) s1 = Div(s, root) p = Softmax<axis=-1>(s1) a = MatMul(p, v2)
    a1 = Transpose<perm=[0,2,1,3]>(a) a2 = Reshape(a1, width) o = MatMul(a2, wo) r = Add(o, x)
    u0 = MatMul(r, up) u = Add(u0, bias) {gelu} d = MatMul(g, down) y = Sub(d, z)
}}"""


def layer(spelling, *changes, **weights):
    """A transformer's layer, with pieces of its text replaced. Each node is named for its result."""
    text = LAYER.format(**spelling)
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    model = onnx.parser.parse_model(text)
    for node in model.graph.node:
        node.name = node.output[0]
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in (WEIGHTS | weights).items())
    return model


def compared(*changes, **weights):
    return fv.compare(layer(FUSED), layer(SPELT_OUT, *changes, **weights), FEEDS)


def test_spelling_is_no_difference_and_a_norm_keeps_its_own_row():
    result = compared()
    assert result.verdict.same
    assert result.layer("n").converted_nodes == ("m", "c", "c2", "var", "ve", "sd", "unit", "scaled", "n")


@pytest.mark.parametrize(
    ("changes", "weights", "cause", "first", "words"),
    [
        (("axis=-1", "axis=2"), {}, "attribute-differs", "p", "axis 2 in the converted network, and axis -1"),
        (
            (),
            {"eps": np.float32(0.01)},
            "constant-differs",
            "n",
            "epsilon 0.01 in the converted network, and epsilon 1e-05",
        ),
        (
            (),
            {"root": np.float32(4)},
            "constant-differs",
            "s1",
            "scale 0.25 in the converted network, and scale 0.3536",
        ),
        (
            ("g = Mul(g4, half)", "g = Relu(u)"),
            {},
            "activation-differs",
            "g",
            "Relu, where the original applies the exact",
        ),
        ((), {"wo": WEIGHTS["wo"].T}, "weights-rearranged", "o", "transposed"),
        ((), {"up": np.roll(WEIGHTS["up"], 8, 1)}, "weights-rearranged", "u0", "2 parts of 8 come as 2, 1"),
        (
            (),
            {"wk": WEIGHTS["wv"], "wv": WEIGHTS["wk"]},
            "weights-rearranged",
            "k",
            "values of MatMul 'v': the two changed",
        ),
        ((), {"gamma": np.ones(16, "f")}, "weights-differ", "n", "is 1 throughout"),
        ((), {"heads": WEIGHTS["four"]}, "values-rearranged", "q1", "4 heads or groups of 4 instead of 2 of 8"),
        (("<perm=[0,2,1,3]>(a)", "<perm=[0,2,3,1]>(a)"), {}, "values-rearranged", "a1", "perm [0, 2, 3, 1]"),
        (("Sub(d, z)", "Sub(z, d)"), {}, "operands-swapped", "y", "'z', 'd' instead of 'd', 'z'"),
        (("Add(o, x)", "Add(o, n)"), {}, "operands-swapped", "r", "reads 'n' in the converted network"),
        (("r = Add(o, x)", "r = Identity(o)"), {}, "operator-missing", "r", "residual connection from 'x'"),
        (("a = MatMul(p,", "p2 = Softmax(p) a = MatMul(p2,"), {}, "operator-added", "p", "Softmax 'p2'"),
    ],
)
def test_a_port_s_fault_is_one_finding_at_its_operator(changes, weights, cause, first, words):
    result = compared(*changes, **weights)
    (finding,) = result.findings
    assert (finding.cause, finding.nodes[0]) == (cause, first)
    assert words in finding.explanation
    repaired = result.repaired().to_onnx()
    onnx.checker.check_model(repaired)
    assert error_between(run_ort(layer(FUSED), FEEDS), run_ort(repaired, FEEDS)) < 1e-5


def test_swapped_inputs_are_one_finding():
    (finding,) = compared("(x)", "(z)", "(x, m)", "(z, m)", "(o, x)", "(o, z)", "(d, z)", "(d, x)").findings
    assert finding.cause == "operands-swapped"
    assert "The two inputs are swapped." in finding.explanation


def test_a_live_dropout_is_no_rounding():
    result = compared("d = MatMul(g,", "kept = Dropout(g, half, live) d = MatMul(kept,", live=np.array(True))
    assert [finding.cause for finding in result.findings] == ["training-mode"]


def test_what_no_edit_explains_stays_unknown():
    result = compared("y = Sub(d, z)", "e = Exp(z) f = Mul(d, d) y = Div(f, e)")
    assert [finding.cause for finding in result.findings] == ["unknown"]
    assert fv.compare(layer(FUSED), result.repaired(), FEEDS).verdict.same


def test_a_repaired_int8_weight_is_int8():
    original = layer(SPELT_OUT)
    result = fv.compare(original, quantised(layer(SPELT_OUT, down=WEIGHTS["down"].T.copy()), FEEDS), FEEDS)
    assert [finding.cause for finding in result.findings] == ["weights-rearranged"]
    matrices = [tensor for tensor in result.repaired().weights.values() if tensor.shape == (16, 16)]
    assert [tensor.dtype for tensor in matrices] == [np.int8] * 6


def test_the_costliest_finding_is_marked_and_each_shows_what_differs(tmp_path):
    changes = "g = Mul(g4, half)", "g = Relu(u)"
    result = compared(*changes, eps=np.float32(0.01), down=np.roll(WEIGHTS["down"], 8, 1))
    assert [(finding.contrast.kind, finding.costliest) for finding in result.findings] == [
        ("settings", False),
        ("curves", False),
        ("weights", True),
    ]
    assert result.findings[2].contrast.positions.tolist() == [*range(8, 16), *range(8)]
    x, relu = result.plot_difference(1).lines[1].get_data()
    assert np.array_equal(relu, np.maximum(x, 0))
    page = result.save_html(tmp_path / "report.html").read_text()
    assert "<td>epsilon</td><td>1e-05</td><td>0.01</td>" in page
    assert (page.count("costs most"), page.count('alt="What differs in finding')) == (1, 2)
    explorer = fv.explore(result)
    explorer.wait()
    assert explorer.layer == "d"
    explorer.close()


def test_random_mutants_are_named_and_repaired():
    outcomes = Counter(outcome for _, _, outcome, _ in score(layer(SPELT_OUT), FEEDS, range(27)))
    assert outcomes.total() >= 24
    assert outcomes.keys() <= {"full", "unknown"}
    assert outcomes["full"] >= 0.85 * outcomes.total()
