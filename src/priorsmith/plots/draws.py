"""Histograms of draws: under a prior's density, and of pairs."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ..distributions.arguments import as_float_values
from ..distributions.base import Distribution
from ..errors import InputError
from ..numerics.arrays import Array, Seed, Values
from .canvas import Axes, AxesLike, add_legend, escape_label, get_axes
from .curves import AxisRange, choose_axis_range, compute_density_curve
from .univariate import overlay

#: Enough draws for a histogram to show its shape, and few enough for it to show its sampling noise.
DEFAULT_DRAW_COUNT = 10_000
_MAX_BINS = 60
#: The range of a pair's histogram lies between these quantiles, so that an outlier does not compress it.
_PAIR_RANGE_LEVELS = (0.002, 0.998)
_BAR_COLOR = "#B8C2CC"


def plot_draws(
    prior: Distribution,
    axes: Axes,
    *,
    draws: ArrayLike | None = None,
    size: int = DEFAULT_DRAW_COUNT,
    rng: Seed = None,
    log: bool | None = None,
) -> Axes:
    """Plot the density of `prior` over a histogram of `draws`, by default `prior.rvs(size, rng)`."""
    values = _validate_draws(prior.rvs(size, rng) if draws is None else draws, "draws")
    overlay({repr(prior): prior}, ax=axes, kind="pdf", log=log)
    view = choose_axis_range([prior], log=axes.get_xscale() == "log")
    curve, label = compute_density_curve(prior, view), f"{values.size:,} draws"
    if curve.stems:
        values = np.sort(values)
        heights = (values.searchsorted(curve.x, side="right") - values.searchsorted(curve.x)) / values.size
        width = 0.8 * (np.diff(curve.x).min() if len(curve.x) > 1 else 1.0)
        axes.bar(curve.x, heights, width, color=_BAR_COLOR, label=label, zorder=0)
    else:
        edges = _choose_bin_edges(view.clip_to_support(prior), values)
        # The divisor includes the draws outside the range, so the histogram matches a heavy-tailed density.
        widths = np.diff(np.log10(edges) if view.log else edges)
        heights = np.histogram(values, edges)[0] / values.size / widths
        axes.stairs(heights, edges, fill=True, color=_BAR_COLOR, label=label, zorder=0)
    axes.set_ylim(0, max(axes.get_ylim()[1], 1.06 * heights.max(initial=0)))
    add_legend(axes)
    return axes


def plot_pair(
    x: ArrayLike, y: ArrayLike, ax: AxesLike = None, *, labels: tuple[str, str] = ("x", "y")
) -> Axes:
    """Plot a two-dimensional histogram of paired draws, such as two columns from `draw`, on `ax`."""
    x, y = _validate_draws(x, "x"), _validate_draws(y, "y")
    if x.size != y.size:
        raise InputError(f"x and y must be equally long, but they have {x.size} and {y.size} values")
    axes = get_axes(ax, None, 1)[0]
    x_edges, y_edges = (
        _choose_bin_edges(AxisRange(*np.quantile(values, _PAIR_RANGE_LEVELS, method="nearest")), values)
        for values in (x, y)
    )
    counts = np.histogram2d(x, y, [x_edges, y_edges])[0]
    axes.pcolormesh(x_edges, y_edges, counts.T, cmap="Blues", vmin=0, rasterized=True)
    axes.set(xlabel=escape_label(labels[0]), ylabel=escape_label(labels[1]))
    axes.locator_params("x", integer=_are_integers(x))
    axes.locator_params("y", integer=_are_integers(y))
    return axes


def _validate_draws(draws: ArrayLike, name: str) -> Array:
    values = np.ravel(as_float_values(draws, name))
    if not values.size or np.isnan(values).any():
        raise InputError(f"{name} must hold one or more numbers, and no NaN")
    return np.asarray(np.clip(values, -1e300, 1e300))


def _are_integers(values: Array) -> bool:
    return bool((values == np.floor(values)).all())


def _choose_bin_edges(view: AxisRange, values: Array) -> Values:
    """Return the bin edges. For integers, each bin covers the same number of them, to avoid aliasing."""
    bin_count = min(_MAX_BINS, math.ceil(2 * values.size ** (1 / 3)))
    if _are_integers(values) and not view.log:
        step = math.ceil((view.upper - view.lower + 1) / bin_count)
        return np.arange(math.floor(view.lower) - 0.5, view.upper + 0.5 + step, step, dtype=float)
    if view.lower == view.upper:
        view = AxisRange(view.lower - abs(view.lower) / 2, view.upper + abs(view.upper) / 2)
    return view.build_grid(bin_count + 1)
