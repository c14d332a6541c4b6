// The camera and the visible marks. Only those are in the DOM, so a large graph draws as fast as a small one.

const LEVELS = "gpeb"; // frames, patterns, edges and boxes, from the bottom up
const MOST_MARKS = 1400; // with more in sight, their text is too small to read, and a canvas sketches them
const PAD = 22;

class Stage {
  marks = new Map();
  mounted = new Map();
  bounds = { x: 0, y: 0, width: 1, height: 1 };
  camera = { x: 0, y: 0, zoom: 1 }; // the point of the graph at the middle of the stage
  goal = null;

  /** `decorate(key, element)` marks an element's state; `onDraw()` follows each frame. */
  constructor({ decorate, onDraw, onClick, signal }) {
    Object.assign(this, { decorate, onDraw });
    this.world = svgElement("g");
    this.levels = Object.fromEntries([...LEVELS].map((level) => [level, this.world.appendChild(svgElement("g"))]));
    const svg = svgElement("svg");
    svg.append(this.world);
    this.sketch = h("canvas");
    this.element = h("div", { className: "fv-stage", tabIndex: 0, role: "application" }, this.sketch, svg);
    this.listen(onClick, signal);
  }

  get width() {
    return this.element.clientWidth;
  }
  get height() {
    return this.element.clientHeight;
  }

  get sight() {
    const [width, height] = [this.width / this.camera.zoom, this.height / this.camera.zoom];
    return { x: this.camera.x - width / 2, y: this.camera.y - height / 2, width, height };
  }

  /** The boxes as [name, mark], without the places that folded ones left. */
  boxes() {
    return [...this.marks]
      .filter(([key, mark]) => key[0] === "b" && mark.text)
      .map(([key, mark]) => [key.slice(1), mark]);
  }

  nearest(boxes, { x, y } = this.camera) {
    const distance = ([, mark]) => Math.abs(mark.x - x) + 2 * Math.abs(mark.y - y);
    return boxes.reduce((best, box) => (distance(box) < distance(best) ? box : best), boxes[0])?.[0];
  }

  setMarks(marks) {
    const before = this.marks;
    this.marks = marks;
    let [left, top, right, bottom] = marks.size ? [Infinity, Infinity, -Infinity, -Infinity] : [0, 0, 1, 1];
    for (const { x, y, width, height } of marks.values()) {
      left = Math.min(left, x);
      top = Math.min(top, y);
      right = Math.max(right, x + width);
      bottom = Math.max(bottom, y + height);
    }
    this.bounds = { x: left - PAD, y: top - PAD, width: right - left + 2 * PAD, height: bottom - top + 2 * PAD };
    for (const [key, element] of this.mounted) {
      const mark = marks.get(key);
      if (["svg", "x", "y"].every((field) => mark?.[field] === before.get(key)[field])) continue;
      this.mounted.delete(key);
      const host = key[0] === "b" && before.get(key).text && marks.get(`b${mark?.links[0]}`);
      if (host && !reducedMotion()) this.merge(element, before.get(key), host);
      else element.remove();
    }
  }

  /** Slide a box that has folded into the one that took it in. */
  merge(element, from, host) {
    const shift = `translate(${host.x - from.x}px, ${host.y + host.height - from.height - from.y}px)`;
    element.classList.add("fv-leaving");
    delete element.dataset.key; // a quick Back brings the real box while this one is still on its way
    const frames = [
      { transform: "none", opacity: 1 },
      { opacity: 0.8, offset: 0.6 },
      { transform: shift, opacity: 0 },
    ];
    element.animate(frames, { duration: 320, easing: "ease-in-out" }).onfinish = () => element.remove();
  }

  draw() {
    if (!this.width) return;
    const { x, y, width, height } = this.sight;
    const { zoom } = this.camera;
    const seen = new Map();
    for (const [key, mark] of this.marks) {
      const inside = mark.y < y + height + 60 && mark.y + mark.height > y - 60;
      if (inside && mark.x < x + width + 60 && mark.x + mark.width > x - 60) seen.set(key, mark);
    }
    this.sketch.hidden = seen.size <= MOST_MARKS;
    if (!this.sketch.hidden) {
      sketch(cleared(this.sketch, this.width, this.height), seen, this.sight, zoom, zoom, colours(this.element));
      seen.clear();
    }
    for (const [key, element] of this.mounted) {
      if (!seen.has(key)) this.mounted.delete(key) && element.remove();
    }
    for (const [key, mark] of seen) if (!this.mounted.has(key)) this.mount(key, mark);
    this.world.setAttribute("transform", `scale(${zoom}) translate(${-x} ${-y})`);
    this.onDraw();
  }

  mount(key, mark) {
    const innerHTML = `<g transform="translate(${mark.x} ${mark.y})">${mark.svg}</g>`;
    const element = Object.assign(svgElement("g"), { innerHTML, mark });
    element.dataset.key = key;
    const level = this.levels[key[0]];
    // Smaller outlines and frames lie on top, where they can be clicked.
    const smaller = "gp".includes(key[0]) && [...level.children].find((other) => other.mark.height < mark.height);
    level.insertBefore(element, smaller || null);
    this.mounted.set(key, element);
    this.decorate(key, element);
  }

  redecorate() {
    for (const [key, element] of this.mounted) this.decorate(key, element);
  }

  /** Move the camera, which never leaves the graph. */
  look(change, glide = false) {
    const { x, y, zoom } = { ...(this.goal ?? this.camera), ...change };
    const { bounds } = this;
    const within = (value, start, size, sight) => {
      const inset = Math.min(sight / 2, size / 2);
      const slack = Math.max(sight - size, 0) / 2;
      return clamp(value, start + inset - slack, start + size - inset + slack);
    };
    this.goal = {
      x: clamp(x, bounds.x, bounds.x + bounds.width),
      y: within(y, bounds.y, bounds.height, this.height / zoom),
      zoom,
    };
    const near = Math.abs(this.goal.y - this.camera.y) * zoom < 3 * this.height && zoom === this.camera.zoom;
    const [start, began, duration] = [this.camera, performance.now(), glide && near && !reducedMotion() ? 220 : 0];
    if (!duration) this.camera = this.goal;
    const advance = () => {
      const t = duration ? 1 - Math.max(1 - (performance.now() - began) / duration, 0) ** 3 : 1;
      const between = (axis) => start[axis] + (this.goal[axis] - start[axis]) * t;
      this.camera = { x: between("x"), y: between("y"), zoom };
      if (t < 1) this.frame = requestAnimationFrame(advance);
      else this.goal = null;
      this.draw();
    };
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(advance);
  }

  pan(dx, dy, glide) {
    const { x, y, zoom } = this.goal ?? this.camera;
    this.look({ x: x + dx / zoom, y: y + dy / zoom }, glide);
  }

  get fitting() {
    return Math.min(this.width / this.bounds.width, this.height / this.bounds.height, 1.25);
  }

  /** Zoom about a point, given in pixels from the stage's middle. */
  zoomBy(factor, dx = 0, dy = 0) {
    const { x, y, zoom: old } = this.camera;
    const zoom = clamp(old * factor, Math.min(this.fitting, 0.5), 4);
    this.look({ x: x + dx / old - dx / zoom, y: y + dy / old - dy / zoom, zoom });
  }

  fit() {
    const { x, y, width, height } = this.bounds;
    this.look({ x: x + width / 2, y: y + height / 2, zoom: this.fitting });
  }

  /** A readable zoom: all of a small graph, and the top of a deep one. */
  home() {
    const zoom = this.fitting > 0.7 ? this.fitting : clamp(this.width / 270, 0.7, 1);
    const { y, height } = this.bounds;
    const top = this.boxes().flatMap(([, mark]) => (mark.y < y + this.height / zoom ? [mark.x + mark.width / 2] : []));
    const [left, right] = [Math.min(...top), Math.max(...top)];
    const middle = top.length && (right - left + 220) * zoom <= this.width ? (left + right) / 2 : (top[0] ?? 0);
    this.look({ x: middle, y: height * zoom <= this.height ? y + height / 2 : y, zoom });
  }

  /** Bring a box into sight. The camera stays if it is there already. */
  reveal(key) {
    const mark = this.marks.get(`b${key}`);
    if (!mark || !this.width) return;
    const from = this.goal ?? this.camera;
    const zoom = from.zoom < 0.45 ? 1 : from.zoom;
    const [x, y] = [mark.x + mark.width / 2, mark.y + mark.height / 2];
    const off = (distance, size, sight) => zoom !== from.zoom || (Math.abs(distance) + size / 2) * zoom > sight / 2;
    const change = { zoom };
    if (off(x - from.x, mark.width + 20, this.width)) change.x = x;
    if (off(y - from.y, mark.height + 90, this.height)) change.y = y + (0.12 * this.height) / zoom;
    this.look(change, true);
  }

  /** A pointer's place, in pixels from the stage's middle. */
  offset(event) {
    const { left, top, width, height } = this.element.getBoundingClientRect();
    return [event.clientX - left - width / 2, event.clientY - top - height / 2];
  }

  listen(onClick, signal) {
    const on = (type, handler) => this.element.addEventListener(type, handler, { signal, passive: false });
    let press = null;
    on("pointerdown", (event) => {
      if (event.button === 0) press = { x: event.clientX, y: event.clientY, target: event.target, moved: false };
    });
    // The first click of a double click may have put something else under the pointer. Only mouse events count clicks.
    on("mousedown", (event) => press && (press.repeated = event.detail > 1));
    on("pointermove", (event) => {
      if (!press || !event.buttons) return;
      const [dx, dy] = [press.x - event.clientX, press.y - event.clientY];
      if (!press.moved && Math.hypot(dx, dy) < 4) return;
      this.element.setPointerCapture(event.pointerId);
      this.element.classList.add("fv-dragging");
      Object.assign(press, { x: event.clientX, y: event.clientY, moved: true });
      this.pan(dx, dy);
    });
    on("pointerup", (event) => {
      this.element.classList.remove("fv-dragging");
      this.element.focus({ preventScroll: true });
      if (press && !press.moved && !press.repeated) {
        if (this.sketch.hidden) onClick(press.target);
        else this.zoomBy(1 / this.camera.zoom, ...this.offset(event));
      }
      press = null;
    });
    on("wheel", (event) => {
      const unit = event.deltaMode ? 30 : 1;
      if (event.ctrlKey || event.metaKey) {
        this.zoomBy(Math.exp(-clamp(event.deltaY * unit, -30, 30) / 120), ...this.offset(event));
      } else if (this.element.matches(":focus")) {
        this.pan(event.deltaX * unit, event.deltaY * unit);
      } else return; // until the graph is clicked, the wheel scrolls the page
      event.preventDefault();
    });
  }
}

/** Draw marks as plain blocks of colour and straight lines, with `area` at the canvas's corner. */
function sketch(context, marks, area, scaleX, scaleY, colour) {
  const at = (mark, dx, dy) => [(mark.x + dx - area.x) * scaleX, (mark.y + dy - area.y) * scaleY];
  const blocks = new Map();
  context.strokeStyle = colour("border");
  context.beginPath();
  for (const [key, mark] of marks) {
    if (key[0] === "e" && mark.height * scaleY > 1) {
      const [from, to] = mark.links.map((end) => marks.get(`b${end}`));
      if (!from || !to) continue;
      context.moveTo(...at(from, from.width / 2, from.height));
      context.lineTo(...at(to, to.width / 2, 0));
    } else if (key[0] === "b" && mark.tone) {
      const [x, y] = at(mark, 0, 0);
      // Where boxes share a pixel, the one that matters more shows.
      const place = `${Math.round(x)} ${Math.round(y * 2)}`;
      const rival = blocks.get(place);
      if (!rival || urgency(mark) > urgency(rival)) blocks.set(place, mark);
    }
  }
  context.stroke();
  for (const mark of [...blocks.values()].sort((a, b) => urgency(a) - urgency(b))) {
    context.fillStyle = colour(urgency(mark) ? mark.tone : mark.tone === "heat0" ? "border" : `${mark.tone}-line`);
    context.fillRect(...at(mark, 0, 0), Math.max(mark.width * scaleX, 1.5), Math.max(mark.height * scaleY, 1));
  }
}

function urgency({ tone }) {
  if (tone.startsWith("heat")) return Number(tone.slice(4));
  return tone === "blocked" ? 2 : Number(!["linear", "norm", "nonlinear", "pool", "join", "other"].includes(tone));
}
