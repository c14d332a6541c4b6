"""Start `foldviz lab` and ask the server what it opens. Run alone, this checks an installed wheel."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import ProxyHandler, Request, build_opener

PATIENCE = 120


def fetch(url, token=None):
    headers = {"Authorization": f"token {token}"} if token else {}
    return build_opener(ProxyHandler({})).open(Request(url, headers=headers), timeout=PATIENCE)


@contextmanager
def lab(folder, *arguments):
    """Yields the server's own description of itself."""
    homes = {f"JUPYTER_{name}_DIR": str(folder / name) for name in ("CONFIG", "DATA", "RUNTIME")}
    command = [sys.executable, "-m", "foldviz", "lab", *map(str, arguments), "--no-browser", "--port=0"]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=os.environ | homes, stdout=log, stderr=log)
    try:
        yield _wait(folder, process)
    finally:
        process.terminate()
        process.wait(PATIENCE)


def _wait(folder, process):
    deadline = time.monotonic() + PATIENCE
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(StopIteration, ValueError, OSError):
            server = json.loads(next(folder.glob("RUNTIME/jpserver-*.json")).read_text())
            fetch(server["url"] + "api/status", server["token"]).close()
            return server
        time.sleep(0.2)
    raise AssertionError((folder / "log").read_text())


def opened_notebook(server):
    with fetch(server["url"], server["token"]) as response:
        path = urlsplit(response.url).path.removeprefix("/lab/tree/")
    with fetch(f"{server['url']}api/contents/{path}", server["token"]) as response:
        return unquote(path), json.load(response)["content"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, lab(Path(scratch)) as server:
        name, notebook = opened_notebook(server)
        assert "tour" in name and notebook["cells"], name
