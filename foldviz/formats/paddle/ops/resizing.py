"""Interpolation."""

from foldviz.formats import layers
from foldviz.formats.dataflow import Flow, Value
from foldviz.formats.lowering import Unsupported, floats, integers
from foldviz.formats.paddle.ops.call import Call, lowers

_MODES = {"nearest": "nearest", "bilinear": "linear", "bicubic": "cubic"}


@lowers(" ".join(f"{name}_interp {name}_interp_v2" for name in _MODES), "X OutSize SizeTensor Scale|scale")
def interpolate(flow: Flow, op: Call) -> Value:
    x, last, attrs = op.x, op.channels_last, _sampling(op)
    factors = [] if "SizeTensor" in op.slots else [factor for factor in op.numbers("scale", []) if factor > 0]
    factors *= 2 if len(factors) == 1 else 1
    slot = next((slot for slot in ("SizeTensor", "OutSize") if slot in op.slots), None)
    # The first generation, whose scale is one number, samples by the ratio of the whole sizes instead.
    by_ratio = isinstance(op.attr("scale", []), float) and any(factor % 1 for factor in factors)
    if factors and slot:
        raise Unsupported("it has both a size and a scale")
    if factors and not by_ratio:
        return flow.apply("Resize", x, "", floats([1, 1, *factors]), moved=last, **attrs)

    if slot:
        wanted, known = flow.tensor(op.indices(slot)), op.pieces(slot) or [None, None]
    else:
        known = [op.attr("out_h"), op.attr("out_w")]
        if factors:
            sizes = layers.spatial(flow, x, last, 2)
            known = [size and int(size * factor) for size, factor in zip(sizes, factors, strict=True)]
        if None in known:
            raise Unsupported(layers.NEEDS_SIZE)
        wanted = flow.weight(f"{op.op.name}.size", integers(known))  # type: ignore[arg-type]
    whole = flow.add("Concat", flow.apply("Shape", flow.tensor(x, last), end=2).name, wanted, axis=0)
    result = flow.apply("Resize", x, "", "", whole, moved=last, **attrs)
    leading = (flow.shape(flow.tensor(x, last)) or (None, None))[:2]
    flow.assume(result.name, [*leading, *known], flow.dtype(x))
    return result


def _sampling(op: Call) -> dict[str, str]:
    mode, corners = _MODES[op.kind.partition("_")[0]], op.attr("align_corners", True)
    centres = mode == "cubic" or (mode == "linear" and op.attr("align_mode", 1) == 0)
    coordinates = "align_corners" if corners else "pytorch_half_pixel" if centres else "asymmetric"
    rounding = {"nearest_mode": "round_prefer_ceil" if corners else "floor"} if mode == "nearest" else {}
    return {"mode": mode, "coordinate_transformation_mode": coordinates, **rounding}
