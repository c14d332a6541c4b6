"""Programs that real Paddle wrote, against the outputs that it computed."""

from pathlib import Path

import onnx
import pytest

import foldviz as fv
from tests.formats.paddle import recording

ARCHIVES = [Path(__file__).with_name(f"paddle{version}.zip") for version in (2, 3)]
generations = pytest.mark.parametrize("archive", ARCHIVES, ids=["pdmodel", "pir"])


@generations
@pytest.mark.parametrize("case", recording.cases(ARCHIVES[0]))
def test_outputs_are_paddles_before_and_after_folding(archive, case, tmp_path):
    x, facts = recording.unpack(archive, case, tmp_path)
    network = fv.load(tmp_path)
    recording.assert_matches(network.run(x), facts)
    folded = fv.fold(network)
    assert folded.batchnorms == 0
    recording.assert_matches(folded.run(x), facts)
    onnx.checker.check_model(folded.to_onnx(), full_check=True)


@generations
def test_channels_last_changes_layout_only_at_the_ends(archive, tmp_path):
    recording.unpack(archive, "channels_last", tmp_path)
    folded = fv.fold(fv.load(tmp_path))
    assert [node.label for node in folded.nodes if node.op == "Transpose"] == ["to NCHW", "to NHWC"]
    assert "batch_norm" not in {node.kind for node in folded.nodes}
    assert [bool(node.fused_into) for node in folded.nodes if node.op == "Relu"] == [True, True]
    assert "channels-first" in folded.source.notes[0]


@generations
def test_boxes_are_in_paddles_words(archive, tmp_path):
    recording.unpack(archive, "block", tmp_path)
    network = fv.load(tmp_path)
    add = "add" if archive == ARCHIVES[1] else "elementwise_add"
    assert [node.kind for node in network.nodes][:4] == ["conv2d", add, "batch_norm", "relu"]
    assert network.nodes[0].layer.options["strides"] == [1, 1]
    assert network.nodes[0].outputs[0].startswith("conv2d_")
