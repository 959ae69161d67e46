"""Tilts whose weights are `base * clip(exp(-λ·a - ν), *ratio_bounds)`, with one `ν` for each group.

Each `ν` gives its group the stated mass, so the groups add nothing to the size of a Newton step. The weights
minimize `KL + λ·E[a]` under the bounds and masses. Minus that minimum is `log Z`, whose Hessian is the
covariance within the groups, over the outcomes that are not clipped.
"""

import math
from typing import Any

import numpy as np

from ..arrays import Array, Indices
from .matrix import MatrixBlock
from .problem import UNBOUNDED_RATIO, WeightingProblem
from .tilts import BlockedTilt, TiltEvaluator

#: The relative error in the mass of a group, at which the search for `ν` stops.
MASS_TOLERANCE = 1e-12
#: Enough for bisection to exhaust a double. Newton's method usually takes three steps.
MAX_NORMALIZATION_STEPS = 100
#: This fraction of each row's largest variance is added to the Hessian, which can be singular.
RIDGE = 1e-7


def create_evaluator(
    problem: WeightingProblem,
    minima: Array,
    maxima: Array,
    units: Array | float = 1.0,
    is_exact: bool = False,
) -> TiltEvaluator:
    is_plain = problem.ratio_bounds == UNBOUNDED_RATIO and problem.groups is None
    return (TiltEvaluator if is_plain else ClippedTiltEvaluator)(problem, minima, maxima, units, is_exact)


class ClippedTiltEvaluator(TiltEvaluator):
    """A `TiltEvaluator` for a problem with `ratio_bounds` or `groups`. `log_z` is -inf if those conflict."""

    normalizers: Array
    _codes: Indices | None
    _masses: Array
    _tilt: BlockedTilt | None

    def __post_init__(self) -> None:
        super().__post_init__()
        problem, size = self.problem, self.matrix.shape[1]
        self._codes, self._masses = problem.groups or (None, np.ones(1))
        self._base = np.full(size, 1 / size) if self.log_base is None else np.exp(self.log_base)
        self._active_mask, totals = problem.get_active_mask(), self._sum_groups(self._base)
        lower, upper = problem.ratio_bounds
        self._mean_ratios = np.where(self._masses > 0, self._masses / totals, 1.0)
        is_outside = np.abs(np.log(np.clip(self._mean_ratios, lower, upper) / self._mean_ratios))
        # An outcome that was excluded has a ratio of zero.
        is_excluded = lower > 0 and totals.sum() < 1 - 1e3 * MASS_TOLERANCE
        self._is_feasible = bool((is_outside <= MASS_TOLERANCE).all()) and not is_excluded
        self.normalizers, self._tilt = np.zeros(len(totals)), None

    def cache_uniform_tilt(self, zeros: Array, means: Array) -> None:
        """Do nothing, since the groups make the weights differ from the base."""

    def __call__(self, multipliers: Array) -> BlockedTilt:
        previous = self._tilt
        if previous and previous.multipliers is multipliers:
            return previous
        exponent = -multipliers @ self.matrix
        if self._active_mask is not None:
            exponent[~self._active_mask] = exponent[self._active_mask.argmax()]
        shift = (previous.multipliers - multipliers).dot(previous.mean) if previous else 0.0
        offsets = np.zeros(len(self._masses))
        if self._codes is not None:  # Each group is measured from its maximum, so that `ν` keeps its digits.
            offsets.fill(exponent.min())
            np.maximum.at(offsets, self._codes, exponent)
            exponent -= offsets[self._codes]
        normalizers = self._normalize_groups(exponent, self.normalizers + shift - offsets)
        self.normalizers = normalizers + offsets
        mean = self.matrix @ self._buffer
        exponent -= self._expand_groups(normalizers)
        kl = self._buffer.dot(exponent.clip(*np.log(self.problem.ratio_bounds), out=exponent))
        log_z = -float(kl + multipliers.dot(mean)) if self._is_feasible else -math.inf
        self._tilt = tilt = BlockedTilt(self, multipliers, log_z, mean)
        return tilt

    def get_weights(self, multipliers: Array) -> Array:
        self(multipliers)
        return self._buffer

    def compute_covariance(self, tilt: BlockedTilt) -> Array:
        matrix, weights = self.matrix, self.get_weights(tilt.multipliers) * self._is_unclipped
        totals = self._sum_groups(weights)
        if self._codes is None:
            sums = (matrix @ weights)[:, None]
        else:
            from scipy.sparse import csr_array

            pointers, shape = np.arange(len(weights) + 1), (len(weights), len(totals))
            membership = csr_array((weights, self._codes, pointers), shape=shape)

            def sum_block(columns: slice, block: MatrixBlock) -> Any:
                product = block @ membership[columns]
                return product.toarray() if matrix.is_sparse else product

            sums = matrix.reduce_blocks(sum_block, np.add)
        sums = np.where(totals > 0, (sums - np.outer(tilt.mean, totals)) / np.sqrt(totals), 0.0)
        covariance = self.sum_deviation_products(tilt.mean, weights)
        ranges = (self.maxima - tilt.mean) * (tilt.mean - self.minima)
        ridge = RIDGE * (covariance.diagonal() + np.abs(ranges))
        return np.asarray(covariance - sums @ sums.T + np.diag(ridge))

    def _sum_groups(self, values: Array) -> Array:
        if self._codes is None:
            return values.sum(keepdims=True)
        return np.bincount(self._codes, values, len(self._masses)).astype(float)

    def _expand_groups(self, values: Array) -> Array:
        return values if self._codes is None else values[self._codes]

    def _normalize_groups(self, exponent: Array, start: Array) -> Array:
        """Find each `ν` by bracketed Newton steps in `exp(-ν)`, in which the mass is piecewise linear."""
        masses, weights = self._masses, self._buffer
        low, high = (end - np.log(self._mean_ratios) for end in (exponent.min(), exponent.max()))
        if self.problem.ratio_bounds == UNBOUNDED_RATIO:
            start = high  # One Newton step from here is exact.
        normalizers, ratios = np.clip(np.nan_to_num(start), low, high), np.empty(len(weights))
        step = np.full(len(masses), np.inf)
        for _ in range(MAX_NORMALIZATION_STEPS if self._is_feasible else 1):
            if np.abs(step).max() < 1:
                ratios *= self._expand_groups(np.exp(-step))
            else:
                np.exp(np.subtract(exponent, self._expand_groups(normalizers), out=ratios), out=ratios)
            self._is_unclipped = ratios.clip(*self.problem.ratio_bounds, out=weights) == ratios
            weights *= self._base
            totals = self._sum_groups(weights)
            if (is_done := np.abs(totals - masses) <= MASS_TOLERANCE * masses).all():
                break
            low, high = (
                np.where(totals > masses, normalizers, low),
                np.where(totals < masses, normalizers, high),
            )
            unclipped = self._sum_groups(weights * self._is_unclipped)
            newton = normalizers + np.log(unclipped / (masses - (totals - unclipped)))
            is_inside = (low < newton) & (newton < high)
            step = np.where(is_done, 0.0, np.where(is_inside, newton, low / 2 + high / 2) - normalizers)
            normalizers = normalizers + step
            if not step.any():
                break
        weights *= self._expand_groups(np.where(masses > 0, masses / totals, 0.0))
        return normalizers
