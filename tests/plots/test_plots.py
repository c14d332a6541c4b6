import base64
import io

import numpy as np
import onnx
import pytest
from matplotlib import pyplot, rcParams
from matplotlib.figure import Figure
from PIL import Image

import foldviz as fv
from foldviz import plots
from foldviz.report import figures
from tests.networks import conv_bn_relu, run_ort

OF_A_LAYER = ("weights", "factors", "bias", "weight_error", "channels", "histograms", "map")
MODEL, FEEDS = conv_bn_relu()
W, BIAS, GAMMA, BETA, MEAN, VARIANCE = map(onnx.numpy_helper.to_array, MODEL.graph.initializer)
FACTOR = GAMMA / np.sqrt(VARIANCE + 1e-5)


@pytest.fixture(scope="module")
def exact():
    return fv.compare(MODEL, fv.fold(fv.load(MODEL)), FEEDS)


@pytest.fixture
def ax():
    return Figure().add_subplot()


def drawn(ax, label):
    return next(line.get_ydata() for line in ax.lines if line.get_label() == label)


def test_weights_show_each_channels_range(exact, ax):
    exact.plot_weights("conv1", ax=ax, kind="range")
    for label, rows in {"before": W.reshape(4, -1), "after": W.reshape(4, -1) * FACTOR[:, None]}.items():
        ends = drawn(ax, label).reshape(4, 3)[:, :2]
        np.testing.assert_allclose(ends, np.column_stack([rows.min(1), rows.max(1)]), rtol=1e-5)


def test_factors_and_bias_are_the_folds(exact, ax):
    np.testing.assert_allclose(exact.plot_factors("bn1", ax=ax).lines[-1].get_ydata(), FACTOR, rtol=1e-5)
    exact.plot_bias("bn1", ax=ax)
    np.testing.assert_allclose(drawn(ax, "after"), FACTOR * (BIAS - MEAN) + BETA, rtol=1e-5)


def test_the_map_shows_where_a_channel_differs(ax):
    wrong = fv.mistakes.plant(fv.load(MODEL), "kernel-transposed", "conv1")
    fv.compare(MODEL, wrong, FEEDS).plot_map("conv1", 2, ax=ax, sample=1)
    difference = np.abs(run_ort(wrong.to_onnx(), FEEDS)[0] - run_ort(MODEL, FEEDS)[0])[1, 2]
    assert difference.max() > 0.1
    np.testing.assert_allclose(ax.images[0].get_array(), difference, atol=1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("twin", ["itself", "folded", "nan"])
def test_every_plot_draws_with_labels_whatever_the_names_and_numbers(twin):
    model = onnx.ModelProto.FromString(MODEL.SerializeToString())
    model.graph.node[0].name = name = "$\\nope{$ 卷积"
    net = fv.load(model)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(W * np.float32("nan"), "w1"))
    result = fv.compare(net, {"itself": net, "folded": fv.fold(net), "nan": model}[twin], FEEDS)
    for plot in (*OF_A_LAYER, "depth", "heatmap"):
        ax = Figure((4, 2), dpi=40).add_subplot()
        assert getattr(result, f"plot_{plot}")(*[name] * (plot in OF_A_LAYER), ax=ax) is ax
        assert ax.get_xlabel() and ax.get_ylabel() and ax.get_title("left")
        ax.figure.savefig(io.BytesIO(), format="raw")


def test_the_depth_plot_names_where_the_error_starts(exact, ax):
    assert not exact.plot_depth(ax=ax).texts
    net = fv.examples.toy(["conv 4 1x1", "bn", "relu"] * 3)
    fv.compare(net, fv.mistakes.plant(net, "bn-dropped", "bn2")).plot_depth(ax=ax)
    assert [text.get_text() for text in ax.texts] == ["conv2"]


def test_a_heat_map_keeps_one_bad_channel_of_many(ax):
    net = fv.examples.toy(["conv 1000 1x1"], input=(1, 2, 2, 2))
    model = net.to_onnx()
    weight = next(tensor for tensor in model.graph.initializer if len(tensor.dims) == 4)
    values = onnx.numpy_helper.to_array(weight).copy()
    values[777] *= 2
    weight.CopyFrom(onnx.numpy_helper.from_array(values, weight.name))
    (cells,) = fv.compare(net, model).plot_heatmap(ax=ax).images[0].get_array()
    assert cells.max() > 0.1
    assert cells.argmax() / len(cells) == pytest.approx(0.777, abs=0.005)


def test_without_axes_a_plot_gets_a_pyplot_figure(exact):
    figure = exact.plot_depth().figure
    assert figure is pyplot.gcf()
    pyplot.close(figure)


def test_a_picture_has_its_size_and_touches_no_global_state(exact):
    settings, open_figures = dict(rcParams), pyplot.get_fignums()
    url = figures.depth(exact).render(384, "dark", scale=2).url
    image = Image.open(io.BytesIO(base64.b64decode(url.removeprefix("data:image/png;base64,"))))
    assert (image.size, image.getpixel((0, 0))) == ((768, 340), (17, 17, 17))
    assert (dict(rcParams), pyplot.get_fignums()) == (settings, open_figures)


def test_a_wrong_option_names_the_right_ones(exact, ax):
    with pytest.raises(fv.FoldvizError, match="'sqnr'"):
        plots.channels(exact, "conv1", ax, metric="snr")
