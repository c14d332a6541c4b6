"""A picture as a `graphviz.Digraph`, for people who want to restyle it or lay it out their own way."""

from typing import Any

import graphviz

from foldviz.drawing.heat import Heat
from foldviz.drawing.layout.boxes import Group
from foldviz.drawing.palette import palette
from foldviz.drawing.svg.captions import shapes_text
from foldviz.drawing.svg.marks import BADGES, wrapped
from foldviz.drawing.svg.picture import Picture
from foldviz.folding import Step
from foldviz.text import printable


def digraph(picture: Picture, theme: str) -> Any:
    colours, boxes = palette(theme), picture.boxes.shown
    variables = colours.variables()
    font = {"fontname": "Helvetica", "fontcolor": colours.text}
    graph = graphviz.Digraph(
        graph_attr={"bgcolor": colours.background, "labelloc": "t", **font},
        node_attr={"shape": "box", "style": "rounded,filled", "fontsize": "11", "color": colours.edge, **font},
        edge_attr={"color": colours.edge, "fontsize": "9", "arrowsize": "0.6", **font},
    )
    inexact = (f"Inexact: {text}" for text in picture.network.inexact)
    graph.attr(label=_label(picture.network.name, *inexact, *picture.notes))
    ids = {key: f"n{index}" for index, key in enumerate(boxes)}  # a name could be read as a port or a keyword
    values = picture.values
    clusters: dict[tuple[Group, ...], Any] = {(): graph}
    for key, box in boxes.items():
        lines = [box.kind, box.name, *(f"+ {name}" for _, _, name in picture.strips.get(key, ()))]
        look = {"fillcolor": variables.get(f"--fv-{box.family}-soft", colours.surface)}
        if picture.heat:
            look["fillcolor"] = colours.heat[picture.heat.level(values.get(key, 0))]
            lines += [f"{picture.heat.title} {Heat.text(values[key])}"] if key in values else []
        if isinstance(pattern := picture.patterns.get(key), Step):
            lines.append(BADGES[pattern.kind])
            look |= {"color": colours.kinds[pattern.kind], "penwidth": "2", "tooltip": _label(pattern.title)}
        elif pattern:
            lines += wrapped(pattern.main_reason)
            look |= {"color": colours.kinds["blocked"], "penwidth": "2", "style": "rounded,filled,dashed"}
        for depth, group in enumerate(box.path, 1):
            if box.path[:depth] not in clusters:
                attributes = {"label": _label(group.title), "color": colours.border, "style": "rounded"}
                clusters[box.path[:depth]] = graphviz.Digraph(f"cluster{len(clusters)}", graph_attr=attributes)
        clusters[box.path].node(ids[key], _label(*lines), **look)
    for path in sorted(filter(None, clusters), key=len, reverse=True):
        clusters[path[:-1]].subgraph(clusters[path])
    for key, box in boxes.items():
        for source, tensor in box.sources.items():
            graph.edge(ids[source], ids[key], _label(f" {shapes_text(picture.network.shapes, (tensor,))}"))
    return graph


def _label(*lines: str) -> Any:
    """Graphviz reads backslashes, entities and angle brackets in a label, so each is escaped."""
    plain = (printable(line).replace("\\", "\\\\").replace("&", "&amp;") for line in lines)
    return graphviz.nohtml("\\n".join(plain))
