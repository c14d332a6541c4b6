import shlex
import subprocess
import sys

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

import foldviz as fv
from tests.networks import Model, conv_bn_relu, error_between, run_ort


def large(dtype=np.float32):
    """Its weight is written in several pieces."""
    m = Model(dtype=dtype)
    return m.proto(m.bn(m.conv(m.input(1, 160, 3, 3), 160, 200, 3), 200)), m.feeds


def external(folder, location="weights.bin"):
    model, feeds = large()
    expected = run_ort(model, feeds)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location=location, size_threshold=0)
    return feeds, expected


def test_a_saved_fold_keeps_names_shapes_opset_and_metadata(tmp_path):
    model, feeds = conv_bn_relu(opset=13)
    model.doc_string, model.producer_name, model.graph.node[0].doc_string = "about", "me", "the first"
    helper.set_model_props(model, {"classes": "a,b"})
    onnx.save(model, tmp_path / "model.onnx")
    (path,) = fv.fold(fv.load(tmp_path / "model.onnx")).save(tmp_path / "folded.onnx")
    saved = onnx.load(path)
    for field in ("doc_string", "producer_name", "metadata_props", "opset_import", "ir_version"):
        assert getattr(saved, field) == getattr(model, field)
    assert (saved.graph.input, saved.graph.output) == (model.graph.input, model.graph.output)
    assert [(node.name, node.doc_string) for node in saved.graph.node] == [("conv1", "the first"), ("relu1", "")]
    assert error_between(run_ort(path, feeds), run_ort(model, feeds)) < 1e-6


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_large_weights_are_written_as_protobuf_would_write_them(tmp_path, dtype):
    onnx.save(large(dtype)[0], tmp_path / "model.onnx")
    folded = fv.fold(fv.load(tmp_path / "model.onnx"))
    saved = onnx.load(folded.save(tmp_path / "folded.onnx")[0])
    assert {t.name: t for t in saved.graph.initializer} == {t.name: t for t in folded.to_onnx().graph.initializer}


def test_external_data_stays_external_even_when_saved_in_place(tmp_path):
    feeds, expected = external(tmp_path, "model.onnx.data")
    written = fv.fold(fv.load(tmp_path / "model.onnx")).save(tmp_path / "model.onnx")
    assert sorted(written) == sorted(tmp_path.iterdir())
    assert written[0].stat().st_size < 5000
    assert error_between(run_ort(written[0], feeds), expected) < 1e-5


def test_saving_does_not_destroy_the_data_of_the_original(tmp_path):
    external(tmp_path, "folded.onnx.data")
    with pytest.raises(fv.FoldvizError, match=r"folded\.onnx\.data: saving would replace"):
        fv.load(tmp_path / "model.onnx").save(tmp_path / "folded.onnx")


def test_an_attribute_without_a_value_is_listed_and_drawn():
    m = Model()
    model = m.proto(m.op("Mystery", m.input(1, 3), domain="mine"))
    model.graph.node[0].attribute.add(name="odd")
    net = fv.load(model)
    assert dict(net.nodes[0].attrs) == {"odd": None}
    assert "fv-embed" in net.draw().html()


def test_a_network_is_unaffected_when_its_files_change(tmp_path):
    feeds, expected = external(tmp_path)
    net = fv.load(tmp_path / "model.onnx")
    for path in tmp_path.iterdir():
        path.write_bytes(bytes(path.stat().st_size))
    assert error_between(list(net.run(feeds).values()), expected) < 1e-6


@pytest.mark.parametrize("location", ["../weights.bin", "ABSOLUTE", "link.bin"])
def test_external_data_cannot_leave_the_folder(tmp_path, location):
    external(tmp_path)
    (inner := tmp_path / "inner").mkdir()
    (inner / "link.bin").symlink_to(tmp_path / "weights.bin")
    model = onnx.load(tmp_path / "model.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.replace("ABSOLUTE", str(tmp_path / "weights.bin"))
    (inner / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(fv.FoldvizError, match="outside its folder"):
        fv.load(inner / "model.onnx")


def test_missing_or_short_external_data_is_named(tmp_path):
    external(tmp_path)
    (tmp_path / "weights.bin").write_bytes(b"short")
    with pytest.raises(fv.FoldvizError, match=r"weights\.bin is too short"):
        fv.load(tmp_path / "model.onnx")
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(fv.FoldvizError, match=r"model\.onnx: its external data 'weights\.bin' is missing"):
        fv.load(tmp_path / "model.onnx")


def test_unsorted_nodes_with_no_or_equal_names_load_and_run():
    model, feeds = conv_bn_relu()
    expected = run_ort(model, feeds)
    model.graph.node.reverse()
    for node, name in zip(model.graph.node, ["", "same", "same"], strict=True):
        node.name = name
    net = fv.load(model)
    assert [node.name for node in net.nodes] == ["same", "same_2", "relu1_out"]
    assert error_between(list(net.run(feeds).values()), expected) == 0


def cycle(model):
    model.graph.node[0].input[0] = "relu1_out"


def dangling(model):
    model.graph.node[1].input[2] = "nowhere"


def vast(model):
    model.graph.initializer[0].dims[:] = [2**20, 2**20]


def function_bomb(model):
    for level in range(20):
        calls = [helper.make_node(f"F{level + 1}", [x], [y], domain="f") for x, y in ("xa", "ab", "by")]
        model.functions.append(helper.make_function("f", f"F{level}", ["x"], ["y"], calls, model.opset_import))
    model.graph.node[2].op_type, model.graph.node[2].domain = "F0", "f"


def deep(model):
    node = helper.make_node("Identity", ["x1"], ["y"])
    for _ in range(26):
        node = helper.make_node("Own", [], ["y"], domain="f", body=helper.make_graph([node], "g", [], []))
    model.graph.node.append(node)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (cycle, "has a cycle"),
        (dangling, "'nowhere'"),
        (vast, "limit"),
        (function_bomb, "limit"),
        (deep, "limit"),
        (lambda model: model.graph.initializer[0].dims.append(2), "does not fit its shape"),
        (lambda model: model.graph.node[1].input.pop(), "has 4 inputs"),
    ],
)
def test_a_bad_graph_is_refused_with_its_cause(tmp_path, damage, words):
    model, _ = conv_bn_relu()
    damage(model)
    (tmp_path / "bad.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(fv.FoldvizError, match=rf"bad\.onnx: .*{words}"):
        fv.load(tmp_path / "bad.onnx")


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
@pytest.mark.parametrize("damage", [vast, function_bomb, deep])
def test_input_past_a_limit_is_refused_under_a_cap_on_memory_and_time(tmp_path, damage):
    model, _ = conv_bn_relu()
    damage(model)
    (tmp_path / "bad.onnx").write_bytes(model.SerializeToString())
    capped = f"ulimit -d 1000000 -t 30; OMP_NUM_THREADS=1 exec {shlex.quote(sys.executable)} -m foldviz show bad.onnx"
    done = subprocess.run(["bash", "-c", capped], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "limit" in done.stderr) == (2, True)


def sample_bytes():
    m = Model()
    y = m.op("Relu", m.op("Mul", m.bn(m.conv(m.input(1, 8, 4, 4), 8, 8, 3, pads=[1] * 4), 8), m.positive(8, 1, 1)))
    return m.proto(m.op("Gemm", m.op("Flatten", m.bn(y, 8)), m.random(128, 1))).SerializeToString()


SAMPLE = sample_bytes()


def test_every_truncation_is_refused(tmp_path):
    for length in [*range(0, len(SAMPLE), 37), *range(len(SAMPLE) - 8, len(SAMPLE))]:
        (tmp_path / "cut.onnx").write_bytes(SAMPLE[:length])
        with pytest.raises(fv.FoldvizError, match=r"cut\.onnx"):
            fv.load(tmp_path / "cut.onnx")


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.integers(-200, 600), st.integers(0, 255), min_size=1, max_size=3))
def test_a_mutated_file_folds_or_raises_a_foldviz_error(tmp_path_factory, changes):
    content, path = bytearray(SAMPLE), tmp_path_factory.getbasetemp() / "mutated.onnx"
    for position, byte in changes.items():
        content[position] = byte
    path.write_bytes(content)
    try:
        net = fv.load(path)
    except fv.FoldvizError as error:
        assert "mutated.onnx" in str(error)
    else:
        assert repr(fv.patterns(net))
        assert fv.load(fv.fold(net).save(path)[0]).batchnorms <= 2
