"""Run foldviz and its peers side by side, and print Markdown tables.

A figure is the median over the runs, and a ratio has its range in brackets.
"""

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.jobs import JOBS
from benchmarks.timing import HEADINGS, cells, in_turns, with_range

PACKAGE = Path(__file__).parent.parent / "foldviz"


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


def side_by_side(jobs, options):
    table("job", "contender", *HEADINGS)
    for title, contenders in jobs(options.slow):
        files(options, *{word[1:] for contender in contenders for word in contender.line if word.startswith("@")})
        runs = in_turns(contenders, options.cache, options.repeats)
        for index, contender in enumerate(contenders):
            row("" if index else title, contender.name, *cells(runs[contender], runs[contenders[0]]))


@contextmanager
def in_browser():
    """Imported only here, since the other sections need no browser."""
    from benchmarks import browser
    from tests.lab import jupyter

    with tempfile.TemporaryDirectory() as folder, jupyter(folder) as lab:
        yield browser, lab


def first_pictures(options):
    with in_browser() as (browser, lab):
        table("first picture", "foldviz with its imports", "without them", "Netron", "Netron ÷ each of those")
        for model in (*files(options, "resnet50.onnx"), *options.draw):
            contenders = partial(browser.first_picture, imported=False), browser.first_picture, browser.netron_picture
            runs = [[draw(lab, model) for draw in contenders] for _ in range(options.repeats)]
            ratios = "; ".join(with_range([run[2] / run[ours] for run in runs], ".2f") for ours in (0, 1))
            row(model.name, *(f"{median(times):.2f} s" for times in zip(*runs, strict=True)), ratios)


def explorer(options):
    with in_browser() as (browser, lab):
        answers, inference = browser.explorer_latencies(lab, *files(options, "resnet50.onnx"), options.repeats)
    table(f"ResNet-50 in the explorer (one inference: {inference * 1000:.0f} ms)", "the graph", "the plots")
    for (act, tab), times in answers.items():
        row(f"a {act}, {tab} tab", *(f"{t * 1000:.0f} ms, {t / inference:.1f} inferences" for t in times))


def large_graph(options):
    (chain,) = files(options, "chain-20000.onnx")
    with in_browser() as (browser, lab):
        runs = [browser.large_graph(lab, chain) for _ in range(options.repeats)]
    table("20,000 nodes in the explorer", "seconds until it is answered", "longest stall of the page")
    for act in runs[0]:
        answers, stalls = zip(*(run[act] for run in runs), strict=True)
        row(act, with_range(answers, ".2g"), f"{median(stalls):.2f} s" if median(stalls) else "under 0.05 s")


def int8_latency(options):
    mobilenet, images = files(options, "mobilenet_v2.onnx", "images-32.npy")
    table("8-bit latency, one thread", "ONNX Runtime's file", "foldviz's file", "ratio")
    for model in (mobilenet, *options.time):
        plain, ours = json.loads(python("int8_latency", model, images))
        row(model.name, f"{plain * 1000:.2f} ms", f"{ours * 1000:.2f} ms", f"{ours / plain:.2f}")


def features(options):
    examples = PACKAGE / "examples" / "data"
    models = [*(examples / f"tiny.{suffix}" for suffix in ("onnx", "prototxt", "cfg")), *options.time]
    models += files(options, "mobilenet_v2.onnx", "resnet50.onnx")
    runs = [[json.loads(python("features", model)) for _ in range(options.repeats)] for model in models]
    table("seconds", *(model.name for model in models))
    for feature in runs[0][0]:
        row(feature, *(f"{median(run[feature] for run in results):.2g}" for results in runs))


SECTIONS = {name: partial(side_by_side, jobs) for name, jobs in JOBS.items()}
SECTIONS |= {"picture": first_pictures, "explorer": explorer, "large-graph": large_graph, "features": features}
SECTIONS["int8-latency"] = int8_latency


def main():
    def resolved(text):
        return Path(text).resolve()

    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--slow", action="store_true", help="add the slow peers and the largest inputs")
    parser.add_argument("--cache", type=resolved, default=Path.home() / ".cache" / "foldviz-benchmarks")
    parser.add_argument("--draw", type=resolved, nargs="+", default=[], help="more models for the first picture")
    parser.add_argument("--time", type=resolved, nargs="+", default=[], help="more models for the other features")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    for folder in (PACKAGE, Path(__file__).parent):
        compileall.compile_dir(folder, quiet=1)  # as pip has done for the peers
    print(f"{os.cpu_count()} cores, Python {sys.version.split()[0]}, medians of {options.repeats} runs")
    for section in options.only:
        SECTIONS[section](options)


if __name__ == "__main__":
    main()
