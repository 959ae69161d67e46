"""The joint problem: its axes, and its beliefs as bounds on expectations."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ....beliefs.breakpoints import find_level_crossings, invert_expression
from ....beliefs.constraints import Belief, build_constraints, index_stated_values
from ....beliefs.derived import get_order
from ....beliefs.expressions import (
    Expression,
    NumberLiteral,
    Operation,
    Variable,
    X,
    build_operation,
    evaluate_expression,
    evaluate_slope,
    get_variable_names,
    is_event,
    substitute_variables,
)
from ....beliefs.statistics import (
    Correlation,
    Expectation,
    ExpectationConstraint,
    Mean,
    StandardDeviation,
    Statistic,
)
from ....distributions.base import Distribution
from ....distributions.joint.cubature import Rule
from ....distributions.joint.edges import build_node
from ....distributions.joint.panels import IntegrationAxis
from ....distributions.joint.tilted import list_base_cuts
from ....distributions.kernel import estimate_local_scales
from ....errors import InputError
from ....numerics.arrays import Array, Mask
from ....supports import FiniteSet, Support
from ..grid import MAX_ENTRIES, MAX_FEATURE_VALUE
from ..problem import MAX_STATED_MAGNITUDE, estimate_location_scale

#: The limits on the variables that are continuous or unbounded, and on the joint values of the others.
MAX_FREE_AXES, MAX_CELLS = 3, 5_000_000
#: Beside a continuous or unbounded variable, a longer range of integers is integrated like an unbounded one.
MAX_ENUMERATED_VALUES = 128
#: With k free variables, the cells count this many times: the nodes of their smallest rule.
NODES_PER_FREE_AXIS = 32


@dataclass(frozen=True)
class JointProblem:
    """`beliefs`, which have been reduced, about variables on `supports`, relative to the priors in `base`."""

    beliefs: Sequence[Belief]
    supports: Mapping[str, Support]
    base: Mapping[str, Distribution]

    @cached_property
    def stated(self) -> dict[Statistic, float]:
        """The statistics that equalities fix, and the lower moments that follow, such as a bit's sd."""
        stated = {statistic: value for statistic, (value, _) in index_stated_values(self.beliefs).items()}
        needed = {moment for belief in self.beliefs for moment in belief.statistic.lower_moments}
        for moment in sorted(needed - stated.keys(), key=get_order):
            if moment.given is None and all(lower in stated for lower in moment.lower_moments):
                value = self._infer_mean(moment.build_feature(stated.__getitem__), stated)
                if value is not None:
                    stated[moment] = value if isinstance(moment, Mean) else math.sqrt(max(value, 0.0))
        return stated

    def _infer_mean(self, feature: Expression, stated: Mapping[Statistic, float]) -> float | None:
        """Return E[feature] if it is a linear combination of stated expectations."""
        names = get_variable_names(feature)
        known = [s for s in stated if isinstance(s, Expectation) and s.given is None]
        if (
            len(names) == 1
            and _count_values(support := self.supports[name := min(names)]) <= MAX_ENUMERATED_VALUES
        ):
            known = [s for s in known if get_variable_names(s.of) == names]
            points = {name: IntegrationAxis(name, support, is_enumerated=True).values}
            rows = [1.0 * evaluate_expression(f, points) for f in (feature, *(s.of for s in known))]
            constant = np.ones(len(points[name]))
        elif get_degree(feature) == 1:
            known, origin = (
                [s for s in known if get_degree(s.of) == 1],
                dict.fromkeys(self.supports, np.float64(0)),
            )
            rows = [
                np.array(
                    [evaluate_expression(f, origin), *(evaluate_slope(f, origin, name) for name in origin)]
                )
                for f in (feature, *(s.of for s in known))
            ]
            constant = np.eye(len(origin) + 1)[0]
        else:
            return None
        matrix = np.array([constant, *rows[1:]])
        if not np.isfinite(rows).all():
            return None
        weights = np.linalg.lstsq(matrix.T, rows[0])[0]
        is_spanned = np.abs(weights @ matrix - rows[0]).max() <= 1e-13 * np.abs(rows[0]).max()
        return float(weights @ [1.0, *(stated[s] for s in known)]) if is_spanned else None

    def bound_correlations(self) -> tuple[Array, Array]:
        """Return the bounds that the beliefs put on the correlation matrix of the variables."""
        indices: dict[Expression, int] = {Variable(name): index for index, name in enumerate(self.supports)}
        lower, upper = (np.where(np.eye(len(indices)), 1.0, end) for end in (-math.inf, math.inf))
        for belief in self.beliefs:
            pair = [indices[part] for part in belief.statistic.arguments if part in indices]
            if (
                isinstance(belief.statistic, Correlation)
                and belief.statistic.given is None
                and len({*pair}) == 2
            ):
                cells = pair, pair[::-1]
                lower[cells], upper[cells] = (
                    np.maximum(lower[cells], belief.lower),
                    np.minimum(upper[cells], belief.upper),
                )
        return lower, upper

    @cached_property
    def free_moments(self) -> list[Statistic]:
        """The means and sds on which a belief depends, and that no equality fixes."""
        needed = (moment for belief in self.beliefs for moment in belief.statistic.lower_moments)
        return [moment for moment in dict.fromkeys(needed) if moment not in self.stated]

    @property
    def conditions(self) -> list[Expression]:
        return list({b.statistic.given: None for b in self.beliefs if b.statistic.given is not None})

    def linearize(self, free_values: Sequence[float] | Array = ()) -> LinearConstraints:
        """Return the constraints, with each belief that has `free_moments` linearized at these values.

        A variance is stationary in its mean, and `E[ab - r (a² + b²) / 2]` of standard scores in their sds.
        So a solution that has these values meets the beliefs, and is a stationary point of the entropy.
        """
        held = self.stated | dict(zip(self.free_moments, map(float, free_values), strict=True))
        rows: list[tuple[int, ExpectationConstraint]] = []
        for index, belief in enumerate(self.beliefs):
            statistic, parts = belief.statistic, [belief]
            if isinstance(statistic, Correlation) and not self.stated.keys() >= set(statistic.lower_moments):
                parts = _linearize_correlation(belief, held)
            discrete = all(self.supports[name].discrete for name in get_variable_names(statistic.of))
            rows += [
                (index, c)
                for part in parts
                for c in build_constraints(part, held.__getitem__, discrete=discrete)
            ]
        return LinearConstraints([c for _, c in rows], [index for index, _ in rows], np.array(free_values))

    def build_axes(self) -> list[IntegrationAxis]:
        """Return an axis for each variable, with a first estimate of where its mass is."""
        counts = {name: _count_values(support) for name, support in self.supports.items()}
        is_finite = all(map(math.isfinite, counts.values()))
        long = (
            n
            for n, s in self.supports.items()
            if counts[n] > MAX_ENUMERATED_VALUES and not isinstance(s, FiniteSet)
        )
        pending = [] if is_finite else list(long)
        axes = {
            name: IntegrationAxis(name, s, is_enumerated=name not in pending)
            for name, s in self.supports.items()
        }
        cell_count = math.prod(counts[name] for name in axes if name not in pending)
        if len(pending) > MAX_FREE_AXES:
            raise InputError(
                f"maxent takes at most {MAX_FREE_AXES} variables that are continuous or unbounded, and you "
                f"gave {len(pending)}. For more, build each prior by itself and join them with fit_copula"
            )
        if cell_count > (limit := MAX_CELLS // NODES_PER_FREE_AXIS ** len(pending)):
            beside = f" beside {len(pending)} continuous or unbounded" * bool(pending)
            raise InputError(
                f"the finite variables have {cell_count:,.0f} joint values; the limit{beside} is {limit:,}"
            )
        # A variable that has beliefs or a base of its own is estimated first, and then stands in the others'.
        linear = replace(
            self, beliefs=[b for b in self.beliefs if self.stated.keys() >= set(b.statistic.lower_moments)]
        )
        constraints = linear.linearize().constraints
        own = {name: [c for c in constraints if get_variable_names(c.feature) == {name}] for name in axes}
        # Until then it is a multiple of the one being estimated; not 1, so that `a - b` still varies.
        stand_ins = {
            n: NumberLiteral(float(np.median(a.values))) if a.is_enumerated else build_node("*", 0.7, X)
            for n, a in axes.items()
        }
        for name in sorted(pending, key=lambda name: not (own[name] or name in self.base)):
            shared = [
                c for c in constraints if name in get_variable_names(c.feature) and name not in self.base
            ]
            sliced = [
                _slice_constraint(c, stand_ins | {name: X}, self.supports[name]) for c in own[name] or shared
            ]
            axes[name] = axis = self._estimate_axis(axes[name], sliced)
            stand_ins[name] = NumberLiteral(axis.center + axis.scale / 2)
        return list(axes.values())

    def _estimate_axis(
        self, axis: IntegrationAxis, constraints: list[ExpectationConstraint]
    ) -> IntegrationAxis:
        variable, support, base = Variable(axis.name), axis.support, self.base.get(axis.name)
        mean, sd = (self.stated.get(moment(variable)) for moment in (Mean, StandardDeviation))
        center, scale = estimate_location_scale(constraints, support, base, mean)
        if base is not None and not sd:
            median, spread = next(iter(estimate_local_scales(base).items()))
            center, scale = median if mean is None else mean, 1.2 * spread
        scale = min(sd or scale, (support.upper - support.lower) / 3)
        if not 1 / MAX_STATED_MAGNITUDE < scale < MAX_STATED_MAGNITUDE:
            raise InputError(
                f"the scale of {axis.name}, {scale:g}, is too extreme for maxent; change its units"
            )
        axis = axis.recenter(min(max(center, support.lower), support.upper), scale)
        return axis if base is None else axis.cover(axis.clip_values(np.array(list_base_cuts(base))))


def get_degree(node: Expression) -> float:
    """Return the degree of a polynomial, or infinity for any other expression."""
    match node:
        case Operation("+" | "-" | "neg", parts):
            return max(map(get_degree, parts))
        case Operation("*", parts):
            return sum(map(get_degree, parts))
        case Operation("/", (part, NumberLiteral())):
            return get_degree(part)
        case Operation("^", (part, NumberLiteral(1 | 2 as power))):
            return power * get_degree(part)
    return math.inf if isinstance(node, Operation) else isinstance(node, Variable)


def _count_values(support: Support) -> float:
    if isinstance(support, FiniteSet):
        return len(support.values)
    return support.upper - support.lower + 1 if support.discrete else math.inf


def _slice_constraint(
    constraint: ExpectationConstraint, values: Mapping[str, Expression], support: Support
) -> ExpectationConstraint:
    """Return a constraint in x alone that crosses its bound where `constraint` does along a line."""
    feature = _fold(substitute_variables(constraint.feature, values))
    level = min(constraint.lower, constraint.upper, key=abs)
    needs_scan = not is_event(feature) and invert_expression(feature, level) is None
    if needs_scan and (roots := find_level_crossings(feature, level, support.lower, support.upper)):
        return ExpectationConstraint(X, min(roots), max(roots))
    return replace(constraint, feature=feature)


def _fold(node: Expression) -> Expression:
    """Return `node` with each constant subexpression evaluated."""
    return build_node(node.operation, *map(_fold, node.arguments)) if isinstance(node, Operation) else node


def _linearize_correlation(belief: Belief, held: Mapping[Statistic, float]) -> list[Belief]:
    given = belief.statistic.given
    a, b = (
        build_node("/", build_node("-", part, held[Mean(part, given)]), held[StandardDeviation(part, given)])
        for part in belief.statistic.arguments
    )
    product, squares = build_node("*", a, b), build_node("+", build_node("^", a, 2), build_node("^", b, 2))
    sides = [(belief.lower, 0.0, math.inf), (belief.upper, -math.inf, 0.0)]
    return [
        Belief("", Mean(build_node("-", product, build_node("*", bound / 2, squares)), given), lower, upper)
        for bound, lower, upper in ([(belief.lower, 0.0, 0.0)] if belief.is_equality else sides)
        if math.isfinite(bound)
    ]


class LinearConstraints:
    """Constraints, and the index of the belief that each comes from.

    Attributes:
        free_values: The values of the free moments at which they were linearized.
        features: Each feature minus its bound that is nearer to zero, which avoids cancellation.
        lower, upper: The bounds on the expectations of `features`.
    """

    def __init__(
        self, constraints: list[ExpectationConstraint], belief_indices: list[int], free_values: Array
    ) -> None:
        self.constraints, self.belief_indices, self.free_values = constraints, belief_indices, free_values
        centers = [min(c.lower, c.upper, key=abs) for c in constraints]
        self.features = [build_node("-", c.feature, x) for c, x in zip(constraints, centers, strict=True)]
        self.lower: Array = np.array([c.lower for c in constraints]) - centers
        self.upper: Array = np.array([c.upper for c in constraints]) - centers

    def find_certain_region(self) -> Expression | None:
        """Return the event that the probabilities of 0 and 1 leave, if there are any."""
        region = None
        for c in self.constraints:
            if is_event(c.feature) and (c.upper <= 0 or c.lower >= 1):
                event = c.feature if c.lower >= 1 else build_operation("not", c.feature)
                region = build_operation("and", region, event) if region else event
        return region

    def evaluate(self, rule: Rule, is_allowed: Mask) -> tuple[Array, Mask]:
        """Return the features at the nodes, and the allowed nodes at which none of them overflows."""
        if len(self.features) * len(is_allowed) > MAX_ENTRIES:
            raise InputError(
                f"{len(self.features)} constraints on {len(is_allowed):,} points is over the limit of "
                f"{MAX_ENTRIES:,} for their product; state fewer beliefs, or use smaller supports"
            )
        values, is_usable = np.empty((len(self.features), len(is_allowed))), is_allowed.copy()
        for row, feature in zip(values, self.features, strict=True):
            row.reshape(rule.shape)[:] = evaluate_expression(feature, rule.columns)
            is_usable &= np.abs(row) < MAX_FEATURE_VALUE
        return values, is_usable
