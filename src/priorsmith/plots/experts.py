"""Range plots of the classical model: the experts' quantiles for an item, the pool's, and its realization."""

import math

import numpy as np

from ..elicitation.classical.result import ExpertScores
from ..errors import InputError
from ..formatting import format_number
from ..numerics.arrays import Array
from .canvas import COLORS, Axes, AxesLike, Figure, add_figure_legend, escape_label, get_axes

#: More panels would be too many to read in one image. The HTML report has every item.
MAX_PANELS = 30
_COLUMN_COUNT = 3
_ROW_HEIGHT_INCHES, _MARGIN_INCHES = 0.2, 0.9


def list_ranges(scores: ExpertScores, item_index: int) -> list[tuple[str, Array]]:
    """Return the label and quantiles of each expert, NaN if unanswered, and last of the decision maker."""
    panel = scores.panel
    prior = scores.priors.get(panel.items[item_index])
    pooled = prior.ppf(panel.levels) if prior else panel.levels * math.nan
    return [*zip(panel.experts, panel.quantiles[:, item_index], strict=True), ("decision maker", pooled)]


def plot_ranges(scores: ExpertScores, items: object, ax: AxesLike, figure: Figure | None) -> list[Axes]:
    """Plot `items`: a name, a list of names, or None for the first `MAX_PANELS`, seed items first."""
    panel = scores.panel
    indices = np.argsort(~panel.is_seed, kind="stable")[:MAX_PANELS].tolist()
    if items is not None:
        indices = list(
            map(scores.get_item_index, items if isinstance(items, list | tuple) and items else [items])
        )
    column_count = min(len(indices), _COLUMN_COUNT)
    row_count = math.ceil(len(indices) / column_count)
    grid = get_axes(ax, figure, column_count, row_count)
    if len(grid) < len(indices):
        raise InputError(f"ax has {len(grid)} axes, but there are {len(indices)} items to plot")
    for axes, index in zip(grid, indices, strict=False):
        _plot_item(axes, scores, index)
    if ax is None and (root := grid[0].get_figure(root=True)):
        for axes in grid[len(indices) :]:
            axes.set_visible(False)
        root.set_figheight(row_count * (_MARGIN_INCHES + _ROW_HEIGHT_INCHES * (len(panel.experts) + 1)) + 0.5)
        if items is None and len(indices) < len(panel.items):
            root.suptitle(f"{len(indices)} of the {len(panel.items)} items", fontsize="medium")
        add_figure_legend(grid[0])
    return grid[: len(indices)]


def _plot_item(axes: Axes, scores: ExpertScores, index: int) -> None:
    panel = scores.panel
    labels, rows = zip(*list_ranges(scores, index), strict=True)
    quantiles, y = np.array(rows), np.arange(len(rows))
    colors = [COLORS[0]] * (len(rows) - 1) + [COLORS[2]]
    span = f"{100 * panel.levels[0]:g}% to {100 * panel.levels[-1]:g}%"
    axes.hlines(y, quantiles[:, 0], quantiles[:, -1], colors=colors, linewidth=2, label=span)
    if len(panel.levels) > 2:
        inner = quantiles[:, 1:-1]
        axes.plot(inner.ravel(), y.repeat(inner.shape[1]), "|", color="black", label="inner quantiles")
    if not math.isnan(realization := panel.realizations[index]):
        axes.axvline(realization, color=COLORS[1], linestyle="--", label="realization")
    axes.set_yticks(y, [escape_label(label, 20) for label in labels])
    axes.set(xscale="log" if panel.is_log[index] else "linear", ylim=(len(rows) - 0.4, -0.6))
    if panel.is_log[index]:
        from matplotlib import ticker

        # Matplotlib's labels of minor ticks overlap on a range of about one decade.
        lower, upper = axes.get_xlim()
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if upper < 300 * lower else (1,)))
        axes.xaxis.set_major_formatter(lambda x, _: format_number(x, digits=3))
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    axes.set_title(escape_label(panel.items[index], 40), fontsize="medium")
