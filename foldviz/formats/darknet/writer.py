"""Writing a folded network as a cfg and weights. The lines that need no change are kept."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np

from foldviz.errors import BadFile
from foldviz.formats.darknet.cfg import Section
from foldviz.formats.darknet.ops.context import NORMALISING_KEYS
from foldviz.formats.darknet.ops.sections import EPSILON
from foldviz.formats.darknet.reader import CfgReader
from foldviz.formats.darknet.source import REFERENCES, DarknetSource, is_copy
from foldviz.formats.darknet.weights import write_values
from foldviz.formats.interface import refuse_options
from foldviz.formats.text_editing.document import Document, Splice
from foldviz.formats.text_editing.equivalence import LINEAR_OPS, first_difference, overall_map
from foldviz.graph import Graph, Node, Tensor
from foldviz.saving import atomic


def write(network: Graph, cfg: Path, weights: Path, *, overwrite: bool, **options: object) -> list[Path]:
    source = network.source
    refuse_options("Darknet", options)
    if not isinstance(source, DarknetSource):
        raise BadFile(cfg, "this network has lost its cfg. Save it as .onnx.")
    network.require_weights("saved")
    text, stored = _rewritten(network, source)
    document = Document(cfg, text)
    _require_equivalent(network, document, stored)
    with atomic(weights, cfg, overwrite=overwrite) as (weights_file, cfg_file):
        write_values(weights_file, source.header, (tensor for own in stored for tensor in own))
        cfg_file.write(document.encoded(bool(network.inexact)))
    return [cfg, weights]


def _rewritten(network: Graph, source: DarknetSource) -> tuple[str, list[Sequence[Tensor]]]:
    """The new cfg, and the weights of each of its sections."""
    nodes, copies = defaultdict(list), _copies(network, source)
    for node in network.nodes:
        if not is_copy(node):
            nodes[source.section_of(node)].append(node)
    gone = {section for section in source.sections if _is_gone(section, nodes.get(section, ()))}
    # What named a section that went now names the section that has its result: the one before, or the copy.
    counts = (2 if section in copies else section not in gone for section in source.sections)
    indices = [count - 1 for count in accumulate(counts)]
    document, splices, stored = source.sections[0].document, list[Splice](), list[Sequence[Tensor]]()
    last = source.sections[0]  # of those that stay
    for section in source.sections:
        linear = next((node for node in nodes[section] if node.is_op(*LINEAR_OPS)), None)
        normalisers = list(filter(source.is_batchnorm, nodes[section]))
        if section in gone:
            splices += (document.deletion(entry.start, entry.end) for entry in section.entries)
        if section in copies:
            copy, original = copies[section]
            splices.append((section.start, section.end, _copied(original, indices[original.index - 1])))
            stored += [], _values(network, original, copy, [])
        elif section in gone:
            splices.append(document.deletion(section.start, section.end))
            if nodes[section] and (line := last.options.get("activation")):  # a merged Conv takes its [shortcut]'s
                splices.append((line.start, line.end, f"activation={section.text('activation', 'linear')}"))
        else:
            last = section
            splices += _without_batchnorm(section) if linear and not normalisers else ()
            splices += _renumbered(section, indices) if gone else ()
            loaded = source.stored[section.index]
            stored.append(_values(network, section, linear, normalisers) if linear or normalisers else loaded)
    return document.spliced(splices), stored


def _is_gone(section: Section, nodes: Sequence[Node]) -> bool:
    """Whether nothing is left of a section, but for the activation of a [shortcut] whose branches have merged."""
    if section.kind == "shortcut":
        return all(node.label != section.name for node in nodes)
    return not nodes and section.kind in ("batchnorm", "convolutional", "route", "dropout", "empty")


def _copies(network: Graph, source: DarknetSource) -> dict[Section, tuple[Node, Section]]:
    """Each [batchnorm] that was folded into a copy of the layer before it: that copy, and the section it copies."""
    copies, inherited = {}, defaultdict[Section, set[str]](set)
    for node in network.nodes:
        if node.is_op(*LINEAR_OPS) and (original := source.section_of(node)):
            own = [name for name in node.absorbed if name not in inherited[original]]
            if is_copy(node) and own and own[0] in source.by_name:  # the first is the one that it was made for
                copies[source.by_name[own[0]]] = node, original
            inherited[original].update(own)
    return copies


def _copied(section: Section, reads: int) -> str:
    """A section reads the one before it, so a route must bring its input back first."""
    options = (f"{key}={entry.value}" for key, entry in section.options.items() if key not in NORMALISING_KEYS)
    return section.document.newline.join(["[route]", f"layers={reads}", "", f"[{section.kind}]", *options])


def _values(network: Graph, section: Section, linear: Node | None, normalisers: Sequence[Node]) -> list[Tensor]:
    """A section's weights in the order of the file."""
    chain = [linear, *normalisers] if linear else list(normalisers)
    if any(name not in network.weights for node in chain for name in node.inputs[1:] if name):
        raise _cannot_store(section.document.path, chain[0])
    weights = [network.weights[linear.inputs[1]]] if linear else []
    if [node.op for node in normalisers] == ["BatchNormalization"] and not (linear and linear.operand(2)):
        scales, biases, *moments = (network.weights[name] for name in normalisers[0].inputs[1:])
    else:  # all that follows the weights becomes a bias, or a BatchNorm with a mean of 0 and a variance of 1
        channels = (network.shapes.shape(chain[-1].outputs[0]) or (1, 1))[1]
        ones = np.ones(channels if isinstance(channels, int) else 1)
        scale, shift = (array.reshape(-1) * ones for array in overall_map(network, chain).at_rank(2))
        arrays = (scale * np.sqrt(1 + EPSILON), shift, 0 * ones, ones)
        scales, biases, *moments = (Tensor(array, np.float32) for array in arrays)
    statistics = [scales, *moments] if normalisers else []
    return [biases, *weights, *statistics] if section.kind == "connected" else [biases, *statistics, *weights]


def _without_batchnorm(section: Section) -> Iterator[Splice]:
    """The key goes instead of becoming 0, which DeepStream-Yolo would take to mean a layer with no bias."""
    for entry in section.entries:
        if entry.key in NORMALISING_KEYS:
            yield section.document.deletion(entry.start, entry.end)


def _renumbered(section: Section, indices: Sequence[int]) -> Iterator[Splice]:
    for key in filter(section.options.__contains__, REFERENCES):
        old, entry = section.offsets(key), section.options[key]
        pairs = zip(old, section.references(key), strict=True)
        new = [indices[target] - (indices[section.index] if offset < 0 else 0) for offset, target in pairs]
        if new != old:
            yield entry.start, entry.end, f"{key}={','.join(map(str, new))}"


def _require_equivalent(network: Graph, document: Document, stored: Sequence[Sequence[Tensor]]) -> None:
    """Read back what is about to be written."""
    try:
        again = CfgReader(document, network.inputs[0].shape).network(dict(enumerate(stored)), (document.path,))
    except (BadFile, ValueError) as error:  # the weights no longer have the shapes that the cfg implies
        raise _cannot_store(document.path, None) from error
    if len(again.outputs) != len(network.outputs):
        raise _cannot_store(document.path, None)
    partners = {ours.name: theirs.name for ours, theirs in zip(network.outputs, again.outputs, strict=True)}
    if node := first_difference(network, again, partners):
        raise _cannot_store(document.path, node)


def _cannot_store(path: Path, node: Node | None) -> BadFile:
    where = f", at or just ahead of {node.title}" if node else ""
    return BadFile(path, f"a cfg cannot store how this network was changed{where}. Save it as .onnx.")
