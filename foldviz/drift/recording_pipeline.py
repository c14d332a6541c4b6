"""The course of a comparison with recorded activations: there is no graph to match, so tensors pair by value."""

import math
import os
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from foldviz.drift import recorded_types
from foldviz.drift.blocks.cutting import cut
from foldviz.drift.blocks.validate_boundaries import cancelled_later
from foldviz.drift.judge.recording_checks import recording_objections, unpaired_arrays
from foldviz.drift.matching import Boundary, CanonicalGraph, Matching, Pins
from foldviz.drift.matching.by_value import match_by_value
from foldviz.drift.measuring import Activations, Metric, ModelPair
from foldviz.drift.measuring.batching import AS_GIVEN, Runnable, find_batching
from foldviz.drift.measuring.streaming import Job, Totals, added_up
from foldviz.drift.pipeline import TRIED_BATCHES, deterministic
from foldviz.drift.result import Measured
from foldviz.errors import FoldvizError
from foldviz.graph import Graph
from foldviz.runtime.backends.backend import Backend
from foldviz.runtime.backends.recording import Recording, Replay
from foldviz.runtime.data.dataset import Batch, Data
from foldviz.runtime.data.feeds import copied, require_no_nan
from foldviz.runtime.data.polygraphy import polygraphy_files, read_polygraphy
from foldviz.runtime.tolerances import ACCUMULATION, BAND_MARGIN, FLOAT32, NumberType
from foldviz.saving import expanded
from foldviz.text import counted


def measure_recording(
    original: Backend, recording: Recording, inputs: Any, labels: Any, metric: Metric | None, pins: Pins | None
) -> Measured:
    canonical = deterministic(original.graph)
    original = original.of(canonical.network)
    data = Data(canonical.network, _inputs(canonical.network, recording, inputs), labels)
    batching = find_batching(data, Runnable(canonical, original))
    rows = batching.rows if batching.samplewise else AS_GIVEN  # the device got all of it
    batches = [batch._replace(feeds=copied(batch.feeds)) for batch in data.batches(rows)]
    feeds = [batch.feeds for batch in batches]
    require_no_nan(*feeds)
    replay = Replay(recording, feeds)
    matching, boundaries = _matched(canonical, original, replay, pins)

    def models_on(indices: Iterable[int], kind: NumberType | None) -> ModelPair:
        models = ModelPair(matching, Activations(original, [feeds[i] for i in indices]), replay, batching)
        models.boundaries = boundaries
        models.number_type, models.is_stated = kind or models.number_type, bool(recording.number_type)
        return models

    first = range(min(len(feeds), TRIED_BATCHES))
    kind = recorded_types.stated(recording.number_type) if recording.number_type else None
    if not kind and original.number_type is FLOAT32:
        kind = recorded_types.from_values(models_on([0], None), replay)
        if kind := kind or recorded_types.from_errors(partial(models_on, first)):
            matching.note = f"Its first layers show {kind.name} rounding; state another type with number_type=."
    job, errors = Job.of(models_on([0], kind), data, metric, batching.rows), []

    def measured(batch: Batch) -> Totals:
        errors.append((totals := job.measure_batch(batch)).worst_error)
        return totals

    totals = added_up(map(measured, batches), data.size)
    models = models_on(sorted({*first, int(np.argmax(errors))}), kind)
    models.drift, groups = job.by_boundary(totals)
    # A tensor that the device has and the original lacks may have been taken for one that resembles it.
    mistaken = cancelled_later(cut(models))
    models.groups = groups
    mistaken |= _unlike_the_outputs(models)
    certain = {original for original, _ in (*matching.pins, *matching.outputs)}
    mistaken = {b for b in mistaken if b.original not in certain and models.drift[b].overall < math.inf}
    models.boundaries = [boundary for boundary in boundaries if boundary not in mistaken]

    covered = {node for block in cut(models) for node in block.nodes}
    heads = (stage.head for stage in canonical.stages if stage.head and stage.head not in covered)
    matching.unmatched += [("original", head.label, head.kind) for head in heads]
    matching.unmatched += [("converted", name, "recorded tensor") for name in unpaired_arrays(models, replay)]
    objections = partial(recording_objections, replay=replay)
    return Measured(models, feeds, totals.samples, totals.accuracy, objections, totals.agreement)


def _inputs(network: Graph, recording: Recording, inputs: Any) -> Any:
    if isinstance(inputs, str | os.PathLike) and polygraphy_files(expanded(inputs)):
        return read_polygraphy(expanded(inputs))
    if inputs is not None:
        return inputs
    if any(port.name not in recording.arrays for port in network.inputs):
        raise FoldvizError(f"{recording.name} holds recorded activations. Pass the inputs that they were made from.")
    return {port.name: recording.arrays[port.name] for port in network.inputs}


def _matched(
    original: CanonicalGraph, backend: Backend, replay: Replay, pins: Pins | None
) -> tuple[Matching, list[Boundary]]:
    """An array with an output's name is that output."""
    network, firsts = original.network, replay.runner()(replay.batches[0])
    ends, given = {port.name for port in network.outputs}, dict(pins or ())
    given = {name: name for name in ends & firsts.keys() & original.stage_of.keys() - {*given.values()}} | given
    boundaries = [
        replace(b, probabilities=b.original in ends and original.holds_probabilities(b.original))
        for b in match_by_value(original, backend, replay.batches[0], firsts, given)
    ]
    if not boundaries:
        raise FoldvizError(
            f"No tensor in {replay.model.name} resembles one of {network.name} on these "
            f"{counted(len(replay.batches), 'input')}. Pass exactly the inputs that it was recorded with, "
            "in their order."
        )
    matching = Matching(original, CanonicalGraph(replay.graph), given)
    matching.inputs = [(port.name, port.name) for port in network.inputs]
    last = [b for b in boundaries if b.original in ends] or boundaries[-1:]
    matching.outputs = [(b.original, b.converted) for b in last]
    return matching, boundaries


def _unlike_the_outputs(models: ModelPair) -> set[Boundary]:
    """Where every output agrees, a tensor that is far off is one that a fold changed."""
    drift, outputs = models.drift, models.outputs
    if {end.original for end in outputs} != {port.name for port in models.original.network.outputs}:
        return set()
    if models.hides_error or any(drift[end].overall > BAND_MARGIN * models.band[end] for end in outputs):
        return set()
    return {b for b in models.boundaries if drift[b].overall > ACCUMULATION * models.band[b]}
