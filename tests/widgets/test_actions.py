"""Each action means what was clicked, and each sentence belongs to the state on screen."""

import json
import re
from html import unescape
from threading import Event

import numpy as np
import onnx
import pytest

import foldviz as fv
from foldviz.cli import main
from foldviz.cli.arguments import parse
from foldviz.cli.lab import prepare
from tests.formats.darknet.nets import Net
from tests.networks import Model, conv_bn_relu
from tests.widgets.clicks import Controls, click, darknet_with_refusals, html_of, second_reader, settle, text_of


def titles(explorer):
    explorer.tasks.wait()
    return [step.title for step in explorer.stepper.taken]


def test_a_click_that_arrives_twice_acts_once(explore):
    explorer = explore(fv.examples.tiny(), layer="block2.a.bn")
    name, arguments, _ = next(each for each in Controls(html_of(explorer)).found if each[0] == "take")
    for _ in range(2):
        explorer.act(name, **arguments)
    assert titles(explorer) == ["Fold BatchNorm 'block2.a.bn' into Conv 'block2.a.conv'"]
    for _ in range(2):
        explorer.act("what_if", cause="bn-applied-twice", layer="stem.bn")
    assert len(titles(explorer)) == 2


def test_undo_reverses_back_and_a_whole_drag(explore):
    explorer = explore(fv.examples.tiny())
    for name in ("fold_all", "back", "back"):
        explorer.act(name)
    for position in (15, 9, 4):
        explorer.act("goto", position=position, drag=0.5)
    positions = [explorer.act("undo") or explorer.position for _ in range(5)]
    assert positions == [16, 17, 18, 0, 0]


def test_clear_keeps_the_exact_steps(explore, small):
    explorer = explore(small, tab="What if")
    click(explorer, "Forget the running mean")
    settle(explorer)
    explorer.act("fold_all")
    wrong = titles(explorer)
    click(explorer, "Clear")
    assert titles(explorer) == wrong[1:] != []
    assert "No fault found" in text_of(explorer)
    explorer.act("undo")
    assert titles(explorer) == wrong


def test_another_format_keeps_the_steps_or_asks(explore, tmp_path):
    explorer = explore(darknet_with_refusals(tmp_path), tab="Save")
    explorer.act("fold_all")
    own = titles(explorer)
    click(explorer, "Fold for ONNX instead")
    assert (titles(explorer), explorer.stepper.target, explorer.tab) == (own, "onnx", "Save")
    explorer.act("fold_all")
    more = titles(explorer)
    click(explorer, "Fold for Darknet instead")
    assert re.search("1 step cannot be kept: Fold batchnorm 'layer0'", text_of(explorer))
    assert (titles(explorer), explorer.stepper.target) == (more, "onnx")
    click(explorer, "Go on without")
    assert (titles(explorer), explorer.stepper.target) == (own, None)
    explorer.act("undo")
    assert (titles(explorer), explorer.stepper.target) == (more, "onnx")


def test_the_slider_and_the_comma_take_back_an_opt_in_step(explore):
    explorer = explore(second_reader())
    comma = {"action": "move", "value": "back"}
    for go_back in (lambda: explorer.act("goto", position=0), lambda: explorer.graph._receive(None, comma, None)):
        click(explorer, "Fold a copy")
        go_back()
        assert (explorer._frame["position"], explorer._frame["steps"]) == (0, 0)
    assert "No exact fold" not in text_of(explorer)


def test_a_yes_answers_only_the_question_that_is_shown(explore, small, tmp_path):
    explorer, path = explore(small), tmp_path / "out.onnx"
    path.write_text("mine")
    explorer.act("what_if", cause="bn-dropped", layer="bn1")
    settle(explorer)
    explorer.act("save", what="network", path="out.onnx")
    first = explorer.notice.text
    for _ in range(2):
        explorer.act("confirm", question=first)
    second = explorer.notice.text
    assert second == "out.onnx exists already."
    explorer.act("dismiss")
    explorer.act("confirm", question=second)
    settle(explorer)
    assert path.read_text() == "mine"


def test_a_second_try_at_opening_keeps_what_was_asked_for(explore, tmp_path):
    definition, weights = fv.examples.files("darknet")
    fv.examples.tiny().save(tmp_path / "bystander.onnx")
    explorer = explore("typo.cfg", target="onnx", tab="Save", layer="layer2")
    assert "typo.cfg" in explorer.snapshot().caption
    explorer.act("open", path="  ")
    assert "Type the name" in text_of(explorer)
    (tmp_path / "alone.cfg").write_bytes(definition.read_bytes())
    explorer.act("open", path=' "alone.cfg" ', weights=str(weights))
    settle(explorer)
    assert (explorer.notice, explorer.stepper.target, explorer.tab, explorer.layer) == (None, "onnx", "Save", "layer2")
    assert explorer.original.source.paths[1] == weights


def test_a_repair_that_cannot_succeed_is_not_offered(explore):
    m = Model()
    net = fv.load(m.proto(m.bn(m.conv(m.input(1, 3, 5, 5), 3, 4), 4, variance=np.float32([1, -1, 1, 1]))))
    result = fv.compare(net, fv.mistakes.plant(net, "bn-dropped"), m.feeds)
    assert result.verdict.outcome == "different"
    explorer = explore(result, tab="Save")
    assert "cannot be repaired" in text_of(explorer)
    assert {"what": "repaired"} not in [arguments for _, arguments, _ in Controls(html_of(explorer)).found]


def test_an_export_says_where_it_ends(explore, tmp_path, capsys):
    net = Net()
    net.conv(filters=6, activation="linear")
    net.section("yolo", mask=0, anchors="1,1", classes=1, num=1)
    explorer = explore(*net.write(tmp_path), tab="Save")
    assert "ends ahead of yolo" in text_of(explorer)
    for name, says in {"out.cfg": False, "out.onnx": True}.items():
        explorer.act("save", what="network", path=name)
        settle(explorer)
        assert (explorer.notice.text.startswith("Saved"), "ends ahead" in explorer.notice.text) == (True, says)
    assert "ends ahead of yolo" in str(onnx.load("out.onnx").metadata_props)
    assert main(["fold", "net.cfg", "-o", "cli.onnx", "--no-check"]) == 0
    assert "ends ahead of yolo" in capsys.readouterr().out


def test_the_code_that_it_shows_runs_in_the_notebook_of_foldviz_lab(tmp_path):
    (model,) = fv.examples.toy(["relu", "bn", "scale"]).save(tmp_path / "model.onnx")
    notebook = json.loads(prepare(parse(["lab", str(model), "--dir", str(tmp_path)])).read_text("utf-8"))
    exec(notebook["cells"][1]["source"], scope := {})
    explorer = scope["explorer"]
    explorer.act("fold_all")
    click(explorer, "Make a Scale")
    for tab in ("Step", "Save"):
        explorer.tab = tab
        exec(unescape(re.search("<pre[^>]*>(.*?)</pre>", html_of(explorer), re.DOTALL)[1]), scope)
    np.testing.assert_array_equal(scope["shift"], explorer.stepper.taken[1].channel_scale.shift)
    assert scope["folded"].to_onnx() == explorer.network.to_onnx()
    explorer.close()


def test_a_refusal_says_which_step_it_waits_for(explore):
    explorer = explore(fv.examples.toy(["bn", "scale"]))
    click(explorer, "1 blocked")
    assert re.search("Once step 1 is taken:.*is an output of the graph", text_of(explorer))
    assert "Once step 1 is taken:" in explorer.graph.svg()
    explorer.act("next")
    click(explorer, "1 blocked")
    assert "is an output of the graph" in text_of(explorer)
    assert "Once step" not in text_of(explorer) + explorer.graph.svg()


def test_a_refusal_that_holds_already_waits_for_no_step():
    stepper = fv.Stepper(fv.examples.toy(["conv 4", "relu", "bn", "conv 4", "bn"]))
    assert [refusal.reason for refusal in stepper.refusals_now] == [stepper.refusals[0].reason]


def test_the_header_the_step_and_save_agree_about_parameters(explore):
    model = conv_bn_relu()[0]
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(5, np.int64), "num_batches_tracked"))
    explorer = explore(model)
    explorer.act("next")
    before, after = map(int, re.search(r"parameters (\d+) → (\d+)", text_of(explorer)).groups())
    saved = f"saves 1 node, {before - after} parameters"
    assert saved in text_of(explorer)
    explorer.act("what_if", cause="weights-int8-per-tensor", layer=None)
    explorer.tab = "Save"
    assert saved in text_of(explorer)
    assert "costs" not in text_of(explorer)


@pytest.mark.parametrize("cause", ["variance-without-sqrt", "bn-applied-twice", "mean-not-subtracted"])
def test_a_findings_evidence_has_the_error_that_the_graph_shows(cause):
    net = fv.examples.tiny()
    result = fv.compare(net, fv.fold(fv.mistakes.plant(net, cause, "block2.a.conv")), fv.examples.samples()[0][:4])
    assert f"own error falls from {result.layer('block2.a.conv').own_error:.1e}" in result.findings[0].evidence


def test_a_jump_in_a_large_graph_shows_a_bar_and_leaves_the_kernel_free(explore, monkeypatch):
    explorer, may_finish, answers = explore(fv.examples.tiny()), Event(), []
    finish = fv.Stepper.finish
    monkeypatch.setattr(fv.Stepper, "finish", lambda stepper: may_finish.wait(30) and finish(stepper))
    monkeypatch.setattr("foldviz.widgets.explorer.MANY_NODES", 0)
    monkeypatch.setattr(explorer, "send", lambda answer: answers.append((answer["sender"], explorer.position)))
    statuses = []
    explorer.observe(lambda change: statuses.append(change.new), "_status")
    explorer._receive(None, {"action": "fold_all", "arguments": {}, "sender": 7}, None)
    assert not answers
    may_finish.set()
    explorer.wait()
    assert answers == [(7, len(explorer.stepper.steps))]
    assert "Folding…" in statuses[0] and "<progress" in statuses[0] and "Folding…" not in explorer._status


def test_an_offered_step_states_its_savings_before_it_is_taken(small):
    stepper = fv.Stepper(small)
    (offer,) = (step for step in stepper.offers(small.nodes[1].name) if step.kind == "scale")
    assert offer.savings.activation_bytes < 0
    assert offer.savings == stepper.apply(small.nodes[1].name, "scale").savings
