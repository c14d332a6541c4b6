"""The sections that read other sections than the one before them."""

from foldviz.errors import BadGraph
from foldviz.formats import lowering
from foldviz.formats.darknet.site import Site
from foldviz.formats.lowering import Unsupported, floats, integers
from foldviz.graph import Builder
from foldviz.text import shape_text

_LEAST_SHARE = 1e-3  # the floor of weights_normalization=relu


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


def shortcut(site: Site) -> str:
    builder, section, sources = site.builder, site.section, site.sources("from")
    weighting = section.choice("weights_type", "none per_feature per_layer per_channel")
    if weighted := weighting != "none":
        channels = site.sizes(site.x)[0] if weighting == "per_channel" else 1
        site.declare("weights", len(sources) + 1, 1, channels, *[1] * (len(builder.shape(site.x) or ()) - 2))
        site.refuse("dontload")
    if any(section.number(key, 1) != 1 for key in ("alpha", "beta")):
        raise Unsupported("the original Darknet weighs its inputs by alpha and beta, and the AlexeyAB fork does not")
    _, height, width = site.sizes(site.x)
    for _, rows, columns in map(site.sizes, sources):
        # Only the original adds maps of different sizes, and it has neither weights nor several sources.
        in_proportion = (rows // height, height // rows) == (columns // width, width // columns)
        if (rows, columns) != (height, width) and (weighted or sources[1:] or not in_proportion):
            raise Unsupported(f"no Darknet adds its maps of {rows}×{columns} and {height}×{width} in this way")
    terms = [site.x, *(_fitted(site, source) for source in sources)]
    if weighted:
        normalisation = section.choice("weights_normalization", "none relu avg_relu softmax")
        shares = _shares(builder, site.weights["weights"], normalisation)
        terms = [builder.add("Mul", x, builder.add("Gather", shares, integers(i))) for i, x in enumerate(terms)]
    return lowering.total(builder, terms)


def _fitted(site: Site, source: str) -> str:
    """The source in the shape of the previous result: its leading channels, and zeros for those that it lacks."""
    builder, shape = site.builder, lowering.known_sizes(site.builder, site.x)
    has, wanted = site.sizes(source), site.sizes(site.x)
    if has[1:] != wanted[1:]:
        source = _resampled(builder, site.image(source), has, wanted)
    if len(builder.shape(source) or ()) != len(shape) + 1:
        source = site.vector(source) if len(shape) == 1 else site.image(source)
    if has[0] > wanted[0]:
        return lowering.cut(builder, source, {1: (0, wanted[0])})
    return _padded(builder, source, [wanted[0] - has[0], *[0] * len(shape[1:])])


def _resampled(builder: Builder, x: str, has: tuple[int, int, int], wanted: tuple[int, int, int]) -> str:
    """A larger map gives every nth pixel. The pixels of a smaller one go to every nth place, with zeros between."""
    channels, height, width = has
    if step := height // wanted[1]:
        bounds = [0, 0], [size * step for size in wanted[1:]], [2, 3], [step, step]
        return builder.add("Slice", x, *map(integers, bounds))
    step = wanted[1] // height
    x = lowering.reshape(builder, x, [0, channels, height, 1, width, 1])
    x = _padded(builder, x, [0, 0, step - 1, 0, step - 1])
    x = lowering.reshape(builder, x, [0, channels, height * step, width * step])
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


def product(site: Site) -> str:
    """[scale_channels] and [sam] both multiply an earlier layer by the previous one."""
    source = site.sources("from")[0]
    needed = channels, height, width = site.sizes(source)
    if site.section.kind == "scale_channels":
        needed = (1, height, width) if site.section.flag("scale_wh") else (channels, 1, 1)
    if site.sizes(site.x) != needed:
        raise BadGraph(f"it needs the layer before it to be {shape_text(needed)}, not {shape_text(site.sizes(site.x))}")
    return site.builder.add("Mul", site.image(source), site.image(site.x))
