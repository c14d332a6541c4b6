"""A picture of the explorer, for a saved notebook that is read without a kernel.

It is an output of its own after the widget, because JupyterLab prefers a widget to the other forms of an output even
when nothing is left to run it. It hides while its explorer is on the page, and follows what that shows.
"""

from base64 import b64encode
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from IPython.core.getipython import get_ipython

from foldviz.report.markup import Html, tag
from foldviz.widgets.background import Jobs
from foldviz.widgets.graphs import Graphs
from foldviz.widgets.notebook import WIDGET_OUTPUT

if TYPE_CHECKING:
    from foldviz.widgets.explorer import Explorer

PATIENCE = 5.0  # seconds that a cell waits for the first plots
CALM = 1.0  # seconds without a change, after which the picture is renewed
_STYLE = (
    'body:has([data-explorer="{id}"]) :is([data-still="{id}"],.jp-OutputArea-child:has([data-still="{id}"])),'
    'body:not(:has([data-explorer="{id}"])) .jp-OutputArea-child:has({widget}):has(+ * [data-still="{id}"])'
    "{{display:none}}"
)


class Still:
    def __init__(self) -> None:
        self._shell: Any = get_ipython()
        self._jobs = Jobs(lambda finished: None)
        self._id, self._caption, self._plots = "", "", dict[str, str]()
        self._graphs: Graphs | None = None

    def display(self, explorer: "Explorer") -> None:
        """The widget goes out first, so that its graph never waits for a plot."""
        data, metadata = explorer._repr_mimebundle_() or ({"text/plain": repr(explorer)}, {})
        self._shell.display_pub.publish(data, metadata)
        if self._graphs and hasattr(self._shell, "kernel"):
            try:
                explorer.wait(PATIENCE)
            except KeyboardInterrupt:
                explorer.act("stop")
            self._id = explorer.model_id
            self._shell.display_pub.publish(self._bundle(), transient={"display_id": self._id})

    def update(self, caption: str, graphs: Graphs, pictures: Mapping[str, Mapping[str, str]]) -> None:
        """A tab that has no plots leaves the last ones."""
        plots = {title: picture["url"] for title, picture in pictures.items() if "url" in picture}
        self._caption, self._graphs, self._plots = caption, graphs, plots or self._plots
        if self._id:
            self._jobs.forget()
            self._jobs.start("renew", "", self._renew, delay=CALM)

    def close(self) -> None:
        self._jobs.close()
        self._graphs, self._plots = None, {}

    def _renew(self) -> None:
        self._shell.display_pub.publish(self._bundle(), transient={"display_id": self._id}, update=True)

    def _bundle(self) -> dict[str, Any]:
        svgs = [view.svg() for view in self._graphs.views] if self._graphs else []
        urls = [f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}" for svg in svgs]
        graphs = [
            tag("img", src=url, alt="The graph", style=f"max-width:{46 // len(urls)}%;max-height:560px") for url in urls
        ]
        plots = [
            tag("img", src=url, alt=title, style="max-width:100%;max-height:230px")
            for title, url in self._plots.items()
        ]
        body = tag(
            "div", graphs, tag("div", plots, style="flex:1"), style="display:flex;gap:12px;align-items:flex-start"
        )
        style = tag("style", Html(_STYLE.format(id=self._id, widget=WIDGET_OUTPUT)))
        caption = tag("p", tag("code", self._caption), " Run the cell to explore it.")
        bundle = {"text/html": style + tag("div", caption, body, data_still=self._id), "text/plain": self._caption}
        return bundle | ({"image/svg+xml": svgs[0]} if svgs else {})  # for readers that show no HTML
