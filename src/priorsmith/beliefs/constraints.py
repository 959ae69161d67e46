"""A belief, which bounds a statistic, and its form as linear constraints on a distribution."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from .expressions import Expression, build_operation
from .statistics import ExpectationConstraint, MomentLookup, Statistic


@dataclass(frozen=True, slots=True)
class Belief:
    """The statement `lower <= statistic <= upper`. An end that was not stated is infinite.

    Attributes:
        text: The belief as it was typed.
        versus: In a comparison such as `mean(a) >= mean(b)`, the statistic on the right. The range is
            then that of the difference.
        origin: If any text of the call states several beliefs, as an interval does, the position and the
            text of the argument that this belief comes from.
    """

    text: str
    statistic: Statistic
    lower: float
    upper: float
    versus: Statistic | None = None
    origin: tuple[int, str] | None = field(default=None, compare=False, repr=False)

    @property
    def is_equality(self) -> bool:
        return self.lower == self.upper

    @property
    def finite_bounds(self) -> tuple[float, ...]:
        return tuple(filter(math.isfinite, sorted({self.lower, self.upper})))

    @property
    def statistics(self) -> tuple[Statistic, ...]:
        """Its statistic, and the one with which that is compared, if any."""
        return (self.statistic,) if self.versus is None else (self.statistic, self.versus)

    @property
    def expressions(self) -> list[Expression]:
        """Every formula and event in it."""
        parts = (part for each in self.statistics for part in (each.of, each.other, each.given))
        return [part for part in parts if part is not None]

    @property
    def components(self) -> list[Statistic]:
        return [component for statistic in self.statistics for component in statistic.components]

    def __str__(self) -> str:
        return self.text


def get_positions(beliefs: Sequence[Belief]) -> list[int]:
    """Return for each belief the position of the argument that states it."""
    return [belief.origin[0] if belief.origin else index for index, belief in enumerate(beliefs)]


def index_stated_values(beliefs: Sequence[Belief]) -> dict[Statistic, tuple[float, int]]:
    """Return the value and belief index of each statistic that an equality fixes, in canonical form."""
    stated: dict[Statistic, tuple[float, int]] = {}
    for index, belief in enumerate(beliefs):
        if belief.is_equality and belief.versus is None:
            statistic, value = belief.statistic.get_canonical_form(belief.lower)
            stated.setdefault(statistic, (value, index))
    return stated


def build_constraints(belief: Belief, held: MomentLookup, *, discrete: bool) -> list[ExpectationConstraint]:
    """Return the linear constraints that are equivalent to a belief about one statistic."""
    statistic = belief.statistic
    constraints = statistic.build_constraints(belief.lower, belief.upper, held, discrete=discrete)
    if statistic.given is None:
        return constraints
    return [part for constraint in constraints for part in _apply_condition(constraint, statistic.given)]


def _apply_condition(constraint: ExpectationConstraint, given: Expression) -> list[ExpectationConstraint]:
    """`E[f | C] >= b` is `E[(f - b) 1_C] >= 0`, provided that `P(C) > 0`."""

    def build_excess(bound: float) -> Expression:
        return build_operation("where", given, build_operation("-", constraint.feature, bound))

    if constraint.lower == constraint.upper:
        return [ExpectationConstraint(build_excess(constraint.lower), 0.0, 0.0)]
    sides = ((constraint.lower, 0.0, math.inf), (constraint.upper, -math.inf, 0.0))
    return [ExpectationConstraint(build_excess(b), *ends) for b, *ends in sides if math.isfinite(b)]
