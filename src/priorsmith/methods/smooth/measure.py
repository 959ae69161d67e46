"""Statistics of the prior that a grid curve gives, and their gradients in a step.

The gradient of a moment comes from the change in the log density, `(z + g') δT / T' - δg`, so a belief's
formula is never differentiated and may be discontinuous. A quantile of x is a point of the curve. Every other
statistic is a function of moments and quantiles, and its gradient follows by the chain rule.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ...beliefs.breakpoints import find_breakpoints
from ...beliefs.derived import PluginStatistic, StatisticFormula
from ...beliefs.expressions import X, build_operation, evaluate_expression
from ...beliefs.statistics import Mean, Moment, Probability, Quantile, Statistic
from ...numerics.arrays import Array
from ...numerics.bijectors import normal_logpdf
from ...numerics.quadrature import build_gauss_rule
from ...numerics.roots import find_roots
from .curves import CurveEvaluation, GridCurve
from .problem import IntervalTuple, SmoothProblem, find_intervals

#: Panels beyond the knots extend to z = 22, which covers the fourth moment of a LogNormal with sigma 4.
PANEL_EDGES = np.array([-22.0, -16, -11, -7, -4, -2, 0, 2, 4, 7, 11, 16, 22])
#: The step of a finite difference in a statistic, relative to its scale.
DIFFERENCE_STEP = 1e-5


def build_normal_rule(*edges: Array) -> tuple[Array, Array]:
    """Return quadrature nodes and weights for the standard Normal, on panels between all `edges`."""
    nodes, widths = map(np.ravel, build_gauss_rule(np.unique(np.concatenate(edges))))
    return nodes, widths * np.exp(normal_logpdf(nodes))


def build_curve_rule(grid: GridCurve, breaks: Array) -> tuple[Array, Array]:
    """Return that rule on panels between the knots of `grid` and the `breaks`, which are values of y."""
    scores = np.clip(grid.curve.to_score(breaks), PANEL_EDGES[0], PANEL_EDGES[-1]) if len(breaks) else breaks
    return build_normal_rule(
        grid.z, scores, PANEL_EDGES[(grid.z[0] > PANEL_EDGES) | (grid.z[-1] < PANEL_EDGES)]
    )


def find_formula_breaks(statistic: Moment, problem: SmoothProblem) -> tuple[Array, list[int]]:
    """Return the values of y at which its formulas are not smooth, and on integers the cells of those."""
    span = problem.span
    breaks = [x for f in statistic.arguments for x in find_breakpoints(f, span.lower, span.upper)]
    # On integers, a formula such as `x = 3` applies to the whole cell around a break.
    cells = sorted({round(x) for x in breaks}) if problem.support.discrete else []
    breaks += [cell + side for cell in cells for side in (-0.5, 0.5)]
    return problem.link.to_unconstrained(np.array(breaks)), cells


def evaluate_moment(
    statistic: Moment, condition: IntervalTuple, x: Array, rounded: Array, weights: Array
) -> tuple[Array, Array, Array]:
    """Return, along the last axis, the value, its scale and its derivative in each log weight."""
    inside = weights > 0
    if statistic.given is not None:
        inside &= np.any([(x > a) & (x <= b) for a, b in condition], axis=0)
    weights = np.where(inside, weights, 0.0)
    weights /= weights.sum(axis=-1, keepdims=True)
    values = [np.where(inside, evaluate_expression(f, {"x": rounded}), 0.0) for f in statistic.arguments]

    def average(terms: Array) -> Array:
        return np.asarray((weights * terms).sum(axis=-1, keepdims=True))

    value = statistic.compute_weighted(values, average)
    scale = np.ones_like(value)
    if statistic.degree:
        scale = average(np.abs(values[0] - average(values[0]))) ** statistic.degree
    return value, scale, weights * statistic.compute_influence(values, average, value)


@dataclass(frozen=True, eq=False)
class Rounding:
    """Maps y to x. On integers it rounds x from `first` to `last`, with cell edges at `breaks`."""

    problem: SmoothProblem
    first: float = math.inf
    last: float = -math.inf
    breaks: Array = field(default_factory=lambda: np.empty(0))

    def compute_nodes(self, y: Array) -> tuple[Array, Array]:
        """Return x strictly inside the bounds, where formulas are defined, and x after any rounding."""
        problem = self.problem
        lower, upper = np.nextafter(problem.span.lower, np.inf), np.nextafter(problem.span.upper, -np.inf)
        x = np.clip(problem.link.from_unconstrained(y), lower, upper)
        if not problem.support.discrete:
            return x, x
        # Next to the lower bound, x - 0.5 can round to the integer below the support.
        rounded = np.maximum(np.ceil(x - 0.5), problem.support.lower)
        return x, np.where((x > self.first) & (x < self.last), rounded, x)


class Linearization(NamedTuple):
    """A statistic's `value`, the change in it that is typical of the prior's spread, and its `gradient`."""

    value: float
    scale: float
    gradient: Array | float = 0.0


class CurveMeasure:
    """Estimates any statistic on `grid`. If `is_coarse`, gradients are omitted and quantiles approximate.

    On integers a quantile is a step function of the curve, so a formula takes the quantile before rounding.
    """

    def __init__(self, rounding: Rounding, grid: GridCurve, *, is_coarse: bool = False) -> None:
        self._rounding, self._problem, self._grid = rounding, rounding.problem, grid
        self._is_coarse = is_coarse

    def estimate_statistic(self, statistic: Statistic) -> Linearization:
        match statistic:
            case StatisticFormula():
                parts = [self.estimate_statistic(part) for part in statistic.parts]
                values = [part.value for part in parts]
                slopes = [float(slope) for slope in statistic.compute_gradient(values)]
                terms = list(zip(slopes, parts, strict=True))
                scale = sum(abs(slope) * part.scale for slope, part in terms)
                gradient = sum(slope * part.gradient for slope, part in terms)
                return Linearization(float(statistic.combine_parts(values)), scale, gradient)
            case PluginStatistic():
                return self._estimate_plugin(statistic)
            case Quantile():
                return self._estimate_quantile(statistic)
        assert isinstance(statistic, Moment)
        return self._estimate_moment(statistic, has_gradient=not self._is_coarse)

    def _build_nodes(self, statistic: Moment) -> tuple[IntervalTuple, Array, Array]:
        """Return where its condition holds, and a quadrature rule that is split wherever it is not smooth."""
        problem = self._problem
        condition = find_intervals(statistic.given, problem.support, problem.span)
        ends = problem.link.to_unconstrained(np.ravel(condition if statistic.given else ()))
        breaks = np.concatenate([ends, find_formula_breaks(statistic, problem)[0], self._rounding.breaks])
        return condition, *build_curve_rule(self._grid, breaks)

    def _estimate_moment(
        self, statistic: Moment, *, has_gradient: bool, rounds: bool = True
    ) -> Linearization:
        condition, z, weights = self._build_nodes(statistic)
        x, rounded = self._rounding.compute_nodes(self._grid.curve.from_score(z))
        value, scale, derivative = evaluate_moment(statistic, condition, x, rounded if rounds else x, weights)
        if not has_gradient:
            return Linearization(value[0], scale[0])
        sample = CurveEvaluation(self._grid, z)
        y_weights = derivative * (z + sample.g_prime) * np.exp(-sample.g)
        return Linearization(
            value[0], scale[0], sample.compute_gradients(y_weights[None], -derivative[None])[0]
        )

    def _estimate_plugin(self, statistic: PluginStatistic) -> Linearization:
        """The expectation changes with the curve, and with each lower moment that is substituted into it."""
        parts = {part: self.estimate_statistic(part) for part in statistic.lower_moments}
        if not math.isfinite(sum(part.value + part.scale for part in parts.values())):
            return Linearization(math.nan, math.nan)
        for part, (value, scale, _) in parts.items():
            if self._problem.support.discrete and part.is_support_point and part.of == X:
                parts[part] = Linearization(float(np.ceil(value - 0.5)), scale)

        def estimate_shifted(shifted: Statistic | None, shift: float) -> Linearization:
            expectation = statistic.build_expectation(lambda p: parts[p].value + shift * (p == shifted))
            return self._estimate_moment(expectation, has_gradient=not (shifted or self._is_coarse))

        value, scale, gradient = estimate_shifted(None, 0.0)
        for part, estimate in parts.items():
            if np.any(estimate.gradient):
                step = DIFFERENCE_STEP * estimate.scale
                slope = (estimate_shifted(part, step).value - estimate_shifted(part, -step).value) / (
                    2 * step
                )
                gradient = gradient + slope * estimate.gradient
        return Linearization(value, scale, gradient)

    def _estimate_quantile(self, quantile: Quantile) -> Linearization:
        link, level = self._problem.link, quantile.level
        if quantile.is_of_x:
            sample = CurveEvaluation(self._grid, np.array([ndtri(level)]))
            slope = np.exp(link.log_jacobian(sample.y))
            gradient = 0.0 if self._is_coarse else sample.compute_gradients(slope[None], np.zeros((1, 1)))[0]
            return Linearization(
                link.from_unconstrained(sample.y)[0], (slope * np.exp(sample.g))[0], gradient
            )

        def estimate_cdf(value: float, *, has_gradient: bool = False) -> Linearization:
            probability = Probability(build_operation("<=", quantile.of, value), quantile.given)
            return self._estimate_moment(probability, has_gradient=has_gradient, rounds=False)

        def compute_excess(point: Array) -> tuple[Array, Array]:
            below, above = (estimate_cdf(float(point[0]) + side * step).value for side in (-1, 1))
            return np.array([(below + above) / 2 - level]), np.array([(above - below) / (2 * step)])

        condition, z, weights = self._build_nodes(Mean(quantile.of, quantile.given))
        x, _ = self._rounding.compute_nodes(self._grid.curve.from_score(z))
        inside = np.any([(x > a) & (x <= b) for a, b in condition], axis=0)
        values, weights = evaluate_expression(quantile.of, {"x": x[inside]}) + 0 * z[inside], weights[inside]
        if not (np.isfinite(values).all() and weights.sum() > 0):
            return Linearization(math.nan, math.nan)
        order = np.argsort(values)
        cdf = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
        low, value, high = np.interp([level / 2, level, (1 + level) / 2], cdf, values[order])
        if self._is_coarse or not (step := DIFFERENCE_STEP * (high - low) / 100) > 0:
            return Linearization(value, high - low)
        value = float(find_roots(compute_excess, values.min(), values.max(), value))
        density = compute_excess(np.array([value]))[1][0]
        return Linearization(value, high - low, -estimate_cdf(value, has_gradient=True).gradient / density)
