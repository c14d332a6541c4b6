"""The search for the smallest edit that makes a block agree. The plainest descriptions are tried first."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain

from foldviz.diagnosis.edits.candidates.activations import absorbed_relu, other_activation
from foldviz.diagnosis.edits.candidates.batchnorms import batch_statistics, folded_across_activation
from foldviz.diagnosis.edits.candidates.operators import (
    added_operator,
    missing_operator,
    other_operator,
    repeated_activation,
)
from foldviz.diagnosis.edits.candidates.settings import other_settings
from foldviz.diagnosis.edits.candidates.wiring import (
    exchanged_layers,
    other_source,
    rearranged_values,
    swapped_operands,
)
from foldviz.diagnosis.edits.form import Form
from foldviz.diagnosis.edits.fused import spelt_out
from foldviz.diagnosis.edits.pairing import Pairing
from foldviz.diagnosis.edits.trial import Correction, Trial
from foldviz.diagnosis.reproduction import distance, length
from foldviz.drift.matching.canonical_graph import WEIGHT_FOLDS
from foldviz.drift.matching.norms import FUSED_NORMS
from foldviz.errors import CannotRun
from foldviz.folding import fold

Candidates = Callable[[Pairing], Iterator[Correction]]
FIRST: list[Candidates] = [repeated_activation, other_activation, other_settings, batch_statistics, swapped_operands]
FIRST += [folded_across_activation, missing_operator, added_operator, other_source, exchanged_layers]
BY_NODE: list[Candidates] = [other_settings, swapped_operands, missing_operator, added_operator]
LAST: list[Candidates] = [partial(other_activation, any_curve=True), absorbed_relu, other_operator, rearranged_values]
TWICE: list[Candidates] = [partial(missing_operator, twice=True), partial(added_operator, twice=True)]


def smallest_edit(trial: Trial) -> Correction | None:
    return next((found for pairing, kinds in _stages(trial) for kind in kinds for found in kind(pairing)), None)


def plainest_edit(trial: Trial) -> Correction | None:
    """Only another setting or activation is looked for, in the sides as they are written."""
    pairing = Pairing(trial, trial.original, trial.twin, whole=True)
    pairing.changed = [(one, other) for one, other in pairing.changed if not one.layer]
    return next(chain(other_activation(pairing), other_settings(pairing)), None)


def _stages(trial: Trial) -> Iterator[tuple[Pairing, list[Candidates]]]:
    """The sides as they are written; then with the original folded; with fused operators spelt out; node by node."""
    original, twin = trial.original, trial.twin
    pairings = [Pairing(trial, original, twin, whole=True)]
    yield pairings[0], FIRST
    if (folded := fold(original.graph, (*WEIGHT_FOLDS, "branches"), target="onnx")).nodes != original.graph.nodes:
        pairings.append(Pairing(trial, Form(trial.block, folded, original.feeds), twin, whole=True))
        yield pairings[-1], [other_settings, added_operator]
    if (spelt := (_spelt_out(original, twin), _spelt_out(twin, original))) != (original, twin):
        pairings.append(Pairing(trial, *spelt, whole=True))
        yield pairings[-1], FIRST
        if spelt[1] is not twin and pairings[1:-1]:
            yield Pairing(trial, pairings[1].original, spelt[1], whole=True), [other_settings]
    if len({any(node.op in FUSED_NORMS for node in form.nodes) for form in spelt}) > 1:
        spelt = _spelt_out(spelt[0]), _spelt_out(spelt[1])
    by_node = Pairing(trial, *spelt, whole=False)
    yield by_node, BY_NODE
    yield from ((pairing, LAST) for pairing in pairings)
    yield by_node, [other_operator]
    yield from ((pairing, TWICE) for pairing in (pairings[0], by_node))


def _spelt_out(form: Form, other: Form | None = None) -> Form:
    """The form itself, unless it has fused operators and their spelling computes the same."""
    block = form.block
    with suppress(CannotRun, ValueError, IndexError):  # a variant of an operator that its spelling does not cover
        if (graph := spelt_out(form, other)) is not form.graph:
            results = block.run(form.graph, form.feeds)
            if distance(results, block.run(graph, form.feeds)) <= block.limit * length(results):
                return Form(block, graph, form.feeds)
    return form
