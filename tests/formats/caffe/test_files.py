"""Files as people have them, and bad ones."""

import random
import re
from contextlib import suppress

import numpy as np
import pytest

import foldviz as fv
from tests.formats.caffe.nets import Net, field, random_net


@pytest.fixture
def net():
    net = Net()
    net.block(name="conv")
    net.conv(name="head", bias=True)
    return net


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", ' # a "note" {\n\n').replace("  ", "\t"),
        lambda text: text.replace("\n", " ").replace(" {", ": {"),
        lambda text: text.replace('"', "'").replace("{", "<").replace("}", ">;"),
        lambda text: text.replace('"conv"', '"c\\157" "nv"').replace("kernel_size: 3", "kernel_size: [0x3, 03],"),
        lambda text: "# Gr\udcf6\udcdfe\n" + text,
    ],
)
def test_any_spelling_gives_the_same_network(retype, net, tmp_path):
    files = net.write(tmp_path)
    expected = fv.load(*files).run(net.x)["head"]
    odd = tmp_path / "mon réseau"
    odd.write_bytes(retype(net.text).encode(errors="surrogateescape"))
    network = fv.load(files[1], odd)
    assert np.array_equal(network.run(net.x)["head"], expected)
    written = fv.fold(network).save(tmp_path / "out.prototxt")
    assert np.array_equal(fv.load(*written).run(net.x)["head"], fv.fold(network).run(net.x)["head"])


def test_names_stay_text_when_written(tmp_path):
    net = Net()
    net.conv()
    net.batchnorm(False, top='a\\"}\\\\é')
    written = fv.fold(fv.load(*net.write(tmp_path))).save(tmp_path / "out.prototxt")
    assert fv.load(*written).outputs[0].name == 'a"}\\é'


def test_a_definition_alone_has_its_patterns_but_is_not_run_or_saved(net, tmp_path):
    net.write(tmp_path)[1].unlink()
    network = fv.load(tmp_path)
    assert (network.outputs[0].shape, len(fv.patterns(network))) == ((2, 4, 7, 9), 3)
    for action in (lambda: network.run(net.x), lambda: network.save(tmp_path / "out.prototxt")):
        with pytest.raises(fv.FoldvizError, match="has no weights"):
            action()


def test_inputs_change_the_declared_size(net, tmp_path):
    assert fv.load(*net.write(tmp_path), inputs=(5, 4, 8, 8)).outputs[0].shape == (5, 4, 8, 8)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("num_output: 4", "num_output 4", "line 9: 'num_output 4.* missing colon"),
        ("num_output: 4", "num_output: four", "line 9: num_output must be a whole number"),
        ("num_output: 4", "num_output: 4 num_output: 5", "line 9: num_output is given twice"),
        ("num_output: 4", "", "line 4: Convolution 'conv': it has no num_output"),
        ("group: 1", "group: 3", "line 4.*do not divide into 3 groups"),
        ("kernel_size: 3", "kernel_size: 30", "line 4.*leave nothing of its input"),
        ("false }", "false", "line 4: this block is never closed"),
        ("false }", "false }}", "line 10: this brace closes no block"),
        ('bottom: "data"', 'bottom: "head"', "line 4.*'head', which nothing ahead of it writes"),
        ("dim: 7", "dim: 2000000000", "past foldviz's limit"),
        ("false }", "false }" + " a {" * 99, "nested more than"),
        ('name: "test"', "base_lr: 0.1", "solver"),
    ],
)
def test_a_bad_definition_names_its_line_and_cause(old, new, message, net, tmp_path):
    net.text = net.text.replace(old, new, 1)
    with pytest.raises(fv.FoldvizError, match=f"net.prototxt.*{message}"):
        fv.load(*net.write(tmp_path))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda blobs: blobs.update(head1=blobs.pop("head")),
            "Convolution 'head' has no weights. Did you mean 'head1'",
        ),
        (lambda blobs: blobs["head"].pop(), "'head' has only 1 blob"),
        (lambda blobs: blobs["conv"].append(np.ones(4)), "'conv' has 2 blobs of weights where it needs 1"),
        (lambda blobs: blobs.update(conv=[np.ones((4, 3, 4, 3))]), "4×3×4×3 where it needs 4×4×3×3"),
    ],
)
def test_weights_of_another_definition_are_refused(damage, message, net, tmp_path):
    damage(net.blobs)
    with pytest.raises(fv.FoldvizError, match=f"net.caffemodel.*{message}"):
        fv.load(*net.write(tmp_path))


def test_a_truncated_caffemodel_says_so(net, tmp_path):
    files = net.write(tmp_path)
    for size in (40, 700, -1):
        files[1].write_bytes(net.caffemodel()[:size])
        with pytest.raises(fv.FoldvizError, match=r"net\.caffemodel.*too soon.*again"):
            fv.load(*files)


def test_doubles_are_read_and_caffe2_is_not_claimed(tmp_path):
    net = Net()
    net.scale(False, bias=False, name="gain")
    files = net.write(tmp_path)
    files[1].write_bytes(
        field(100, field(1, b"gain") + field(7, field(7, field(1, 4)) + field(8, np.full(4, 2.0).tobytes())))
    )
    assert np.array_equal(fv.load(*files).run(net.x)["gain"], 2 * net.x)
    operator = field(1, b"x") + field(2, b"y") + field(4, b"Relu") + field(5, field(1, b"axis"))
    assert fv.formats.caffe.role(files[1], field(1, b"net") + field(2, operator)) is None


def test_a_long_chain_needs_no_recursion(tmp_path):
    net = Net()
    net.block()
    for _ in range(1500):
        net.relu()
    written = fv.fold(fv.load(*net.write(tmp_path))).save(tmp_path / "out.prototxt")
    assert written[0].read_text().count("layer {") == 1502


@pytest.mark.parametrize("seed", range(4))
def test_mutated_files_load_or_raise_our_error(seed, tmp_path):
    net, rng, loaded = random_net(seed), random.Random(seed), 0
    tokens, weights = re.findall(r"\S+|\s+", net.text), net.caffemodel()
    for _ in range(40):
        files, words, content = net.write(tmp_path), list(tokens), bytearray(weights)
        if rng.random() < 0.7:
            words[rng.randrange(len(words))] = rng.choice([*tokens, "0", "-1", "1e99", '""', "[]", "\\"])
        else:
            content[rng.randrange(len(content))] = rng.randrange(256)
        files[0].write_text("".join(words))
        files[1].write_bytes(content)
        with suppress(fv.FoldvizError):
            fv.fold(fv.load(*files)).save(tmp_path / "out.prototxt")
            loaded += 1
    assert 0 < loaded < 40
