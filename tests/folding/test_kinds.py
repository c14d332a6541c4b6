from pathlib import Path

import numpy as np
from msgspec.structs import replace

import foldviz as fv
from foldviz.folding import KINDS, rules, stepper
from foldviz.folding.step_draft import StepDraft
from foldviz.folding.steps import Blocked


def test_each_file_in_rules_is_a_listed_kind():
    files = {path.stem for path in Path(rules.__file__).parent.glob("[!_]*.py")}
    assert files == {name.replace("-", "_") for name in KINDS}


def test_a_rule_may_start_anywhere_add_nodes_and_refuse(monkeypatch):
    def rule(editor, node):
        if not node.is_op("Tanh") or editor.producers[node.inputs[0]].is_op("Identity"):
            return None
        if node.outputs[0] in editor.exposed:
            raise Blocked("graph-output", node, "It is the last.")
        draft = StepDraft(editor, (node,))
        draft.prepend(node, "Identity")
        return draft.step(kind)

    kind = replace(KINDS["copy"], name="grow", starts_at=lambda _, node: node.is_op("Tanh"), rule=rule)
    monkeypatch.setitem(KINDS, "grow", kind)
    monkeypatch.setattr(stepper, "EXACT_KINDS", ("grow",))
    net = fv.examples.toy(["maxpool", "tanh", "tanh"])
    grown = fv.Stepper(net, "grow")
    assert [node.op for node in grown.finish().nodes] == ["MaxPool", "Identity", "Tanh", "Tanh"]
    assert [refusal.reason for refusal in grown.refusals] == ["It is the last."]
    np.testing.assert_array_equal(grown.network.run()["tanh2"], net.run()["tanh2"])
