"""Each belief as a function of the curve that is nearly linear, with its gradient.

A probability is transformed to its probit and a positive statistic to its logarithm.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from scipy.special import log_ndtr, ndtri, ndtri_exp

from ...beliefs.derived import StatisticFormula
from ...beliefs.expressions import X, evaluate_expression
from ...beliefs.statistics import Moment
from ...distributions.base import Distribution
from ...distributions.smooth import Rounded
from ...distributions.smooth.curve import MonotoneCurve
from ...distributions.verification import evaluate_statistic
from ...numerics.arrays import Array
from ...numerics.bijectors import normal_logpdf
from ..result import SolverExit, Status
from .curves import CurveEvaluation, GridCurve, IterationLimit
from .measure import CurveMeasure, Rounding, build_curve_rule, evaluate_moment, find_formula_breaks
from .problem import MomentTarget, SmoothProblem

#: On integers, this many values on each side of the median are rounded. Further out the effect is negligible.
ROUNDING_RADIUS = 40
#: The budget of one search, in knots evaluated, and the fixed cost of an evaluation. Typical use is 2%.
MAX_WORK, EVALUATION_COST = 100_000, 100


@dataclass(frozen=True, eq=False)
class ConstraintEvaluation:
    """The constraint functions and the entropy on `grid`.

    Attributes:
        scales: For each constraint, the change that shifting the prior by its own spread would cause.
        rounding_error: The error that the rounding of x causes, relative to `scales`.
    """

    grid: GridCurve
    values: Array
    jacobian: Array
    scales: Array
    rounding_error: float
    entropy: float
    entropy_gradient: Array

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.values.sum() + self.jacobian.sum() + self.scales.sum() + self.entropy)


class MomentFunction:
    """A statistic or, if `sign` is nonzero, the signed log of its distance from a bound at `origin`."""

    def __init__(self, target: MomentTarget, problem: SmoothProblem) -> None:
        self.target, statistic, span = target, target.statistic, problem.span
        self.statistic = statistic
        self.breaks, self.cells = np.empty(0), list[int]()
        if isinstance(statistic, Moment):
            self.breaks, self.cells = find_formula_breaks(statistic, problem)
        self.is_positive = statistic.natural_range[0] >= 0
        self.origin, self.sign = 0.0, float(self.is_positive)
        if statistic.is_location and statistic.of == X and problem.bound_count:
            stated = target.lower if math.isfinite(target.lower) else target.upper
            below, above = stated - span.lower, span.upper - stated
            # A mean at the midpoint uses neither bound, so that symmetric beliefs stay symmetric.
            if not math.isclose(below, above):
                self.origin, self.sign = (span.lower, 1.0) if below < above else (span.upper, -1.0)
        elif statistic.is_location and min(abs(target.lower), abs(target.upper)) > 0:
            y = np.linspace(-30, 30, 61)  # The formula counts as nonnegative if it is so at all these probes.
            x = problem.link.from_unconstrained(np.append(np.sinh(y), y))
            self.sign = float(not np.any(evaluate_expression(statistic.of, {"x": x}) < 0))
        self.lower, self.upper = self.transform(np.array([target.lower, target.upper]))
        if self.upper == -math.inf or self.lower == math.inf:
            raise SolverExit(Status.INFEASIBLE)

    def transform[Value: (Array, float)](self, value: Value) -> Value:
        return self.sign * np.log(np.maximum(self.sign * (value - self.origin), 0)) if self.sign else value

    def _transform_estimate(
        self, value: Array, scale: Array, derivative: Array
    ) -> tuple[Array, Array, Array]:
        slope = 1 / np.abs(value - self.origin) if self.sign else 1.0
        scale = np.where((scale > 0) & (not self.is_positive), scale * slope, 1.0)
        return self.transform(value)[..., 0], scale[..., 0], derivative * slope

    def evaluate(self, x: Array, rounded: Array, weights: Array) -> tuple[Array, Array, Array]:
        """Return, for a moment along the last axis, the value, scale and derivative in each log weight."""
        assert isinstance(self.statistic, Moment)
        estimate = evaluate_moment(self.statistic, self.target.condition, x, rounded, weights)
        return self._transform_estimate(*estimate)

    def evaluate_derived(self, measure: CurveMeasure) -> tuple[Array, Array, Array]:
        """Return the value, its scale and its gradient in a step."""
        return self._transform_estimate(*map(np.atleast_1d, measure.estimate_statistic(self.statistic)))

    def evaluate_exactly(self, prior: Distribution) -> float:
        """Return the value on `prior`. Like `CurveMeasure`, a formula takes its quantiles before rounding."""
        statistic = self.statistic
        if not (isinstance(prior, Rounded) and isinstance(statistic, StatisticFormula)):
            return self.transform(evaluate_statistic(statistic, prior))
        values = [
            evaluate_statistic(p, prior.continuous if p.is_support_point else prior) for p in statistic.parts
        ]
        return self.transform(float(statistic.combine_parts(values)))


class ConstraintFunctions:
    """`lower <= values <= upper` for the quantiles, probabilities, moments and caps, in that order.

    Attributes:
        caps: Scores at which `g <= 0` is required.
        edges: The quantiles and the ends of the probabilities' intervals, on the link scale.
        stated_values: The distinct finite edges, means and breaks of formulas, on the link scale.
        remaining_work: The budget for further evaluations, which bounds every loop of the search.
    """

    def __init__(self, problem: SmoothProblem, caps: Sequence[float] = ()) -> None:
        self.problem, link = problem, problem.link
        self.caps, self.remaining_work = np.array(caps), MAX_WORK
        self.moments = [MomentFunction(moment, problem) for moment in problem.moments]
        groups = [group for target in problem.probabilities for group in (target.inside, target.outside)]
        self.edges = link.to_unconstrained(np.append(problem.quantiles, [*chain(*groups)]))
        sizes, count = np.array([len(group) for group in groups], dtype=np.intp), len(problem.quantiles)
        self._group_starts = np.cumsum(sizes) - sizes
        self._edge_groups = np.repeat(np.arange(len(groups)), 2 * sizes)
        edge_rows = np.append(np.arange(count), count + self._edge_groups // 2)
        self._edge_mask = edge_rows == np.arange(count + len(problem.probabilities))[:, None]
        ranges = [(score, score) for score in problem.scores]
        ranges += [(ndtri(target.lower), ndtri(target.upper)) for target in problem.probabilities]
        ranges += [(moment.lower, moment.upper) for moment in self.moments] + [(-math.inf, 0.0)] * len(caps)
        self.lower, self.upper = np.reshape(ranges, (-1, 2)).T
        self.is_equality = self.lower == self.upper
        ends = link.to_unconstrained(np.array([x for m in problem.moments for x in chain(*m.condition)]))
        self._breaks = np.concatenate([ends, *(m.breaks for m in self.moments)])
        locations = [m for m in problem.moments if m.statistic.is_location and m.statistic.of == X]
        means = link.to_unconstrained(np.array([x for moment in locations for x in moment.finite_bounds]))
        stated = np.concatenate([self.edges, self._breaks, means])
        self.stated_values = np.unique(stated[np.isfinite(stated)])
        self.rounding = Rounding(problem)

    def center_rounding(self, curve: MonotoneCurve) -> None:
        """On integers, make later evaluations round the values near the median of `curve`."""
        if self.problem.support.discrete and self.moments:
            link, span = self.problem.link, self.problem.span
            median = np.round(link.from_unconstrained(curve.from_score(np.zeros(1)))[0])
            edges = median + np.arange(-ROUNDING_RADIUS - 0.5, ROUNDING_RADIUS + 1)
            inner = edges[(edges > span.lower) & (edges < span.upper)]
            self.rounding = Rounding(self.problem, edges[0], edges[-1], link.to_unconstrained(inner))

    def compute_probits(self, z: Array) -> tuple[Array, Array]:
        """Return, from the scores `z` of `edges`, the quantiles' scores and probabilities' probits, and the
        derivative of each probit in the score of each of its edges."""
        count, groups = len(self.problem.quantiles), self._edge_groups
        if not self.problem.probabilities:
            return z, z[..., :0]
        a, b = z[..., count::2], z[..., count + 1 :: 2]
        is_upper_tail = a > -b
        near, far = log_ndtr(np.where(is_upper_tail, -a, b)), log_ndtr(np.where(is_upper_tail, -b, a))
        log_masses = np.logaddexp.reduceat(near + np.log(-np.expm1(far - near)), self._group_starts, axis=-1)
        inside, outside = log_masses[..., ::2], log_masses[..., 1::2]
        total = np.logaddexp(inside, outside)
        probit = np.copysign(ndtri_exp(np.minimum(inside, outside) - total), inside - outside)
        # d probit = P (1 - P) / φ(probit) * (d log inside - d log outside)
        log_factor = inside + outside - 2 * total - normal_logpdf(probit)
        signs = np.where((np.arange(len(groups)) + groups) % 2, 1, -1)
        log_slopes = normal_logpdf(z[..., count:]) + log_factor[..., groups // 2] - log_masses[..., groups]
        return np.concatenate([z[..., :count], probit], axis=-1), signs * np.exp(log_slopes)

    def evaluate(self, grid: GridCurve) -> ConstraintEvaluation:
        """Return the constraints and the entropy on `grid`, or raise `IterationLimit`."""
        self.remaining_work -= EVALUATION_COST + len(grid.z)
        if self.remaining_work < 0:
            raise IterationLimit
        link, (values, jacobian) = self.problem.link, self._evaluate_probits(grid)
        scales = np.ones(len(self.lower))
        nodes, weights = build_curve_rule(grid, np.append(self._breaks, self.rounding.breaks))
        sample = CurveEvaluation(grid, nodes)
        y_weights, g_weights = [weights * link.log_jacobian_derivative(sample.y)], [weights]
        derived_gradients = {}
        if self.moments:
            x, rounded = self.rounding.compute_nodes(sample.y)
            y_factor = (nodes + sample.g_prime) * np.exp(-sample.g)
            for row, moment in enumerate(self.moments, len(values)):
                if isinstance(moment.statistic, Moment):
                    value, scales[row], derivative = moment.evaluate(x, rounded, weights)
                else:
                    measure, derivative = CurveMeasure(self.rounding, grid), 0 * weights
                    value, scales[row], derived_gradients[row] = moment.evaluate_derived(measure)
                values = np.append(values, value)
                y_weights.append(derivative * y_factor)
                g_weights.append(-derivative)
        gradients = sample.compute_gradients(np.array(y_weights), np.array(g_weights))
        entropy = float(weights @ (sample.g + link.log_jacobian(sample.y)))
        jacobian = np.vstack([jacobian, gradients[1:]])
        for row, gradient in derived_gradients.items():
            jacobian[row] = gradient
        if len(self.caps):
            capped, identity = CurveEvaluation(grid, self.caps), np.eye(len(self.caps))
            values = np.append(values, capped.g)
            jacobian = np.vstack([jacobian, capped.compute_gradients(0 * identity, identity)])
        error = self.problem.estimate_rounding_error(grid.center, grid.g[grid.center_index])
        return ConstraintEvaluation(grid, values, jacobian, scales, error, entropy, gradients[0])

    def _evaluate_probits(self, grid: GridCurve) -> tuple[Array, Array]:
        if not len(self.edges):
            return self.edges, np.empty((0, len(grid.z) + 1))
        scores = grid.curve.to_score(self.edges)
        values, slopes = self.compute_probits(scores)
        sample = CurveEvaluation(grid, np.where(np.isfinite(scores), scores, 0.0))
        # An edge has a fixed y, so its score changes by -δy / T'.
        slopes = np.append(np.ones(len(self.problem.quantiles)), slopes)
        y_weights = self._edge_mask * (slopes * -np.exp(-sample.g))
        return values, sample.compute_gradients(y_weights, 0 * y_weights)

    def compute_violations(self, values: Array) -> Array:
        """Return the signed distance of `values` from their ranges."""
        return np.asarray(values - np.minimum(np.maximum(values, self.lower), self.upper))
