import numpy as np
import onnx
import pytest

import foldviz as fv
from foldviz.runtime.sessions import partition
from foldviz.runtime.sessions.session import Session
from tests.folding.random_graphs import RandomGraph
from tests.networks import Model, conv_bn_relu, error_between, run_ort


@pytest.fixture(scope="module")
def case():
    model, feeds = conv_bn_relu()
    return fv.load(model), feeds["x1"], run_ort(model, feeds)[0]


def test_inputs_may_be_float64_lists_files_or_lack_the_batch_axis(case, tmp_path):
    net, x, expected = case
    np.savez(tmp_path / "x.npz", x)
    for given in (x.astype(float), x.tolist(), {"x1": np.asfortranarray(x)}, tmp_path / "x.npz"):
        assert np.array_equal(net.run(given)["relu1_out"], expected)
    assert np.array_equal(net.run(x[0])["relu1_out"], expected[:1])


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (np.zeros((1, 6, 6, 3)), "channels-last"),
        (np.zeros((6, 6, 3)), "channels-last"),
        (np.zeros((1, 3, 6, 6), np.uint8), "uint8.*scaling"),
        (np.zeros((1, 3, 7, 7)), "1×3×7×7, but the network takes N×3×6×6"),
        ({"a": 1, "b": 2}, "needs the input x1"),
        ([[1], [1, 2]], "no array of numbers"),
    ],
)
def test_ambiguous_input_names_the_cause(case, given, words):
    with pytest.raises(fv.FoldvizError, match=words):
        case[0].run(given)


def test_a_file_of_pickles_is_not_unpickled(case, tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}]))
    with pytest.raises(fv.FoldvizError, match="file of numbers"):
        case[0].run(tmp_path / "x.npy")


def test_a_piece_runs_from_any_tensor(case):
    values = np.linspace(-1, 1, 144, dtype="f").reshape(1, 4, 6, 6)
    assert np.array_equal(Session(case[0], inputs=["bn1_out"]).run({"bn1_out": values})["relu1_out"], values.clip(0))


@pytest.mark.parametrize("seed", range(12))
def test_a_network_that_runs_in_partitions_gives_what_it_gives_whole(monkeypatch, seed):
    monkeypatch.setattr(partition, "PARTITION_NODES", 2)
    rng = np.random.default_rng(seed)
    graph = RandomGraph(lambda options: options[rng.integers(len(options))], seed)
    for _ in range(12):
        graph.grow()
    model, feeds = graph.proto(), graph.m.feeds
    net = fv.load(model)
    assert len(partition.partitions(net.piece(), net.shapes)) > 2
    assert error_between(list(net.run(feeds).values()), run_ort(model, feeds)) < 1e-6
    ends = [net.inputs[0].name, next(iter(net.weights)), net.outputs[0].name]
    assert list(net.run(feeds, outputs=ends)) == ends


def test_no_partition_ends_inside_a_subgraph_or_a_sequence(monkeypatch):
    monkeypatch.setattr(partition, "PARTITION_NODES", 1)
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        net (float[2, 3] x, bool c) => (float[4, 3] y) {
            a = Relu(x)
            s = SequenceConstruct(a, x)
            b = Neg(a)
            t = ConcatFromSequence <axis = 0> (s)
            y = If(c) <then_branch = yes () => (float[4, 3] q) { p = Concat <axis = 0> (b, b)  q = Add(p, t) },
                       else_branch = no () => (float[4, 3] r) { r = Abs(t) }>
        }""")
    net, feeds = fv.load(model), {"x": np.arange(-3, 3, dtype="f").reshape(2, 3), "c": np.array(True)}
    assert [len(part.nodes) for part in partition.partitions(net, net.shapes)] == [1, 3, 4]
    assert np.array_equal(net.run(feeds)["y"], run_ort(model, feeds)[0])


def deconvolution(dtype, opset):
    m = Model(dtype=dtype, opset=opset)
    y = m.op("ConvTranspose", m.conv(m.input(2, 3, 4, 4), 3, 4), m.random(4, 3, 2, 2), m.random(6), group=2)
    return m.proto(m.bn(y, 6)), m.feeds


@pytest.mark.parametrize(("dtype", "opset"), [(np.float64, 11), (np.float64, 17), (np.float32, 29), (np.float32, 6)])
def test_what_onnxruntime_refuses_still_runs(dtype, opset):
    model, feeds = deconvolution(dtype, opset)
    with pytest.raises(Exception, match=r"NOT_IMPLEMENTED|[oO]pset"):
        run_ort(model, feeds)
    (result,) = fv.load(model).run(feeds).values()
    assert result.dtype == dtype
    assert error_between([result.astype("f")], run_ort(*deconvolution(np.float32, 17))) < 1e-5


def test_an_unknown_operator_or_provider_is_named(case):
    m = Model()
    with pytest.raises(fv.FoldvizError, match="Mystery"):
        fv.load(m.proto(m.op("Mystery", m.input(1), domain="mine"))).run()
    with pytest.raises(fv.FoldvizError, match="no WarpExecutionProvider"):
        case[0].run(providers=["WarpExecutionProvider"])
