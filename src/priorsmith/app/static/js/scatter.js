// A scatter plot of two parameters' draws.

import { Scale, formatRounded } from "./axis.js";
import { setChildren, svg } from "./dom.js";

const MARGIN = { left: 64, right: 14, top: 34, bottom: 48 };

export class ScatterPlot {
  constructor(element) {
    this.canvas = element.appendChild(
      svg("svg", { role: "img", "aria-label": "Draws of the two parameters" }),
    );
    new ResizeObserver(() => this.draw(this.data)).observe(element);
  }

  /** `data` has `points`, and two `axes` with a name and a range. */
  draw(data) {
    this.data = data;
    const { width, height } = this.canvas.getBoundingClientRect();
    if (!data || !width) return setChildren(this.canvas);
    const [left, right, top, bottom] = [
      MARGIN.left,
      width - MARGIN.right,
      MARGIN.top,
      height - MARGIN.bottom,
    ];
    const [horizontal, vertical] = data.axes;
    const [xScale, yScale] = [
      new Scale(horizontal.range, left, right),
      new Scale(vertical.range, top, bottom),
    ];
    const toY = (value) => top + bottom - yScale.toPixel(value);
    const createLabel = (text, x, y, anchor, className) =>
      svg("text", { x, y, "text-anchor": anchor, class: className }, text);
    const formatTick = (value, { range }) => formatRounded(value, range.upper - range.lower);
    const formatTitle = ({ name, range }) => (range.log ? `${name} (log scale)` : name);
    const pixels = data.points
      .map(([x, y]) => [xScale.toPixel(x), toY(y)])
      .filter(([x, y]) => x >= left && x <= right && y >= top && y <= bottom);
    setChildren(
      this.canvas,
      svg(
        "g",
        { class: "axis" },
        svg("path", { d: `M${left},${top}V${bottom}M${left},${bottom}H${right}` }),
        xScale
          .getTicks()
          .map((x) => createLabel(formatTick(x, xScale), xScale.toPixel(x), bottom + 20, "middle")),
        yScale.getTicks().map((y) => createLabel(formatTick(y, yScale), left - 8, toY(y) + 4, "end")),
        createLabel(formatTitle(horizontal), right, height - 6, "end", "axis-title"),
        createLabel(formatTitle(vertical), 0, top - 12, "start", "axis-title"),
      ),
      svg("path", {
        class: "points",
        d: pixels.map(([x, y]) => `M${x.toFixed(1)},${y.toFixed(1)}h0`).join(""),
      }),
    );
  }
}
