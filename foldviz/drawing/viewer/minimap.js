// The whole graph in a strip, which works as its scroll bar. Depth and width each get a scale of their own.

class Minimap {
  constructor(stage, signal) {
    this.stage = stage;
    this.element = h("canvas", { className: "fv-minimap", title: "The whole network: click or drag to go there" });
    const go = (event) => {
      if (event.buttons !== 1 || !this.picture) return;
      this.element.setPointerCapture(event.pointerId);
      const { area, scaleX, scaleY } = this;
      stage.look({ x: area.x + event.offsetX / scaleX, y: area.y + event.offsetY / scaleY });
    };
    for (const type of ["pointerdown", "pointermove"]) this.element.addEventListener(type, go, { signal });
  }

  /** Sketch the graph anew at the next frame. */
  invalidate() {
    this.picture = null;
  }

  draw(selected) {
    const [width, height] = [this.element.clientWidth, this.stage.height];
    if (!width || !height) return;
    const colour = colours(this.element);
    const { bounds, marks, sight } = this.stage;
    if (!this.picture) {
      this.scaleX = Math.min((width - 8) / bounds.width, 0.12);
      this.scaleY = Math.min(height / bounds.height, 0.25);
      this.area = { x: bounds.x + (bounds.width - width / this.scaleX) / 2, y: bounds.y };
      this.picture = h("canvas");
      sketch(cleared(this.picture, width, height), marks, this.area, this.scaleX, this.scaleY, colour);
    }
    const context = cleared(this.element, width, height);
    context.drawImage(this.picture, 0, 0, width, height);
    const x = (value) => clamp((value - this.area.x) * this.scaleX, 1, width - 1);
    const y = (value) => clamp((value - this.area.y) * this.scaleY, 1, height - 1);
    const [left, top] = [x(sight.x), y(sight.y)];
    context.fillStyle = context.strokeStyle = colour("accent");
    const [right, bottom] = [x(sight.x + sight.width), y(sight.y + sight.height)];
    context.roundRect(left, top, Math.max(right - left, 3), Math.max(bottom - top, 3), 2);
    context.stroke();
    const mark = marks.get(`b${selected}`);
    if (mark) context.fillRect(0, y(mark.y + mark.height / 2) - 1.5, 7, 3);
    context.globalAlpha = 0.1;
    context.fill();
  }
}
