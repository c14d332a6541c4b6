"""Each notebook runs once, as it is handed out. Its exercises then run again in the same kernel, with answers in."""

import os
import re
from pathlib import Path

import huggingface_hub
import nbformat
import pytest
from nbclient import NotebookClient

import foldviz as fv
from tests.lessons.answers import ANSWERS, CLAIMS

FOLDER = Path(__file__).parent.parent / "notebooks"
NAMES = sorted(path.stem for path in FOLDER.glob("*.ipynb"))
DOWNLOADS = {"5-int8": "timm/mobilenetv2_100.ra_in1k"}


def read(name):
    return nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)


def exercises(notebook):
    return [cell for cell in notebook.cells if "exercise" in cell.metadata.get("tags", ())]


def feedback(cell):
    return cell.outputs[-1]["data"]["text/plain"]


@pytest.mark.parametrize("name", NAMES)
def test_notebook_runs_and_checks_answers(name, tmp_path):
    environment = os.environ | {"IPYTHONDIR": str(tmp_path / "ipython")}
    if name not in DOWNLOADS:
        environment |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    elif not os.environ.get("CI") and not huggingface_hub.try_to_load_from_cache(DOWNLOADS[name], "model.safetensors"):
        pytest.skip("MobileNetV2 is not downloaded; fv.examples.mobilenet_v2() fetches it")

    notebook = read(name)
    blanks = exercises(notebook)
    notebook.cells.append(nbformat.v4.new_code_cell("\n".join(f"assert {claim}" for claim in CLAIMS[name])))
    attempts = [
        (nbformat.v4.new_code_cell(blank.source.replace("...", answer)), expected)
        for blank, answers in zip(blanks, ANSWERS[name], strict=True)
        for answer, expected in answers.items()
    ]
    notebook.cells += [cell for cell, _ in attempts]
    (work := tmp_path / "work").mkdir()
    NotebookClient(notebook, timeout=600).execute(cwd=work, env=environment)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    assert [cell.source for cell in blanks if "Not answered yet" not in feedback(cell)] == []
    for cell, expected in attempts:
        assert feedback(cell).startswith("✓" if expected == "Right" else "✗"), cell.source
        assert expected in feedback(cell), cell.source
    assert list(work.iterdir()) == []


def test_the_int8_lesson_runs_without_its_download(monkeypatch, capsys):
    def offline():
        raise fv.FoldvizError("The weights could not be downloaded.")

    monkeypatch.setattr(fv.examples, "mobilenet_v2", offline)
    cells, namespace = [cell.source for cell in read("5-int8").cells if cell.cell_type == "code"], {}
    for source in cells[:4]:  # up to the first that uses the small network in any case
        exec(source, namespace)
    namespace["plt"].close("all")
    assert re.search("stands in.*folded, per channel +output error.*400 images", capsys.readouterr().out, re.DOTALL)


@pytest.mark.parametrize("name", NAMES)
def test_notebook_is_ready_to_hand_out(name):
    notebook = read(name)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    assert "widgets" not in notebook.metadata
    assert {cell.source.count("...") for cell in exercises(notebook)} == {1}
    assert all("Right" in answers.values() and set(answers.values()) != {"Right"} for answers in ANSWERS[name])
    assert ("downloads" in notebook.cells[0].source) == (name in DOWNLOADS)


def test_the_tour_comes_first_and_the_lessons_link_on():
    links = [re.findall(r"\]\(([^)]+)\.ipynb\)", "".join(cell.source for cell in read(name).cells)) for name in NAMES]
    assert "tour" in NAMES[0]
    assert links[0] == NAMES[1:]
    assert [own[-1] for own in links[1:-1]] == NAMES[2:]
    assert {link for own in links for link in own} <= set(NAMES)
