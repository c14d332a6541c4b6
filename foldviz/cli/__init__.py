"""The `foldviz` command. Nothing heavy is imported until the arguments have been read."""

import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from foldviz.cli.arguments import parse
from foldviz.cli.output import ERROR, fail
from foldviz.errors import FoldvizError
from foldviz.gc_pause import collection_paused

INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(argv)
    try:
        name = f"foldviz.cli.{arguments.command}"
        status: int = (_import_for_process(name) if argv is None else import_module(name)).run(arguments)
        sys.stdout.flush()
    except FoldvizError as error:
        return fail(str(error), arguments)
    except MemoryError:
        return fail("there is not enough memory for this network and its inputs.", arguments)
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ERROR
    except Exception:  # Python's own status for a crash is 1, which here means "different"
        sys.excepthook(*sys.exc_info())
        return fail("this is a fault in foldviz. Please report it with the lines above.", arguments)
    return status


def _import_for_process(name: str) -> ModuleType:
    """Import a command that has the process to itself, and so may choose the process's settings."""
    # After each call, NumPy's idle BLAS threads would spin for 0.1 s on the cores that ONNX Runtime needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    with collection_paused():
        command = import_module(name)
        gc.freeze()  # modules stay to the end, so no collection has to search them, not even the one at exit
    return command
