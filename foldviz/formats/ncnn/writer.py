"""Writing a folded network as an ncnn pair. Layers that did not change keep their lines and their bytes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from hashlib import blake2b
from pathlib import Path

import numpy as np

from foldviz.errors import BadFile
from foldviz.formats.interface import refuse_options
from foldviz.formats.ncnn import param, weights
from foldviz.formats.ncnn.param import Line
from foldviz.formats.ncnn.reader import lowered
from foldviz.formats.ncnn.source import NORMALISERS, NcnnSource
from foldviz.formats.ncnn.weights import Stored
from foldviz.formats.text_editing.equivalence import LINEAR_OPS, first_difference, overall_map
from foldviz.graph import Graph, Node, Tensor
from foldviz.saving import atomic


def write(network: Graph, definition: Path, weights_file: Path, *, overwrite: bool, **options: object) -> list[Path]:
    refuse_options("ncnn", options)
    if not isinstance(network.source, NcnnSource):
        raise BadFile(definition, "this network has lost its .param file. Save it as .onnx.")
    network.require_weights("saved")
    lines, stored = _rewritten(network, network.source)
    text, content = param.text_of(lines), b"".join(weights.encoded(lines, stored))
    _require_equivalent(network, definition, text, content)
    with atomic(weights_file, definition, overwrite=overwrite) as files:
        files[0].write(content)
        files[1].write(text.encode())
    return [definition, weights_file]


def _rewritten(network: Graph, source: NcnnSource) -> tuple[list[Line], list[Stored]]:
    nodes, layers, names = defaultdict(list), [], dict[str, str]()
    for node in network.nodes:
        nodes[node.label].append(node)

    def final(blob: str) -> str:
        return final(names[blob]) if blob in names else blob

    for line, arrays in zip(source.lines, source.stored, strict=True):
        own = nodes[line.name]
        changed = [node for node in own if not _has_its_weights(network, source, node)]
        if line.kind in NORMALISERS and len(line.inputs) == 1:
            read, written = final(line.inputs[0]), line.outputs[0]
            if not own:  # users ask for blobs by name, so the one stays that still means the same
                names |= {read: written} if written in network.producers and read not in source.fed else {written: read}
                continue
            if changed or len(own) != sum(node.label == line.name for node in source.nodes):
                line, arrays = _as_scale(network, line, own, max(tensor.size for tensor in arrays.values()))
        elif linear := next((node for node in changed if node.is_op(*LINEAR_OPS)), None):
            line, arrays = _with_weights(network, line, arrays, linear)
        layers.append((line, arrays))
    lines = [replace(x, inputs=tuple(map(final, x.inputs)), outputs=tuple(map(final, x.outputs))) for x, _ in layers]
    return lines, [arrays for _, arrays in layers]


def _has_its_weights(network: Graph, source: NcnnSource, node: Node) -> bool:
    return all(network.weights.get(name) is source.weights.get(name) for name in node.inputs)


def _as_scale(network: Graph, line: Line, nodes: Sequence[Node], channels: int) -> tuple[Line, Stored]:
    scale, bias = (
        Tensor(x.reshape(-1) * np.ones(channels), np.float32) for x in overall_map(network, nodes).at_rank(2)
    )
    return replace(line, kind="Scale", settings=(f"0={channels}", "1=1")), {"scale": scale, "bias": bias}


def _with_weights(network: Graph, line: Line, arrays: Stored, node: Node) -> tuple[Line, Stored]:
    """Folded weights are float32. To round them to float16 again would change the outputs."""
    arrays = dict(arrays)
    if weight := network.weights.get(node.inputs[1]):
        if node.op == "ConvTranspose":
            weight = Tensor(weight.array().reshape(node.attrs["group"], -1, *weight.shape[1:]).swapaxes(1, 2).ravel())
        arrays["weight"] = weight
    if bias := network.weights.get(node.operand(2)):
        key, arrays["bias"] = "1=" if line.kind == "InnerProduct" else "5=", bias
        line = replace(line, settings=(*(each for each in line.settings if not each.startswith(key)), f"{key}1"))
    return line, arrays


def _require_equivalent(network: Graph, path: Path, text: str, content: bytes) -> None:
    """Read back what is about to be written."""
    lines, shared = param.parse(path, text), dict[tuple[object, ...], Tensor]()

    def by_value(graph: Graph) -> Graph:
        """Equal weights become one object, which is how the check knows large ones."""
        keys = {name: (t.shape, blake2b(t.array().tobytes()).digest()) for name, t in graph.weights.items()}
        return graph.derive(weights={name: shared.setdefault(key, graph.weights[name]) for name, key in keys.items()})

    again = lowered(
        lines, weights.parse(path, content, lines), {port.name: port for port in network.inputs}, path, path
    )
    partners = {ours.name: theirs.name for ours, theirs in zip(network.outputs, again.outputs, strict=False)}
    node = first_difference(by_value(network), by_value(again), partners)
    if node or len(again.outputs) != len(network.outputs):
        where = f", at or just ahead of {node.title}" if node else ""
        raise BadFile(path, f"a .param file cannot store how this network was changed{where}. Save it as .onnx.")
