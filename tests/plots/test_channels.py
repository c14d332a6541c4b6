"""Which channel: the plots' readouts, their order and zoom, and the rankings."""

import csv
import json

import numpy as np
import onnx
import pytest
from matplotlib.figure import Figure

import foldviz as fv
from foldviz.report import figures
from tests.networks import conv_bn_relu, run_ort
from tests.plots.marks import CHANNELS, EXTREME, FACTOR, highest_dot, wide_model


@pytest.fixture(scope="module")
def wide():
    net = fv.load(wide_model())
    return fv.compare(net, fv.fold(net))


def readout(plot):
    drawn = plot.render(480, "light", scale=2)
    return json.loads(drawn.readout), drawn.url


def arrays_of(model, op):
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    return [[stored[name] for name in node.input[1:]] for node in model.graph.node if node.op_type == op]


@pytest.mark.parametrize("options", [{}, {"sort": True}, {"span": (760, 799)}, {"sort": True, "span": (0, 9)}])
def test_the_readout_lies_on_the_drawn_marks(wide, options):
    data, url = readout(figures.factors(wide.weights[0], "output", 5).with_options(**options))
    largest = data["largest"]
    assert (data["channels"][largest], data["values"][0][1][largest]) == (EXTREME, f"{FACTOR:g}")
    assert data["channels"][data["selected"]] == 5  # also outside the zoom
    x, _, y, _ = np.array(data["boxes"][largest]) / data["units"]
    assert np.abs((np.array(highest_dot(url)) - (x, y)) * (480, 170)).max() < 3  # pixels


def test_sorting_and_zooming_choose_the_marks_and_name_their_channels(wide):
    gamma = arrays_of(wide_model(), "BatchNormalization")[0][0]
    ax = wide.plot_factors("wide", Figure().add_subplot(), sort=True, span=(0, 7))
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), np.sort(gamma)[::-1][:8], rtol=1e-5)
    assert [ax.xaxis.get_major_formatter()(x, 0) for x in range(8)] == list(map(str, np.argsort(-gamma)[:8]))
    assert ax.get_title("left").startswith("wide:")
    with pytest.raises(fv.FoldvizError, match=f"0 to {CHANNELS - 1}"):
        wide.plot_factors("wide", ax, span=(2000, 3000))


def test_a_readout_of_very_many_marks_keeps_the_worst_and_the_selected(wide, monkeypatch):
    monkeypatch.setattr("foldviz.plots.index_axis.MAX_MARKS", 10)
    channels = readout(figures.factors(wide.weights[0], "output", 5))[0]["channels"]
    assert {5, EXTREME} < set(channels) and len(channels) == 11


def test_the_heat_map_spans_the_data_and_names_its_worst_cell(wide):
    errors = wide.layers[0].channels.error
    norm = wide.plot_heatmap(Figure().add_subplot()).images[0].norm
    assert errors.max() <= norm.vmax < 12 * errors.max()
    data = readout(figures.heatmap(wide))[0]
    assert (data["names"], data["channels"][data["largest"]]) == ([["wide", "wide"]], errors.argmax())


def test_channels_are_ranked_by_the_drift_that_onnx_runtime_shows(tmp_path):
    model, feeds = conv_bn_relu()
    wrong = fv.fold(fv.mistakes.plant(fv.load(model), "mean-not-subtracted", "conv1"))
    x, y = (run_ort(each, feeds)[0].swapaxes(0, 1).reshape(4, -1) for each in (model, wrong.to_onnx()))
    errors = np.linalg.norm(y - x, axis=1) / np.linalg.norm(x, axis=1)
    fv.compare(model, wrong, feeds).channels.to_csv(tmp_path / "channels.csv")
    rows = list(csv.DictReader((tmp_path / "channels.csv").read_text().splitlines()))
    assert [(row["layer"], int(row["channel"])) for row in rows] == [("conv1", c) for c in np.argsort(-errors)]
    np.testing.assert_allclose([float(row["error"]) for row in rows], np.sort(errors)[::-1], rtol=1e-4)


def test_only_scaled_channels_are_ranked_as_changed(wide):
    assert wide.channels.changed[0] == ("wide", "output", EXTREME, pytest.approx(FACTOR))
    assert not wide.against(wide.original).channels.changed


def test_a_forward_fold_shows_the_factors_of_its_input_channels():
    net = fv.examples.toy(["conv 6 1x1", "relu", "bn", "conv 4 1x1", "bn"])
    before, after = (gamma / np.sqrt(v + 1e-5) for gamma, _, _, v in arrays_of(net.to_onnx(), "BatchNormalization"))
    result = fv.compare(net, fv.fold(net, kinds="forward"))
    np.testing.assert_allclose(result.plot_factors("conv2", Figure().add_subplot()).lines[-1].get_ydata(), before, 1e-5)
    assert {row.side for row in result.channels.changed} == {"input"}
    with pytest.raises(fv.FoldvizError, match="Nothing was folded forward"):
        result.plot_factors("conv1", Figure().add_subplot(), side="input")

    both = fv.compare(net, fv.fold(net)).weights.layer("conv2")
    np.testing.assert_allclose(both.input_factor, before, 1e-5)
    np.testing.assert_allclose(both.factor, after, 1e-5)
    assert both.scaled_sides == ("output", "input") and not both.bias_is_wrong


def test_a_wrong_bias_stands_beside_the_right_one():
    model = conv_bn_relu()[0]
    ((_, bias),), ((gamma, beta, mean, variance),) = arrays_of(model, "Conv"), arrays_of(model, "BatchNormalization")
    net = fv.load(model)

    def lines(twin):
        ax = fv.compare(net, twin).plot_bias("conv1", Figure().add_subplot())
        return {line.get_label(): line.get_ydata() for line in ax.lines}

    right = lines(fv.fold(fv.mistakes.plant(net, "mean-not-subtracted", "conv1")))["exact fold"]
    np.testing.assert_allclose(right, gamma / np.sqrt(variance + 1e-5) * (bias - mean) + beta, rtol=1e-5)
    assert "exact fold" not in {*lines(fv.fold(net)), *lines(net)}


def test_a_recording_has_ranked_channels_and_a_report_but_no_weights(tmp_path):
    model, feeds = conv_bn_relu()
    (recorded,) = run_ort(model, feeds)
    recorded[:, 2] += 1
    np.savez(tmp_path / "recorded.npz", relu1_out=recorded)
    result = fv.compare(model, tmp_path / "recorded.npz", feeds)
    assert (result.channels[0].channel, len(result.channels.changed)) == (2, 0)
    assert "conv1, channel 2" in result.save_html(tmp_path / "report.html").read_text(encoding="utf-8")
