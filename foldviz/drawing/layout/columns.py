"""Left-to-right positions for a graph whose rows are already chosen. This is the part that Graphviz does."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from statistics import fmean

MAX_CELLS = 1000  # of one segment: Graphviz holds the GIL, and its time grows faster than the size
SPACING = 14

Row = tuple[int, ...]  # the widths of its cells
Links = tuple[tuple[int, int, int], ...]  # from a cell of one row to a cell of the next, with its weight


def place(rows: Sequence[Row], links: Sequence[Links]) -> list[list[float]]:
    """Each cell's centre. `links[k]` joins rows k and k + 1.

    The graph is cut at rows of a single cell. Networks repeat their blocks, so few of the segments are new.
    """
    cuts = sorted({0, len(rows) - 1, *(index for index, row in enumerate(rows) if len(row) == 1)})
    centres = [_side_by_side(rows[0])]
    for start, end in pairwise(cuts):
        segment = _segment(tuple(rows[start : end + 1]), tuple(links[start:end]))
        shift = centres[-1][0] - segment[0][0]
        centres[-1:] = ([x + shift for x in row] for row in segment)
    return centres


@lru_cache(256)
def _segment(rows: tuple[Row, ...], links: tuple[Links, ...]) -> list[list[float]]:
    if all(len(row) == 1 for row in rows):
        return [[0.0] for _ in rows]
    if sum(map(len, rows)) > MAX_CELLS or sum(map(len, links)) > 2 * MAX_CELLS:
        return _under_sources(rows, links)
    import pygraphviz  # slow to import, and a plain chain never needs it

    lines = [f"digraph {{ graph [splines=none nodesep={SPACING / 72} nslimit=12 mclimit=0.5]"]
    lines.append('node [shape=box fixedsize=true label="" height=0.2]')
    for r, row in enumerate(rows):
        cells = " ".join(f"c{r}_{c} [width={width / 72}];" for c, width in enumerate(row))
        lines.append(f"{{ rank=same; {cells} }}")
    for r, between in enumerate(links):
        lines += (f"c{r}_{a} -> c{r + 1}_{b} [weight={weight}]" for a, b, weight in between or [(0, 0, 1)])
    graph = pygraphviz.AGraph(string="\n".join(lines) + "}")
    plain = graph.draw(format="plain", prog="dot").decode()
    graph.close()
    found = {words[1]: float(words[2]) * 72 for words in map(str.split, plain.splitlines()) if words[0] == "node"}
    return [[round(found[f"c{r}_{c}"]) for c in range(len(row))] for r, row in enumerate(rows)]


def _under_sources(rows: tuple[Row, ...], links: tuple[Links, ...]) -> list[list[float]]:
    """For a segment too large for Graphviz: order each row by the positions of the cells above it."""
    centres = [_side_by_side(rows[0])]
    for row, between in zip(rows[1:], links, strict=True):
        above = defaultdict(list)
        for a, b, _ in between:
            above[b].append(centres[-1][a])
        order = sorted(range(len(row)), key=[fmean(above[cell] or [0]) for cell in range(len(row))].__getitem__)
        placed = dict(zip(order, _side_by_side([row[cell] for cell in order]), strict=True))
        centres.append([placed[cell] for cell in range(len(row))])
    return centres


def _side_by_side(widths: Sequence[int]) -> list[float]:
    ends = list(accumulate(width + SPACING for width in widths))
    return [end - (width + SPACING + ends[-1]) // 2 for end, width in zip(ends, widths, strict=True)]
