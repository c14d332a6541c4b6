"""What a widget needs to be a good guest in a notebook: a picture that outlives the kernel, and an end to its life."""

import base64
from collections.abc import Sequence
from threading import Timer
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import display

# JupyterLab always prefers a widget to the other forms of its output, even when no kernel is left to run it. So the
# pictures also go out as an output of their own, which shows only while the widget after it has nothing in it.
WIDGET_OUTPUT = ".lm-Panel.jp-OutputArea-output"
_TWIN = f".jp-OutputArea-child:has(.fv-still):has(+ * {WIDGET_OUTPUT}):not(:has(+ * {WIDGET_OUTPUT} *))"
_TWIN_STYLE = (
    f"<style>.jp-OutputArea-child:has(.fv-still),{_TWIN} + *{{display:none}}"
    f"{_TWIN}{{display:table}}{_TWIN} .fv-still{{display:block!important;animation:fv-wait .7s step-end}}"
    "@keyframes fv-wait{from{height:0;overflow:hidden}}</style>"  # a live widget arrives within that wait
)


def with_still(bundle: Any, pictures: Sequence[str | bytes]) -> Any:
    """Add SVG or PNG pictures to a widget's mime bundle, for a saved notebook that is read without a kernel."""
    data, metadata = bundle if isinstance(bundle, tuple) else (bundle, {})
    images = "".join(map(_image, pictures))
    if get_ipython() is not None:
        twin = f'{_TWIN_STYLE}<div class="fv-still" hidden style="display:none">{images}</div>'
        if _request().get("metadata", {}).get("cellId"):
            # Any HTML makes JupyterLab load MathJax, and the live widget would have to wait for that.
            place = display({}, raw=True, display_id=True)  # type: ignore[no-untyped-call]
            Timer(1, place.update, [{"text/html": twin}], {"raw": True}).start()
        else:
            display({"text/html": twin}, raw=True)  # type: ignore[no-untyped-call]
    first = pictures[0]
    plain = {"image/svg+xml": first} if isinstance(first, str) else {"image/png": base64.b64encode(first).decode()}
    return data | {"text/html": images} | plain, metadata


def _request() -> Any:
    return getattr(get_ipython(), "parent_header", {})


def _image(picture: str | bytes) -> str:
    kind, content = ("svg+xml", picture.encode()) if isinstance(picture, str) else ("png", picture)
    source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    return f'<img alt="A saved picture of this view. Run the cell to use it." style="max-width:100%" src="{source}">'


_runs: dict[str, tuple[str, list[Any]]] = {}  # a cell -> its latest run, and the widgets which that made


def close_on_rerun(widget: Any) -> None:
    """Close this widget when its cell runs again and makes another. ipywidgets would keep each one for ever."""
    request = _request()
    if cell := request.get("metadata", {}).get("cellId"):
        run, widgets = _runs.get(cell, ("", []))
        while widgets and run != request["header"]["msg_id"]:
            widgets.pop().close()
        _runs[cell] = request["header"]["msg_id"], [*widgets, widget]
