"""The fit of a model's hyperparameters.

1. `CoarseSearch` finds the best of several starts.
2. That is refined on a few thousand points. Their residuals are corrected by offsets from a large sample,
   which is evaluated once in each round, and grows until its error is well inside the tolerance.
3. Another large sample checks the result.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...beliefs.constraints import Belief
from ...distributions.joint.graph import Graph
from ...distributions.joint.measure import REPLICATE_COUNT
from ...distributions.report import Report
from ...numerics.arrays import Array, Mask
from ...numerics.penalty import Iterate, Penalty, minimize_penalty, solve_step
from ..result import SolverExit, SolverResult, Status
from .problem import MAX_DRIFT, ROUGH_STEP, STALLED_DRIFT, SurrogateProblem
from .search import COARSE_ERROR, COARSE_TOLERANCE, ROUGH_FACTOR, CoarseSearch, StageCallback
from .simulation import PointSet, limit_point_count
from .verification import ReplicatedMeasure

#: The points of the refinement, the weight of a residual of one tolerance, and the gain at which it stops.
FINE_POINT_COUNT, FINE_WEIGHT, FINE_TOLERANCE = 2048, 0.3, 2e-6
#: The first and the largest number of points in one scramble of a large sample.
MIN_REPLICATE_SIZE, MAX_REPLICATE_SIZE = 2**10, 2**18
#: The standard error that is aimed at, and the largest that is accepted, in tolerances.
TARGET_ERROR, MAX_ERROR = 0.17, 0.5
#: Up to this many points in a scramble are cheap, so they aim at a smaller error.
CHEAP_REPLICATE_SIZE, CHEAP_TARGET_ERROR = 2**13, 0.04
#: A residual above this many tolerances leaves too little room for the errors of the two large samples.
MAX_SAFE_RESIDUAL = 0.7
#: A moment's residual is linear only to first order, so the check of a residual allows slightly less than 1.
MAX_CHECKED_RESIDUAL = 0.98
#: The residual in probability that costs half a nat when no fit meets the beliefs.
CLOSEST_RESIDUAL = 0.01
MAX_ROUNDS, MAX_MULTIPLIER_UPDATES = 10, 10


@dataclass(frozen=True, slots=True)
class ModelFit:
    """Hyperparameters in the model's order, and the check of the beliefs if there was one."""

    values: Sequence[float]
    report: Report | None = None


@dataclass(frozen=True, slots=True)
class ModelFailure:
    """The evidence for a failure.

    Attributes:
        indices: The hyperparameters that are unbounded or not identified, the foremost first.
        belief_indices: The beliefs that conflict, or that could not be evaluated precisely enough.
        nearest: The fit at which that was found.
    """

    indices: Sequence[int] = ()
    belief_indices: Sequence[int] = ()
    nearest: ModelFit | None = None


type ModelResult = SolverResult[ModelFit, ModelFailure]


@dataclass(frozen=True, slots=True)
class Refinement:
    """A refined point, its corrected residuals, and its check unless the beliefs conflict."""

    iterate: Iterate
    residuals: Array
    check: ReplicatedMeasure | None = None


@np.errstate(all="ignore")
def solve_model_fit(
    graph: Graph, beliefs: Sequence[Belief], *, closest: bool, progress: StageCallback
) -> ModelResult:
    """Return the hyperparameters of most entropy that meet `beliefs`. Each must be of a prior in `graph`."""

    def solve(has_minimums: bool, closest: bool) -> ModelResult:
        try:
            fit = _Refiner(CoarseSearch(graph, beliefs, has_minimums, progress), beliefs).solve(closest)
        except SolverExit as error:
            assert isinstance(error.certificate, ModelFailure)
            return SolverResult(error.status, certificate=error.certificate, beliefs=beliefs)
        is_met = fit.report and fit.report.met
        return SolverResult(Status.SOLVED if is_met else Status.APPROXIMATE, fit, beliefs=beliefs)

    result = solve(True, closest)
    is_missed = result.status in (Status.INFEASIBLE, Status.APPROXIMATE)
    if is_missed and any(each.parameter.fit_minimum is not None for each in graph.hyperparameters):
        relaxed = solve(False, False)
        return relaxed if relaxed.status is Status.SOLVED else result
    return result


class _Refiner:
    def __init__(self, search: CoarseSearch, beliefs: Sequence[Belief]) -> None:
        self.search, self.beliefs = search, beliefs
        self.space, self.constraints = search.space, search.constraints
        self._replicate_size = limit_point_count(search.graph, MIN_REPLICATE_SIZE, REPLICATE_COUNT)
        self._seeds, self._point_sets = itertools.count(1, REPLICATE_COUNT), list[PointSet]()

    def solve(self, closest: bool) -> ModelFit:
        search = self.search
        best, unbounded = search.find_optimum()
        if best is None:
            origin = search.problem.origin
            raise self._build_imprecision(origin, np.isnan(search.problem.evaluate(origin)[1:]))
        is_met = np.abs(self.constraints.compute_violations(best.values[1:])).max(initial=0.0) < 1
        if unbounded is not None and (is_met or closest):
            raise SolverExit(Status.UNBOUNDED, ModelFailure([unbounded]))
        fit = self._refine(best, objective_weight=float(unbounded is None))
        if fit.check is None and not closest:
            conflict, nearest = search.find_conflict(fit.iterate.point, fit.residuals), fit.iterate
            if unbounded is None:
                problem, penalty = self._build_problem(nearest.point, is_closest=True)
                trial = minimize_penalty(problem, penalty, nearest.point, COARSE_TOLERANCE)
                nearest = nearest if problem.is_divergent(trial) else trial
            indices = [] if unbounded is None else [unbounded]
            raise SolverExit(
                Status.INFEASIBLE, ModelFailure(indices, conflict, self._build_fit(nearest, None))
            )
        if unbounded is not None:
            raise SolverExit(Status.UNBOUNDED, ModelFailure([unbounded]))
        if indices := search.find_flat_direction(best):
            raise SolverExit(Status.NOT_UNIQUE, ModelFailure(indices))
        if fit.check is None:
            fit = self._refine(replace(fit.iterate, hessian=np.eye(self.space.size)), is_closest=True)
        result = self._build_fit(fit.iterate, fit.check)
        if result.report and not (closest or result.report.met):
            missed = [index for index, row in enumerate(result.report.rows) if not row.met]
            raise SolverExit(Status.NOT_CONVERGED, ModelFailure((), missed, result))
        return result

    def _build_imprecision(self, point: Array, is_imprecise: Mask) -> SolverExit:
        indices = sorted(set(self.constraints.belief_indices[is_imprecise].tolist()))
        return SolverExit(
            Status.NOT_CONVERGED, ModelFailure((), indices, ModelFit(self.space.list_values(point)))
        )

    def _build_fit(self, iterate: Iterate, check: ReplicatedMeasure | None) -> ModelFit:
        check = check or self._evaluate_large_sample(iterate.point, is_check=True)
        rows = check.verify(self.beliefs)
        is_met = all(row.met for row in rows)
        title = "The priors with the most entropy" if is_met else "The priors nearest to the beliefs"
        figures = {"entropy": float(iterate.values[0]), "points": check.point_count}
        return ModelFit(self.space.list_values(iterate.point), Report("fit", title, rows, figures))

    def _evaluate_large_sample(self, point: Array, is_check: bool) -> ReplicatedMeasure:
        size = self._replicate_size
        self.search.progress(f"{'checking' if is_check else 'refining'} on {REPLICATE_COUNT * size:,} points")
        if is_check or not self._point_sets or self._point_sets[0].count != size:
            self._point_sets, seed = [], next(self._seeds)  # Frees the previous sample first.
            self._point_sets = [PointSet(self.search.graph, size, seed + i) for i in range(REPLICATE_COUNT)]
        return ReplicatedMeasure(self.constraints, self.space, point, self._point_sets)

    def _enlarge_sample(self, error: float) -> bool:
        """Raise the size of the large sample, whose error falls about as n^-0.65. Return whether it grew."""
        size, factor = self._replicate_size, min(max((error / TARGET_ERROR) ** 1.5, 1.0), 16.0)
        count = min(max(2 * size * factor, CHEAP_REPLICATE_SIZE), MAX_REPLICATE_SIZE)
        self._replicate_size = limit_point_count(self.search.graph, count, REPLICATE_COUNT)
        return self._replicate_size > size

    def _build_problem(self, point: Array, is_closest: bool) -> tuple[SurrogateProblem, Penalty]:
        search, constraints = self.search, self.constraints
        probe = SurrogateProblem(constraints, self.space, search.problem.points, search.problem.origin)
        probe.evaluate(point)
        is_noisy = probe.smoothing.is_rough or probe.smoothing.has_bins
        points = search.create_points(FINE_POINT_COUNT * (ROUGH_FACTOR if is_noisy else 1))
        problem = SurrogateProblem(constraints, self.space, points, probe.origin, in_scores=not is_closest)
        weights = constraints.tolerances / CLOSEST_RESIDUAL if is_closest else max(FINE_WEIGHT, search.weight)
        return problem, constraints.build_penalty(weights)

    def _refine(self, start: Iterate, objective_weight: float = 1.0, is_closest: bool = False) -> Refinement:
        constraints, (problem, penalty) = self.constraints, self._build_problem(start.point, is_closest)
        penalty = replace(penalty, objective_weight=objective_weight)
        iterate = Iterate(start.point, *problem.linearize(start.point), start.hessian, 0.0)
        iterate, is_check = minimize_penalty(problem, penalty, iterate, COARSE_TOLERANCE), False
        is_rough = problem.smoothing.is_rough
        tolerance = FINE_TOLERANCE * (500 if is_rough else 1)
        for _ in range(MAX_ROUNDS):
            sample = self._evaluate_large_sample(iterate.point, is_check)
            is_undefined = np.isnan(sample.residuals).any() or iterate.cost == math.inf
            # A scale that has drifted far may be stopped only by overflow.
            if objective_weight and (drift := problem.compute_drift(iterate)).size:
                is_near = iterate.cost + iterate.values[0] < COARSE_ERROR
                is_stalled = is_closest and self.search.find_unbounded_index(iterate, penalty) is not None
                if is_stalled or drift.max() > (STALLED_DRIFT if is_undefined and is_near else MAX_DRIFT):
                    raise SolverExit(Status.UNBOUNDED, ModelFailure([int(drift.argmax())]))
            if is_undefined:
                raise self._build_imprecision(iterate.point, np.isnan(sample.residuals))
            slack = np.minimum(sample.residuals - constraints.lower, constraints.upper - sample.residuals)
            errors = np.where(slack > 5 * sample.errors + 1, 0.0, sample.errors)
            error, is_active = float(errors.max(initial=0.0)), slack < 5 * sample.errors + 5
            if is_check and (
                is_closest or (slack.min(initial=0.0) > -MAX_CHECKED_RESIDUAL and error < MAX_ERROR)
            ):
                return Refinement(iterate, sample.residuals, sample)
            residuals = sample.residuals if is_closest else constraints.convert_residuals(sample.residuals)
            del sample
            iterate = replace(iterate, values=problem.evaluate(iterate.point)) if is_rough else iterate
            offsets = residuals - iterate.values[1:]
            shifted = replace(penalty, lower=penalty.lower - offsets, upper=penalty.upper - offsets)
            if is_closest:
                iterate = minimize_penalty(problem, shifted, iterate, tolerance)
            else:
                iterate = _enforce_constraints(problem, shifted, iterate, tolerance, error)
            predicted = iterate.values[1:] + offsets
            excess = float(np.abs(constraints.compute_violations(predicted)).max(initial=0.0))
            # The error of an offset is a small fraction of the change that it spans.
            change = float(np.abs(predicted - residuals)[is_active].max(initial=0.0))
            if not is_closest and excess > 1 + 3 * error + 0.2 * change:
                return Refinement(iterate, predicted)
            target = CHEAP_TARGET_ERROR if self._replicate_size < CHEAP_REPLICATE_SIZE else TARGET_ERROR
            is_imprecise = is_check or error > target * (2 if is_closest else 1)
            is_enlarged = is_imprecise and self._enlarge_sample(error)
            max_excess = MAX_SAFE_RESIDUAL if is_check else MAX_CHECKED_RESIDUAL
            if not is_enlarged and error > MAX_ERROR and change < 10 * error:
                break
            is_check = not is_enlarged and change < (1 if is_rough or problem.smoothing.has_bins else 4)
            if is_check and not is_closest and excess > max_excess:
                return Refinement(iterate, predicted)
        raise self._build_imprecision(iterate.point, (slack < -1) | (errors > MAX_ERROR))


def _enforce_constraints(
    problem: SurrogateProblem, penalty: Penalty, iterate: Iterate, tolerance: float, error: float
) -> Iterate:
    """Minimize by the method of multipliers, which removes the residuals that the entropy would cause.

    Only the part of the residuals that the hyperparameters can change updates the multipliers, so simulation
    error in redundant beliefs does not accumulate. While a belief is nearly missed, the weights grow with
    the residuals, as in Lawson's algorithm for the least maximum. `error` is that of the residuals.
    A last Gauss-Newton step projects onto the constraints.
    """
    scales, shifts = np.ones(len(penalty.weights)), np.zeros(len(penalty.weights))
    for index in range(MAX_MULTIPLIER_UPDATES):
        shifted = Penalty(
            penalty.lower - shifts, penalty.upper - shifts, scales * penalty.weights, penalty.objective_weight
        )
        iterate = minimize_penalty(problem, shifted, iterate, tolerance + 0.01 * error**2)
        if problem.smoothing.is_rough:  # Over a short step, its Jacobian is more accurate than its values.
            step = solve_step(
                shifted, iterate.values, iterate.jacobian, iterate.hessian + 2 * np.eye(len(iterate.point))
            )[0]
            iterate = _extrapolate(problem, iterate, step)
            iterate = replace(iterate, jacobian=problem.linearize(iterate.point)[1])
        changes = shifted.compute_violations(iterate.values[1:]) / shifted.weights - shifts
        active = scales * ((penalty.lower == penalty.upper) | (changes != 0))
        left, singular_values, right = np.linalg.svd(
            active[:, None] * iterate.jacobian[1:], full_matrices=False
        )
        basis, singular_values = left[:, singular_values > 2], singular_values[singular_values > 2]
        components = (scales * changes) @ basis
        removable = np.where(active, basis @ components / scales, 0.0)
        excess, remainder = np.abs(changes).max(initial=0.0), scales * (changes - removable)
        is_converged = (np.abs(removable) < (0.15 if problem.smoothing.is_rough else 0.02) + error).all()
        # A weighted mean square above 1 proves that no nearby point meets every belief.
        is_conflict = (index or is_converged) and remainder @ remainder > 1.5 * active @ active
        is_safe = excess < MAX_SAFE_RESIDUAL + 4 * error * (error > TARGET_ERROR)
        if is_conflict or (is_converged and is_safe):
            break
        # Against the entropy's curvature, which is about 1, a shift moves a weak direction only part way.
        gains = 1 + 1 / (penalty.weights[0] * singular_values) ** 2
        shifts += np.where(active, basis @ (gains * components) / scales, 0.0)
        if not is_safe and (index or is_converged):
            factors = 1 + np.abs(changes) / excess
            scales, shifts = scales * factors, shifts / factors**2
    return _extrapolate(problem, iterate, -(components / singular_values) @ right[: len(components)])


def _extrapolate(problem: SurrogateProblem, iterate: Iterate, step: Array) -> Iterate:
    """Take `step` if it is short, with the values that the Jacobian predicts."""
    if not (np.abs(step) < ROUGH_STEP).all():
        return iterate
    return replace(
        iterate, point=problem.move(iterate.point, step), values=iterate.values + iterate.jacobian @ step
    )
