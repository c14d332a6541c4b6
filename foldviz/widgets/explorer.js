// The explorer's frame. Python holds all the state and writes the HTML; this file places it and reports what is clicked.

const icon = (path) => `<svg viewBox="0 0 16 16" aria-hidden="true"><path d="${path}"/></svg>`;
const tool = (action, label, path) =>
  `<button class="fx-tool" data-action="${action}" title="${label}" aria-label="${label}">${icon(path)}</button>`;
const PLAY = "M4.5 2.8v10.4L13 8z";
const PAUSE = "M5.5 3v10M10.5 3v10";
const PLAY_INTERVAL = 900; // milliseconds

const FRAME = `
  <header class="fx-header"><div class="fx-head"></div><div class="fx-status" role="status"></div></header>
  <div class="fx-toolbar">
    ${tool("restart", "To the start", "M4 3v10M12 3 7 8l5 5")}
    ${tool("back", "Back", "M10.5 3 5.5 8l5 5")}
    ${tool("play", "Play", PLAY)}
    ${tool("next", "Next", "M5.5 3l5 5-5 5")}
    <span class="fx-count"></span>
    <input class="fx-slider" type="range" min="0" aria-label="Step">
    <button class="fx-button" data-action="undo" title="Take back the last change to the steps">Undo</button>
    <button class="fx-button fx-primary" data-action="fold_all">Fold all</button>
  </div>
  <div class="fx-notice" role="alert"></div>
  <div class="fx-body">
    <div class="fx-graphs"></div>
    <div class="fx-side"><nav class="fx-tabs" role="tablist"></nav><div class="fx-panel" role="tabpanel"></div></div>
  </div>`;

// Change only what differs, so that focus, half-typed text and a click in progress outlive an update.
function morph(old, fresh) {
  const children = [...fresh.childNodes];
  while (old.childNodes.length > children.length) old.lastChild.remove();
  children.forEach((child, index) => {
    const present = old.childNodes[index];
    if (!present) return old.append(child);
    if (present.isEqualNode(child) || (present.dataset?.keep && child.dataset?.keep)) return; // a script fills it
    if (present.nodeName !== child.nodeName || !child.attributes) return present.replaceWith(child);
    const keepsPicture = present.matches("img[data-picture]") && child.matches("img[data-picture]");
    const valueChanged = present.getAttribute("value") !== child.getAttribute("value");
    for (const name of present.getAttributeNames()) {
      if (!child.hasAttribute(name) && !(keepsPicture && name === "src")) present.removeAttribute(name);
    }
    for (const { name, value } of child.attributes) present.setAttribute(name, value);
    const inUse = present.dataset.action && present === document.activeElement; // `showValues` sees to that one
    if (valueChanged && present.matches("input") && !inUse) present.value = child.getAttribute("value");
    morph(present, child);
  });
}

function fill(element, html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  morph(element, template.content);
}

async function render({ model, el, host, signal }) {
  watchKernel({ model, el, signal });
  const root = el.appendChild(document.createElement("div"));
  root.className = "fx fx-explorer";
  root.dataset.lmSuppressShortcuts = "true"; // typing here must not reach the notebook's shortcuts
  root.innerHTML = FRAME;
  const part = (name) => root.querySelector(`.fx-${name}`);
  const button = (action) => part("toolbar").querySelector(`[data-action=${action}]`);
  const watch = (trait, show) => (model.on(`change:${trait}`, show), show());
  const [panel, slider] = [part("panel"), part("slider")];

  // Requests go one at a time. Of those that state a place, such as a dragged slider's, only the newest waits.
  const waiting = [];
  const sender = Math.random();
  let inFlight = false;
  function flush() {
    root.classList.toggle("fx-busy", inFlight || waiting.length > 0);
    if (inFlight || !waiting.length) return;
    inFlight = true;
    model.send({ ...waiting.shift(), sender });
  }
  function ask(action, args = {}, replaces = false) {
    if (replaces && waiting.at(-1)?.action === action) waiting.pop();
    waiting.push({ action, arguments: args });
    flush();
  }
  model.on("msg:custom", (reply) => {
    if (reply.sender !== sender) return;
    inFlight = false;
    flush();
    showToolbar();
    showValues();
  });

  // Once all that was typed has been answered, a field shows the value that is in force.
  function showValues() {
    for (const field of inFlight ? [] : panel.querySelectorAll("input[data-action]")) {
      if (field.value || field !== document.activeElement) field.value = field.defaultValue;
    }
  }

  let player = null;
  function play(on) {
    clearInterval(player);
    player = on ? setInterval(() => inFlight || ask("next"), PLAY_INTERVAL) : null;
    button("play").innerHTML = icon(on ? PAUSE : PLAY);
    button("play").title = button("play").ariaLabel = on ? "Pause" : "Play";
    if (on) ask("next");
  }
  signal.addEventListener("abort", () => play(false));

  function showToolbar() {
    const { position, steps, undoable } = model.get("_frame");
    part("toolbar").hidden = steps === undefined;
    part("count").textContent = `step ${position} of ${steps}`;
    slider.max = steps;
    if (!inFlight) slider.value = position;
    for (const action of ["restart", "back"]) button(action).disabled = !position;
    button("undo").disabled = !undoable;
    for (const action of ["play", "next", "fold_all"]) button(action).disabled = position === steps;
    if (position === steps) play(false);
  }

  const showPictures = () => showPlots(panel, model.get("_pictures"), shown, ask);

  let shown = {};
  watch("_frame", () => {
    const frame = model.get("_frame");
    root.style.setProperty("--fx-height", `${frame.height}px`);
    root.dataset.mode = frame.mode;
    panel.classList.toggle("fx-stale", frame.stale);
    root.classList.toggle("fx-inexact", frame.inexact);
    for (const name of ["head", "notice", "tabs"]) fill(part(name), frame[name]);
    if (frame.tab !== shown.tab) {
      panel.replaceChildren();
      panel.scrollTop = 0;
    }
    fill(panel, frame.panel);
    const current = panel.querySelector("table:not(.fx-below-plots) tr[aria-selected]");
    if (current && frame.layer !== shown.layer && frame.tab === shown.tab) {
      const offset = current.getBoundingClientRect().top - panel.getBoundingClientRect().top;
      if (offset < 0 || offset > panel.clientHeight) panel.scrollTop += offset - panel.clientHeight / 2;
    }
    shown = frame;
    showToolbar();
    showValues();
    showPictures();
  });
  watch("_pictures", showPictures);
  watch("_status", () => {
    const [status, height] = [part("status"), part("status").offsetHeight];
    fill(status, model.get("_status"));
    // Between two verdicts it keeps its height, or the buttons would move under the pointer.
    status.style.minHeight = status.querySelector("progress") && height ? `${height}px` : "";
  });

  const request = (element, more, replaces) =>
    ask(element.dataset.action, { ...JSON.parse(element.dataset.arguments ?? "{}"), ...more }, replaces);
  root.addEventListener("click", (event) => {
    // The first click of a double click may have put another button under the pointer. Only the toolbar stays put.
    if (event.detail > 1 && event.target.closest(".fx-button") && !part("toolbar").contains(event.target)) {
      return event.preventDefault();
    }
    const target = event.target.closest("[data-action]:not(form, input)");
    if (!target) return;
    if (target.dataset.action === "play") return play(!player);
    if (part("toolbar").contains(target)) play(false);
    request(target);
  });
  root.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    if (event.target.matches("tr[data-action]")) request(event.target);
    if (event.target.matches("form[data-action] input")) {
      event.preventDefault(); // JupyterLab would swallow the key before the browser submits the form
      event.target.form.requestSubmit();
    }
  });
  let drag = Math.random(); // the same for all the moves of one drag, which Undo takes back together
  slider.addEventListener("change", () => (drag = Math.random()));
  root.addEventListener("input", ({ target }) => {
    if (target === slider) return play(false), ask("goto", { position: slider.valueAsNumber, drag }, true);
    // A question about saving is about the name that was there.
    if (target.form && part("notice").querySelector("[data-action=confirm]")) ask("dismiss", {}, true);
    if (!target.dataset.action || Number.isNaN(target.valueAsNumber)) return;
    const value = Math.min(Math.max(Math.round(target.valueAsNumber), target.min), target.max);
    request(target, { [target.name]: value }, true);
  });
  root.addEventListener("focusout", () => setTimeout(showValues));
  root.addEventListener("submit", (event) => {
    if (!event.target.dataset.action) return;
    event.preventDefault();
    request(event.target, Object.fromEntries(new FormData(event.target)));
  });

  // Plots are drawn for the pixels that they get.
  const resizing = new ResizeObserver(() => {
    if (panel.clientWidth) ask("resize", { width: panel.clientWidth, scale: devicePixelRatio }, true);
  });
  signal.addEventListener("abort", () => resizing.disconnect());

  // The graphs are widgets of their own. Another file, or another format to fold for, brings new ones.
  let mounted = null;
  async function mount() {
    mounted?.abort();
    mounted = new AbortController();
    const life = AbortSignal.any([signal, mounted.signal]);
    const references = model.get("_graphs");
    const panes = references.map(() => document.createElement("div"));
    part("graphs").replaceChildren(...panes);
    for (const [index, reference] of references.entries()) {
      panes[index].dataset.caption = ["Original", "Converted"][index];
      const graph = await host.getWidget(reference);
      await graph.render({ el: panes[index].appendChild(document.createElement("div")), signal: life });
    }
    if (!references.length) return;
    const graph = await host.getModel(references[0]);
    const showTheme = () => (root.dataset.theme = graph.get("shown_theme"));
    graph.on("change:shown_theme", showTheme);
    showTheme();
  }
  root.dataset.theme = document.body.dataset.jpThemeLight === "false" ? "dark" : "light";
  watch("_graphs", mount);
  resizing.observe(panel);
}

export default { render };
