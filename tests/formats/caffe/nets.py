"""Small Caffe networks for tests, and OpenCV to judge them. Neither uses foldviz."""

import cv2
import numpy as np


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def blob(array):
    return field(7, field(1, b"".join(map(varint, array.shape)))) + field(5, array.astype("<f4").tobytes())


class Net:
    """Each method adds a layer that reads the last top, unless told otherwise, and returns its own top."""

    def __init__(self, shape=(2, 4, 7, 9), seed=0, header=None):
        self.rng = np.random.default_rng(seed)
        self.x = self.rng.standard_normal(shape).astype(np.float32)
        dims = " ".join(f"dim: {size}" for size in shape)
        self.text = f'name: "test"\ninput: "data"\ninput_shape {{ {dims} }}\n' if header is None else header
        self.top, self.channels, self.blobs, self.count = "data", {"data": shape[1]}, {}, 0

    def layer(self, kind, options="", *shapes, bottoms=None, top=None, name=None, in_place=False, channels=None):
        self.count += 1
        name, bottoms = name or f"{kind.lower()}{self.count}", bottoms or [self.top]
        tops = [bottoms[0]] if in_place else top.split() if top else [name]
        lines = [f'name: "{name}"', f'type: "{kind}"', *(f'bottom: "{x}"' for x in bottoms)]
        lines += [*(f'top: "{x}"' for x in tops), options]
        self.text += "layer {\n" + "".join(f"  {line}\n" for line in lines if line) + "}\n"
        if shapes:
            self.blobs[name] = [x if isinstance(x, np.ndarray) else self.rng.normal(0, 0.5, x) for x in shapes]
        self.channels |= dict.fromkeys(tops, channels or self.channels.get(bottoms[0]))
        self.top = tops[0]
        return self.top

    def width(self, wiring):
        return self.channels[wiring.get("bottoms", [self.top])[0]]

    def conv(self, outputs=4, size=3, pad=None, bias=False, group=1, extra="", kind="Convolution", **wiring):
        pad, inputs = size // 2 if pad is None else pad, self.width(wiring)
        options = f"num_output: {outputs} kernel_size: {size} pad: {pad} group: {group}"
        options = f"convolution_param {{ {options}{'' if bias else ' bias_term: false'} }}{extra}"
        shape = (inputs, outputs // group) if kind == "Deconvolution" else (outputs, inputs // group)
        return self.layer(kind, options, (*shape, size, size), *[(outputs,)] * bias, channels=outputs, **wiring)

    def batchnorm(self, in_place=True, options="", factor=4.0, **wiring):
        channels = self.width(wiring)
        sums = self.rng.normal(0, 1, channels) * factor, self.rng.uniform(0.5, 2, channels) * factor
        return self.layer("BatchNorm", options, *sums, np.array([factor]), in_place=in_place, **wiring)

    def scale(self, in_place=True, bias=True, **wiring):
        shapes = [(self.width(wiring),)] * (1 + bias)
        return self.layer("Scale", "scale_param { bias_term: true }" * bias, *shapes, in_place=in_place, **wiring)

    def relu(self, in_place=True, **wiring):
        return self.layer("ReLU", in_place=in_place, **wiring)

    def block(self, **options):
        self.conv(**options)
        self.batchnorm()
        self.scale()
        return self.relu()

    def caffemodel(self):
        layers = (
            field(1, name.encode()) + b"".join(field(7, blob(array)) for array in arrays)
            for name, arrays in self.blobs.items()
        )
        return b"".join(field(100, layer) for layer in layers) or field(100, field(1, b"data"))

    def write(self, folder, stem="net"):
        files = folder / f"{stem}.prototxt", folder / f"{stem}.caffemodel"
        files[0].write_bytes(self.text.encode())
        files[1].write_bytes(self.caffemodel())
        return files


def random_net(seed):
    """Layers in any order, in place or not, with branches: every direction of fold has its chance."""
    net = Net(seed=seed)
    rng, earlier = net.rng, [net.conv()]

    def flip():
        return bool(rng.integers(2))

    def joined():
        other = earlier[rng.integers(len(earlier))]
        if other == net.top:
            return net.conv(bias=True)
        if net.channels[other] == net.channels[net.top] and flip():
            return net.layer("Eltwise", "eltwise_param { coeff: 0.5 coeff: -2 }" * flip(), bottoms=[net.top, other])
        return net.layer("Concat", bottoms=[other, net.top], channels=net.channels[other] + net.channels[net.top])

    moves = [
        lambda: net.conv(size=1 + 2 * flip(), bias=flip()),
        lambda: net.conv(size=1, bottoms=[earlier[rng.integers(len(earlier))]]),
        lambda: net.batchnorm(flip()),
        lambda: [net.batchnorm(flip()), net.scale(flip(), flip())][-1],
        lambda: net.scale(flip(), flip()),
        lambda: net.relu(flip()),
        lambda: net.layer("Dropout", in_place=flip()),
        lambda: net.layer("Power", "power_param { scale: 1.5 shift: 0.25 }"),
        lambda: net.layer("Pooling", f"pooling_param {{ pool: {'MAX' if flip() else 'AVE'} kernel_size: 3 pad: 1 }}"),
        joined,
        joined,
    ]
    for _ in range(12):
        earlier.append(moves[rng.integers(len(moves))]())
    net.conv(size=1, name="last")
    return net


def run_opencv(files, x, layer=""):
    net = cv2.dnn.readNetFromCaffe(*map(str, files))
    net.enableFusion(False)
    net.setInput(x)
    return net.forward(layer)


def assert_close(actual, expected):
    assert actual.size == expected.size
    assert np.abs(actual - expected.reshape(actual.shape)).max() <= 2e-5 * np.abs(expected).max()
