import io

import pygraphviz
import pytest
from PIL import Image

import foldviz as fv
from foldviz.drawing import draw
from foldviz.drawing.palette import PALETTES
from foldviz.drawing.svg.marks import clipped, text_width
from foldviz.text import printable
from tests.drawing.pictures import AWKWARD, residual, texts


def test_the_svg_names_every_layer_and_explains_its_tags():
    found = set(texts(draw(residual(2)).svg()))
    assert {"b1.conv", "Convolution", "Eltwise", "N×4×8×6", "↑ fold", "fold into the layer before (2)"} < found


@pytest.mark.parametrize("theme", PALETTES)
def test_the_png_has_the_theme_and_its_text(theme):
    image = Image.open(io.BytesIO(draw(residual(1), theme=theme).png())).convert("RGB")
    seen = {"#{:02x}{:02x}{:02x}".format(*colour) for _, colour in image.getcolors(2**24)}
    colours = PALETTES[theme]
    assert {colours.canvas, colours.text, colours.kinds["backward"]} < seen


def test_graphviz_reads_the_digraph():
    digraph = draw(residual(2, grouped=True)).to_graphviz()
    graph = pygraphviz.AGraph(string=digraph.source)
    assert type(digraph).__name__ == "Digraph"
    assert (len(graph.nodes()), len(graph.edges()), len(graph.subgraphs())) == (10, 11, 2)


def test_names_stay_text():
    drawing, name = draw(residual(1, grouped=True, prefix=AWKWARD)), printable(f"{AWKWARD}0")
    assert f"Convolution {name}.conv" in texts(drawing.svg())
    rendered = pygraphviz.AGraph(string=drawing.to_graphviz().source).draw(format="svg", prog="dot")
    assert {name, f"{name}.conv"} < set(texts(rendered))
    assert "onerror" not in drawing.html(selected=AWKWARD)


@pytest.mark.parametrize(
    ("name", "start"), [("a.svg", b"<svg"), ("a.PNG", b"\x89PNG"), ("a.gv", b"digraph"), ("a.html", b"<!doctype")]
)
def test_saving_goes_by_the_extension(tmp_path, name, start):
    drawing = draw(residual(1))
    assert drawing.save(tmp_path / name).read_bytes().startswith(start)
    with pytest.raises(fv.FoldvizError, match="exists already"):
        drawing.save(tmp_path / name, overwrite=False)


def test_bad_requests_are_explained(tmp_path):
    with pytest.raises(fv.FoldvizError, match=r"must end in one of \.svg"):
        draw(residual(1)).save(tmp_path / "a.jpg")
    with pytest.raises(fv.FoldvizError, match="no theme 'blue'"):
        draw(residual(1), theme="blue")
    with pytest.raises(fv.FoldvizError, match=r"fv\.load"):
        draw("model.onnx")
    with pytest.raises(fv.FoldvizError, match="too large to read as a PNG"):
        draw(residual(400), patterns=False).save(tmp_path / "a.png")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["W" * 60, "節" * 40, "/backbone/layer1/layer1.0/downsample/Conv" * 999])
def test_long_names_keep_their_end(name):
    short = clipped(name, 10, 170)
    assert 140 < text_width(short, 10) <= 170
    assert short.endswith(name[-8:])


def contrast(a, b):
    def luminance(colour):
        linear = [
            (v / 255 / 12.92) if v < 11 else ((v / 255 + 0.055) / 1.055) ** 2.4 for v in bytes.fromhex(colour[1:])
        ]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    low, high = sorted(map(luminance, (a, b)))
    return high / low


@pytest.mark.parametrize("colours", PALETTES.values(), ids=PALETTES)
def test_text_has_the_contrast_that_wcag_asks_for(colours):
    pairs = [(colours.text, shade) for shade in colours.heat]
    pairs += [(colours.background, shade) for shade in colours.kinds.values()]
    pairs += [(colours.muted, colours.variables()[f"--fv-{family}-soft"]) for family in colours.families]
    assert [pair for pair in pairs if contrast(*pair) < 4.5] == []
