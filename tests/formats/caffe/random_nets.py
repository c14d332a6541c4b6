"""Seeded networks of BVLC Caffe's layers, with random options and wiring. They are made without foldviz."""

import math

import numpy as np

from tests.formats.caffe.nets import Net


class RandomNet(Net):
    """Each method adds a layer that fits `self.top`, or nothing."""

    def __init__(self, seed):
        super().__init__((2, 4, 6, 7), seed)
        self.shapes, self.read = {"data": self.x.shape}, set()

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def add(self, kind, options="", *blobs, shape=None, tops=1, others=(), may_overwrite=False):
        bottom, block = self.top, {"InnerProduct": "inner_product", "Deconvolution": "convolution"}.get(kind, kind)
        # Caffe refuses a layer that overwrites what another has read, so few do.
        in_place = may_overwrite and self.rng.random() < (0.03 if bottom in self.read else 0.6)
        names = [bottom] if in_place else [f"top{self.count}_{i}" for i in range(tops)]
        options = options and f"{block.lower()}_param {{ {options} }}"
        self.layer(kind, options, *blobs, bottoms=[bottom, *others], top=" ".join(names))
        self.read = (self.read | {bottom, *others}) - set(names)
        self.shapes |= dict.fromkeys(names, self.shapes[bottom] if shape is None else tuple(shape))

    @property
    def shape(self):
        return self.shapes[self.top]

    def twin(self):
        return self.pick(*(name for name, shape in self.shapes.items() if shape == self.shape))

    def linear(self):
        n, channels, *sizes = self.shape
        outputs, bias = self.pick(2, 4), self.pick(0, 1)
        options, biases = f"num_output: {outputs} bias_term: {bias}", [(outputs,)] * bias
        if len(sizes) != 2 or self.rng.random() < 0.15:
            axis, transpose = self.pick(1, 1, len(self.shape) - 1), self.pick(0, 1)
            weight = self.weight(outputs, math.prod(self.shape[axis:]))
            options += f" axis: {axis} transpose: {transpose}"
            shape = (*self.shape[:axis], outputs)
            return self.add("InnerProduct", options, weight.T if transpose else weight, *biases, shape=shape)
        k, stride, dilation = self.pick(1, 1, 2, 3), self.pick(1, 1, 1, 2), self.pick(1, 1, 2)
        group, reach = self.pick(1, 2 - channels % 2), (k - 1) * dilation + 1
        pad = reach // 2 if min(sizes) < reach else self.pick(0, reach // 2)
        options += f" kernel_size: {k} stride: {stride} dilation: {dilation} pad: {pad} group: {group}"
        if 1 < min(sizes) <= max(sizes) < 8 and self.rng.random() < 0.2:
            shape = (n, outputs, *((size - 1) * stride + reach - 2 * pad for size in sizes))
            weight = self.weight(channels, outputs // group, k, k)
            return self.add("Deconvolution", options, weight, *biases, shape=shape)
        shape = (n, outputs, *((size + 2 * pad - reach) // stride + 1 for size in sizes))
        return self.add("Convolution", options, self.weight(outputs, channels // group, k, k), *biases, shape=shape)

    def weight(self, *shape):
        return self.rng.normal(0, math.prod(shape[1:]) ** -0.5, shape)

    def norm(self):
        sums = self.rng.normal(0, 3, self.shape[1]), self.rng.uniform(2, 6, self.shape[1]), np.array([3.0])
        self.add("BatchNorm", "", *sums, may_overwrite=True)

    def gain(self):
        axis, count = self.pick((1, 1), (1, 1), (1, 1), (1, 0), (len(self.shape) - 1, 1), (1, -1))
        spanned = self.shape[axis:] if count < 0 else self.shape[axis : axis + count]
        options, bias = f"axis: {axis} num_axes: {count}", self.pick(0, 1)
        factors = np.array(self.rng.uniform(0.5, 1.5, spanned) * self.pick(1, 1, self.rng.choice([-1, 1], spanned)))
        shifts = np.array(self.rng.normal(0, 0.5, spanned))
        if self.rng.random() < 0.2:
            return self.add("Bias", options, shifts, may_overwrite=True)
        return self.add("Scale", f"{options} bias_term: {bias}", factors, *[shifts] * bias, may_overwrite=True)

    def pointwise(self):
        layer = self.pick(
            *([kind] for kind in ("ReLU", "Dropout", "TanH", "Sigmoid", "ELU", "BNLL", "Softmax")),
            ["ReLU", "negative_slope: 0.2"],
            ["Power", "scale: -1.5 shift: 0.25"],
            ["PReLU", "", self.shape[1:2]],
        )
        self.add(*layer, may_overwrite=True)

    def pool(self):
        if len(self.shape) == 4 and min(self.shape[2:]) > 2:
            k, pad, stride = self.pick(2, 3), self.pick(0, 1), self.pick(1, 2)
            counts = [math.ceil((size + 2 * pad - k) / stride) + 1 for size in self.shape[2:]]
            sizes = [n - ((n - 1) * stride >= size + pad) for n, size in zip(counts, self.shape[2:], strict=True)]
            options = f"pool: {self.pick('MAX', 'AVE')} kernel_size: {k} pad: {pad} stride: {stride}"
            self.add("Pooling", options, shape=(*self.shape[:2], *sizes))

    def alias(self):
        """A layer whose tops share its bottom's memory."""
        kind, (n, *rest) = self.pick("Flatten", "Reshape", "Split", "Concat", "Slice"), self.shape
        if kind == "Reshape":
            shape = self.pick((n, rest[0], math.prod(rest[1:]), 1), (n, 1, rest[0], math.prod(rest[1:])))
            self.add(kind, f"shape {{ dim: 0 dim: {shape[1]} dim: -1 dim: {shape[3]} }}", shape=shape)
        else:
            self.add(kind, shape=(n, math.prod(rest)) if kind == "Flatten" else None, tops=1 + (kind == "Split"))

    def join(self):
        (n, channels, *rest), others = self.shape, [self.twin()]
        options = self.pick("", "coeff: 0.5 coeff: -2", "operation: MAX", "operation: PROD", None)
        if options is None:
            self.add("Concat", others=others, shape=(n, 2 * channels, *rest))
        else:
            self.add("Eltwise", options, others=others, may_overwrite="PROD" in options and others != [self.top])

    def halve(self):
        n, channels, *rest = self.shape
        if channels % 2 == 0:
            self.add("Slice", shape=(n, channels // 2, *rest), tops=2)


def random_wiring(seed):
    """Branches, several outputs, and layers that work in place on memory that other blobs share."""
    net = RandomNet(seed)
    moves = [net.linear, net.norm, net.gain, net.pointwise, net.alias] * 2 + [net.pool, net.join, net.halve]
    for move in [net.pick(net.norm, net.linear), *(net.pick(*moves) for _ in range(14))]:
        if net.rng.random() < 0.25:
            net.top = net.pick(*net.shapes)
        move()
    return net
