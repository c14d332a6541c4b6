"""Seeded networks of the original Darknet's sections, with random options. They are made without foldviz."""

import math

from tests.formats.darknet.nets import Net

ACTIVATIONS = ("logistic", "loggy", "tanh", "relu", "leaky", "relie", "ramp", "elu", "selu", "hardtan", "lhtan", "plse")


class RandomNet(Net):
    """Each method adds a section that fits the one before, or nothing."""

    def __init__(self, seed):
        super().__init__((4, 8, 12), seed)
        self.size, self.sizes = (8, 12), []

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def section(self, *arguments, **options):
        self.sizes.append(self.size)
        return super().section(*arguments, **options)

    def random(self, *shape):
        return self.rng.normal(0, math.prod(shape[1:]) ** -0.5, shape)

    def statistics(self, channels):
        """The variances are large, so that it does not show that the original's epsilon is another."""
        return 100 * self.random(channels), self.random(channels), self.rng.uniform(1e4, 2e4, channels)

    def activation(self):
        return self.pick("linear", self.pick(*ACTIVATIONS))

    def earlier(self, fits):
        """The index of a section whose size fits, counted from either end."""
        index = self.pick(*(index for index, size in enumerate(self.sizes) if fits(*size)))
        return self.pick(index, index - len(self.sizes))

    def convolve(self):
        size = self.pick(1, 1, 2, 3)
        stride = self.pick(1, 1, 2) if size > 1 else 1  # the original ignores the stride of a 1×1 kernel
        pad = self.pick(0, 1) if min(self.size) >= size else 1
        self.size = tuple((n + 2 * pad * (size // 2) - size) // stride + 1 for n in self.size)
        options = {"stride": stride, "pad": pad, "groups": self.pick(1, 2 - self.depth % 2)}
        self.conv(self.pick(2, 4, 8), size, self.pick(True, False), self.activation(), **options)

    def connect(self):
        inputs, normalises, self.size = self.depth * math.prod(self.size), self.pick(0, 1), (1, 1)
        values = self.random(4), self.random(4, inputs), *(self.statistics(4) if normalises else ())
        self.section("connected", *values, depth=4, output=4, batch_normalize=normalises, activation=self.activation())

    def pool(self):
        size, stride = self.pick(2, 3), self.pick(1, 2)
        padding = self.pick(size - 1, self.pick(0, 1) if min(self.size) >= size else size - 1)
        self.size = tuple((n + padding - size) // stride + 1 for n in self.size)
        self.section("maxpool", size=size, stride=stride, padding=padding)

    def resize(self):
        (height, width), depth = self.size, self.depth
        half, double = (height // 2, width // 2), (2 * height, 2 * width)
        even, small = height % 2 == width % 2 == 0, height < 10
        cropped = max(height - 1, 1), max(width - 3, 1)
        choices = [
            (small, "upsample", double, depth, {"scale": self.pick(1, -0.5)}),
            (even, "upsample", half, depth, {"stride": -2}),
            (even and depth % 4 == 0, "reorg", half, 4 * depth, {"stride": 2}),
            (small and depth % 4 == 0, "reorg", double, depth // 4, {"stride": 2, "reverse": 1}),
            (True, "reorg", self.size, depth, {"flatten": 1, "reverse": self.pick(0, 1)}),
            (True, "crop", cropped, depth, {"crop_height": cropped[0], "crop_width": cropped[1]}),
        ]
        _, kind, self.size, depth, options = self.pick(*(choice for choice in choices if choice[0]))
        self.section(kind, depth=depth, **options)

    def join(self):
        first = self.earlier(lambda *size: True)
        self.size = self.sizes[first]
        self.route(first, *[self.earlier(lambda *size: size == self.size)] * self.pick(0, 1))

    def add(self):
        height, width = self.size
        source = self.earlier(lambda h, w: (h // height, height // h) == (w // width, width // w))
        self.shortcut(source, activation=self.activation())

    def pointwise(self):
        if self.pick(0, 1):
            return self.section("dropout")
        return self.section("activation", activation=self.activation())

    def end(self):
        if self.pick(0, 1):
            self.size, self.depth = (1, 1), self.depth * math.prod(self.size) + 3
            self.section("reorg", extra=3)
        else:
            self.size = 1, 1
            self.section("avgpool")
        self.connect()
        if self.pick(0, 1):
            self.section("softmax", groups=self.pick(1, 2), temperature=self.pick(1, 3))


def random_sections(seed):
    net = RandomNet(seed)
    moves = [net.convolve, net.batchnorm, net.add] * 2 + [net.pool, net.resize, net.join, net.pointwise]
    for move in [net.pick(net.batchnorm, net.convolve), *(net.pick(*moves) for _ in range(12))]:
        move()
    net.pick(net.convolve, net.convolve, net.connect, net.end)()
    return net
