"""Solve a weighting problem: quasi-Newton steps from a pilot estimate, then exact Newton steps if needed."""

import contextlib
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..arrays import Array, Indices, Mask
from ..entropy_dual import ROUNDING_TOLERANCE, DualIterate, minimize_dual
from ..threads import limit_blas_threads
from .clipped import create_evaluator
from .problem import (
    UNBOUNDED_RATIO,
    FeasibilityChecker,
    WeightingProblem,
    compute_rounding_bound,
    presolve_problem,
)
from .tilts import MIN_VARIANCE, TOLERANCE, BlockedTilt, TiltEvaluator

#: A problem on which quasi-Newton steps have not converged by their limit needs exact steps.
MAX_QUASI_NEWTON_STEPS, MAX_EXACT_STEPS = 60, 200
#: With this squared Newton decrement, each log weight is accurate to about 1e-9.
NEWTON_DECREMENT_TOLERANCE = 1e-18
#: A weight that tends to zero is below this by the time that the constraints are met.
VANISHING_WEIGHT = 1e-9
#: A weight within this distance of 1, a few tens of units in the last place, is a vertex of the simplex.
VERTEX_TOLERANCE = 1e-14
#: Centering a row costs a third of a pass, so it is done only to avoid cancellation by at least this factor.
MIN_CENTERING_GAIN = 64
#: A row whose magnitude is above this, or below its reciprocal, is rescaled so that its square is finite.
MAX_MAGNITUDE = 1e50

#: The pilot is a subsample of one outcome in this many. It costs about one pass, and saves three covariances.
PILOT_STRIDE = 25
#: The pilot is useless with fewer outcomes. It is a copy, limited to one row's size or to this many entries.
MIN_PILOT_SIZE, MAX_PILOT_ENTRIES = 2000, 2**22
#: The pilot outcomes needed for each row to estimate the covariance, and also the multipliers.
COVARIANCE_SAMPLES_PER_ROW, MULTIPLIER_SAMPLES_PER_ROW = 4, 100
#: The pilot is sampled in runs of one cache line.
PILOT_RUN_LENGTH = 8
#: The pilot's sampling error exceeds this, so it is solved no more accurately.
PILOT_TOLERANCE = 1e-4
#: Shrinkage distorts near collinearity, so it applies only if this fraction of the correlations is noise.
MIN_SHRINKAGE = 0.5


@dataclass(frozen=True, eq=False)
class WeightingSolution:
    """The last iterate of the dual solver, in the original units.

    Attributes:
        means: `matrix @ weights`.
        log_z: `log Σ base exp(-λ·a)`, for a base that sums to 1.
        effective_size: Kish's effective sample size, `1 / Σ w²`.
        is_converged: Every constraint is met to `TOLERANCE`.
        is_acceptable: Every constraint is met to within rounding error, with no duality gap.
        is_infeasible: The multipliers show that the constraints cannot be met.
        vanishing_mask: The outcomes whose weights tend to zero, if there are any.
        group_multipliers: The multiplier of the mass of each of the problem's `groups`.
    """

    weights: Array
    multipliers: Array
    means: Array
    log_z: float
    kl: float
    effective_size: float
    duality_gap: float
    is_converged: bool
    is_acceptable: bool
    is_infeasible: bool = False
    vanishing_mask: Mask | None = None
    group_multipliers: Array | None = None


@np.errstate(all="ignore")
def optimize_weights(
    problem: WeightingProblem, *, is_quick: bool = False
) -> tuple[WeightingSolution | None, bool]:
    """Return the optimum if one is found, and whether the problem is shown to be infeasible.

    If `is_quick`, a problem at the edge of feasibility may get neither result.
    """
    with contextlib.nullcontext() if problem.matrix.is_small else limit_blas_threads():
        solution = _solve_dual(problem, is_exact=False)
        if solution is None or not solution.is_converged:
            # Presolve alone is conclusive only with groups or ratio bounds, which the checker ignores.
            is_bounded = problem.ratio_bounds != UNBOUNDED_RATIO or problem.groups is not None
            if (is_infeasible := solution.is_infeasible if solution else is_bounded) or is_quick:
                return None, is_infeasible
            checker = FeasibilityChecker(problem)
            if checker.is_infeasible(range(len(problem.lower))):
                return None, True
            solution = _retry_solve(checker, solution)
        while solution and solution.vanishing_mask is not None:
            # The constraints are already met. Excluding these outcomes makes their weights exactly zero.
            problem = problem.exclude_outcomes(solution.vanishing_mask)
            refined = _solve_dual(problem, is_exact=False)
            if not (refined and refined.is_converged):
                break
            solution = refined
    return solution, False


def _retry_solve(checker: FeasibilityChecker, first: WeightingSolution | None) -> WeightingSolution | None:
    """Retry without the forced zeros, then with exact steps, then with bounds widened by rounding error."""
    problem, zeros = checker.problem, checker.find_forced_zeros(range(len(checker.minima)))
    attempts = [(problem.exclude_outcomes(zeros), is_exact) for is_exact in (False, True) if zeros.any()]
    for attempt, is_exact in [*attempts, (problem, True)]:
        if (solution := _solve_dual(attempt, is_exact=is_exact)) and solution.is_acceptable:
            return replace(solution, vanishing_mask=None) if zeros.any() else solution
    if first and first.is_acceptable:
        return first
    # Redundant rows can disagree in their last digits.
    lower, upper, width = problem.lower, problem.upper, checker.maxima - checker.minima
    lower, upper = lower - compute_rounding_bound(lower, width), upper + compute_rounding_bound(upper, width)
    for is_exact in (False, True):
        solution = _solve_dual(replace(problem, lower=lower, upper=upper), is_exact=is_exact)
        if solution and solution.is_acceptable:
            return replace(solution, vanishing_mask=None)
    return None


def _solve_dual(problem: WeightingProblem, *, is_exact: bool) -> WeightingSolution | None:
    """Minimize the dual of the standardized problem. Return None if it is evidently infeasible."""
    columns = None if is_exact or problem.groups else sample_pilot_columns(*problem.matrix.shape)
    if pilot := None if columns is None else problem.select_outcomes(columns):
        minima, maxima = pilot.matrix.compute_extremes(pilot.get_active_mask())
    if not (pilot and pilot.is_interior(minima, maxima)):
        if not (presolved := presolve_problem(problem)):
            return None
        problem, minima, maxima = presolved
        pilot = None if columns is None else problem.select_outcomes(columns)

    center, scale = choose_units(problem, minima, maxima, is_exact)
    origin, unit = 0.0 if center is None else center, 1.0 if scale is None else scale
    scaled = problem.standardize_rows(center, scale)
    if scaled is not problem:
        minima, maxima = (minima - origin) / unit, (maxima - origin) / unit
    evaluator, start = create_evaluator(scaled, minima, maxima, unit, is_exact), np.zeros(len(minima))
    if scaled is problem and problem.log_base is None:
        evaluator.cache_uniform_tilt(start, problem.base_means)
    if pilot:
        start = _estimate_start(pilot.standardize_rows(center, scale), evaluator, start)
    iterate = _run_newton(evaluator, start, TOLERANCE, NEWTON_DECREMENT_TOLERANCE)

    tilt, multipliers = iterate.tilt, iterate.multipliers
    if tilt.log_z == -np.inf:  # The bounds on the ratios conflict with the excluded outcomes or the groups.
        return None
    kl = -tilt.log_z - float(multipliers.dot(tilt.mean))
    gap = abs(kl + iterate.objective)
    residual = np.maximum(scaled.lower - tilt.mean, tilt.mean - scaled.upper)
    is_converged = bool(iterate.converged and (residual <= TOLERANCE * tilt.compute_residual_scale()).all())
    is_acceptable = is_converged
    if not is_converged and (iterate.converged or gap < ROUNDING_TOLERANCE):
        limit = compute_rounding_bound(tilt.mean + origin / unit, maxima - minima)
        is_acceptable = bool((residual <= limit + ROUNDING_TOLERANCE * tilt.compute_residual_scale()).all())
    log_z = tilt.log_z if center is None else tilt.log_z - float(multipliers.dot(center / unit))
    weights, vanishing_mask = evaluator.get_weights(multipliers), None
    # At a vertex the covariance is zero, so it cannot reveal the vanishing weights.
    is_vertex = kl > VANISHING_WEIGHT and weights[weights.argmax()] >= 1 - VERTEX_TOLERANCE
    if is_converged and is_vertex and np.count_nonzero(weights) > 1:
        vanishing_mask = weights < 0.5
    elif is_converged and iterate.degenerate and type(evaluator) is TiltEvaluator:
        vanishing_mask = _find_vanishing_outcomes(scaled, tilt, weights)
    figures = log_z, max(kl, 0.0) + 0.0, float(1 / weights.dot(weights)), gap
    if (is_infeasible := iterate.infeasible) and type(evaluator) is TiltEvaluator:
        # The multipliers are a Farkas certificate, whose margin must exceed rounding error.
        margin = (multipliers @ scaled.matrix).min() - (iterate.objective - tilt.log_z)
        magnitudes = evaluator.max_magnitudes + np.abs(origin / unit)
        is_infeasible = bool(margin > ROUNDING_TOLERANCE * np.abs(multipliers).dot(magnitudes))
    flags = is_converged, is_acceptable, is_infeasible
    solution = WeightingSolution(weights, multipliers / unit, tilt.mean * unit + origin, *figures, *flags)
    return replace(solution, vanishing_mask=vanishing_mask, group_multipliers=evaluator.normalizers)


def _run_newton(
    evaluator: TiltEvaluator, start: Array, tolerance: float, decrement: float
) -> DualIterate[BlockedTilt]:
    problem, max_steps = evaluator.problem, MAX_EXACT_STEPS if evaluator.is_exact else MAX_QUASI_NEWTON_STEPS
    minimize = partial(minimize_dual, evaluator, problem.lower, problem.upper, start, max_steps=max_steps)
    floor = problem.get_dual_bound()
    return minimize(objective_lower_bound=floor, tolerance=tolerance, decrement_tolerance=decrement)


def choose_units(
    problem: WeightingProblem, minima: Array, maxima: Array, is_exact: bool
) -> tuple[Array | None, Array | None]:
    """Return the center and scale that preserve the precision of the rows, each None if it is not needed."""
    center = np.minimum(np.maximum(problem.base_means, problem.lower), problem.upper)
    if not is_exact or problem.matrix.is_sparse:
        center *= MIN_CENTERING_GAIN * np.minimum(maxima - center, center - minima) < np.abs(center)
    size = np.maximum(maxima - center, center - minima)
    is_extreme = (size > MAX_MAGNITUDE) | ((size > 0) & (size < 1 / MAX_MAGNITUDE))
    return center if center.any() else None, np.where(is_extreme, size, 1.0) if is_extreme.any() else None


def _find_vanishing_outcomes(problem: WeightingProblem, tilt: BlockedTilt, weights: Array) -> Mask | None:
    """Return the mask of the outcomes that the rows together force to zero, if there are any.

    The multipliers then diverge along a combination of rows that is constant where the weight lies, and
    greater on those outcomes. Rows that are merely redundant give one that is constant everywhere.
    """
    active = True if (mask := problem.get_active_mask()) is None else mask
    if weights.min(where=active, initial=1.0) > VANISHING_WEIGHT:
        return None
    tilt.evaluator.curvature = None
    covariance = tilt.compute_covariance()
    binding = (tilt.multipliers != 0) & (covariance.diagonal() > MIN_VARIANCE)
    spread = np.sqrt(covariance.diagonal()[binding])
    variances, axes = np.linalg.eigh(covariance[np.ix_(binding, binding)] / spread / spread[:, None])
    null_space, direction = axes[:, variances < VANISHING_WEIGHT], np.zeros(len(binding))
    direction[binding] = null_space @ (null_space.T @ (tilt.multipliers[binding] * spread)) / spread
    excess = direction @ problem.matrix
    excess -= direction @ tilt.mean  # the nats by which that combination lowers each log weight
    vanishing: Mask = active & (excess > 1) & (weights < VANISHING_WEIGHT)
    is_face = excess.min(where=active, initial=0.0) > -(VANISHING_WEIGHT**0.5)
    return vanishing if is_face and vanishing.any() else None


def sample_pilot_columns(row_count: int, column_count: int) -> Indices | None:
    """Return one random run from each of many equal strata, which sorted or periodic data cannot bias."""
    size = min(column_count // PILOT_STRIDE, max(column_count, MAX_PILOT_ENTRIES) // max(row_count, 1))
    if size < max(MIN_PILOT_SIZE, COVARIANCE_SAMPLES_PER_ROW * row_count):
        return None
    edges = np.linspace(0, column_count, size // PILOT_RUN_LENGTH + 1).astype(np.intp)
    starts = np.random.default_rng(0).integers(edges[:-1], edges[1:] - PILOT_RUN_LENGTH, endpoint=True)
    return (starts[:, None] + np.arange(PILOT_RUN_LENGTH)).ravel()


def _estimate_start(pilot: WeightingProblem, evaluator: TiltEvaluator, zeros: Array) -> Array:
    """Return the pilot's multipliers and store its covariance in `evaluator`; or `zeros` on failure."""
    (row_count, size), means = pilot.matrix.shape, pilot.base_means
    pilot_evaluator = create_evaluator(pilot, evaluator.minima, evaluator.maxima)
    tilt = pilot_evaluator(zeros)
    if size >= MULTIPLIER_SAMPLES_PER_ROW * row_count:
        # The sampling error under the base is known, and most of it persists under a small tilt.
        distance = np.abs(np.clip(means, pilot.lower, pilot.upper) - means)
        error = np.where(distance < tilt.compute_residual_scale() / 2, tilt.mean - means, 0.0)
        pilot_evaluator.problem = replace(pilot, lower=pilot.lower + error, upper=pilot.upper + error)
        iterate = _run_newton(pilot_evaluator, zeros, PILOT_TOLERANCE, PILOT_TOLERANCE**2)
        if not iterate.converged:
            return zeros
        tilt, pilot_evaluator.curvature = iterate.tilt, None
    full_tilt = evaluator(tilt.multipliers)
    if not abs(full_tilt.log_z - tilt.log_z) < 1:  # An outlier outside the pilot takes most of the weight.
        return zeros
    # Ledoit-Wolf shrinkage removes the fraction of the correlations that sampling alone would give.
    covariance, weights = tilt.compute_covariance(), pilot_evaluator.get_weights(tilt.multipliers)
    variances = covariance.diagonal()
    squared_correlations = (covariance**2 / (np.outer(variances, variances) + MIN_VARIANCE)).sum() - row_count
    shrinkage = min(row_count * (row_count - 1) * weights.dot(weights) / squared_correlations, 1.0)
    if shrinkage > MIN_SHRINKAGE:
        covariance = (1 - shrinkage) * covariance + shrinkage * np.diag(variances)
    evaluator.curvature = covariance, tilt.multipliers, full_tilt.mean
    return tilt.multipliers
