"""Running a network a few nodes at a time on all batches, holding only the tensors that are still to be read."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from foldviz.graph import Array, Draft, Graph, Node, Port
from foldviz.quantizing.calibration import activations
from foldviz.runtime.backends.backend import Runner
from foldviz.runtime.data.feeds import Feeds
from foldviz.runtime.sessions.session import HALF_THE_CORES, Session

TENSOR_BYTES = 2**27  # one tensor is held for all batches at once, which limits their number


def affordable(network: Graph, batches: Sequence[Feeds]) -> Sequence[Feeds]:
    values = Session(network, activations(network)).run(batches[0]).values()
    return batches[: max(1, TENSOR_BYTES // max(1, *(array.nbytes for array in values), 1))]


class StagedRun:
    def __init__(self, network: Graph, batches: Sequence[Feeds]) -> None:
        self.network, self.values = network, [dict(feeds) for feeds in batches]
        self._order = {node.name: index for index, node in enumerate(network.nodes)}
        self._unread = Counter(name for node in network.nodes for name in node.reads())
        self._unread.update(port.name for port in network.outputs)
        self._done: set[str] = set()

    def get(self, tensor: str, draft: Draft | None = None) -> list[Array]:
        """Move on to this tensor, and give its value for each batch. A draft's weights replace the network's."""
        if tensor not in self.values[0]:
            nodes = self._needed([tensor])
            self._unread.subtract(name for node in nodes if node.name not in self._done for name in node.reads())
            self._done.update(node.name for node in nodes)
            results = (
                name for node in nodes if not node.scope for name in node.outputs if name and self._unread[name] > 0
            )
            session = self._session(nodes, [tensor, *results], draft)
            for values in self.values:
                values |= session.run(values)
                for name in [name for name in values if self._unread[name] <= 0 and name != tensor]:
                    del values[name]
        return [values[tensor] for values in self.values]

    def outputs(self, change: Callable[[Feeds], Feeds] = dict, draft: Draft | None = None) -> list[Feeds]:
        """Run the rest from changed values or with other weights, without moving on."""
        names = [port.name for port in self.network.outputs]
        missing = [name for name in names if name not in self.values[0]]
        threads = HALF_THE_CORES if self.values[1:] else 0  # two batches run at a time
        run: Runner = self._session(self._needed(missing), missing, draft, threads).run if missing else dict
        changed = list(map(change, self.values))
        with ThreadPoolExecutor(2) as pool:
            results = (values | ends for values, ends in zip(changed, pool.map(run, changed), strict=True))
            return [{name: values[name] for name in names} for values in results]

    def _needed(self, tensors: Iterable[str]) -> list[Node]:
        nodes: dict[str, Node] = {}
        waiting = list(tensors)
        for name in waiting:
            if name not in self.values[0] and (node := self.network.producers.get(name)) and node.name not in nodes:
                nodes[node.name] = node
                waiting += node.reads()
        return sorted(nodes.values(), key=lambda node: self._order[node.name])

    def _session(self, nodes: list[Node], ends: list[str], draft: Draft | None, threads: int = 0) -> Session:
        known = self.values[0]
        fed = dict.fromkeys(name for node in nodes for name in node.reads() if name in known)
        ports = (Port.of(name, known[name].dtype) for name in fed)
        part = self.network.part(nodes, ports, map(Port.of, dict.fromkeys(ends)))
        return Session(draft.graph(part) if draft else part, threads=threads)
