"""Whether any weights on a set of outcomes meet bounds on their expectations, with a certificate if not.

Each test is a projection onto the cone of the matrix's columns, by non-negative least squares. Unlike a
linear program, that is accurate to rounding and invariant to the scale of a column, so it distinguishes a
probability of 1e-10 from one of 2e-10. The residual of the projection is a Farkas certificate.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from ..errors import ConvergenceError
from .arrays import Array, Indices, Mask

#: A violation below this, in units of the row's scale, is rounding error.
FEASIBILITY_TOLERANCE = 1e-11
#: A face certificate excludes the outcomes on which it exceeds this. A later one may exclude the others.
EXCLUSION_THRESHOLD = 1e-8
#: The penalty on total weight in the search for a face, so that weights of 1e16 cannot exploit rounding.
WEIGHT_PENALTY = 1e-9
#: The number of columns in the first working set, and the most that one iteration adds.
WORKING_SET_SIZE = 3000
#: Columns are normalized, which makes their selection scale-invariant, in matrices up to this size.
MAX_NORMALIZED_ENTRIES = 40_000_000
MAX_ITERATIONS = 200


@dataclass(frozen=True)
class InfeasibilityCertificate:
    """A combination `g = multipliers·a - offset` that is at least `margin` on every outcome.

    Weights that met the bounds would give E[g] <= 0. So a positive margin shows that there are none, and a
    margin of zero shows that outcomes with g > 0 can have no weight.
    """

    multipliers: Array
    offset: float
    margin: float


class FeasibilitySystem:
    """The bounds `lower <= matrix @ p <= upper` on weights `p` that sum to one.

    `matrix` may be dense, sparse or memory-mapped, and a large one is never copied. `scale` is each row's
    typical distance from its bound. Only the outcomes in `allowed_mask`, by default all, may have weight.
    """

    def __init__(
        self, matrix: Any, lower: Array, upper: Array, scale: Array, allowed_mask: Mask | None = None
    ):
        self.matrix = matrix
        self.allowed_mask = np.ones(matrix.shape[1], dtype=bool) if allowed_mask is None else allowed_mask
        above, below = np.flatnonzero(upper < np.inf), np.flatnonzero((lower > -np.inf) & (lower != upper))
        self.rows, self.bounds = np.concatenate((above, below)), np.concatenate((upper[above], lower[below]))
        self.scale = scale[self.rows]
        slack_signs = np.concatenate((1.0 * (lower != upper)[above], -np.ones(len(below))))
        self.slack_columns = np.diag(slack_signs)[:, slack_signs != 0]
        self.column_norms: Array | float = 1.0
        if isinstance(matrix, np.ndarray) and len(self.rows) * matrix.shape[1] <= MAX_NORMALIZED_ENTRIES:
            self.column_norms = np.abs(self._get_scaled_columns(slice(None))).max(axis=0, initial=1.0)

    def _get_scaled_columns(self, indices: Indices | slice) -> Array:
        block = self.matrix[:, indices]
        block = block.toarray() if hasattr(block, "toarray") else block
        return np.asarray((block[self.rows] - self.bounds[:, None]) / self.scale[:, None])

    def _build_certificate(self, direction: Array, margin: float = 0.0) -> InfeasibilityCertificate:
        weights = direction / self.scale
        multipliers = np.bincount(self.rows, weights, minlength=self.matrix.shape[0]).astype(float)
        return InfeasibilityCertificate(multipliers, float(weights.dot(self.bounds)), margin)

    def _evaluate_certificate(self, certificate: InfeasibilityCertificate) -> Array:
        """Return the combination `g` on each outcome, divided by the norm of its column."""
        return np.asarray((certificate.multipliers @ self.matrix - certificate.offset) / self.column_norms)

    def _project_onto_cone(self, target: Array, build_last_row: Callable[[Array], Array]) -> Array:
        """Return the residual of projecting `target` onto the cone, by column generation.

        `build_last_row` maps the normalizing factors of the columns to one further row.
        """
        from scipy.optimize import nnls

        candidates = np.flatnonzero(self.allowed_mask)
        working, previous_norm = candidates[:: len(candidates) // WORKING_SET_SIZE + 1], math.inf
        slacks = np.vstack((self.slack_columns, build_last_row(np.zeros(self.slack_columns.shape[1]))))
        for _ in range(MAX_ITERATIONS):
            columns = self._get_scaled_columns(working)
            factors = 1 / np.abs(columns).max(axis=0, initial=1.0)
            cone = np.hstack((np.vstack((columns * factors, build_last_row(factors))), slacks))
            try:
                weights, _ = nnls(cone, target, maxiter=30 * cone.shape[1] + 1000)
            except RuntimeError:
                break
            basis = cone[:, weights > 0]
            residual: Array = target - basis.dot(weights[weights > 0])
            # A second projection gives a small residual its full relative accuracy.
            residual -= basis.dot(np.linalg.lstsq(basis, residual)[0])
            norm = float(np.linalg.norm(residual))
            # The norm must decrease, or columns whose gain is rounding error would cycle.
            if not FEASIBILITY_TOLERANCE < norm < previous_norm or len(working) == len(candidates):
                return residual
            last_row = build_last_row(np.broadcast_to(1 / self.column_norms, self.allowed_mask.shape))
            gains = self._evaluate_certificate(self._build_certificate(residual[:-1] / norm))
            gains += residual[-1] / norm * last_row
            gains[working] = gains[~self.allowed_mask] = 0.0
            entering = np.flatnonzero(gains > FEASIBILITY_TOLERANCE / 10)
            if not len(entering):
                return residual
            if len(entering) > WORKING_SET_SIZE:
                entering = entering[np.argpartition(gains[entering], -WORKING_SET_SIZE)[-WORKING_SET_SIZE:]]
            working, previous_norm = np.concatenate((working[weights[: len(working)] > 0], entering)), norm
        raise ConvergenceError("the feasibility test of the constraints did not converge")

    def find_infeasibility_certificate(self) -> InfeasibilityCertificate | None:
        """Return a certificate that no weights meet the bounds, or None if some do."""
        if not self.allowed_mask.any():
            return self._build_certificate(np.zeros(len(self.rows)), 1.0)
        residual = self._project_onto_cone(np.append(np.zeros(len(self.rows)), 1.0), lambda factors: factors)
        if (norm := float(np.linalg.norm(residual))) > FEASIBILITY_TOLERANCE:
            return self._build_certificate(-residual[:-1] / norm, float(residual[-1]) / norm)
        return None

    def find_face_certificate(self) -> InfeasibilityCertificate | None:
        """Return a certificate that some outcomes must have zero weight, or None if none must.

        All can have positive weight if and only if minus the sum of the columns lies in their cone.
        """
        if not (len(self.rows) and self.allowed_mask.any()):
            return None
        weights = self.allowed_mask / self.column_norms / self.allowed_mask.sum()
        centroid = ((self.matrix @ weights)[self.rows] - self.bounds * weights.sum()) / self.scale
        target = np.append(-centroid, 0.0)
        direction = -self._project_onto_cone(target, lambda row: np.full(len(row), WEIGHT_PENALTY))[:-1]
        norm, slack_values = np.linalg.norm(direction), direction.dot(self.slack_columns)
        if norm <= FEASIBILITY_TOLERANCE or (slack_values < -FEASIBILITY_TOLERANCE * norm).any():
            return None
        certificate = self._build_certificate(direction / norm)
        values = self._evaluate_certificate(certificate)[self.allowed_mask]
        is_valid = values.min() >= -FEASIBILITY_TOLERANCE and values.max() > EXCLUSION_THRESHOLD
        return certificate if is_valid else None

    def find_excluded_outcomes(self, certificate: InfeasibilityCertificate) -> Mask:
        """Return the outcomes that a face certificate excludes. Without them, there may be another face."""
        return self.allowed_mask & (self._evaluate_certificate(certificate) > EXCLUSION_THRESHOLD)


def find_minimal_conflict(indices: Sequence[int], is_infeasible: Callable[[list[int]], bool]) -> list[int]:
    """Return an irreducible infeasible subset of `indices`, which must be infeasible as a whole.

    QuickXplain finds k members among n in about 2 k log(n / k) tests. Earlier indices are preferred.
    """

    def find_required(kept: list[int], candidates: list[int], has_grown: bool) -> list[int]:
        if has_grown and is_infeasible(sorted(kept)):
            return []
        if len(candidates) <= 1:
            return candidates
        first, second = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
        from_second = find_required(kept + first, second, True)
        return find_required(kept + from_second, first, bool(from_second)) + from_second

    return find_required([], list(indices), False)


def find_supremum(
    find_bound: Callable[[float], float | None], start: float, step: float, tolerance: float = 1e-9
) -> float:
    """Return the supremum of a feasible set, or infinity if it exceeds `start` by a billion times `step`.

    `find_bound(value)` returns None if `value` can be reached or exceeded. Otherwise it returns an upper
    bound: `value` itself, or `value - margin / |multiplier|` from an `InfeasibilityCertificate`.
    `tolerance` is relative to the larger of `step` and the result's distance from `start`.
    """
    lower, upper, value, stride = -math.inf, math.inf, start, step
    for _ in range(MAX_ITERATIONS):
        bound = find_bound(value)
        lower, upper = (value, upper) if bound is None else (lower, bound)
        width, distance = upper - lower, abs(value - start)
        if width <= tolerance * max(step, distance) or (distance > 1e9 * step and math.isinf(width)):
            break
        if bound is not None and lower < bound < value:
            value = bound - tolerance * step / 2
        elif math.isinf(width):
            value = upper - stride if math.isinf(lower) else lower + stride
            stride *= min(max(2.0, stride / step), 2.0**14)
        else:
            value = find_shortest_decimal(lower + width / 3, upper - width / 3)
    return math.inf if upper == math.inf else min(lower, upper)


def find_shortest_decimal(lower: float, upper: float) -> float:
    """Return the number with the fewest significant digits in the finite interval `[lower, upper]`."""
    if lower <= 0 <= upper:
        return 0.0
    midpoint = Decimal(lower / 2 + upper / 2)
    roundings = (float(f"{midpoint:.{digits}e}") for digits in range(17))
    return next(value for value in roundings if lower <= value <= upper)
