"""The process that a device runtime runs in. Requests and replies are pickled, and results go through a mapped file."""

import atexit
import faulthandler
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path
from shutil import rmtree
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from foldviz.telemetry import disable_openvino_telemetry

Array = NDArray[Any]
Run = Callable[[Sequence[Array]], Sequence[Array]]
ALIGNMENT = 64


class Runtime(Protocol):
    def prepare(self, paths: Sequence[str], inputs: Sequence[Any], keys: Sequence[Any]) -> Run:
        """A function from the inputs' values to those of these tensors, both as the runtime knows them.

        Quantised tensors come and go as real numbers. The results need to last only until the next run.
        """


class Exposed(NamedTuple):
    """A tensor that the runtime gives."""

    key: Any  # its index or name there
    moved: bool = False  # whether the runtime has it channels-last, and the graph channels-first
    scale: float = 1.0  # for integers whose step the runtime does not tell


class Request(NamedTuple):
    inputs: tuple[Any, ...]
    values: list[Array]
    tensors: tuple[Exposed, ...]
    seconds: float


class Place(NamedTuple):
    """Where a result lies in the mapped file."""

    offset: int
    shape: tuple[int, ...]
    dtype: str

    def view(self, memory: Array) -> Array:
        return np.ndarray(self.shape, self.dtype, memory, self.offset)


def serve(runtime: str, folder: str, *paths: str) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever the runtime prints goes to the log
    disable_openvino_telemetry()
    atexit.register(rmtree, folder, ignore_errors=True)  # a parent that was killed cannot remove it
    memory = np.empty(0, np.uint8)

    @lru_cache(4)
    def prepared(inputs: tuple[Any, ...], keys: tuple[Any, ...]) -> Run:
        return cast(Runtime, import_module(f"foldviz.runtime.devices.{runtime}")).prepare(paths, inputs, keys)

    for request in iter(partial(_receive, sys.stdin.buffer), None):
        # This watchdog needs no lock of Python's, and also ends a worker whose parent has died.
        faulthandler.dump_traceback_later(request.seconds, exit=True)
        reply: str | tuple[str, list[Place]]
        try:
            keys = tuple(dict.fromkeys(tensor.key for tensor in request.tensors))
            found = dict(zip(keys, prepared(request.inputs, keys)(request.values), strict=True))
            results = [_as_in_graph(found[tensor.key], tensor) for tensor in request.tensors]
            places, size = _places(results)
            if size > len(memory):  # the parent may still map the smaller file
                memory = np.memmap(file := Path(folder, str(size)), np.uint8, "w+", shape=size)
            for place, result in zip(places, results, strict=True):
                np.copyto(place.view(memory), result)
            reply = str(file), places
        except Exception as error:  # the runtimes' errors have no common base
            reply = str(error) or type(error).__name__
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(reply, replies)
        replies.flush()


def _receive(stream: Any) -> Request | None:
    return cast(Request, pickle.load(stream)) if stream.peek(1) else None


def _as_in_graph(array: Array, tensor: Exposed) -> Array:
    if array.dtype.kind not in "fiub":
        raise TypeError(f"its tensor {tensor.key!r} holds no numbers")
    array = np.moveaxis(array, -1, 1) if tensor.moved else array
    return array if tensor.scale == 1 else array * np.float32(tensor.scale)


def _places(results: Sequence[Array]) -> tuple[list[Place], int]:
    places, size = [], 0
    for result in results:
        places.append(Place(size, result.shape, result.dtype.str))
        size += result.nbytes + ALIGNMENT - result.nbytes % ALIGNMENT
    return places, size
