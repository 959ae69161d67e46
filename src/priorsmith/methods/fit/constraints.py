"""Beliefs as bounds on quantities that a `DistributionBatch` can evaluate."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import pairwise

import numpy as np
from scipy import special

from ...beliefs.breakpoints import find_event_intervals
from ...beliefs.constraints import Belief, build_constraints, index_stated_values
from ...beliefs.derived import DerivedStatistic, StatisticFormula, collect_terms, reduce_beliefs
from ...beliefs.expressions import Expression, NumberLiteral, Operation, Variable, X, iter_nodes
from ...beliefs.statistics import Mean, Measure, Mode, Probability, Quantile, StandardDeviation, Statistic
from ...errors import InputError
from ...numerics.arrays import Array
from ...supports import Support
from ..result import SolverExit, Status
from .batch import DistributionBatch
from .request import WHOLE_LINE, FitRequest, IntervalList, intersect_intervals

#: The belief index of a constraint that comes from a fixed moment.
FIXED_INDEX = -1
#: A probability this near 0 or 1 is computed from the smaller tail, at the cost of evaluating both.
RARE_PROBABILITY = 9e-4
#: On integers, `quantile(p) = k` needs cdf(k - 1) < p. The cdf stays below p by this fraction of
#: min(p, 1 - p), which exceeds the tolerances of the search and of `ppf`.
STRICT_MARGIN = 1e-6
#: An evaluation that needs quadrature takes about as long as this many that do not.
QUADRATURE_COST = 4
#: The square of an sd must be a double.
MAX_SD = 1e150


class Violation(Enum):
    """Why one belief holds for no distribution on the support."""

    OUTSIDE = auto()
    OUTSIDE_GIVEN = auto()
    EMPTY_CONDITION = auto()
    NOT_AN_INTEGER = auto()
    POINT_MASS = auto()
    ZERO_VARIANCE = auto()


@dataclass(frozen=True, slots=True)
class InfeasibleBelief:
    index: int
    cause: Violation


@dataclass(frozen=True, slots=True)
class LogDensityRatio(Statistic):
    """`logpdf(end) - logpdf(start)`. Equal points stand for the slope at that end of the support."""

    start: float = math.nan
    end: float = math.nan

    def evaluate(self, measure: Measure) -> Array:
        assert isinstance(measure, DistributionBatch)
        return measure.compute_log_ratio(self.start, self.end)


@dataclass(frozen=True, slots=True)
class ProbabilityConstraint:
    """`lower <= P(event | given) <= upper`, from the belief at `index`."""

    index: int
    lower: float
    upper: float
    event: IntervalList
    given: IntervalList

    @property
    def is_certain(self) -> bool:
        """Whether it requires a probability of exactly 0 or 1."""
        return self.upper <= 0 or self.lower >= 1

    @property
    def tail(self) -> tuple[float, bool] | None:
        """If `event` is one tail of `given`: its threshold, and whether it is the lower tail."""
        if len(self.event) != 1 or len(self.given) != 1:
            return None
        (a, b), (first, last) = self.event[0], self.given[0]
        return (b, True) if a == first else (a, False) if b == last else None


@dataclass(frozen=True, slots=True)
class StatisticConstraint:
    """`lower <= statistic <= upper`, from the belief at `index`: an equality, or one finite bound."""

    index: int
    lower: float
    upper: float
    statistic: Statistic

    @property
    def bound(self) -> float:
        return self.lower if self.lower > -math.inf else self.upper

    @property
    def is_location(self) -> bool:
        """Whether the statistic is a location of x itself."""
        return self.statistic.is_location and isinstance(self.statistic.of, Variable)


class FitConstraints:
    """The constraints from the beliefs and fixed moments of `request`.

    Raises `SolverExit` if a belief cannot hold on the support, or after `max_evaluations` of a batch.
    With `reduce`, a derived statistic is replaced by a simpler one where the other beliefs allow.
    """

    def __init__(self, request: FitRequest, max_evaluations: float = math.inf, reduce: bool = True) -> None:
        self.request, self._evaluations_left = request, max_evaluations
        self.probabilities: list[ProbabilityConstraint] = []
        self.statistics: list[StatisticConstraint] = []
        self.beliefs = _reduce_beliefs(request.beliefs) if reduce else request.beliefs
        for index, belief in enumerate(self.beliefs):
            self._add_belief(index, belief)
        for name, value in request.space.fixed_moments.items():
            self._add_bounds(FIXED_INDEX, value, value, Mean() if name == "mean" else StandardDeviation())
        self.needs_quadrature = any(_needs_quadrature(each.statistic) for each in self.statistics)

        intervals = [interval for each in self.probabilities for interval in (*each.event, *each.given)]
        thresholds = sorted({end for interval in intervals for end in interval if math.isfinite(end)})
        self.thresholds = np.array(thresholds)
        cells = list(pairwise([-math.inf, *thresholds, math.inf]))
        self._in_event = _build_incidence(cells, [each.event for each in self.probabilities])
        self._in_complement = _build_incidence(cells, [c.given for c in self.probabilities]) - self._in_event
        self._cdf_weights = self._in_event[:-1] - self._in_event[1:]
        bounds = (bound for each in self.probabilities for bound in (each.lower, each.upper))
        is_rare = any(0 <= min(bound, 1 - bound) < RARE_PROBABILITY for bound in bounds)
        self._needs_both_tails = is_rare or any(each.given != WHOLE_LINE for each in self.probabilities)

    @property
    def has_certain_event(self) -> bool:
        return any(each.is_certain for each in self.probabilities)

    @property
    def is_periodic(self) -> bool:
        """Whether a statistic's argument contains a sine or a cosine."""
        nodes = (node for each in self.statistics for node in iter_nodes(each.statistic.of))
        return any(isinstance(node, Operation) and node.operation in ("sin", "cos") for node in nodes)

    @property
    def integer_parts(self) -> list[Statistic]:
        """The parts of formulas that are unstated and take only integer values."""
        if not self.request.support.discrete:
            return []
        formulas = (c.statistic for c in self.statistics if isinstance(c.statistic, StatisticFormula))
        parts, stated = (part for each in formulas for part in each.parts), index_stated_values(self.beliefs)
        return [part for part in parts if part.is_support_point and part.of == X and part not in stated]

    def has_statistic(self, *types: type[Statistic]) -> bool:
        return any(isinstance(each.statistic, types) for each in self.statistics)

    def count_evaluation(self) -> None:
        self._evaluations_left -= QUADRATURE_COST if self.needs_quadrature else 1
        if self._evaluations_left < 0:
            raise SolverExit(Status.NOT_CONVERGED)

    def compute_probabilities(self, batch: DistributionBatch) -> Array:
        """Return a row for each member and a column for each of `probabilities`."""
        if not self._needs_both_tails:
            return np.asarray(batch.compute_cdf(self.thresholds).dot(self._cdf_weights) + self._in_event[-1])
        inside, outside = self._compute_odds(batch)
        return inside / (inside + outside)

    def compute_scores(self, batch: DistributionBatch) -> Array:
        """Return the probabilities as Normal scores, which are nearly linear in a member's location."""
        if not self._needs_both_tails:
            clipped: Array = np.minimum(np.maximum(self.compute_probabilities(batch), 1e-308), 1 - 1e-16)
            return special.ndtri(clipped)
        inside, outside = self._compute_odds(batch)
        smaller = np.maximum(np.minimum(inside, outside) / (inside + outside), 1e-308)
        return np.copysign(special.ndtri(smaller), inside - outside)

    def _compute_odds(self, batch: DistributionBatch) -> tuple[Array, Array]:
        masses = batch.compute_masses(self.thresholds)
        return masses @ self._in_event, masses @ self._in_complement

    def _add_bounds(self, index: int, lower: float, upper: float, statistic: Statistic) -> None:
        sides = [(lower, upper)] if lower == upper else [(lower, math.inf), (-math.inf, upper)]
        self.statistics += [StatisticConstraint(index, *s, statistic) for s in sides if s != WHOLE_LINE[0]]

    def _add_belief(self, index: int, belief: Belief) -> None:
        statistic, support = belief.statistic, self.request.support
        if not (given := self.request.find_condition(statistic)):
            raise _reject_belief(index, Violation.EMPTY_CONDITION)
        is_integer = support.discrete and statistic.is_support_point and isinstance(statistic.of, Variable)
        if is_integer and np.ceil(belief.lower) > np.floor(belief.upper):
            raise _reject_belief(index, Violation.NOT_AN_INTEGER)
        if statistic.argument_count > 1:
            raise InputError(f"{belief}: fit takes no statistic of two variables; reweight does")
        if isinstance(statistic, DerivedStatistic):
            self._add_derived(index, belief)
        elif isinstance(statistic, Mode):
            self._add_mode(index, belief)
        elif not isinstance(statistic, Probability | Quantile):
            self._add_moment(index, belief, given)
        else:
            if statistic.given is not None:
                belief = replace(belief, statistic=replace(statistic, given=None))
            is_strict = support.discrete and statistic.is_support_point
            margin = is_strict * STRICT_MARGIN * min(statistic.level, 1 - statistic.level)
            for part in build_constraints(belief, lambda _: math.nan, discrete=support.discrete):
                event = intersect_intervals(_find_intervals(part.feature, support), given)
                upper = part.upper - margin
                self._add_probability(ProbabilityConstraint(index, part.lower, upper, event, given))

    def _add_derived(self, index: int, belief: Belief) -> None:
        statistic, margin = belief.statistic, 0.0
        if (
            statistic.natural_range[0] == 0
            and statistic.degree
            and belief.upper <= 0
            and not self.request.support.discrete
        ):
            raise _reject_belief(index, Violation.ZERO_VARIANCE)
        if statistic.is_location:
            self._add_moment(index, belief, self.request.domain)
            return
        if isinstance(statistic, StatisticFormula) and self.request.support.discrete:
            # A batch interpolates a quantile between the integers, which moves it by up to 1/2.
            terms = collect_terms(statistic.formula)[0]
            is_integer = all(
                part.is_support_point and part.of == X and w % 1 == 0 for part, w in terms.items()
            )
            if is_integer and statistic.degree and np.ceil(belief.lower) > np.floor(belief.upper):
                raise _reject_belief(index, Violation.NOT_AN_INTEGER)
            margin = sum(abs(weight) / 2 for part, weight in terms.items() if isinstance(part, Quantile))
        self._add_bounds(index, belief.lower - margin, belief.upper + margin, statistic)

    def _add_probability(self, constraint: ProbabilityConstraint) -> None:
        index, request = constraint.index, self.request
        if not constraint.event or constraint.event == constraint.given:
            if not constraint.lower <= bool(constraint.event) <= constraint.upper:
                nodes = iter_nodes(request.beliefs[index].statistic.of)
                has_points = any(isinstance(n, Operation) and n.operation in ("=", "!=", "in") for n in nodes)
                is_atom = has_points and not request.support.discrete
                raise _reject_belief(index, Violation.POINT_MASS if is_atom else Violation.OUTSIDE)
        elif constraint.is_certain and all(ends := list(self._bound_ends(constraint))):
            self.statistics += filter(None, ends)
        elif constraint.lower > 0 or constraint.upper < 1:
            self.probabilities.append(constraint)

    def _bound_ends(self, certain: ProbabilityConstraint) -> Iterator[StatisticConstraint | None]:
        """Yield, for each interval that must be empty, the equivalent bound on a free end, or None."""
        request, empty, step = self.request, certain.event, self.request.support.discrete
        if certain.upper > 0:
            edges = [-math.inf, *(end for interval in empty for end in interval), math.inf]
            empty = intersect_intervals(tuple(zip(edges[::2], edges[1::2], strict=True)), certain.given)
        (first, last), free_ends = request.domain[0], request.space.free_ends
        for a, b in empty:
            if a == first and 0 in free_ends:
                yield StatisticConstraint(certain.index, b + step, math.inf, Quantile(level=0))
            elif b == last and 1 in free_ends:
                yield StatisticConstraint(certain.index, -math.inf, a, Quantile(level=1))
            else:
                yield None

    def _add_mode(self, index: int, belief: Belief) -> None:
        if not belief.statistic.is_of_x:
            raise InputError(f"{belief}: only the mode of x itself can be stated")
        support, full = self.request.support, self.request.space.support
        lower, upper, step = belief.lower, belief.upper, int(support.discrete)
        if support.discrete:
            lower, upper = float(np.ceil(lower)), float(np.floor(upper))
        if lower > support.upper or upper < support.lower:
            raise _reject_belief(index, Violation.OUTSIDE)
        lower = lower if lower > support.lower else -math.inf
        upper = upper if upper < support.upper else math.inf
        if not (support.discrete or lower == full.upper or upper == full.lower):
            self._add_bounds(index, lower, upper, belief.statistic)
            return
        # A mode on the integers or at an end is locally constant in the parameters. A density ratio is not.
        if lower > -math.inf:
            self._add_bounds(index, 0.0, math.inf, LogDensityRatio(start=lower - step, end=lower))
        if upper < math.inf:
            self._add_bounds(index, -math.inf, 0.0, LogDensityRatio(start=upper, end=upper + step))
        if math.isfinite(support.upper - support.lower):  # A U shape has a local maximum at both ends.
            across = LogDensityRatio(start=support.lower, end=support.upper)
            lowest = 0.0 if lower == support.upper else -math.inf
            self._add_bounds(index, lowest, 0.0 if upper == support.lower else math.inf, across)

    def _add_moment(self, index: int, belief: Belief, given: IntervalList) -> None:
        statistic, lower = belief.statistic.get_canonical_form(belief.lower)
        upper, support = belief.statistic.get_canonical_form(belief.upper)[1], self.request.support
        is_conditional = given != self.request.domain
        if isinstance(statistic, StandardDeviation):
            if any(0 < end < 1 / MAX_SD or MAX_SD < end < math.inf for end in (lower, upper)):
                raise InputError(f"{belief}: an sd must lie between 1e-150 and 1e150; choose other units")
            if upper <= 0:
                raise _reject_belief(index, Violation.ZERO_VARIANCE)
            lower = lower if lower > 0 else -math.inf
        if statistic.is_location and isinstance(statistic.of, Variable):
            first, last = max(given[0][0], support.lower), min(given[-1][1], support.upper)
            if upper <= first or lower >= last:
                raise _reject_belief(index, Violation.OUTSIDE_GIVEN if is_conditional else Violation.OUTSIDE)
            lower, upper = lower if lower > first else -math.inf, upper if upper < last else math.inf
        keeps_given = is_conditional or isinstance(statistic, DerivedStatistic)
        self._add_bounds(index, lower, upper, statistic if keeps_given else replace(statistic, given=None))


def _reduce_beliefs(beliefs: Sequence[Belief]) -> Sequence[Belief]:
    """Return `reduce_beliefs`, but keep a derived statistic that has no single valid equivalent."""
    if not any(isinstance(belief.statistic, DerivedStatistic) for belief in beliefs):
        return beliefs
    try:
        pairs = zip(beliefs, reduce_beliefs(beliefs), strict=True)
    except InputError:
        return beliefs
    return [new if new.upper > new.statistic.natural_range[0] else old for old, new in pairs]


def _needs_quadrature(statistic: Statistic) -> bool:
    if isinstance(statistic, StatisticFormula):
        return any(map(_needs_quadrature, statistic.parts))
    return isinstance(statistic, DerivedStatistic) or not statistic.is_of_x


def _reject_belief(index: int, cause: Violation) -> SolverExit:
    return SolverExit(Status.INFEASIBLE, InfeasibleBelief(index, cause))


def _find_intervals(event: Expression, support: Support) -> IntervalList:
    """Return `find_event_intervals`, with a fast path for the lower tail that a quantile gives."""
    match event:
        case Operation("<" | "<=" as op, (Variable(), NumberLiteral(x))) if support.lower < x < support.upper:
            last_integer = math.ceil(x) - 1 if op == "<" else math.floor(x)
            return ((-math.inf, float(last_integer) if support.discrete else x),)
    return find_event_intervals(event, support)


def _build_incidence(cells: IntervalList, events: Sequence[IntervalList]) -> Array:
    """Return a row for each cell and a column for each event, with 1 where the event contains the cell."""
    rows = [[any(a <= low and high <= b for a, b in event) for event in events] for low, high in cells]
    return np.array(rows, dtype=float)
