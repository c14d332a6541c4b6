"""Small models together with what their own framework computed, packed in one archive for each framework.

An output is kept as its shape and a few fixed projections, which any wrong value changes. This file needs numpy only,
so that the recording scripts can use it in their frameworks' environments.
"""

import json
import zipfile

import numpy as np


def example(shape):
    """The same uneven values under every version of numpy."""
    return (2 * np.sin(np.arange(np.prod(shape)) ** 2 * 0.37)).reshape(shape).astype(np.float32)


def projections(array):
    flat = np.asarray(array, np.float64).reshape(-1)
    return np.cos(np.outer([0.7, 1.3, 2.9], np.arange(flat.size))) @ flat


def add(archive, case, files, shape, outputs):
    """`files` maps names to bytes."""
    facts = [{"shape": y.shape, "dtype": y.dtype.name, "projections": projections(y).tolist()} for y in outputs]
    for name, content in {**files, "facts": json.dumps({"input": shape, "outputs": facts})}.items():
        archive.writestr(zipfile.ZipInfo(f"{case}/{name}"), content, zipfile.ZIP_DEFLATED, 9)


def cases(path):
    with zipfile.ZipFile(path) as archive:
        return [name.split("/")[0] for name in archive.namelist() if name.endswith("/facts")]


def unpack(path, case, folder):
    """Write the case's files into the folder, and return its input and the facts of its outputs."""
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.startswith(f"{case}/") and not name.endswith("/facts"):
                (folder / name.split("/")[1]).write_bytes(archive.read(name))
        facts = json.loads(archive.read(f"{case}/facts"))
    return example(facts["input"]), facts["outputs"]


def assert_matches(outputs, facts):
    for (name, y), fact in zip(outputs.items(), facts, strict=True):
        assert (list(y.shape), y.dtype.name) == (fact["shape"], fact["dtype"]), name
        tolerance = 2e-5 * np.linalg.norm(y.astype(np.float64).reshape(-1))
        np.testing.assert_allclose(projections(y), fact["projections"], rtol=0, atol=tolerance, err_msg=name)
