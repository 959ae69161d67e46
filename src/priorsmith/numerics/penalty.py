"""Maximization of an objective minus squared constraint violations, for functions that are simulations.

Each step solves a piecewise quadratic model: Gauss-Newton for the violations, and BFGS for the curvature of
the Lagrangian. That takes first derivatives only, where `sqp` needs a stencil that grows with the square of
the dimension, and it accepts constraints that are redundant or inconsistent. Call with NumPy's warnings off.
"""

import math
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from .arrays import Array, Mask

MAX_ITERATIONS = 80
#: The initial and the largest step in any coordinate, in the problem's local units.
INITIAL_RADIUS, MAX_RADIUS = 1.0, 3.0
#: A simulation has no structure on a smaller scale than this.
MIN_RADIUS = 1e-4
#: Second-order corrections bring a step along curved constraints back to them.
MAX_CORRECTIONS = 2
MAX_ACTIVE_SET_ITERATIONS = 30
#: A coordinate on which no constraint depends strongly may move up to this many times as far.
MAX_STRETCH = 30.0


@dataclass(frozen=True, slots=True)
class Penalty:
    """The cost `|violations|² / 2 - objective_weight * objective`.

    Attributes:
        lower, upper: The bounds on each constraint value.
        weights: The factor of each violation.
    """

    lower: Array
    upper: Array
    weights: Array
    objective_weight: float = 1.0

    def compute_violations(self, values: Array) -> Array:
        return self.weights * (values - np.minimum(np.maximum(values, self.lower), self.upper))

    def compute_cost(self, values: Array) -> float:
        """Return the cost of the objective and the constraint values after it; infinite if one is NaN."""
        violations = self.compute_violations(values[1:])
        cost = float(violations @ violations / 2 - self.objective_weight * values[0])
        return cost if math.isfinite(cost) else math.inf


class PenaltyProblem(Protocol):
    """A function whose first value is the objective, in coordinates in which 1 is a large step."""

    @property
    def is_linear(self) -> Mask:
        """The coordinates whose steps may exceed `MAX_RADIUS`, since they cannot overflow."""

    def evaluate(self, point: Array) -> Array: ...

    def linearize(self, point: Array) -> tuple[Array, Array]:
        """Return the values, and their Jacobian in the steps of `move`."""

    def move(self, point: Array, step: Array) -> Array: ...

    def compute_metric(self, jacobian: Array) -> Array:
        """Return the factor, from `1 / MAX_STRETCH` to 1, of each coordinate in the length of a step."""

    def is_divergent(self, iterate: Iterate) -> bool: ...


@dataclass(frozen=True, slots=True)
class Iterate:
    """A point with its values and Jacobian, and the approximate Hessian of the Lagrangian.

    `is_blocked` is whether a step from it has led to undefined values.
    """

    point: Array
    values: Array
    jacobian: Array
    hessian: Array
    cost: float
    is_blocked: bool = False


def solve_step(penalty: Penalty, values: Array, jacobian: Array, hessian: Array) -> tuple[Array, float]:
    """Return the step that minimizes the model of the cost, by Newton's method, and the model's cost."""
    rows, gradient = penalty.weights[:, None] * jacobian[1:], penalty.objective_weight * jacobian[0]
    is_equality = penalty.lower == penalty.upper

    def compute_cost(step: Array) -> float:
        return penalty.compute_cost(values + jacobian @ step) + float(step @ hessian @ step) / 2

    step, cost, active = 0 * gradient, penalty.compute_cost(values), None
    for _ in range(MAX_ACTIVE_SET_ITERATIONS):
        violations = penalty.compute_violations(values[1:] + jacobian[1:] @ step)
        previous, active = active, is_equality | (violations != 0)
        if previous is not None and (previous == active).all():
            break
        matrix = rows[active].T @ rows[active] + hessian
        matrix.flat[:: len(step) + 1] *= 1 + 1e-13  # Keeps it nonsingular beside very stiff constraints.
        change = np.linalg.solve(matrix, gradient - hessian @ step - violations @ rows)
        for halving_count in range(20):
            if (new_cost := compute_cost(step + change)) <= cost:
                step, cost, active = step + change, new_cost, None if halving_count else active
                break
            change /= 2
    return step, cost


def _update_hessian(hessian: Array, step: Array, change: Array) -> Array:
    """Return Powell's damped BFGS update, which stays positive definite."""
    image = hessian @ step
    expected, observed = step @ image, step @ change
    if observed < 0.2 * expected:
        change = image + 0.8 * expected / (expected - observed) * (change - image)
    updated = hessian + np.outer(change, change) / (step @ change) - np.outer(image, image) / expected
    return updated if np.isfinite(updated).all() else hessian


def minimize_penalty(
    problem: PenaltyProblem, penalty: Penalty, start: Array | Iterate, tolerance: float
) -> Iterate:
    """Return the iterate at which a step gains less than `tolerance`, or the search diverges or stalls."""
    if not isinstance(start, Iterate):
        start = Iterate(
            start, *problem.linearize(start), penalty.objective_weight * np.eye(len(start)), math.inf
        )
    current, radius = replace(start, cost=penalty.compute_cost(start.values)), INITIAL_RADIUS
    for _ in range(MAX_ITERATIONS):
        point, values, jacobian, hessian = current.point, current.values, current.jacobian, current.hessian
        if current.cost == math.inf or radius < MIN_RADIUS or problem.is_divergent(current):
            break
        limits = np.where(problem.is_linear, 1.0, max(radius / MAX_RADIUS, 1.0))
        metric, damping = problem.compute_metric(jacobian) * limits, 1e-9 / max(radius, 1.0) ** 2
        is_limited = False
        while True:
            damped = hessian + np.diag(damping * metric**2)
            step, predicted = solve_step(penalty, values, jacobian, damped)
            if not (length := np.abs(step * metric).max(initial=0.0)) > radius:
                break
            damping, is_limited = max(2 * damping * length / radius, 0.1 / max(radius, 1.0) ** 2), True
        if not (gain := current.cost - predicted) > tolerance:
            break
        multipliers = penalty.weights * penalty.compute_violations(values[1:] + jacobian[1:] @ step)
        best_step, cost = step, math.inf
        for _ in range(MAX_CORRECTIONS + 1):
            trial = problem.evaluate(problem.move(point, step))
            if not penalty.compute_cost(trial) < cost:
                break
            best_step, cost = step, penalty.compute_cost(trial)
            if current.cost - cost > 0.7 * gain:
                break
            step = solve_step(penalty, trial - jacobian @ step, jacobian, damped)[0]
            if np.abs(step * metric).max() > 2 * radius:
                break
        if not cost < current.cost:
            current, radius = replace(current, is_blocked=current.is_blocked or cost == math.inf), length / 3
            continue
        ratio = (current.cost - cost) / gain
        radius = max(radius * (1 + is_limited), 2 * length) if ratio > 0.5 else length / (1 + (ratio < 0.2))
        point = problem.move(point, best_step)
        values, new_jacobian = problem.linearize(point)
        if penalty.compute_cost(values) == math.inf:
            return replace(current, is_blocked=True)
        # Far from the constraints the multipliers are huge, and their curvature would slow later steps.
        if penalty.objective_weight and (not is_limited or np.abs(multipliers).max(initial=0.0) < 1):
            change = np.append(-penalty.objective_weight, multipliers) @ (new_jacobian - jacobian)
            hessian = _update_hessian(hessian, best_step, change)
        current = Iterate(point, values, new_jacobian, hessian, penalty.compute_cost(values))
    return current
