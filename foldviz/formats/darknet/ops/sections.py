"""The sections that read only the one before them."""

import math
from collections.abc import Callable
from contextlib import nullcontext

from foldviz.errors import BadGraph
from foldviz.formats.darknet.cfg import Section
from foldviz.formats.darknet.ops.activations import ACTIVATIONS, SECTIONS_WITH
from foldviz.formats.darknet.ops.context import LOWERINGS, DarknetContext, lowers
from foldviz.formats.lowering import LayoutBuilder, Unsupported, channelwise, integers, pointwise, shaping
from foldviz.formats.lowering.windows import padded_pool
from foldviz.text import shape_text

EPSILON = 1e-5  # neither file stores it
STATISTICS = ("scales", "rolling_mean", "rolling_variance")
HEADS = ("yolo", "Gaussian_yolo", "region", "detection", "cost", "contrastive")
_WINDOW = "size stride stride_x stride_y padding antialiasing"


def _strides(section: Section) -> list[int]:
    return [section.integer(key, 0) or section.integer("stride", 1, least=1) for key in ("stride_y", "stride_x")]


def _output_sizes(ctx: DarknetContext, window: int, padding: int) -> list[int]:
    """The height and width of the result, for a window and the total padding."""
    sizes = ctx.sizes(ctx.x)[1:]
    if min(sizes) + padding < window:
        raise BadGraph(f"its window of {window} is larger than its input of {shape_text(sizes)}")
    return [(size + padding - window) // stride + 1 for size, stride in zip(sizes, _strides(ctx.section), strict=True)]


def _normalise(ctx: DarknetContext, x: str) -> str:
    operands = [ctx.weights[role] for role in ("scales", "biases", *STATISTICS[1:])]
    return channelwise.batch_norm(ctx, x, operands, EPSILON)


def _linear(ctx: DarknetContext, op: str, prepare: Callable[[str], str], **attrs: object) -> str:
    """With a BatchNorm, the biases are its shift."""
    ctx.refuse("dontload", "dontloadscales", "numload")
    operands = [ctx.weights[role] for role in (["weights"] if ctx.normalises else ["weights", "biases"])]
    x = ctx.builder.node(op, [prepare(ctx.x), *operands], [""], attrs=attrs)[0]
    if not ctx.normalises:
        return x
    with ctx.box("bn", "batchnorm"):
        return _normalise(ctx, x)


@lowers(
    "convolutional",
    f"{_WINDOW} filters groups dilation pad batch_normalize cbn share_index binary xnor bin_output flipped sway "
    "rotate stretch stretch_sway coordconv assisted_excitation dot angle grad_centr reverse",
    activation="logistic",
)
def convolutional(builder: LayoutBuilder, ctx: DarknetContext) -> str:
    section, channels = ctx.section, ctx.sizes(ctx.x)[0]
    filters, size, groups = (section.integer(key, 1, least=1) for key in ("filters", "size", "groups"))
    if channels % groups or filters % groups:
        raise BadGraph(f"its {channels} input channels and {filters} filters do not divide into {groups} groups")
    dilation = section.integer("dilation", 1, least=1) if size > 1 else 1
    pad, strides = size // 2 if section.flag("pad") else section.integer("padding", 0), _strides(section)
    ctx.result_shape = (filters, *_output_sizes(ctx, size, 2 * pad))
    if "share_index" in section.options:
        raise Unsupported(f"it borrows the weights of layer{section.references('share_index')[0]} (share_index)")
    for role in ("biases", *STATISTICS) if ctx.normalises else ("biases",):
        ctx.declare(role, filters)
    ctx.declare("weights", filters, channels // groups, size, size)
    ctx.refuse("antialiasing", "binary", "xnor", "flipped", "coordconv", "sway", "rotate", "stretch", "stretch_sway")
    pad *= dilation
    if dilation > 1 and (filters, *_output_sizes(ctx, (size - 1) * dilation + 1, 2 * pad)) != ctx.result_shape:
        raise Unsupported("its dilation changes the size of its result, which Darknet does not allow for")
    if size == strides[1] == 1 and ctx.result_shape[1:] != ctx.sizes(ctx.x)[1:]:
        raise Unsupported("it has a 1×1 kernel with padding or only a stride_y, where Darknet mixes up its input")
    geometry = {"strides": strides, "pads": [pad] * 4, "dilations": [dilation] * 2, "group": groups}
    return _linear(ctx, "Conv", ctx.image, kernel_shape=[size] * 2, **geometry)


@lowers("connected", "output batch_normalize", activation="logistic")
def connected(builder: LayoutBuilder, ctx: DarknetContext) -> str:
    outputs = ctx.section.integer("output", 1, least=1)
    ctx.result_shape = (outputs,)
    ctx.declare("biases", outputs)
    ctx.declare("weights", outputs, math.prod(ctx.sizes(ctx.x)))
    for role in STATISTICS if ctx.normalises else ():
        ctx.declare(role, outputs)
    return _linear(ctx, "Gemm", ctx.vector, transB=1)


@lowers("batchnorm")
def batchnorm(builder: LayoutBuilder, ctx: DarknetContext) -> str:
    for role in ("biases", *STATISTICS):
        ctx.declare(role, ctx.sizes(ctx.x)[0])
    ctx.refuse("dontload")
    return _normalise(ctx, ctx.x)


@lowers("maxpool", f"{_WINDOW} maxpool_depth out_channels maxpool_zero_nonmax")
@lowers("local_avgpool", _WINDOW)
def pool(builder: LayoutBuilder, ctx: DarknetContext) -> str:
    section = ctx.section
    size = section.integer("size", section.integer("stride", 1, least=1), least=1)
    padding = section.integer("padding", size - 1)
    if section.kind == "maxpool" and section.flag("maxpool_depth"):
        channels, *pixels = ctx.sizes(ctx.x)
        kept = section.integer("out_channels", 1, least=1)
        if channels % kept:
            raise BadGraph(f"out_channels={kept} does not divide its {channels} channels")
        ctx.result_shape = (kept, *pixels)
        ctx.refuse("antialiasing")
        stacked = shaping.reshape(builder, ctx.x, [0, channels // kept, kept, *pixels])
        return builder.add("ReduceMax", stacked, axes=[1], keepdims=0)
    ctx.result_shape = (ctx.sizes(ctx.x)[0], *_output_sizes(ctx, size, padding))
    ctx.refuse("antialiasing", "maxpool_zero_nonmax")
    pads = [padding // 2] * 2 + [padding - padding // 2] * 2
    op = "MaxPool" if section.kind == "maxpool" else "AveragePool"
    return padded_pool(ctx, op, [size] * 2, _strides(section), pads, inclusive=False, x=ctx.image(ctx.x))


@lowers("upsample", "stride scale")
def upsample(builder: LayoutBuilder, ctx: DarknetContext) -> str:
    stride = ctx.section.integer("stride", 2, least=-(2**31)) or 1
    channels, height, width = ctx.sizes(ctx.x)
    if stride < 0 and (height % stride or width % stride):
        ctx.result_shape = channels, height // -stride, width // -stride
        raise Unsupported("its negative stride does not divide its input, whose rows Darknet then mixes up")
    x, scale = ctx.image(ctx.x), ctx.section.number("scale", 1)
    if stride > 0:
        return pointwise.scale_shift(builder, shaping.repeat_pixels(builder, x, [stride] * 2), scale)
    x = builder.add("AveragePool", x, kernel_shape=[-stride] * 2, strides=[-stride] * 2)
    return pointwise.scale_shift(builder, x, scale * stride**2)  # a negative stride sums each block


@lowers("reorg", "stride reverse flatten extra")
@lowers("reorg3d", "stride reverse")
def reorg(builder: LayoutBuilder, ctx: DarknetContext) -> str:
    stride, (channels, height, width) = ctx.section.integer("stride", 1, least=1), ctx.sizes(ctx.x)
    if ctx.kind == "reorg" and (ctx.section.flag("flatten") or ctx.section.flag("extra")):
        return _original_reorg(ctx, stride)
    if ctx.kind == "reorg" and not ctx.section.flag("reverse"):
        return shaping.yolo_reorg(builder, ctx.image(ctx.x), stride)
    if ctx.section.flag("reverse"):
        if channels % stride**2:
            raise BadGraph(f"a stride of {stride} does not divide its {channels} channels into squares")
        ctx.result_shape = channels // stride**2, height * stride, width * stride
        if ctx.kind == "reorg3d":
            ctx.refuse("reverse")
        return builder.add("DepthToSpace", ctx.image(ctx.x), blocksize=stride)
    if height % stride or width % stride:
        raise BadGraph(f"a stride of {stride} does not divide its input of {shape_text((channels, height, width))}")
    return builder.add("SpaceToDepth", ctx.image(ctx.x), blocksize=stride)


def _original_reorg(ctx: DarknetContext, stride: int) -> str:
    """Only the original Darknet has `extra`, which appends zeros, and `flatten`, which puts the channels last."""
    builder, section, (channels, height, width) = ctx.builder, ctx.section, ctx.sizes(ctx.x)
    extra = section.integer("extra", 0)
    if not section.flag("flatten"):
        return builder.add("Pad", ctx.vector(ctx.x), integers([0, 0, 0, extra]))
    if extra or stride > 1:
        raise BadGraph("foldviz reads flatten only with a stride of 1 and no extra")
    rows = height * width if section.flag("reverse") else channels
    x = builder.add("Transpose", shaping.reshape(builder, ctx.x, [0, rows, -1]), perm=[0, 2, 1])
    return shaping.reshape(builder, x, [0, channels, height, width])


@lowers("softmax", "groups temperature tree spatial noloss")
def softmax(builder: LayoutBuilder, ctx: DarknetContext) -> str:
    section = ctx.section
    groups, temperature = section.integer("groups", 1, least=1), section.number("temperature", 1)
    count = math.prod(ctx.sizes(ctx.x))
    ctx.result_shape = (count,)
    if "tree" in section.options:
        raise Unsupported("it follows a tree of classes that lies in another file")
    ctx.refuse("spatial")
    if count % groups or not temperature:
        raise BadGraph(f"it cannot spread {count} values over {groups} groups at temperature {temperature:g}")
    x = ctx.vector(ctx.x) if groups == 1 else shaping.reshape(builder, ctx.x, [0, groups, -1])
    return ctx.vector(builder.add("Softmax", pointwise.scale_shift(builder, x, 1 / temperature), axis=-1))


@lowers("crop", "crop_height crop_width flip angle saturation exposure shift noadjust")
def crop(builder: LayoutBuilder, ctx: DarknetContext) -> str:
    """Outside training it takes the centre, and maps 0..1 to -1..1."""
    spans = {}
    for axis, key in ((2, "crop_height"), (3, "crop_width")):
        size, kept = ctx.sizes(ctx.x)[axis - 1], ctx.section.integer(key, 1, least=1)
        if kept > size:
            raise BadGraph(f"{key}={kept} is more than the {size} of its input")
        spans[axis] = (size - kept) // 2, (size - kept) // 2 + kept
    x = shaping.cut(builder, ctx.image(ctx.x), spans)
    return x if ctx.section.flag("noadjust") else pointwise.scale_shift(builder, x, 2, -1)


def activate(ctx: DarknetContext, x: str) -> str:
    name = ctx.activation
    if name == "linear":
        return x
    if (entry := ctx.section.options.get("activation")) and entry.comment:
        ctx.builder.note(
            f"{ctx.section.title} is read with {name}. Darknet itself would take the comment on that line as part "
            "of the name, and use relu."
        )
    with nullcontext() if ctx.kind == "activation" else ctx.box(name or "activation", name):
        if name not in ACTIVATIONS:
            reason = f"Darknet has no activation {name!r} and would use relu. Write the one you mean, such as swish"
        elif (kind := ctx.kind) not in SECTIONS_WITH.get(name, [kind]):
            reason = f"Darknet gives zeros for {name} in [{kind}]. It computes it in [convolutional]"
        else:
            return ACTIVATIONS[name](ctx.builder, x)
        return ctx.builder.box_like("activation", x, reason)


LOWERINGS.add("activation", lambda builder, ctx: ctx.x, activation="linear")
LOWERINGS.add("avgpool", lambda builder, ctx: builder.add("GlobalAveragePool", ctx.image(ctx.x)))
LOWERINGS.add("dropout", lambda builder, ctx: ctx.x, "probability dropblock dropblock_size_rel dropblock_size_abs")
LOWERINGS.add("empty", lambda builder, ctx: ctx.x)
