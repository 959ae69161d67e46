// Scales between values and pixels, ticks, and number formatting.

/** Returns `value` without the rounding error of one arithmetic operation. */
export const roundOff = (value) => Number(value.toPrecision(14));

const FORMATS = [false, true].map(
  (useGrouping) => new Intl.NumberFormat("en", { maximumSignificantDigits: 13, useGrouping }),
);

export function formatNumber(value) {
  const size = Math.abs(value);
  if (size && (size < 1e-5 || size >= 1e12))
    return roundOff(value).toExponential().replace("e+", "e").replace("-", "−");
  return FORMATS[Number(size >= 1e4)].format(value).replaceAll(",", "\u202f").replace("-", "−");
}

/** Formats `value` with five significant digits, or more if it is large in relation to `span`. */
export function formatRounded(value, span) {
  const extraDigits = Math.max(0, Math.floor(Math.log10(Math.abs(value) / span)));
  return formatNumber(Number(value.toPrecision(Math.min(5 + extraDigits, 13))));
}

/** Returns the smallest of 1, 2 and 5 times a power of ten that is at least `size`. */
export function roundStep(size) {
  const power = 10 ** Math.floor(Math.log10(size));
  return roundOff(power * [1, 2, 5, 10].find((factor) => factor * power >= size * (1 - 1e-9)));
}

export class Scale {
  constructor(range, left, right) {
    const [transform, inverse] = range.log
      ? [Math.log10, (position) => 10 ** position]
      : [(x) => x, (position) => position];
    Object.assign(this, {
      range,
      left,
      right,
      transform,
      inverse,
      start: transform(range.lower),
      width: transform(range.upper) - transform(range.lower),
    });
  }

  toPixel(value) {
    return this.left + ((this.transform(value) - this.start) / this.width) * (this.right - this.left);
  }

  toValue(pixel) {
    return this.inverse(this.start + ((pixel - this.left) / (this.right - this.left)) * this.width);
  }

  /** Returns a round step that is about `pixels` long at `value`. */
  getStep(value, pixels) {
    return roundStep(Math.abs(this.toValue(this.toPixel(value) + pixels) - value) || Number.MIN_VALUE);
  }

  getTicks(isInteger) {
    const { lower, upper, log } = this.range;
    const longest = Math.max(...[lower, upper].map((end) => formatNumber(Number(end.toPrecision(2))).length));
    const maxTickCount = Math.max(longest > 5 ? 2 : 4, (this.right - this.left) / (44 + 6 * longest));
    const decades = log && this.width >= 2;
    const step = Math.max(
      roundStep((decades ? this.width : upper - lower) / maxTickCount),
      isInteger || decades ? 1 : 0,
    );
    const [from, to] = decades ? [this.start, this.start + this.width] : [lower, upper];
    const first = Math.ceil(from / step);
    const ticks = Array.from(
      { length: Math.floor(to / step) - first + 1 },
      (_, i) => roundOff((first + i) * step) + 0,
    );
    return decades ? ticks.map((power) => Number(`1e${power}`)) : ticks;
  }
}
