"""The rows and the verdict of a comparison."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from foldviz.drift.blocks import Span
from foldviz.drift.boundaries import Boundary
from foldviz.drift.rounding import SATURATED_STEP, NumberType
from foldviz.drift.sums import Sums
from foldviz.graph import Node
from foldviz.text import counted

if TYPE_CHECKING:
    from foldviz.drift.bench import Bench
    from foldviz.drift.recorded import RecordedBench

LAYER_COLUMNS = ("name", "kind", "converted_name", "error", "expected", "own_error", "suspect", "cosine", "sqnr")


class LayerDrift:
    """A matched layer, with the BatchNorm and activation behind it, measured at its result over all the data."""

    def __init__(self, bench: "Bench | RecordedBench", span: Span, name: str, block: Callable[[], Span]) -> None:
        self._bench, self._span, self._block = bench, span, block
        self.name, self.kind = name, span.kind
        self.boundary: Boundary = span.output
        self.tensor = span.output.original
        self.channels: Sums = bench.drift[span.output]  # .error, .largest, .cosine and .sqnr, an entry per channel
        self.nodes, self.converted_nodes = _names(span.nodes), _names(span.converted_nodes)
        self.labels, self.converted_labels = _labels(span.nodes), _labels(span.converted_nodes)

    @property
    def converted_name(self) -> str:
        return self._span.converted_name

    @property
    def shape(self) -> tuple[int, ...]:
        """For the smallest batch."""
        return self.boundary.shape

    @property
    def error(self) -> float:
        """The relative L2 error, with all that it inherits. Infinite where there is NaN, infinity or another shape."""
        return self.channels.overall

    @property
    def expected(self) -> float:
        """The top of the band within which rounding explains `error`."""
        return self._bench.band[self.boundary]

    @property
    def largest(self) -> float:
        return float(self.channels.largest.max())

    @property
    def cosine(self) -> float:
        return float(self.channels.total().cosine[0])

    @property
    def sqnr(self) -> float:
        return float(self.channels.total().sqnr[0])

    @cached_property
    def block(self) -> Span:
        """The layer alone; or with its neighbours, where a fold moved a map between them."""
        return self._block()

    @property
    def own_error(self) -> float:
        return self.block.own_error

    @property
    def suspect(self) -> bool:
        return self.block.suspect

    def __repr__(self) -> str:
        return f"<LayerDrift {self.name!r}: {counted(len(self.channels), 'channel')}, error {self.error:.1e}>"


class Unmatched(NamedTuple):
    side: str  # "original" or "converted"
    name: str
    kind: str


@dataclass(frozen=True, repr=False)
class Verdict:
    same: bool
    output_error: float  # relative L2, of the output where it is largest
    collapsed: bool  # no block is at fault, yet the outputs are ruined
    text: str

    @classmethod
    def of(
        cls, outputs: Sequence[LayerDrift], suspects: Sequence[Span], objection: str, kind: NumberType, data: str
    ) -> "Verdict":
        """`data` says what the networks ran on."""
        error = max(row.error for row in outputs)
        # Where a sigmoid gives next to 0 throughout, its last digit is all that there is.
        ruined = [row for row in outputs if not row.error <= kind.ruin]
        faint = [row for row in ruined if row.block.saturates and row.largest <= 2 * SATURATED_STEP]
        size = f"The outputs differ by {error:.1e} (relative L2) on {data}."
        if faint and faint == ruined:
            size += f" That is large only because '{faint[0].tensor}' is next to zero on this data."
        if not math.isfinite(error):
            size = f"On {data}, the outputs hold NaN or infinity, or differ in shape."
        collapsed = not suspects and faint != ruined
        if suspects:
            first, others = suspects[0], len(suspects) - 1
            more = f", and in {counted(others, 'more block')}" if others else ""
            if first.non_finite:
                head = f"NaN or infinity starts at '{first.name}' in the {first.non_finite} network{more}."
            else:
                head = f"Not the same: the difference is more than {kind.name} rounding at '{first.name}'{more}."
        elif objection:
            head = f"Not the same: {objection}."
        elif collapsed and math.isfinite(error):
            head = f"Not the same: no block is at fault, but {kind.name} rounding alone ruins the outputs."
        elif collapsed:
            head = "Not the same."
        elif not error:
            head, size = "No fault found.", f"The outputs are identical on {data}."
        else:
            head = f"No fault found; the difference is {'' if kind.name == 'float32' else kind.name + ' '}rounding."
        return cls(not (suspects or objection or collapsed), error, collapsed, f"{head} {size}")

    def __bool__(self) -> bool:
        return self.same

    def __repr__(self) -> str:
        return self.text


def _names(nodes: Sequence[Node]) -> tuple[str, ...]:
    return tuple(node.name for node in nodes)


def _labels(nodes: Sequence[Node]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(node.label for node in nodes))
