"""A small residual network, and twins of it that are made without foldviz."""

import copy

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

from tests.networks import Model

PADS = {"pads": [1] * 4}


def residual(blocks=2, **options):
    """The model and its inputs. All its blocks have the same shapes, and channels equal height and width."""
    m = Model(**options)
    x = m.op("Relu", m.bn(m.conv(m.input(4, 3, 8, 8, dynamic=True), 3, 8, 3, **PADS), 8))
    for _ in range(blocks):
        y = m.op("Relu", m.bn(m.conv(x, 8, 8, 3, **PADS), 8))
        x = m.op("Relu", m.op("Add", x, m.bn(m.conv(y, 8, 8, 3, **PADS), 8)))
    x = m.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2])
    x = m.op("Flatten", m.op("GlobalAveragePool", m.op("Relu", m.bn(m.conv(x, 8, 16), 16))))
    return m.proto(m.op("Gemm", x, m.random(5, 16), m.random(5), transB=1)), m.feeds


def optimised(model, folder, level="BASIC"):
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return onnx.load(folder / "optimised.onnx")


def quantised(model, feeds, folder, **options):
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    class Reader(CalibrationDataReader):
        batches = iter([feeds])

        def get_next(self):
            return next(self.batches, None)

    onnx.save(model, folder / "float.onnx")
    quantize_static(folder / "float.onnx", folder / "int8.onnx", Reader(), per_channel=True, **options)
    return onnx.load(folder / "int8.onnx")


def halved(model):
    """float16 between a Cast at the input and one at the output."""
    model = copy.deepcopy(model)
    graph = model.graph
    del graph.value_info[:]
    for tensor in graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), tensor.name))
    start, end = graph.input[0].name, graph.output[0].name
    _rename(graph.node, lambda name: f"{name}16" if name in (start, end) else name)
    graph.node.insert(0, helper.make_node("Cast", [start], [f"{start}16"], to=TensorProto.FLOAT16))
    graph.node.append(helper.make_node("Cast", [f"{end}16"], [end], to=TensorProto.FLOAT))
    return model


def channels_last(model):
    """Every feature map is NHWC, the input too, with Transposes around convolutions and pools."""
    model = copy.deepcopy(model)
    graph, nodes = model.graph, []
    del graph.value_info[:]
    for index, node in enumerate(copy.deepcopy(list(graph.node))):
        if "Conv" in node.op_type or "Pool" in node.op_type:
            source, result = node.input[0], node.output[0]
            node.input[0], node.output[0] = f"first{index}", f"last{index}"
            nodes.append(helper.make_node("Transpose", [source], node.input[:1], perm=[0, 3, 1, 2]))
            nodes += [node, helper.make_node("Transpose", node.output, [result], perm=[0, 2, 3, 1])]
        else:
            nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)
    sizes = graph.input[0].type.tensor_type.shape.dim
    sizes[1].dim_value, sizes[3].dim_value = sizes[3].dim_value, sizes[1].dim_value
    return model


def anonymous(model):
    """Meaningless names, and the operands of every Add the other way round."""
    model, names = copy.deepcopy(model), {"": ""}
    graph = model.graph
    del graph.value_info[:]

    def renamed(name):
        return names.setdefault(name, f"t{len(names)}")

    _rename(graph.node, renamed)
    for index, node in enumerate(graph.node):
        node.name = f"n{index}"
        if node.op_type == "Add":
            node.input.reverse()
    for value in (*graph.input, *graph.output, *graph.initializer):
        value.name = renamed(value.name)
    return model


def node_named(model, name):
    return next(node for node in model.graph.node if node.name == name)


def edited(model, node, slot, change):
    """A copy in which one of a node's initializers is `change` of what it was."""
    model = copy.deepcopy(model)
    tensor = next(t for t in model.graph.initializer if t.name == node_named(model, node).input[slot])
    values = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(change(values.copy()), values.dtype), tensor.name))
    return model


def suspects(result):
    return [block.name for block in result.blocks if block.suspect]


def _rename(nodes, renamed):
    for node in nodes:
        node.input[:], node.output[:] = [*map(renamed, node.input)], [*map(renamed, node.output)]
