"""Folded files, judged by OpenCV."""

import numpy as np
import pytest

import foldviz as fv
from tests.formats.caffe.nets import Net, assert_close, field, random_net, run_opencv

EVERY_KIND = ("backward", "forward", "merge", "activation", "copy", "scale")


def saved(net, folder, **options):
    """Fold and save, and check that OpenCV finds the same in both pairs of files."""
    files = net.write(folder)
    written = fv.fold(fv.load(*files), **options).save(folder / "out.prototxt")
    assert_close(run_opencv(written, net.x), run_opencv(files, net.x))
    return written[0].read_text()


def test_only_what_must_change_does(tmp_path):
    net, wanted = Net(), Net()
    net.text = wanted.text = f"# licence é\n{net.text}"
    net.block(name="conv", extra=" # keep me\n  param { lr_mult: 2 }")
    wanted.conv(name="conv", extra=" # keep me\n  param { lr_mult: 2 }")
    wanted.relu(name="relu4")
    assert saved(net, tmp_path) == wanted.text.replace(" bias_term: false", "")


def test_a_folded_layer_takes_over_the_top_of_its_batchnorm(tmp_path):
    net = Net()
    net.conv()
    net.batchnorm(False, top="normal")
    assert 'top: "normal"' in saved(net, tmp_path)


def test_a_batchnorm_that_stays_merges_with_its_scale(tmp_path):
    net = Net()
    net.batchnorm(False)
    net.scale()
    net.relu()
    text = saved(net, tmp_path)
    assert (text.count('"BatchNorm"'), text.count('"Scale"')) == (0, 1)


def test_forward_folds_are_stored_and_changed_blobs_renamed(tmp_path):
    net = Net()
    net.relu(False)
    net.batchnorm()
    net.scale()
    net.layer("Pooling", "pooling_param { pool: AVE global_pooling: true }", name="pool")
    net.layer("InnerProduct", "inner_product_param { num_output: 3 bias_term: false }", (3, 4))
    text = saved(net, tmp_path)
    assert "BatchNorm" not in text and "Scale" not in text and 'top: "pool_folded"' in text


def test_a_gain_and_a_coefficient_fold_out_of_their_layers(tmp_path):
    net = Net()
    net.layer("Normalize", "norm_param { across_spatial: false channel_shared: false }", (4,), name="norm")
    net.layer("Eltwise", "eltwise_param { coeff: 3 coeff: -2 }", bottoms=[net.conv(), "data"])
    assert "coeff: 1.0 coeff: -2.0" in saved(net, tmp_path)
    assert (fv.load(tmp_path / "out.prototxt").weights["norm.scale"].array() == 1).all()


def test_layers_that_shared_weights_stop_sharing_once_folded(tmp_path):
    net = Net()
    for name in ("a", "b"):
        net.block(name=name, extra=' param { name: "twins" }')
    net.blobs["b"] = net.blobs["a"]
    assert "twins" not in saved(net, tmp_path)


def test_a_fold_that_caffe_cannot_store_is_refused_unless_for_onnx(tmp_path):
    net = Net()
    net.conv()
    net.layer("Power", "power_param { power: 2 scale: 3 }", name="square")
    network = fv.load(*net.write(tmp_path))
    with pytest.raises(fv.FoldvizError, match=r"Power 'square' as one layer.*target=\"onnx\""):
        fv.Stepper(network).apply("square", kind="backward")
    assert len(fv.fold(network, target="onnx").nodes) == len(fv.fold(network).nodes) - 1


@pytest.mark.parametrize("seed", range(15))
def test_whatever_is_offered_can_be_saved(seed, tmp_path):
    for kinds in (None, EVERY_KIND, ("forward", "merge", "copy")):
        saved(random_net(seed), tmp_path, kinds=kinds)


def test_unknown_layers_keep_their_text_and_weights(tmp_path):
    net = Net()
    net.block()
    net.layer("Odd", "odd_param { mode: FAST sizes: [1, 2] }", (2, 3), name="odd")
    net.block()
    text, weights = fv.fold(fv.load(*net.write(tmp_path))).save(tmp_path / "out.prototxt")
    assert "odd_param { mode: FAST sizes: [1, 2] }" in text.read_text()
    assert net.blobs["odd"][0].astype("<f4").tobytes() in weights.read_bytes()


def test_v1_files_are_read_and_written(tmp_path):
    rng = np.random.default_rng(0)
    weight, bias, x = (rng.normal(size=shape).astype("<f4") for shape in ((2, 3, 1, 1), (1, 1, 1, 2), (1, 3, 4, 4)))
    blobs = (
        b"".join(field(i, size) for i, size in enumerate(a.shape, 1)) + field(5, a.tobytes()) for a in (weight, bias)
    )
    files = tmp_path / "old.prototxt", tmp_path / "old.caffemodel"
    files[1].write_bytes(field(2, field(4, b"conv") + field(5, 4) + b"".join(field(6, blob) for blob in blobs)))
    files[0].write_text(
        'input: "data" input_dim: 1 input_dim: 3 input_dim: 4 input_dim: 4\n'
        'layers { name: "conv" type: CONVOLUTION bottom: "data" top: "conv"\n'
        "  convolution_param { num_output: 2 kernel_size: 1 } }\n"
        'layers { name: "gain" type: POWER bottom: "conv" top: "gain" power_param { scale: 2 shift: 1 } }\n'
        'layers { name: "relu" type: RELU bottom: "gain" top: "out" }\n'
    )
    written = fv.fold(fv.load(files[1])).save(tmp_path / "out.prototxt")
    assert "POWER" not in written[0].read_text()
    assert_close(run_opencv(written, x), run_opencv(files, x))


def test_a_change_that_a_prototxt_cannot_hold_is_not_saved(tmp_path):
    net = Net()
    net.block(name="conv")
    network = fv.load(*net.write(tmp_path))
    conv, *rest = network.nodes
    shifted = network.derive(nodes=(conv.replaced(attrs=conv.attrs.updated(pads=[2, 2, 0, 0])), *rest))
    with pytest.raises(fv.FoldvizError, match=r"cannot store.*Convolution 'conv'.*\.onnx"):
        shifted.save(tmp_path / "out.prototxt")
    assert not list(tmp_path.glob("out*"))


TRAINING = """\
layer { name: "data" type: "Data" top: "data" top: "label" include { phase: TRAIN }
  transform_param { crop_size: 6 mean_value: 1 } data_param { batch_size: 64 } }
"""


@pytest.fixture
def training(tmp_path):
    net = Net((1, 2, 6, 6), header=TRAINING)
    net.block(name="conv")
    net.layer("Power", "power_param { scale: 9 } exclude { phase: TEST }", in_place=True)
    net.layer("InnerProduct", "inner_product_param { num_output: 3 bias_term: false }", (3, 144), name="fc")
    net.layer("SoftmaxWithLoss", bottoms=["fc", "label"])
    return net, fv.fold(fv.load(*net.write(tmp_path)))


def test_a_training_definition_becomes_a_deploy_one(training, tmp_path):
    net, folded = training
    assert "training definition" in folded.source.notes[0] and "SoftmaxWithLoss" in folded.source.notes[0]
    assert [(port.name, port.shape) for port in (*folded.inputs, *folded.outputs)] == [
        ("data", (1, 2, 6, 6)),
        ("fc", (1, 3)),
    ]
    assert_close(run_opencv(folded.save(tmp_path / "out.prototxt"), net.x), folded.run(net.x)["fc"])


BY_HAND = """\
input: "image" input_shape { dim: 5 dim: 2 dim: 6 dim: 6 }
layer { name: "conv" type: "Convolution" bottom: "image" top: "c"
  convolution_param { num_output: 4 kernel_size: 3 pad: 1 } }
layer { name: "r" type: "ReLU" bottom: "c" top: "r" }
layer { name: "fc" type: "InnerProduct" bottom: "r" top: "fc" inner_product_param { num_output: 3 } }
layer { name: "prob" type: "Softmax" bottom: "fc" top: "prob" }
"""


def test_a_deploy_definition_written_by_hand_is_filled(training, tmp_path):
    net, folded = training
    (tmp_path / "hand.txt").write_text(BY_HAND)
    written = folded.save(tmp_path / "out.prototxt", deploy=tmp_path / "hand.txt")
    assert written[0].read_text() == BY_HAND
    assert_close(run_opencv(written, net.x, "fc"), folded.run(net.x)["fc"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("pad: 1", "pad: 1 bias_term: false", "line 3: Convolution 'conv' has a bias now"),
        ("pad: 1", "pad: 2 dilation: 2", "does not compute this network.*Convolution 'conv'"),
        ('"ReLU"', '"TanH"', "does not compute this network.*ReLU"),
        ('"r" type: "ReLU"', '"batchnorm2" type: "BatchNorm"', "line 4.*folded away"),
        ('name: "fc"', 'name: "fc8"', "'fc8' has no weights"),
        ('top: "prob"', 'top: "fc"', "does not compute this network.*InnerProduct"),
        ("num_output: 4", "num_output: 5", "4×2×3×3 where it needs 5×2×3×3"),
    ],
)
def test_a_deploy_definition_that_differs_is_refused(old, new, message, training, tmp_path):
    (tmp_path / "hand.txt").write_text(BY_HAND.replace(old, new))
    with pytest.raises(fv.FoldvizError, match=f"hand.txt.*{message}"):
        training[1].save(tmp_path / "out.prototxt", deploy=tmp_path / "hand.txt")
    assert not list(tmp_path.glob("out*"))


def test_a_deploy_definition_may_keep_a_batchnorm_and_its_scale_apart(tmp_path):
    net = Net()
    net.batchnorm(False)
    net.scale()
    net.relu()
    files = net.write(tmp_path)
    written = fv.fold(fv.load(*files)).save(tmp_path / "out.prototxt", deploy=files[0])
    assert_close(run_opencv(written, net.x), run_opencv(files, net.x))


def test_a_map_that_merges_with_a_coefficient_is_written_ahead_of_the_sum(tmp_path):
    net = Net()
    left = net.layer("TanH")
    net.layer("Power", "power_param { scale: 2 shift: 1 }")
    net.layer("Eltwise", "eltwise_param { coeff: 3 coeff: -2 }", bottoms=[left, net.top])
    assert "coeff: 3.0 coeff: 1.0" in saved(net, tmp_path)


def test_a_file_with_several_stages_is_read_at_deploy_and_written_without_rules(tmp_path):
    net = Net(header=TRAINING + 'layer { name: "in" type: "Input" top: "data" include { stage: "deploy" }\n')
    net.text += "input_param { shape { dim: 2 dim: 4 dim: 7 dim: 9 } } }\n"
    features = net.block()
    net.layer("SoftmaxWithLoss", 'exclude { stage: "deploy" }', bottoms=[features, "label"])
    net.layer("Softmax", 'include { stage: "deploy" }', bottoms=[features], name="prob")
    network = fv.load(*net.write(tmp_path))
    written = fv.fold(network).save(tmp_path / "out.prototxt")
    assert "stage" not in written[0].read_text()
    assert_close(run_opencv(written, net.x), network.run(net.x)["prob"])


def test_a_network_with_no_weights_left_still_loads(tmp_path):
    net = Net()
    net.relu(False)
    written = fv.load(*net.write(tmp_path)).save(tmp_path / "out.prototxt")
    assert np.array_equal(fv.load(*written).run(net.x)["relu1"], net.x.clip(0))
