"""A graph on ONNX Runtime."""

from collections.abc import Iterable, Sequence
from typing import Any

from foldviz.graph import Graph, Port
from foldviz.graph.graph import portable
from foldviz.runtime.backends.backend import Backend, Runner
from foldviz.runtime.number_types import has_halves
from foldviz.runtime.sessions.half_precision import widened
from foldviz.runtime.sessions.session import CPU, Session

Providers = Sequence[Any] | None


class OnnxRuntime(Backend):
    resumes = is_thread_safe = True

    def __init__(self, graph: Graph, providers: Providers = None, threads: int = 0) -> None:
        """`threads` is for the runners that ask for no number of their own. With 0, they take all cores."""
        self.model = self.graph = graph
        self.providers, self.threads = providers, threads

    def runner(self, tensors: Iterable[str] | None = None, known: Iterable[Port] = (), threads: int = 0) -> Runner:
        # On a CPU, ONNX Runtime would carry float32 from one 16-bit node to the next, and so hide an overflow.
        on_cpu = not self.providers or self.providers in (CPU, [CPU], (CPU,))
        graph = widened(self.graph) if on_cpu and has_halves(self.graph) else self.graph
        return Session(graph, tensors, known, self.providers, threads or self.threads).run

    def timed_runner(self) -> Runner:
        return Session(self.graph, providers=self.providers).run

    def of(self, graph: Graph) -> Backend:
        return self if graph is self.graph else OnnxRuntime(graph, self.providers, self.threads)

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxRuntime, (portable(self.graph), self.providers, self.threads)
