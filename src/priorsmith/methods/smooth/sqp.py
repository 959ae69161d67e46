"""Sequential quadratic programming over grid curves, with feasible iterates."""

from collections.abc import Callable

import numpy as np

from ...numerics.arrays import Array
from .constraints import ConstraintEvaluation, ConstraintFunctions

#: The scaled residual at which a constraint is satisfied: a hundredth of the final check's tolerance.
FEASIBILITY_TOLERANCE = 1e-11
#: The first lets redundant constraints share a KKT system. The others shorten a step that is too long.
KKT_REGULARIZATIONS = (1e-13, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)
#: No step changes a slope by more than a factor e, or shifts the curve by more than one sd.
MAX_STEP_LENGTH = 1.0
#: If this fraction of a step does not reduce the residual by the second, only rounding error is left.
MIN_STEP_FRACTION, MIN_RELATIVE_DECREASE = 1e-3, 1e-4
#: Enough steps of the maximum length to cross 30 orders of magnitude. Typical problems take ten.
MAX_STEPS = 80
#: A projection has stalled if this many iterations together leave this fraction of the residual.
STALL_WINDOW_ITERATIONS, STALL_RATIO = 6, 0.95
#: After a descent step, feasibility is restored to this times its squared length, in so many iterations.
RESTORATION_FACTOR, RESTORATION_ITERATIONS = 1e-2, 5
#: The relative rounding error of an objective, and the relative asymmetry that counts as rounding error.
OBJECTIVE_ERROR, SYMMETRY_TOLERANCE = 1e-14, 1e-4

#: Returns the value and the gradient of the function to minimize.
type Objective = Callable[[ConstraintEvaluation], tuple[float, Array]]


class SqpSolver:
    """Optimizes a curve over the steps that the columns of `basis` span.

    Attributes:
        hessian: The quasi-Newton Hessian in the coordinates of `basis`, which also measures a step's length.
        active: For each constraint, -1 or 1 if its lower or upper bound is active, and 0 if neither is.
    """

    def __init__(self, constraints: ConstraintFunctions, basis: Array, hessian: Array) -> None:
        self.constraints, self.basis, self.hessian = constraints, basis, hessian
        self.active: Array = 1.0 * constraints.is_equality

    def solve_subproblem(
        self, point: ConstraintEvaluation, gradient: Array | None, damping: float = KKT_REGULARIZATIONS[0]
    ) -> tuple[Array, Array, Array]:
        """Return the step, multipliers and active set that are optimal under the linearized constraints.

        Without a `gradient` it is the shortest step, and active constraints stay active.
        """
        bounds = self.constraints.lower, self.constraints.upper
        lower, upper = ((bound - point.values) / point.scales for bound in bounds)
        rows, size = point.jacobian @ self.basis / point.scales[:, None], len(self.hessian)
        active, descent = self.active.copy(), np.zeros(size) if gradient is None else -gradient @ self.basis
        may_change = active == 0 if gradient is None else lower < upper
        for _ in range(4 * len(active) + 1):
            indices = np.flatnonzero(active)
            system = -damping * np.eye(size + len(indices))
            system[:size, :size] = self.hessian
            system[size:, :size], system[:size, size:] = rows[indices], rows[indices].T
            right_side = np.append(descent, np.where(active < 0, lower, upper)[indices])
            solution = np.linalg.solve(system, right_side)
            step, multipliers = solution[:size], np.zeros(len(active))
            multipliers[indices] = solution[size:]
            if not may_change.any():
                break
            change = rows @ step
            wrong_sign = np.where(may_change, -active * multipliers, 0.0)
            violations = np.where(active == 0, np.maximum(lower - change, change - upper), 0.0)
            if wrong_sign.max() > 0:
                active[wrong_sign.argmax()] = 0
            elif violations[worst := violations.argmax()] > FEASIBILITY_TOLERANCE / 10:
                active[worst] = 1 if change[worst] > upper[worst] else -1
            else:
                break
        return np.asarray(step, dtype=float), multipliers / point.scales, active

    def _compute_residuals(self, values: Array) -> Array:
        """Return each constraint's distance from its active bound, or else from its range."""
        bounds = np.where(self.active < 0, self.constraints.lower, self.constraints.upper)
        return np.where(self.active == 0, self.constraints.compute_violations(values), values - bounds)

    def compute_residual_norm(self, values: Array, scales: Array) -> float:
        return float(np.linalg.norm(self._compute_residuals(values) / scales))

    def is_feasible(self, point: ConstraintEvaluation, tolerance: float = FEASIBILITY_TOLERANCE) -> bool:
        tolerance += point.rounding_error
        return point.is_finite and self.compute_residual_norm(point.values, point.scales) <= tolerance

    def project(
        self, point: ConstraintEvaluation, tolerance: float = FEASIBILITY_TOLERANCE, limit: int = MAX_STEPS
    ) -> ConstraintEvaluation:
        """Take up to `limit` Levenberg-Marquardt steps towards the constraints, while they help."""
        ratios: list[float] = []
        for _ in range(limit):
            if not point.is_finite or self.is_feasible(point, tolerance):
                break
            for damping in KKT_REGULARIZATIONS:
                step = self.basis @ self.solve_subproblem(point, None, damping)[0]
                if (length := np.abs(step).max()) <= 2 * MAX_STEP_LENGTH:
                    break
            step *= MAX_STEP_LENGTH / max(length, MAX_STEP_LENGTH)
            norm, fraction = self.compute_residual_norm(point.values, point.scales), 1.0
            while True:
                trial = self.constraints.evaluate(point.grid.apply_step(fraction * step))
                ratio = self.compute_residual_norm(trial.values, point.scales) / norm
                if trial.is_finite and ratio < 1 - MIN_RELATIVE_DECREASE:
                    break
                if (fraction := fraction / 4) < MIN_STEP_FRACTION:
                    return point
            point, ratios = trial, [*ratios, ratio][-STALL_WINDOW_ITERATIONS:]
            if len(ratios) == STALL_WINDOW_ITERATIONS and np.prod(ratios) > STALL_RATIO:
                break
        return point

    def minimize(
        self, point: ConstraintEvaluation, objective: Objective, min_step: float, max_entropy: float
    ) -> tuple[ConstraintEvaluation, bool]:
        """Descend from a feasible `point`. Return the last iterate, and whether it converged."""
        value, gradient = objective(point)
        min_step = max(min_step, point.rounding_error)
        for _ in range(MAX_STEPS):
            step, multipliers, active = self.solve_subproblem(point, gradient)
            length = float(np.abs(self.basis @ step).max())
            # A constraint that the step brings to a bound becomes active only if the full step is taken.
            self.active = retained = np.where(active == self.active, active, 0.0)
            # The Lagrangian is the merit function, so the residuals need not be removed completely.
            merit = value + multipliers @ self._compute_residuals(point.values) + OBJECTIVE_ERROR * abs(value)
            fraction = MAX_STEP_LENGTH / max(length, MAX_STEP_LENGTH)
            while True:
                self.active = active if fraction == 1 else retained
                if fraction * length < min_step:
                    return self.project(point), True
                tolerance = max(FEASIBILITY_TOLERANCE, RESTORATION_FACTOR * (fraction * length) ** 2)
                grid = point.grid.apply_step(_symmetrize_step(self.basis @ (fraction * step), point.grid.g))
                trial = self.project(self.constraints.evaluate(grid), tolerance, RESTORATION_ITERATIONS)
                if self.is_feasible(trial, tolerance):
                    new_value, new_gradient = objective(trial)
                    if new_value + multipliers @ self._compute_residuals(trial.values) <= merit:
                        break
                fraction /= 3
            change = new_gradient - gradient + multipliers @ (trial.jacobian - point.jacobian)
            self._update_hessian(fraction * step, change @ self.basis, may_damp=length <= MAX_STEP_LENGTH)
            point, value, gradient = trial, new_value, new_gradient
            if point.entropy > max_entropy or self.constraints.problem.is_diverging_to_bounds(point.grid.g):
                break
        return self.project(point), False

    def _update_hessian(self, step: Array, change: Array, *, may_damp: bool) -> None:
        """Apply BFGS with Powell's damping. At the maximum step length, damping would only lose precision."""
        product = self.hessian @ step
        predicted, actual = step @ product, step @ change
        if actual < 0.2 * predicted:
            if not may_damp:
                return
            change = product + 0.8 * predicted / (predicted - actual) * (change - product)
        self.hessian += np.outer(change, change) / (step @ change)
        self.hessian -= np.outer(product, product) / predicted


def is_symmetric(g: Array) -> bool:
    """Return whether `g` is an even function that is not constant."""
    return bool(np.abs(g - g[::-1]).max() < SYMMETRY_TOLERANCE * np.ptp(g))


def _symmetrize_step(step: Array, g: Array) -> Array:
    """Remove the rounding error that would otherwise break the symmetry of a symmetric problem."""
    even = np.append(0.0, (step[1:] + step[:0:-1]) / 2)
    is_even = is_symmetric(g) and np.abs(step - even).max() < SYMMETRY_TOLERANCE * np.abs(step).max()
    return even if is_even else step
