"""Progress bars for long work, in terminals and notebooks."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from contextvars import ContextVar
from time import monotonic
from typing import Any, TypeVar

Item = TypeVar("Item")
Watcher = Callable[[str, int, int | None], None]  # gets the label, the items done and their total; may raise to stop
BAR_DELAY = 1.0  # seconds; quicker work shows nothing, and never pays for importing tqdm
watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)  # set by an interface with its own bar


def track(items: Iterable[Item], label: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items`, with a bar once the work turns out to be long."""
    with _watching() as watch:
        for done, item in enumerate(items):
            watch(label, done, total)
            yield item


def checkpoint(label: str) -> None:
    """Name a part of the work that cannot be counted. A watcher can cancel the work here."""
    if watch := watcher.get():
        watch(label, 0, None)


@contextmanager
def one_bar() -> Iterator[None]:
    """Share one bar among the work inside, whose parts may each be too short to show a bar of their own."""
    with _watching() as watch:
        token = watcher.set(watch)
        try:
            yield
        finally:
            watcher.reset(token)


def notebook_bar() -> Any:
    """In a notebook, a tqdm class that writes text. A saved notebook shows an error in place of tqdm's widget."""
    if not _in_notebook():
        return None
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        def __init__(self, **options: Any) -> None:
            options.pop("name", None)  # the Hugging Face Hub names its bars
            options.update(file=_CellOutput(), ncols=100, leave=False, position=0)
            super().__init__(**options)

    return Bar


class _CellOutput:
    """A file whose last line shows as an output of the running cell."""

    encoding = "utf-8"

    def __init__(self) -> None:
        from IPython.display import display

        self._handle: Any = display({"text/plain": ""}, raw=True, display_id=True)  # type: ignore[no-untyped-call]

    def write(self, text: str) -> None:
        self._handle.update({"text/plain": text.strip()} if text.strip() else {}, raw=True)

    def flush(self) -> None: ...


def _in_notebook() -> bool:
    return "ipykernel" in sys.modules and sys.modules["IPython"].get_ipython() is not None


def _watching() -> AbstractContextManager[Watcher]:
    return nullcontext(watch) if (watch := watcher.get()) else closing(_Bar())


class _Bar:
    def __init__(self) -> None:
        self._due = monotonic() + BAR_DELAY
        self._tqdm: Any = None
        self._part: tuple[str, int | None] | None = None

    def __call__(self, label: str, done: int, total: int | None) -> None:
        if self._tqdm is None:
            if monotonic() < self._due or not (_in_notebook() or sys.stderr.isatty()):
                return
            from tqdm import tqdm

            self._tqdm = (notebook_bar() or tqdm)(desc=label, total=total, leave=False, miniters=1)
        if (label, total) != self._part:
            self._part = label, total
            self._tqdm.desc, self._tqdm.total = label, total
            self._tqdm.reset(total)
        self._tqdm.update(done - self._tqdm.n)

    def close(self) -> None:
        if self._tqdm is not None:
            self._tqdm.close()
