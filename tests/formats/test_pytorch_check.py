"""`fv.load(module)` holds the export to the module's own results."""

import warnings

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn, randn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

import foldviz as fv  # noqa: E402


class Function(nn.Module):
    """The function gets the layers, and then the inputs."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*self.layers, *inputs)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def exporting():
    return torch.onnx.is_in_onnx_export()


def untraced(x, factor):
    y = x + 0
    y.data.mul_(factor)
    return y


def residual_network():
    def block(conv, norm, x):
        return (norm(conv(x)) + x).relu_()

    blocks = [Function(block, nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8)) for _ in range(6)]
    module = nn.Sequential(nn.Conv2d(3, 8, 3), nn.MaxPool2d(2), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    module(randn(4, 3, 32, 32))  # moves the running statistics off their defaults
    return module


class Counting(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


@pytest.mark.parametrize(
    ("function", "example", "words"),
    [
        (lambda x: untraced(x, 2), (2, 3), "other values in the same range, the output 'output' differs"),
        (lambda x: untraced(x, 1.001), torch.ones(2, 3), "On the example.* 6 of 6 values.* is 1, but 1.001"),
        (lambda x: {"boxes": x * 1e6, "scores": untraced(x * 1e-6, 2)}, torch.ones(2, 3), "'scores' differs"),
        (lambda x: torch.cat([x * 1e5, untraced(x[:, :1] * 1e-3, 2)], 1), torch.ones(2, 99), "2 of 200 values"),
        (lambda x: untraced(x, 2).masked_fill(x > 2, -1e9), torch.arange(36.0).view(6, 6) % 7, "differs"),
        (lambda x: x - x.data.mean(), torch.arange(6.0).view(2, 3), "right on the example, but on other values"),
        (lambda x: x + 0 if exporting() else x.abs(), torch.ones(2, 3), "on values of the other sign"),
        (lambda x: x + x.data, torch.arange(6).view(2, 3), "right on the example"),
        (lambda x: x + x.data, torch.zeros(2, 3).long(), "right on the example"),
        (lambda x: x[:, None] if exporting() else x + 0, (2, 3), "is 2×1×3, but 2×3 in the module"),
        (lambda x: x[x > 0].unbind(), torch.tensor([1.0, 2, -1, -2, -3]), "the module returns .* and the export"),
        (lambda x: x / 0 if exporting() else x + 1, (2, 3), "it is nan, but 1"),
        (lambda x: untraced(x, 1.05), torch.linspace(1, 2, 7).half(), "differs"),
        (lambda x: untraced(x, 1.5), torch.linspace(1, 2, 7).bfloat16(), "differs"),
        (lambda x: x + torch.from_numpy(np.random.default_rng().random(3)), torch.tensor([0.0] * 3), "call to call"),
    ],
)
def test_a_wrong_export_is_refused(function, example, words):
    with pytest.raises(fv.FoldvizError, match=f"export of Function does not compute what the module does.*{words}"):
        fv.load(Function(function), inputs=example)


def test_a_small_fault_shows_behind_many_layers():
    module = nn.Sequential(Function(lambda x: untraced(x, 1.01)), residual_network())
    with pytest.raises(fv.FoldvizError, match="differs beyond rounding"):
        fv.load(module, inputs=randn(1, 3, 32, 32))


def test_state_that_the_trace_would_freeze_is_refused():
    module = Counting()
    with pytest.raises(fv.FoldvizError, match="differs beyond rounding"):
        fv.load(module, inputs=torch.ones(2))
    assert module.calls == 0


@pytest.mark.parametrize(("batch", "odd_one"), [(1, 3), (2, 1)])
def test_a_batch_size_that_the_export_gets_wrong_is_not_offered(batch, odd_one):
    x = randn(batch, 4)
    network = fv.load(Function(lambda x: -x if x.shape[0] == odd_one else x * 2), inputs=x)
    assert network.inputs[0].shape == (batch, 4)
    np.testing.assert_array_equal(network.run(x)["output"], x * 2)


def packed(lstm, x, lengths):
    return nn.utils.rnn.pad_packed_sequence(lstm(nn.utils.rnn.pack_padded_sequence(x, lengths, True, False))[0])[0]


ORDINARY = {
    "residual": lambda: (residual_network(), randn(1, 3, 32, 32)),
    "float16": lambda: (residual_network().half(), randn(1, 3, 32, 32).half()),
    "bfloat16": lambda: (residual_network().bfloat16(), (1, 3, 32, 32)),
    "float64": lambda: (nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.LeakyReLU()).double(), (1, 3, 8, 8)),
    "recurrent": lambda: (nn.LSTM(8, 16, 2, bidirectional=True, batch_first=True), randn(2, 50, 8)),
    "lengths": lambda: (Function(packed, nn.LSTM(4, 4)), (randn(1, 7, 4), torch.tensor([7]))),
    "mask": lambda: (
        nn.TransformerEncoderLayer(16, 2, 32, batch_first=True),
        (randn(2, 3, 16), nn.Transformer.generate_square_subsequent_mask(3)),
    ),
    "tokens": lambda: (nn.Embedding(10, 4), torch.randint(10, (2, 5))),
    "overwrites its input": lambda: (Function(lambda x: x.mul_(2).add_(1)), randn(2, 3)),
    "positive only": lambda: (Function(lambda x: (x.log().relu(), x.sqrt())), torch.rand(3, 4)),
    "chaotic": lambda: (
        nn.Sequential(*(Function(lambda layer, x: (6 * layer(x)).sin(), nn.Linear(32, 32)) for _ in range(12))),
        randn(4, 32),
    ),
    "mean above spread": lambda: (nn.InstanceNorm2d(3), randn(1, 3, 64, 64) + 300),
    "constant image": lambda: (nn.Sequential(nn.Conv2d(3, 8, 3), nn.GroupNorm(8, 8), nn.ReLU()), (1, 3, 32, 32)),
    "tiny scores": lambda: (Function(lambda x: ((x - 14).sigmoid(), (x * 20).softmax(1))), randn(4, 800)),
    "ties": lambda: (Function(lambda x: x.relu().topk(5)), (2, 40)),
    "rounds": lambda: (Function(lambda conv, x: (conv(x) * 500).round(), nn.Conv2d(16, 64, 3)), randn(1, 16, 32, 32)),
    "resized": lambda: (nn.Upsample((3, 777), mode="bilinear", align_corners=True), randn(1, 3, 3, 500)),
    "distances": lambda: (Function(lambda x: torch.cdist(x, x)), randn(1, 40, 8)),
    "dropout": lambda: (nn.Sequential(nn.Linear(4, 4), nn.Dropout()), randn(2, 4)),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_rounding_raises_no_alarm(name):
    module, example = ORDINARY[name]()
    network = fv.load(module, inputs=example)
    assert (network.inputs[0].shape[0], network.source.notes) == ("N", ())


def test_any_mapping_names_the_outputs():
    class Outputs(dict):
        pass

    assert [port.name for port in fv.load(Function(lambda x: Outputs(a=x + 1)), inputs=(2, 3)).outputs] == ["a"]


def test_a_random_output_is_named_and_the_others_are_checked():
    state = torch.get_rng_state()
    network = fv.load(Function(lambda x: {"sample": x + torch.randn_like(x), "mean": x + 1}), inputs=(2, 3))
    assert network.source.notes == ("The output 'sample' is random, so only its shape was checked.",)
    assert torch.equal(torch.get_rng_state(), state)
    with pytest.raises(fv.FoldvizError, match=r"'output\.1' differs"):
        fv.load(Function(lambda x: (F.dropout(x, training=True), untraced(x, 2))), inputs=torch.ones(2, 30))


def test_an_export_that_nothing_runs_says_so():
    class Custom(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x + 1)
        symbolic = staticmethod(lambda graph, x: graph.op("mine::Mystery", x).setType(x.type()))

    with warnings.catch_warnings(action="ignore"):
        network = fv.load(Function(Custom.apply), inputs=(2, 3))
    assert "not checked" in network.source.notes[0]
    with pytest.raises(fv.FoldvizError, match="Mystery"):
        network.run()
