"""Plots of priors. matplotlib is imported only when a plot is drawn, and its settings are never changed."""

import math
from collections.abc import Mapping
from typing import Any

from ..distributions.base import Distribution
from ..distributions.prior import Prior
from ..distributions.registry import as_prior
from ..errors import InputError
from .canvas import DPI, Axes, AxesLike, Figure, escape_label, format_prior_label, get_axes, new_figure
from .derived import plot_with_sources
from .draws import plot_draws, plot_pair
from .univariate import as_distribution, overlay, plot_tails

__all__ = ["DPI", "new_figure", "overlay", "plot", "plot_gallery", "plot_pair"]

_MAX_GALLERY_COLUMNS = 6
_THUMBNAIL_WIDTH_INCHES, _THUMBNAIL_HEIGHT_INCHES = 2.6, 2.0


def plot(
    prior: Prior,
    ax: AxesLike = None,
    *,
    compare: object = None,
    kind: str | None = None,
    figure: Figure | None = None,
    label: str | None = None,
    **options: Any,
) -> Any:
    """Plot a prior's density and cdf with its beliefs marked, and return the first axes.

    Args:
        prior: The prior to plot.
        ax: A pair of axes for the two curves, or one for the density alone. By default they are new.
        compare: What to overlay: a prior, a text form or a frozen `scipy.stats` distribution, or a list of
            those, or a dict of them by label.
        kind: "pdf" or "cdf" for that curve alone, "draws" for a histogram, "tails" for tail probabilities.
        figure: An empty figure to draw on, instead of a new pyplot figure.
        label: The legend label. A posterior or a pool with a label is plotted without its sources.
        **options: `log=True` or `False` sets the x scale, and `color` the color of the curves.
            "draws" takes `size` and `rng`.
    """
    prior = as_prior(prior)
    if not isinstance(prior, Distribution):
        from ..distributions.joint.base import JointDistribution  # Imported on demand, for start-up time.
        from .joint import plot_joint
        from .multivariate import plot_multivariate

        if compare is not None:
            raise InputError("compare= is for priors in one variable; compare their marginals")
        if isinstance(prior, JointDistribution):
            return plot_joint(prior, ax, figure=figure, kind=kind, **options)
        return plot_multivariate(prior, ax, figure=figure, kind=kind, **options)
    report = prior.report
    if report and report.sources and compare is None and not (kind or label or "color" in options):
        return plot_with_sources(prior, report, ax, figure, **options)
    if kind == "draws":
        return plot_draws(prior, get_axes(ax, figure, 1)[0], **options)
    priors = {label or format_prior_label(prior): prior}
    others = compare if isinstance(compare, Mapping | list | tuple) else [] if compare is None else [compare]
    for key, other in others.items() if isinstance(others, Mapping) else enumerate(others):
        other = as_distribution(other)
        name = str(key) if isinstance(others, Mapping) else format_prior_label(other)
        priors[f"{name} ({len(priors) + 1})" if name in priors else name] = other
    if kind == "tails":
        return plot_tails(priors, get_axes(ax, figure, 1)[0], **options)
    return overlay(priors, report.beliefs if report else (), ax, kind=kind, figure=figure, **options)


def plot_gallery(priors: Mapping[str, Prior], *, figure: Figure | None = None) -> Axes:
    """Plot a thumbnail of each prior under its label, and return the first axes."""
    if not priors:
        raise InputError("there is no prior to plot")
    columns = min(_MAX_GALLERY_COLUMNS, math.ceil(math.sqrt(len(priors))))
    rows = math.ceil(len(priors) / columns)
    grid = get_axes(None, figure, columns, rows)
    if root := grid[0].get_figure(root=True):
        root.set_size_inches(_THUMBNAIL_WIDTH_INCHES * columns, _THUMBNAIL_HEIGHT_INCHES * rows)
    for axes, (label, prior) in zip(grid, priors.items(), strict=False):
        if isinstance(prior, Distribution):
            overlay({label: prior}, ax=axes, kind="pdf", log=False)
            axes.set_yticks([])
        else:
            plot(prior, axes)
        if legend := axes.get_legend():
            legend.remove()
        axes.set(xlabel="", ylabel="")
        axes.set_title(escape_label(label), fontsize="medium")
    for unused in grid[len(priors) :]:
        unused.remove()
    return grid[0]
