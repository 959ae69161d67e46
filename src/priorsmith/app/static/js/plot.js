// Draws plot data from the server: an axis and curves, between a background and a foreground layer.

import { Scale, formatRounded } from "./axis.js";
import { setChildren, setChildrenIfChanged, html, setAttributes, svg } from "./dom.js";

const MARGIN = { left: 14, right: 14, bottom: 34 };
/** These are distinguishable under common color vision deficiencies. */
const COLORS = ["#d98a00", "#009e73", "#c4669a", "#7b62c9", "#d55e00", "#3aa6dd", "#77703a"];
/** Hues this many degrees apart never repeat. */
const GOLDEN_ANGLE = 137.508;
/** Other curves are clipped at this multiple of the selected curve's height. */
const MAX_HEIGHT_RATIO = 1.6;
/** The maximum distance in pixels between a simplified path and its points. */
const PATH_TOLERANCE = 0.1;

/** Gives `element` the color of the curve with this index, or for null that of its CSS class. */
export function setColor(element, index) {
  const generated = `oklch(${index % 2 ? 0.45 : 0.7} 0.14 ${GOLDEN_ANGLE * index})`;
  element.style.color = index === null ? "" : (COLORS[index] ?? generated);
  return element;
}

export class Plot {
  /** `topPadding` pixels stay empty above the curves. `afterDraw` runs whenever the scale may have changed. */
  constructor(element, { topPadding = 12, afterDraw = () => {} } = {}) {
    Object.assign(this, { element, topPadding, afterDraw, data: null, options: {} });
    this.background = svg("g");
    this.foreground = svg("g");
    this.axis = svg("g", { class: "axis", "aria-hidden": true });
    this.curves = svg("svg", { class: "curves", "aria-hidden": true });
    this.canvas = svg(
      "svg",
      { role: "group", "aria-label": "Plot" },
      this.background,
      this.curves,
      this.axis,
      this.foreground,
    );
    this.legend = html("ul", { class: "legend" });
    setChildren(element, this.canvas, this.legend);
    this.size = { width: 0, height: 0 };
    new ResizeObserver(() => {
      this.size = this.canvas.getBoundingClientRect();
      this.draw(this.data, this.options);
    }).observe(element);
  }

  /** Options: `yMax`; `ticks`; `legend`; and `band`, a range of values to shade. */
  draw(data, options = {}) {
    Object.assign(this, { data, options });
    const legendItems =
      options.legend && data?.curves.length > 1
        ? data.curves.map((curve, i) => [curve.label, curve.role, getColorIndex(curve, i)])
        : null;
    setChildrenIfChanged(this.legend, legendItems, () =>
      legendItems.map(([text, role, color]) =>
        html("li", {}, setColor(html("span", { class: `swatch ${role}` }), color), text),
      ),
    );
    const { width, height } = this.size;
    this.scale = data && width ? new Scale(data.range, MARGIN.left, width - MARGIN.right) : null;
    this.baseline = height - MARGIN.bottom;
    setAttributes(this.curves, { width, height: Math.max(this.baseline + 2, 0) });
    setChildrenIfChanged(
      this.axis,
      this.scale && [data.range, data.discrete, options.ticks, width, height],
      () => this.#createAxis(),
    );
    setChildren(this.curves, this.scale && this.#createCurves());
    this.afterDraw();
  }

  #createAxis() {
    const { scale, baseline, data } = this;
    const ticks = (this.options.ticks ?? scale.getTicks(data.discrete)).map((value) => {
      const x = scale.toPixel(value);
      const label = formatRounded(value, data.range.upper - data.range.lower);
      const edge = 4 * label.length;
      const anchor = x < edge ? "start" : x > scale.right + MARGIN.right - edge ? "end" : "middle";
      return [
        svg("path", { d: `M${x},${baseline}v5` }),
        svg("text", { x, y: baseline + 25, "text-anchor": anchor }, label),
      ];
    });
    const note =
      data.range.log && svg("text", { x: scale.right, y: baseline - 8, "text-anchor": "end" }, "log scale");
    return [svg("path", { d: `M${scale.left},${baseline}H${scale.right}` }), note, ...ticks];
  }

  #createCurves() {
    const { scale, baseline, data, options } = this;
    const selected = data.curves.find(({ role }) => role === "selected");
    const maxHeight = Math.max(...data.curves.map((curve) => curve.y_max));
    const yMax =
      options.yMax ??
      ((selected && !options.legend ? Math.min(maxHeight, MAX_HEIGHT_RATIO * selected.y_max) : maxHeight) ||
        1);
    const toPoints = ({ x, y }) =>
      x.map((position, i) => [
        scale.toPixel(position),
        baseline - ((y[i] ?? 0) / yMax) * (baseline - this.topPadding),
      ]);
    const shapes = data.curves.map((curve, index) => {
      const points = toPoints(curve);
      const group = svg("g", { class: `curve ${curve.role}`, "data-name": curve.label });
      setColor(group, getColorIndex(curve, index));
      if (curve.stems) return setChildren(group, this.#createStems(points, curve === selected));
      const createArea = (part, style) =>
        part.length && svg("path", { class: style, d: `${formatPath(part)}V${baseline}H${part[0][0]}Z` });
      const spans = curve === selected ? (data.spans ?? []) : [];
      const selectPoints = ([from, to]) =>
        points.filter((_, i) => curve.x[i] >= (from ?? -Infinity) && curve.x[i] <= (to ?? Infinity));
      return setChildren(
        group,
        curve === selected && createArea(points, "area"),
        spans.map((span) => createArea(selectPoints(span), "area")),
        svg("path", { class: "line", d: formatPath(points) }),
      );
    });
    return [options.band && this.#createBand(options.band), ...shapes];
  }

  #createStems(points, selected) {
    const gap = Math.min(...points.slice(1).map(([x], i) => x - points[i][0]), 60);
    const half = Math.max(0.36 * gap, 1);
    const d = points.map(([x, y]) =>
      selected ? `M${x - half},${this.baseline}V${y}h${2 * half}V${this.baseline}` : `M${x},${y}h0`,
    );
    return [
      !selected && svg("path", { class: "connector", d: formatPath(points) }),
      svg("path", { class: selected ? "bars" : "dots", d: d.join("") }),
    ];
  }

  #createBand([from, to]) {
    const { lower, upper } = this.scale.range;
    const [left, right] = [from ?? lower, to ?? upper].map((end) =>
      this.scale.toPixel(Math.min(Math.max(end, lower), upper)),
    );
    const y = this.topPadding;
    return svg(
      "g",
      { class: "band" },
      svg("rect", { x: left, y, width: right - left, height: this.baseline - y }),
      right - left > 130 && svg("text", { x: (left + right) / 2, y: y + 20 }, "clears this conflict"),
    );
  }
}

const getColorIndex = (curve, index) => (curve.role === "other" ? (curve.color ?? index) : null);

/** Douglas-Peucker simplification, which reduces paint time. */
function simplifyPath(points) {
  if (points.length < 3) return points;
  const [[x0, y0], [x1, y1]] = [points[0], points.at(-1)];
  const offsets = points.map(([x, y]) => Math.abs((x - x0) * (y1 - y0) - (y - y0) * (x1 - x0)));
  const maxOffset = Math.max(...offsets);
  if (!(maxOffset > PATH_TOLERANCE * Math.hypot(x1 - x0, y1 - y0))) return [points[0], points.at(-1)];
  const index = offsets.indexOf(maxOffset);
  return [...simplifyPath(points.slice(0, index + 1)), ...simplifyPath(points.slice(index)).slice(1)];
}

const formatPath = (points) =>
  simplifyPath(points)
    .map(([x, y], i) => `${i ? "L" : "M"}${Math.round(10 * x) / 10},${Math.round(10 * y) / 10}`)
    .join("");
