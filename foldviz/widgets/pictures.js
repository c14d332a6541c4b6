// The explorer's plots. Their pictures come after the panel, and what is done with them goes to Python.

/** While a picture is missing or `stale`, the last one stays, dimmed, and does not answer. */
function showPlots(panel, pictures, stale, ask) {
  const host = {
    select: (target, figure) => ask(figure.dataset.axis === "input" ? "select_input" : "select", target),
    zoom: (span, figure) => ask("zoom", { axis: figure.dataset.axis, span }),
  };
  for (const image of panel.querySelectorAll("img[data-picture]")) {
    const [figure, picture] = [image.parentElement, pictures[image.dataset.picture]];
    image.classList.toggle("fx-stale", !picture && !stale);
    if (picture?.url && image.src !== picture.url) image.src = picture.url;
    figure.dataset.problem = picture?.problem ?? "";
    PlotReadout.of(figure, host).show(picture?.readout);
  }
}
