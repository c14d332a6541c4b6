"""Networks to draw, and checks of a picture's geometry."""

import xml.etree.ElementTree as ET
from itertools import combinations, pairwise

import numpy as np

import foldviz as fv
from foldviz.graph import Builder
from tests.networks import Model

AWKWARD = '<img src=x onerror="window.broken=1"></script>&amp; \\N $x$ "節點"\x07'


def ones(*shape):
    return np.ones(shape, np.float32)


def block(b, x, name, group=(), weight=None):
    """Conv, BatchNorm and Relu, each a layer of its own."""
    with b.layer(f"{name}conv", "Convolution", {"kernel_size": 1}, group):
        x = b.add("Conv", x, weight or np.arange(16, dtype=np.float32).reshape(4, 4, 1, 1))
    with b.layer(f"{name}bn", "BatchNorm", group=group):
        x = b.add("BatchNormalization", x, 2 * ones(4), ones(4), ones(4), ones(4))
    with b.layer(f"{name}relu", "ReLU", group=group):
        return b.add("Relu", x)


def residual(blocks=3, grouped=False, prefix="b"):
    b = Builder("residual")
    x = b.input("image", ("N", 4, 8, 6))
    for i in range(blocks):
        group = (f"{prefix}{i}",) * grouped
        y = block(b, x, f"{prefix}{i}.", group)
        with b.layer(f"{prefix}{i}.add", "Eltwise", group=group):
            x = b.add("Add", x, y)
    return fv.load(b.build([x]))


def second_reader():
    m = Model()
    y = m.conv(m.input(1, 3, 6, 6), 3, 4)
    return fv.load(m.proto(m.op("Mul", m.bn(y, 4), m.op("Abs", y))))


def tangle(seed, size=40):
    """Random branches and joins, in nested groups that data may leave and enter again."""
    rng, b = np.random.default_rng(seed), Builder()
    tensors = [b.input(name, (1, 4, 5, 5)) for name in "xy"]
    for i in range(size):
        group = tuple(f"g{rng.integers(2)}" for _ in range(rng.integers(3))) if seed % 2 else ()
        first, second = (tensors[-int(min(rng.geometric(0.4), len(tensors)))] for _ in range(2))
        if rng.random() < 0.5:
            tensors.append(block(b, first, f"n{i}.", group))
        else:
            with b.layer(f"n{i}", "Eltwise", group=group):
                tensors.append(b.add("Add", first, second))
    return fv.load(b.build(tensors[-2:]))


def texts(svg):
    return [element.text for element in ET.fromstring(svg).iter() if element.tag.endswith(("text", "title"))]


def boxes(picture):
    return {key[1:]: mark for key, mark in picture.marks.items() if key[0] == "b" and mark.text}


def overlap(a, b):
    return a.x < b.x + b.width and b.x < a.x + a.width and a.y < b.y + b.height and b.y < a.y + a.height


def drawn_links(picture):
    """The pairs of boxes that an unbroken line joins, through the places of folded boxes too."""
    shown = boxes(picture)
    edges = [mark.links for key, mark in picture.marks.items() if key[0] == "e"]
    above = {reader: source for source, reader in edges if reader not in shown}
    links = set()
    for source, reader in edges:
        while source in above:
            source = above[source]
        if reader in shown:
            links.add((source, reader))
    return links


def check_layout(layout):
    """Nothing overlaps, each frame holds exactly its members, and edges run downward and around boxes."""
    for a, b in combinations(layout.boxes.values(), 2):
        assert not overlap(a, b)
    for group, frame in layout.frames.items():
        for key, rect in layout.boxes.items():
            inside = frame.around([frame, rect]) == frame
            assert inside == overlap(frame, rect) == (group in layout.slots[key].path)
    for (source, reader), points in layout.routes.items():
        assert (points[0][1], points[-1][1]) == (layout.boxes[source].bottom, layout.boxes[reader].y)
        for (x0, y0), (x1, y1) in pairwise(points) if (source, reader) not in layout.far else ():
            assert y1 > y0
            swept = type(layout.boxes[source])(min(x0, x1), y0, abs(x1 - x0), y1 - y0)
            assert not any(overlap(swept, rect) for rect in layout.boxes.values())
