// Handles on the plot. Moving one, by pointer or by key, rewrites its number in the belief's text.

import { formatRounded, roundOff } from "./axis.js";
import { debounce, setChildrenIfChanged, setAttributes, svg, syncChildren } from "./dom.js";

/** The delay after the last key press before the axis range may change. */
const KEY_IDLE_DELAY_MS = 700;
/** The step for a drag, an arrow key, and Shift or Page Up. */
const STEP_PIXELS = { drag: 1, key: 5, page: 50 };
/** `pointermove` is delayed until the next frame, which would delay the request. */
const MOVE_EVENT = "onpointerrawupdate" in window ? "pointerrawupdate" : "pointermove";
const LABEL = { height: 22, gap: 4, rows: 2 };

const formatValue = ({ value }, { range }) => formatRounded(value, range.upper - range.lower);

export class HandleLayer {
  /** `onMove(index, text, source)` receives each new text. `onEnd()` follows a drag or a key sequence. */
  constructor(plot, onMove, onEnd) {
    Object.assign(this, {
      plot,
      onMove,
      onEnd,
      beliefs: [],
      conflictIndices: [],
      items: [],
      active: false,
      drag: null,
    });
    this.layer = plot.foreground.appendChild(svg("g"));
    this.scheduleEnd = debounce(this.#endKeySequence, KEY_IDLE_DELAY_MS);
  }

  /** Shows the handles in a query's response, except for beliefs whose text has changed since. */
  setBeliefs({ response, isCurrent }, texts) {
    // An outdated response would move a handle back.
    if (this.active) return;
    if (isCurrent && response.draggable)
      this.beliefs = structuredClone(response.draggable).map((belief) => ({
        ...belief,
        text: texts[belief.index],
      }));
    this.beliefs = this.beliefs.filter(({ index, text }) => index in texts && text === texts[index]);
  }

  draw() {
    const { scale, baseline } = this.plot;
    const items = scale
      ? this.beliefs.flatMap((belief) => belief.handles.map((handle) => ({ belief, handle })))
      : [];
    this.items = items.filter(
      ({ handle }) => handle.value >= scale.range.lower && handle.value <= scale.range.upper,
    );
    this.#positionLabels();
    syncChildren(
      this.layer,
      this.items,
      (index) => this.#createElement(index),
      (group, { belief, handle, x, labelBox }) => {
        const [hitArea, stem, box, text, circle] = group.children;
        setAttributes(group, {
          class: this.conflictIndices.includes(belief.index) ? "handle conflicting" : "handle",
          "aria-label": handle.label.endsWith("%") ? `${handle.label} point` : handle.label,
          "aria-valuenow": handle.value,
          "aria-valuemin": scale.range.lower,
          "aria-valuemax": scale.range.upper,
          "aria-valuetext": belief.parts.join(""),
        });
        setAttributes(hitArea, { x: x - 16, y: labelBox.y, width: 32, height: baseline + 16 - labelBox.y });
        setAttributes(stem, { d: `M${x},${labelBox.y + LABEL.height}V${baseline}` });
        setAttributes(box, { x: labelBox.x, y: labelBox.y, width: labelBox.width, height: LABEL.height });
        setAttributes(text, { x: labelBox.x + labelBox.width / 2, y: labelBox.y + 15 });
        setChildrenIfChanged(text, handle, () => [
          `${handle.label}  `,
          svg("tspan", {}, formatValue(handle, scale)),
        ]);
        setAttributes(circle, { cx: x, cy: baseline });
      },
    );
  }

  /** Positions each label above its handle, in the first row where it does not overlap another. */
  #positionLabels() {
    const { scale } = this.plot;
    const ends = Array(LABEL.rows).fill(-Infinity);
    for (const item of this.items.toSorted((a, b) => a.handle.value - b.handle.value)) {
      item.x = scale.toPixel(item.handle.value);
      const width = 26 + 6.8 * (item.handle.label + formatValue(item.handle, scale)).length;
      const x = Math.min(Math.max(item.x - width / 2, 2), scale.right + 12 - width);
      const freeRow = ends.findIndex((end) => end + LABEL.gap <= x);
      const row = freeRow >= 0 ? freeRow : ends.indexOf(Math.min(...ends));
      ends[row] = x + width;
      item.labelBox = { x, y: 3 + row * (LABEL.height + LABEL.gap), width };
    }
  }

  #createElement(index) {
    const endDrag = () => {
      if (!this.drag) return;
      this.drag = null;
      this.#endMove();
    };
    return svg(
      "g",
      {
        role: "slider",
        tabindex: 0,
        onpointerdown: (event) => {
          if (event.button) return;
          event.currentTarget.setPointerCapture(event.pointerId);
          this.drag = { item: this.items[index], offset: this.items[index].x - event.clientX };
          this.active = true;
        },
        [`on${MOVE_EVENT}`]: ({ clientX }) => {
          if (!this.drag) return;
          const { scale } = this.plot;
          const value = scale.toValue(
            Math.min(Math.max(clientX + this.drag.offset, scale.left), scale.right),
          );
          this.#moveHandle(this.drag.item, value, scale.getStep(value, STEP_PIXELS.drag), this.drag);
        },
        onlostpointercapture: endDrag,
        onblur: this.#endKeySequence,
        onkeydown: (event) => this.#handleKey(event, this.items[index]),
      },
      svg("rect", { class: "hit-area" }),
      svg("path", { class: "stem" }),
      svg("rect", { class: "handle-label", rx: LABEL.height / 2 }),
      svg("text"),
      svg("circle", { r: 8 }),
    );
  }

  #handleKey(event, item) {
    const sign = { ArrowLeft: -1, ArrowDown: -1, PageDown: -1, ArrowRight: 1, ArrowUp: 1, PageUp: 1 }[
      event.key
    ];
    if (!sign) return;
    event.preventDefault();
    const pixels = event.shiftKey || event.key.startsWith("Page") ? STEP_PIXELS.page : STEP_PIXELS.key;
    const step = Math.max(this.plot.scale.getStep(item.handle.value, pixels), this.#getMinStep(item));
    this.active = true;
    this.#moveHandle(item, item.handle.value + sign * step, step, event.currentTarget);
    this.scheduleEnd();
  }

  #getMinStep({ belief }) {
    return this.plot.data.discrete && belief.on_support ? 1 : 0;
  }

  /** Moves to the multiple of the step nearest to `target`, strictly between the handle's bounds. */
  #moveHandle(item, target, minStep, source) {
    const { belief, handle } = item;
    const step = Math.max(minStep, this.#getMinStep(item));
    const [below, above] = this.#getBounds(item);
    const { lower, upper } = this.plot.scale.range;
    const minimum = Math.max(Math.floor(roundOff(below / step)) + 1, Math.ceil(lower / step));
    const maximum = Math.min(Math.ceil(roundOff(above / step)) - 1, Math.floor(upper / step));
    const value = roundOff(Math.min(Math.max(Math.round(target / step), minimum), maximum) * step);
    if (minimum > maximum || value === handle.value) return;
    handle.value = value;
    belief.parts[handle.part] = belief.parts[handle.part].endsWith("%")
      ? `${roundOff(100 * value)}%`
      : String(value);
    belief.text = belief.parts.join("");
    this.draw();
    this.onMove(belief.index, belief.text, source);
  }

  /** Returns the nearest of the support's ends, the belief's other handle and the adjacent quantiles. */
  #getBounds({ belief, handle }) {
    const { support, discrete } = this.plot.data;
    const below = [(support[0] ?? -Infinity) - discrete];
    const above = [(support[1] ?? Infinity) + discrete];
    for (const other of belief.handles)
      if (other !== handle) (other.value < handle.value ? below : above).push(other.value);
    for (const { level, value } of this.beliefs.flatMap(({ handles }) => handles)) {
      if (handle.level && level && level !== handle.level) (level < handle.level ? below : above).push(value);
    }
    return [Math.max(...below), Math.min(...above)];
  }

  #endKeySequence = () => this.active && !this.drag && this.#endMove();

  #endMove() {
    this.active = false;
    this.onEnd();
  }
}
