"""The contents of the viewer's node panel, as plain data."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from foldviz.drawing.heat import Heat
from foldviz.drawing.layout.boxes import Box
from foldviz.drawing.svg.picture import Picture, kind_of
from foldviz.graph import OPAQUE, Tensor
from foldviz.text import counted, listed, printable, shape_text

Row = tuple[str, str, str]  # a term, its value, and the box that a click on it selects
_MAX_ROWS, _MAX_CHARACTERS = 40, 240


class Details:
    def __init__(self, picture: Picture, keys: Iterable[str] | None = None) -> None:
        """`keys` are those of the boxes that will be asked for, by default all."""
        self.picture, self.network = picture, picture.network
        self.readers: dict[str, list[Box]] = {key: [] for key in keys or picture.boxes.shown}
        self.users: dict[str, list[str]] = {name: [] for name in picture.boxes.shared}
        for box in picture.boxes.shown.values():
            for source in box.sources:
                if source in self.readers:
                    self.readers[source].append(box)
        for box in picture.boxes.layers.values() if self.users else ():
            for name in picture.boxes.shared.intersection(box.weights):
                self.users[name].append(box.name)

    def of(self, key: str) -> dict[str, Any]:
        box, pattern = self.picture.boxes.shown[key], self.picture.patterns.get(key)
        sections = {
            "Contains": self._contents(box),
            "Folded in": self._folded(box),
            "Attributes": self._attributes(box),
            "Weights": self._weights(box),
            "Inputs": (self._link(self.picture.boxes.shown[source], name) for source, name in box.sources.items()),
            "Read by": (self._link(reader, reader.sources[key]) for reader in self.readers[key]),
        }
        found = {
            "key": key,
            "name": printable(box.name),
            "kind": printable(box.kind),
            "sections": [(title, rows) for title, every in sections.items() if (rows := _cut(list(every)))],
        }
        if self.picture.heat and key in self.picture.values:
            found["kind"] = f"{found['kind']} · {self.picture.heat.title} {Heat.text(self.picture.values[key])}"
        if pattern:
            return found | {"pattern": {"kind": kind_of(pattern), "title": pattern.title, "detail": pattern.detail}}
        return found

    def _contents(self, box: Box) -> Iterator[Row]:
        if box.role == "group":
            kinds = Counter({node.label: node.kind for node in box.nodes}.values())
            yield from ((kind, str(count), "") for kind, count in kinds.most_common())

    def _folded(self, box: Box) -> Iterator[Row]:
        if box.role == "layer":
            yield from ((name, "in the weights", "") for node in box.nodes for name in node.absorbed)
            for node in (node for node in box.nodes if node.fused_into):
                yield node.label, f"{node.op if node.label == box.own[0].label else node.kind}, fused", ""

    def _attributes(self, box: Box) -> Iterator[Row]:
        if box.role in ("input", "output"):
            port = self.network.shapes.port(box.name)
            yield from (("type", str(port.dtype or "?"), ""), ("shape", shape_text(port.shape), ""))
        elif box.role == "layer":
            own = box.own
            if own[0].domain == OPAQUE:
                yield "opaque", own[0].attrs.get("reason", "foldviz does not know this type of layer"), ""
            options = own[0].layer.options if own[0].layer else own[0].attrs
            yield from ((name, _value(value), "") for name, value in _flat(options))
            if own[0].layer and [node.op for node in own] != [box.kind] and own[0].domain != OPAQUE:
                yield "runs as", ", ".join(node.op for node in own), ""

    def _weights(self, box: Box) -> Iterator[Row]:
        for name in box.weights:
            tensor = self.network.weights[name]
            known = self.network.source.has_weights or tensor.dtype.kind in "iu"
            lines = [f"{tensor.dtype} {shape_text(tensor.shape)}", _statistics(tensor) if known else "no values"]
            if others := [user for user in self.users.get(name, ()) if user != box.name]:
                lines.append(f"shared with {listed(others)}")
            yield name, "\n".join(lines), ""
        for name in dict.fromkeys(name for node in box.nodes for name in node.inputs if box.role == "layer"):
            if name in self.picture.boxes.roots and name not in self.network.weights:
                producer = self.network.producers[name]
                value = "".join(f" {_value(value)}" for value in producer.attrs.values() if producer.op == "Constant")
                yield name, f"constant, from {producer.op}{value}", ""

    def _link(self, other: Box, tensor: str) -> Row:
        return other.name, f"{other.kind} · {shape_text(self.network.shapes.shape(tensor))}", other.key


def _flat(options: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _value(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return _value(value.ravel().tolist()) if value.size <= 8 else f"{value.dtype} {shape_text(value.shape)}"
    if isinstance(value, list | tuple):
        return ", ".join(map(_value, value[:_MAX_CHARACTERS]))
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _statistics(tensor: Tensor) -> str:
    values = tensor.array()
    if values.size <= 4 or values.dtype.kind in "OSUc":
        return ", ".join(f"{x:.4g}" if isinstance(x, float) else str(x) for x in values.ravel()[:4].tolist())
    values = values if values.dtype.kind == "f" and values.itemsize > 2 else values.astype(np.float32)
    finite = np.isfinite(values)
    if broken := values.size - int(np.count_nonzero(finite)):
        values = values[finite]
    lines = [f"{counted(broken, 'value')} NaN or infinite"] * bool(broken)
    if values.size:
        with np.errstate(all="ignore"):
            lines += [f"{values.min():.3g} to {values.max():.3g}", f"mean {values.mean():.3g}, std {values.std():.3g}"]
    return "\n".join(lines)


def _cut(rows: list[Row]) -> list[Row]:
    def short(text: str) -> str:
        return text if len(text) <= _MAX_CHARACTERS else f"{text[:_MAX_CHARACTERS]}…"

    kept = [(short(printable(term)), short(value), link) for term, value, link in rows[:_MAX_ROWS]]
    return kept + [("…", f"{len(rows) - _MAX_ROWS:,} more", "")] * (len(rows) > _MAX_ROWS)
