"""`fv.fold_module`. It imports torch only when called, so that the name is there without it."""

from typing import Any

from foldviz.errors import FoldvizError
from foldviz.formats.loading import is_module
from foldviz.progress import one_bar


@one_bar()
def fold_module(module: Any, example: Any) -> Any:
    """A new module of the same class, in evaluation mode, with every fold that needs no new `forward`.

    `example` is what `fv.load` takes as `inputs`. The result has been checked against `module`, which stays as it is.
    Its attribute `not_folded` gives, by path, the reason for each BatchNorm that is left.
    """
    if not is_module(module):
        raise FoldvizError(f"Expected a torch.nn.Module, not a {type(module).__name__}. For a network, use fv.fold.")
    from foldviz.api.modules import folded_module

    return folded_module(module, example)
