"""Run foldviz and its peers side by side, and print the medians as Markdown.

Each time is that of the first call in a fresh process, from the files on, once the functions used are imported.
Contenders take turns, so that a change in the machine's load affects them all alike.
"""

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

PACKAGE = Path(__file__).parent.parent / "foldviz"
FOLDING_TOOLS = ("foldviz", "onnxruntime", "onnxscript", "onnxoptimizer", "onnxsim", "onnxslim")
PAIR = ("resnet50.onnx", "resnet50-onnxslim.onnx")
JOBS = {
    "fold": [
        ("Fold ResNet-50", ["resnet50.onnx"], FOLDING_TOOLS),
        ("Fold MobileNetV2", ["mobilenet_v2.onnx"], FOLDING_TOOLS),
        ("Fold a chain of 1,800 nodes", ["chain-1800.onnx"], ("foldviz", "onnxruntime", "onnxsim")),
        ("Fold a chain of 18,000 nodes", ["chain-18000.onnx"], ("foldviz", "onnxruntime", "onnxsim")),
    ],
    "compare": [
        ("Compare ResNet-50, 8 images", [*PAIR, "images-8.npy"], ("foldviz", "qdq_loss_debug", "polygraphy")),
        ("The same, 32 images", [*PAIR, "images-32.npy"], ("foldviz", "two_inferences", "qdq_loss_debug")),
        ("The same, 320 images", [*PAIR, "images-320.npy"], ("foldviz",)),
    ],
    "device": [
        (f"{name}, {count} images", ["resnet50.onnx", name, f"images-{count}.npy"], ("foldviz", "two_inferences"))
        for name in ("resnet50.xml", "resnet50.mnn")
        for count in (32, 320)
    ],
}
SECTIONS = (*JOBS, "browser", "features")
MAX_REPEATED_TIME = 15  # seconds; a contender that takes longer runs only once


def python(module, *arguments):
    command = [sys.executable, "-m", f"benchmarks.{module}", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def files(options, *names):
    """Made in a process of their own, since a child process starts with its parent's peak memory."""
    python("files", options.cache, *names)
    return [options.cache / name for name in names]


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def table(*headings):
    print()
    row(*headings)
    row(*["---"] * len(headings))


def side_by_side(options, job):
    table("job", "tool", "time", "peak memory", "time ÷ foldviz's", "memory ÷ foldviz's")
    for title, names, tools in JOBS[job]:
        paths, runs = files(options, *names), {tool: [] for tool in tools}
        for _ in range(options.repeats):
            for tool, results in runs.items():
                if not results or results[0]["seconds"] < MAX_REPEATED_TIME:
                    results.append(json.loads(python("contenders", job, tool, *paths).splitlines()[-1]))
        medians = {tool: [median(run[key] for run in runs[tool]) for key in ("seconds", "megabytes")] for tool in tools}
        for tool, (seconds, megabytes) in medians.items():
            ratios = (f"{theirs / ours:.2f}" for theirs, ours in zip(medians[tool], medians["foldviz"], strict=True))
            row(title if tool == "foldviz" else "", tool, f"{seconds:.3g} s", f"{megabytes:,.0f} MB", *ratios)


def in_browser(options):
    from benchmarks import browser
    from tests.lab import jupyter

    resnet, chain = files(options, "resnet50.onnx", "chain-20000.onnx")
    with tempfile.TemporaryDirectory() as folder, jupyter(folder) as lab:
        table("first picture", "foldviz", "Netron", "Netron ÷ foldviz", "foldviz with its imports")
        for model in (resnet, *options.draw):
            runs = [
                (
                    browser.first_picture(lab, model),
                    browser.netron_picture(lab, model),
                    browser.first_picture(lab, model, False),
                )
                for _ in range(options.repeats)
            ]
            ours, netron, cold = map(median, zip(*runs, strict=True))
            row(model.name, f"{ours:.2f} s", f"{netron:.2f} s", f"{netron / ours:.2f}", f"{cold:.2f} s")
        answers, inference = browser.explorer_latencies(lab, resnet, options.repeats)
        table(f"ResNet-50 in the explorer (one inference: {inference * 1000:.0f} ms)", "the graph", "the plots")
        for (act, tab), times in answers.items():
            row(f"a {act}, {tab} tab", *(f"{t * 1000:.0f} ms, {t / inference:.1f} inferences" for t in times))
        runs = [browser.large_graph(lab, chain) for _ in range(options.repeats)]
        table("20,000 nodes in the explorer", "answered after", "longest stall of the page")
        for act in runs[0]:
            answer, stall = map(median, zip(*(run[act] for run in runs), strict=True))
            row(act, f"{answer:.2g} s", f"{stall:.2f} s" if stall else "under 0.05 s")


def features(options):
    examples = PACKAGE / "examples" / "data"
    models = [*(examples / f"tiny.{suffix}" for suffix in ("onnx", "prototxt", "cfg")), *options.time]
    models += files(options, "mobilenet_v2.onnx", "resnet50.onnx")
    runs = [[json.loads(python("features", model)) for _ in range(options.repeats)] for model in models]
    table("seconds", *(model.name for model in models))
    for feature in runs[0][0]:
        row(feature, *(f"{median(run[feature] for run in results):.2g}" for results in runs))


def main():
    def resolved(text):
        return Path(text).resolve()

    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--cache", type=resolved, default=Path.home() / ".cache" / "foldviz-benchmarks")
    parser.add_argument("--draw", type=resolved, nargs="+", default=[], help="more models for the first picture")
    parser.add_argument("--time", type=resolved, nargs="+", default=[], help="more models for the other features")
    about = "time an ONNX model for 224×224 images and its deployed twins, in place of ResNet-50's"
    parser.add_argument("--deployed", type=resolved, nargs="+", metavar="FILE", help=about)
    options = parser.parse_args()
    if options.deployed:
        original, *twins = options.deployed
        JOBS["device"] = [
            (f"{twin.name}, {count} images", [original, twin, f"images-{count}.npy"], ("foldviz", "two_inferences"))
            for twin in twins
            for count in (32, 320)
        ]
    options.cache.mkdir(parents=True, exist_ok=True)
    compileall.compile_dir(PACKAGE, quiet=1)  # as pip has done for the peers
    print(f"{os.cpu_count()} cores, Python {sys.version.split()[0]}, medians of {options.repeats} runs")
    for section in options.only:
        if section in JOBS:
            side_by_side(options, section)
        else:
            {"browser": in_browser, "features": features}[section](options)


if __name__ == "__main__":
    main()
