// Keyboard control.

const KEYS = [
  ["↑ ↓", "the layer before, after"],
  ["← →", "the layer beside"],
  ["Shift + arrows, drag, wheel", "pan"],
  ["+  −, Ctrl + wheel", "zoom"],
  ["F", "fit all"],
  ["Home, End", "the top, the end"],
  ["/", "find a layer"],
  ["Enter", "fold here, or open the group"],
  [",  .", "step back, forward"],
  ["I", "open or close this panel"],
  ["Esc", "select nothing"],
];
const HELP = { name: "Keys", kind: "Click the graph first", sections: [["", KEYS]] };

/** Select a neighbour: along the edges for up and down, and the nearest box for left and right. */
function walk(viewer, dx, dy) {
  const { marks } = viewer.stage;
  const here = marks.get(`b${viewer.selected}`);
  let options = viewer.stage.boxes();
  if (here && dx)
    options = options.filter(([, mark]) => (mark.x - here.x) * dx > 20 && Math.abs(mark.y - here.y) < 400);
  if (here && dy) {
    const [from, to] = dy > 0 ? [0, 1] : [1, 0];
    const edges = [...marks].filter(([key]) => key[0] === "e").map(([, mark]) => mark.links);
    const reached = new Set([viewer.selected]);
    for (const key of reached) {
      if (key !== viewer.selected && marks.get(`b${key}`).text) continue; // only a folded box's place leads on
      for (const ends of edges) if (ends[from] === key) reached.add(ends[to]);
    }
    options = options.filter(([key]) => key !== viewer.selected && reached.has(key));
  }
  const key = viewer.stage.nearest(options, here);
  if (key) viewer.select(key);
}

function press(viewer, event) {
  if (event.ctrlKey || event.metaKey || event.altKey || (event.shiftKey && event.key === "Enter")) return;
  const { stage, selected } = viewer;
  const arrow = (dx, dy) => () => (event.shiftKey ? stage.pan(90 * dx, 90 * dy, true) : walk(viewer, dx, dy));
  const action = {
    arrowup: arrow(0, -1),
    arrowdown: arrow(0, 1),
    arrowleft: arrow(-1, 0),
    arrowright: arrow(1, 0),
    pageup: () => stage.pan(0, -0.8 * stage.height, true),
    pagedown: () => stage.pan(0, 0.8 * stage.height, true),
    home: () => stage.home(),
    end: () => stage.reveal(viewer.stage.boxes().at(-1)?.[0]),
    "+": () => stage.zoomBy(1.3),
    "=": () => stage.zoomBy(1.3),
    "-": () => stage.zoomBy(1 / 1.3),
    f: () => viewer.fit(),
    "/": () => viewer.search.focus(),
    "?": () => viewer.showPanel(HELP),
    i: () => viewer.togglePanel(viewer.panel.hidden),
    enter: () => (viewer.host.send && viewer.isGroup(selected) ? viewer.toggle(selected) : viewer.act(selected)),
    ",": () => viewer.host.send?.("move", "back"),
    ".": () => viewer.host.send?.("move", "next"),
    escape: () => viewer.select(""),
  }[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  event.stopPropagation();
  action();
}
