"""`Backend`: the interface to implement for a new runtime. `api/comparison.py` chooses one for each side."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Protocol

from foldviz.graph import Graph, Node, Port
from foldviz.runtime.data.feeds import Feeds
from foldviz.runtime.number_types import number_type
from foldviz.runtime.tolerances import NumberType
from foldviz.saving import SourceFile

Runner = Callable[[Feeds], Feeds]


class Model(Protocol):
    """A network or a recording, as the user gave it."""

    @property
    def name(self) -> str: ...

    @property
    def read_from(self) -> frozenset[SourceFile]: ...


class Backend(ABC):
    model: Model
    graph: Graph  # its layers, as far as they are known; it is empty if they are not
    resumes = False  # whether starting at known tensors saves it the work up to them
    is_thread_safe = False  # whether several threads may call one of its runners at once
    can_run = True  # whether it takes any inputs and single blocks; otherwise it only replays known batches
    runs_its_graph = True  # whether an original's tensors are its graph's; otherwise the graph only describes it

    @cached_property
    def number_type(self) -> NumberType:
        return number_type(self.graph)

    @abstractmethod
    def runner(self, tensors: Iterable[str] | None = None, known: Iterable[Port] = (), threads: int = 0) -> Runner:
        """A function from a batch to these tensors, by default the outputs. It may start at the `known` tensors."""

    @abstractmethod
    def of(self, graph: Graph) -> "Backend":
        """The backend that runs a block of `graph`, or an edited copy of it."""

    def require_runnable(self) -> None:
        self.graph.piece().require_complete("compared")

    def unconfirmed(self, batches: Sequence[Feeds]) -> frozenset[Node]:
        """The nodes that do not give this backend's results when they run alone, on these batches."""
        return frozenset()

    def timed_runner(self) -> Runner:
        """A function from a batch to the outputs, without any work that only measuring needs."""
        return self.runner()
