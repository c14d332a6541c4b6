"""Blobs that share memory, layers that work in place, and the tops of data layers."""

import re

import numpy as np
import pytest

import foldviz as fv
from tests.formats.caffe.nets import Net, assert_close

ALIASES = [
    ("Flatten", ""),
    ("Reshape", "reshape_param { shape { dim: 0 dim: 2 dim: -1 } }"),
    ("Split", ""),
    ("Concat", ""),
    ("Slice", ""),
    ("Permute", "permute_param { order: 0 order: 1 }"),
]


def wires(path):
    """Each layer as "Type bottom ... > top ..."."""
    blocks = (re.findall(r'(type|bottom|top): "(.*?)"', block) for block in path.read_text().split("layer {")[1:])
    return [" ".join(f"> {name}" if key == "top" else name for key, name in block) for block in blocks]


@pytest.mark.parametrize(("kind", "options"), ALIASES)
def test_a_layer_in_place_changes_every_blob_in_that_memory(kind, options, tmp_path):
    net = Net()
    net.layer("TanH", top="x")
    net.layer("Flatten", top="earlier")
    net.layer(kind, options, bottoms=["x"], top="alias")
    net.relu()
    net.layer("Power", "power_param { shift: 1 }", bottoms=["x"], top="later")
    network, rectified = fv.load(*net.write(tmp_path)), np.tanh(net.x).clip(0)
    for each in (network, fv.load(*fv.fold(network).save(tmp_path / "out.prototxt"))):
        outputs = each.run(net.x)
        assert outputs.keys() == {"earlier", "alias", "later"}
        for name, y in outputs.items():
            assert_close(y, rectified + (name == "later"))


def test_a_dropout_in_place_changes_nothing(tmp_path):
    net = Net()
    net.layer("Flatten")
    net.layer("Dropout", in_place=True)
    net.layer("TanH", bottoms=["data"])
    assert fv.load(*net.write(tmp_path)).save(tmp_path / "out.prototxt")[0].read_text() == net.text


def test_a_fold_never_writes_into_memory_that_is_still_needed(tmp_path):
    net = Net((2, 4, 1, 2))
    net.batchnorm(False)
    net.layer("Flatten", top="flat", channels=8)
    net.batchnorm()
    net.layer("AbsVal", bottoms=["data"], top="other")
    written, _ = fv.fold(fv.load(*net.write(tmp_path))).save(tmp_path / "out.prototxt")
    assert wires(written) == ["Flatten data > flat_2", "Scale flat_2 > flat", "AbsVal data > other"]


def test_a_fold_across_an_activation_leaves_one_source_for_each_top(tmp_path):
    net = Net()
    net.batchnorm(False, top="x")
    net.relu()
    net.layer("Scale", "scale_param { bias_term: true }", np.full(4, 2.0), (4,), in_place=True)
    written, _ = fv.fold(fv.load(*net.write(tmp_path))).save(tmp_path / "out.prototxt")
    assert wires(written) == ["Scale data > x", "ReLU x > x", "Scale x > x"]


@pytest.mark.parametrize(
    ("kind", "bottom", "problem", "repaired"),
    [
        ("Sigmoid", "y", "another source", "Sigmoid y > x"),
        ("Sigmoid", "x", "another reader", "Sigmoid x_2 > x"),
    ],
)
def test_a_wiring_that_caffe_refuses_is_noted_and_repaired(kind, bottom, problem, repaired, tmp_path):
    net = Net()
    net.layer("TanH", top="x")
    net.layer("AbsVal", top="y")
    net.layer(kind, bottoms=[bottom], top="x")
    files = net.write(tmp_path)
    network = fv.load(*files)
    assert problem in network.source.notes[0]
    assert wires(network.save(tmp_path / "out.prototxt")[0]) == ["TanH data > x_2", "AbsVal x_2 > y", repaired]
    with pytest.raises(fv.FoldvizError, match=f"line 16.*Caffe would not load.*{problem}"):
        network.save(tmp_path / "other.prototxt", deploy=files[0])


@pytest.mark.parametrize(
    ("kind", "options", "others"),
    [("Eltwise", "", ["other"]), ("LRN", "", []), ("Pooling", "pooling_param { kernel_size: 3 pad: 1 }", [])],
)
def test_a_layer_that_corrupts_its_input_in_place_is_not_run(kind, options, others, tmp_path):
    net = Net()
    net.layer("TanH", top="other")
    net.layer("Sigmoid", bottoms=["data"], top="x")
    net.layer(kind, options, bottoms=["x", *others], in_place=True)
    network = fv.load(*net.write(tmp_path))
    with pytest.raises(fv.FoldvizError, match="works in place"):
        network.run(net.x)
    assert network.save(tmp_path / "out.prototxt")[0].read_text() == net.text


def test_a_new_scale_does_not_take_a_name_that_an_earlier_layer_has(tmp_path):
    net = Net()
    net.layer("TanH", name="twin", top="x")
    net.layer("Power", "power_param { scale: 2 }", name="twin", top="y")
    net.batchnorm()
    written, _ = fv.fold(fv.load(*net.write(tmp_path))).save(tmp_path / "out.prototxt")
    assert written.read_text().count('name: "twin"') == 1


@pytest.mark.parametrize("head", [[("InnerProduct", "inner_product_param { num_output: 3 }", (3, 16), (3,))], []])
def test_a_data_layers_further_tops_are_inputs_unless_they_are_targets(head, tmp_path):
    net = Net(header='layer { name: "in" type: "Python" top: "data" top: "rois" top: "truth" top: "spare" }\n')
    features = net.conv()
    net.layer("Reshape", "reshape_param { shape { dim: -1 } }", bottoms=["truth"], top="target")
    net.layer("ROIPooling", "roi_pooling_param { pooled_h: 2 pooled_w: 2 }", bottoms=[features, "rois"])
    for layer in head:
        net.layer(*layer)
    net.layer("SoftmaxWithLoss", bottoms=[prediction := net.top, "target"])
    network = fv.load(*net.write(tmp_path), inputs={"data": (1, 4, 7, 9), "rois": (3, 5)})
    for each in (network, fv.load(*network.save(tmp_path / "out.prototxt"))):
        assert {port.name: port.shape for port in each.inputs} == {"data": (1, 4, 7, 9), "rois": (3, 5)}
        assert [port.name for port in each.outputs] == [prediction]
