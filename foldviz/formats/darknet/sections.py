"""What each kind of section computes."""

import math
from collections.abc import Callable
from contextlib import nullcontext

from foldviz.errors import BadGraph
from foldviz.formats import lowering
from foldviz.formats.darknet.activations import ACTIVATIONS, SECTIONS_WITH
from foldviz.formats.darknet.cfg import Section
from foldviz.formats.darknet.joins import product, route, shortcut
from foldviz.formats.darknet.site import Kind, Site
from foldviz.formats.lowering import Unsupported, integers
from foldviz.text import shape_text

EPSILON = 1e-5  # neither file stores it
STATISTICS = ("scales", "rolling_mean", "rolling_variance")


def _strides(section: Section) -> list[int]:
    return [section.integer(key, 0) or section.integer("stride", 1, least=1) for key in ("stride_y", "stride_x")]


def _slid(site: Site, window: int, padding: int) -> list[int]:
    """The height and width of the result, for a window and the total padding."""
    sizes = site.sizes(site.x)[1:]
    if min(sizes) + padding < window:
        raise BadGraph(f"its window of {window} is larger than its input of {shape_text(sizes)}")
    return [(size + padding - window) // stride + 1 for size, stride in zip(sizes, _strides(site.section), strict=True)]


def _normalise(site: Site, x: str) -> str:
    operands = (site.weights[role] for role in ("scales", "biases", *STATISTICS[1:]))
    return site.builder.add("BatchNormalization", x, *operands, epsilon=EPSILON)


def _linear(site: Site, op: str, prepare: Callable[[str], str], **attrs: object) -> str:
    """With a BatchNorm, the biases are its shift."""
    site.refuse("dontload", "dontloadscales", "numload")
    operands = [site.weights[role] for role in (["weights"] if site.normalises else ["weights", "biases"])]
    x = site.builder.node(op, [prepare(site.x), *operands], [""], attrs=attrs)[0]
    if not site.normalises:
        return x
    with site.box("bn", "batchnorm"):
        return _normalise(site, x)


def convolutional(site: Site) -> str:
    section, channels = site.section, site.sizes(site.x)[0]
    filters, size, groups = (section.integer(key, 1, least=1) for key in ("filters", "size", "groups"))
    if channels % groups or filters % groups:
        raise BadGraph(f"its {channels} input channels and {filters} filters do not divide into {groups} groups")
    dilation = section.integer("dilation", 1, least=1) if size > 1 else 1
    pad, strides = size // 2 if section.flag("pad") else section.integer("padding", 0), _strides(section)
    site.shape = (filters, *_slid(site, size, 2 * pad))
    if "share_index" in section.options:
        raise Unsupported(f"it borrows the weights of layer{section.references('share_index')[0]} (share_index)")
    for role in ("biases", *STATISTICS) if site.normalises else ("biases",):
        site.declare(role, filters)
    site.declare("weights", filters, channels // groups, size, size)
    site.refuse("antialiasing", "binary", "xnor", "flipped", "coordconv", "sway", "rotate", "stretch", "stretch_sway")
    pad *= dilation
    if dilation > 1 and (filters, *_slid(site, (size - 1) * dilation + 1, 2 * pad)) != site.shape:
        raise Unsupported("its dilation changes the size of its result, which Darknet does not allow for")
    if size == strides[1] == 1 and site.shape[1:] != site.sizes(site.x)[1:]:
        raise Unsupported("it has a 1×1 kernel with padding or only a stride_y, where Darknet mixes up its input")
    geometry = {"strides": strides, "pads": [pad] * 4, "dilations": [dilation] * 2, "group": groups}
    return _linear(site, "Conv", site.image, kernel_shape=[size] * 2, **geometry)


def connected(site: Site) -> str:
    outputs = site.section.integer("output", 1, least=1)
    site.shape = (outputs,)
    site.declare("biases", outputs)
    site.declare("weights", outputs, math.prod(site.sizes(site.x)))
    for role in STATISTICS if site.normalises else ():
        site.declare(role, outputs)
    return _linear(site, "Gemm", site.vector, transB=1)


def batchnorm(site: Site) -> str:
    for role in ("biases", *STATISTICS):
        site.declare(role, site.sizes(site.x)[0])
    site.refuse("dontload")
    return _normalise(site, site.x)


def pool(site: Site) -> str:
    section = site.section
    size = section.integer("size", section.integer("stride", 1, least=1), least=1)
    padding = section.integer("padding", size - 1)
    if section.kind == "maxpool" and section.flag("maxpool_depth"):
        channels, *pixels = site.sizes(site.x)
        kept = section.integer("out_channels", 1, least=1)
        if channels % kept:
            raise BadGraph(f"out_channels={kept} does not divide its {channels} channels")
        site.shape = (kept, *pixels)
        site.refuse("antialiasing")
        stacked = lowering.reshape(site.builder, site.x, [0, channels // kept, kept, *pixels])
        return site.builder.add("ReduceMax", stacked, axes=[1], keepdims=0)
    site.shape = (site.sizes(site.x)[0], *_slid(site, size, padding))
    site.refuse("antialiasing", "maxpool_zero_nonmax")
    if padding - padding // 2 >= size:
        raise Unsupported("some of its windows hold only padding")
    pads = [padding // 2] * 2 + [padding - padding // 2] * 2
    op = "MaxPool" if section.kind == "maxpool" else "AveragePool"
    return site.builder.add(op, site.image(site.x), kernel_shape=[size] * 2, strides=_strides(section), pads=pads)


def upsample(site: Site) -> str:
    stride = site.section.integer("stride", 2, least=-(2**31)) or 1
    channels, height, width = site.sizes(site.x)
    if stride < 0 and (height % stride or width % stride):
        site.shape = channels, height // -stride, width // -stride
        raise Unsupported("its negative stride does not divide its input, whose rows Darknet then mixes up")
    builder, x, scale = site.builder, site.image(site.x), site.section.number("scale", 1)
    if stride > 0:
        return lowering.scale_shift(builder, lowering.repeat_pixels(builder, x, [stride] * 2), scale)
    x = builder.add("AveragePool", x, kernel_shape=[-stride] * 2, strides=[-stride] * 2)
    return lowering.scale_shift(builder, x, scale * stride**2)  # a negative stride sums each block


def reorg(site: Site) -> str:
    stride, (channels, height, width) = site.section.integer("stride", 1, least=1), site.sizes(site.x)
    if site.section.kind == "reorg" and (site.section.flag("flatten") or site.section.flag("extra")):
        return _original_reorg(site, stride)
    if site.section.kind == "reorg" and not site.section.flag("reverse"):
        return lowering.yolo_reorg(site.builder, site.image(site.x), stride)
    if site.section.flag("reverse"):
        if channels % stride**2:
            raise BadGraph(f"a stride of {stride} does not divide its {channels} channels into squares")
        site.shape = channels // stride**2, height * stride, width * stride
        if site.section.kind == "reorg3d":
            site.refuse("reverse")
        return site.builder.add("DepthToSpace", site.image(site.x), blocksize=stride)
    if height % stride or width % stride:
        raise BadGraph(f"a stride of {stride} does not divide its input of {shape_text((channels, height, width))}")
    return site.builder.add("SpaceToDepth", site.image(site.x), blocksize=stride)


def _original_reorg(site: Site, stride: int) -> str:
    """Only the original Darknet has `extra`, which appends zeros, and `flatten`, which puts the channels last."""
    builder, section, (channels, height, width) = site.builder, site.section, site.sizes(site.x)
    extra = section.integer("extra", 0)
    if not section.flag("flatten"):
        return builder.add("Pad", site.vector(site.x), integers([0, 0, 0, extra]))
    if extra or stride > 1:
        raise BadGraph("foldviz reads flatten only with a stride of 1 and no extra")
    rows = height * width if section.flag("reverse") else channels
    x = builder.add("Transpose", lowering.reshape(builder, site.x, [0, rows, -1]), perm=[0, 2, 1])
    return lowering.reshape(builder, x, [0, channels, height, width])


def softmax(site: Site) -> str:
    builder, section = site.builder, site.section
    groups, temperature = section.integer("groups", 1, least=1), section.number("temperature", 1)
    site.shape = (math.prod(site.sizes(site.x)),)
    if "tree" in section.options:
        raise Unsupported("it follows a tree of classes that lies in another file")
    site.refuse("spatial")
    if site.shape[0] % groups or not temperature:
        raise BadGraph(f"it cannot spread {site.shape[0]} values over {groups} groups at temperature {temperature:g}")
    x = site.vector(site.x) if groups == 1 else lowering.reshape(builder, site.x, [0, groups, -1])
    return site.vector(builder.add("Softmax", lowering.scale_shift(builder, x, 1 / temperature), axis=-1))


def crop(site: Site) -> str:
    """Outside training it takes the centre, and maps 0..1 to -1..1."""
    spans = {}
    for axis, key in ((2, "crop_height"), (3, "crop_width")):
        size, kept = site.sizes(site.x)[axis - 1], site.section.integer(key, 1, least=1)
        if kept > size:
            raise BadGraph(f"{key}={kept} is more than the {size} of its input")
        spans[axis] = (size - kept) // 2, (size - kept) // 2 + kept
    x = lowering.cut(site.builder, site.image(site.x), spans)
    return x if site.section.flag("noadjust") else lowering.scale_shift(site.builder, x, 2, -1)


def activate(site: Site, x: str) -> str:
    name = site.activation
    if name == "linear":
        return x
    if (entry := site.section.options.get("activation")) and entry.comment:
        site.notes.append(
            f"{site.section.title} is read with {name}. Darknet itself would take the comment on that line as part "
            "of the name, and use relu."
        )
    with nullcontext() if site.section.kind == "activation" else site.box(name or "activation", name):
        if name not in ACTIVATIONS:
            reason = f"Darknet has no activation {name!r} and would use relu. Write the one you mean, such as swish"
        elif (kind := site.section.kind) not in SECTIONS_WITH.get(name, [kind]):
            reason = f"Darknet gives zeros for {name} in [{kind}]. It computes it in [convolutional]"
        else:
            return ACTIVATIONS[name](site.builder, x)
        [result] = site.builder.opaque("activation", [x], [""], reason)
        site.builder.assume(result, site.builder.shape(x))
        return result


_WINDOW = "size stride stride_x stride_y padding antialiasing"
KINDS = {
    "convolutional": Kind(
        convolutional,
        f"{_WINDOW} filters groups dilation pad batch_normalize cbn share_index binary xnor bin_output flipped sway "
        "rotate stretch stretch_sway coordconv assisted_excitation dot angle grad_centr reverse",
        "logistic",
    ),
    "connected": Kind(connected, "output batch_normalize", "logistic"),
    "shortcut": Kind(shortcut, "from weights_type weights_normalization alpha beta", "linear"),
    "scale_channels": Kind(product, "from scale_wh", "linear"),
    "sam": Kind(product, "from", "linear"),
    "activation": Kind(lambda site: site.x, "", "linear"),
    "batchnorm": Kind(batchnorm),
    "maxpool": Kind(pool, f"{_WINDOW} maxpool_depth out_channels maxpool_zero_nonmax"),
    "local_avgpool": Kind(pool, _WINDOW),
    "avgpool": Kind(lambda site: site.builder.add("GlobalAveragePool", site.image(site.x))),
    "route": Kind(route, "layers groups group_id"),
    "upsample": Kind(upsample, "stride scale"),
    "reorg": Kind(reorg, "stride reverse flatten extra"),
    "reorg3d": Kind(reorg, "stride reverse"),
    "softmax": Kind(softmax, "groups temperature tree spatial noloss"),
    "crop": Kind(crop, "crop_height crop_width flip angle saturation exposure shift noadjust"),
    "dropout": Kind(lambda site: site.x, "probability dropblock dropblock_size_rel dropblock_size_abs"),
    "empty": Kind(lambda site: site.x),
}
HEADS = ("yolo", "Gaussian_yolo", "region", "detection", "cost", "contrastive")
COMMON_KEYS = (
    "clip dynamic_minibatch onlyforward dont_update burnin_update stopbackward train_only_bn dontload dontloadscales "
    "dontsave numload learning_rate smooth truth stream wait_stream"
)
