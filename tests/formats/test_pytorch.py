import copy
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import foldviz as fv  # noqa: E402


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.bn, self.relu = nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU6(inplace=True)

    def forward(self, x):
        return self.relu(self.relu(self.bn(self.conv(x))) + x)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Dropout())
        self.blocks = nn.ModuleList([Block()])
        self.heads = nn.ModuleDict({"kind": nn.Linear(4, 5)})

    def forward(self, image):
        x = self.blocks[0](self.stem(image))
        return self.heads["kind"](x.mean((2, 3)).view(x.size(0), -1))


class Lambda(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.forward = forward


@pytest.fixture
def classifier():
    torch.manual_seed(0)
    module = Classifier()
    module(torch.randn(8, 3, 8, 8))  # moves the running statistics off their defaults
    return module


def export(module, example):
    return fv.load(module, inputs=example).to_onnx()


def run(model, **inputs):
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})


def shape(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


def test_keeps_batchnorms_under_their_module_paths(classifier):
    graph = export(classifier, torch.randn(1, 3, 8, 8)).graph
    nodes = {node.name: node for node in graph.node}
    assert list(nodes)[:7] == [
        "stem.0", "stem.1", "blocks.0.conv", "blocks.0.bn", "blocks.0.relu", "blocks.0.Add", "blocks.0.relu_1",
    ]  # fmt: skip
    assert nodes["heads.kind"].op_type == "Gemm"
    assert nodes["stem.1"].op_type == "BatchNormalization"
    assert nodes["stem.1"].input == [
        "stem.0",
        *(f"stem.1.{p}" for p in ("weight", "bias", "running_mean", "running_var")),
    ]
    assert [value.name for value in graph.input] == ["image"]


@pytest.mark.parametrize(
    "example", [torch.ones(1, 3, 8, 8), np.ones((2, 3, 8, 8)), (1, 3, 8, 8), {"image": (1, 3, 8, 8)}]
)
def test_matches_evaluation_mode_at_another_batch_size(classifier, example):
    model = export(classifier, example)
    x = torch.randn(5, 3, 8, 8)
    np.testing.assert_allclose(run(model, image=x)[0], classifier.eval()(x).detach(), atol=1e-5)
    assert shape(model.graph.output[0]) == ["N", 5]


def test_leaves_the_module_and_the_example_alone():
    class Counting(Block):
        def forward(self, x):
            self.calls += 1
            self.cache = x.mul_(2)
            return super().forward(x)

    module, example = Counting(), torch.ones(1, 4, 5, 5)
    module.register_buffer("calls", torch.zeros(()))
    module.conv.eval()
    before = copy.deepcopy(module.state_dict())
    export(module, example)
    assert [part.training for part in module.modules()] == [True, False, True, True]
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert not hasattr(module, "cache")
    assert (example == 1).all()


def test_load_gives_a_network_that_folds(classifier):
    x = torch.randn(2, 3, 8, 8)
    network = fv.load(classifier, inputs=x[:1])
    folded = fv.fold(network)
    assert (network.name, network.batchnorms, folded.batchnorms) == ("Classifier", 2, 0)
    np.testing.assert_allclose(folded.run(x.numpy())["output"], classifier.eval()(x).detach(), atol=1e-5)


def test_a_batchnorm_that_holds_its_activation_keeps_its_path():
    class NormAct(nn.BatchNorm1d):
        def forward(self, x):
            return self.act(super().forward(x))

    module = nn.Sequential(NormAct(3))
    module[0].act = nn.ReLU()
    assert [node.name for node in export(module, (2, 3)).graph.node] == ["0", "0.act"]


def test_attention():
    module, x = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval(), torch.randn(2, 5, 4)
    np.testing.assert_allclose(run(export(module, x), src=x)[0], module(x).detach(), atol=1e-5)


def test_is_quiet(classifier, capfd):
    with warnings.catch_warnings(action="error"):
        export(classifier, (1, 3, 8, 8))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("forward", [lambda x: x.view(1, 6), lambda x: x / len(x), lambda x: sum(x.unbind())])
def test_batch_is_fixed_where_the_module_fixes_it(forward):
    x = torch.randn(1, 2, 3)
    model = export(Lambda(forward), x)
    assert shape(model.graph.input[0]) == [1, 2, 3]
    np.testing.assert_allclose(run(model, x=x)[0], forward(x))


@pytest.mark.parametrize("pack", [lambda a, b: (a, b, 3), lambda a, b: {"gain": 3, "b": b, "a": a}])
def test_several_inputs_and_outputs(pack):
    a, b = torch.randn(2, 3), torch.randn(2, 3)
    model = export(Lambda(lambda a, b, gain=1: {"difference": a - b, "more": [a * gain, None]}), pack(a, b))
    assert [value.name for value in model.graph.output] == ["difference", "more.0"]
    np.testing.assert_allclose(run(model, a=a, b=b), [a - b, a * 3])


def test_a_dict_can_be_the_only_argument():
    a, b = torch.randn(2, 3), torch.randn(2, 3)
    model = export(Lambda(lambda batch: batch["a"] - batch["b"]), {"a": a, "b": b})
    np.testing.assert_allclose(run(model, **{"batch.a": a, "batch.b": b})[0], a - b)


def test_weight_norm_and_data_parallel():
    with warnings.catch_warnings(action="ignore"):
        module = nn.Sequential(nn.utils.weight_norm(nn.Conv1d(2, 3, 1)), nn.BatchNorm1d(3)).eval()
    x = torch.randn(2, 2, 4)
    model = export(nn.DataParallel(module), x)
    assert [node.name for node in model.graph.node] == ["0", "1"]
    np.testing.assert_allclose(run(model, input=x)[0], module.cpu()(x).detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("module", "example", "message"),
    [
        (Block().conv.weight, (1, 4, 5, 5), "Expected a torch.nn.Module"),
        (Block(), None, "needs an example"),
        (Block(), torch.ones(1, 3, 5, 5), r"Block does not run on the example \(x: torch.float32 \(1, 3, 5, 5\)\)"),
        (Lambda(lambda a, b: a + b), torch.ones(2), r"does not fit Lambda.forward\(a, b\)"),
        (Lambda(lambda x: x if x.sum() > 0 else -x), torch.ones(2), "reads its data in Python"),
        (Lambda(lambda x: x / x.max().item()), torch.ones(2), "Tensor.item"),
        (Lambda(lambda x: None), torch.ones(2), "returns no tensor"),
        (Lambda(lambda x: torch.linalg.svdvals(x)), torch.ones(2, 2), "cannot export Lambda.*svdvals"),
    ],
)
def test_errors_name_the_cause(module, example, message, capfd):
    with pytest.raises(fv.FoldvizError, match=message):
        export(module, example)
    assert capfd.readouterr() == ("", "")
