"""Running a device runtime in a worker process, so that it can neither crash, block nor print into the user's."""

import os
import pickle
import signal
import subprocess
import sys
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from shutil import rmtree
from tempfile import TemporaryFile, mkdtemp
from threading import Lock
from typing import IO, Any

import numpy as np

import foldviz.errors
from foldviz import limits
from foldviz.errors import CannotRun
from foldviz.graph import Array
from foldviz.runtime.devices.extras import TITLES, require_extra
from foldviz.runtime.devices.source import Versions, require_unchanged, versions_of
from foldviz.runtime.devices.worker import Exposed, Request
from foldviz.text import printable

_START = "import sys; from foldviz.runtime.devices.worker import serve; serve(*sys.argv[1:])"
LOG_LINES, LOG_CHARACTERS = 3, 600  # so much of the runtime's own words goes into an error


class Process:
    """The worker starts when it is first needed, and again after a failure. It ends when this object is dropped."""

    def __init__(self, runtime: str, paths: Sequence[Path], versions: Versions = ()) -> None:
        require_extra(runtime)
        self.runtime, self.paths, self._versions = runtime, paths, versions or versions_of(paths)
        self._worker: _Worker | None = None
        self._lock = Lock()

    def run(self, inputs: dict[Any, Array], tensors: Sequence[Exposed]) -> list[Array]:
        request = Request(tuple(inputs), list(inputs.values()), tuple(tensors), limits.MAX_RUNTIME_SECONDS)
        require_unchanged(self.paths, self._versions)
        with self._lock:
            worker, self._worker = self._worker or _Worker(self.runtime, self.paths), None
            try:
                results = worker.answer(request)
                if isinstance(results, str):
                    raise CannotRun(
                        f"{TITLES[self.runtime]} cannot run {self.paths[0].name}: {results.rstrip('. ')}. Check that "
                        "the file is whole, and that this version of the runtime has all its operators."
                    )
            except BaseException:  # after an interrupt, its next reply would be to the wrong request
                worker.stop()
                raise
            self._worker = worker
            return results


class _Worker:
    def __init__(self, runtime: str, paths: Sequence[Path]) -> None:
        folder = Path(mkdtemp(prefix="foldviz-"))
        self._log = TemporaryFile()  # noqa: SIM115 (`_stop` closes it)
        self._file, self._memory = "", np.empty(0, np.uint8)
        modules = os.pathsep.join([*filter(None, sys.path), str(Path(foldviz.errors.__file__).parents[1])])
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, runtime, folder, *paths],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            # The two sides of a comparison take turns, and the idle one must not burn the cores.
            env={"OMP_WAIT_POLICY": "PASSIVE", **os.environ, "PYTHONPATH": modules},
            start_new_session=True,  # an interrupt of the notebook is not for it
        )
        self.stop = weakref.finalize(self, _stop, self._process, self._log, folder, os.getpid())

    def answer(self, request: Request) -> list[Array] | str:
        """The results, or what went wrong."""
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump(request, self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()
            reply = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._process.communicate()  # this closes its input, which ends a worker whose reply was garbled
            code = self._process.returncode
            if "Timeout (" in self._printed():  # the words of the worker's watchdog
                return f"it gave no answer in {request.seconds:g} seconds, and was stopped"
            reply = f"it crashed ({signal.strsignal(-code) if code < 0 else f'exit status {code}'})"
        if isinstance(reply, str):
            printed = _ending(self._printed())
            return _ending(reply) + (f", after printing: {printed}" if printed else "")
        file, places = reply
        if file != self._file:
            self._file, self._memory = file, np.memmap(file, np.uint8, "r")
            with suppress(OSError):  # the mapping outlives the name, except on Windows
                Path(file).unlink()
        return [place.view(self._memory).copy() for place in places]

    def _printed(self) -> str:
        self._log.seek(0)
        return self._log.read().decode(errors="replace")


def _ending(text: str) -> str:
    lines = dict.fromkeys(filter(None, map(str.strip, text.splitlines())))
    return printable(" ".join(list(lines)[-LOG_LINES:])[-LOG_CHARACTERS:])


def _stop(process: subprocess.Popen[bytes], log: IO[bytes], folder: Path, parent: int) -> None:
    if os.getpid() == parent:  # a fork inherits this call, but not the worker
        with suppress(OSError), log, process:
            process.kill()
        process.wait()
        rmtree(folder, ignore_errors=True)
