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
        self._shown: dict[str, Future[RenderedPlot]] = {}
        self._about: object = None
        self._kept: dict[str, str] = {}

    def start(self) -> None:
        """Nothing is drawn until now, so that the graph does not wait for matplotlib to be imported."""
        import_module("foldviz.plots.png")
        self.started = True

    def show(self, plots: Iterable[tuple[Plot, int]], theme: str, scale: float, about: object) -> None:
        """Draw these plots at their widths, unless they are drawn already, and drop all others.

        `about` stands for what they show, such as the steps taken and the layer.
        """
        self._kept, self._about = self.urls() if about == self._about else {}, about
        wanted = [(plot, width, theme, scale) for plot, width in plots if self.started]
        self.worker.forget(keep=lambda key, _: key in wanted)
        self._shown = {key[0].title: self.worker.start(key, "", partial(Plot.render, *key)) for key in wanted}

    def pictures(self) -> dict[str, dict[str, str]]:
        """By title, each finished plot's data URL and readout, or its error."""
        done = {title: job for title, job in self._shown.items() if job.done()}
        return {
            title: {"problem": error_message(error)} if (error := job.exception()) else job.result()._asdict()
            for title, job in done.items()
        }

    def urls(self) -> dict[str, str]:
        """For a snapshot: the finished plots, or on a tab with none, the last ones that were about the same."""
        return {title: picture["url"] for title, picture in self.pictures().items() if "url" in picture} or self._kept

    def close(self) -> None:
        self.worker.close()
        self._shown, self._about, self._kept = {}, None, {}
