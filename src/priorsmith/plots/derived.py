"""Plots of derived priors with their sources: a posterior with its prior, and a pool with its experts."""

from collections.abc import Mapping

import numpy as np

from ..distributions.base import Distribution
from ..distributions.report import Report
from ..numerics.arrays import Array, Values
from ..supports import FiniteSet
from .canvas import COLORS, Axes, AxesLike, Figure, add_figure_legend, add_legend, get_axes
from .curves import AxisRange, PlotCurve, choose_axis_range, compute_density_curve
from .univariate import get_density_label, overlay

#: A posterior that spans less than this fraction of the axis gets a second, zoomed panel.
_ZOOM_THRESHOLD = 0.1
#: The likelihood's peak is searched for within this many widths of the axis range.
_PEAK_SEARCH_RADIUS = 4.0


def plot_with_sources(
    prior: Distribution, report: Report, ax: AxesLike, figure: Figure | None, log: bool | None = None
) -> Axes:
    """Plot a posterior or a pool with `report.sources`."""
    sources = {label: each for label, each in report.sources.items() if isinstance(each, Distribution)}
    if report.method == "update":
        return _plot_update(sources["prior"], prior, ax, figure, log)
    label = report.title.partition(" of ")[0].lower()
    experts = {f"{name} " if name == label else name: expert for name, expert in sources.items()}
    return overlay({label: prior} | experts, ax=ax, log=log, figure=figure)


def compute_likelihood_curve(
    prior: Distribution, posterior: Distribution, view: AxisRange, height: float
) -> PlotCurve:
    """Return the likelihood, as the ratio of `posterior` to `prior`, scaled to a maximum of `height`."""
    curve = compute_density_curve(posterior, view)
    x = np.union1d(curve.x, compute_density_curve(prior, view).x)
    log_ratio = _compute_log_ratio(prior, posterior, x)
    with np.errstate(invalid="ignore"):
        return PlotCurve(x, height * np.exp(log_ratio - np.fmax.reduce(log_ratio)), height, curve.stems)


def _compute_log_ratio(prior: Distribution, posterior: Distribution, x: Array) -> Values:
    """Return the log likelihood up to a constant, and NaN where the log prior is not finite."""
    log_prior = prior.logpdf(x)
    with np.errstate(invalid="ignore"):
        return np.where(np.isfinite(log_prior), posterior.logpdf(x) - log_prior, np.nan)


def _include_likelihood_peak(prior: Distribution, posterior: Distribution, view: AxisRange) -> AxisRange:
    """Widen `view` to the likelihood's peak, which lies outside it if the data conflict with the prior."""
    if isinstance(prior.domain, FiniteSet):
        return view
    x = view.with_padding(_PEAK_SEARCH_RADIUS).build_grid(2001)
    x = np.unique(np.round(x)) if prior.discrete else x
    log_ratio = np.fmax(_compute_log_ratio(prior, posterior, x), -np.inf)
    peak = x[log_ratio > log_ratio.max() - 4]
    if not peak.size or peak[0] == x[0] or peak[-1] == x[-1]:
        return view
    return AxisRange(min(view.lower, peak[0]), max(view.upper, peak[-1]), view.log)


def _plot_update(
    prior: Distribution, posterior: Distribution, ax: AxesLike, figure: Figure | None, log: bool | None
) -> Axes:
    full = _include_likelihood_peak(prior, posterior, choose_axis_range([prior, posterior], log=log))
    zoomed = choose_axis_range([posterior], log=full.log)
    widths = [np.ptp(np.log([v.lower, v.upper]) if v.log else [v.lower, v.upper]) for v in (zoomed, full)]
    views = [full, zoomed] if widths[0] < _ZOOM_THRESHOLD * widths[1] else [full]
    grid = get_axes(ax, figure, len(views))
    has_zoom = len(views) > 1 and len(grid) > 1
    for axes, view in zip(grid, views, strict=False):
        before, after = compute_density_curve(prior, view), compute_density_curve(posterior, view)
        # Beside a zoomed panel the posterior is clipped, so that the prior is visible.
        top = 2 * before.top if has_zoom and view is full else max(before.top, after.top)
        curves = {
            "posterior": (after, "-"),
            "prior": (before, "--"),
            "likelihood (rescaled)": (compute_likelihood_curve(prior, posterior, view, 0.8 * top), ":"),
        }
        for color, (label, (curve, style)) in zip(COLORS, curves.items(), strict=False):
            marker = "o" if curve.stems else ""
            axes.plot(curve.x, curve.y, style, color=color, label=label, linewidth=1.8, marker=marker, ms=4)
        if not after.stems:
            axes.fill_between(after.x, after.y, color=COLORS[0], alpha=0.1, linewidth=0)
        axes.set(xlabel=axes.get_xlabel() or "x", ylabel=get_density_label(view, after.stems))
        axes.set_xscale("log" if view.log else "linear")
        axes.set(xlim=(view.lower, view.upper), ylim=(0, 1.06 * top or 1.0))
        if view is zoomed:
            axes.set_title("close-up", fontsize="small")
        if not view.log:
            axes.locator_params(axis="x", nbins=6)
    (add_figure_legend if ax is None else add_legend)(grid[0])
    return grid[0]


def plot_posteriors(
    posteriors: Mapping[str, Distribution], ax: AxesLike = None, *, figure: Figure | None = None
) -> Axes:
    """Plot the priors on one axes and their posteriors on another. Given one axes, plot the posteriors."""
    grid = get_axes(ax, figure, 2)
    priors = {label: each.report.sources["prior"] for label, each in posteriors.items() if each.report}
    panels = [("Priors", priors), ("Posteriors", posteriors)][-len(grid) :]
    for axes, (title, distributions) in zip(grid, panels, strict=False):
        overlay(distributions, ax=axes, kind="pdf").set_title(title, fontsize="medium")
        if ax is None:
            axes.legend().remove()
    if ax is None:
        add_figure_legend(grid[0])
    return grid[0]
