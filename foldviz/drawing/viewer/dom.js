// Small helpers. Names reach the page only as text nodes, or inside markup that Python has escaped.

function h(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

const div = (className, ...children) => h("div", { className }, ...children);
const svgElement = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const reducedMotion = () => matchMedia("(prefers-reduced-motion: reduce)").matches;

const ICONS = {
  first: "M4 3.5v9M12 3.5 7.5 8l4.5 4.5",
  back: "M10 3.5 5.5 8l4.5 4.5",
  next: "M6 3.5 10.5 8 6 12.5",
  out: "M3.5 8h9",
  in: "M3.5 8h9M8 3.5v9",
  fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  gaps: "M5 2.5 8 5.5l3-3M5 13.5l3-3 3 3M2.5 8h11",
  groups: "M3.5 2.5h9a1 1 0 0 1 1 1v9a1 1 0 0 1-1 1h-9a1 1 0 0 1-1-1v-9a1 1 0 0 1 1-1M5.5 6.3h5M5.5 9.7h5",
  theme: "M8 2.5a5.5 5.5 0 1 0 0 11 5.5 5.5 0 1 0 0-11v11M8 5l3.5 3.5M8 8.5l2.5 2.5",
  keys: "M5.8 6a2.2 2.2 0 1 1 3.3 1.9C8.4 8.3 8 8.8 8 9.6M8 12.3v.1",
  panel: "M8 2a6 6 0 1 0 0 12A6 6 0 1 0 8 2M8 7.5V11M8 5.1v.1",
  close: "M4 4l8 8M12 4l-8 8",
};

function iconButton(icon, title, onclick) {
  const innerHTML = `<svg viewBox="0 0 16 16"><path d="${ICONS[icon]}"/></svg>`;
  return h("button", { type: "button", title, ariaLabel: title, onclick, innerHTML });
}

const fromBase64 = (text) => Uint8Array.from(atob(text), (c) => c.charCodeAt(0));

async function unpack(bytes) {
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

/** A canvas's context, cleared, and scaled so that one unit is one CSS pixel. */
function cleared(canvas, width, height) {
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

/** A function from the name of a palette's colour to its value at `element`. */
function colours(element) {
  const style = getComputedStyle(element);
  const known = {};
  return (name) => (known[name] ??= style.getPropertyValue(`--fv-${name}`));
}

/** The theme of JupyterLab, VS Code, Colab or the page around the viewer, or else the system's. */
function hostTheme() {
  const { body, documentElement: page } = document;
  if (body.dataset.jpThemeLight) return body.dataset.jpThemeLight === "true" ? "light" : "dark";
  const named = body.dataset.vscodeThemeKind ?? page.getAttribute("theme") ?? page.dataset.theme ?? "";
  if (/light/.test(named)) return "light";
  return /dark|contrast/.test(named) || matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
}
