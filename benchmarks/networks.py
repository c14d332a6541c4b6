"""The networks that the benchmark builds itself."""

import numpy as np

import foldviz as fv
from foldviz.examples.imagenet import _TimmBuilder
from foldviz.graph import Builder


class _Random(Builder):
    """Layers with seeded random weights."""

    def __init__(self, name):
        super().__init__(name)
        self.generator = np.random.default_rng(0)

    def conv(self, x, inputs, outputs, size=1, spread=None):
        weight = self.generator.normal(0, spread or (inputs * size**2) ** -0.5, (outputs, inputs, size, size))
        return self.add("Conv", x, weight.astype("f"), kernel_shape=[size] * 2, pads=[size // 2] * 4)

    def batchnorm(self, x, channels):
        gamma, variance = self.generator.uniform(0.5, 1.5, (2, channels)).astype("f")
        beta, mean = self.generator.normal(0, 0.01, (2, channels)).astype("f")
        return self.add("BatchNormalization", x, gamma, beta, mean, variance)

    def network(self, output):
        return fv.load(self.build([output]))


def chain(nodes):
    """Residual blocks of Conv, BatchNorm, Add and Relu. Only foldviz also merges each Add into its Conv."""
    net = _Random("chain")
    x = net.input("x", (1, 8, 8, 8))
    for _ in range(nodes // 4):
        x = net.add("Relu", net.add("Add", x, net.batchnorm(net.conv(x, 8, 8, 3, spread=0.002), 8)))
    return net.network(x)


def blocks(nodes):
    """Residual blocks of two Convs with a Relu between them, so that all tools take the same folds."""
    net = _Random("blocks")
    x = net.input("x", (1, 8, 8, 8))
    for _ in range(nodes // 7):
        y = net.add("Relu", net.batchnorm(net.conv(x, 8, 8, 3), 8))
        x = net.add("Relu", net.add("Add", x, net.batchnorm(net.conv(y, 8, 8, 3, spread=0.002), 8)))
    return net.network(x)


def concat(width):
    """One step folds its BatchNorm back into every branch."""
    net = _Random("concat")
    x = net.input("x", (1, 4, 8, 8))
    joined = net.add("Concat", *(net.conv(x, 4, 4) for _ in range(width)), axis=1)
    return net.network(net.batchnorm(joined, 4 * width))


def branches(width):
    """Each branch ends in a BatchNorm, which a step of its own folds forward through the Concat."""
    net = _Random("branches")
    x = net.input("x", (1, 4, 8, 8))
    ends = [net.batchnorm(net.add("Relu", net.conv(x, 4, 4)), 4) for _ in range(width)]
    return net.network(net.conv(net.add("Concat", *ends, axis=1), 4 * width, 4))


def unet(widths=(8, 16, 32, 64)):
    net = _Random("unet")

    def level(x, inputs, depth):
        width = widths[depth]
        x = layer(layer(x, inputs, width), width, width)
        if depth + 1 == len(widths):
            return x
        lower = level(net.add("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), width, depth + 1)
        joined = net.add("Concat", x, net.add("Resize", lower, "", np.array([1, 1, 2, 2], "f")), axis=1)
        return layer(layer(joined, width + widths[depth + 1], width), width, width)

    def layer(x, inputs, outputs):
        return net.add("Relu", net.batchnorm(net.conv(x, inputs, outputs, 3), outputs))

    return net.network(net.conv(level(net.input("image", (1, 3, 1024, 1024)), 3, 0), widths[0], 4))


def efficientnet_b0():
    """With timm's trained weights."""
    net = _TimmBuilder("efficientnet_b0", "ra_in1k")

    def gated(name, x, gate):
        return net.add("Mul", f"{name}.mul", x, net.add("Sigmoid", f"{name}.sigmoid", gate))

    def activated(x, conv, bn, stride=1):
        return gated(bn, y := net.conv_bn(x, conv, bn, stride), y)

    def excited(x, name):
        y = net.add("GlobalAveragePool", f"{name}.pool", x)
        y = net.add("Conv", f"{name}.reduce", y, *net.weights(f"{name}.conv_reduce", "weight", "bias"))
        y = gated(f"{name}.act", y, y)
        y = net.add("Conv", f"{name}.expand", y, *net.weights(f"{name}.conv_expand", "weight", "bias"))
        return gated(name, x, y)

    x = activated(activated(net.image, "conv_stem", "bn1", 2), "blocks.0.0.conv_dw", "blocks.0.0.bn1")
    x = net.conv_bn(excited(x, "blocks.0.0.se"), "blocks.0.0.conv_pw", "blocks.0.0.bn2")
    for stage, (depth, stride) in enumerate(((2, 2), (2, 2), (3, 2), (3, 1), (4, 2), (1, 1)), 1):
        for index in range(depth):
            block = f"blocks.{stage}.{index}"
            y = activated(x, f"{block}.conv_pw", f"{block}.bn1")
            y = activated(y, f"{block}.conv_dw", f"{block}.bn2", 1 if index else stride)
            y = net.conv_bn(excited(y, f"{block}.se"), f"{block}.conv_pwl", f"{block}.bn3")
            x = net.add("Add", f"{block}.add", y, x) if index else y
    return net.classifier(activated(x, "conv_head", "bn2"), "classifier")
