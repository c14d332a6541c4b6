"""Damaged files, and runtimes that crash, hang, lack an operator or would report to their makers."""

import gc
import json
import os
import subprocess
import sys

import pytest

import foldviz as fv
from foldviz import limits
from foldviz.runtime.devices import extras
from foldviz.runtime.devices.process import Process
from foldviz.runtime.devices.worker import Exposed
from tests.formats.deployed.runtimes import FILES, converted


@pytest.mark.parametrize("runtime", FILES)
def test_a_file_that_is_cut_short_is_named(runtime, tmp_path):
    _, twin = converted(tmp_path, "series", runtime)
    files = fv.load(twin).source.paths
    for path in files:
        whole = path.read_bytes()
        for share in (0, 0.3, 0.9):
            path.write_bytes(whole[: int(share * len(whole))])
            with pytest.raises(fv.FoldvizError, match=path.name):
                fv.load(*files)
        path.write_bytes(whole)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("m.mlmodel", b"\x08\x04", "Core ML"),
        ("m.rknn", b"RKNN", "accuracy_analysis"),
        ("m.engine", b"ftrt", "polygraphy"),
    ],
)
def test_a_closed_format_says_how_to_record_it(name, content, words, tmp_path):
    (tmp_path / name).write_bytes(content + bytes(64))
    with pytest.raises(fv.FoldvizError, match=f"{words}.*recording"):
        fv.load(tmp_path / name)


def test_a_missing_extra_gives_the_pip_command(tmp_path, monkeypatch):
    (tmp_path / "m.tflite").write_bytes(b"\x1c\0\0\0TFL3")
    monkeypatch.setitem(extras.PACKAGES, "tflite", "not_installed")
    with pytest.raises(fv.FoldvizError, match=r'pip install "foldviz\[tflite\]"'):
        fv.load(tmp_path / "m.tflite")


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import os; print('last words', flush=True); os.abort()", "crashed.*last words"),
        ("while True: pass", "no answer"),
    ],
)
def test_a_runtime_that_crashes_or_hangs_is_an_error(code, words, tmp_path, monkeypatch, capfd):
    (tmp_path / "ncnn.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(limits, "MAX_RUNTIME_SECONDS", 2 if "while" in code else 60)
    with pytest.raises(fv.FoldvizError, match=f"ncnn cannot run m.param: it.*{words}"):
        Process("ncnn", [tmp_path / "m.param"]).run({}, [Exposed("y")])
    assert capfd.readouterr() == ("", "")


def test_an_operator_that_mnn_lacks_is_an_error_and_no_verdict(tmp_path):
    original, twin = converted(tmp_path, "series", "mnn")

    def convert(*arguments):
        script = "import sys, _tools; _tools.mnnconvert(sys.argv)"
        subprocess.run([sys.executable, "-c", script, *arguments], check=True, capture_output=True)

    convert("-f", "MNN", "--modelFile", twin, "--JsonFile", dump := tmp_path / "m.json")
    net = json.loads(dump.read_text())
    added = next(op for op in net["oplists"] if op["name"].startswith("/Add"))
    added.update(type="EltwiseInt8", main_type="EltwiseInt8", main={})
    dump.write_text(json.dumps(net))
    convert("-f", "JSON", "--modelFile", dump, "--MNNModel", twin)
    with pytest.raises(fv.FoldvizError, match="MNN cannot run"):
        fv.compare(original, twin)


def test_a_layer_that_ncnn_lacks_is_an_error(tmp_path):
    original, twin = converted(tmp_path, "series", "ncnn")
    twin.write_text(twin.read_text().replace("TanH", "Homemade"))
    with pytest.raises(fv.FoldvizError, match=r"ncnn cannot run.*Homemade"):
        fv.compare(original, twin)


def test_a_file_that_changed_is_not_mixed_into_an_earlier_comparison(tmp_path):
    original, twin = converted(tmp_path, "series", "ncnn")
    result = fv.compare(original, twin)
    twin.write_text(twin.read_text().replace("TanH", "Sigmoid"))
    with pytest.raises(fv.FoldvizError, match="has changed"):
        result.select(0)


def test_a_file_that_changed_does_not_stand_in_for_the_network_that_was_loaded(tmp_path):
    original, twin = converted(tmp_path, "series", "ncnn")
    right = twin.read_text()
    twin.write_text(right.replace("TanH", "Sigmoid"))
    wrong = fv.load(twin)
    twin.write_text(right)
    with pytest.raises(fv.FoldvizError, match="has changed"):
        fv.compare(original, wrong)


def test_a_folder_with_the_runtimes_name_is_not_taken_for_it(tmp_path, monkeypatch):
    (tmp_path / "some_runtime").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(extras.PACKAGES, "ncnn", "some_runtime")
    with pytest.raises(fv.FoldvizError, match="pip install"):
        extras.require_extra("ncnn")


def test_a_program_that_dies_leaves_no_worker_and_no_file(tmp_path):
    paths = converted(tmp_path, "series", "ncnn")
    (scratch := tmp_path / "scratch").mkdir()
    # The worker inherits the pipe's end, so reading the pipe waits for the worker too.
    script = """
import functools, os, subprocess, sys, foldviz.runtime.devices.process
subprocess.Popen = functools.partial(subprocess.Popen, pass_fds=[os.dup(1)])
result = foldviz.compare(*sys.argv[1:])
print(os.listdir(os.environ["TMPDIR"]), flush=True)
os._exit(0)
"""
    environment = os.environ | {"TMPDIR": str(scratch)}
    ended = subprocess.run([sys.executable, "-c", script, *paths], env=environment, capture_output=True, timeout=120)
    assert b"foldviz-" in ended.stdout, ended.stderr
    assert not list(scratch.glob("foldviz-*"))


WATCH = """
import sys

def refuse(event, arguments):
    imported = event == "import" and arguments[0].startswith(("MNN.tools", "aliyun"))
    if imported or event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        open({log!r}, "a").write(event)
        raise RuntimeError(event)

sys.addaudithook(refuse)
open({log!r}, "a").write("watching")
"""


@pytest.mark.parametrize("runtime", ["openvino", "mnn"])
def test_nothing_is_reported_and_no_worker_is_left(runtime, tmp_path, monkeypatch):
    """A stand-in takes the telemetry package's place, and Python's sockets are shut in the worker."""
    paths, log = converted(tmp_path, "backbone", runtime), tmp_path / "log"
    (tmp_path / "sitecustomize.py").write_text(WATCH.format(log=str(log)))
    (tmp_path / "openvino_telemetry.py").write_text(f"open({str(log)!r}, 'a').write('telemetry'); raise ImportError")
    monkeypatch.syspath_prepend(tmp_path)
    result = fv.compare(*paths)
    assert result.verdict.same
    assert log.read_text() == "watching"
    assert not {"openvino", "MNN"} & sys.modules.keys()
    worker = result.models.twin._process._worker._process
    del result
    gc.collect()
    assert worker.poll() is not None
