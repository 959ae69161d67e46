"""The supremum of an expectation under bounds on other expectations: a semi-infinite linear program.

With weights `w` on the nodes, of total `T`, it maximizes `sum(w * objective * given)` subject to
`sum(w * given) = 1` and `lower * T <= sum(w * feature) <= upper * T`. That is Charnes and Cooper's form of a
conditional expectation, and without a condition `T = 1`. The multipliers define a function that is at least
the objective at every node. Nodes are added until it is so between them too, which proves the bound.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ...beliefs.expressions import (
    Expression,
    NumberLiteral,
    Operation,
    X,
    build_operation,
    evaluate_expression,
    is_event,
)
from ...beliefs.statistics import QUANTILE_MARGIN, ExpectationConstraint
from ...errors import ConvergenceError
from ...numerics.arrays import Array, Indices
from ...numerics.feasibility import FeasibilitySystem
from ...numerics.simplex import Rational, SimplexBasis, SimplexColumn
from ...supports import FiniteSet, Support
from .nodes import (
    CORE,
    CORE_RADIUS,
    EXCLUDED,
    FRONTIER,
    LIMIT,
    SUBDIVISIONS,
    NodeTable,
    compute_span,
    find_anchors,
)

#: A reduced cost below this fraction of its terms is rounding error.
ROUNDING_TOLERANCE = 1e-14
#: The relative duality gap at which the search stops.
GAP_TOLERANCE = 1e-12
#: The relative error that is claimed for a bound, and the most that is accepted.
VALUE_TOLERANCE, MAX_RELATIVE_ERROR = 1e-9, 1e-6
#: Constraints that are barely feasible are relaxed by this fraction of their scale.
RELAXATION = 1e-12
#: An equality that the others determine must agree with them to this fraction of its scale.
CONSISTENCY_TOLERANCE = 1e-10
#: The first phase's penalty on the two rows that define the weights; a belief's row has about 1.
STRUCTURAL_PENALTY = 2.0**100
#: A bound is infinite if its growth on the frontier is this fraction of that on the tier before. For a
#: logarithm the fraction is about 0.6.
DIVERGENCE_RATIO = 0.15
#: A gap is not subdivided below this fraction of its distance from an anchor; the error is its square.
MIN_RELATIVE_GAP = 1e-8
#: After this many subdivisions without a gain, the remaining local maxima are rounding error.
STALL_COUNT = 7
#: The final check of the multipliers is at this fraction of each gap, which no subdivision uses.
CHECK_FRACTION = np.array([0.382])
#: The fractions at which a gap is subdivided if there are few, so that a round costs little more.
FINE_SUBDIVISIONS = np.arange(1, 96) / 96
MAX_REFINED_PEAKS, MAX_REFINEMENTS, MAX_PIVOTS_PER_ROW = 64, 60, 500
ZERO, ONE = NumberLiteral(0.0), NumberLiteral(1.0)


@dataclass(frozen=True)
class MomentProblem:
    """Maximize `sign * E[objective | given]` over distributions on `support`, unimodal about any `mode`."""

    constraints: tuple[ExpectationConstraint, ...]
    support: Support
    mode: float | None = None
    objective: Expression = ZERO
    given: Expression | None = None
    sign: float = 1.0
    #: If only the distance of the supremum from this value matters, a far one is computed less precisely.
    threshold: float | None = None

    @property
    def anchors(self) -> Array:
        parts = [ExpectationConstraint(f, -math.inf, math.inf) for f in (self.objective, self.given or ZERO)]
        return find_anchors([*self.constraints, *parts], self.support, self.mode)

    @property
    def steps(self) -> tuple[ExpectationConstraint, ...]:
        """The constraints whose features are step functions."""
        return tuple(constraint for constraint in self.constraints if _is_step_function(constraint.feature))

    @property
    def jumps(self) -> Array:
        return find_anchors(self.steps, self.support, self.mode)


@dataclass(frozen=True)
class Extremum:
    """A supremum, and the masses by node of a distribution that attains or approaches it.

    Attributes:
        value: The supremum, or minus infinity if `problem` is infeasible.
        expectation: The supremum of the program, from which `value` may be derived.
        error: An estimate of the absolute error of `value`.
        violation: The least total violation of the constraints, which is 0 if they are feasible.
    """

    problem: MomentProblem
    value: float = -math.inf
    error: float = 0.0
    masses: dict[float, float] = field(default_factory=dict)
    is_attained: bool = False
    violation: float = 0.0
    expectation: float = math.nan

    @property
    def is_feasible(self) -> bool:
        return not self.violation

    @property
    def is_next_to_jump(self) -> bool:
        distances = np.abs(np.subtract.outer([*self.masses], self.problem.jumps))
        radius = MAX_RELATIVE_ERROR * compute_span(self.problem.anchors)
        return bool(((distances > 0) & (distances < radius)).any())


def maximize_expectation(problem: MomentProblem, is_final: bool = True) -> Extremum:
    """Solve `problem`. Unless `is_final`, skip the check at fresh nodes and the test of attainment."""
    program = _Program(
        replace(problem, support=_narrow_support(problem.steps, problem.support, problem.mode))
    )
    result = program.solve(is_final)
    if program.is_ill_conditioned or 0 < result.violation < VALUE_TOLERANCE:
        relaxed = program.solve(is_final, is_relaxed=True)
        # A relaxation can free a mass that makes a finite bound infinite.
        is_reliable = not program.is_ill_conditioned and (relaxed.value < math.inf or not result.is_feasible)
        if is_final and not is_reliable:
            raise ConvergenceError("the bound is lost in rounding error: the beliefs are barely compatible")
        return relaxed if is_reliable else result
    return result


def _is_step_function(feature: Expression) -> bool:
    if isinstance(feature, Operation):
        return is_event(feature) or all(map(_is_step_function, feature.arguments))
    return isinstance(feature, NumberLiteral)


def _is_polynomial(feature: Expression) -> bool:
    match feature:
        case Operation("^", (base, NumberLiteral(exponent))):
            return exponent in range(100) and _is_polynomial(base)
        case Operation("+" | "-" | "*" | "neg" | "abs" | "min" | "max" | "where", arguments):
            return all(map(_is_polynomial, arguments))
    return feature == X or _is_step_function(feature)


@functools.lru_cache(maxsize=16)
def _narrow_support(
    steps: tuple[ExpectationConstraint, ...], support: Support, mode: float | None
) -> Support:
    """Cut off the tails to which the constraints on step functions leave no mass.

    Far nodes there would need huge multipliers, and would take up any mass that rounding error leaves free.
    """
    if not steps or isinstance(support, FiniteSet):
        return support
    anchors = find_anchors(steps, support, mode)
    edges = np.unique([support.lower, *anchors, support.upper])
    padding = 2 * compute_span(anchors)
    finite_edges = np.clip(edges, anchors[0] - padding, anchors[-1] + padding)
    # The pieces are the open intervals between the anchors, and the anchors themselves.
    starts, ends = np.append(edges[:-1], anchors), np.append(edges[1:], anchors)
    probes = np.append(finite_edges[:-1] / 2 + finite_edges[1:] / 2, anchors)
    probes = np.round(probes) if support.discrete else probes
    matrix = np.array(
        [np.broadcast_to(evaluate_expression(s.feature, {"x": probes}), probes.shape) for s in steps], float
    )
    lower, upper = np.array([(step.lower, step.upper) for step in steps]).T
    scale = np.abs([lower, upper, 1 - lower, 1 - upper]).min(axis=0)
    allowed = (starts < ends) | (mode is None or support.discrete)
    system = FeasibilitySystem(matrix, lower, upper, np.where(scale > 1e-100, scale, 1.0), allowed)
    while certificate := system.find_face_certificate():
        allowed &= ~system.find_excluded_outcomes(certificate)
    hull = [*starts[allowed].tolist(), *ends[allowed].tolist(), *([] if mode is None else [mode])]
    return type(support)(min(hull), max(hull)) if allowed.any() else support


def _to_fraction(probability: float) -> Fraction:
    """Return the fraction that was meant, so that 0.1 + 0.2 + 0.7 and 3 * (1 / 3) are exactly 1."""
    simple = Fraction(probability).limit_denominator(10**6)
    return simple if abs(simple - probability) <= 2 * math.ulp(probability) else Fraction(str(probability))


class _AuxiliaryColumn(NamedTuple):
    entries: Sequence[Rational]
    cost: float = 0.0
    penalty: float = 0.0
    tier: int = CORE


class _Program:
    """The rows of `table` are the objective, the condition, the total weight, and one for each bound."""

    def __init__(self, problem: MomentProblem) -> None:
        self.problem, self.is_ill_conditioned = problem, False
        anchors = problem.anchors
        objective = problem.objective if problem.sign > 0 else build_operation("*", -1.0, problem.objective)
        # Centering keeps the precision of an objective that is far from zero.
        probes = np.append(anchors, min(anchors[-1] + compute_span(anchors), problem.support.upper))
        samples = np.atleast_1d(evaluate_expression(objective, {"x": probes})).astype(float)
        is_level = np.ptp(samples) < 1e-3 * abs(samples[0])
        self.offset = float(samples[0]) if is_level and not is_event(problem.objective) else 0.0
        objective = build_operation("-", objective, self.offset) if self.offset else objective
        given = problem.given
        features = (
            [build_operation("where", given, objective), given, ONE] if given else [objective, ONE, ONE]
        )
        self.total_entries: list[Rational] = [0.0, -1.0]
        self.slack_signs, scales = [0.0, 0.0], [1.0, 1.0]
        for constraint in problem.constraints:
            sides = {constraint.lower: -1.0, constraint.upper: float(constraint.lower != constraint.upper)}
            for bound in filter(math.isfinite, sides):
                feature, is_probability = constraint.feature, is_event(constraint.feature)
                features.append(feature if is_probability else build_operation("-", feature, bound))
                self.total_entries.append(-_to_fraction(bound) if is_probability else 0.0)
                self.slack_signs.append(sides[bound])
                scales.append(min(bound, 1 - bound) if is_probability else abs(bound) or math.inf)
        self.table = NodeTable(features, anchors, problem.support, problem.mode)
        # A row's scale is at most its typical size in the core.
        distances = self.table.compute_distances(self.table.x, anchors) / self.table.span
        is_typical = (distances > 1 / CORE_RADIUS) | problem.support.discrete
        sizes = np.abs(self.table.values[:, is_typical & (self.table.tiers == CORE)])
        counts = np.count_nonzero(sizes, axis=1)
        typical = np.exp(np.log(np.where(sizes > 0, sizes, 1.0)).sum(axis=1) / np.maximum(counts, 1))
        self.objective_scale, self.scales = typical[0], np.minimum(typical[1:], scales)
        self.row_weights = 1 / np.maximum(self.scales, 1e-30 * typical[1:])
        self.row_weights[self.scales <= 0] = self.row_weights[:2] = 1.0
        offsets = self._find_dependent_rows()
        self.inconsistency = sum(offset for offset in offsets.values() if offset > CONSISTENCY_TOLERANCE)
        for row in offsets:
            features[row + 1], self.table.values[row + 1] = ZERO, 0.0
        self.tail_columns = [] if all(map(_is_polynomial, features)) else self.table.extrapolate_tails()

    def _find_dependent_rows(self) -> dict[int, float]:
        """Return the equalities that earlier ones determine, each with its distance from the implied value.

        In the program, the rounding error of such a row would act as a further constraint.
        """
        rows = [row for row in range(2, len(self.scales)) if not self.slack_signs[row]]
        if sum(not self.total_entries[row] for row in rows) < 2:
            return {}
        values = self.table.values[1:, self.table.tiers == CORE]
        values = (values + np.array(self.total_entries, dtype=float)[:, None]) * self.row_weights[:, None]
        values[1] = 1.0
        matrix = (values[[1, *rows]] / np.abs(values[[1, *rows]]).max(axis=0)).T
        offsets, independent = {}, [0]
        for index, row in enumerate(rows, 1):
            coefficients = np.linalg.lstsq(matrix[:, independent], matrix[:, index])[0]
            residuals = np.abs(matrix[:, independent] @ coefficients - matrix[:, index])
            terms = np.abs(matrix[:, independent]) @ np.abs(coefficients) + matrix[:, 0]
            if (residuals > RELAXATION * terms).any():
                independent.append(index)
            elif not self.total_entries[row]:
                offsets[row] = abs(float(coefficients[0]))
        return offsets

    def solve(self, is_final: bool, is_relaxed: bool = False) -> Extremum:
        self.is_ill_conditioned = False
        if self.inconsistency:
            return Extremum(self.problem, violation=self.inconsistency)
        # Short mantissas keep the integers of the basis small.
        mantissas, exponents = np.frexp(self.row_weights[2:])
        penalties = [STRUCTURAL_PENALTY] * 2 + np.ldexp(np.round(16 * mantissas), exponents - 4).tolist()
        self.basis = SimplexBasis(penalties)
        self._build_auxiliary_columns(penalties, is_relaxed, self.tail_columns)
        is_bounded = is_event(self.problem.objective) or self.problem.objective == ZERO
        tiers = [FRONTIER] if is_bounded and not (is_final or is_relaxed) else [CORE, LIMIT, FRONTIER]
        values: list[float] = []
        core_masses = None
        for tier in tiers:
            self._refine_optimum(tier, is_checked=is_final and tier == FRONTIER)
            if self.basis.is_feasible:
                values.append(float(self.duals[0]))
                core_masses = self._get_masses() if tier == CORE else core_masses
            elif is_relaxed:
                break  # Far nodes would turn a relaxation into a large change of a higher moment.
        if not values:
            return Extremum(self.problem, violation=max(-self.duals[0], math.ulp(0.0)))
        result = self._build_extremum(values, core_masses)
        has_ranges = self.problem.support.discrete and self.problem.mode is not None
        if (
            is_final
            and (self.tail_columns or has_ranges)
            and result.value < math.inf
            and not result.is_attained
        ):
            # No prior holds an extrapolated node, or a range of inexact integers, so find one without them.
            self.table.tiers[has_ranges & (np.abs(self.table.x) > 2.0**50)] = EXCLUDED
            self.basis = SimplexBasis(penalties)
            self._build_auxiliary_columns(penalties, is_relaxed, [])
            self._refine_optimum(FRONTIER)
            masses = self._get_masses() if self.basis.is_feasible else {}
            return replace(result, masses=masses, expectation=float(self.duals[0]) + self.offset)
        return result

    def _build_extremum(self, values: list[float], core_masses: dict[float, float] | None) -> Extremum:
        """Interpret the optimal `values` of the successive tiers."""
        table, value = self.table, values[-1]
        size = max(abs(value), self.objective_scale)
        growth = value - values[-2:][0]
        if growth > MAX_RELATIVE_ERROR * size:
            highest = np.nanargmax(
                np.where(table.tiers > FRONTIER, np.nan, table.values[0] / table.values[1])
            )
            if growth < DIVERGENCE_RATIO * (values[-2] - values[0]) or table.tiers[highest] < FRONTIER:
                raise ConvergenceError("the bound converges too slowly in the tail; give a bounded support")
            return Extremum(self.problem, math.inf)
        weights = self.basis.compute_masses()
        nearest = np.searchsorted(table.x, list(weights))
        terms = np.abs(self.duals) @ np.abs(table.values[1:, nearest])
        self.is_ill_conditioned = ROUNDING_TOLERANCE * terms.dot([*weights.values()]) > 1e-7 * size
        sensitivity = min(float(np.abs(self.duals) @ self.scales), size)
        resolution = 4 * math.ulp(np.abs(table.anchors).max()) / table.span
        if self.problem.support.discrete:
            resolution += 10 * QUANTILE_MARGIN
        error = (VALUE_TOLERANCE + resolution) * sensitivity + 2 * growth
        masses, is_attained = self._get_masses(), False
        if core_masses and value - values[0] <= 10 * GAP_TOLERANCE * sensitivity:
            masses, is_attained = core_masses, True
        if not is_attained and abs(value) < GAP_TOLERANCE * abs(values[0]):
            error = max(error, 2 * abs(value))  # The tiers converge to zero.
        value += self.offset
        return Extremum(self.problem, value, error, masses, is_attained, expectation=value)

    def _get_masses(self) -> dict[float, float]:
        weights = self.basis.compute_masses()
        total = math.fsum(weights.values())
        return {point: weights[point] / total for point in sorted(weights)}

    def _build_auxiliary_columns(
        self, penalties: list[float], is_relaxed: bool, tail_columns: Sequence[tuple[int, Array]]
    ) -> None:
        """Build the columns for the total weight, the slacks, the first phase's violations and the tails."""
        identity = np.eye(len(penalties))
        columns = [_AuxiliaryColumn(self.total_entries)]
        columns += [_AuxiliaryColumn(v[1:].tolist(), cost=float(v[0]), tier=tier) for tier, v in tail_columns]
        for row in range(2, len(penalties)):
            for sign in (-1.0, 1.0):
                penalty = 0.0 if sign == self.slack_signs[row] else penalties[row]
                columns.append(_AuxiliaryColumn((sign * identity[row]).tolist(), penalty=penalty))
                if is_relaxed:
                    entries = list(self.total_entries)
                    entries[row] = Fraction(entries[row]) + Fraction(sign * RELAXATION * self.scales[row])
                    columns.append(_AuxiliaryColumn(entries))
        self.auxiliary_columns = columns
        self.auxiliary_values = np.array([(each.cost, *each.entries) for each in columns], dtype=float).T
        self.auxiliary_penalties = np.array([each.penalty for each in columns])
        self.auxiliary_tiers = np.array([each.tier for each in columns])

    def _refine_optimum(self, tier: int, is_checked: bool = False) -> None:
        """Alternate between the simplex method and adding nodes where the dual bound could fail."""
        table, history = self.table, []
        for _ in range(MAX_REFINEMENTS):
            excess = self._optimize_basis(tier)
            history.append(self.duals[0])
            if table.is_complete:
                return
            gaps = self._find_unresolved_gaps(excess)
            # Rounding error in the features makes new local maxima at every scale.
            earlier = history[-1 - STALL_COUNT] if len(history) > STALL_COUNT else math.nan
            is_stalled = math.isclose(earlier, history[-1], rel_tol=GAP_TOLERANCE)
            if (
                len(gaps)
                and not is_stalled
                and table.subdivide_gaps(gaps, SUBDIVISIONS if len(gaps) > 8 else FINE_SUBDIVISIONS)
            ):
                continue
            if not is_checked:
                return
            is_checked, history = False, []
            table.subdivide_gaps(np.arange(len(table.x) - 1), CHECK_FRACTION)
        raise ConvergenceError("the bound could not be verified between nodes; give a narrower support")

    def _optimize_basis(self, tier: int) -> Array:
        """Pivot to the optimum on the nodes up to `tier`. Return each reduced cost less its tolerance."""
        table, basis, node_count = self.table, self.basis, len(self.table.x)
        matrix = np.hstack((table.values, self.auxiliary_values))
        magnitudes = np.abs(matrix)
        norms = self.row_weights @ magnitudes[1:]
        barrier = np.where(np.append(table.tiers, self.auxiliary_tiers) <= tier, 0.0, math.inf)
        penalties = np.append(np.zeros(node_count), self.auxiliary_penalties * (1 + ROUNDING_TOLERANCE))
        first_phase_costs, second_phase_costs = barrier + penalties, np.where(penalties, math.inf, barrier)
        for _ in range(MAX_PIVOTS_PER_ROW * len(matrix)):
            self.duals = basis.compute_duals()
            multipliers = np.concatenate(([basis.is_feasible], -self.duals))
            tolerances = ROUNDING_TOLERANCE * np.abs(multipliers)
            tolerances[1] *= GAP_TOLERANCE / ROUNDING_TOLERANCE
            excess: Array = multipliers.dot(matrix) - tolerances.dot(magnitudes)
            excess -= second_phase_costs if basis.is_feasible else first_phase_costs
            best = int((excess / norms).argmax())
            if not excess[best] > 0:
                return excess[:node_count]
            if best < node_count:
                cost, *entries = matrix[:, best].tolist()
                basis.pivot(SimplexColumn.from_values(entries, cost, point=float(table.x[best])))
            else:
                basis.pivot(SimplexColumn.from_values(*self.auxiliary_columns[best - node_count][:3]))
        raise ConvergenceError("the simplex method reached its iteration limit")

    def _find_unresolved_gaps(self, excess: Array) -> Indices:
        """Return the gaps beside each local maximum of `excess` that could be positive between nodes.

        Every jump and kink is an anchor, so such a maximum is close to a parabola, whose rise above the
        middle node is bounded by the drop to its neighbors.
        """
        table = self.table
        before, middle, after = excess[:-2], excess[1:-1], excess[2:]
        drop = middle - np.minimum(before, after)
        threshold, slack = self.problem.threshold, 0.0
        if threshold and self.basis.is_feasible:
            slack = 0.1 * threshold * min(abs(self.duals[0] / threshold - 1), 0.1) ** 2
        is_open = middle + 4 * drop > slack * table.values[1, 1:-1]
        peaks = np.flatnonzero((middle >= np.maximum(before, after)) & is_open) + 1
        distances = table.compute_distances(table.x[peaks], table.anchors)
        widths = table.x[peaks + 1] - table.x[peaks - 1]
        is_open = (widths > MIN_RELATIVE_GAP * distances) & (distances > MIN_RELATIVE_GAP * table.unit)
        peaks = peaks[is_open & np.isfinite(drop[peaks - 1])]
        peaks = peaks[np.argsort(-(middle + 4 * drop)[peaks - 1])[:MAX_REFINED_PEAKS]]
        return np.concatenate((peaks - 1, peaks))
