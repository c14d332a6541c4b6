"""Files as they are loaded and as they are folded, judged by Debian's darknet, which is the original."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import foldviz as fv
from tests.formats.darknet.nets import Net, assert_close
from tests.formats.darknet.random_nets import random_sections
from tests.lab import unavailable

LIBRARY = Path("/usr/lib/darknet")
EVERY_KIND = ("backward", "forward", "merge", "activation", "copy", "scale")


@pytest.fixture(scope="module")
def darknet(tmp_path_factory):
    if not (LIBRARY.is_dir() and shutil.which("cc")):
        unavailable("Debian's darknet or a C compiler is not installed")
    program, source = tmp_path_factory.mktemp("darknet") / "run_darknet", Path(__file__).with_name("run_darknet.c")
    linking = [f"-L{LIBRARY}", f"-Wl,-rpath,{LIBRARY}", "-ldarknet"]
    subprocess.run(["cc", source, f"-I{LIBRARY}/include", *linking, "-o", program], check=True)
    return program


def check(net, darknet, folder):
    files = net.write(folder)
    network = fv.load(*files)
    [ours] = network.run(net.x).values()
    folds = (fv.fold(network, kinds=kinds) for kinds in (None, EVERY_KIND))
    for pair in [files, *(folded.save(folder / f"out{i}.cfg") for i, folded in enumerate(folds))]:
        result = subprocess.run([darknet, *pair], input=net.x.tobytes(), capture_output=True, check=True)
        assert_close(ours, np.frombuffer(result.stdout, np.float32))


@pytest.mark.parametrize("sizes", [(3, 1), (1, 3)])
def test_branches_become_one_section(sizes, darknet, tmp_path):
    net = Net()
    start = net.conv()
    first = net.conv(size=sizes[0], activation="linear")
    net.route(start)
    net.conv(size=sizes[1], activation="linear")
    both = net.shortcut(first)
    net.route(start)
    net.batchnorm()
    net.shortcut(both, activation="leaky")
    net.route(start, -1)
    net.conv(size=1)
    check(net, darknet, tmp_path)
    text = (tmp_path / "out0.cfg").read_text()
    assert re.findall(r"\[(\w+)", text) == ["net", "convolutional", "convolutional", "route", "convolutional"]
    assert "linear" not in text


@pytest.mark.parametrize("seed", range(20))
def test_random_networks(seed, darknet, tmp_path):
    check(random_sections(seed), darknet, tmp_path)
