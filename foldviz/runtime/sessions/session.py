"""Running a network as it stands, with no optimisation that could hide or add a fold."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from foldviz.errors import CannotRun, FoldvizError
from foldviz.graph import Array, Graph, Port
from foldviz.graph.proto import bulk_weights, to_proto
from foldviz.progress import track
from foldviz.runtime.data.feeds import Feeds, prepare
from foldviz.runtime.data.random_inputs import random_feeds
from foldviz.runtime.sessions.half_precision import widened
from foldviz.runtime.sessions.ml_types import cast_outputs, ml_types, ort_value
from foldviz.runtime.sessions.partition import partitions
from foldviz.text import listed

OPSETS, NEWEST_IR = range(7, 29), 10  # what every supported version of ONNX Runtime takes
CPU = "CPUExecutionProvider"
_OPEN_SIZES = " It leaves input sizes open: give it real inputs, or load it with inputs=SHAPE."
MOST_FED = 1000
CORES = os.cpu_count() or 1
HALF_THE_CORES = max(1, CORES // 2)  # threads for each of two sessions that run at the same time
Engine = Callable[[dict[str, Array]], Sequence[Any]]


class Session:
    """A network, or the piece of it from `inputs` to `outputs`, ready to run many batches."""

    def __init__(
        self,
        network: Graph,
        outputs: Iterable[str] | None = None,
        inputs: Iterable[str | Port] = (),
        providers: Sequence[Any] | None = None,
        threads: int = 0,
    ) -> None:
        self.network = piece = network.piece(None if outputs is None else dict.fromkeys(outputs), inputs)
        piece.require_complete("run")
        self.outputs = [port.name for port in piece.outputs]
        self._accepted = {port.name for port in (*piece.inputs, *piece.overridable)}
        providers, parts = _available(providers), partitions(piece, network.shapes)
        # Blocks are run by the thousand, and must not take the bar from the work that runs them.
        waiting = track(parts, "Preparing to run", len(parts)) if parts[1:] else parts
        self._partitions = [_runner(part, providers, threads) for part in waiting]

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """`feeds` must have the right types and shapes already. Those that the piece does not need are ignored."""
        own = {name: array for name, array in feeds.items() if name in self._accepted}
        values = dict(own)
        try:
            for part in self._partitions:
                values |= part(values)
        except Exception as error:
            given = listed(f"{name} {np.shape(array)}" for name, array in own.items())
            sizes = (size for port in self.network.inputs for size in (port.shape or ())[1:])
            advice = "" if all(isinstance(size, int) for size in sizes) else _OPEN_SIZES
            raise CannotRun(
                f"{self.network.name} failed on the inputs {given}: {str(error).strip()}{advice}"
            ) from error
        return {name: values[name] for name in self.outputs}


def run(
    network: Graph, inputs: Any = None, outputs: Sequence[str] | None = None, providers: Sequence[Any] | None = None
) -> dict[str, Array]:
    session = Session(network, [outputs] if isinstance(outputs, str) else outputs, providers=providers)
    return session.run(random_feeds(network) if inputs is None else prepare(network, inputs))


def _available(providers: Sequence[Any] | None) -> list[Any]:
    chosen = [providers] if isinstance(providers, str) else list(providers or [CPU])
    for provider in chosen:
        if (name := provider if isinstance(provider, str) else provider[0]) not in ort.get_available_providers():
            raise FoldvizError(f"ONNX Runtime has no {name} here. It has {listed(ort.get_available_providers())}.")
    return chosen


def _runner(network: Graph, providers: list[Any], threads: int) -> Callable[[Feeds], Feeds]:
    # Feeding the large weights starts a session many times sooner and lifts protobuf's 2 GB limit,
    # but would copy them to a GPU with every batch, and ONNX Runtime checks its feeds in quadratic time.
    bulk = bulk_weights(network)
    if (providers != [CPU] or len(bulk) > MOST_FED) and sum(tensor.nbytes for tensor in bulk.values()) < 2**30:
        bulk = {}
    weights = {name: np.ascontiguousarray(tensor.array()) for name, tensor in bulk.items()}
    inputs = [port.name for port in (*network.inputs, *network.overridable)]
    outputs = [port.name for port in network.outputs]
    engine = _engine(network, bulk, providers, threads)

    def run_partition(values: Feeds) -> Feeds:
        feeds = weights | {name: values[name] for name in inputs if name in values}
        return dict(zip(outputs, engine(feeds), strict=True))

    return run_partition


def _engine(network: Graph, fed: Collection[str], providers: list[Any], threads: int) -> Engine:
    """ONNX Runtime runs it where it can, and ONNX's slow reference implementation otherwise."""
    try:
        return _onnxruntime(_model(network, fed), providers, threads)
    except Exception as error:  # ONNX Runtime's errors have no common base
        refusal = str(error)
    # ONNX Runtime has few bfloat16 kernels, and the reference sums in 16 bits, which ruins a long sum.
    if (wide := widened(network)) is not network:
        with suppress(Exception):
            return _onnxruntime(_model(wide, fed), providers, threads)
    from foldviz.runtime.sessions.reference import reference_runner

    return reference_runner(_model(wide, fed), network.name, refusal)


def _model(network: Graph, fed: Collection[str]) -> onnx.ModelProto:
    model = to_proto(network, without=fed, as_inputs=True)
    del model.graph.value_info[:]  # stale shapes would make a runtime refuse other batch sizes
    return model


def _onnxruntime(model: onnx.ModelProto, providers: list[Any], threads: int) -> Engine:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    # One thread runs a small piece once, for which a new pool of memory costs more than it saves.
    options.enable_cpu_mem_arena = threads != 1
    # A caller that names a number of threads shares the cores with other work, so those that wait must not spin.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0" if threads else "1")
    # Two sessions take turns in a comparison; the idle one must not burn the cores.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    start = partial(ort.InferenceSession, sess_options=options, providers=providers, enable_fallback=False)
    model = _at_known_opset(model)
    session = start(model.SerializeToString())
    names = [output.name for output in model.graph.output]
    taken = ml_types([*session.get_inputs(), *session.get_overridable_initializers()])
    if given := ml_types(session.get_outputs()):  # only a session knows the types of inner tensors for certain
        cast_outputs(model, given)
        session = start(model.SerializeToString())

    def run_batch(feeds: Feeds) -> list[Any]:
        results = session.run(None, feeds | {name: ort_value(feeds[name]) for name in taken if name in feeds})
        return [x.astype(given[name]) if name in given else x for name, x in zip(names, results, strict=True)]

    return run_batch


def _at_known_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same model, at an opset and IR version that ONNX Runtime loads."""
    model.ir_version = min(max(model.ir_version, 3), NEWEST_IR)
    for entry in model.opset_import:
        if entry.domain in ("", "ai.onnx") and entry.version not in OPSETS:
            return onnx.version_converter.convert_version(model, min(max(entry.version, OPSETS[0]), OPSETS[-1]))
    return model
