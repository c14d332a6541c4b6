// The search box. It finds layers by name or type, and folded ones in the box that took them in.

class Search {
  found = new Set();

  constructor(viewer) {
    this.viewer = viewer;
    this.input = h("input", {
      type: "text",
      placeholder: "Find a layer",
      ariaLabel: "Find a layer",
      spellcheck: false,
      oninput: () => {
        this.update();
        viewer.stage.reveal([...this.found][0]);
      },
      onkeydown: (event) => {
        if (event.key === "Enter") this.visit(event.shiftKey ? -1 : 1);
        if (event.key === "Escape") viewer.stage.element.focus();
        event.stopPropagation();
      },
    });
    this.tally = h("span");
    this.element = div("fv-search", this.input, this.tally);
  }

  focus() {
    this.input.focus();
    this.input.select();
  }

  update() {
    const { stage } = this.viewer;
    const query = this.input.value.trim().toLowerCase();
    const matches = query ? stage.boxes().filter(([, mark]) => mark.text.toLowerCase().includes(query)) : [];
    const exact = ([key]) => Number(key.toLowerCase() === query);
    this.found = new Set(matches.sort((a, b) => exact(b) - exact(a) || a[1].y - b[1].y).map(([key]) => key));
    this.tally.textContent = query && `${this.found.size || "none"}`;
    stage.redecorate();
  }

  visit(direction) {
    const found = [...this.found];
    if (!found.length) return;
    const from = Math.max(found.indexOf(this.viewer.selected), direction < 0 ? 0 : -1);
    const index = (from + direction + found.length) % found.length;
    this.tally.textContent = `${index + 1} of ${found.length}`;
    this.viewer.select(found[index]);
  }
}
