"""The supremum of any statistic, reduced to linear programs.

A moment is one program and a quantile is a root of one. A statistic or belief that is linear only once
another statistic is fixed, as an sd is given the mean, is profiled over the values of that statistic.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...beliefs.constraints import Belief, build_constraints, index_stated_values
from ...beliefs.derived import (
    InterquartileRange,
    PluginStatistic,
    StatisticFormula,
    get_order,
    list_statistics,
    reduce_beliefs,
)
from ...beliefs.expressions import Expression, X, build_operation, evaluate_expression
from ...beliefs.printing import format_statistic
from ...beliefs.statistics import (
    Dispersion,
    ExpectationConstraint,
    Mean,
    Mode,
    Moment,
    Quantile,
    StandardDeviation,
    StandardizedMoment,
    Statistic,
)
from ...errors import InputError, name_command
from ...formatting import join_with_conjunction
from ...supports import FiniteSet, Support
from .profile import list_landmarks, maximize_profile, maximize_quantile
from .program import Extremum, MomentProblem, maximize_expectation

#: The cost of a pivot grows with the square of the number of constraints.
MAX_BELIEFS = 100
#: A bound counts as attained if it is so with each condition keeping this share of its largest probability.
#: Otherwise its distribution gives each condition the second share.
CONDITION_SHARES = (1e-3, 1e-10)
_SHIFT_INVARIANT = Dispersion, StandardizedMoment, InterquartileRange
#: The values at which a formula is tested for monotonicity in a statistic.
_MONOTONICITY_PROBES = np.concatenate((-np.logspace(30, -30, 601), np.logspace(-30, 30, 601)))


@dataclass
class BoundsSearch:
    """The distributions on `support` that meet `beliefs`, and have the `held` values of other statistics."""

    beliefs: Sequence[Belief]
    support: Support
    held: Mapping[Statistic, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(self.beliefs) > MAX_BELIEFS:
            raise InputError(f"bounds take at most {MAX_BELIEFS} beliefs, and you gave {len(self.beliefs)}")
        held_beliefs = [Belief("", statistic, value, value) for statistic, value in self.held.items()]
        self.reduced = reduce_beliefs([*held_beliefs, *self.beliefs])
        self.known = {statistic: value for statistic, (value, _) in index_stated_values(self.reduced).items()}
        self.modes = {belief.lower for belief in self.reduced if isinstance(belief.statistic, Mode)}
        self._ranges: dict[Statistic, tuple[Extremum, Extremum]] = {}
        for belief in self.reduced:
            self._validate_belief(belief)

    def is_feasible(self) -> bool:
        """Return whether some distribution meets the beliefs and gives each of their conditions some mass."""
        return self.maximize_statistic(None, 1.0, is_final=False).is_feasible

    def maximize_statistic(self, statistic: Statistic | None, sign: float, is_final: bool = True) -> Extremum:
        """Return the supremum of `sign * statistic`, or for None any distribution that meets the beliefs."""
        if free := self.list_free_moments(statistic):
            return self._maximize_over_moment(statistic, sign, free, is_final)
        if isinstance(statistic, StatisticFormula):
            return self._maximize_formula(statistic, sign, is_final)
        if isinstance(statistic, PluginStatistic):
            statistic = statistic.build_expectation(self.known.__getitem__)
        problem = MomentProblem(self._build_constraints(), self.support, min(self.modes, default=None))
        if len(self.modes) > 1 or not self.support.contains(np.array([*self.modes])).all():
            return Extremum(problem, violation=math.inf)
        if not all(self._maximize_conditions(problem).values()):
            return Extremum(problem, violation=maximize_expectation(problem, is_final=False).violation or 1.0)
        if statistic is None or statistic in self.known:
            result = self._solve_problem(problem, is_final)
            value = sign * self.known[statistic] if statistic else 0.0
            return replace(result, value=value, error=0.0) if result.is_feasible else result
        if isinstance(statistic, Quantile):
            stated = [b.lower for b in self.reduced if b.statistic == statistic]
            return maximize_quantile(
                problem, statistic, sign, max(stated, default=-math.inf), self._solve_problem, is_final
            )
        if not isinstance(statistic, Moment):
            raise InputError(
                f"the bounds of {format_statistic(statistic)} cannot be computed. Ask for a probability, an "
                "expectation, a quantile or a spread."
            )
        self._validate_moments(statistic)
        feature = statistic.build_feature(self.known.__getitem__)
        result = self._solve_problem(
            replace(problem, objective=feature, given=statistic.given, sign=sign), is_final
        )
        if statistic.power == 1 or not result.is_feasible:
            return result
        value = max(sign * result.value, 0.0)
        root, above = (end ** (1 / statistic.power) for end in (value, value + result.error))
        return replace(result, value=sign * root, error=above - root)

    def _validate_belief(self, belief: Belief) -> None:
        if not isinstance(belief.statistic, Mode):
            return
        if isinstance(self.support, FiniteSet) or not (belief.is_equality and belief.statistic.is_of_x):
            raise InputError(
                t"bounds take a mode as one value of x on an interval or a range of integers, such as "
                t"mode = 2, so not {belief} on {self.support}. Leave it out, or use {name_command('fit')}."
            )

    def _validate_moments(self, statistic: Statistic) -> None:
        for moment in statistic.lower_moments:
            if self.known[moment] <= moment.natural_range[0]:
                names = format_statistic(statistic), format_statistic(moment)
                raise InputError("{} is undefined if the {} is 0".format(*names))

    def _list_missing_moments(self, statistic: Statistic) -> list[Statistic]:
        """Return the statistics that must be fixed for `statistic` to be linear, and are not stated."""
        moments = [moment for moment in statistic.lower_moments if moment not in self.known]
        nested = [inner for moment in moments for inner in self._list_missing_moments(moment)]
        return [*nested, *moments]

    def list_free_moments(self, statistic: Statistic | None) -> list[Statistic]:
        statistics = [*filter(None, [statistic]), *(belief.statistic for belief in self.reduced)]
        free = dict.fromkeys(moment for each in statistics for moment in self._list_missing_moments(each))
        return sorted(free, key=get_order)

    def _build_constraints(self) -> tuple[ExpectationConstraint, ...]:
        constraints: list[ExpectationConstraint] = []
        split_points: list[float] = []
        for index, belief in enumerate(self.reduced):
            statistic, is_discrete = belief.statistic, self.support.discrete
            if isinstance(statistic, Mode):
                for step in (-1, 1) if is_discrete else ():
                    masses = (build_operation("=", X, belief.lower + offset) for offset in (0, step))
                    constraints.append(ExpectationConstraint(build_operation("-", *masses), 0.0, math.inf))
                continue
            self._validate_moments(statistic)
            if isinstance(statistic, Quantile) and belief.is_equality and not is_discrete:
                is_end = statistic.of == X and belief.lower in (self.support.lower, self.support.upper)
                if is_end or index < len(self.held):  # There may be an atom at the quantile.
                    for ends in ((belief.lower, math.inf), (-math.inf, belief.upper)):
                        constraints += build_constraints(
                            Belief("", statistic, *ends), self.known.__getitem__, discrete=False
                        )
                    continue
                if statistic.is_of_x and not self.modes:
                    split_points.append(belief.lower)
            constraints += build_constraints(belief, self.known.__getitem__, discrete=is_discrete)
        if split_points:
            constraints.append(ExpectationConstraint(build_operation("in", X, *split_points), 0.0, 0.0))
        return tuple(dict.fromkeys(constraints))

    def _maximize_conditions(self, problem: MomentProblem) -> dict[Expression, float]:
        """Return the largest probability of each event on which a belief is conditional."""
        conditions = dict.fromkeys(belief.statistic.given for belief in self.reduced)
        base = MomentProblem(problem.constraints, problem.support, problem.mode)
        return {
            event: max(maximize_expectation(replace(base, objective=event), is_final=False).value, 0.0)
            for event in filter(None, conditions)
            if not list_statistics(event)
        }

    def _solve_problem(self, problem: MomentProblem, is_final: bool) -> Extremum:
        """Exclude the solutions that meet a conditional belief by giving its condition no mass."""
        result = maximize_expectation(problem, is_final)
        if not (is_final and result.masses and (maxima := self._maximize_conditions(problem))):
            return result
        for share in CONDITION_SHARES:
            floors = [ExpectationConstraint(event, share * top, math.inf) for event, top in maxima.items()]
            inner = maximize_expectation(replace(problem, constraints=(*problem.constraints, *floors)))
            if inner.value >= result.value - result.error * CONDITION_SHARES[0]:
                break
        is_attained = inner.is_attained and share == CONDITION_SHARES[0]
        return replace(inner, value=result.value, error=result.error, is_attained=is_attained)

    def _maximize_formula(self, formula: StatisticFormula, sign: float, is_final: bool) -> Extremum:
        subject = formula.subject
        curve = formula.build_curve(subject, self.known.__getitem__)
        lower, upper = subject.natural_range
        probes = _MONOTONICITY_PROBES[(lower < _MONOTONICITY_PROBES) & (upper > _MONOTONICITY_PROBES)]
        steps = np.diff(evaluate_expression(curve, {"x": probes}))
        if (steps > 0).any() and (steps < 0).any():
            raise InputError(
                f"{format_statistic(formula)} is not monotonic in {format_statistic(subject)}; "
                "ask for the bounds of that instead"
            )
        direction = -sign if (steps < 0).any() else sign
        result = self.maximize_statistic(subject, direction, is_final)
        if not result.is_feasible:
            return result
        ends = direction * np.array([result.value, result.value + result.error]) + 0.0
        value, shifted = sign * evaluate_expression(curve, {"x": ends})
        if math.isnan(value):
            return Extremum(result.problem, violation=math.inf)
        error = abs(shifted - value) if math.isfinite(shifted - value) else 0.0
        return replace(result, value=float(value), error=error)

    def _fix_invariant_moment(self, target: Statistic | None, free: list[Statistic]) -> BoundsSearch | None:
        """Return the search with a free moment fixed, if no statistic depends on a shift or a scaling."""
        parts = [*filter(None, [target]), *(belief.statistic for belief in self.beliefs)]
        if self.support.discrete or self.held or not all(part.is_of_x for part in parts):
            return None
        ends = [self.support.lower, self.support.upper]
        locations = [b for b in self.beliefs if b.statistic.is_location]
        points = {x for x in (*ends, *(x for b in locations for x in (b.lower, b.upper))) if math.isfinite(x)}
        if not points and all(isinstance(part, _SHIFT_INVARIANT) for part in parts):
            fixed = Belief("", Mean() if Mean() in free else free[0], 0.0, 0.0)
        elif (
            len(points) < 2
            and StandardDeviation() in free
            and all(isinstance(p, StandardizedMoment) or (p.is_location and p is not target) for p in parts)
        ):
            sd = max(map(abs, [1.0, *points]))
            fixed = Belief("", StandardDeviation(), sd, sd)
        else:
            return None
        return BoundsSearch([*self.beliefs, fixed], self.support)

    def _maximize_over_moment(
        self, statistic: Statistic | None, sign: float, free: list[Statistic], is_final: bool
    ) -> Extremum:
        moment = free[0]
        if fixed := self._fix_invariant_moment(statistic, free):
            return fixed.maximize_statistic(statistic, sign, is_final)
        if len(free) > 1 or self.held or isinstance(moment, Mode):
            names = join_with_conjunction(map(format_statistic, [*self.held, *free]))
            raise InputError(
                f"these bounds depend on the {names}, which no belief fixes. "
                + ("State it." if isinstance(moment, Mode) else "State all but one of them.")
            )
        if moment not in self._ranges:
            linear = [b for b in self.reduced if not self._list_missing_moments(b.statistic)]
            relaxed = BoundsSearch(linear, self.support)
            self._ranges[moment] = (
                relaxed.maximize_statistic(moment, -1.0),
                relaxed.maximize_statistic(moment, 1.0),
            )
        lowest, highest = self._ranges[moment]
        if not lowest.is_feasible:
            return lowest

        def maximize_at(value: float, is_final: bool) -> Extremum:
            if value <= moment.natural_range[0] and not isinstance(statistic, StatisticFormula):
                return Extremum(lowest.problem, violation=math.inf)
            search = BoundsSearch(self.beliefs, self.support, {moment: value})
            return search.maximize_statistic(statistic, sign, is_final)

        is_point = self.support.discrete and moment.is_support_point and moment.of == X
        return maximize_profile(
            maximize_at,
            (-lowest.value, highest.value),
            *self._estimate_profile_scale(statistic, moment, lowest.problem),
            ceiling=max(sign * end for end in statistic.natural_range) if statistic else 0.0,
            lattice=self.support if is_point else None,
            is_final=is_final,
        )

    def _estimate_profile_scale(
        self, statistic: Statistic | None, moment: Statistic, problem: MomentProblem
    ) -> tuple[list[float], list[float]]:
        """Return the values of `moment` at which the profile may have a kink, and the stated spreads."""
        if isinstance(statistic, Moment) and not statistic.lower_moments:
            problem = replace(problem, objective=statistic.of, given=statistic.given)
        landmarks = list_landmarks(problem, moment.of) if moment.is_location else []
        spreads = [
            abs(end) ** (1 / belief.statistic.degree)
            for belief in self.reduced
            if belief.statistic.degree and self._list_missing_moments(belief.statistic)
            for end in (belief.lower, belief.upper)
            if 0 < abs(end) < math.inf
        ]
        return landmarks, spreads
