"""Write the trained example as each framework would store it.

Nothing here uses foldviz, so the three sets of files are also an independent check of its readers.
"""

import struct
from pathlib import Path

import numpy as np
import onnx
from example_network import IMAGE_SHAPE, INPUT, Add, Layer
from onnx import helper, numpy_helper
from torch import Tensor, nn

OUTPUT = "logits"
MOVING_AVERAGE_FACTOR = 999.982  # Caffe's counter, s = 0.999 * s + 1, settles here in float32


def parameters(module: nn.Module) -> dict[str, Tensor]:
    return {key: tensor for key, tensor in module.state_dict().items() if tensor.is_floating_point()}


def floats(tensor: Tensor) -> bytes:
    return np.asarray(tensor.numpy(), "<f4").tobytes()


def onnx_operator(module: nn.Module) -> tuple[str, dict[str, object]]:
    match module:
        case nn.Conv2d():
            return "Conv", {"kernel_shape": module.kernel_size, "pads": module.padding * 2, "group": module.groups}
        case nn.BatchNorm1d() | nn.BatchNorm2d():
            return "BatchNormalization", {"epsilon": module.eps}
        case nn.MaxPool2d():
            return "MaxPool", {"kernel_shape": [module.kernel_size] * 2, "strides": [module.stride] * 2}
        case nn.Linear():
            return "Gemm", {"transB": 1}
    return {nn.ReLU: "Relu", Add: "Add", nn.AdaptiveAvgPool2d: "GlobalAveragePool", nn.Flatten: "Flatten"}[
        type(module)
    ], {}


def write_onnx(layers: list[Layer], path: Path) -> None:
    nodes, weights, previous = [], [], INPUT
    for name, module, skip in layers:
        own = [numpy_helper.from_array(tensor.numpy(), f"{name}.{key}") for key, tensor in parameters(module).items()]
        inputs = [previous, skip] if skip else [previous, *(tensor.name for tensor in own)]
        previous = OUTPUT if name == layers[-1].name else name
        operator, attributes = onnx_operator(module)
        nodes.append(helper.make_node(operator, inputs, [previous], name, **attributes))
        weights += own
    image = helper.make_tensor_value_info(INPUT, onnx.TensorProto.FLOAT, ["N", *IMAGE_SHAPE])
    logits = helper.make_tensor_value_info(OUTPUT, onnx.TensorProto.FLOAT, ["N", layers[-1].module.out_features])
    graph = helper.make_graph(nodes, "tiny", [image], [logits], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, path)


def caffe_layers(name: str, module: nn.Module) -> list[tuple[str, str, str, list[Tensor]]]:
    """The name, type, options and blobs of the Caffe layers that stand for one module."""
    blobs = list(parameters(module).values())
    match module:
        case nn.Conv2d():
            options = f"num_output: {module.out_channels} kernel_size: {module.kernel_size[0]}"
            options += f" pad: {module.padding[0]}" if module.padding[0] else ""
            options += f" group: {module.groups}" if module.groups > 1 else ""
            options += " bias_term: false" if module.bias is None else ""
            return [(name, "Convolution", f"convolution_param {{ {options} }}", blobs)]
        case nn.BatchNorm1d() | nn.BatchNorm2d():
            gamma, beta, mean, variance = blobs
            factor = mean.new_tensor([MOVING_AVERAGE_FACTOR])
            return [
                (
                    name,
                    "BatchNorm",
                    "batch_norm_param { use_global_stats: true }",
                    [mean * factor, variance * factor, factor],
                ),
                (name.removesuffix("bn") + "scale", "Scale", "scale_param { bias_term: true }", [gamma, beta]),
            ]
        case nn.Linear():
            return [(name, "InnerProduct", f"inner_product_param {{ num_output: {module.out_features} }}", blobs)]
        case nn.MaxPool2d():
            options = f"pool: MAX kernel_size: {module.kernel_size} stride: {module.stride}"
            return [(name, "Pooling", f"pooling_param {{ {options} }}", [])]
        case nn.AdaptiveAvgPool2d():
            return [(name, "Pooling", "pooling_param { pool: AVE global_pooling: true }", [])]
        case nn.Flatten():
            return []  # InnerProduct flattens by itself
    return [(name, {nn.ReLU: "ReLU", Add: "Eltwise"}[type(module)], "", [])]


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, payload: bytes) -> bytes:
    """A length-delimited protobuf field, the only kind that a caffemodel needs."""
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def write_caffe(layers: list[Layer], definition: Path, weights: Path) -> None:
    dims = " ".join(f"dim: {size}" for size in (1, *IMAGE_SHAPE))
    lines = ['name: "tiny"', "layer {", f'  name: "{INPUT}"', '  type: "Input"', f'  top: "{INPUT}"']
    lines += [f"  input_param {{ shape {{ {dims} }} }}", "}"]
    stored, top, top_of = field(1, b"tiny"), INPUT, {}
    for layer in layers:
        for name, kind, options, blobs in caffe_layers(layer.name, layer.module):
            bottoms = [top, top_of[layer.skip]] if layer.skip else [top]
            if kind not in ("BatchNorm", "Scale", "ReLU"):  # these three work in place
                top = OUTPUT if layer is layers[-1] else name
            entries = [f'name: "{name}"', f'type: "{kind}"', *(f'bottom: "{b}"' for b in bottoms), f'top: "{top}"']
            lines += ["layer {", *(f"  {entry}" for entry in [*entries, options] if entry), "}"]
            message = field(1, name.encode()) + field(2, kind.encode())
            for blob in blobs:
                message += field(7, field(5, floats(blob)) + field(7, field(1, b"".join(map(varint, blob.shape)))))
            stored += field(100, message)
        top_of[layer.name] = top
    definition.write_text("\n".join(lines) + "\n")
    weights.write_bytes(stored)


def write_darknet(layers: list[Layer], definition: Path, weights: Path) -> None:
    # A BatchNorm and an activation are options of the section before them, not sections.
    sections: list[tuple[str, dict[str, object], dict[str, Tensor]]] = []
    section_of = {}
    for name, module, skip in layers:
        match module:
            case nn.Conv2d():
                options = {"filters": module.out_channels, "size": module.kernel_size[0], "stride": 1, "pad": 1}
                options |= {"groups": module.groups} if module.groups > 1 else {}
                sections.append(("convolutional", options | {"activation": "linear"}, parameters(module)))
            case nn.Linear():
                options = {"output": module.out_features, "activation": "linear"}
                sections.append(("connected", options, parameters(module)))
            case nn.BatchNorm1d() | nn.BatchNorm2d():
                kind, options, arrays = sections.pop()
                # The section's one bias is now the BatchNorm's shift, so the layer's own moves into the mean.
                mean = module.running_mean - arrays.get("bias", 0)
                arrays |= {"bias": module.bias, "gamma": module.weight, "mean": mean, "variance": module.running_var}
                sections.append((kind, {"batch_normalize": 1} | options, arrays))
            case nn.ReLU():
                sections[-1][1]["activation"] = "relu"
            case nn.MaxPool2d():
                sections.append(("maxpool", {"size": module.kernel_size, "stride": module.stride}, {}))
            case nn.AdaptiveAvgPool2d():
                sections.append(("avgpool", {}, {}))
            case Add():
                sections.append(("shortcut", {"from": section_of[skip] - len(sections), "activation": "linear"}, {}))
        section_of[name] = len(sections) - 1

    channels, height, width = IMAGE_SHAPE
    blocks = [f"[net]\nbatch=1\nwidth={width}\nheight={height}\nchannels={channels}\n"]
    stored = struct.pack("<iiiq", 0, 2, 5, 0)
    for kind, options, arrays in sections:
        blocks.append(f"[{kind}]\n" + "".join(f"{key}={value}\n" for key, value in options.items()))
        statistics = ["gamma", "mean", "variance"]
        order = ["bias", "weight", *statistics] if kind == "connected" else ["bias", *statistics, "weight"]
        stored += b"".join(floats(arrays[key]) for key in order if key in arrays)
    definition.write_text("\n".join(blocks))
    weights.write_bytes(stored)
