"""The plots of the visible tab, drawn in the background and sent to the browser one by one."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from foldviz.report.figures import Plot
from foldviz.widgets.background import Worker, error_message

if TYPE_CHECKING:
    from foldviz.plots.png import RenderedPlot


class PlotRenderer:
    def __init__(self, drawn: Callable[[], None]) -> None:
        self.worker = Worker(lambda finished: drawn() if finished else None)
        self.started = False
        self._shown: dict[str, tuple[Plot, Future[RenderedPlot]]] = {}

    def start(self) -> None:
        """Nothing is drawn until now, so that the graph does not wait for matplotlib to be imported."""
        import_module("foldviz.plots.png")
        self.started = True

    def show(self, plots: Iterable[tuple[Plot, int]], theme: str, scale: float) -> None:
        """Draw these plots at their widths, unless they are drawn already, and drop all others."""
        wanted = [(plot, width, theme, scale) for plot, width in plots if self.started]
        self.worker.forget(keep=lambda key, _: key in wanted)
        self._shown = {key[0].title: (key[0], self.worker.start(key, "", partial(Plot.render, *key))) for key in wanted}

    def pictures(self) -> dict[str, dict[str, str]]:
        """By title, the data URL of each finished plot, or its error."""
        done = {title: job for title, (_, job) in self._shown.items() if job.done()}
        return {
            title: {"problem": error_message(error)} if (error := job.exception()) else {"url": job.result().url}
            for title, job in done.items()
        }

    def locate(self, title: str, x: float, y: float) -> tuple[str, float, float]:
        """What a click on a picture picks, and the plot's values there. `x` and `y` are shares of its size."""
        plot, job = self._shown.get(title, (None, None))
        if plot is None or job is None or not job.done() or job.exception():
            return "", 0, 0
        x, y = job.result().to_data.transform((x, y))
        return plot.picks, x, y

    def close(self) -> None:
        self.worker.close()
        self._shown = {}
