"""Making mistakes on purpose: in a network, or as a step of a stepper."""

from collections.abc import Sequence
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np

from foldviz.errors import FoldvizError
from foldviz.folding import Step, Stepper
from foldviz.graph import Draft, Editor, Graph, Node, Tensor
from foldviz.graph.graph import AnyGraph
from foldviz.mistakes.block_index import BlockIndex
from foldviz.mistakes.mistake import CATALOGUE, Mistake
from foldviz.mistakes.patch import Patch
from foldviz.progress import track
from foldviz.runtime.sessions.session import run
from foldviz.text import listed, suggestion

# The cause, layer and parameters of each what-if step, so that it can be replayed.
_REQUESTS: WeakKeyDictionary[Step, tuple[str, str | None, dict[str, Any]]] = WeakKeyDictionary()


def applicable(network: Graph, layer: str | None = None) -> list[Mistake]:
    """The mistakes that can be made in the block of this layer, or anywhere in the network."""
    blocks = BlockIndex(network)
    return [mistake for mistake in CATALOGUE.values() if _sites(blocks, mistake, layer)]


def plant(network: AnyGraph, cause: str | Mistake, layer: str | None = None, **parameters: Any) -> AnyGraph:
    """A copy of the network with this mistake in the block of `layer`, or wherever it can be made.

    The copy computes what the faulty conversion would, under the same names, and is marked as inexact.
    """
    mistake, blocks = _mistake(cause), BlockIndex(network)
    if unknown := parameters.keys() - mistake.defaults.keys():
        takes = listed(mistake.defaults) or "none"
        raise FoldvizError(f"{mistake.cause} has no parameter {listed(sorted(unknown))}. It takes {takes}.")
    if not (sites := _sites(blocks, mistake, layer)):
        where = network.node(layer).title if layer else network.name
        possible = listed((other.cause for other in applicable(network, layer)), len(CATALOGUE)) or "none"
        raise FoldvizError(f"The mistake {mistake.cause} cannot be made in {where}. Possible there: {possible}.")
    patch = Patch(blocks)
    try:
        with np.errstate(all="ignore"):
            for site in track(sites, "Making the mistake", len(sites)):
                mistake.make(patch, site, **parameters)
    except (TypeError, ValueError) as error:
        raise FoldvizError(f"The mistake {mistake.cause} cannot be made with {parameters}: {error}") from error
    return cast(AnyGraph, patch.graph(inexact=(*network.inexact, _note(mistake, layer, parameters))))


def what_if(stepper: Stepper, cause: str | Mistake, layer: str | None = None, **parameters: Any) -> Step:
    """Make the mistake as the stepper's next step. A block that is folded already is folded again, wrongly."""
    mistake, current = _mistake(cause), stepper.network
    blocks = BlockIndex(stepper.original)
    sites = _sites(blocks, mistake, layer)
    untouched = all(current.by_name.get(node.name) is node for site in sites for node in mistake.nodes(blocks, site))
    # Rounding is meant for the weights as they are folded by now.
    if (layer and untouched) or mistake.rounds_weights:
        changed = plant(current, mistake, sites[0].name if layer and sites else layer, **parameters)
    else:
        changed = _sharing(_replayed(stepper, plant(stepper.original, mistake, layer, **parameters)), current)
    step = stepper.what_if(changed, _note(mistake, layer, parameters))
    _REQUESTS[step] = mistake.cause, layer, parameters
    return step


def is_made(stepper: Stepper, cause: str, layer: str | None) -> bool:
    """Whether this mistake is among the steps taken. Rounding counts only until another step changes the weights."""
    steps = stepper.taken[-1:] if _mistake(cause).rounds_weights else stepper.taken
    return any(_REQUESTS[step][:2] == (cause, layer) for step in steps if step in _REQUESTS)


def repeat(stepper: Stepper, steps: Sequence[Step]) -> list[Step]:
    """Take these steps of another stepper, what-ifs included. Return those that are not possible here."""
    impossible = []
    for step in track(steps, "Taking the steps again", len(steps)):
        try:
            if step in _REQUESTS:
                cause, layer, parameters = _REQUESTS[step]
                what_if(stepper, cause, layer, **parameters)
            else:
                stepper.apply(step.subject[0].name, step.kind)
        except FoldvizError:
            impossible.append(step)
    return impossible


def _mistake(cause: str | Mistake) -> Mistake:
    if isinstance(cause, Mistake):
        return cause
    if cause not in CATALOGUE:
        raise FoldvizError(f"There is no mistake {cause!r}.{suggestion(cause, CATALOGUE)} See fv.mistakes.CATALOGUE.")
    return CATALOGUE[cause]


def _sites(blocks: BlockIndex, mistake: Mistake, layer: str | None) -> list[Node]:
    chosen = blocks.network.node(layer) if layer else None
    if not blocks.network.source.has_weights:
        return []
    if chosen is None:
        return [node for node in blocks.nodes if _possible(blocks, mistake, node)]
    # A mistake that spans blocks can be asked for at any of them.
    sites = [node for node in blocks.around(blocks.block(chosen)) if _possible(blocks, mistake, node)]
    sites = [node for node in sites if chosen in mistake.nodes(blocks, node) or node in blocks.block(chosen)]
    return [node for node in sites if node in blocks.block(chosen)][:1] or sites[:1]


def _possible(blocks: BlockIndex, mistake: Mistake, node: Node) -> bool:
    if not mistake.applies(blocks, node):
        return False
    if mistake.changes_sizes:  # the layers after it may not take them
        mistake.make(patch := Patch(blocks), node)
        try:
            run(patch.graph())
        except FoldvizError:
            return False
    return True


def _note(mistake: Mistake, layer: str | None, parameters: dict[str, Any]) -> str:
    values = ", ".join(f"{name} {value}" for name, value in parameters.items())
    where = f"in '{layer}'" if layer else "in all layers"
    return f"{mistake.title[0].lower()}{mistake.title[1:]}{f' ({values})' if values else ''} {where}"


def _replayed(stepper: Stepper, start: Graph) -> Graph:
    """`start` after the same steps as the stepper has taken."""
    again = Stepper(start, target=stepper.target)
    for step in repeat(again, stepper.taken):
        if step.kind == "what-if":  # a fold may be left out, since the mistake may block it
            raise FoldvizError(f"This block is folded already. Undo '{step.title}' to make the mistake there.")
    return again.network


def _sharing(changed: Graph, current: Graph) -> Graph:
    """`changed`, with the nodes and weights of `current` wherever they are equal, so that the edit is small."""
    weights = {
        name: old if (old := current.weights.get(name)) and _same_values(old, tensor) else tensor
        for name, tensor in changed.weights.items()
    }

    def shared(node: Node) -> Node:
        old = current.by_name.get(node.name)
        if any(weights[name] is not current.weights.get(name) for name in node.inputs if name in weights):
            return node.replaced()
        return old if old and _wiring(old) == _wiring(node) else node

    draft = Draft(Editor(changed))
    draft.weights |= weights
    for node in changed.nodes:
        draft.put(shared(node))
    return draft.graph()


def _wiring(node: Node) -> tuple[object, ...]:
    return node.op, node.inputs, node.outputs, list(node.attrs.protos), node.fused_into


def _same_values(this: Tensor, that: Tensor) -> bool:
    these, those = (this.stored, *this.factors), (that.stored, *that.factors)
    return this is that or (len(these) == len(those) and all(map(np.array_equal, these, those)))
