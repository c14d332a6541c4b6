"""An operator or a branch that only one side has: the edit goes round it. Or another operator in its place."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, product
from typing import NamedTuple

from foldviz.diagnosis.contrast import Contrast
from foldviz.diagnosis.edits.candidates.batchnorms import training_mode
from foldviz.diagnosis.edits.candidates.settings import value_text
from foldviz.diagnosis.edits.form import CARRIERS, MOVERS, SHUFFLES, Form
from foldviz.diagnosis.edits.operations import Operation
from foldviz.diagnosis.edits.orders import order_of
from foldviz.diagnosis.edits.pairing import Pairing
from foldviz.diagnosis.edits.rewriting import bypass, graft
from foldviz.diagnosis.edits.trial import Correction
from foldviz.graph import Graph, Node
from foldviz.text import listed, shape_text

_ACTIVATIONS = ("activation", "Softmax", "LogSoftmax", "PRelu")
_CAPS = ("Clip", "Min", "Max")


class Shortcut(NamedTuple):
    last: Operation
    source: str  # an earlier tensor that could stand for its result
    length: int  # how many more operations lie between the two


def missing_operator(pairing: Pairing, twice: bool = False) -> Iterator[Correction]:
    """With `twice`, the same is missing in two places of the block, as on the way of both queries and keys."""
    form, trial = pairing.original, pairing.trial
    for shortcuts in _choices(form, pairing.surplus(in_original=True), twice):
        if not (edited := trial.original_agrees(partial(_without, pairing, form, shortcuts))):
            continue
        (last, source, _), twin = shortcuts[0], None
        if source in pairing.common and last.kind != "Pad" and not twice:
            inputs = {name: own for name, own in pairing.common.items() if name != last.output}
            twin = trial.twin_agrees(partial(graft, pairing.twin, inputs[source], form, last.output, inputs))
        gone = _gone(form, edited, last)
        explanation = f"the converted network lacks {_described(pairing, form, last, gone, source)}."
        if last.kind == "Pad":
            explanation += " The next operator pads for itself, if at all, which gives other values at the border."
        fix = f"Put {listed(each.last.head.title for each in shortcuts)} back, with all that it reads."
        correction = Correction("operator-missing", gone[0], explanation, fix, last.kind, twin, _contrast(gone, True))
        yield _as_rearrangement(form, shortcuts[0], gone, correction)


def added_operator(pairing: Pairing, twice: bool = False) -> Iterator[Correction]:
    form, trial = pairing.twin, pairing.trial
    for shortcuts in _choices(form, pairing.surplus(in_original=False)[::-1], twice):
        if not (edited := trial.twin_agrees(partial(_without, pairing, form, shortcuts))):
            continue
        last, source, _ = shortcuts[0]
        gone, place = _gone(form, edited, last), _counterpart(pairing, source)
        if last.kind == "Dropout":
            yield training_mode(last.head, edited, behind=place)
        extra = _described(pairing, form, last, gone, source)
        explanation = f"the converted network has an extra step, which the original lacks: {extra}."
        fix = f"Remove {listed(each.last.head.title for each in shortcuts)}."
        correction = Correction("operator-added", place, explanation, fix, last.kind, edited, _contrast(gone, False))
        yield _as_rearrangement(form, shortcuts[0], gone, correction)


def repeated_activation(pairing: Pairing) -> Iterator[Correction]:
    """One activation behind another makes a single curve, and yet is an operator more or less."""
    changed = [pair for pair in pairing.changed if pair[0].kind == "activation"]
    spellings = [[[node.op for node in each.nodes if node.op not in CARRIERS] for each in pair] for pair in changed]
    for these, those in spellings:
        short, long = sorted((these, those), key=len)
        extra = (
            long[len(short) :] if long[: len(short)] == short else long[: -len(short)] * (long[-len(short) :] == short)
        )
        if len(extra) == 1 and extra[0] not in _CAPS:
            by_node = Pairing(pairing.trial, pairing.original, pairing.twin, whole=False)
            side = by_node.original if long is these else by_node.twin
            if all(len(side.operands(each.head)) == 1 for each in by_node.surplus(long is these)):
                yield from (missing_operator if long is these else added_operator)(by_node)


def other_operator(pairing: Pairing) -> Iterator[Correction]:
    original, twin, trial = pairing.original, pairing.twin, pairing.trial
    lost, gained = (pairing.surplus(side) for side in (True, False))
    for one, other in product(lost, gained):
        if (
            len(one.inputs) != len(other.inputs)
            or _is_namesake(one, other)
            or not MOVERS.isdisjoint((one.kind, other.kind))
        ):
            continue
        for operands in (other.inputs, other.inputs[::-1])[: len(other.inputs)]:
            inputs = dict(zip(one.inputs, operands, strict=True))
            edited = trial.twin_agrees(partial(graft, twin, other.output, original, one.output, inputs))
            reverse = partial(graft, original, one.output, twin, other.output, {b: a for a, b in inputs.items()})
            if edited or trial.original_agrees(reverse):
                this, that = _name(pairing, one), _name(pairing, other)
                explanation = f"{this} is missing: the converted network has {that} in its place."
                if (one.kind, other.kind) == ("LayerNorm", "RMSNorm"):
                    explanation += " That does not subtract the mean."
                cause = "activation-differs" if {one.kind, other.kind} <= set(_ACTIVATIONS) else "operator-missing"
                contrast = Contrast("settings", one.head.title, {"operator": this}, {"operator": that})
                fix = f"Compute {this} instead of {that}."
                yield Correction(cause, one.head, explanation, fix, (one.kind, other.kind), edited, contrast)


def _is_namesake(one: Operation, other: Operation) -> bool:
    """The same operator, recognised as part of something larger on one side only."""
    return one.head.op == other.head.op and min(len(one.nodes), len(other.nodes)) == 1


def _choices(form: Form, surplus: Sequence[Operation], twice: bool) -> list[tuple[Shortcut, ...]]:
    """The shortest ways round come first."""
    found = sorted(_shortcuts(form, surplus), key=lambda each: each.length)
    if not twice:
        return [(each,) for each in found]
    pairs = combinations(found, 2)
    return [(a, b) for a, b in pairs if a.last is not b.last and (a.last.kind, a.length) == (b.last.kind, b.length)]


def _shortcuts(form: Form, surplus: Sequence[Operation]) -> Iterator[Shortcut]:
    writers = {each.output: each for each in surplus}
    for last in surplus:
        reached = dict.fromkeys(last.inputs, 0)
        for tensor in (waiting := list(reached)):
            node = form.graph.producers.get(tensor)
            earlier = (
                writers[tensor].inputs if tensor in writers else node.inputs[:1] if node and node.op in CARRIERS else ()
            )
            for name in earlier:
                if name not in reached:
                    reached[name] = reached[tensor] + 1
                    waiting.append(name)
        for tensor, length in reached.items():
            resizes = not length and (len(last.inputs) == 1 or form.shape(last.output) is None)
            if resizes or form.shape(tensor) == form.shape(last.output):
                yield Shortcut(last, tensor, length)


def _without(pairing: Pairing, form: Form, shortcuts: Sequence[Shortcut]) -> Graph:
    draft = form.draft()
    for last, source, _ in shortcuts:
        bypass(draft, form, last.output, source)
        for pair in pairing.changed if last.kind == "Pad" else ():  # its reader may have taken the padding over
            own, other = pair if form is pairing.original else pair[::-1]
            if last.output in own.inputs and "pads" in own.settings and "pads" in other.settings:
                own.write(draft, form, {"pads": other.settings["pads"].value})
    return draft.graph()


def _gone(form: Form, edited: Graph, last: Operation) -> list[Node]:
    gone = [node for node in form.nodes if node.name not in edited.by_name or node in last.nodes]
    return [node for node in gone if node.op not in CARRIERS] or gone


def _counterpart(pairing: Pairing, tensor: str) -> str:
    """The original's tensor for one of the converted block, which may have another layout."""
    while tensor not in pairing.common.values() and (node := pairing.twin.graph.producers.get(tensor)):
        if partners := [one.output for one, other in pairing.equal + pairing.changed if node in other.nodes]:
            return partners[0]
        tensor = pairing.twin.operands(node)[0]
    starts = {start.converted: start.original for start in pairing.trial.block.converted_inputs}
    equal = [name for name, own in pairing.common.items() if own == tensor]
    return equal[-1] if equal else starts.get(tensor, pairing.original.output)


def _name(pairing: Pairing, operation: Operation) -> str:
    head = operation.head
    if operation.kind == "activation" and (curve := pairing.curve(operation)) and curve.name != head.kind:
        return f"{curve.name} at '{head.label}'"
    if operation.kind in ("scale", "shift") and (value := next(iter(operation.settings.values())).value).size == 1:
        return f"{head.title} (a {operation.kind} by {value_text(value)})"
    if operation.kind in ("scale", "shift"):
        weight = next(name for name in head.inputs if name not in operation.inputs)
        return f"{head.title} (a {operation.kind} by {weight!r}, a weight or a mask)"
    return f"the {operation.kind} at '{head.label}'" if operation.kind.endswith("Norm") else head.title


def _described(pairing: Pairing, form: Form, last: Operation, gone: list[Node], source: str) -> str:
    others = [name for name in last.inputs if name != source]
    rest = listed(dict.fromkeys(node.title for node in gone if node not in last.nodes))
    if len(last.inputs) < 2:
        return _name(pairing, last) + (f", with {rest} before it" if rest else "")
    if rest:
        return f"the branch of {rest}, with its {last.head.title}"
    is_residual = last.kind in ("Add", "Sum") and form.shape(last.inputs[0]) == form.shape(last.inputs[1])
    kind = "the residual connection" if is_residual else "the branch"
    return f"{last.head.title}, {kind} from {listed(map(repr, others))}"


def _contrast(gone: list[Node], in_original: bool) -> Contrast:
    sides = [
        {node.title: "present" if has else "absent" for node in gone[:8]} for has in (in_original, not in_original)
    ]
    return Contrast("settings", "operators", sides[0], sides[1])


def _as_rearrangement(form: Form, shortcut: Shortcut, gone: list[Node], correction: Correction) -> Correction:
    """Operators that only move values leave the right ones in other places."""
    x, y = form.value(shortcut.source), form.value(shortcut.last.output)
    if x is None or y is None or x.size != y.size or any(node.op not in SHUFFLES for node in gone):
        return correction
    order = order_of(x, y, 0.0)
    how = f"are {order.text}" if order else "are in another order" if x.shape == y.shape else "have another shape"
    explanation = f"{correction.explanation} So the values are right, but {how}."
    if x.shape != y.shape and correction.cause == "operator-added":
        explanation += f" The result is {shape_text(y.shape)} instead of {shape_text(x.shape)}."
    return replace(correction, cause="values-rearranged", explanation=explanation)
