"""The lowering kit, used as the reader of a further, channels-last format would use it."""

import numpy as np
import pytest

import foldviz as fv
from foldviz.errors import BadGraph, CannotRun
from foldviz.formats.lowering import Context, LayoutBuilder, LoweringTable, Unsupported, Value, pointwise, shaping
from foldviz.formats.lowering.windows import padded_pool
from foldviz.graph import Source

LOWERINGS = LoweringTable()
LOWERINGS.add("RELU6", lambda builder, ctx: pointwise.clip(builder, ctx.x, 0, 6))
LOWERINGS.add("UPSAMPLE", lambda builder, ctx: shaping.repeat_pixels(builder, ctx.x, ctx.attr("factors")), "factors")


@LOWERINGS.register("AVERAGE", "pads inclusive")
def average(builder, ctx):
    return padded_pool(ctx, "AveragePool", [3, 3], [1, 1], ctx.attr("pads"), ctx.attr("inclusive", False))


class ChannelsLast(Context):
    channels_last = True


def read(*layers):
    builder = LayoutBuilder("net")
    x = Value(builder.input("x", (1, 4, 5, 2)))
    for kind, options in layers:
        ctx = ChannelsLast(builder, kind, [x], options)
        with builder.operator(kind.lower(), kind, options):
            try:
                [x] = ctx.lower(LOWERINGS.get(kind))
            except Unsupported as reason:
                [x] = ctx.opaque(1, str(reason))
    return fv.load(builder.finish({}, {"y": x}, Source()))


X = np.random.default_rng(0).normal(3, 4, (1, 4, 5, 2)).astype(np.float32)


def test_channels_last_layers_are_transposed_only_at_both_ends():
    net = read(("RELU6", {}), ("UPSAMPLE", {"factors": [2, 3]}))
    assert [node.op for node in net.nodes] == ["Transpose", "Clip", "Resize", "Transpose"]
    np.testing.assert_array_equal(net.run(X)["y"], X.clip(0, 6).repeat(2, 1).repeat(3, 2))


@pytest.mark.parametrize("inclusive", [False, True])
def test_an_inclusive_average_counts_as_much_padding_at_the_end_as_at_the_start(inclusive):
    padded = np.pad(X, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=0 if inclusive else np.nan)
    padded = np.pad(padded, [(0, 0), (0, 1), (0, 1), (0, 0)], constant_values=np.nan)
    expected = np.nanmean(np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2)), (-2, -1))
    net = read(("AVERAGE", {"pads": [1, 1, 2, 2], "inclusive": inclusive}))
    np.testing.assert_allclose(net.run(X)["y"], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("layer", "reason"),
    [(("GRU", {}), "does not know this type"), (("RELU6", {"leak": 0.1}), "does not know its option leak")],
)
def test_what_is_not_understood_is_an_opaque_box(layer, reason):
    with pytest.raises(CannotRun, match=reason):
        read(layer).run(X)


def test_a_missing_option_is_named_with_its_layer():
    with pytest.raises(BadGraph, match=r"AVERAGE 'average'.*it lacks pads"):
        read(("AVERAGE", {}))
