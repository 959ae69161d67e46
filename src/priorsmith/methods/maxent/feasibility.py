"""Whether any distribution on a support meets some beliefs, and the range that a statistic can take."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...beliefs.constraints import Belief, index_stated_values
from ...beliefs.derived import DerivedStatistic, StatisticFormula, find_subject, reduce_beliefs
from ...beliefs.statistics import Mode, Moment, Statistic
from ...distributions.base import Distribution
from ...errors import InputError
from ...numerics.feasibility import find_shortest_decimal, find_supremum
from ...numerics.mesh import Mesh
from ...supports import Support
from ..result import Status
from .free_mean import MeanSearch, allows_free_mean, find_free_means
from .problem import MaxentResult, SeparatingHyperplane, build_problem
from .region import check_feasibility

#: The relative accuracy of a range: where certificates give its ends directly, where it is bisected, and
#: where each step of the bisection is a search over the mean.
LINEAR_TOLERANCE, BISECTION_TOLERANCE, MEAN_SEARCH_TOLERANCE = 1e-9, 1e-7, 1e-4
#: The fractions of a range at which it is tested for gaps; not round, so as to avoid integer means.
GAP_PROBES = np.array([0.043, 0.21, 0.47, 0.73, 0.94])


@dataclass
class DistributionFeasibility:
    """Feasibility of subsets of `beliefs` over all distributions on `support`."""

    beliefs: Sequence[Belief]
    support: Support
    base: Distribution | None = None

    @np.errstate(all="ignore")
    def is_infeasible(self, indices: Sequence[int]) -> bool:
        beliefs = self._select_testable([self.beliefs[index] for index in indices])
        return self._check_beliefs(beliefs, allow_atoms=False).status is Status.INFEASIBLE

    @np.errstate(all="ignore")
    def compute_range(self, index: int, other_indices: Sequence[int]) -> tuple[float, float] | None:
        belief, others = self.beliefs[index], [self.beliefs[other] for other in other_indices]
        testable, others = self._select_testable([*others, belief]), self._select_testable(others)
        # If varying `belief` made another belief untestable, the range would ignore that one.
        if not testable or testable[:-1] != others:
            return None
        try:
            lower, upper = self._find_range(testable[-1], others)
        except InputError:  # A trial value is outside the limits of `build_problem`.
            return None
        if lower <= upper and isinstance(formula := belief.statistic, StatisticFormula):
            known = {statistic: value for statistic, (value, _) in index_stated_values(others).items()}
            if find_subject(formula, known) != testable[-1].statistic:
                return None
            return formula.map_range(testable[-1].statistic, known.__getitem__, lower, upper)
        return (lower, upper) if lower <= upper else None

    def _select_testable(self, beliefs: Sequence[Belief]) -> list[Belief]:
        """Return the beliefs that are linear constraints once the first free mean is fixed."""
        beliefs = [b for b in reduce_beliefs(beliefs) if not isinstance(b.statistic, DerivedStatistic)]
        extra_means = set(find_free_means(beliefs)[1:])
        beliefs = [b for b in beliefs if not find_unusable_moments(b.statistic, beliefs)]
        beliefs = [b for b in beliefs if extra_means.isdisjoint(b.statistic.lower_moments)]
        return [belief for belief in beliefs if not isinstance(belief.statistic, Mode)]

    def _check_beliefs(
        self, beliefs: list[Belief], allow_atoms: bool, mesh: Mesh | None = None
    ) -> MaxentResult[None]:
        if means := find_free_means(beliefs):
            check = partial(check_feasibility, allow_atoms=allow_atoms)
            return MeanSearch(beliefs, means[0], self.support, self.base, check).check_feasibility()
        return check_feasibility(build_problem(beliefs, self.support, self.base), allow_atoms, mesh)

    def _find_range(self, belief: Belief, others: list[Belief]) -> tuple[float, float]:
        statistic, beliefs = belief.statistic, [*others, belief]
        has_free_mean = bool(find_free_means(others) or find_free_means(beliefs))
        # The search runs over `statistic ** power`, in which an unconditional moment's constraint is linear.
        is_linear = _is_unconditional_moment(statistic) and not has_free_mean
        power = statistic.power if is_linear and isinstance(statistic, Moment) else 1
        allow_atoms = is_linear or all(_is_unconditional_moment(each.statistic) for each in beliefs)
        bisection_tolerance = MEAN_SEARCH_TOLERANCE if has_free_mean else BISECTION_TOLERANCE
        tolerance = LINEAR_TOLERANCE if is_linear else bisection_tolerance
        stated = _raise_signed(belief.lower if math.isfinite(belief.lower) else belief.upper, power)
        similar = [each for each in beliefs if type(each.statistic) is type(statistic)]
        sizes = [abs(end) for each in similar for end in (each.lower, each.upper) if 0 < abs(end) < math.inf]
        step = abs(stated) or min(sizes, default=1.0) ** power

        def check_bounds(lower: float, upper: float, mesh: Mesh | None = None) -> MaxentResult[None]:
            return self._check_beliefs([*others, Belief("", statistic, lower, upper)], allow_atoms, mesh)

        def find_end(sign: float) -> float:
            minimum, maximum = sorted(sign * _raise_signed(end, power) for end in statistic.natural_range)
            mesh = None

            def bound_supremum(value: float) -> float | None:
                nonlocal mesh
                if not minimum < value <= maximum:
                    return None if value <= minimum else maximum
                lower, upper = sorted((sign * _raise_signed(value, 1 / power), sign * math.inf))
                result = check_bounds(lower, upper, mesh)
                if is_linear and isinstance(result.certificate, SeparatingHyperplane):
                    mesh = result.certificate.mesh
                    if slope := abs(result.certificate.multipliers[-1]):
                        return float(value - result.certificate.margin / slope)
                return value if result.status is Status.INFEASIBLE else None

            # Most ranges extend to the natural limit on one side, which a single test establishes.
            is_distinct = maximum < math.inf and abs(maximum - sign * stated) > 10 * tolerance * step
            if is_distinct and bound_supremum(maximum - tolerance * step) is None:
                return sign * _raise_signed(maximum, 1 / power)
            end = find_supremum(bound_supremum, sign * stated, step, tolerance)
            if math.isfinite(end):
                error = 3 * tolerance * max(step, abs(end - sign * stated))
                end = find_shortest_decimal(end - error, end + error)
            return sign * _raise_signed(min(end, maximum), 1 / power) + 0.0

        lower, upper = find_end(-1.0), find_end(1.0)
        if is_linear or lower < stated < upper or (self.support.discrete and statistic.is_support_point):
            return lower, upper
        # A nonlinear statistic's feasible values may have gaps, so keep the interval nearest to `stated`.
        near, direction = (lower, 1.0) if stated <= lower else (upper, -1.0)

        def bound_distance(distance: float) -> float | None:
            value = near + direction * distance
            is_infeasible = distance > 0 and check_bounds(value, value).status is Status.INFEASIBLE
            return distance if is_infeasible else None

        width = upper - lower if math.isfinite(upper - lower) else step
        if width > 30 * tolerance * step and (gap := next(filter(bound_distance, width * GAP_PROBES), None)):
            far = near + direction * max(find_supremum(bound_distance, gap, gap, tolerance), 0.0)
            lower, upper = sorted((near, float(far)))
        return lower, upper


def find_unusable_moments(statistic: Statistic, beliefs: Sequence[Belief]) -> list[Statistic]:
    """Return the lower moments that `statistic` requires and `beliefs` omit or set to a degenerate value."""
    if not statistic.lower_moments or allows_free_mean(statistic):
        return []
    stated = index_stated_values(beliefs)
    return [m for m in statistic.lower_moments if m not in stated or stated[m][0] <= m.natural_range[0]]


def _is_unconditional_moment(statistic: Statistic) -> bool:
    return isinstance(statistic, Moment) and statistic.given is None


def _raise_signed(value: float, power: float) -> float:
    return math.copysign(abs(value) ** power, value)
