"""One small network that offers a place for every mistake. Its BatchNorms hold the statistics of its own data."""

from functools import cache

import numpy as np

from tests.networks import Model, run_ort

# Where each mistake is made: the node that the converter is told of, and those that a finding may start with.
PLACES = {
    "wrong-epsilon": ("bn3", "conv3"),
    "epsilon-outside-sqrt": ("bn3", "conv3"),
    "moving-average-factor-ignored": ("bn2", "conv2"),
    "conv-bias-dropped": ("bn3", "conv3"),
    "mean-not-subtracted": ("bn9", "gemm1"),
    "gamma-beta-swapped": ("bn2", "conv2"),
    "variance-without-sqrt": ("bn4", "bn4"),
    "bn-dropped": ("bn5", "conv4"),
    "bn-applied-twice": ("bn3", "conv3"),
    "wrong-scale-axis": ("bn3", "conv3"),
    "folded-through-padding": ("bn4", "bn4"),
    "shared-weight-scaled-twice": ("bn7", "conv6"),
    "folded-across-second-consumer": ("bn6", "conv5"),
    "weights-float16": ("conv3", "conv3"),
    "weights-int8-per-tensor": ("conv3", "conv3"),
    "input-channel-order": ("conv1", "conv1"),
    "leaky-relu-slope": ("leakyrelu1", "conv2"),
    "padding-shifted": ("conv2", "conv2"),
    "kernel-transposed": ("conv3", "conv3"),
    "pool-count-include-pad": ("averagepool1", "averagepool1"),
    "input-normalisation": ("div1", "sub1"),
    "resize-coordinate-mode": ("resize1", "resize1"),
    "flatten-order": ("flatten1", "flatten1"),
    "pool-ceil-mode": ("maxpool1", "maxpool1"),
}


@cache
def everything(seed=0):
    """The model, and its inputs."""
    m = Model(seed)
    same = {"pads": [1] * 4}

    def bn(x, channels):
        values = run_ort(m.proto(x), m.feeds)[0].swapaxes(0, 1).reshape(channels, -1)
        return m.op(
            "BatchNormalization", x, m.positive(channels), m.random(channels) / 2, values.mean(1), values.var(1)
        )

    def conv(x, inputs, outputs, kernel=3, **attrs):
        weight = m.random(outputs, inputs // attrs.get("group", 1), kernel, kernel) / (kernel * inputs**0.5)
        weight[1] /= 30  # a channel of small variance, on which epsilon tells
        return m.op("Conv", x, weight, m.random(outputs) / 8, **attrs)

    x = m.input(8, 3, 22, 22, dynamic=True)
    x = m.op("Div", m.op("Sub", x, m.random(3, 1, 1) / 4), m.positive(3, 1, 1))
    x = m.op("Relu", bn(conv(x, 3, 6), 6))
    x = m.op("LeakyRelu", bn(conv(x, 6, 6, group=6, strides=[2, 2], pads=[0, 0, 1, 1]), 6), alpha=0.1)
    x = m.op("HardSwish", bn(conv(x, 6, 6, **same), 6))
    x = m.op("Add", bn(conv(bn(x, 6), 6, 6, **same), 6), x)
    raw = conv(x, 6, 8, 1)
    x = m.op("Add", m.op("Relu", bn(raw, 8)), raw)
    shared = m.constant(m.random(8, 8, 3, 3) / 8)
    fine = m.op("Relu", bn(m.op("Conv", x, shared, **same), 8))
    x = m.op("AveragePool", x, kernel_shape=[3, 3], strides=[2, 2], **same)
    x = m.op("Relu", bn(m.op("Conv", x, shared, **same), 8))
    x = m.op("Resize", x, "", np.array([1, 1, 2, 2], np.float32), mode="linear")
    x = m.op("Concat", x, fine, axis=1)
    pooled = m.op("GlobalAveragePool", m.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1))
    x = m.op("Flatten", m.op("AveragePool", x, kernel_shape=[5, 5], strides=[5, 5]))
    x = m.op("Relu", bn(m.op("Gemm", x, m.random(12, 64) / 8, m.random(12) / 8, transB=1), 12))
    return m.proto(m.op("Gemm", x, m.random(12, 5) / 3, m.random(5) / 8), pooled), m.feeds
