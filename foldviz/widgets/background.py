"""Background threads, so that a click never waits for a network to run, a plot to be drawn or a file to be saved."""

import logging
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from threading import Lock
from time import sleep
from typing import Any, NamedTuple, TypeVar

from foldviz import progress
from foldviz.errors import FoldvizError

Result = TypeVar("Result")
POLL_INTERVAL = 0.05  # seconds between two looks at whether delayed work is still wanted


class Pending(Exception):
    """The result that was asked for is not there yet."""


class Stopped(FoldvizError):
    """The result that was asked for will not come, because the user stopped its work."""


class _Cancelled(BaseException):
    """Ends work that nobody waits for any more. Like an interrupt, it passes the handlers of ordinary errors."""


def error_message(error: BaseException) -> str:
    """An error for the user to read. Any but a `FoldvizError` is reported as a fault in foldviz."""
    if isinstance(error, FoldvizError):
        return str(error)
    logging.getLogger("foldviz").debug("Unexpected error", exc_info=error)
    return f"Something failed inside foldviz ({type(error).__name__}: {error})."


class Progress(NamedTuple):
    label: str
    done: int = 0
    total: int | None = None


class Worker:
    """Results by key, each computed once, in order, on one thread. `changed(finished)` reports the progress."""

    def __init__(self, changed: Callable[[bool], None]) -> None:
        self._latest: tuple[Future[Any], Progress] | None = None
        self._changed, self._thread = changed, ThreadPoolExecutor(1, "foldviz")
        self._results: dict[Hashable, Future[Any]] = {}
        self._running: set[Future[Any]] = set()
        self._lock = Lock()

    @property
    def progress(self) -> Progress | None:
        latest = self._latest
        return latest[1] if latest and self._wanted(latest[0]) else None

    def need(self, key: Hashable, label: str, compute: Callable[[], Result], delay: float = 0) -> Result:
        """The result, or the error that computing it raised. Until there is one, this raises `Pending`."""
        future = self.start(key, label, compute, delay)
        if not future.done():
            raise Pending(label)
        return future.result()

    def start(self, key: Hashable, label: str, compute: Callable[[], Result], delay: float = 0) -> Future[Result]:
        """`delay` is in seconds. It leaves time for the next click to cancel the work before it starts."""
        with self._lock:
            if key not in self._results:
                self._results[key] = result = Future[Any]()
                self._running = {job for job in self._running if not job.done()}
                self._running.add(self._thread.submit(self._run, result, Progress(label), compute, delay))
            return self._results[key]

    def stop(self) -> None:
        """Cancel what has not finished. Asking for it raises `Stopped` at once, while its thread winds down."""
        stopped = Future[Any]()
        stopped.set_exception(Stopped("You stopped this measurement."))
        with self._lock:
            self._results = {key: result if result.done() else stopped for key, result in self._results.items()}

    def forget(self, keep: Callable[[Hashable, Future[Any]], bool] = lambda key, result: False) -> None:
        """Drop results. Work on a dropped one ends at its next report of progress."""
        with self._lock:
            self._results = {key: result for key, result in self._results.items() if keep(key, result)}

    def wait(self, timeout: float | None = None) -> bool:
        """Wait for the work that has been asked for, and say whether there was any."""
        with self._lock:
            running = [job for job in self._running if not job.done()]
        for job in wait(running, timeout).done:
            job.result()
        return bool(running)

    def close(self) -> None:
        self.forget()
        self._thread.shutdown(wait=False)

    def _run(self, result: Future[Any], start: Progress, compute: Callable[[], Any], delay: float) -> None:
        def report(*state: Any) -> None:
            if not self._wanted(result):
                raise _Cancelled
            self._latest = result, Progress(*state)
            self._changed(False)

        def watched() -> Any:
            watching = progress.watcher.set(report)
            try:
                report(*start)
                for _ in range(round(delay / POLL_INTERVAL)):
                    sleep(POLL_INTERVAL)
                    report(*start)
                return compute()
            finally:  # before the result is set, since its callbacks are no part of the work
                progress.watcher.reset(watching)
                self._latest = None

        try:
            result.set_result(watched())
        except _Cancelled:
            result.cancel()
        except Exception as error:  # whoever asks for the result shows it
            result.set_exception(error)
        if self._wanted(result):
            self._changed(True)

    def _wanted(self, result: Future[Any]) -> bool:
        return result in list(self._results.values())


class Tasks(Worker):
    """Runs the actions that take long and end with a notice, such as opening or saving a file."""

    def __init__(self, changed: Callable[[bool], None], notify: Callable[[str, str], None]) -> None:
        super().__init__(changed)
        self._notify = notify

    def run(self, label: str, work: Callable[[], str | None]) -> Future[str | None]:
        """Show the sentence that `work` returns, if any, or its error."""

        def report(outcome: Future[str | None]) -> None:
            if outcome.cancelled():
                self._notify(f"{label} was stopped.", "warning")
            elif error := outcome.exception():
                self._notify(error_message(error), "bad")
            elif sentence := outcome.result():
                self._notify(sentence, "good")
            self.forget(keep=lambda key, _: key is not work)
            self._changed(True)

        (outcome := self.start(work, label, work)).add_done_callback(report)
        return outcome
