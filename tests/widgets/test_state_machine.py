"""Seeded clicks on whatever the explorer shows or once showed, some of them twice, against a model of its history."""

import random
import re
from collections import Counter
from html import escape

import numpy as np
import pytest

import foldviz as fv
from tests.networks import error_between, run_ort
from tests.widgets.clicks import Controls, darknet_with_refusals, settle

TOY = ["conv 4", "bn", "scale", "relu", "bn", "scale", "conv 4", "bn", "relu", "add conv2", "conv 4 1x1", "bn", "relu"]
RELATIVE = {"next", "back", "undo", "next_blocked"}  # a second click on these is meant to go further
MOVING = {"next", "back", "undo", "restart", "fold_all", "goto", "take", "what_if", "clear", "target", "confirm"}
TABS = ("Step", "Step", "Step", "What if", "What if", "Save", "Weights")


def line_of(explorer):
    return explorer.stepper.target, tuple(explorer.stepper.taken)


def controls(explorer):
    """What can be clicked now. Forms need typing, and latency takes long."""
    html = "".join(explorer._frame[part] for part in ("head", "notice", "panel"))
    shown = [(name, arguments) for name, arguments, _ in Controls(html).found if name not in ("save", "option")]
    tags = [step for step in explorer.graph._picture.patterns.values() if step.status == "foldable"]
    return shown + [("take", {"layer": step.subject[0].name, "kind": step.kind}) for step in tags]


def choose(generator, explorer, seen):
    """The name is chosen first, so that a long menu does not crowd out a single button."""
    toolbar = [(name, {}) for name in ("next", "back", "undo", "undo", "restart", "fold_all")]
    toolbar.append(("goto", {"position": generator.randrange(len(explorer.stepper.steps) + 2)}))
    place = {"tab": generator.choice(TABS), "layer": generator.choice(list(explorer.original.by_label))}
    (group,) = generator.choices([toolbar, [("select", place)], controls(explorer), seen], [3, 3, 5, 2])
    name = (
        generator.choice(group or toolbar)[0]
        if group is toolbar or not group
        else generator.choice(sorted(dict(group)))
    )
    return generator.choice([each for each in group or toolbar if each[0] == name])


def act(explorer, name, arguments):
    explorer.act(name, **arguments)
    while explorer.tasks.wait() | explorer.drift.matches.wait():
        pass
    assert "failed inside foldviz" not in f"{explorer.notice}{explorer._status}{explorer._frame['panel']}"


def check_effect(explorer, name, arguments, before):
    """What the click did to the steps, which were `before`."""
    old, new = ([step.title for step in steps] for steps in (before[1], explorer.stepper.taken))
    if name not in MOVING:
        assert line_of(explorer) == before
    elif name == "take" and new != old:
        *needed, last = explorer.stepper.taken[len(old) :]
        assert new[: len(old)] == old
        assert (last.subject[0].name, last.kind) == (arguments["layer"], arguments["kind"])
        assert all(
            any(step.touched & later.touched for later in (*needed, last) if later is not step) for step in needed
        )
    elif name == "target":
        assert new == old
    elif name == "clear" and not explorer.notice:
        assert new == [step.title for step in before[1] if step.exact]
    elif name in ("back", "restart", "goto"):
        assert all(step.kind in explorer.stepper.kinds for step in explorer.stepper.pending)


def check_one_state(explorer):
    with explorer.changing():
        stepper, network, frame, snapshot = explorer.stepper, explorer.network, explorer._frame, explorer.snapshot()
        assert (frame["position"], explorer.position, frame["steps"]) == (stepper.position,) * 2 + (len(stepper.steps),)
        head = [int(number.replace(",", "")) for number in re.findall(r"<b>([\d,]+)</b>", frame["head"])]
        assert head == [
            network.batchnorms,
            len(network.nodes),
            stepper.original.parameters - stepper.savings.parameters,
        ]
        assert (
            ("INEXACT" in frame["head"]) == ("INEXACT" in snapshot.caption) == any(not s.exact for s in stepper.taken)
        )

        assert explorer.graph.network is network
        assert explorer.graph.selected == frame["layer"] == explorer.layer
        drawn = explorer.graph._picture.patterns.values()
        assert set(map(repr, drawn)) <= set(map(repr, (*stepper.pending, *stepper.refusals_now)))

        assert f"after step {stepper.position} of {len(stepper.steps)}" in snapshot.caption
        assert f"{len(network.nodes)} nodes · {network.batchnorms} BatchNorm" in snapshot.svgs["The graph"]
        if done := re.search(r"done: step (\d+)</span>([^<]*)", frame["panel"]):
            assert done[2] == escape(stepper.taken[int(done[1]) - 1].title)
        if preview := re.search(r">preview</span>([^<]*)", frame["panel"]):
            assert preview[1] in [escape(step.title) for step in stepper.pending]


def check_values(explorer):
    """The verdict is about the network on screen, which is what the steps give from scratch."""
    settle(explorer)
    original, network = explorer.original, explorer.network
    assert explorer.comparison.converted is network
    if explorer._pictures:
        assert explorer.snapshot().plots == {title: picture["url"] for title, picture in explorer._pictures.items()}
    if not network.inexact:
        (port,) = original.inputs
        feeds = {port.name: np.random.default_rng(0).normal(size=(1, *port.shape[1:])).astype(np.float32)}
        assert error_between(run_ort(network.to_onnx(), feeds), run_ort(original.to_onnx(), feeds)) < 1e-5
        again = fv.Stepper(original, target=explorer.stepper.target)
        for step in explorer.stepper.taken:
            again.apply(step.subject[0].name, step.kind)
        assert [node.op for node in again.network.nodes] == [node.op for node in network.nodes]


@pytest.mark.parametrize("seed", range(4))
def test_all_parts_show_one_state_and_undo_reverses_the_last_move(explore, tmp_path, seed):
    explorer = explore(darknet_with_refusals(tmp_path) if seed % 2 else fv.examples.toy(TOY, input=(1, 3, 6, 6)))
    generator, seen, past, moves = random.Random(seed), [], [], Counter()
    for _ in range(150):
        seen += controls(explorer)
        name, arguments = choose(generator, explorer, seen)
        before = line_of(explorer)
        act(explorer, name, arguments)
        after = line_of(explorer)
        if name == "undo":
            assert after == (past.pop() if past else before)
        elif after != before:
            past.append(before)
        moves[name] += after != before
        check_effect(explorer, name, arguments, before)
        if name not in RELATIVE and generator.random() < 0.5:
            act(explorer, name, arguments)
            assert line_of(explorer) == after
        assert explorer._frame["undoable"] == bool(past)
        check_one_state(explorer)
    check_values(explorer)
    assert {"take", "undo", "what_if", "back"} <= set(+moves)
