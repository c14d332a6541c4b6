"""Spelling a network as another version of ONNX spells it."""

import onnx

from foldviz.errors import FoldvizError
from foldviz.formats import load
from foldviz.graph import Graph


def at_opset(network: Graph, opset: int) -> Graph:
    ops = {node.op for node in network.nodes if not node.domain}
    try:
        return load(onnx.version_converter.convert_version(onnx.shape_inference.infer_shapes(network.to_onnx()), opset))
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise FoldvizError(f"{', '.join(sorted(ops))} cannot be written at opset {opset}: {error}") from error


def is_same_at(network: Graph, opset: int) -> bool:
    """Whether none of its operators changed between its own opset and this one."""
    ops = {node.op for node in network.nodes if not node.domain}
    try:
        versions = ({onnx.defs.get_schema(op, each).since_version for each in (network.opset, opset)} for op in ops)
        return all(len(each) == 1 for each in versions)
    except onnx.defs.SchemaError:
        return False
