// The viewer as an anywidget. Python sends all marks once, and then only how the present state differs from them.

/** Report to Python whatever the viewer's methods throw. */
function guard(object, report) {
  const methods = Object.getPrototypeOf(object);
  for (const name of Object.getOwnPropertyNames(methods)) {
    const method = Object.getOwnPropertyDescriptor(methods, name).value;
    if (typeof method !== "function" || name === "constructor") continue;
    object[name] = (...values) => {
      try {
        return method.apply(object, values);
      } catch (error) {
        report(error);
      }
    };
  }
}

const states = new WeakMap(); // what each payload unpacks to, for all the views of a widget

function unpacked(bytes, convert) {
  if (!states.has(bytes)) states.set(bytes, unpack(bytes).then(convert));
  return states.get(bytes);
}

const stateOf = (model) =>
  Promise.all([unpacked(model.get("_base"), toMarks), unpacked(model.get("_change"), (change) => change)]);

/** Unpacking starts as the marks arrive, ahead of the output that shows them. A view reports any failure. */
function initialize({ model }) {
  model.on("change:_change", () => stateOf(model).catch(() => {}));
}

function render({ model, el, signal }) {
  watchKernel({ model, el, signal });
  const send = (action, value) => model.send({ action, value });
  let reported;
  const report = (error) => {
    console.error(error);
    if (reported !== `${error}`) send("error", (reported = `${error}`));
  };
  const set = (values) => {
    for (const [name, value] of Object.entries(values)) model.set(name, value);
    model.save_changes();
  };
  const viewer = new Viewer(el, {
    send,
    onSelect: (key) => set({ _picked: key }),
    onTheme: (theme, shown) => set({ theme, shown_theme: shown }),
  });
  for (const part of [viewer, viewer.stage, viewer.minimap, viewer.search]) guard(part, report);

  let turn = 0;
  async function update() {
    const mine = ++turn;
    const [known, { marks: changed, summary }] = await stateOf(model);
    if (mine !== turn || viewer.life.signal.aborted) return;
    const marks = new Map(known);
    for (const [key, mark] of toMarks(changed)) mark ? marks.set(key, mark) : marks.delete(key);
    viewer.show(marks, summary);
    viewer.setDetails(model.get("_details"));
  }

  const followers = {
    height: (height) => (viewer.root.style.height = `${height}px`), // ipywidgets may clear the style of `el`
    theme: (theme) => viewer.setTheme(theme),
    _picked: (key) => viewer.setSelected(key),
    details: (allowed) => {
      viewer.opensPanel = allowed;
      viewer.setDetails(model.get("_details"));
    },
    _details: (details) => viewer.setDetails(details),
    _change: () => update().catch(report),
  };
  for (const [name, follow] of Object.entries(followers)) {
    model.on(`change:${name}`, () => follow(model.get(name)));
    follow(model.get(name));
  }
  model.on("msg:custom", ({ reveal }) => viewer.stage.reveal(reveal));
  return () => viewer.close();
}

export default { initialize, render };
