"""Plots of joint priors and models: marginals with their beliefs, fan charts and pair plots."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..api.simulated_marginal import fit_simulated_values
from ..beliefs.constraints import Belief
from ..beliefs.derived import list_statistics
from ..beliefs.expressions import (
    COMPARISONS,
    Expression,
    NumberLiteral,
    Operation,
    TextLiteral,
    Variable,
    get_variable_names,
    is_event,
    iter_nodes,
    substitute_variables,
)
from ..beliefs.parser import parse_expression
from ..beliefs.printing import format_expression
from ..beliefs.statistics import Mean
from ..distributions.base import Distribution
from ..distributions.joint.base import JointDistribution
from ..distributions.rows import substitute_x
from ..errors import InputError
from ..models.model import Model
from ..numerics.arrays import Array
from .canvas import COLORS, Axes, AxesLike, Figure, add_legend, escape_label, get_axes
from .curves import get_stated_locations
from .draws import plot_pair
from .univariate import overlay

#: The most marginals in one figure, and the most quantities in a pair plot.
MAX_PANELS, MAX_PAIR_QUANTITIES = 24, 5
#: The Sobol points behind a plot, and the error in cdf of a plotted marginal.
POINT_COUNT, CDF_TOLERANCE = 2**14, 3e-3
FAN_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
FAN_POINT_COUNT = 25
_PANEL_INCHES, _PAIR_PANEL_INCHES = (4.0, 2.9), 2.3


def plot_joint(
    joint: JointDistribution,
    ax: AxesLike = None,
    *,
    kind: str | None = None,
    parts: Sequence[str] | None = None,
    covariates: Mapping[str, float | str | tuple[float, float]] | None = None,
    figure: Figure | None = None,
) -> Axes:
    """Plot a joint prior as pairs, or a model as marginals and fan charts. Return the first axes.

    Args:
        kind: "pair", "marginals" or, for a model, "fan".
        parts: The quantities, formulas or functions to show. By default the first ones.
        covariates: For fan charts, a range `(lower, upper)` for a covariate or a value at which it is held.
    """
    kinds = ("pair", "marginals", *(("fan",) if isinstance(joint, Model) else ()))
    if kind not in (None, *kinds):
        raise InputError(f"kind is one of {', '.join(kinds)} for this {type(joint).__name__}, not {kind!r}")
    parts = [parts] if isinstance(parts, str) else parts
    fans = []
    if isinstance(joint, Model):
        functions = [name for name, each in joint.definitions.items() if each.covariates and not each.length]
        if kind in (None, "fan"):
            fans = compute_fans(
                joint, [f for f in functions if parts is None or f in parts], covariates or {}
            )
        parts = parts and [part for part in parts if part not in functions]
    elif covariates:
        raise InputError("covariates= is for the functions of a Model")
    beliefs = group_beliefs(joint)
    texts = joint.list_scalar_names() if parts is None else parts
    subjects = [joint.parse_formula(text) for text in texts[:MAX_PANELS]]
    if kind == "pair" or (kind is None and not isinstance(joint, Model)):
        return _plot_pairs(joint, subjects[:MAX_PAIR_QUANTITIES], ax, figure)
    if parts is None:
        subjects = list(dict.fromkeys([*subjects[: max(MAX_PANELS - len(beliefs), 8)], *beliefs]))
    subjects = [] if kind == "fan" else subjects[:MAX_PANELS]
    if not (count := len(subjects) + len(fans)):
        if isinstance(joint, Model):
            joint.require_complete()
        raise InputError("there is nothing to plot; a fan chart needs a function, such as risk(age)")
    marginals = [estimate_marginal(joint, subject) for subject in subjects]
    columns = min(4, math.ceil(math.sqrt(count)))
    grid = _create_grid(ax, figure, (columns, math.ceil(count / columns)), _PANEL_INCHES, count)
    for axes, subject, marginal in zip(grid, subjects, marginals, strict=False):
        _draw_marginal(axes, format_expression(subject), marginal, beliefs.get(subject, []))
    for axes, fan in zip(grid[len(subjects) :], fans, strict=False):
        _draw_fan(axes, fan, beliefs)
    return grid[0]


def _create_grid(
    ax: AxesLike, figure: Figure | None, shape: tuple[int, int], inches: tuple[float, float], count: int
) -> list[Axes]:
    grid = get_axes(ax, figure, *shape)
    if ax is None and (root := grid[0].get_figure(root=True)):
        root.set_size_inches(max(inches[0] * shape[0], 5), max(inches[1] * shape[1], 3.5))
        for unused in grid[count:]:
            unused.remove()
    return grid[:count]


def group_beliefs(joint: JointDistribution) -> dict[Expression, list[Belief]]:
    """Return the beliefs in the report by the one formula that each is about, restated about x."""
    groups: dict[Expression, list[Belief]] = {}
    for belief in joint.report.beliefs if joint.report else ():
        statistic = belief.statistic
        subjects = {statistic.of}
        if is_event(statistic.of):
            nodes = (node for node in iter_nodes(statistic.of) if isinstance(node, Operation))
            compared = (part for node in nodes if node.operation in COMPARISONS for part in node.arguments)
            subjects = set(filter(get_variable_names, compared))
        is_plain = not (belief.versus or statistic.other or statistic.given)
        if is_plain and len(subjects) == 1 and not list_statistics(statistic.of):
            subject = subjects.pop()
            restated = replace(statistic, of=substitute_x(statistic.of, subject))
            # A loaded formula has lost its `is_formula` marks, which parsing restores.
            key = substitute_variables(
                subject, {n: joint.parse_formula(n) for n in get_variable_names(subject)}
            )
            groups.setdefault(key, []).append(replace(belief, statistic=restated))
    return groups


def estimate_marginal(joint: JointDistribution, subject: Expression) -> Distribution:
    """Return the marginal of `subject`, quickly and as accurately as a plot needs."""
    if prior := joint.transform_marginal(subject):
        return prior
    measure = joint.build_measure(get_variable_names(subject), 4 * POINT_COUNT)
    measure.require_defined(Mean(subject))
    values = measure.sample.evaluate_rows(subject) * 1.0
    return fit_simulated_values(values, format_expression(subject), CDF_TOLERANCE, math.nan)


def _draw_marginal(axes: Axes, label: str, marginal: Distribution, beliefs: Sequence[Belief]) -> None:
    overlay({label: marginal}, beliefs, axes, kind="pdf")
    handles, labels = axes.get_legend_handles_labels()
    axes.legend(handles[1:], labels[1:], frameon=False, fontsize="x-small", loc="upper right")
    axes.set_ylim(top=axes.get_ylim()[1] * (1 + 0.09 * min(len(beliefs), 9)))
    axes.set(xlabel=escape_label(label), yticks=[])
    if axes.get_xscale() == "linear":
        axes.locator_params("x", nbins=5)


def _plot_pairs(
    joint: JointDistribution, subjects: Sequence[Expression], ax: AxesLike, figure: Figure | None
) -> Axes:
    """Plot each marginal on the diagonal and each pair below it, or on one given axes the first pair."""
    if not (count := len(subjects)):
        raise InputError("parts must name one or more quantities")
    measure = joint.build_measure((n for each in subjects for n in get_variable_names(each)), 4 * POINT_COUNT)
    values = [measure.sample.evaluate_rows(subject) * 1.0 for subject in subjects]
    labels = list(map(format_expression, subjects))
    grid = _create_grid(ax, figure, (count, count), (_PAIR_PANEL_INCHES,) * 2, count**2)
    if len(grid) < count**2:
        return plot_pair(values[0], values[1], grid[0], labels=(labels[0], labels[1]))
    for index, axes in enumerate(grid):
        row, column = divmod(index, count)
        if row < column:
            axes.set_axis_off()
            continue
        if row == column:
            _draw_marginal(axes, labels[row], estimate_marginal(joint, subjects[row]), [])
        else:
            plot_pair(values[column], values[row], axes, labels=(labels[column], labels[row]))
            if grid[column * (count + 1)].get_xscale() == "linear":
                axes.set_xlim(grid[column * (count + 1)].get_xlim())
        axes.set(xlabel=axes.get_xlabel() * (row == count - 1), ylabel=axes.get_ylabel() * (column == 0))
    return grid[0]


@dataclass(frozen=True)
class Fan:
    """The quantiles at `FAN_LEVELS`, one in each row, of a function at the values `x` of one covariate.

    Attributes:
        stated: The covariate's value in each call of the function that a belief is about.
    """

    label: str
    covariate: str
    x: Array
    quantiles: Array
    stated: Mapping[Expression, float]


def compute_fans(
    model: Model, functions: Sequence[str], covariates: Mapping[str, float | str | tuple[float, float]]
) -> list[Fan]:
    """Return a fan for each function. A covariate's range is by default around its values in the beliefs."""
    known = {name for definition in model.definitions.values() for name in definition.covariates}
    if unknown := covariates.keys() - known:
        raise InputError(
            f"{min(unknown)} is not a covariate; the model has {', '.join(sorted(known)) or 'none'}"
        )
    calls: dict[str, Operation] = {}
    values: dict[str, list[Expression]] = {name: [] for name in known}
    for belief in model.report.beliefs if model.report else ():
        for text in {name for part in belief.expressions for name in get_variable_names(part)}:
            match None if text in model.scope else parse_expression(text, model.scope.enter_definition()):
                case Operation("call", (TextLiteral(name), *arguments)) as call:
                    calls[text] = call
                    for key, argument in zip(model.definitions[name].covariates, arguments, strict=True):
                        values[key].append(argument)
    fans = []
    for name in functions[:MAX_PANELS]:
        try:
            fans.append(_compute_fan(model, name, covariates, values, calls))
        except InputError:
            # A default range may be invalid, as for a category or an index.
            if covariates.keys() & model.definitions[name].covariates or model.hyperparameters:
                raise
    return fans


def _compute_fan(
    model: Model,
    name: str,
    given: Mapping[str, Any],
    values: Mapping[str, Sequence[Expression]],
    calls: Mapping[str, Operation],
) -> Fan:
    keys = model.definitions[name].covariates
    numbers = {key: {v.value for v in values[key] if isinstance(v, NumberLiteral)} for key in keys}
    axis = max(keys, key=lambda k: (np.ndim(given.get(k, 0)), k not in given, len(numbers[k])))
    lower, upper = min(numbers[axis], default=0.0), max(numbers[axis], default=1.0)
    margin = 0.0 if lower < upper else abs(lower) / 2 or 1.0
    arguments: dict[str, Expression] = {key: next(iter(values[key]), NumberLiteral(0.0)) for key in keys}
    try:
        ends = given[axis] if np.ndim(given.get(axis, 0)) else (lower - margin, upper + margin)
        start, stop = np.asarray_chkfinite(ends, dtype=float).tolist()
        x = np.linspace(start, stop, FAN_POINT_COUNT)
        for key in (given.keys() & keys) - {axis}:
            value = given[key]
            arguments[key] = TextLiteral(value) if isinstance(value, str) else NumberLiteral(float(value))
    except TypeError, ValueError:
        raise InputError(
            f"covariates must give one range (lower, upper) and values, not {given!r:.80}"
        ) from None

    def build_call(value: Expression) -> Operation:
        return Operation("call", (TextLiteral(name), *(arguments | {axis: value}).values()))

    texts = [format_expression(build_call(NumberLiteral(point))) for point in x.tolist()]
    table = model.build_measure(texts, POINT_COUNT).sample.table
    quantiles = [np.quantile(table.get_cells(text), FAN_LEVELS, method="inverted_cdf") for text in texts]
    stated: dict[Expression, float] = {
        Variable(text): point
        for point in numbers[axis]
        for text, call in calls.items()
        if call == build_call(NumberLiteral(point))
    }
    return Fan(format_expression(build_call(Variable(axis))), axis, x, np.transpose(quantiles), stated)


def _draw_fan(axes: Axes, fan: Fan, beliefs: Mapping[Expression, Sequence[Belief]]) -> None:
    for index, (alpha, label) in enumerate([(0.15, "90%"), (0.3, "50%")]):
        band = fan.quantiles[index], fan.quantiles[-1 - index]
        axes.fill_between(fan.x, *band, color=COLORS[0], alpha=alpha, linewidth=0, label=label)
    axes.plot(fan.x, fan.quantiles[2], color=COLORS[0], label="median")
    points = [
        (x, bound)
        for subject, x in fan.stated.items()
        for belief in beliefs.get(subject, ())
        for bound in get_stated_locations([belief])
    ]
    if points:
        axes.plot(
            *zip(*points, strict=True), "o", color=COLORS[1], markersize=4, label="stated", clip_on=False
        )
    axes.set(xlabel=escape_label(fan.covariate), ylabel=escape_label(fan.label))
    add_legend(axes)
