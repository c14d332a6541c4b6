import gc
import sys

import pytest

import foldviz as fv
from foldviz import progress
from tests.networks import conv_bn_relu


@pytest.fixture
def terminal(monkeypatch, capsys):
    def written():
        return capsys.readouterr().err

    def watch(patience):
        monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
        monkeypatch.setattr(progress, "BAR_DELAY", patience)
        return written

    return watch


def test_quick_work_shows_nothing(terminal):
    written = terminal(patience=60)
    assert list(progress.track("abc", "Counting", 3)) == ["a", "b", "c"]
    assert written() == ""


def test_a_part_that_starts_late_in_long_work_shows_at_once(terminal, monkeypatch):
    written, now = terminal(patience=1), [0]
    monkeypatch.setattr(progress, "monotonic", lambda: now[0])
    with progress.one_bar():
        list(progress.track("abc", "Early", 3))
        now[0] = 2
        list(progress.track("abc", "Late", 3))
        progress.checkpoint("Last")
    text = written()
    assert ("Early" in text, "Late" in text, "Last" in text) == (False, True, True)


@pytest.mark.parametrize("enabled", [True, False])
def test_an_interrupt_leaves_the_collector_and_the_stepper_as_they_were(enabled):
    def interrupt(label, done, total):
        if done:
            raise KeyboardInterrupt

    stepper, token = fv.Stepper(fv.load(conv_bn_relu()[0])), progress.watcher.set(interrupt)
    (gc.enable if enabled else gc.disable)()
    try:
        with pytest.raises(KeyboardInterrupt):
            stepper.finish()
        assert gc.isenabled() == enabled
    finally:
        gc.enable()
        progress.watcher.reset(token)
    assert stepper.finish().batchnorms == 0
