"""The final check that every method's result goes through, and a prior as a `Measure`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..beliefs.breakpoints import find_event_intervals, find_interval_bounds
from ..beliefs.constraints import Belief
from ..beliefs.expressions import (
    FUNCTION_PLACEHOLDER,
    Expression,
    NumberLiteral,
    Operation,
    PythonFunction,
    X,
    build_operation,
    is_event,
)
from ..beliefs.parser import parse_statistic
from ..beliefs.statistics import Measure, Mode, Moment, Probability, Quantile, Statistic
from ..errors import InputError
from ..numerics.arrays import Array
from ..numerics.roots import find_roots
from .base import Distribution
from .report import ReportRow

#: A belief is met if its residual is below this fraction of `Statistic.is_within_scale`'s scale.
TOLERANCE = 1e-7


@dataclass(frozen=True, slots=True)
class PriorMeasure(Measure):
    """Evaluates statistics through a prior's own methods, never on a solver's nodes."""

    prior: Distribution

    @property
    def discrete(self) -> bool:
        return self.prior.discrete

    def compute_moment(self, moment: Moment) -> float:
        if moment.closed_form and moment.is_of_x:
            return float(getattr(self.prior, moment.closed_form)())
        value = self._compute_mean(moment.build_feature(lambda lower: lower.evaluate(self)), moment.given)
        return math.copysign(abs(value) ** (1 / moment.power), value)

    def compute_quantile(self, quantile: Quantile) -> float:
        if quantile.is_of_x:
            return float(self.prior.ppf(quantile.level))

        def compute_excess(point: Array) -> tuple[Array, None]:
            event = build_operation("<=", quantile.of, float(point[0]))
            excess = self._compute_mean(event, quantile.given) - quantile.level
            return np.array([math.copysign(math.inf, excess) if self.discrete else excess]), None

        return float(find_roots(compute_excess, -math.inf, math.inf, math.nan))

    def compute_mode(self, mode: Mode) -> float:
        if not mode.is_of_x:
            raise InputError("only the mode of x itself can be stated")
        return float(self.prior.mode())

    def estimate_error(self, statistic: Statistic, value: float) -> float:
        is_exact = self.discrete and statistic.is_support_point
        return 0.0 if is_exact else Measure.estimate_error(self, statistic, value)

    def match_quantile(self, quantile: Quantile, stated: float, tolerance: float) -> float | None:
        """One Newton step from `stated` gives the quantile without inverting the cdf."""
        prior, level = self.prior, quantile.level
        if prior.discrete:
            return None
        is_upper = level > 0.5
        event = build_operation(">" if is_upper else "<=", quantile.of, stated)
        tail = self._compute_mean(event, quantile.given)
        shortfall = tail - (1 - level) if is_upper else level - tail
        if not abs(shortfall) <= tolerance * min(level, 1 - level) + self.estimate_error(quantile, level):
            return None
        if not quantile.is_of_x:
            return stated
        density = prior.pdf(math.nextafter(stated, -math.inf))
        return float(stated + shortfall / density) if density > 0 else None

    def find_interval(self, probability: Probability) -> tuple[Expression, float, float] | None:
        bounds = find_interval_bounds(find_event_intervals(probability.of, self.prior.domain))
        return bounds and (X, *bounds)

    def _compute_mean(self, expression: Expression, given: Expression | None) -> float:
        match expression, given:
            case Operation(">" | "<=" as sign, (quantity, NumberLiteral(threshold))), None if quantity == X:
                return float((self.prior.sf if sign == ">" else self.prior.cdf)(threshold))
            case _, None:
                return self.prior.expect(expression)
        assert given is not None
        probability = self.prior.expect(given)
        joint = build_operation("and" if is_event(expression) else "where", given, expression)
        return self.prior.expect(joint) / probability if probability > 0 else math.nan


def evaluate_statistic(statistic: Statistic, prior: Distribution) -> float:
    """Return the value of `statistic` on `prior`, or NaN if its condition has no probability."""
    return float(statistic.evaluate(PriorMeasure(prior)))


def measure_prior(prior: Distribution, text: str) -> float:
    """Return the value on `prior` of a statistic, or of a formula in statistics, in the belief language."""
    statistic, _, offset = parse_statistic(text)
    return evaluate_statistic(statistic, prior) + offset


def verify_beliefs(
    target: Distribution | Measure, beliefs: Sequence[Belief], tolerance: float = TOLERANCE
) -> tuple[ReportRow, ...]:
    """Return a row for each belief, with its achieved value and whether it is met and binds."""
    measure = PriorMeasure(target) if isinstance(target, Distribution) else target
    rows = []
    for belief in beliefs:
        verdict = _verify_belief(belief, measure, tolerance)
        tail_masses = belief.statistic.compute_tail_masses(measure)
        if isinstance(belief.statistic.of, PythonFunction):  # A report must pickle and save.
            belief = replace(belief, statistic=replace(belief.statistic, of=FUNCTION_PLACEHOLDER))
        rows.append(ReportRow(belief, *verdict, tail_masses=tail_masses))
    return tuple(rows)


def _verify_belief(belief: Belief, measure: Measure, tolerance: float) -> tuple[float, bool, bool]:
    """Return the achieved value, whether the belief is met, and whether it has no slack."""
    statistic, lower, upper = belief.statistic, belief.lower, belief.upper
    offset = 0.0 if belief.versus is None else float(belief.versus.evaluate(measure))
    for bound in filter(math.isfinite, {lower, upper}):
        if (matched := statistic.match_bound(bound + offset, measure, tolerance)) is not None:
            return matched - offset, True, True
    achieved = float(statistic.evaluate(measure)) - offset
    is_inside = lower <= achieved <= upper
    if not math.isfinite(achieved):
        return achieved, is_inside, belief.is_equality
    nearest = lower if achieved - lower < upper - achieved else upper
    stated = [(statistic, nearest + offset), *([(belief.versus, offset)] if belief.versus else [])]
    size = (abs(achieved - nearest) - sum(measure.estimate_error(*pair) for pair in stated)) / tolerance
    is_at_bound = math.isfinite(nearest) and (
        size <= 0 or any(part.is_within_scale(size, value, measure) for part, value in stated)
    )
    return achieved, is_at_bound or is_inside, is_at_bound or not is_inside
