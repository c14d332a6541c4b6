"""Nothing is sent out. Where telemetry could be on, a stand-in takes ONNX Runtime's place."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

STAND_IN = """
import os
at_import, events = os.environ.get("ORT_DISABLE_TELEMETRY"), True
NodeArg = OrtValue = InferenceSession = object  # for annotations
def disable_telemetry_events():
    global events
    events = False
"""
WORKER = """
import multiprocessing, os
from concurrent.futures import ProcessPoolExecutor

if __name__ == "__main__":
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(os.getenv, "ORT_DISABLE_TELEMETRY").result() is None
        from foldviz.drift.measuring.streaming import Job
        pool.submit(id, Job).result()
        print(pool.submit(eval, "__import__('onnxruntime').at_import").result())
"""


def printed(script, folder, **variables):
    (folder / "onnxruntime.py").write_text(STAND_IN)
    (folder / "script.py").write_text(script)
    settings = ("ORT_", "HF_", "DISABLE_TELEMETRY", "DO_NOT_TRACK")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(settings)} | variables
    done = subprocess.run([sys.executable, folder / "script.py"], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize(
    ("imports", "variables", "expected"),
    [
        ("foldviz.runtime.sessions.session, onnxruntime", {}, "1 True"),
        ("onnxruntime, foldviz", {}, "None False"),
        ("foldviz.runtime.sessions.session, onnxruntime", {"ORT_DISABLE_TELEMETRY": "0"}, "0 True"),
        ("onnxruntime, foldviz", {"ORT_DISABLE_TELEMETRY": "0"}, "0 True"),
    ],
)
def test_onnxruntime_is_told_unless_the_user_has_chosen(tmp_path, imports, variables, expected):
    script = f"import {imports}; print(onnxruntime.at_import, onnxruntime.events)"
    assert printed(script, tmp_path, **variables) == expected


def test_a_worker_that_started_before_foldviz_was_imported_is_told_too(tmp_path):
    assert printed(WORKER, tmp_path) == "1"


def test_a_download_asks_for_the_weights_alone(tmp_path):
    requests = []

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers["User-Agent"]))
            self.send_error(404)

        do_HEAD = do_GET

    script = """
import contextlib, huggingface_hub.constants, foldviz as fv
with contextlib.suppress(fv.FoldvizError):
    fv.examples.resnet18()
"""
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        printed(script, tmp_path, HF_ENDPOINT=endpoint, HF_HOME=str(tmp_path), no_proxy="127.0.0.1")
        server.shutdown()
    assert {path for path, _ in requests} == {"/timm/resnet18.a1_in1k/resolve/main/model.safetensors"}
    assert not any("torch" in agent for _, agent in requests)
