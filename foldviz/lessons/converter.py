"""A converter with bugs, for the regression hunt."""

from pathlib import Path

import onnx

from foldviz import examples, mistakes
from foldviz.api.network import Network, load
from foldviz.errors import FoldvizError
from foldviz.folding import fold
from foldviz.saving import PathLike

# The mistake and the layer of each release.
BUGS = {1: ("wrong-epsilon", "block3.dw.bn"), 2: ("mean-not-subtracted", "block2.a.bn")}


def convert(path: PathLike, release: int = 1) -> Path:
    """Write the embedded example as this release of a faulty converter would: folded, renamed and wrong."""
    return converted(release).save(path)[0]


def converted(release: int) -> Network:
    if release not in BUGS:
        raise FoldvizError(f"The converter's releases are {' and '.join(map(str, BUGS))}, not {release!r}.")
    model = fold(mistakes.plant(examples.tiny(), *BUGS[release])).to_onnx()
    _rename(model.graph)
    model.producer_name, model.producer_version = "converter", str(release)
    return load(model)


def _rename(graph: onnx.GraphProto) -> None:
    names = {port.name: port.name for port in (*graph.input, *graph.output)}

    def renamed(name: str) -> str:
        return names.setdefault(name, f"t{len(names)}")

    for index, node in enumerate(graph.node):
        node.name = f"{node.op_type}_{index}"
        node.input[:], node.output[:] = map(renamed, node.input), map(renamed, node.output)
    for weight in graph.initializer:
        weight.name = renamed(weight.name)
    del graph.value_info[:]
