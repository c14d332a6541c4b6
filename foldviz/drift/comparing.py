"""`fv.compare`: match, settle the boundaries on one batch, and then stream the data."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from typing import Any

import numpy as np

from foldviz.api.network import load
from foldviz.drift.accuracy import Metric
from foldviz.drift.activations import Activations, Providers
from foldviz.drift.batching import AS_GIVEN, Batching, find_batching, has_fixed_rows
from foldviz.drift.bench import Bench, converted_feeds, input_boundaries
from foldviz.drift.comparison import Comparison
from foldviz.drift.matching import Matching, Pins
from foldviz.drift.recorded import RecordedBench
from foldviz.drift.recordings import Recording, is_recording, read_recording
from foldviz.drift.settling import settle
from foldviz.drift.skeleton import Skeleton
from foldviz.drift.sources import tracking_files
from foldviz.drift.streaming import Job, Totals, copied, require_no_nan
from foldviz.drift.weights import Weights
from foldviz.drift.workers import measured
from foldviz.errors import CannotRun, FoldvizError
from foldviz.graph import Graph, Port
from foldviz.graph.constants import RANDOM
from foldviz.progress import one_bar, track
from foldviz.runtime.data import Data, Part
from foldviz.runtime.feeds import Feeds

KEPT_BATCHES, KEPT_BYTES = 16, 2**24  # of the first inputs, for looking at single samples
TRIED_BATCHES, TRIED_BYTES = 4, 2**25  # of activations, on which blocks run alone
BATCH_SAMPLES, BATCH_BYTES = 32, 2**22  # of activations; a small network runs several samples at once


@one_bar()
def compare(
    original: Any,
    converted: Any,
    inputs: Any = None,
    *,
    labels: Any = None,
    metric: Metric | None = None,
    pairs: Pins | None = None,
    providers: Providers = None,
    executor: Any = None,
) -> Comparison:
    """Compare a network with its folded or converted twin, layer by layer, with no help from names.

    Each side is a network or anything that `fv.load` takes; `converted` may also be recorded activations. `inputs` are
    in the original's layout: arrays, dicts, files, `fv.Images` or any iterable of batches; by default, seeded random
    values. `labels` or `metric` add the accuracy. `pairs` pins layers or tensors of the original to those of the twin.
    `providers` go to ONNX Runtime, and `executor` is a `concurrent.futures` executor or a Dask client.
    """
    original = _loaded(original)
    inputs, files = tracking_files(inputs, labels)
    if is_recording(converted):
        recording = converted if isinstance(converted, Recording) else read_recording(converted)
        recorded = RecordedBench(_skeleton(original), recording, inputs, labels, metric, pairs, providers)
        samples = sum(map(recorded.batching.samples, recorded.feeds))
        return Comparison(recorded, recorded.feeds, samples, recorded.accuracy).protecting(files)
    converted = _loaded(converted)
    matching = _matched(original, converted, pairs)
    data, batching = _batched(matching, inputs, labels, providers)
    kept, parts = _first_batches(data.network, data.parts(batching.rows), batching.rows)

    probe = Bench(matching, Activations(matching.original.network, kept[:1], providers), batching)
    settle(probe)
    size = sum(
        np.asarray(probe.reference(boundary.original)[0]).nbytes for boundary in probe.boundaries if boundary.dtype
    )
    tried = kept[: min(TRIED_BATCHES, max(1, TRIED_BYTES // max(size, 1)))]
    batch_size = _batch_size(probe, data, size) if batching == Batching() else batching.rows
    job = Job(
        data.network,
        probe.twin,
        probe.delivered,
        probe.inputs,
        probe.boundaries,
        probe.outputs,
        providers,
        metric,
        labels is not None,
        probe.number_type,
        batching,
        batch_size,
    )
    if executor is None and job.delivered is None:
        job.head_start(kept[0], probe.originals.batches[0], probe.twins.batches[0])
    del probe

    with closing(measured(job, parts, executor)) as results:  # an interrupt cancels what workers have not begun
        totals = _added_up(results, data.size)
    originals = Activations(matching.original.network, _including(tried, totals.worst), providers)
    bench = Bench(matching, originals, batching, data.generated)
    bench.boundaries, bench.drift = job.boundaries, dict(zip(job.boundaries, totals.sums, strict=True))
    bench.groups = dict(zip(job.outputs, totals.groups, strict=True))
    return Comparison(bench, kept, totals.samples, totals.accuracy).protecting(files)


def compare_first(
    original: Graph, converted: Graph, inputs: Any, batches: int, providers: Providers = None
) -> Comparison:
    """`compare` on the first few batches. Each side runs once, and its activations are kept for `against`."""
    matching = _matched(original, converted)
    data, batching = _batched(matching, inputs, None, providers)
    feeds = [copied(batch.feeds) for batch in islice(data.batches(batching.rows), batches)]
    for batch in feeds:
        require_no_nan(batch)
    bench = Bench(matching, Activations(matching.original.network, feeds, providers), batching, data.generated)
    return Comparison.on(bench)


def compare_weights(original: Any, converted: Any, *, pairs: Pins | None = None) -> Weights:
    """`compare(...).weights` without running anything."""
    original, converted = _loaded(original), _loaded(converted)
    matching = Matching(Skeleton(original), Skeleton(converted), pairs)
    return Weights(matching).protecting(original.read_from | converted.read_from)


def _loaded(model: Any) -> Graph:
    return load(*model) if isinstance(model, tuple) else load(model)


def _matched(original: Graph, converted: Graph, pairs: Pins | None = None) -> Matching:
    for network in (original, converted):
        network.piece().require_complete("compared")
    return Matching(_skeleton(original), Skeleton(converted), pairs)


def _skeleton(original: Graph) -> Skeleton:
    """An original that gives other results on every run is refused."""
    skeleton = Skeleton(original)
    for node in skeleton.network.nodes:
        training = node.is_op("Dropout") and (mode := skeleton.constant(node.operand(2))) and mode.array().any()
        if (training or node.is_op(*RANDOM)) and node in skeleton.live:
            raise CannotRun(
                f"{original.name} draws random numbers in {node.title}, so no two runs of it agree. "
                "Export it for inference, or make those numbers an input."
            )
    return skeleton


def _batched(matching: Matching, inputs: Any, labels: Any, providers: Providers) -> tuple[Data, Batching]:
    original, twin, narrowed = matching.original.network, matching.converted.network, _narrowed(matching)

    def twin_feeds(feeds: Feeds) -> Feeds:
        return converted_feeds(input_boundaries(matching, feeds), twin, feeds)

    pictures = any(len(port.shape or ()) > 3 for port in original.inputs)
    if inputs is None or pictures or has_fixed_rows(original) or not has_fixed_rows(narrowed):
        data = Data(narrowed, inputs, labels)
        return data, find_batching(data, providers, matching.original, matching.converted, twin_feeds)
    # Only the twin fixes the first axis. A series may not be cut to that length.
    data = Data(original, inputs, labels)
    if not find_batching(data, providers, matching.original).samplewise:
        return data, Batching(AS_GIVEN, samplewise=False)
    data.network = narrowed
    return data, Batching()


def _narrowed(matching: Matching) -> Graph:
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


def _first_batches(network: Graph, parts: Iterator[Part], rows: int) -> tuple[list[Feeds], Iterator[Part]]:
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


def _batch_size(probe: Bench, data: Data, size: int) -> int:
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
        double = Activations(single.network, [feeds], probe.providers)
        try:
            double.compute(names)
        except CannotRun:
            return 1
        shapes = ([getattr(side[name][0], "shape", ()) for side in (single, double)] for name in names)
        if any(one[:1] != (1,) or two != (2, *one[1:]) for one, two in shapes):
            return 1
    return wanted


def _added_up(parts: Iterable[Totals], samples: int | None) -> Totals:
    totals: list[Totals] = []

    def each_sample() -> Iterator[int]:
        for part in parts:
            totals[:] = [totals[0] + part if totals else part]
            yield from range(part.samples)

    for _ in track(each_sample(), "Comparing", samples):
        pass
    return totals[0]


def _including(tried: list[Feeds], worst: Feeds) -> list[Feeds]:
    """No sample counts twice: the worst batch takes the place of those that it holds."""
    held = [_holds(worst, feeds) for feeds in tried]
    if any(twice and _holds(feeds, worst) for feeds, twice in zip(tried, held, strict=True)):
        return tried
    first = held.index(True) if any(held) else len(tried)
    return [
        *tried[:first],
        worst,
        *(feeds for feeds, twice in zip(tried[first:], held[first:], strict=True) if not twice),
    ]


def _holds(batch: Feeds, other: Feeds) -> bool:
    def among(array: Any, samples: Any) -> bool:
        if not isinstance(samples, np.ndarray):  # a sequence or a map
            return array is samples
        rows = samples[:, None] if samples.ndim else ()
        return any(np.array_equal(array, row) for row in (samples, *rows))

    return all(among(array, batch.get(name)) for name, array in other.items())
