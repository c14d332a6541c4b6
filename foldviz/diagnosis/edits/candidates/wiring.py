"""The right operators on the wrong operands, or on the right values in another order."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations, islice, permutations, product

import numpy as np

from foldviz.diagnosis.contrast import Contrast
from foldviz.diagnosis.edits.form import SHUFFLES, Form
from foldviz.diagnosis.edits.operations import Operation
from foldviz.diagnosis.edits.orders import order_of
from foldviz.diagnosis.edits.pairing import Pairing
from foldviz.diagnosis.edits.rewriting import excerpt, graft
from foldviz.diagnosis.edits.trial import Correction
from foldviz.graph import Graph, Node
from foldviz.text import listed

_COMMUTATIVE = ("Add", "Mul", "Sum", "Max", "Min", "And", "Or", "Equal")


def swapped_operands(pairing: Pairing) -> Iterator[Correction]:
    twin = pairing.twin
    for node in twin.nodes:
        partners = [one for one, other in pairing.equal + pairing.changed if node in other.nodes]
        partners = partners or [one for one in pairing.only_original if any(own.op == node.op for own in one.nodes)]
        for inputs in _other_orders(pairing, node, partners[0]) if partners else ():
            if not (edited := pairing.trial.twin_agrees(partial(_with_inputs, twin, [(node, inputs)]))):
                continue
            own = next((each for each in partners[0].nodes if each.op == node.op), partners[0].head)
            names = dict(zip(inputs, own.inputs, strict=False)) if len(inputs) == len(own.inputs) else {}
            found, wanted = (", ".join(repr(names.get(x, x)) for x in side if x) for side in (node.inputs, inputs))
            explanation = f"the operands of {own.title} are swapped: their order is {found} instead of {wanted}."
            cause = "values-rearranged" if node.op == "Concat" else "operands-swapped"
            contrast = Contrast("settings", own.title, {"operands": wanted}, {"operands": found})
            fix = f"Give the converted {node.title} its operands in the original's order."
            yield Correction(cause, own, explanation, fix, (cause, node.op), edited, contrast)


def other_source(pairing: Pairing) -> Iterator[Correction]:
    """The two blocks do not start from the same tensors."""
    block, twin = pairing.trial.block, pairing.twin
    read = {name for node in twin.nodes for name in node.inputs}
    theirs = {start.converted: start.original for start in block.converted_inputs}
    needed = [start for start in block.inputs if any(start.original in node.inputs for node in pairing.original.nodes)]
    ours = {start.converted: start.original for start in needed if start.converted in twin.data}
    unread, extra = [name for name in ours if name not in read], [name for name in read if name in theirs.keys() - ours]
    wrong = sorted(extra) + [
        name for node in twin.nodes if len(twin.operands(node)) > 1 for name in twin.operands(node)
    ]
    for old, new in dict.fromkeys(product(wrong, unread or (list(ours) if extra else []))):
        readers = twin.readers(old)
        for nodes in dict.fromkeys([tuple(readers), *((reader,) for reader in readers)]):
            edits = [(node, tuple(new if name == old else name for name in node.inputs)) for node in nodes]
            if not (edited := pairing.trial.twin_agrees(partial(_with_inputs, twin, edits))):
                continue
            own = pairing.original.readers(ours[new])[0]
            found = theirs.get(old) or next((name for name, same in pairing.common.items() if same == old), old)
            explanation = (
                f"{own.title} reads {found!r} in the converted network, where the original reads {ours[new]!r}."
            )
            fix = f"Feed {ours[new]!r} to the converted {nodes[0].title}."
            if {old, new} <= {start.converted for start in block.models.inputs}:
                explanation += " The two inputs are swapped."
                fix = "List the inputs' names in the order in which the model takes them when you export it."
            contrast = Contrast("settings", own.title, {"reads": ours[new]}, {"reads": found})
            yield Correction("operands-swapped", own, explanation, fix, frozenset((old, new)), edited, contrast)


def exchanged_layers(pairing: Pairing) -> Iterator[Correction]:
    """Two layers of one block, each with the other's weights, cancel in the pairing."""
    layers = [(one, other) for one, other in pairing.equal if one.layer]
    for (one, first), (other, second) in islice(combinations(layers, 2), 6):
        if np.shape(first.settings["weight"].value) != np.shape(second.settings["weight"].value):
            continue
        if edited := pairing.trial.twin_agrees(partial(_with_exchanged_weights, pairing.twin, first, second)):
            explanation = f"the weights of {one.head.title} and {other.head.title} changed places."
            fix = "Check which name, or which part of a joint weight, each of the two is loaded from."
            yield Correction(
                "weights-rearranged", one.head, explanation, fix, ("weights-rearranged", "exchanged"), edited
            )


def rearranged_values(pairing: Pairing) -> Iterator[Correction]:
    """An operand or the result holds the right values in other places, whichever operators moved them."""
    original, twin, trial = pairing.original, pairing.twin, pairing.trial
    places = [pair for one, other in pairing.equal for pair in zip(one.inputs, other.inputs, strict=False)]
    for ours, theirs in dict.fromkeys([*places, (original.output, twin.output)]):
        x, y = original.value(ours), twin.value(theirs)
        is_result = theirs == twin.output
        if x is None or y is None or not (is_result or theirs in twin.graph.producers):
            continue
        y = trial.block.output.to_original(y) if is_result else y
        axes = ("the batch", "the channels", "height", "width") if x.ndim == 4 and trial.block.output.axis == 1 else ()
        movers = _movers(original, ours)
        moved = bool(movers) and movers[0].inputs[0] in pairing.common
        if not (order := order_of(x, y, trial.block.limit, axes, moved)):
            continue
        inputs = {name: own for name, own in pairing.common.items() if name != ours}
        edited = trial.twin_agrees(partial(graft, twin, theirs, original, ours, inputs))
        if not edited and is_result:
            trial.residual = 0.0
        elif not edited:
            batches = zip(twin.feeds, original.batches, twin.batches, strict=True)
            feeds = [given | {theirs: a[ours].reshape(b[theirs].shape).astype(y.dtype)} for given, a, b in batches]
            if not trial.twin_agrees(partial(excerpt, twin, twin.output, [theirs]), feeds):
                continue
        these, those = (listed(map(_spelling, nodes)) or "nothing" for nodes in (movers, _movers(twin, theirs)))
        explanation = (
            f"{ours!r} has the right values, but {order.text}. The original orders them with {these}, and the "
            f"converted network with {those}."
        )
        contrast = Contrast("settings", repr(ours), {"ordered by": these}, {"ordered by": those})
        fix = f"Order the values as the original does, with {these}."
        yield Correction("values-rearranged", movers[0] if movers else ours, explanation, fix, those, edited, contrast)


def _other_orders(pairing: Pairing, node: Node, partner: Operation) -> list[tuple[str, ...]]:
    if node.op in _COMMUTATIVE:
        return []
    is_data = [name in pairing.twin.data or node.op in ("Sub", "Div", "Pow", "Where", "Concat") for name in node.inputs]
    slots = [slot for slot in range(node.op == "Where", len(node.inputs)) if is_data[slot]]
    orders = permutations(slots) if len(slots) <= 4 else [slots[::-1]]
    found = [
        tuple(node.inputs[dict(zip(slots, o, strict=True)).get(i, i)] for i in range(len(node.inputs))) for o in orders
    ]
    if len(slots) > 4:  # too many to try, so their values tell
        found.insert(0, tuple(pairing.common.get(name, "") for name in partner.head.inputs))
    return [inputs for inputs in dict.fromkeys(found) if inputs != node.inputs]


def _with_inputs(form: Form, edits: Sequence[tuple[Node, tuple[str, ...]]]) -> Graph:
    draft = form.draft()
    for node, inputs in edits:
        draft.put(node.replaced(inputs=inputs))
    return draft.graph()


def _with_exchanged_weights(form: Form, one: Operation, other: Operation) -> Graph:
    draft = form.draft()
    for target, source in permutations((one, other)):
        target.write(draft, form, {name: source.settings[name].value for name in ("weight", "bias")})
    return draft.graph()


def _movers(form: Form, tensor: str) -> list[Node]:
    """The last run of nodes ahead of a tensor that only move values."""
    nodes: list[Node] = []
    while (node := form.graph.producers.get(tensor)) and not (nodes and node.op not in SHUFFLES):
        nodes[:0] = [node] * (node.op in SHUFFLES)
        tensor = form.operands(node)[0]
    return nodes


def _spelling(node: Node) -> str:
    settings = ", ".join(f"{name} {value}" for name, value in node.attrs.items() if name != "allowzero")
    return f"{node.kind} ({settings})" if settings else node.kind
