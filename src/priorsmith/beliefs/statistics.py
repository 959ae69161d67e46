"""One class for each statistic of the belief language, and the protocol on which they are evaluated."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Protocol

import numpy as np

from ..errors import InputError
from ..numerics.arrays import Array, Indices, Values
from ..supports import format_exact_number
from .expressions import COMPARISONS, Expression, NumberLiteral, Operation, Variable, X, build_operation

if TYPE_CHECKING:
    from .derived import PluginStatistic

#: On a discrete support, `quantile(p) = k` keeps the cdf this far from `p` on both sides of `k`, so that an
#: optimum exists and `ppf(p)` is `k` despite rounding.
QUANTILE_MARGIN = 1e-9
#: A probability near 1 is a sum of masses, so its scale is never taken to be smaller than this.
MIN_COMPLEMENT_SCALE = 1e-6

#: The class of each `Statistic.kind`. A subclass that names a kind adds itself.
STATISTIC_TYPES: dict[str, type[Statistic]] = {}

#: Returns the value at which a lower moment is held.
type MomentLookup = Callable[[Statistic], float]
#: Returns the weighted mean along the last axis, in a shape that broadcasts against its argument.
type Average = Callable[[Array], Array]


@dataclass(frozen=True, slots=True)
class ExpectationConstraint:
    """`lower <= E[feature] <= upper`."""

    feature: Expression
    lower: float
    upper: float


class Measure(Protocol):
    """A distribution on which statistics are evaluated: a prior, weighted rows, or a batch of priors.

    A batch returns one value for each member. A value is NaN if its condition has no probability.
    """

    @property
    def discrete(self) -> bool: ...

    def compute_moment(self, moment: Moment) -> Values: ...

    def compute_quantile(self, quantile: Quantile) -> Values: ...

    def compute_mode(self, mode: Mode) -> Values: ...

    def compute_plugin(self, statistic: PluginStatistic) -> Values:
        """Return the expectation into which its lower moments are substituted. A batch must override it."""
        return statistic.bind_measure(self).evaluate(self)

    def compute_rank_statistic(self, statistic: RankStatistic) -> Values:
        raise InputError(f"{statistic.kind} is only evaluated on rows, by Reweighting.measure")

    def estimate_error(self, statistic: Statistic, value: float) -> float:
        """Return a bound on the absolute numerical error of a statistic that is near `value`."""
        return 1e-15 * abs(value)

    def match_quantile(self, quantile: Quantile, stated: float, tolerance: float) -> float | None:
        """Return the quantile if the cdf at `stated` has its level to within `tolerance`, else None."""
        return None

    def find_interval(self, probability: Probability) -> tuple[Expression, float, float] | None:
        """Return `(v, a, b)` if the event or its complement is the interval `a < v <= b`, else None."""
        return None


@dataclass(frozen=True, slots=True)
class Statistic(ABC):
    """A functional of a distribution.

    Attributes:
        kind: Its name in saved files.
        of: The expression that it summarizes, or the event of a probability.
        given: The event on which it is conditional.
        level: Its probability level, if `has_level`.
        other: Its second expression, if `argument_count` is 2.
        natural_range: The values that it can take on any distribution.
        degree: Multiplying `of` by c > 0 multiplies the statistic by `c ** degree`.
        is_location: Whether adding a constant to `of` adds that constant to the statistic.
        is_support_point: Whether its value is always one that `of` can take.
    """

    of: Expression = X
    given: Expression | None = None
    level: float = 0.5
    other: Expression | None = None

    kind: ClassVar[str]
    argument_count: ClassVar[int] = 1
    has_level: ClassVar[bool] = False
    natural_range: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    degree: ClassVar[int] = 1
    is_location: ClassVar[bool] = False
    is_support_point: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            STATISTIC_TYPES.setdefault(cls.kind, cls)

    @property
    def components(self) -> list[Statistic]:
        """The statistics that it is computed from and whose expressions contain no statistic."""
        return [self]

    @property
    def is_of_every_pair(self) -> bool:
        """Whether it is a dependence statistic with no arguments: of every pair not stated otherwise."""
        return self.argument_count == 2 and self.other is None

    @property
    def arguments(self) -> tuple[Expression, ...]:
        return (self.of,) if self.other is None else (self.of, self.other)

    @property
    def is_of_x(self) -> bool:
        """Whether it is an unconditional statistic of `x` itself."""
        return self.given is None and self.of == X

    @property
    def lower_moments(self) -> list[Statistic]:
        """The statistics that must be held fixed for a belief about this one to be linear."""
        return []

    def get_canonical_form(self, value: float) -> tuple[Statistic, float]:
        """Return the statistic and value under which `statistic = value` is looked up as a lower moment."""
        return self, value

    @abstractmethod
    def evaluate(self, measure: Measure) -> Values:
        """Return its value on `measure`."""

    def match_bound(self, bound: float, measure: Measure, tolerance: float) -> float | None:
        """Return its value if that can be shown to equal `bound` without `evaluate`, else None."""
        return None

    def compute_tail_masses(self, measure: Measure) -> tuple[float, float] | None:
        """Return the probabilities below and above the two-sided interval that it is about, if any."""
        return None

    def get_residual_scale(self, stated: float, spread: Values) -> Values:
        """Return the divisor that makes a residual dimensionless, given a `spread` in the units of `of`."""
        return spread**self.degree if self.degree else max(1.0, abs(stated))

    def is_within_scale(self, size: float, stated: float, measure: Measure) -> bool:
        """Return whether `size` is at most the scale to which the final check's tolerance is relative."""
        return size <= (abs(stated) if self.degree else max(1.0, abs(stated)))

    def describe_invalid_value(self, value: float) -> str | None:
        """Return the reason why `value` cannot be stated for it, or None if it can."""
        return None

    def build_feature(self, held: MomentLookup) -> Expression:
        """Return the expression whose expectation determines it, if it is a `Moment`."""
        raise NotImplementedError(f"{self.kind} is not an expectation")

    def build_constraints(
        self, lower: float, upper: float, held: MomentLookup, *, discrete: bool
    ) -> list[ExpectationConstraint]:
        """Return linear constraints equivalent to `lower <= statistic <= upper`, ignoring `given`."""
        raise NotImplementedError(f"{self.kind} is not a linear functional of the distribution")


class Moment(Statistic):
    """A statistic whose `power` is the expectation of a feature, once its lower moments are held fixed.

    Attributes:
        closed_form: The name of a prior's method that returns it for `x` itself, if there is one.
    """

    power: ClassVar[int] = 1
    closed_form: ClassVar[str | None] = None

    def evaluate(self, measure: Measure) -> Values:
        return measure.compute_moment(self)

    @abstractmethod
    def build_feature(self, held: MomentLookup) -> Expression:
        """Return the expression whose expectation is `statistic ** power`."""

    @abstractmethod
    def compute_weighted(self, values: Sequence[Array], average: Average) -> Array:
        """Return the statistic from the values of its `arguments` at weighted nodes."""

    @abstractmethod
    def compute_influence(self, values: Sequence[Array], average: Average, statistic: Array) -> Array:
        """Return the influence function: the derivative of `statistic` in the mass at each node."""

    def build_constraints(
        self, lower: float, upper: float, held: MomentLookup, *, discrete: bool
    ) -> list[ExpectationConstraint]:
        if self.power != 1:
            lower, upper = (end * abs(end) ** (self.power - 1) for end in (lower, upper))
        return [ExpectationConstraint(self.build_feature(held), lower, upper)]

    def _center(self, argument: Expression, held: MomentLookup) -> Expression:
        mean = held(Mean(argument, self.given))
        return build_operation("-", argument, mean) if mean else argument


class Expectation(Moment):
    """E[f]: a mean or a probability."""

    def build_feature(self, held: MomentLookup) -> Expression:
        return self.of

    def compute_weighted(self, values: Sequence[Array], average: Average) -> Array:
        return average(values[0])

    def compute_influence(self, values: Sequence[Array], average: Average, statistic: Array) -> Array:
        return values[0] - statistic


class Mean(Expectation):
    kind = closed_form = "mean"
    is_location = True

    def is_within_scale(self, size: float, stated: float, measure: Measure) -> bool:
        """The scale is min(sd, E|f|), since a heavy tail makes the sd far larger than any typical value."""
        if size > StandardDeviation(self.of, self.given).evaluate(measure):
            return False
        # Markov's inequality bounds E|f| from one tail probability, which needs no quadrature.
        tail = Probability(build_operation(">", X, 10 * size))
        if size <= abs(stated) or (self.is_of_x and tail.evaluate(measure) >= 0.1):
            return True
        return bool(size <= Mean(build_operation("abs", self.of), self.given).evaluate(measure))


class Probability(Expectation):
    kind = "probability"
    natural_range = (0.0, 1.0)
    degree = 0

    def is_within_scale(self, size: float, stated: float, measure: Measure) -> bool:
        return size <= min(stated, 1 - stated + MIN_COMPLEMENT_SCALE)

    def compute_tail_masses(self, measure: Measure) -> tuple[float, float] | None:
        match self.of:
            case Operation(operation, (Variable(), NumberLiteral()) | (NumberLiteral(), Variable())) if (
                operation in COMPARISONS
            ):
                return None
        if (interval := measure.find_interval(self)) is None:
            return None
        variable, lower, upper = interval
        below, above = (
            float(Probability(event, self.given).evaluate(measure))
            for event in (build_operation("<=", variable, lower), build_operation(">", variable, upper))
        )
        return None if math.isnan(below) else (below, above)

    def describe_invalid_value(self, value: float) -> str | None:
        return None if 0 <= value <= 1 else f"a probability lies between 0 and 1{_suggest_percent(value, 0)}"


class Dispersion(Moment):
    """The variance or its square root."""

    natural_range = (0.0, math.inf)

    @property
    def lower_moments(self) -> list[Statistic]:
        return [Mean(self.of, self.given)]

    def build_feature(self, held: MomentLookup) -> Expression:
        return build_operation("^", self._center(self.of, held), 2.0)

    def describe_invalid_value(self, value: float) -> str | None:
        hint = f"did you mean {format_exact_number(-value)}?"
        return f"{self.kind} cannot be negative; {hint}" if value < 0 else None


class Variance(Dispersion):
    kind = closed_form = "var"
    degree = 2

    def get_canonical_form(self, value: float) -> tuple[Statistic, float]:
        return StandardDeviation(self.of, self.given), math.copysign(math.sqrt(abs(value)), value)

    def compute_weighted(self, values: Sequence[Array], average: Average) -> Array:
        return average((values[0] - average(values[0])) ** 2)

    def compute_influence(self, values: Sequence[Array], average: Average, statistic: Array) -> Array:
        return (values[0] - average(values[0])) ** 2 - statistic


class StandardDeviation(Dispersion):
    kind, closed_form = "sd", "std"
    power = 2

    def compute_weighted(self, values: Sequence[Array], average: Average) -> Array:
        return _compute_deviations(values[0], average)[1]

    def compute_influence(self, values: Sequence[Array], average: Average, statistic: Array) -> Array:
        score = (values[0] - average(values[0])) / statistic
        return statistic * (score * score - 1) / 2


class StandardizedMoment(Moment):
    """The expectation of a product of `order` standard scores."""

    order: ClassVar[int]
    degree = 0

    @property
    def lower_moments(self) -> list[Statistic]:
        return [moment(part, self.given) for part in self.arguments for moment in (Mean, StandardDeviation)]

    def build_feature(self, held: MomentLookup) -> Expression:
        scores = [
            build_operation("/", self._center(part, held), held(StandardDeviation(part, self.given)))
            for part in self.arguments
        ]
        if len(scores) > 1:
            return build_operation("*", *scores)
        return build_operation("^", scores[0], float(self.order))

    def compute_weighted(self, values: Sequence[Array], average: Average) -> Array:
        first, *rest = self._list_factors(values, average)
        return average(math.prod(rest, start=first))

    def compute_influence(self, values: Sequence[Array], average: Average, statistic: Array) -> Array:
        factors = self._list_factors(values, average)
        influence: Array = math.prod(factors[1:], start=factors[0]) - statistic
        # Each factor's mean and sd also move with the mass.
        for index, score in enumerate(factors[: len(values)]):
            first, *rest = factors[:index] + factors[index + 1 :]
            shift = average(math.prod(rest, start=first)) * score + statistic * (score * score - 1) / 2
            influence -= self.order // len(values) * shift
        return influence

    def _list_factors(self, values: Sequence[Array], average: Average) -> list[Array]:
        scores = [np.divide(*_compute_deviations(part, average)) for part in values]
        return scores * (self.order // len(scores))


class Skewness(StandardizedMoment):
    kind = closed_form = "skewness"
    order = 3


class Kurtosis(StandardizedMoment):
    kind = closed_form = "kurtosis"
    order = 4
    natural_range = (1.0, math.inf)

    def describe_invalid_value(self, value: float) -> str | None:
        hint = f"; did you mean {value + 3:g}?" if value >= -2 else ""
        reason = "kurtosis is not the excess: a Normal's is 3, and none is below 1"
        return None if value > 0 else reason + hint


class Correlation(StandardizedMoment):
    kind = "corr"
    order = argument_count = 2
    natural_range = (-1.0, 1.0)

    def describe_invalid_value(self, value: float) -> str | None:
        hint = _suggest_percent(value, -100)
        return None if abs(value) <= 1 else f"a correlation lies between -1 and 1{hint}"


class RankStatistic(Statistic):
    """A correlation that increasing functions of its arguments do not change."""

    argument_count, degree, natural_range = 2, 0, (-1.0, 1.0)

    def evaluate(self, measure: Measure) -> Values:
        return measure.compute_rank_statistic(self)

    @abstractmethod
    def compute_from_ranks(self, ranks: Sequence[Indices], weights: Array) -> float:
        """Return its value on weighted rows, given each argument's index among its sorted distinct values."""

    def describe_invalid_value(self, value: float) -> str | None:
        return Correlation().describe_invalid_value(value)


class RankCorrelation(RankStatistic):
    """Spearman's rho: the correlation of the mid-distribution functions."""

    kind = "rank_corr"

    def compute_from_ranks(self, ranks: Sequence[Indices], weights: Array) -> float:
        masses = [np.bincount(rank, weights) for rank in ranks]
        scores = [(np.cumsum(mass) - mass / 2)[rank] for mass, rank in zip(masses, ranks, strict=True)]
        return float(Correlation().compute_weighted(scores, weights.dot))


class KendallTau(RankStatistic):
    """Kendall's tau-b, in which a pair of rows has the product of their weights."""

    kind = "kendall"

    def compute_from_ranks(self, ranks: Sequence[Indices], weights: Array) -> float:
        """Each pair is counted at the highest bit in which its first ranks differ, as in a merge sort."""
        first, second = ranks
        total, stride = 0.0, int(second.max()) + 1
        for bit in range(int(first.max()).bit_length()):
            is_high = (first >> bit) % 2 == 1
            starts = (first >> (bit + 1)) * stride
            keys = starts + second
            order = np.argsort(keys[~is_high])
            low_keys, cdf = keys[~is_high][order], np.append(0.0, np.cumsum(weights[~is_high][order]))
            edges = (starts, keys, keys + 1, starts + stride)
            start, below, through, end = (cdf[np.searchsorted(low_keys, edge[is_high])] for edge in edges)
            total += weights[is_high] @ ((below - start) - (end - through))
        untied = [1 - np.square(np.bincount(rank, weights)).sum() for rank in ranks]
        return float(2 * total / np.sqrt(untied[0] * untied[1]))


class Quantile(Statistic):
    kind = "quantile"
    has_level = is_location = is_support_point = True

    def evaluate(self, measure: Measure) -> Values:
        return measure.compute_quantile(self)

    def match_bound(self, bound: float, measure: Measure, tolerance: float) -> float | None:
        return measure.match_quantile(self, bound, tolerance)

    def is_within_scale(self, size: float, stated: float, measure: Measure) -> bool:
        """The scale is the distance to the nearer of the quantiles half a tail's probability away."""
        half_tail = min(self.level, 1 - self.level) / 2
        below, value, above = (
            Quantile(self.of, self.given, self.level + step * half_tail).evaluate(measure)
            for step in (-1, 0, 1)
        )
        return not measure.discrete and bool(size <= 2 * min(above - value, value - below))

    def build_constraints(
        self, lower: float, upper: float, held: MomentLookup, *, discrete: bool
    ) -> list[ExpectationConstraint]:
        level = self.level
        if lower == upper and not discrete:
            return [ExpectationConstraint(build_operation("<=", self.of, upper), level, level)]
        margin = min(QUANTILE_MARGIN, level / 2, (1 - level) / 2) if discrete else 0.0
        sides = []
        if lower > -math.inf:
            event = build_operation("<", self.of, lower)
            sides.append(ExpectationConstraint(event, -math.inf, level - margin))
        if upper < math.inf:
            event = build_operation("<=", self.of, upper)
            sides.append(ExpectationConstraint(event, level + margin, math.inf))
        return sides


class Mode(Statistic):
    kind = "mode"
    is_location = is_support_point = True

    def evaluate(self, measure: Measure) -> Values:
        return measure.compute_mode(self)

    def is_within_scale(self, size: float, stated: float, measure: Measure) -> bool:
        """The scale is the interquartile range."""
        lower, upper = (Quantile(level=level).evaluate(measure) for level in (0.25, 0.75))
        return not measure.discrete and bool(size <= upper - lower)


def _compute_deviations(values: Array, average: Average) -> tuple[Array, Array]:
    """Return the deviations from the mean, and the sd. Scaling first keeps the squares from overflowing."""
    deviations = values - average(values)
    size = average(np.abs(deviations))
    return deviations, size * np.sqrt(average((deviations / np.where(size > 0, size, 1.0)) ** 2))


def _suggest_percent(value: float, lowest: float) -> str:
    return f"; did you mean {format_exact_number(value)}%?" if lowest <= value <= 100 else ""
