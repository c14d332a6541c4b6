"""Paddle's interpolation operators."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import onnx

from foldviz.formats.lowering import LayoutBuilder, Unsupported, floats, integers, pointwise, shaping
from foldviz.formats.lowering.errors import NEEDS_SIZE
from foldviz.formats.paddle.ops.context import PaddleContext, lowers
from foldviz.graph import Array
from foldviz.limits import require_within

_MODES = {"nearest": "nearest", "bilinear": "linear", "bicubic": "cubic"}
_FLOAT, _INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64
_OVERSHOOT = 3 / 32  # a cubic at -0.5 is the first cell, plus this much of its lead over the second


class _Axis(NamedTuple):
    """One spatial axis of an interpolation. A size is None unless it is known ahead of running."""

    place: int
    before: int | None
    after: int | None
    factor: float = 0
    wanted: str = ""  # without a factor, the tensor that holds the new sizes

    def sizes(self, builder: LayoutBuilder, x: str) -> tuple[str, str]:
        """The old and the new size while running, as floats."""
        before = builder.add("Cast", builder.add("Gather", builder.add("Shape", x), integers(self.place)), to=_FLOAT)
        if self.factor:
            return before, builder.add("Floor", builder.add("Mul", before, floats(self.factor)))
        return before, builder.add("Cast", builder.add("Gather", self.wanted, integers(self.place - 2)), to=_FLOAT)


@lowers(
    " ".join(f"{name}_interp {name}_interp_v2" for name in _MODES),
    "out_d out_h out_w interp_method align_corners align_mode",
    operands="X OutSize SizeTensor Scale|scale",
)
def interpolate(builder: LayoutBuilder, ctx: PaddleContext) -> str:
    attrs, axes = _sampling(ctx), _axes(builder, ctx)
    x, corners = ctx.x, ctx.attr("align_corners", True)
    leading = (builder.shape(x) or (None, None))[:2]
    if attrs["mode"] == "cubic" and not corners:
        for axis in axes:
            x = _with_overshoot(builder, x, axis, builder.dtype(ctx.input))
    if attrs["mode"] == "nearest" and not all(_resize_agrees(axis, corners) for axis in axes):
        for axis, cells in zip(axes, _nearest_cells(builder, x, axes, corners), strict=True):
            x = builder.add("Gather", x, cells, axis=axis.place)
    elif axes[0].factor:
        x = builder.add("Resize", x, "", floats([1, 1, *(axis.factor for axis in axes)]), **attrs)
    else:
        x = shaping.resize(builder, x, axes[0].wanted, start=2, **attrs)
    builder.assume(x, [*leading, *(axis.after for axis in axes)], builder.dtype(ctx.input))
    return x


def _sampling(ctx: PaddleContext) -> dict[str, Any]:
    method, corners = ctx.kind.partition("_")[0], ctx.attr("align_corners", True)
    if ctx.attr("interp_method", method) != method:
        raise Unsupported("its interp_method is not that of its type")
    mode = _MODES[method]
    centres = mode == "cubic" or (mode == "linear" and ctx.attr("align_mode", 1) == 0)
    coordinates = "align_corners" if corners else "pytorch_half_pixel" if centres else "asymmetric"
    rounding = {"nearest_mode": "round_prefer_ceil" if corners else "floor"} if mode == "nearest" else {}
    return {"mode": mode, "coordinate_transformation_mode": coordinates, **rounding}


def _axes(builder: LayoutBuilder, ctx: PaddleContext) -> list[_Axis]:
    count = 3 if len(builder.sizes(ctx.input) or ()) == 5 else 2
    sizes = ctx.spatial_sizes(count)
    factors = [] if "SizeTensor" in ctx.slots else [factor for factor in ctx.numbers("scale", []) if factor > 0]
    factors *= count if len(factors) == 1 else 1
    slot = next((slot for slot in ("SizeTensor", "OutSize") if slot in ctx.slots), None)
    if factors and slot:
        raise Unsupported("it has both a size and a scale")
    if slot:
        wanted, known = builder.tensor(ctx.indices(slot)), ctx.pieces(slot) or [None] * count
    else:
        scaled = [n and int(floats(n) * floats(factor)) for n, factor in zip(sizes, factors, strict=bool(factors))]
        # The first generation, whose scale is one number, samples by the ratio of the whole sizes instead.
        if factors and not (isinstance(ctx.attr("scale", []), float) and factors[0] % 1):
            return list(map(_Axis, range(2, 5), sizes, scaled, factors))
        known = scaled or [ctx.attr(f"out_{side}") for side in "dhw"[-count:]]
        if None in known:
            raise Unsupported(NEEDS_SIZE)
        wanted = builder.weight(f"{ctx.op.name}.size", integers(known))  # type: ignore[arg-type]
    return [_Axis(place, *pair, wanted=wanted) for place, pair in enumerate(zip(sizes, known, strict=True), 2)]


def _with_overshoot(builder: LayoutBuilder, x: str, axis: _Axis, dtype: np.dtype[np.generic]) -> str:
    """For a result of one cell, Paddle's cubic samples at -0.5 and ONNX's at 0. This adds the difference ahead."""
    if (axis.after or 1) > 1 or axis.factor >= 1:
        return x
    weight: str | Array = np.array(_OVERSHOOT, dtype)
    if axis.after is None:
        is_single = builder.add("Less", axis.sizes(builder, x)[1], floats(2))
        weight = builder.add("Where", is_single, weight, np.zeros((), dtype))
    pair = shaping.cut(builder, x, {axis.place: (0, 2)})
    first, second = (shaping.cut(builder, pair, {axis.place: span}) for span in ((0, 1), (-1, 2)))
    return builder.add("Add", x, builder.add("Mul", builder.add("Sub", first, second), weight))


def _resize_agrees(axis: _Axis, corners: bool) -> bool:
    """Paddle multiplies by a rounded ratio where ONNX divides, so a position on a cell's edge can fall either way."""
    factor = axis.factor or (axis.after / axis.before if axis.before and axis.after else 0)
    if factor > 0 and not corners:
        ratio_is_exact, rounds_up = np.log2(factor) % 1 == 0, float(floats(1 / factor)) > 1 / factor
        if ratio_is_exact or (rounds_up and factor % 1 == 0):
            return True
    if not (axis.before and axis.after):
        return False
    positions = _positions(axis, corners)[1:]
    return bool((np.abs(positions - positions.round()) > 1e-3).all())


def _positions(axis: _Axis, corners: bool) -> Array:
    """Where each new cell lies among the old ones, in Paddle's float32 arithmetic."""
    assert axis.before and axis.after
    require_within("The size of an interpolation", axis.after, 2**24)
    if corners:
        return np.arange(axis.after, dtype=np.float32) * floats((axis.before - 1) / max(axis.after - 1, 1)) + 0.5
    ratio = 1 / axis.factor if axis.factor else axis.before / axis.after
    return np.arange(axis.after, dtype=np.float32) * floats(ratio)


def _nearest_cells(builder: LayoutBuilder, x: str, axes: list[_Axis], corners: bool) -> Sequence[str | Array]:
    """The old cell for each new one, along each axis. Whatever its scales, Paddle copies an input whose sizes stay."""
    if all(axis.before and axis.after for axis in axes):
        stays = all(axis.before == axis.after for axis in axes)
        return [integers(_positions(axis._replace(factor=1) if stays else axis, corners)) for axis in axes]
    sizes, cells = [axis.sizes(builder, x) for axis in axes], []
    for axis, (before, after) in zip(axes, sizes, strict=True):
        if corners:
            gaps = [pointwise.scale_shift(builder, size, shift=-1) for size in (before, after)]
            ratio = builder.add("Div", gaps[0], builder.add("Max", gaps[1], floats(1)))
        elif axis.factor:
            same = reduce(partial(builder.add, "And"), [builder.add("Equal", *pair) for pair in sizes])
            ratio = builder.add("Where", same, floats(1), floats(1 / axis.factor))
        else:
            ratio = builder.add("Div", before, after)
        positions = builder.add("Mul", builder.add("Range", floats(0), after, floats(1)), ratio)
        cells.append(builder.add("Cast", pointwise.scale_shift(builder, positions, shift=0.5 * corners), to=_INT64))
    return cells
