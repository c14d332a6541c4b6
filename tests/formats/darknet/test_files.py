"""Files as people have them, and bad ones."""

import random
import re
import struct
from contextlib import suppress

import numpy as np
import pytest

import foldviz as fv
from tests.formats.darknet.nets import Net, random_net


@pytest.fixture
def net():
    net = Net()
    net.conv()
    net.conv(bn=False)
    net.route(-1, 0)
    return net


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("=", "\t= ").replace("\n", " \n; note\n\n  "),
        lambda text: text.replace("\n", " # size=9\n"),
        lambda text: text.replace("convolutional", "conv").replace("size=3", "size=3\nsize=5"),
        lambda text: "# Gr\udcf6\udcdfe\n" + text.rstrip(),
    ],
)
def test_any_spelling_gives_the_same_network(retype, net, tmp_path):
    files = net.write(tmp_path)
    expected = fv.load(*files).run(net.x)["layer2"]
    odd = tmp_path / "mon réseau"
    odd.write_bytes(retype(net.text).encode(errors="surrogateescape"))
    network = fv.load(files[1], odd)
    assert np.array_equal(network.run(net.x)["layer2"], expected)
    written = fv.fold(network).save(tmp_path / "out.cfg")
    assert np.array_equal(fv.load(*written).run(net.x)["layer2"], fv.fold(network).run(net.x)["layer2"])


@pytest.mark.parametrize("header", [(0, 1, 0, 640), (0, 0, 0, 0)])
def test_both_headers_are_read(header, net, tmp_path):
    expected = fv.load(*net.write(tmp_path)).run(net.x)["layer2"]
    net.header = struct.pack("<4i", *header)
    assert np.array_equal(fv.load(net.write(tmp_path)[1]).run(net.x)["layer2"], expected)


def test_a_cfg_alone_has_its_patterns_but_is_not_run_or_saved(net, tmp_path):
    net.write(tmp_path)[1].unlink()
    network = fv.load(tmp_path, inputs=(2, 4, 10, 10))
    assert (network.outputs[0].shape, len(fv.patterns(network))) == ((2, 8, 10, 10), 3)
    for action in (network.run, lambda: network.save(tmp_path / "out.cfg")):
        with pytest.raises(fv.FoldvizError, match="has no weights"):
            action()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("filters=4", "filters 4", "line 9: 'filters4' is neither"),
        ("filters=4", "filters=four", "line 9.*filters must be a number"),
        ("filters=4", "filters=0", "line 9.*at least 1"),
        ("filters=4", "filters=4\ngroups=3", "line 7.*do not divide into 3 groups"),
        ("filters=4", "filters=2000000000", "past foldviz's limit"),
        ("size=3\npad=1", "size=30", "line 7.*larger than its input"),
        ("-1, 0", "-1, 2", "line 21.*names layer 2"),
        ("width=8", "", "line 1.*width"),
        ("[net]", "[maxpool]", "must start with a .net."),
    ],
)
def test_a_bad_cfg_names_its_line_and_cause(old, new, message, net, tmp_path):
    net.text = net.text.replace(old, new, 1)
    with pytest.raises(fv.FoldvizError, match=f"net.cfg.*{message}"):
        fv.load(*net.write(tmp_path))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-8], "306 values, but net.cfg needs 308; they run out in .convolutional. layer1"),
        (lambda content: content + bytes(8), "310 values, but net.cfg needs 308, so it belongs to another cfg"),
        (lambda content: content[:-1], "cut short"),
        (lambda content: content[:16], "cut short"),
    ],
)
def test_weights_must_add_up_exactly(damage, message, net, tmp_path):
    files = net.write(tmp_path)
    files[1].write_bytes(damage(net.weights()))
    with pytest.raises(fv.FoldvizError, match=f"net.weights.*{message}"):
        fv.load(*files)


def test_a_long_chain_needs_no_recursion(net, tmp_path):
    for _ in range(1500):
        net.section("dropout")
    written = fv.fold(fv.load(*net.write(tmp_path))).save(tmp_path / "out.cfg")
    assert written[0].read_text().count("[dropout]") == 1500


@pytest.mark.parametrize("seed", range(4))
def test_mutated_files_load_or_raise_our_error(seed, tmp_path):
    net, rng, loaded = random_net(seed), random.Random(seed), 0
    tokens, files = re.findall(r"[\w-]+|\W", net.text), net.write(tmp_path)
    for _ in range(40):
        words = list(tokens)
        words[rng.randrange(len(words))] = rng.choice([*tokens, "0", "-1", "1e99", "nan", "", "connected", "yolo"])
        files[0].write_text("".join(words))
        with suppress(fv.FoldvizError):
            fv.fold(fv.load(*files)).save(tmp_path / "out.cfg")
            loaded += 1
    assert 0 < loaded < 40
