"""Minimize the dual on a grid, then extend and refine the grid until the solution holds on the support."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from ...beliefs.expressions import NumberLiteral, Operation, Variable, build_operation, is_event
from ...distributions.expectation import extrapolate_tail_integral, find_boundary_panels
from ...distributions.freeform import Freeform
from ...distributions.kernel import NEGLIGIBLE_LOG_MASS, flag_unresolved_peaks
from ...numerics.arrays import Array, Mask
from ...numerics.entropy_dual import DenseTilt, DualIterate, minimize_dual
from ...numerics.mesh import MAX_PANELS, PANEL_TOLERANCE, build_refinement_error
from ...numerics.quadrature import GAUSS_ORDER
from ...supports import FiniteSet
from ..result import SolverExit, Status
from .grid import INITIAL_RADIUS, DiscretizedProblem, TailGrowth
from .problem import (
    MaxentOptimum,
    MaxentProblem,
    NewtonStall,
    PrecisionLimit,
    UnattainedLimit,
    UnconstrainedTails,
    catch_solver_exit,
    get_limiting_optimum,
)
from .region import check_conditions, reduce_support

#: Limits on the solves, on those that fail, and on those that fail without proving the nodes insufficient.
MAX_SOLVES, MAX_FAILURES, MAX_STALLS = 80, 24, 4
#: Newton's method squares the error, so the step that follows this residual leaves only rounding error.
#: A typical problem reaches it in a third of these steps; any other continues to the full tolerance.
COARSE_TOLERANCE, COARSE_DECREMENT, COARSE_STEP_COUNT = 1e-7, 1e-14, 30
#: After a failure, the panels within this of the highest log mass are refined.
DOMINANT_LOG_MASS_RANGE = 10.0
#: A multiplier that changes the log density by less than this within the radius is rounding error.
MIN_MULTIPLIER_EFFECT = 1e-10
#: A density that has not begun to decay at this radius is taken never to decay.
DIVERGENCE_RADIUS = 100.0
#: A constraint with a zero multiplier is met if its relative violation is below this.
VIOLATION_TOLERANCE = 1e-9
#: A warm start is discarded if this many adjustments leave a node's log mass this far above the total.
MAX_WARM_START_ADJUSTMENTS, MAX_LOG_MASS_EXCESS = 60, 3.0

type MaxentIterate = DualIterate[DenseTilt]


@catch_solver_exit
def maximize_entropy(problem: MaxentProblem) -> MaxentOptimum:
    """Find the maximum-entropy density. The caller must disable NumPy's floating-point warnings."""
    return _AdaptiveDualSolver(problem).run()


class _AdaptiveDualSolver:
    """Solves on the panels of `grid` whose `panel_distances` are below `radius`.

    Attributes:
        checked_panel_count: The size of the mesh at the last feasibility check.
        nondecaying_ends: The ends toward which the density of the last solution did not decay.
        divergence_history: The radius and the dual objective of each solution that did not decay.
    """

    def __init__(self, problem: MaxentProblem) -> None:
        self.grid, self.radius = DiscretizedProblem(problem), INITIAL_RADIUS
        self.previous: MaxentIterate | None = None
        self.checked_panel_count = self.failure_count = self.stall_count = 0
        self.growths: list[TailGrowth] | None = None
        self.nondecaying_ends: set[float] = set()
        self.divergence_history: list[tuple[float, float]] = []

    def run(self) -> MaxentOptimum:
        check_conditions(self.grid)
        if any((c.upper <= 0 or c.lower >= 1) and is_event(c.feature) for c in self.grid.problem.constraints):
            self._reduce_support()
        for _ in range(MAX_SOLVES):
            active = self.grid.panel_distances < self.radius
            is_truncated = int(np.count_nonzero(active)) < len(active)
            iterate = self._solve_dual(active, is_truncated)
            is_check_due = iterate.degenerate and len(self.grid.mesh) > 2 * self.checked_panel_count
            if not iterate.converged:
                if not self._handle_failure(iterate, active):
                    break
            elif not (is_check_due and self._reduce_support()):
                self.previous = iterate
                if optimum := self._accept_or_refine(iterate, active, is_truncated):
                    return optimum
            if len(self.grid.mesh) > MAX_PANELS:
                raise build_refinement_error(self.grid.mesh, self.grid.mesh.widths.argmin())
        self._classify_divergence()
        grid, multipliers = self.grid, iterate.multipliers
        if self.stall_count < self.failure_count / 2 and not self.divergence_history and grid.tail_probes:
            probe = max(grid.tail_probes, key=lambda p: grid.compute_tail_log_masses(p, multipliers)[-1])
            raise SolverExit(Status.NOT_CONVERGED, PrecisionLimit(probe.end))
        residuals = np.abs(iterate.tilt.mean / iterate.tilt.compute_residual_scale())[multipliers != 0]
        raise SolverExit(Status.NOT_CONVERGED, NewtonStall(residuals.max(initial=0)))

    def _reduce_support(self) -> bool:
        """Exclude the regions that the constraints force to zero mass, and return whether there were any."""
        problem, self.grid = self.grid.problem, reduce_support(self.grid)
        self.checked_panel_count = len(self.grid.mesh)
        if self.grid.problem is not problem:
            self.previous, self.radius, self.divergence_history, self.growths = None, INITIAL_RADIUS, [], None
        return self.grid.problem is not problem

    def _solve_dual(self, active: Mask, is_truncated: bool) -> MaxentIterate:
        grid = self.grid
        features, log_weights, (lower, upper) = grid.columns, grid.log_weights, grid.problem.bounds
        if grid.is_by_panel:
            log_weights = np.logaddexp.reduce(log_weights.reshape(-1, GAUSS_ORDER), axis=1)
        if is_truncated or grid.overflow_mask is not None or grid.mesh.integer or grid.problem.base_terms:
            allowed = log_weights > -np.inf
            nodes = active.repeat(len(allowed) // len(active)) & allowed
            if not nodes.any() and not (nodes := allowed).any():
                raise SolverExit(Status.INFEASIBLE)
            features, log_weights = features.compress(nodes, axis=1), log_weights[nodes]
        if self.previous is not None:
            start = safeguard_warm_start(self.previous, features, log_weights, lower, upper)
        else:
            start = None if self.failure_count else _estimate_multipliers(grid.problem)
        build_tilt, floor = partial(DenseTilt, features, log_weights), log_weights[log_weights.argmin()]
        minimize = partial(minimize_dual, build_tilt, lower, upper, objective_lower_bound=floor)
        approximate = partial(minimize, tolerance=COARSE_TOLERANCE, decrement_tolerance=COARSE_DECREMENT)
        iterate = approximate(start, max_steps=COARSE_STEP_COUNT)
        is_final = iterate.infeasible or (iterate.converged and not iterate.degenerate)
        return iterate if is_final else minimize(iterate.multipliers)

    def _handle_failure(self, iterate: MaxentIterate, active: Mask) -> bool:
        """Extend and refine the grid where the mass concentrated. Return False to stop the search."""
        self.failure_count += 1
        self.stall_count += not iterate.infeasible
        if self.failure_count > MAX_FAILURES or self.stall_count > MAX_STALLS or self._has_diverged():
            return False
        grid, distances, self.previous = self.grid, self.grid.panel_distances, None
        log_masses = (grid.log_weights - iterate.multipliers.dot(grid.features)).reshape(-1, GAUSS_ORDER)
        peaks = np.where(active, log_masses.max(axis=1), -np.inf)
        dominant = peaks >= peaks.max() - DOMINANT_LOG_MASS_RANGE
        if (self.failure_count % 2 == 0 or iterate.degenerate) and self._reduce_support():
            return True
        if self.grid is grid and dominant.sum() <= 4 * (len(grid.features) + 1):
            self.grid = grid.split_panels(dominant)
        is_near_radius = distances[dominant].max(initial=0.0) >= distances[active].max(initial=0.0) / 4
        if self.failure_count < 3 or is_near_radius or self.failure_count % 4 == 0:
            self._extend_radius()
        return True

    def _extend_radius(self) -> bool:
        """Activate more panels, and return whether any were inactive."""
        distances = self.grid.panel_distances[self.grid.panel_distances >= self.radius]
        if len(distances):
            self.radius = max(1.01 * distances.min(), 2 * self.radius, self.radius**2 / 1e6)
        return bool(len(distances))

    def _accept_or_refine(
        self, iterate: MaxentIterate, active: Mask, is_truncated: bool
    ) -> MaxentOptimum | None:
        """Return the optimum if `iterate` is accurate on the whole support; otherwise update the grid."""
        grid, mesh, problem, tilt = self.grid, self.grid.mesh, self.grid.problem, iterate.tilt
        effects = np.abs(iterate.refined_multipliers) * np.maximum.reduce(np.abs(tilt.features), axis=1)
        multipliers = np.where(effects < MIN_MULTIPLIER_EFFECT, 0.0, iterate.refined_multipliers)
        exponent = (multipliers.dot(grid.columns) + tilt.log_z).reshape(len(mesh), -1)
        log_masses = grid.log_weights.reshape(-1, GAUSS_ORDER) - exponent
        # A node's influence is its mass plus its relative contribution to each binding expectation.
        scales = np.where(multipliers == 0, np.inf, tilt.compute_residual_scale() + 1e-300)
        contributions = (1 / scales).dot(np.abs(grid.columns)).reshape(len(mesh), -1)
        log_influence = log_masses + np.log1p(contributions)
        unresolved = flag_unresolved_peaks(mesh, grid.log_base - exponent, log_influence)
        has_overflow, is_extended = grid.overflow_mask is not None, self.radius > INITIAL_RADIUS
        if is_truncated or has_overflow or is_extended:
            significant = ~(log_influence.max(axis=1) < NEGLIGIBLE_LOG_MASS - 3) | unresolved
            exceeds_radius = (significant & ~active).any()
            probes = grid.tail_probes if exceeds_radius or active[0] or active[-1] or has_overflow else []
            tails = [(probe.end, grid.compute_tail_log_masses(probe, multipliers)) for probe in probes]
            self.nondecaying_ends = {end for end, (_, middle, last) in tails if not last < middle}
            if self.nondecaying_ends:
                return self._handle_nondecaying_tail(iterate)
            if exceeds_radius:
                if log_influence[~active].max() > 0:
                    self._extend_radius()
                else:  # A slack inequality may bind at a larger radius, so the radius grows in stages.
                    required = 1.01 * grid.panel_distances[significant].max()
                    self.radius = required if multipliers.all() else min(required, self.radius**2)
                return None
        factors = grid.columns.reshape(len(scales), *exponent.shape)
        if grid.is_by_panel:  # The integrands are proportional on each panel, so the largest decides.
            factors, scales = np.abs(factors.T / scales).max(axis=2, initial=0.0)[..., None], np.ones(1)
        integrands = np.empty((len(factors) + 1, *log_masses.shape))
        np.multiply(factors, np.exp(log_masses, out=integrands[0]), out=integrands[1:])
        integrands[1:] /= 10 * scales[:, None, None]
        unresolved = mesh.flag_unresolved_panels(integrands, PANEL_TOLERANCE) | unresolved
        if np.count_nonzero(unresolved):
            self.grid = grid.split_panels(unresolved)
            return None
        if has_overflow or is_extended:
            self._check_precision(np.exp(log_influence))
        terms = [(-m, problem.center_feature(row)) for row, m in enumerate(multipliers.tolist()) if m]
        prior = Freeform.from_mesh([*problem.base_terms, *terms], problem.support, mesh.bisect_all_panels())
        optimum = MaxentOptimum(problem, multipliers, iterate.objective, prior)
        # A constraint that is slack within the radius may be violated on the whole support.
        if (is_extended or is_truncated) and _find_violated_row(optimum) is not None:
            return self._handle_nondecaying_tail(iterate)
        return optimum

    def _check_precision(self, influence: Array) -> None:
        """Exit if significant `influence` lies beyond the last representable node toward an end."""
        mesh, overflows = self.grid.mesh, self.grid.overflow_mask
        excluded = np.zeros(len(mesh), dtype=bool) if overflows is None else overflows.any(axis=1)
        for panel, side in find_boundary_panels(mesh, excluded):
            if not influence[panel, side] > PANEL_TOLERANCE**2:
                continue
            if extrapolate_tail_integral(mesh, influence, panel, side) > 1e3 * PANEL_TOLERANCE:
                offset = mesh.node_offsets[panel, side]
                end = math.inf * offset if abs(offset) > self.grid.problem.scale else mesh.anchors[panel]
                raise SolverExit(Status.NOT_CONVERGED, PrecisionLimit(end))

    def _handle_nondecaying_tail(self, iterate: MaxentIterate) -> MaxentOptimum | None:
        """Decide existence from the growth of the features if possible, and otherwise extend the radius."""
        self.divergence_history.append((self.radius, iterate.objective))
        if self.growths is None:
            self.growths = [self.grid.classify_growth(probe) for probe in self.grid.tail_probes]
            if optimum := _decide_existence(self.grid.problem, self.growths):
                return optimum
        if not self._extend_radius():
            self._classify_divergence()
            raise SolverExit(Status.NOT_CONVERGED)
        return None

    def _has_diverged(self) -> bool:
        return bool(self.divergence_history) and self.divergence_history[-1][0] > DIVERGENCE_RADIUS

    def _classify_divergence(self) -> None:
        """Exit if the density decayed at no radius. The trend of the objective gives the status."""
        is_undecided = any(g.end in self.nondecaying_ends and not g.dominant_rows for g in self.growths or ())
        if is_undecided and self._has_diverged() and len(self.divergence_history) >= 3:
            earlier, later = np.diff([objective for _, objective in self.divergence_history[-3:]])
            raise SolverExit(Status.UNBOUNDED if later > max(earlier / 3, 1e-9) else Status.NOT_ATTAINED)


def _decide_existence(problem: MaxentProblem, growths: list[TailGrowth]) -> MaxentOptimum | None:
    """Return the optimum or exit, if the growth of the features decides; otherwise return None.

    If the dominant feature's multiplier is zero at the dual's minimum, the problem without that feature has
    the same density. Either it meets the constraint, or a vanishing mass at an increasing distance supplies
    the deficit at no cost in entropy, and then the supremum is not attained.
    """
    if ends := [growth.end for growth in growths if not growth.can_decay]:
        raise SolverExit(Status.UNBOUNDED, UnconstrainedTails(ends))
    (lower, upper), zero_rows = problem.bounds, set[int]()
    for growth in growths:
        # The sign that this end requires may be excluded by an inequality, or by another end.
        rows, sign = growth.dominant_rows, growth.sign
        is_opposed = any(other.dominant_rows == rows and other.sign != sign for other in growths)
        if is_opposed or np.isinf((upper if sign > 0 else lower)[list(rows)]).all():
            zero_rows.update(rows)
    if zero_rows:
        result = maximize_entropy(problem.drop_constraints(zero_rows))
        if (relaxed := get_limiting_optimum(result)) is None:
            # A separating hyperplane of the relaxed problem has other rows, so it is not passed on.
            is_infeasible = result.status is Status.INFEASIBLE
            raise SolverExit(result.status, None if is_infeasible else result.certificate)
        optimum = _restore_constraints(relaxed, problem, sorted(zero_rows))
        if (row := _find_violated_row(optimum)) is not None:
            raise SolverExit(Status.NOT_ATTAINED, UnattainedLimit(optimum, row))
        return optimum
    signs = {row: growth.sign for growth in growths for row in growth.dominant_rows}
    for rows in sorted({*(growth.dominant_rows for growth in growths), tuple(sorted(signs))} - {()}, key=len):
        result = maximize_entropy(problem.drop_constraints(rows))
        if result.status is Status.INFEASIBLE:
            raise SolverExit(Status.INFEASIBLE)
        if result.value is not None:
            optimum = _restore_constraints(result.value, problem, list(rows))
            violations = {row: excess for row in rows if (excess := _compute_violation(optimum, row))}
            if not violations:
                return optimum
            if all(excess * signs[row] <= 0 for row, excess in violations.items()):
                raise SolverExit(Status.NOT_ATTAINED, UnattainedLimit(optimum, min(violations)))
    return None


def _restore_constraints(relaxed: MaxentOptimum, problem: MaxentProblem, rows: list[int]) -> MaxentOptimum:
    """Return `relaxed` as an optimum of `problem`, with zero multipliers for the dropped `rows`."""
    multipliers = np.zeros(len(problem.constraints))
    multipliers[np.delete(np.arange(len(multipliers)), rows)] = relaxed.multipliers
    return replace(relaxed, problem=problem, multipliers=multipliers)


def _find_violated_row(optimum: MaxentOptimum) -> int | None:
    slack_rows = np.flatnonzero(optimum.multipliers == 0).tolist()
    return next((row for row in slack_rows if _compute_violation(optimum, row)), None)


def _compute_violation(optimum: MaxentOptimum, row: int) -> float:
    """Return the signed distance of an expectation from its bounds, or zero within the tolerance."""
    (lower, upper), feature = optimum.problem.bounds[:, row], optimum.problem.center_feature(row)
    value = optimum.prior.expect(feature)
    if lower <= value <= upper:
        return 0.0
    excess = float(value - upper if value > upper else value - lower)
    tolerance = VIOLATION_TOLERANCE * optimum.prior.expect(build_operation("abs", feature))
    return 0.0 if abs(excess) <= tolerance < math.inf else excess


def _estimate_multipliers(problem: MaxentProblem) -> Array:
    """Return the multipliers of a Normal with the stated sd, or of an Exponential with the stated mean."""
    start, support = np.zeros(len(problem.constraints)), problem.support
    is_narrow = 4 * problem.scale > support.upper - support.lower
    if is_narrow or problem.base_terms or isinstance(support, FiniteSet):
        return start
    for row, constraint in enumerate(problem.constraints):
        match constraint.feature:
            case Operation(
                "^", (Variable() | Operation("-", (Variable(), NumberLiteral())), NumberLiteral(2.0))
            ) if 0 < constraint.upper < math.inf:
                start.fill(0.0)
                start[row] = 0.5 / constraint.upper
                break
            case Variable() if (
                support.upper == math.inf > constraint.upper > support.lower and not start.any()
            ):
                start[row] = 1 / (constraint.upper - support.lower + 0.5 * support.discrete)
    return start


def safeguard_warm_start(
    previous: MaxentIterate, features: Array, log_weights: Array, lower: Array, upper: Array
) -> Array | None:
    """Return `previous.multipliers`, adjusted until no node's log mass exceeds `MAX_LOG_MASS_EXCESS`.

    Each adjustment is the shortest, in the metric of the covariance, that removes the excess of one node.
    """
    multipliers, covariance = previous.multipliers, previous.tilt.compute_covariance()
    binding = (lower == upper) | (multipliers != 0)
    scale = np.sqrt(covariance.diagonal()[binding]) + 1e-150
    standardized, precision = features[binding] / scale[:, None], None
    log_leverage = np.log1p(np.abs(standardized).max(axis=0, initial=0.0))
    for _ in range(MAX_WARM_START_ADJUSTMENTS):
        excess = log_weights - multipliers.dot(features) - previous.tilt.log_z + log_leverage
        if not excess.max() > MAX_LOG_MASS_EXCESS:
            return multipliers
        node = (excess / np.exp(log_leverage)).argmax()
        if precision is None:
            correlation = covariance[binding][:, binding] / scale / scale[:, None]
            precision = np.linalg.pinv(correlation, 1e-12, hermitian=True)
        norm = np.abs(standardized[:, node]).max(initial=0.0)
        column = standardized[:, node] / norm
        direction, multipliers = precision.dot(column), multipliers.copy()
        multipliers[binding] += direction * (excess[node] / norm) * 1.001 / direction.dot(column) / scale
        multipliers[np.isinf(np.where(multipliers > 0, upper, lower))] = 0.0
        if not np.isfinite(multipliers).all():
            break
    return None
