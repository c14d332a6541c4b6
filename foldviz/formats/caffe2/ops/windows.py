"""Convolutions, pools and padding."""

from typing import Any

from foldviz.formats import layers
from foldviz.formats.caffe2.ops.call import Call, lowers
from foldviz.formats.dataflow import Flow, Value
from foldviz.formats.lowering import Unsupported, caffe_pool

CONVOLUTIONS = "Conv Conv1D Conv2D Conv3D"
POOLS = " ".join(f"{kind}Pool{axes}" for kind in ("Max", "Average") for axes in ("", "1D", "2D", "3D"))
_VALID, _SAME, _CAFFE = 1, 2, 3  # the values of legacy_pad
_PADS = "pad pads pad_t pad_l pad_b pad_r pad_h pad_w"  # Caffe2 ignores the last two
_WINDOW = " ".join(f"{name} {name}s {name}_h {name}_w" for name in ("kernel", "stride", "dilation"))
_WINDOW += f" {_PADS} legacy_pad group float16_compute"


def _sizes(op: Call, name: str, default: int, count: int = 2, sides: str = "hw") -> list[int]:
    """A size in any of its three spellings. As in Caffe2, that by sides counts only when all sides are given."""
    args, by_side = op.op.args, [f"{name}_{side}" for side in sides]
    if args.get(f"{name}s"):
        return list(args[f"{name}s"])
    if name not in args and all(key in args for key in by_side):
        return [args[key] for key in by_side]
    return [args.get(name, default)] * count


def _window(flow: Flow, op: Call, kernel: list[int]) -> dict[str, Any]:
    strides, legacy = _sizes(op, "stride", 1, len(kernel)), op.arg("legacy_pad", 0)
    sizes = layers.spatial(flow, op.x, op.last, len(kernel))
    padding: dict[str, Any] = {"pads": _sizes(op, "pad", 0, 2 * len(kernel), "tlbr")}
    if legacy == _VALID or (legacy == _SAME and op.op.kind == "ConvTranspose"):
        padding = {"pads": [0, 0] * len(kernel)}
    elif legacy == _SAME:
        if any(stride > length + 1 for stride, length in zip(strides, kernel, strict=True)):
            raise Unsupported("its stride is so far above its kernel that SAME padding would crop")
        padding = layers.same_padding(sizes, kernel, strides)
    elif legacy and (legacy != _CAFFE or "Pool" not in op.op.kind or op.arg("count_include_pad", 0)):
        raise Unsupported(f"foldviz does not implement legacy_pad {legacy} for it")
    return {"kernel_shape": kernel, "strides": strides, **padding}


@lowers(CONVOLUTIONS, f"{_WINDOW} no_bias activation")
@lowers("ConvTranspose", f"{_WINDOW} no_bias adj adjs adj_h adj_w")
def convolution(flow: Flow, op: Call) -> Value:
    """In NHWC, the weight's second axis comes last too."""
    x, kernel, activation = op.x, _sizes(op, "kernel", 0), op.arg("activation", "identity")
    if activation != "identity" and (activation, op.op.engine) != ("Relu", "NNPACK"):
        raise Unsupported(f"it has the activation {activation}, and only NNPACK's Relu is sure to be applied")
    count, groups = layers.channels(flow, x, op.last), 1 if op.stand_in else op.arg("group", 1)
    transposed = op.op.kind == "ConvTranspose"
    first, second = (count, None) if transposed else (None, count and count // groups)
    wanted = [first, *kernel, second] if op.last else [first, second, *kernel]
    layers.require_shape(flow, weight := op.weight(1, wanted), wanted)
    operands = [flow.tensor(weight, op.last)]
    shape = flow.shape(operands[0]) or (None, None)
    outputs = shape[1] * groups if transposed and isinstance(shape[1], int) else shape[0]
    if len(op.operands) > 2:
        layers.require_shape(flow, bias := op.weight(2, [1]), [outputs if isinstance(outputs, int) else None])
        operands.append(flow.tensor(bias))
    attrs = {"group": groups, **_window(flow, op, kernel)}
    if transposed:
        attrs["output_padding"] = _sizes(op, "adj", 0, len(kernel))
    else:
        attrs["dilations"] = _sizes(op, "dilation", 1, len(kernel))
    if flow.sizes(x) is None:  # after an opaque box
        flow.assume(x.name, [None] * (len(kernel) + 2), flow.dtype(weight))
    result = layers.windowed(flow, "ConvTranspose" if transposed else "Conv", x, op.last, *operands, **attrs)
    return flow.elementwise("Relu", result) if activation == "Relu" else result


@lowers(POOLS, f"{_WINDOW} global_pooling count_include_pad")
def pool(flow: Flow, op: Call) -> Value:
    x, kind = op.x, op.op.kind.rstrip("123D")
    if op.arg("global_pooling", 0):
        return flow.apply(f"Global{kind}", x, moved=op.last)
    if set(_sizes(op, "dilation", 1)) != {1}:
        raise Unsupported("a pool cannot be dilated")
    window = _window(flow, op, kernel := _sizes(op, "kernel", 0))
    if op.arg("legacy_pad", 0) == _CAFFE:
        pads, strides = window["pads"][: len(kernel)], window["strides"]
        if any(pads) and any(s > k and not p for p, s, k in zip(pads, strides, kernel, strict=True)):
            raise Unsupported("its last window can lie wholly outside its input")
        if kind == "MaxPool" or not any(pads):
            return Value(caffe_pool(flow, flow.tensor(x, op.last), kind, kernel, strides, pads), moved=op.last)
        # Unlike Caffe's, this average leaves the padding out, so more of it at the end can do the rounding up.
        window["pads"] = pads + [min(p + s, k) - 1 for p, s, k in zip(pads, strides, kernel, strict=True)]
    include = 1 if kind == "AveragePool" and op.arg("count_include_pad", 0) else None
    return layers.windowed(flow, kind, x, op.last, count_include_pad=include, **window)


@lowers("PadImage", f"{_PADS} mode value kernel")
def pad_image(flow: Flow, op: Call) -> Value:
    pads = _sizes(op, "pad", 0, 4, "tlbr")
    return layers.pad(flow, op.x, pads, op.last, op.arg("mode", "constant").lower(), op.arg("value", 0))
