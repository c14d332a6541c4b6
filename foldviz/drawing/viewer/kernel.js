// Marks a widget whose kernel has restarted or stopped. JupyterLab may not tell it, so this asks each second.

function watchKernel({ model, el, signal }) {
  const layout = model.get("layout"); // a widget of the same kernel, whose id is at hand
  let wasOpen = false; // a host that never knew the widget's comm proves nothing by not knowing it
  function look() {
    const open = Boolean(model.widget_manager?.kernel?.hasComm?.(layout?.model_id));
    const gone = layout?.comm_live === false || (wasOpen && !open);
    wasOpen ||= open;
    (el.closest("[class*=fv-live-]") ?? el).classList.toggle("fv-disconnected", gone);
  }
  look();
  const timer = setInterval(look, 1000);
  signal.addEventListener("abort", () => clearInterval(timer));
}
