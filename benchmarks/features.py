"""The time of each other feature, through Python, the command line and the explorer.

Usage: python -m benchmarks.features MODEL
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import foldviz as fv
import foldviz.api.comparison
import foldviz.report
import foldviz.widgets


def measure(model, folder):
    times = {}

    def timed(name, work):
        start = time.perf_counter()
        result = work()
        times[name] = time.perf_counter() - start
        return result

    def command(*words):
        line = [sys.executable, "-m", "foldviz", *map(str, words)]
        timed(f"foldviz {words[0]}", lambda: subprocess.run(line, check=True, capture_output=True))

    def click(name, action, **arguments):
        """Until all that the explorer shows has been measured and drawn."""
        timed(f"explorer: {name}", lambda: (explorer.act(action, **arguments), explorer.wait()))
        assert "fx-bad" not in explorer._frame["notice"], explorer._frame["notice"]

    net = timed("load", lambda: fv.load(model))
    timed("patterns", lambda: repr(fv.patterns(net)))
    timed("SVG", lambda: net.draw().svg())
    suffix = {"caffe": "prototxt", "darknet": "cfg"}.get(net.source.format, "onnx")
    saved, *_ = timed("fold and save", lambda: fv.fold(net).save(folder / f"folded.{suffix}"))
    norms = [node.label for node in net.nodes if node.op == "BatchNormalization"]
    layers = norms or [node.label for node in net.nodes if node.op == "Conv"]
    mistake = {"cause": "mean-not-subtracted" if norms else "conv-bias-dropped", "layer": layers[len(layers) // 2]}
    faulty = fv.load(fv.fold(fv.mistakes.plant(net, **mistake)).to_onnx())
    result = timed("compare", lambda: fv.compare(net, faulty))
    timed("diagnose one fault", lambda: result.findings)
    timed("rank the channels", lambda: repr(result.channels))
    timed("report", lambda: result.save_html(folder / "report.html"))
    timed("page of steps", lambda: fv.Stepper(net).save_html(folder / "steps.html"))
    timed("equalize, without inputs", lambda: fv.equalize(net))
    command("show", model)
    command("fold", model, "-o", saved, "--force")
    command("compare", model, saved)
    explorer = timed("explorer: open", lambda: fv.explore(model))
    explorer.wait()
    click("Fold all, with its verdict", "fold_all")
    click("save", "save", what="network", path=str(saved), overwrite=True)
    explorer.tab = "Findings"
    click("a what-if, with its finding", "what_if", **mistake)
    explorer.close()
    return times


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(measure(sys.argv[1], Path(scratch))))
