"""A request as an optimization problem: the entropy under the constraints, or the loss of `closest=True`."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from ...beliefs.constraints import Belief
from ...beliefs.derived import StatisticFormula
from ...beliefs.expressions import X, evaluate_expression
from ...beliefs.statistics import Mean, Mode, Quantile, StandardDeviation, Statistic
from ...distributions.verification import evaluate_statistic
from ...numerics.arrays import Array, Values
from ...numerics.least_squares import FINE_MIN_DECREASE, NonlinearConstraints, solve_least_squares
from ...numerics.sqp import maximize_locally
from . import search
from .batch import COARSE, DistributionBatch
from .constraints import FIXED_INDEX, FitConstraints, LogDensityRatio, StatisticConstraint
from .parameterization import InitialEstimate, InitializationData, LocalParameterization, Origin
from .request import MAX_LOG_SCALE_OFFSET, FitResult
from .search import SCREENING_MIN_DECREASE, ConstrainedProblem, SearchFailure, SearchGrid, is_remote

#: Scaled residuals are clipped to this, so that an infinite moment can be compared with others.
MAX_RESIDUAL = 800.0
#: The slope of the density at an end of the support is evaluated this many sd inside it.
SLOPE_INSET = 1e-5
#: The rounding error of that slope, and of sums over integers.
SLOPE_ROUNDING_ERROR = 1e-10
#: Rounding may reverse the order of two masses whose logs differ by less than this.
MODE_MARGIN = 1e-7
#: A residual's scale is at most this many estimated sd, so that a heavy tail cannot hide every residual.
MAX_SCALE_RATIO = 10.0
#: The weight of a fixed moment in the loss, which brings least squares near enough for a projection.
FIXED_WEIGHT = 10.0
#: The extent of the grid toward narrow members, which have little entropy. A local search may go further.
NARROW_EXTENT = 1.8
#: The log of the width, relative to the estimate, at which a member cannot resolve the stated points.
DEGENERATE_LOG_WIDTH = 13.0
#: The local minima of the loss on the grid that are starts.
LOSS_START_COUNT = 8
#: A loss this small may be that of an exact solution.
ZERO_LOSS = 1e-12
#: Members with equal loss form a ridge if their cdfs differ by this much.
RIDGE_DISTANCE = 0.009
#: A search over a count omits members whose mean or tail length is this many times the estimate's extent.
MAX_EXTENT_RATIO = 100.0
#: The levels of the median and of one sd to either side, on a Normal.
ONE_SD_LEVELS = special.ndtr(np.array([-1.0, 0.0, 1.0]))

type BatchFunction = Callable[[DistributionBatch], Array]
type ConstraintFunction = Callable[[int, DistributionBatch], Array]
#: A point, and its result.
type LossMinimum = tuple[Array, FitResult]


class FitProblem(ConstrainedProblem):
    """The entropy of the members around one `estimate`.

    Attributes:
        constraints: Those of `constraint_set`, scaled to be nearly linear, with 1 a large residual.
    """

    def __init__(self, constraint_set: FitConstraints, mapping: LocalParameterization | None = None) -> None:
        self.constraint_set, self.request = constraint_set, constraint_set.request
        self.estimate = mapping.estimate if mapping else InitializationData(constraint_set).compute_estimate()
        self.mapping = mapping or LocalParameterization(self.request.space, self.estimate)
        self.size = len(self.mapping.origin)
        self.is_bounded = self.request.support.upper - self.request.support.lower < math.inf
        statistics = constraint_set.statistics
        self._residual_functions = [self._build_residual_function(each) for each in statistics]
        self._levels = np.array([(c.lower, c.upper) for c in constraint_set.probabilities]).reshape(-1, 2)
        bounds = special.ndtri(np.minimum(np.maximum(self._levels, 0.0), 1.0))
        error = self.mapping.rounding_error
        if statistics:
            bounds = np.vstack([bounds, *map(self._get_bounds, statistics)])
            if constraint_set.has_statistic(LogDensityRatio) or any(map(self._is_mode_near_end, statistics)):
                error = max(error, SLOPE_ROUNDING_ERROR)
        self.constraints = NonlinearConstraints(self._evaluate_at, bounds[:, 0], bounds[:, 1], error)

    @property
    def excess_equalities(self) -> int:
        """The number of equalities less the number of free parameters."""
        return self.constraints.equality_count - self.size

    def with_beliefs(self, beliefs: Sequence[Belief]) -> FitProblem:
        """Return the problem of other beliefs, in the same parameterization."""
        return FitProblem(FitConstraints(self.request.with_beliefs(beliefs)), self.mapping)

    def remap(self, estimate: InitialEstimate, origin: Origin = (), is_aligned: bool = False) -> FitProblem:
        mapping = LocalParameterization(self.request.space, estimate, origin, is_aligned)
        return FitProblem(self.constraint_set, mapping)

    def move_origin(self, point: Array) -> FitProblem:
        """Return the same problem, parameterized around the member at `point`."""
        link, mapping, correction = self.estimate.link, self.mapping, 0.5 * self.request.support.discrete
        batch = DistributionBatch(self.request.untruncated, mapping.build_members(point[None]), 1)
        quantiles = batch.compute_quantiles(ONE_SD_LEVELS)[0] + correction * np.array([-0.5, 0.1, 1.0])
        low, center, high = link.to_unconstrained(quantiles).tolist()
        spread = min(center - low, high - center)
        is_valid = math.isfinite(center) and spread > 0
        estimate = InitialEstimate.create(link, center, spread) if is_valid else self.estimate
        return self.remap(estimate, mapping.compute_coordinates(point), mapping.is_aligned)

    def center_origin(self) -> FitProblem:
        """Return the same problem with its origin at the estimate, if a fixed parameter displaced it."""
        mapping = self.mapping
        if self.request.fixes_only_shapes or not mapping.has_location_axis:
            return self
        request, center = self.request.untruncated, Mean() if self.request.support.discrete else Quantile()

        def compute_offsets(points: Array) -> Array:
            batch = DistributionBatch(request, mapping.build_members(points), len(points))
            return np.arcsinh(self.estimate.standardize_values(center.evaluate(batch)[:, None]))

        centered = NonlinearConstraints(compute_offsets, np.zeros(1), np.zeros(1), mapping.rounding_error)
        zero = np.zeros((1, self.size))  # Centering needs no accuracy, so it stops unless the cost halves.
        (point,), (cost,) = solve_least_squares(centered, zero, residual_tolerance=0.3, min_decrease=0.5)
        is_moved = point.any() and cost < 1
        return self.remap(self.estimate, mapping.compute_coordinates(point)) if is_moved else self

    def build_batch(self, points: Array, level: int = 0) -> DistributionBatch:
        self.constraint_set.count_evaluation()
        members = self.mapping.build_members(points)
        if self.request.space.integer_names and self.size > 1:  # Each member may need a table of its masses.
            extent = np.abs(members._mean()) + members._var() / np.abs(members._mean())
            is_far = extent > MAX_EXTENT_RATIO * (abs(self.mapping.mean) + self.mapping.sd + 1)
            members = self.mapping.build_members(np.where(is_far, np.nan, points))
        return DistributionBatch(self.request, members, len(points), level)

    def build_result(self, point: Array) -> FitResult:
        return FitResult(self.mapping.build_member(point), rounding_error=self.mapping.rounding_error)

    def evaluate_belief(self, belief: Belief, point: Array) -> float:
        """Return the statistic of `belief` at `point`, as the final check computes it."""
        prior = self.request.build_prior(self.mapping.build_member(point).values)
        return evaluate_statistic(belief.statistic, prior)

    def build_grid(self) -> SearchGrid:
        mapping, space, is_slow = self.mapping, self.request.space, self.constraint_set.needs_quadrature
        upper = mapping.compute_extents()
        if self.constraint_set.is_periodic and mapping.has_location_axis:  # Further out, the values repeat.
            upper[0] = min(upper[0], search.LOCAL_RADIUS)
        lower = -upper
        if mapping.scale_axis == 1:
            lower[1] = max(lower[1], -NARROW_EXTENT)
        has_ends = bool(space.free_ends) and any(p.role in ("end", "scale") for p in space.free)
        fine = self.size == 2 and (has_ends or mapping.is_aligned) and not is_slow
        grid = SearchGrid.from_bounds(lower, upper, fine)
        is_large = self.size > (2 if is_slow or space.integer_names else 3)
        return SearchGrid([axis[::2] for axis in grid.axes]) if is_large else grid

    def is_scale_degenerate(self, points: Array) -> bool:
        """Return whether all these members are too wide to resolve the stated points."""
        return bool((self.mapping.compute_log_widths(points) > DEGENERATE_LOG_WIDTH).all())

    def may_diverge(self, point: Array) -> bool:
        is_narrow = self.mapping.scale_axis == self.size - 1 and point[-1] < 0
        if self.request.support.discrete:
            batch = self.build_batch(np.array([0 * point, point]))
            is_narrow = np.diff(np.ravel(batch.members._var()))[0] < 0
        return not is_narrow and is_remote(point)

    def _is_feasible_set_small(self) -> bool:
        """Return whether integer quantiles confine the members to one small region, which needs no grid."""
        request, support = self.request, self.request.support
        if not support.discrete or request.truncation or request.space.integer_names:
            return False
        stated = {b.lower for b in request.beliefs if b.is_equality and isinstance(b.statistic, Quantile)}
        interior_count = sum(support.lower < x < support.upper for x in stated)
        return request.fixes_only_shapes and interior_count > self.size

    def find_feasible_points(self, approximate: bool = False) -> tuple[Array, Array]:
        if self._is_feasible_set_small() and len(points := self.project_points(np.zeros((1, self.size)))):
            return points, points
        scan = functools.partial(self._evaluate_at, level=COARSE)
        points, cells = self.scan_grid(self.build_grid(), scan, approximate)
        return (points[:0], cells[:0]) if self.is_scale_degenerate(points) else (points, cells)

    def _evaluate_at(self, points: Array, level: int = 0) -> Array:
        return self.evaluate_constraints(self.build_batch(points, level))

    def _evaluate_loss_at(self, points: Array, level: int = 0) -> Array:
        return self.evaluate_loss_terms(self.build_batch(points, level))

    def compute_objective(self, points: Array) -> Array:
        return self.build_batch(points).compute_entropy()

    def evaluate_points(self, points: Array) -> Array:
        batch = self.build_batch(points)
        return np.column_stack([batch.compute_entropy(), self.evaluate_constraints(batch)])

    def compute_cdf_distances(self, points: Array, reference: Array) -> Array:
        x = self.build_batch(reference[None]).compute_quantiles(np.array([0.03, 0.2, 0.5, 0.8, 0.97]))[0]
        ends = self.request.truncation or ()
        cdf = self.build_batch(np.vstack([reference, points])).compute_cdf(np.concatenate([ends, x]))
        if ends:
            cdf = (cdf[:, 2:] - cdf[:, :1]) / (cdf[:, 1:2] - cdf[:, :1])
        return np.asarray(np.abs(cdf[1:] - cdf[0]).max(axis=1))

    def evaluate_constraints(self, batch: DistributionBatch) -> Array:
        """Return the values of `constraints`: Normal scores of probabilities, then scaled statistics."""
        return self._stack_columns(batch, self.constraint_set.compute_scores, self._compute_scaled)

    def evaluate_loss_terms(self, batch: DistributionBatch) -> Array:
        """Return the probabilities, then the residuals of the statistics. `loss_bounds` are their bounds."""
        return self._stack_columns(batch, self.constraint_set.compute_probabilities, self._compute_loss_term)

    @property
    def loss_bounds(self) -> Array:
        return np.concatenate([self._levels, np.zeros((len(self._residual_functions), 2))])

    def _stack_columns(
        self, batch: DistributionBatch, first: BatchFunction, compute: ConstraintFunction
    ) -> Array:
        rest = [compute(row, batch) for row in range(len(self._residual_functions))]
        values = first(batch) if len(self._levels) else np.empty((batch.count, 0))
        values = np.concatenate([values, np.array(rest).T], axis=1) if rest else values
        return values + 0 * batch.compute_kept_mass() if self.request.truncation else values

    def _get_bounds(self, constraint: StatisticConstraint) -> tuple[float, float]:
        is_strict = self.request.support.discrete and isinstance(constraint.statistic, LogDensityRatio)
        lower = is_strict * MODE_MARGIN if constraint.lower > -math.inf else -math.inf
        return lower, -is_strict * MODE_MARGIN if constraint.upper < math.inf else math.inf

    def _compute_scaled(self, row: int, batch: DistributionBatch) -> Array:
        return np.minimum(np.maximum(self._residual_functions[row](batch), -MAX_RESIDUAL), MAX_RESIDUAL)

    def _compute_loss_term(self, row: int, batch: DistributionBatch) -> Array:
        constraint = self.constraint_set.statistics[row]
        statistic, weight = constraint.statistic, FIXED_WEIGHT if constraint.index == FIXED_INDEX else 1.0
        if constraint.index == FIXED_INDEX or isinstance(statistic, LogDensityRatio):
            scaled = self._compute_scaled(row, batch)
            return np.asarray(weight * (scaled - np.clip(scaled, *self._get_bounds(constraint))))
        value = statistic.evaluate(batch)
        scale = self._compute_scale(statistic, batch)
        ratio = np.where(value == scale, 1.0, value / scale)  # An infinite sd is 1 on its own scale.
        return np.asarray(ratio - np.clip(ratio, constraint.lower / scale, constraint.upper / scale))

    def _compute_scale(self, statistic: Statistic, batch: DistributionBatch) -> Values:
        """Return the divisor of a residual. That of a formula follows from its parts by the chain rule."""
        if isinstance(statistic, StatisticFormula) and not statistic.degree:
            if statistic.natural_range[0] >= 0:
                return 1.0
            slopes = statistic.compute_gradient([part.evaluate(batch) for part in statistic.parts])
            return sum(
                abs(s) * self._compute_scale(p, batch) for s, p in zip(slopes, statistic.parts, strict=True)
            )
        first = statistic.components[0]
        spread = StandardDeviation(first.of, first.given).evaluate(batch) if statistic.degree else 1.0
        if first.is_location and first.of == X:
            spread = np.fmin(spread, MAX_SCALE_RATIO * self.mapping.sd)
        # A dimensionless statistic counts by its absolute residual, whatever its stated value.
        return statistic.get_residual_scale(0.0, spread)

    def _build_residual_function(self, constraint: StatisticConstraint) -> BatchFunction:
        """Return an increasing function of the statistic that is nearly linear, and 0 at the stated bound."""
        statistic, bound, estimate = constraint.statistic, constraint.bound, self.estimate
        space, unit = self.request.space, self.mapping.sd if constraint.is_location else 1.0
        if statistic.degree and statistic.natural_range[0] == 0 < bound:  # A spread, such as an sd.
            return lambda batch: np.log(statistic.evaluate(batch) / bound)
        if self._is_mode_near_end(constraint):
            return functools.partial(self._compute_mode_slope, bound)
        if constraint.is_location and estimate.is_bounded:
            target = estimate.standardize_values(np.array(bound))
            return lambda batch: estimate.standardize_values(statistic.evaluate(batch)) - target
        if constraint.is_location and space.location_scale:
            scale = space.get_scale(self.mapping.build_member(np.zeros(self.size)))
            return lambda batch: np.arcsinh(
                (statistic.evaluate(batch) - bound)
                / (unit / 2 * (1 + space.get_scale(batch.members)[:, 0] / scale))
            )
        if isinstance(statistic, LogDensityRatio) and not space.support.discrete:
            statistic = self._inset_ratio(statistic)
        if (statistic.degree or isinstance(statistic, StatisticFormula)) and not constraint.is_location:
            unit = self._estimate_variation(statistic, bound)
        return lambda batch: np.arcsinh((statistic.evaluate(batch) - bound) / unit)

    def _inset_ratio(self, ratio: LogDensityRatio) -> LogDensityRatio:
        """Move the points of `ratio` inside the support, at whose ends the density may be 0 or infinite."""
        distance = np.abs(self.constraint_set.thresholds - ratio.end).min(initial=self.mapping.sd)
        step, lower = max(SLOPE_INSET * distance, 1e-15 * abs(ratio.end)), self.request.support.lower
        start = ratio.start + (step if ratio.start == lower else -2 * step)
        return replace(ratio, start=start, end=ratio.end + (2 * step if ratio.end == lower else -step))

    def _estimate_variation(self, statistic: Statistic, bound: float) -> float:
        """Return the change in `statistic` over a unit step from the origin."""
        values = statistic.evaluate(self.build_batch(0.5 * np.eye(self.size + 1, self.size, -1)))
        changes = np.abs(values - values[0])
        variation = 2 * float(changes[np.isfinite(changes)].max(initial=0.0))
        variation = variation if variation > 1e-9 * abs(values[0]) else abs(bound) or 1.0
        if not statistic.is_location:
            return variation
        # A mean that diverges near the origin must not make every residual small.
        estimate = self.estimate
        x = estimate.link.from_unconstrained(estimate.center + estimate.spread * np.array([-1.0, 0.3, 1.0]))
        size = float(np.abs(np.nan_to_num(evaluate_expression(statistic.of, {"x": x}))).max()) + abs(bound)
        return min(variation, MAX_SCALE_RATIO * size or variation)

    def _is_mode_near_end(self, constraint: StatisticConstraint) -> bool:
        """Return whether a small step could move this mode to a fixed end, where it is constant."""
        space = self.request.space
        distance = min(constraint.bound - space.support.lower, space.support.upper - constraint.bound)
        is_near = distance < 3 * self.mapping.sd and not space.free_ends
        return is_near and isinstance(constraint.statistic, Mode)

    def _compute_mode_slope(self, x: float, batch: DistributionBatch) -> Array:
        """Return the slope of the log density at `x`, which has the sign of `mode - x` and no plateau."""
        support = self.request.space.support
        step = SLOPE_INSET * (distance := min(x - support.lower, support.upper - x))
        slope = batch.compute_log_ratio(x - step, x + step) / (2 * SLOPE_INSET)
        if math.isfinite(support.upper - support.lower):  # An antimode or a lesser mode has zero slope too.
            left, right = (batch.compute_log_ratio(x, x + side * distance / 10) for side in (-1, 1))
            offsets = (Mode().evaluate(batch) - x) / distance
            slope = np.where((left * right > 0) & (np.abs(offsets) > 0.1), offsets, slope)
        return np.arcsinh(slope)

    def get_cdf_levels(self) -> list[float]:
        """Return the levels of the beliefs, if each states the cdf at a distinct point."""
        constraint_set = self.constraint_set
        tails = [(c.lower, c.tail) for c in constraint_set.probabilities if c.lower == c.upper]
        levels = [level if tail[1] else 1 - level for level, tail in tails if tail]
        return levels if len(levels) == len(self.constraints.lower) == len(constraint_set.thresholds) else []

    def minimize_loss(self, approximate: bool) -> LossMinimum | None:
        """Return the point with the least loss that has the fixed moments, and its result.

        If `approximate`, two digits of a large loss are enough.
        """
        low, high = self.loss_bounds.T
        loss = replace(self.constraints, function=self._evaluate_loss_at, lower=low, upper=high)
        levels, is_local = self.get_cdf_levels(), approximate and self.constraint_set.needs_quadrature
        if is_local or len(levels) >= self.size:
            min_decrease = SCREENING_MIN_DECREASE if approximate else FINE_MIN_DECREASE
            (point,), (cost,) = solve_least_squares(loss, np.zeros((1, self.size)), min_decrease=min_decrease)
            # Another local minimum would miss some level by much of the gap to the next one.
            gap = min(b - a for a, b in itertools.pairwise([0.0, *sorted(levels), 1.0]))
            is_global = cost < (gap / 3) ** 2 and self.size < 3 and not is_remote(point)
            if cost < math.inf and (is_local or is_global or (approximate and self.size > 1)):
                return point, self._build_closest(point, cost)
            if is_local:
                return None
        grid = self.build_grid()
        costs = loss.compute_cost(self._evaluate_loss_at(grid.points, COARSE))
        starts = grid.list_starts(costs, LOSS_START_COUNT)
        points, costs = solve_least_squares(loss, starts, min_decrease=SCREENING_MIN_DECREASE)
        points = points[costs <= costs.min() * (1 + 10 * SCREENING_MIN_DECREASE)]
        if self.request.space.fixed_moments:
            points = self.with_beliefs([]).project_points(points, FINE_MIN_DECREASE)
        elif not approximate:
            points = solve_least_squares(loss, points, min_decrease=SCREENING_MIN_DECREASE / 100)[0]
        costs = loss.compute_cost(loss.function(points))
        if not (costs < math.inf).any():
            return None
        point, cost = points[costs.argmin()], costs.min()
        if approximate or cost <= ZERO_LOSS:
            return point, self._build_closest(point, cost)
        return self._refine_minimum(loss, point, cost)

    def _refine_minimum(self, loss: NonlinearConstraints, point: Array, cost: float) -> LossMinimum:
        """Take Newton steps, since least squares omits the curvature term that large residuals have."""
        fixed, scale, is_limit, is_ridge = self.with_beliefs([]), cost, False, False

        def evaluate_points(points: Array) -> Array:
            costs = loss.compute_cost(loss.function(points))
            return np.column_stack([-costs / scale, fixed.constraints.function(points)])

        if found := maximize_locally(evaluate_points, fixed.constraints, point, fixed.tolerance):
            is_flat, direction = found.min_curvature < search.FLAT_CURVATURE, found.min_curvature_direction
            if (new_cost := float(loss.compute_cost(loss.function(found.point[None]))[0])) <= cost:
                point, cost = found.point, new_cost
                is_limit = is_remote(point) and (is_flat or found.gradient_norm > search.DIVERGENT_GRADIENT)
            if is_flat and direction is not None and not self.request.space.fixed_moments:
                others, costs = solve_least_squares(loss, point + np.outer([-0.3, 0.3], direction))
                ties = others[np.abs(costs - cost) < 1e-9 * cost]
                is_ridge = any(self.compute_cdf_distances(ties, point) > RIDGE_DISTANCE)
        result = self._build_closest(point, cost, SearchFailure.RIDGE if is_ridge else None)
        return point, replace(result, trend=self.mapping.compute_trend(point) if is_limit else {})

    def _build_closest(self, point: Array, loss: float, failure: SearchFailure | None = None) -> FitResult:
        link, constraint_set = self.estimate.link, self.constraint_set
        events = [part for c in constraint_set.probabilities if c.lower == c.upper for part in c.event]
        stated = link.to_unconstrained(np.ravel(events))
        stated, is_half_line = stated[np.isfinite(stated)], math.isinf(link.lower) != math.isinf(link.upper)
        if constraint_set.has_certain_event and loss <= ZERO_LOSS:
            failure = SearchFailure.CERTAIN_EVENT
        elif is_half_line and stated.size and np.ptp(stated) > MAX_LOG_SCALE_OFFSET:
            failure = SearchFailure.SEARCH_BOUNDARY  # The stated points span more decades than the search.
        elif self.is_scale_degenerate(point[None]):
            failure = SearchFailure.DEGENERATE_SCALE
        elif self.mapping.is_at_boundary(point):
            failure = SearchFailure.SEARCH_BOUNDARY
        return replace(self.build_result(point), exact=False, loss=loss, failure=failure)
