"""Statistics that are defined through other statistics, and their reduction to those."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..errors import InputError
from ..numerics.arrays import Values
from ..supports import REAL_LINE, Interval
from .breakpoints import find_breakpoints, find_event_intervals, find_level_crossings
from .constraints import Belief, index_stated_values
from .expressions import (
    Expression,
    NumberLiteral,
    Operation,
    TextLiteral,
    Variable,
    X,
    build_operation,
    evaluate_expression,
    evaluate_slope,
)
from .statistics import (
    STATISTIC_TYPES,
    Expectation,
    Mean,
    Measure,
    MomentLookup,
    Probability,
    Quantile,
    StandardDeviation,
    Statistic,
    Variance,
)

#: A linear combination of statistics: the coefficient of each.
type Terms = dict[Statistic, float]

_ABSENT = NumberLiteral(0.0)
_MAX_FLAT_TERMS = 12


def build_statistic_node(statistic: Statistic) -> Expression:
    """Return the node that stands for the value of `statistic` in a formula."""
    if type(statistic) is StatisticFormula:
        return statistic.of
    optional = (part or _ABSENT for part in (statistic.given, statistic.other))
    return build_operation("statistic", TextLiteral(statistic.kind), statistic.level, statistic.of, *optional)


def get_node_statistic(node: Expression) -> Statistic | None:
    """Return the statistic for which `node` stands, if any."""
    match node:
        case Operation("statistic", (TextLiteral(kind), NumberLiteral(level), of, *optional)):
            given, other = (None if part == _ABSENT else part for part in optional)
            return STATISTIC_TYPES[kind](of, given, level, other)
    return None


def list_statistics(node: Expression | None) -> list[Statistic]:
    """Return the distinct outermost statistics in a formula, from left to right."""
    if not isinstance(node, Operation):
        return []
    if statistic := get_node_statistic(node):
        return [statistic]
    return list(dict.fromkeys(part for argument in node.arguments for part in list_statistics(argument)))


def substitute_statistics(node: Expression, get_node: Callable[[Statistic], Expression]) -> Expression:
    if statistic := get_node_statistic(node):
        return get_node(statistic)
    if not isinstance(node, Operation):
        return node
    arguments = tuple(substitute_statistics(argument, get_node) for argument in node.arguments)
    node = Operation(node.operation, arguments)
    is_constant = all(isinstance(argument, NumberLiteral) for argument in arguments)
    return NumberLiteral(float(evaluate_expression(node, {}))) if is_constant else node


def expand_statistic(statistic: Statistic) -> Expression:
    """Return `statistic` as a formula in statistics that are in canonical form."""
    if isinstance(statistic, Variance):
        return build_operation("^", expand_statistic(StandardDeviation(statistic.of, statistic.given)), 2.0)
    return statistic.formula if isinstance(statistic, StatisticFormula) else build_statistic_node(statistic)


def collect_terms(node: Expression) -> tuple[Terms, float]:
    """Return a formula in statistics as a linear combination and a constant. A nonlinear part is one term."""
    match node:
        case NumberLiteral(value):
            return {}, value
        case Operation("+" | "-" as sign, (left, right)):
            return add_terms(collect_terms(left), collect_terms(right), 1.0 if sign == "+" else -1.0)
        case Operation("neg", (part,)):
            return add_terms(({}, 0.0), collect_terms(part), -1.0)
        case Operation("*", (NumberLiteral(factor), part) | (part, NumberLiteral(factor))):
            return add_terms(({}, 0.0), collect_terms(part), factor)
        case Operation("/", (part, NumberLiteral(divisor))) if divisor:
            return add_terms(({}, 0.0), collect_terms(part), 1 / divisor)
    return {get_node_statistic(node) or StatisticFormula(node): 1.0}, 0.0


def add_terms(left: tuple[Terms, float], right: tuple[Terms, float], factor: float) -> tuple[Terms, float]:
    """Return `left + factor * right`."""
    sums = left[0] | {part: left[0].get(part, 0.0) + factor * weight for part, weight in right[0].items()}
    return {part: weight for part, weight in sums.items() if weight}, left[1] + factor * right[1]


def combine_terms(terms: Terms) -> Statistic:
    """Return a linear combination as one statistic: a `Mean` if it combines expectations."""
    first, *_ = terms
    if terms == {first: 1.0}:
        return first
    is_linear = all(isinstance(part, Expectation) and part.given == first.given for part in terms)
    total = _build_sum(
        [(part.of if is_linear else build_statistic_node(part), w) for part, w in terms.items()]
    )
    return Mean(total, first.given) if is_linear else StatisticFormula(total)


def _build_sum(terms: Sequence[tuple[Expression, float]]) -> Expression:
    """Return the sum of each node times its weight. A long sum is a balanced tree, which limits its depth."""
    if len(terms) == 1:
        ((node, weight),) = terms
        return node if weight == 1 else build_operation("*", weight, node)
    split = len(terms) - 1 if len(terms) <= _MAX_FLAT_TERMS else len(terms) // 2
    sign = math.copysign(1.0, terms[split][1])
    right = _build_sum([(node, sign * weight) for node, weight in terms[split:]])
    return build_operation("+" if sign > 0 else "-", _build_sum(terms[:split]), right)


def get_order(statistic: Statistic) -> int:
    """Return 0 for a mean, 1 for a statistic that needs means, and 2 for one that also needs sds."""
    return max((get_order(moment) + 1 for moment in statistic.lower_moments), default=0)


class DerivedStatistic(Statistic):
    """A statistic that becomes a simpler one once its `lower_moments` have values."""

    @abstractmethod
    def reduce_belief(self, belief: Belief, held: MomentLookup) -> Belief:
        """Return the belief that is equivalent to `belief` while the lower moments have the `held` values."""


class StatisticFormula(DerivedStatistic):
    """A function of statistics, such as `mean / sd`, which `of` holds with a node for each statistic."""

    kind = "formula"
    degree = 0

    @cached_property
    def formula(self) -> Expression:
        return substitute_statistics(self.of, expand_statistic)

    @cached_property
    def parts(self) -> list[Statistic]:
        """The statistics in `formula`. None of them is a formula."""
        return list_statistics(self.formula)

    @cached_property
    def _indexed_formula(self) -> Expression:
        return substitute_statistics(self.formula, lambda part: Variable(str(self.parts.index(part))))

    @property
    def arguments(self) -> tuple[Expression, ...]:
        return tuple(dict.fromkeys(argument for part in self.parts for argument in part.arguments))

    @property
    def components(self) -> list[Statistic]:
        return [component for part in self.parts for component in part.components]

    @cached_property
    def subject(self) -> Statistic:
        """The part that a belief is solved for by default: the first of the highest order."""
        return max(self.parts, key=get_order)

    @property
    def lower_moments(self) -> list[Statistic]:
        others = [part for part in self.parts if part != self.subject]
        return list(dict.fromkeys([*self.subject.lower_moments, *others]))

    def combine_parts(self, values: Sequence[Values]) -> Values:
        """Return its value, given that of each of its `parts`."""
        return evaluate_expression(self._indexed_formula, {str(i): value for i, value in enumerate(values)})

    def compute_gradient(self, values: Sequence[Values]) -> list[Values]:
        """Return the derivative of `combine_parts` in each of the `values`."""
        columns = {str(index): np.asarray(value) for index, value in enumerate(values)}
        return [evaluate_slope(self._indexed_formula, columns, name) for name in columns]

    def evaluate(self, measure: Measure) -> Values:
        return self.combine_parts([part.evaluate(measure) for part in self.parts])

    def match_bound(self, bound: float, measure: Measure, tolerance: float) -> float | None:
        """Where a cdf is flat, a quantile is any point of an interval, so `evaluate` may miss `bound`."""
        if not self.subject.is_support_point:
            return None
        curve = self.build_curve(self.subject, lambda part: float(part.evaluate(measure)))
        roots = find_level_crossings(curve, bound, -math.inf, math.inf)
        value = self.subject.match_bound(roots[0], measure, tolerance) if roots else None
        return None if value is None else float(evaluate_expression(curve, {"x": value}))

    def is_within_scale(self, size: float, stated: float, measure: Measure) -> bool:
        """The scale is the largest of the parts' scales, each times the derivative in that part."""
        values = [float(part.evaluate(measure)) for part in self.parts]
        return any(
            0 < abs(slope) < math.inf and part.is_within_scale(size / abs(slope), value, measure)
            for part, value, slope in zip(self.parts, values, self.compute_gradient(values), strict=True)
        )

    def build_curve(self, subject: Statistic, held: MomentLookup) -> Expression:
        """Return `formula` as a function of `x`, which is the value of `subject`."""
        return substitute_statistics(self.formula, lambda p: X if p == subject else NumberLiteral(held(p)))

    def map_range(
        self, subject: Statistic, held: MomentLookup, lower: float, upper: float
    ) -> tuple[float, float] | None:
        """Return its range while `subject` lies from `lower` to `upper`, or None if it has a pole there."""
        curve = self.build_curve(subject, held)
        if find_breakpoints(curve, lower, upper):
            return None
        turns = np.linspace(lower, upper, 9) if math.isfinite(upper - lower) else [0.0]
        points = np.sort(np.clip([lower, upper, *turns], lower, upper))
        values = np.broadcast_to(evaluate_expression(curve, {"x": points}), points.shape)
        is_monotone = (values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all()
        return (float(values.min()), float(values.max())) if is_monotone else None

    def reduce_belief(self, belief: Belief, held: MomentLookup, subject: Statistic | None = None) -> Belief:
        subject = subject or self.subject
        curve = self.build_curve(subject, held)
        sides = [(">=", belief.lower), ("<=", belief.upper)]
        first, *rest = (build_operation(sign, curve, end) for sign, end in sides if math.isfinite(end))
        event = build_operation("and", first, *rest) if rest else first
        # A solution outside the natural range gives a belief that the solver shows to be infeasible.
        for domain in (Interval(*subject.natural_range), REAL_LINE):
            if belief.is_equality:
                ranges = [
                    (x, x) for x in find_level_crossings(curve, belief.lower, domain.lower, domain.upper)
                ]
            else:
                ranges = find_event_intervals(event, domain)
            if ranges:
                break
        if len(ranges) != 1:
            count = "several separate solutions" if ranges else "no solution"
            raise InputError(f"{belief} has {count} for the {subject.kind}; state the {subject.kind} itself")
        lower, upper = ranges[0]
        lower = -math.inf if upper < subject.natural_range[0] else lower
        if lower == -math.inf and upper == math.inf:  # It always holds.
            return replace(belief, statistic=Mean(build_operation("*", 0.0, subject.of)), lower=-1, upper=1)
        return replace(belief, statistic=subject, lower=lower, upper=upper)


class SpreadFormula(StatisticFormula):
    """A named formula that measures the spread of `of`."""

    natural_range = (0.0, math.inf)

    def describe_invalid_value(self, value: float) -> str | None:
        minimum = self.natural_range[0]
        return f"{self.kind} cannot be below {minimum:g}" if value < minimum else None


class CoefficientOfVariation(SpreadFormula):
    kind = "cv"

    @cached_property
    def formula(self) -> Expression:
        moments = (moment(self.of, self.given) for moment in (StandardDeviation, Mean))
        return build_operation("/", *map(build_statistic_node, moments))


class GeometricStandardDeviation(SpreadFormula):
    kind = "gsd"
    natural_range = (1.0, math.inf)

    @cached_property
    def formula(self) -> Expression:
        log_sd = StandardDeviation(build_operation("log", self.of), self.given)
        return build_operation("exp", build_statistic_node(log_sd))


class InterquartileRange(SpreadFormula):
    kind = "iqr"
    degree = 1

    @cached_property
    def formula(self) -> Expression:
        quartiles = (Quantile(self.of, self.given, level) for level in (0.75, 0.25))
        return build_operation("-", *map(build_statistic_node, quartiles))


class PluginStatistic(DerivedStatistic):
    """An expectation whose feature contains the values of its lower moments."""

    @abstractmethod
    def build_expectation(self, held: MomentLookup) -> Expectation:
        """Return the expectation that equals it while the lower moments have the `held` values."""

    def bind_measure(self, measure: Measure) -> Expectation:
        return self.build_expectation(lambda moment: float(moment.evaluate(measure)))

    def evaluate(self, measure: Measure) -> Values:
        return measure.compute_plugin(self)

    def is_within_scale(self, size: float, stated: float, measure: Measure) -> bool:
        return self.bind_measure(measure).is_within_scale(size, stated, measure)

    def reduce_belief(self, belief: Belief, held: MomentLookup) -> Belief:
        return replace(belief, statistic=self.build_expectation(held))


class TailMean(PluginStatistic):
    """The mean of the tail beyond the quantile at `level`: the lower tail if `level` is below 1/2."""

    kind = "cvar"
    has_level = is_location = True

    @property
    def lower_moments(self) -> list[Statistic]:
        return [Quantile(self.of, self.given, self.level)]

    def build_expectation(self, held: MomentLookup) -> Expectation:
        """`q + E[max(x - q, 0)] / (1 - level)` splits an atom at the quantile `q`."""
        quantile = held(self.lower_moments[0])
        side, mass = ("min", self.level) if self.level < 0.5 else ("max", 1 - self.level)
        excess = build_operation(side, build_operation("-", self.of, quantile), 0.0)
        return Mean(build_operation("+", build_operation("/", excess, mass), quantile), self.given)


class Concordance(PluginStatistic):
    """The probability that both arguments exceed their medians, or that neither does."""

    kind = "concordance"
    argument_count, degree, natural_range = 2, 0, (0.0, 1.0)

    @property
    def lower_moments(self) -> list[Statistic]:
        return [Quantile(argument, self.given) for argument in self.arguments]

    def build_expectation(self, held: MomentLookup) -> Expectation:
        sides = (build_operation(">", median.of, held(median)) for median in self.lower_moments)
        return Probability(build_operation("=", *sides), self.given)

    def describe_invalid_value(self, value: float) -> str | None:
        return Probability().describe_invalid_value(value)


class NestedMean(PluginStatistic):
    """An expectation whose `of` or `given` has nodes for other statistics, as in `E[abs(x - median)]`."""

    kind = "nested_mean"
    outer: type[Expectation] = Mean

    @cached_property
    def _inner(self) -> list[Statistic]:
        return list_statistics(self.of) + list_statistics(self.given)

    @property
    def lower_moments(self) -> list[Statistic]:
        return list(
            dict.fromkeys(p for inner in self._inner for p in list_statistics(expand_statistic(inner)))
        )

    @property
    def arguments(self) -> tuple[Expression, ...]:
        return tuple(argument for part in self.components for argument in part.arguments)

    @property
    def components(self) -> list[Statistic]:
        return [component for part in self.lower_moments for component in part.components]

    def build_expectation(self, held: MomentLookup) -> Expectation:
        def bind(node: Expression) -> Expression:
            expanded = substitute_statistics(node, expand_statistic)
            return substitute_statistics(expanded, lambda part: NumberLiteral(held(part)))

        return self.outer(bind(self.of), self.given and bind(self.given))


class NestedProbability(NestedMean):
    kind = "nested_probability"
    outer = Probability
    degree, natural_range = 0, (0.0, 1.0)

    def describe_invalid_value(self, value: float) -> str | None:
        return Probability().describe_invalid_value(value)


def linearize_ratio(belief: Belief) -> Belief | None:
    """Return `E[f] / E[g] = r` as `E[f - r g] = 0`, and likewise one bound if `E[g]` is a probability."""
    match belief.statistic:
        case StatisticFormula(formula=Operation("/", (numerator, denominator))):
            (above, above_offset), (below, below_offset) = map(collect_terms, (numerator, denominator))
        case _:
            return None
    parts, ends = [*above, *below], [end for end in {belief.lower, belief.upper} if math.isfinite(end)]
    is_positive = (
        all(isinstance(part, Probability) and below[part] > 0 for part in below) and below_offset >= 0
    )
    if (
        len(ends) > 1
        or not (belief.is_equality or is_positive)
        or not all(isinstance(part, Expectation) and part.given == parts[0].given for part in parts)
    ):
        return None
    terms, offset = add_terms((above, above_offset), (below, below_offset), -ends[0])
    lower, upper = (0.0 - offset if math.isfinite(end) else end for end in (belief.lower, belief.upper))
    return replace(belief, statistic=combine_terms(terms), lower=lower, upper=upper) if terms else None


def find_subject(formula: StatisticFormula, known: Mapping[Statistic, float]) -> Statistic | None:
    """Return the part for which `formula` can be solved: the only one that is not `known`, if any."""
    unknown = [part for part in formula.parts if part not in known]
    return None if len(unknown) > 1 else unknown[0] if unknown else formula.subject


def reduce_beliefs(beliefs: Sequence[Belief]) -> Sequence[Belief]:
    """Return equivalent beliefs, in the same order, with each derived statistic replaced where possible.

    That is where the other beliefs fix what it depends on: with `mean = 6`, `cv = 0.5` becomes `sd = 3`.
    """
    reduced, previous = list(beliefs), None
    while reduced != previous and any(isinstance(each.statistic, DerivedStatistic) for each in reduced):
        previous = list(reduced)
        known = {statistic: value for statistic, (value, _) in index_stated_values(reduced).items()}
        for index, belief in enumerate(previous):
            statistic = belief.statistic
            if isinstance(statistic, StatisticFormula):
                if subject := find_subject(statistic, known):
                    reduced[index] = statistic.reduce_belief(belief, known.__getitem__, subject)
                else:
                    reduced[index] = linearize_ratio(belief) or belief
            elif isinstance(statistic, PluginStatistic) and known.keys() >= set(statistic.lower_moments):
                reduced[index] = statistic.reduce_belief(belief, known.__getitem__)
    return reduced
