"""ncnn. Blobs are known by their names, and lack the batch axis that the graph gives them."""

from collections.abc import Sequence

import ncnn
import numpy as np

from foldviz.runtime.devices.worker import Array, Run

# Blobs would be freed once read, and the rest lower the precision.
OFF = "lightmode use_fp16_packed use_fp16_storage use_fp16_arithmetic use_bf16_storage use_winograd_convolution"


def prepare(paths: Sequence[str], inputs: Sequence[str], keys: Sequence[str]) -> Run:
    net = ncnn.Net()
    for option in OFF.split():
        setattr(net.opt, option, False)
    if net.load_param(paths[0]) or net.load_model(paths[1]):
        raise RuntimeError("it does not load")

    def run(values: Sequence[Array]) -> list[Array]:
        extractor, results = net.create_extractor(), []
        for name, x in zip(inputs, values, strict=True):
            # A Mat shares its array's memory, and ignores its strides.
            sample = np.ascontiguousarray(x[0], np.float32 if x.dtype.kind == "f" else np.int32)
            extractor.input(name, ncnn.Mat(sample).clone())
        for key in keys:
            failure, blob = extractor.extract(key)
            if failure:
                raise RuntimeError(f"it fails on the way to the blob {key!r}")
            results.append(np.zeros((1, 0), np.float32) if blob.empty() else np.asarray(blob)[None])
        return results

    return run
