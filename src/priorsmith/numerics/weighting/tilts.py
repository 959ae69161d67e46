"""The moments of `p = base exp(-λ·a) / Z` that the dual solver needs, in few passes over the matrix.

A mean costs one pass and a covariance several, so the last covariance is updated by the BFGS formula for as
long as it predicts the change in the means.
"""

import bisect
import math
from dataclasses import dataclass, field

import numpy as np

from ..arrays import Array, Values
from .matrix import MatrixBlock
from .problem import WeightingProblem

#: The residual tolerance, relative to each row's spread under the solution.
TOLERANCE = 2e-11
#: The residual tolerance in the original units, unless rounding error is larger.
ABSOLUTE_TOLERANCE = 8e-11
#: The typical error of a long sum, relative to the magnitude of its terms.
SUMMATION_NOISE = 4e-15
#: A covariance costs about `COVARIANCE_PASSES + row_count / ROWS_PER_PASS` passes, measured on dense rows.
COVARIANCE_PASSES, ROWS_PER_PASS = 1.5, 25
#: The steps that remain after an exact covariance, near the optimum.
NEWTON_STEPS = 3
#: For `|x|` up to each limit, the Taylor series of `exp(x)` of that degree is accurate to 3e-14, and faster.
TAYLOR_LIMITS = (2.4e-7, 5.6e-5, 9e-4, 5e-3)
#: A row's root mean square approximates `E|a|` if no entry is more than this many times as large.
MAX_CREST_FACTOR = 32
#: Keeps a division by a zero variance finite.
MIN_VARIANCE = 1e-300
#: A covariance factor needs dense rows, which is too slow for a sparse matrix with more rows than this.
MAX_SPARSE_FACTOR_ROWS = 50

#: Sums over blocks: the log of their common scale, the total weight, and the weighted sum of each row.
type _BlockSums = tuple[float, float, Array]


def _merge_sums(a: _BlockSums, b: _BlockSums) -> _BlockSums:
    if a[0] < b[0]:
        a, b = b, a
    ratio = math.exp(b[0] - a[0]) if b[1] else 0.0
    return a[0], a[1] + ratio * b[1], a[2] + ratio * b[2]


def _compute_r_factor(*parts: Array) -> Array:
    """Return the triangular factor of the QR decomposition of the stacked `parts`."""
    return np.asarray(np.linalg.qr(np.vstack(parts), mode="r"))


def _weight_deviations(block: Array, mean: Array, weights: Array) -> Array:
    deviations = block - mean[:, None]
    deviations *= np.sqrt(weights)
    return deviations


def _multiply_by_exp(weights: Array, x: Array) -> bool:
    """Multiply `weights` by `exp(x)` in place and return True, if a short Taylor series is accurate."""
    degree = bisect.bisect(TAYLOR_LIMITS, max(x[x.argmax()], -x[x.argmin()])) + 1
    if degree > len(TAYLOR_LIMITS):
        return False
    series = x / math.factorial(degree) if degree > 1 else x
    for power in range(degree - 1, 0, -1):
        series += 1 / math.factorial(power)
        series *= x
    series *= weights
    weights += series
    return True


@dataclass(eq=False)
class TiltEvaluator:
    """Evaluates the tilts of one standardized problem. They share a buffer that holds the latest weights.

    Attributes:
        minima: The minimum of each row, or of a subsample of it.
        maxima: The maximum.
        units: The scale by which each row was divided.
        is_exact: Whether to recompute every weight and covariance, and to provide the covariance factor.
        curvature: The latest covariance, with the multipliers and the means at which it holds.
        normalizers: The latest log normalizer of each group, if the evaluator has groups.
    """

    problem: WeightingProblem
    minima: Array
    maxima: Array
    units: Array | float = 1.0
    is_exact: bool = False
    curvature: tuple[Array, Array, Array] | None = None
    normalizers: Array | None = None
    _latest: tuple[Array, _BlockSums] | None = None
    #: For each block, by its first column: its slice of the buffer, and the log of the scale used there.
    _log_scales: dict[int | None, tuple[slice, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.matrix, self.log_base = self.problem.matrix, self.problem.log_base
        self.max_magnitudes = np.maximum(self.maxima, -self.minima)
        self._buffer = np.empty(self.matrix.shape[1])

    def __call__(self, multipliers: Array) -> BlockedTilt:
        log_scale, total, row_sums = self._compute_sums(multipliers)
        log_count = math.log(len(self._buffer)) if self.log_base is None else 0.0
        log_z = log_scale + math.log(total) - log_count if total > 0 else math.nan
        return BlockedTilt(self, multipliers, log_z, row_sums / total)

    def cache_uniform_tilt(self, zeros: Array, means: Array) -> None:
        """Record the known `means` at the multipliers `zeros` for a uniform base, which saves a pass."""
        self._buffer.fill(1 / len(self._buffer))
        self._latest = zeros, (math.log(len(self._buffer)), 1.0, means)

    def get_weights(self, multipliers: Array) -> Array:
        """Return the shared buffer, holding the normalized weights for `multipliers`."""
        log_scale, total, row_sums = self._compute_sums(multipliers)
        if total != 1 or any(block_scale != log_scale for _, block_scale in self._log_scales.values()):
            log_total = log_scale + math.log(total) if total > 0 else math.nan
            for key, (columns, block_scale) in self._log_scales.items():
                self._buffer[columns] *= math.exp(block_scale - log_scale) / np.float64(total)
                self._log_scales[key] = columns, log_total
            self._latest = multipliers, (log_total, 1.0, row_sums / total)
        return self._buffer

    def compute_covariance(self, tilt: BlockedTilt) -> Array:
        """Return the exact Hessian of `log_z` at `tilt`."""
        matrix, mean = self.matrix, tilt.mean
        if self.log_base is None and not (tilt.multipliers.any() or self.is_exact or matrix.is_sparse):
            gram: Array = matrix.reduce_blocks(lambda _, block: block @ block.T, np.add)
            return gram / matrix.shape[1] - mean[:, None] * mean
        return self.sum_deviation_products(mean, self.get_weights(tilt.multipliers), mean)

    def sum_deviation_products(self, center: Array, weights: Array, row_sums: Array | None = None) -> Array:
        """Return `Σ weights (a - center)(a - center)ᵀ`. `row_sums` is `matrix @ weights`, if it is known."""
        matrix = self.matrix
        if matrix.is_sparse:
            gram: Array = matrix.reduce_blocks(
                lambda at, block: ((block * weights[at]) @ block.T).toarray(), np.add
            )
            row_sums = matrix @ weights if row_sums is None else row_sums
            cross = np.outer(center, row_sums - center * (weights.sum() / 2))
            return np.asarray(gram - cross - cross.T)

        def square_block(columns: slice, block: MatrixBlock) -> Values:
            deviations = _weight_deviations(block, center, weights[columns])
            return deviations @ deviations.T

        return matrix.reduce_blocks(square_block, np.add)

    def _compute_sums(self, multipliers: Array) -> _BlockSums:
        small_step = None
        if self._latest is not None:
            if multipliers is self._latest[0]:
                return self._latest[1]
            step = self._latest[0] - multipliers
            if self._log_scales and not self.is_exact:
                small_step = step if np.abs(step).dot(self.max_magnitudes) < 2 * TAYLOR_LIMITS[-1] else None

        def sum_block(columns: slice, block: MatrixBlock) -> _BlockSums:
            weights = self._buffer[columns]
            if small_step is not None and _multiply_by_exp(weights, small_step @ block):
                log_scale = self._log_scales[columns.start][1]
            else:
                exponent = -multipliers @ block
                if self.log_base is not None:
                    exponent += self.log_base[columns]
                log_scale = float(exponent[exponent.argmax()])
                exponent -= log_scale if log_scale > -math.inf else 0.0
                np.exp(exponent, out=weights)
            self._log_scales[columns.start] = columns, log_scale
            return log_scale, float(np.add.reduce(weights)), block @ weights

        self._latest = multipliers, self.matrix.reduce_blocks(sum_block, _merge_sums, is_matvec=True)
        return self._latest[1]


@dataclass(eq=False)
class BlockedTilt:
    """The `Tilt` for one vector of multipliers."""

    evaluator: TiltEvaluator
    multipliers: Array
    log_z: float
    mean: Array
    _residual_scale: Array | None = None

    def compute_covariance(self) -> Array:
        previous = self.evaluator.curvature
        if previous is not None and previous[1] is self.multipliers:
            return previous[0]
        covariance = None if previous is None or self.evaluator.is_exact else self._update_bfgs(*previous)
        if covariance is None:
            covariance = self.evaluator.compute_covariance(self)
        self.evaluator.curvature = covariance, self.multipliers, self.mean
        return covariance

    def compute_covariance_factor(self) -> Array | None:
        matrix = self.evaluator.matrix
        is_available = self.evaluator.is_exact and type(self.evaluator) is TiltEvaluator
        if not is_available or (matrix.is_sparse and len(self.mean) > MAX_SPARSE_FACTOR_ROWS):
            return None
        weights = self.evaluator.get_weights(self.multipliers)

        def factor_block(columns: slice, block: MatrixBlock) -> Array:
            if not matrix.is_sparse:
                return _compute_r_factor(_weight_deviations(block, self.mean, weights[columns]).T)
            chunks = filter(len, np.array_split(np.arange(block.shape[1]), len(self.mean)))
            parts = (
                _weight_deviations(block[:, c].toarray(), self.mean, weights[columns][c]).T for c in chunks
            )
            return _compute_r_factor(*map(_compute_r_factor, parts))

        return matrix.reduce_blocks(factor_block, _compute_r_factor)

    def compute_residual_scale(self) -> Array:
        """Return the lesser of `E|a|` and the sd, limited by `ABSOLUTE_TOLERANCE` and `SUMMATION_NOISE`."""
        if self._residual_scale is None:
            evaluator, mean = self.evaluator, self.mean
            variance = np.abs(self.compute_covariance().diagonal())
            # This bound on any variance keeps a stale covariance from hiding that an event has become rare.
            max_variance = (evaluator.maxima - mean) * (mean - evaluator.minima)
            magnitude = np.sqrt(np.minimum(variance, max_variance) + mean * mean)
            if evaluator.is_exact or not (MAX_CREST_FACTOR * magnitude >= evaluator.max_magnitudes).all():
                weights = evaluator.get_weights(self.multipliers)
                magnitude = evaluator.matrix.reduce_blocks(lambda at, block: abs(block) @ weights[at], np.add)
            limit = ABSOLUTE_TOLERANCE / TOLERANCE / evaluator.units
            scale = np.minimum(np.minimum(magnitude, np.sqrt(variance)), limit)
            self._residual_scale = np.maximum(scale, SUMMATION_NOISE / TOLERANCE * magnitude)
        return self._residual_scale

    def _update_bfgs(self, covariance: Array, multipliers: Array, mean: Array) -> Array | None:
        """Return the BFGS update of an earlier covariance, or None if an exact one would save passes."""
        step, change = self.multipliers - multipliers, mean - self.mean
        predicted = covariance.dot(step)
        residual, variances = change - predicted, covariance.diagonal() + MIN_VARIANCE
        error = math.sqrt(abs(residual.dot(residual / variances)))
        if error < TOLERANCE:
            return covariance
        # Each further step should shrink the residual by the relative prediction error of this one.
        rate = error / math.sqrt(abs(predicted.dot(predicted / variances)) + MIN_VARIANCE)
        cost = COVARIANCE_PASSES + len(step) / ROWS_PER_PASS + NEWTON_STEPS
        curvature, expected = step.dot(change), step.dot(predicted)
        if not (rate < 1 and error * rate**cost < TOLERANCE and curvature > 0 and expected > 0):
            return None
        pair = np.array((change, predicted))
        return np.asarray(covariance + (pair.T / (curvature, -expected)).dot(pair))
