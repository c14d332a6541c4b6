"""Folding the BatchNorm and Scale layers of an ncnn pair, with the real ncnn as the oracle."""

import numpy as np
import pytest

import foldviz as fv
from foldviz.runtime.devices.process import Process
from foldviz.runtime.devices.worker import Exposed
from tests.formats.deployed.runtimes import require

LAYERS = """\
Input            data  0 1 data 0=10 1=8 2=3
BatchNorm        bn0   1 1 data a 0=3 1=1e-3
Convolution      conv1 1 1 a b 0=8 1=1 6=24
BatchNorm        bn1   1 1 b c 0=8 1=1e-5
Scale            sc1   1 1 c d 0=8 1=1
ReLU             relu1 1 1 d e
Split            split 1 2 e e1 e2
ConvolutionDepthWise dw 1 1 e1 f 0=8 1=3 4=1 5=1 6=72 7=8 9=1
BatchNorm        bn2   1 1 f g 0=8 1=1e-5
Scale            sc2   1 1 g h 0=8
Eltwise          sum   2 1 h e2 i 0=1
Sigmoid          gate  1 1 i j
DeconvolutionDepthWise up 1 1 j k 0=6 1=2 3=2 6=96 7=2
BatchNorm        bn3   1 1 k l 0=6 1=1e-5
TanH             tanh  1 1 l m
Pooling          pool  1 1 m n 0=1 4=1
InnerProduct     fc    1 1 n o 0=5 2=30
BatchNorm        bn4   1 1 o out 0=5 1=1e-5
"""
# In the file's order. A negative size is that of a weight, which has a tag.
SIZES = [*[3] * 4, -24, *[8] * 6, -72, *[8] * 6, -96, *[6] * 4, -30, *[5] * 4]


def write(folder, dtype):
    rng, tag = np.random.default_rng(0), (0x01306B47 if dtype == "f2" else 0).to_bytes(4, "little")
    (folder / "m.param").write_text(f"7767517\n18 19\n{LAYERS}")
    arrays = (
        tag + rng.normal(0, 0.3, -size).astype(dtype).tobytes() if size < 0 else rng.uniform(0.2, 1, size).astype("f")
        for size in SIZES
    )
    (folder / "m.bin").write_bytes(b"".join(map(bytes, arrays)))
    return [folder / "m.param", folder / "m.bin"]


def in_ncnn(paths, x):
    return Process("ncnn", paths).run({"data": x}, [Exposed("out")])[0]


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_the_folded_pair_gives_the_same_in_ncnn(dtype, tmp_path):
    require("ncnn")
    paths, x = write(tmp_path, dtype), np.random.default_rng(1).standard_normal((1, 3, 8, 10), np.float32)
    net, expected = fv.load(paths[0]), in_ncnn(paths, x)
    np.testing.assert_allclose(net.run(x)["out"], expected, atol=1e-5)
    written = fv.fold(net).save(tmp_path / "folded.param")
    np.testing.assert_allclose(in_ncnn(written, x), expected, atol=1e-5)
    kinds = [line.split()[0] for line in written[0].read_text().splitlines()[2:]]
    assert kinds.count("BatchNorm") + kinds.count("Scale") == 1  # behind the ReLU that is part of dw


def test_every_step_can_be_saved_and_no_step_changes_no_byte(tmp_path):
    paths, x = write(tmp_path, "f2"), np.random.default_rng(1).standard_normal((1, 3, 8, 10), np.float32)
    net = fv.load(paths[1])
    assert net.save(tmp_path / "copy.param")[1].read_bytes() == paths[1].read_bytes()
    stepper = fv.Stepper(net)
    while stepper.pending:
        stepper.apply()
        again = fv.load(*stepper.network.save(tmp_path / "step.param"))
        np.testing.assert_allclose(again.run(x)["out"], net.run(x)["out"], atol=1e-5)


def test_a_definition_alone_shows_its_patterns_and_a_bad_line_is_named(tmp_path):
    definition, weights = write(tmp_path, "f4")
    weights.unlink()
    definition.write_bytes(b"\xef\xbb\xbf" + definition.read_bytes().replace(b"\n", b"\r\n"))
    assert fv.fold(net := fv.load(definition)).batchnorms <= 1
    assert not any("dw" in step.title for step in fv.Stepper(net).steps if step.kind == "activation")
    definition.write_text(f"7767517\n18 19\n{LAYERS.replace('0=8 1=1 6=24', '0=8 1')}")
    with pytest.raises(fv.FoldvizError, match="line 5"):
        fv.load(definition)
