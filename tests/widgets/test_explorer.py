"""The explorer, driven as the browser drives it, but without one."""

import gc
import random
import re
import subprocess
import sys
import threading
import weakref

import numpy as np
import onnx
import pytest

import foldviz as fv
from tests.networks import Model, conv_bn_relu, error_between, run_ort
from tests.widgets.clicks import Controls, click, html_of, second_reader, settle, text_of

IMAGES, LABELS = (array[:48] for array in fv.examples.samples())
HOSTILE = '<img src=x onerror="alert(1)">$\\frac$&'


def broken_tiny():
    net = fv.examples.tiny()
    model = fv.fold(fv.mistakes.plant(net, "mean-not-subtracted", "block2.a.conv")).to_onnx()
    for index, node in enumerate(model.graph.node):
        node.name = f"n{index}"
    return fv.compare(net, model, IMAGES, labels=LABELS)


def test_the_formula_has_the_selected_channels_numbers(explore):
    model = conv_bn_relu()[0]
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    gamma, _, _, variance = (weights[name] for name in model.graph.node[1].input[1:])
    explorer = explore(model)
    for channel in (1, 3):
        explorer.channel = channel
        assert f"= {gamma[channel] / np.sqrt(variance[channel] + 1e-5):.4g}" in text_of(explorer)
    explorer.channel = 99
    assert explorer.channel == 3


def test_steps_move_the_header_the_graph_and_the_selection(explore):
    explorer = explore(fv.examples.tiny())
    for _ in range(3):
        explorer.act("next")
    assert (explorer.layer, explorer.graph.selected) == ("block1.dw.conv",) * 2
    assert explorer.graph.network is explorer.network
    assert "BatchNorms 10 → 8" in text_of(explorer)
    assert re.search("the difference is rounding.*random inputs", text_of(explorer))
    explorer.act("fold_all")
    assert explorer.network.batchnorms == 0
    explorer.act("undo")
    assert explorer.position == 3
    explorer.act("back")
    assert explorer.position == 2
    explorer.position = 0
    assert explorer.network is explorer.original


def test_every_tab_shows_and_draws_only_its_own_plots(explore):
    explorer = explore(fv.examples.tiny(), IMAGES, LABELS)
    explorer.act("fold_all")
    counts = {}
    for tab in explorer.tabs:
        explorer.tab = tab
        assert "on 48 samples" in text_of(explorer)
        counts[explorer.tab] = len(explorer._pictures)
    assert counts == {"Step": 1, "Weights": 4, "Activations": 3, "Layers": 2, "int8": 3, "Findings": 1} | dict.fromkeys(
        ("Channels", "What if", "Save"), 0
    )


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("layer", "cnv1", "Did you mean 'conv1'"),
        ("tab", "x", "no tab"),
        ("position", 9, "no step 9"),
        ("channel", -1, "from 0"),
    ],
)
def test_a_wrong_selection_from_python_is_an_error(explore, small, name, value, message):
    explorer = explore(small)
    before = getattr(explorer, name)
    with pytest.raises(fv.FoldvizError, match=message):
        setattr(explorer, name, value)
    assert getattr(explorer, name) == before


def test_a_refusal_gives_its_reason_and_the_ways_round(explore):
    explorer = explore(second_reader())
    assert "Cos 'cos1' also reads" in text_of(explorer)
    click(explorer, "Fold a copy")
    assert explorer.network.batchnorms == 0
    assert "No fault found" in text_of(explorer)
    explorer.act("undo")
    click(explorer, "Make a Scale")
    shift, scale, _ = explorer.stepper.taken[0].channel_scale
    assert f"{shift[2]:.6g} {scale[2]:.6g} 1" in text_of(explorer)


def test_saving_never_overwrites_unasked(explore, tmp_path):
    model, feeds = conv_bn_relu()
    explorer, path = explore(model), tmp_path / "out.onnx"
    path.write_text("mine")
    explorer.act("fold_all")
    explorer.act("save", what="network", path="out.onnx")
    assert "out.onnx exists already" in text_of(explorer)
    assert path.read_text() == "mine"
    click(explorer, "Overwrite")
    assert f"Saved {path}" in text_of(explorer)
    assert [node.op_type for node in onnx.load(path).graph.node] == ["Conv", "Relu"]
    assert error_between(run_ort(path, feeds), run_ort(model, feeds)) < 1e-6
    explorer.act("save", what="network", path="nowhere/out.onnx")
    assert "does not exist" in text_of(explorer)


def test_a_pair_of_files_is_saved_in_its_own_format(explore, tmp_path):
    explorer = explore(*fv.examples.files("darknet"), tab="Save")
    explorer.act("fold_all")
    assert ".folded.cfg" in html_of(explorer)
    (tmp_path / "out.weights").write_text("mine")
    explorer.act("save", what="network", path="out.cfg")
    click(explorer, "Overwrite")
    settle(explorer)
    assert fv.load("out.cfg").batchnorms == explorer.network.batchnorms < explorer.original.batchnorms
    click(explorer, "Fold for ONNX")
    settle(explorer)
    assert explorer.stepper.target == "onnx"


def test_folding_for_onnx_lifts_a_formats_refusal(explore, tmp_path):
    (tmp_path / "net.cfg").write_text(
        "[net]\nwidth=4\nheight=4\nchannels=2\n"
        "[convolutional]\nbatch_normalize=1\nfilters=2\nsize=1\nactivation=linear\n"
        "[convolutional]\nbatch_normalize=1\nfilters=2\nsize=1\nactivation=linear\nshare_index=0\n"
    )
    explorer = explore("net.cfg")
    assert "borrows the weights" in text_of(explorer)
    click(explorer, "Fold for ONNX")
    settle(explorer)
    explorer.act("fold_all")
    assert explorer.network.batchnorms == 0


def test_the_script_the_report_and_the_latency(explore, tmp_path):
    onnx.save(conv_bn_relu()[0], "net.onnx")
    explorer = explore("net.onnx", tab="Save")
    explorer.act("fold_all")
    click(explorer, "Measure")
    assert "× as fast" in text_of(explorer)
    for what, name in {"script": "steps.py", "report": "report.html", "table": "layers.csv"}.items():
        explorer.act("save", what=what, path=name)
        assert f"Saved {tmp_path / name}" in text_of(explorer)
    exec((tmp_path / "steps.py").read_text(), scope := {})
    assert scope["folded"].to_onnx() == explorer.network.to_onnx()


def test_a_what_if_is_marked_needs_a_choice_to_save_and_is_cleared(explore, small, tmp_path):
    explorer = explore(small, tab="What if")
    explorer.act("fold_all")
    click(explorer, "Forget the running mean")
    assert re.search("INEXACT.*Not the same", text_of(explorer))
    explorer.tab = "Findings"
    assert "mean-not-subtracted" in text_of(explorer)
    explorer.act("save", what="network", path="wrong.onnx")
    assert "inexact on purpose" in text_of(explorer)
    assert not (tmp_path / "wrong.onnx").exists()
    click(explorer, "Save it anyway")
    settle(explorer)
    assert (tmp_path / "wrong.onnx").exists()
    explorer.act("undo")
    assert "INEXACT" not in text_of(explorer)
    assert "No fault found" in text_of(explorer)


def test_a_definition_steps_and_says_why_it_has_no_drift(explore, tmp_path):
    (tmp_path / "alone.cfg").write_bytes(fv.examples.files("darknet")[0].read_bytes())
    explorer = explore("alone.cfg")
    explorer.act("next")
    assert explorer.network.batchnorms == explorer.original.batchnorms - 1
    for tab in explorer.tabs:
        explorer.tab = tab
        assert "No drift to show: alone.cfg has no weights" in text_of(explorer)


def test_inputs_that_do_not_fit_leave_the_steps_and_the_weights(explore, small):
    explorer = explore(small, np.zeros((1, 6, 6, 3)), tab="Weights")
    explorer.act("next")
    assert "channels-last" in text_of(explorer)
    assert len(explorer._pictures) == 4


@pytest.mark.parametrize(
    ("op", "reason"),
    [("Log", "Cannot tell.*Pass real inputs"), ("RandomNormalLike", "No drift to show.*draws random numbers")],
)
def test_a_network_that_cannot_be_compared_raises_no_false_alarm(explore, op, reason):
    m = Model()
    explorer = explore(m.proto(m.bn(m.conv(m.op(op, m.input(1, 3, 5, 5)), 3, 4), 4)))
    explorer.act("next")
    assert re.search(reason, text_of(explorer))


def test_an_iterator_serves_every_step(explore, small):
    explorer = explore(small, (np.full((1, 3, 6, 6), value) for value in range(90)))
    explorer.act("next")
    assert "on 4 samples" in text_of(explorer)
    click(explorer, "Use all the samples")
    explorer.act("next")
    assert "on 90 samples" in text_of(explorer)


def test_a_bad_file_shows_and_another_can_be_opened(explore, tmp_path):
    (tmp_path / "empty.onnx").touch()
    explorer = explore("empty.onnx")
    assert re.search("empty.onnx: .*empty", text_of(explorer))
    explorer.act("open", path=str(fv.examples.files()[0]))
    assert "BatchNorms 10" in text_of(explorer)
    assert "empty.onnx" not in text_of(explorer)


def test_long_work_shows_progress_and_can_be_stopped(explore, small):
    reached, go_on = threading.Event(), threading.Event()

    class Slow:
        def __iter__(self):
            for index in range(120):
                if index == 100:
                    reached.set()
                    go_on.wait(60)
                yield np.ones((1, 3, 6, 6))

    explorer = explore(small, Slow())
    explorer.act("next")
    explorer.act("use_all")
    assert reached.wait(60)
    explorer.channel = 1
    assert "<progress" in explorer._status
    explorer.act("stop")
    assert "You stopped" in explorer._status  # although the work is still stuck in the data
    go_on.set()
    click(explorer, "Measure again")
    assert "on 120 samples" in text_of(explorer)


@pytest.mark.parametrize(("meanwhile", "position", "words"), [("stop", 0, "was stopped"), ("next", 1, "moved on")])
def test_a_slow_what_if_leaves_the_explorer_usable(explore, small, monkeypatch, meanwhile, position, words):
    reached, go_on, what_if = threading.Event(), threading.Event(), fv.mistakes.what_if

    def slowly(*arguments):
        reached.set()
        go_on.wait(60)
        what_if(*arguments)

    monkeypatch.setattr(fv.mistakes, "what_if", slowly)
    explorer = explore(small)
    explorer.act("what_if", cause="weights-float16", layer=None)
    assert reached.wait(60)
    assert "Making the mistake" in explorer._status
    explorer.act(meanwhile)
    go_on.set()
    assert words in text_of(explorer)
    assert (explorer.position, explorer.network.inexact) == (position, ())


def test_clicks_that_wait_behind_an_open_do_not_mix_the_networks_up(explore, small):
    explorer, go_on = explore(small), threading.Event()
    explorer.tasks.run("Waiting", lambda: go_on.wait(60) and None)
    explorer.act("open", path=str(fv.examples.files("darknet")[0]))
    explorer.act("target", target="onnx")
    explorer.act("what_if", cause="weights-float16", layer=None)
    go_on.set()
    assert "was not made" in text_of(explorer)
    assert (explorer.original.name, explorer.stepper.target, explorer.position) == ("tiny.cfg", None, 0)


def test_a_stopped_open_leaves_the_network_and_the_explorer_working(explore, small):
    explorer, started, go_on = explore(small), threading.Event(), threading.Event()

    def open_slowly():
        started.set()
        go_on.wait(60)
        explorer.load(fv.examples.tiny())

    explorer.tasks.run("Opening", open_slowly)
    assert started.wait(60)
    explorer.act("stop")
    explorer.stepper.apply("bn1", kind="scale")
    go_on.set()
    assert "Opening was stopped" in text_of(explorer)
    assert (explorer.original.batchnorms, explorer.position) == (1, 1)


def test_a_comparison_opens_on_its_finding_with_linked_graphs(explore):
    result = broken_tiny()
    explorer = explore(result, classes=fv.examples.CLASSES)
    assert "mean-not-subtracted" in text_of(explorer)
    assert (explorer.layer, explorer.channel) == ("block2.a.conv", result.findings[0].channels[0])
    assert explorer.converted_graph.selected == result.layer("block2.a.conv").converted_name
    explorer.converted_graph.selected = result.layer("final.conv").converted_name
    assert explorer.graph.selected == explorer.layer == "final.conv"

    flip = result.accuracy.flipped[1]
    name, arguments, text = [each for each in Controls(html_of(explorer)).found if each[0] == "sample"][1]
    assert fv.examples.CLASSES[flip.converted] in text
    explorer.act(name, **arguments)
    assert f"sample {flip.index} alone" in text_of(explorer)
    explorer.tab = "Save"
    assert "Save the repair" in text_of(explorer)
    explorer.act("save", what="repaired", path="repaired.onnx")
    settle(explorer)
    feeds = {"image": IMAGES}
    assert error_between(run_ort("repaired.onnx", feeds), run_ort(result.original.to_onnx(), feeds)) < 1e-5


def test_recorded_activations_have_one_graph(explore, small):
    feeds = conv_bn_relu()[1]
    np.savez("device.npz", **small.run(feeds, outputs=["bn1_out", "relu1_out"]))
    explorer = explore(fv.compare(small, "device.npz", feeds))
    assert explorer.converted_graph is None
    for tab in explorer.tabs:
        explorer.tab = tab
        assert "No fault found" in text_of(explorer)


def test_names_stay_text(explore):
    model = conv_bn_relu()[0]
    for index, node in enumerate(model.graph.node):
        node.name = f"{HOSTILE}{index}"
    model.graph.name = HOSTILE
    explorer = explore(model)
    explorer.act("fold_all")
    explorer.act("what_if", cause="bn-dropped", layer=f"{HOSTILE}0")
    for tab in explorer.tabs:
        explorer.tab = tab
        assert HOSTILE in text_of(explorer)
        assert not any("onerror" in attributes for _, attributes in Controls(html_of(explorer)).tags)


def test_fast_clicks_on_two_explorers_end_consistent(explore):
    net, generator = fv.examples.tiny(), random.Random(0)
    explorers, positions = [explore(net), explore(net, tab="Activations")], [0, 0]
    steps = len(explorers[0].stepper.steps)
    for _ in range(80):
        which, move = generator.randrange(2), generator.choice([1, 1, -1])
        explorers[which].act("next" if move > 0 else "back")
        positions[which] = min(max(positions[which] + move, 0), steps)
    for explorer, position in zip(explorers, positions, strict=True):
        assert "No fault found" in text_of(explorer)
        assert explorer._frame["position"] == explorer.stepper.position == position
        assert explorer.comparison.converted is explorer.network is explorer.graph.network


def test_closing_lets_go_of_the_network():
    net = fv.load(conv_bn_relu()[0])
    explorer, alive = fv.explore(net, tab="Activations"), weakref.ref(net)
    explorer.act("fold_all")
    settle(explorer)
    explorer.close()
    del net
    gc.collect()
    assert alive() is None


def test_the_graph_does_not_wait_for_matplotlib():
    code = "import sys, foldviz as fv; fv.explore(fv.examples.tiny()); sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_mistyped_weights_are_an_error_and_no_others_are_taken(explore):
    definition, weights = fv.examples.files("caffe")
    with pytest.raises(fv.FoldvizError, match=r"tinny\.caffemodel: there is no such file"):
        explore(definition, weights.with_stem("tinny"))
