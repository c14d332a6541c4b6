"""Record small nets with real Caffe2. Run `python -m tests.formats.caffe2.record` under torch 1.8."""

import zipfile
from itertools import product
from pathlib import Path

import numpy as np
from caffe2.python import brew, core, model_helper, workspace

from tests.formats.paddle import recording


def pools(model, order):
    rounded = [
        {"kernel": kernel, "stride": stride, "pad": pad, "legacy_pad": legacy}
        for (kernel, stride, pad), legacy in product([(3, 2, 1), (2, 2, 0), (2, 2, 1), (4, 3, 2)], (0, 3))
    ]
    others = [
        *({"kernel": kernel, "stride": 2, "legacy_pad": legacy} for kernel, legacy in product((1, 2, 3), (1, 2))),
        {"kernels": [2, 3], "strides": [1, 2], "pads": [0, 1, 1, 2]},
        {"kernel_h": 2, "kernel_w": 3, "stride_h": 2, "stride_w": 1, "pad_t": 1, "pad_l": 0, "pad_b": 0, "pad_r": 1},
        {"kernel": 3, "pad_b": 1, "stride_h": 2},
        {"kernel": 3, "pad": 1, "count_include_pad": 1},
        {"global_pooling": 1},
    ]
    kinds = model.net.MaxPool, model.net.AveragePool
    return [pool("x", order=order, **args) for pool, args in product(kinds, rounded + others)]


def layers(model, order):
    net, axis = model.net, order.index("C")
    y = brew.spatial_bn(model, brew.conv(model, "x", "conv", 4, 6, 3, stride=2), "bn", 6, is_test=True)
    vector = model.param_init_net.UniformFill([], "vector", shape=[6])
    return [
        brew.conv(model, "x", "dilated", 4, 2, 3, dilation=2, group=2),
        brew.conv(model, "x", "same", 4, 2, 2, stride=2, legacy_pad=2),
        brew.conv_transpose(model, y, "up", 6, 2, 3, stride=2, pad=1, adj=1),
        *(brew.lrn(model, y, "lrn", size=3, alpha=0.5, beta=0.75, bias=2.0), brew.instance_norm(model, y, "in", 6)),
        *(brew.fc(model, y, "fc", 120, 2), brew.fc(model, y, "rows", 20 if order == "NCHW" else 30, 2, axis=2)),
        *(net.PRelu([y, vector], order=order), net.Softmax(y), net.Softmax(y, axis=3)),
        *(net.Mul([y, vector], broadcast=1, axis=axis), net.Sub([y, vector], broadcast=1, axis_str="C", order=order)),
        *(net.ChannelShuffle(y, group=2, order=order), brew.concat(model, [y, y], "both")),
        *(net.Concat([y, y], 2, axis=1, add_axis=1)[0], net.Split(y, 2, split=[2, 4], axis=axis)[1]),
        *(net.Flatten(y), net.FlattenToVec(y), net.Reshape(y, 2, shape=[0, -1, 3])[0], net.Transpose(y)),
        *(net.NHWC2NCHW(y), net.NCHW2NHWC(y), net.Squeeze(net.ExpandDims(y, dims=[1, 3]), dims=[1])),
        net.ResizeNearest(y, width_scale=2.0, height_scale=1.5, order=order),
        *(net.PadImage(y, pads=[1, 0, 2, 1], mode="reflect", order=order), net.PadImage(y, pad=1, value=2.0)),
        *(net.Swish(y), net.Elu(y), net.LeakyRelu(y), net.HardSigmoid(y), net.Clip(y, min=0.0, max=0.5)),
        *(net.Scale(y, scale=2.0), net.Mean([y, net.Negative(net.Abs(y))]), net.Cast(y, to=2)),
    ]


def trained(model):
    """An init net with given values, which the workspace then holds too."""
    workspace.RunNetOnce(model.param_init_net)
    init, generator = core.Net("init"), np.random.default_rng(0)
    for name in (name for op in model.param_init_net.Proto().op for name in op.output):
        shape = workspace.FetchBlob(name).shape
        values = generator.uniform(0.5, 1.5, shape) if len(shape) == 1 else generator.normal(0, 0.3, shape)
        init.GivenTensorFill([], name, shape=shape, values=values.astype(np.float32))
    workspace.RunNetOnce(init)
    return init


if __name__ == "__main__":
    with zipfile.ZipFile(Path(__file__).with_name("caffe2.zip"), "w") as archive:
        for function, (order, shape) in product((pools, layers), [("NCHW", (2, 4, 9, 11)), ("NHWC", (2, 9, 11, 4))]):
            workspace.ResetWorkspace()
            model = model_helper.ModelHelper("net", arg_scope={"order": order})
            outputs = list(map(str, function(model, order)))
            model.net.Proto().external_output.extend(outputs)
            nets = {"predict_net.pb": model.net, "init_net.pb": trained(model)}
            workspace.FeedBlob("x", recording.example(shape))
            workspace.RunNetOnce(model.net)
            files = {name: net.Proto().SerializeToString() for name, net in nets.items() if net.Proto().op}
            recording.add(archive, f"{function.__name__}_{order}", files, shape, workspace.FetchBlobs(outputs))
