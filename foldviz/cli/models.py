"""Loading the networks and the data that the arguments name."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from foldviz.api.network import Network, load
from foldviz.errors import FoldvizError, MissingShape
from foldviz.runtime.data.feeds import read_arrays
from foldviz.runtime.data.images import Images

_PICTURE_OPTIONS = ("size", "mean", "std", "scale", "order")


def load_model(arguments: Namespace, model: Path, weights: Path | None) -> Network:
    """A model that does not state its input's shape learns it from --shape, or else from the data."""
    try:
        return load(model, weights, inputs=arguments.shape)
    except FoldvizError as error:
        data = getattr(arguments, "inputs", None)
        if isinstance(error, MissingShape) and not arguments.shape and data is not None and data.is_file():
            return load(model, weights, inputs=read_arrays(data))
        if "inputs=" in str(error):  # the advice names Python's argument
            raise FoldvizError(f"{error} On the command line, that is --shape NAME=1,3,224,224.") from error
        raise


def data_of(arguments: Namespace) -> Any:
    options = {name: value for name in _PICTURE_OPTIONS if (value := getattr(arguments, name)) is not None}
    if options and arguments.inputs is None:
        raise FoldvizError(f"--{next(iter(options))} describes pictures. Name their folder with --inputs.")
    return Images(arguments.inputs, **options) if options else arguments.inputs


def counts(network: Network) -> dict[str, int]:
    return {"nodes": len(network.nodes), "batchnorms": network.batchnorms, "parameters": network.parameters}
