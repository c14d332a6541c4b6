"""A real Jupyter server and a real Chromium, for tests, screenshots and benchmarks.

with jupyter(tmp_path) as lab:
    notebook = lab.open("import foldviz as fv", "ex = fv.explore(fv.examples.tiny()); ex")
    notebook.page.get_by_text("Fold all").click()
    assert notebook.evaluate("ex.stepper.position") > 0
"""

import ast
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from urllib.parse import quote

import nbformat
import pytest

PATIENCE = 120  # seconds
LAPTOP = {"width": 1366, "height": 768}
THEMES = {"light": "JupyterLab Light", "dark": "JupyterLab Dark"}
_NOTEBOOK = "window.jupyterapp?.shell.currentWidget"
_EVALUATE = f"""async ([code, expression]) => {{
    const request = {{code, silent: true, user_expressions: expression ? {{value: expression}} : {{}}}};
    return (await {_NOTEBOOK}.sessionContext.session.kernel.requestExecute(request).done).content;
}}"""


def unavailable(reason):
    """Skip on a user's machine, and fail in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        names = ("chromium", "chromium-browser", "google-chrome", playwright.chromium.executable_path)
        program = next(filter(None, map(shutil.which, names)), None)
        if program is None:
            unavailable("Chromium is not installed")
        browser = playwright.chromium.launch(executable_path=program)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def jupyter(folder, app="lab"):
    """Serve `folder` with JupyterLab, or with Notebook 7 (`app="notebook"`), away from the user's own settings."""
    with chromium() as browser, tempfile.TemporaryDirectory() as temporary:
        home = Path(temporary)
        places = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
        environment = os.environ | {name: str(home / name) for name in places}
        environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), environment["PATH"]])
        command = [
            *(sys.executable, "-m", {"lab": "jupyterlab", "notebook": "notebook"}[app]),
            *("--no-browser", "--ip=127.0.0.1", "--port=0", "--allow-root", f"--ServerApp.root_dir={folder}"),
            "--LabApp.expose_app_in_browser=True",
            "--JupyterNotebookApp.expose_app_in_browser=True",
            "--LabApp.extension_manager=readonly",
            "--LabApp.news_url=None",
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        ]
        with (home / "log").open("w") as log:
            server = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        try:
            yield Lab(browser, Path(folder), home, app, _server_info(server, home))
        finally:
            server.terminate()
            server.wait(PATIENCE)


def _server_info(server, home):
    deadline = time.monotonic() + PATIENCE
    while server.poll() is None and time.monotonic() < deadline:
        if "is running at" in (home / "log").read_text():
            with suppress(StopIteration, ValueError):  # the file is still being written
                return json.loads(next(home.glob("JUPYTER_RUNTIME_DIR/jpserver-*.json")).read_text())
        time.sleep(0.1)
    raise RuntimeError(f"Jupyter did not start:\n{(home / 'log').read_text()}")


class Lab:
    def __init__(self, browser, folder, home, app, info):
        self.browser, self.folder, self.home, self.app, self.info = browser, folder, home, app, info
        self._numbers = count(1)

    def open(self, *cells, name=None, theme="light", size=LAPTOP, scale=1, run=True):
        """Open a new notebook of these code cells, or with no cells the file `name`, and run it."""
        number = next(self._numbers)
        name = name or f"notebook{number}.ipynb"
        if cells:
            kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
            cells = [nbformat.v4.new_code_cell(cell) for cell in cells]
            nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), self.folder / name)
        self._set("apputils-extension/themes", theme=THEMES[theme])
        self._set("apputils-extension/notification", fetchNews="false")
        self._set("notebook-extension/tracker", windowingMode="none")
        page = self.browser.new_page(viewport=size, device_scale_factor=scale)
        page.set_default_timeout(PATIENCE * 1000)
        notebook = Notebook(page, self.folder / name)
        route = f"lab/workspaces/w{number}/tree" if self.app == "lab" else "notebooks"
        page.goto(f"{self.info['url']}{route}/{quote(name)}?token={self.info['token']}")
        page.wait_for_function(f"{_NOTEBOOK}?.sessionContext?.session?.kernel?.status === 'idle'")
        if run:
            notebook.run_all()
        return notebook

    def _set(self, plugin, **settings):
        path = self.home / f"JUPYTER_CONFIG_DIR/lab/user-settings/@jupyterlab/{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))


class Notebook:
    """`page` is Playwright's, and `errors` holds the JavaScript errors that nothing caught."""

    def __init__(self, page, path):
        self.page, self.path, self.errors = page, path, []
        page.on("pageerror", lambda error: self.errors.append(str(error)))

    def command(self, name, **arguments):
        """Execute one of JupyterLab's commands, and wait for it."""
        script = "async ([name, args]) => { await window.jupyterapp.commands.execute(name, args); }"
        self.page.evaluate(script, [name, arguments])

    def run_all(self):
        self.command("notebook:run-all-cells")
        self.execute("pass")
        failures = self.page.locator(".jp-OutputArea-output .ansi-red-fg").locator("..").all_inner_texts()
        assert not failures, failures[0]

    def execute(self, code, expression=""):
        """Run code in the kernel, once it has dealt with every click so far."""
        reply = self.page.evaluate(_EVALUATE, [code, expression])
        outcome = reply.get("user_expressions", {}).get("value", reply)
        assert outcome["status"] == "ok", "\n".join(outcome.get("traceback", []))
        return outcome

    def evaluate(self, expression):
        """The value in the kernel of an expression that gives a Python literal."""
        return ast.literal_eval(ast.literal_eval(self.execute("", f"repr({expression})")["data"]["text/plain"]))

    def set_theme(self, theme):
        self.command("apputils:change-theme", theme=THEMES[theme])
        self.page.wait_for_selector(f"body[data-jp-theme-name='{THEMES[theme]}']", state="attached")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def save(self):
        self.command("docmanager:save")

    def close(self):
        self.page.evaluate(f"{_NOTEBOOK}.sessionContext.shutdown()")
        self.page.close()


def open_file(browser, path):
    """The page, and the lists that collect its requests and its console messages and errors."""
    page, requests, errors = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.goto(path.as_uri())
    return page, requests, errors
