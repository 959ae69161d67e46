"""The request of a univariate fit (free parameters, beliefs and truncation), and the member that it finds."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import special

from ...beliefs.breakpoints import find_breakpoints, find_event_intervals
from ...beliefs.constraints import Belief
from ...beliefs.derived import DerivedStatistic
from ...beliefs.expressions import X
from ...beliefs.statistics import Statistic
from ...distributions.base import Distribution
from ...distributions.families.family import Family
from ...distributions.families.parameters import MAX_EXACT_INTEGER, Parameter, RangeCondition
from ...distributions.parametric import ParametricPrior, format_parameter_value
from ...distributions.verification import TOLERANCE
from ...errors import InputError, name_option
from ...formatting import format_number
from ...numerics.arrays import Values
from ...supports import FiniteSet, IntegerRange, Interval, Support
from ..result import SolverExit, Status
from .search import SearchFailure

#: Disjoint intervals `a < x <= b`, in increasing order.
type IntervalList = Sequence[tuple[float, float]]
#: The values of fixed parameters, by name.
type Fixed = Mapping[str, float]
WHOLE_LINE: IntervalList = ((-math.inf, math.inf),)

#: The largest change in the log of a shape: beyond it, a family equals its limit to eight digits.
MAX_LOG_SHAPE_OFFSET = 19.0
#: The largest change in the log of a scale, so that squares of the quantity do not overflow.
MAX_LOG_SCALE_OFFSET = 200.0
#: The largest change in a location, in sd, and in a shape that takes either sign.
MAX_LOCATION_OFFSET, MAX_SIGNED_SHAPE_OFFSET = 1e9, 1e6


def get_shift(family: type[ParametricPrior]) -> float:
    """Return the constant that a `ShiftedFamily` adds, or else 0."""
    return getattr(family, "shift", 0.0)


def format_partial_family(family: type[ParametricPrior], fixed: Mapping[str, object]) -> str:
    """Return the text form of a family with some parameters fixed, such as `StudentT(nu=4)`."""
    fixed = {**fixed, "shift": shift} if (shift := get_shift(family)) else fixed
    stated = ", ".join(f"{name}={format_parameter_value(value)}" for name, value in fixed.items())
    return f"{family.__name__}({stated})" if stated else family.__name__


def intersect_intervals(first: IntervalList, second: IntervalList) -> IntervalList:
    return tuple((max(a, c), min(b, d)) for a, b in first for c, d in second if max(a, c) < min(b, d))


class ParameterSpace:
    """A family with some parameters fixed, and an unconstrained coordinate for each free one.

    Attributes:
        has_minimums: Whether each parameter stays above its `fit_minimum`.
        fixed_moments: A fixed "mean" or "sd" that is not a parameter, and so is a constraint of the search.
        integer_names: The free parameters that must be integers. Their coordinates are continuous.
        location_scale: The indices of a location's and a log scale's coordinates, if both are free.
        support: The union of the supports of all members.
        free_ends: The ends of a member's support that depend on free parameters: 0 is lower and 1 is upper.
    """

    def __init__(self, family: type[Family], given: Fixed, has_minimums: bool = False) -> None:
        self.family, self.has_minimums = family, has_minimums
        if not all(isinstance(p.condition, RangeCondition) for p in family.declared):
            raise InputError(f"{family.__name__} has a list parameter, which cannot be optimized")
        self._parameters, self.fixed, moments = _choose_parameters(family, given)
        self.fixed_moments = {k: v + (k == "mean") * get_shift(family) for k, v in moments.items()}
        free = [p for p in self._parameters if p.name not in self.fixed]
        has_ends = any(p.role == "end" for p in self._parameters)
        self._ordered = [p.name for p in self._parameters if has_ends and p.role in ("end", "location")]
        self.free = sorted(free, key=lambda p: has_ends and p.role != "end")
        self.integer_names = [p.name for p in free if _get_condition(p).integer_only]
        roles = [p.role for p in self.free]
        self.location_scale = None
        if roles[:2] == ["end", "end"] and self._get_bounds(self.free[0], self.fixed) == (None, None):
            self.location_scale = 0, 1
        elif {"location", "scale"} <= set(roles):
            self.location_scale = roles.index("location"), roles.index("scale")

        unknown = {p.name: np.array([math.nan]) for p in free}
        ends = self._build_from_values({**unknown, **self.fixed})._get_support_bounds()
        self.free_ends = [side for side, end in enumerate(ends) if np.ndim(end)]
        lower = family.widest.lower if 0 in self.free_ends else float(ends[0])
        upper = family.widest.upper if 1 in self.free_ends else float(ends[1])
        if not lower < upper + family.widest.discrete:
            name = family.__name__
            raise InputError(f"{name}: the lower end, {lower:g}, must be below the upper end, {upper:g}")
        self.support = (IntegerRange if family.widest.discrete else Interval)(lower, upper)

    @property
    def is_rescalable(self) -> bool:
        """Whether fixing `lower` and `upper` rescales the family, as it does a Beta."""
        return {"lower", "upper"} <= {p.name for p in self.family.declared if p.role == "bound"}

    def _build_from_values(self, values: Mapping[str, Values]) -> Family:
        if self._parameters is self.family.declared:
            return self.family.from_unchecked_values(*[values[p.name] for p in self._parameters])
        return self.family.from_unchecked_values(*self.family.to_declared_values(values))

    def _get_bounds(self, parameter: Parameter, known: Mapping[str, Values]) -> tuple[Values, Values]:
        """Return the bounds of `parameter` given the `known` values, with None where it is unbounded."""
        if parameter.name in self._ordered:
            index = self._ordered.index(parameter.name)
            below = [known[name] for name in self._ordered[:index] if name in known]
            above = [known[name] for name in self._ordered[index + 1 :] if name in known]
            return below[-1] if below else None, above[0] if above else None
        if self.has_minimums and parameter.fit_minimum is not None:
            return parameter.fit_minimum, None
        condition = _get_condition(parameter)
        lower, upper = condition.lower, condition.upper
        return lower if lower > -MAX_EXACT_INTEGER else None, upper if upper < MAX_EXACT_INTEGER else None

    def build_members(self, coordinates: Sequence[Values]) -> Family:
        """Return the unchecked member at `coordinates`, which may be arrays."""
        known: dict[str, Values] = dict(self.fixed)
        for parameter, t in zip(self.free, coordinates, strict=True):
            lower, upper = self._get_bounds(parameter, known)
            if upper is None:
                value = t if lower is None else lower + np.exp(t)
                if (maximum := _get_condition(parameter).upper) < math.inf:
                    value = np.where(np.abs(value) < maximum, value, np.nan)[()]
            elif lower is None:
                value = upper - np.exp(t)
            else:  # A Triangular's mode may equal an end, which a sine attains and a logistic does not.
                fraction = np.sin(t) ** 2 if parameter.name in self._ordered else special.expit(t)
                value = np.minimum(lower + (upper - lower) * fraction, upper)
            known[parameter.name] = value
        return self._build_from_values(known)

    def match_moments(self, mean: float, sd: float) -> list[float]:
        """Return the coordinates of the family's `start`. A value out of bounds gets a central one."""
        member = self.family.from_unchecked_values(*self.family.start(mean, sd, self.fixed))
        known, coordinates, values = dict(self.fixed), [], member.parameters
        for parameter in self.free:
            name = parameter.name
            value = known[name] = float(values[name] if name in values else getattr(member, name))
            lower, upper = self._get_bounds(parameter, known)
            if lower is None and upper is None:
                coordinates.append(value)
            elif lower is None or upper is None:
                coordinates.append(math.log(abs(value - (upper if lower is None else lower)) or 1.0))
            else:
                fraction = (value - lower) / (upper - lower) if lower < value < upper else 0.5
                is_sine = name in self._ordered
                coordinates.append(math.asin(fraction**0.5) if is_sine else float(special.logit(fraction)))
        return coordinates

    def list_closed_bounds(self) -> list[tuple[str, float]]:
        """Return the valid parameter values that no finite coordinate attains, such as `("p", 1)`."""
        conditions = [(p.name, _get_condition(p)) for p in self.free]
        closed = [(name, c) for name, c in conditions if c.closed and not c.integer_only]
        return [(name, end) for name, c in closed for end in (c.lower, c.upper) if math.isfinite(end)]

    def get_scale(self, members: Family) -> Values:
        """Return the scale of `location_scale`, or the distance between two free ends."""
        assert self.location_scale is not None
        first, second = (members.parameters[self.free[index].name] for index in self.location_scale)
        return second - first if self._ordered else second

    def compute_step_sizes(self, sd: float) -> tuple[list[float], list[float]]:
        """Return a unit step for each coordinate, and its largest offset from the start."""
        known, steps, max_offsets = dict(self.fixed), [], []
        for parameter in self.free:
            is_unbounded = self._get_bounds(parameter, known) == (None, None)
            known[parameter.name] = 0.0
            is_location = is_unbounded and parameter.role in ("location", "end", "mean")
            steps.append(sd if is_location else 1.0)
            if parameter.role in ("shape", "whole"):
                max_offsets.append(MAX_SIGNED_SHAPE_OFFSET if is_unbounded else MAX_LOG_SHAPE_OFFSET)
            else:
                max_offsets.append(MAX_LOCATION_OFFSET * sd if is_location else MAX_LOG_SCALE_OFFSET)
        return steps, max_offsets


def _get_condition(parameter: Parameter) -> RangeCondition:
    assert isinstance(parameter.condition, RangeCondition)
    return parameter.condition


def _choose_parameters(family: type[Family], given: Fixed) -> tuple[Sequence[Parameter], Fixed, Fixed]:
    """Return the parameterization that contains `given`, its fixed values, and any other fixed moments."""
    declared = family.declared, family.resolve_synonyms(given)
    for parameters, stated in [declared, *((each.parameters, given) for each in family.alternatives)]:
        names = {p.name for p in parameters}
        moments = {name: value for name, value in stated.items() if name not in names}
        if moments.keys() <= {"mean", "sd"}:
            defaults = {p.name: p.default for p in parameters if p.default is not None}
            if len(stated.keys() | defaults.keys()) > len(parameters):
                break
            return parameters, defaults | {name: stated[name] for name in names & stated.keys()}, moments
    names_text, usage = ", ".join(given), family.format_usage()
    raise InputError(f"{family.__name__} cannot have {names_text} fixed together; write {usage}")


@dataclass(frozen=True, slots=True)
class FitRequest:
    """A family with some parameters fixed, the beliefs, and the support to which it is truncated.

    Attributes:
        support: The values that a truncated member can take.
        truncation: The interval `a < x <= b` that is kept, infinite on an untruncated side; or None.
    """

    family: type[Family]
    fixed: Fixed
    beliefs: Sequence[Belief]
    space: ParameterSpace
    support: Interval | IntegerRange
    truncation: tuple[float, float] | None
    _intervals: dict[Statistic, IntervalList] = field(default_factory=dict, init=False)

    @classmethod
    def create(
        cls, family: type[Family], fixed: Fixed, beliefs: Sequence[Belief], support: Support | None
    ) -> Self:
        space = ParameterSpace(family, fixed)
        full, name = space.support, family.__name__
        if support is None or support == full:
            return cls(family, fixed, beliefs, space, full, None)
        if isinstance(support, FiniteSet) or (support.discrete and not full.discrete):
            valid = "a range of integers, such as 1..20" if full.discrete else "an interval, such as [0, 5]"
            raise InputError(f"a {name} can only be truncated to {valid}; for {support}, use maxent")
        lower, upper = max(full.lower, support.lower), min(full.upper, support.upper)
        if full.discrete:
            lower, upper = float(np.ceil(lower)) + 0.0, float(np.floor(upper)) + 0.0
        is_subset = (lower, upper) == (support.lower, support.upper)
        if space.is_rescalable and math.isfinite(support.upper - support.lower) and not is_subset:
            bounds = {"lower": support.lower, "upper": support.upper}
            raise InputError(
                t"{name_option('support', str(support))} is not a subset of the {name}'s support {full}. "
                t"To rescale it, fix its bounds, as in {format_partial_family(family, bounds)}"
            )
        if lower >= upper:
            raise InputError(f"the support {support} does not overlap the {name}'s support {full}")
        start = lower - full.discrete if lower > full.lower else -math.inf
        kept = start, upper if upper < full.upper else math.inf
        truncation = None if kept == WHOLE_LINE[0] else kept
        return cls(family, fixed, beliefs, space, type(full)(lower, upper), truncation)

    @property
    def name(self) -> str:
        """The family as a message names it."""
        text = format_partial_family(self.family, self.fixed)
        return f"{text} on {self.support}" if self.truncation else text

    @property
    def domain(self) -> IntervalList:
        return (self.truncation,) if self.truncation else WHOLE_LINE

    @property
    def untruncated(self) -> Self:
        return replace(self, support=self.space.support, truncation=None)

    @property
    def fixes_only_shapes(self) -> bool:
        """Whether no fixed parameter restricts the location or the scale."""
        return all(self.family.get_parameter(name).role in ("shape", "bound", "whole") for name in self.fixed)

    def fix_parameters(self, values: Fixed) -> Self:
        support = self.support if self.truncation else None
        return self.create(self.family, {**self.fixed, **values}, self.beliefs, support)

    def with_beliefs(self, beliefs: Sequence[Belief]) -> Self:
        return type(self)(self.family, self.fixed, beliefs, self.space, self.support, self.truncation)

    def truncate_member(self, member: Family) -> Distribution:
        prior: Distribution = member.build_composite() if hasattr(member, "build_composite") else member
        if self.truncation is None:
            return prior
        from ...distributions.composite import Truncated

        return Truncated(prior, self.truncation[0] + self.support.discrete, self.truncation[1])

    def build_prior(self, values: Iterable[float]) -> Distribution:
        """Return the truncated member with these declared `values`, through the constructor's validation."""
        named = {p.name: float(value) for p, value in zip(self.family.declared, values, strict=True)}
        try:
            return self.truncate_member(self.family(**named))
        except InputError:
            member = self.family.from_unchecked_values(*named.values())
            raise SolverExit(Status.NOT_CONVERGED, FitResult(member, failure=SearchFailure.STALLED)) from None

    def compute_entropy(self, member: Family) -> float:
        return (self.truncate_member(member) if self.truncation else member).entropy()

    def find_condition(self, statistic: Statistic) -> IntervalList:
        """Return the part of `domain` on which the condition of `statistic` holds."""
        if statistic.given is None or isinstance(statistic, DerivedStatistic):
            return self.domain
        return intersect_intervals(find_event_intervals(statistic.given, self.support), self.domain)

    def find_smooth_intervals(self, statistic: Statistic) -> IntervalList:
        """Return `find_condition(statistic)`, split at the breakpoints of the statistic's argument."""
        if statistic not in self._intervals:
            support = self.support
            points = [] if statistic.of == X else find_breakpoints(statistic.of, support.lower, support.upper)
            points = sorted({float(math.floor(point)) for point in points}) if support.discrete else points
            cells = tuple(pairwise([-math.inf, *points, math.inf]))
            self._intervals[statistic] = intersect_intervals(self.find_condition(statistic), cells)
        return self._intervals[statistic]


@dataclass(frozen=True)
class FitResult:
    """The best member that a search reached, unchecked.

    Attributes:
        exact: Whether it meets the beliefs. Otherwise it minimizes `loss`, the sum of squared residuals.
        rounding_error: The resolution of a member's location, in sd.
        ties: Other members that meet the beliefs with equal entropy.
        alternatives: Other isolated solutions, with less entropy.
        trend: Each parameter that diverges or is undetermined, with the sign of its change.
        notes: Sentences for the report on how the member was selected.
    """

    member: Family
    exact: bool = True
    loss: float = 0.0
    rounding_error: float = 0.0
    ties: tuple[Family, ...] = ()
    alternatives: tuple[Family, ...] = ()
    failure: SearchFailure | None = None
    trend: Mapping[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def tolerance(self) -> float:
        """The tolerance of the final check, which far from zero is limited by the spacing of doubles."""
        return min(max(TOLERANCE, 30 * self.rounding_error), 1e-3)

    @property
    def trend_text(self) -> str:
        """A phrase such as "nu grows and sigma falls"."""
        changes = [f"{name} {'grows' if sign > 0 else 'falls'}" for name, sign in self.trend.items()]
        return " and ".join(changes) or "the parameters diverge"

    @property
    def limit_notes(self) -> tuple[str, ...]:
        note = f"The fit improves as {self.trend_text}, so this member approximates a limit."
        return (note,) if self.trend else ()


def format_member(member: Family, request: FitRequest | None = None) -> str:
    """Return the text form of `member` with rounded numbers, and the truncation of `request`."""
    shown = [(p, float(value)) for p, value in member._list_displayed_values()]
    scale = min((value for p, value in shown if p.role == "scale"), default=0.0)
    arguments = ", ".join(f"{p.name}={format_number(v, scale * (p.role == 'location'))}" for p, v in shown)
    suffix = f" truncated to {request.support}" if request and request.truncation else ""
    if shift := get_shift(type(member)):
        suffix = f" {'+' if shift > 0 else '-'} {format_number(abs(shift))}{suffix}"
    return f"{type(member).__name__}({arguments}){suffix}"
