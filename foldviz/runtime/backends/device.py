"""A deployed model on its own runtime: TFLite, ncnn, OpenVINO or MNN.

The graph is foldviz's reading of the file. The activations are the runtime's, and `unconfirmed` holds the reading to
them, so that neither a faulty kernel nor a misread layer is taken for what the file says.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from foldviz.errors import CannotRun
from foldviz.graph import OPAQUE, Array, Graph, Node, Port, Tensor
from foldviz.graph.graph import portable
from foldviz.runtime.backends.backend import Backend, Runner
from foldviz.runtime.backends.onnx_runtime import OnnxRuntime
from foldviz.runtime.data.feeds import Feeds
from foldviz.runtime.devices.process import Process
from foldviz.runtime.devices.source import DeployedSource
from foldviz.runtime.sessions.session import Session
from foldviz.runtime.tolerances import DYNAMIC_KERNEL, KERNEL, SATURATED_STEP, SATURATING


class Device(Backend):
    def __init__(self, graph: Graph, source: DeployedSource, process: Process | None = None) -> None:
        self.model = self.graph = graph
        self._source, self._process = source, process or Process(source.format, source.files, source.versions)
        self._exposed = {name: tensor for name, tensor in source.exposed.items() if name in graph.producers}
        self._sessions: dict[tuple[str, ...], Session] = {}

    @classmethod
    def of_file(cls, graph: Graph) -> "Device":
        assert isinstance(graph.source, DeployedSource)
        return cls(graph, graph.source)

    def require_runnable(self) -> None:
        self.graph.require_weights("compared")

    def runner(self, tensors: Iterable[str] | None = None, known: Iterable[Port] = (), threads: int = 0) -> Runner:
        """A tensor that lies inside one of the runtime's layers is computed from those that the runtime gives."""
        names = [port.name for port in self.graph.outputs] if tensors is None else list(dict.fromkeys(tensors))
        inner = [name for name in names if name not in self._exposed]
        read = (name for end in inner for node in self._segment(end) for name in node.inputs)
        starts = [name for name in dict.fromkeys(read) if name in self._exposed]
        real = list(dict.fromkeys([*(name for name in names if name in self._exposed), *starts]))
        dtypes = {name: self.graph.shapes.dtype(name) or np.dtype(np.float32) for name in real}
        ports = [Port.of(name, dtypes[name]) for name in starts]
        session = Session(self.graph, inner, ports, threads=1) if inner else None
        wanted = [self._exposed[name] for name in real]

        def run(feeds: Feeds) -> Feeds:
            given = {key: feeds[name] for name, key in self._source.fed.items()}
            results = zip(real, self._process.run(given, wanted) if real else (), strict=True)
            values = {name: array.astype(dtypes[name], copy=False) for name, array in results}
            values |= session.run(feeds | values) if session else {}
            return {name: values[name] for name in names}

        return run

    def of(self, graph: Graph) -> Backend:
        if graph is self.graph:
            return self
        return Device(graph, self._source, self._process) if self._source.describes(graph) else OnnxRuntime(graph)

    def unconfirmed(self, batches: Sequence[Feeds]) -> frozenset[Node]:
        segments = {name: self._segment(name) for name in self._exposed}
        failed = {name for name, nodes in segments.items() if any(node.domain == OPAQUE for node in nodes)}
        run, tried = self.runner(self._exposed), {name: segments[name] for name in segments if name not in failed}
        for feeds in batches:
            failed.update(self._disagreeing(tried, feeds | run(feeds)))
        return frozenset(node for name in failed for node in segments[name] if node.outputs[0] not in self._constants)

    @cached_property
    def _constants(self) -> set[str]:
        constants = {"", *self.graph.weights}
        for node in self.graph.nodes:
            constants.update(node.outputs if constants.issuperset(node.inputs) else ())
        return constants

    def _segment(self, end: str) -> list[Node]:
        """The nodes that compute a tensor from the nearest ones that the runtime gives, the last one first."""
        nodes = [self.graph.producers[end]] if end in self.graph.producers else []
        for node in nodes:
            writers = (self.graph.producers.get(name) for name in node.inputs if name not in self._exposed)
            nodes += [writer for writer in dict.fromkeys(writers) if writer and writer not in nodes]
        return nodes

    def _disagreeing(self, segments: Mapping[str, list[Node]], values: Feeds) -> Iterator[str]:
        """All segments run in one session, each on the runtime's values. One that fails is found by halving."""
        if not segments:
            return
        try:
            if (names := tuple(segments)) not in self._sessions:
                ports = [Port.of(name, array.dtype) for name, array in values.items()]
                self._sessions[names] = Session(self._side_by_side(segments, ports))
            results = self._sessions[names].run(values)
        except CannotRun:
            if len(segments) == 1:
                yield from segments
            else:
                for half in (names[::2], names[1::2]):
                    yield from self._disagreeing({name: segments[name] for name in half}, values)
            return
        for name, nodes in segments.items():
            if not _agree(results[_as_read(name)], values[name], nodes, self.graph.weights):
                yield name

    def _side_by_side(self, segments: Mapping[str, list[Node]], ports: Sequence[Port]) -> Graph:
        needed = {node for nodes in segments.values() for node in nodes}
        nodes = [
            node.replaced(outputs=tuple(_as_read(name) if name in self._exposed else name for name in node.outputs))
            for node in self.graph.nodes
            if node in needed
        ]
        read = {name for node in nodes for name in node.inputs}
        return self.graph.part(nodes, (p for p in ports if p.name in read), map(Port.of, map(_as_read, segments)))

    def __reduce__(self) -> tuple[Any, ...]:
        own = self._source
        source = DeployedSource(own.format, own.paths, files=own.files, fed=own.fed, exposed=own.exposed)
        return Device, (portable(self.graph), source)


def _as_read(name: str) -> str:
    return f"{name} (as read)"


@np.errstate(all="ignore")
def _agree(read: Array, real: Array, nodes: Sequence[Node], weights: Mapping[str, Tensor]) -> bool:
    """Whether the runtime's result is that of the nodes, but for the freedom that a kernel has in rounding."""
    if read.shape != real.shape or real.dtype.kind != "f":
        return np.array_equal(read, real)
    share = DYNAMIC_KERNEL if any(node.op == "DynamicQuantizeLinear" for node in nodes) else KERNEL
    scale = weights.get(nodes[0].operand(1)) if nodes[0].op == "DequantizeLinear" else None
    step = float(scale.array().max()) if scale else SATURATED_STEP * any(node.op in SATURATING for node in nodes)
    if not math.isfinite(size := float(np.linalg.norm(real))):
        return np.allclose(read, real, share, step, equal_nan=True)
    return bool(np.linalg.norm(read - real) <= share * size + step * math.sqrt(real.size))
