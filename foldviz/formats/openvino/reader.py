"""Reading OpenVINO's IR into a `Graph`. The XML declares every shape, so this needs no OpenVINO."""

import math
import re
from collections.abc import Iterable
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import ml_dtypes
import numpy as np

from foldviz.errors import BadFile
from foldviz.formats.deployed import Declared, Operator, ProgramReader
from foldviz.formats.files.signatures import require_downloaded
from foldviz.formats.interface import EXPORT_AGAIN, Inputs, Role
from foldviz.formats.lowering import Value
from foldviz.formats.lowering.errors import MALFORMED
from foldviz.formats.lowering.values import placeholder
from foldviz.formats.openvino.ops import LOWERINGS
from foldviz.graph import Graph, Tensor
from foldviz.runtime.devices.source import DeployedSource

OLDEST = 10
_NAMED_TYPES = {"boolean": np.dtype(bool), "bool": np.dtype(bool), "bf16": np.dtype(ml_dtypes.bfloat16)}


def role(path: Path, head: bytes) -> Role | None:
    if re.match(rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<net\s", head):
        return "definition"
    return "weights" if path.suffix.lower() == ".bin" and any(path.parent.glob("*.xml")) else None


def read(definition: Path, weights: Path | None, inputs: Inputs) -> Graph:
    if weights:
        require_downloaded(weights)
    try:
        net = ElementTree.parse(definition).getroot()
        if int(net.get("version", OLDEST)) < OLDEST:
            raise BadFile(definition, f"OpenVINO no longer runs IR version {net.get('version')}. Convert it again.")
        layers = {layer.attrib["id"]: layer for layer in net.iterfind("layers/layer")}
        declared, operators = _program(net, layers)
        reader = ProgramReader(definition.stem, LOWERINGS, declared)
        content = weights.read_bytes() if weights else b""
        for op in operators.values():
            if op.kind == "Const":
                reader.values[op.outputs[0]] = Value(op.name, _constant(op, declared[op.outputs[0]], weights, content))
        listed = [operators[number] for number in layers]
        fed, outputs = [op.outputs[0] for op in listed if op.kind == "Parameter"], []
        for op in (op for op in listed if op.kind == "Result"):
            outputs.append(key := op.inputs[0])
            declared[key] = declared[key]._replace(name=op.options.get("output_names") or declared[key].name)
    except (*MALFORMED, ElementTree.ParseError) as error:
        raise BadFile(definition, f"this OpenVINO model is damaged or cut short ({error}). {EXPORT_AGAIN}") from error
    reader.feed(fed, inputs)
    reader.lower([op for op in operators.values() if op.kind not in ("Const", "Parameter", "Result")], outputs)
    paths = (definition, weights) if weights else (definition,)
    has_weights = bool(weights) or all(op.kind != "Const" for op in listed)
    return reader.finish(outputs, DeployedSource("openvino", has_weights=has_weights), *paths)


def _program(net: Element, layers: dict[str, Element]) -> tuple[dict[Any, Declared], dict[str, Operator]]:
    """The tensors, and the operators by their ids, in an order in which they can run."""
    declared, keys = {}, {}
    for number, layer in layers.items():
        for place, port in enumerate(layer.iterfind("output/port")):
            keys[number, port.attrib["id"]] = key = layer.attrib["name"], place
            sizes = [int(dim.text or "") for dim in port.iterfind("dim")]
            shape = tuple(size if size >= 0 else None for size in sizes)
            name = re.split(r"(?<!\\),", port.get("names") or layer.attrib["name"])[0]
            dtype = _dtype(port.get("precision", "FP32"))
            declared[key] = Declared(name, shape, dtype if dtype and dtype.kind in "iub" else np.dtype(np.float32))
    sources = {
        (edge.attrib["to-layer"], edge.attrib["to-port"]): (edge.attrib["from-layer"], edge.attrib["from-port"])
        for edge in net.iterfind("edges/edge")
    }
    reads = {n: [sources[n, port.attrib["id"]] for port in layer.iterfind("input/port")] for n, layer in layers.items()}
    order: Iterable[str] = layers
    if any(int(source) > int(number) for number in layers for source, _ in reads[number]):
        order = TopologicalSorter({n: [source for source, _ in reads[n]] for n in layers}).static_order()
    operators = {}
    for number in order:
        layer = layers[number]
        name, data = layer.attrib["name"], layer.find("data")
        options = ({} if data is None else data.attrib) | {"version": layer.get("version", "")}
        options |= {key: value for key, value in layer.items() if key == "output_names" and "," not in value}
        results = [(name, place) for place, _ in enumerate(layer.iterfind("output/port"))]
        operators[number] = Operator(name, layer.attrib["type"], [keys[end] for end in reads[number]], results, options)
    return declared, operators


def _dtype(name: str) -> np.dtype[Any] | None:
    """Such as f16 or FP16. None for a type that is packed into less than a byte."""
    if found := re.fullmatch(r"([fiu])p?(8|16|32|64)", name := name.lower()):
        return np.dtype(f"{found[1]}{int(found[2]) // 8}")
    return _NAMED_TYPES.get(name)


def _constant(op: Operator, declared: Declared, path: Path | None, content: bytes) -> Tensor:
    dtype, shape = _dtype(op.options["element_type"]), tuple(int(size or 0) for size in declared.shape or ())
    if path is None:
        return placeholder(shape, dtype or np.uint8)
    offset, size = int(op.options["offset"]), int(op.options["size"])
    if offset + size > len(content):
        raise BadFile(path, f"it ends ahead of the weight '{op.name}', so it is cut short or another model's.")
    data = np.frombuffer(content, np.uint8, size, offset)
    return Tensor(data if dtype is None else data.view(dtype)[: math.prod(shape)].reshape(shape))
