"""Exporting a module to ONNX, with its BatchNorms in place and its module paths as node names.

This uses PyTorch's tracing exporter, which needs no other package and is much quicker than the torch.export one.
"""

import contextlib
import io
from collections.abc import Callable
from typing import Any, NamedTuple

import onnx
import torch
from torch.utils.weak import WeakIdKeyDictionary

from foldviz.errors import FoldvizError
from foldviz.formats.pytorch.naming import Scope, constants_to_weights, name_after_modules
from foldviz.runtime.sessions.torch_call import Call, Tensors, cloned, tensors_in

BATCH = "N"
_READS_VALUES = {
    *("__bool__", "__int__", "__float__", "__index__", "__array__", "__contains__"),
    *("item", "tolist", "numpy", "equal", "allclose", "is_nonzero"),
}


class Export(NamedTuple):
    model: onnx.ModelProto
    scopes: dict[str, tuple[Scope, ...]]  # the calls of modules around each node
    expected: dict[str, Any]  # what the module itself gives for the example


def export(call: Call, any_batch: bool) -> Export:
    module, example = call.fresh_module(), cloned(call.example)
    try:
        with _RefuseValueReads(example, call.name):
            results = {name: tensor.clone() for name, tensor in call.apply(module, example).items()}
    except FoldvizError:
        raise
    except Exception as error:
        given = ", ".join(f"{n}: {t.dtype} {tuple(t.shape)}" for n, t in zip(call.inputs, call.example, strict=True))
        raise FoldvizError(f"{call.name} does not run on the example ({given}): {error}") from error
    if not results:
        raise FoldvizError(f"{call.name} returns no tensor. Return a tensor, or a tuple, list or dict of them.")
    flat = _Flat(call, module, list(results))
    try:
        model = (any_batch and _trace_any_batch(flat)) or _trace(flat, call.example, [])
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise FoldvizError(f"PyTorch cannot export {call.name} to ONNX: {reason}") from error
    model.graph.name = call.name
    _forget_invented_sizes(model.graph)
    constants_to_weights(model.graph)
    return Export(model, name_after_modules(model.graph, flat.paths), results)


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """The module as the exporter sees it, with flat lists of tensors."""

    def __init__(self, call: Call, module: Any, outputs: list[str]) -> None:
        super().__init__()
        # The exporter shortens module paths ambiguously. It knows a module by the first name that it meets,
        # so each gets a numbered alias, children before their parents.
        self.paths = {}
        for index, (path, part) in enumerate(reversed(list(module.named_modules()))):
            self.add_module(f"module{index}", part)
            self.paths[f"module{index}"] = path
        self.call, self.invoke, self.outputs, self.training = call, module.__call__, outputs, False

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        return tuple(self.call.apply(self.invoke, tensors).values())


class _RefuseValueReads(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Stop when Python reads data that depends on the input, since a trace would freeze the example's value."""

    def __init__(self, inputs: tuple[Any, ...], name: str) -> None:
        super().__init__()
        self.name = name
        self.dependent = WeakIdKeyDictionary(dict.fromkeys(inputs, True))

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        if any(tensor in self.dependent for tensor in tensors_in((args, kwargs))):
            if function.__name__ in _READS_VALUES:
                raise FoldvizError(
                    f"{self.name} reads its data in Python (Tensor.{function.__name__}), so its graph would hold "
                    "for this example only. Use tensor operations such as torch.where there, or load a submodule."
                )
            self.dependent.update(dict.fromkeys(tensors_in(result), True))
        return result


def _trace_any_batch(flat: _Flat) -> onnx.ModelProto | None:
    """A trace can freeze the batch size unnoticed, so trace at two sizes and see whether the graphs agree."""
    named = dict(zip(flat.call.inputs, flat.call.example, strict=True))
    batch = next((tensor.shape[:1] for tensor in named.values() if tensor.ndim), None)
    batched = [name for name, tensor in named.items() if tensor.shape[:1] == batch]
    doubled = tuple(torch.cat([t, t]) if name in batched else t for name, t in named.items())
    with contextlib.suppress(Exception):  # whatever a module raises at another batch size, it has just one
        other = _trace(flat, doubled, batched)
        model = _trace(flat, flat.call.example, batched)
        if model.graph.node == other.graph.node and model.graph.initializer == other.graph.initializer:
            return model
    return None


def _trace(flat: _Flat, tensors: Tensors, batched: list[str]) -> onnx.ModelProto:
    file, inputs = io.BytesIO(), flat.call.inputs
    torch.onnx.export(
        flat,
        cloned(tensors),
        file,
        dynamo=False,
        opset_version=17,
        training=torch.onnx.TrainingMode.PRESERVE,  # the default mode folds BatchNorm
        keep_initializers_as_inputs=True,  # or weights that happen to be equal become one shared tensor
        input_names=inputs,
        output_names=[f"{name}.output" if name in inputs else name for name in flat.outputs],
        dynamic_axes={name: {0: BATCH} for name in batched},
    )
    return onnx.load_from_string(file.getvalue())


def _forget_invented_sizes(graph: onnx.GraphProto) -> None:
    """The exporter calls a size that it cannot infer something like `Resizeoutput_dim_2`."""
    for value in graph.output:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param != BATCH:
                dim.ClearField("dim_param")
