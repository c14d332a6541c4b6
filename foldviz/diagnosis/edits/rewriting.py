"""Changing a side's structure, and putting an edited block back into its network."""

from collections.abc import Mapping
from contextlib import suppress

import onnx

from foldviz.diagnosis.edits.form import Form
from foldviz.diagnosis.edits.fused import unfused
from foldviz.drift.matching.opsets import at_opset, is_same_at
from foldviz.errors import CannotRun, FoldvizError
from foldviz.graph import Draft, Graph, Node, Port, Tensor
from foldviz.graph.tensor import is_float


def bypass(draft: Draft, form: Form, tensor: str, source: str) -> None:
    """Give `source` wherever `tensor` was read."""
    if tensor != form.output:
        draft.rewire(tensor, source)
        return
    node = form.graph.producers[tensor]
    draft.put(Node(node.name, "Identity", (source,), (tensor,), layer=node.layer, group=node.group))


def excerpt(form: Form, output: str, inputs: list[str]) -> Graph:
    """The part between these tensors, which takes any shapes."""
    ports = [Port.of(name, form.required(name).dtype) for name in inputs]
    part = form.graph.piece([output], ports)
    return part.derive(inputs=tuple(port for port in part.inputs if port.name in part.readers))


def for_opset(form: Form, opset: int) -> Graph:
    """In standard operators of that opset. ONNX's converter cannot take back those that an older one lacks."""
    graph = form.graph
    if any(node.domain or not onnx.defs.has(node.op, opset) for node in graph.nodes):
        graph = unfused(form)
    with suppress(FoldvizError):  # most versions only add number types, and every graft is run before it is kept
        return graph if is_same_at(graph, opset) else at_opset(graph, opset)
    return graph


def graft(form: Form, tensor: str, donor: Form, output: str, inputs: Mapping[str, str]) -> Graph:
    """The side with `tensor` computed as the donor computes `output`. `inputs` takes the donor's tensors to its own.

    Among those, `tensor` stands for its old values.
    """
    part, draft = excerpt(donor, output, list(inputs)), form.draft()
    if lacking := [port.name for port in part.inputs if port.name not in inputs]:
        raise CannotRun(f"This side has nothing that stands for {lacking[0]!r}.")
    part = for_opset(Form(form.block, part, donor.batches), form.graph.opset)
    old, dtype = form.graph.producers.get(tensor), form.required(tensor).dtype
    names = {name: draft.new_name(name) for name in (*part.weights, *part.producers)} | {"": ""}
    if old:  # the new nodes take over the tensor's name
        former, names[output] = draft.new_name(tensor), tensor
        draft.put(old.replaced(outputs=tuple(former if name == tensor else name for name in old.outputs)))
    else:
        former = tensor
        draft.rewire(tensor, names[output])
    names |= {theirs: former if own == tensor else own for theirs, own in inputs.items()}
    for name, weight in part.weights.items():
        draft.weights[names[name]] = Tensor(weight.array(), dtype) if is_float(weight.dtype) else weight
    for node in part.nodes:
        reads, writes = (tuple(names[name] for name in side) for side in (node.inputs, node.outputs))
        new = node.replaced(inputs=reads, outputs=writes, layer=None)
        if old:
            old = draft.insert_after(old, new)
        else:
            draft.insert_before(form.readers(tensor)[0], new)
    return draft.graph()


def splice(draft: Draft, before: Graph, after: Graph) -> bool:
    """Make in a network the changes that took one of its blocks from `before` to `after`, if their order allows it."""
    editor = draft.editor
    changed = [node for node in after.nodes if before.by_name.get(node.name) is not node]
    places: dict[str, Node] = {}  # each changed node runs in the place of an old one, or just ahead of it
    written = {name: before.producers[name] for node in changed for name in node.outputs if name in before.producers}
    if any(node.name in draft.nodes for node in written.values()):
        return True  # several blocks hold these nodes, and another has changed them
    for node in reversed(changed):
        old = before.by_name.get(node.name) or next((written[name] for name in node.outputs if name in written), None)
        readers = (places[reader.name] for name in node.outputs for reader in after.readers.get(name, ()))
        places[node.name] = old or min(readers, key=lambda place: editor.order[place.name])
    for node in changed:
        for writer in filter(None, map(editor.producers.get, node.inputs)):
            if editor.order[writer.name] > editor.order[places[node.name].name]:
                return False
    old_names = {*before.weights, *before.producers, ""}
    names = {name: draft.new_name(name) for name in (*after.weights, *after.producers) if name not in old_names}
    draft.weights |= {names[name]: tensor for name, tensor in after.weights.items() if name in names}
    last: dict[str, Node] = {}
    for node in changed:
        reads, writes = (tuple(names.get(name, name) for name in side) for side in (node.inputs, node.outputs))
        new, place = node.replaced(inputs=reads, outputs=writes), places[node.name]
        if node.name == place.name:
            last[place.name] = draft.put(new)
        elif place.name in last:
            last[place.name] = draft.insert_after(last[place.name], new)
        else:
            draft.insert_before(place, new)
    for node in written.values():
        if node.name not in after.by_name:  # it stays for its other results, if it has any
            draft.put(node.replaced(outputs=tuple(draft.new_name(x) if x in written else x for x in node.outputs)))
    return True
