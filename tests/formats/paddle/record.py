"""Record small models with real Paddle. Run `python record.py` once under Paddle 2.6 and once under Paddle 3."""

import tempfile
import zipfile
from functools import partial
from itertools import product
from pathlib import Path

import paddle
import recording
from paddle import nn
from paddle.nn import functional as f

SHAPE = (2, 4, 9, 11)
NHWC = {"data_format": "NHWC"}


def activations(x):
    plain = [f.relu6, f.hardswish, f.hardsigmoid, f.swish, f.silu, f.mish, f.gelu, f.elu, f.selu, f.softplus]
    return [function(x) for function in (*plain, f.hardtanh, f.softsign, f.log_softmax, paddle.square)] + [
        *(f.gelu(x, approximate=True), f.leaky_relu(x, 0.1), f.softplus(x, beta=2), f.softmax(x, axis=1)),
        *(paddle.rsqrt(x.abs() + 1), x**2, paddle.clip(x, min=0.1), 1 - x / 3, paddle.where(x > 0, x, x * 2)),
        *(paddle.maximum(x, -x), paddle.add_n([x, x, x]), f.normalize(x, axis=1)),
    ]


def interpolation(x):
    sizes = [{"size": [13, 20]}, {"scale_factor": 2}, {"scale_factor": 1.5}]
    modes = [{"mode": mode} for mode in ("nearest", "bilinear", "bicubic")]
    modes += [{"mode": "bilinear", "align_corners": True}, {"mode": "bilinear", "align_mode": 1}]
    pyramid = f.interpolate(f.adaptive_avg_pool2d(x, 2), paddle.shape(x)[2:], mode="bilinear")
    return [f.interpolate(x, **size, **mode) for size, mode in product(sizes, modes)] + [pyramid]


def pools(x):
    kinds = [f.max_pool2d, f.avg_pool2d, partial(f.avg_pool2d, exclusive=False)]
    windows = [(3, 2, 1), (2, 2, 0), (4, 3, 1), (3, 2, [0, 1, 1, 0])]
    fixed = [pool(x, *window, ceil_mode=up) for pool, window, up in product(kinds, windows, (False, True))]
    adaptive = product((f.adaptive_avg_pool2d, f.adaptive_max_pool2d), (1, 3, [3, 1], [12, 2]))
    return [*fixed, *(pool(x, size) for pool, size in adaptive), f.max_pool2d(x, 3, 2, "SAME")]


def movement(x):
    height, width = paddle.shape(x)[2], paddle.shape(x)[3]
    return [
        *(x.flatten(2).transpose([0, 2, 1]), x.flatten(1, 2), x[:, 1:3, ::2], x[:, -1], x[:, :, : height // 2]),
        *(x.unsqueeze([1, -1]).squeeze(1), x.tile([1, 2, 1]), x[:, :1].expand([-1, 3, -1, -1])),
        *(paddle.concat(paddle.split(x, [1, -1], 1)[::-1], 1), paddle.stack(paddle.split(x, 2, 1), 2)),
        *(f.pad(x, [1, 2, 0, 3], mode="reflect"), f.pad(x, [1, 2, 0, 3], mode="replicate", **NHWC)),
        *(f.pad(x, [0, 0, 1, 0, 0, 1, 2, 2], value=1.0), f.pixel_shuffle(x, 2), f.channel_shuffle(x, 2)),
        *(x.mean([2, 3]), x.sum(1, keepdim=True), x.max(1), x.argmax(1), x.argmax(1, dtype="int32")),
        *(x.reshape([0, 2, 2, height, -1]), x + paddle.ones_like(x), x + paddle.arange(width).astype("float32")),
        *(x + paddle.full([height, 1], 2.5), paddle.gather(x, paddle.to_tensor([2, 0]), axis=1)),
        *(paddle.unbind(x, 1)[2], paddle.topk(x, 2)[0], paddle.matmul(x, x, transpose_y=True)),
    ]


def edges(x):
    """Results of one cell, positions on a cell's edge, stated number types, and parameters that are computed."""
    tall, sizes = x.tile([1, 1, 2, 3])[:, :, :14, :26], paddle.shape(x)[2:]
    cubic = [{"size": [1, 1]}, {"size": [5, 1]}, {"scale_factor": 0.2}, {"size": sizes // 5}, {"size": sizes + 1}]
    nearest = [{"size": [46, 22]}, *({"scale_factor": factor} for factor in (0.6, 1.2, 1.02)), {"size": sizes * 2}]
    ranges = [((3,), "float32"), ((0.5, 3.2, 0.7), "float32"), ((5, 0, -2), "int32"), ((-2.5, 3, 1.5), "int64")]
    return [
        *(f.interpolate(x, mode="bicubic", **size) for size in cubic),
        *(f.interpolate(tall, **size) for size in nearest),
        f.interpolate(x.unsqueeze(1), [2, 5, 3], data_format="NCDHW"),
        *(paddle.arange(*bounds, dtype=dtype) + x[0, 0, 0, 1].astype(dtype) for bounds, dtype in ranges),
        *(f.prelu(x[:, :, :4, :4], x[0, :, 0, 0]), paddle.logical_and(x.floor(), x).astype("int32")),
    ]


def each(x, *layers):
    return [layer(x) for layer in layers]


def recogniser(x, convolve, norm, lstm, linear):
    columns = f.max_pool2d(norm(convolve(x)), [7, 1]).squeeze(2).transpose([0, 2, 1])
    return [f.softmax(linear(lstm(columns)[0]), 2)]


def channels_last(x, first, second, norm):
    y = f.relu(norm(first(x)))
    gate = f.sigmoid(f.adaptive_avg_pool2d(y, 1, **NHWC))
    return [paddle.concat([f.relu(second(y * gate)), y], -1)]


def block():
    return [nn.Conv2D(4, 6, 3), nn.BatchNorm2D(6)]


def models():
    """Each case's function, its layers, and whether its height and width are left open."""
    for function in (interpolation, pools, movement, edges):
        yield f"{function.__name__}_open", function, [], True
        yield function.__name__, function, [], False
    yield "activations", activations, [], True
    convolutions = [
        nn.Conv2D(4, 2, 3, 2, "SAME"),
        nn.Conv2D(4, 2, 1, 2, "SAME"),
        nn.Conv2D(4, 2, 3, 1, [1, 0, 2, 1], 2),
    ]
    yield "convolutions", each, [*convolutions, nn.Conv2DTranspose(4, 2, 3, 2, 1, 1, groups=2)], True
    norms = [nn.PReLU(4), nn.GroupNorm(2, 4), nn.InstanceNorm2D(4), nn.LayerNorm([9, 11]), nn.LayerNorm(11)]
    yield "norms", each, [*norms, nn.Dropout(0.3, mode="downscale_in_infer")], False
    yield "block", lambda x, convolve, norm: [f.relu(norm(convolve(x)))], block(), False
    yield "recogniser", recogniser, [*block(), nn.LSTM(6, 3, 2, direction="bidirectional"), nn.Linear(6, 4)], False
    last = [nn.Conv2D(11, 3, 1, **NHWC), nn.Conv2D(3, 2, 1, **NHWC), nn.BatchNorm2D(3, **NHWC)]
    yield "channels_last", channels_last, last, False


class Model(nn.Layer):
    def __init__(self, function, layers):
        super().__init__()
        self.function, self.layers = function, nn.LayerList(layers)

    @paddle.jit.not_to_static
    def compute(self, x):
        return self.function(x, *self.layers)

    def forward(self, x):
        return self.compute(x)


def without_call_stacks(content):
    """Paddle 2 stores the Python call stack, with its paths, in every operator."""
    program = paddle.base.proto.framework_pb2.ProgramDesc.FromString(content)
    for op in program.blocks[0].ops:
        for attr in [attr for attr in op.attrs if attr.name == "op_callstack"]:
            op.attrs.remove(attr)
    return program.SerializeToString()


if __name__ == "__main__":
    paddle.seed(0)
    with zipfile.ZipFile(Path(__file__).with_name(f"paddle{paddle.version.major}.zip"), "w") as archive:
        for case, function, layers, is_open in models():
            model = Model(function, layers)
            model.eval()
            for parameter in model.parameters():
                if len(parameter.shape) == 1:
                    parameter.set_value(paddle.uniform(parameter.shape, min=0.5, max=1.5))
            outputs = [y.numpy() for y in model(paddle.to_tensor(recording.example(SHAPE)))]
            declared = paddle.static.InputSpec([-1, 4, -1, -1] if is_open else [-1, *SHAPE[1:]], name="x")
            with tempfile.TemporaryDirectory() as folder:
                paddle.jit.save(paddle.jit.to_static(model, [declared], full_graph=True), f"{folder}/model")
                files = {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.suffix != ".info"}
            if "model.pdmodel" in files:
                files["model.pdmodel"] = without_call_stacks(files["model.pdmodel"])
            recording.add(archive, case, files, SHAPE, outputs)
