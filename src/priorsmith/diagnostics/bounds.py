"""Why a statistic has no bounds: the beliefs conflict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..beliefs.constraints import Belief
from ..beliefs.derived import DerivedStatistic
from ..errors import AllowedRange, InfeasibleError, PriorError
from ..methods.bounds.extremal import round_bound
from ..methods.bounds.search import BoundsSearch
from ..supports import Support
from .conflicts import Conflict, build_conflict_error, find_conflict


@dataclass(frozen=True)
class BoundsFeasibility:
    """Feasibility of subsets of `beliefs`, with atoms allowed and a mode read as unimodality."""

    beliefs: Sequence[Belief]
    support: Support

    def is_infeasible(self, indices: Sequence[int]) -> bool:
        try:
            return not self._build_search(indices).is_feasible()
        except PriorError:  # The subset omits a moment that one of its beliefs depends on.
            return False

    def compute_range(self, index: int, other_indices: Sequence[int]) -> tuple[float, float] | None:
        statistic = self.beliefs[index].statistic
        try:
            search = self._build_search(other_indices)
            lower, upper = (s * round_bound(search.maximize_statistic(statistic, s)) + 0.0 for s in (-1, 1))
        except PriorError:
            return None
        return (lower, upper) if lower <= upper and lower < math.inf else None

    def _build_search(self, indices: Sequence[int]) -> BoundsSearch:
        return BoundsSearch([self.beliefs[index] for index in indices], self.support)


def explain_bounds_conflict(beliefs: Sequence[Belief], support: Support) -> InfeasibleError:
    return build_conflict_error(beliefs, find_conflict(BoundsFeasibility(beliefs, support)), support)


def explain_density_conflict(beliefs: Sequence[Belief], support: Support) -> InfeasibleError | None:
    """Return the error for beliefs that conflict, or that put a derived statistic at an end of its range.

    Only distributions with atoms or gaps reach such an end.
    """
    test, indices = BoundsFeasibility(beliefs, support), range(len(beliefs))
    if test.is_infeasible(indices):
        return explain_bounds_conflict(beliefs, support)
    for index, belief in enumerate(beliefs):
        others = [other for other in indices if other != index]
        ends = test.compute_range(index, others) if isinstance(belief.statistic, DerivedStatistic) else None
        if ends and ends[0] < ends[1] and (belief.upper <= ends[0] or belief.lower >= ends[1]):
            conflict = Conflict(indices, AllowedRange(index, *ends), others)
            return build_conflict_error(beliefs, conflict, f"smooth prior on {support}")
    return None
