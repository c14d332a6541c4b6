from collections import Counter

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import foldviz as fv
from tests.folding.random_graphs import QuantisedGraph, RandomGraph, StaleGraph
from tests.networks import Model, error_between, run_ort

TOLERANCE = 1e-4


def content(network):
    return network.to_onnx().SerializeToString()


def grown(kind, choose, seed, size):
    graph = kind(choose, seed)
    for _ in range(size):
        graph.grow()
    return graph


def chooser(seed):
    rng = np.random.default_rng(seed)
    return lambda options: options[rng.integers(len(options))]


def right_when_optimised(model, feeds, is_right):
    """The optimiser has faults of its own, so a fold is held to it only where the original passes."""
    try:
        return is_right(run_ort(model, feeds, optimise=True))
    except Exception:
        return False


def check_graph(choose, seed, size, kind=RandomGraph):
    graph = grown(kind, choose, seed, size)
    model, feeds = graph.proto(), graph.m.feeds
    expected, net = run_ort(model, feeds), fv.load(model)

    def require_exact(network):
        exported = network.to_onnx()
        onnx.checker.check_model(exported, full_check=True)
        assert error_between(run_ort(exported, feeds), expected) < TOLERANCE

    folded = fv.fold(net)
    require_exact(folded)
    if right_when_optimised(model, feeds, lambda actual: error_between(actual, expected) < TOLERANCE):
        assert error_between(run_ort(folded.to_onnx(), feeds, optimise=True), expected) < TOLERANCE
    assert content(fv.fold(folded)) == content(folded)
    assert not fv.Stepper(folded).steps

    explained = {refusal.subject[0].name for refusal in fv.Stepper(net).refusals if refusal.reason}
    assert {node.name for node in folded.nodes if node.op == "BatchNormalization"} <= explained

    stepper, states = fv.Stepper(net), []
    while True:
        opt_in = [step for node in stepper.network.nodes for step in stepper.offers(node.name) if step.exact]
        if not stepper.pending and all(step.kind != "norm" for step in opt_in):
            break
        before = stepper.position, content(stepper.network)
        step = stepper.apply(choose(stepper.pending * 4 + opt_in))
        assert step.title in str(step.formula(0))
        states.append(before)
        require_exact(stepper.network)
    taken, replay = {step.kind for step in stepper.taken}, {"net": net}
    exec(stepper.script(), replay)
    assert content(replay["folded"]) == content(stepper.network)
    for position, state in reversed(states):
        while stepper.position > position:
            stepper.undo()
        assert content(stepper.network) == state
    assert content(net) == content(fv.load(model))
    return taken


@settings(max_examples=300, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.data(), st.integers(0, 999), st.integers(3, 12))
def test_random_graphs_fold_exactly_in_any_order_and_undo(data, seed, size):
    check_graph(lambda options: options[data.draw(st.integers(0, len(options) - 1))], seed, size)


class StructuredGraph(RandomGraph):
    def normed_matmul(self, x, shape):
        self.norm(x, shape)
        self.matmul(list(self.shapes)[-1], shape)

    def moves(self, rank):
        moves = [self.bn, self.arithmetic, self.spelt_map, self.rejoin, self.product, self.normed_matmul]
        return moves + [self.branches, self.branches, self.padded_conv, self.conv, self.blocks, self.gather] * (
            rank == 4
        )


def test_structures_fold_exactly_in_any_order_and_undo():
    taken = Counter(kind for seed in range(160) for kind in check_graph(chooser(seed), seed, 4, StructuredGraph))
    assert min(taken[kind] for kind in ("branches", "pad", "norm")) >= 10, taken


def check_stale(seed):
    graph = grown(StaleGraph, chooser(seed), seed, 2 + seed % 5)
    model = graph.proto()
    stepper = fv.Stepper(fv.load(model))
    folded = stepper.finish().to_onnx()
    for each in (model, folded):  # the runtime plans its memory by them, whatever was folded
        del each.graph.value_info[:]
        for port in each.graph.output:
            port.type.tensor_type.ClearField("shape")
    for feeds in graph.other_feeds():
        assert error_between(run_ort(folded, feeds), run_ort(model, feeds)) < TOLERANCE
    return stepper


def check_quantised(seed):
    graph = grown(QuantisedGraph, chooser(seed), seed, 2 + seed % 2)
    model, feeds = graph.proto(), graph.m.feeds
    expected, stepper = run_ort(model, feeds), fv.Stepper(fv.load(model))
    folded = stepper.finish().to_onnx()

    def is_right(actual):
        pairs = zip(actual, expected, strict=True)
        return all(np.abs(a - e).max() <= graph.OUTPUT_STEP + TOLERANCE * np.abs(e).max() for a, e in pairs)

    assert is_right(run_ort(folded, feeds))
    if right_when_optimised(model, feeds, is_right):
        assert is_right(run_ort(folded, feeds, optimise=True))
    return stepper


def check_offset(seed):
    """A normalisation in any spelling and place, on data whose mean may lie far above its spread."""
    choose = chooser(seed)
    m = Model(seed, dtype := choose([np.float32, np.float16]))
    half = dtype == np.float16
    spread = 10 ** m.rng.uniform(*((-2, 1) if half else (-3, 3)), 4)
    mean = spread * 10 ** m.rng.uniform(-1, choose([1, 3]) if half else choose([2, 4, 6.5]), 4)
    spread, mean = spread.astype(dtype), mean.astype(dtype)
    y = m.input(64, 4)
    m.feeds[y] = m.feeds[y] * spread + mean
    if behind_layer := choose([False, False, True]):
        y = m.op("MatMul", y, np.eye(4, dtype=dtype))
    ones, zeros, turn = np.ones(4, dtype), np.zeros(4, dtype), lambda x: m.op("Transpose", x)
    y = choose(
        [
            lambda: m.op("Div", m.op("Sub", y, mean), spread),
            lambda: m.op("Mul", m.op("Add", -mean, y), 1 / spread),
            lambda: m.op("Mul", m.op("Div", m.op("Sub", mean, y), spread), m.positive(4)),
            lambda: turn(m.op("Div", turn(m.op("Sub", y, mean)), spread[:, None])),
            lambda: m.op("BatchNormalization", y, ones, zeros, mean, spread**2, epsilon=0.0),
            lambda: m.op("BatchNormalization", m.op("Sub", y, mean), ones, zeros, zeros, spread**2, epsilon=0.0),
            lambda: m.bn(m.op("Div", m.op("Sub", y, mean), spread), 4),
        ]
    )()
    if choose([True, True, False]):
        y = m.op("MatMul", y, m.random(4, 4) * dtype(choose([1, 0.01])))
    model = m.proto(y)
    stepper = fv.Stepper(fv.load(model), kinds=choose([None, ["backward", "forward", "merge", "scale"]]))
    (actual,), (expected,) = run_ort(stepper.finish().to_onnx(), m.feeds), run_ort(model, m.feeds)
    error = np.linalg.norm(actual.astype(float) - expected) / np.linalg.norm(expected.astype(float))
    # At the limit, two fifths of the digits are lost; behind a layer, up to three bits more.
    assert error < np.finfo(dtype).eps ** 0.6 * (4 if behind_layer else 2)
    return stepper


@pytest.mark.parametrize("check", [check_stale, check_quantised, check_offset])
def test_folds_stay_right_where_some_must_be_refused(check):
    steppers = [check(seed) for seed in range(200)]
    assert sum(any(step.affine for step in stepper.steps) for stepper in steppers) > 40
    assert sum(bool(stepper.refusals) for stepper in steppers) > 40
