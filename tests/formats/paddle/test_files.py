import json
import random
import struct
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import foldviz as fv
from foldviz.formats.paddle.desc import MESSAGES
from foldviz.formats.protobuf import wire
from tests.formats.paddle import recording

ARCHIVES = {"pdmodel": Path(__file__).with_name("paddle2.zip"), "json": Path(__file__).with_name("paddle3.zip")}
FIELDS = {bool: (6, "bool"), int: (0, "int"), float: (1, "float"), bytes: (2, "string"), list: (3, "ints")}
generations = pytest.mark.parametrize("suffix", ARCHIVES)


def recorded(folder, suffix, case="block"):
    x, facts = recording.unpack(ARCHIVES[suffix], case, folder)
    return folder / f"model.{suffix}", folder / "model.pdiparams", x, facts


def serialised(block):
    content = b"\x08\0\x10" + b"\xff" * 9 + b"\x01" + block.SerializeToString()
    return wire.prefix(1, len(content)) + content


def program(path, ops, parameters=None, shape=(-1, 2, 3, 3), fetch=("y",)):
    """Write a ProgramDesc. Each op is its type, its input slots, its result and its attributes."""
    block = MESSAGES["Block"]()
    for name, sizes in {"x": shape, **(parameters or {})}.items():
        kind = {"kind": 7, "dense": {"tensor": {"dtype": 5, "dims": sizes}}}
        block.vars.add(name=name.encode(), persistable=name != "x", type=kind)
    ends = [("fetch", {"X": name}, "fetch", {"col": column}) for column, name in enumerate(fetch)]
    for kind, slots, result, attrs in [("feed", {}, "x", {}), *ops, *ends]:
        op = block.ops.add(kind=kind.encode(), outputs=[{"name": b"Out", "variables": [result.encode()]}])
        for slot, name in slots.items():
            op.inputs.add(name=slot.encode(), variables=[name.encode()])
        for name, value in attrs.items():
            code, field = FIELDS[type(value)]
            op.attrs.add(name=name.encode(), kind=code, **{field: value})
    path.write_bytes(serialised(block))
    return path


def record(values):
    values = np.asarray(values, np.float32)
    description = MESSAGES["TensorDesc"](dtype=5, dims=values.shape).SerializeToString()
    return bytes(16) + struct.pack("<i", len(description)) + description + values.tobytes()


def shifted(folder, *names):
    ops = [
        ("elementwise_add", {"X": f"t{i}" if i else "x", "Y": n}, f"t{i + 1}", {"axis": 1}) for i, n in enumerate(names)
    ]
    return program(folder / "__model__", ops, dict.fromkeys(names, (2,)), fetch=[f"t{len(names)}"])


ONES = np.ones((1, 2, 3, 3), np.float32)


@generations
def test_files_are_known_by_content_in_either_order(tmp_path, suffix):
    definition, weights, x, facts = recorded(tmp_path, suffix)
    definition, weights = definition.rename(tmp_path / "模型 A"), weights.rename(tmp_path / "B.BIN")
    for paths in [(weights, definition), (definition,), (weights,), (tmp_path,)]:
        recording.assert_matches(fv.load(*paths).run(x), facts)


def test_json_may_be_reformatted(tmp_path):
    definition, _, x, facts = recorded(tmp_path, "json")
    pretty = json.dumps(json.loads(definition.read_text()), indent="\t").replace("\n", "\r\n")
    definition.write_bytes(b"\xef\xbb\xbf\r\n" + pretty.encode())
    recording.assert_matches(fv.load(definition).run(x), facts)
    definition.write_bytes("\n".join(pretty.split("\n")[:40]).encode())
    with pytest.raises(fv.FoldvizError, match=r"model\.json, line 40: .*cut short"):
        fv.load(definition)


@generations
def test_a_program_alone_has_patterns_but_does_not_run(tmp_path, suffix):
    definition, weights, x, _ = recorded(tmp_path, suffix)
    weights.unlink()
    network = fv.load(definition)
    assert (network.batchnorms, fv.fold(network).batchnorms) == (1, 0)
    with pytest.raises(fv.FoldvizError, match="has no weights"):
        network.run(x)


@generations
def test_weights_that_do_not_fit(tmp_path, suffix):
    definition, weights, *_ = recorded(tmp_path, suffix)
    whole = weights.read_bytes()
    for content, cause in {
        whole[:-3]: "cut short: .* lacks 3 bytes",
        whole + record([1]): "bytes follow the 6 parameters",
        record(np.ones(6)): "ends after 1 of 6 parameters",
        record(np.ones(7)): "holds float32 7 where the program has .*float32 6",
        record(np.ones(6)) + b"junk": "damaged at byte",
    }.items():
        weights.write_bytes(content)
        with pytest.raises(fv.FoldvizError, match=rf"model\.pdiparams: .*{cause}"):
            fv.load(definition)


@generations
def test_a_truncated_program_says_so(tmp_path, suffix):
    definition, *_ = recorded(tmp_path, suffix)
    definition.write_bytes(definition.read_bytes()[:300])
    with pytest.raises(fv.FoldvizError, match="Paddle program is cut short"):
        fv.load(definition)


def test_the_callers_sizes_win_over_the_declared_ones(tmp_path):
    definition, *_ = recorded(tmp_path, "pdmodel")
    network = fv.load(definition, inputs=(1, 4, 5, 5))
    assert [y.shape for y in network.run(np.ones((3, 4, 5, 5))).values()] == [(3, 6, 3, 3)]
    with pytest.raises(fv.FoldvizError, match="no input named 'image'"):
        fv.load(definition, inputs={"image": (1, 4, 5, 5)})


def test_a_folder_with_one_file_per_parameter(tmp_path):
    shifted(tmp_path, "a", "scope/b")
    (tmp_path / "a").write_bytes(record([1, 2]))
    with pytest.raises(fv.FoldvizError, match="no file for 1 parameter: 'scope/b'"):
        fv.load(tmp_path)
    (tmp_path / "scope").mkdir()
    (tmp_path / "scope/b").write_bytes(record([10, 20]))
    assert fv.load(tmp_path).run(ONES)["t2"][0, :, 0, 0].tolist() == [12, 23]


def test_joined_parameters_are_in_the_order_of_their_names(tmp_path):
    shifted(tmp_path, "w2", "w10")
    (tmp_path / "__params__").write_bytes(record([10, 10]) + record([2, 2]))
    assert fv.load(tmp_path).run(ONES, ["t1"])["t1"].max() == 3


@pytest.mark.parametrize("name", ["../outside", "absolute", "link", "null\0", "x" * 5000])
def test_a_parameter_name_cannot_leave_the_folder(tmp_path, name):
    (folder := tmp_path / "model").mkdir()
    for path in (tmp_path / "outside", folder / "a"):
        path.write_bytes(record([1, 2]))
    (folder / "link").symlink_to(tmp_path / "outside")
    shifted(folder, "a", str(tmp_path / "outside") if name == "absolute" else name)
    with pytest.raises(fv.FoldvizError, match="must lie inside it"):
        fv.load(folder)


@pytest.mark.parametrize(
    ("kind", "slots", "attrs", "reason"),
    [
        ("mystery", {}, {}, "does not know this type"),
        ("relu", {"Extra": "x"}, {}, "operand 'Extra'"),
        ("hard_swish", {}, {"offset": 2.0}, "usual threshold"),
        ("dropout", {}, {"is_test": False}, "training mode"),
        ("matmul", {"Y": "x"}, {"fuse_activation": b"relu"}, "option fuse_activation"),
        ("matmul", {"Y": "x"}, {"head_number": 2}, "option head_number"),
        ("softplus", {}, {"never_heard_of": 1}, "option never_heard_of"),
        ("nearest_interp", {}, {"interp_method": b"bilinear"}, "interp_method"),
    ],
)
def test_what_is_not_implemented_is_an_opaque_box(tmp_path, kind, slots, attrs, reason):
    ops = [("tanh", {"X": "x"}, "t", {}), (kind, {"X": "t", **slots}, "y", attrs)]
    network = fv.load(program(tmp_path / "m", ops))
    np.testing.assert_allclose(network.run(ONES, ["t"])["t"], np.tanh(ONES), rtol=1e-6)
    with pytest.raises(fv.FoldvizError, match=f"past {kind} 'y': .*{reason}"):
        network.run(ONES)


def test_attributes_that_are_off_or_only_record_something_change_nothing(tmp_path):
    attrs = {"never_heard_of": False, "out_threshold": 3.0, "is_test": True, "use_cudnn": True}
    assert fv.load(program(tmp_path / "m", [("relu", {"X": "x"}, "y", attrs)])).run(-ONES)["y"].max() == 0


def test_a_result_of_another_number_type_than_pir_declares_is_opaque(tmp_path):
    definition, _, x, _ = recorded(tmp_path, "json")
    document = json.loads(definition.read_text())
    [relu] = (op for op in document["program"]["regions"][0]["blocks"][0]["ops"] if op["#"] == "1.relu")
    relu["O"][0]["TT"]["D"][0]["#"] = "0.t_f64"
    definition.write_text(json.dumps(document))
    with pytest.raises(fv.FoldvizError, match="it makes float64"):
        fv.load(definition).run(x)


def test_running_ends_ahead_of_detection_post_processing(tmp_path):
    ops = [("relu", {"X": "x"}, "head", {}), ("yolo_box", {"X": "head"}, "boxes", {})]
    ops += [("tanh", {"X": "boxes"}, "t", {}), ("multiclass_nms3", {"BBoxes": "t"}, "y", {})]
    network = fv.load(program(tmp_path / "m", ops))
    assert list(network.run(ONES)) == ["head"]
    assert network.nodes[-1].kind == "multiclass_nms3"


def test_a_batch_norm_in_training_mode_does_not_fold(tmp_path):
    slots = {"X": "c", **dict.fromkeys(("Scale", "Bias", "Mean", "Variance"), "v")}
    ops = [("conv2d", {"Input": "x", "Filter": "w"}, "c", {"strides": [1, 1]}), ("batch_norm", slots, "y", {})]
    assert fv.fold(fv.load(program(tmp_path / "m", ops, {"w": (2, 2, 1, 1), "v": (2,)}))).batchnorms == 1


def test_a_cycle_is_refused(tmp_path):
    with pytest.raises(fv.FoldvizError, match="reads 'y', which nothing ahead of it writes"):
        fv.load(program(tmp_path / "m", [("relu", {"X": "y"}, "t", {}), ("relu", {"X": "t"}, "y", {})]))


def test_limits(tmp_path):
    with pytest.raises(fv.FoldvizError, match="past foldviz's limit"):
        fv.load(program(tmp_path / "m", [("relu", {"X": "x"}, "y", {})], {"w": (2**30, 2**30)}))
    (tmp_path / "m").write_text('{"magic": "pir", "program": ' + "[" * 100_000)
    with pytest.raises(fv.FoldvizError, match="nested too deeply"):
        fv.load(tmp_path / "m")


def test_a_long_chain(tmp_path):
    ops = [("relu", {"X": f"t{i}" if i else "x"}, f"t{i + 1}", {}) for i in range(2000)]
    assert len(fv.load(program(tmp_path / "m", ops, fetch=["t2000"])).nodes) == 2000


@generations
@pytest.mark.parametrize("case", ["recogniser", "channels_last", "convolutions"])
def test_mutated_files_load_or_are_refused(tmp_path, suffix, case):
    generator, paths = random.Random(0), recorded(tmp_path, suffix, case)[:2]
    for _ in range(30):
        path = generator.choices(paths, [4, 1])[0]
        whole = path.read_bytes()
        mutant = bytearray(whole)
        digits = [index for index, byte in enumerate(whole) if 47 < byte < 58 or byte < 10]
        for index in generator.sample(digits, 2):  # changing numbers gets past the parser
            mutant[index] = generator.choice(b"0129" if whole[index] > 47 else b"\0\1\2\x7f")
        path.write_bytes(mutant)
        with suppress(fv.FoldvizError):
            assert fv.load(*paths).outputs
        path.write_bytes(whole)


def test_a_pir_operand_that_nothing_writes(tmp_path):
    definition, *_ = recorded(tmp_path, "json")
    document = json.loads(definition.read_text())
    ops = document["program"]["regions"][0]["blocks"][0]["ops"]
    ops[-1]["I"][0]["%"] = 999
    definition.write_text(json.dumps(document))
    with pytest.raises(fv.FoldvizError, match=f"operator {len(ops)} .*the value 999, which nothing ahead of it writes"):
        fv.load(definition)
