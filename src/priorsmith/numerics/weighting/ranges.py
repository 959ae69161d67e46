"""Tests and ranges for many rows or bounded weights, which non-negative least squares does not suit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import lapack

from ..arrays import Array, Values
from .matrix import ConstraintMatrix, MatrixBlock
from .problem import UNBOUNDED_RATIO, FeasibilityChecker, WeightingProblem
from .solver import optimize_weights

#: From this many rows the methods of this module are faster. They copy up to this many entries.
MIN_ROWS, MAX_COPIED_ENTRIES = 32, 50_000_000
#: The residuals and the duality gap at which the interior point method stops, in units of the rows' ranges.
TOLERANCE = 1e-9
#: Relative additions to the diagonal of the normal equations, tried in order. Redundant rows need one.
REGULARIZATIONS = (1e-13, 1e-10, 1e-7)
#: A step covers this fraction of the distance to the boundary.
STEP_FRACTION = 0.995
MAX_STEPS = 60


class ScalableChecker(FeasibilityChecker):
    """A `FeasibilityChecker` that uses the dual solver and a linear program, for many rows or bounds."""

    def __init__(self, problem: WeightingProblem) -> None:
        super().__init__(problem)
        self.is_bounded, (minimum, maximum) = problem.ratio_bounds != UNBOUNDED_RATIO, problem.ratio_bounds
        if self.is_bounded:
            # The mean distance from either extreme changes by no more than the ratio of a weight.
            margin, means = TOLERANCE * (self.maxima - self.minima), problem.base_means
            for extreme in (self.minima, self.maxima):
                low, high = np.sort(extreme + np.outer([minimum, maximum], means - extreme), axis=0)
                self.unattainable_mask |= (problem.lower > high + margin) | (problem.upper < low - margin)

    def measure_distances(self) -> Values:
        """Return how far each row's bounds move its mean, as a fraction of the way to its extreme."""
        means = self.problem.base_means
        shifts = np.clip(means, self.problem.lower, self.problem.upper) - means
        return np.nan_to_num(np.abs(shifts / (np.where(shifts > 0, self.maxima, self.minima) - means)))

    def is_infeasible(self, indices: Sequence[int]) -> bool:
        problem, rows = self.problem, list(indices)
        if not self.unattainable_mask[rows].any() and (data := self._copy_rows(rows)) is not None:
            lower, upper, means = problem.lower[rows], problem.upper[rows], problem.base_means[rows]
            subset = replace(
                problem, matrix=ConstraintMatrix(data), lower=lower, upper=upper, base_means=means
            )
            solution, is_infeasible = optimize_weights(subset, is_quick=True)
            if solution or is_infeasible or self.is_bounded:
                return not solution
        return super().is_infeasible(indices)

    def compute_range(self, index: int, other_indices: Sequence[int]) -> tuple[float, float]:
        """The ends are NaN if the ratios are bounded and the linear program fails."""
        from scipy import sparse

        lower, upper = self._select_bounds(other_indices)
        widths = np.where(self.maxima > self.minima, self.maxima - self.minima, np.inf)
        above, below = np.flatnonzero(upper < np.inf), np.flatnonzero((lower > -np.inf) & (lower != upper))
        rows = [index, *above.tolist(), *below.tolist()]
        if widths[index] == np.inf or (data := self._copy_rows(rows)) is None:
            return super().compute_range(index, other_indices)
        origins = 0 * self.minima if self.problem.matrix.is_sparse else self.problem.base_means
        scaled = ConstraintMatrix(data, origins[rows] if origins.any() else None, widths[rows])
        data = scaled.get_block(np.flatnonzero(self._mask))
        targets = (np.concatenate([[0.0], upper[above], lower[below]]) - origins[rows]) / widths[rows]
        # Each inequality gets a slack column, and the first row becomes the sum of the weights.
        signs = np.concatenate([[0.0], 1.0 * (lower != upper)[above], -np.ones(len(below))])
        slacks, ones = np.diag(signs)[:, signs != 0], np.ones((1, data.shape[1]))
        costs, targets[0] = np.pad(np.eye(len(rows))[0] @ data, (0, slacks.shape[1])), 1.0
        blocks: Any = [[ones, slacks[:1]], [data[1:], slacks[1:]]]
        matrix = sparse.block_array(blocks, format="csr") if scaled.is_sparse else np.block(blocks)
        log_base, slack_limit = self.problem.log_base, 2 + np.abs(targets).max()
        base = np.full(data.shape[1], 1 / data.shape[1]) if log_base is None else np.exp(log_base[self._mask])
        floor, ceiling = np.minimum(np.outer(self.problem.ratio_bounds, base), 2.0)
        limits = np.append(
            np.maximum(ceiling - floor, TOLERANCE * base), np.full(slacks.shape[1], slack_limit)
        )
        floor = np.pad(floor, (0, slacks.shape[1]))
        ends = [
            costs.dot(floor) + sign * _minimize_linear(matrix, targets - matrix @ floor, sign * costs, limits)
            for sign in (1.0, -1.0)
        ]
        if np.isnan(ends).any():
            return (np.nan, np.nan) if self.is_bounded else super().compute_range(index, other_indices)
        values, extremes = (
            np.sort(ends) * widths[index] + origins[index],
            (self.minima[index], self.maxima[index]),
        )
        # An interior point only approaches an extreme that can be reached.
        is_extreme = np.abs(values - extremes) < TOLERANCE * widths[index]
        low, high = np.where(is_extreme, extremes, np.clip(values, *extremes))
        return float(low), float(high)

    def _copy_rows(self, rows: list[int]) -> MatrixBlock | None:
        """Return these rows of the matrix, or None if they are too few to gain or too large to copy."""
        matrix = self.problem.matrix
        is_small = matrix.is_sparse or len(rows) * matrix.shape[1] <= MAX_COPIED_ENTRIES
        if not (self.is_bounded or (len(rows) >= MIN_ROWS and is_small)):
            return None
        return (matrix.data.tocsr() if matrix.is_sparse else matrix.data)[rows]


def _minimize_linear(matrix: MatrixBlock, targets: Array, costs: Array, limits: Array) -> float:
    """Return the least `costs·x` with `matrix @ x = targets` and `0 <= x <= limits`, or NaN.

    This is Mehrotra's method. `x` holds the distances from the two bounds, and `z` their multipliers.
    """
    size, y = len(costs), np.zeros(len(targets))
    start = np.minimum(1 / size, limits / 2)
    x = np.array([start, limits - start])
    z = start / x
    for _ in range(MAX_STEPS):
        primal, dual, gap = targets - matrix @ x[0], costs - y @ matrix - z[0] + z[1], (x * z).sum()
        if max(np.abs(primal).max(), np.abs(dual).max(), gap) < TOLERANCE:
            return float(costs.dot(x[0]))
        scales = 1 / (z / x).sum(axis=0)
        weighted = matrix * np.sqrt(scales)
        gram = weighted @ weighted.T
        gram = gram if isinstance(gram, np.ndarray) else gram.toarray()
        for regularization in REGULARIZATIONS:
            factor, info = lapack.dpotrf(gram + np.diag(regularization * (gram.diagonal() + regularization)))
            if not info:
                break
        else:
            break
        products = -x * z
        for is_corrector in (False, True):
            reduced = dual - products[0] / x[0] + products[1] / x[1]
            dy = lapack.dpotrs(factor, primal + matrix @ (scales * reduced))[0]
            dx = np.outer([1.0, -1.0], scales * (dy @ matrix - reduced))
            dz = (products - z * dx) / x
            primal_length, dual_length = (
                STEP_FRACTION / max(-(d / v).min(), STEP_FRACTION) for d, v in ((dx, x), (dz, z))
            )
            if not is_corrector:
                centering = (((x + primal_length * dx) * (z + dual_length * dz)).sum() / gap) ** 3
                products = products + centering * gap / x.size - dx * dz
        x, y, z = x + primal_length * dx, y + dual_length * dy, z + dual_length * dz
    return np.nan
