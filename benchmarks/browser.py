"""Times in a real browser: the first picture, beside Netron's, and the explorer's answers."""

import json
import logging
import math
import re
import statistics
import time

from tests.lab import LAPTOP

BOX = "document.querySelector('.fv-stage [data-key^=b]')"
_NETRON_BOX = "document.body?.classList.contains('default') && document.querySelector('.node')"
_KERNEL = "window.jupyterapp.shell.currentWidget.sessionContext.session.kernel"
_SETTLE_TIME = 1  # seconds for the browser and the kernel to finish what came before
# Runs `act`, and gives the seconds until the frame in which each probe's value has changed. That is null for a probe
# that is still the same `timeout` after the kernel has run `finish`, which it is asked only once an answer is overdue.
_TIME_ACTION = """async () => {{
    const probes = [{probes}], before = probes.map((probe) => probe()), times = probes.map(() => null);
    let end = Infinity;
    const overdue = setTimeout(async () => {{
        await {kernel}.requestExecute({{code: {finish!r}, silent: true}}).done;
        end = performance.now() + {timeout};
    }}, 3000);
    const start = performance.now();
    {act};
    while (times.includes(null) && performance.now() < end) {{
        await new Promise(requestAnimationFrame);
        if (performance.now() - start > 120000) throw new Error(`no answer: ${{times}}`);
        probes.forEach((probe, i) => {{
            const value = times[i] === null && probe();
            if (value && value !== before[i]) times[i] = (performance.now() - start) / 1000;
        }});
    }}
    clearTimeout(overdue);
    return times;
}}"""
_GRAPH = "[...document.querySelectorAll('.fv-stage [data-key]')].map((mark) => mark.outerHTML).join()"
_PLOTS = """(images => images.every((image) => image.src && image.complete && !image.closest('.fx-stale'))
    && images.map((image) => image.src).join())([...document.querySelectorAll('.fx-panel img[data-picture]')])"""


def time_action(page, act, *probes, finish="pass", timeout=math.inf):
    time.sleep(_SETTLE_TIME)
    probes, timeout = ", ".join(f"() => {probe}" for probe in probes), json.dumps(timeout * 1000)
    return page.evaluate(_TIME_ACTION.format(act=act, probes=probes, kernel=_KERNEL, finish=finish, timeout=timeout))


def first_picture(lab, model, imported=True):
    """From running the cell to the graph, in a new kernel."""
    notebook = lab.open(f"import foldviz as fv\nfv.load({str(model)!r})", run=False)
    notebook.execute("from foldviz import load\nfrom foldviz.drawing.viewer.widget import show" if imported else "pass")
    (seconds,) = time_action(notebook.page, "window.jupyterapp.commands.execute('notebook:run-all-cells')", BOX)
    notebook.close()
    return seconds


def netron_picture(lab, model):
    """From opening the page of a running Netron server to its graph."""
    import netron

    logging.disable(logging.INFO)  # it announces each server
    host, port = address = netron.start(str(model), address=("127.0.0.1", 0), browse=False)
    page = lab.browser.new_page(viewport=LAPTOP)
    page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())  # it sends usage reports
    page.context.add_cookies([{"name": "consent", "value": "1", "url": f"http://{host}:{port}"}])
    time.sleep(_SETTLE_TIME)
    page.goto(f"http://{host}:{port}", wait_until="commit")
    seconds = page.wait_for_function(f"() => {_NETRON_BOX} && performance.now()").json_value() / 1000
    page.close()
    netron.stop(address)
    return seconds


def explorer_latencies(lab, model, repeats):
    """Median seconds until the graph and the plots answer a step and a selection, and those of one inference."""
    notebook = lab.open(f"import foldviz as fv\nex = fv.explore({str(model)!r})\nex")
    page, times = notebook.page, {}
    page.wait_for_function(BOX)
    layers = notebook.evaluate("[node.name for node in ex.network.nodes if node.op == 'Conv']")
    for tab in ("Step", "Weights", "Activations"):
        notebook.execute(f"ex.tab = {tab!r}")
        for index in range(repeats):
            select = f"ex.layer = {layers[-1 - index]!r}"
            acts = {
                "step": "document.querySelector('[data-action=next]').click()",
                "selection": f"{_KERNEL}.requestExecute({{code: {select!r}, silent: true}})",
            }
            for name, act in acts.items():
                # Every other step only fuses an activation, which changes no plot.
                notebook.execute("while ex.stepper.pending[0].kind == 'activation': ex.position += 1")
                notebook.execute("ex.wait()")
                answers = time_action(page, act, _GRAPH, _PLOTS, finish="ex.wait()", timeout=1)
                times.setdefault((name, tab), []).append(answers)
    notebook.execute("ex.wait()")
    notebook.execute(
        "import onnxruntime, timeit\nfrom foldviz.runtime.data.random_inputs import random_feeds\n"
        f"session, feeds = onnxruntime.InferenceSession({str(model)!r}), random_feeds(ex.original)"
    )
    inference = statistics.median(
        notebook.evaluate("timeit.repeat(lambda: session.run(None, feeds), number=1, repeat=21)")
    )
    notebook.close()
    return {key: list(map(_median, zip(*rows, strict=True))) for key, rows in times.items()}, inference


def _median(times):
    """Of the acts that changed the picture. NaN if none did."""
    return statistics.median([seconds for seconds in times if seconds is not None] or [math.nan])


_WATCH_STALLS = """window.stalls = [];
    new PerformanceObserver((list) => stalls.push(...list.getEntries().map((task) => task.duration / 1000)))
        .observe({type: "longtask"})"""
_PING = f"""async () => {{
    const start = performance.now();
    await {_KERNEL}.requestExecute({{code: "pass", silent: true}}).done;
    return (performance.now() - start) / 1000;
}}"""
_LATE_PING = f"setTimeout(() => ({_PING})().then(() => window.pinged = performance.now()), 100)"
_VIEW = "document.querySelector('.fv-stage svg > g').getAttribute('transform')"
_WHEEL = """const stage = document.querySelector('.fv-stage');
    stage.focus();
    stage.dispatchEvent(new WheelEvent('wheel', {deltaY: 5000}))"""
_STATUS = "document.querySelector('.fx-status').textContent"


def large_graph(lab, model):
    """For each thing that a user does: the seconds until it is answered, and the longest that the page stood still.

    The comparison that the first step starts runs in the background of all that follows.
    """
    notebook = lab.open(f"import foldviz as fv\nex = fv.explore({str(model)!r})\nex", run=False)
    notebook.execute("from foldviz import explore")
    page, rows = notebook.page, {}
    page.evaluate(_WATCH_STALLS)

    def record(name, seconds):
        time.sleep(_SETTLE_TIME)
        rows[name] = seconds, page.evaluate("Math.max(0, ...stalls.splice(0))")

    def click(action):
        return f"document.querySelector('[data-action={action}]').click()"

    def record_with_ping(name, act, probe):
        """An empty cell is sent just after the action, to show whether the kernel answers meanwhile."""
        seconds, ping = time_action(page, f"{act}; {_LATE_PING}", probe, "window.pinged")
        record(name, seconds)
        rows[f"{name}: an empty cell, sent 0.1 s later"] = ping - 0.1, rows[name][1]

    record_with_ping("open", "window.jupyterapp.commands.execute('notebook:run-all-cells')", BOX)
    notebook.execute("pass")
    record("pan", *time_action(page, _WHEEL, _VIEW))
    record("first step", *time_action(page, click("next"), _GRAPH))
    record("next step", *time_action(page, click("next"), _GRAPH))
    record("slowest of 50 empty cells", max(time.sleep(0.1) or page.evaluate(_PING) for _ in range(50)))
    record_with_ping("Fold all", click("fold_all"), _GRAPH)
    record("Stop the comparison", *time_action(page, click("stop"), f"{_STATUS}.includes('stopped')"))
    record("Measure again", *time_action(page, click("resume"), f"{_STATUS}.includes('rounding')"))
    notebook.close()
    return rows
