"""Local maximization of a function of a few variables under constraints, by feasible active-set SQP.

Newton steps are tangent to the active constraints, and a projection follows any step that violates them.
Every iterate is therefore nearly feasible, and no penalty needs tuning. Call with NumPy's warnings off.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .arrays import Array, Mask
from .least_squares import COARSE_MIN_DECREASE, NonlinearConstraints, solve_least_squares

#: Enough to cross the range of doubles in steps of `MAX_TRUST_RADIUS`, and then to converge.
MAX_STEPS = 50
MAX_TRUST_RADIUS = 1.0
#: Second differences need a far wider stencil than first ones. The truncation error is about its square.
STENCIL_WIDTH = 5e-4
#: An intermediate iterate may violate equalities by this much, which the next Newton step corrects.
INTERMEDIATE_FEASIBILITY_TOLERANCE = 3e-3
#: A step shorter than this seldom exceeds that tolerance.
SHORT_STEP_LENGTH = 0.1
#: Singular values of the normalized constraint gradients below this count as zero.
RANK_TOLERANCE = 1e-6
#: Gradients and curvatures below this are rounding error.
DERIVATIVE_NOISE_FLOOR = 1e-8
#: After a Chebyshev step this short, the error is its cube and need not be evaluated.
CHEBYSHEV_STEP_TOLERANCE = 2e-4

#: Maps points in rows to the objective, in the first column, and the constraint values in the others.
type ObjectiveAndConstraints = Callable[[Array], Array]


@dataclass(frozen=True, slots=True)
class LocalMaximum:
    """The final iterate of a local maximization.

    Attributes:
        gradient_norm: The norm of the projected gradient. It is nonzero if invalid points blocked the search.
        min_curvature: The least downward curvature along the active constraints; infinite at a vertex.
    """

    point: Array
    gradient_norm: float = 0.0
    min_curvature: float = math.inf
    min_curvature_direction: Array | None = None


class _QuadraticModel(NamedTuple):
    """Derivatives at a point. The last axis indexes the columns of the function."""

    values: Array
    gradients: Array
    hessians: Array


@functools.cache
def _build_stencil(size: int) -> tuple[Array, Array]:
    """Return offsets, and the matrix that maps the values there to first and then second differences."""
    eye = np.eye(size)
    rows, columns = np.triu_indices(size, 1)
    directions = np.vstack([eye, eye[rows] + eye[columns]])
    offsets = np.vstack([np.zeros(size), directions, -directions])
    center, forward, backward = np.split(np.eye(len(offsets)), [1, 1 + len(directions)])
    along = forward + backward - 2 * center
    second = np.zeros((size, size, len(offsets)))
    second[range(size), range(size)] = along[:size]
    second[rows, columns] = second[columns, rows] = (along[size:] - along[rows] - along[columns]) / 2
    return offsets, np.vstack([(forward - backward)[:size] / 2, second.reshape(size * size, -1)])


def _fit_model(function: Callable[[Array], Array], point: Array, width: float) -> _QuadraticModel:
    size = len(point)
    offsets, weights = _build_stencil(size)
    values = function(point + width * offsets)
    changes = weights @ (values - values[0])
    hessians = changes[size:].reshape(size, size, -1) / width**2
    return _QuadraticModel(values[0], changes[:size] / width, hessians)


def _compute_trust_region_step(slopes: Array, curvatures: Array, axes: Array, radius: float) -> LocalMaximum:
    """Return as `point` the Newton step, with each principal axis limited to `radius`."""
    lengths = [
        math.copysign(radius, slope)
        if curvature < -(DERIVATIVE_NOISE_FLOOR**0.5)
        else slope / max(curvature, abs(slope) / radius, 3 * DERIVATIVE_NOISE_FLOOR)
        for slope, curvature in zip(slopes.tolist(), curvatures.tolist(), strict=True)
    ]
    return LocalMaximum(axes.dot(lengths), math.sqrt(slopes.dot(slopes)), curvatures[0], axes[:, 0])


def _compute_tangent_step(
    model: _QuadraticModel, active: Mask, sides: Array, residuals: Array, radius: float
) -> tuple[LocalMaximum, Mask, Array]:
    """Return the Newton step along the active constraints, the active set, and its Jacobian's pseudoinverse.

    `sides` is 1 for a constraint at its upper bound, -1 at its lower bound, and 0 if it must stay active.
    Constraints whose multipliers have the wrong sign are released. `residuals` are from those bounds.
    """
    gradient, active = model.gradients[:, 0], active.copy()
    while True:
        normals = model.gradients[:, 1:][:, active]
        norms = np.sqrt((normals * normals).sum(axis=0)) + DERIVATIVE_NOISE_FLOOR
        left, singular_values, right = np.linalg.svd(normals / norms)
        rank = int((singular_values > RANK_TOLERANCE).sum())
        inverse = (left[:, :rank] / singular_values[:rank]) @ right[:rank] / norms
        multipliers = gradient @ inverse
        signed = np.where(sides[active] == 0, np.inf, sides[active] * multipliers * norms)
        if not (signed < DERIVATIVE_NOISE_FLOOR).any():
            break
        active[np.flatnonzero(active)[signed.argmin()]] = False
    null_space = left[:, rank:]
    if not null_space.size:
        return LocalMaximum(0 * gradient, 0.0, np.inf, 0 * gradient), active, inverse
    hessian = model.hessians[..., 1:][..., active] @ multipliers - model.hessians[..., 0]
    curvatures, axes = np.linalg.eigh(null_space.T @ hessian @ null_space)
    axes = null_space @ axes
    slopes = (gradient + hessian @ (inverse @ residuals[active])) @ axes  # At the projection of the iterate.
    return _compute_trust_region_step(slopes, curvatures, axes, radius), active, inverse


def _propose_move(
    model: _QuadraticModel, constraints: NonlinearConstraints, at_bound: Mask, radius: float
) -> tuple[LocalMaximum, Mask, Array, Array, Mask]:
    """Return a tangent step, its active set and multipliers, the move, and the active set after the move.

    The move is the step up to the first blocking constraint, with a second-order correction.
    """
    values, normals = model.values[1:], model.gradients[:, 1:]
    lower, upper = constraints.lower, constraints.upper
    at_upper = upper - values < values - lower
    sides = np.where(lower == upper, 0.0, np.where(at_upper, 1.0, -1.0))
    residuals = values - np.where(at_upper, upper, lower)
    while True:
        step, active, inverse = _compute_tangent_step(model, at_bound, sides, residuals, radius)
        if active.all():
            move, next_active = step.point, active
            break
        changes = step.point @ normals
        violated = at_bound & ~active & (changes * sides > DERIVATIVE_NOISE_FLOOR)
        if not violated.any():
            is_parallel = active | (np.abs(changes) <= DERIVATIVE_NOISE_FLOOR)
            limits = np.where(is_parallel, np.inf, (np.where(changes > 0, upper, lower) - values) / changes)
            fraction = min(limits.min(), 1.0)
            move, next_active = fraction * step.point, active | (limits <= fraction)
            break
        sides[violated.argmax()] = 0.0  # The step would violate this released constraint at once.
    residuals += move @ (move @ model.hessians[..., 1:]) / 2
    return step, active, model.gradients[:, 0] @ inverse, move - inverse @ residuals[active], next_active


def _fix_active(constraints: NonlinearConstraints, active: Mask, values: Array) -> NonlinearConstraints:
    """Return `constraints` with each `active` one an equality at the bound that is nearer to `values`."""
    lower, upper = constraints.lower, constraints.upper
    nearer = np.where(upper - values < values - lower, upper, lower)
    return replace(constraints, lower=np.where(active, nearer, lower), upper=np.where(active, nearer, upper))


def _project_point(
    constraints: NonlinearConstraints, point: Array, tolerance: float, target: float = 0.0
) -> Array | None:
    """Reduce the residual norm to `target`, and return the point if that or `tolerance` is reached."""
    (point,), (cost,) = solve_least_squares(
        constraints, point[None], residual_tolerance=target, min_decrease=COARSE_MIN_DECREASE
    )
    return point if cost <= max(target, tolerance) ** 2 else None


def maximize_locally(
    function: ObjectiveAndConstraints,
    constraints: NonlinearConstraints,
    point: Array,
    tolerance: float,
    stencil_width: float = STENCIL_WIDTH,
) -> LocalMaximum | None:
    """Return a local maximum that meets `constraints` within `tolerance`, or None if no iterate does.

    If all are equalities, the initial `point` may violate them by `INTERMEDIATE_FEASIBILITY_TOLERANCE`.
    A smaller `stencil_width` is more accurate if `function` is smooth to rounding error.
    """
    width = max(stencil_width, constraints.rounding_error ** (1 / 3))
    if not constraints.lower.size:
        return _maximize_unconstrained(function, point, width)
    min_step = width / 2  # After a Newton step this short, the stencil's truncation error dominates.
    radius, fixed = MAX_TRUST_RADIUS, constraints.lower == constraints.upper
    # Among inequalities, a small violation can hide which ones are active.
    slack = INTERMEDIATE_FEASIBILITY_TOLERANCE if fixed.all() else 0.0
    model = _fit_model(function, point, width)
    if not np.isfinite(model.hessians).all():
        projected = _project_point(constraints, point, tolerance)
        return None if projected is None else LocalMaximum(projected)
    for _ in range(MAX_STEPS):
        values = model.values[1:]
        distances = np.minimum(constraints.upper - values, values - constraints.lower)
        at_bound = fixed | (distances <= 10 * tolerance)
        step, active, multipliers, move, next_fixed = _propose_move(model, constraints, at_bound, radius)
        working = _fix_active(constraints, next_fixed, values + move @ model.gradients[:, 1:])
        length, trial = math.sqrt(move @ move), point + move
        if max(length, math.sqrt(step.point @ step.point)) < min_step or radius < min_step:
            break
        is_short = length < SHORT_STEP_LENGTH
        new = _fit_model(function, trial, width) if slack and is_short else None
        if new is None or not (abs(working.compute_residuals(new.values[1:])) <= max(slack, tolerance)).all():
            projected = _project_point(working, trial, tolerance, 0.0 if is_short else slack / 2)
            if projected is None:
                radius = min(length, radius) / 4
                continue
            trial, new = projected, _fit_model(function, projected, width)
        # The gain in the Lagrangian equals that between the projections, to second order in the residuals.
        before, after = (working.compute_residuals(each.values[1:])[active] for each in (model, new))
        gain = new.values[0] - model.values[0] - multipliers @ (after - before)
        gain_error = 10 * (before @ before) + DERIVATIVE_NOISE_FLOOR * (length < min_step)
        if np.isfinite(new.hessians).all() and gain > -gain_error:
            point, model, fixed = trial, new, next_fixed
            radius = min(max(radius, 2 * length), MAX_TRUST_RADIUS)
        else:
            radius = min(length, radius) / 4
    final = _project_point(working, trial, tolerance) if length < min_step < radius else None
    final = _project_point(constraints, point, tolerance) if final is None else final
    return None if final is None else replace(step, point=final)


def _maximize_unconstrained(function: ObjectiveAndConstraints, point: Array, width: float) -> LocalMaximum:
    """Run `maximize_locally` with no active set, which makes a fit to data a fifth to a third faster."""
    model, radius, min_step = _fit_model(function, point, width), MAX_TRUST_RADIUS, width / 2
    if not np.isfinite(model.hessians).all():
        return LocalMaximum(point)
    for _ in range(MAX_STEPS):
        curvatures, axes = np.linalg.eigh(-model.hessians[..., 0])
        step = _compute_trust_region_step(model.gradients[:, 0].dot(axes), curvatures, axes, radius)
        length, trial = math.sqrt(step.point.dot(step.point)), point + step.point
        if length < min_step or radius < min_step:
            point = trial if min_step < radius else point
            break
        new = _fit_model(function, trial, width)
        if new.values[0] > model.values[0] and np.isfinite(new.hessians).all():
            point, model, radius = trial, new, min(max(radius, 2 * length), MAX_TRUST_RADIUS)
        else:
            radius = min(length, radius) / 4
    return replace(step, point=point)


def find_nearby_root(equalities: NonlinearConstraints, point: Array) -> Array | None:
    """Return a root by Chebyshev's method, or None unless each step is under a third of the last.

    Convergence is cubic, so a fit to quartiles takes about two steps: a quarter less time than least squares.
    """
    width, max_length = max(STENCIL_WIDTH / 5, equalities.rounding_error ** (1 / 3)), MAX_TRUST_RADIUS
    while True:
        values, gradients, hessians = _fit_model(equalities.function, point, width)
        residuals = values - equalities.lower
        if residuals.dot(residuals) <= equalities.rounding_error**2:
            return point
        try:
            inverse = np.linalg.solve(gradients.dot(gradients.T), gradients)
        except np.linalg.LinAlgError:
            return None
        move = -inverse.dot(residuals)
        move -= inverse.dot(move.dot(move.dot(hessians))) / 2
        length, point = math.sqrt(move.dot(move)), point + move
        if not length < max_length:
            return None
        if length < CHEBYSHEV_STEP_TOLERANCE:
            predicted = residuals + move.dot(gradients + move.dot(hessians) / 2)
            return point if predicted.dot(predicted) < CHEBYSHEV_STEP_TOLERANCE**5 else None
        max_length = length / 3
