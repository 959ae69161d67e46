"""Which beliefs about a table conflict, and the values of one belief for which `reweight` succeeds."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ...beliefs.constraints import Belief
from ...beliefs.derived import TailMean
from ...beliefs.expressions import Expression
from ...beliefs.statistics import Dispersion, Expectation, Moment, Quantile
from ...distributions.rows import WeightedRows
from ...errors import InputError
from ...numerics.arrays import Array, Mask
from ...numerics.feasibility import find_shortest_decimal, find_supremum
from ...numerics.weighting.problem import UNBOUNDED_RATIO, FeasibilityChecker
from .constraints import BaseRows, RowConstraints
from .solver import solve_reweight

#: The fine and the coarse tolerance of bisection, relative to the range of the column. The coarse one applies
#: above `LARGE_MATRIX_ENTRIES`, and where each step is a search. Both err toward a narrower range.
TOLERANCES, LARGE_MATRIX_ENTRIES = (1e-8, 1e-3), 100_000
#: The ends that a smooth search finds are rounded by up to this fraction of their distance.
RANGE_ROUNDING = 1e-6
#: The relative accuracy of a recommended bound on the weight ratio, and the most extreme one.
RATIO_TOLERANCE, MAX_RATIO = 0.005, 1e12


class ReweightingFeasibility:
    """A `FeasibilityTest` that treats each subset of the beliefs of `failed` as a separate call.

    A subset whose constraints all occur in `failed` reuses that matrix.
    """

    def __init__(self, failed: RowConstraints) -> None:
        self.beliefs, self.base, self._failed = failed.beliefs, failed.base, failed
        self._row_indices = {constraint: row for row, constraint in enumerate(failed.constraints)}
        self._verdicts: dict[tuple[Belief, ...], bool] = {}

    def rank_beliefs(self) -> tuple[Mask, Array]:
        """Return whether each belief has a linear constraint that no row can meet, and how extreme it is."""
        checker = self._failed.checker
        mask, distances = checker.unattainable_mask, checker.measure_distances()
        rows = [[self._row_indices[part] for part in parts or ()] for parts in self._failed.parts]
        return np.array([mask[r].any() for r in rows]), np.array([distances[r].max(initial=0) for r in rows])

    def is_infeasible(self, indices: Sequence[int]) -> bool:
        return self._has_conflict([self.beliefs[index] for index in indices])

    def _has_conflict(self, beliefs: Sequence[Belief]) -> bool:
        if (key := tuple(beliefs)) not in self._verdicts:
            try:
                verdict = self._test_constraints(RowConstraints(self.base, beliefs))
            except InputError:  # Some of the beliefs make another undefined, as sd = 0 does a skewness.
                verdict = True
            self._verdicts[key] = verdict
        return self._verdicts[key]

    def _test_constraints(self, constraints: RowConstraints) -> bool:
        rows = [self._row_indices[part] for part in constraints.constraints if part in self._row_indices]
        if self._failed.checker.unattainable_mask[rows].any():
            return True
        if not constraints.is_linear:
            result = solve_reweight(self.base, constraints.beliefs, is_global=False)
            # An inaccurate solution is no conflict, but a condition that has no weight is.
            return not (result.value or any(math.isfinite(row.achieved) for row in result.missed_rows))
        solution, is_infeasible = constraints.optimize_groups()
        if not (solution or is_infeasible):
            checker, rows = self._get_checker(constraints)
            is_infeasible = checker.is_infeasible(rows)
        return is_infeasible or bool(self._find_empty_condition(constraints))

    def find_empty_condition(self, beliefs: Sequence[Belief]) -> Expression | None:
        return self._find_empty_condition(RowConstraints(self.base, beliefs))

    def _find_empty_condition(self, constraints: RowConstraints) -> Expression | None:
        """Return a condition that the linear `constraints` force to zero, if they are otherwise feasible."""
        if constraints.empty_condition or not constraints.conditions:
            return constraints.empty_condition
        checker, rows = self._get_checker(constraints)
        if checker.is_infeasible(rows):
            return None
        weights = np.where(checker.find_forced_zeros(rows), 0.0, self.base.rows.weights)
        return self.base.rows.sample.find_empty_event(constraints.conditions, weights)

    def find_ratio_bound(self, side: int) -> float | None:
        """Return nearly the tightest feasible minimum (`side` 0) or maximum (1) of the weight ratio."""
        bounds, sign = list(self.base.ratio_bounds), 2 * side - 1

        def is_feasible(distance: float) -> bool:
            bounds[side] = math.exp(sign * distance)
            base = BaseRows(self.base.rows, (bounds[0], bounds[1]))
            constraints = RowConstraints(base, self.beliefs)
            if constraints.is_linear:
                return bool(constraints.optimize_weights(is_quick=True)[0])
            return bool(solve_reweight(base, self.beliefs, is_global=False).value)

        low, high = abs(math.log(bounds[side])), math.log(MAX_RATIO)
        if not is_feasible(high):
            return None
        while high - low > RATIO_TOLERANCE:
            middle = min(low + 1, (low + high) / 2) if high > low + 4 and low < 4 else (low + high) / 2
            low, high = (low, middle) if is_feasible(middle) else (middle, high)
        return find_shortest_decimal(*sorted(math.exp(sign * (high + k * RATIO_TOLERANCE)) for k in (0, 2)))

    def compute_range(self, index: int, other_indices: Sequence[int]) -> tuple[float, float] | None:
        belief, others = self.beliefs[index], [self.beliefs[other] for other in other_indices]
        statistic, values = belief.statistic, self.base.rows.get_support_values(belief.components[0]) * 1.0
        if not len(values):
            return None
        if not (others or belief.versus) and self.base.ratio_bounds == UNBOUNDED_RATIO:
            if isinstance(statistic, Expectation | Quantile | TailMean):
                return float(values.min()), float(values.max())
            if isinstance(statistic, Dispersion):
                return 0.0, float(np.ptp(values) / 2) ** statistic.degree
        joint, rest = RowConstraints(self.base, [*others, belief]), RowConstraints(self.base, others)
        is_smooth = not joint.is_linear and self.base.ratio_bounds == UNBOUNDED_RATIO
        if is_smooth and (ends := rest.compute_smooth_range(belief)):
            error = RANGE_ROUNDING * (ends[1] - ends[0])
            ends = (
                find_shortest_decimal(ends[0] - error, ends[0] + error),
                find_shortest_decimal(ends[1] - error, ends[1] + error),
            )
            return self._confirm_range(belief, others, *ends)
        # If the constraints of the others depend on this belief's value, they are rebuilt for each value.
        if not joint.is_linear or joint.parts[:-1] != rest.parts:
            return self._search_range(belief, others, values, belief.is_equality, joint.is_linear)
        if belief.versus or joint.conditions or not isinstance(statistic, Moment):
            return self._search_range(belief, others, values, is_point=False, is_linear=True)
        checker, (*rows, row) = self._get_checker(joint)
        if self._has_conflict(others):
            return None
        lower, upper = (
            math.copysign(abs(e) ** (1 / statistic.power), e) for e in checker.compute_range(row, rows)
        )
        return None if math.isnan(lower) else (lower, upper)

    def _search_range(
        self, belief: Belief, others: list[Belief], values: Array, is_point: bool, is_linear: bool
    ) -> tuple[float, float] | None:
        """Bisect on `belief` restated as a one-sided bound, or as an equality if `is_point`."""
        is_attainable = partial(self._is_attainable, belief, others)
        if belief.statistic.is_support_point and not belief.versus:
            points = np.unique(values).tolist()
            start = bisect.bisect_left(points, True, key=lambda value: is_attainable(value, -1))
            stop = bisect.bisect_left(points, True, key=lambda value: not is_attainable(value, 1))
            return (points[start], points[stop - 1]) if start < stop else None
        solved = None if self._has_conflict(others) else solve_reweight(self.base, others).value
        rows = WeightedRows(self.base.rows.sample, solved[0].weights) if solved else None
        if not (rows and math.isfinite(center := rows.evaluate_belief(belief))):
            return None
        step = (float(np.ptp(values)) or 1.0) ** belief.statistic.degree
        is_large = len(self.base.rows.weights) * len(self.beliefs) > LARGE_MATRIX_ENTRIES
        tolerance = TOLERANCES[is_large or not is_linear or self.base.ratio_bounds != UNBOUNDED_RATIO]

        def find_limit(sign: float) -> float:
            def bound_supremum(value: float) -> float | None:
                is_inside = value == sign * center or is_attainable(sign * value, 0 if is_point else sign)
                return None if is_inside else value

            return sign * find_supremum(bound_supremum, sign * center, step, tolerance) + 0.0

        return self._confirm_range(belief, others, find_limit(-1), find_limit(1))

    def _confirm_range(
        self, belief: Belief, others: list[Belief], lower: float, upper: float
    ) -> tuple[float, float] | None:
        """Test the interior, since the feasible set of beliefs that are not linear can be disconnected."""
        side = math.isinf(belief.upper) - math.isinf(belief.lower)
        probes = np.linspace(lower, upper, 11)[1::4].tolist() if math.isfinite(upper - lower) else []
        is_valid = probes and all(self._is_attainable(belief, others, value, side) for value in probes)
        return (lower, upper) if is_valid else None

    def _is_attainable(self, belief: Belief, others: list[Belief], value: float, sign: float) -> bool:
        """Return whether the statistic can equal `value`, or pass it in the direction of a nonzero `sign`."""
        minimum, maximum = (-math.inf, math.inf) if belief.versus else belief.statistic.natural_range
        lower, upper = sorted((value, sign * math.inf if sign else value))
        restated = replace(belief, lower=lower, upper=upper)
        return lower <= maximum and upper >= minimum and not self._has_conflict([*others, restated])

    def _get_checker(self, constraints: RowConstraints) -> tuple[FeasibilityChecker, list[int]]:
        """Return a checker whose matrix has these constraints, and their row indices in it."""
        if all(part in self._row_indices for part in constraints.constraints):
            return self._failed.checker, [self._row_indices[part] for part in constraints.constraints]
        return constraints.checker, list(range(len(constraints.constraints)))
