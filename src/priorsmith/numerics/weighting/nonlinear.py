"""Minimum relative entropy subject to bounds on smooth functions of the row means of a matrix.

Every optimum is a tilt `base exp(-λ·a) / Z` with `λ = Gᵀμ`, where `G` is the Jacobian of the constraints in
the means and `μ` their multipliers. The relative entropy has the gradient `-λ` and the Hessian `Cov[a]⁻¹` in
the means, so a Newton step on the augmented Lagrangian costs one pass and one covariance. The problem is not
convex, so the search is repeated from other starts if the Lagrangian is not clearly convex at the result.
"""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from ..arrays import Array, Mask
from ..threads import limit_blas_threads
from .clipped import create_evaluator
from .problem import WeightingProblem
from .solver import PILOT_TOLERANCE, WeightingSolution, choose_units, sample_pilot_columns
from .tilts import MIN_VARIANCE, BlockedTilt, TiltEvaluator

#: The length of the last step, in standard deviations. The residuals must be a hundred times smaller.
STEP_TOLERANCE = 1e-8
#: The reciprocal of the penalty on a standardized residual: at the first start, at a restart, and at least.
INITIAL_COMPLIANCE, RESTART_COMPLIANCE, MIN_COMPLIANCE = 0.1, 0.01, 1e-7
#: In standard deviations: the longest step, and the longest after which the multipliers are updated.
MAX_STEP_LENGTH, MAX_UPDATE_STEP_LENGTH = 2.0, 0.3
#: A direction with a smaller variance than this, among standardized rows, is constant.
RANK_TOLERANCE = 1e-13
#: The relative entropy alone has a curvature of 1. Below the first value the search is restarted.
CONVEX_CURVATURE, MIN_CURVATURE = 0.5, 1e-3
#: The search is also restarted after a result with more relative entropy than this.
MAX_LOCAL_KL = 0.5
#: The restarts are tilts by these numbers of standard deviations, each in two opposite directions.
RESTART_DISTANCES = (0.5, 1.0, 2.0)
#: To find a range, the function is added to the objective with a coefficient that grows by the first factor,
#: or after a failure by its root, down to the second.
RANGE_GROWTH, MIN_RANGE_GROWTH, MAX_RANGE_COEFFICIENT = 5.0, 1.3, 1e5
MAX_STEPS, MAX_BACKTRACKS = 80, 25


class SmoothFunctions(Protocol):
    """Functions of the means of the last `len(is_location)` rows, with their bounds."""

    lower: Array
    upper: Array
    units: Array  # by which each function and its bounds were divided
    is_location: Mask  # the rows along which restarts are tilted

    def evaluate(self, means: Array) -> Array: ...

    def differentiate(self, means: Array, weights: Array) -> tuple[Array, Array]:
        """Return the Jacobian, and the sum of the Hessians times `weights`."""


@dataclass(frozen=True, eq=False)
class _TiltIterate:
    """A tilt with the value and the multiplier of each constraint: the linear rows, then the functions."""

    tilt: BlockedTilt
    kl: float
    values: Array
    duals: Array
    curvature: float = 1.0  # the least of the Lagrangian, at an optimum
    sds: Array = field(default_factory=lambda: np.empty(0))  # of each constraint's influence function there


class NonlinearSolver:
    """Solves `problem` with `functions`, given the multipliers `start` that solve its linear rows alone."""

    def __init__(self, problem: WeightingProblem, functions: SmoothFunctions, start: Array) -> None:
        columns = sample_pilot_columns(*problem.matrix.shape)
        pilot = None if columns is None else problem.select_outcomes(columns)
        minima, maxima = (pilot or problem).matrix.compute_extremes((pilot or problem).get_active_mask())
        center, scale = choose_units(problem, minima, maxima, is_exact=False)
        is_linear = np.arange(len(minima)) < len(start)
        center = None if center is None or not center[is_linear].any() else center * is_linear
        scale = None if scale is None else np.where(is_linear, scale, 1.0)
        origin, unit = 0.0 if center is None else center, np.ones(len(minima)) if scale is None else scale
        self._start = np.pad(start, (0, len(minima) - len(start))) * unit
        self._units = np.append(unit[is_linear], functions.units)

        def create_search(part: WeightingProblem, tolerance: float) -> _Search:
            extremes = (minima - origin) / unit, (maxima - origin) / unit
            evaluator = create_evaluator(
                part.standardize_rows(center, scale), *extremes, 1.0, part.matrix.is_small
            )
            return _Search(evaluator, functions, tolerance)

        self._search = create_search(problem, STEP_TOLERANCE)
        self._pilot_search = pilot and create_search(pilot, PILOT_TOLERANCE)
        self._limit_threads = contextlib.nullcontext if problem.matrix.is_small else limit_blas_threads

    @np.errstate(all="ignore")
    def find_optimum(self, *, is_global: bool) -> WeightingSolution | None:
        """Return the best local optimum that is found, or the first if not `is_global`."""
        with self._limit_threads():
            if not (best := self._minimize(is_global)):
                return None
            search = self._search
            weights = search.evaluator.get_weights(best.tilt.multipliers)
        gap = abs(float(best.duals.dot(best.values - best.values.clip(search.lower, search.upper))))
        figures = math.nan, max(best.kl, 0.0) + 0.0, float(1 / weights.dot(weights)), gap
        return WeightingSolution(weights, best.duals / self._units, best.values, *figures, True, True)

    @np.errstate(all="ignore")
    def compute_range(self) -> tuple[float, float] | None:
        """Return two values that the last function attains, near its local extremes. It must be unbounded."""
        search, ends = self._search, []
        with self._limit_threads():
            if not (origin := self._minimize(is_global=False)):
                return None
            search.max_kl, search.tolerance = math.inf, PILOT_TOLERANCE
            for sign in (1.0, -1.0):
                point, size, growth, values = origin, 1 / RANGE_GROWTH, RANGE_GROWTH, [origin.values[-1]]
                while size < MAX_RANGE_COEFFICIENT and growth > MIN_RANGE_GROWTH:
                    search.objective[-1] = sign * size * growth / (origin.sds[-1] or 1.0)
                    start, compliance = point.tilt.multipliers, RESTART_COMPLIANCE / math.sqrt(size * growth)
                    if not (moved := search.minimize_locally(start, point.duals, compliance)):
                        growth = math.sqrt(growth)
                        continue
                    point, size, values = moved, size * growth, [*values, moved.values[-1]]
                    if sign * (values[-2] - values[-1]) <= PILOT_TOLERANCE * abs(values[-1] - values[0]):
                        break
                ends.append(float(min(values) if sign > 0 else max(values)))
        return (ends[0], ends[1]) if ends[0] < ends[1] else None

    def _minimize(self, is_global: bool) -> _TiltIterate | None:
        search, pilot = self._search, self._pilot_search
        if estimate := pilot and pilot.minimize_globally(self._start, is_global):
            start = estimate.tilt.multipliers, estimate.duals
            # An outlier outside the pilot may take most of the weight.
            if search.evaluate_tilt(*start).kl < estimate.kl + 1 and (
                best := search.minimize_locally(*start, RESTART_COMPLIANCE)
            ):
                return best
        return search.minimize_globally(self._start, is_global, can_restart=is_global or not pilot)


class _Search:
    def __init__(self, evaluator: TiltEvaluator, functions: SmoothFunctions, tolerance: float) -> None:
        self.evaluator, self.functions, self.tolerance = evaluator, functions, tolerance
        problem = evaluator.problem
        self.linear_count = count = len(problem.lower) - len(functions.is_location)
        self.lower = np.append(problem.lower[:count], functions.lower)
        self.upper = np.append(problem.upper[:count], functions.upper)
        #: No weights have more relative entropy than this. It falls to that of the best result so far.
        self.max_kl = -problem.get_dual_bound()
        #: The coefficient of each constraint's value in the objective.
        self.objective = np.zeros(len(self.lower))

    def evaluate_tilt(self, multipliers: Array, duals: Array) -> _TiltIterate:
        tilt, count = self.evaluator(multipliers), self.linear_count
        values = np.append(tilt.mean[:count], self.functions.evaluate(tilt.mean[count:]))
        return _TiltIterate(tilt, -tilt.log_z - float(multipliers.dot(tilt.mean)), values, duals)

    def minimize_globally(
        self, start: Array, is_global: bool, can_restart: bool = True
    ) -> _TiltIterate | None:
        duals = np.pad(start[: self.linear_count], (0, len(self.functions.lower)))
        best = self.minimize_locally(start, duals, INITIAL_COMPLIANCE)
        is_convex = best and best.curvature > CONVEX_CURVATURE and best.kl < MAX_LOCAL_KL
        if can_restart and not (is_convex or (best and not is_global)):
            for restart in self._iter_restarts(start):
                if best and not is_global:
                    break
                self.max_kl = best.kl if best else self.max_kl
                result = self.minimize_locally(restart, duals, RESTART_COMPLIANCE)
                best = result if result and not (best and result.kl > best.kl - self.tolerance) else best
        return best

    def _iter_restarts(self, start: Array) -> Iterator[Array]:
        self.evaluator.curvature, rng = None, np.random.default_rng(0)
        origin = self.evaluator(start)
        covariance, is_location = origin.compute_covariance(), self.functions.is_location
        sds = np.sqrt(covariance.diagonal()[self.linear_count :])
        for distance in RESTART_DISTANCES:
            direction = np.where(is_location & (sds > 0), rng.normal(size=len(sds)) / sds, 0.0)
            direction = np.pad(direction, (self.linear_count, 0))
            direction *= distance / np.sqrt(direction @ covariance @ direction)
            for step in (direction, -direction):
                # In a heavy tail the tilt would put all the weight on one outcome.
                while self.evaluator(start + step).log_z - origin.log_z + step.dot(origin.mean) > distance**2:
                    step = step / 2
                yield start + step

    def minimize_locally(self, start: Array, duals: Array, compliance: float) -> _TiltIterate | None:
        """Return a local optimum, or None if the augmented Lagrangian exceeds `max_kl` or stalls."""
        self.evaluator.curvature = None
        point, count = self.evaluate_tilt(start, duals), self.linear_count
        lower, upper, centers, is_updated = self.lower, self.upper, duals, True
        variances = compliances = np.empty(0)

        def compute_merit(iterate: _TiltIterate) -> tuple[float, Array]:
            """Return the augmented Lagrangian, and its derivative in each constraint's value."""
            above, below = (centers + (iterate.values - bound) / compliances for bound in (upper, lower))
            slopes = np.maximum(above, 0.0) + np.minimum(below, 0.0)
            penalty = ((slopes - centers) * (slopes + centers)).dot(compliances) / 2
            return float(iterate.kl + self.objective.dot(iterate.values) + penalty), slopes

        for step_count in range(MAX_STEPS):
            tilt, values = point.tilt, point.values
            covariance = tilt.compute_covariance()
            gradients, hessian = self.functions.differentiate(
                tilt.mean[count:], (point.duals + self.objective)[count:]
            )
            if not all(np.isfinite(part).all() for part in (values, covariance, gradients, hessian)):
                return None
            # A step u moves the means by `root @ u`, and the multipliers by `-inverse @ u`.
            root, inverse = _factor_covariance(covariance)
            jacobian = np.vstack([root[:count], gradients @ root[count:]])
            curvature = np.eye(root.shape[1]) + root[count:].T @ hessian @ root[count:]
            if is_updated:
                initial = np.pad(gradients**2 @ covariance.diagonal()[count:], (count, 0))
                floor = variances if step_count else initial  # A gradient can vanish.
                variances = np.maximum((jacobian**2).sum(axis=1), floor / 100) + (1e-12 * values) ** 2
                compliances = compliance * variances + MIN_VARIANCE
            merit, slopes = compute_merit(point)
            stiffness = ((slopes != 0) | (lower == upper)) / compliances
            gradient = (slopes + self.objective) @ jacobian - tilt.multipliers @ root
            eigenvalues, axes = np.linalg.eigh(curvature + (jacobian.T * stiffness) @ jacobian)
            step = -axes @ (gradient @ axes / np.maximum(np.abs(eigenvalues), MIN_CURVATURE))
            if eigenvalues.min(initial=0.0) < -MIN_CURVATURE and step.dot(step) < 0.01:  # a saddle point
                step -= math.copysign(0.1, gradient.dot(axes[:, 0])) * axes[:, 0]
            length, decrement = math.sqrt(step.dot(step)), -float(gradient.dot(step))
            duals = slopes + stiffness * (jacobian @ step)
            duals *= (duals * slopes > 0) | (lower == upper)
            targets = np.where(duals > 0, upper, np.where(duals < 0, lower, values.clip(lower, upper)))
            errors = np.abs(values - targets) - 1e-14 * np.abs(values)
            residual = float((errors / np.sqrt(variances + MIN_VARIANCE)).max())
            if length < self.tolerance and residual < self.tolerance / 100:
                least = np.linalg.eigvalsh(curvature).min(initial=1.0)
                return replace(point, duals=duals, curvature=least, sds=np.sqrt(variances))
            if length < MAX_UPDATE_STEP_LENGTH and merit - 10 * decrement > self.max_kl + self.tolerance:
                return None
            fraction = min(1.0, MAX_STEP_LENGTH / length) if length else 1.0
            for _ in range(MAX_BACKTRACKS):
                blended = point.duals + fraction * (duals - point.duals)
                trial = self.evaluate_tilt(tilt.multipliers - fraction * (inverse @ step), blended)
                noise = 1e-13 * (1 + abs(merit) + np.abs(tilt.multipliers).dot(np.abs(tilt.mean)))
                if compute_merit(trial)[0] <= merit - 0.1 * fraction * decrement + noise:
                    break
                fraction /= 2
            else:
                return None
            point, is_updated = trial, fraction == 1 and length < MAX_UPDATE_STEP_LENGTH
            if is_updated:
                centers, compliance = duals, min(compliance / 3, max(length, residual, compliance / 100))
                compliance = max(compliance, MIN_COMPLIANCE)
        return None


def _factor_covariance(covariance: Array) -> tuple[Array, Array]:
    """Return `R`, of full column rank, with `R Rᵀ = covariance`, and `S` with `RᵀS = I`."""
    sds = np.sqrt(np.abs(covariance.diagonal()))[:, None] + math.sqrt(MIN_VARIANCE)
    variances, axes = np.linalg.eigh(covariance / sds / sds.T)
    axes, roots = axes[:, variances > RANK_TOLERANCE], np.sqrt(variances[variances > RANK_TOLERANCE])
    return sds * axes * roots, axes / roots / sds
