"""The latency of ONNX Runtime's own 8-bit file and of foldviz's, in turns.

Usage: python -m benchmarks.int8_latency MODEL IMAGES
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime as ort

import foldviz as fv
from benchmarks.contenders import CPU, quantize_foldviz, quantize_onnxruntime

ROUNDS = 100


def measure(model, images, folder):
    (folded,) = fv.fold(fv.load(model)).save(folder / "folded.onnx")
    options, sessions = ort.SessionOptions(), []
    options.intra_op_num_threads = 1
    for contender in (quantize_onnxruntime, quantize_foldviz):
        contender()(model, folded, images, folder / f"{contender.__name__}.onnx")
        sessions.append(ort.InferenceSession(folder / f"{contender.__name__}.onnx", options, providers=CPU))
    feeds = {sessions[0].get_inputs()[0].name: np.array(np.load(images, mmap_mode="r")[:1])}

    def timed(session):
        start = time.thread_time()
        session.run(None, feeds)
        return time.thread_time() - start

    return [median(times) for times in zip(*([*map(timed, sessions)] for _ in range(ROUNDS)), strict=True)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(measure(*sys.argv[1:], Path(scratch))))
