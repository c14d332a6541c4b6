// One selection for both graphs, the findings, the plots and the tables.

const graphs = document.querySelector(".fx-graphs");
const rows = JSON.parse(graphs.dataset.rows).map(([original, originals, converted, converteds]) => ({
  original: { name: original, boxes: originals },
  converted: { name: converted, boxes: converteds },
}));
const rowOf = (layer, side) => rows.find((each) => each[side].boxes.includes(layer));

/** `shown` says that the graph of `side` has this selection already. */
function select(layer, side, shown) {
  const row = rowOf(layer, side);
  for (const pane of graphs.children) {
    const name = pane.id === side ? layer : (row?.[pane.id].name ?? "");
    if (pane.id !== side || !shown) pane.querySelector(".fv-embed").viewer.select(name);
  }
  for (const line of document.querySelectorAll("tr[data-action]")) {
    const target = JSON.parse(line.dataset.arguments);
    line.ariaSelected = target.layer === (target.side ? layer : row?.original.name) ? "true" : null;
  }
}

const plots = PlotReadout.embedded(document, {
  select({ layer, channel }, figure) {
    if (layer !== undefined) select(layer, "original", false);
    else markChannel(figure.closest(".fx-detail"), figure.dataset.axis, channel);
  },
});
const details = [...document.querySelectorAll(".fx-detail")];
for (const detail of details) markChannel(detail, "output", Number(detail.dataset.channel));

function markChannel(detail, axis, channel) {
  for (const plot of plots) {
    if (detail.contains(plot.figure) && plot.figure.dataset.axis === axis) plot.markChannel(channel);
  }
}

/** A link to a tab or a channel leads to the layer's plots, if it has any here. Any other leads to the graphs. */
function go({ layer, side = "original", channel, tab }, axis) {
  select(layer, side, false);
  const wanted = (tab || channel !== undefined) && rowOf(layer, side)?.original.name;
  const detail = details.find((each) => each.dataset.layer === wanted);
  if (detail && channel !== undefined) markChannel(detail, axis, channel);
  (detail ?? graphs).scrollIntoView({ block: detail ? "start" : "nearest" });
}

const layerTable = document.querySelector(".fx-layers");
const layerLines = [...layerTable.tBodies[0].rows];

function sortLayers(column) {
  const orders = JSON.parse(layerTable.closest("[data-orders]").dataset.orders);
  layerTable.tBodies[0].append(...orders[column].map((index) => layerLines[index]));
  for (const button of layerTable.querySelectorAll(".fx-sort")) {
    button.ariaPressed = button.textContent === column ? "true" : null;
  }
}

const actions = {
  select: (target) => go(target, "output"),
  select_input: (target) => go(target, "input"),
  option: ({ value }) => sortLayers(value),
};

function follow(event) {
  const target = event.target.closest("[data-action]");
  actions[target?.dataset.action]?.(JSON.parse(target.dataset.arguments));
}

document.addEventListener("click", follow);
document.addEventListener("keydown", (event) => event.key === "Enter" && event.target.matches("tr") && follow(event));
graphs.addEventListener("fv-select", (event) => select(event.detail, event.target.closest(".fx-graph").id, true));
addEventListener("load", () => graphs.dataset.selected && select(graphs.dataset.selected, "original", false));
