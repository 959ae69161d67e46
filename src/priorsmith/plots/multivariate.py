"""Plots of priors on vectors and matrices: a simplex, a pair's histogram, heat maps and marginals."""

import math
from collections.abc import Sequence

import numpy as np

from ..distributions.arguments import create_rng
from ..distributions.base import Distribution
from ..distributions.multivariate import Dirichlet, MatrixFamily, VectorFamily
from ..distributions.multivariate.lkj import LKJ, LKJCholesky, LKJCovariance
from ..distributions.prior import Prior
from ..errors import InputError
from ..numerics.arrays import Array, Seed
from .canvas import COLORS, Axes, AxesLike, Figure, escape_label, format_prior_label, get_axes
from .draws import DEFAULT_DRAW_COUNT, plot_pair
from .univariate import overlay

#: Left, right and top.
_SIMPLEX_VERTICES = np.array([[0.0, 0.0], [1.0, 0.0], [0.5, math.sqrt(3) / 2]])
_SIMPLEX_DRAW_COUNT = 3000
_HEAT_MAP_COUNT = 3
#: Larger matrices have no room for a number in each cell.
_MAX_ANNOTATED_DIM = 6


def plot_multivariate(
    prior: Prior,
    ax: AxesLike = None,
    *,
    kind: str | None = None,
    parts: Sequence[int | str] | None = None,
    size: int | None = None,
    rng: Seed = 0,
    figure: Figure | None = None,
) -> Axes:
    """Plot a prior on vectors or matrices beside its marginals, and return the first axes.

    Args:
        kind: A single panel: "marginals", "pair" (a vector), "simplex" (a Dirichlet) or "heatmap" (a matrix).
        parts: The variables to show, by index or name. By default the first ones.
        size: The number of draws to show.
    """
    if not isinstance(prior, VectorFamily | MatrixFamily):
        raise InputError(f"expected a prior to plot, not {prior!r:.60}")
    title, rng = format_prior_label(prior), create_rng(rng)
    if parts is not None:
        named = _with_default_names(prior) if isinstance(prior, VectorFamily) else prior
        prior = named.marginal(list(parts))  # type: ignore[arg-type]
    kinds = _list_plot_kinds(prior)
    if kind is not None and kind not in kinds:
        raise InputError(f"kind is one of {', '.join(kinds)} for this {type(prior).__name__}, not {kind!r}")
    panels = [kind] if kind else list(dict.fromkeys([kinds[0], "marginals"]))
    if panels[0] == "heatmap":
        panels[:1] *= size or (_HEAT_MAP_COUNT if kind else 1)
    grid = get_axes(ax, figure, min(len(panels), _HEAT_MAP_COUNT), math.ceil(len(panels) / _HEAT_MAP_COUNT))
    for axes, panel in zip(grid, panels, strict=False):
        if panel == "marginals":
            overlay(select_marginals(prior), ax=axes, kind="pdf")
        elif isinstance(prior, MatrixFamily):
            _draw_heat_map(axes, prior.rvs(rng=rng), isinstance(prior, LKJ | LKJCholesky))
        elif panel == "simplex":
            ternary = _with_default_names(prior).marginal([0, 1]) if prior.dim > 3 else prior
            _draw_simplex(axes, ternary.rvs(size or _SIMPLEX_DRAW_COUNT, rng), ternary.labels)
        else:
            pair = prior.marginal([0, 1]).rvs(size or 5 * DEFAULT_DRAW_COUNT, rng)
            plot_pair(pair[:, 0], pair[:, 1], axes, labels=(prior.labels[0], prior.labels[1]))
    if ax is None:
        grid[0].figure.suptitle(escape_label(title, 90), fontsize="medium")
        for unused in grid[len(panels) :]:
            unused.remove()
    return grid[0]


def _with_default_names(prior: VectorFamily) -> VectorFamily:
    """Return `prior` with its labels as names, so that its marginals keep them."""
    return type(prior)(*prior.values, names=prior.labels)


def _list_plot_kinds(prior: VectorFamily | MatrixFamily) -> list[str]:
    """Return the valid values of `kind`, with the default first."""
    if isinstance(prior, MatrixFamily):
        return ["heatmap", "marginals"]
    if isinstance(prior, Dirichlet):
        return ["simplex", "pair", "marginals"] if prior.dim > 2 else ["marginals", "pair"]
    return ["pair", "marginals"] if prior.dim > 1 else ["marginals"]


def select_marginals(prior: VectorFamily | MatrixFamily) -> dict[str, Distribution]:
    """Return the first marginals by label, at most one for each color."""
    indices = range(min(prior.shape[0], len(COLORS)))
    if isinstance(prior, VectorFamily):
        return {prior.labels[i]: prior.marginal(i) for i in indices}
    if isinstance(prior, LKJCovariance):
        is_shared = len(set(prior.scales)) == 1
        scales = {"each sd": prior.scales[0]} if is_shared else {f"sd {i}": prior.scales[i] for i in indices}
        return {"each correlation": prior.correlation.marginal(), **scales}
    if isinstance(prior, LKJ | LKJCholesky):
        return {"each correlation": prior.marginal()}
    return {f"[{i}, {i}]": prior.marginal(i) for i in indices}


def _draw_simplex(axes: Axes, draws: Array, labels: Sequence[str]) -> None:
    """Draw a ternary plot: each row of `draws` holds the barycentric coordinates of one point."""
    for level in (0.25, 0.5, 0.75):
        for index, vertex in enumerate(_SIMPLEX_VERTICES):
            grid_line = level * vertex + (1 - level) * np.delete(_SIMPLEX_VERTICES, index, axis=0)
            axes.plot(*grid_line.T, color="0.85", linewidth=0.6, zorder=0)
    axes.plot(*_SIMPLEX_VERTICES[[0, 1, 2, 0]].T, color="0.3", linewidth=1)
    x, y = (draws @ _SIMPLEX_VERTICES).T
    axes.scatter(x, y, s=4, color=COLORS[0], alpha=0.3, linewidths=0, rasterized=True)
    for label, (u, v), offset in zip(labels, _SIMPLEX_VERTICES, (-11, -11, 4), strict=True):
        text = escape_label(label, 24)
        axes.annotate(text, (u, v), (0, offset), textcoords="offset points", ha="center", fontsize="small")
    axes.set(aspect="equal", xlim=(-0.1, 1.1), ylim=(-0.08, 0.95))
    axes.set_axis_off()


def _draw_heat_map(axes: Axes, matrix: Array, is_correlation: bool) -> None:
    limit = 1.0 if is_correlation else float(np.abs(matrix).max())
    image = axes.imshow(matrix, cmap="RdBu_r", vmin=-limit, vmax=limit, interpolation="nearest")
    axes.locator_params(integer=True)
    axes.set_xlabel("one draw")
    if len(matrix) > _MAX_ANNOTATED_DIM:
        axes.figure.colorbar(image, ax=axes, shrink=0.8)
        return
    for (row, column), value in np.ndenumerate(matrix):
        color = "white" if abs(value) > 0.6 * limit else "black"
        text = f"{value:.2f}" if is_correlation else f"{value:.2g}"
        axes.text(column, row, text, ha="center", va="center", color=color, fontsize="x-small")
