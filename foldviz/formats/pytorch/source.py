"""The module that a network was exported from."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from foldviz.errors import FoldvizError
from foldviz.formats.pytorch.naming import Scope
from foldviz.formats.pytorch.places import Places
from foldviz.graph import Edit, Editor, Graph, Node, Source
from foldviz.runtime.backends.pytorch import ModuleResult
from foldviz.runtime.sessions.torch_call import Call


@dataclass(frozen=True, eq=False, kw_only=True)
class ModuleSource(Source):
    """Its format is ONNX, which holds every fold. The target "pytorch" narrows them to those of `places`."""

    call: Call = field(repr=False)
    scopes: Mapping[str, tuple[Scope, ...]] = field(repr=False)  # the calls around each node, the outermost first
    places: Places | None = field(default=None, repr=False)

    @property
    def has_module(self) -> bool:
        return True

    def for_target(self, network: Graph, target: str) -> Source:
        if target != "pytorch":
            return replace(self, places=None) if target == "onnx" else super().for_target(network, target)
        if network.removed and not self.places:
            raise FoldvizError(f"{network.name} has been folded for ONNX. Start from the network as it was loaded.")
        return self if self.places else replace(self, places=Places.of(self.call, network, self.scopes))

    def objection(self, nodes: Mapping[str, Node], edit: Edit) -> str | None:
        return self.places.objection(nodes, edit) if self.places else None

    def results(self, network: Graph) -> dict[str, ModuleResult]:
        """The tensors that modules return. That is the one tensor of a call that anything outside the call reads."""
        editor, leaving = Editor(network), defaultdict[Scope, list[str]](list)

        def leaves(tensor: str, scope: Scope) -> bool:
            readers = (self.scopes.get(name, ()) for name in editor.reader_names(tensor))
            return not editor.is_constant(tensor) and (tensor in editor.exposed or any(scope not in x for x in readers))

        for node in network.nodes:
            for scope in self.scopes.get(node.name, ()):
                leaving[scope] += (tensor for tensor in node.outputs if leaves(tensor, scope))
        calls = defaultdict(list)
        for scope in leaving:
            calls[scope.path].append(leaving[scope])
        results: dict[str, ModuleResult] = {}
        for path, each in calls.items():  # the outer of two calls comes first, and may change the result untraced
            for index, names in enumerate(each):
                if len(names) == 1:
                    results.setdefault(names[0], ModuleResult(path, index, len(each)))
        return results
