"""Whether a Gaussian copula meets some of the beliefs, and the range that one statistic can take."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from ...errors import PriorError
from ...numerics.arrays import Array
from ...numerics.completion import complete_correlation
from ...numerics.feasibility import find_minimal_conflict, find_shortest_decimal
from .solver import CopulaProblem, find_minimum

#: The accuracy of a range, which is above the error that `MIN_EIGENVALUE` causes.
RANGE_TOLERANCE = 1e-6
#: The values at which a belief about every pair is tried, for a start inside its range.
TRIAL_VALUES = np.array([0.0, *(sign * tenths / 20 for tenths in range(1, 20) for sign in (1, -1))])


def _find_matrix(bounds: Array) -> Array | None:
    try:
        return complete_correlation(*bounds, needs_optimum=False)
    except PriorError:
        return None


class CopulaFeasibility:
    """Feasibility of subsets of the beliefs of `problem`."""

    def __init__(self, problem: CopulaProblem) -> None:
        self.problem, self.beliefs = problem, problem.beliefs
        self._conflicts: list[set[int]] = []

    def _build_bounds(self, indices: Sequence[int]) -> Array:
        return self.problem.build_bounds(self.problem.select_beliefs(indices))

    def is_infeasible(self, indices: Sequence[int]) -> bool:
        if any(conflict.issubset(indices) for conflict in self._conflicts):
            return True
        try:
            is_infeasible = complete_correlation(*self._build_bounds(indices), needs_optimum=False) is None
        except PriorError:
            return False
        self._conflicts += [set(indices)] * is_infeasible
        return is_infeasible

    def order_beliefs(self) -> list[int]:
        """Return the indices, with those among a minimal conflicting set of variables first."""
        names, all_indices = [*self.problem.priors], range(len(self.beliefs))
        bounds = self._build_bounds(all_indices)
        kept = find_minimal_conflict(
            range(len(names)),
            lambda rows: bool(rows) and _find_matrix(bounds[:, *np.ix_(rows, rows)]) is None,
        )
        members = {names[row] for row in kept}
        is_among = [any(map(members.issuperset, pairs)) for pairs in self.problem.pairs]
        self.is_infeasible([*compress(all_indices, is_among)])
        return sorted(all_indices, key=lambda index: not is_among[index])

    def compute_range(self, index: int, other_indices: Sequence[int]) -> tuple[float, float] | None:
        problem, belief, pairs = self.problem, self.beliefs[index], self.problem.pairs[index]
        if len(pairs) > 1:
            others = problem.select_beliefs(other_indices)

            def allows_value(value: float) -> bool:
                trial = replace(belief, lower=value, upper=value)
                return _find_matrix(problem.build_bounds([*others, *((trial, p) for p in pairs)])) is not None

            start = next(filter(allows_value, TRIAL_VALUES.tolist()), None)
            return (
                None
                if start is None
                else _round_ends(*(_bisect(allows_value, start, end) for end in (-1, 1)))
            )
        bounds, (row, column) = self._build_bounds(other_indices), map(problem.indices.__getitem__, pairs[0])
        if (matrix := _find_matrix(bounds)) is None:
            return None

        def allows_correlation(rho: float) -> bool:
            bounds[:, row, column] = bounds[:, column, row] = rho
            return _find_matrix(bounds) is not None

        limits, curve = np.clip(bounds[:, row, column], -1, 1).tolist(), problem.build_curve(belief, pairs[0])
        low, high = (_bisect(allows_correlation, float(matrix[row, column]), end) for end in limits)

        def find_extreme(sign: float) -> float:
            return curve(
                find_minimum(lambda x: math.inf if math.isnan(curve(x)) else sign * curve(x), low, high)
            )

        return _round_ends(find_extreme(1.0), find_extreme(-1.0))


def _bisect(is_allowed: Callable[[float], bool], inside: float, limit: float) -> float:
    """Return the end, between `inside` and `limit`, of the interval on which `is_allowed` holds."""
    outside = limit + math.copysign(min(3 * RANGE_TOLERANCE, abs(inside - limit)), inside - limit)
    if is_allowed(outside):
        return limit
    while abs(outside - inside) > RANGE_TOLERANCE / 10:
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if is_allowed(middle) else (inside, middle)
    return inside


def _round_ends(*ends: float) -> tuple[float, float]:
    errors = [RANGE_TOLERANCE * min(1.0, 10 * abs(end)) + 1e-12 for end in ends]
    low, high = (
        find_shortest_decimal(end - error, end + error) for end, error in zip(ends, errors, strict=True)
    )
    return low, high
