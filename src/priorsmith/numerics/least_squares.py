"""Levenberg-Marquardt iterations that bring functions of a few variables within bounds, from many starts.

The variables should be scaled so that a change of 1 is a large step. Call with NumPy's warnings off.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .arrays import Array

#: Enough to follow an exponentially decaying cost until rounding error dominates.
MAX_STEPS = 120
#: The damping is this times the cost, which keeps a first step below 1 / (2 √0.05), about 2.
INITIAL_DAMPING = 0.05
#: After a step this short from a residual this small, the error is its square and need not be evaluated.
FINAL_STEP_TOLERANCE = 1e-5
#: The decrease in cost is measured over this many steps.
STALL_WINDOW_ITERATIONS = 4
#: Relative decreases below which a minimum is reached, and below which a start is unlikely to reach a root.
FINE_MIN_DECREASE, COARSE_MIN_DECREASE = 1e-10, 0.5
#: An inequality with less slack than this, relative to the residual norm, is active. That prevents zigzags.
ACTIVE_BOUND_MARGIN = 0.05


@dataclass(frozen=True, slots=True)
class NonlinearConstraints:
    """`lower <= function(point) <= upper`, elementwise.

    Attributes:
        function: Maps points in rows to a row of values for each, with NaN for an invalid point.
        rounding_error: The absolute rounding error of those values.
    """

    function: Callable[[Array], Array]
    lower: Array
    upper: Array
    rounding_error: float

    @property
    def equality_count(self) -> int:
        return int(np.count_nonzero(self.lower == self.upper))

    def compute_residuals(self, values: Array) -> Array:
        """Return the distance of each value above (positive) or below its bounds."""
        return values - np.minimum(np.maximum(values, self.lower), self.upper)

    def compute_cost(self, values: Array) -> Array:
        """Return the sum of squared residuals in each row, or infinity for an invalid row."""
        residuals = self.compute_residuals(values)
        return np.asarray(np.fmin(np.vecdot(residuals, residuals), np.inf))


@functools.cache
def _build_forward_stencil(size: int) -> Array:
    return np.eye(size + 1, size, -1)


def _linearize_constraints(constraints: NonlinearConstraints, points: Array) -> tuple[Array, Array]:
    """Return the values at each point, and the gradients, indexed by point, variable and constraint."""
    count, size = points.shape
    step = math.sqrt(constraints.rounding_error)
    stencil = points[:, None] + step * _build_forward_stencil(size)
    values = constraints.function(stencil.reshape(count * (size + 1), size))
    values = values.reshape(count, size + 1, len(constraints.lower))
    return values[:, 0], (values[:, 1:] - values[:, :1]) / step


def solve_least_squares(
    constraints: NonlinearConstraints,
    starts: Array,
    *,
    residual_tolerance: float = 0.0,
    min_decrease: float = FINE_MIN_DECREASE,
) -> tuple[Array, Array]:
    """Return a local minimizer of the cost for each row of `starts`, and its cost.

    An underdetermined system takes minimum-norm steps, so each start converges to a nearby solution. A start
    stops when its residual norm is below `residual_tolerance`, or when `STALL_WINDOW_ITERATIONS` steps
    reduce its cost by less than the fraction `min_decrease`.
    """
    cost_tolerance = max(residual_tolerance, constraints.rounding_error) ** 2
    squared_tolerance = max(FINAL_STEP_TOLERANCE, 10 * constraints.rounding_error) ** 2
    identity = _build_forward_stencil(starts.shape[1])[1:]
    regularization = 1 + 1e-14 * identity  # Keeps the normal equations nonsingular.
    has_inequalities = np.count_nonzero(constraints.lower < constraints.upper)
    points, indices = starts, np.arange(len(starts))
    values, gradients = _linearize_constraints(constraints, points)
    cost = constraints.compute_cost(values)
    results, costs = starts.copy(), cost.copy()
    done = (cost <= cost_tolerance) | (cost == np.inf)
    damping, window_cost = np.zeros(len(starts)) + INITIAL_DAMPING, cost
    for iteration in range(1, MAX_STEPS + 1):
        if np.count_nonzero(done):
            results[indices], costs[indices] = points, cost
            if np.count_nonzero(done) == len(done):
                return results, costs
            pending = ~done
            indices, points = indices[pending], points[pending]
            values, gradients = values[pending], gradients[pending]
            cost, damping, window_cost = cost[pending], damping[pending], window_cost[pending]
        if not math.isfinite(np.add.reduce(gradients, axis=None)):
            gradients = np.where(np.isfinite(gradients), gradients, 0.0)
        active = gradients
        if has_inequalities:
            slack = np.minimum(values - constraints.lower, constraints.upper - values)
            active = gradients * (slack <= ACTIVE_BOUND_MARGIN * np.sqrt(cost)[:, None])[:, None]
        ridge = (damping * cost + 1e-300)[:, None, None] * identity
        cost_gradient = active @ constraints.compute_residuals(values)[:, :, None]
        step = np.linalg.solve(active @ active.mT * regularization + ridge, cost_gradient).mT
        trial = points - step[:, 0]

        squared_lengths = np.vecdot(step, step)[:, 0]
        done = squared_lengths < squared_tolerance
        if np.count_nonzero(done):
            predicted = constraints.compute_cost(values - (step @ gradients)[:, 0])
            done &= ((predicted <= cost_tolerance) & (cost < squared_tolerance)) | (predicted > 0.9 * cost)
            if np.count_nonzero(done) == len(done):
                results[indices], costs[indices] = trial, predicted
                return results, costs

        new_values, new_gradients = _linearize_constraints(constraints, trial)
        new_cost = constraints.compute_cost(new_values)
        accepted = new_cost < cost
        if np.count_nonzero(accepted) == len(accepted):
            points, values, gradients, cost, damping = trial, new_values, new_gradients, new_cost, damping / 5
        else:
            points = np.where(accepted[:, None], trial, points)
            values = np.where(accepted[:, None], new_values, values)
            gradients = np.where(accepted[:, None, None], new_gradients, gradients)
            # A rejected step is damped at least enough to halve it.
            halving = np.sqrt((cost_gradient * cost_gradient).sum(axis=(1, 2)) / squared_lengths) / cost
            damping = np.where(accepted, damping / 5, np.fmax(4 * damping, halving))
            cost = np.minimum(cost, new_cost)
        done |= cost <= cost_tolerance
        if iteration % STALL_WINDOW_ITERATIONS == 0:
            done |= cost > window_cost * (1 - min_decrease)
            window_cost = cost
    results[indices], costs[indices] = points, cost
    return results, costs
