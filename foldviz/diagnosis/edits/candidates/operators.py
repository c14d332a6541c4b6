"""An operator or a branch that only one side has: the edit goes round it. Or another operator in its place."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

from foldviz.diagnosis.contrast import Contrast
from foldviz.diagnosis.edits.candidates.particular import training_mode
from foldviz.diagnosis.edits.candidates.settings import value_text
from foldviz.diagnosis.edits.form import CARRIERS, MOVERS, Form
from foldviz.diagnosis.edits.operations import Operation
from foldviz.diagnosis.edits.pairing import Pairing
from foldviz.diagnosis.edits.rewriting import bypass, graft
from foldviz.diagnosis.edits.trial import Correction
from foldviz.graph import Graph, Node
from foldviz.text import listed

_ACTIVATIONS = ("activation", "Softmax", "LogSoftmax", "PRelu")
_CAPS = ("Clip", "Min", "Max")


def missing_operator(pairing: Pairing) -> Iterator[list[Correction]]:
    form, trial = pairing.original, pairing.trial
    for last, source in _shortcuts(form, pairing.surplus(in_original=True)):
        if not (edited := trial.original_agrees(partial(_without, pairing, form, last, source))):
            continue
        gone, twin = _gone(form, edited, last), None
        if source in pairing.common and last.kind != "Pad":
            inputs = {name: own for name, own in pairing.common.items() if name != last.output}
            twin = trial.twin_agrees(partial(graft, pairing.twin, inputs[source], form, last.output, inputs))
        what = _described(pairing, form, last, gone, source)
        explanation = f"the converted network lacks {what}."
        if last.kind == "Pad":
            explanation += " The next operator pads for itself, if at all, which gives other values at the border."
        fix = f"Put {last.head.title} back, with all that it reads."
        yield [_correction("operator-missing", gone, gone[0], explanation, fix, twin, True)]


def added_operator(pairing: Pairing) -> Iterator[list[Correction]]:
    form, trial = pairing.twin, pairing.trial
    for last, source in _shortcuts(form, pairing.surplus(in_original=False)):
        if not (edited := trial.twin_agrees(partial(_without, pairing, form, last, source))):
            continue
        gone, place = _gone(form, edited, last), _counterpart(pairing, source)
        if last.kind == "Dropout":
            yield [training_mode(last.head, edited, behind=place)]
        explanation = f"the converted network goes on with {_described(pairing, form, last, gone, source)}, which the original lacks."
        yield [_correction("operator-added", gone, place, explanation, f"Remove {last.head.title}.", edited, False)]


def repeated_activation(pairing: Pairing) -> Iterator[list[Correction]]:
    """One activation behind another makes a single curve, and yet is an operator more or less."""
    changed = [pair for pair in pairing.changed if pair[0].kind == "activation"]
    spellings = [[[node.op for node in each.nodes if node.op not in CARRIERS] for each in pair] for pair in changed]
    for these, those in spellings:
        short, long = sorted((these, those), key=len)
        extra = long[len(short) :] if long[: len(short)] == short else long[: -len(short)] * (long[-len(short) :] == short)
        if len(extra) == 1 and extra[0] not in _CAPS:
            by_node = Pairing(pairing.trial, pairing.original, pairing.twin, whole=False)
            side = by_node.original if long is these else by_node.twin
            if all(len(side.operands(each.head)) == 1 for each in by_node.surplus(long is these)):
                yield from (missing_operator if long is these else added_operator)(by_node)


def other_operator(pairing: Pairing) -> Iterator[list[Correction]]:
    original, twin, trial = pairing.original, pairing.twin, pairing.trial
    lost, gained = (pairing.surplus(side) for side in (True, False))
    for one, other in product(lost, gained):
        if len(one.inputs) != len(other.inputs) or not MOVERS.isdisjoint((one.kind, other.kind)):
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
                yield [Correction(cause, one.head, explanation, fix, (one.kind, other.kind), edited, contrast)]


def _shortcuts(form: Form, surplus: Sequence[Operation]) -> list[tuple[Operation, str]]:
    """An operation, and an earlier tensor that could stand for its result. The shortest ways round come first."""
    writers, found = {each.output: each for each in surplus}, []
    for last in surplus:
        reached = dict.fromkeys(last.inputs, 0)
        for tensor in (waiting := list(reached)):
            node = form.graph.producers.get(tensor)
            earlier = writers[tensor].inputs if tensor in writers else node.inputs[:1] if node and node.op in CARRIERS else ()
            for name in earlier:
                if name not in reached:
                    reached[name] = reached[tensor] + 1
                    waiting.append(name)
        for tensor, length in reached.items():
            resizes = not length and (len(last.inputs) == 1 or form.shape(last.output) is None)
            if resizes or form.shape(tensor) == form.shape(last.output):
                found.append((length, last, tensor))
    return [(last, tensor) for _, last, tensor in sorted(found, key=lambda each: each[0])]


def _without(pairing: Pairing, form: Form, last: Operation, source: str) -> Graph:
    draft = form.draft()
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
        return f"{head.title} (a {operation.kind} by the weight {listed(repr(x) for x in head.inputs if x not in operation.inputs)})"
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


def _correction(
    cause: str, gone: list[Node], place: Node | str, explanation: str, fix: str, twin: Graph | None, in_original: bool
) -> Correction:
    if all(node.op in MOVERS for node in gone):
        cause, explanation = "values-rearranged", f"{explanation} So the right values come in another order of axes."
    sides = [{node.title: "present" if has else "absent" for node in gone[:8]} for has in (in_original, not in_original)]
    contrast = Contrast("settings", "operators", sides[0], sides[1])
    return Correction(cause, place, explanation, fix, (cause, gone[-1].op), twin, contrast)
