"""A dropped network frees its weights at once, without the cycle collector."""

import gc
import weakref
from functools import partial
from pathlib import Path

import onnx
import onnx_ir as ir
import pytest

import foldviz as fv
from tests.formats.paddle import recording
from tests.networks import Model

FORMATS = Path(__file__).with_name("formats")


def recorded(archive, case, folder):
    x, _ = recording.unpack(FORMATS / archive, case, folder)
    return fv.load(folder, inputs=x)


def with_refusals_and_a_subgraph(folder):
    m = Model()
    y = m.bn(m.op("Relu", m.bn(m.conv(m.input(1, 4, 4, 4), 4, 4), 4)), 4)
    result = onnx.helper.make_tensor_value_info("r", onnx.TensorProto.FLOAT, None)
    branch = onnx.helper.make_graph([onnx.helper.make_node("Neg", [y], ["r"])], "branch", [], [result])
    return fv.load(m.proto(m.op("If", m.constant(True), then_branch=branch, else_branch=branch)))


def module(folder):
    nn = pytest.importorskip("torch").nn
    return fv.load(nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)), inputs=(1, 3, 8, 8))


LOADS = {
    **{name: lambda folder, name=name: fv.examples.tiny(name) for name in ("onnx", "caffe", "darknet")},
    "paddle": partial(recorded, "paddle/paddle3.zip", "block"),
    "caffe2": partial(recorded, "caffe2/caffe2.zip", "layers_NCHW"),
    "subgraph": with_refusals_and_a_subgraph,
    "pytorch": module,
}


def use(network, folder):
    """Everything that a user does with it. Gives weak references to the networks and their weights."""
    stepper = fv.Stepper(network)
    assert all(step.savings and step.formula() for step in stepper.steps)
    folded = stepper.finish()
    stepper.undo()
    assert str(fv.patterns(network))
    folded.run()
    folded.save(folder / f"folded{ {'caffe': '.prototxt', 'darknet': '.cfg'}.get(network.source.format, '.onnx') }")
    network.draw().save(folder / "graph.svg")
    # Caffe's constant gammas and betas are shared between networks, and take no memory.
    weights = [*network.weights.values(), *folded.weights.values()]
    arrays = [weight.stored for weight in weights if weight.size > 1 and all(weight.stored.strides)]
    return [weakref.ref(each) for each in (network, folded, stepper, *arrays)]


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("name", LOADS)
def test_nothing_outlives_its_last_reference(name, tmp_path, no_collector):
    references = use(LOADS[name](tmp_path), tmp_path)
    assert len(references) > 5
    assert [reference() for reference in references if reference() is not None] == []


def test_a_fold_does_not_keep_its_original(no_collector):
    network = fv.examples.tiny()
    folded, reference = fv.fold(network), weakref.ref(network)
    del network
    assert (reference(), folded.batchnorms) == (None, 0)


def test_inlining_leaves_no_copy_of_the_model(tmp_path, no_collector):
    gc.collect()
    before = sum(type(each) is ir.Graph for each in gc.get_objects())
    with_refusals_and_a_subgraph(tmp_path)
    assert sum(type(each) is ir.Graph for each in gc.get_objects()) == before
