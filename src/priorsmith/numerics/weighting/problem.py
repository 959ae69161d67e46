"""The weighting problem, its presolve step, and feasibility tests on subsets of its rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Array, Indices, Mask
from ..feasibility import FEASIBILITY_TOLERANCE, FeasibilitySystem, find_supremum
from .matrix import ConstraintMatrix

#: A bound within this relative distance of a row's extreme is treated as that extreme.
RELATIVE_ROUNDING_ERROR = 2.0**-50
#: So is one within the rounding error of a long sum, if that is a negligible fraction of the row's range.
SUMMATION_ROUNDING_ERROR, NEGLIGIBLE_RANGE_FRACTION = 1e-12, 1e-11
#: The number of outcomes from which each row's typical distance from its bound is estimated.
SCALE_SAMPLE_SIZE = 2000
#: Up to this many entries the feasibility test copies the matrix, which lets it normalize the columns.
MAX_COPIED_ENTRIES = 2**21
#: A row's scale is at least this fraction of its mean distance from its bound, so that no row dominates.
MIN_RELATIVE_SCALE = 1e-5
UNBOUNDED_RATIO = (0.0, math.inf)


@dataclass(frozen=True, eq=False)
class WeightingProblem:
    """Minimize `Σ p log(p / base)` subject to `lower <= matrix @ p <= upper`.

    Attributes:
        base_means: `matrix @ base`.
        log_base: The log of base weights that sum to 1, or None if they are uniform. It is minus infinity
            at an excluded outcome; exclusion updates neither the other weights nor `base_means`.
        ratio_bounds: The minimum and the maximum of each `p / base`.
        groups: The index of each outcome's group, and the total weight that each group must have.
    """

    matrix: ConstraintMatrix
    lower: Array
    upper: Array
    base_means: Array
    log_base: Array | None = None
    ratio_bounds: tuple[float, float] = UNBOUNDED_RATIO
    groups: tuple[Indices, Array] | None = None

    def get_active_mask(self) -> Mask | None:
        """Return the mask of the outcomes that can have weight, or None if all can."""
        return None if self.log_base is None or self.log_base.min() > -np.inf else self.log_base > -np.inf

    def get_dual_bound(self) -> float:
        """Return minus the greatest possible relative entropy, which bounds a feasible problem's dual."""
        log_base = np.array([-math.log(self.matrix.shape[1])]) if self.log_base is None else self.log_base
        return max(
            float(log_base.min(where=log_base > -np.inf, initial=0.0)), -math.log(self.ratio_bounds[1])
        )

    def exclude_outcomes(self, mask: Mask) -> WeightingProblem:
        log_base = -np.log(len(mask)) if self.log_base is None else self.log_base
        return replace(self, log_base=np.where(mask, -np.inf, log_base))

    def select_outcomes(self, columns: Indices) -> WeightingProblem:
        log_base = None if self.log_base is None else self.log_base[columns]
        if log_base is not None:
            log_base -= log_base.max()
            log_base -= np.log(np.exp(log_base).sum())
        return replace(self, matrix=ConstraintMatrix(self.matrix.get_block(columns)), log_base=log_base)

    def select_rows(self, mask: Mask) -> WeightingProblem:
        """Return the problem without the bounds of the rows outside `mask`."""
        lower, upper = np.where(mask, self.lower, -np.inf), np.where(mask, self.upper, np.inf)
        return replace(self, lower=lower, upper=upper)

    def is_interior(self, minima: Array, maxima: Array) -> bool:
        """Return whether each row has entries on both sides of its bounds, so that none forces a zero."""
        low, high = _shrink_extremes(minima, maxima)
        return bool(((self.lower < high) & (low < self.upper) & (low < high)).all())

    def find_unattainable_rows(self, minima: Array, maxima: Array) -> Mask:
        """Return the mask of the rows whose bounds lie outside their extremes by more than rounding error."""
        width = np.where(np.greater_equal(*_shrink_extremes(minima, maxima)), np.inf, maxima - minima)
        low = minima - compute_rounding_bound(minima, width)
        high = maxima + compute_rounding_bound(maxima, width)
        return ~((minima <= maxima) & (self.lower <= high) & (low <= self.upper))

    def standardize_rows(self, center: Array | None, scale: Array | None) -> WeightingProblem:
        """Return the problem in `(row - center) / scale`. A large matrix is converted as it is read."""
        if center is None and scale is None:
            return self
        matrix = replace(self.matrix, center=center, scale=scale)
        matrix = ConstraintMatrix(matrix.get_block(slice(None))) if matrix.is_small else matrix
        origin, unit = 0.0 if center is None else center, 1.0 if scale is None else scale
        lower, upper, means = (np.array([self.lower, self.upper, self.base_means]) - origin) / unit
        return replace(self, matrix=matrix, lower=lower, upper=upper, base_means=means)


def _shrink_extremes(minima: Array, maxima: Array) -> tuple[Array, Array]:
    """Return the extremes moved inward by their rounding error. They cross if a row is constant."""
    return minima + RELATIVE_ROUNDING_ERROR * abs(minima), maxima - RELATIVE_ROUNDING_ERROR * abs(maxima)


def compute_rounding_bound(value: Array, width: Array) -> Array:
    """Return a bound on the rounding error in a stated `value` of a row whose range is `width`."""
    summation_error = np.minimum(SUMMATION_ROUNDING_ERROR * np.abs(value), NEGLIGIBLE_RANGE_FRACTION * width)
    return np.asarray(RELATIVE_ROUNDING_ERROR * np.abs(value) + summation_error)


def presolve_problem(problem: WeightingProblem) -> tuple[WeightingProblem, Array, Array] | None:
    """Exclude the outcomes that a single row forces to zero, and drop the bounds that then always hold.

    Returns:
        The reduced problem and the extremes of its rows, or None if some row cannot be met.
    """
    while True:
        minima, maxima = problem.matrix.compute_extremes(problem.get_active_mask())
        if problem.is_interior(minima, maxima):
            return problem, minima, maxima
        if problem.find_unattainable_rows(minima, maxima).any():
            return None
        low, high = _shrink_extremes(minima, maxima)
        floor = np.where((low < high) & (problem.lower >= high), high, -np.inf)
        ceiling = np.where((low < high) & (problem.upper <= low), low, np.inf)
        is_forcing = np.isfinite(floor) | np.isfinite(ceiling)
        problem = problem.select_rows(~is_forcing & (low < high))
        if not is_forcing.any():
            return problem, minima, maxima
        problem = problem.exclude_outcomes(problem.matrix.find_columns_outside(floor, ceiling))


class FeasibilityChecker:
    """Feasibility tests on subsets of a problem's rows. They are slow, and run only if the dual solver fails.

    Attributes:
        unattainable_mask: The rows that are infeasible alone.
    """

    def __init__(self, problem: WeightingProblem) -> None:
        matrix, mask = problem.matrix, problem.get_active_mask()
        self.problem, self._mask = problem, np.ones(matrix.shape[1], dtype=bool) if mask is None else mask
        self.minima, self.maxima = matrix.compute_extremes(mask)
        self.unattainable_mask = problem.find_unattainable_rows(self.minima, self.maxima)
        is_copied = math.prod(matrix.shape) <= MAX_COPIED_ENTRIES
        self._matrix = matrix[:, np.arange(matrix.shape[1])] if is_copied else matrix
        columns = np.flatnonzero(self._mask)
        self._subsample = matrix[:, columns[:: len(columns) // SCALE_SAMPLE_SIZE + 1]]

    def is_infeasible(self, indices: Sequence[int]) -> bool:
        if self.unattainable_mask[list(indices)].any():
            return True
        system = self._build_system(*self._select_bounds(indices), self._mask)
        return system.find_infeasibility_certificate() is not None

    def find_forced_zeros(self, indices: Sequence[int]) -> Mask:
        """Return the mask of the outcomes to which these rows together allow no weight."""
        bounds, zeros = self._select_bounds(indices), np.zeros_like(self._mask)
        system = self._build_system(*bounds, self._mask)
        while certificate := system.find_face_certificate():
            zeros |= system.find_excluded_outcomes(certificate)
            system = self._build_system(*bounds, self._mask & ~zeros)
        return zeros

    def compute_range(self, index: int, other_indices: Sequence[int]) -> tuple[float, float]:
        """Return the minimum and the maximum mean of one row under weights that meet the other rows."""
        low, high = float(self.minima[index]), float(self.maxima[index])
        if not other_indices or low == high:
            return low, high

        def find_limit(sign: float) -> float:
            def bound_supremum(value: float) -> float | None:
                lower, upper = self._select_bounds(other_indices)
                (lower if sign > 0 else upper)[index] = sign * value
                certificate = self._build_system(lower, upper, self._mask).find_infeasibility_certificate()
                if certificate is None:
                    return None
                slope = abs(float(certificate.multipliers[index]))
                return value - certificate.margin / slope if slope else value

            return sign * find_supremum(bound_supremum, high if sign > 0 else -low, 1e-3 * (high - low))

        ends = max(find_limit(-1.0), low) + 0.0, min(find_limit(1.0), high)
        return min(ends), max(ends)  # The ends of a single point can cross by the search tolerance.

    def _select_bounds(self, indices: Sequence[int]) -> tuple[Array, Array]:
        problem = self.problem.select_rows(np.isin(np.arange(len(self.minima)), indices))
        return problem.lower, problem.upper

    def _build_system(self, lower: Array, upper: Array, mask: Mask) -> FeasibilitySystem:
        minima, maxima = self.minima, self.maxima
        # A bound that always holds is dropped, so that its rounding error cannot appear to be a conflict.
        is_constant = np.greater_equal(*_shrink_extremes(minima, maxima))
        lower = np.where(is_constant | (lower <= minima), -np.inf, np.minimum(lower, maxima))
        upper = np.where(is_constant | (upper >= maxima), np.inf, np.maximum(upper, minima))
        bound = np.where(np.isfinite(lower), lower, np.where(np.isfinite(upper), upper, 0.0))
        # A residual is scaled by the least distance from the bound to an extreme or to a typical entry.
        offsets, rounding = np.abs(self._subsample - bound[:, None]), RELATIVE_ROUNDING_ERROR * np.abs(bound)
        distances = np.abs([bound - minima, maxima - bound, np.median(offsets, axis=1)])
        nearest = distances.min(axis=0, where=distances > rounding, initial=np.inf)
        floor = np.maximum(rounding / FEASIBILITY_TOLERANCE, MIN_RELATIVE_SCALE * offsets.mean(axis=1))
        scale = np.maximum(np.where(nearest < np.inf, nearest, 1.0), floor)
        return FeasibilitySystem(self._matrix, lower, upper, scale, mask)
