"""Statistics of a joint density by quadrature, on other nodes than its solver used."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...beliefs.expressions import (
    Expression,
    Variable,
    build_operation,
    evaluate_expression,
    evaluate_three_valued,
    get_variable_names,
    is_event,
)
from ...beliefs.printing import format_expression
from ...beliefs.statistics import Measure, Mode, Moment, Quantile, RankStatistic, Statistic
from ...errors import InputError
from ...numerics.arrays import Array, Values
from ...numerics.roots import find_roots
from ..base import CDF_STEP_TOLERANCE
from ..rows import compute_weighted_quantiles
from .cubature import Columns, Cubature, Rule
from .edges import add_edge, build_node, list_edges
from .tails import compute_log_leverage, probe_tails
from .tilted import TiltedJoint, sort_axes

#: The axes' scales are multiplied by this, which moves every node away from the solver's.
SCALE_FACTOR = 1.13
#: With a larger error next to a singular point, where panels cannot be split, an integral diverges.
MAX_UNRESOLVED_ERROR = 2e-3


class QuadratureMeasure(Measure):
    """Evaluates statistics on `joint`. A statistic that it cannot integrate raises `NotImplementedError`.

    All expectations that have only the edges of `features` share one rule, which resolves those.
    """

    def __init__(self, joint: TiltedJoint, features: Sequence[Expression] | None = None) -> None:
        self.joint, self._means = joint, dict[Expression, float]()
        self.shared_edges = (joint.edges | list_edges(features or ())).keys()
        self.shared_nodes = None if features is None else self.build_nodes(features)

    @property
    def discrete(self) -> bool:
        return all(axis.support.discrete for axis in self.joint.axes)

    @np.errstate(all="ignore")
    def build_nodes(self, features: Sequence[Expression]) -> tuple[Rule, Array] | None:
        """Return nodes and masses that resolve `features`, or None if the expectation of one diverges."""
        joint, edges = self.joint, list_edges(features)
        if not joint.free_axes:
            return joint.nodes
        for edge, is_singular in joint.edges.items():
            add_edge(edges, edge, is_singular)
        axes = sort_axes(replace(a, scale=a.scale * SCALE_FACTOR) for a in joint.axes)
        scales = np.ones(len(features))
        for axis in (axis for axis in axes if len(axis.grid) == 2 and not axis.is_enumerated):
            add_edge(edges, build_node("-", Variable(axis.name), float(axis.grid @ [0.43, 0.57])), False)

        def compute_integrands(columns: Columns) -> list[Values]:
            return [
                evaluate_expression(f, columns) / scale for f, scale in zip(features, scales, strict=True)
            ]

        coarse = Cubature(
            axes, edges, joint.compute_log_density, lambda x: [*map(np.abs, compute_integrands(x))], 1e-2
        )
        scales = coarse.integrate({}, np.zeros(1))[0][1:, 0]
        scales[~(scales > 0)] = 1e-300  # An event may lie beyond the windows.
        test = probe_tails(
            axes, lambda x: joint.compute_log_density(x) + compute_log_leverage(compute_integrands(x))
        )
        if test.diverges or coarse.unresolved_error > MAX_UNRESOLVED_ERROR:
            return None
        rule = Cubature(
            test.axes, edges, joint.compute_log_density, compute_integrands, joint.tolerance
        ).build_rule()
        return rule, joint.compute_masses(rule)

    def compute_mean(self, expression: Expression, given: Expression | None = None) -> float:
        if given is not None:
            joint = build_operation("and" if is_event(expression) else "where", given, expression)
            return self.compute_mean(joint) / total if (total := self.compute_mean(given)) > 0 else math.nan
        if expression not in self._means:
            self._means[expression] = self._integrate(expression)
        return self._means[expression]

    def _integrate(self, expression: Expression) -> float:
        is_shared = self.shared_nodes and self.shared_edges >= list_edges([expression]).keys()
        if nodes := self.shared_nodes if is_shared else self.build_nodes([expression]):
            rule, masses = nodes
            values = rule.flatten(evaluate_three_valued(expression, rule.columns))
            is_finite = np.isfinite(values)
            if masses[~is_finite].sum() > 1e-9:
                raise InputError(f"{format_expression(expression)} is undefined on part of the support")
            return float(masses @ np.where(is_finite, values, 0.0))
        parts = (build_operation(side, expression, 0.0) for side in ("max", "min"))
        return sum(
            sign * math.inf for sign, part in zip((1, -1), parts, strict=True) if not self.build_nodes([part])
        )

    def compute_moment(self, moment: Moment) -> float:
        value = self.compute_mean(moment.build_feature(lambda lower: lower.evaluate(self)), moment.given)
        return math.copysign(abs(value) ** (1 / moment.power), value)

    def _is_discrete(self, expression: Expression) -> bool:
        return all(self.joint.supports[name].discrete for name in get_variable_names(expression))

    def _select_nodes(self, statistic: Statistic) -> tuple[list[Array], Array]:
        """Return the arguments and the normalized masses at the nodes that meet the condition."""
        rule, masses = (statistic.given and self.build_nodes([statistic.given])) or self.joint.nodes
        is_used = (masses > 0) & (rule.evaluate(statistic.given) if statistic.given else True)
        values = [1.0 * rule.evaluate(argument)[is_used] for argument in statistic.arguments]
        if np.isnan(values).any():
            raise NotImplementedError
        return values, masses[is_used] / masses[is_used].sum()

    def compute_quantile(self, quantile: Quantile) -> float:
        match quantile:
            case Quantile(Variable(name), None) if marginal := self.joint.get_exact_marginal(name):
                return float(marginal.ppf(quantile.level))
        ((values,), masses), level = self._select_nodes(quantile), quantile.level
        if not len(masses):
            return math.nan
        tail, is_discrete = min(level, 1 - level), self._is_discrete(quantile.of)
        below, start, above = compute_weighted_quantiles(
            values, masses, level + tail * np.array([-0.5, 0, 0.5])
        )[0]
        if not any(axis.name in get_variable_names(quantile.of) for axis in self.joint.free_axes):
            return float(start)
        slopes = [np.array([tail / (above - below)])] if above > below else []

        def compute_excess(point: Array) -> tuple[Array, Array | None]:
            excess = (
                self._compute_tail_excess(quantile, float(point[0])) + is_discrete * CDF_STEP_TOLERANCE * tail
            )
            if is_discrete:
                return np.array([math.copysign(math.inf, excess)]), None
            return np.array([excess * (abs(excess) > 1e-9 * tail)]), slopes.pop() if slopes else None

        return float(
            find_roots(
                compute_excess,
                np.nextafter(values.min(), -np.inf) - np.ptp(values),
                values.max() + np.ptp(values),
                start,
            )
        )

    def _compute_tail_excess(self, quantile: Quantile, point: float) -> float:
        """Return the cdf at `point` minus the level, computed from the smaller tail."""
        if quantile.level > 0.5:
            return (
                1
                - quantile.level
                - self.compute_mean(build_operation(">", quantile.of, point), quantile.given)
            )
        return self.compute_mean(build_operation("<=", quantile.of, point), quantile.given) - quantile.level

    def match_quantile(self, quantile: Quantile, stated: float, tolerance: float) -> float | None:
        excess = self._compute_tail_excess(quantile, stated)
        slack = tolerance * min(quantile.level, 1 - quantile.level)
        if self._is_discrete(quantile.of):
            below = self.compute_mean(build_operation("<", quantile.of, stated), quantile.given)
            return stated if excess >= -slack and below < quantile.level else None
        return stated if abs(excess) <= slack else None

    def compute_rank_statistic(self, statistic: RankStatistic) -> float:
        if self.joint.free_axes:
            raise NotImplementedError
        values, masses = self._select_nodes(statistic)
        ranks = [np.unique(part, return_inverse=True)[1] for part in values]
        return statistic.compute_from_ranks(ranks, masses) if len(masses) else math.nan

    def compute_mode(self, mode: Mode) -> float:
        raise NotImplementedError

    def estimate_error(self, statistic: Statistic, value: float) -> float:
        is_exact = statistic.is_support_point and self._is_discrete(statistic.of)
        return 0.0 if is_exact else Measure.estimate_error(self, statistic, value)
