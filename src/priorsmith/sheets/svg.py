"""The plots of the report, as inline SVG, which is much faster than matplotlib."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, count, cycle

import numpy as np

from ..beliefs.constraints import Belief
from ..distributions.base import Distribution
from ..formatting import format_number, truncate_middle
from ..numerics.arrays import Array, Values
from ..plots.canvas import COLORS
from ..plots.curves import AxisRange, build_markers, choose_axis_range, compute_density_curve

#: The plotting area in SVG units, which are small enough for integer coordinates to give smooth curves.
WIDTH, HEIGHT = 4000, 1900
ROW_HEIGHT = 190
POINT_COUNT = 160
MAX_LABEL_LENGTH = 15
#: More markers would hide the curve, so none is drawn.
MAX_MARKERS = 9
DASH_PATTERNS = ("none", "70 35", "15 30", "90 30 15 30")


@dataclass
class SvgPlot:
    """A plot. `curves` are (label, path, color, dashes); `areas` and `lines` (path, color)."""

    curves: list[tuple[str, str, str, str]]
    has_stems: bool
    fill: str
    ticks: list[tuple[int, str]]
    caption: str
    areas: list[tuple[str, str]] = field(default_factory=list)
    lines: list[tuple[str, str]] = field(default_factory=list)
    belief_colors: list[str] = field(default_factory=list)


@dataclass
class SvgRangePlot:
    """A plot with one range a row. `rows` are (label, x coordinates, color), and `lines` are (x, color)."""

    title: str
    rows: list[tuple[str, list[int], str]]
    lines: list[tuple[int, str]]
    ticks: list[tuple[int, str]]


def build_density_plot(priors: Mapping[str, Distribution], beliefs: Sequence[Belief]) -> SvgPlot:
    """Return the densities of `priors`. The first is filled, and `beliefs` are marked on it."""
    first, axis = next(iter(priors.values())), choose_axis_range(list(priors.values()), beliefs)
    curves = [compute_density_curve(prior, axis, POINT_COUNT) for prior in priors.values()]
    y_max, main = 1.05 * max(curve.top for curve in curves) or 1.0, curves[0]
    to_column = partial(scale_x, axis)

    def format_path(x: Array, y: Array, stems: bool = False) -> str:
        points = np.column_stack([to_column(x), np.rint(HEIGHT * (1 - np.minimum(y / y_max, 1))).astype(int)])
        pattern = f"M%d {HEIGHT}V%d" * len(x) if stems else "M" + "%d %d " * len(x)
        return pattern % tuple(points.ravel().tolist())

    def format_area(lower: float = -math.inf, upper: float = math.inf) -> str:
        if main.stems:
            inside = (main.x > lower) & (main.x <= upper)
            return format_path(main.x[inside], main.y[inside], stems=True)
        # The density may jump at the ends, so it is read just inside them.
        start = max(math.nextafter(lower, upper), main.x[0])
        stop = min(math.nextafter(upper, lower), main.x[-1])
        x = np.concatenate([[start, start], main.x[(main.x > start) & (main.x < stop)], [stop, stop]])
        y = np.concatenate([[0], np.interp(x[1:-1], main.x, main.y), [0]])
        return format_path(x, y) + "Z" if start < stop else ""

    paths = [format_path(curve.x, curve.y, curve.stems) for curve in curves]
    # Hues that are a golden angle apart never repeat.
    colors = chain(COLORS, (f"hsl({137.508 * i % 360:.1f} 65% {30 + 25 * (i % 2)}%)" for i in count()))
    styled = zip(priors, paths, colors, cycle(DASH_PATTERNS), strict=False)
    ticks = [(int(to_column(x)), label) for x, label in list_ticks(axis, first.discrete)]
    caption = ("Prior probabilities" if first.discrete else "Prior density") + ", on a log axis" * axis.log
    plot = SvgPlot(list(styled), main.stems, "" if main.stems else format_area(), ticks, caption)
    markers = build_markers(beliefs, first) if len(beliefs) <= MAX_MARKERS else ()
    for marker, color in zip(markers, cycle(COLORS[1:])):
        lines = [f"M{to_column(x)} 0V{HEIGHT}" for x in marker.lines if axis.contains(x)]
        if marker.spread and not axis.log:
            left, right = np.clip(to_column(np.array(marker.spread)), 0, WIDTH)
            lines.append(f"M{left} {HEIGHT - 260}v120m0 -60H{right}m0 -60v120")
        areas = [path for span in marker.spans if (path := format_area(*span))]
        # A tail's area can be too thin to see, so its edge gets a tick.
        lines += [f"M{to_column(x)} {HEIGHT}v-130" for span in marker.spans for x in span if axis.contains(x)]
        plot.areas += [(path, color) for path in areas]
        plot.lines += [(path, color) for path in lines]
        plot.belief_colors.append(color if lines or areas else "none")
    return plot


def build_range_plot(
    title: str, ranges: Sequence[tuple[str, Array]], lines: Sequence[float], is_log: bool
) -> SvgRangePlot:
    """Return a row for each label and its increasing points, which may be NaN, and a vertical for `lines`.

    The last row is a summary of the others, and has its own color.
    """
    values = np.concatenate([lines, *(points for _, points in ranges)])
    axis = AxisRange(np.nanmin(values), np.nanmax(values), is_log)
    colors = [COLORS[0]] * (len(ranges) - 1) + [COLORS[2]]
    rows = [
        (truncate_middle(label, MAX_LABEL_LENGTH), scale_x(axis, points[~np.isnan(points)]).tolist(), color)
        for (label, points), color in zip(ranges, colors, strict=True)
    ]
    ticks = list_ticks(axis, discrete=False)
    if is_log and len(ticks) < 2:
        ticks = list_ticks(AxisRange(axis.lower, axis.upper, False), discrete=False)[::2]
    verticals = [(int(scale_x(axis, x)), COLORS[1]) for x in lines]
    return SvgRangePlot(title, rows, verticals, [(int(scale_x(axis, x)), label) for x, label in ticks])


def scale_x(axis: AxisRange, x: Values) -> Values:
    transform = np.log if axis.log else np.asarray
    lower, upper = transform([axis.lower, axis.upper])
    return np.rint(WIDTH * (transform(x) - lower) / (upper - lower)).astype(int)


def list_ticks(axis: AxisRange, discrete: bool) -> list[tuple[float, str]]:
    """Return round values along `axis`, with their labels."""
    if axis.log:
        first, last = math.ceil(math.log10(axis.lower)), math.floor(math.log10(axis.upper))
        exponents = range(first, last + 1, 1 + max(last - first, 0) // 6)
        return [(10.0**k, format_number(10.0**k)) for k in exponents]
    width = axis.upper - axis.lower
    label_length = max(len(format_number(end, width, digits=2)) for end in (axis.lower, axis.upper))
    min_step = width / (8 if label_length < 8 else 4)
    decade = 10.0 ** math.floor(math.log10(min_step))
    step = next(factor * decade for factor in (1, 2, 5, 10) if factor * decade >= min_step)
    step = max(step, 1.0) if discrete and width > 2 else step
    multiples = range(math.ceil(axis.lower / step), math.floor(axis.upper / step) + 1)
    return [(k * step, format_number(k * step, step)) for k in multiples]
