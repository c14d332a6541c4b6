import json
import re
from urllib.error import HTTPError

import pytest

import foldviz as fv
from foldviz.cli import lab as command
from foldviz.cli import main
from foldviz.cli.arguments import parse
from tests.cli.launch import fetch, lab, opened_notebook


def prepare(folder, *arguments):
    return command.prepare(parse(["lab", *map(str, arguments), "--dir", str(folder)]))


def test_lab_opens_the_model_behind_a_token_on_loopback(tmp_path):
    (model,) = fv.examples.tiny().save(tmp_path / "it's a модель #1.onnx")
    with lab(tmp_path, model.name) as server:
        assert server["hostname"] in ("localhost", "127.0.0.1")
        with pytest.raises(HTTPError, match="403"):
            fetch(server["url"] + "api/contents")
        name, notebook = opened_notebook(server)
    assert name == "it's a модель #1.ipynb"
    namespace = {}
    exec(notebook["cells"][1]["source"].partition("explorer =")[0], namespace)
    assert namespace["net"].batchnorms == 10


def page_config(server):
    with fetch(server["url"] + "lab", server["token"]) as response:
        return json.loads(re.search(r'id="jupyter-config-data"[^>]*>(.*?)</script>', response.read().decode(), re.S)[1])


def test_lab_fetches_no_news_updates_or_extensions(tmp_path):
    with lab(tmp_path) as server:
        config = page_config(server)
    assert (config["news"]["disabled"], config["extensionManager"]["name"]) == (True, "read-only")


def test_the_users_own_options_win(tmp_path, monkeypatch):
    from jupyterlab import NeverCheckForUpdate
    from jupyterlab.labapp import LabApp

    app = LabApp()
    monkeypatch.setattr(LabApp, "launch_instance", lambda options: app.parse_command_line(options))
    assert main(["lab", "--dir", str(tmp_path), "--LabApp.extension_manager=pypi"]) == 0
    assert (app.extension_manager, app.news_url, app.check_for_updates_class) == ("pypi", None, NeverCheckForUpdate)


def test_edited_notebooks_are_never_overwritten(tmp_path):
    models = [tmp_path / name / "model.onnx" for name in "ab"]
    for model in models:
        model.parent.mkdir()
        fv.examples.tiny().save(model)
    tour, own = prepare(tmp_path), prepare(tmp_path, models[0])
    assert "tour" in tour.name
    edited = {path: path.read_text("utf-8").replace("fv.explore", "fv.mine") for path in (tour, own)}
    for path, text in edited.items():
        path.write_text(text, "utf-8")
    assert (prepare(tmp_path), prepare(tmp_path, models[0])) == (tour, own)
    assert prepare(tmp_path, models[1]).name == "model-2.ipynb"
    assert {path: path.read_text("utf-8") for path in edited} == edited


def test_a_bad_model_stops_before_anything_is_written(tmp_path, capsys):
    assert main(["lab", str(tmp_path / "missing.onnx"), "--dir", str(tmp_path / "notebooks")]) == 2
    assert "no such file" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("model", [[], ["model.onnx"]])
def test_jupyterlabs_options_keep_their_values(model):
    options = ["--port", "8890", "--no-browser", "--ServerApp.base_url", "/x"]
    for words in ([*model, *options], [*options, *model], [*options[:3], *model, *options[3:]]):
        arguments = parse(["lab", *words])
        assert arguments.jupyter == ["--port=8890", "--no-browser", "--ServerApp.base_url=/x"]
        assert [str(path) for path in (arguments.model, arguments.weights) if path] == model


@pytest.mark.parametrize(("options", "inside"), [([], "."), ([], "data"), (["--dir", "course"], ".")])
def test_running_inside_its_own_folder_nests_no_other(tmp_path, monkeypatch, options, inside):
    monkeypatch.chdir(tmp_path)
    tour = command.prepare(parse(["lab", *options])).resolve()
    (tour.parent / inside).mkdir(exist_ok=True)
    monkeypatch.chdir(tour.parent / inside)
    assert command.prepare(parse(["lab"])).resolve() == tour
    assert list(tmp_path.rglob(tour.name)) == [tour]
