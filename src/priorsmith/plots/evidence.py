"""The forest plot of a meta-analysis, and the operating characteristics of a design."""

from itertools import cycle

import numpy as np

from ..formatting import format_number
from ..models.design.result import Design
from ..models.meta_analysis.result import MetaAnalysis
from ..models.meta_analysis.studies import OUTCOMES
from ..numerics.arrays import Array, Values
from .canvas import COLORS, Axes, AxesLike, Figure, add_figure_legend, add_legend, escape_label, get_axes

_ROW_HEIGHT_INCHES, _MARGIN_INCHES, _MAX_HEIGHT_INCHES = 0.32, 1.3, 40.0
#: The axis extends at most this many times the range of the estimates beyond them. Longer lines are clipped.
_MAX_EXTENSION = 3.0


def plot_forest(analysis: MetaAnalysis, ax: AxesLike, figure: Figure | None) -> Axes:
    axes, count = get_axes(ax, figure, 1)[0], len(analysis.data.labels)
    observed, shrunken, summaries = (
        analysis.observed_intervals,
        analysis.shrunken_intervals,
        analysis.summary_intervals,
    )
    y, summary_y = np.arange(count), count + np.array([0.5, 1.5])
    height = min(_MARGIN_INCHES + _ROW_HEIGHT_INCHES * (count + 2.5), _MAX_HEIGHT_INCHES)
    size = min(1.0, 1.5 * height / (_ROW_HEIGHT_INCHES * count))

    def draw_intervals(y: Values, rows: Array, color: str, marker: str, label: str) -> None:
        axes.hlines(y, rows[:, 1], np.minimum(rows[:, 2], 1e300), color=color, linewidth=1.5 * size)
        axes.plot(rows[:, 0], y, marker, color=color, markersize=5 * size, label=label)

    draw_intervals(y - 0.16, observed, "0.55", "s", "study alone")
    draw_intervals(y + 0.16, shrunken, COLORS[0], "o", "shrunken")
    draw_intervals(summary_y, np.array([*summaries.values()]), COLORS[1], "D", "all studies")
    axes.axvline(summaries["mean"][0], color=COLORS[1], linewidth=0.8, linestyle=":")
    labels = [escape_label(label, 30) for label in (*analysis.data.labels, *summaries)]
    axes.set_yticks([*y, *summary_y], labels, fontsize=8.3 * size)
    ends, core = (
        np.concatenate([observed, shrunken, [*summaries.values()]]),
        np.append(observed, shrunken[:, 0]),
    )
    reach = _MAX_EXTENSION * np.ptp(core)
    lower, upper = max(ends.min(), core.min() - reach), min(ends.max(), core.max() + reach)
    axes.set(xlim=(lower - 0.03 * (upper - lower), upper + 0.03 * (upper - lower)), ylim=(count + 2.2, -0.8))
    axes.set_xlabel(f"{OUTCOMES[analysis.data.outcome].quantity}, with 95% intervals")
    axes.set_title(analysis.title, fontsize="medium")
    if ax is None and (root := axes.get_figure(root=True)):
        root.set_figheight(height)
    (add_figure_legend if ax is None else add_legend)(axes)
    return axes


def plot_design(design: Design, curves: dict[str, Array], ax: AxesLike, figure: Figure | None) -> Axes:
    first, *others = (escape_label(name, 30) for name in design.arms)
    errors = curves["type_one_error"]
    grid = get_axes(ax, figure, 2 if others and errors.size else 1)
    axes = grid[-1]
    labels = [f"{others[0]} = {format_number(x)}" for x in curves["references"]] if others else ["power"]
    for row, label, color in zip(curves["power"], labels, cycle(COLORS), strict=False):
        axes.plot(curves["values"], row, color=color, label=label)
    if errors.size and not others:
        null = curves["null_values"][0]
        label = f"type I error at {format_number(null)}: {errors[0]:.3g}"
        axes.plot(null, errors[0], "o", color=COLORS[1], label=label, clip_on=False)
    axes.set(xlabel=f"true {first}", ylabel="probability of success", ylim=(0, 1.02))
    axes.set_title("Power", fontsize="medium")
    add_legend(axes)
    if len(grid) > 1 and others and errors.size:
        grid[0].plot(curves["null_references"], errors, color=COLORS[0])
        label = escape_label(describe_null_axis(design, curves), 80)
        grid[0].set(xlabel=label, ylabel="probability of success", ylim=(0, 1.1 * errors.max() or 1.0))
        grid[0].set_title("Type I error", fontsize="medium")
    for axes in grid:
        axes.grid(axis="y", color="0.92")
    if ax is None:
        grid[0].figure.suptitle(escape_label(design.title, 100), fontsize="medium")
    return grid[0]


def describe_null_axis(design: Design, curves: dict[str, Array]) -> str:
    """Return the label of the axis along which the type I error of two arms is plotted."""
    first, second = design.arms
    is_equal = np.allclose(curves["null_values"], curves["null_references"], rtol=1e-9, atol=0)
    return f"true {second} = {first}" if is_equal else f"true {second}, with {first} at the null"
