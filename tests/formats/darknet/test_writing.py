"""Folded files, judged by OpenCV."""

import pytest

import foldviz as fv
from tests.formats.darknet.nets import Net, assert_close, random_net, run_opencv

EVERY_KIND = ("backward", "forward", "merge", "activation", "copy", "scale")


def last(network, x):
    return list(network.run(x).values())[-1]


def test_a_folded_detector_runs_in_opencv_and_only_its_keys_went(tmp_path):
    net = Net((4, 8, 8))
    net.text = f"# my detector\n{net.text}"
    fine = net.conv(8, activation="mish")
    net.conv(8, groups=2, activation="swish")
    net.shortcut(-2)
    net.section("maxpool", size=2, stride=2)
    net.section("maxpool", size=2, stride=1)
    net.section("upsample", stride=2)
    net.route(-1, fine)
    net.section("reorg", depth=64, stride=2)
    net.conv(6, size=1, bn=False, activation="linear", batch_normalize=0)
    net.text = net.text.replace("\n", "\r\n")
    files = net.write(tmp_path)
    network = fv.load(*files)
    cfg, weights = fv.fold(network).save(tmp_path / "out.cfg")
    assert cfg.read_bytes().decode() == "".join(x for x in net.text.splitlines(True) if "batch_normalize" not in x)
    assert weights.read_bytes().startswith(net.header)
    assert_close(run_opencv((cfg, weights), net.x), run_opencv(files, net.x))
    assert_close(run_opencv((cfg, weights), net.x), last(network, net.x))


def test_references_follow_when_a_section_goes(tmp_path):
    net = Net()
    net.conv(activation="linear")
    net.batchnorm()  # folds backward
    net.conv()
    net.batchnorm()  # folds forward
    net.conv(size=1)
    net.shortcut(-4)
    net.route(1, 4, -1)
    net.conv()
    network = fv.load(*net.write(tmp_path))
    written = fv.fold(network).save(tmp_path / "out.cfg")
    text = written[0].read_text()
    assert "batchnorm" not in text and "from=-3\n" in text and "layers=0,2,-1\n" in text
    assert_close(run_opencv(written, net.x), last(network, net.x))


def test_a_copy_gets_sections_of_its_own(tmp_path):
    net = Net()
    net.conv()
    net.conv(activation="linear")
    net.batchnorm()  # folds forward, into the next one too
    net.batchnorm()
    net.shortcut(1, activation="leaky")
    net.route(2, -1)
    net.conv(size=1)
    network = fv.load(*net.write(tmp_path))
    written = fv.fold(network, kinds=EVERY_KIND).save(tmp_path / "out.cfg")
    assert "batchnorm" not in written[0].read_text()
    assert_close(run_opencv(written, net.x), last(network, net.x))


@pytest.mark.parametrize("seed", range(15))
def test_whatever_is_offered_can_be_saved(seed, tmp_path):
    net = random_net(seed)
    network = fv.load(*net.write(tmp_path))
    for kinds in (None, EVERY_KIND, ("forward", "merge", "copy"), "scale"):
        written = fv.fold(network, kinds=kinds).save(tmp_path / "out.cfg")
        assert_close(last(fv.load(*written), net.x), last(network, net.x))


def leading_batchnorm(net):
    net.batchnorm()
    net.conv(size=1)
    net.route(0)
    net.conv(size=1)
    net.shortcut(1)


def leading_dropout(net):
    net.batchnorm()
    net.section("dropout")
    net.conv(size=1)


def borrowed_weights(net):
    net.conv()
    net.section("convolutional", filters=4, size=3, pad=1, batch_normalize=1, share_index=0)


@pytest.mark.parametrize(
    ("build", "reason"),
    [(leading_batchnorm, "network's input"), (leading_dropout, "network's input"), (borrowed_weights, "share_index")],
)
def test_a_fold_that_a_cfg_cannot_store_is_refused_unless_for_onnx(build, reason, tmp_path):
    net = Net()
    build(net)
    network = fv.load(*net.write(tmp_path))
    assert reason in fv.Stepper(network).refusals[0].reason
    assert (fv.fold(network).batchnorms, fv.fold(network, target="onnx").batchnorms) == (1, 0)


def test_a_change_that_a_cfg_cannot_hold_is_not_saved(tmp_path):
    net = Net()
    net.conv()
    network = fv.load(*net.write(tmp_path))
    conv, batchnorm, leaky = network.nodes
    changed = network.derive(nodes=(conv, batchnorm.replaced(attrs=batchnorm.attrs.updated(epsilon=0.1)), leaky))
    with pytest.raises(fv.FoldvizError, match=r"cannot store.*layer0.*\.onnx"):
        changed.save(tmp_path / "out.cfg")
    assert not list(tmp_path.glob("out*"))
