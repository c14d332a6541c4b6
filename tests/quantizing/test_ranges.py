import numpy as np
import pytest
from matplotlib import pyplot

import foldviz as fv
from tests.quantizing.nets import built, gathering, quantize_static, spreading


def test_levels_are_those_that_the_real_quantiser_gives():
    model, x, _ = built("relu")
    net, x = fv.load(model), x[:16]
    twin = fv.load(quantize_static(fv.fold(net).to_onnx(), x))
    result = fv.compare(net, twin, x)
    codes = twin.run(x, ["relu1_out_QuantizeLinear_Output"])["relu1_out_QuantizeLinear_Output"].astype(int)
    before, folded, even = result.ranges.of("bn1")
    np.testing.assert_allclose(folded.levels, np.ptp(codes, axis=(0, 2, 3)) + 1, atol=1)
    assert folded.levels.min() < 8 < 64 < min(before.levels.min(), even.levels.min())

    (codes,) = (w.array().astype(int) for w in twin.weights.values() if w.shape == (8, 3, 3, 3))
    np.testing.assert_allclose(result.ranges.of("conv1", "weight")[1].levels, np.ptp(codes, axis=(1, 2, 3)) + 1, atol=1)
    with pytest.raises(fv.FoldvizError, match="no weight"):
        result.ranges.of("relu1", "weight")
    with pytest.raises(fv.FoldvizError, match="'activation' or 'weight'"):
        result.plot_ranges(kind="weights")
    axes = result.plot_ranges()
    assert "after equalising" in axes[2].get_title("left")
    pyplot.close(axes[0].figure)


@pytest.mark.parametrize("rounded", [False, True])
def test_the_explorers_tab_opens_on_the_costliest_tensor(rounded):
    model, x, _ = built(lambda m, x: m.conv(gathering(m, m.op("Relu", spreading(m, m.conv(x, 3, 3), 3))), 6, 4))
    twin = quantize_static(fv.fold(fv.load(model)).to_onnx(), x[:16], per_channel=True)
    explorer = fv.explore(fv.compare(model, twin, x[:16])) if rounded else fv.explore(fv.load(model), x[:16])
    explorer.tab = "int8"
    explorer.wait()
    assert explorer.layer in (("conv2",) if rounded else ("conv2", "conv3"))
    assert "The costliest tensors" in str(explorer._frame)
    explorer.layer = "conv1"
    explorer.wait()
    assert explorer.layer == "conv1"
    explorer.close()
