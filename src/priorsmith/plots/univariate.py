"""Overlaid densities, cdfs and tail probabilities of univariate priors, with beliefs marked."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..beliefs.parser import BeliefsLike, parse_beliefs
from ..distributions.base import Distribution
from ..distributions.registry import as_prior, get_foreign_library
from ..errors import InputError
from ..supports import IntegerRange
from .canvas import (
    COLORS,
    Artist,
    Axes,
    AxesLike,
    Figure,
    add_figure_legend,
    add_legend,
    escape_label,
    get_axes,
)
from .curves import (
    AxisRange,
    BeliefMarker,
    PlotCurve,
    build_markers,
    choose_axis_range,
    compute_cdf_curve,
    compute_density_curve,
)

#: More beliefs than this are marked only on the cdf, and share one legend entry.
_MAX_LABELED_BELIEFS = 9
#: A tail plot has a log x axis if its longest tail is this many times its shortest.
_TAIL_LOG_AXIS_RATIO = 30.0
_TAIL_POINT_COUNT = 300
_LINE_STYLES = ("-", "--", "-.", ":")


def as_distribution(value: object) -> Distribution:
    """Convert a univariate prior, its text form or a frozen `scipy.stats` distribution."""
    if isinstance(value, str) or get_foreign_library(value):
        value = as_prior(value)
    if isinstance(value, Distribution):
        return value
    raise InputError(
        f"cannot plot {value!r:.60}; expected a prior in one variable, a text form such as "
        '"Normal(0, 1)" or a frozen scipy.stats distribution'
    )


def overlay(
    priors: Mapping[str, object],
    beliefs: Sequence[BeliefsLike] = (),
    ax: AxesLike = None,
    *,
    kind: str | None = None,
    log: bool | None = None,
    color: str | None = None,
    figure: Figure | None = None,
) -> Axes:
    """Plot `priors`, by label, on the same axes, and mark `beliefs` on the first.

    The other arguments and the return value are those of `plot`.
    """
    if kind not in (None, "pdf", "pmf", "cdf"):
        raise InputError(f'kind must be "pdf", "cdf", "draws" or "tails", not {kind!r}')
    if not priors:
        raise InputError("there is no prior to plot")
    labeled = {escape_label(str(label)): as_distribution(prior) for label, prior in priors.items()}
    first, parsed_beliefs = next(iter(labeled.values())), parse_beliefs(beliefs)
    grid = get_axes(ax, figure, 1 if kind else 2)
    pdf_axes = None if kind == "cdf" else grid[0]
    cdf_axes = grid[0] if kind == "cdf" else grid[1] if len(grid) > 1 and not kind else None
    # On axes that already hold data, keep the scale, continue the color cycle, and only widen the limits.
    used_axes = [axes for axes in (pdf_axes, cdf_axes) if axes and axes.has_data()]
    previous_limits = {axes: (axes.get_xlim(), axes.get_ylim()) for axes in used_axes}
    previous_count = sum(line.get_gid() == "prior" for line in grid[0].lines)
    if log is None and used_axes:
        log = used_axes[0].get_xscale() == "log"
    if log and first.domain.lower < 0:
        raise InputError(f"a log axis needs a prior on positive values, but the support is {first.domain}")
    view = choose_axis_range(list(labeled.values()), parsed_beliefs, log)

    curves = [compute_density_curve(prior, view) for prior in labeled.values()]
    handles: list[Artist] = []
    for index, (label, curve) in enumerate(zip(labeled, curves, strict=True), previous_count):
        style = _get_line_style(index, label=label, gid="prior")
        if color and index == previous_count:
            style["color"] = color
        if cdf_axes:
            cdf = compute_cdf_curve(labeled[label], view)
            (line,) = cdf_axes.plot(cdf.x, cdf.y, drawstyle="steps-post" if cdf.stems else "default", **style)
        handles.append(_draw_density(pdf_axes, curve, index, style) if pdf_axes else line)
    if len(labeled) == 1 and ax is None:
        grid[0].figure.suptitle(escape_label(str(next(iter(priors))), 90), fontsize="medium")
        handles.clear()

    markers = build_markers(parsed_beliefs, first)
    if len(markers) > _MAX_LABELED_BELIEFS:
        points = tuple(point for marker in markers for point in marker.cdf_points)
        markers = [BeliefMarker(f"{len(markers)} beliefs", cdf_points=points)]
    for marker, marker_color in zip(markers, itertools.cycle(COLORS[len(labeled) :] or COLORS[-1:])):
        artists = _draw_density_marker(pdf_axes, marker, curves[0], view, marker_color) if pdf_axes else []
        artists += _draw_cdf_marker(cdf_axes, marker, view, marker_color) if cdf_axes else []
        handles.append((artists or grid[0].plot([], [], linestyle="none"))[0])
        handles[-1].set_label(escape_label(marker.label))

    if pdf_axes:
        top = max(curve.top for curve in curves) or 1.0
        is_mass = curves[0].stems or (first.discrete and not view.log)
        _configure_axes(pdf_axes, view, first, (0, 1.06 * top), get_density_label(view, is_mass))
    if cdf_axes:
        _configure_axes(cdf_axes, view, first, (-0.03, 1.03), "cumulative probability")
        cdf_axes.grid(axis="y", alpha=0.2)
    for axes, (xlim, ylim) in previous_limits.items():
        axes.set_xlim(min(xlim[0], view.lower), max(xlim[1], view.upper))
        axes.set_ylim(min(ylim[0], axes.get_ylim()[0]), max(ylim[1], axes.get_ylim()[1]))
    if ax is not None:
        add_legend(grid[0])
    elif handles:
        column_width = max(len(str(handle.get_label())) for handle in handles) + 8
        columns = min(len(handles), max(1, (120 if len(grid) > 1 else 80) // column_width))
        add_figure_legend(grid[0], handles, columns)
    return grid[0]


def get_density_label(view: AxisRange, is_mass: bool) -> str:
    return "probability" if is_mass else "density per decade" if view.log else "density"


def _get_line_style(index: int, **extra: str) -> dict[str, Any]:
    color, linestyle = COLORS[index % len(COLORS)], _LINE_STYLES[index % len(_LINE_STYLES)]
    return {"color": color, "linestyle": linestyle, "linewidth": 1.8, **extra}


def _draw_density(axes: Axes, curve: PlotCurve, index: int, style: dict[str, Any]) -> Artist:
    """Draw the curve at `index` in the color cycle. Only the first has a filled area or stems."""
    color = style["color"]
    if curve.stems:
        size = 6 if len(curve.x) <= 30 else 3
        if index == 0:
            axes.vlines(curve.x, 0, curve.y, color=color, linewidth=size / 3)
        style = style | {"marker": "oDs^v"[index % 5], "markersize": size + bool(index), "linestyle": "none"}
        style |= {"markerfacecolor": "none" if index else color, "clip_on": False}
    elif index == 0:
        axes.fill_between(curve.x, curve.y, color=color, alpha=0.1, linewidth=0)
    return axes.plot(curve.x, curve.y, **style)[0]


def _configure_axes(
    axes: Axes, view: AxisRange, prior: Distribution, ylim: tuple[float, float], ylabel: str
) -> None:
    if view.log:
        axes.set_xscale("log")
    elif axes.get_xscale() == "linear":
        from matplotlib.ticker import MaxNLocator

        is_integer = isinstance(prior.domain, IntegerRange)
        axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], integer=is_integer))
    axes.set(xlim=(view.lower, view.upper), ylim=ylim)
    axes.set(xlabel=axes.get_xlabel() or "x", ylabel=axes.get_ylabel() or ylabel)


def _draw_marker_lines(axes: Axes, marker: BeliefMarker, view: AxisRange, color: str) -> list[Artist]:
    locations = filter(view.contains, marker.lines)
    return [axes.axvline(x, color=color, linewidth=1.2, linestyle=(0, (4, 2))) for x in locations]


def _draw_density_marker(
    axes: Axes, marker: BeliefMarker, curve: PlotCurve, view: AxisRange, color: str
) -> list[Artist]:
    artists, x, y = _draw_marker_lines(axes, marker, view, color), curve.x, curve.y
    if marker.spans:
        inside = np.any([(x > start) & (x <= stop) for start, stop in marker.spans], axis=0)
        if curve.stems:
            return [axes.vlines(x[inside], 0, y[inside], color=color, alpha=0.35, linewidth=8, zorder=1)]
        artists.append(axes.fill_between(x, y, where=inside.tolist(), color=color, alpha=0.35, linewidth=0))
        # The area of a tail can be too thin to see, so its edge gets a tick.
        edges = [edge for span in marker.spans for edge in span if view.contains(edge)]
        axes.plot(edges, np.zeros(len(edges)), "^", color=color, markersize=5, clip_on=False, zorder=4)
    if marker.spread and not view.log:
        heights = [0.12 * curve.top] * 2
        artists += axes.plot(marker.spread, heights, color=color, marker="|", markersize=8, linewidth=1.5)
    return artists


def _draw_cdf_marker(axes: Axes, marker: BeliefMarker, view: AxisRange, color: str) -> list[Artist]:
    if points := [point for point in marker.cdf_points if view.contains(point[0])]:
        x, p = zip(*points, strict=True)
        return list(axes.plot(x, p, "o", color=color, markersize=6, markeredgecolor="white", zorder=4))
    spans = [(max(start, view.lower), min(stop, view.upper)) for start, stop in marker.spans]
    bands = [axes.axvspan(a, b, color=color, alpha=0.12, linewidth=0) for a, b in spans if a < b]
    return [*bands, *_draw_marker_lines(axes, marker, view, color)]


def plot_tails(
    priors: Mapping[str, Distribution], axes: Axes, *, side: str = "upper", down_to: float = 1e-8
) -> Axes:
    """Plot P(X > x), or P(X <= x) if `side` is "lower", on a log scale that ends at `down_to`."""
    if side not in ("upper", "lower"):
        raise InputError(f'side must be "upper" or "lower", not {side!r}')
    if not 0 < down_to < 0.5:
        raise InputError(f"down_to must be above 0 and below 0.5, but it is {down_to!r}")
    is_upper, levels = side == "upper", np.geomspace(0.5, down_to / 2, _TAIL_POINT_COUNT)
    extents = []
    for index, (label, prior) in enumerate(priors.items()):
        x = np.unique(np.clip(prior.isf(levels) if is_upper else prior.ppf(levels), -1e200, 1e200))
        p = np.maximum(prior.sf(x) if is_upper else prior.cdf(x), down_to / 10)
        drawstyle = "steps-post" if prior.discrete else "default"
        axes.plot(x, p, drawstyle=drawstyle, label=escape_label(str(label)), **_get_line_style(index))
        extents.append((x[0], x[-1], float(np.subtract(*prior.isf([0.1, 0.5])))))
    starts, ends, spreads = np.transpose(extents)
    lower, upper, spread = starts.min(), ends.max(), spreads[spreads > 0].min(initial=np.inf)
    if lower > 0 and upper > _TAIL_LOG_AXIS_RATIO * lower:
        axes.set_xscale("log")
    elif (ends - starts).max() > _TAIL_LOG_AXIS_RATIO * spread:
        axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(spread)))
    axes.set(yscale="log", ylim=(down_to, 1), xlabel="x", ylabel="P(X > x)" if is_upper else "P(X ≤ x)")
    axes.set_xlim(lower, None if lower == upper else upper)
    axes.grid(alpha=0.2)
    add_legend(axes)
    return axes
