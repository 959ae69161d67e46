"""Newton's method on the dual of the maximum-entropy problem, for every kind of support.

With `p = w exp(-λ·a) / Z(λ)` and the bounds `lower <= E[a] <= upper`, the multipliers minimize

    log Z(λ) + Σ max(λ_i lower_i, λ_i upper_i).

The gradient is `bound - E[a]` and the Hessian is `Cov[a]`. A positive multiplier binds its feature at the
upper bound, a negative one at the lower bound, and a zero one leaves the constraint slack.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.linalg import lapack

from .arrays import Array, Mask, Values

#: Relative residuals: the default target, the target once progress stalls, and the level of rounding error.
RESIDUAL_TOLERANCE, ROUNDING_TOLERANCE, RESIDUAL_NOISE_FLOOR = 1e-11, 1e-8, 1e-13
#: The squared Newton decrement is twice the distance to the optimum in nats. Residuals are checked below the
#: first value. Below the second the log density is accurate to 1e-10, however collinear the features.
RESIDUAL_CHECK_DECREMENT, NEWTON_DECREMENT_TOLERANCE = 1e-14, 1e-20
#: A Cholesky pivot this small, relative to its feature's sd, has lost half its digits.
MIN_RELATIVE_PIVOT = 1e-4
#: A combination of standardized features with a smaller sd than this is constant up to rounding.
RANK_TOLERANCE = 1e-10
#: The line search accepts a step that achieves this fraction of the decrease that its slope predicts.
ARMIJO_CONSTANT = 1e-4
#: While a mass decays exponentially, a Newton step leaves 1/e of the slope. Above this ratio it is doubled.
STEP_EXPANSION_SLOPE_RATIO = 0.3
MAX_LINE_SEARCH_STEPS, MAX_STALLED_STEPS = 60, 4


class Tilt(Protocol):
    """The exponentially tilted distribution at one vector of multipliers; `mean` is E[a]."""

    @property
    def log_z(self) -> float: ...

    @property
    def mean(self) -> Array: ...

    def compute_covariance(self) -> Array:
        """Return Cov[a], or an approximation to it."""

    def compute_covariance_factor(self) -> Array | None:
        """Return B with BᵀB = Cov[a], if available. It has the square root of the condition number."""

    def compute_residual_scale(self) -> Array:
        """Return approximately E|a|, the divisor of each relative residual."""


class DenseTilt:
    """A `Tilt` with node masses `p`. `features` has a row for each feature, centered on its bound."""

    __slots__ = ("features", "log_z", "mean", "p")

    def __init__(self, features: Array, log_weights: Array, multipliers: Array) -> None:
        p = log_weights - multipliers.dot(features)
        maximum = p[p.argmax()]
        p -= maximum
        total = np.add.reduce(np.exp(p, out=p))
        p /= total
        self.features, self.p = features, p
        self.log_z: float = maximum + math.log(total)
        self.mean: Array = features.dot(p)

    def compute_covariance_factor(self) -> Array:
        deviations = self.features - self.mean[:, None]
        deviations *= np.sqrt(self.p)
        return deviations.T

    def compute_covariance(self) -> Array:
        factor = self.compute_covariance_factor()
        return np.asarray(factor.T.dot(factor))

    def compute_residual_scale(self) -> Array:
        return np.asarray(np.abs(self.features).dot(self.p))


@dataclass(slots=True)
class DualIterate[T: Tilt]:
    """The last iterate of Newton's method.

    Attributes:
        objective: The dual objective: an upper bound on the entropy whether or not it converged.
        degenerate: A combination of the binding features is nearly constant. Either the constraints are
            redundant, or they force a region to zero and the multipliers diverge.
        infeasible: The objective is below `objective_lower_bound`, so the bounds cannot be met.
        refined_multipliers: `multipliers` plus the final Newton step, at which no tilt was evaluated.
    """

    multipliers: Array
    tilt: T
    objective: float
    converged: bool
    degenerate: bool
    infeasible: bool
    refined_multipliers: Array


@np.errstate(all="ignore")
def minimize_dual[T: Tilt](
    build_tilt: Callable[[Array], T],
    lower: Array,
    upper: Array,
    start: Array | None = None,
    *,
    objective_lower_bound: float = -math.inf,
    tolerance: float = RESIDUAL_TOLERANCE,
    decrement_tolerance: float = NEWTON_DECREMENT_TOLERANCE,
    max_steps: int = 200,
) -> DualIterate[T]:
    """Minimize the dual by damped Newton steps from `start`, whose signs the bounds must allow.

    `objective_lower_bound` is the lowest log weight of a node, below which no feasible problem's dual lies.
    `tolerance` limits each relative residual, and `decrement_tolerance` the squared Newton decrement.
    """
    bounds, floor = _ExpectationBounds(lower, upper), objective_lower_bound - ROUNDING_TOLERANCE
    multipliers = np.zeros(len(lower)) if start is None else start
    tilt = build_tilt(multipliers)
    objective = tilt.log_z + float(multipliers.dot(bounds.get_active_bounds(multipliers)))
    converged, degenerate, is_denoised = not len(lower), False, False
    step, decrement, best_decrement, stall_count = multipliers, 0.0, math.inf, 0
    for _ in range(0 if converged else max_steps):
        if not objective >= floor:
            break
        mean = tilt.mean
        if is_denoised:
            residuals = bounds.compute_kkt_residuals(mean, multipliers)
            is_noise = np.abs(residuals) <= RESIDUAL_NOISE_FLOOR * tilt.compute_residual_scale()
            mean = np.where(is_noise, mean + residuals, mean)
        step, gradient, degenerate = bounds.compute_newton_step(tilt, mean, multipliers)
        decrement = -float(gradient.dot(step))
        if decrement < max(RESIDUAL_CHECK_DECREMENT, decrement_tolerance):
            stall_count = 0 if 0 < decrement < best_decrement / 2 else stall_count + 1
            best_decrement = min(best_decrement, decrement)
            if decrement < decrement_tolerance or stall_count:
                converged = bounds.is_optimal(tilt, multipliers, tolerance)
                if converged:
                    break
        if stall_count < MAX_STALLED_STEPS and (
            accepted := _run_line_search(build_tilt, bounds, multipliers, objective, step, decrement)
        ):
            multipliers, tilt, objective = accepted
            continue
        converged = bounds.is_optimal(tilt, multipliers, max(tolerance, ROUNDING_TOLERANCE))
        if converged or is_denoised:
            break
        # Rounding error in the satisfied constraints can dominate the step, so their residuals are zeroed.
        is_denoised, best_decrement, stall_count = True, math.inf, 0
    is_refinable = converged and not degenerate and 0 < decrement < 1e4 * RESIDUAL_CHECK_DECREMENT
    refined = multipliers + step if is_refinable else multipliers
    return DualIterate(multipliers, tilt, objective, converged, degenerate, objective < floor, refined)


class _ExpectationBounds:
    """The bounds on the expectations, and the Newton step under the sign constraints that they impose."""

    def __init__(self, lower: Array, upper: Array) -> None:
        self.lower, self.upper = lower, upper
        self.inequality_mask: Mask = lower != upper
        self.all_equalities = not np.count_nonzero(self.inequality_mask)

    def get_active_bounds(self, multipliers: Array) -> Array:
        if self.all_equalities:
            return self.lower
        return np.where(multipliers > 0, self.upper, np.where(multipliers < 0, self.lower, 0.0))

    def compute_kkt_residuals(self, mean: Array, multipliers: Array) -> Values:
        if self.all_equalities:
            return self.lower - mean
        nearest = np.clip(mean, self.lower, self.upper)
        return np.where(multipliers == 0, nearest, self.get_active_bounds(multipliers)) - mean

    def is_optimal(self, tilt: Tilt, multipliers: Array, tolerance: float) -> bool:
        residuals = self.compute_kkt_residuals(tilt.mean, multipliers)
        return bool((np.abs(residuals) <= tolerance * tilt.compute_residual_scale()).all())

    def compute_newton_step(self, tilt: Tilt, mean: Array, multipliers: Array) -> tuple[Array, Array, bool]:
        """Return the step to the minimum of the quadratic model, the gradient along it, and `degenerate`.

        With inequalities this is an active-set method: solve for the binding ones, release one whose
        multiplier reaches zero, and bind those that the model predicts to be violated.
        """
        covariance = tilt.compute_covariance()
        if self.all_equalities:
            gradient = self.lower - mean
            step, degenerate = _solve_newton_system(tilt, covariance, gradient, slice(None))
            return step, gradient, degenerate
        point, signs = multipliers.copy(), np.where(self.inequality_mask, np.sign(multipliers), 1.0)
        slack = RESIDUAL_TOLERANCE * np.minimum(np.sqrt(covariance.diagonal()), np.abs(mean)) / 10
        fraction, degenerate = 1.0, False
        for iteration in range(4 * len(point) + 4):
            predicted = mean - covariance.dot(point - multipliers)
            if fraction == 1.0:
                sides = (predicted > self.upper + slack) * 1.0 - (predicted < self.lower - slack)
                if iteration and not sides[signs == 0].any():
                    break
                signs += (signs == 0) * sides
            binding, move = signs != 0, np.zeros(len(point))
            if binding.any():
                hessian, gradient = covariance[binding][:, binding], self.get_active_bounds(signs) - predicted
                move[binding], degenerate = _solve_newton_system(tilt, hessian, gradient[binding], binding)
            limits = np.where(self.inequality_mask & (move * signs < 0), np.abs(point / move), np.inf)
            fraction = min(1.0, limits.min())
            point += fraction * move
            point[limits <= fraction] = signs[limits <= fraction] = 0.0
        step = point - multipliers
        # The penalty is convex, so where a multiplier changes sign its chord bounds it along the step.
        change = point * self.get_active_bounds(point) - multipliers * self.get_active_bounds(multipliers)
        is_crossing = (point * multipliers < 0) & self.inequality_mask
        slopes = np.where(is_crossing, change / step, self.get_active_bounds(point + multipliers))
        return step, slopes - mean, degenerate

    def compute_max_step_length(self, multipliers: Array, step: Array) -> float:
        """Return the multiple of `step` at which an inequality's multiplier first changes sign."""
        if self.all_equalities:
            return math.inf
        limits = np.where(self.inequality_mask & (multipliers * step < 0), -multipliers / step, np.inf)
        return float(limits.min())


def _solve_newton_system(
    tilt: Tilt, hessian: Array, gradient: Array, rows: Mask | slice
) -> tuple[Array, bool]:
    """Solve `hessian @ step = -gradient`, and return whether `hessian` was too singular for Cholesky."""
    cholesky, step, info = lapack.dposv(hessian, -gradient)
    variances, floors = hessian.diagonal(), RANK_TOLERANCE * gradient
    pivots = zip(cholesky.diagonal().tolist(), variances.tolist(), floors.tolist(), strict=True)
    if not info and all(p * p > MIN_RELATIVE_PIVOT**2 * (var + floor * floor) for p, var, floor in pivots):
        return step, False
    if not (np.isfinite(hessian).all() and np.isfinite(gradient).all()):
        return np.full(len(gradient), np.nan), True
    # A feature whose region has lost all its mass has no variance, but still needs a finite step.
    scale = np.sqrt(np.maximum(variances, 0.0)) + np.abs(floors)
    scale[~(scale > 0)] = 1.0
    if (factor := tilt.compute_covariance_factor()) is None:
        eigenvalues, axes = np.linalg.eigh(hessian / scale / scale[:, None])
        sds, cutoff = np.sqrt(np.abs(eigenvalues)), RANK_TOLERANCE**0.7
    else:
        triangle = np.linalg.qr(factor[:, rows] / scale, mode="r")
        _, sds, vectors = np.linalg.svd(np.pad(triangle, ((0, len(scale) - len(triangle)), (0, 0))))
        axes, cutoff = vectors.T, RANK_TOLERANCE
    slopes = axes.T.dot(gradient / scale)
    # Along a constant combination the dual is linear: either flat, or decreasing until a multiplier is zero.
    slopes[(sds < cutoff) & (np.abs(slopes) < RESIDUAL_TOLERANCE)] = 0.0
    return -axes.dot(slopes / np.maximum(sds, cutoff) ** 2) / scale, True


def _run_line_search[T: Tilt](
    build_tilt: Callable[[Array], T],
    bounds: _ExpectationBounds,
    origin: Array,
    objective: float,
    step: Array,
    decrement: float,
) -> tuple[Array, T, float] | None:
    """Return a point along `step` that lowers the dual. The slope decides if the change is rounding error."""
    length, accepted, noise = 1.0, None, 1e-14 * (1 + abs(objective))
    for _ in range(MAX_LINE_SEARCH_STEPS if 0 < decrement < math.inf else 0):
        point = origin + step if length == 1 else origin + length * step
        tilt = build_tilt(point)
        signs = point if bounds.all_equalities else np.where(point == 0, origin, point)
        active = bounds.get_active_bounds(signs)
        value, slope = tilt.log_z + float(point.dot(active)), float(step.dot(active - tilt.mean))
        if accepted is not None and not slope <= 0:
            break
        is_sufficient = value <= objective - ARMIJO_CONSTANT * length * decrement - noise
        if is_sufficient or slope <= 0 or (slope <= decrement / 2 and value <= objective + 1e4 * noise):
            accepted = point, tilt, value
            is_steep = slope < -STEP_EXPANSION_SLOPE_RATIO * decrement / length**2 and 1 <= length < 16
            if not (is_steep and 2 * length < bounds.compute_max_step_length(origin, step)):
                break
            length *= 2
        # The two tangents intersect near where a distant node takes all the mass, so stop before that.
        elif math.isfinite(intersection := (objective - value + slope * length) / (slope + decrement)):
            length = min(max(0.9 * intersection, 1e-8 * length), length / 2)
        else:
            length /= 3 if value == math.inf and length > 1e-3 else 1e4
    return accepted
