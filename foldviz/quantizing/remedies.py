"""The ways to quantise a network again. Each is tried with ONNX Runtime's quantiser, and kept only if it helps."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from foldviz.errors import FoldvizError
from foldviz.folding import Stepper
from foldviz.folding.affine.linear import LINEAR_OPS
from foldviz.graph import Editor, Graph
from foldviz.progress import checkpoint
from foldviz.quantizing.calibration import leading, measure
from foldviz.quantizing.equalizing import equalized
from foldviz.quantizing.noise import Target
from foldviz.quantizing.output_error import output_error, outputs_of
from foldviz.quantizing.qdq import OPSET, Quantizer
from foldviz.quantizing.quantizer import quantize_on
from foldviz.quantizing.widening import costliest, mixed_joins, nodes_of
from foldviz.runtime.data.feeds import Feeds, rows_in
from foldviz.table import Table
from foldviz.text import counted, html_text, percent, printable

HELPS = 0.8  # a remedy must leave at most this share of the error; less of a fall may be chance
WIDENED_SHARE, MOST_WIDENED = 0.8, 0.1  # of all squared errors, and of all tensors
MAX_GROWTH = 2  # a result with so many times the bytes of an all-8-bit one no longer counts as quantised
PERCENTILE_SAMPLES = 16  # ONNX Runtime takes long over each


@dataclass(frozen=True, eq=False)
class Remedy:
    name: str  # "fold-first", "per-channel", "recalibrate", "percentile", "equalize", "widen" or "quantize"
    error: float  # of the outputs, relative L2
    advice: str
    per_channel: bool
    network: Graph = field(repr=False)  # the result that was measured
    nodes_to_exclude: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{percent(self.error)}: {self.advice}"


class Remedies(Table[Remedy]):
    """The best first. The caption says what they were measured on, or why there are none."""

    def __init__(self, rows: Sequence[Remedy] = (), caption: str = "") -> None:
        super().__init__(rows, ("name", "error", "advice", "per_channel", "nodes_to_exclude"), caption)

    def __repr__(self) -> str:
        return "\n".join(map(printable, [self.caption, *(f"  {remedy}" for remedy in self)])) or "No remedies."

    def _repr_html_(self) -> str:
        items = "".join(f"<li>{html_text(printable(str(remedy)))}</li>" for remedy in self)
        return f"<p>{html_text(self.caption or 'No remedies.')}</p><ul>{items}</ul>"


class Style(NamedTuple):
    """How a twin was quantised. A remedy changes one thing, and keeps the rest."""

    folded: bool
    per_channel: bool
    signed: bool

    @classmethod
    def of(cls, twin: Graph, folded: Graph) -> "Style":
        editor = Editor(twin)
        weights = (twin.producers.get(node.operand(1)) for node in twin.nodes if node.is_op(*LINEAR_OPS))
        scales = (editor.constant(node.inputs[1]) for node in weights if node and node.op == "DequantizeLinear")
        zeros = (editor.constant(node.operand(2)) for node in twin.nodes if node.op == "QuantizeLinear")
        return cls(
            twin.batchnorms <= folded.batchnorms,
            any(scale and scale.size > 1 for scale in scales),
            any(zero and zero.dtype == np.int8 for zero in zeros),
        )


def stored_bytes(network: Graph) -> int:
    """Of its matrices and filters."""
    return sum(tensor.nbytes for tensor in network.weights.values() if len(tensor.shape) > 1)


def try_remedies(
    original: Graph, twin: Graph, error: float, fitted: Sequence[Feeds], tried: Sequence[Feeds]
) -> Remedies:
    """They calibrate on `fitted`. `error` is the twin's on `tried`, where theirs is measured too."""
    right, found = outputs_of(original, tried), []
    for name, advice, per_channel, make in _candidates(original, twin, fitted, tried):
        checkpoint(f"Trying the remedy {name}")
        with suppress(FoldvizError):  # a remedy that cannot be carried out is none
            network, excluded = make()
            text = advice.format(nodes=list(excluded), count=counted(len(excluded), "node"))
            after = output_error(right, outputs_of(network, tried))
            found.append(Remedy(name, after, text, per_channel, network, tuple(excluded)))
    # Every trial calibrates anew, so a remedy gets no credit for what that does by itself.
    again = next((remedy for remedy in found if remedy.name == "recalibrate"), None)
    lowest = min(error, again.error) if again else error
    limit = MAX_GROWTH * min((stored_bytes(remedy.network) for remedy in found), default=0)
    helping = [each for each in found if each.error < HELPS * (error if each is again else lowest)]
    helping = [each for each in helping if each.name != "widen" or stored_bytes(each.network) <= limit]
    data = counted(sum(map(rows_in, tried)), "sample" if tried[0] is fitted[0] else "held-out sample")
    caption = f"Remedies that were tried, with the output error that each gives on {data} (now {percent(error)}):"
    none = f"No remedy that was tried lowers the output error of {percent(error)} by a fifth."
    return Remedies(sorted(helping, key=lambda remedy: remedy.error), caption if helping else none)


Make = Callable[[], tuple[Graph, Sequence[str]]]  # gives the quantised network, and the nodes that it leaves in float


def _candidates(
    original: Graph, twin: Graph, fitted: Sequence[Feeds], tried: Sequence[Feeds]
) -> Iterator[tuple[str, str, bool, Make]]:
    stepper = Stepper(original, target="onnx")
    folded = stepper.finish()
    style, statistics = Style.of(twin, folded), measure(folded, fitted)
    own, base = style.per_channel, folded if style.folded else original
    source = "fv.fold(net)" if style.folded and len(folded.nodes) < len(original.nodes) else "the original"

    def once(network: Graph, batches: Sequence[Feeds] = fitted, method: str = "MinMax") -> tuple[Graph, Sequence[str]]:
        with Quantizer(network, batches, method) as quantizer:
            return quantizer(own, signed=style.signed), ()

    def evened() -> tuple[Graph, Sequence[str]]:
        return once(equalized(stepper, statistics, Target(own)))

    def in_full(per_channel: bool) -> tuple[Graph, Sequence[str]]:
        result = quantize_on(original, fitted, tried, per_channel)
        return result.network, result.excluded

    options = {True: "", False: ", per_channel=False"}
    for per_channel in dict.fromkeys([own, True]):
        advice = f"Quantise with fv.quantize(net, inputs{options[per_channel]})."
        yield "quantize", advice, per_channel, partial(in_full, per_channel)
    if mixed_joins(folded, statistics):  # the rest would wipe out scores beside boxes, which the error does not show
        return
    with Quantizer(base, fitted) as quantizer:

        def widened() -> tuple[Graph, Sequence[str]]:
            rows = costliest(quantizer(own, signed=style.signed), base, fitted)
            count = int(np.searchsorted(np.cumsum([row.share for row in rows]), WIDENED_SHARE)) + 1
            nodes = nodes_of(rows[: min(count, max(1, int(MOST_WIDENED * len(rows))))])
            return quantizer(own, nodes, style.signed), nodes

        advice = f"Quantise {source} again, with asymmetric min-max ranges from these inputs."
        yield "recalibrate", advice, own, lambda: (quantizer(own, signed=style.signed), ())
        if not own:
            advice = "Give each channel of a weight its own scale: per_channel=True."
            advice += f" Convert the model to opset {OPSET} first." * (base.opset < OPSET)
            yield "per-channel", advice, True, lambda: (quantizer(True, signed=style.signed), ())
        yield "widen", f"Keep {{count}} of {source} in float: nodes_to_exclude={{nodes}}.", own, widened
    if not style.folded:
        yield "fold-first", "Fold first, and quantise fv.fold(net).", own, partial(once, folded)
    advice = "Let the ranges leave out the rarest values: calibrate_method=CalibrationMethod.Percentile."
    yield "percentile", advice, own, partial(once, base, leading(fitted, PERCENTILE_SAMPLES), "Percentile")
    yield "equalize", f"Equalise first, and quantise fv.equalize(net, inputs{options[own]}).", own, evened
