// Marks a widget whose kernel has restarted or stopped. JupyterLab tells a widget of neither, so this asks each second.

function watchKernel({ model, el, signal }) {
  const layout = model.get("layout"); // a widget of the same kernel, whose id is at hand
  const timer = setInterval(() => {
    const kernel = model.widget_manager?.kernel; // other hosts have no such member
    const gone = layout?.comm_live === false || kernel === null || kernel?.hasComm?.(layout?.model_id) === false;
    (el.closest("[class*=fv-live-]") ?? el).classList.toggle("fv-disconnected", gone);
  }, 1000);
  signal.addEventListener("abort", () => clearInterval(timer));
}
