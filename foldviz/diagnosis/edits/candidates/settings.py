"""The same operation with another attribute, constant or weight: the edit copies the original's."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from foldviz.diagnosis.contrast import Contrast
from foldviz.diagnosis.edits.candidates.batchnorms import training_mode
from foldviz.diagnosis.edits.candidates.weights import weight_correction
from foldviz.diagnosis.edits.form import MOVERS
from foldviz.diagnosis.edits.operations import Operation
from foldviz.diagnosis.edits.pairing import Pairing
from foldviz.diagnosis.edits.trial import Correction
from foldviz.graph import Graph
from foldviz.graph.tensor import is_float
from foldviz.text import capitalised, listed

MOST_LISTED = 8  # an operand with more values is a weight
_SIZES = ("scales", "roi")  # floats that are settings, and no weights


class SettingChange(NamedTuple):
    one: Operation
    other: Operation
    name: str

    @property
    def texts(self) -> tuple[str, str]:
        return value_text(self.one.settings[self.name].value), value_text(self.other.settings[self.name].value)

    @property
    def is_weight(self) -> bool:
        settings = [each.settings[self.name] for each in (self.one, self.other)]
        arrays = [np.asarray(each.value) for each in settings if each.is_operand and each.value is not None]
        many = any(x.size > (1 if is_float(x.dtype) else MOST_LISTED) for x in arrays)
        return (many and self.name not in _SIZES) or self.name == "weight"


def value_text(value: Any) -> str:
    if value is None:
        return "unset"
    values = np.ravel(value).tolist()
    texts = [f"{each:.4g}" if isinstance(each, float) else str(each) for each in values[:MOST_LISTED]]
    return texts[0] if len(texts) == 1 else f"[{', '.join(texts + ['…'] * (len(values) > MOST_LISTED))}]"


def other_settings(pairing: Pairing) -> Iterator[Correction]:
    for changes in _groups(pairing):
        if not (twin := pairing.trial.twin_agrees(partial(_copied, pairing, changes))):
            continue
        for change in changes if len(changes) <= MOST_LISTED else ():
            fewer = [each for each in changes if each is not change]
            if fewer and (smaller := pairing.trial.twin_agrees(partial(_copied, pairing, fewer))):
                changes, twin = fewer, smaller
        by_layer = defaultdict(list)
        for change in sorted(changes, key=lambda change: pairing.these.index(change.one)):
            by_layer[change.one.head.label].append(change)
        first, *others = (_correction(pairing, some, twin) for some in by_layer.values())
        # Changes that are needed together have one origin as a rule: another number of heads changes the scale too.
        more = {each.signature: each for each in others if each.signature != first.signature}.values()
        explanation = " ".join([first.explanation, *(capitalised(each.explanation) for each in more)])
        yield replace(first, explanation=explanation, fix=" ".join([first.fix, *(each.fix for each in more)]))


def _groups(pairing: Pairing) -> Iterator[list[SettingChange]]:
    """One operation's changes, then each alone, then the same change in several operations, and then all."""
    pairs = [[SettingChange(*pair, name) for name in pairing.differing(*pair)] for pair in pairing.changed]
    likeliest: list[SettingChange] = []
    for changes in pairs:
        if not any(each.one is other.one or each.other is other.other for each in changes[:1] for other in likeliest):
            likeliest += changes
    alike: dict[Hashable, list[SettingChange]] = defaultdict(list)
    for change in likeliest:
        alike[change.name, change.is_weight or change.texts].append(change)
    singles = ([change] for changes in pairs for change in changes)
    yield from map(list, dict.fromkeys(tuple(g) for g in (*pairs, *singles, *alike.values(), likeliest) if g))


def _copied(pairing: Pairing, changes: Sequence[SettingChange]) -> Graph:
    draft = pairing.twin.draft()
    for other in dict.fromkeys(change.other for change in changes):
        other.write(draft, pairing.twin, {c.name: c.one.settings[c.name].value for c in changes if c.other is other})
    return draft.graph()


def _correction(pairing: Pairing, changes: list[SettingChange], twin: Graph) -> Correction:
    plain = [change for change in changes if not change.is_weight]
    if not plain:
        return weight_correction(pairing, changes, twin)
    one, other, name = plain[0]
    if any(change.name == "training_mode" for change in plain):
        return training_mode(one.head, twin, in_twin=bool(other.settings["training_mode"].value))
    setting, holder = one.settings[name], other.settings[name]
    is_number = (setting.is_operand or holder.is_operand) and name not in _SIZES
    is_number &= any(is_float(np.asarray(each.value).dtype) for each in (setting, holder))
    cause = "constant-differs" if is_number else "values-rearranged" if one.kind in MOVERS else "attribute-differs"
    own, theirs = ({change.name: change.texts[side] for change in plain} for side in (0, 1))
    found, wanted = (listed(f"{key} {text}" for key, text in texts.items()) for texts in (theirs, own))
    what = {"product": "the product", "layer": one.head.kind}.get(one.kind, one.kind)
    what = setting.node.title if len(one.nodes) == 1 else f"{what} at {setting.node.title}"
    explanation = f"{what} has {found} in the converted network, and {wanted} in the original."
    if cause == "values-rearranged":
        x, y = np.ravel(setting.value), np.ravel(holder.value)
        if name == "shape" and len(x) == len(y) > 3 and (x[:-2] == y[:-2]).all():
            explanation += f" That makes {y[-2]} heads or groups of {y[-1]} instead of {x[-2]} of {x[-1]}."
        explanation += " So the right values come in another order of axes."
    fix = f"Set {wanted} in the converted {holder.node.title}."
    if one.kind == "product":
        fix = f"Change the converted {holder.node.title}, so that the product is scaled by {own[name]} in all."
    contrast = Contrast("settings", setting.node.title, own, theirs)
    # Where the layers differ in size, so do their constants.
    signature = (one.kind, name) if name in ("scale", "shape", "perm") else (one.kind, name, theirs[name])
    return Correction(cause, setting.node, explanation, fix, signature, twin, contrast)
