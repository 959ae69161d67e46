"""Plots of the columns of a table before and after reweighting."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..beliefs.expressions import Expression, Variable
from ..beliefs.statistics import Mean, Probability
from ..distributions.rows import TableEvaluator, WeightedRows, compute_weighted_quantiles
from ..errors import InputError
from ..numerics.arrays import Array, Indices
from .canvas import COLORS, Axes, AxesLike, Figure, escape_label, get_axes

if TYPE_CHECKING:
    from ..api.weights import Reweighting

#: More panels or bars than this are illegible.
_MAX_PANELS, _MAX_BARS = 12, 20
_PANELS_PER_ROW = 3
#: The range of a histogram lies between these quantiles, so that an outlier does not compress it.
_RANGE_LEVELS = np.array([0.001, 0.999])
_BASE_COLOR = "#999999"
_MEAN_STYLE: dict[str, Any] = {
    "color": COLORS[1],
    "linestyle": "--",
    "linewidth": 1.2,
    "label": "target mean",
}


def plot_reweighting(
    result: Reweighting,
    evaluator: TableEvaluator,
    target: WeightedRows | None,
    panels: Mapping[str, Expression],
    ax: AxesLike = None,
    *,
    figure: Figure | None = None,
) -> list[Axes]:
    """Plot a histogram or a bar chart for each of the first `_MAX_PANELS` expressions in `panels`.

    It marks each stated mean or share. The rows of `target` are drawn too, if they have the column.
    """
    if not (count := min(len(panels), _MAX_PANELS)):
        raise InputError("name at least one column to plot")
    columns = 2 if count == 4 else min(count, _PANELS_PER_ROW)
    grid = get_axes(ax, figure, columns, math.ceil(count / columns))
    weights = np.array([result.base, result.weights])
    stated = {
        belief.statistic: belief.lower
        for belief in result.report.beliefs
        if belief.is_equality and not (belief.versus or belief.statistic.given)
    }
    labels = (
        (evaluator.find_label(each.of), stated[each]) for each in stated if isinstance(each, Probability)
    )
    stated_shares = {label: share for label, share in labels if label}
    for axes, (label, expression) in zip(grid[:count], panels.items(), strict=False):
        name = expression.name if isinstance(expression, Variable) else None
        shares = {code: share for (column, code), share in stated_shares.items() if column == name}
        if name and (shares or not evaluator.table.is_numeric(name)):
            _draw_bars(axes, *evaluator.get_categorical_column(name), weights, shares)
        else:
            mean, values = stated.get(Mean(expression)), evaluator.evaluate_rows(expression) * 1.0
            draws = (
                None
                if mean is None or not target
                else (target.sample.evaluate_rows(expression), target.weights)
            )
            _draw_histogram(axes, values, weights, result.effective_size, mean, draws)
        axes.set_xlabel(escape_label(label))
    handles = {
        text: handle
        for axes in grid[:count]
        for handle, text in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    grid[0].legend(handles.values(), handles, frameon=False)
    if ax is None:
        for unused in grid[count:]:
            unused.remove()
        title = f"Effective size {result.effective_size:,.0f} of {len(result.weights):,} rows"
        suffix = f"; the first {count} of {len(panels)} columns" if len(panels) > count else ""
        grid[0].figure.suptitle(title + suffix)
    return grid[:count]


def _draw_histogram(
    axes: Axes,
    values: Array,
    weights: Array,
    effective_size: float,
    mean: float | None,
    target: tuple[Array, Array] | None,
) -> None:
    """Draw `values` under both rows of `weights`: the base weights and the new ones.

    `mean` is the stated mean, and `target` holds the values and weights of the rows to match.
    """
    if not (finite := np.isfinite(values)).any():
        raise InputError("there is no finite value to plot")
    values, weights = values[finite], weights[:, finite]
    distinct = np.unique(values)
    if len(distinct) <= _MAX_BARS:
        shares = {}
        if target:
            shares = {code: target[1][target[0] == value].sum() for code, value in enumerate(distinct)}
        elif mean is not None and len(distinct) == 2:
            shares = dict(enumerate(np.abs(distinct[::-1] - mean) / np.ptp(distinct)))
        elif mean is not None:
            axes.axvline(float(np.interp(mean, distinct, range(len(distinct)))), **_MEAN_STYLE)
        _draw_bars(
            axes, np.searchsorted(distinct, values), [f"{value:.4g}" for value in distinct], weights, shares
        )
        return
    ends = np.array([compute_weighted_quantiles(values, w, _RANGE_LEVELS)[0] for w in weights if w.any()])
    lower, upper = (ends.min(), ends.max()) if ends.min() < ends.max() else (distinct[0], distinct[-1])
    edges = np.linspace(lower, upper, int(np.clip(2.5 * effective_size ** (1 / 3), 12, 80)) + 1)
    if (distinct == distinct.round()).all():  # Each bin covers the same number of integers.
        step = math.ceil(edges[1] - edges[0])
        edges = np.arange(lower - 0.5, upper + step, step)
    before, after = (np.histogram(values, edges, weights=w)[0] / np.diff(edges) for w in weights)
    axes.stairs(before, edges, fill=True, color=_BASE_COLOR, alpha=0.45, linewidth=0, label="before")
    axes.stairs(after, edges, color=COLORS[0], linewidth=1.8, label="after")
    if target:
        density = np.histogram(target[0], edges, weights=target[1])[0] / np.diff(edges)
        axes.stairs(density, edges, color=COLORS[1], linewidth=1.2, label="target")
    if mean is not None:
        axes.axvline(mean, **_MEAN_STYLE)
    axes.set_ylabel("density")


def _draw_bars(
    axes: Axes, codes: Indices, labels: list[str], weights: Array, targets: Mapping[int, float]
) -> None:
    shares = np.array([np.bincount(codes, w, len(labels)) for w in weights])
    largest = np.sort(np.argsort(-shares.max(axis=0))[:_MAX_BARS])
    positions = np.arange(len(largest))
    axes.bar(positions - 0.2, shares[0, largest], width=0.4, color=_BASE_COLOR, label="before")
    axes.bar(positions + 0.2, shares[1, largest], width=0.4, color=COLORS[0], label="after")
    if targets:
        levels = [targets.get(code, math.nan) for code in largest]
        axes.hlines(
            levels, positions - 0.45, positions + 0.45, color=COLORS[1], linewidth=1.8, label="target"
        )
    ticks = [escape_label(labels[code], 16) for code in largest]
    axes.set_xticks(positions, ticks, rotation=90 if sum(map(len, ticks)) > 40 else 0)
    axes.set_ylabel("share")
