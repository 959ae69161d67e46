"""The search for hyperparameters on a few hundred points, and the analysis of its optimum."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...beliefs.constraints import Belief
from ...beliefs.expressions import Expression
from ...distributions.base import Distribution
from ...distributions.joint.definitions import ConditionalPrior, PythonCall
from ...distributions.joint.graph import Graph
from ...numerics.arrays import Array
from ...numerics.feasibility import find_minimal_conflict
from ...numerics.penalty import Iterate, Penalty, minimize_penalty, solve_step
from .events import GraphAnalysis
from .problem import STALLED_DRIFT, ConstraintSet, SurrogateProblem
from .simulation import PointSet, Simulation, limit_point_count
from .space import HyperparameterSpace
from .start import StartEstimator, collect_hints

#: The points of the search, and the factor by which draws that jump need more.
COARSE_POINT_COUNT, ROUGH_FACTOR = 512, 4
#: The weight of a residual of one tolerance. With a larger one, simulation error would outweigh the entropy.
COARSE_WEIGHT = 0.1
#: The weight for beliefs that widening a prior without limit would miss by only a few tolerances.
STIFF_WEIGHT = 3.0
#: The gain in cost, in nats, at which a start stops.
COARSE_TOLERANCE = 2e-3
MAX_STARTS = 10
#: A unit step in a location should change some residual by this many tolerances.
MIN_EFFECT, MAX_STRETCH_DECADES = 2.0, 12
#: A residual of this many tolerances is not explained by the error of the coarse points.
COARSE_ERROR = 15.0
#: A smaller effect on the residuals is the error of a finite difference.
NEGLIGIBLE_EFFECT = 0.02
#: A direction in which the cost has less curvature than this holds a continuum of optima.
MIN_CURVATURE = 1e-3
#: The search for a minimal conflict takes a fit for each subset that it tries.
MAX_CONFLICT_BELIEFS = 20

#: The sources whose atoms are known without drawing from them.
_TRANSPARENT = Expression | ConditionalPrior | Distribution

#: Takes the text of the stage that begins.
type StageCallback = Callable[[str], None]


class CoarseSearch:
    """Minimizes `|weight * residuals|² / 2 - entropy` from several starts. Call with NumPy's warnings off."""

    def __init__(
        self, graph: Graph, beliefs: Sequence[Belief], has_minimums: bool, progress: StageCallback
    ) -> None:
        self.graph, self.progress, self.weight = graph, progress, COARSE_WEIGHT
        self.space, analysis = HyperparameterSpace(graph, has_minimums), GraphAnalysis(graph, {})
        estimator = StartEstimator(analysis, self.space, points := self.create_points(COARSE_POINT_COUNT))
        self._standard_start = estimator.estimate_point({})
        origin = estimator.estimate_point(collect_hints(beliefs, analysis))
        simulation = Simulation(
            points, self.space.compute_values(np.array([origin, self._standard_start])), 2
        )
        opaque = (n for n, each in graph.definitions.items() if not isinstance(each.source, _TRANSPARENT))
        if samples := {name: simulation[name] for name in opaque}:
            analysis = GraphAnalysis(graph, samples)
        self.constraints = ConstraintSet(beliefs, analysis)
        self.problem = SurrogateProblem(self.constraints, self.space, points, origin, is_adaptive=True)
        self.problem.evaluate(origin)
        if self.problem.smoothing.is_rough:
            self.problem.points = self.create_points(ROUGH_FACTOR * COARSE_POINT_COUNT)

    def create_points(self, count: int) -> PointSet:
        return PointSet(self.graph, limit_point_count(self.graph, count, self.space.size + 1), 0)

    def _iter_starts(self) -> Iterator[Array]:
        """Yield the estimate, ever narrower random points around it, and the standard members."""
        rng, space, origin = np.random.default_rng(0), self.space, self.problem.origin
        # The estimate is less reliable if it was found by probing a Python function.
        is_opaque = any(isinstance(each.source, PythonCall) for each in self.graph.definitions.values())
        yield origin
        if space.is_location.sum() > 1:
            # With an uncentered covariate, locations must move together by thousands of spreads. That is
            # nearly linear while a stiff Hessian holds the scales.
            start = Iterate(origin, *self.problem.linearize(origin), np.diag(1e9 * ~space.is_location), 0.0)
            centered = minimize_penalty(
                self.problem, self.constraints.build_penalty(COARSE_WEIGHT, 0.0), start, 0.1
            )
            units = space.move(origin, 1.0 * space.is_location) - origin
            if (np.abs(centered.point - origin) > 10 * units)[space.is_location].any():
                yield centered.point
        for index in range(1, MAX_STARTS - 1):
            steps = rng.normal(size=space.size) * (0.4 + 0.2 * index) - 0.2 * index * ~space.is_location
            is_standard = index == (2 if is_opaque else MAX_STARTS - 2)
            yield self._standard_start if is_standard else space.move(origin, steps / space.stretches)

    def _minimize(self, start: Array, weight: float, objective_weight: float = 1.0) -> Iterate:
        penalty = self.constraints.build_penalty(weight, objective_weight)
        result = minimize_penalty(self.problem, penalty, start, COARSE_TOLERANCE)
        if result.cost < math.inf and self._compute_violation(result) > 1 and self._stretch_locations(result):
            result = minimize_penalty(self.problem, penalty, result.point, COARSE_TOLERANCE)
        return result

    def _stretch_locations(self, iterate: Iterate) -> bool:
        """Lengthen the steps in each location that changes the residuals only at a far larger scale."""
        problem, stretches = self.problem, self.space.stretches
        before = stretches.copy()
        for index in np.flatnonzero(np.abs(iterate.jacobian[1:]).max(axis=0, initial=0.0) < MIN_EFFECT):
            for factor in 10.0 ** np.arange(MAX_STRETCH_DECADES * self.space.is_location[index]):
                values = problem.evaluate(problem.move(iterate.point, factor * np.eye(len(stretches))[index]))
                if not (np.abs(values - iterate.values)[1:] < MIN_EFFECT).all():
                    stretches[index] *= factor
                    break
        return bool((stretches != before).any())

    def _compute_violation(self, iterate: Iterate) -> float:
        return float(np.abs(self.constraints.compute_violations(iterate.values[1:])).max(initial=0.0))

    def find_unbounded_index(self, iterate: Iterate, penalty: Penalty) -> int | None:
        """Return a hyperparameter that diverges, or that overflow or rounding stopped as the entropy rose."""
        drift = self.problem.compute_drift(iterate)
        if self.problem.is_divergent(iterate) or (iterate.is_blocked and (drift > 1).any()):
            return int(drift.argmax())
        if iterate.cost == math.inf or not (drift > STALLED_DRIFT).any():
            return None
        step, cost = solve_step(penalty, iterate.values, iterate.jacobian, np.eye(self.space.size))
        gains = np.where(drift > STALLED_DRIFT, step * iterate.jacobian[0], 0.0)
        return int(gains.argmax()) if iterate.cost - cost > 0.05 and gains.max() > 0.1 else None

    def find_optimum(self) -> tuple[Iterate | None, int | None]:
        """Return the best local optimum, or else the least-squares point and an unbounded hyperparameter.

        The starts end when two agree, or four if they miss the beliefs. All may be undefined.
        """
        results, stretches = list[Iterate](), self.space.stretches
        for index, start in enumerate(self._iter_starts()):
            self.progress(f"start {index + 1}")
            self.space.stretches[:] = 1.0
            result, penalty = self._minimize(start, self.weight), self.constraints.build_penalty(self.weight)
            if (unbounded := self.find_unbounded_index(result, penalty)) is not None:
                # Residuals level off as a prior widens, so the entropy may only have outweighed them.
                feasible = self._minimize(start, 1.0, 0.0)
                least = min(map(self._compute_violation, [feasible, *results]))
                if self._compute_violation(result) > least + 0.5:
                    result = self._minimize(feasible.point, self.weight)
                    unbounded = self.find_unbounded_index(result, penalty)
                if unbounded is not None and self._compute_violation(result) > least + 0.5:
                    result = self._minimize(feasible.point, STIFF_WEIGHT)
                    unbounded = self.find_unbounded_index(
                        result, self.constraints.build_penalty(STIFF_WEIGHT)
                    )
                    if unbounded is None and not results:
                        self.weight = STIFF_WEIGHT
                is_nearest = least < 2 or self._compute_violation(result) < least + COARSE_ERROR
                if unbounded is not None and is_nearest and (least < COARSE_ERROR or index > 1):
                    return feasible, unbounded
                result = feasible if unbounded is not None else result
            cost = self.constraints.build_penalty(self.weight).compute_cost(result.values)
            if cost < math.inf:
                results.append(replace(result, cost=cost))
                best = min(results, key=lambda each: each.cost)
                stretches = self.space.stretches.copy() if best is results[-1] else stretches
                margin = 0.1 + 0.05 * (best.cost + best.values[0])
                agreeing_count = sum(each.cost < best.cost + margin for each in results)
                if agreeing_count >= (2 if self._compute_violation(best) < COARSE_ERROR else 4):
                    break
        self.space.stretches = stretches
        return min(results, key=lambda each: each.cost, default=None), None

    def find_flat_direction(self, best: Iterate) -> list[int]:
        """Return the hyperparameters that can change together at no cost, by the Lagrangian's curvature."""
        penalty, problem = self.constraints.build_penalty(self.weight), self.problem
        problem.linearize(best.point)
        problem.is_adaptive = False
        best = minimize_penalty(problem, penalty, best, COARSE_TOLERANCE / 20)
        violations = penalty.compute_violations(best.values[1:])
        is_active = (penalty.lower == penalty.upper) | (np.abs(violations) > 1e-4)
        is_active |= problem.smoothing.is_rough & (np.abs(best.values[1:]) < 1)  # A count of draws can tie.
        rows = (penalty.weights[:, None] * best.jacobian[1:])[is_active]
        stiffness, axes = np.linalg.eigh(rows.T @ rows)
        max_effect = MIN_EFFECT if problem.smoothing.is_rough else NEGLIGIBLE_EFFECT
        axes = axes[:, stiffness < (self.weight * max_effect) ** 2]
        multipliers = np.append(-1.0, penalty.weights * violations)

        def compute_curvature(direction: Array, width: float) -> Array:
            jacobian = problem.linearize(problem.move(best.point, width * direction))[1]
            return np.asarray(multipliers @ (jacobian - best.jacobian) / width)

        if not axes.size:
            return []
        hessian = np.array([compute_curvature(axis, 0.1) for axis in axes.T]) @ axes
        curvatures, directions = np.linalg.eigh((hessian + hessian.T) / 2)
        direction = axes @ directions[:, np.abs(curvatures).argmin()]
        # Simulation error can make one estimate vanish by chance, but not a second with another width.
        if (
            np.abs(curvatures).min() > MIN_CURVATURE
            or abs(compute_curvature(direction, -0.2) @ direction) > MIN_CURVATURE
        ):
            return []
        sizes = np.abs(direction).round(3)
        indices = [int(i) for i in np.argsort(-sizes, kind="stable") if sizes[i] > 0.05 * sizes.max()]
        # A shape that tends to a limit, such as a StudentT's nu, is flat only because it is near that limit.
        return [] if self.space.is_near_limit(best.point)[indices[0]] else indices

    def find_conflict(self, point: Array, residuals: Array) -> list[int]:
        """Return beliefs that conflict, given their `residuals` at the least-squares `point`.

        No search from `point` meets them all, and one meets each proper subset, unless they are too many.
        """
        constraints, problem = self.constraints, self.problem
        problem.is_adaptive = True
        start = Iterate(point, *problem.linearize(point), np.zeros((len(point), len(point))), 0.0)
        problem.is_adaptive, offsets = False, residuals - start.values[1:]

        def is_infeasible(indices: Sequence[int]) -> bool:
            weights = np.isin(constraints.belief_indices, indices).astype(np.float64)
            penalty = Penalty(constraints.lower - offsets, constraints.upper - offsets, weights, 0.0)
            result = minimize_penalty(problem, penalty, start, 0.05)
            return bool((np.abs(penalty.compute_violations(result.values[1:])) > 1).any())

        order = np.argsort(-np.abs(constraints.compute_violations(residuals)), kind="stable")
        indices = list(dict.fromkeys(constraints.belief_indices[order].tolist()))
        is_reducible = len(indices) <= MAX_CONFLICT_BELIEFS and is_infeasible(indices)
        return sorted(find_minimal_conflict(indices, is_infeasible) if is_reducible else indices)
