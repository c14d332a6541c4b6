"""Which folds a module can hold without a new `forward`: its layers take other weights, and its norms go."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import nn

from foldviz.formats.pytorch.naming import Scope
from foldviz.graph import Edit, Editor, Graph, Node
from foldviz.graph.channel_maps import ARITHMETIC
from foldviz.runtime.sessions.torch_call import Call, cloned, tensors_in

BATCHNORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
_LINEAR_LAYERS = (
    nn.Conv1d,
    nn.Conv2d,
    nn.Conv3d,
    nn.ConvTranspose1d,
    nn.ConvTranspose2d,
    nn.ConvTranspose3d,
    nn.Linear,
)
_LAYERS = (*_LINEAR_LAYERS, nn.LayerNorm, *BATCHNORMS)
_LAYER_FUNCTIONS = ("conv", "linear", "layer_norm", "batch_norm")  # how their names start
LAYER_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "LayerNormalization", "BatchNormalization")
NEW_BIAS = "/bias"  # ends the name of the Add that a fold puts behind a MatMul


@dataclass(frozen=True)
class Places:
    calls: Mapping[str, list[list[Node]]]  # for each module's path: the nodes of each call, without its children's
    paths: Mapping[str, str]  # for each node
    layers: frozenset[str]  # the modules whose `weight` and `bias` can be replaced
    maps: frozenset[str]  # those that can give way to their children
    hooked: frozenset[str]  # those with forward hooks, which would go with them
    pinned: frozenset[str] = frozenset()  # those whose calls would need different folds

    @classmethod
    def of(cls, call: Call, network: Graph, scopes: Mapping[str, tuple[Scope, ...]]) -> Self:
        editor, by_scope = Editor(network), defaultdict(list)
        for node in network.nodes:
            if scopes.get(node.name) and not all(map(editor.is_constant, node.outputs)):
                by_scope[scopes[node.name][-1]].append(node)
        calls = defaultdict(list)
        for scope, nodes in by_scope.items():
            calls[scope.path].append(nodes)

        def is_map(node: Node) -> bool:
            return node.is_op("BatchNormalization", *ARITHMETIC) and any(map(editor.is_constant, node.inputs))

        module = call.fresh_module()
        with _Uses(module) as uses:
            call.apply(module, cloned(call.example))
        layers, maps = set(), set()
        for path, each in calls.items():
            part = module.get_submodule(path)
            if uses.is_layer(part) and all(sum(node.op in LAYER_OPS for node in nodes) == 1 for nodes in each):
                layers.add(path)
            if path and uses.can_go(part) and all(is_map(node) for nodes in each for node in nodes):
                maps.add(path)
        paths = {node.name: scope.path for scope, nodes in by_scope.items() for node in nodes}
        hooked = frozenset(path for path in calls if module.get_submodule(path) in uses.hooked)
        return cls(dict(calls), paths, frozenset(layers), frozenset(maps), hooked)

    def objection(self, nodes: Mapping[str, Node], edit: Edit) -> str | None:
        after = {node.name: node for node in edit.added}
        gone = [node for node in edit.removed if node.name not in after and node.name not in edit.constants]
        changed = [node for node in edit.added if node.name not in nodes or edit.weights.keys() & node.inputs]
        for node in (*gone, *changed):
            path = self.paths.get(node.name.removesuffix(NEW_BIAS))
            if path in self.pinned:
                return f"The module {path!r} is called in several places, which would need different folds."
            if self._is_bias(node) and all(len(edit.weights[x].shape) == 1 for x in node.inputs if x in edit.weights):
                continue
            if node.name not in after and path in self.hooked:
                return f"The module {path!r} has a forward hook, which would be lost with it."
            if node.name not in after and path not in self.maps:
                return f"{node.title} is no module of its own that could go, so removing it takes a new forward."
            if node.name in after and not (path in self.layers and node.name in nodes and node.op in LAYER_OPS):
                return f"{node.title} is no layer that applies just its own weight and bias, for others to replace."
        return None

    def _is_bias(self, node: Node) -> bool:
        """A Linear on more than two axes is a MatMul and an Add."""
        path = self.paths.get(node.name.removesuffix(NEW_BIAS), "")
        ops = [own.op for own in self.calls[path][0]] if path in self.layers else []
        return node.op == "Add" and ops in (["MatMul"], ["MatMul", "Add"])


@dataclass
class _Frame:
    module: Any
    last: Any  # the tensor that was given, or computed last
    children: list[Any] = field(default_factory=list)  # those called so far
    in_a_row: bool = True  # whether it has only computed, and then passed that through one child after the other


class _Uses(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Watches one run for what the export does not show: who reads each parameter, and how a module calls others."""

    def __init__(self, root: Any) -> None:
        super().__init__()
        self.stack: list[_Frame] = []
        self.owners: defaultdict[int, set[Any]] = defaultdict(set)  # of each parameter and buffer
        self.irregular: set[Any] = set()  # the modules with a call that was not `in_a_row`
        self.borrowed: set[Any] = set()  # those whose parameters another module reads
        self.derived: set[Any] = set()  # those that compute something from their parameters first
        self.read: set[int] = set()  # the tensors that were used
        self.hooked = {module for module in root.modules() if module._forward_hooks or module._forward_pre_hooks}
        for module in root.modules():
            if isinstance(module, _LINEAR_LAYERS) and module.bias is None:  # to see whether it would apply a new one
                outputs = module.out_features if isinstance(module, nn.Linear) else module.out_channels
                module.bias = nn.Parameter(module.weight.new_zeros(outputs))
            module.register_forward_pre_hook(self._enter, prepend=True)
            module.register_forward_hook(self._leave)
            for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
                self.owners[id(tensor)].add(module)
        self.with_weights = set().union(*self.owners.values())

    def is_layer(self, module: Any) -> bool:
        if not isinstance(module, _LAYERS) or module in self.borrowed or module in self.derived:
            return False
        own = (tensor for tensor in (module.weight, module.bias) if tensor is not None)
        return all(isinstance(tensor, nn.Parameter) and id(tensor) in self.read for tensor in own)

    def can_go(self, module: Any) -> bool:
        return module in self.with_weights and not any(
            module in x for x in (self.borrowed, self.irregular, self.hooked)
        )

    def _enter(self, module: Any, args: tuple[Any, ...]) -> None:
        given = args[0] if len(args) == 1 else None
        if self.stack:
            self.stack[-1].in_a_row &= given is self.stack[-1].last
            self.stack[-1].children.append(module)
        self.stack.append(_Frame(module, given, in_a_row=torch.is_tensor(given)))

    def _leave(self, module: Any, args: tuple[Any, ...], result: Any) -> None:
        frame = self.stack.pop()
        if not (frame.in_a_row and result is frame.last and frame.children == list(module.children())):
            self.irregular.add(module)
        if self.stack:
            self.stack[-1].last = result

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        if self.stack and tensors_in(result):
            frame = self.stack[-1]
            frame.last, frame.in_a_row = result, frame.in_a_row and not frame.children
            self.read.update(map(id, tensors_in((args, kwargs))))
            for owners in (self.owners.get(id(tensor), ()) for tensor in tensors_in((args, kwargs))):
                if frame.module not in owners:
                    self.borrowed.update(owners)
                elif not function.__name__.startswith(_LAYER_FUNCTIONS):
                    self.derived.add(frame.module)
        return result
