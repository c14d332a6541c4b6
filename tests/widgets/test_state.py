"""The explorer's state and actions, with no widget."""

import random

import pytest

import foldviz as fv
from foldviz.widgets.actions import perform
from foldviz.widgets.frame import caption
from foldviz.widgets.panels import PANELS
from foldviz.widgets.state import COMPARISON_TABS, FOLDING_TABS, ExplorerState


@pytest.fixture
def state():
    state = ExplorerState()
    state.load(fv.examples.tiny())
    yield state
    state.close()


def test_seeded_actions_keep_the_position_and_the_caption_true(state):
    generator, last, position = random.Random(0), len(state.stepper.steps), 0
    for _ in range(60):
        moves = {"next": min(position + 1, last), "back": max(position - 1, 0), "restart": 0, "fold_all": last}
        name = generator.choice(list(moves))
        perform(state, name)
        position = moves[name]
        assert (state.position, state.stepper.position, state.notice) == (position, position, None)
        assert f"after step {position} of {last}" in caption(state)


def test_a_failed_action_leaves_a_notice_until_the_next(state):
    perform(state, "select", layer="stem.cnv")
    assert "Did you mean 'stem.conv'" in state.notice.text
    perform(state, "dismiss")
    assert state.notice is None


def test_each_tab_has_a_panel():
    assert {*FOLDING_TABS, *COMPARISON_TABS} == set(PANELS)
