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
from foldviz.drift.diagnosis.wording import COLLAPSE, describe, missing_output, parameters
from foldviz.drift.streaming import samples_in
from foldviz.errors import FoldvizError
from foldviz.graph import Network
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
    bench, inquiry = comparison.bench, Inquiry(comparison.bench)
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
                (error, _error_without(bench, fault)) if isinstance(bench, Bench) else None,
                sum(samples_in(comparison.original, feeds) for feeds in bench.feeds),
            )
        )
    return Findings([*findings, *_missing_outputs(comparison)])


@np.errstate(all="ignore")
def repair(comparison: "Comparison") -> Network:
    """The converted network with every faulty block put right. It is compared again, and returned only if it passes."""
    if not isinstance(comparison.bench, Bench):
        raise FoldvizError(f"{comparison.converted.name} holds recorded activations, which cannot be repaired.")
    for _ in range(ROUNDS):
        bench = comparison.bench
        assert isinstance(bench, Bench)
        if comparison.verdict.same:
            return bench.twin.derive(inexact=()) if bench.twin.inexact else bench.twin
        faults = [f for f in _faults(comparison, Inquiry(bench)) if f.blocks[0].non_finite != "original"]
        if not faults or faults[0].cause == COLLAPSE:
            break
        comparison = comparison.against(mended(bench, faults))
    left = listed(f"{finding.cause} at '{finding.layer}'" for finding in comparison.findings)
    fixes = " ".join(dict.fromkeys(finding.fix for finding in comparison.findings))
    raise FoldvizError(f"{comparison.converted.name} cannot be repaired here, because this remains: {left}. {fixes}")


def _faults(comparison: "Comparison", inquiry: Inquiry) -> list[Fault]:
    if comparison.verdict.collapsed:
        ranking = list(comparison.ranking)
        shares = np.cumsum([block.own_error**2 for block in ranking])
        blocks = ranking[: int(np.searchsorted(shares, COSTLIEST * shares[-1])) + 1]
        return [Fault([Sighting(COLLAPSE, block, block.nodes) for block in blocks], blocks=blocks)]
    return inquiry.faults()


def _worst_channels(block: Span) -> tuple[int, ...]:
    """Those that carry most of the error."""
    errors = block.own.dd
    if len(errors) < 2 or (errors == math.inf).all():
        return ()
    worst = np.argsort(-errors, kind="stable")[:WORST_CHANNELS]
    return tuple(int(channel) for channel in worst if errors[channel] >= 1e-4 * errors.max() and errors[channel])


def _error_without(bench: Bench, fault: Fault) -> float:
    try:
        return bench.output_error(mended(bench, [fault]))
    except FoldvizError:
        return math.inf


def _missing_outputs(comparison: "Comparison") -> Iterator[Finding]:
    bench = comparison.bench
    paired = {end.original for end in bench.outputs}
    for port in comparison.original.outputs if isinstance(bench, Bench) else ():
        if port.name not in paired:
            node = comparison.original.producers.get(port.name)
            name = node.name if node else port.name
            yield Finding("unknown", comparison.layers[-1].name, (name,), (), (), *missing_output(port.name))
