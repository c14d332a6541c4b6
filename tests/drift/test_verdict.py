"""The four outcomes, and what each of them needs as evidence."""

import gc
import re
import threading
import weakref

import numpy as np
import onnx
import onnx.parser
import pytest
from onnxruntime.quantization import QuantFormat, quantize_dynamic

import foldviz as fv
from foldviz.drift.measuring import batching
from foldviz.drift.measuring.activations import Activations
from foldviz.runtime.backends import onnx_runtime
from foldviz.runtime.data.random_inputs import random_feeds
from tests.drift.twins import edited, halved, optimised, quantised, residual
from tests.networks import run_ort

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape).astype("f")


def model(text, **weights):
    proto = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {text}')
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return proto


def outcome(*arguments, **options):
    return fv.compare(*arguments, **options).verdict.outcome


def causes(result):
    return [(finding.cause, finding.nodes[0]) for finding in result.findings]


def test_declared_rounding_is_no_fault_but_has_a_stated_cost(tmp_path):
    original, feeds = residual()
    folded = optimised(original, tmp_path)
    assert outcome(original, folded, feeds) == "same"
    for twin, name in ((halved(folded), "float16"), (quantised(folded, feeds, tmp_path), "int8")):
        result = fv.compare(original, twin, feeds)
        assert (result.verdict.same, result.to_dict()["outcome"]) == (True, "lossy")
        assert f"{name} rounding has a cost. The outputs differ by {100 * result.verdict.output_error:.2g}%" in str(
            result
        )
        assert outcome(twin, twin, feeds) == "same"


# Outputs

DETECTOR = "(float[N,8,10,10] x) => (float[] y) {b = Conv(x, wb, bb) c = Conv(x, wc, bc) s = Sigmoid(c) %s %s}"
HEADS = {
    "wb": normal(4, 8, 1, 1) * 25,
    "bb": np.full(4, 320, "f"),
    "wc": normal(20, 8, 1, 1),
    "bc": np.full(20, -3, "f"),
}
HEADS |= {"rows": np.array([0, 24, -1]), "step": np.float32(2.6), "fine": np.float32(1 / 255), "zero": np.uint8(0)}
LAYOUTS = [
    "z = Concat<axis=1>(b, s)",
    "k = Concat<axis=1>(b, s) r = Reshape(k, rows) z = Transpose<perm=[0,2,1]>(r)",
    "u = Flatten(b) v = Flatten(s) z = Concat<axis=1>(u, v)",
]


def detector(layout, end="y = Identity(z)"):
    proto = model(DETECTOR % (layout, end), **HEADS)
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    return proto


@pytest.mark.parametrize("layout", LAYOUTS)
def test_boxes_do_not_hide_scores(layout):
    x, original = {"x": normal(4, 8, 10, 10)}, detector(layout)
    result = fv.compare(
        original, detector(layout, "q = QuantizeLinear(z, step, zero) y = DequantizeLinear(q, step, zero)"), x
    )
    assert (result.verdict.outcome, result.verdict.output_error < 0.01) == ("different", True)
    assert [finding.cause for finding in result.findings] == ["quantiser-shared-by-ranges"]
    np.testing.assert_allclose(run_ort(result.repaired().to_onnx(), x)[0], run_ort(original, x)[0], rtol=1e-5)

    own_scale = "q = QuantizeLinear(s, fine, zero) t = DequantizeLinear(q, fine, zero) "
    assert outcome(original, detector(own_scale + re.sub(r"\bs\)", "t)", layout)), x) == "lossy"


def test_classes_that_no_sample_has_may_round_to_zero():
    text = "(float[N,8] x) => (float[N,50] y) {l = Gemm(x, w, b) p = Softmax(l) %s}"
    weights = {"w": normal(8, 50) / 4, "b": np.where(np.arange(50) < 3, 0, -12).astype("f"), "s": np.float32(1 / 255)}
    twin = model(text % "q = QuantizeLinear(p, s) y = DequantizeLinear(q, s)", **weights)
    assert outcome(model(text % "y = Identity(p)", **weights), twin, normal(8, 8)) == "lossy"


@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo("f").min, -np.inf])
def test_a_mask_does_not_hide_the_logits(mask):
    text = "(float[N,4] x, bool[N,6] keep) => (float[N,6] y) {l = MatMul(x, w) y = Where(keep, l, mask)}"
    weight, feeds = normal(4, 6), {"x": normal(8, 4), "keep": rng.random((8, 6)) < 0.5}
    original, twin = (model(text, w=w, mask=np.float32(mask)) for w in (weight, weight * np.float32(1.002)))
    assert outcome(original, original, feeds) == "same"
    result = fv.compare(original, twin, feeds)
    assert causes(result) == [("weights-differ", "l")]
    assert outcome(original, result.repaired(), feeds) == "same"


def test_a_small_inner_channel_that_is_magnified_later_is_located():
    text = "(float[N,3,6,6] x) => (float[N,4,5,5] y) {c = Conv(x, w) p = MaxPool<kernel_shape=[2,2]>(c) y = Mul(p, k)}"
    sizes = np.float32([1, 1, 1e-7, 1]).reshape(4, 1, 1)
    weight = normal(4, 3, 1, 1) * sizes[..., None]
    wrong = weight * np.float32([1, 1, 1.01, 1]).reshape(4, 1, 1, 1)
    result = fv.compare(model(text, w=weight, k=1 / sizes), model(text, w=wrong, k=1 / sizes))
    assert (causes(result), result.findings[0].channels[0]) == ([("weights-differ", "c")], 2)


@pytest.mark.parametrize(
    ("end", "words"),
    [
        ("Transpose<perm=[0,2,3,1]>(r)", "axes come in the order (0, 2, 3, 1)"),
        ("Transpose<perm=[0,1,3,2]>(r)", "axis 2 and axis 3 changed places"),
        ("Flatten(r)", "1×64 instead of 1×4×4×4"),
        ("Unsqueeze(r, first)", "1×1×4×4×4 instead of"),
    ],
)
def test_an_output_in_another_layout_is_different(end, words):
    text, weights = "(float[1,3,4,4] x) => (float[] y) {c = Conv(x, w) r = Relu(c) y = %s}", {"w": normal(4, 3, 1, 1)}
    original, twin = (model(text % each, **weights, first=np.array([0])) for each in ("Identity(r)", end))
    for side in (original, twin):
        side.graph.output[0].type.tensor_type.ClearField("shape")
    result = fv.compare(original, twin)
    assert (result.verdict.outcome, words in result.findings[0].explanation) == ("different", True)
    assert outcome(original, result.repaired()) == "same"


def test_an_extra_output_leaves_doubt_until_it_is_pinned():
    body, w = "{l = MatMul(x, w) y = Relu(l)}", normal(4, 3)
    original = model(f"(float[N,4] x) => (float[N,3] y) {body}", w=w)
    twin = model(f"(float[N,4] x) => (float[N,3] l, float[N,3] y) {body}", w=w)
    verdict = fv.compare(original, twin).verdict
    assert (verdict.outcome, verdict.same, "pairs=" in verdict.remedy) == ("cannot-tell", False, True)
    assert outcome(original, twin, pairs={"l": "l"}) == "same"


def test_a_shift_that_a_softmax_removes_is_no_difference():
    text, w = "(float[N,4] x) => (float[N,3] y) {l = Gemm(x, w, b) y = Softmax(l)}", normal(4, 3)
    original = model(text, w=w, b=np.zeros(3, "f"))
    assert "later layers cancel" in fv.compare(original, model(text, w=w, b=np.ones(3, "f"))).verdict.text
    assert outcome(original, model(text, w=w, b=np.float32([1, 1, 1.01]))) == "different"


@pytest.mark.parametrize(("op", "words"), [("Sqrt", "NaN or infinity"), ("Log", "-infinity")])
def test_the_same_non_finite_values_on_both_sides_cannot_be_judged(op, words):
    first = "Relu" if op == "Log" else "Identity"
    net = model(f"(float[N,4] x) => (float[N,3] y) {{l = MatMul(x, w) r = {first}(l) y = {op}(r)}}", w=normal(4, 3))
    verdict = fv.compare(net, net, normal(8, 4)).verdict
    assert verdict.outcome == "cannot-tell"
    assert f"{words} at the same places, starting in {op} 'y'" in verdict.text


# Inputs


def test_integer_inputs_are_valid_and_varied():
    net = fv.load(
        model(
            "(int64[N,16] ids, int64[N,16] mask, uint8[N,64] pixels) => (float[N,16,4] e, float[N,16] m, float[N,64] p)"
            "{u = Cast<to=6>(ids) e = Gather(table, u) m = Cast<to=1>(mask) p = Cast<to=1>(pixels)}",
            table=normal(10, 4),
        )
    )
    feeds = random_feeds(net)
    assert (set(feeds["ids"].flat), set(feeds["mask"].flat)) == (set(range(10)), {0, 1})
    assert np.ptp(feeds["pixels"]) > 200


def test_a_row_of_a_table_that_the_inputs_miss_leaves_doubt():
    text, table = "(int64[N,4] ids) => (float[N,4,8] y) {y = Gather(table, ids)}", normal(5000, 8)
    original, twin = model(text, table=table), model(text, table=np.where(np.arange(5000)[:, None] == 77, 0, table))
    verdict = fv.compare(original, twin, np.arange(8).reshape(2, 4)).verdict
    assert (verdict.outcome, verdict.remedy) == ("cannot-tell", "Pass inputs that hold 77.")
    assert outcome(original, twin, np.arange(74, 82).reshape(2, 4)) == "different"


def test_inputs_of_one_value_do_not_prove_the_weights():
    text, weight = "(float[N,3,5,5] x) => (float[N,2,3,3] y) {y = Conv(x, w)}", normal(2, 3, 3, 3)
    original = model(text, w=weight)
    for value in (0, 1):
        x = np.full((2, 3, 5, 5), value, "f")
        assert outcome(original, model(text, w=weight[..., ::-1]), x) == "cannot-tell"
        assert outcome(original, original, x) == "same"


def test_a_branch_that_the_inputs_do_not_take_is_tried_too():
    text = """(float[1,4] x) => (float[1,4] y) {
        s = ReduceSum<keepdims=0>(x) c = Greater(s, limit)
        y = If(c) <then_branch = a() => (float[1,4] t) {t = MatMul(x, w)},
                   else_branch = b() => (float[1,4] e) {e = Neg(x)}>
    }"""
    original, twin = (model(text, w=normal(4, 4), limit=np.float32(100)) for _ in range(2))
    assert outcome(original, original) == "same"
    assert "in a branch that these inputs do not take" in fv.compare(original, twin).verdict.text


@pytest.mark.parametrize("direction", ["forward", "reverse"])
def test_a_first_axis_of_time_is_not_cut_up(direction):
    text = f'(float[T,B,6] x) => (float[T,1,B,4] y) {{y = LSTM<hidden_size=4, direction="{direction}">(x, w, r)}}'
    weight, x = normal(1, 16, 6), {"x": normal(20, 2, 6)}
    original, twin = (model(text, w=weight, r=normal(1, 16, 4)) for _ in range(2))
    these, those = (run_ort(side, x)[0] for side in (original, twin))
    result = fv.compare(original, twin, x)
    assert result.verdict.output_error == pytest.approx(np.linalg.norm(those - these) / np.linalg.norm(these), 1e-4)
    assert (result.samples, outcome(original, twin), outcome(original, original)) == (1, "different", "same")
    assert outcome(original, {"y": these}, x) == "same"


def test_a_waveform_runs_whole(tmp_path):
    text = "(float[T] x) => (float[1,2,U] y) {r = Reshape(x, s) y = Conv(r, w)}"
    net = model(text, s=np.array([1, 1, -1]), w=normal(2, 1, 5))
    np.save(tmp_path / "x.npy", normal(100))
    for inputs in (normal(100), tmp_path / "x.npy", None):
        assert outcome(net, net, inputs) == "same"


@pytest.mark.parametrize(
    ("middle", "rows"),
    [("Reshape(p, one)", 5), ("Softmax<axis=0>(f)", 5), ("Sub(f, mean)", 2), ("Reshape(p, eight)", 8)],
)
def test_the_given_batch_size_is_tried(middle, rows):
    text = """(float[N,3,4,4] x) => (float[?,5] y) {
        c = Conv(x, w) p = GlobalAveragePool(c) f = Flatten(p) t = Sub(f, f) all = ReduceMean<axes=[0]>(f)
        mean = Sub(f, all) m = %s y = MatMul(m, fc)
    }"""
    weights = {"w": normal(4, 3, 1, 1), "fc": normal(4, 5), "one": np.array([1, -1]), "eight": np.array([8, -1])}
    result = fv.compare(model(text % "Identity(f)", **weights), model(text % middle, **weights), normal(rows, 3, 4, 4))
    assert (result.verdict.same, bool(result.findings)) == (rows == 8, rows != 8)


def test_a_sample_of_a_fixed_batch_is_compared_alone():
    text, x = "(float[4,6] x) => (float[4,3] y) {y = MatMul(x, w)}", normal(8, 6)
    these, those = normal(6, 3), normal(6, 3)
    alone = fv.compare(model(text, w=these), model(text, w=those), x).select(5)
    expected = np.linalg.norm(x[5] @ (those - these)) / np.linalg.norm(x[5] @ these)
    assert (alone.samples, alone.verdict.output_error) == (1, pytest.approx(expected, 1e-5))


def test_a_sequence_of_tensors_of_several_sizes_is_an_input():
    text = "(seq(float[?]) s) => (float[N] y) {c = ConcatFromSequence<axis=0>(s) y = Mul(c, k)}"
    original, feeds = model(text, k=np.float32(2)), {"s": [np.ones(2, "f"), normal(3)]}
    assert outcome(original, original, feeds) == "same"
    result = fv.compare(original, model(text, k=np.float32(3)), feeds)
    assert (result.verdict.outcome, len(result.findings)) == ("different", 1)


@pytest.mark.parametrize("label", [5, -1])
def test_a_label_that_is_no_class_is_refused(label):
    original, feeds = residual(1)
    with pytest.raises(fv.FoldvizError, match=f"label {label} is no class of the output, whose classes are 0 to 4"):
        fv.compare(original, original, feeds, labels=[1, 2, label, 4])


# Integer operators


def integer_twin(form, folded, feeds, folder):
    if form == "operators":
        return quantised(folded, feeds, folder, quant_format=QuantFormat.QOperator)
    onnx.save(folded, folder / "float.onnx")
    quantize_dynamic(folder / "float.onnx", folder / "int8.onnx")
    return onnx.load(folder / "int8.onnx")


@pytest.mark.parametrize("opset", [12, 17])
@pytest.mark.parametrize("form", ["operators", "dynamic"])
def test_integer_operators_are_checked_layer_by_layer(form, opset, tmp_path):
    original, feeds = residual(opset=opset)
    folded, feeds = optimised(original, tmp_path), {"x1": feeds["x1"][:1]}
    twin = integer_twin(form, folded, feeds, tmp_path)
    result, (x,), (y,) = fv.compare(original, twin, feeds), run_ort(original, feeds), run_ort(twin, feeds)
    assert (result.verdict.outcome, len(result.weights)) == ("lossy", 7)
    assert result.verdict.output_error == pytest.approx(np.linalg.norm(y - x) / np.linalg.norm(x), 1e-4)
    result.remedies = ()  # with none to apply, the twin stays as it was given
    assert [node.op for node in result.repaired().nodes] == [node.op for node in fv.load(twin).nodes]

    flipped = integer_twin(form, edited(folded, "conv4", 1, lambda w: w[..., ::-1, ::-1]), feeds, tmp_path)
    assert causes(fv.compare(original, flipped, feeds)) == [("weights-rearranged", "conv4")]


def test_with_few_layers_checked_no_block_is_cleared(tmp_path):
    original, feeds = residual()
    net = fv.load(quantised(optimised(original, tmp_path), feeds, tmp_path))
    verdict = fv.compare(net, {net.outputs[0].name: net.run(feeds)["gemm1_out"] + np.float32(1e-3)}, feeds).verdict
    assert (verdict.outcome, verdict.remedy) == ("cannot-tell", "Record the results of more layers.")
    assert "7 of 7 layers could not be checked one by one" in verdict.text


# Memory and threads


@pytest.mark.parametrize("given", [True, False])
def test_a_dropped_comparison_frees_its_networks_at_once(given):
    original, feeds = residual()
    gc.disable()
    try:
        sides = [fv.load(original), fv.load(edited(original, "bn2", 3, np.zeros_like))]
        arrays = [weakref.ref(side.weights["w1"].stored) for side in sides]
        result = fv.compare(*sides, feeds if given else None)
        assert result.to_dict()["findings"]
        del sides, result
        assert [array() is None for array in arrays] == [True, True]
    finally:
        gc.enable()


def test_threads_that_share_activations_lose_none(monkeypatch):
    original, feeds = residual()
    shared, names = Activations(onnx_runtime.OnnxRuntime(fv.load(original)), [feeds]), ["relu1_out", "bn1_out"]
    meeting, start = threading.Barrier(2), onnx_runtime.Session

    class Slow:
        def __init__(self, *arguments):
            self.session = start(*arguments)

        def run(self, batch):
            try:
                meeting.wait(0.2)  # both threads get here together only if nothing keeps them apart
            except threading.BrokenBarrierError:
                meeting.reset()
            return self.session.run(batch)

    monkeypatch.setattr(onnx_runtime, "Session", Slow)
    threads = [threading.Thread(target=shared.compute, args=([name],)) for name in names]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert shared.batches[0].keys() >= set(names)


def test_an_overflow_that_no_block_shows_alone_is_no_pass():
    """Each block is sound on the original's activations, but the twin's own are one step larger."""
    text = "(float[1,2] x) => (float[1,2] y) {%s a = MatMul(%s, w) b = MatMul(a, v) y = %s}"
    w, v = np.eye(2) * (1 + 0.51 * 2**-10), np.eye(2) * 65472
    original = model(text % ("", "x", "Identity(b)"), w=w.astype("f"), v=v.astype("f"))
    twin = model(text % ("h = Cast<to=10>(x)", "h", "Cast<to=1>(b)"), w=w.astype("e"), v=v.astype("e"))
    verdict = fv.compare(original, twin, np.float32([[1 - 0.4 * 2**-11, 0.5]])).verdict
    assert (verdict.output_error, verdict.same) == (np.inf, False)


def test_a_small_column_that_varies_has_a_scale_of_its_own(tmp_path):
    sizes, feeds = np.float32([500, 400, 600, 300, 1]), {"x": normal(100, 8)}
    original = model("(float[N,8] x) => (float[N,5] y) {y = MatMul(x, w)}", w=normal(8, 5) * sizes)
    twin = quantised(original, feeds, tmp_path)
    assert not run_ort(twin, feeds)[0][:, 4].any()
    assert "ruins the values at 4 on axis 1" in fv.compare(original, twin, feeds).verdict.text


def test_a_filter_of_zeros_does_not_widen_the_limit_of_its_layer(tmp_path):
    original, feeds = residual(1)
    pruned = edited(optimised(original, tmp_path), "conv2", 1, lambda w: w * (np.arange(8) > 0).reshape(8, 1, 1, 1))
    twin = quantised(edited(pruned, "conv2", 1, lambda w: w * 1.3), feeds, tmp_path)
    assert causes(fv.compare(pruned, twin, feeds)) == [("weights-differ", "conv2")]


def test_a_twin_that_joins_the_rows_of_its_output_is_different():
    text, w = "(float[N,3] x) => (float[?,?] y) {l = MatMul(x, w) y = Reshape(l, s)}", normal(3, 4)
    original, twin = (model(text, w=w, s=np.array(shape)) for shape in ([-1, 4], [1, -1]))
    assert outcome(original, twin, normal(8, 3)) == "different"


def test_a_series_that_starts_in_silence_is_not_cut_up(monkeypatch):
    monkeypatch.setattr(batching, "TRIAL_WORK", 1)  # two rows, as for a large network
    text, weight = "(float[%s,1,6] x) => (float[?,1,1,4] y) {y = GRU<hidden_size=4>(x, w, r)}", normal(1, 12, 6)
    original, twin, stepwise = (model(text % length, w=weight, r=normal(1, 12, 4)) for length in "TT1")
    x = np.concatenate([np.zeros((4, 1, 6), "f"), normal(20, 1, 6)])
    assert outcome(original, twin, x) == "different"
    with pytest.raises(fv.FoldvizError, match="same input size"):
        fv.compare(original, stepwise, x)


def test_ids_are_right_or_wrong_however_large():
    text = "(float[N,5] x) => (int64[N] y) {i = ArgMax<axis=1, keepdims=0>(x) y = Gather(ids, i)}"
    ids = np.arange(5) + 10**7
    verdict = fv.compare(model(text, ids=ids), model(text, ids=ids + 1), normal(8, 5)).verdict
    assert (verdict.outcome, verdict.output_error) == ("different", 1)


def test_a_tie_that_float16_makes_is_no_fault_of_the_argmax():
    text = "(float[N,2] x) => (int64[N] y) {h = %s(x) l = MatMul(h, w) y = ArgMax<axis=1, keepdims=0>(l)}"
    x = np.concatenate([np.float32([[1, 1.0001]]), normal(99, 2)])
    original, twin = (
        model(text % "Identity", w=np.eye(2, dtype="f")),
        model(text % "Cast<to=10>", w=np.eye(2, dtype="e")),
    )
    assert "has a cost. 1% of the values of 'y' change" in fv.compare(original, twin, x).verdict.text


def test_a_detector_that_finds_nothing_proves_nothing(tmp_path):
    text = "(float[1,6,4] b, float[1,1,6] s) => (int64[?,3] y) {y = NonMaxSuppression(b, s, most, iou, least)}"
    original, twin, strict = (
        model(text, most=np.int64(9), iou=np.float32(iou), least=np.float32(least))
        for iou, least in ((0.5, 50), (0.1, 50), (0.5, 500))
    )
    assert outcome(original, twin) == "cannot-tell"
    result = fv.compare(original, strict, {"b": normal(1, 6, 4), "s": np.full((1, 1, 6), 99, "f")})
    assert result.verdict.outcome == "different"
    assert "Not the same" in result.save_html(tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("change", [lambda table: table[:50], lambda table: np.vstack([table[:10], table[10:] * 2])])
def test_a_table_that_is_cut_short_or_mostly_wrong_leaves_doubt(change):
    text, table = "(int64[N,4] ids) => (float[N,4,8] y) {y = Gather(table, ids)}", normal(100, 8)
    assert (
        outcome(model(text, table=table), model(text, table=change(table)), np.arange(8).reshape(2, 4)) == "cannot-tell"
    )
