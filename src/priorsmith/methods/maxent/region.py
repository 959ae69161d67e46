"""The region on which the constraints allow mass: all of the support, a part of it, or none."""

import math
from dataclasses import replace

import numpy as np

from ...beliefs.expressions import Expression, X, build_operation
from ...beliefs.statistics import QUANTILE_MARGIN
from ...distributions.kernel import evaluate_on_mesh
from ...numerics.arrays import Array, Mask
from ...numerics.feasibility import FEASIBILITY_TOLERANCE, FeasibilitySystem, InfeasibilityCertificate
from ...numerics.mesh import MAX_PANELS, MAX_REFINEMENTS, Mesh
from ...numerics.quadrature import GAUSS_ORDER
from ...supports import FiniteSet, IntegerRange, Interval, Support
from ..result import SolverExit, Status
from .grid import DiscretizedProblem
from .problem import MaxentProblem, SeparatingHyperplane, catch_solver_exit

#: A certificate on the nodes is accepted once this fraction of its margin holds between them too.
MIN_MARGIN_FRACTION = 0.9
#: A growing feature is extrapolated past the last node by this multiple of its last increment.
EXTRAPOLATION_FACTOR = 1e12
#: Disconnected ranges of integers become a finite set if they have at most this many points.
MAX_FINITE_SET_SIZE = 100_000


@catch_solver_exit
def check_feasibility(problem: MaxentProblem, allow_atoms: bool, mesh: Mesh | None = None) -> None:
    """Give `SOLVED` if a density meets the constraints or, with `allow_atoms`, if point masses do."""
    (_refine_until_feasible if allow_atoms else reduce_support)(DiscretizedProblem(problem, mesh))


def reduce_support(grid: DiscretizedProblem) -> DiscretizedProblem:
    """Return a grid whose problem excludes every region that the constraints force to zero mass."""
    for _ in range(MAX_REFINEMENTS + len(grid.problem.constraints)):
        grid, system = _refine_until_feasible(grid)
        certificate = system.find_face_certificate()
        if certificate is None:
            check_conditions(grid)
            return grid
        uncertain = _bound_certificate(grid, system, certificate) < 0
        if (uncertain & grid.mesh.flag_splittable_panels()).any() and len(grid.mesh) < MAX_PANELS / 2:
            grid = grid.split_panels(uncertain)
        else:
            grid = DiscretizedProblem(_exclude_nodes(grid, system.find_excluded_outcomes(certificate)))
    raise SolverExit(Status.NOT_CONVERGED)


def check_conditions(grid: DiscretizedProblem) -> None:
    """Exit with `INFEASIBLE` if the condition of a conditional belief holds at no allowed node."""
    for condition in grid.problem.conditions:
        holds = evaluate_on_mesh(grid.mesh, condition) > 0
        if not (holds & grid.allowed_mask.reshape(-1, GAUSS_ORDER)).any():
            raise SolverExit(Status.INFEASIBLE)


def _refine_until_feasible(grid: DiscretizedProblem) -> tuple[DiscretizedProblem, FeasibilitySystem]:
    """Refine `grid` until weights on its nodes meet the constraints, or a certificate holds between them."""
    lower, upper = grid.problem.bounds
    for _ in range(MAX_REFINEMENTS):
        features, scales = _extrapolate_tails(grid), _scale_rows(grid)
        system = FeasibilitySystem(features, lower, upper, scales, grid.allowed_mask)
        certificate = system.find_infeasibility_certificate()
        if certificate is None:
            return grid, system
        minima = _bound_certificate(grid, system, certificate)
        required = MIN_MARGIN_FRACTION * certificate.margin
        uncertain = (minima < required) & grid.mesh.flag_splittable_panels()
        if not uncertain.any():
            margin = min(max(minima.min(), required), certificate.margin)
            hyperplane = SeparatingHyperplane(certificate.multipliers, margin, grid.mesh)
            raise SolverExit(Status.INFEASIBLE, None if grid.problem.is_reduced else hyperplane)
        if len(grid.mesh) > MAX_PANELS / 2:
            break
        grid = grid.split_panels(uncertain)
    raise SolverExit(Status.NOT_CONVERGED)


def _extrapolate_tails(grid: DiscretizedProblem) -> Array:
    """Return the features, with the last node toward each open end representing all points beyond it.

    Otherwise the range of doubles would appear to bound a slowly growing feature such as `log x`.
    """
    features = grid.features.copy() if grid.tail_probes else grid.features
    for probe in grid.tail_probes:
        _, middle, last = grid.features[:, probe.nodes].T
        growing = grid.flag_growing_features(probe)
        features[:, probe.nodes[-1]] += np.where(growing, EXTRAPOLATION_FACTOR * (last - middle), 0.0)
    return features


def _scale_rows(grid: DiscretizedProblem) -> Array:
    """Return for each centered feature the least of its mean magnitude near the mass and its two extremes."""
    features, mesh, allowed = grid.features, grid.mesh, grid.allowed_mask
    if not allowed.any():
        return np.ones(len(features))
    offsets = ((mesh.node_anchors - grid.problem.location) + mesh.node_offsets).ravel()
    distances, weights = np.where(allowed, np.abs(offsets), np.inf), mesh.weights.ravel()
    radius = max(2 * grid.problem.scale, np.partition(distances, 3)[3])
    near_weights = weights * (allowed & (distances <= radius))
    typical = np.abs(features).dot(near_weights) / near_weights.sum()
    for row in np.flatnonzero(typical == 0):  # A conditional feature may be nonzero only at a distance.
        nonzero = allowed & (features[row] != 0)
        near_weights = weights * (nonzero & (distances <= 2 * distances.min(where=nonzero, initial=np.inf)))
        typical[row] = np.abs(features[row]).dot(near_weights) / (near_weights.sum() or 1.0)
    extremes = features.max(axis=1, where=allowed, initial=0), -features.min(axis=1, where=allowed, initial=0)
    sizes = np.array([typical, *extremes])
    scales: Array = np.where(sizes > 0, sizes, np.inf).min(axis=0)
    scales[np.isinf(scales)] = 1.0
    np.maximum(scales, 1e-280 * sizes.max(axis=0), out=scales)
    return scales


def _bound_certificate(
    grid: DiscretizedProblem, system: FeasibilitySystem, certificate: InfeasibilityCertificate
) -> Array:
    """Return a lower bound on the certificate's combination in each panel, up to rounding error."""
    values = certificate.multipliers.dot(system.matrix) - certificate.offset
    values += np.where(system.allowed_mask, FEASIBILITY_TOLERANCE * system.column_norms, np.inf)
    values = values.reshape(-1, GAUSS_ORDER)
    return np.asarray((values - grid.mesh.bound_peak_overshoot(-values)).min(axis=1))


def _exclude_nodes(grid: DiscretizedProblem, excluded_mask: Mask) -> MaxentProblem:
    """Return the problem without the segments that contain an excluded node.

    Features are analytic between breaks, so a combination that is positive anywhere in a segment is zero
    only at isolated points, which have no mass. Enumerated integers are excluded individually.
    """
    problem, mesh, support = grid.problem, grid.mesh, grid.problem.support
    allowed = (grid.allowed_mask & ~excluded_mask).reshape(-1, GAUSS_ORDER)
    if grid.overflow_mask is not None:
        allowed |= grid.overflow_mask
    if mesh.points is not None and allowed.any():
        return replace(problem, support=FiniteSet(mesh.x[allowed]), is_reduced=True)
    segments = np.where(mesh.enumerated_mask, -1, mesh.get_segment_indices())
    excluded_segments = segments[excluded_mask.reshape(-1, GAUSS_ORDER).any(axis=1)]
    kept = allowed.any(axis=1) & ~np.isin(segments, excluded_segments) & ~mesh.enumerated_mask
    atoms = mesh.x[allowed & mesh.enumerated_mask[:, None]]
    starts = np.sort(np.append(mesh.edges[:-1][kept], atoms - 0.5))
    ends = np.sort(np.append(mesh.edges[1:][kept], atoms + 0.5))
    if not len(starts):
        raise SolverExit(Status.INFEASIBLE)
    gaps, inset = np.flatnonzero(starts[1:] > ends[:-1]), 0.5 * mesh.integer
    starts, ends = np.append(starts[0], starts[gaps + 1]) + inset, np.append(ends[gaps], ends[-1]) - inset
    starts[0], ends[-1] = support.lower if kept[0] else starts[0], support.upper if kept[-1] else ends[-1]
    return _restrict_support(problem, list(zip(starts.tolist(), ends.tolist(), strict=True)))


def _restrict_support(problem: MaxentProblem, intervals: list[tuple[float, float]]) -> MaxentProblem:
    discrete, terms = problem.support.discrete, problem.base_terms
    support: Support = (IntegerRange if discrete else Interval)(intervals[0][0], intervals[-1][1])
    if len(intervals) > 1 and discrete and sum(b - a + 1 for a, b in intervals) <= MAX_FINITE_SET_SIZE:
        support = FiniteSet(np.concatenate([np.arange(a, b + 1) for a, b in intervals]))
    elif len(intervals) > 1:
        terms = (*terms, (1.0, build_operation("log", _build_indicator(intervals))))
    constraints = list(problem.constraints)
    for row, value in problem.quantile_bounds:
        # With no mass just below `value`, the quantile reaches it only if the cdf there is below the level.
        if not any(a < value <= b for a, b in intervals):
            if constraints[row].lower == constraints[row].upper:
                raise SolverExit(Status.INFEASIBLE)
            constraints[row] = replace(constraints[row], upper=constraints[row].upper * (1 - QUANTILE_MARGIN))
    problem = replace(problem, support=support, base_terms=terms, is_reduced=True)
    return replace(problem, constraints=tuple(constraints))


def _build_indicator(intervals: list[tuple[float, float]]) -> Expression:
    """Return the event that x is in one of `intervals`, as a balanced tree."""
    if half := len(intervals) // 2:
        return build_operation("or", _build_indicator(intervals[:half]), _build_indicator(intervals[half:]))
    bounds = zip((">=", "<="), intervals[0], strict=True)
    sides = [build_operation(comparison, X, end) for comparison, end in bounds if math.isfinite(end)]
    return build_operation("and", *sides) if len(sides) == 2 else sides[0]
