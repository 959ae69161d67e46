"""Why `solve` or `reweight` returned no weights."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ..beliefs.constraints import Belief
from ..beliefs.expressions import Variable
from ..beliefs.printing import format_expression, format_range
from ..beliefs.statistics import Mean
from ..errors import Advice, AllowedRange, InfeasibleError, InterfacePhrase, PriorError, name_option
from ..methods.result import SolverResult, Status
from ..numerics.arrays import Array, Mask
from ..numerics.weighting.problem import UNBOUNDED_RATIO, WeightingProblem
from ..numerics.weighting.ranges import ScalableChecker
from ..supports import format_exact_number
from .conflicts import Conflict, FeasibilityTest, build_conflict_error, find_conflict
from .messages import explain_nonconvergence

if TYPE_CHECKING:
    from ..methods.reweight.feasibility import ReweightingFeasibility

#: If a range stays below this magnitude, as rates and returns do, a larger value may be a percentage.
MAX_RATE = 2
#: With at least this many beliefs, these are the most tests of a subset of half that size or more, and the
#: most ranges and tests of all beliefs but one. A minimal conflict of k beliefs can need 2 k tests.
MIN_BUDGETED_BELIEFS, MAX_SUBSET_TESTS, MAX_FULL_TESTS = 64, 24, 6
_RATIO_OPTIONS = ("min_weight_ratio", "max_weight_ratio")
_ROUNDING_ADVICE = Advice("The constraints may lie within rounding error of the limit of what the data allow")


class MatrixFeasibility(ScalableChecker):
    """A `FeasibilityTest` in which each row of the matrix is a belief about its mean."""

    @cached_property
    def beliefs(self) -> Sequence[Belief]:
        bounds = zip(self.problem.lower.tolist(), self.problem.upper.tolist(), strict=True)
        return [
            Belief(format_range(f"mean(row_{row})", *ends), Mean(Variable(f"row_{row}")), *ends)
            for row, ends in enumerate(bounds)
        ]


class _BudgetedTest:
    """A `FeasibilityTest` that establishes nothing more about large sets once their budget is spent."""

    def __init__(self, test: FeasibilityTest, unattainable_mask: Mask) -> None:
        self.beliefs, self._test, self._unattainable_mask = test.beliefs, test, unattainable_mask
        self._budgets = [MAX_SUBSET_TESTS, MAX_FULL_TESTS]

    def is_infeasible(self, indices: Sequence[int]) -> bool:
        is_evident = bool(self._unattainable_mask[list(indices)].any())
        return (is_evident or self._spend_budget(len(indices))) and self._test.is_infeasible(indices)

    def compute_range(self, index: int, other_indices: Sequence[int]) -> tuple[float, float] | None:
        return (
            self._test.compute_range(index, other_indices) if self._spend_budget(len(other_indices)) else None
        )

    def _spend_budget(self, size: int) -> bool:
        if len(self.beliefs) < MIN_BUDGETED_BELIEFS or 2 * size < MIN_BUDGETED_BELIEFS:
            return True
        self._budgets[is_full := size >= len(self.beliefs) - 1] -= 1
        return self._budgets[is_full] >= 0


def _find_conflict(test: FeasibilityTest, unattainable_mask: Mask, distances: Array) -> Conflict:
    """Analyze a conflict. If the budget leaves it without a range, try the belief furthest from the base."""
    order = np.argsort(~unattainable_mask, kind="stable").tolist()
    conflict, index = find_conflict(_BudgetedTest(test, unattainable_mask), order), int(distances.argmax())
    if len(order) >= MIN_BUDGETED_BELIEFS and not conflict.is_sufficient:
        others = [other for other in range(len(order)) if other != index]
        if not test.is_infeasible(others) and (ends := test.compute_range(index, others)):
            return Conflict(conflict.indices, AllowedRange(index, *ends), others)
    return conflict


@np.errstate(all="ignore")
def explain_solve_failure(result: SolverResult[object, None], problem: WeightingProblem) -> PriorError:
    if result.status is not Status.INFEASIBLE:
        return explain_nonconvergence(result, _ROUNDING_ADVICE)
    test = MatrixFeasibility(problem)
    return build_conflict_error(
        test.beliefs, _find_conflict(test, test.unattainable_mask, test.measure_distances()), "weighting"
    )


@np.errstate(all="ignore")
def explain_reweight_failure(
    result: SolverResult[object, object], test: ReweightingFeasibility
) -> PriorError:
    beliefs, details = test.beliefs, []
    if result.status is not Status.INFEASIBLE and not test.is_infeasible(range(len(beliefs))):
        return explain_nonconvergence(result, _ROUNDING_ADVICE)
    conflict = _find_conflict(test, *test.rank_beliefs())
    if allowed := conflict.value_range:
        belief = beliefs[allowed.position]
        stated = belief.lower if belief.lower > allowed.upper else belief.upper
        if -MAX_RATE < allowed.lower <= stated / 100 <= allowed.upper < MAX_RATE <= abs(stated):
            details.append(f"Did you mean {stated:g}%?")
    if (condition := test.find_empty_condition([beliefs[index] for index in conflict.indices])) is not None:
        details.append(f"No row with {format_expression(condition)} can have any weight.")
    error = build_conflict_error(
        beliefs, conflict, f"weighting of {test.base.rows.sample.table.name}", details=details
    )
    stated_bounds, advice = [], []
    for side, (name, bound) in enumerate(zip(_RATIO_OPTIONS, test.base.ratio_bounds, strict=True)):
        if bound != UNBOUNDED_RATIO[side]:
            stated_bounds.append(_name_number(name, bound))
            if (feasible_bound := test.find_ratio_bound(side)) is not None:
                advice.append(Advice(t"The beliefs can be met with {_name_number(name, feasible_bound)}"))
    if not stated_bounds:
        return error
    first, *second = stated_bounds
    options = t"{first} and {second[0]}" if second else first
    ending = "" if details or "\n" in str(error) else "."
    return InfeasibleError(t"with {options}, {error}{ending}", error.conflict, error.allowed, advice=advice)


def _name_number(name: str, value: float) -> InterfacePhrase:
    option, text = name_option(name), format_exact_number(value)
    return InterfacePhrase(option.python + text, f"{option.shell} {text}", f"{option.page} {text}")
