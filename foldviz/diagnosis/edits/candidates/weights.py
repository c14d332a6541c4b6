"""How a weight differs, once copying the original's has made the block agree."""

from collections.abc import Sequence

import numpy as np

from foldviz.diagnosis.contrast import Contrast
from foldviz.diagnosis.edits.operations import Operation
from foldviz.diagnosis.edits.orders import Order, order_of, parts_of
from foldviz.diagnosis.edits.pairing import Pairing
from foldviz.diagnosis.edits.storing import quantised
from foldviz.diagnosis.edits.trial import Correction
from foldviz.drift.matching.fingerprints import CHANNELS, first_filters
from foldviz.drift.measuring import relative_error
from foldviz.graph import Array, Graph
from foldviz.text import counted, listed, percent, shape_text

UNRELATED = 0.5  # a correlation below this is that of weights which were never copied
GATES = {"LSTM": ("input", "output", "forget", "cell"), "GRU": ("update", "reset", "hidden")}  # in ONNX's order
SHOWN = 96  # a contrast keeps at most so many rows and columns
WeightChange = tuple[Operation, Operation, str]


def weight_correction(pairing: Pairing, changes: Sequence[WeightChange], twin: Graph) -> Correction:
    one, other, name = changes[0]
    names = [each for _, _, each in changes]
    (x, y), tolerance = _arrays(one, other, name), 2 * pairing.rounding(other, name)
    subject, target = f"the {listed(names)} of {one.head.title}", other.head.title
    start = one.head if one.layer else one.settings[name].node
    has, it = ("has", "it") if len(names) == 1 else ("have", "them")

    def correction(cause: str, explanation: str, fix: str, how: object, order: Order | None = None) -> Correction:
        contrast = _contrast(f"{name} of {one.head.title}", x, y, order)
        return Correction(cause, start, explanation, fix, (cause, how), twin, contrast)

    if "bias" in names and (clipped := _saturated(pairing, other)):
        explanation = (
            f"the quantised bias of {one.head.title} saturates int32 in {counted(clipped, 'channel')}. Its scale is "
            "the input's times the weight's, and their weights are next to zero."
        )
        return correction(
            "bias-int32-clipped", explanation, "Widen those channels' weight scales until the bias fits.", ""
        )
    if len(changes) == 2 and relative_error(_arrays(*changes[1])[0], y) <= tolerance:
        explanation = f"{subject} changed places."
        return correction("weights-rearranged", explanation, f"Give {target} the two in the other order.", "operands")
    if order := _order(pairing, one, x, y, tolerance):
        explanation = f"{subject} {has} the right values, but {_in_gates(one, order) or order.text}."
        fix = f"Undo that order where the converter copies {it} into {target}."
        return correction("weights-rearranged", explanation, fix, order.text.partition(":")[0], order)
    if name == "weight" and (owner := _owner(pairing, one, other)):
        title, exchanged = owner
        explanation = f"{subject} {has} the values of {title}" + (": the two changed places." if exchanged else ".")
        cause = "weights-rearranged" if exchanged else "weights-differ"
        return correction(cause, explanation, "Check which name each of the two is loaded from.", "exchanged")
    hows = [(each, *_how(*_arrays(a, b, each), 2 * pairing.rounding(b, each))) for a, b, each in changes]
    explanation = f"the {name} of {one.head.title} {hows[0][2]}." + "".join(
        f" Its {n} {text}." for n, _, text in hows[1:]
    )
    fix = f"Copy the original's {listed(names)} into {target}, and look for names that loading skipped."
    if norms := [node for node in pairing.trial.block.nodes if node.op == "BatchNormalization"]:
        if hows[0][1] in ("factors", "factor") or names == ["bias"]:
            explanation += f" The original's is as it should be with {listed(n.title for n in norms)} folded in."
        if hows[0][1] == "factors":
            explanation += " Another variance or scale in that BatchNorm, such as stale statistics, does this."
            fix = "Fold with the BatchNorm's final statistics and weights, from the same checkpoint as the rest."
    return correction("weights-differ", explanation, fix, (name, hows[0][1]))


def _arrays(one: Operation, other: Operation, name: str) -> tuple[Array, Array]:
    """In float32, without the axes of size 1 that broadcasting needs. An absent one is neutral."""
    values = [each.settings[name].value for each in (one, other)]
    like = next(value for value in values if value is not None)
    x, y = (np.full(np.shape(like), name == "scale", "f") if v is None else np.asarray(v, "f") for v in values)
    if x.shape != y.shape or not one.layer:
        x, y = np.atleast_1d(x.squeeze()), np.atleast_1d(y.squeeze())
    elif one.layer.node.op == "ConvTranspose" and name == "weight":
        x, y = (one.layer.kernel.filters(w).reshape(one.layer.kernel.outputs, -1, *w.shape[2:]) for w in (x, y))
    return x, y


def _saturated(pairing: Pairing, layer: Operation) -> int:
    grids = (quantised(pairing.twin, name) for name in layer.settings["bias"].node.inputs)
    levels = [grid.levels for grid in grids if grid and grid.levels.dtype == np.int32]
    return int((np.abs(levels[0].astype(float)) >= 2**31 - 256).sum()) if levels else 0


def _order(pairing: Pairing, one: Operation, x: Array, y: Array, tolerance: float) -> Order | None:
    axes: Sequence[str] = ()
    if one.layer and x.ndim > 1:
        window = {1: ["length"], 2: ["height", "width"], 3: ["depth", "height", "width"]}.get(x.ndim - 2, [])
        axes = ["the outputs", "the inputs", *window]
    if order := order_of(x, y, tolerance, axes if len(axes) == x.ndim else ()):
        return order
    # The weight may have been rearranged before its BatchNorm was folded in.
    changes = (
        pairing.trial.block.models.original.folds.get(one.head.name, ()) if one.layer and x.shape == y.shape else ()
    )
    if scales := [change.scale for change in changes if change.side == "output"]:
        scale = np.prod(scales, axis=0).reshape(-1, *[1] * (x.ndim - 1))
        return order_of(x / scale, y / scale, tolerance, axes if len(axes) == x.ndim else ())
    return None


def _in_gates(one: Operation, order: Order) -> str:
    gates, parts = GATES.get(one.kind, ()), parts_of(order.slices) if order.slices is not None else []
    if not gates or sorted(parts) != list(range(len(gates))):
        return ""
    return (
        f"with the gates in the order {', '.join(gates[part] for part in parts)}, where ONNX reads {', '.join(gates)}"
    )


def _owner(pairing: Pairing, one: Operation, other: Operation) -> tuple[str, bool] | None:
    """The original's layer whose weights the converted one has, and whether that layer got this one's in turn."""
    models = pairing.trial.block.models

    def holds(converted: str, original: str) -> bool:
        y, x = (
            first_filters(side, layer, CHANNELS, CHANNELS)
            for side, layer in (
                (models.converted, models.linear[converted].converted),
                (models.original, models.linear[original].original),
            )
        )
        if x.shape != y.shape or x[0].size < 4:
            return False
        x, y = (rows.reshape(len(rows), -1) for rows in (x, y))
        return bool(np.median(np.abs(np.vecdot(x, y)) / np.sqrt(np.vecdot(x, x) * np.vecdot(y, y))) > 0.99)

    if (own := one.head.name) not in models.linear or holds(own, own):
        return None
    owner = next((name for name in models.linear if holds(own, name)), None)
    return (models.linear[owner].original.node.title, holds(owner, own)) if owner else None


def _how(x: Array, y: Array, tolerance: float) -> tuple[str, str]:
    """A key for the kind of difference, and its description."""
    if x.shape != y.shape:
        return "shape", f"is {shape_text(y.shape)} instead of {shape_text(x.shape)}"
    if (y == y.flat[0]).all():
        return (
            "constant",
            "is all zeros, or missing" if not y.any() else f"is {y.flat[0]:.4g} throughout, as if never loaded",
        )
    x, y = (np.nan_to_num(array.reshape(len(array), -1)).clip(-1e9, 1e9) for array in (x, y))
    limit, errors = tolerance * np.linalg.norm(y), np.linalg.norm(y - x, axis=1)
    wrong = np.flatnonzero(errors > 3 * np.maximum(limit / np.sqrt(len(x)), tolerance * np.linalg.norm(x, axis=1)))
    if 0 < len(wrong) <= len(x) / 2 and np.linalg.norm(np.delete(errors, wrong)) <= limit:
        verb = "differs" if y[wrong].any() else "is zero"
        return "channels", f"{verb} in {len(wrong)} of {counted(len(x), 'channel')}: {listed(map(str, wrong), 6)}"
    if np.linalg.norm(y - (factor := np.vdot(x, y) / (np.vdot(x, x) or 1)) * x) <= limit:
        return "factor", f"is {factor:.4g} times the original's"
    if np.linalg.norm(y - x - (offset := (y - x).mean())) <= limit:
        return "offset", f"is the original's plus {offset:.4g}"
    factors = np.vecdot(x, y) / (np.vecdot(x, x) + 1e-30)
    if x.shape[1] > 1 and np.linalg.norm(y - factors[:, None] * x) <= limit:
        return "factors", f"has another factor in each channel, from {factors.min():.3g} to {factors.max():.3g}"
    if x.shape[1] > 1 and abs(correlation := np.corrcoef(x.ravel(), y.ravel())[0, 1]) < UNRELATED:
        return "unrelated", (
            f"is unrelated to the original's (correlation {correlation:.2f}, standard deviation {y.std():.2g} against "
            f"{x.std():.2g}), like initial values that were never loaded"
        )
    return (
        "other",
        f"differs from the original's by {percent(float(np.linalg.norm(errors) / (np.linalg.norm(x) or 1)))}",
    )


def _contrast(title: str, x: Array, y: Array, order: Order | None) -> Contrast:
    positions = order.slices if order and order.axis == 0 else None

    def shown(array: Array) -> Array:
        matrix = array.reshape(len(array), -1)
        if array.ndim > 2:  # whole filters show a flip
            return matrix[:: -(-len(matrix) // SHOWN), :SHOWN].copy()
        return matrix[:: -(-len(matrix) // SHOWN), :: -(-matrix.shape[1] // SHOWN)].copy()

    return Contrast("weights", title, shown(x), shown(y), positions=positions, rows=len(x))
