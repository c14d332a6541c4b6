"""Which block is blamed, in twins of every form."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import foldviz as fv
from tests.drift import twins
from tests.drift.twins import anonymous, edited, node_named, optimised, residual, suspects
from tests.networks import Model, run_ort

FORMS = {
    "unfolded": lambda model, feeds, folder: model,
    "folded": lambda model, feeds, folder: optimised(model, folder),
    "fused": lambda model, feeds, folder: optimised(model, folder, "EXTENDED"),
    "channels-last": lambda model, feeds, folder: twins.channels_last(optimised(model, folder)),
    "float16": lambda model, feeds, folder: twins.halved(optimised(model, folder)),
    "int8": lambda model, feeds, folder: twins.quantised(optimised(model, folder), feeds, folder),
    "int8 for each reader": lambda model, feeds, folder: twins.quantised(
        optimised(model, folder), feeds, folder, extra_options={"DedicatedQDQPair": True}
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_clean_twin_matches_layer_for_layer(form, tmp_path):
    model, feeds = residual()
    result = fv.compare(model, anonymous(FORMS[form](model, feeds, tmp_path)), feeds)
    assert result.verdict.same
    assert result.number_type == {"float16": "float16", "int8": "int8"}.get(form.split()[0], "float32")
    assert not result.unmatched
    assert [row.name for row in result.layers if row.name.startswith("conv")] == [f"conv{i}" for i in range(1, 7)]
    assert all(row.error <= row.expected for row in result.layers)


@pytest.mark.parametrize("form", FORMS)
def test_only_the_faulty_block_is_suspect(form, tmp_path):
    model, feeds = residual()
    ruined = edited(model, "conv4", 1, lambda w: np.random.default_rng(0).permutation(w.ravel()).reshape(w.shape) * 2)
    result = fv.compare(model, anonymous(FORMS[form](ruined, feeds, tmp_path)), feeds)
    assert suspects(result) == ["conv4"]
    assert not result.unmatched
    assert not result.verdict.same
    assert result.layer("gemm1").error > 5 * result.layer("gemm1").own_error


def test_the_runtimes_blocked_layout_raises_no_alarm(tmp_path):
    model, feeds = residual()
    assert fv.compare(model, optimised(model, tmp_path, "ALL"), feeds).verdict.same


def test_neighbouring_faults_stay_apart(tmp_path):
    model, feeds = residual()
    ruined = edited(edited(model, "bn2", 3, np.zeros_like), "bn3", 3, np.zeros_like)
    assert suspects(fv.compare(model, anonymous(optimised(ruined, tmp_path)), feeds)) == ["conv2", "conv3"]


def test_blocks_behind_another_size_still_match(tmp_path):
    model, feeds = residual()
    twin = optimised(model, tmp_path)
    next(a for a in node_named(twin, "maxpool1").attribute if a.name == "ceil_mode").i = 1
    result = fv.compare(model, anonymous(twin), feeds)
    assert suspects(result) == ["maxpool1"]
    assert result.layer("conv6").error == np.inf
    assert result.layer("conv6").own_error < 1e-5


def test_a_fault_counts_even_if_these_inputs_hide_it():
    def build(slope):
        m = Model()
        x = m.op("LeakyRelu", m.conv(m.input(1, 3, 6, 6), 3, 4), alpha=slope)
        y = m.op("Relu", m.op("Conv", x, np.ones((2, 4, 1, 1), "f"), np.array([-30, -30], "f")))
        return m.proto(y)

    verdict = fv.compare(build(0.1), build(0.2)).verdict
    assert verdict.output_error == 0
    assert not verdict.same


def test_a_missing_layer_is_listed_and_blamed():
    model, feeds = residual()
    twin = edited(model, "conv1", 1, np.copy)
    twin.graph.node.remove(node_named(twin, "add1"))
    node_named(twin, "relu3").input[0] = "bn3_out"
    result = fv.compare(model, anonymous(twin), feeds)
    assert list(result.unmatched) == [("original", "add1", "Add")]
    assert ["add1" in [node.name for node in block.nodes] for block in result.blocks if block.suspect] == [True]


def test_a_map_moved_through_a_pool_and_a_concat_is_no_fault():
    m = Model()
    x = m.input(2, 3, 8, 8)
    joined = m.op("Concat", m.conv(x, 3, 4), m.conv(x, 3, 2), axis=1)
    pooled = m.op("AveragePool", joined, kernel_shape=[2, 2], strides=[2, 2])
    net = fv.load(m.proto(m.conv(m.op("Relu", m.bn(pooled, 6)), 6, 2)))
    folded = fv.fold(net)
    assert folded.batchnorms == 0
    result = fv.compare(net, anonymous(folded.to_onnx()), m.feeds)
    assert result.verdict.same
    assert result.layer("conv1").error < 1e-5  # up to its map
    assert {"conv1", "conv2", "bn1"} <= {node.name for node in result.layer("conv1").block.nodes}


def test_siblings_that_share_a_weight_are_told_apart(tmp_path):
    m = Model()
    x, weight = m.input(2, 3, 6, 6), m.constant(m.random(4, 3, 3, 3))
    first, second = (m.op("Relu", m.bn(m.op("Conv", x, weight), 4)) for _ in range(2))
    model = m.proto(m.op("Add", first, second))
    twin = optimised(model, tmp_path)
    nodes = [*twin.graph.node]
    nodes.sort(key=lambda node: (node.op_type != "Conv", node.op_type == "Add", node.name == "conv1"))
    del twin.graph.node[:]
    twin.graph.node.extend(nodes)
    result = fv.compare(model, anonymous(twin), m.feeds)
    assert result.verdict.same
    assert result.layer("conv1").error < 1e-5 > result.layer("conv2").error
    assert result.layer("conv1") is not result.layer("conv2")


def test_a_fault_just_ahead_of_a_moved_map_keeps_its_own_block():
    m = Model()
    x = m.op("Add", m.conv(m.input(2, 4, 8, 8), 4, 4), "x1")
    pooled = m.op("AveragePool", m.conv(x, 4, 4), kernel_shape=[2, 2])
    model = m.proto(m.op("Relu", m.bn(pooled, 4)))
    twin = fv.fold(fv.load(edited(model, "conv1", 1, lambda w: w * 1.001)), kinds="backward")
    assert [[node.name for node in b.nodes] for b in fv.compare(model, twin).blocks if b.suspect] == [["conv1"]]


def test_identical_siblings_are_told_apart_by_what_follows():
    def build(order):
        m = Model()
        x = m.conv(m.input(1, 3, 4, 4), 3, 4)
        halves = {key: m.op("Slice", x, *np.array([[0], [2], [1]])) for key in order}
        return m.proto(m.op("Sub", m.op("Exp", halves["a"]), m.op("Neg", halves["b"])))

    result = fv.compare(build("ab"), anonymous(build("ba")))
    assert result.verdict.same
    assert len(result.layers) == 4


def test_an_output_that_later_layers_read_is_blamed_once():
    m = Model()
    features = m.op("Relu", m.conv(m.input(1, 3, 4, 4), 3, 4))
    model = m.proto(features, m.conv(features, 4, 4))
    twin = edited(model, "conv1", 1, np.negative)
    twin.graph.output[0].name = "copy"
    twin.graph.node.append(helper.make_node("Identity", [features], ["copy"]))
    assert suspects(fv.compare(model, anonymous(twin))) == ["conv1"]


def test_a_tensor_that_a_subgraph_captures_is_blamed_once():
    m = Model()
    features = m.conv(m.input(1, 3, 4, 4), 3, 4)
    branches = {
        key: helper.make_graph([helper.make_node(op, [features], [key])], key, [], [onnx.ValueInfoProto(name=key)])
        for key, op in (("then_branch", "Abs"), ("else_branch", "Tanh"))
    }
    model = m.proto(m.bn(features, 4), m.op("If", np.array(True), **branches))
    assert suspects(fv.compare(model, edited(model, "conv1", 1, np.negative))) == ["conv1"]


def test_pins_override_the_matching():
    m = Model()
    x = m.input(1, 3, 4, 4)
    model = m.proto(m.op("Add", m.conv(x, 3, 4), m.conv(x, 3, 4)))
    pairs = {"conv1": "conv2", "conv2": "conv1"}
    assert [row.converted_name for row in fv.compare(model, model, pairs=pairs).weights] == ["conv2", "conv1"]
    with pytest.raises(fv.FoldvizError, match="no layer named 'conv9'"):
        fv.compare(model, model, pairs={"conv9": "conv1"})


@pytest.mark.parametrize("format", ["caffe", "darknet"])
def test_across_formats(format):
    other = fv.examples.tiny(format)
    result = fv.compare(other, anonymous(fv.fold(fv.examples.tiny()).to_onnx()), fv.examples.samples()[0][:4])
    assert result.verdict.same
    assert len(result.weights) == 11


def test_float16_overflow_shows_although_the_runtime_hides_it():
    m = Model()
    big = m.op("Conv", m.input(1, 3, 4, 4), m.positive(4, 3, 1, 1) * 3e4)
    model = m.proto(m.op("Mul", big, np.full((4, 1, 1), 1e-3, "f")))
    twin = twins.halved(model)
    assert np.isfinite(run_ort(twin, m.feeds)[0]).all()
    result = fv.compare(model, twin, m.feeds)
    assert [block.non_finite for block in result.blocks] == ["converted"]
    assert "NaN or infinity starts at 'conv1'" in result.verdict.text


def test_a_clipped_range_is_suspect(tmp_path):
    model, feeds = residual()
    twin = twins.quantised(optimised(model, tmp_path), feeds, tmp_path)
    scale = next(tensor for tensor in twin.graph.initializer if tensor.name == "relu2_out_scale")
    scale.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(scale) * np.float32(0.15), scale.name))
    result = fv.compare(model, anonymous(twin), feeds)
    assert suspects(result) == ["conv2"]
    assert result.ranking[0].name == "conv2"


def test_undeclared_rounding_is_suspect(tmp_path):
    model, feeds = residual()
    twin = edited(optimised(model, tmp_path), "conv3", 1, lambda w: w.astype(np.float16))
    assert suspects(fv.compare(model, twin, feeds)) == ["conv3"]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_weights_that_are_declared_coarse_may_be_rounded(dtype):
    def build(coarse):
        m = Model()
        weight = m.random(4, 3, 3, 3)
        weight = m.op("Cast", weight.astype(dtype), to=onnx.TensorProto.FLOAT) if coarse else weight
        return m.proto(m.op("Conv", m.input(1, 3, 6, 6), weight))

    result = fv.compare(build(False), build(True))
    assert (result.number_type, result.verdict.same) == (np.dtype(dtype).name, True)
    assert result.verdict.output_error > 1e-4


def test_rounding_that_a_tiny_variance_magnifies_is_not_suspect(tmp_path):
    m = Model()
    raw = m.op("Conv", m.input(2, 3, 6, 6), m.random(4, 3, 3, 3) * 1e-3, np.full(4, 50, "f"))
    ones = np.ones(4, "f")
    model = m.proto(m.op("BatchNormalization", raw, ones, 0 * ones, 50 * ones, 1e-6 * ones))
    result = fv.compare(model, optimised(model, tmp_path), m.feeds)
    assert result.verdict.output_error > 1e-4
    assert result.verdict.same


def test_a_scale_that_was_folded_across_a_boundary_is_no_fault_behind_a_real_one():
    m = Model()
    x = m.op("Transpose", m.op("Reshape", m.conv(m.input(1, 3, 4, 4), 3, 8), np.array([1, 8, 16])), perm=[0, 2, 1])
    y = m.op("LayerNormalization", x, m.positive(8), m.random(8))
    y = m.op("Add", m.op("MatMul", y, m.random(8, 12)), m.random(12))
    y = m.op("Mul", m.op("Mul", y, m.op("Add", m.op("Erf", y), np.float32(1))), np.float32(0.5))
    net = fv.load(m.proto(m.op("Add", x, m.op("MatMul", y, m.random(12, 8)))))
    twin = fv.fold(fv.mistakes.plant(net, "conv-bias-dropped", "conv1"))
    assert len(twin.nodes) < len(net.nodes)
    assert [(found.cause, found.layer) for found in fv.compare(net, twin).findings] == [("conv-bias-dropped", "conv1")]
