"""The member with the most entropy that meets a request, or the one with the least loss."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...beliefs.constraints import Belief
from ...beliefs.statistics import Mean, Mode, Quantile, StandardDeviation, Statistic
from ...distributions.families.family import Family
from ...distributions.families.parameters import RangeCondition
from ...distributions.report import ReportRow
from ...distributions.verification import verify_beliefs
from ...errors import ConvergenceError, PriorError
from ...numerics.arrays import Array
from ...numerics.sqp import find_nearby_root
from ..result import SolverExit, Status
from .batch import DistributionBatch
from .constraints import FitConstraints, LogDensityRatio
from .parameterization import DEFAULT_SPREAD, InitializationData
from .problem import MAX_EXTENT_RATIO, ZERO_LOSS, FitProblem, LossMinimum
from .request import FitRequest, FitResult
from .search import GlobalSearchResult, SearchFailure, SearchGrid, is_remote, maximize_globally

#: The integers on either side of a relaxed solution that are tried if every free parameter is an integer.
INTEGER_RADIUS = 30.0
#: The radius shrinks to keep about this many points, since each member may need a table of its masses.
MAX_LATTICE_SIZE = 4000
#: The integer values of a quantile in a formula that are tried after the first one that has a solution.
EXTRA_INTEGER_COUNT = 5
#: The loss of a residual of 0.1 in probability. Above it, local minima lie at several scales.
LARGE_LOSS = 0.01
#: The evaluations of an approximate search. A typical one takes 5 to 60; far more suggest that it diverges.
MAX_APPROXIMATE_EVALUATIONS = 160
#: With less rounding error than this, second differences are accurate enough for `find_nearby_root`.
MAX_CHEBYSHEV_ERROR = 1e-12
#: How often the origin may be moved to follow a search.
MAX_RESTARTS = 4
#: The entropy that a member gains by becoming about 400 times as wide as the estimate.
DIVERGENT_GAIN = 6.0
#: An sd of this many times the distance from the mean to an end implies a shape below about 1/2. There a
#: wider member can have less entropy, and the derivatives of `start` are poor axes.
SKEWED_SD_RATIO = 1.5
#: The entropy can change by less than rounding error over this range of a shape around 0.
ZERO_SHAPE_TOLERANCE = 0.1
#: A shape that may be 0, and that a search has driven below this, is tried at 0.
ZERO_BOUND = 1e-6
#: A mode at an end is evaluated just inside it, which leaves a shape about this far from an integer.
INTEGER_SHAPE_TOLERANCE = 1e-3
#: A log density that varies by less than this is flat: a search toward a flat one stops about here.
FLAT_LOG_DENSITY_RANGE = 0.005


@np.errstate(all="ignore")
def find_member(request: FitRequest, closest: bool = False, approximate: bool = False) -> FitResult | None:
    """Return the member with the most entropy that meets the beliefs; or else, with `closest`, the nearest.

    If `approximate`, a large loss is minimized to about two digits, and a long search raises `SolverExit`.
    """
    max_evaluations = MAX_APPROXIMATE_EVALUATIONS if approximate else math.inf
    constraint_set = FitConstraints(request, max_evaluations)
    if not request.space.free:
        return _check_fixed_member(request, closest)
    if closest and [*constraint_set.beliefs] != [*request.beliefs] and not request.support.discrete:
        # A reduced belief is equivalent only while the others hold, so the loss needs the stated one.
        if result := find_member(request, approximate=approximate):
            return result
        constraint_set = FitConstraints(request, max_evaluations, reduce=False)
    problem = FitProblem(constraint_set).center_origin()
    result = _solve_problem(problem, closest, approximate)
    parts = constraint_set.integer_parts
    if result and parts and result.failure is not SearchFailure.UNBOUNDED:
        return _round_statistic(request, parts[0], result, closest)
    if result and result.failure is SearchFailure.LIMIT:  # A VonMises attains its limit, at kappa = 0.
        limit = _try_closed_bounds(request)
        is_attained = limit and not limit.failure and _compute_gain(request, limit, result) > -1e-8
        return limit if is_attained else result
    if result is None or result.failure not in (None, SearchFailure.RIDGE):
        return result
    if request.space.integer_names:
        return _round_integers(problem, result, closest)
    if result.exact and constraint_set.has_statistic(Mode, LogDensityRatio) and _is_flat(result.member):
        return replace(result, failure=SearchFailure.FLAT_DENSITY)
    has_end_mode = constraint_set.has_statistic(LogDensityRatio) and not request.support.discrete
    return _round_shapes(request, result, has_end_mode)


def _compute_gain(request: FitRequest, result: FitResult, other: FitResult) -> float:
    return request.compute_entropy(result.member) - request.compute_entropy(other.member)


def _check_fixed_member(request: FitRequest, closest: bool) -> FitResult | None:
    member = request.space.build_members([])
    prior = request.truncate_member(member)

    def compute_residual(row: ReportRow) -> float:
        statistic = row.belief.statistic
        if isinstance(statistic, Quantile):
            return float(prior.cdf(row.achieved - row.miss) - statistic.level)
        return float(row.miss / statistic.get_residual_scale(0.0, prior.std() + 1e-300))

    if not (missed := [row for row in verify_beliefs(prior, request.beliefs) if not row.met]):
        return FitResult(member)
    return FitResult(member, False, math.hypot(*map(compute_residual, missed)) ** 2) if closest else None


def _has_unique_solution(problem: FitProblem, level_count: int) -> bool:
    """Return whether there can be no second solution.

    The cdfs of two members that differ only in location and spread cross once, so they share neither two
    quantiles nor a mean and an sd.
    """
    if problem.size > 2 or not problem.request.fixes_only_shapes:
        return False
    stated = {each.statistic for each in problem.constraint_set.statistics if each.lower == each.upper}
    return level_count >= problem.size or {Mean(), StandardDeviation()} <= stated


def _solve_problem(problem: FitProblem, closest: bool, approximate: bool) -> FitResult | None:
    if problem.constraint_set.has_certain_event:
        if (result := _try_closed_bounds(problem.request)) or not closest:
            return result
        return _find_closest(problem, problem.minimize_loss(approximate), approximate)
    level_count, excess = len(problem.get_cdf_levels()), problem.excess_equalities
    # Truncation could allow a second solution. Only an approximate search ignores that.
    is_unique = _has_unique_solution(problem, level_count) and (approximate or not problem.request.truncation)
    start, minimum = np.zeros(problem.size), None
    is_likely_inexact = approximate and (excess > 0 or (excess == 0 and not is_unique))
    if closest and (is_likely_inexact or (excess > 0 and is_unique and level_count)):
        # There may well be no solution, and minimizing the loss finds one if there is.
        minimum = problem.minimize_loss(approximate)
        if minimum is None or minimum[1].loss > ZERO_LOSS:
            return _find_closest(problem, minimum, approximate)
        start = minimum[0]
    if is_unique or (minimum and excess > 0 and problem.constraint_set.needs_quadrature):
        roots = _find_local_roots(problem, start)
        if not problem.is_scale_degenerate(roots):
            return problem.build_result(roots[0])
    if (result := _search_parameterizations(problem)) or not closest:
        return result
    minimum = minimum or problem.minimize_loss(approximate)
    if minimum and minimum[1].loss <= ZERO_LOSS and not problem.is_scale_degenerate(minimum[0][None]):
        result = _maximize_entropy(problem.move_origin(minimum[0]))  # The grid missed this solution.
    return result or _find_closest(problem, minimum, approximate)


def _find_local_roots(problem: FitProblem, start: Array) -> Array:
    """Return the solution near `start` as one row, or no rows."""
    constraints = problem.constraints
    is_smooth = constraints.rounding_error < MAX_CHEBYSHEV_ERROR
    is_system = constraints.equality_count == len(constraints.lower)
    root = find_nearby_root(constraints, start) if is_smooth and is_system else None
    return problem.project_points(start[None]) if root is None else root[None]


def _list_other_problems(problem: FitProblem) -> Iterator[FitProblem]:
    for estimate in InitializationData(problem.constraint_set).list_other_estimates(problem.estimate):
        yield problem.remap(estimate).center_origin()


def _find_closest(problem: FitProblem, minimum: LossMinimum | None, approximate: bool) -> FitResult | None:
    """Return the result at `minimum`, or one at another scale that ignores some beliefs and has less loss."""
    if minimum is None:
        return None
    best = minimum[1]
    for other in _list_other_problems(problem) if best.loss > LARGE_LOSS and not approximate else ():
        if (minimum := other.minimize_loss(approximate)) and minimum[1].loss < best.loss * (1 - 1e-6):
            best = minimum[1]
    return best


def _try_fixed_values(request: FitRequest, values: dict[str, float], closest: bool) -> FitResult | None:
    """Return the result with more parameters fixed, or None if `values` are invalid or infeasible."""
    try:
        for name, value in values.items():
            request.family.get_parameter(name).validate_value(value, request.family.__name__)
        result = find_member(request.fix_parameters(values), closest)
    except PriorError, SolverExit:
        return None
    return None if result is None or result.member._validate_parameters() else result


def _try_closed_bounds(request: FitRequest) -> FitResult | None:
    """Return an exact result with a parameter at a bound of its range, such as a Bernoulli with p = 1."""
    bounds = request.space.list_closed_bounds()
    return next(filter(None, (_try_fixed_values(request, {name: end}, False) for name, end in bounds)), None)


def _search_parameterizations(problem: FitProblem) -> FitResult | None:
    """Return the best result around the initial estimate, and around others where it may be misleading."""
    result = _maximize_entropy(problem)
    result = result or next(filter(None, map(_maximize_entropy, _list_other_problems(problem))), None)
    second = _build_second_problem(problem, result is not None)
    if second is None or (result and result.failure is SearchFailure.UNBOUNDED):
        return result
    try:
        other = _maximize_entropy(second)
    except SolverExit, ConvergenceError:  # It stalled among members that the first search covers.
        if result is None:
            raise
        other = None
    if other is None or result is None:
        return result or other
    is_unbounded = other.failure is SearchFailure.UNBOUNDED and not second.mapping.is_aligned
    if _compute_gain(problem.request, other, result) > 1e-6 or is_unbounded:
        isolated = (result.member,) if problem.excess_equalities >= 0 and not result.failure else ()
        return replace(other, alternatives=other.alternatives or isolated)
    return result


def _build_second_problem(problem: FitProblem, is_solved: bool) -> FitProblem | None:
    """Return the problem in a parameterization that covers members which the first is likely to miss."""
    estimate, mapping, space = problem.estimate, problem.mapping, problem.request.space
    if not estimate.is_bounded:
        return None
    # Close points suggest a narrow member, but a mean and a quantile may be close by coincidence.
    if is_solved and not estimate.is_spread_bounded and estimate.spread <= DEFAULT_SPREAD / 6:
        return problem.remap(replace(estimate, spread=DEFAULT_SPREAD))
    distance = min(mapping.mean - estimate.link.lower, estimate.link.upper - mapping.mean)
    has_shape = problem.size > 1 and any(p.role == "shape" for p in space.free)
    if mapping.sd > SKEWED_SD_RATIO * distance and has_shape and not space.support.discrete:
        return problem.remap(estimate, mapping.origin, is_aligned=True)
    return None


def _maximize_entropy(initial: FitProblem) -> FitResult | None:
    """Search globally, and again from a new origin while the search stalls or ends far from its origin."""
    problem, stalled = initial, SearchFailure.STALLED
    if (best := maximize_globally(problem)) is None:
        return None
    first = result = _convert_result(problem, best)
    has_diverged = is_remote(best.point[1:], 1)
    for _ in range(MAX_RESTARTS):
        if best.failure is SearchFailure.UNBOUNDED or not (best.failure is stalled or is_remote(best.point)):
            break
        moved = problem.move_origin(best.point)
        if (new := maximize_globally(moved)) is None:
            break
        gain = moved.compute_objective(new.point[None])[0] - problem.compute_objective(best.point[None])[0]
        min_gain = 1e-4 if best.failure not in (None, stalled) and not new.failure else -1e-6
        # A count has invalid neighbors at its largest value, which do not show the entropy unbounded.
        is_unbounded = new.failure is SearchFailure.UNBOUNDED and not problem.request.space.integer_names
        if not (gain > min_gain or is_unbounded):
            break
        problem, best, result = moved, new, _convert_result(moved, new)
        if best.failure is not stalled:
            break
    if result.failure is not stalled:
        trend = result.trend and (first.trend or result.trend)
        return replace(result, alternatives=result.alternatives or first.alternatives, trend=trend)
    # A search that stalls after so large a change in width, shape or entropy would not have ended.
    gain = problem.compute_objective(best.point[None]) - initial.compute_objective(0 * best.point[None])
    if has_diverged or gain > DIVERGENT_GAIN:
        failure = SearchFailure.LIMIT if problem.is_bounded else SearchFailure.UNBOUNDED
        return replace(result, failure=failure, trend=first.trend or result.trend)
    space = problem.request.space
    if space.support.upper - space.support.lower < math.inf and problem.constraint_set.has_statistic(Mode):
        return replace(result, failure=SearchFailure.FLAT_DENSITY, trend={})  # The mode jumps there.
    if space.free_ends:  # The objective has a kink where an end of the support passes a threshold.
        return replace(result, failure=None, trend={})
    raise SolverExit(Status.NOT_CONVERGED, result)


def _convert_result(problem: FitProblem, found: GlobalSearchResult) -> FitResult:
    """Return the members of `found`, with ties ordered by median. Periodic ones keep only that nearest 0."""
    points, mapping = [found.point, *found.ties], problem.mapping
    is_periodic = problem.constraint_set.is_periodic
    if found.ties:
        medians = Quantile().evaluate(problem.build_batch(np.array(points)))
        order = [np.abs(medians).argmin()] if is_periodic else np.argsort(medians, kind="stable").tolist()
        points = [points[index] for index in order]
    best, *ties = map(mapping.build_member, points)
    alternatives = () if is_periodic else tuple(map(mapping.build_member, found.alternatives))
    direction = found.point if found.ridge_direction is None else found.ridge_direction
    trend = mapping.compute_trend(direction) if found.failure else {}
    return FitResult(best, True, 0.0, mapping.rounding_error, tuple(ties), alternatives, found.failure, trend)


def _round_integers(problem: FitProblem, relaxed: FitResult, closest: bool) -> FitResult | None:
    """Return the best result whose integer parameters are near those of the continuous relaxation."""
    request, names = problem.request, problem.request.space.integer_names
    nearest = np.round([relaxed.member.parameters[name] for name in names])
    lattice = nearest + SearchGrid([np.arange(-2.0, 3.0)] * len(names)).points
    if len(names) == problem.size:  # No continuous parameter can compensate for rounding, so search further.
        is_slow = problem.constraint_set.probabilities or problem.constraint_set.needs_quadrature
        radius = min(INTEGER_RADIUS, MAX_LATTICE_SIZE ** (1 / len(names)) // 2 if is_slow else math.inf)
        wider = nearest + SearchGrid([np.arange(-radius, radius + 1)] * len(names)).points

        def build_batch(rows: Array) -> DistributionBatch:
            values = relaxed.member.parameters | dict(zip(names, rows.T[:, :, None], strict=True))
            return DistributionBatch(
                request, request.family.from_unchecked_values(*values.values()), len(rows)
            )

        costs = problem.constraints.compute_cost(problem.evaluate_constraints(build_batch(wider)))
        feasible = wider[costs <= problem.tolerance**2]
        feasible = feasible[
            np.argsort(np.abs(feasible - nearest).max(axis=1), kind="stable")[:MAX_LATTICE_SIZE]
        ]
        objective = np.fmax(build_batch(feasible).compute_entropy(), -np.inf) if len(feasible) else costs[:0]
        order = np.argsort(-objective)[: min(np.isfinite(objective).sum(), 5)]
        lattice = feasible[order] if order.size else lattice
    candidates = (dict(zip(names, values, strict=True)) for values in lattice.tolist())
    results = [result for fixed in candidates if (result := _try_fixed_values(request, fixed, closest))]
    if not (exact := [(request.compute_entropy(each.member), each) for each in results if each.exact]):
        return min(results, key=lambda result: result.loss, default=None)
    max_entropy = max(entropy for entropy, _ in exact)
    best, *ties = [result for entropy, result in exact if entropy > max_entropy - 1e-9]
    if len(ties) > 3 and relaxed.failure:
        return relaxed
    extent = abs(problem.mapping.mean) + problem.mapping.sd + 1
    if len(ties) > 3 and problem.excess_equalities < 0 and nearest.max() > MAX_EXTENT_RATIO * extent:
        return replace(relaxed, failure=SearchFailure.LIMIT, trend={names[nearest.argmax()]: 1.0})
    return replace(best, ties=(*best.ties, *(result.member for result in ties)))


def _round_statistic(
    request: FitRequest, part: Statistic, relaxed: FitResult, closest: bool
) -> FitResult | None:
    """Return the best result with `part` stated as an integer near its value in the relaxed solution."""
    members = request.family.from_unchecked_values(*(np.full((1, 1), v) for v in relaxed.member.values))
    center = float(np.round(part.evaluate(DistributionBatch(request, members, 1))[0]))
    results, steps_left = [], 2 * int(INTEGER_RADIUS)
    for step in itertools.count():
        value = center + (step + 1) // 2 * (-1) ** step
        beliefs = [*request.beliefs, Belief(f"{part.kind} = {value}", part, value, value)]
        with contextlib.suppress(PriorError, SolverExit):
            if result := find_member(request.with_beliefs(beliefs), closest and not relaxed.exact):
                results.append(result)
                steps_left = min(steps_left, EXTRA_INTEGER_COUNT)
        if not (steps_left := steps_left - 1):
            break
    if not results and closest and relaxed.exact:
        return _round_statistic(request, part, replace(relaxed, exact=False), closest)
    return max(results, key=lambda r: (r.exact, -r.loss, request.compute_entropy(r.member)), default=None)


def _is_flat(member: Family) -> bool:
    lower, upper = member.support()
    x = np.linspace(lower, upper, 4).round() if member.discrete else member.ppf([0.02, 0.3, 0.7, 0.98])
    return math.isfinite(upper - lower) and bool(np.ptp(member.logpdf(x)) < FLAT_LOG_DENSITY_RANGE)


def _round_shapes(request: FitRequest, result: FitResult, has_end_mode: bool) -> FitResult:
    """Round a shape to an integer that the search can only approach.

    That happens at a closed bound, where a mode reaches an end, and at a signed shape's flat maximum at 0.
    """
    values, closed_bounds = {}, request.space.list_closed_bounds()
    for parameter, value in zip(request.family.declared, result.member.values, strict=True):
        if parameter.role == "shape" and parameter in request.space.free:
            is_signed = isinstance(parameter.condition, RangeCondition) and parameter.condition.lower < 0
            is_integer = has_end_mode and abs(value - round(value)) < INTEGER_SHAPE_TOLERANCE
            is_at_bound = (parameter.name, 0.0) in closed_bounds and value < ZERO_BOUND
            if is_integer or is_at_bound or (is_signed and abs(value) < ZERO_SHAPE_TOLERANCE):
                values[parameter.name] = float(round(value))
    rounded = _try_fixed_values(request, values, not result.exact) if values and not result.failure else None
    if rounded is None or rounded.failure or rounded.loss > result.loss * (1 + 1e-6):
        return result
    is_forced = has_end_mode or (not result.exact and not values.items().isdisjoint(closed_bounds))
    return rounded if is_forced or _compute_gain(request, result, rounded) < 1e-8 else result
