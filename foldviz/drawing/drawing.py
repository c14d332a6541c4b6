"""`draw`, and the `Drawing` that it returns, which exports to SVG, PNG, Graphviz and HTML."""

from collections.abc import Callable, Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from foldviz.drawing.heat import Heat
from foldviz.drawing.palette import palette
from foldviz.drawing.svg.export import export_svg
from foldviz.drawing.svg.picture import Picture
from foldviz.drawing.svg.scene import Scene
from foldviz.drawing.viewer.payload import embedded
from foldviz.errors import BadFile, FoldvizError
from foldviz.folding import Stepper
from foldviz.graph import Graph
from foldviz.progress import one_bar
from foldviz.saving import PathLike, require_writable, write_file
from foldviz.text import counted, printable

MAX_PIXELS, LONGEST_SIDE = 100e6, 32_000  # what picture viewers still open
SMALLEST_SCALE = 0.3


class Drawing:
    """A network's graph in one state."""

    def __init__(self, picture: Picture, theme: str = "light") -> None:
        palette(theme)
        self.picture, self.theme = picture, theme

    def svg(self) -> str:
        return export_svg(self.picture, self.theme)

    def png(self, scale: float = 2) -> bytes:
        """`scale` is in pixels per point. A very large graph gets fewer."""
        import resvg_py

        bounds = self.picture.bounds.grown(200)
        most = min(LONGEST_SIDE / max(bounds[2:]), (MAX_PIXELS / bounds.width / bounds.height) ** 0.5)
        if most < SMALLEST_SCALE:
            raise FoldvizError(f"{self.picture.network.name} is too large to read as a PNG. Save it as .svg or .html.")
        if not scale > 0:
            raise FoldvizError(f"The scale must be above zero, not {scale!r}.")
        return bytes(resvg_py.svg_to_bytes(self.svg(), zoom=min(scale, most), font_dirs=_fallback_fonts()))

    def to_graphviz(self) -> Any:
        """A `graphviz.Digraph`."""
        from foldviz.drawing.dot import digraph

        return digraph(self.picture, self.theme)

    def html(self, height: int | str = 520, theme: str = "auto", selected: str = "") -> str:
        """The viewer as a piece of HTML that needs no kernel and no network. `height` is in pixels, or any CSS size."""
        return embedded(self.picture, height, theme, selected)

    def save(self, path: PathLike, overwrite: bool = True) -> Path:
        """Write .svg, .png, .dot, .gv or .html, atomically."""
        writers: dict[str, Callable[[], str | bytes]] = {
            ".svg": self.svg,
            ".png": self.png,
            ".dot": lambda: self.to_graphviz().source,
            ".gv": lambda: self.to_graphviz().source,
            ".html": self._page,
        }
        if (writer := writers.get(Path(path).suffix.lower())) is None:
            raise BadFile(path, f"a picture's name must end in one of {', '.join(writers)}.")
        require_writable(path, overwrite=overwrite, sources=self.picture.network.read_from)
        write_file(path, writer(), overwrite)
        return Path(path)

    def _page(self) -> str:
        head = '<!doctype html><meta charset="utf-8"><title>foldviz</title><link rel="icon" href="data:,">'
        return f'{head}<body style="margin:0">{self.html("100vh")}</body>'

    def _repr_svg_(self) -> str:
        return export_svg(self.picture, self.theme, cropped=len(self.picture.boxes.shown) > 400)

    def __repr__(self) -> str:
        network = self.picture.network
        return printable(f"<Drawing of {network.name}: {counted(len(network.nodes), 'node')}>")


@one_bar()
def draw(
    network: Graph | Stepper,
    *,
    patterns: bool = True,
    colours: Mapping[str, float] | None = None,
    colour_title: str = "drift",
    theme: str = "light",
    collapsed: Iterable[str] = (),
) -> Drawing:
    """Draw a network, or a stepper's present state.

    `colours` gives layers a relative error to be coloured by. `collapsed` names groups to draw as single boxes.
    """
    scene = Scene(network, patterns, collapsed)
    scene.heat = None if colours is None else Heat(colours, colour_title)
    scene.close_gaps()
    return Drawing(scene.picture(), theme)


def _fallback_fonts() -> list[str]:
    """A bare container has no fonts at all, but matplotlib brings some."""
    spec = find_spec("matplotlib")
    return [str(Path(spec.origin).parent / "mpl-data/fonts/ttf")] if spec and spec.origin else []
