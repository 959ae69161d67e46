"""The least rough curve for beliefs that are not all quantiles.

If a linear curve meets them, the result is that of maximum entropy. Otherwise the roughness is minimized on
a grid, and the spline through the grid's knots is corrected until it meets the beliefs.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...distributions.smooth.curve import MonotoneCurve
from ...errors import ConvergenceError, InputError
from ...numerics.arrays import Array
from ...numerics.feasibility import find_shortest_decimal
from .constraints import MAX_WORK, ConstraintEvaluation, ConstraintFunctions
from .curves import GridCurve, IterationLimit, build_grid, interpolate_knots
from .problem import SmoothProblem
from .scan import MAX_LOG_RANGE, MAX_STARTS, NormalScan, fit_cell_masses
from .shape import Degeneracy, reject_collapse
from .sqp import FEASIBILITY_TOLERANCE, RESTORATION_ITERATIONS, Objective, SqpSolver, is_symmetric

#: The limit on constraints, unless all are quantiles. An iteration costs the cube of their number.
MAX_BELIEFS = 250
#: An entropy this far above the start's means a prior 1,000 times as wide, so the spread is unbounded.
DIVERGENCE_THRESHOLD = math.log(1e3)
#: Steps this short end the maximization of the entropy, and the minimization of the roughness.
ENTROPY_MIN_STEP, ROUGHNESS_MIN_STEP = 1e-8, 1e-4
#: The tolerance of intermediate results. The final correction removes the remaining residual.
COARSE_TOLERANCE = 1e-7
#: The iterations that project a Normal from the scan. With more, it could widen without limit.
POLISH_ITERATIONS = 8
#: If a minimum adds this much roughness to its start, the search restarts with this slope of g reversed.
SKEW_RESTART_ROUGHNESS, SKEW_RESTART_SLOPE = 0.5, 0.5
#: The budget for finishing the best local minimum, and for a search with caps.
SECONDARY_WORK = MAX_WORK // 3
#: The limits on refining the grid, and on refining it while the beliefs are not met.
MAX_REFINEMENTS, MAX_KNOTS, MAX_INFEASIBLE_REFINEMENTS = 8, 400, 1
#: Each correction against the final prior gains about three digits.
MAX_CORRECTIONS = 12
#: With this sigma on the log or probit scale, a Normal is nearly a point but well above rounding error.
POINT_SIGMA = 1e-5
#: A condition that lies beyond this score has a probability below 1e-23.
NEGLIGIBLE_SCORE = 10.0
#: On the real line, a sigma above this multiple of the range of the stated values may be diverging.
WIDE_RATIO = 50.0
#: Equalities whose Jacobian has no smaller singular value than this determine both location and scale.
MIN_SINGULAR_VALUE = 1e-5
#: If a shift of this many sds violates no constraint, the location is free.
PROBE_STEP = 0.01
#: A search fails at its own limits, or in the quadrature of a prior.
SEARCH_FAILURES = (IterationLimit, ConvergenceError)


class CurveCandidate(NamedTuple):
    """A curve to verify, with any `ties` that are equally good and a `note` for its report."""

    curve: MonotoneCurve
    ties: Sequence[MonotoneCurve] = ()
    note: str = ""
    converged: bool = True


class LocalMinimum(NamedTuple):
    """Where `solver` ended from `start`. Its `roughness` is infinite if the beliefs are not met there."""

    start: GridCurve
    solver: SqpSolver
    point: ConstraintEvaluation
    roughness: float


def _compute_negentropy(point: ConstraintEvaluation) -> tuple[float, Array]:
    return -point.entropy, -point.entropy_gradient


def _get_roughness(point: ConstraintEvaluation) -> tuple[float, Array]:
    return point.grid.compute_roughness()


class CurveSearch:
    """One search, with one work budget. `local_minima` collects the feasible curves at which it stopped."""

    def __init__(self, problem: SmoothProblem, caps: Sequence[float] = ()) -> None:
        self.problem, self.constraints = problem, ConstraintFunctions(problem, caps)
        self.local_minima: list[MonotoneCurve] = []

    def minimize_globally(self, interpolant: MonotoneCurve | None) -> CurveCandidate:
        """Return the best curve that is found, starting from the `interpolant` of the quantiles."""
        if (count := len(self.constraints.lower)) > MAX_BELIEFS:
            raise InputError(
                f"smooth takes up to {MAX_BELIEFS} beliefs unless they are all quantiles, "
                f"and these make {count}; state fewer"
            )
        if not count:
            raise Degeneracy.WIDENING.build_exit(MonotoneCurve.from_normal(0.0, 0.0))
        self._reject_point_limit()
        try:
            result = self._search_starts(interpolant)
        except SEARCH_FAILURES:
            reject_collapse(self.constraints, None)
            raise
        problem = self.problem
        has_location = len(self.constraints.edges) or any(m.statistic.is_location for m in problem.moments)
        if not result.converged:
            reject_collapse(self.constraints, None)
        elif problem.bound_count == 0 and len(problem.quantiles) < 2:
            self._reject_widening(result.curve)
        elif problem.bound_count == 1 and not has_location and result.curve.g.max() < math.log(POINT_SIGMA):
            # Far from the bound a LogNormal is a Normal, so it meets `mean = median` up to rounding.
            raise Degeneracy.FREE_LOCATION.build_exit(MonotoneCurve.from_normal(2.0, -2.0))
        return result

    def _search_starts(self, interpolant: MonotoneCurve | None) -> CurveCandidate:
        problem, constraints = self.problem, self.constraints
        minima = [self.minimize_locally(interpolant)] if interpolant and len(problem.quantiles) >= 2 else []
        if not self.local_minima:
            scan = NormalScan(constraints)
            if result := next(filter(None, map(self._find_linear_optimum, scan.feasible)), None):
                return result
            if fitted := fit_cell_masses(problem, scan.nearest[0]):
                scan.nearest.insert(scan.competitive_count, fitted)
            for count, start in enumerate(scan.nearest[:MAX_STARTS], 1):
                minima.append(self.minimize_locally(start))
                if count >= scan.competitive_count and self.local_minima:
                    break
        _, solver, point, roughness = self._restart_with_opposite_skew(min(minima, key=lambda m: m.roughness))
        if roughness == math.inf or problem.is_diverging_to_bounds(point.grid.g):
            return CurveCandidate(point.grid.curve, converged=False)
        constraints.remaining_work = max(constraints.remaining_work, SECONDARY_WORK)
        constraints.center_rounding(point.grid.curve)
        if len(problem.quantiles) < 2:
            # The scan's moments are approximate, so it can overlook a Normal that the grid search finds.
            linear = GridCurve.from_normal(point.grid.center, float(point.grid.g.mean()))
            if roughness < COARSE_TOLERANCE and (result := self._find_linear_optimum([linear])):
                return result
            point = self._break_ties(solver, point)
        return CurveCandidate(self.correct_spline(solver, point))

    def minimize_locally(self, start: MonotoneCurve, objective: Objective = _get_roughness) -> LocalMinimum:
        """Minimize `objective` from `start`, refining the grid where `g` is steep."""
        constraints = self.constraints
        grid = GridCurve.from_curve(start, build_grid(self.problem.compute_stated_scores()))
        for _ in range(MAX_REFINEMENTS):
            if not len(grid.z) < len(knots := grid.refine_knots()) <= MAX_KNOTS:
                break
            grid = GridCurve.from_curve(start, knots)
        origin, max_entropy, example, failure_count = grid, math.inf, None, 0
        for _ in range(MAX_REFINEMENTS):
            constraints.center_rounding(grid.curve)
            solver, initial = self._build_grid_solver(grid, 1.0), constraints.evaluate(grid)
            point = solver.project(initial, COARSE_TOLERANCE)
            if is_feasible := solver.is_feasible(point, COARSE_TOLERANCE):
                max_entropy = min(max_entropy, self._compute_max_entropy(max(initial.entropy, point.entropy)))
                example = example or point.grid.curve
                solver = self._build_grid_solver(grid, max(_get_roughness(point)[0], FEASIBILITY_TOLERANCE))
                point, converged = solver.minimize(point, objective, ROUGHNESS_MIN_STEP, max_entropy)
                if not converged and point.entropy > max_entropy:
                    raise Degeneracy.WIDENING.build_exit(example)
            grid = GridCurve.from_curve(point.grid.curve, point.grid.refine_knots())
            failure_count += not is_feasible
            if failure_count > MAX_INFEASIBLE_REFINEMENTS or self.problem.is_diverging_to_bounds(grid.g):
                break
            if not (point.is_finite and len(point.grid.z) < len(grid.z) <= MAX_KNOTS):
                break
        if is_feasible:
            self.local_minima.append(point.grid.curve)
        return LocalMinimum(origin, solver, point, _get_roughness(point)[0] if is_feasible else math.inf)

    def correct_spline(self, solver: SqpSolver, point: ConstraintEvaluation) -> MonotoneCurve:
        """Return the spline through the grid's knots, corrected to meet the beliefs. Exit if degenerate."""
        reject_collapse(self.constraints, point.grid.curve)
        low, center, high = point.grid.curve.from_score(np.array([-8.0, 0.0, 8.0]))
        is_overflow = self.problem.bound_count == 1 and max(high - center, center - low) > MAX_LOG_RANGE
        if is_overflow and len(self.problem.quantiles) < 2:  # Only overflow has limited the width.
            raise Degeneracy.WIDENING.build_exit(MonotoneCurve.from_normal(0.0, 0.0))
        constraints, grid, best, least_norm = solver.constraints, point.grid, point.grid.curve, math.inf
        for _ in range(MAX_CORRECTIONS):
            if not grid.curve.is_valid():
                break
            curve = interpolate_knots(grid.z, grid.curve.y) if len(grid.z) > 1 else grid.curve
            if (prior := next(self.problem.iter_priors(curve), None)) is None:
                break
            probits = constraints.compute_probits(curve.to_score(constraints.edges))[0]
            moments = [moment.evaluate_exactly(prior) for moment in constraints.moments]
            values = np.concatenate([probits, moments, curve.log_slope(constraints.caps)])
            if not (norm := solver.compute_residual_norm(values, point.scales)) < least_norm:
                break
            best, least_norm = curve, norm
            if norm < 2 * FEASIBILITY_TOLERANCE:
                break
            step = solver.solve_subproblem(replace(point, values=values), None)[0]
            grid = grid.apply_step(solver.basis @ step)
        return best

    def _restart_with_opposite_skew(self, first: LocalMinimum) -> LocalMinimum:
        """Try the opposite skew: a high mean can come from a long right tail or from a left-skewed bulk."""
        start, g = first.start, first.point.grid.g
        is_rough = first.roughness >= start.curve.compute_roughness() + SKEW_RESTART_ROUGHNESS
        if is_rough and not is_symmetric(g) and first.point.is_finite:
            slope = -math.copysign(SKEW_RESTART_SLOPE, (g[-1] - g[0]) - (start.g[-1] - start.g[0]))
            with suppress(*SEARCH_FAILURES):
                second = self.minimize_locally(start.apply_step(np.append(0.0, slope * start.z)).curve)
                return second if second.roughness < first.roughness else first
        return first

    def _build_affine_solver(self, knot_count: int) -> SqpSolver:
        """Return a solver over shifts and scalings, which leave the roughness unchanged."""
        basis = np.zeros((knot_count + 1, 2))
        basis[0, 0] = basis[1:, 1] = 1.0
        return SqpSolver(self.constraints, basis, np.eye(2))

    def _build_grid_solver(self, grid: GridCurve, affine_curvature: float) -> SqpSolver:
        """Return a solver over all steps. `affine_curvature` makes the roughness's Hessian nonsingular."""
        hessian = grid.compute_roughness_hessian()
        hessian[0, 0] += affine_curvature
        hessian[1:, 1:] += affine_curvature / len(grid.z) ** 2
        return SqpSolver(self.constraints, np.eye(len(hessian)), hessian)

    def _compute_max_entropy(self, initial_entropy: float) -> float:
        """Return the entropy above which the spread diverges. Two bounds or two quantiles prevent that."""
        problem = self.problem
        if problem.bound_count == 2 or len(problem.quantiles) >= 2:
            return math.inf
        sds = [moment.upper for moment in problem.moments if moment.is_scale and moment.upper < math.inf]
        # A start with a spike has very low entropy, so the range of the stated values also sets a scale.
        stated = problem.link.from_unconstrained(np.append(self.constraints.stated_values, [-np.inf, np.inf]))
        extent = np.ptp(stated[is_finite]) if (is_finite := np.isfinite(stated)).any() else 0.0
        return float(max([initial_entropy, *np.log([*sds, extent])])) + DIVERGENCE_THRESHOLD

    def _maximize_entropy(self, solver: SqpSolver, start: ConstraintEvaluation) -> ConstraintEvaluation:
        """Shift and scale `start` to the maximum entropy that the beliefs allow."""
        problem, bound_count, example = self.problem, self.problem.bound_count, start.grid.curve
        # On a half line, the entropy at a given sd increases as the prior moves away from the bound.
        is_invariant = all(m.is_central and (m.is_scale or not bound_count) for m in problem.moments)
        if bound_count < 2 and is_invariant and not len(self.constraints.edges):
            raise Degeneracy.FREE_LOCATION.build_exit(example)
        max_entropy = self._compute_max_entropy(start.entropy)
        equalities = (start.jacobian @ solver.basis / start.scales[:, None])[self.constraints.is_equality]
        if len(start.grid.z) == 1 < len(equalities) and np.linalg.norm(equalities, -2) > MIN_SINGULAR_VALUE:
            return start
        point, converged = solver.minimize(start, _compute_negentropy, ENTROPY_MIN_STEP, max_entropy)
        is_unbounded = point.entropy > max_entropy
        # The prior can also widen by moving a belief's condition ever further into a tail.
        for moment in problem.moments:
            a, b = point.grid.curve.to_score(problem.link.to_unconstrained(np.array(moment.condition))).T
            is_unbounded |= ((a > NEGLIGIBLE_SCORE) | (b < -NEGLIGIBLE_SCORE)).all()
        if bound_count < 2 and (is_unbounded or not converged):
            raise (Degeneracy.WIDENING if is_unbounded else Degeneracy.FREE_LOCATION).build_exit(example)
        return point

    def _reject_free_location(self, grid: GridCurve) -> None:
        """On the real line a shift changes neither roughness nor entropy, so a belief must exclude it."""
        if self.problem.bound_count == 0 and not len(self.problem.quantiles):
            solver = self._build_affine_solver(len(grid.z))
            for shift in (-PROBE_STEP, PROBE_STEP):
                shifted = self.constraints.evaluate(grid.apply_step(shift * solver.basis[:, 0]))
                if solver.is_feasible(shifted, 10 * FEASIBILITY_TOLERANCE):
                    raise Degeneracy.FREE_LOCATION.build_exit(grid.curve)

    def _reject_widening(self, curve: MonotoneCurve) -> None:
        """Exit if only the precision of the search has stopped `curve` from widening on the real line."""
        stated, grid = self.constraints.stated_values, GridCurve.from_curve(curve)
        if len(stated) > 1 and len(grid.z) > 1 and np.exp(grid.g.mean()) > WIDE_RATIO * np.ptp(stated):
            # If this width is optimal, a search from a wider start returns to it.
            self.constraints.remaining_work = SECONDARY_WORK
            with suppress(*SEARCH_FAILURES):
                wider = self.minimize_locally(replace(grid, g=grid.g + 2).curve)
                is_as_smooth = wider.roughness <= 1.01 * curve.compute_roughness() + COARSE_TOLERANCE
                if is_as_smooth and wider.point.grid.g.mean() > grid.g.mean() + 1:
                    example = MonotoneCurve.from_normal(stated[0], math.log(10 * np.ptp(stated)))
                    raise Degeneracy.WIDENING.build_exit(example)

    def _reject_point_limit(self) -> None:
        """Exit if linear curves meet the beliefs only in the limit of a point, as with mean = median."""
        problem = self.problem
        if problem.bound_count and not problem.support.discrete and problem.scores.tolist() == [0]:
            median, solver = float(self.constraints.edges[0]), self._build_affine_solver(1)
            narrow = self.constraints.evaluate(GridCurve.from_normal(median, math.log(POINT_SIGMA)))
            if solver.is_feasible(narrow, 10 * POINT_SIGMA) and not solver.is_feasible(narrow):
                raise Degeneracy.COLLAPSE.build_exit(MonotoneCurve.from_normal(median, -1.0))

    def _find_linear_optimum(self, starts: list[GridCurve]) -> CurveCandidate | None:
        """Return the feasible linear curve of maximum entropy, if one is reached from `starts`."""
        constraints, optima = self.constraints, []
        for start in starts:
            constraints.center_rounding(start.curve)
            solver = self._build_affine_solver(1)
            point = solver.project(constraints.evaluate(start), limit=POLISH_ITERATIONS)
            if solver.is_feasible(point):
                optima.append((self._maximize_entropy(solver, point), solver))
        if not optima:
            return None
        # On an interval, symmetric beliefs are also met by mirror images.
        for point, solver in optima.copy() if self.problem.bound_count == 2 else ():
            mirrored = constraints.evaluate(replace(point.grid, center=-point.grid.center))
            if solver.is_feasible(mirrored):
                optima.append((mirrored, solver))
        min_entropy = max(point.entropy for point, _ in optima) - COARSE_TOLERANCE
        optima = [pair for pair in optima if pair[0].entropy >= min_entropy]
        optima.sort(key=lambda pair: pair[0].grid.center)
        (best, solver), last = optima[0], optima[-1][0].grid
        constraints.center_rounding(best.grid.curve)
        self._reject_free_location(best.grid)
        # Where only the entropy determines the center, its last digits are noise.
        center, sigma = best.grid.center, math.exp(best.grid.g[0])
        shortest = find_shortest_decimal(center - COARSE_TOLERANCE * sigma, center + COARSE_TOLERANCE * sigma)
        rounded = constraints.evaluate(replace(best.grid, center=shortest))
        curve = self.correct_spline(solver, rounded if solver.is_feasible(rounded) else best)
        return CurveCandidate(curve, [last.curve] if last.center > center + PROBE_STEP * sigma else [])

    def _break_ties(self, solver: SqpSolver, point: ConstraintEvaluation) -> ConstraintEvaluation:
        """Maximize the entropy over any shifts and scalings of `point` that remain feasible."""
        affine = self._build_affine_solver(len(point.grid.z))
        step = affine.basis @ affine.solve_subproblem(point, -point.entropy_gradient)[0]
        if (length := np.abs(step).max()) > PROBE_STEP:
            # A minimum is often tangent to the constraints, so a direction may be free only to first order.
            probe = self.constraints.evaluate(point.grid.apply_step(PROBE_STEP * step / length))
            if affine.is_feasible(probe := affine.project(probe, limit=RESTORATION_ITERATIONS)):
                point = self._maximize_entropy(affine, probe)
                solver.active = np.where(affine.active == 0, solver.active, affine.active)
        self._reject_free_location(point.grid)
        return point
