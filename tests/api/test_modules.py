"""Modules folded by `fv.fold_module`, and compared eagerly. PyTorch itself is the judge."""

import copy
import io
import warnings

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.utils.data import DataLoader, TensorDataset  # noqa: E402

import foldviz as fv  # noqa: E402


class Net(nn.Module):
    """The function gets the module, with the layers as its attributes."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x):
        return self.function(self, x)


class NormAct(nn.BatchNorm2d):
    def __init__(self, channels):
        super().__init__(channels)
        self.drop, self.act = nn.Identity(), nn.SiLU(inplace=True)

    def forward(self, x):
        return self.act(self.drop(super().forward(x)))


class NormThenFunction(nn.BatchNorm2d):
    def forward(self, x):
        return super().forward(x).relu()


class FrozenNorm(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.register_buffer("scale", torch.rand(channels, 1, 1) + 0.5)
        self.register_buffer("shift", torch.randn(channels, 1, 1))

    def forward(self, x):
        return x * self.scale + self.shift


class LayerScale(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.gamma = nn.Parameter(torch.rand(channels))

    def forward(self, x):
        return x * self.gamma


class StandardisedConv(nn.Conv2d):
    def forward(self, x):
        return F.conv2d(x, self.weight - self.weight.mean(), self.bias)


class ConvWithoutBias(nn.Conv2d):
    def forward(self, x):
        return F.conv2d(x, self.weight)


def hooked(module):
    module.register_forward_hook(lambda module, inputs, result: result.clamp(max=100))  # no example reaches that
    return module


def conv(kernel=1, **options):
    return nn.Conv2d(4, 4, kernel, padding=kernel // 2, bias=False, **options)


def bn(channels=4, **options):
    return nn.BatchNorm2d(channels, **options)


def tied():
    first, second = conv(), conv()
    second.weight = first.weight
    return nn.Sequential(first, bn(), nn.ReLU(), second, bn())


def trained(make):
    torch.manual_seed(0)
    module = make()
    for part in module.modules():
        if isinstance(part, nn.BatchNorm1d | nn.BatchNorm2d):
            for tensor in (part.running_mean, part.running_var, *part.parameters(recurse=False)):
                nn.init.uniform_(tensor, 0.5, 1.5)
    return module


FOLDS = {
    "backward": lambda: nn.Sequential(
        conv(3), bn(), nn.ReLU(inplace=True), nn.ConvTranspose2d(4, 6, 2, 2, groups=2), bn(6)
    ),
    "forward": lambda: nn.Sequential(nn.ReLU(), bn(affine=False), nn.Flatten(), nn.Linear(144, 3, bias=False)),
    "concat": lambda: Net(lambda m, x: m.n(torch.cat([m.a(x), m.b(x)], 1)), a=conv(), b=conv(3), n=bn(8)),
    "activation": lambda: nn.Sequential(conv(), NormAct(4)),
    "frozen": lambda: nn.Sequential(conv(), FrozenNorm(4)),
    "tied weights": tied,
    "two paths": lambda: nn.Sequential(shared := conv(), bn(), nn.ReLU(), shared, bn()),
    "called twice": lambda: Net(lambda m, x: m.n(m.c(m.n(m.c(x)).relu())), c=conv(), n=bn()),
    "layer scale": lambda: nn.Sequential(nn.Linear(6, 5), LayerScale(5), nn.GELU(), LayerScale(5), nn.Linear(5, 6)),
    "tokens": lambda: Net(
        lambda m, x: m.n(m.fc(x.flatten(2)).transpose(1, 2)), fc=nn.Linear(36, 5, bias=False), n=nn.BatchNorm1d(5)
    ),
}
STAYS = {
    "pads with zeros": lambda: Net(lambda m, x: m.c(m.n(x)), c=conv(3), n=bn()),
    "several places": lambda: Net(lambda m, x: m.n(m.c(m.c(x).relu())), c=conv(), n=bn()),
    "new forward": lambda: Net(lambda m, x: m.n(m.c(x)), c=conv(), n=NormThenFunction(4)),
    "its own weight": lambda: Net(lambda m, x: m.n(m.c(x)), c=StandardisedConv(4, 4, 1), n=bn()),
    "just its own": lambda: Net(lambda m, x: F.conv2d(m.n(m.c(x)).tanh(), m.c.weight.flip(0)), c=conv(), n=bn()),
    "weight and bias": lambda: Net(lambda m, x: m.n(m.c(x)), c=ConvWithoutBias(4, 4, 1, bias=False), n=bn()),
    "forward hook": lambda: Net(lambda m, x: m.n(m.c(x)), c=conv(), n=hooked(bn())),
    "not called as a module": lambda: Net(lambda m, x: m.n.forward(m.c(x)), c=conv(), n=bn()),
    "no effect": lambda: Net(lambda m, x: m.c(x), c=conv(), n=bn()),
}


def folded_alike(module):
    before = copy.deepcopy(module.state_dict())
    folded = fv.fold_module(module, torch.randn(1, 4, 6, 6))
    assert type(folded) is type(module) and module.training and not any(part.training for part in folded.modules())
    assert not {x.data_ptr() for x in module.parameters()} & {x.data_ptr() for x in folded.parameters()}
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    x = torch.randn(3, 4, 6, 6)
    torch.testing.assert_close(folded(x), module.eval()(x), rtol=1e-4, atol=1e-5)
    return folded


@pytest.mark.parametrize("case", FOLDS)
def test_a_module_holds_its_folds(case):
    folded = folded_alike(trained(FOLDS[case]))
    assert folded.not_folded == {}
    assert not any(isinstance(x, nn.BatchNorm1d | nn.BatchNorm2d | FrozenNorm | LayerScale) for x in folded.modules())


@pytest.mark.parametrize("words", STAYS)
def test_what_stays_has_its_reason(words):
    folded = folded_alike(trained(STAYS[words]))
    assert list(folded.not_folded) == ["n"] and words in folded.not_folded["n"]


def test_a_fold_that_the_module_does_not_follow_is_an_error():
    def overwriting(m, x):  # without the BatchNorm, the sum would overwrite x
        return m.c(m.n(x).add_(m.other(x.tanh()))), x.sin()

    with pytest.raises(fv.FoldvizError, match=r"would not compute.*in place"):
        fv.fold_module(trained(lambda: Net(overwriting, c=conv(), other=conv(), n=bn())), torch.randn(1, 4, 6, 6))


def classifier():
    block = Net(lambda m, x: (m.n(m.c(x)) + m.skip(x)).relu_(), c=conv(3), n=bn(), skip=bn())
    return trained(
        lambda: nn.Sequential(conv(3), NormAct(4), block, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))
    )


def test_the_steps_taken_go_into_the_module_as_far_as_it_holds_them():
    module, x = classifier().eval(), torch.randn(2, 4, 6, 6)
    explorer = fv.explore(module, x)
    (stepper := explorer.stepper).apply("1")
    assert list(explorer.module.not_folded) == ["2.n", "2.skip"]
    assert stepper.finish().batchnorms == 0
    folded = explorer.module
    explorer.close()
    assert list(folded.not_folded) == ["2.skip"]
    torch.testing.assert_close(folded(x), module(x))
    assert fv.fold(stepper.original, target="pytorch").batchnorms == 1


def exported(module, x, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(), (x,), file := io.BytesIO(), dynamo=False, input_names=["x"], dynamic_axes={"x": [0]}
        )
    (tmp_path / "model.onnx").write_bytes(file.getvalue())
    return tmp_path / "model.onnx"


@pytest.mark.parametrize(
    ("given", "samples"),
    [
        (lambda x: x, 7),
        (lambda x: x[0].numpy(), 1),
        (lambda x: DataLoader(TensorDataset(x, torch.arange(7) % 3), batch_size=5), 7),
        (lambda x: iter(x.split(3)), 7),
        (lambda x: None, 4),
    ],
)
def test_a_module_compares_with_no_example(given, samples, tmp_path):
    module, x = classifier(), torch.randn(7, 4, 6, 6)
    result = fv.compare(module, exported(module, x, tmp_path), given(x))
    assert result.verdict.same and result.samples == samples and len(result.layers) >= 4


def test_a_fault_of_the_exporter_is_found(tmp_path):
    def doubling(m, x):
        y = m.c(x)
        y.data.mul_(2)
        return y

    module, x = nn.Sequential(conv(), nn.ReLU(), Net(doubling, c=conv()), nn.ReLU(), conv()), torch.randn(3, 4, 6, 6)
    result = fv.compare(module, exported(module, x, tmp_path), x)
    assert not result.verdict.same
    assert [(finding.cause, finding.nodes[0]) for finding in result.findings] == [("lost-in-export", "2.c")]


def test_two_modules_compare():
    module, x = classifier(), torch.randn(5, 4, 6, 6)
    folded = fv.fold_module(module, x)
    assert fv.compare(module, folded, x).verdict.same
    nn.init.zeros_(folded[2].c.bias)
    assert [finding.nodes[0] for finding in fv.compare(module, folded, x).findings] == ["2.c"]
    with pytest.raises(fv.FoldvizError, match="Give tensors or a DataLoader"):
        fv.compare(module, folded)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_other_number_types_fold_and_compare(dtype):
    module, x = trained(FOLDS["concat"]).to(dtype), torch.randn(2, 4, 6, 6, dtype=dtype)
    folded = fv.fold_module(module, x)
    assert folded.a.bias.dtype == dtype and fv.compare(module, folded, x).verdict.same


def test_a_module_of_several_inputs_compares():
    class Pair(nn.Module):
        def forward(self, a, b):
            return a * b.sigmoid()

    a, b = np.random.default_rng(0).standard_normal((2, 6, 3), np.float32)
    assert fv.compare(Pair(), Pair(), (a, b)).samples == fv.compare(Pair(), Pair(), {"b": b, "a": a}).samples == 6
