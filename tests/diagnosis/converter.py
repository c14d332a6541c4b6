"""A small model converter that can be told to make mistakes. It shares no code with foldviz or its catalogue."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

LINEAR = ("Conv", "ConvTranspose", "Gemm")
SPATIAL = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool", "BatchNormalization", "Resize")


@dataclass(eq=False)
class Op:
    """Operands are tensor names or arrays."""

    op: str
    inputs: list
    output: str
    attrs: dict = field(default_factory=dict)
    name: str = ""


class Converter:
    """`faults` maps a node's name to the mistake that is made there."""

    def __init__(self, model, faults=()):
        self.model, self.faults = model, dict(faults)
        arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        self.inputs = [port for port in model.graph.input if port.name not in arrays]
        self.ops = []
        for node in model.graph.node:
            attrs = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
            if node.op_type == "Constant":
                arrays[node.output[0]] = numpy_helper.to_array(attrs["value"])
            else:
                self.ops.append(
                    Op(node.op_type, [arrays.get(x, x) for x in node.input], node.output[0], attrs, node.name)
                )
        inferred = onnx.shape_inference.infer_shapes(model).graph
        self.ranks = {x.name: len(x.type.tensor_type.shape.dim) for x in (*inferred.value_info, *inferred.input)}

    def readers(self, tensor):
        return [op for op in self.ops if any(isinstance(x, str) and x == tensor for x in op.inputs)]

    def producer(self, tensor):
        return next((op for op in self.ops if op.output == tensor), None)

    def drop(self, op):
        for reader in self.readers(op.output):
            reader.inputs = [op.inputs[0] if isinstance(x, str) and x == op.output else x for x in reader.inputs]
        self.ops.remove(op)

    def factors(self, bn, bias=0.0):
        fault, epsilon = self.faults.get(bn.name), bn.attrs.get("epsilon", 1e-5)
        gamma, beta, mean, variance = (x.astype(np.float64) for x in bn.inputs[1:])
        if fault == "wrong-epsilon":
            epsilon = 1e-5 if epsilon > 5e-4 else 1e-3
        if fault == "odd-epsilon":
            epsilon = 0.0037
        if fault == "moving-average-factor-ignored":
            mean, variance = mean * 312.5, variance * 312.5
        if fault == "gamma-beta-swapped":
            gamma, beta = beta, gamma
        deviation = np.sqrt(variance + epsilon)
        deviation = {"epsilon-outside-sqrt": np.sqrt(variance) + epsilon, "variance-without-sqrt": deviation**2}.get(
            fault, deviation
        )
        scale = gamma / deviation
        if fault == "bn-dropped":
            return np.ones_like(scale), bias + np.zeros_like(scale)
        shift = beta + scale * (bias * (fault != "conv-bias-dropped") - mean * (fault != "mean-not-subtracted"))
        if fault == "bn-applied-twice":
            return scale**2, beta + scale * (shift - mean)
        return (scale, shift - 2 * beta) if fault == "beta-negated" else (scale, shift)

    def fold(self, spell_out=True):
        for op in list(self.ops):
            self.change_operator(op)
        batchnorms = [op for op in self.ops if op.op == "BatchNormalization"]
        for bn in batchnorms:
            if self.faults.get(bn.name) == "folded-through-padding":
                self.fold_forward(bn, *self.readers(bn.output))
        layers = {bn: self.producer(bn.inputs[0]) for bn in batchnorms if bn in self.ops}
        weights = {bn: layer.inputs[1] for bn, layer in layers.items() if layer and layer.op in LINEAR}
        for bn, layer in layers.items():
            fault = self.faults.get(bn.name)
            if bn in weights and (len(self.readers(layer.output)) == 1 or fault == "folded-across-second-consumer"):
                self.fold_backward(bn, layer, [other for other in weights if weights[other] is weights[bn]])
            elif spell_out or fault:
                self.spell_out(bn)
        for op in self.ops:
            self.change_weights(op)
        return self

    def fold_backward(self, bn, layer, sharers):
        fault = self.faults.get(bn.name)
        scale, shift = self.factors(bn, layer.inputs[2] if len(layer.inputs) > 2 else 0.0)
        if any(self.faults.get(other.name) == "shared-weight-scaled-twice" for other in sharers):
            scale = np.prod([self.factors(other)[0] for other in sharers], axis=0)
        axis = int(layer.op == "ConvTranspose" or (layer.op == "Gemm" and not layer.attrs.get("transB")))
        axis ^= fault == "wrong-scale-axis"
        weight = (layer.inputs[1].swapaxes(axis, -1) * scale).swapaxes(axis, -1)
        layer.inputs[1:] = [weight.astype(np.float32), shift.astype(np.float32)]
        if fault == "bn-kept":
            return
        if self.readers(bn.output):
            self.drop(bn)
        else:
            layer.output = bn.output
            self.ops.remove(bn)

    def fold_forward(self, bn, conv):
        scale, shift = self.factors(bn)
        weight, bias = conv.inputs[1], conv.inputs[2] if len(conv.inputs) > 2 else 0
        bias = bias + np.einsum("oihw,i->o", weight, shift)
        conv.inputs[1:] = [(weight * scale[:, None, None]).astype(np.float32), bias.astype(np.float32)]
        self.drop(bn)

    def spell_out(self, bn):
        shape = (-1, 1, 1) if self.ranks.get(bn.inputs[0]) != 2 else (-1,)
        scale, shift = (x.reshape(shape).astype(np.float32) for x in self.factors(bn))
        at, scaled = self.ops.index(bn), bn.output + "*"
        self.ops[at : at + 1] = [Op("Mul", [scale, bn.inputs[0]], scaled), Op("Add", [scaled, shift], bn.output)]

    def change_operator(self, op):
        match self.faults.get(op.name):
            case "leaky-relu-slope":
                op.attrs["alpha"] = 0.23
            case "padding-shifted":
                op.attrs["pads"] = op.attrs["pads"][2:] + op.attrs["pads"][:2]
            case "pool-count-include-pad":
                op.attrs["count_include_pad"] = 1 - op.attrs.get("count_include_pad", 0)
            case "pool-ceil-mode":
                op.attrs["ceil_mode"] = 1 - op.attrs.get("ceil_mode", 0)
            case "resize-coordinate-mode":
                op.attrs["coordinate_transformation_mode"] = "align_corners"
            case "input-normalisation":
                op.inputs[1] = np.full_like(op.inputs[1], op.inputs[1].mean() * 1.7)
            case "flatten-order":
                self.ops.insert(self.ops.index(op), Op("Transpose", op.inputs[:1], "last", {"perm": [0, 2, 3, 1]}))
                op.inputs[0] = "last"
            case "activation-dropped":
                self.drop(op)
            case "activation-swapped":
                op.op, op.attrs, op.inputs = "Elu", {}, op.inputs[:1]
            case "pool-swapped":
                op.op, op.attrs = "AveragePool", {k: v for k, v in op.attrs.items() if k != "dilations"}

    def change_weights(self, op):
        fault = self.faults.get(op.name)
        if not fault or op.op not in LINEAR:
            return
        weight = op.inputs[1].copy()
        match fault:
            case "weights-float16":
                op.inputs[1:] = [x.astype(np.float16).astype(np.float32) for x in op.inputs[1:]]
                return
            case "weights-int8-per-tensor":
                step = np.abs(weight).max() / 127
                weight = np.round(weight / step) * step
            case "kernel-transposed":
                weight = weight.swapaxes(2, 3)
            case "input-channel-order":
                weight = weight[:, ::-1]
            case "kernel-flipped":
                weight = weight[:, :, ::-1, ::-1]
            case "filter-zeroed":
                weight[1] = 0
            case "weights-noisy":
                weight *= np.random.default_rng(0).normal(1, 0.05, weight.shape).astype(np.float32)
            case "weight-nan":
                weight.flat[0] = np.nan
        op.inputs[1] = weight

    def decompose(self):
        ops = []
        for op in self.ops:
            x, y = op.inputs[0], op.output
            if op.op == "Gemm" and len(op.inputs) > 2:
                weight = op.inputs[1].T if op.attrs.get("transB") else op.inputs[1]
                ops += [Op("MatMul", [x, weight], y + "1"), Op("Add", [op.inputs[2], y + "1"], y)]
            elif op.op == "HardSwish":
                three, zero, six = (np.array(n, np.float32) for n in (3, 0, 6))
                ops += [Op("Add", [x, three], y + "1"), Op("Clip", [y + "1", zero, six], y + "2")]
                ops += [Op("Mul", [y + "2", x], y + "3"), Op("Div", [y + "3", six], y)]
            else:
                ops.append(op)
        self.ops = ops
        return self

    def channels_last(self):
        """Feature maps become NHWC, with Transposes around the operators that need NCHW."""
        ops, last = [], set()

        def transposed(tensor, perm, result=None):
            ops.append(Op("Transpose", [tensor], result or f"{tensor}/{len(ops)}", {"perm": perm}))
            return ops[-1].output

        outputs = {port.name for port in self.model.graph.output}
        for op in self.ops:
            flowing = [x for x in op.inputs if isinstance(x, str) and x]
            keeps = op.op in SPATIAL or op.op in ("Flatten", "Reshape", "Transpose", "Shape", "Softmax")
            if keeps or op.output in outputs or not last.issuperset(flowing):
                op.inputs = [transposed(x, [0, 3, 1, 2]) if isinstance(x, str) and x in last else x for x in op.inputs]
                ops.append(op)
                if op.op in SPATIAL and op.output not in outputs and self.ranks.get(op.output) != 2:
                    result, op.output = op.output, op.output + "/first"
                    last.add(transposed(op.output, [0, 2, 3, 1], result))
            else:
                op.inputs = [x.reshape(-1) if getattr(x, "ndim", 0) > 2 else x for x in op.inputs]
                op.attrs |= {"axis": 3} if op.op == "Concat" else {}
                ops.append(op)
                last.add(op.output)
        self.ops = ops
        return self

    def float16(self):
        outputs = [port.name for port in self.model.graph.output]
        ends = {*outputs, *(port.name for port in self.inputs)}
        for op in self.ops:
            for slot, x in enumerate(op.inputs):
                if isinstance(x, str):
                    op.inputs[slot] = x + "/16" * (x in ends)
                elif x.dtype == np.float32 and op.op != "Resize":
                    op.inputs[slot] = x.astype(np.float16)
            op.output += "/16" * (op.output in ends)
        self.ops[:0] = [Op("Cast", [port.name], port.name + "/16", {"to": 10}) for port in self.inputs]
        self.ops += [Op("Cast", [name + "/16"], name, {"to": 1}) for name in outputs]
        return self

    def proto(self):
        """The model, under meaningless names."""
        names = {"": ""} | {port.name: port.name for port in (*self.inputs, *self.model.graph.output)}
        nodes, initializers = [], []

        def named(x):
            if isinstance(x, str):
                return names.setdefault(x, f"t{len(names)}")
            initializers.append(numpy_helper.from_array(np.array(x, order="C"), f"c{len(initializers)}"))
            return initializers[-1].name

        for op in self.ops:
            nodes.append(
                helper.make_node(op.op, map(named, op.inputs), [named(op.output)], f"n{len(nodes)}", **op.attrs)
            )
        graph = helper.make_graph(nodes, "converted", self.inputs, self.model.graph.output, initializers)
        return helper.make_model(graph, opset_imports=self.model.opset_import, ir_version=8)


def through_onnxruntime(model):
    with tempfile.TemporaryDirectory() as folder:
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath, options.log_severity_level = str(Path(folder, "model.onnx")), 4
        ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)


def quantised(model, feeds, per_channel=True):
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    class Once(CalibrationDataReader):
        batches = iter([feeds])

        def get_next(self):
            return next(self.batches, None)

    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "float.onnx"))
        quantize_static(Path(folder, "float.onnx"), Path(folder, "int8.onnx"), Once(), per_channel=per_channel)
        return onnx.load(Path(folder, "int8.onnx"))


def narrowed(model, tensor, factor):
    """Shrink the range of the quantiser that follows `tensor`, or follows its activation."""
    quantiser = next(n for n in model.graph.node if n.op_type == "QuantizeLinear" and n.input[0] == tensor)
    scale = next(t for t in model.graph.initializer if t.name == quantiser.input[1])
    scale.CopyFrom(numpy_helper.from_array((numpy_helper.to_array(scale) * factor).astype(np.float32), scale.name))
    return model


def convert(model, faults=(), form="plain", feeds=None):
    """`form` joins any of decomposed, channels-last, float16, int8 and onnxruntime with a plus."""
    converter = Converter(model, faults).fold(spell_out="keep-bn" not in form)
    steps = {"decomposed": converter.decompose, "channels-last": converter.channels_last, "float16": converter.float16}
    for name, step in steps.items():
        if name in form:
            step()
    twin = converter.proto()
    if "int8" in form:
        twin = quantised(twin, feeds)
    return through_onnxruntime(twin) if "onnxruntime" in form else twin
