"""Beliefs as conditions on a continuous variable, with every cdf value that they determine solved for.

`P(x < 2) = 5%` and `P(2 < x < 5) = 90%` determine two quantiles, as do a histogram's bins. On integers the
variable is the one before rounding, so the event `x <= 3` becomes `x <= 3.5`.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from ...beliefs.breakpoints import find_event_intervals
from ...beliefs.constraints import Belief, build_constraints
from ...beliefs.derived import InterquartileRange, reduce_beliefs
from ...beliefs.expressions import Expression, build_operation, is_event
from ...beliefs.statistics import QUANTILE_MARGIN, Expectation, Mean, Moment, Quantile, Statistic
from ...distributions.base import Distribution
from ...distributions.families import LogNormal, Normal, Uniform
from ...distributions.smooth import Rounded, Smooth
from ...distributions.smooth.curve import MonotoneCurve
from ...errors import InputError
from ...numerics.arrays import Array
from ...numerics.bijectors import Link
from ...supports import POSITIVE, REAL_LINE, IntegerRange, Interval
from ..result import SolverExit, Status
from .curves import WINDOW, interpolate_knots

#: Stated probabilities are rounded to doubles, so sums of them that agree this closely are equal.
LEVEL_TOLERANCE = 1e-14
#: A point of a curve is accurate to about this many ulps. A residual above the second is never rounding.
CURVE_ERROR_ULPS, MAX_ROUNDING_ERROR = 8, 1e-5
#: An integer's cell extends this much further in z than the quantiles in it, both sides together.
CELL_SCORE_MARGIN = 0.5
#: A curve whose log slope varies by less than this is linear up to rounding.
LINEARITY_TOLERANCE = 1e-9
#: On an interval, a curve with this slope throughout has 3/4 of its mass next to the bounds.
TWO_POINT_SLOPE = 10.0

type SmoothSupport = Interval | IntegerRange
#: Disjoint intervals `a < x <= b` of the continuous variable.
type IntervalTuple = tuple[tuple[float, float], ...]
#: The sum of coefficient * cdf(x) over its items is zero.
type CdfEquation = dict[float, Fraction]


@dataclass(frozen=True, slots=True)
class ProbabilityTarget:
    """`lower <= P(inside) / (P(inside) + P(outside)) <= upper`: a probability or a quantile."""

    inside: IntervalTuple
    outside: IntervalTuple
    lower: float
    upper: float

    @property
    def edges(self) -> set[float]:
        return {edge for interval in self.inside + self.outside for edge in interval}

    def find_threshold(self, span: Interval) -> float | None:
        """Return the single value that divides `span` into `inside` and `outside`, if there is one."""
        inner = self.edges - {span.lower, span.upper}
        return inner.pop() if len(inner) == 1 and self.inside and self.outside else None

    def compute_scores(self, span: Interval) -> Array:
        """Return Φ⁻¹ of `lower` and `upper`, or of the cdf that they allow at the threshold."""
        scores: Array = ndtri([end for end in (self.lower, self.upper) if 0 < end < 1])
        return -scores if self.inside[-1][1] == span.upper else scores


@dataclass(frozen=True, slots=True)
class MomentTarget:
    """Bounds on a moment in canonical form, whose `given` holds in `condition`, or on a derived statistic."""

    statistic: Statistic
    condition: IntervalTuple
    lower: float
    upper: float

    @property
    def finite_bounds(self) -> list[float]:
        return [bound for bound in (self.lower, self.upper) if math.isfinite(bound)]

    @property
    def is_scale(self) -> bool:
        """Whether it is a magnitude in the units of its argument, such as the sd."""
        return self.statistic.degree == 1 and not self.statistic.is_location

    @property
    def is_central(self) -> bool:
        """Whether it is a moment of x about its mean, or a width of x, which a shift leaves unchanged."""
        statistic = self.statistic
        is_central_moment = isinstance(statistic, Moment) and Mean() in statistic.lower_moments
        return is_central_moment or (self.is_scale and statistic.is_of_x)


@dataclass(frozen=True, eq=False)
class SmoothProblem:
    """The conditions on a smooth prior.

    Attributes:
        support: The support, without any end to which the beliefs give no probability.
        span: The range of the continuous variable.
        quantiles: The increasing values at which the cdf is determined.
        scores: Φ⁻¹ of the cdf at `quantiles`.
        probabilities: The probabilities that `quantiles` do not determine.
    """

    support: SmoothSupport
    span: Interval
    quantiles: Array
    scores: Array
    probabilities: Sequence[ProbabilityTarget]
    moments: Sequence[MomentTarget]

    @cached_property
    def link(self) -> Link:
        return Link(self.span.lower, self.span.upper)

    @property
    def bound_count(self) -> int:
        return self.link.bound_count

    @cached_property
    def is_spread_unstated(self) -> bool:
        """Whether there are fewer than two quantiles, and no moment but the mean."""
        return len(self.quantiles) < 2 and all(moment.statistic == Mean() for moment in self.moments)

    @property
    def is_boundary_mass_stated(self) -> bool:
        """Whether an sd or another moment, rather than two quantiles, sets the spread on an interval."""
        return self.bound_count == 2 and len(self.quantiles) < 2 and not self.is_spread_unstated

    def is_diverging_to_bounds(self, g: Array) -> bool:
        """Return whether a nonlinear curve is reducing its roughness by moving all mass to both bounds."""
        is_possible = self.bound_count == 2 and self.is_spread_unstated and len(g) > 1
        return is_possible and float(g.min()) > math.log(TWO_POINT_SLOPE)

    def estimate_rounding_error(self, y: float, log_slope: float) -> float:
        """Return the rounding error in z where the curve has the value `y` and this `log_slope`."""
        x = self.link.from_unconstrained(np.array(y))
        # x is computed from its distance to the nearer bound, which may be the larger number.
        distance = min(x - self.span.lower, self.span.upper - x) if self.bound_count else 0.0
        x_error = np.spacing(max(abs(x), distance)) * np.exp(-self.link.log_jacobian(np.array(y)))
        error = CURVE_ERROR_ULPS * (np.spacing(abs(y)) + x_error) * np.exp(-log_slope)
        return float(np.fmin(error, MAX_ROUNDING_ERROR))

    def compute_stated_scores(self) -> Array:
        """Return the scores of the stated levels, which the grid must contain."""
        parts = [part for moment in self.moments for part in moment.statistic.components]
        scores = [self.scores, ndtri([part.level for part in parts if part.has_level and part.is_of_x])]
        for target in self.probabilities:
            stated = target.compute_scores(self.span)
            if target.find_threshold(self.span) is None:
                # Its intervals may lie in either tail, and the window only has to cover them.
                stated = np.outer([-1, 1], stated[np.abs(stated) > WINDOW]).ravel()
            # The two sides of an integer quantile share a knot, since they differ only by `QUANTILE_MARGIN`.
            scores.append(stated.round(4) if self.support.discrete else stated)
        return np.unique(np.concatenate(scores))

    def interpolate_quantiles(self, quantiles: Array, scores: Array) -> MonotoneCurve | None:
        """Return the optimal curve for `quantiles` alone, or None if they leave the spread free."""
        y, is_bounded = self.link.to_unconstrained(quantiles), self.bound_count == 2
        if len(y) >= 2:
            if not (np.isfinite(rises := y[1:] - y[:-1]).all() and (rises > 0).all()):
                raise InputError(
                    "two of the quantiles are too close together, or too far apart, for double precision on "
                    f"{self.support}; shift or rescale the quantity"
                )
            return interpolate_knots(scores, y, capped=is_bounded)
        if not (is_bounded and len(y)):
            return MonotoneCurve.from_normal(0.0, 0.0) if is_bounded else None
        # The entropy is log σ - (μ² + σ²) / 2 with μ = y - σ z, which is maximized subject to σ <= 1.
        linear, quadratic = float(scores[0] * y[0]), float(1 + scores[0] ** 2)
        sigma = min(1.0, (linear + math.sqrt(linear**2 + 4 * quadratic)) / (2 * quadratic))
        return MonotoneCurve(scores, y, np.array([math.log(sigma)]), np.empty(0))

    def iter_priors(self, curve: MonotoneCurve) -> Iterator[Distribution]:
        """Yield the prior of `curve` as a named family if it is one, then as a `Smooth` if it is valid."""
        if family := self._recognize_family(curve):
            yield Rounded(family) if self.support.discrete else family
        if curve.is_valid():
            prior = Smooth(self.span, curve.z, curve.y, curve.g, curve.kappa)
            yield Rounded(prior) if self.support.discrete else prior

    def _recognize_family(self, curve: MonotoneCurve) -> Distribution | None:
        z, y = curve.z, curve.y
        if max(curve.g.max() - curve.g.min(), np.abs(curve.kappa).max(initial=0)) > LINEARITY_TOLERANCE:
            return None
        sigma = math.exp(curve.g[0]) if len(z) == 1 else float((y[-1] - y[0]) / (z[-1] - z[0]))
        mu = float(y[0] / 2 + y[-1] / 2 - sigma * (z[0] + z[-1]) / 2)
        # The scores of 5% and 95% are opposite only up to rounding, which should not give a mean of 1e-17.
        mu = mu if abs(mu) > 1e-14 * sigma else 0.0
        if not (math.isfinite(mu) and 0 < sigma < math.inf):
            return None
        if self.bound_count == 0 or self.span == POSITIVE:
            return LogNormal(mu, sigma) if self.bound_count else Normal(mu, sigma)
        is_uniform = self.bound_count == 2 and max(abs(mu), abs(sigma - 1)) < LINEARITY_TOLERANCE
        return Uniform(self.span.lower, self.span.upper) if is_uniform else None


def build_problem(beliefs: Sequence[Belief], support: SmoothSupport) -> SmoothProblem:
    """Return the problem, or exit with `INFEASIBLE` if the beliefs conflict or need a gap or a point mass."""
    padding = 0.5 if support.discrete else 0
    span = Interval(support.lower - padding, support.upper + padding)
    probabilities, moments = _TargetBuilder(support, span).build_targets(reduce_beliefs(beliefs))
    cdf = _solve_cdf_values(probabilities, span)
    lower, upper = max(x for x in cdf if cdf[x] == 0), min(x for x in cdf if cdf[x] == 1)
    if lower >= upper or not all(moment.condition for moment in moments):
        raise SolverExit(Status.INFEASIBLE)
    if (lower, upper) != (span.lower, span.upper):
        return build_problem(beliefs, type(support)(lower + padding, upper - padding))

    quantiles = sorted(cdf)[1:-1]
    levels = map(cdf.__getitem__, quantiles)
    scores = np.array([ndtri(float(p)) if p < 0.5 else -ndtri(float(1 - p)) for p in levels])
    is_feasible = bool(np.isfinite(scores).all() and (scores[1:] > scores[:-1]).all())
    remaining = []
    for target in probabilities:
        if not (target.inside and target.outside):
            is_feasible &= target.upper == 1 if target.inside else bool(target.outside) and target.lower == 0
        elif not target.edges <= cdf.keys():
            is_feasible &= target.upper != 0 and target.lower != 1
            remaining += [target] * (target.lower > 0 or target.upper < 1)
        elif is_feasible:
            mass, rest = (sum(cdf[b] - cdf[a] for a, b in part) for part in (target.inside, target.outside))
            p = float(mass / (mass + rest))
            is_feasible = target.lower - LEVEL_TOLERANCE <= p <= target.upper + LEVEL_TOLERANCE
    if not is_feasible:
        raise SolverExit(Status.INFEASIBLE)
    return SmoothProblem(support, span, np.array(quantiles), scores, remaining, moments)


def _clip_intervals(intervals: Sequence[tuple[float, float]], span: Interval) -> IntervalTuple:
    clipped = ((max(a, span.lower), min(b, span.upper)) for a, b in intervals)
    return tuple((a, b) for a, b in clipped if a < b)


def find_intervals(event: Expression | None, support: SmoothSupport, span: Interval) -> IntervalTuple:
    """Return the intervals of the continuous variable in which `event` holds. None always holds."""
    intervals = [(-math.inf, math.inf)] if event is None else find_event_intervals(event, support)
    return _clip_intervals((np.floor(intervals) + 0.5).tolist() if support.discrete else intervals, span)


@dataclass(frozen=True)
class _TargetBuilder:
    support: SmoothSupport
    span: Interval

    def build_targets(self, beliefs: Sequence[Belief]) -> tuple[list[ProbabilityTarget], list[MomentTarget]]:
        probabilities, moments, quantiles, span = [], [], [], self.span
        for belief in beliefs:
            statistic, lower, upper = belief.statistic, belief.lower, belief.upper
            if isinstance(statistic, Quantile):
                quantiles.append(belief)
            elif isinstance(statistic, Expectation) and is_event(statistic.of):
                probabilities.append(self._build_probability(statistic.of, statistic.given, lower, upper))
            else:
                (moment, lower), (_, upper) = map(statistic.get_canonical_form, (lower, upper))
                if self.support.discrete and isinstance(moment, InterquartileRange) and upper == 0:
                    lower = upper = 0.5  # Before rounding, both quartiles lie within one cell.
                condition = find_intervals(
                    moment.given if isinstance(moment, Moment) else None, self.support, span
                )
                moments.append(MomentTarget(moment, condition, lower, upper))

        # An integer quantile may lie anywhere in its cell. It is centered unless a moment or a probability at
        # the cell's edge also constrains it. On an unbounded support, a single quantile that is the only
        # belief about the location is always centered.
        # Without any bound, an inequality would leave the quantile free to shift within its cell.
        locating = [moment for moment in moments if moment.lower == moment.upper or span != REAL_LINE]
        has_location = probabilities or any(moment.statistic.is_location for moment in locating)
        is_single = len(quantiles) == 1 and not has_location
        is_centered = not moments or (is_single and span.upper - span.lower == math.inf)
        edges = {edge for target in probabilities for edge in target.edges} - {span.lower, span.upper}
        levels_by_value: dict[float, set[float]] = defaultdict(set)
        for belief in quantiles:
            x, is_exact = belief.lower, belief.is_equality and belief.statistic.is_of_x
            if is_exact and self.support.discrete:
                is_exact = is_centered and x == math.floor(x) and not edges & {x - 0.5, x + 0.5}
            if is_exact:
                levels_by_value[x].add(belief.statistic.level)
            else:
                probabilities.extend(self._iter_quantile_sides(belief))
        for value, levels in levels_by_value.items():
            for level in levels:
                x = value
                if self.support.discrete:
                    # Quantiles that share an integer are spaced as their scores are, which adds no roughness.
                    score, first, last = ndtri([level, min(levels), max(levels)])
                    x += float((score - (first + last) / 2) / (last - first + CELL_SCORE_MARGIN))
                below, above = _clip_intervals([(-math.inf, x)], span), _clip_intervals([(x, math.inf)], span)
                probabilities.append(ProbabilityTarget(below, above, level, level))
        return probabilities, moments

    def _build_probability(
        self, event: Expression, given: Expression | None, lower: float, upper: float
    ) -> ProbabilityTarget:
        inside, outside = (
            find_intervals(build_operation("and", side, given) if given else side, self.support, self.span)
            for side in (event, build_operation("not", event))
        )
        return ProbabilityTarget(inside, outside, max(lower, 0.0), min(upper, 1.0))

    def _iter_quantile_sides(self, belief: Belief) -> Iterator[ProbabilityTarget]:
        level, given, discrete = belief.statistic.level, belief.statistic.given, self.support.discrete
        unconditional = replace(belief, statistic=replace(belief.statistic, given=None))
        # An additional margin keeps the solver's error inside the range of an integer quantile.
        margin = min(QUANTILE_MARGIN / 2, level / 4, (1 - level) / 4) if discrete else 0.0
        for side in build_constraints(unconditional, lambda _: math.nan, discrete=discrete):
            yield self._build_probability(side.feature, given, side.lower + margin, side.upper - margin)


def _solve_cdf_values(targets: Sequence[ProbabilityTarget], span: Interval) -> dict[float, Fraction]:
    """Return the cdf wherever the equalities determine it. Fractions keep the precision of both tails."""
    ends = {span.lower: Fraction(0), span.upper: Fraction(1)}
    cdf = dict(ends)
    equations: list[CdfEquation] = []
    for target in targets:
        if target.upper == 0 or target.lower == 1:
            empty = target.inside if target.upper == 0 else target.outside
            equations += [{a: Fraction(-1), b: Fraction(1)} for a, b in empty]
        elif target.lower == target.upper and target.inside and target.outside:
            p = Fraction(target.lower)
            if (threshold := target.find_threshold(span)) is not None:
                cdf.setdefault(threshold, p if target.inside[0][1] == threshold else 1 - p)
                continue
            coefficients: CdfEquation = defaultdict(Fraction)
            for intervals, weight in ((target.inside, 1 - p), (target.outside, -p)):
                for a, b in intervals:
                    coefficients[a] -= weight
                    coefficients[b] += weight
            equations.append({x: coefficient for x, coefficient in coefficients.items() if coefficient})
    _propagate_equations(cdf, equations)

    # Adjacent bins that sum to 1 imply zero probability below the first.
    def is_bin(equation: CdfEquation) -> bool:
        inner = [coefficient for x, coefficient in equation.items() if x not in ends]
        return len(inner) == 2 and sum(inner) == 0

    bins = list(filter(is_bin, equations))
    visited = set(cdf)
    for start in sorted({x for equation in bins for x in equation}):
        if start not in visited:
            trial = ends | {start: Fraction(0)}
            _propagate_equations(trial, bins)
            visited |= trial.keys()
            if any(level == 1 for x, level in trial.items() if x != span.upper):
                cdf[start] = Fraction(0)
                _propagate_equations(cdf, equations)
    return cdf


def _propagate_equations(cdf: dict[float, Fraction], equations: Sequence[CdfEquation]) -> None:
    """Add to `cdf` the solution of each equation with one unknown, until none is left."""
    equations_by_value = defaultdict(list)
    for equation in equations:
        for x in equation:
            equations_by_value[x].append(equation)
    pending = list(equations)
    while pending:
        equation = pending.pop()
        if len(unknowns := equation.keys() - cdf.keys()) == 1:
            unknown = unknowns.pop()
            terms = [(coefficient, cdf[x]) for x, coefficient in equation.items() if x != unknown]
            level = -sum((coefficient * p for coefficient, p in terms), Fraction(0)) / equation[unknown]
            tolerance = LEVEL_TOLERANCE * max((p % 1 for _, p in terms), default=0)
            cdf[unknown] = Fraction(round(level)) if abs(level - round(level)) < tolerance else level
            pending += equations_by_value[unknown]
