import random
from contextlib import suppress

import numpy as np
import onnx
import pytest
from google.protobuf import text_format

import foldviz as fv
from foldviz.formats import caffe2
from foldviz.formats.caffe2.netdef import MESSAGES

X = np.linspace(-1, 1, 18, dtype=np.float32).reshape(1, 2, 3, 3)


def argument(name, value):
    if isinstance(value, tuple):
        return f'arg {{ name: "{name}" n {{ {" ".join(value)} }} }}'
    items = value if isinstance(value, list) else [value]
    field = {int: ("i", "ints"), float: ("f", "floats"), str: ("s", "strings")}
    fields = (f"{field[type(item)][isinstance(value, list)]}: {item!r}" for item in items)
    return f'arg {{ name: "{name}" {" ".join(fields)} }}'


def op(kind, inputs, outputs, **args):
    """One operator on one line. A tuple of them is a subnet."""
    ends = [f'input: "{name}"' for name in inputs.split()] + [f'output: "{name}"' for name in outputs.split()]
    return f'op {{ {" ".join(ends)} type: "{kind}" {" ".join(argument(*item) for item in args.items())} }}'


def fill(name, values):
    values = np.asarray(values)
    kind = "GivenTensorFill" if values.dtype.kind == "f" else "GivenTensorInt64Fill"
    return op(kind, "", name, shape=list(values.shape), values=values.ravel().tolist())


def on_engine(engine, operator):
    return operator.replace("type:", f'engine: "{engine}" type:')


def write(path, lines):
    text = "\n".join(lines)
    binary = path.suffix == ".pb" and text_format.Parse(text, MESSAGES["NetDef"]()).SerializeToString()
    path.write_bytes(binary or text.encode())
    return path


def load(folder, predict, init=None, inputs=X, suffix=".pbtxt"):
    nets = {"predict_net": predict} | ({"init_net": init} if init else {})
    return fv.load(*(write(folder / f"{name}{suffix}", net) for name, net in nets.items()), inputs=inputs)


def block(x, y, **args):
    """With `WEIGHTS`, it computes relu(3 * 2x + 1)."""
    norm = op("SpatialBN", f"{y} scale bias mean var", y, is_test=1, epsilon=0.0, order=args.get("order", "NCHW"))
    return [op("Conv", f"{x} w", y, kernel=1, **args), norm, op("Relu", y, y)]


STATISTICS = [fill(name, [value] * 2) for name, value in {"scale": 3.0, "bias": 1.0, "mean": 0.0, "var": 1.0}.items()]
WEIGHTS = [fill("w", 2 * np.eye(2).reshape(2, 2, 1, 1)), *STATISTICS]
encodings = pytest.mark.parametrize("suffix", [".pb", ".pbtxt"])


def computed(x):
    return np.maximum(6 * x + 1, 0)


def assert_computes(network, feeds, expected):
    for each in (network, fv.fold(network)):
        onnx.checker.check_model(each.to_onnx(), full_check=True)
        for name, values in each.run(feeds, list(expected)).items():
            np.testing.assert_allclose(values, expected[name], rtol=1e-5, atol=1e-6)


@encodings
def test_blobs_written_in_place_under_name_scopes_with_shared_weights(tmp_path, suffix):
    network = load(tmp_path, block("x", "gpu/a/y") + block("gpu/a/y", "gpu/b/y"), WEIGHTS, suffix=suffix)
    assert [node.label for node in network.nodes[:3]] == ["gpu/a/y", "gpu/a/y/SpatialBN", "gpu/a/y/Relu"]
    assert [node.group for node in network.readers["w"]] == [("gpu", "a"), ("gpu", "b")]
    assert [port.name for port in network.outputs] == ["gpu/b/y"]
    batch = np.concatenate([X, -X])
    assert_computes(network, batch, {"gpu/a/y": computed(batch), "gpu/b/y": computed(computed(batch))})


def test_channels_last_leaves_no_box_behind(tmp_path):
    x, weights = np.moveaxis(X, 1, -1), [fill("w", 2 * np.eye(2).reshape(2, 1, 1, 2)), *STATISTICS]
    network = load(tmp_path, block("x", "a", order="NHWC") + block("a", "b", order="NHWC"), weights, x)
    assert_computes(network, x, {"a:NCHW": computed(X), "b": computed(computed(x))})
    boxes = [node.kind for node in fv.fold(network).nodes if not node.fused_into]
    assert boxes == ["Transpose", "Conv", "Conv", "Transpose"]


@pytest.mark.parametrize("supplied", [False, True])
def test_a_blob_keeps_its_value_when_the_branch_does_not_write_it(tmp_path, supplied):
    predict = [op("If", "flag", "y", then_net=tuple(block("x", "y"))), 'external_output: "y"']
    feeds = {"x": X, "y": -X} if supplied else {"x": X}
    network = load(tmp_path, predict if supplied else [op("Negative", "x", "y"), *predict], WEIGHTS, feeds)
    name = network.outputs[0].name
    assert_computes(network, {**feeds, "flag": True}, {name: computed(X)})
    assert_computes(network, {**feeds, "flag": False}, {name: -X})
    assert fv.fold(network).batchnorms == 0


@pytest.mark.parametrize("limit", [1, 3])
def test_while_runs_its_condition_net_before_every_test(tmp_path, limit):
    """The body is wrapped as brew does it, with a local blob that is named like an outer one."""
    inner = (*block("h", "x"), op("Copy", "x", "h"))
    names = ["h", "w", "scale", "bias", "mean", "var"]
    do = op("Do", "y w scale bias mean var ws", "y ws", net=inner, inner_blobs=names, outer_blobs_idx=list(range(6)))
    test = (op("Add", "i one", "i"), op("LT", "i limit", "go"))
    loop = op("While", "go", "y i ws", loop_net=(do,), cond_net=test)
    predict = [op("Copy", "x", "y"), op("CreateScope", "", "ws"), loop, op("Add", "x y", "z")]
    network = load(tmp_path, predict, [*WEIGHTS, fill("i", 0), fill("one", 1)], {"x": X, "limit": np.array(0)})
    y = X if limit == 1 else computed(computed(X))
    assert_computes(network, {"x": X, "limit": limit}, {"z": X + y, "i": limit, "go": False})
    assert fv.fold(network).batchnorms == 0


@encodings
def test_nnpack_applies_a_fused_relu_ahead_of_the_batchnorm(tmp_path, suffix):
    _, norm, _ = block("x", "y")
    fused = on_engine("NNPACK", op("Conv", "x w", "y", kernel=1, activation="Relu"))
    assert_computes(load(tmp_path, [fused, norm], WEIGHTS, suffix=suffix), X, {"y": 6 * X.clip(0) + 1})


@pytest.mark.parametrize(("written", "read"), ["ab", "ba"])
def test_an_alias_whose_memory_is_overwritten_does_not_run(tmp_path, written, read):
    aliased = [op("Tanh", "x", "a"), op("Alias", "a", "b")]
    with pytest.raises(fv.FoldvizError, match="share memory"):
        load(tmp_path, [*aliased, op("Relu", written, written), op("Exp", read, "y")]).run(X, ["y"])
    assert_computes(load(tmp_path, [*aliased, op("Relu", "b", "b")]), X, {"b": np.tanh(X).clip(0)})


def test_double_initialisation_is_an_error(tmp_path):
    with pytest.raises(fv.FoldvizError, match=r"init_net\.pbtxt, line 6: the parameter 'w' is initialised twice"):
        load(tmp_path, block("x", "y"), [*WEIGHTS, WEIGHTS[0]])


@pytest.mark.parametrize("init", [[op("XavierFill", "", "w", shape=[2, 2, 1, 1]), *STATISTICS], None])
def test_random_fills_or_no_init_net_give_a_definition(tmp_path, init):
    network = load(tmp_path, block("x", "a") + block("a", "y"), init, inputs=None)
    assert (network.batchnorms, fv.fold(network).batchnorms) == (2, 0)
    assert [port.name for port in network.inputs] == ["x"]
    assert "inputs={'x': shape}" in network.source.notes[0]
    with pytest.raises(fv.FoldvizError, match="has no weights"):
        network.run(X)


def test_a_predict_net_alone_passes_groups_splits_and_shuffles(tmp_path):
    predict = [*block("x", "a", group=4), op("Split", "a", "left right"), *block("right", "b")]
    predict += [op("Concat", "left b", "c sizes"), op("ChannelShuffle", "c", "y", group=8)]
    network = load(tmp_path, predict, inputs=None)
    assert not any(node.domain for node in network.nodes)
    assert fv.fold(network).batchnorms == 0


def test_a_dummy_fill_of_the_data_is_no_weight(tmp_path):
    network = load(tmp_path, block("x", "y"), [*WEIGHTS, fill("x", [[0.0]]), fill("spare", [1.0])], inputs=None)
    assert network.inputs[0].shape == ("N", 2, None, None)
    assert "does not read 1 blob of the init net: spare" in network.source.notes[1]
    assert_computes(network, X, {"y": computed(X)})


@pytest.mark.parametrize(
    ("operator", "reason"),
    [
        (op("Dropout", "x", "t mask", is_test=0), "Dropout 't': it is in training mode"),
        (op("Mystery", "x", "t"), "Mystery 't': foldviz does not know"),
        (op("MaxPool", "x", "t", kernel=1, legacy_pad=7), "MaxPool 't': .*legacy_pad 7"),
        (op("Relu", "x", "t", cap=6.0), "Relu 't': .*argument cap"),
        (op("Conv", "x w", "t", kernel=1, activation="Relu"), "Conv 't': .*only NNPACK's Relu"),
        (on_engine("DNNLOWP", op("Conv", "x w", "t", kernel=1)), "Conv 't': .*engine DNNLOWP"),
        (op("ResizeNearest", "x", "t", height_scale=1.1, width_scale=1.1), "too near 1"),
        (op("Dropout", "x", "kept t", is_test=1), "Dropout result 't': .*main result"),
    ],
)
def test_what_cannot_run_is_still_drawn_with_the_patterns_behind_it(tmp_path, operator, reason):
    network = load(tmp_path, [operator, *block("t", "y")], WEIGHTS)
    assert fv.fold(network).batchnorms == 0
    with pytest.raises(fv.FoldvizError, match=reason):
        network.run(X)


@pytest.mark.parametrize(
    ("init", "cause"),
    [
        (STATISTICS, r"init_net\.pbtxt: it does not fill 1 weight of predict_net\.pbtxt: w\."),
        ([fill("w", np.ones((2, 3, 1, 1))), *STATISTICS], r"predict_net\.pbtxt, line 1: Conv 'y' needs 'w' to be"),
        ([fill("w", np.ones((3, 2, 1, 1))), *STATISTICS], r"predict_net\.pbtxt, line 2: SpatialBN .* to be 3"),
        ([op("GivenTensorFill", "", "w", shape=[2], values=[1.0])], "line 1: .*1 values for the shape 2"),
        ([op("ConstantFill", "", "w", shape=[2**30, 2**30])], "past foldviz's limit"),
        ([*WEIGHTS, "op { colour: 3 }"], 'line 6: .*no field named "colour"'),
    ],
)
def test_bad_init_nets(tmp_path, init, cause):
    with pytest.raises(fv.FoldvizError, match=cause):
        load(tmp_path, block("x", "y"), init)


@pytest.mark.parametrize("args", [{"order": 1}, {"stride": 0}, {"group": 0}, {"pads": "none"}, {"dilation": 0.5}])
def test_arguments_of_the_wrong_kind_name_their_operator(tmp_path, args):
    with pytest.raises(fv.FoldvizError, match="line 1: Conv 'y' "):
        load(tmp_path, block("x", "y", **args), WEIGHTS)


@encodings
@pytest.mark.parametrize("name", ["predict_net", "init_net"])
def test_a_truncated_file_is_named(tmp_path, suffix, name):
    paths = load(tmp_path, block("x", "y"), WEIGHTS, suffix=suffix).source.paths
    path = tmp_path / f"{name}{suffix}"
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(fv.FoldvizError, match=f"{name}.*this Caffe2 net (is cut short|cannot be parsed)"):
        fv.load(*paths)


def test_text_as_editors_save_it(tmp_path):
    lines = [line.replace(" ", "\t") + "  # op { größe" for line in block("x", "y")]
    (tmp_path / "NET").write_bytes(b"\xef\xbb\xbf# layer {\r\n\r\n" + "\r\n".join(lines).encode())
    weights = write(tmp_path / "вес 1.pb", WEIGHTS)
    for paths in [(weights, tmp_path / "NET"), (weights,), (tmp_path,)]:
        assert_computes(fv.load(*paths), X, {"y": computed(X)})


@encodings
def test_large_weights_keep_their_values(tmp_path, suffix):
    values = np.random.default_rng(0).standard_normal((40, 18), np.float32)
    network = load(tmp_path, [op("FC", "x w b", "y")], [fill("w", values), fill("b", np.zeros(40))], suffix=suffix)
    np.testing.assert_array_equal(network.weights["w"].array(), values)


@pytest.mark.parametrize(
    "content",
    [
        b'name: "op {"\nlayer { name: "a" type: "ReLU" }',
        b'node { name: "a" op: "Placeholder" }',
        b"\x0a\x01n\x12\x0b\x12\x01a\x1a\x01b\x22\x01c\x28\x04",  # a V1 caffemodel
        b"[net]\nwidth=1",
        b"",
    ],
)
def test_other_formats_are_not_claimed(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    assert caffe2.role(tmp_path / "file", content) is None


@encodings
def test_deep_nesting_is_refused(tmp_path, suffix):
    nested = op("Relu", "x", "y")
    for _ in range(40):
        nested = op("If", "flag", "y", then_net=(nested,))
    with pytest.raises(fv.FoldvizError, match=r"too deep|past foldviz's limit"):
        load(tmp_path, [nested], inputs={"x": X}, suffix=suffix)


def test_a_long_chain_in_place(tmp_path):
    assert len(load(tmp_path, [op("Copy", "x", "y")] + [op("Relu", "y", "y")] * 2000, suffix=".pb").nodes) == 2001


@encodings
def test_mutated_files_load_or_are_refused(tmp_path, suffix):
    predict = [*block("x", "y"), op("If", "flag", "y", then_net=(op("MaxPool", "y", "y", kernel=3, pad=1),))]
    generator, paths = random.Random(0), load(tmp_path, predict, WEIGHTS, {"x": X}, suffix).source.paths
    for _ in range(120):
        path = generator.choice(paths)
        whole = path.read_bytes()
        start = generator.randrange(len(whole))
        path.write_bytes(
            whole[:start] + bytes([generator.choice(whole)]) + whole[start + generator.choice([1, 1, 4]) :]
        )
        with suppress(fv.FoldvizError):
            assert fv.load(*paths, inputs={"x": X}).outputs
        path.write_bytes(whole)
