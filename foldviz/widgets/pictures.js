// The explorer's plots. Their pictures come after the panel, and what is done with them goes to Python.

/** Until a picture comes, the last one stays, dimmed. It still answers only if it is of the same layer and step. */
function showPlots(panel, pictures, { stale, layer, position }, ask) {
  const host = {
    select: (target, figure) => ask(figure.dataset.axis === "input" ? "select_input" : "select", target),
    zoom: (span, figure) => ask("zoom", { axis: figure.dataset.axis, span }),
  };
  for (const image of panel.querySelectorAll("img[data-picture]")) {
    const [figure, picture] = [image.parentElement, pictures[image.dataset.picture]];
    image.classList.toggle("fx-stale", !picture && !stale);
    if (picture?.url && image.src !== picture.url) image.src = picture.url;
    figure.dataset.problem = picture?.problem ?? "";
    const about = JSON.stringify([image.dataset.picture, layer, position]);
    if (picture || about !== image.about) PlotReadout.of(figure, host).show(picture?.readout);
    if (picture) image.about = about;
  }
}
