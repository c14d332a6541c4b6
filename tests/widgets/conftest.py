import pytest

import foldviz as fv
from tests.networks import conv_bn_relu


@pytest.fixture
def explore(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = []
    yield lambda *arguments, **options: made.append(fv.explore(*arguments, **options)) or made[-1]
    for explorer in made:
        explorer.close()


@pytest.fixture
def small():
    return fv.load(conv_bn_relu()[0])
