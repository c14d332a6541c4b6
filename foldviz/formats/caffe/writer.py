"""Writing a folded network as a deploy prototxt and a caffemodel."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from foldviz.errors import BadFile
from foldviz.formats.caffe.caffemodel import Blob, write_blobs
from foldviz.formats.caffe.definition import LINEAR_KINDS, Definition
from foldviz.formats.caffe.ops.context import WeightMismatch, options_of
from foldviz.formats.caffe.reader import lower
from foldviz.formats.caffe.rewriting import Rewriter
from foldviz.formats.caffe.source import CaffeSource
from foldviz.formats.caffe.wiring import Wiring
from foldviz.formats.interface import refuse_options
from foldviz.formats.text_editing.document import Document
from foldviz.formats.text_editing.equivalence import first_difference
from foldviz.graph import Graph, Node, Tensor
from foldviz.saving import PathLike, atomic, expanded
from foldviz.text import listed


def write(
    network: Graph,
    prototxt: Path,
    caffemodel: Path,
    *,
    overwrite: bool,
    deploy: PathLike | None = None,
    **options: object,
) -> list[Path]:
    """With `deploy`, that definition is written instead of the network's own, with weights to fit it."""
    source = network.source
    refuse_options("Caffe", options)
    if not isinstance(source, CaffeSource):
        raise BadFile(prototxt, "this network has lost its prototxt. Save it as .onnx.")
    network.require_weights("saved")
    try:
        rewriter = Rewriter(network, source)
        definition, blobs = Definition(Document(prototxt, rewriter.text)), rewriter.blobs
        again = _read_back(network, definition, blobs)
    except (WeightMismatch, BadFile) as error:
        problem = error.problem if isinstance(error, BadFile) else error
        raise BadFile(prototxt, f"a prototxt cannot store this network. {problem} Save it as .onnx.") from error
    if node := _difference(network, again, rewriter.blob_names):
        problem = f"a prototxt cannot store how this network was changed, at or just ahead of {node.title}."
        raise BadFile(prototxt, f"{problem} Save it as .onnx.")
    if deploy is not None:
        definition, blobs = _filled(rewriter, expanded(deploy))
    kinds = {entry.name: entry.kind for entry in reversed(definition.layers)}
    layers = [(name, kinds[name], own) for name, own in blobs.items() if name in kinds]
    with atomic(caffemodel, prototxt, overwrite=overwrite) as (weights_file, text_file):
        write_blobs(weights_file, layers or [(name, kind, ()) for name, kind in kinds.items()])  # never an empty file
        text_file.write(definition.document.encoded(bool(network.inexact)))
    return [prototxt, caffemodel]


def _read_back(network: Graph, definition: Definition, blobs: Mapping[str, Sequence[Blob]]) -> Graph:
    if refusals := Wiring(definition).refusals:
        raise refusals[0]
    shapes = {port.name: port.shape for port in network.inputs}
    return lower(definition, blobs, shapes if len(shapes) > 1 else {"": network.inputs[0].shape})


def _difference(network: Graph, other: Graph, blob_names: Mapping[str, str]) -> Node | None:
    """Where both have a blob of an output's name, they must end with the same value in it."""
    assert isinstance(other.source, CaffeSource)
    last = {blob: tensor for tensor, blob in other.source.blob_names.items()}
    ours = {blob: tensor for tensor, blob in blob_names.items()}
    outputs = {port.name for port in network.outputs}
    partners = {x: last[blob] for blob, x in ours.items() if x in outputs and blob in last}
    return first_difference(network, other, partners)


def _filled(rewriter: Rewriter, path: Path) -> tuple[Definition, dict[str, Sequence[Blob]]]:
    """A definition written by hand, and the weights under its layer names, if it computes this network."""
    network, source, blobs = rewriter.network, rewriter.source, rewriter.blobs
    try:
        definition = Definition(Document.read(path))
    except OSError as error:
        raise BadFile(path, f"cannot be read: {error.strerror or error}. Check the path.") from error
    filled = {**blobs, **dict(_unmerged(network, source, definition))}
    folded = {label for node in network.nodes for label in node.absorbed} - filled.keys()
    for entry in definition.layers:
        if entry.name in folded and entry.kind in ("BatchNorm", "BN", "Scale", "Bias"):
            raise entry.error("this layer has been folded away. Remove it, or save the network before that fold.")
    for entry in definition.layers:
        if entry.kind in LINEAR_KINDS and (own := blobs.get(entry.name)):
            options = options_of(entry)
            if len(own) > 1 and not options.flag("bias_term", True):
                raise options.error(f"{entry.title} has a bias now. Remove its `bias_term: false`.", "bias_term")
            if len(own) == 1 and options.flag("bias_term", True):
                zeros = np.broadcast_to(np.float32(0), options.integer("num_output", 1, least=1))
                filled[entry.name] = [*own, Blob(Tensor(zeros))]
    try:
        by_hand = _read_back(network, definition, filled)
    except WeightMismatch as mismatch:
        remedy = f"Give its layers the names and sizes of the network's: {listed(map(repr, blobs))}."
        raise BadFile(path, f"with this network's weights, {mismatch} {remedy}") from None
    whole, theirs = network.piece(), [(node.layer.kind, node.layer.options) for node in by_hand.nodes if node.layer]
    # Nothing is known of what an opaque layer computes, so its options must be the very same.
    unlike = (x for x in whole.nodes if x.domain and x.layer and (x.layer.kind, x.layer.options) not in theirs)
    if node := _difference(whole, by_hand, rewriter.blob_names) or next(unlike, None):
        problem = f"it does not compute this network: the two part at or just ahead of {node.title}."
        raise BadFile(path, f"{problem} Compare that layer's bottoms and options, or save without deploy=.")
    return definition, filled


def _unmerged(network: Graph, source: CaffeSource, definition: Definition) -> Iterator[tuple[str, Sequence[Blob]]]:
    """The weights of each BatchNorm and Scale that have merged, where the definition still has both."""
    entries = {entry.name: entry for entry in definition.layers}
    for node in network.nodes:
        if node.kind == "BatchNorm" and node.label in entries and entries[node.label].kind == "BatchNorm":
            scales = (entries[name] for name in node.absorbed if name in entries and entries[name].kind == "Scale")
            if scale := next(scales, None):
                count = 2 if scale.block.child("scale_param").flag("bias_term", False) else 1
                yield node.label, source.origins[node.label].blobs
                yield scale.name, [Blob(network.weights[name]) for name in node.inputs[1 : 1 + count]]
