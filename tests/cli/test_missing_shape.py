from argparse import Namespace

import numpy as np
import pytest

import foldviz as fv
from foldviz.cli.models import load_model
from foldviz.errors import MissingShape

# The ReLU writes into the memory of `data`, which the last layer reads again in its own shape.
DEFINITION = """layer { name: "data" type: "Input" top: "data" }
layer { name: "flat" type: "Flatten" bottom: "data" top: "flat" }
layer { name: "relu" type: "ReLU" bottom: "flat" top: "flat" }
layer { name: "tanh" type: "TanH" bottom: "data" top: "tanh" }
"""


def test_a_missing_shape_is_taken_from_the_data(tmp_path):
    (model := tmp_path / "net.prototxt").write_text(DEFINITION)
    with pytest.raises(MissingShape, match=r"net\.prototxt, line 3"):
        fv.load(model)
    with pytest.raises(fv.FoldvizError, match="--shape"):
        load_model(Namespace(shape=None), model, None)
    np.save(data := tmp_path / "x.npy", np.zeros((1, 2, 3, 4), np.float32))
    assert load_model(Namespace(shape=None, inputs=data), model, None).inputs[0].shape[1:] == (2, 3, 4)
