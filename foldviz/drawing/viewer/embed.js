// The viewer in a plain page. `element.viewer.select(name)` selects, and an "fv-select" event reports the user's choice.

function embed(element, text) {
  const viewer = new Viewer(element, {
    onTheme() {},
    async onSelect(key) {
      await choose(key);
      element.dispatchEvent(new CustomEvent("fv-select", { detail: key.startsWith("\n") ? "" : key, bubbles: true }));
    },
  });
  const ready = unpack(fromBase64(text)).then((data) => {
    viewer.setTheme(data.theme);
    viewer.show(toMarks(data.marks), data.summary);
    return {
      homes: new Map(data.homes),
      details: new Map(data.details.map((box) => [box.key, box])),
      first: data.selected,
    };
  });
  async function choose(name) {
    const { homes, details } = await ready;
    const key = homes.get(name) ?? name;
    viewer.setSelected(details.has(key) ? key : "");
    viewer.setDetails(details.get(key));
  }
  ready.then(({ first }) => first && choose(first));
  element.viewer = { select: choose, setTheme: (theme) => viewer.setTheme(theme), ready };
}
