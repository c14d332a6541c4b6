// Stepping through a folding with no kernel. Python has drawn every state and written every panel.

const part = (id) => document.getElementById(id);

function showSteps({ states, panels, stepOf, position }) {
  const [last, stepAt] = [states.length - 1, new Map(stepOf)];
  const viewer = new Viewer(part("graph"), {
    onTheme() {},
    onSelect: (key) => stepAt.has(key) && goto(stepAt.get(key)),
  });
  viewer.setTheme(document.body.dataset.theme);

  function goto(wanted) {
    position = clamp(wanted, 0, last);
    const marks = new Map();
    for (const state of states.slice(position).reverse()) {
      for (const [key, mark] of (state.changes ??= toMarks(state.marks))) mark ? marks.set(key, mark) : marks.delete(key);
    }
    const { summary, counts } = states[position];
    viewer.setSelected("");
    viewer.show(marks, { ...summary, follow: summary.latest, moves: position });
    part("counts").textContent = counts;
    part("position").textContent = `step ${position} of ${last}`;
    part("slider").value = position;
    [part("back").disabled, part("next").disabled] = [position === 0, position === last];
    showPanel(panels[position]);
  }

  part("back").onclick = () => goto(position - 1);
  part("next").onclick = () => goto(position + 1);
  part("slider").oninput = ({ target }) => goto(target.valueAsNumber);
  part("panel").onclick = ({ target }) => target.dataset.action && goto(JSON.parse(target.dataset.arguments).position);
  document.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step && !event.altKey && !event.target.closest("input, select, .fv-stage")) goto(position + step);
  });
  goto(position);
}

function showPanel({ html, formulas = [] }) {
  part("panel").innerHTML = html;
  part("panel").scrollTop = 0;
  const plots = PlotReadout.embedded(part("panel"), { select: ({ channel }) => showChannel(channel) });

  /** A channel with no formula of its own only has its numbers printed under the plot. */
  function showChannel(channel) {
    for (const plot of plots) if (plot.figure.dataset.selects) plot.markChannel(channel);
    const found = formulas.find(([each]) => each === channel);
    if (!found) return;
    [, part("formula").innerHTML, part("parameters").innerHTML] = found;
    if (part("channel")) part("channel").value = channel;
  }
  part("channel")?.addEventListener("change", ({ target }) => showChannel(Number(target.value)));
  if (formulas.length) showChannel(formulas[0][0]);
}

unpack(fromBase64(document.querySelector("main").dataset.steps)).then(showSteps);
