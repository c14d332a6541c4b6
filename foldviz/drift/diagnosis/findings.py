"""A comparison's findings, and its converted network without them."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from foldviz.drift.bench import Bench
from foldviz.drift.blocks import Span
from foldviz.drift.diagnosis.finding import Finding, Findings
from foldviz.drift.diagnosis.inquiry import Fault, Inquiry, Sighting
from foldviz.drift.diagnosis.mending import mended
from foldviz.drift.diagnosis.shared_quantisers import shared_quantisers
from foldviz.drift.diagnosis.wording import COLLAPSE, SHARED_QUANTISER, describe, parameters
from foldviz.drift.outcomes import Outcome
from foldviz.errors import FoldvizError
from foldviz.graph import Graph
from foldviz.progress import one_bar, track
from foldviz.text import listed

if TYPE_CHECKING:
    from foldviz.drift.comparison import Comparison

WORST_CHANNELS = 5
COSTLIEST = 0.6  # a collapse names the blocks that together have this share of all squared own errors
ROUNDS = 6  # of repair: putting a block right can push the values after it out of their quantisers' ranges


@one_bar()
@np.errstate(all="ignore")
def diagnose(comparison: "Comparison") -> Findings:
    """One finding for each fault, in the original's order."""
    if comparison.verdict.same:
        return Findings([])
    bench, inquiry = comparison.bench, Inquiry(comparison.bench, comparison.blocks)
    faults = _faults(comparison, inquiry)
    error = bench.output_error() if isinstance(bench, Bench) else math.nan
    findings = []
    for fault in track(faults, "Measuring each fault", len(faults)):
        block = fault.blocks[0]
        own = [node for seen in fault.sightings for node in seen.nodes]
        names = sorted({node.name for node in own}, key=bench.original.position.__getitem__)
        findings.append(
            Finding(
                fault.cause,
                comparison.layer(block.output.original).name,
                tuple(names) or (block.name,),
                tuple(dict.fromkeys(node.name for each in fault.blocks for node in each.converted_nodes)),
                _worst_channels(block),
                *describe(fault, inquiry.anatomy),
                parameters(fault),
                (error, _error_without(bench, fault, faults)) if isinstance(bench, Bench) else None,
                sum(map(bench.batching.samples, bench.feeds)),
            )
        )
    return Findings([*findings, *_objections(comparison)])


@np.errstate(all="ignore")
def repair(comparison: "Comparison") -> Graph:
    """The converted network with every faulty block put right. It is compared again, and returned only if it passes."""
    if not isinstance(comparison.bench, Bench):
        raise FoldvizError(f"{comparison.converted.name} holds recorded activations, which cannot be repaired.")
    for _ in range(ROUNDS):
        bench = comparison.bench
        assert isinstance(bench, Bench)
        if comparison.verdict.same:
            twin: Graph = comparison.converted
            return twin.derive(inexact=()) if twin.inexact else twin
        faults = [
            f for f in _faults(comparison, Inquiry(bench, comparison.blocks)) if f.blocks[0].non_finite != "original"
        ]
        # `against` runs the batches that are at hand, so it would not see a failure on larger ones.
        if not faults or faults[0].cause == COLLAPSE or bench.batching.failure:
            break
        comparison = comparison.against(mended(bench, faults))
    if not comparison.findings:
        raise FoldvizError(f"No fault was found that could be repaired. {comparison.verdict}")
    left = listed(f"{finding.cause} at '{finding.layer}'" for finding in comparison.findings)
    fixes = " ".join(dict.fromkeys(finding.fix for finding in comparison.findings))
    raise FoldvizError(f"{comparison.converted.name} cannot be repaired here, because this remains: {left}. {fixes}")


def _faults(comparison: "Comparison", inquiry: Inquiry) -> list[Fault]:
    if comparison.verdict.collapsed:
        if shared := list(shared_quantisers(comparison.bench, comparison.blocks)):
            return [
                Fault([Sighting(SHARED_QUANTISER, each.block, each.block.nodes, detail=each)], blocks=[each.block])
                for each in shared
            ]
        ranking = list(comparison.ranking)
        shares = np.cumsum([block.own_error**2 for block in ranking])
        blocks = ranking[: int(np.searchsorted(shares, COSTLIEST * shares[-1])) + 1]
        return [Fault([Sighting(COLLAPSE, block, block.nodes) for block in blocks], blocks=blocks)]
    return inquiry.faults()


def _worst_channels(block: Span) -> tuple[int, ...]:
    """Those that carry most of the error."""
    errors = block.own.dd
    if not block.exceeds_rounding():  # the error lies in small channels
        errors = block.own.error**2
    if len(errors) < 2 or (errors == math.inf).all():
        return ()
    worst = np.argsort(-errors, kind="stable")[:WORST_CHANNELS]
    return tuple(int(channel) for channel in worst if errors[channel] >= 1e-4 * errors.max() and errors[channel])


def _error_without(bench: Bench, fault: Fault, faults: list[Fault]) -> float:
    try:
        return bench.output_error(mended(bench, [fault], [other for other in faults if other is not fault]))
    except FoldvizError:
        return math.inf


def _objections(comparison: "Comparison") -> Iterator[Finding]:
    """The differences that no block shows."""
    for outcome, reason, remedy, nodes in comparison.verdict.objections:
        if outcome is Outcome.DIFFERENT:
            names = tuple(node.name for node in nodes or comparison.blocks[-1].nodes) or (comparison.layers[-1].name,)
            row = next((row for row in comparison.layers if names[0] in row.nodes), comparison.layers[-1])
            yield Finding("unknown", row.name, names, (), (), f"{reason[0].upper()}{reason[1:]}.", "", remedy)
