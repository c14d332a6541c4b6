"""The verdict against plain ONNX Runtime, on random graphs with random damage, several outputs and mixed scales."""

import copy

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import foldviz as fv
from foldviz.drift.matching.canonical_graph import CanonicalGraph
from foldviz.drift.measuring.batching import _is_rowwise
from tests.drift.twins import optimised
from tests.folding.random_graphs import RandomGraph
from tests.networks import run_ort

DIFFERS, AGREES = 2e-3, 2e-5  # of a channel, on its own scale; between the two, either verdict is right


def random_network(rng, seed):
    """The graph's own results, each channel of which has a scale of its own, and a way to pack them into outputs."""
    graph = RandomGraph(lambda options: options[rng.integers(len(options))], seed)
    for _ in range(rng.integers(3, 12)):
        graph.grow()
    m, parts = graph.m, [port.name for port in graph.proto().graph.output]
    weights = [tensor.name for tensor in m.initializers if tensor.data_type == onnx.TensorProto.FLOAT]
    outputs = []
    for part in parts:
        shape = graph.shapes[part]
        sizes = rng.choice([1e-4, 1e-2, 1, 1e3], (shape[1], *[1] * (len(shape) - 2)) if rng.integers(2) else ())
        y = m.op("Mul", part, np.asarray(sizes, "f"))
        if rng.integers(4) == 0:  # masked positions, as a further channel
            y = m.op("Concat", y, np.full((shape[0], 1, *shape[2:]), -1e9, "f"), axis=1)
        outputs.append(m.op("Transpose", y) if rng.integers(4) == 0 else y)
    if rng.integers(3) == 0:
        outputs[:2] = [m.op("Concat", *(m.op("Reshape", y, np.array([1, -1])) for y in outputs[:2]), axis=1)]
    return m.proto(*outputs), m.feeds, parts, weights


def damaged(model, weights, rng):
    model = copy.deepcopy(model)
    resizes = {name for node in model.graph.node if node.op_type == "Resize" for name in node.input}
    tensors = [tensor for tensor in model.graph.initializer if tensor.name in weights and tensor.name not in resizes]
    swaps = {"Relu": "Abs", "Sigmoid": "Tanh", "Add": "Sub", "ReduceMean": "ReduceMax", "Identity": "Neg"}
    nodes = [node for node in model.graph.node if node.op_type in (*swaps, "BatchNormalization", "LeakyRelu")]
    if nodes and (not tensors or rng.integers(4) == 0):
        node = nodes[rng.integers(len(nodes))]
        if node.op_type in swaps:
            node.op_type = swaps[node.op_type]
        else:
            node.attribute.append(helper.make_attribute("alpha" if node.op_type == "LeakyRelu" else "epsilon", 0.3))
    elif tensors:
        tensor = tensors[rng.integers(len(tensors))]
        values = np.atleast_1d(numpy_helper.to_array(tensor).copy())
        place = tuple(rng.integers(size) for size in values.shape[: rng.integers(1, values.ndim + 1)])
        values[place] *= rng.choice([0.5, 0.97, 1.5])
        tensor.CopyFrom(numpy_helper.from_array(values.reshape(tensor.dims), tensor.name))
    return model


def true_error(original, twin, feeds, parts):
    """The worst channel of the graphs' own results, which the outputs only scale and rearrange."""
    results = []
    for model in (original, twin):
        model = copy.deepcopy(model)
        del model.graph.output[:]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in parts)
        results.append([np.moveaxis(y, 1, 0).astype(float) for y in run_ort(model, feeds) if y.size])
    errors = []
    for pair in zip(*results, strict=True):
        x, y = (each.reshape(len(each), -1) for each in pair)
        scale = np.maximum(np.linalg.norm(x, axis=1), 1e-3 * np.linalg.norm(x) + 1e-30)
        errors.append((np.linalg.norm(y - x, axis=1) / scale).max())
    return max(errors, default=0)


def trial(seed, folder):
    """The true error and the verdict."""
    rng = np.random.default_rng(seed)
    model, feeds, parts, weights = random_network(rng, seed)
    twin = damaged(model, weights, rng) if seed % 3 else model
    converted = optimised(twin, folder) if rng.integers(2) else fv.fold(fv.load(twin))
    return true_error(model, twin, feeds, parts), fv.compare(model, converted, feeds).verdict


@pytest.mark.parametrize("first", [0, 300, 1260, 3480])
def test_same_is_false_exactly_where_an_output_really_differs(first, tmp_path):
    seen = set()
    for seed in range(first, first + 60):
        error, verdict = trial(seed, tmp_path)
        assert verdict.same == (error < AGREES) or AGREES <= error <= DIFFERS, (seed, error, verdict)
        seen.add(verdict.same)
    assert seen == {True, False}


def test_a_network_that_is_proven_rowwise_treats_each_row_by_itself():
    proven = 0
    for seed in range(300):
        rng = np.random.default_rng(seed)
        graph = RandomGraph(lambda options, rng=rng: options[rng.integers(len(options))], seed)
        for _ in range(rng.integers(1, 5)):
            graph.grow()
        model, feeds = graph.proto(), graph.m.feeds
        for port in model.graph.input:
            port.type.tensor_type.shape.dim[0].dim_param = "N"
        for port in model.graph.output:
            port.type.tensor_type.ClearField("shape")
        if _is_rowwise(CanonicalGraph(fv.load(model))):
            proven += 1
            rows = [run_ort(model, {name: x[row : row + 1] for name, x in feeds.items()}) for row in range(4)]
            for whole, *singles in zip(run_ort(model, feeds), *rows, strict=True):
                np.testing.assert_allclose(np.concatenate(singles), whole, atol=1e-4, rtol=1e-4, err_msg=str(seed))
    assert proven > 50
