"""A live PyTorch module as ONNX, with its BatchNorms in place and its module paths as node names.

This uses PyTorch's tracing exporter, which needs no other package and is much quicker than the torch.export one.
"""

import contextlib
import copy
import inspect
import io
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import numpy as np
import onnx
import torch
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakIdKeyDictionary

from foldviz.errors import FoldvizError

_BATCH = "N"
_READS_VALUES = {"__bool__", "__int__", "__float__", "__index__", "__array__", "item", "tolist", "numpy", "equal"}


def export(module: Any, example: Any) -> onnx.ModelProto:
    """Trace a copy of `module` in evaluation mode.

    `example` is a tensor, an array or a shape; a tuple of arguments; or a dict of keyword arguments.
    The first axis stays dynamic if another batch size gives the same graph.
    """
    if not isinstance(module, torch.nn.Module):
        raise FoldvizError(f"Expected a torch.nn.Module, such as `model` itself, but got a {type(module).__name__}.")
    name = type(module).__name__
    if isinstance(module, torch.jit.ScriptModule):
        raise FoldvizError("This is a TorchScript module. Pass the torch.nn.Module that it was made from.")
    with _tracing_conditions():
        call = _Call(_private_copy(module), example)
        try:
            with _RefuseValueReads(call.example, name):
                outputs = _named_tensors(call.result(*call.example), "output")
        except FoldvizError:
            raise
        except Exception as error:
            given = ", ".join(f"{n}: {t.dtype} {tuple(t.shape)}" for n, t in zip(call.names, call.example, strict=True))
            raise FoldvizError(f"{name} does not run on the example ({given}): {error}") from error
        if not outputs:
            raise FoldvizError(f"{name} returns no tensor. Return a tensor, or a tuple, list or dict of them.")
        try:
            model = _trace_any_batch(call, list(outputs))
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise FoldvizError(f"PyTorch cannot export {name} to ONNX: {reason}") from error
    model.graph.name = name
    _forget_invented_sizes(model.graph)
    _constants_to_weights(model.graph)
    _name_after_modules(model.graph, call.paths)
    return model


@contextlib.contextmanager
def _tracing_conditions() -> Iterator[None]:
    with (
        warnings.catch_warnings(action="ignore"),
        torch.inference_mode(False),
        torch.no_grad(),
        # Attention's fused kernels have no ONNX form.
        mock.patch.object(torch.backends.mha, "get_fastpath_enabled", lambda: False),
        # On any failure the exporter prints its whole graph from C++, and no option stops it.
        mock.patch.object(torch._C, "_jit_onnx_log", lambda *_: None, create=True),
    ):
        yield


def _private_copy(module: Any) -> Any:
    """A copy to run, since a forward pass may write to buffers and attributes."""
    module = getattr(module, "_orig_mod", module)  # torch.compile
    if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        module = module.module
    # deepcopy refuses computed tensors, which weight_norm and cached activations leave behind.
    attributes = (value for part in module.modules() for value in pytree.tree_leaves(vars(part)))
    computed = {id(t): t.detach().clone() for t in attributes if torch.is_tensor(t) and not t.is_leaf}
    try:
        return copy.deepcopy(module, computed).cpu().eval()
    except Exception as error:
        raise FoldvizError(f"{type(module).__name__} cannot be copied to the CPU for export: {error}") from error


def _named_tensors(tree: Any, prefix: str = "") -> dict[str, Any]:
    """The tensors in nested containers, named by their keys and positions."""
    named = {}
    for path, leaf in pytree.tree_flatten_with_path(tree)[0]:
        if torch.is_tensor(leaf):
            keys = re.findall(r"[^\[\]'.]+", pytree.keystr(path))
            named[".".join(keys if keys and not keys[0].isdigit() else [prefix, *keys])] = leaf
    return named


class _Call(torch.nn.Module):  # type: ignore[misc]
    """A module bound to the structure of its example, so that the exporter sees flat lists of tensors."""

    def __init__(self, module: Any, example: Any) -> None:
        super().__init__()
        # The exporter shortens module paths ambiguously. It knows a module by the first name that it meets,
        # so each gets a numbered alias, children before their parents.
        self.paths = {}
        for index, (path, part) in enumerate(reversed(list(module.named_modules()))):
            self.add_module(f"module{index}", part)
            self.paths[f"module{index}"] = path
        self.bound = _bind(module, example)
        self.invoke = module.__call__
        self.leaves, self.structure = pytree.tree_flatten(dict(self.bound.arguments))
        tensors = _named_tensors(dict(self.bound.arguments))
        if not tensors:
            raise FoldvizError(
                "A PyTorch module needs an example: fv.load(module, inputs=torch.randn(1, 3, 224, 224))."
            )
        self.names, self.example = list(tensors), tuple(tensors.values())
        self.training = False

    def result(self, *tensors: Any) -> Any:
        fresh = iter(tensors)
        leaves = [next(fresh) if torch.is_tensor(leaf) else leaf for leaf in self.leaves]
        self.bound.arguments = pytree.tree_unflatten(leaves, self.structure)
        return self.invoke(*self.bound.args, **self.bound.kwargs)

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        return tuple(_named_tensors(self.result(*tensors)).values())


def _bind(module: Any, example: Any) -> inspect.BoundArguments:
    """The example as arguments of `forward`: CPU tensors that are ours to overwrite."""
    dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), torch.float32)

    def is_shape(value: Any) -> bool:
        return isinstance(value, tuple | list) and len(value) > 1 and all(type(n) is int and n > 0 for n in value)

    def to_tensor(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return torch.tensor(value.copy(), dtype=dtype if value.dtype.kind == "f" else None)
        return value.detach().cpu().clone() if torch.is_tensor(value) else value

    if is_shape(example):
        example = torch.zeros(example, dtype=dtype)
    elif isinstance(example, Mapping):
        example = dict(example)
        if all(map(is_shape, example.values())):
            example = {key: torch.zeros(shape, dtype=dtype) for key, shape in example.items()}
    example = pytree.tree_map(to_tensor, example)
    signature = inspect.signature(module.forward)
    with contextlib.suppress(TypeError):
        if isinstance(example, dict):
            return signature.bind(**example)
        if isinstance(example, tuple | list):
            return signature.bind(*example)
    try:
        return signature.bind(example)
    except TypeError as error:
        raise FoldvizError(
            f"The example does not fit {type(module).__name__}.forward{signature}. "
            "Give `inputs=` a tuple of its arguments, or a dict of them by name."
        ) from error


class _RefuseValueReads(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Stop when Python reads data that depends on the input, since a trace would freeze the example's value."""

    def __init__(self, inputs: tuple[Any, ...], name: str) -> None:
        super().__init__()
        self.name = name
        self.dependent = WeakIdKeyDictionary(dict.fromkeys(inputs, True))

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        if any(torch.is_tensor(t) and t in self.dependent for t in pytree.tree_leaves((args, kwargs))):
            if function.__name__ in _READS_VALUES:
                raise FoldvizError(
                    f"{self.name} reads its data in Python (Tensor.{function.__name__}), so its graph would hold "
                    "for this example only. Use tensor operations such as torch.where there, or load a submodule."
                )
            self.dependent.update({t: True for t in pytree.tree_leaves(result) if torch.is_tensor(t)})
        return result


def _trace_any_batch(call: _Call, outputs: list[str]) -> onnx.ModelProto:
    """A trace can freeze the batch size unnoticed, so trace at two sizes and see whether the graphs agree."""
    named = dict(zip(call.names, call.example, strict=True))
    batch = next((tensor.shape[:1] for tensor in call.example if tensor.ndim), None)
    batched = [name for name, tensor in named.items() if tensor.shape[:1] == batch]
    doubled = tuple(torch.cat([t, t]) if name in batched else t for name, t in named.items())
    with contextlib.suppress(Exception):  # whatever a module raises at another batch size, it has just one
        other = _trace(call, doubled, outputs, batched)
        model = _trace(call, call.example, outputs, batched)
        if model.graph.node == other.graph.node and model.graph.initializer == other.graph.initializer:
            return model
    return _trace(call, call.example, outputs, [])


def _trace(call: _Call, tensors: tuple[Any, ...], outputs: list[str], batched: list[str]) -> onnx.ModelProto:
    file = io.BytesIO()
    torch.onnx.export(
        call,
        tuple(tensor.clone() for tensor in tensors),
        file,
        dynamo=False,
        opset_version=17,
        training=torch.onnx.TrainingMode.PRESERVE,  # the default mode folds BatchNorm
        keep_initializers_as_inputs=True,  # or weights that happen to be equal become one shared tensor
        input_names=call.names,
        output_names=[f"{name}.output" if name in call.names else name for name in outputs],
        dynamic_axes={name: {0: _BATCH} for name in batched},
    )
    return onnx.load_from_string(file.getvalue())


def _forget_invented_sizes(graph: onnx.GraphProto) -> None:
    """The exporter calls a size that it cannot infer something like `Resizeoutput_dim_2`."""
    for value in graph.output:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param != _BATCH:
                dim.ClearField("dim_param")


def _constants_to_weights(graph: onnx.GraphProto) -> None:
    """Leave only the real inputs as inputs, and only computation as nodes."""
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
            del graph.node[index]
    weights = {tensor.name for tensor in graph.initializer}
    for index, value in reversed(list(enumerate(graph.input))):
        if value.name in weights:
            del graph.input[index]


def _name_after_modules(graph: onnx.GraphProto, paths: dict[str, str]) -> None:
    """Call a module's only node `layer1.0.conv1`, other nodes `layer1.0.Add`, and each tensor after its node."""
    scopes = [node.name.rpartition("/")[0] for node in graph.node]  # such as /module9/module4_1, for a second call
    size = Counter(scopes)
    parents = {scope.rpartition("/")[0] for scope in scopes}
    renamed = {value.name: value.name for value in (*graph.input, *graph.output)}
    taken, uses = set(renamed), Counter[str]()

    def unique(stem: str) -> str:
        name = stem
        while name in taken:
            uses[stem] += 1
            name = f"{stem}_{uses[stem]}"
        taken.add(name)
        return name

    for tensor in graph.initializer:
        alias, _, rest = tensor.name.partition(".")
        if alias in paths:
            renamed[tensor.name] = unique(f"{paths[alias]}.{rest}".lstrip("."))
    constants = {tensor.name for tensor in graph.initializer}
    for node, scope in zip(graph.node, scopes, strict=True):
        path = paths.get(scope.rpartition("/")[2].partition("_")[0], "")
        # A BatchNorm module is still a BatchNorm when it holds its activation, as timm's do.
        alone = path and size[scope] == 1 and (scope not in parents or node.op_type == "BatchNormalization")
        node.name = unique(path if alone else f"{path}.{node.op_type}".lstrip("."))
        for name in node.input:
            if name in constants and name not in renamed:
                renamed[name] = unique(f"{node.name}.constant")
        for index, name in enumerate(node.output):
            renamed.setdefault(name, name and (unique(node.name) if index else node.name))
    _rename_tensors(graph, renamed)


def _rename_tensors(graph: onnx.GraphProto, renamed: dict[str, str]) -> None:
    for tensor in graph.initializer:
        tensor.name = renamed.get(tensor.name, tensor.name)
    for value in (*graph.value_info, *graph.output):
        value.name = renamed.get(value.name, value.name)
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.output[:] = [renamed.get(name, name) for name in node.output]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename_tensors(attribute.g, renamed)
