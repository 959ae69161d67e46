"""The band of cdfs that some beliefs allow."""

from typing import TYPE_CHECKING, Literal

import numpy as np

from ..api.bounds import Bounds
from .canvas import COLORS, AxesLike, add_figure_legend, escape_label, format_prior_label, get_axes
from .univariate import as_distribution

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_CURVE_POINT_COUNT = 1001


def plot_bounds(bounds: Bounds, ax: AxesLike, figure: Figure | None, compare: object) -> Axes:
    curves = {
        f"at the {name} bound" if is_attained else f"near the {name} bound": prior
        for name, prior, is_attained in (
            ("lower", bounds.lower_prior, bounds.is_lower_attained),
            ("upper", bounds.upper_prior, bounds.is_upper_attained),
        )
    }
    if compare is not None:
        other = as_distribution(compare)
        curves[escape_label(format_prior_label(other), 50)] = other
    x, lower, upper = bounds.compute_cdf_band()
    axes = get_axes(ax, figure, 1)[0]
    step: Literal["post"] | None = "post" if bounds.support.discrete else None
    axes.fill_between(x, lower, upper, step=step, facecolor="0.88", edgecolor="0.6", label="possible cdfs")
    grid = np.linspace(x[0], x[-1], _CURVE_POINT_COUNT)
    for (label, prior), color, style in zip(curves.items(), COLORS, ("-", "--", "-"), strict=False):
        if prior is not None:
            axes.plot(grid, prior.cdf(grid), color=color, linestyle=style, label=label)
    axes.set(xlabel="x", ylabel="cumulative probability", ylim=(-0.02, 1.02))
    axes.set_title(escape_label(bounds.title, 70), fontsize="medium")
    if ax is None:
        add_figure_legend(axes, columns=2 if len(curves) > 2 else 3)
    else:
        axes.legend(frameon=False, fontsize="small")
    return axes
