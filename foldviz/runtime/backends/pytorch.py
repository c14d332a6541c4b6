"""A PyTorch module, run eagerly. Its export gives the layers their names, and runs the blocks."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch

from foldviz.errors import CannotRun
from foldviz.graph import Array, Graph, Port
from foldviz.graph.graph import portable
from foldviz.runtime.backends.backend import Backend, Runner
from foldviz.runtime.backends.onnx_runtime import OnnxRuntime, Providers
from foldviz.runtime.data.feeds import Feeds
from foldviz.runtime.sessions.torch_call import Call, cloned, to_array, to_tensor


class ModuleResult(NamedTuple):
    """The result of one call of a submodule."""

    path: str
    call: int
    calls: int  # how many the export has


class Eager(Backend):
    """The outputs, and all that submodules return, come from the module itself.

    A tensor inside a `forward` has no hook, so the export computes it from the nearest of those.
    """

    runs_its_graph = False

    def __init__(self, graph: Graph, call: Call, results: Mapping[str, ModuleResult], providers: Providers) -> None:
        self.model = self.graph = graph
        self.call, self.results, self.providers = call, results, providers
        self.outputs = [port.name for port in graph.outputs]

    @classmethod
    def confirmed(cls, graph: Graph, call: Call, results: Mapping[str, ModuleResult], providers: Providers) -> "Eager":
        """With those of the `results` that the example shows to have the export's shape and number type."""
        example = dict(zip(call.inputs, map(to_array, cloned(call.example)), strict=True))
        found = cls(graph, call, results, providers)._run(results, example)
        fitting = {name: each for name, each in results.items() if name in found and _fits(found[name], graph, name)}
        return cls(graph, call, fitting, providers)

    def runner(self, tensors: Iterable[str] | None = None, known: Iterable[Port] = (), threads: int = 0) -> Runner:
        names = self.outputs if tensors is None else list(tensors)
        given = {*self.results, *self.outputs}
        inner = [name for name in names if name not in given]
        piece = self.graph.piece(inner, map(self._port, given))
        starts = [port for port in piece.inputs if port.name in given and port.name in piece.readers]
        finish = OnnxRuntime(self.graph, self.providers).runner(inner, starts, threads) if inner else None
        wanted = self.results.keys() & {*names, *(port.name for port in starts)}

        def run(feeds: Feeds) -> Feeds:
            values = self._run(wanted, feeds)
            if lost := wanted - values.keys():
                raise CannotRun(f"On these inputs, {self.call.name} does not compute {min(lost)!r} as on its example.")
            values |= finish(feeds | values) if finish else {}
            return {name: values[name] for name in names}

        return run

    def of(self, graph: Graph) -> Backend:
        if graph is self.graph:
            return self
        if all(getattr(graph, part) is getattr(self.graph, part) for part in ("nodes", "weights", "outputs")):
            return Eager(graph, self.call, self.results, self.providers)  # only the sizes of its inputs differ
        return OnnxRuntime(graph, self.providers)

    def timed_runner(self) -> Runner:
        """The export's, since the other side's time is ONNX Runtime's too."""
        return OnnxRuntime(self.graph, self.providers).timed_runner()

    def _port(self, name: str) -> Port:
        return Port.of(name, self.graph.shapes.dtype(name))

    def _run(self, wanted: Collection[str], feeds: Feeds) -> Feeds:
        call, seen = self.call, defaultdict[str, list[Array | None]](list)

        def record(path: str, module: Any, args: Any, result: Any) -> None:
            seen[path].append(to_array(result.clone()) if torch.is_tensor(result) else None)  # it may change in place

        module = call.fresh_module()
        for path in {self.results[name].path for name in wanted}:
            module.get_submodule(path).register_forward_hook(partial(record, path))
        named = zip(call.inputs, call.example, strict=True)  # the export leaves out the inputs that it does not read
        tensors = [to_tensor(feeds[name], like) if name in feeds else like.clone() for name, like in named]
        try:
            with torch.no_grad():
                outputs = dict(zip(self.outputs, map(to_array, call.apply(module, tensors).values()), strict=True))
        except Exception as error:  # a module refuses inputs with any type of error
            raise CannotRun(f"{call.name} failed on the inputs {[tuple(x.shape) for x in tensors]}: {error}") from error
        places = ((name, self.results[name]) for name in wanted)
        found = ((name, seen[path][index]) for name, (path, index, calls) in places if len(seen[path]) == calls)
        return {name: value for name, value in found if value is not None} | outputs

    def __reduce__(self) -> tuple[Any, ...]:
        return Eager, (portable(self.graph), self.call, self.results, self.providers)


def _fits(value: Array, graph: Graph, name: str) -> bool:
    shape = graph.shapes.symbolic(name)
    if shape is not None and len(shape) != value.ndim:
        return False
    sizes = zip(shape or (), value.shape, strict=False)
    return graph.shapes.dtype(name) == value.dtype and all(a == b for a, b in sizes if isinstance(a, int))
