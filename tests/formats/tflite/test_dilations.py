"""A dilated convolution as TensorFlow spells it, with LiteRT as the oracle."""

import flatbuffers
import numpy as np
import pytest
from onnx import helper, numpy_helper

import foldviz as fv
from tests.formats.deployed.runtimes import require

WEIGHT = np.random.default_rng(0).normal(size=(4, 3, 3, 3)).astype("f")


def spelt_out(path):
    """A dilation of 2 x 3 on 7 x 8 pixels. Both axes are padded to a multiple of the block, and cropped again."""
    from ai_edge_litert import schema_py_generated as schema

    def table(name, /, **fields):
        vars(made := getattr(schema, f"{name}T")()).update(fields)
        return made

    settings = [np.int32(each) for each in ([2, 3], [[2, 3], [3, 4]], [[0, 1], [0, 1]])]
    constants = [WEIGHT.transpose(0, 2, 3, 1), np.zeros(4, "f"), *settings]
    shapes = [(1, 7, 8, 3), (6, 6, 5, 3), (6, 4, 3, 4), (1, 7, 8, 4)]
    tensors = [table("Tensor", name=f"t{index}", shape=shape) for index, shape in enumerate(shapes)]
    tensors += [table("Tensor", shape=x.shape, type=2 * (x.dtype != "f"), buffer=i) for i, x in enumerate(constants, 1)]
    options = table("Conv2DOptions", padding=1, strideH=1, strideW=1)
    operators = [
        table("Operator", opcodeIndex=0, inputs=[0, 6, 7], outputs=[1]),
        table("Operator", opcodeIndex=1, inputs=[1, 4, 5], outputs=[2], builtinOptionsType=1, builtinOptions=options),
        table("Operator", opcodeIndex=2, inputs=[2, 6, 8], outputs=[3]),
    ]
    codes = [getattr(schema.BuiltinOperator, kind) for kind in ("SPACE_TO_BATCH_ND", "CONV_2D", "BATCH_TO_SPACE_ND")]
    model = table(
        "Model",
        version=3,
        operatorCodes=[table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=code) for code in codes],
        subgraphs=[table("SubGraph", tensors=tensors, operators=operators, inputs=[0], outputs=[3])],
        buffers=[table("Buffer"), *(table("Buffer", data=np.frombuffer(x.tobytes(), "u1")) for x in constants)],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


@pytest.mark.parametrize(("dilations", "same"), [((2, 3), True), ((3, 2), False)])
def test_three_operators_are_one_dilated_convolution(dilations, same, tmp_path):
    require("tflite")
    x, y = (helper.make_tensor_value_info(name, 1, [1, channels, 7, 8]) for name, channels in (("x", 3), ("y", 4)))
    conv = helper.make_node("Conv", ["x", "w"], ["y"], "conv", dilations=dilations, pads=dilations * 2)
    graph = helper.make_graph([conv], "dilated", [x], [y], [numpy_helper.from_array(WEIGHT, "w")])
    original = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    result = fv.compare(original, spelt_out(tmp_path / "m.tflite"))
    assert result.verdict.same == same
    assert not result.models.unconfirmed
