"""The course of a comparison: match the layers, validate the boundaries on one batch, then stream the data."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from foldviz.drift.blocks.validate_boundaries import validate_boundaries
from foldviz.drift.matching import CanonicalGraph, Matching, Pins, StructureMatching
from foldviz.drift.matching.boundaries import converted_feeds, input_boundaries
from foldviz.drift.matching.detection_heads import up_to_the_head
from foldviz.drift.measuring import Activations, Metric, ModelPair
from foldviz.drift.measuring.batching import AS_GIVEN, Batching, Runnable, find_batching
from foldviz.drift.measuring.streaming import Job, added_up
from foldviz.drift.measuring.windows import HELD_BYTES
from foldviz.drift.measuring.workers import measured
from foldviz.drift.result import Measured
from foldviz.errors import CannotRun, FoldvizError
from foldviz.graph import Graph, Port
from foldviz.runtime.backends.backend import Backend
from foldviz.runtime.data.dataset import Data, Part, has_fixed_rows
from foldviz.runtime.data.feeds import Feeds, copied, require_no_nan

KEPT_BATCHES, KEPT_BYTES = 16, 2**24  # so much of the first inputs is kept, for looking at single samples
TRIED_BATCHES, TRIED_BYTES = 4, 2**25  # blocks run alone on so many batches, within so many bytes of activations
BATCH_SAMPLES, BATCH_BYTES = 32, 2**22  # a small network runs several samples at once, up to these limits
PAIRED_BYTES = 2**27  # a larger one runs two batches at a time, if each has fewer bytes of activations than this


def measure(
    original: Backend,
    converted: Backend,
    inputs: Any,
    labels: Any = None,
    metric: Metric | None = None,
    pins: Pins | None = None,
    executor: Any = None,
) -> Measured:
    matching = _matched(original, converted, pins)
    original, converted = original.of(matching.original.network), converted.of(matching.converted.source)
    data, batching = _batched(matching, original, converted, inputs, labels)
    kept, parts = _kept_batches(data.network, data.parts(batching.rows), batching.rows)

    probe = ModelPair(matching, Activations(original, kept[:1]), converted, batching)
    validate_boundaries(probe)
    sizes = (np.asarray(probe.reference(b.original)[0]).nbytes for b in probe.boundaries if b.dtype)
    size = HELD_BYTES if probe.originals.in_windows else sum(sizes)
    tried = kept[: min(TRIED_BATCHES, max(1, TRIED_BYTES // max(size, 1)))]
    batch_size = _batch_size(probe, data, size) if batching == Batching() else batching.rows
    job = Job.of(probe, data, metric, batch_size)
    if BATCH_BYTES < size < PAIRED_BYTES and not metric:  # a user's function may not be safe on threads
        job = replace(job, in_pairs=job.original.is_thread_safe and job.converted.is_thread_safe)
    del probe, sizes

    with closing(measured(job, parts, executor)) as results:  # an interrupt cancels what workers have not begun
        totals = added_up(results, data.size)
    originals = Activations(original, _including(tried, totals.worst))
    models = ModelPair(matching, originals, converted, batching, data.generated)
    models.boundaries, models.drift, models.groups = job.boundaries, *job.by_boundary(totals)
    return Measured(models, kept, totals.samples, totals.accuracy, agreement=totals.agreement)


def first_batches(original: Backend, converted: Backend, inputs: Any, batches: int) -> ModelPair:
    """The models on the first few batches alone. Each side runs once, and its activations are kept."""
    matching = _matched(original, converted)
    original, converted = original.of(matching.original.network), converted.of(matching.converted.source)
    data, batching = _batched(matching, original, converted, inputs, None)
    feeds = [copied(batch.feeds) for batch in islice(data.batches(batching.rows), batches)]
    require_no_nan(*feeds)
    return ModelPair(matching, Activations(original, feeds), converted, batching, data.generated)


def _matched(original: Backend, converted: Backend, pins: Pins | None = None) -> Matching:
    for backend in (original, converted):
        backend.require_runnable()
    matching = StructureMatching(deterministic(original.graph), CanonicalGraph(converted.graph), pins, partly=True)
    if converted.graph.source.is_deployed and (shorter := up_to_the_head(matching)):
        return shorter
    matching.require_outputs()
    return matching


def deterministic(original: Graph) -> CanonicalGraph:
    """The canonical graph of an original. One that gives other results on every run is refused."""
    canonical = CanonicalGraph(original)
    for node in canonical.network.nodes:
        if canonical.is_random(node) and node in canonical.live:
            raise CannotRun(
                f"{original.name} draws random numbers in {node.title}, so no two runs of it agree. "
                "Export it for inference, or make those numbers an input."
            )
    return canonical


def _batched(matching: Matching, own: Backend, other: Backend, inputs: Any, labels: Any) -> tuple[Data, Batching]:
    original, twin, narrowed = matching.original.network, matching.converted.network, _with_fixed_sizes(matching)
    sides = Runnable(matching.original, own), Runnable(matching.converted, other.of(twin))

    def twin_feeds(feeds: Feeds) -> Feeds:
        return converted_feeds(input_boundaries(matching, feeds), twin, feeds)

    pictures = any(len(port.shape or ()) > 3 for port in original.inputs)
    if inputs is None or pictures or has_fixed_rows(original) or not has_fixed_rows(narrowed):
        data = Data(narrowed, inputs, labels)
        return data, find_batching(data, *sides, twin_feeds)
    # Only the twin fixes the first axis. A series may not be cut to that length.
    data = Data(original, inputs, labels)
    if not find_batching(data, sides[0]).samplewise:
        return data, Batching(AS_GIVEN, samplewise=False)
    data.network = narrowed
    return data, Batching()


def _with_fixed_sizes(matching: Matching) -> Graph:
    """The original, with the input sizes that it leaves open fixed as the converted network fixes them."""
    original, converted = matching.original.network, matching.converted.network
    theirs = {port.name: port.shape or () for port in converted.inputs}
    partners, ports = dict(matching.inputs), []
    for port in original.inputs:
        own, other = port.shape or (), theirs.get(partners.get(port.name, ""), ())
        layouts = (other, (*other[:1], *other[-1:], *other[1:-1]), (*other[:1], *other[2:], *other[1:2]))
        for layout in layouts if own and len(own) == len(other) else ():
            sizes = list(zip(own, layout, strict=True))
            if all(a == b or not (isinstance(a, int) and isinstance(b, int)) for a, b in sizes):
                port = Port.of(port.name, port.dtype, [b if isinstance(b, int) else a for a, b in sizes])
                break
        ports.append(port)
    if all(one.shape == other.shape for one, other in zip(ports, original.inputs, strict=True)):
        return original
    return original.derive(inputs=tuple(ports))


def _kept_batches(network: Graph, parts: Iterator[Part], rows: int) -> tuple[list[Feeds], Iterator[Part]]:
    """A few batches to keep, and all the parts again. The data may be good for a single pass only."""
    kept: list[Feeds] = []
    read, size = [], 0
    for part in parts:
        read.append(part if callable(part.content) else Part((copied(part.content[0]), part.content[1]), part.labels))
        for batch in islice(read[-1].batches(network, rows), KEPT_BATCHES - len(kept)):
            require_no_nan(batch.feeds)
            kept.append(batch.feeds)
            size += sum(getattr(array, "nbytes", 0) for array in batch.feeds.values())
        if len(kept) >= KEPT_BATCHES or size >= KEPT_BYTES:
            break
    if not kept:
        raise FoldvizError("The inputs hold no sample.")
    return kept, chain(read, parts)


def _batch_size(probe: ModelPair, data: Data, size: int) -> int:
    """More than 1 only for a small network that really takes any batch, and treats each sample by itself."""
    wanted = min(BATCH_SAMPLES, BATCH_BYTES // max(size, 1))
    ports = (*data.network.inputs, *probe.converted.network.inputs)
    open_batch = all(port.shape and not isinstance(port.shape[0], int) for port in ports)
    if wanted < 2 or not open_batch or (data.size is not None and data.size <= 2 * BATCH_SAMPLES):
        return 1
    doubled = probe.feeds[0] | {port.name: probe.feeds[0][port.name].repeat(2, axis=0) for port in data.network.inputs}
    twins = converted_feeds(probe.inputs, probe.converted.network, doubled)
    for single, feeds in ((probe.originals, doubled), (probe.twins, twins)):
        names = [name for name in single.batches[0] if name not in feeds]
        double = Activations(single.backend, [feeds])
        try:
            double.compute(names)
        except CannotRun:
            return 1
        shapes = ([getattr(side[name][0], "shape", ()) for side in (single, double)] for name in names)
        if any(one[:1] != (1,) or two != (2, *one[1:]) for one, two in shapes):
            return 1
    return wanted


def _including(tried: list[Feeds], worst: Feeds) -> list[Feeds]:
    """No sample counts twice: the worst batch takes the place of those that it holds."""
    held = [_holds(worst, feeds) for feeds in tried]
    if any(twice and _holds(feeds, worst) for feeds, twice in zip(tried, held, strict=True)):
        return tried
    first = held.index(True) if any(held) else len(tried)
    others = [feeds for feeds, twice in zip(tried, held, strict=True) if not twice]
    return [*others[:first], worst, *others[first:]]


def _holds(batch: Feeds, other: Feeds) -> bool:
    def among(array: Any, samples: Any) -> bool:
        if not isinstance(samples, np.ndarray):  # a sequence or a map
            return array is samples
        rows = samples[:, None] if samples.ndim else ()
        return any(np.array_equal(array, row) for row in (samples, *rows))

    return all(among(array, batch.get(name)) for name, array in other.items())
