import errno
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

import foldviz as fv
from foldviz.saving import atomic, write_file


@pytest.fixture
def pair(tmp_path):
    paths = [tmp_path / "net.cfg", tmp_path / "net.weights"]
    for path in paths:
        path.write_text("old")
    return paths


def test_a_full_disk_leaves_both_old_files_and_no_draft(pair, tmp_path):
    with pytest.raises(fv.FoldvizError, match="No space left"), atomic(*pair) as (first, _):
        first.write(b"new")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert {path: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(pair, "old")


def test_a_kill_in_mid_write_leaves_both_old_files(pair):
    script = """
import os, sys
from foldviz.saving import atomic
with atomic(*sys.argv[1:]) as files:
    files[0].write(b"new" * 10000)
    os._exit(9)
"""
    assert subprocess.run([sys.executable, "-c", script, *pair]).returncode == 9
    assert [path.read_text() for path in pair] == ["old", "old"]


@pytest.mark.parametrize("failing", range(4))
def test_an_interrupt_between_the_renames_brings_the_old_pair_back(pair, tmp_path, monkeypatch, failing):
    calls, rename = count(), Path.replace

    def interrupted(source, target):
        if next(calls) == failing:
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt), atomic(*pair):
        pass
    assert {path: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(pair, "old")


def test_one_existing_file_stops_the_whole_pair(pair):
    pair[0].unlink()
    with pytest.raises(fv.FoldvizError, match=r"net\.weights: this file exists"), atomic(*pair, overwrite=False):
        pass
    assert not pair[0].exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX links and modes")
def test_links_and_permissions_survive(pair, tmp_path):
    pair[0].chmod(0o600)
    (link := tmp_path / "link").symlink_to(pair[0])
    write_file(link, "new")
    assert (link.is_symlink(), pair[0].read_text(), pair[0].stat().st_mode & 0o777) == (True, "new", 0o600)


@pytest.mark.parametrize(("format", "suffix"), [("onnx", "onnx"), ("caffe", "prototxt"), ("darknet", "cfg")])
def test_an_inexact_file_says_so_but_not_why(tmp_path, format, suffix):
    def saved(network, stem):
        return network.save(tmp_path / f"{stem}.{suffix}", allow_inexact=True)[0]

    net = fv.examples.tiny(format)
    wrong = saved(fv.fold(fv.mistakes.plant(net, "gamma-beta-swapped", net.nodes[0].name)), "wrong")
    assert b"inexact on purpose" in wrong.read_bytes()
    assert b"swap" not in wrong.read_bytes().lower()
    assert b"inexact" not in saved(fv.fold(net), "right").read_bytes()
    assert b"inexact" not in saved(fv.compare(net, wrong).repaired(), "repaired").read_bytes()
