"""Running contenders in turns, each in a fresh process that is timed from outside."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

MAX_REPEATED_TIME = 15  # seconds; a contender that takes longer runs only once
HEADINGS = ("whole process", "ratio", "after the imports", "ratio", "peak memory", "ratio")


class Run(NamedTuple):
    whole: float  # seconds, from the start of the process to its exit
    inside: float | None  # seconds of a script's work, from the files on
    megabytes: float


def run(contender, cache):
    with tempfile.TemporaryDirectory(dir=cache) as scratch, Path(scratch, "log").open("w+") as log:
        places = {"@": f"{cache}/", "OUT": f"{scratch}/out"}
        line = [
            next((place + word.removeprefix(mark) for mark, place in places.items() if word.startswith(mark)), word)
            for word in contender.line
        ]
        start = time.perf_counter()
        process = subprocess.Popen(line, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        whole, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        log.seek(0)
        output = log.read()
    if process.returncode not in contender.statuses:
        raise SystemExit(f"{' '.join(line)} exited with {process.returncode}:\n{output}")
    inside = float(output.rpartition("seconds:")[2].split()[0]) if contender.is_script else None
    return Run(whole, inside, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def in_turns(contenders, cache, repeats):
    """The runs of each. Taking turns lets a change in the machine's load affect them all alike."""
    runs = {contender: [] for contender in contenders}
    for _ in range(repeats):
        for contender, done in runs.items():
            if not done or done[0].whole < MAX_REPEATED_TIME:
                done.append(run(contender, cache))
    return runs


def cells(runs, first):
    """A row under `HEADINGS`. Each run is divided by the first contender's run of the same round."""
    for field, unit in zip(Run._fields, ("{:.3g} s", "{:.3g} s", "{:,.0f} MB"), strict=True):
        own, reference = ([getattr(each, field) for each in side] for side in (runs, first))
        if None in own:
            yield from ("", "")
            continue
        ratios = [x / y for x, y in zip(own, reference, strict=False)]
        yield unit.format(median(own))
        yield "1" if runs is first else f"{median(ratios):.2f}" if field == "megabytes" else with_range(ratios, ".2f")


def with_range(values, form):
    """The median, with the least and the greatest of several values."""
    spread = f" ({min(values):{form}} to {max(values):{form}})" if len(values) > 1 else ""
    return f"{median(values):{form}}{spread}"
