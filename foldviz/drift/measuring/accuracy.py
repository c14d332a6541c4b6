"""Scores against labels, and the samples on which two networks disagree."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from foldviz.drift.measuring.statistics import numbers
from foldviz.errors import FoldvizError
from foldviz.graph import Array
from foldviz.runtime.data.dataset import Batch
from foldviz.runtime.data.feeds import Feeds, has_rows
from foldviz.text import counted, shape_text

Metric = Callable[[Any, Any], Any]  # (outputs, labels) -> the batch's mean score, or one score per sample
MOST_FLIPS, MOST_FLIP_BYTES = 32, 2**24  # of the flipped samples that are kept


@dataclass(frozen=True, eq=False)
class Flip:
    """A sample whose top-1 class changed."""

    index: int
    label: int | None
    original: int
    converted: int
    feeds: Feeds = field(repr=False)  # the smallest batch with it that the networks take
    row: int = field(default=0, repr=False)  # its place in that batch


@dataclass(frozen=True, eq=False, repr=False)
class Accuracy:
    original: float
    converted: float
    agreement: float | None  # None if the first output holds no classes
    samples: int
    flips: int = 0
    flipped: tuple[Flip, ...] = ()  # the first of them
    metric: str = "top-1 accuracy"

    def __add__(self, later: "Accuracy") -> "Accuracy":
        samples = self.samples + later.samples

        def mean(one: float, other: float) -> float:
            return (one * self.samples + other * later.samples) / samples

        shifted = (replace(flip, index=flip.index + self.samples) for flip in later.flipped)
        return Accuracy(
            mean(self.original, later.original),
            mean(self.converted, later.converted),
            None if self.agreement is None or later.agreement is None else mean(self.agreement, later.agreement),
            samples,
            self.flips + later.flips,
            _bounded((*self.flipped, *shifted)),
            self.metric,
        )

    def to_dict(self) -> dict[str, Any]:
        flipped = [{key: getattr(f, key) for key in ("index", "label", "original", "converted")} for f in self.flipped]
        return vars(self) | {"flipped": flipped}

    def __repr__(self) -> str:
        form = ".1%" if self.metric == "top-1 accuracy" else ".4g"
        text = (
            f"{self.metric[0].upper()}{self.metric[1:]} on {counted(self.samples, 'sample')}: "
            f"{self.original:{form}} original, {self.converted:{form}} converted."
        )
        if self.agreement is None:
            return text
        return f"{text} Top-1 agreement {self.agreement:.1%}; {counted(self.flips, 'sample')} flipped."


def score(
    batch: Batch, samples: int, unit: int, outputs: tuple[Mapping[str, Any], Mapping[str, Any]], metric: Metric | None
) -> Accuracy:
    """`outputs` are both networks', under the original's names. `unit` is the smallest batch that they take."""
    firsts = [next(iter(side.values())) for side in outputs]
    these, those = (_top_1(first, samples, batch.labels) for first in firsts)
    truth = None if these is None else _classes(batch.labels, these.shape)
    if metric is not None:
        given = firsts if len(outputs[0]) == 1 else outputs
        scores = [float(np.mean(metric(side, batch.labels))) for side in given]
    elif these is None or truth is None:
        labels = np.asarray(batch.labels)
        raise LabelsDoNotFit(
            f"Labels of the shape {shape_text(labels.shape)} are not the classes of an output of the shape "
            f"{shape_text(np.shape(firsts[0]))}. Pass metric=, a function of a batch's outputs and labels."
        )
    else:
        _require_classes(truth, firsts[0], these)
        comparable = those is not None and those.shape == truth.shape
        scores = [float(np.mean(these == truth)), float(np.mean(those == truth)) if comparable else 0.0]
    name = "top-1 accuracy" if metric is None else getattr(metric, "__name__", "score").replace("<lambda>", "score")
    if these is None or those is None or these.shape != those.shape:
        return Accuracy(scores[0], scores[1], None, samples, metric=name)

    changed = np.flatnonzero(these != those).tolist() if these.ndim == 1 else []
    flipped = []
    for i in changed[:MOST_FLIPS]:
        label = None if truth is None else int(truth[i])
        flipped.append(Flip(i, label, int(these[i]), int(those[i]), *_alone(batch, samples, unit, i)))
    agreement = float(np.mean(these == those))
    return Accuracy(scores[0], scores[1], agreement, samples, len(changed), _bounded(tuple(flipped)), name)


def agreeing(original: Any, converted: Any, samples: int) -> int | None:
    """How many samples have the same top class. None unless both outputs hold one row of scores per sample."""
    these, those = (_top_1(output, samples, None) for output in (original, converted))
    if these is None or those is None or not these.shape == those.shape == (samples,):
        return None
    return int((these == those).sum())


class LabelsDoNotFit(FoldvizError):
    pass


def _require_classes(labels: Array, output: Any, top: Array) -> None:
    classes = np.size(output) // top.size  # 1 for an output that is the class itself
    if (stray := labels[(labels < 0) | ((labels >= classes) & (classes > 1))]).size:
        known = f", whose classes are 0 to {classes - 1}" if classes > 1 else ""
        raise FoldvizError(
            f"The label {int(stray[0])} is no class of the output{known}. Number the labels from 0, as the network "
            "does. For labels that are to be ignored or mean something else, pass metric=."
        )


def _top_1(output: Any, samples: int, labels: Array | None) -> Array | None:
    """The class of each sample, or of each of its pixels. A sample with NaN among its scores has the class -1."""
    if isinstance(output, np.ndarray) and output.dtype.kind in "iu" and output.size == samples:
        return output.reshape(samples)
    scores = numbers(output)
    if scores.ndim < 2 or len(scores) != samples or scores.size <= samples:
        return None
    if scores.size == samples * max(scores.shape[1:]):
        scores = scores.reshape(samples, -1)
    axis = -1 if labels is not None and labels.shape == scores.shape[:-1] != scores[:, 0].shape else 1
    return np.where(np.isnan(scores).any(axis), -1, scores.argmax(axis))


def _classes(labels: Array | None, shape: tuple[int, ...]) -> Array | None:
    if labels is None or labels.dtype.kind not in "iubf" or (labels != np.round(labels + 0.0)).any():
        return None
    if labels.size == np.prod(shape):
        return labels.reshape(shape)
    one_hot = labels.ndim == 2 and len(shape) == 1 and (labels.sum(axis=1) == 1).all()
    return labels.argmax(axis=1) if one_hot else None


def _alone(batch: Batch, samples: int, unit: int, index: int) -> tuple[Feeds, int]:
    rows = slice(index - index % unit, index - index % unit + unit)
    feeds = batch.feeds | {name: x[rows].copy() for name, x in batch.feeds.items() if has_rows(x, samples)}
    return feeds, index % unit


def _bounded(flipped: tuple[Flip, ...]) -> tuple[Flip, ...]:
    size = sum(getattr(array, "nbytes", 0) for array in flipped[0].feeds.values()) if flipped else 1
    return flipped[: max(1, min(MOST_FLIPS, MOST_FLIP_BYTES // max(size, 1)))]
