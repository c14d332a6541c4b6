"""What each kind of section computes."""

import math
from collections.abc import Callable
from contextlib import nullcontext

from foldviz.errors import BadGraph
from foldviz.formats import lowering
from foldviz.formats.darknet.activations import ACTIVATIONS
from foldviz.formats.darknet.cfg import Section
from foldviz.formats.darknet.site import Kind, Site
from foldviz.formats.lowering import Unsupported, floats, integers
from foldviz.graph import Builder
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
    site.refuse("dontload", "dontloadscales")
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
    pad = (size // 2 if section.flag("pad") else section.integer("padding", 0)) * dilation
    site.shape = (filters, *_slid(site, (size - 1) * dilation + 1, 2 * pad))
    if "share_index" in section.options:
        raise Unsupported(f"it borrows the weights of layer{section.references('share_index')[0]} (share_index)")
    for role in ("biases", *STATISTICS) if site.normalises else ("biases",):
        site.declare(role, filters)
    site.declare("weights", filters, channels // groups, size, size)
    site.refuse("antialiasing", "binary", "xnor", "flipped", "coordconv", "sway", "rotate", "stretch", "stretch_sway")
    geometry = {"strides": _strides(section), "pads": [pad] * 4, "dilations": [dilation] * 2, "group": groups}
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
    if section.flag("maxpool_depth"):
        channels, *pixels = site.sizes(site.x)
        kept = section.integer("out_channels", 1, least=1)
        if channels % kept:
            raise BadGraph(f"out_channels={kept} does not divide its {channels} channels")
        stacked = lowering.reshape(site.builder, site.x, [0, channels // kept, kept, *pixels])
        return site.builder.add("ReduceMax", stacked, axes=[1], keepdims=0)
    site.shape = (site.sizes(site.x)[0], *_slid(site, size, padding))
    site.refuse("antialiasing", "maxpool_zero_nonmax")
    if padding - padding // 2 >= size:
        raise Unsupported("some of its windows hold only padding")
    pads = [padding // 2] * 2 + [padding - padding // 2] * 2
    op = "MaxPool" if section.kind == "maxpool" else "AveragePool"
    return site.builder.add(op, site.image(site.x), kernel_shape=[size] * 2, strides=_strides(section), pads=pads)


def route(site: Site) -> str:
    builder, sources = site.builder, site.sources("layers")
    groups, chosen = site.section.integer("groups", 1, least=1), site.section.integer("group_id", 0)
    sizes = [site.sizes(source) for source in sources]
    if chosen >= groups or any(channels % groups for channels, _, _ in sizes):
        raise BadGraph(f"the layers that it reads have no part {chosen} of {groups} equal ones, counting from 0")
    if len({size[1:] for size in sizes}) > 1:  # Darknet joins them as vectors, for a [connected] to read
        sources = [site.vector(source) for source in sources]
    elif len({len(builder.shape(source) or ()) for source in sources}) > 1:
        sources = [site.image(source) for source in sources]
    if groups > 1:
        parts = ((source, site.sizes(source)[0] // groups) for source in sources)
        sources = [lowering.cut(builder, x, {1: (chosen * part, (chosen + 1) * part)}) for x, part in parts]
    if len(sources) > 1:
        return builder.add("Concat", *sources, axis=1)
    return sources[0] if groups > 1 else builder.add("Identity", sources[0])


def _fitted(site: Site, source: str) -> str:
    """A shortcut adds the leading numbers of its source, as many as both tensors have."""
    builder, shape = site.builder, lowering.known_sizes(site.builder, site.x)
    if lowering.known_sizes(builder, source) == shape:
        return source
    planes_fit = lowering.known_sizes(builder, source)[1:] == shape[1:]
    if not planes_fit:
        site.notes.append(
            f"{site.section.title} adds maps of different sizes. It is read as the AlexeyAB fork computes it, number "
            "by number in memory order; the original Darknet samples the larger map instead."
        )
        source = site.vector(source)
    has, wanted = site.sizes(source)[0], shape[0] if planes_fit else math.prod(shape)
    if has > wanted:
        source = lowering.cut(builder, source, {1: (0, wanted)})
    elif has < wanted:
        source = _pad(site, source, wanted - has)
    return source if planes_fit else lowering.reshape(builder, source, [0, *shape])


def _pad(site: Site, x: str, channels: int) -> str:
    rank = len(site.builder.shape(x) or ())
    return site.builder.add("Pad", x, integers([0] * (rank + 1) + [channels] + [0] * (rank - 2)))


def shortcut(site: Site) -> str:
    builder, section, sources = site.builder, site.section, site.sources("from")
    weighting = section.text("weights_type", "none")
    if weighting != "none":
        channels = site.sizes(site.x)[0] if weighting == "per_channel" else 1
        site.declare("weights", len(sources) + 1, 1, channels, *[1] * (len(builder.shape(site.x) or ()) - 2))
    if any(section.number(key, 1) != 1 for key in ("alpha", "beta")):
        raise Unsupported("the original Darknet weighs its inputs by alpha and beta, and the AlexeyAB fork does not")
    terms = [site.x, *(_fitted(site, source) for source in sources)]
    if weighting != "none":
        shares = _shares(builder, site.weights["weights"], section.text("weights_normalization", "none"))
        terms = [builder.add("Mul", x, builder.add("Gather", shares, integers(i))) for i, x in enumerate(terms)]
    return lowering.total(builder, terms)


def _shares(builder: Builder, weights: str, normalisation: str) -> str:
    if normalisation == "none":
        return weights
    if normalisation == "softmax":
        weights = builder.add("Exp", builder.add("Sub", weights, builder.add("ReduceMax", weights, axes=[0])))
    weights = builder.add("Relu", weights)
    whole = builder.add("Add", builder.add("ReduceSum", weights, integers([0])), floats(1e-4))
    return builder.add("Div", weights, whole)


def product(site: Site) -> str:
    """[scale_channels] and [sam] both multiply an earlier layer by the previous one."""
    return site.builder.add("Mul", site.image(site.sources("from")[0]), site.image(site.x))


def upsample(site: Site) -> str:
    stride = site.section.integer("stride", 2, least=-(2**31)) or 1
    builder, x, scale = site.builder, site.image(site.x), site.section.number("scale", 1)
    if stride > 0:
        return lowering.scale_shift(builder, lowering.repeat_pixels(builder, x, [stride] * 2), scale)
    x = builder.add("AveragePool", x, kernel_shape=[-stride] * 2, strides=[-stride] * 2)
    return lowering.scale_shift(builder, x, scale * stride**2)  # a negative stride sums each block


def reorg(site: Site) -> str:
    stride, (channels, height, width) = site.section.integer("stride", 1, least=1), site.sizes(site.x)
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
        if name in ACTIVATIONS:
            return ACTIVATIONS[name](site.builder, x)
        reason = f"Darknet has no activation {name!r} and would use relu. Write the one that you mean, such as swish"
        [result] = site.builder.opaque("activation", [x], [""], reason)
        site.builder.assume(result, site.builder.shape(x))
        return result


_WINDOW = "size stride stride_x stride_y padding antialiasing"
_POOL = Kind(pool, f"{_WINDOW} maxpool_depth out_channels maxpool_zero_nonmax")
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
    "maxpool": _POOL,
    "local_avgpool": _POOL,
    "avgpool": Kind(lambda site: site.builder.add("GlobalAveragePool", site.image(site.x))),
    "route": Kind(route, "layers groups group_id"),
    "upsample": Kind(upsample, "stride scale"),
    "reorg": Kind(reorg, "stride reverse"),
    "reorg3d": Kind(reorg, "stride reverse"),
    "softmax": Kind(softmax, "groups temperature tree spatial noloss"),
    "crop": Kind(crop, "crop_height crop_width flip angle saturation exposure shift noadjust"),
    "dropout": Kind(lambda site: site.x, "probability dropblock dropblock_size_rel dropblock_size_abs"),
    "empty": Kind(lambda site: site.x),
}
HEADS = ("yolo", "Gaussian_yolo", "region", "detection", "cost", "contrastive")
COMMON_KEYS = (
    "clip dynamic_minibatch onlyforward dont_update burnin_update stopbackward train_only_bn dontload dontloadscales "
    "dontsave learning_rate smooth truth stream wait_stream"
)
