"""Small ONNX models for tests, and plain ONNX Runtime to judge them. Neither uses foldviz."""

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper


class Model:
    """Each method adds a node and returns its result's name. Arrays among the operands become initializers."""

    def __init__(self, seed=0, dtype=np.float32, opset=17):
        self.rng, self.dtype, self.opset = np.random.default_rng(seed), np.dtype(dtype), opset
        self.nodes, self.inputs, self.initializers, self.feeds, self.counts = [], [], [], {}, {}

    def name(self, stem):
        self.counts[stem] = self.counts.get(stem, 0) + 1
        return f"{stem}{self.counts[stem]}"

    def input(self, *shape, dynamic=False):
        name = self.name("x")
        declared = ("N", *shape[1:]) if dynamic else shape
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(self.dtype), declared))
        self.feeds[name] = self.random(*shape)
        return name

    def random(self, *shape):
        return self.rng.standard_normal(shape).astype(self.dtype)

    def positive(self, *shape):
        return self.rng.uniform(0.5, 1.5, shape).astype(self.dtype)

    def constant(self, values):
        self.initializers.append(numpy_helper.from_array(np.asarray(values), self.name("w")))
        return self.initializers[-1].name

    def op(self, op, *operands, results=1, **attrs):
        name = self.name({"BatchNormalization": "bn"}.get(op, op.lower()))
        inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
        outputs = [f"{name}_out{index or ''}" for index in range(results)]
        self.nodes.append(helper.make_node(op, inputs, outputs, name=name, **attrs))
        return outputs[0] if results == 1 else outputs

    def conv(self, x, inputs, outputs, kernel=1, bias=True, **attrs):
        weight = self.random(outputs, inputs // attrs.get("group", 1), kernel, kernel) / kernel
        return self.op("Conv", x, weight, *[self.random(outputs)] * bias, **attrs)

    def bn(self, x, channels, gamma=None, variance=None, **attrs):
        gamma = self.positive(channels) if gamma is None else np.array(gamma, self.dtype)
        variance = self.positive(channels) if variance is None else np.array(variance, self.dtype)
        return self.op("BatchNormalization", x, gamma, self.random(channels), self.random(channels), variance, **attrs)

    def proto(self, *outputs, functions=()):
        ports = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, ports, self.initializers)
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8, functions=list(functions))
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        del model.graph.value_info[:]
        return model


def conv_bn_relu(**options):
    """The model, and its inputs."""
    m = Model(**options)
    y = m.op("Relu", m.bn(m.conv(m.input(2, 3, 6, 6, dynamic=True), 3, 4, 3, pads=[1] * 4), 4))
    return m.proto(y), m.feeds


def run_ort(model, feeds, optimise=False):
    options = ort.SessionOptions()
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    content = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return ort.InferenceSession(content, options, providers=["CPUExecutionProvider"]).run(None, feeds)


def error_between(actual, expected):
    """The largest difference, as a share of the largest expected value, over all outputs."""
    assert [(a.shape, a.dtype) for a in actual] == [(e.shape, e.dtype) for e in expected]
    errors = [
        np.abs(a.astype(float) - e).max() / max(np.abs(e).max(), 1) for a, e in zip(actual, expected, strict=True)
    ]
    return np.max(errors)
