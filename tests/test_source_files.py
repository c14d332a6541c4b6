"""Saving never replaces a file that was read, unless it is named as the model to write."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import foldviz as fv
from foldviz.cli import main
from foldviz.table import Table
from tests.networks import conv_bn_relu
from tests.widgets.clicks import click, text_of

REFUSAL = "saving would replace"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Models and data. The ONNX files keep their weights in the files that saving other.onnx and twin.onnx writes."""
    monkeypatch.chdir(tmp_path)
    for format in ("caffe", "darknet"):
        definition, weights = fv.examples.files(format)
        shutil.copy(definition, f"net{definition.suffix}")
        shutil.copy(weights, f"best{weights.suffix}")
    model, feeds = conv_bn_relu()
    np.save("x.npy", feeds["x1"])
    np.save("y.npy", np.zeros(len(feeds["x1"]), int))
    np.savez("recorded.npz", **fv.load(model).run(feeds))
    broken = fv.mistakes.plant(fv.load(model), "mean-not-subtracted", "bn1")
    broken.save("twin.onnx", allow_inexact=True, external_data=True)
    onnx.save(model, "model.onnx", save_as_external_data=True, location="other.onnx.data", size_threshold=0)
    return tmp_path


@pytest.fixture
def untouched(folder):
    before = contents(folder)
    yield
    assert {path: content for path, content in contents(folder).items() if not path.is_symlink()} == before


@pytest.mark.parametrize(
    ("model", "target", "name", "victim"),
    [
        (("net.cfg", "best.weights"), None, "best.cfg", "best.weights"),
        (("net.cfg",), None, "net.weights", "net.cfg"),
        (("net.prototxt",), None, "best.prototxt", "best.caffemodel"),
        (("model.onnx",), "onnx", "other.onnx", "other.onnx.data"),
    ],
)
def test_an_implied_file_is_no_source(folder, untouched, monkeypatch, model, target, name, victim):
    folded = fv.fold(fv.load(*model), target=target)
    (folder / "deeper").mkdir()
    (folder / "deeper/up").symlink_to(folder)
    monkeypatch.chdir(folder / "deeper")
    for path in (folder / name, f"../{name}", f"up/{name}"):
        with pytest.raises(fv.FoldvizError, match=f"{victim}: {REFUSAL}"):
            folded.save(path)


def test_a_model_replaces_the_files_that_are_named(folder):
    fv.fold(fv.load("net.cfg")).save("net.cfg", "best.weights")
    assert main(["fold", "net.prototxt", "-o", "net.prototxt", "best.caffemodel", "--force"]) == 0
    assert fv.load("net.cfg").batchnorms == fv.load("net.prototxt").batchnorms == 0
    assert main(["compare", "model.onnx", "twin.onnx", "--repair", "twin.onnx", "--force"]) == 1
    assert fv.compare("model.onnx", "twin.onnx").verdict.same


def test_what_another_network_was_read_from_may_be_replaced(folder):
    fv.load("net.cfg").save("out.cfg")
    assert fv.load("out.cfg").batchnorms == 10
    fv.fold(fv.load("net.cfg", "best.weights")).save("out.cfg")
    assert fv.load("out.cfg").batchnorms == 0


@pytest.mark.parametrize("victim", ["model.onnx", "other.onnx.data", "twin.onnx", "twin.onnx.data", "x.npy", "y.npy"])
def test_no_export_of_a_comparison_replaces_its_files(untouched, victim):
    whole = fv.compare("model.onnx", "twin.onnx", "x.npy", labels="y.npy", metric=lambda outputs, labels: 0)
    for result in (whole, whole.select(0), whole.against(whole.converted)):
        tables = [value for name in dir(result) if isinstance(value := getattr(result, name), Table)]
        assert len(tables) >= 6
        for export in (result.save_html, *(each for table in tables for each in (table.to_csv, table[:1].to_json))):
            with pytest.raises(fv.FoldvizError, match=REFUSAL):
                export(victim)


def test_recordings_and_data_in_any_form_are_kept(folder):
    for name in ("data", "pictures"):
        Path(name).mkdir()
    shutil.copy("x.npy", "data")
    Image.new("RGB", (8, 8), "red").save("pictures/a.png")
    for converted, inputs, victim in [
        ("recorded.npz", "x.npy", "recorded.npz"),
        ("recorded.npz", "x.npy", "x.npy"),
        ("twin.onnx", "data", "data/x.npy"),
        ("twin.onnx", ["x.npy"], "x.npy"),
        ("twin.onnx", Path("data").glob("*.npy"), "data/x.npy"),
        ("twin.onnx", fv.Images("pictures"), "pictures/a.png"),
    ]:
        layers = fv.compare("model.onnx", converted, inputs).layers
        with pytest.raises(fv.FoldvizError, match=REFUSAL):
            layers.to_csv(victim)
        layers.to_json("data/layers.json")  # the folder is not off limits, not even the second time


def test_drawings_and_patterns_keep_the_model(untouched):
    net = fv.load("net.cfg")
    Path("graph.svg").symlink_to("best.weights")
    for export in (net.draw().save, fv.patterns(net).to_csv):
        with pytest.raises(fv.FoldvizError, match=REFUSAL):
            export("graph.svg")


def test_a_repair_keeps_the_originals_data_even_if_both_share_it(folder):
    shutil.copy("twin.onnx", "copy.onnx")
    before = contents(folder)
    for original, name in [("model.onnx", "other.onnx"), ("copy.onnx", "twin.onnx")]:
        with pytest.raises(fv.FoldvizError, match=REFUSAL):
            fv.compare(original, "twin.onnx").repaired().save(name, external_data=True)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("fold net.cfg best.weights -o best.cfg --force", f"best.weights: {REFUSAL}"),
        ("fold model.onnx -o other.onnx --force", f"other.onnx.data: {REFUSAL}"),
        ("fold net.cfg -o link.onnx --inputs x.npy --force", f"link.onnx: {REFUSAL}"),
        ("show net.cfg -o best.weights --force", f"best.weights: {REFUSAL}"),
        ("compare model.onnx twin.onnx --csv model.onnx --html twin.onnx --force", "twin.onnx and model.onnx: saving"),
        ("compare model.onnx twin.onnx --inputs x.npy --labels y.npy --csv y.npy --force", f"y.npy: {REFUSAL}"),
        ("compare model.onnx recorded.npz --inputs x.npy --html recorded.npz --force", f"recorded.npz: {REFUSAL}"),
        ("compare net.prototxt net.cfg --repair best.cfg --force", f"best.weights: {REFUSAL}"),
        ("compare model.onnx twin.onnx --html out --csv ./out", "under one name"),
        ("fold model.onnx -o twin.onnx", "twin.onnx and twin.onnx.data: these files exist"),
        ("fold net.cfg -o net.cfg best.weights", "net.cfg and best.weights: these files exist"),
    ],
)
def test_the_command_line(untouched, capsys, line, words):
    Path("link.onnx").symlink_to("x.npy")
    assert main(line.split()) == 2
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    ("what", "path"), [("network", "other.onnx"), ("script", "x.npy"), ("table", "model.onnx"), ("report", "y.npy")]
)
def test_the_explorer_does_not_even_ask(untouched, what, path):
    explorer = fv.explore("model.onnx", "x.npy", "y.npy")
    for overwrite in (False, True):
        explorer.act("save", what=what, path=path, overwrite=overwrite)
        assert REFUSAL in text_of(explorer)
    explorer.close()


def test_the_explorers_question_names_every_file(folder):
    explorer = fv.explore("model.onnx")
    explorer.act("save", what="network", path="twin.onnx")
    assert "twin.onnx and twin.onnx.data exist already" in text_of(explorer)
    click(explorer, "Overwrite")
    assert "Saved" in text_of(explorer)
    explorer.close()
