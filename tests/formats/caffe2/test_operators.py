"""Nets that real Caffe2 wrote, against the outputs that it computed."""

from pathlib import Path

import onnx
import pytest

import foldviz as fv
from tests.formats.paddle import recording

ARCHIVE = Path(__file__).with_name("caffe2.zip")


@pytest.mark.parametrize("case", recording.cases(ARCHIVE))
@pytest.mark.parametrize("shape_given", [True, False])
def test_outputs_are_caffe2s_before_and_after_folding(case, shape_given, tmp_path):
    x, facts = recording.unpack(ARCHIVE, case, tmp_path)
    network = fv.load(tmp_path, inputs=x if shape_given else None)
    recording.assert_matches(network.run(x), facts)
    folded = fv.fold(network)
    assert folded.batchnorms == 0
    recording.assert_matches(folded.run(x), facts)
    onnx.checker.check_model(folded.to_onnx(), full_check=True)
