// A plot's readout: the values under the pointer, the selected mark's numbers, and dragging to zoom.
// The plot is a picture. plots/readout.py says where its marks are and what they stand for.

const MIN_DRAG = 6; // pixels; a shorter drag is a click
const MIN_SPAN = 4; // marks

class PlotReadout {
  static #all = new WeakMap();

  /** The readout of a figure. The host has `select(target, figure)`, and with a kernel `zoom(span, figure)`. */
  static of(figure, host) {
    const caption = figure.querySelector(".fx-readout");
    if (!PlotReadout.#all.has(caption)) PlotReadout.#all.set(caption, new PlotReadout(figure, caption, host));
    return PlotReadout.#all.get(caption);
  }

  /** Those of the figures under `root` that carry their data with them, as in a file. */
  static embedded(root, host) {
    return [...root.querySelectorAll(".fx-figure")].map((figure) =>
      PlotReadout.of(figure, host).show(figure.querySelector("script").textContent),
    );
  }

  constructor(figure, caption, host) {
    Object.assign(this, { figure, host });
    const add = (parent, name, className) =>
      parent.appendChild(Object.assign(document.createElement(name), { className }));
    this.overlay = add(caption, "div", "fx-overlay");
    for (const name of ["pin", "ring", "brush", "tip"]) {
      this[name] = Object.assign(add(this.overlay, "div", `fx-${name}`), { hidden: true });
    }
    const line = add(caption, "div", "fx-caption");
    this.printed = Object.assign(add(line, "span", "fx-printed"), { ariaLive: "polite" });
    this.link = Object.assign(add(line, "button", "fx-link"), { onclick: () => this.choose(this.data.largest) });
    Object.assign(this.overlay, { tabIndex: 0, role: "application", ariaLabel: "The plot. Arrow keys select." });
    this.listen();
    this.show();
  }

  /** `json` is that of the picture on show. Without it, the plot does not answer. */
  show(json = "null") {
    if (json === this.json) return this;
    [this.json, this.data] = [json, JSON.parse(json)];
    const largest = this.data?.largest ?? null;
    this.link.hidden = largest === null;
    if (largest !== null) this.link.textContent = `${this.data.superlative}: ${this.name(largest)}`;
    this.mark(this.data?.selected ?? null);
    this.hover(this.pointer);
    return this;
  }

  target(index) {
    const { channels, layers, names } = this.data;
    return { ...(layers && { layer: names[layers[index]][1] }), ...(channels && { channel: channels[index] }) };
  }

  name(index) {
    const { channels, layers, names, noun } = this.data;
    return [layers && names[layers[index]][0], channels && `${noun} ${channels[index]}`].filter(Boolean).join(", ");
  }

  lines(index) {
    return [this.name(index), ...this.data.values.map(([label, texts]) => `${label} ${texts[index]}`)].filter(Boolean);
  }

  /** Whether a mark lies within the zoom. The selected and the largest are known even if they do not. */
  visible(index) {
    const [[left, right], [first, last]] = [this.data.boxes[index], this.data.frame];
    return right >= first && left <= last;
  }

  place(element, box) {
    element.hidden = !box;
    if (!box) return;
    const [left, right, top, bottom] = box.map((value) => (100 * value) / this.data.units);
    element.style.inset = `${top}% ${100 - right}% ${100 - bottom}% ${left}%`;
  }

  /** Print a mark's numbers, or with null those of none. */
  mark(index) {
    this.marked = index;
    const unbroken = (line) => line.replaceAll(" ", "\u00a0");
    this.printed.textContent = index === null ? "" : this.lines(index).map(unbroken).join(" · ");
    this.place(this.pin, index !== null && this.visible(index) && this.data.boxes[index]);
  }

  markChannel(channel) {
    const index = this.data?.channels?.indexOf(channel) ?? -1;
    this.mark(index < 0 ? null : index);
  }

  choose(index) {
    this.mark(index);
    if (!this.visible(index)) this.zoomAround(index, 1);
    if (this.figure.dataset.selects) this.host.select(this.target(index), this.figure);
  }

  /** Choose the next mark in sight, to the right (1) or to the left (-1). */
  advance(step) {
    const seen = [...this.data.boxes.keys()].filter((index) => this.visible(index));
    const next = seen.includes(this.marked) ? seen[seen.indexOf(this.marked) + step] : seen[0];
    if (next !== undefined) this.choose(next);
  }

  /** A pointer's place, in the readout's units. */
  locate({ clientX, clientY }) {
    const { left, top, width, height } = this.overlay.getBoundingClientRect();
    return [((clientX - left) / width) * this.data.units, ((clientY - top) / height) * this.data.units];
  }

  nearest(event) {
    const [x, y] = this.locate(event);
    const aspect = this.overlay.clientHeight / this.overlay.clientWidth;
    let [best, least] = [null, Infinity];
    this.data.boxes.forEach(([left, right, top, bottom], index) => {
      const distance = Math.hypot(Math.max(left - x, 0, x - right), aspect * Math.max(top - y, 0, y - bottom));
      if (distance < least && this.visible(index)) [best, least] = [index, distance];
    });
    return best;
  }

  hover(event) {
    this.pointer = event;
    const index = event && this.data ? this.nearest(event) : null;
    this.place(this.ring, index !== null && this.data.boxes[index]);
    this.tip.hidden = index === null;
    if (index === null) return;
    this.tip.textContent = this.lines(index).join("\n");
    // Beside the pointer, and inside the picture.
    const { left, top, width, height } = this.overlay.getBoundingClientRect();
    const [x, y, { offsetWidth, offsetHeight }] = [event.clientX - left, event.clientY - top, this.tip];
    this.tip.style.left = `${Math.max(x + offsetWidth + 14 < width ? x + 14 : x - offsetWidth - 14, 0)}px`;
    this.tip.style.top = `${Math.max(Math.min(y + 10, height - offsetHeight), 0)}px`;
  }

  get zooms() {
    return Boolean(this.host.zoom && this.figure.dataset.axis);
  }

  /** From the readout's units to the x axis' own. */
  position(x) {
    const [[left, right], [first, last]] = [this.data.frame, this.data.limits];
    return first + ((x - left) / (right - left)) * (last - first);
  }

  /** Show so many marks around a place on the x axis, and stay within the axis. */
  zoomTo(middle, count) {
    const { places } = this.data;
    const width = Math.min(Math.max(Math.round(count), MIN_SPAN), places);
    const first = Math.min(Math.max(Math.round(middle - (width - 1) / 2), 0), places - width);
    if (this.zooms) this.host.zoom(width < places ? [first, first + width - 1] : null, this.figure);
  }

  zoomAround(index, factor) {
    const [[first, last], [left, right] = []] = [this.data.limits, this.data.boxes[index]];
    const middle = index === null ? (first + last) / 2 : this.position((left + right) / 2);
    this.zoomTo(middle, (last - first) * factor);
  }

  listen() {
    const on = (type, handler) => this.overlay.addEventListener(type, handler);
    let press = null;
    const dragged = (event) => press && this.zooms && Math.abs(event.clientX - press.clientX) >= MIN_DRAG;
    const brushed = (event) => {
      const [left, right] = this.data.frame;
      return [press, event].map((each) => Math.min(Math.max(this.locate(each)[0], left), right)).sort((a, b) => a - b);
    };
    const release = () => ([press, this.brush.hidden] = [null, true]);
    on("pointerdown", (event) => {
      if (event.button) return;
      press = event;
      this.overlay.setPointerCapture(event.pointerId);
    });
    on("pointermove", (event) => {
      const dragging = this.data && dragged(event);
      this.place(this.brush, dragging && [...brushed(event), ...this.data.frame.slice(2)]);
      this.hover(dragging ? null : event);
    });
    on("pointerup", (event) => {
      if (this.data && dragged(event)) {
        const [from, to] = brushed(event).map((x) => this.position(x));
        this.zoomTo((from + to) / 2, to - from);
      } else if (this.data && press) {
        const index = this.nearest(event);
        if (index !== null) this.choose(index);
      }
      release();
    });
    on("pointercancel", release);
    on("pointerleave", () => this.hover(null));
    on("keydown", (event) => {
      if (!this.data || event.ctrlKey || event.metaKey || event.altKey) return;
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      const factor = { "+": 1 / 3, "=": 1 / 3, "-": 3 }[event.key];
      if (step) this.advance(step);
      else if (factor) this.zoomAround(this.marked, factor);
      else return;
      event.preventDefault();
      event.stopPropagation();
    });
  }
}
