"""Beliefs about columns as the rows of a constraint matrix, and as smooth functions of further rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...beliefs.constraints import Belief, build_constraints, index_stated_values
from ...beliefs.derived import DerivedStatistic, StatisticFormula, combine_terms, reduce_beliefs
from ...beliefs.printing import format_statistic
from ...beliefs.statistics import (
    ExpectationConstraint,
    Moment,
    StandardDeviation,
    StandardizedMoment,
    Statistic,
)
from ...distributions.rows import WeightedRows
from ...errors import InputError
from ...formatting import format_number
from ...numerics.arrays import Array, Indices, Values
from ...numerics.weighting.clipped import MASS_TOLERANCE
from ...numerics.weighting.matrix import ConstraintMatrix
from ...numerics.weighting.nonlinear import NonlinearSolver
from ...numerics.weighting.problem import UNBOUNDED_RATIO, WeightingProblem
from ...numerics.weighting.ranges import ScalableChecker
from ...numerics.weighting.solver import WeightingSolution, optimize_weights
from .moments import SMOOTH_MOMENTS, MomentFunctions

#: A dense matrix has an entry for each table row and each constraint: 8 GB at this limit.
MAX_ENTRIES = 1_000_000_000
#: From this many constraints on the shares of labels, a sparse matrix or an elimination is faster.
MIN_SPARSE_LABELS = 24


@dataclass(frozen=True, eq=False)
class BaseRows:
    """The rows under their initial weights, and the bounds on each weight over its initial weight."""

    rows: WeightedRows
    ratio_bounds: tuple[float, float] = UNBOUNDED_RATIO


class RowConstraints:
    """The constraints of `beliefs`. They can be solved if `unknowns` is empty.

    Attributes:
        known: The value of each statistic that an equality fixes.
        parts: The linear constraints of each belief, or None if it is not linear.
        unknowns: For each belief, the statistics that need values for it to be smooth, such as a quantile.
        conditions: The events on which the beliefs are conditional.
    """

    def __init__(self, base: BaseRows, beliefs: Sequence[Belief]) -> None:
        self.base, self.beliefs, self.rows = base, beliefs, base.rows
        self.reduced = reduce_beliefs(list(map(_merge_comparison, beliefs)))
        self.known = {statistic: value for statistic, (value, _) in index_stated_values(self.reduced).items()}
        self.conditions = [part.given for belief in beliefs for part in belief.components if part.given]
        self.empty_condition = self.rows.sample.find_empty_event(self.conditions, self.rows.weights)
        self.parts = list(map(self._linearize, self.reduced))
        self.constraints = [constraint for parts in self.parts for constraint in parts or ()]
        self.is_linear = None not in self.parts
        pairs = zip(self.reduced, self.parts, strict=True)
        self.unknowns = [self._find_unknowns(belief) if parts is None else [] for belief, parts in pairs]

    @cached_property
    def problem(self) -> WeightingProblem:
        """The problem of the linear constraints."""
        return self._build_problem(self.constraints)

    @cached_property
    def checker(self) -> ScalableChecker:
        return ScalableChecker(self.problem)

    def optimize_weights(
        self, *, is_global: bool = True, is_quick: bool = False
    ) -> tuple[WeightingSolution | None, bool]:
        """Return the solution with a multiplier for each belief, and whether it is shown that there is none.

        Beliefs that are not linear count as infeasible if no start of the search meets them.
        """
        if self.empty_condition:
            return None, True
        solution, is_infeasible = self.optimize_groups()
        if not (solution or is_infeasible):
            solution, is_infeasible = optimize_weights(self.problem, is_quick=is_quick)
        owners = [index for index, parts in enumerate(self.parts) for _ in parts or ()]
        if solution and not self.is_linear:
            solver = self._create_nonlinear_solver(solution)
            solution = solver.find_optimum(is_global=is_global) if solver else None
            owners += [index for index, parts in enumerate(self.parts) if parts is None]
            is_infeasible = True
        if not solution:
            return None, is_infeasible
        multipliers = np.bincount(np.array(owners, dtype=int), solution.multipliers, len(self.parts)) + 0.0
        return replace(solution, multipliers=multipliers), False

    def compute_smooth_range(self, belief: Belief) -> tuple[float, float] | None:
        """Return a range that the statistic of another belief attains, if that needs no unknowns."""
        unbounded = replace(_merge_comparison(belief), lower=-math.inf, upper=math.inf)
        if (
            any(self.unknowns)
            or self._find_unknowns(unbounded)
            or any(p.is_support_point for p in belief.components)
        ):
            return None
        linear = optimize_weights(self.problem)[0]
        solver = linear and self._create_nonlinear_solver(linear, unbounded)
        if not (ends := solver and solver.compute_range()):
            return None
        power = unbounded.statistic.power if isinstance(unbounded.statistic, Moment) else 1
        lower, upper = (math.copysign(abs(end) ** (1 / power), end) for end in ends)
        return lower, upper

    def _create_nonlinear_solver(self, linear: WeightingSolution, *extra: Belief) -> NonlinearSolver | None:
        sample = self.rows.sample
        conditions = [part.given for belief in extra for part in belief.components if part.given]
        if sample.find_empty_event([*self.conditions, *conditions], linear.weights):
            return None
        beliefs = [belief for belief, parts in zip(self.reduced, self.parts, strict=True) if parts is None]
        functions = MomentFunctions(WeightedRows(sample, linear.weights), [*beliefs, *extra], self.known)
        features = [ExpectationConstraint(feature, -math.inf, math.inf) for feature in functions.features]
        problem = self._build_problem([*self.constraints, *features])
        if not linear.weights.all():
            problem = problem.exclude_outcomes(linear.weights == 0)
        return NonlinearSolver(problem, functions, linear.multipliers)

    def optimize_groups(self) -> tuple[WeightingSolution | None, bool]:
        """Solve the linear constraints with the shares of one column eliminated, if it has many."""
        columns: dict[str, dict[int, int]] = {}
        for row, label in enumerate(self._find_labels(self.constraints)):
            if label and self.constraints[row].lower == self.constraints[row].upper:
                columns.setdefault(label[0], {})[label[1]] = row
        name = max(columns, key=lambda name: len(columns[name]), default="")
        if len(label_rows := columns.get(name, {})) < MIN_SPARSE_LABELS:
            return None, False
        # The last group holds the labels whose shares are not stated.
        (codes, levels), rows = self.rows.sample.get_categorical_column(name), list(label_rows.values())
        groups = np.full(len(levels), len(rows))
        groups[list(label_rows)] = np.arange(len(rows))
        shares = [self.constraints[row].lower for row in rows]
        if (rest := 1 - math.fsum(shares)) < -MASS_TOLERANCE:
            return None, True
        codes, masses = groups[codes], np.array([*shares, rest * (rest > MASS_TOLERANCE)])
        others = np.setdiff1d(np.arange(len(self.constraints)), rows)
        problem = replace(self._build_problem([self.constraints[i] for i in others]), groups=(codes, masses))
        problem = problem.exclude_outcomes(is_zero) if (is_zero := masses[codes] == 0).any() else problem
        solution, is_infeasible = optimize_weights(problem, is_quick=True)
        if not solution:
            return None, is_infeasible
        normalizers = solution.group_multipliers
        assert normalizers is not None
        multipliers = np.empty(len(self.constraints))
        origin = normalizers[-1] if masses[-1] else masses.dot(normalizers)
        multipliers[others], multipliers[rows] = (
            solution.multipliers,
            ((normalizers - origin) * (masses > 0))[:-1],
        )
        return replace(solution, multipliers=multipliers), False

    def _find_labels(self, constraints: Sequence[ExpectationConstraint]) -> list[tuple[str, int] | None]:
        """Return the column and code of each constraint on one label, or nothing if they are too few."""
        is_few = len(constraints) < MIN_SPARSE_LABELS
        return [] if is_few else [self.rows.sample.find_label(part.feature) for part in constraints]

    def _build_problem(self, constraints: Sequence[ExpectationConstraint]) -> WeightingProblem:
        sample, weights = self.rows.sample, self.rows.weights
        labels = self._find_labels(constraints)
        is_sparse = len(list(filter(None, labels))) >= max(MIN_SPARSE_LABELS, 0.9 * len(constraints))
        dense = [part for row, part in enumerate(constraints) if not (is_sparse and labels[row])]
        if len(dense) * len(weights) > MAX_ENTRIES:
            raise InputError(
                f"{len(constraints):,} constraints on {len(weights):,} rows are over the limit of "
                f"{MAX_ENTRIES:,} numbers. ps.solve takes a sparse or memory-mapped matrix of any size."
            )
        matrix = ConstraintMatrix(np.empty((len(dense), len(weights))))
        readers = [sample.build_block_reader(constraint.feature) for constraint in dense]

        def fill_block(columns: slice, block: Array) -> Values:
            for row, read_block in zip(block, readers, strict=True):
                row[:] = read_block(columns)
            return block @ weights[columns]

        means: Array = matrix.reduce_blocks(fill_block, np.add)
        if not np.isfinite(means).all():
            for statistic in (part for belief in self.beliefs for part in belief.components):
                sample.require_finite(statistic)
            invalid = dense[np.isfinite(means).argmin()]
            owners = (
                b
                for b, parts in zip(self.beliefs, self.parts, strict=True)
                if invalid in (parts or [invalid])
            )
            raise InputError(f"{next(owners).text} leads to numbers too large for floating point")
        if is_sparse:
            matrix = self._build_sparse_matrix(labels, matrix.data)
            means = matrix @ weights
        lower, upper = np.array([(part.lower, part.upper) for part in constraints]).reshape(-1, 2).T
        log_base = None if weights.min() == weights.max() else np.log(weights)
        return WeightingProblem(matrix, lower, upper, means, log_base, self.base.ratio_bounds)

    def _build_sparse_matrix(self, labels: list[tuple[str, int] | None], dense: Array) -> ConstraintMatrix:
        """Return the indicator of each of `labels`, with the rows of `dense` where there is no label."""
        from scipy.sparse import csr_array

        members: dict[str, list[Indices]] = {}
        for name in {label[0] for label in labels if label}:
            codes, levels = self.rows.sample.get_categorical_column(name)
            members[name] = np.split(
                np.argsort(codes, kind="stable"), np.bincount(codes, None, len(levels)).cumsum()
            )
        columns = [members[label[0]][label[1]] if label else np.arange(dense.shape[1]) for label in labels]
        remaining = iter(dense)
        data = [
            np.ones(len(part)) if label else next(remaining)
            for label, part in zip(labels, columns, strict=True)
        ]
        parts = np.concatenate(data), np.concatenate(columns), np.cumsum([0, *map(len, columns)])
        return ConstraintMatrix(csr_array(parts, shape=(len(labels), dense.shape[1])))

    def _linearize(self, belief: Belief) -> list[ExpectationConstraint] | None:
        statistic = belief.statistic
        for moment in statistic.lower_moments if isinstance(statistic, StandardizedMoment) else ():
            if isinstance(moment, StandardDeviation) and self.known.get(moment) == 0:
                raise InputError(f"{belief.text} is undefined, because {format_statistic(moment)} is 0")
        if isinstance(statistic, DerivedStatistic) or not self.known.keys() >= set(statistic.lower_moments):
            return None
        # A quantile that no row can equal lies between two rows, where the cdf must equal its level.
        is_discrete = False
        if statistic.is_support_point:
            self.rows.sample.require_finite(statistic)
            values = self.rows.get_support_values(statistic)
            is_discrete = bool(((belief.lower <= values) & (values <= belief.upper)).any())
        return build_constraints(belief, self.known.__getitem__, discrete=is_discrete)

    def _find_unknowns(self, belief: Belief) -> list[Statistic]:
        statistic, known = belief.statistic, self.known
        parts = statistic.parts if isinstance(statistic, StatisticFormula) else [statistic]
        parts = [part for part in parts if part not in known or part is statistic]
        # A spread of zero is a vertex, which the smooth search does not reach.
        is_vertex = statistic.natural_range[0] == belief.upper == 0
        needed = [
            moment
            for part in parts
            if is_vertex or not isinstance(part, SMOOTH_MOMENTS)
            for moment in part.lower_moments or [part]
        ]
        # A formula in quantiles alone is solved for one of them.
        is_solved = all(part.is_support_point for part in parts)
        return [moment for moment in dict.fromkeys(needed[is_solved:]) if moment not in known]


def build_equality(statistic: Statistic, value: float) -> Belief:
    return Belief(f"{format_statistic(statistic)} = {format_number(value)}", statistic, value, value)


def _merge_comparison(belief: Belief) -> Belief:
    """Return a comparison of two statistics as a belief about their difference."""
    if belief.versus is None:
        return belief
    return replace(belief, statistic=combine_terms({belief.statistic: 1.0, belief.versus: -1.0}), versus=None)
