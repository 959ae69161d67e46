"""Shapes that the beliefs do not imply: a collapse to a point, a remote tail and a spike.

The roughness is measured on the link scale, where a remote tail or a spike at a bound costs little. The
limits are ratios to the width of the central 95% interval on the scale of x, so they are dimensionless.
"""

import math
from collections.abc import Sequence
from enum import Enum, auto
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ...beliefs.derived import PluginStatistic, StatisticFormula
from ...beliefs.expressions import X, evaluate_expression
from ...beliefs.statistics import Mean, Moment, Statistic
from ...distributions.smooth.curve import MonotoneCurve
from ...numerics.arrays import Array, Values
from ...numerics.bijectors import Link
from ..result import SolverExit, Status
from .constraints import ConstraintFunctions
from .curves import WINDOW, CurveEvaluation, GridCurve, build_grid
from .measure import PANEL_EDGES, build_normal_rule
from .problem import MomentTarget, SmoothProblem
from .sqp import FEASIBILITY_TOLERANCE

#: The largest sd, in central widths. The documented limit is 2; the margin covers discretization error.
MAX_SD_RATIO = 1.9
#: No interval that holds half of the mass is narrower than this many central widths.
MIN_HALF_MASS_RATIO = 0.01
#: For each mass nearest to a bound, the least distance from the bound that it covers, in central widths.
MIN_BOUNDARY_RATIOS = {0.05: 1e-3, 0.01: 1e-4}
#: The penalty starts this far inside each limit, in log units, so that a finite weight satisfies the limit.
PENALTY_MARGIN = 0.3
#: An interval is exempt if stated probabilities confine it to this multiple of its minimum width.
EXEMPTION_FACTOR = 5.0
#: Link values are clipped to these magnitudes, at which Φ(-y) and exp(2 y) are still normal doubles.
MAX_PROBIT, MAX_LOG = 35.0, 300.0
#: Levels are compared to this many decimals, which ignores rounding error and integer quantile margins.
LEVEL_DIGITS = 6
#: A prior has collapsed if its central 95% interval is below this fraction of the distance to the next stated
#: value. A linear curve can have a small width that the beliefs determine, so it has the lower threshold.
COLLAPSED_FRACTION, LINEAR_COLLAPSED_FRACTION = 0.05, 1e-4
#: In the limit of a collapse, every other stated value has a score of at least this magnitude.
LIMIT_SCORE = 15.0

_CENTRAL_LEVELS = (0.025, 0.975)
_HALF_MASS_LEVELS = [(start / 20, start / 20 + 0.5) for start in range(11)]


class Degeneracy(Enum):
    """Why beliefs that can be met have no optimal prior."""

    WIDENING = auto()
    COLLAPSE = auto()
    BOUNDARY_MASS = auto()
    FREE_LOCATION = auto()

    def build_exit(self, example: MonotoneCurve) -> SolverExit:
        statuses = {Degeneracy.WIDENING: Status.UNBOUNDED, Degeneracy.FREE_LOCATION: Status.NOT_UNIQUE}
        return SolverExit(statuses.get(self, Status.NOT_ATTAINED), DegeneracyCertificate(self, example))


class DegeneracyCertificate(NamedTuple):
    """The `cause` of a missing optimum, and an `example` curve with a plausible location and spread."""

    cause: Degeneracy
    example: MonotoneCurve


def reject_collapse(constraints: ConstraintFunctions, curve: MonotoneCurve | None) -> None:
    """Exit if the beliefs have a collapse point, and `curve` has reached it or is None."""
    if not constraints.moments or (collapse := _find_collapse_point(constraints)) is None:
        return
    y, clearance = collapse
    width = np.abs(curve.from_score(np.array([-1.96, 1.96])) - y).sum() if curve else 0.0
    if not curve or len(curve.z) == 1:
        width *= COLLAPSED_FRACTION / LINEAR_COLLAPSED_FRACTION
    elif not constraints.problem.bound_count and (constraints.edges == y).all():
        # A kink in a formula, as in E[abs(x)], has no effect on a prior that lies on one side of it.
        breaks = np.concatenate([moment.breaks for moment in constraints.moments])
        width *= not len(breaks) or np.abs(curve.to_score(breaks)).min() < WINDOW
    if width < clearance * COLLAPSED_FRACTION:
        raise Degeneracy.COLLAPSE.build_exit(MonotoneCurve.from_normal(y, math.log(clearance / 4)))


def _find_collapse_point(constraints: ConstraintFunctions) -> tuple[float, float] | None:
    """Return a `y` near which arbitrarily narrow priors are feasible, and its distance to other `edges`.

    `mean = 10` and `P(x > 10) = 60%` refer to one value, so scaling a prior about that value preserves both.
    """
    problem, edges = constraints.problem, constraints.edges
    means = [m.finite_bounds for m in problem.moments if m.statistic == Mean()]
    points = {*problem.quantiles, *chain(*means, *(target.edges for target in problem.probabilities))}
    count = len(problem.quantiles) + len(problem.probabilities)
    lower, upper = constraints.lower[:count], constraints.upper[:count]
    stated = np.concatenate([[0.0], lower, upper, -lower, -upper])
    has_shape_moment = any(moment.statistic.degree == 0 for moment in problem.moments)
    for x in sorted(x for x in points if problem.span.lower < x < problem.span.upper):
        y = float(problem.link.to_unconstrained(np.array(x)))
        is_edge = y in edges and not problem.support.discrete
        if not ((has_shape_moment or is_edge) and _is_limit_of_moments(problem.moments, x)):
            continue
        others = np.unique(edges[edges != y])
        # On the real line, only another edge or a formula makes the roughness depend on the width.
        scale = math.inf if all(m.statistic.of == X for m in problem.moments) else abs(y) or 1.0
        clearance = np.abs(others - y).min(initial=1.0 if problem.bound_count else scale)
        ranks = np.searchsorted(others, edges) - np.searchsorted(others, y) + 0.5
        limit_scores = np.sign(ranks) * LIMIT_SCORE + ranks / len(edges)
        for score in np.unique(stated[np.isfinite(stated)]):
            values = constraints.compute_probits(np.where(edges == y, score, limit_scores))[0]
            violations = np.fmax(lower - values, values - upper)
            if clearance < math.inf and (violations <= FEASIBILITY_TOLERANCE).all():
                return y, clearance
    return None


def _is_limit_of_moments(moments: Sequence[MomentTarget], x: float) -> bool:
    """Return whether priors that shrink to `x` can meet all `moments`, and one of them favors that limit."""
    is_active = False
    for moment in moments:
        # Conditional mass moves to the nearest point of the condition. Adjacent doubles cover rounding.
        nearest = min((min(max(x, a), b) for a, b in moment.condition), key=lambda point: abs(point - x))
        points = nearest + np.spacing(nearest) * np.array([-4.0, 0.0, 4.0])
        limits = np.array([_evaluate_at_point(moment.statistic, point) for point in points])
        # A standardized moment is NaN at a point. It does not depend on the width, so it has any limit.
        if limits.max() < moment.lower or limits.min() > moment.upper:
            return False
        is_active |= not (moment.lower < limits.min() and limits.max() < moment.upper)
    return is_active


def _evaluate_at_point(statistic: Statistic, x: float) -> float:
    """Return the value of `statistic` for a point mass at `x`, ignoring any condition."""
    if isinstance(statistic, StatisticFormula):
        return float(statistic.combine_parts([_evaluate_at_point(part, x) for part in statistic.parts]))
    if isinstance(statistic, PluginStatistic):
        if not statistic.degree:
            return math.nan
        statistic = statistic.build_expectation(lambda part: _evaluate_at_point(part, x))
    values = [np.zeros(1) + evaluate_expression(f, {"x": np.array([x])}) for f in statistic.arguments]
    if isinstance(statistic, Moment):
        return float(statistic.compute_weighted(values, lambda terms: terms)[0])
    return float(values[0][0])


def _compute_max_widths(problem: SmoothProblem, levels: Array) -> Array:
    """Return, for each pair of `levels`, the width to which stated probabilities confine that much mass."""
    span, (first, last) = problem.span, levels.round(LEVEL_DIGITS).T
    values = np.concatenate([[span.lower], problem.quantiles, [span.upper]])
    cdf = np.concatenate([[0.0], ndtr(problem.scores), [1.0]]).round(LEVEL_DIGITS)
    widths = values[np.searchsorted(cdf, last)] - values[np.searchsorted(cdf, first, "right") - 1]
    masses = (last - first).round(LEVEL_DIGITS)
    for target in problem.probabilities:
        for intervals, min_mass in ((target.inside, target.lower), (target.outside, 1 - target.upper)):
            # The mass next to a bound is confined only by intervals near that bound.
            starts = np.where(last < 0.5, span.lower, intervals[0][0])
            ends = np.where(first > 0.5, span.upper, intervals[-1][1])
            widths = np.where(round(min_mass, LEVEL_DIGITS) >= masses, np.fmin(widths, ends - starts), widths)
    return np.asarray(widths)


class ShapeLimits:
    """The limit on the sd, then one for each quantile interval, for the unpenalized optimum `grid`.

    A shape that the stated quantiles imply, as their `interpolant` shows, is not a violation.
    """

    def __init__(self, problem: SmoothProblem, grid: GridCurve, interpolant: MonotoneCurve | None) -> None:
        self._problem = problem
        has_lower, has_upper = math.isfinite(problem.span.lower), math.isfinite(problem.span.upper)
        # The support moved to the origin, so that widths next to a bound keep their precision.
        self._link = Link(0.0 if has_lower else -math.inf, float(has_lower) if has_upper else math.inf)
        intervals = [(*levels, MIN_HALF_MASS_RATIO) for levels in _HALF_MASS_LEVELS]
        if not problem.is_boundary_mass_stated:
            for mass, min_ratio in MIN_BOUNDARY_RATIOS.items():
                intervals += [(0.0, mass, min_ratio)] * has_lower + [(1 - mass, 1.0, min_ratio)] * has_upper
        levels, min_ratios = np.array(intervals)[:, :2], np.array(intervals)[:, 2]
        self._scores = ndtri(np.vstack([_CENTRAL_LEVELS, levels]))
        self._log_limits = np.log(np.append(MAX_SD_RATIO, 1 / min_ratios))

        central_width = np.ptp(problem.link.from_unconstrained(grid.curve.from_score(self._scores[0])))
        exempt_widths = np.maximum(EXEMPTION_FACTOR * min_ratios * central_width, problem.support.discrete)
        self._log_limits[1:][_compute_max_widths(problem, levels) <= exempt_widths] = math.inf
        if interpolant and len(problem.quantiles) >= 2:
            y, z = problem.link.to_unconstrained(problem.quantiles[[0, -1]]), problem.scores[[0, -1]]
            sigma = float(np.ptp(y) / np.ptp(z))
            linear = GridCurve.from_normal(float(y[0] - sigma * z[0]), math.log(sigma))
            spline = GridCurve.from_curve(interpolant, build_grid(problem.scores))
            baseline = np.append(self.compute_violations(linear)[0], self.compute_violations(spline)[1:])
            self._log_limits += np.where(baseline > 0, baseline + PENALTY_MARGIN, 0.0)

    def compute_violations(self, grid: GridCurve) -> Values:
        """Return, for each limit, the log of the factor by which `grid` exceeds it."""
        return self._compute_log_ratios(grid)[0] - self._log_limits

    def sum_violations(self, grid: GridCurve) -> float:
        return float(np.maximum(self.compute_violations(grid), 0).sum())

    def compute_penalty(self, grid: GridCurve) -> tuple[float, Array]:
        """Return the pseudo-Huber loss of the violations, and its gradient."""
        log_ratios, jacobian = self._compute_log_ratios(grid)
        excess = np.maximum(log_ratios - self._log_limits + PENALTY_MARGIN, 0.0)
        root = np.hypot(1.0, excess)
        return float(np.sum(root - 1)), (excess / root) @ jacobian

    def _compute_log_ratios(self, grid: GridCurve) -> tuple[Array, Array]:
        """Return log(sd / central width), then log(central width / width) by interval, and the Jacobian."""
        link, bound_count, scores = self._link, self._problem.bound_count, self._scores.ravel()
        nodes, weights = build_normal_rule(grid.z[::4], grid.z[-1:], PANEL_EDGES)
        sample = CurveEvaluation(grid, np.append(np.clip(scores, PANEL_EDGES[0], PANEL_EDGES[-1]), nodes))
        origin = grid.center if bound_count < 2 else 0.0
        y_limit = (math.inf, MAX_LOG, MAX_PROBIT)[bound_count]
        y = np.clip(sample.y - origin, -y_limit, y_limit)
        x, slopes = link.from_unconstrained(y), np.exp(link.log_jacobian(y))

        count = len(scores)
        start, end = y[:count:2], y[1:count:2]
        if bound_count == 2:
            # Φ is evaluated in the nearer tail, to avoid cancellation.
            start, end = np.where(start > -end, [-end, -start], [start, end])
        widths = link.from_unconstrained(end) - link.from_unconstrained(start)
        sensitivities = np.zeros((len(widths) + 1, len(y)))
        index = np.arange(count)
        sensitivities[1 + index // 2, index] = (2 * (index % 2) - 1) * slopes[:count] / widths[index // 2]

        deviations = (x[count:] - weights @ x[count:]) / widths[0]
        variance = weights @ deviations**2
        sensitivities[0, count:] = weights * deviations * (slopes[count:] / widths[0]) / variance
        jacobian = sample.compute_gradients(sensitivities, np.zeros_like(sensitivities))
        # Rounding to integers can shorten the central interval by up to 1.
        rounding = 0.0
        if self._problem.support.discrete:
            rounding = 1 / float(np.ptp(self._problem.link.from_unconstrained(sample.y[:2])))
        sd_gradient = jacobian[0] - (1 + rounding / (1 + rounding)) * jacobian[1]
        log_ratios = np.append(np.log(variance) / 2 + np.log1p(rounding), np.log(widths[0] / widths[1:]))
        return log_ratios, np.vstack([sd_gradient, jacobian[1] - jacobian[2:]])
