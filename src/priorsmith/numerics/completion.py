"""The correlation matrix with the largest determinant whose entries lie between given bounds.

It is the covariance of the maximum-entropy distribution with those second moments, so the entropy dual solves
it: the multipliers are the entries of the inverse, which are zero wherever no bound is active.
"""

import math
from functools import partial

import numpy as np
from scipy.linalg import lapack

from ..errors import ConvergenceError, InputError
from .arrays import Array, Indices
from .entropy_dual import minimize_dual

#: A matrix is singular if a conditional variance is below this. Newton's method squares the condition number.
MIN_CONDITIONAL_VARIANCE, MIN_EIGENVALUE = 1e-10, 1e-6
#: The limit on bounded entries in Newton's method, in which a step costs the cube of their number.
MAX_ITERATED_ENTRIES = 2500
#: The nearest matrix minimizes `Σ residual² / (2 weight) - entropy`, for each of these weights in turn.
PENALTY_WEIGHTS = (1e-1, 1e-3, 1e-5, 1e-7)
#: A partial correlation or a violation below this is rounding error.
OPTIMALITY_TOLERANCE = 1e-10


class _SingularError(Exception):
    """The multipliers prove that every matrix within the bounds has an eigenvalue below `MIN_EIGENVALUE`."""


class _GaussianTilt:
    """The centered Normal with density proportional to `exp(-Σ multiplier * z[row] * z[column])`."""

    def __init__(self, rows: Indices, columns: Indices, penalties: Array, multipliers: Array) -> None:
        precision = np.zeros((rows.max() + 1,) * 2)
        precision[rows, columns] = multipliers
        factor, has_failed = lapack.dpotrf(precision + precision.T, lower=True)
        self.rows, self.columns, self.penalties = rows, columns, penalties
        self.log_z, self.mean = math.inf, np.full(len(rows), np.nan)
        if not has_failed:
            inverse = lapack.dtrtri(factor, lower=True)[0]
            self.matrix: Array = inverse.T @ inverse
            self.log_z = float(penalties @ multipliers**2 / 2 - np.log(factor.diagonal()).sum())
            self.mean = self.matrix[rows, columns] - penalties * multipliers

    def compute_covariance(self) -> Array:
        """Isserlis's theorem gives the covariance of two products."""
        first, second = self.matrix[self.rows], self.matrix[self.columns]
        covariance: Array = first.take(self.rows, axis=1) * second.take(self.columns, axis=1)
        covariance += first.take(self.columns, axis=1) * second.take(self.rows, axis=1)
        covariance.flat[:: len(covariance) + 1] += self.penalties
        return covariance

    def compute_covariance_factor(self) -> None:
        return None

    def compute_residual_scale(self) -> Array:
        return np.ones(len(self.rows))


def complete_correlation(lower: Array, upper: Array, *, needs_optimum: bool = True) -> Array | None:
    """Return the matrix with the largest determinant, or None if no positive-definite one is in the bounds.

    `lower` and `upper` are symmetric, with ones on the diagonal and infinities where there is no bound.
    Without `needs_optimum`, any matrix within the bounds may be returned.
    """
    if (lower > upper).any():
        return None
    matrix, is_infeasible = _complete_by_regression(lower, upper)
    if is_infeasible:
        return None
    if matrix is not None and np.abs(matrix - np.clip(matrix, lower, upper)).max() <= OPTIMALITY_TOLERANCE:
        if not needs_optimum:
            return matrix
        precision = np.linalg.inv(matrix)
        scaled = precision / np.sqrt(np.outer(precision.diagonal(), precision.diagonal()))
        if (np.abs(scaled[matrix != np.where(scaled > 0, upper, lower)]) <= OPTIMALITY_TOLERANCE).all():
            return matrix
    try:
        return _minimize_dual(lower, upper, (0.0,))
    except _SingularError:
        return None


def find_nearest_correlation(lower: Array, upper: Array) -> Array:
    """Return the positive-definite matrix with the least squared distance from the bounds."""
    matrix = _minimize_dual(lower, upper, PENALTY_WEIGHTS)
    return (1 - MIN_EIGENVALUE) * matrix + MIN_EIGENVALUE * np.eye(len(matrix))


def _complete_by_regression(lower: Array, upper: Array) -> tuple[Array | None, bool]:
    """Regress each variable on its earlier neighbors, in the order of a maximum cardinality search.

    For equalities whose graph is chordal, as a band or a tree is, that is the solution. Returns the matrix if
    it is positive definite, and whether some block of equalities is not.
    """
    is_fixed, targets = lower == upper, np.clip(0.0, lower, upper)
    is_linked = is_fixed | (targets != 0)
    if is_linked.all():
        factor, has_failed = lapack.dpotrf(targets, lower=True)
        is_singular = has_failed or factor.diagonal().min() ** 2 < MIN_CONDITIONAL_VARIANCE
        return (None, bool(is_fixed.all())) if is_singular else (targets, False)
    matrix, counts = np.eye(len(lower)), np.zeros(len(lower))
    is_done = np.zeros(len(lower), dtype=bool)
    for _ in range(len(lower)):
        index = int(np.where(is_done, -1, counts).argmax())
        if len(parents := np.flatnonzero(is_linked[index] & is_done)):
            stated, block = targets[index, parents], matrix[parents]
            slopes = lapack.dposv(block[:, parents], stated)[1]
            if not 1 - slopes @ stated >= MIN_CONDITIONAL_VARIANCE:
                members = np.append(parents, index)
                return None, bool(is_fixed[np.ix_(members, members)].all())
            matrix[index] = slopes @ block
            matrix[index, parents], matrix[index, index] = stated, 1.0
            matrix[:, index] = matrix[index]
        is_done[index] = True
        counts += is_linked[index]
    return matrix, False


def _minimize_dual(lower: Array, upper: Array, weights: tuple[float, ...]) -> Array:
    rows, columns = np.nonzero(np.triu(np.isfinite(lower) | np.isfinite(upper)))
    is_diagonal = rows == columns
    if (count := np.count_nonzero(~is_diagonal)) > MAX_ITERATED_ENTRIES:
        raise InputError(
            f"these beliefs about {count:,} pairs need an iterative solution, which takes at most "
            f"{MAX_ITERATED_ENTRIES:,} pairs. State exact, consistent values, or use fewer priors"
        )
    low, high = lower[rows, columns], upper[rows, columns]

    def build_tilt(weight: float, multipliers: Array) -> _GaussianTilt:
        tilt = _GaussianTilt(rows, columns, weight * ~is_diagonal, multipliers)
        # With the precision K, this is the largest trace(K R) / 2 of any R within the bounds.
        trace = multipliers @ np.where(multipliers > 0, high, np.where(multipliers < 0, low, 0.0))
        if not weight and tilt.log_z < math.inf and trace < MIN_EIGENVALUE * multipliers[is_diagonal].sum():
            raise _SingularError
        return tilt

    multipliers = 0.5 * is_diagonal
    for weight in weights:
        iterate = minimize_dual(partial(build_tilt, weight), low, high, multipliers, tolerance=1e-9)
        multipliers = iterate.multipliers
    matrix = iterate.tilt.matrix
    if not (iterate.converged or weight):
        raise ConvergenceError("the completion of the correlation matrix did not converge")
    matrix /= np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))
    np.fill_diagonal(matrix, 1.0)
    return matrix if weight else np.where(lower == upper, lower, matrix)
