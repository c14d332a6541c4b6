import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

import foldviz as fv
from foldviz.cli import main
from foldviz.drift.fold_check import verify
from foldviz.graph import Tensor
from foldviz.graph.affine import Affine
from tests.drift.twins import edited, halved
from tests.networks import Model, conv_bn_relu, error_between, run_ort


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds model.onnx and x.npy, and returns its status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    model, feeds = conv_bn_relu()
    onnx.save(model, "model.onnx")
    np.save("x.npy", feeds["x1"])

    def run(line):
        status = main(line.split())
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in line else out + err

    return run


@pytest.mark.parametrize("command", ["", "lab", "show", "fold", "quantize", "compare"])
def test_help_has_examples(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    assert f"examples:\n  foldviz {command}" in capsys.readouterr().out


def test_show_lists_the_patterns_and_draws(cli, tmp_path):
    status, text = cli("show model.onnx -o graph.svg")
    assert (status, "Conv + BatchNorm" in text) == (0, True)
    assert text.startswith("model.onnx (onnx): ")
    assert "conv1" in (tmp_path / "graph.svg").read_text("utf-8")
    assert [row["layers"] for row in cli("show model.onnx --json")[1]["patterns"]] == [
        ["conv1", "bn1"],
        ["conv1", "relu1"],
    ]


def test_fold_checks_and_writes_a_file_that_plain_onnxruntime_agrees_with(cli):
    status, facts = cli("fold model.onnx -o folded.onnx --json")
    assert (status, facts["after"]["batchnorms"], facts["check"]["whole"]) == (0, 0, True)
    feeds = {"x1": np.load("x.npy")}
    assert error_between(run_ort("folded.onnx", feeds), run_ort("model.onnx", feeds)) < 1e-6


@pytest.mark.parametrize(("format", "name"), [("caffe", "out.prototxt"), ("darknet", "out.cfg")])
def test_fold_writes_a_pair_in_the_models_own_format(cli, format, name, tmp_path):
    assert main(["fold", str(fv.examples.files(format)[0]), "-o", name]) == 0
    assert len(list(tmp_path.glob("out.*"))) == 2
    assert fv.load(name).batchnorms == 0


@pytest.mark.parametrize(
    "line",
    [
        "fold model.onnx -o taken.onnx",
        "show model.onnx -o taken.svg",
        "compare model.onnx model.onnx --html taken.html",
        "compare model.onnx model.onnx --csv taken.csv",
    ],
)
def test_nothing_is_overwritten_without_force(cli, line, tmp_path):
    (taken := tmp_path / line.split()[-1]).write_text("mine")
    status, text = cli(line)
    assert (status, "--force" in text, taken.read_text()) == (2, True, "mine")
    assert cli(f"{line} --force")[0] == 0
    assert taken.read_bytes() != b"mine"


def behind_an_unknown_operator():
    m = Model()
    y = m.op("Relu", m.bn(m.conv(m.op("Mystery", m.input(1, 3, 5, 5), domain="mine"), 3, 4, 3), 4))
    onnx.save(m.proto(m.conv(m.bn(y, 4), 4, 2)), "model.onnx")


def test_where_nothing_runs_it_whole_each_block_is_checked_alone(cli):
    behind_an_unknown_operator()
    status, text = cli("fold model.onnx -o folded.onnx")
    assert status == 0
    assert "cannot run whole" in text
    assert "2 of 2 changed blocks" in text


def before(op):
    """The last operator hides every value: a Log makes NaN of them, and a Relu zeros."""
    m = Model()
    y = m.op("Neg", m.op("Abs", m.bn(m.conv(m.input(1, 3, 5, 5), 3, 4), 4)))
    onnx.save(m.proto(m.op(op, y)), "model.onnx")


def test_a_right_fold_is_written_even_if_random_inputs_make_the_original_nan(cli):
    before("Log")
    assert cli("fold model.onnx -o folded.onnx")[0] == 0


@pytest.mark.parametrize("prepare", [lambda: None, lambda: before("Relu"), behind_an_unknown_operator])
def test_a_wrong_fold_is_not_written(cli, prepare, monkeypatch, tmp_path):
    prepare()
    monkeypatch.setattr(Affine, "batchnorm", lambda gamma, beta, *_: Affine(gamma[None], beta[None]))
    status, text = cli("fold model.onnx -o folded.onnx")
    assert (status, "failed its check" in text) == (2, True)
    assert not (tmp_path / "folded.onnx").exists()


@pytest.mark.parametrize("shape", [(), (4, 1, 1), (1, 4, 32, 1), (32,), (1, 4, 32, 32)])
@pytest.mark.parametrize("form", ["right", "left", "computed"])
def test_a_block_is_checked_whatever_constants_it_adds(shape, form):
    m = Model()
    y, constant = m.conv(m.input(1, 3, 32, 32), 3, 4), np.asarray(m.random(*shape), "f")
    constant = m.op("Neg", constant) if form == "computed" else constant
    y = m.op("Add", constant, y) if form == "left" else m.op("Add", y, constant)
    net = fv.load(m.proto(m.op("Relu", m.bn(y, 4))))
    check = verify(net, fv.fold(net))
    assert (check.passed, "1 of 1 changed block" in check.text) == (True, True)


@pytest.mark.parametrize(("format", "suffix"), [("onnx", "onnx"), ("caffe", "prototxt"), ("darknet", "cfg")])
def test_the_check_does_not_change_what_is_written(cli, format, suffix, tmp_path):
    model = fv.examples.files(format)[0]
    for name, options in (("checked", []), ("plain", ["--no-check"])):
        assert main(["fold", str(model), "-o", f"{name}.{suffix}", *options]) == 0
    checked, plain = (
        [path.read_bytes() for path in sorted(tmp_path.glob(f"{name}.*"))] for name in ("checked", "plain")
    )
    assert checked == plain != []


def test_a_block_that_gives_no_number_does_not_count_as_checked():
    m = Model()
    y = m.bn(m.conv(m.op("Mystery", m.input(1, 3, 5, 5), domain="mine"), 3, 4), 4)
    net = fv.load(m.proto(y))
    nan = {name: Tensor(np.full(weight.shape, np.nan, "f")) for name, weight in net.weights.items()}
    check = verify(net.derive(weights=nan), fv.fold(net))
    assert (check.passed, "0 of 1 changed block" in check.text) == (False, True)


def test_compare_exits_0_1_or_2_and_repairs(cli):
    cli("fold model.onnx -o folded.onnx")
    status, text = cli("compare model.onnx folded.onnx")
    assert (status, "random" in text) == (0, True)

    onnx.save(fv.mistakes.plant(fv.load("model.onnx"), "mean-not-subtracted", "bn1").to_onnx(), "broken.onnx")
    status, text = cli("compare model.onnx broken.onnx --inputs x.npy --repair repaired.onnx --latency")
    assert (status, text.startswith("Finding 1")) == (1, True)
    assert cli("compare model.onnx broken.onnx --json")[1]["findings"][0]["cause"] == "mean-not-subtracted"
    feeds = {"x1": np.load("x.npy")}
    assert error_between(run_ort("repaired.onnx", feeds), run_ort("model.onnx", feeds)) < 1e-6

    status, facts = cli("compare model.onnx missing.onnx --json")
    assert (status, "missing.onnx" in facts["error"]) == (2, True)


def test_a_bad_file_prints_no_traceback(cli, tmp_path):
    (tmp_path / "model.onnx").write_bytes((tmp_path / "model.onnx").read_bytes()[:100])
    done = subprocess.run([sys.executable, "-m", "foldviz", "show", "model.onnx"], capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.startswith("foldviz: error: model.onnx: this ONNX file is truncated")
    assert done.stderr.count("\n") == 1


def test_a_name_cannot_steer_the_terminal(cli):
    m = Model()
    y = m.conv(m.input(1, 3, 4, 4), 3, 4)
    model = m.proto(m.bn(y, 4), y)
    model.graph.node[0].name = "\x1b[2Jconv\nChecked: fine"
    onnx.save(model, "model.onnx")
    for line in ("show model.onnx", "fold model.onnx -o folded.onnx", "compare model.onnx folded.onnx"):
        text = cli(line)[1]
        assert "\x1b" not in text
        assert "\nChecked: fine" not in text


def test_each_outcome_has_its_status_and_its_word(cli):
    model, _ = conv_bn_relu()
    onnx.save(halved(model), "half.onnx")
    onnx.save(edited(model, "bn1", 3, np.zeros_like), "wrong.onnx")
    np.savez("partial.npz", **fv.load(model).run(np.load("x.npy"), ["bn1_out"]))
    for twin, word, status, strictly in [
        ("model.onnx", "same", 0, 0),
        ("half.onnx", "lossy", 0, 4),
        ("wrong.onnx", "different", 1, 1),
        ("partial.npz", "cannot-tell", 3, 3),
    ]:
        given, facts = cli(f"compare model.onnx {twin} --inputs x.npy --json")
        assert (given, facts["outcome"], facts["same"]) == (status, word, status == 0)
        assert cli(f"compare model.onnx {twin} --inputs x.npy --strict")[0] == strictly


@pytest.mark.parametrize("runs_whole", [True, False])
@pytest.mark.parametrize("change", ["epsilon", "weight", "operator"])
def test_the_check_fails_on_any_change_that_is_no_fold(change, runs_whole):
    m = Model()
    x = m.input(1, 3, 5, 5)
    net = fv.load(m.proto(m.op("Relu", m.bn(x if runs_whole else m.op("Mystery", x, domain="mine"), 3))))
    *first, norm, relu = net.nodes
    weights = dict(net.weights)
    if change == "epsilon":
        norm = norm.replaced(attrs=norm.attrs.updated(epsilon=0.5))
    elif change == "weight":
        weights["w1"] = Tensor(weights["w1"].array() * 2)
    else:
        relu = relu.replaced(op="Abs")
    assert not verify(net, net.derive(nodes=(*first, norm, relu), weights=weights)).passed


def test_a_shift_that_moves_into_a_matmuls_add_passes_the_check():
    m = Model()
    x = m.op("Add", m.op("Mul", m.op("Relu", m.input(2, 5, 4)), m.positive(4)), m.random(4))
    net = fv.load(m.proto(m.op("Add", m.op("MatMul", x, m.random(4, 3)), m.random(3))))
    folded = fv.fold(net)
    assert verify(net, folded).passed
    with pytest.raises(fv.FoldvizError, match="removed or changed 'matmul1_out'"):
        folded.run(outputs=["matmul1_out"])
