import onnx
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import foldviz as fv
from tests.folding.random_graphs import RandomGraph
from tests.networks import error_between, run_ort

TOLERANCE = 1e-4


def content(network):
    return network.to_onnx().SerializeToString()


def check_graph(choose, seed, size):
    graph = RandomGraph(choose, seed)
    for _ in range(size):
        graph.grow()
    model, feeds = graph.proto(), graph.m.feeds
    expected, net = run_ort(model, feeds), fv.load(model)

    def require_exact(network):
        exported = network.to_onnx()
        onnx.checker.check_model(exported, full_check=True)
        assert error_between(run_ort(exported, feeds), expected) < TOLERANCE

    folded = fv.fold(net)
    require_exact(folded)
    assert content(fv.fold(folded)) == content(folded)
    assert not fv.Stepper(folded).steps

    explained = {refusal.subject[0].name for refusal in fv.Stepper(net).refusals if refusal.reason}
    assert {node.name for node in folded.nodes if node.op == "BatchNormalization"} <= explained

    stepper, states = fv.Stepper(net), []
    while stepper.pending:
        opt_in = [step for node in stepper.network.nodes for step in stepper.offers(node.name) if step.exact]
        before = stepper.position, content(stepper.network)
        step = stepper.apply(choose(stepper.pending * 4 + opt_in))
        assert step.title in str(step.formula(0))
        states.append(before)
        require_exact(stepper.network)
    replay = {"net": net}
    exec(stepper.script(), replay)
    assert content(replay["folded"]) == content(stepper.network)
    for position, state in reversed(states):
        while stepper.position > position:
            stepper.undo()
        assert content(stepper.network) == state
    assert content(net) == content(fv.load(model))


@settings(max_examples=300, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.data(), st.integers(0, 999), st.integers(3, 12))
def test_random_graphs_fold_exactly_in_any_order_and_undo(data, seed, size):
    check_graph(lambda options: options[data.draw(st.integers(0, len(options) - 1))], seed, size)
