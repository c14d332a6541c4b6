import numpy as np
import pytest
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.font_manager import FontProperties

from foldviz.plots.lettering import Renderer


@pytest.mark.parametrize("angle", [0, 90, 200])
def test_cached_text_is_what_matplotlib_draws(angle):
    def drawn(renderer, colour):
        pen = renderer.new_gc()
        pen.set_foreground(colour)
        renderer.draw_text(pen, 100, 110, "Äg |−1e-5|", FontProperties(size=9, weight="bold"), angle)
        pixels = np.asarray(renderer.buffer_rgba()) / 255
        return pixels[..., :3] * pixels[..., 3:]

    for colour in ("red", "teal", "red"):
        ours, theirs = (drawn(kind(200, 220, 144), colour) for kind in (Renderer, RendererAgg))
        assert theirs.sum() > 50
        assert np.abs(ours - theirs).max() < 0.02
