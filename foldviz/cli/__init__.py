"""The `foldviz` command. Nothing heavy is imported until the arguments have been read."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from foldviz.cli.arguments import parse
from foldviz.cli.output import ERROR, fail
from foldviz.errors import FoldvizError

INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(argv)
    try:
        status: int = import_module(f"foldviz.cli.{arguments.command}").run(arguments)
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
