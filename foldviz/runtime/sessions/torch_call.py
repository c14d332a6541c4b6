"""A private copy of a PyTorch module, bound to the structure of its example."""

import contextlib
import copy
import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch.utils import _pytree as pytree

from foldviz.errors import FoldvizError
from foldviz.graph import Array

Tensors = Sequence[Any]


class Call:
    """It takes a flat list of tensors, such as `example`, and gives the tensors of the result by name."""

    def __init__(self, module: Any, example: Any) -> None:
        self.name = type(module).__name__
        self.device = next((tensor.device for tensor in (*module.parameters(), *module.buffers())), "cpu")
        self._module = _private_copy(module)
        bound = _bind(self._module, example)
        self._leaves, self._structure = pytree.tree_flatten((bound.args, bound.kwargs))
        tensors = _named_tensors(dict(bound.arguments))
        if not tensors:
            raise FoldvizError(
                "A PyTorch module needs an example: fv.load(module, inputs=torch.randn(1, 3, 224, 224))."
            )
        self.inputs, self.example = list(tensors), tuple(tensors.values())

    def fresh_module(self) -> Any:
        """The module as it was given, since a forward pass may write to buffers and attributes."""
        return twin_of(self._module)

    def copy_of_module(self) -> Any:
        """With parameters of its own."""
        return _private_copy(self._module)

    def unshare(self) -> None:
        """Give a layer that has several paths a twin at each, with the same parameters, so that each can fold alone."""
        first: dict[Any, tuple[Any, str]] = {}
        for path, part in list(self._module.named_modules(remove_duplicate=False))[1:]:
            parent, _, name = path.rpartition(".")
            place = self._module.get_submodule(parent), name
            if first.setdefault(part, place) != place and part.state_dict() and not any(part.children()):
                place[0].add_module(name, twin_of(part))

    def apply(self, module: Any, tensors: Tensors) -> dict[str, Any]:
        """The module may overwrite `tensors`."""
        given = iter(tensors)
        leaves = [next(given) if torch.is_tensor(leaf) else leaf for leaf in self._leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self._structure)
        return _named_tensors(_with_plain_dicts(module(*args, **kwargs)), "output")


def cloned(tensors: Tensors) -> tuple[Any, ...]:
    return tuple(tensor.clone() for tensor in tensors)


def tensors_in(tree: Any) -> list[Any]:
    return [leaf for leaf in pytree.tree_leaves(tree) if torch.is_tensor(leaf)]


def to_array(tensor: Any) -> Array:
    if tensor.dtype == torch.bfloat16:
        return to_array(tensor.float()).astype(ml_dtypes.bfloat16)
    return np.asarray(tensor.detach().numpy(), order="C")


def to_tensor(array: Array, like: Any) -> Any:
    """A copy, in the number type of `like`."""
    return torch.tensor(array.astype(np.float32) if array.dtype == ml_dtypes.bfloat16 else array, dtype=like.dtype)


def unwrapped(module: Any) -> Any:
    module = getattr(module, "_orig_mod", module)  # torch.compile
    wrappers = torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel
    return module.module if isinstance(module, wrappers) else module


def twin_of(module: Any) -> Any:
    """A copy that shares the parameters."""
    return copy.deepcopy(module, {id(parameter): parameter for parameter in module.parameters()})


def _private_copy(module: Any) -> Any:
    module = unwrapped(module)
    # deepcopy refuses computed tensors, which weight_norm and cached activations leave behind.
    attributes = (value for part in module.modules() for value in pytree.tree_leaves(vars(part)))
    computed = {id(t): t.detach().clone() for t in attributes if torch.is_tensor(t) and not t.is_leaf}
    try:
        return copy.deepcopy(module, computed).cpu().eval()
    except Exception as error:
        raise FoldvizError(f"{type(module).__name__} cannot be copied to the CPU for export: {error}") from error


def _with_plain_dicts(tree: Any) -> Any:
    """PyTorch cannot list the keys of other mappings, such as the outputs of Hugging Face's models."""

    def plain(part: Any) -> Any:
        return {key: _with_plain_dicts(value) for key, value in part.items()} if isinstance(part, Mapping) else part

    return pytree.tree_map(plain, tree, is_leaf=lambda part: isinstance(part, Mapping))


def _named_tensors(tree: Any, prefix: str = "") -> dict[str, Any]:
    """The tensors in nested containers, named by their keys and positions."""
    named = {}
    for path, leaf in pytree.tree_flatten_with_path(tree)[0]:
        if torch.is_tensor(leaf):
            keys = re.findall(r"[^\[\]'.]+", pytree.keystr(path))
            named[".".join(keys if keys and not keys[0].isdigit() else [prefix, *keys])] = leaf
    return named


def _bind(module: Any, example: Any) -> inspect.BoundArguments:
    """The example as arguments of `forward`: CPU tensors that are ours to overwrite."""
    dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), torch.float32)

    def is_shape(value: Any) -> bool:
        return isinstance(value, tuple | list) and len(value) > 1 and all(type(n) is int and n > 0 for n in value)

    def own_tensor(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return torch.tensor(value.copy(), dtype=dtype if value.dtype.kind == "f" else None)
        return value.detach().cpu().clone() if torch.is_tensor(value) else value

    if is_shape(example):
        example = torch.zeros(example, dtype=dtype)
    elif isinstance(example, Mapping):
        example = dict(example)
        if all(map(is_shape, example.values())):
            example = {key: torch.zeros(shape, dtype=dtype) for key, shape in example.items()}
    example = pytree.tree_map(own_tensor, example)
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
