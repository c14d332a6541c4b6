// One selection for both graphs, the findings and the tables.

const graphs = document.querySelector(".fx-graphs");
const rows = JSON.parse(graphs.dataset.rows).map(([original, originals, converted, converteds]) => ({
  original: { name: original, boxes: originals },
  converted: { name: converted, boxes: converteds },
}));

/** `shown` says that the graph of `side` has this selection already. */
function select(layer, side, shown) {
  const row = rows.find((each) => each[side].boxes.includes(layer));
  for (const pane of graphs.children) {
    const name = pane.id === side ? layer : (row?.[pane.id].name ?? "");
    if (pane.id !== side || !shown) pane.querySelector(".fv-embed").viewer.select(name);
  }
  for (const line of document.querySelectorAll("tr[data-action]")) {
    const target = JSON.parse(line.dataset.arguments);
    line.ariaSelected = target.layer === (target.side ? layer : row?.original.name) ? "true" : null;
  }
}

function follow(event) {
  const target = event.target.closest("[data-action=select]");
  if (!target) return;
  const { layer, side = "original" } = JSON.parse(target.dataset.arguments);
  select(layer, side, false);
  graphs.scrollIntoView({ block: "nearest" });
}

document.addEventListener("click", follow);
document.addEventListener("keydown", (event) => event.key === "Enter" && event.target.matches("tr") && follow(event));
graphs.addEventListener("fv-select", (event) => select(event.detail, event.target.closest(".fx-graph").id, true));
addEventListener("load", () => graphs.dataset.selected && select(graphs.dataset.selected, "original", false));
