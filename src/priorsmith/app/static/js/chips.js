// Roulette: bins of chips, and their layer on the plot.

import { formatRounded, roundStep, roundOff } from "./axis.js";
import { setChildren, setAttributes, svg, syncChildren } from "./dom.js";
import { updateExpert, getExpert } from "./store.js";

const MAX_DEFAULT_BINS = 16;
const MIN_ROWS = 8;
export const MAX_CHIPS = 40;

/** Returns empty bins with round edges over `range`, or else the support. Discrete edges are half-integers. */
export function createBins(range, { lower: minimum, upper: maximum, discrete } = {}) {
  const from = range?.lower ?? minimum ?? (maximum ?? 100) - 100;
  const to = range?.upper ?? maximum ?? from + (discrete ? 19 : 100);
  const [lower, upper] = [Math.max(from, minimum ?? from), Math.min(to, maximum ?? to)];
  const step = Math.max(roundStep((upper - lower) / MAX_DEFAULT_BINS || 1), discrete ? 1 : 0);
  const [first, last] = [
    Math.floor(roundOff(lower / step)),
    Math.ceil(roundOff((upper + (discrete ? 1 : 0)) / step)),
  ];
  const ends = discrete
    ? [first * step - 0.5, last * step - 0.5]
    : [Math.max(first * step, minimum ?? -Infinity), Math.min(last * step, maximum ?? Infinity)];
  return {
    lower: roundOff(ends[0]),
    upper: roundOff(ends[1]),
    counts: Array(Math.max(last - first, 2)).fill(0),
  };
}

export const countChips = ({ counts }) => counts.reduce((sum, count) => sum + count, 0);
const countRows = ({ counts }) => Math.max(MIN_ROWS, Math.max(...counts) + 1);
const getEdge = ({ lower, upper, counts }, index) =>
  roundOff(lower + ((upper - lower) * index) / counts.length);

/** Whether the bins hold whole numbers, so that their outer edges are half-integers. */
export const isIntegerGrid = ({ lower, upper }, support) =>
  support?.integer !== false && [lower, upper].every((end) => Math.abs(end % 1) === 0.5);

/** Returns each chip's value. The chips in a bin are spread evenly across it. */
export const listChipValues = (chips) =>
  chips.counts.flatMap((count, index) =>
    Array.from({ length: count }, (_, row) => getEdge(chips, index + (row + 0.5) / count)),
  );

function describeBin(chips, index, support) {
  const [from, to] = [getEdge(chips, index), getEdge(chips, index + 1)];
  const ends = isIntegerGrid(chips, support) ? [Math.floor(from) + 1, Math.floor(to)] : [from, to];
  return `Chips from ${ends.map((end) => formatRounded(end, chips.upper - chips.lower)).join(" to ")}`;
}

export function getChipRange({ lower, upper }) {
  const margin = 0.02 * (upper - lower);
  return { lower: lower - margin, upper: upper + margin, log: false };
}

/** Returns the plot options that put a density on the same scale as the chips. */
export function getChipAxes(chips, support) {
  const bins = chips.counts.length;
  const edges = Array.from({ length: bins + 1 }, (_, index) => getEdge(chips, index));
  const labels = edges.map((edge) => formatRounded(edge, chips.upper - chips.lower));
  const tickStride = Math.ceil((bins * Math.max(3, ...labels.map(({ length }) => length))) / 60);
  return {
    support,
    yMax: countChips(chips)
      ? (countRows(chips) * bins) / countChips(chips) / (chips.upper - chips.lower)
      : null,
    ticks: isIntegerGrid(chips, support) ? null : edges.filter((_, index) => index % tickStride === 0),
  };
}

export class ChipLayer {
  constructor(plot) {
    Object.assign(this, { plot, focused: 0 });
    this.layer = plot.background.appendChild(svg("g"));
  }

  get #chips() {
    return getExpert()?.mode === "chips" && this.plot.scale ? getExpert().chips : null;
  }

  draw() {
    const chips = this.#chips;
    const { scale, baseline, topPadding } = this.plot;
    const { support } = this.plot.options;
    syncChildren(
      this.layer,
      chips?.counts ?? [],
      (index) => this.#createElement(index),
      (column, count, index) => {
        const [from, to] = [getEdge(chips, index), getEdge(chips, index + 1)];
        const [x, width] = [scale.toPixel(from), scale.toPixel(to) - scale.toPixel(from)];
        const height = (baseline - topPadding) / countRows(chips);
        const size = Math.min(0.8 * width, 52);
        setAttributes(column, {
          tabindex: index === Math.min(this.focused, chips.counts.length - 1) ? 0 : -1,
          "aria-label": describeBin(chips, index, support),
          "aria-valuenow": count,
        });
        const [background, gridlines, stack, text] = column.children;
        setAttributes(gridlines, {
          d: Array.from(
            { length: countRows(chips) - 1 },
            (_, row) => `M${x + 2},${baseline - (row + 1) * height}h${width - 4}`,
          ).join(""),
        });
        setAttributes(background, {
          x: x + 1,
          y: topPadding,
          width: width - 2,
          height: baseline - topPadding,
        });
        syncChildren(
          stack,
          Array(count).fill(),
          () => svg("rect", { class: "chip" }),
          (chip, _, row) =>
            setAttributes(chip, {
              x: x + (width - size) / 2,
              y: baseline - (row + 0.94) * height,
              width: size,
              height: 0.86 * height,
              rx: Math.min(height, size) / 2.3,
            }),
        );
        setChildren(setAttributes(text, { x: x + width / 2, y: topPadding - 10 }), count && String(count));
      },
    );
  }

  #createElement(index) {
    return svg(
      "g",
      {
        class: "bin",
        role: "spinbutton",
        "aria-valuemin": 0,
        "aria-valuemax": MAX_CHIPS,
        onfocus: () => {
          this.focused = index;
          this.draw();
        },
        onclick: ({ clientY }) => {
          const { canvas, baseline, topPadding } = this.plot;
          const height =
            (baseline - (clientY - canvas.getBoundingClientRect().top)) / (baseline - topPadding);
          const row = Math.max(1, Math.ceil(height * countRows(this.#chips)));
          // A click on the top chip removes it.
          this.#setCount(index, row === this.#chips.counts[index] ? row - 1 : row);
        },
        onkeydown: (event) => {
          const count = this.#chips.counts[index];
          const target = /^\d$/.test(event.key)
            ? Number(event.key)
            : { ArrowUp: count + 1, ArrowDown: count - 1, Delete: 0, Backspace: 0 }[event.key];
          const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
          if (event.ctrlKey || event.metaKey || event.altKey || (!direction && target === undefined)) return;
          event.preventDefault();
          if (direction) this.layer.children[index + direction]?.focus();
          else this.#setCount(index, target);
        },
      },
      svg("rect", { class: "bin-background", rx: 4 }),
      svg("path", { class: "gridlines" }),
      svg("g"),
      svg("text"),
    );
  }

  #setCount(index, count) {
    const chips = this.#chips;
    updateExpert({
      chips: { ...chips, counts: chips.counts.with(index, Math.min(Math.max(count, 0), MAX_CHIPS)) },
    });
  }
}
