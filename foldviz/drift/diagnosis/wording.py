"""Faults in words."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from foldviz.drift.blocks import Block, Span
from foldviz.drift.diagnosis.differences import differences
from foldviz.drift.diagnosis.grids import channel_ranges
from foldviz.drift.diagnosis.inquiry import Fault, Sighting
from foldviz.drift.diagnosis.ranges import FLOAT16_MAX, Clipping, Overflow
from foldviz.drift.diagnosis.shared_quantisers import SharedQuantiser
from foldviz.drift.diagnosis.trial import Guess, Trial
from foldviz.drift.matching import LinearPair
from foldviz.drift.non_finite import bad_constants
from foldviz.drift.slips import Slip
from foldviz.mistakes import CATALOGUE
from foldviz.mistakes.block_index import BlockIndex
from foldviz.mistakes.patch import Patch
from foldviz.mistakes.precision import INT8_LEVELS, ROUNDINGS
from foldviz.text import counted, listed, percent

COLLAPSE, SHARED_QUANTISER = "rounding-collapse", "quantiser-shared-by-ranges"


class Words(NamedTuple):
    explanation: str
    evidence: str
    fix: str


def describe(fault: Fault, anatomy: BlockIndex) -> Words:
    if fault.cause == COLLAPSE:
        return _collapse(fault)
    if isinstance(detail := fault.sightings[0].detail, SharedQuantiser):
        return _shared_quantiser(fault, detail)
    if fault.cause not in CATALOGUE:
        return (_non_finite if fault.cause == "non-finite" else _unknown)(fault, anatomy)
    mistake, worst = CATALOGUE[fault.cause], _worst(fault)
    faint = sum(not (sighting.errors or sighting.detail) for sighting in fault.sightings)
    values = _fitted(worst.guess, anatomy) if worst.guess else _measured(worst)
    evidence = [_evidence(worst), f"In {counted(faint, 'block')} it is too faint to measure." * bool(faint)]
    return Words(_joined(_at(fault, mistake.explanation), values), _joined(*evidence), mistake.fix)


def _joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def _worst(fault: Fault) -> Sighting:
    return max(fault.sightings, key=lambda sighting: sighting.errors[0] if sighting.errors else 0)


def _name(sighting: Sighting) -> str:
    return f"'{sighting.nodes[0].label if sighting.nodes else sighting.block.name}'"


def _at(fault: Fault, sentence: str) -> str:
    names = list(dict.fromkeys(map(_name, fault.sightings)))
    where = listed(names, 3) if len(names) <= 3 else f"{len(names)} blocks from {names[0]} on"
    if fault.everywhere:
        where = f"all {len(names)} blocks where it can happen, from {names[0]} on"
    return f"In {where}, {sentence[0].lower()}{sentence[1:]}"


def _numbers(values: Any) -> str:
    texts = [f"{value + 0.0:.6g}" for value in np.ravel(values)]
    return texts[0] if len(set(texts)) == 1 else f"({', '.join(texts)})"


def _fitted(guess: Guess, anatomy: BlockIndex) -> str:
    """The fitted values, beside the original's own."""
    cause, site, values, original = guess.mistake.cause, guess.site, guess.parameters, Patch(anatomy)

    def beside(name: str, converted: Any, own: Any) -> str:
        converted, own = (x if isinstance(x, str) else _numbers(x) for x in (converted, own))
        return f"The converted block matches {name} {converted}; the original says {own}."

    if "epsilon" in values:
        return beside("epsilon", values["epsilon"], original.epsilon(site))
    if "factor" in values:
        return f"The converted block matches a factor of {_numbers(values['factor'])}."
    if "slope" in values:
        return beside("a slope of", values["slope"], site.attrs.get("alpha", 0.01))
    if "mode" in values:
        return beside("the mode", values["mode"], site.attrs.get("coordinate_transformation_mode", "half_pixel"))
    if "std" in values:
        scale, shift = original.affine(anatomy.input_norm(site))
        own = f"{_numbers(-shift / scale)} and {_numbers(1 / scale)}"
        return beside("mean", f"{_numbers(values['mean'])} and std {_numbers(values['std'])}", own)
    for attribute in ("count_include_pad", "ceil_mode"):
        if cause == f"pool-{attribute.replace('_', '-')}":
            return beside(attribute, 1 - site.attrs.get(attribute, 0), site.attrs.get(attribute, 0))
    if cause in ("shared-weight-scaled-twice", "folded-across-second-consumer"):
        layer = anatomy.layer(site)
        others = (
            [other.node for other in anatomy.sharing_weight(layer)[1:]]
            if "shared" in cause
            else anatomy.other_readers(layer)
        )
        role = "It is also used by" if "shared" in cause else "The other reader is"
        return f"{role} {listed(node.title for node in others) or 'an output of the network'}."
    return ""


def _measured(sighting: Sighting) -> str:
    detail = sighting.detail
    if isinstance(detail, Clipping):
        (low, high), (least, most) = detail.quantiser.range, detail.reach
        return f"It holds {low:.3g} to {high:.3g}, but the values run from {least:.3g} to {most:.3g}."
    if isinstance(detail, Overflow):
        return f"The result of the converted {detail.node.title} reaches {detail.peak:.3g}."
    if sighting.cause == "weights-int8-per-tensor" and isinstance(sighting.block, Block):
        return _joined(*(_spread(sighting.block, pair) for pair in sighting.block.linear[-1:]))
    return ""


def _evidence(sighting: Sighting) -> str:
    detail, (before, after), name = sighting.detail, sighting.errors or (0, 0), _name(sighting)
    if isinstance(detail, Clipping):
        return (
            f"{detail.quantiser.node.title} cuts off {percent(detail.share)} of its values, which costs "
            f"{detail.cost:.0f} times its rounding. Without that, the block's error falls from {before:.1e} to "
            f"{after:.1e}."
        )
    if isinstance(detail, Slip):
        return (
            f"The weights of {name} are up to {before:.1e} from the exact fold, and within {after:.1e} of a fold with "
            "this mistake."
        )
    if isinstance(detail, Overflow):
        exceed = f"{percent(detail.share)} of its values exceed {FLOAT16_MAX:.0f}."
        wide = f"Computed in float32, the same block is within {after:.1e} of the original."
        return _joined(exceed, wide if sighting.errors else "")
    if sighting.cause in ROUNDINGS and not sighting.guess:
        return f"Every weight of {name} lies on that grid, which accounts for the block's error of {before:.1e}."
    change = f"falls from {before:.1e} to" if math.isfinite(before) else "is then"
    made = f"Making this mistake in the original's '{sighting.block.name}' reproduces the converted block"
    return f"{made}: their difference {change} {f'{after:.1e}' if after else 0}."


def _spread(block: Block, pair: LinearPair) -> str:
    """What one scale for a whole weight does to its channels. The converted ones may have been rounded to nothing."""
    bench, node = block.bench, pair.original.node
    ranges = channel_ranges(bench.original, pair, converted=False)
    for change in bench.original.folds.get(node.name, ()):
        ranges = ranges * np.abs(change.scale) if change.side == "output" else ranges
    live = ranges[ranges > 0] if ranges.any() else np.ones(1)
    starved = int((live * INT8_LEVELS < 4 * live.max()).sum())
    spread = f"In '{node.label}' the channels' ranges run from {live.min():.2g} to {live.max():.2g} after folding"
    return f"{spread}, which leaves {starved} of {len(ranges)} with under 3 bits." if starved else f"{spread}."


def _has_one_scale(block: Block, pair: LinearPair) -> bool:
    side = block.bench.converted
    node = side.network.producers.get(pair.converted.weight)
    return bool(node and node.op == "DequantizeLinear" and (scale := side.constant(node.inputs[1])) and scale.size == 1)


def _collapse(fault: Fault) -> Words:
    blocks = fault.blocks  # the costliest first
    kind = blocks[0].number_type.name
    costs = listed((f"'{block.name}' ({block.own_error:.1e})" for block in blocks), 5)
    pairs = [(b, pair) for b in blocks if isinstance(b, Block) for pair in b.linear if _has_one_scale(b, pair)]
    explanation = f"No block is converted wrongly, but {kind} rounding alone ruins the outputs."
    fix = "Keep these blocks in a wider number type."
    if pairs:
        explanation += " Each weight has one scale for all its channels, and folding has spread their ranges apart."
        fix = CATALOGUE["weights-int8-per-tensor"].fix
    ranges = (_spread(block, pair) for block, pair in pairs[:3])
    return Words(explanation, _joined(f"It costs most in {costs}.", *ranges), fix)


def _shared_quantiser(fault: Fault, shared: SharedQuantiser) -> Words:
    group, quantiser = shared.group, shared.quantiser
    what = (
        f"one quantiser covers values of very different sizes: its step is {quantiser.step:.2g}, and {group} are "
        f"about {group.size:.2g} in size."
    )
    evidence = f"Their error is {group.error:.1e}, and {shared.error_without:.1e} without {quantiser.node.title}."
    fix = "Leave this tensor in float, or export its parts as separate outputs, so that each gets a scale of its own."
    return Words(_at(fault, what), evidence, fix)


def _non_finite(fault: Fault, anatomy: BlockIndex) -> Words:
    block = fault.sightings[0].block
    stored: Sequence[str] = ()
    if block.non_finite == "original":
        stored = list(bad_constants(anatomy.editor, block.nodes))
    elif isinstance(block, Block):
        stored = list(bad_constants(block.bench.converted.editor, block.converted_nodes))
    explanation = _at(fault, f"the {block.non_finite} network starts to give NaN or infinity.")
    fix = "Export the weights again, and look at the step that wrote these values."
    if not stored:
        fix = "Look for a division by zero, a root or logarithm of a negative value, or an overflow in this block."
    return Words(_joined(explanation, *stored[:2]), "The block's inputs are finite; its result is not.", fix)


def _unknown(fault: Fault, anatomy: BlockIndex) -> Words:
    block: Span = fault.sightings[0].block
    what = "the networks differ by more than rounding, and no known mistake reproduces the difference."
    evidence = f"The own error of '{block.name}' is {block.own_error:.1e}; rounding explains up to {block.limit:.1e}."
    if not block.exceeds_rounding() and (group := block.wrong_group):
        evidence = f"In the result of '{block.name}', {group} are off by {group.error:.1e}; larger values hide that."
    partner = listed(dict.fromkeys(f"'{node.label}'" for node in block.converted_nodes)) or f"'{block.converted_name}'"
    return Words(
        _joined(_at(fault, what), *differences(Trial(block, anatomy))),
        evidence if block.own_error < math.inf else "",
        f"Check how the converter made {partner} from this block.",
    )


def parameters(fault: Fault) -> Mapping[str, Any]:
    guess = _worst(fault).guess
    return {name: np.asarray(value).tolist() for name, value in guess.parameters.items()} if guess else {}
