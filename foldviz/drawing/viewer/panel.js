// The node panel, the legend and the notices: plain data from Python, as text.

function toned(element, kind) {
  element.style.setProperty("--tone", `var(--fv-${kind})`);
  element.style.setProperty("--soft", `var(--fv-${kind}-soft)`);
  return element;
}

/** `fold` is absent where no kernel could answer. */
function panelContent({ key, name, kind, pattern, sections }, { close, select, fold }) {
  const title = h("div", {}, h("b", {}, name), h("span", {}, kind));
  const parts = [h("header", {}, title, iconButton("close", "Close", close))];
  if (pattern) {
    const foldable = fold && pattern.kind !== "blocked";
    const button = foldable && h("button", { className: "fv-primary", onclick: () => fold(key) }, "Take this step");
    const callout = div("fv-callout", h("b", {}, pattern.title), pattern.detail, button);
    parts.push(toned(callout, pattern.kind));
  }
  for (const [heading, rows] of sections) {
    parts.push(div("fv-section", heading));
    for (const [term, value, link] of rows) {
      const first = link ? h("button", { onclick: () => select(link) }, term) : h("span", {}, term);
      parts.push(div("fv-row", first, h("span", {}, value)));
    }
  }
  return parts;
}

function legendContent({ legend, heat, tip }, visit) {
  const parts = legend.map(([kind, tag, meaning, count]) => {
    const chip = toned(h("span", { className: "fv-chip" }, tag), kind);
    const properties = { title: `${meaning}: go to the next one`, onclick: () => visit(kind) };
    const words = h("span", { className: legend.length > 2 ? "fv-wordy" : "" }, meaning);
    return h("button", properties, chip, words, h("b", {}, count.toLocaleString("en")));
  });
  if (heat) {
    const swatches = Array.from({ length: heat.n }, (_, i) => h("i", { style: `background:var(--fv-heat${i})` }));
    parts.push(div("fv-scale", h("b", {}, heat.title), heat.low, h("span", {}, ...swatches), heat.high));
  }
  return tip ? [...parts, h("span", { className: "fv-tip", title: tip }, tip)] : parts;
}

function noticeContent({ inexact, notes, problem }) {
  const alarms = [problem, inexact.length && `Inexact: ${inexact.join("; ")}`].filter(Boolean);
  const parts = alarms.map((text) => h("div", { className: "fv-bad", role: "alert" }, text));
  if (notes.length) {
    const [first, ...rest] = notes;
    const summary = h("summary", {}, rest.length ? `${notes.length} notes: ${first}` : first);
    parts.push(h("details", {}, summary, ...rest.map((note) => h("div", {}, note))));
  }
  return parts;
}
