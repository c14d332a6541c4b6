"""The manual's samples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

import foldviz as fv
from foldviz.cli.arguments import COMMANDS, parse

ROOT = Path(__file__).parent.parent
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
}
SAMPLES = {page: re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE) for page, text in PAGES.items()}


@pytest.mark.parametrize("page", sorted(page for page, samples in SAMPLES.items() if samples))
def test_samples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for sample in SAMPLES[page]:
        exec(compile(sample, page, "exec"), namespace)


def test_links_lead_somewhere():
    links = [(page, link) for page, text in PAGES.items() for link in re.findall(r"\]\((?!http)([^)#]+)", text)]
    assert links
    assert [(page, link) for page, link in links if not (ROOT / page).parent.joinpath(link).exists()] == []


def test_the_api_page_lists_every_public_name():
    names = [f"fv.{name}" for name in fv.__all__] + [f"`{name}`" for name in fv.examples.__all__ + fv.mistakes.__all__]
    assert [name for name in names if name not in PAGES["docs/api.md"]] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_the_api_page_lists_every_option(command, capsys):
    with pytest.raises(SystemExit):
        parse([command, "--help"])
    options = re.findall(r"^  (--?[a-z][a-z-]*)", capsys.readouterr().out, re.MULTILINE)
    assert len(options) > 2
    assert set(options) - {"-h"} <= set(re.findall(r"--?[a-z][a-z-]*", PAGES["docs/api.md"]))


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^python -m pip .*pytest$", PAGES["README.md"], re.MULTILINE)
    assert command in (ROOT / ".ci" / "run").read_text()
