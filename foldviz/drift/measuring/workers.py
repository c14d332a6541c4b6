"""Sharing the parts of a data set among workers. Results come back in order, so they add up as they do serially."""

import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

from foldviz.drift.measuring.streaming import Job, Totals
from foldviz.errors import FoldvizError
from foldviz.runtime.data.dataset import Part

IN_FLIGHT = 64  # parts; this bounds the memory that waiting parts and results take
ATTEMPTS = 3
Submit = Callable[[Part], Any]  # gives a future


def measured(job: Job, parts: Iterable[Part], executor: Any) -> Generator[Totals, None, None]:
    if executor is None:
        yield from map(job.measure, parts)
        return
    waiting: deque[tuple[Part, Any]] = deque()
    with _submitter(job, executor) as submit:
        try:
            for part in parts:
                waiting.append((part, submit(part)))
                if len(waiting) >= IN_FLIGHT:
                    yield _result(submit, *waiting.popleft())
            while waiting:
                yield _result(submit, *waiting.popleft())
        except BrokenExecutor as error:
            raise FoldvizError(
                "A worker died, which ends this kind of executor. If it ran out of memory, use fewer workers. "
                "A Dask client carries on when a worker dies."
            ) from error
        finally:
            for _, future in waiting:
                future.cancel()


def _result(submit: Submit, part: Part, future: Any) -> Totals:
    for _ in range(ATTEMPTS):
        try:
            return cast(Totals, future.result())
        except CancelledError:  # Dask gives a task up when every copy of the networks has died with its worker
            future = submit(part)
    raise FoldvizError("The executor keeps cancelling the work. Check that it is running and has workers.")


@contextmanager
def _submitter(job: Job, executor: Any) -> Iterator[Submit]:
    """Each worker gets the networks once, and after that only parts."""
    if isinstance(executor, ThreadPoolExecutor):
        yield lambda part: executor.submit(job.measure, part)
    elif hasattr(executor, "scatter"):
        yield _OnDask(job, executor)
    elif isinstance(executor, Executor):
        with TemporaryDirectory(prefix="foldviz-") as folder:
            path = Path(folder, "job")
            try:
                with path.open("wb") as file:
                    pickle.dump(job, file, pickle.HIGHEST_PROTOCOL)
            except (pickle.PicklingError, AttributeError) as error:
                problem = f"The metric cannot be sent to other processes ({error}). Define it at the top of a module."
                raise FoldvizError(problem) from error
            yield lambda part: executor.submit(_measure_from, path, part)
    else:
        raise FoldvizError(f"executor= takes a concurrent.futures executor or a Dask client, not {executor!r}.")


class _OnDask:
    def __init__(self, job: Job, client: Any) -> None:
        self.job, self.client = job, client
        self.shared: Any = None

    def __call__(self, part: Part) -> Any:
        if self.shared is None or self.shared.status != "finished":
            self.shared = self.client.scatter(self.job, broadcast=True, hash=False)
        # Bound in a partial, the part stays as it is; Dask would look for tasks inside an argument.
        return self.client.submit(partial(Job.measure, part=part), self.shared, pure=False)


def _measure_from(path: Path, part: Part) -> Totals:
    return _job_at(path).measure(part)


@lru_cache(maxsize=1)
def _job_at(path: Path) -> Job:
    with path.open("rb") as file:  # written by `_submitter`, in a folder that only this user can open
        return cast(Job, pickle.load(file))
