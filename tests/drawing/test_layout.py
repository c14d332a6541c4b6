from itertools import pairwise

import pytest

from foldviz.drawing.layout.boxes import Boxes
from foldviz.drawing.layout.placement import HEIGHT, Layout, Slot
from foldviz.drawing.layout.routing import Routing
from tests.drawing.pictures import check_layout, residual, tangle


def laid_out(network, collapsed=()):
    return Routing.fresh(Boxes(network, collapsed).shown, {}).layout


def plain(sources):
    return Layout({key: Slot(tuple(above), (), HEIGHT) for key, above in sources.items()})


@pytest.mark.parametrize("seed", range(12))
def test_nothing_overlaps_in_a_random_graph(seed):
    network = tangle(seed)
    layout = laid_out(network)
    check_layout(layout)
    assert bool(layout.frames) == bool(seed % 2)
    check_layout(laid_out(network, {group.key for group in list(layout.frames)[::2]}))


def test_the_main_path_of_a_residual_network_is_straight():
    assert len({rect.x for rect in laid_out(residual(6)).boxes.values()}) == 1


def test_a_long_chain_needs_no_recursion():
    layout = plain({f"n{i}": [f"n{i - 1}"] * bool(i) for i in range(5000)})
    assert layout.order == [f"n{i}" for i in range(5000)]


def test_all_the_readers_of_a_tensor_share_one_lane():
    layout = plain({f"n{i}": [f"n{j}" for j in range(i)] for i in range(12)})
    check_layout(layout)
    assert not layout.far
    assert max(x for route in layout.routes.values() for x, _ in route) < 600


def test_far_edges_are_left_out_of_a_large_layout():
    """A mask that every block reads would otherwise make the whole graph one problem for Graphviz."""
    layout = plain({"n0": [], **{f"n{i}": {f"n{i - 1}", "n0"} for i in range(1, 1500)}})
    assert ("n0", "n1499") in layout.far
    assert {source for source, _ in layout.far} == {"n0"}


def test_a_very_wide_graph_is_placed_without_graphviz():
    middle = [f"n{i}" for i in range(1100)]
    layout = plain({"top": [], **{key: ["top"] for key in middle}, "end": middle})
    xs = sorted(layout.boxes[key].x for key in middle)
    assert min(b - a for a, b in pairwise(xs)) > layout.boxes["top"].width
