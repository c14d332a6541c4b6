"""Files as they are loaded and as they are folded, judged by real Caffe. .ci/install_caffe installs it."""

import os
import re
import subprocess
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import foldviz as fv
from tests.formats.caffe.nets import Net, assert_close, random_net
from tests.formats.caffe.random_nets import random_wiring
from tests.lab import unavailable

EVERY_KIND = ("backward", "forward", "merge", "activation", "copy", "scale")


def run_caffe(x, *prototxts):
    """The outputs of each by name, or None where Caffe aborts."""
    if "CAFFE_PREFIX" not in os.environ:
        unavailable("CAFFE_PREFIX does not name a folder that .ci/install_caffe has filled")
    np.save(inputs := prototxts[0].with_name("x.npy"), x)
    python, script = Path(os.environ["CAFFE_PREFIX"], "bin/python"), Path(__file__).with_name("run_caffe.py")
    environment = {"GLOG_minloglevel": "2", "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([python, "-I", script, inputs, *prototxts], env=environment, check=True, cwd=inputs.parent)
    return [dict(np.load(x)) if (x := path.with_suffix(".npz")).exists() else None for path in prototxts]


def assert_same_outputs(ours, caffes):
    """An output that overwrites the input has a suffix to tell the two apart."""
    assert caffes is not None
    ours, caffes = ({re.sub("^data.+", "data", name): y for name, y in each.items()} for each in (ours, caffes))
    assert {name: y.shape for name, y in ours.items()} == {name: y.shape for name, y in caffes.items()}
    for name, y in ours.items():
        assert_close(y, caffes[name])


def check(net, folder):
    """Caffe refuses the original only where a note says so, and runs every written file."""
    files = net.write(folder)
    network = fv.load(*files)
    folds = [fv.fold(network, kinds=kinds) for kinds in (None, EVERY_KIND, ("forward", "merge", "copy"))]
    written = [each.save(folder / f"out{i}.prototxt")[0] for i, each in enumerate([network, *folds])]
    original, *results = run_caffe(net.x, files[0], *written)
    ours = network.run(net.x)
    assert (original is None) == any("Caffe would not load" in note for note in network.source.notes)
    for result in results if original is None else [original, *results]:
        assert_same_outputs(ours, result)


@pytest.mark.parametrize(
    ("make", "seed"), [(random_wiring, x) for x in range(30)] + [(random_net, x) for x in range(5)]
)
def test_random_networks(make, seed, tmp_path):
    check(make(seed), tmp_path)


@pytest.mark.parametrize("split", [False, True])
def test_branches_become_one_layer(split, tmp_path):
    net = Net()
    net.block()
    sources = [net.top] * 3
    if split:
        net.layer("Split", top=" ".join(sources := ["a", "b", "c"]))
    terms = []
    for size, source in zip((1, 3, 0), sources, strict=True):
        net.batchnorm(False, bottoms=[net.conv(size=size, bottoms=[source]) if size else source])
        terms.append(net.scale())
    net.layer("Eltwise", "eltwise_param { coeff: 1 coeff: -2 coeff: 0.5 }", bottoms=terms)
    net.relu()
    check(net, tmp_path)
    assert re.findall(r'type: "(\w+)"', (tmp_path / "out1.prototxt").read_text()) == ["Convolution", "ReLU"] * 2


def pools():
    for pool, kernel, stride, pad in product(("MAX", "AVE"), (1, 2, 3, 6), (1, 2, 3), (0, 1, 2)):
        if pad < kernel:
            yield "Pooling", f"pooling_param {{ pool: {pool} kernel_size: {kernel} stride: {stride} pad: {pad} }}"
    for pool, height in product(("MAX", "AVE"), (1, 2, 3)):
        yield "SPP", f"spp_param {{ pool: {pool} pyramid_height: {height} }}"
    yield "Pooling", "pooling_param { pool: AVE kernel_h: 1 kernel_w: 3 stride: 3 pad_h: 0 pad_w: 1 }"


def others():
    for count, values, axis in product((1, 2), (0, 1), ("", "axis: 0", "axis: 1", "axis: -1")):
        yield "ArgMax", f"argmax_param {{ top_k: {count} out_max_val: {values} {axis} }}"
    for across, variance in product((0, 1), (0, 1)):
        yield "MVN", f"mvn_param {{ across_channels: {across} normalize_variance: {variance} eps: 0.1 }}"
    for operation, axis in product(("SUM", "ASUM", "SUMSQ", "MEAN"), (0, 1, -1)):
        yield "Reduction", f"reduction_param {{ operation: {operation} axis: {axis} coeff: -2 }}"
    for region, size in product(("ACROSS_CHANNELS", "WITHIN_CHANNEL"), (1, 3, 7)):
        yield "LRN", f"lrn_param {{ norm_region: {region} local_size: {size} k: 2 beta: 0.6 }}"
    for axis in (0, 1, -1):
        yield "Softmax", f"softmax_param {{ axis: {axis} }}"
        yield "Flatten", f"flatten_param {{ axis: {axis} }}"
        yield "Tile", f"tile_param {{ axis: {axis} tiles: 2 }}"
        yield "Reshape", f"reshape_param {{ axis: {axis} num_axes: 0 shape {{ dim: 1 }} }}"
    for phase in ("phase: TRAIN", "phase: TEST", "phase: TRAIN batch_norm_param { use_global_stats: true }"):
        yield "BatchNorm", phase, (4,), np.ones(4), np.ones(1)
    yield from (("Power", f"power_param {{ power: {n} scale: {a} shift: 2 }}") for n, a in ((0, 1), (3, 0), (3, -1)))
    yield "Exp", "exp_param { base: 3 scale: 0.5 shift: -1 }"
    yield "Log", "log_param { base: 0.5 scale: 0.5 shift: 3 }"
    yield "Threshold", "threshold_param { threshold: 1 }"


@pytest.mark.parametrize(
    ("layers", "shape", "is_open"),
    [
        *((pools, shape, is_open) for shape in [(2, 4, 5, 8), (1, 4, 1, 4)] for is_open in (False, True)),
        *((others, shape, False) for shape in [(2, 4, 3, 5), (3, 4, 2), (3, 4)]),
    ],
)
def test_single_layers_are_right_or_refused(layers, shape, is_open, tmp_path):
    """The input has ties, and sizes at which windows overhang."""
    nets = [Net(shape) for _ in layers()]
    for net, layer in zip(nets, layers(), strict=True):
        net.layer(*layer)
    x, files, ran = nets[0].x.round(), [net.write(tmp_path, f"net{i}") for i, net in enumerate(nets)], 0
    results = run_caffe(x, *(prototxt for prototxt, _ in files))
    for pair, expected in zip(files, results, strict=True):
        with suppress(fv.FoldvizError):
            ours = fv.load(*pair, inputs=(*shape[:2], None, None) if is_open else None).run(x)
            if expected is not None:
                assert_same_outputs(ours, expected)
                ran += 1
    assert ran > 0.7 * sum(result is not None for result in results)
