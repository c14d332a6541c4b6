"""The sections that read other sections than the one before them."""

from foldviz.errors import BadGraph
from foldviz.formats.darknet.ops.context import DarknetContext, lowers
from foldviz.formats.lowering import LayoutBuilder, Unsupported, floats, integers, pointwise, shaping
from foldviz.formats.lowering.shaping import known_sizes
from foldviz.graph import Builder
from foldviz.text import shape_text

_LEAST_SHARE = 1e-3  # the floor of weights_normalization=relu


@lowers("route", "layers groups group_id")
def route(builder: LayoutBuilder, ctx: DarknetContext) -> str:
    sources = ctx.sources("layers")
    groups, chosen = ctx.section.integer("groups", 1, least=1), ctx.section.integer("group_id", 0)
    sizes = [ctx.sizes(source) for source in sources]
    if chosen >= groups or any(channels % groups for channels, _, _ in sizes):
        raise BadGraph(f"the layers that it reads have no part {chosen} of {groups} equal ones, counting from 0")
    if len({size[1:] for size in sizes}) > 1:  # Darknet joins them as vectors, for a [connected] to read
        sources = [ctx.vector(source) for source in sources]
    elif len({len(builder.shape(source) or ()) for source in sources}) > 1:
        sources = [ctx.image(source) for source in sources]
    if groups > 1:
        parts = ((source, ctx.sizes(source)[0] // groups) for source in sources)
        sources = [shaping.cut(builder, x, {1: (chosen * part, (chosen + 1) * part)}) for x, part in parts]
    if len(sources) > 1:
        return builder.add("Concat", *sources, axis=1)
    return sources[0] if groups > 1 else builder.add("Identity", sources[0])


@lowers("shortcut", "from weights_type weights_normalization alpha beta", activation="linear")
def shortcut(builder: LayoutBuilder, ctx: DarknetContext) -> str:
    section, sources = ctx.section, ctx.sources("from")
    weighting = section.choice("weights_type", "none per_feature per_layer per_channel")
    if weighted := weighting != "none":
        channels = ctx.sizes(ctx.x)[0] if weighting == "per_channel" else 1
        ctx.declare("weights", len(sources) + 1, 1, channels, *[1] * (len(builder.shape(ctx.x) or ()) - 2))
        ctx.refuse("dontload")
    if any(section.number(key, 1) != 1 for key in ("alpha", "beta")):
        raise Unsupported("the original Darknet weighs its inputs by alpha and beta, and the AlexeyAB fork does not")
    _, height, width = ctx.sizes(ctx.x)
    for _, rows, columns in map(ctx.sizes, sources):
        # Only the original adds maps of different sizes, and it has neither weights nor several sources.
        in_proportion = (rows // height, height // rows) == (columns // width, width // columns)
        if (rows, columns) != (height, width) and (weighted or sources[1:] or not in_proportion):
            raise Unsupported(f"no Darknet adds its maps of {rows}×{columns} and {height}×{width} in this way")
    terms = [ctx.x, *(_fitted(ctx, source) for source in sources)]
    if weighted:
        normalisation = section.choice("weights_normalization", "none relu avg_relu softmax")
        shares = _shares(builder, ctx.weights["weights"], normalisation)
        terms = [builder.add("Mul", x, builder.add("Gather", shares, integers(i))) for i, x in enumerate(terms)]
    return pointwise.total(builder, terms)


def _fitted(ctx: DarknetContext, source: str) -> str:
    """The source in the shape of the previous result: its leading channels, and zeros for those that it lacks."""
    builder, shape = ctx.builder, known_sizes(ctx.builder, ctx.x)
    has, wanted = ctx.sizes(source), ctx.sizes(ctx.x)
    if has[1:] != wanted[1:]:
        source = _resampled(builder, ctx.image(source), has, wanted)
    if len(builder.shape(source) or ()) != len(shape) + 1:
        source = ctx.vector(source) if len(shape) == 1 else ctx.image(source)
    if has[0] > wanted[0]:
        return shaping.cut(builder, source, {1: (0, wanted[0])})
    return _padded(builder, source, [wanted[0] - has[0], *[0] * len(shape[1:])])


def _resampled(builder: Builder, x: str, has: tuple[int, int, int], wanted: tuple[int, int, int]) -> str:
    """A larger map gives every nth pixel. The pixels of a smaller one go to every nth place, with zeros between."""
    channels, height, width = has
    if step := height // wanted[1]:
        bounds = [0, 0], [size * step for size in wanted[1:]], [2, 3], [step, step]
        return builder.add("Slice", x, *map(integers, bounds))
    step = wanted[1] // height
    x = shaping.reshape(builder, x, [0, channels, height, 1, width, 1])
    x = _padded(builder, x, [0, 0, step - 1, 0, step - 1])
    x = shaping.reshape(builder, x, [0, channels, height * step, width * step])
    return _padded(builder, x, [0, wanted[1] - height * step, wanted[2] - width * step])


def _padded(builder: Builder, x: str, ends: list[int]) -> str:
    """`ends` has the number of zeros after each axis but the batch."""
    return builder.add("Pad", x, integers([0] * (len(ends) + 2) + ends)) if any(ends) else x


def _shares(builder: Builder, weights: str, normalisation: str) -> str:
    if normalisation == "none":
        return weights
    if normalisation == "softmax":
        weights = builder.add("Exp", builder.add("Sub", weights, builder.add("ReduceMax", weights, axes=[0])))
    else:
        weights = builder.add("Max", weights, floats(_LEAST_SHARE))
    whole = builder.add("Add", builder.add("ReduceSum", weights, integers([0])), floats(1e-4))
    return builder.add("Div", weights, whole)


@lowers("scale_channels", "from scale_wh", activation="linear")
@lowers("sam", "from", activation="linear")
def product(builder: LayoutBuilder, ctx: DarknetContext) -> str:
    """[scale_channels] and [sam] both multiply an earlier layer by the previous one."""
    source = ctx.sources("from")[0]
    needed = channels, height, width = ctx.sizes(source)
    if ctx.kind == "scale_channels":
        needed = (1, height, width) if ctx.section.flag("scale_wh") else (channels, 1, 1)
    if ctx.sizes(ctx.x) != needed:
        raise BadGraph(f"it needs the layer before it to be {shape_text(needed)}, not {shape_text(ctx.sizes(ctx.x))}")
    return builder.add("Mul", ctx.image(source), ctx.image(ctx.x))
