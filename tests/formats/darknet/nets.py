"""Small Darknet networks for tests, and OpenCV to judge them. Neither uses foldviz."""

import struct

import cv2
import numpy as np


class Net:
    """Each method adds a section and returns its index."""

    def __init__(self, shape=(4, 6, 8), seed=0):
        self.rng = np.random.default_rng(seed)
        self.x = self.rng.standard_normal((1, *shape)).astype(np.float32)
        self.text = "[net]\nbatch=1\nchannels={}\nheight={}\nwidth={}\n".format(*shape)
        self.header, self.values, self.depth, self.depths = struct.pack("<3iq", 0, 2, 5, 640), [], shape[0], []

    def section(self, kind, *values, depth=None, **options):
        self.text += f"\n[{kind}]\n" + "".join(f"{key}={value}\n" for key, value in options.items())
        self.values += values
        self.depth = depth or self.depth
        self.depths.append(self.depth)
        return len(self.depths) - 1

    def random(self, *shape):
        return self.rng.normal(0, 0.5, shape)

    def statistics(self, channels):
        return self.random(channels), self.random(channels), self.rng.uniform(1, 2, channels)

    def conv(self, filters=4, size=3, bn=True, activation="leaky", **options):
        weights = self.random(filters, self.depth // options.get("groups", 1), size, size)
        values = self.random(filters), *(self.statistics(filters) if bn else ()), weights
        options = {**({"batch_normalize": 1} if bn else {}), "filters": filters, "size": size, "pad": 1, **options}
        return self.section("convolutional", *values, depth=filters, **options, activation=activation)

    def batchnorm(self):
        return self.section("batchnorm", self.random(self.depth), *self.statistics(self.depth))

    def route(self, *layers, **options):
        depth = sum(self.depths[layer] for layer in layers) // options.get("groups", 1)
        return self.section("route", depth=depth, layers=", ".join(map(str, layers)), **options)

    def shortcut(self, source, *values, **options):
        return self.section("shortcut", *values, **{"from": source, "activation": "linear", **options})

    def weights(self):
        return self.header + b"".join(array.astype("<f4").tobytes() for array in self.values)

    def write(self, folder, stem="net"):
        files = folder / f"{stem}.cfg", folder / f"{stem}.weights"
        files[0].write_bytes(self.text.encode())
        files[1].write_bytes(self.weights())
        return files


def random_net(seed):
    net = Net(seed=seed)
    rng = net.rng

    def flip():
        return bool(rng.integers(2))

    def earlier():
        return int(rng.integers(len(net.depths))) - len(net.depths) * flip()

    moves = [
        lambda: net.conv(size=1 + 2 * flip(), bn=flip(), activation="linear"),
        lambda: net.conv(size=1, bn=flip(), activation=rng.choice(["leaky", "mish", "loggy"])),
        net.batchnorm,
        net.batchnorm,
        lambda: net.route(earlier(), -1),
        lambda: net.route(earlier()),
        lambda: net.shortcut(earlier()),
        lambda: net.section("maxpool", size=3, stride=1),
        lambda: net.section("dropout"),
    ]
    if flip():
        net.batchnorm()
    net.conv(size=1, activation="linear")
    for _ in range(12):
        moves[rng.integers(len(moves))]()
    net.conv(size=1, activation="linear")
    return net


def run_opencv(files, x):
    net = cv2.dnn.readNetFromDarknet(*map(str, files))
    net.setInput(x)
    return net.forward()


def assert_close(actual, expected):
    assert actual.size == expected.size
    assert np.abs(actual - expected.reshape(actual.shape)).max() <= 2e-5 * np.abs(expected).max()
