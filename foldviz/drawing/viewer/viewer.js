// The viewer: a stage with its toolbar, minimap, legend and panel. Its host is a widget or a plain page.

const toMark = ([x, y, width, height, svg, tone, text, links]) => ({ x, y, width, height, svg, tone, text, links });
const toMarks = (plain) => new Map(Object.entries(plain).map(([key, mark]) => [key, mark && toMark(mark)]));

class Viewer {
  selected = "";
  lit = null; // the subject of the pattern under the pointer
  summary = null;
  details = null;
  wantsPanel = false;
  opensPanel = true; // whether a selection opens the panel unasked
  theme = "auto";

  /** The host has `onSelect(key)` and `onTheme(chosen, shown)`. With a kernel, it has `send(action, value)` too. */
  constructor(parent, host) {
    this.host = host;
    this.life = new AbortController();
    const { signal } = this.life;
    this.stage = new Stage({
      signal,
      decorate: (key, element) => this.decorate(key, element),
      onDraw: () => this.minimap.draw(this.selected),
      onClick: (target) => this.click(target),
    });
    this.minimap = new Minimap(this.stage, signal);
    this.search = new Search(this);
    this.panel = h("aside", { className: "fv-panel", hidden: true });
    this.notices = div("fv-notices");
    this.legend = div("fv-legend");
    const main = div("fv-main", this.stage.element, this.minimap.element);
    const body = div("fv-body", main, this.panel);
    this.root = div(host.send ? "fv fv-live" : "fv", this.toolbar(), this.notices, body, this.legend);
    this.root.dataset.lmSuppressShortcuts = true; // or JupyterLab would take the keys for its own
    parent.append(this.root);

    this.stage.element.addEventListener("keydown", (event) => press(this, event), { signal });
    this.stage.element.addEventListener("pointerover", (event) => this.hover(event.target), { signal });
    this.stage.element.addEventListener("pointerleave", () => this.hover(this.root), { signal });
    const resizes = new ResizeObserver(() => this.resized());
    resizes.observe(this.stage.element);
    const themes = new MutationObserver(() => this.setTheme(this.theme));
    for (const element of [document.body, document.documentElement]) themes.observe(element, { attributes: true });
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.setTheme(this.theme), { signal });
    signal.addEventListener("abort", () => [resizes, themes].forEach((observer) => observer.disconnect()));
  }

  close() {
    this.life.abort();
    cancelAnimationFrame(this.stage.frame);
    this.root.remove();
  }

  toolbar() {
    const { stage } = this;
    const send = (action, value) => () => this.host.send(action, value);
    this.backward = [
      iconButton("first", "Undo all", send("move", "start")),
      iconButton("back", "Back (,)", send("move", "back")),
    ];
    this.forward = [
      iconButton("next", "Next step (.)", send("move", "next")),
      h("button", { className: "fv-primary", onclick: send("move", "end") }, "Fold all"),
    ];
    this.position = h("span", { className: "fv-position" });
    this.steps = h("div", { className: "fv-steps", hidden: true }, ...this.backward, this.position, ...this.forward);
    this.title = h("span", { className: "fv-file" });
    this.groups = iconButton("groups", "Collapse or open all groups", send("groups"));
    this.gaps = iconButton("gaps", "Close the gaps that folded layers left", send("gaps"));
    this.groups.hidden = this.gaps.hidden = true;
    const roomy = (button) => Object.assign(button, { className: "fv-roomy" });
    const flip = () => this.setTheme(this.root.dataset.theme === "dark" ? "light" : "dark");
    return div(
      "fv-bar",
      this.title,
      this.steps,
      this.search.element,
      this.gaps,
      iconButton("out", "Zoom out (−)", () => stage.zoomBy(1 / 1.3)),
      iconButton("in", "Zoom in (+)", () => stage.zoomBy(1.3)),
      iconButton("fit", "Fit all, or back to reading size (F)", () => this.fit()),
      this.groups,
      iconButton("panel", "The selected layer's attributes and weights (I)", () => this.togglePanel(this.panel.hidden)),
      roomy(iconButton("theme", "Light or dark", flip)),
      roomy(iconButton("keys", "Keys", () => this.showPanel(this.panel.shown === HELP ? null : HELP))),
    );
  }

  /** Show a new state. */
  show(marks, summary) {
    const { stage } = this;
    const before = this.summary;
    // If the layout had to change, what was just clicked keeps its place on the screen.
    const spot = (key) => stage.marks.get(`g${key}`) ?? stage.marks.get(`b${key}`);
    const lasts = (key) => marks.has(key) || marks.has(`${key[0] === "g" ? "b" : "g"}${key.slice(1)}`);
    const lasting = [...stage.marks]
      .filter(([key]) => "gb".includes(key[0]) && lasts(key))
      .map(([key, mark]) => [key.slice(1), mark]);
    const anchor = this.toggled ?? stage.nearest(lasting);
    const from = spot(anchor);
    stage.setMarks(marks);
    const to = spot(anchor);
    if (from && to) {
      const [dx, dy] = [to.x + to.width / 2 - from.x - from.width / 2, to.y - from.y];
      const shifted = (camera) => camera && { ...camera, x: camera.x + dx, y: camera.y + dy };
      [stage.camera, stage.goal] = [shifted(stage.camera), shifted(stage.goal)];
    }
    this.summary = summary;
    this.showSummary(before);
    this.minimap.invalidate();
    this.search.update();
    if (!this.placed || !to) this.place();
    else if (summary.follow && summary.moves !== before.moves) stage.reveal(summary.follow);
    else stage.look({});
    this.toggled = null;
    stage.draw();
  }

  showSummary(before) {
    const { name, steps, grouped, gaps, moves } = this.summary;
    this.title.textContent = this.title.title = name;
    this.stage.element.ariaLabel = `The graph of ${name}`;
    this.root.dataset.moves = moves ?? 0;
    this.groups.hidden = !(grouped && this.host.send);
    this.gaps.hidden = !(gaps && this.host.send);
    this.steps.hidden = !steps?.[1];
    if (steps) {
      this.position.textContent = `step ${steps[0]} of ${steps[1]}`;
      for (const button of this.backward) button.disabled = steps[0] === 0;
      for (const button of this.forward) button.disabled = steps[0] === steps[1];
    }
    this.legend.replaceChildren(...legendContent(this.summary, (kind) => this.visitPattern(kind)));
    this.legend.hidden = !this.legend.childElementCount;
    const notices = (summary) => summary && JSON.stringify([summary.notes, summary.inexact, summary.problem]);
    if (notices(before) !== notices(this.summary)) this.notices.replaceChildren(...noticeContent(this.summary));
  }

  /** The first look, which has to wait until the stage has a size. */
  place() {
    this.placed = Boolean(this.stage.width && this.summary);
    if (!this.placed) return;
    this.stage.home();
    this.stage.reveal(this.selected || this.summary.latest);
  }

  resized() {
    const { stage } = this;
    if (!stage.height) return;
    // The top edge stays, so that a panel which opens below moves nothing.
    const grown = stage.height - (this.lastHeight ?? stage.height);
    this.lastHeight = stage.height;
    this.minimap.invalidate();
    if (!this.placed) return this.place();
    stage.pan(0, grown / 2);
    if (this.opened) stage.reveal(this.selected);
    this.opened = false;
  }

  fit() {
    const { stage } = this;
    if (stage.camera.zoom > stage.fitting * 1.01 || stage.fitting > 0.8) return stage.fit();
    stage.home();
    stage.reveal(this.selected);
  }

  setTheme(theme) {
    const shown = theme === "auto" ? hostTheme() : theme;
    if (theme === this.theme && shown === this.root.dataset.theme) return;
    this.theme = theme;
    this.root.dataset.theme = shown;
    this.minimap.invalidate();
    this.stage.draw();
    this.host.onTheme(theme, shown);
  }

  /** Show a selection that came from the host. */
  setSelected(key, reveal = true) {
    if (key === this.selected) return;
    this.selected = key;
    this.stage.redecorate();
    if (reveal) this.stage.reveal(key);
    this.stage.draw();
  }

  /** Select on the user's behalf. */
  select(key, reveal = true) {
    this.setSelected(key, reveal);
    this.host.onSelect(key);
    this.setDetails(this.details);
  }

  setDetails(details) {
    this.details = details;
    // A narrow viewer has little room to spare, so there the panel waits to be asked for.
    const wanted = this.wantsPanel || (this.opensPanel && this.root.clientWidth > 700 && !this.dismissed);
    if (!wanted || !this.selected) this.showPanel(null);
    else if (details?.key === this.selected) this.showPanel(details);
  }

  showPanel(details) {
    this.opened = this.panel.hidden && Boolean(details);
    this.panel.hidden = !details;
    this.panel.shown = details;
    const actions = {
      close: () => this.togglePanel(false),
      select: (key) => this.select(key),
      fold: this.host.send && ((key) => this.host.send("fold", key)),
    };
    this.panel.replaceChildren(...(details ? panelContent(details, actions) : []));
  }

  togglePanel(open) {
    [this.wantsPanel, this.dismissed] = [open, !open];
    if (open && !this.selected) walk(this, 0, 0);
    this.setDetails(this.details);
    this.stage.element.focus({ preventScroll: true });
  }

  decorate(key, element) {
    const box = key[0] === "b" && key.slice(1);
    element.classList.toggle("fv-selected", box === this.selected);
    element.classList.toggle("fv-found", this.search.found.has(box));
    element.classList.toggle("fv-lit", key[0] === "p" && element.mark.links[0] === this.lit);
  }

  /** What lies under the pointer: the mark's level and name, and the subject of its pattern if it is part of one. */
  identify(target) {
    const element = target.closest(".fv-stage [data-key]");
    const [level, name] = element ? [element.dataset.key[0], element.dataset.key.slice(1)] : ["", ""];
    const subject = level === "p" ? element.mark.links[0] : target.closest(".fv-badge") ? name : null;
    return { level, name, subject };
  }

  hover(target) {
    const { subject } = this.identify(target);
    if (subject === this.lit) return;
    this.lit = subject;
    this.stage.redecorate();
  }

  click(target) {
    const { level, name, subject } = this.identify(target);
    if (subject !== null && this.act(subject)) return;
    if (this.host.send && (level === "g" || (level === "b" && this.isGroup(name)))) return this.toggle(name);
    const key = subject ?? (level === "b" ? (this.stage.marks.get(`b${name}`)?.links[0] ?? name) : "");
    if (key && this.opensPanel) this.wantsPanel = true;
    this.select(key, false);
  }

  isGroup(key) {
    return key.startsWith("\ngroup ");
  }

  toggle(group) {
    this.toggled = group;
    this.host.send("toggle", group);
  }

  /** Fold the pattern at a box, if there is one that can fold. */
  act(key) {
    const tone = this.stage.marks.get(`p0\t${key}`)?.tone;
    const possible = Boolean(this.host.send && tone && tone !== "blocked");
    if (possible) this.host.send("fold", key);
    return possible;
  }

  visitPattern(kind) {
    const keys = this.stage.boxes().map(([key]) => key);
    const subjects = keys.filter((key) => this.stage.marks.get(`p0\t${key}`)?.tone === kind);
    if (subjects.length) this.select(subjects[(subjects.indexOf(this.selected) + 1) % subjects.length]);
  }
}
