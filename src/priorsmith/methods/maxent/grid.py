"""A problem's features at the nodes of a mesh, and their growth toward each open end of the support.

A feature that dominates at an end needs a multiplier that is zero or makes the density decay there.
Quadrature cannot detect this, so growth is estimated from three widely spaced nodes toward the end.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...beliefs.expressions import Expression, Operation, evaluate_compensated
from ...beliefs.printing import format_expression
from ...distributions.base import Distribution
from ...distributions.kernel import (
    build_initial_mesh,
    estimate_local_scales,
    evaluate_by_panel,
    evaluate_log_kernel_on_mesh,
    is_python_term,
)
from ...errors import InputError
from ...numerics.arrays import Array, Indices, Mask
from ...numerics.mesh import MAX_ANCHOR_DISTANCE, MIN_PANEL_WIDTH, Mesh
from ...numerics.quadrature import GAUSS_ORDER
from .problem import MaxentProblem, find_crossings

#: A node is excluded if a feature exceeds this there, so that products with multipliers do not overflow.
MAX_FEATURE_VALUE = 1e200
#: The first solve uses the panels within this `panel_distances`, which holds all the mass of a Normal.
INITIAL_RADIUS = 7.0
#: A feature whose crossings are closer than this fraction of the scale gets nodes of its own.
NARROW_FEATURE_WIDTH = 0.1
#: The limit on features times nodes. More would need gigabytes.
MAX_ENTRIES = 120_000_000
#: Orders of growth within this of each other are equal. A further factor of log x adds log 2.
GROWTH_ORDER_TOLERANCE = 0.25


@dataclass(frozen=True)
class TailProbe:
    """Three `nodes` toward an infinite or singular `end`, at 1/4, 1/2 and all of the last log distance."""

    end: float
    nodes: Indices


@dataclass(frozen=True)
class TailGrowth:
    """What determines the density toward `end`.

    Attributes:
        can_decay: Whether the base measure decays there, or some multiplier can make the density decay.
        dominant_rows: The constraints on the one feature that outgrows the others and the base, if any.
        sign: Whether that feature increases (1) or decreases (-1).
    """

    end: float
    can_decay: bool
    dominant_rows: tuple[int, ...] = ()
    sign: float = 0.0


class DiscretizedProblem:
    """A problem's centered features and base measure at the nodes of `mesh`, by default its initial mesh.

    Attributes:
        columns: `features`, but with one column for each panel if they are all constant on every panel.
        log_base: The log density of the base measure, by panel; minus infinity at an excluded node.
        log_weights: The log of each node's mass under the base measure, as a flat array.
        overflow_mask: The nodes, by panel, that are excluded because a feature overflows; None if none are.
    """

    def __init__(self, problem: MaxentProblem, mesh: Mesh | None = None) -> None:
        mesh = _build_problem_mesh(problem) if mesh is None else mesh
        self.problem, self.mesh = problem, mesh
        row_count, shape, node_count = len(problem.constraints), mesh.weights.shape, mesh.weights.size
        if row_count * node_count > MAX_ENTRIES:
            raise InputError(
                f"{row_count} constraints on {node_count:,} points is over the limit of {MAX_ENTRIES:,} "
                "for their product; state fewer beliefs, or use a smaller support"
            )
        columns = np.empty((row_count, len(mesh), 1))
        for row, constraint in enumerate(problem.constraints):
            values = evaluate_by_panel(mesh, constraint.feature, problem.centers[row])
            if np.size(values) > columns[row].size:
                columns, earlier = np.empty((row_count, *shape)), columns[:row]
                columns[:row] = earlier
            columns[row] = values
        self.columns = columns.reshape(row_count, len(mesh) * columns.shape[2])
        terms = problem.base_terms
        self.log_base = evaluate_log_kernel_on_mesh(mesh, terms) if terms else np.zeros(shape)
        self.log_weights: Array = (self.log_base + np.log(mesh.weights)).ravel()
        self.overflow_mask: Mask | None = None
        if not np.maximum.reduce(np.abs(self.columns), axis=None, initial=0.0) < MAX_FEATURE_VALUE:
            self.columns = self.features
            overflows = ~(np.abs(self.features) < MAX_FEATURE_VALUE).all(axis=0)
            self._validate_features()
            self.overflow_mask = (overflows & self.allowed_mask).reshape(shape)
            self.features[:, overflows] = 0.0
            self.log_weights[overflows] = self.log_base.ravel()[overflows] = -np.inf

    @property
    def is_by_panel(self) -> bool:
        return self.columns.shape[1] < self.log_weights.size

    @cached_property
    def features(self) -> Array:
        """A row for each constraint and a column for each node; zero at an excluded node."""
        return self.columns.repeat(GAUSS_ORDER, axis=1) if self.is_by_panel else self.columns

    @property
    def allowed_mask(self) -> Mask:
        return self.log_weights > -np.inf

    @cached_property
    def panel_distances(self) -> Array:
        """Each panel's distance from the stated values, in scales, or its proximity to a singular point.

        Distant nodes make the dual ill-conditioned and hide nonexistence, so they are added in stages.
        """
        mesh, location = self.mesh, self.problem.location
        if mesh.points is not None:
            return np.zeros(len(mesh))
        landmarks = [location, *mesh.breaks[:1].tolist(), *mesh.breaks[-1:].tolist()]
        lowest, highest, anchors = min(landmarks), max(landmarks), mesh.anchors[:-1]
        unit = max(self.problem.scale, (highest - lowest) / 8, 3.0 * mesh.integer)
        above, below = (anchors - highest) + mesh.start_offsets, (lowest - anchors) - mesh.end_offsets
        distances: Array = np.maximum(above, below) / unit
        for anchor in set(anchors[mesh.widths <= MIN_PANEL_WIDTH].tolist()):
            adjacent = (anchors == anchor) & mesh.same_anchor_mask
            offsets = np.maximum(np.abs(mesh.start_offsets), np.abs(mesh.end_offsets))
            proximity = (min(unit, abs(location - anchor) or unit) / offsets) ** 0.25
            distances[adjacent] = np.maximum(distances, proximity)[adjacent]
        return distances

    def split_panels(self, panel_mask: Mask) -> DiscretizedProblem:
        return DiscretizedProblem(self.problem, self.mesh.split_panels(panel_mask))

    def _validate_features(self) -> None:
        """Raise if a feature is undefined at a node, other than by overflow or by rounding near an anchor."""
        problem, mesh, x = self.problem, self.mesh, self.mesh.x.ravel()
        is_resolved = np.abs(mesh.node_offsets) > 1e-7 * np.abs(mesh.node_anchors)
        checked = (is_resolved | mesh.enumerated_mask[:, None]).ravel() & self.allowed_mask
        is_near = self.panel_distances < INITIAL_RADIUS
        is_innermost = np.abs(mesh.start_offsets) < 1e-7 * problem.scale
        nan_checked = checked & (is_near | (~is_innermost & (self.panel_distances < 1e6))).repeat(GAUSS_ORDER)
        inf_checked = checked & is_near.repeat(GAUSS_ORDER)
        for constraint, values in zip(problem.constraints, self.features, strict=True):
            invalid = np.flatnonzero((nan_checked & np.isnan(values)) | (inf_checked & np.isinf(values)))
            if not len(invalid):
                continue
            node, feature = invalid[np.abs(x[invalid] - problem.location).argmin()], constraint.feature
            if not _is_overflow(feature, x[node]):
                cause = f"{format_expression(feature)} is undefined"
                if is_python_term(feature):
                    cause = f"your function returned {values[node]}"
                raise InputError(
                    f"{cause} at x = {x[node]:.6g}, which is in the support {problem.support}. "
                    "Give a support on which it has a finite value everywhere."
                )

    @cached_property
    def tail_probes(self) -> list[TailProbe]:
        mesh = self.mesh
        if mesh.points is not None:
            return []
        anchors, offsets = mesh.anchors[:-1].repeat(GAUSS_ORDER), mesh.node_offsets.ravel()
        usable = self.allowed_mask & mesh.same_anchor_mask.repeat(GAUSS_ORDER)
        ends = [(i, mesh.offsets[i], 1.0) for i in (0, -1) if abs(mesh.offsets[i]) >= MAX_ANCHOR_DISTANCE]
        for i in np.flatnonzero(mesh.widths <= MIN_PANEL_WIDTH).tolist():
            ends.append((i, mesh.start_offsets[i] + mesh.end_offsets[i], -1.0))
        probes = []
        for i, side, outward in ends:
            nodes = np.flatnonzero(usable & (anchors == mesh.anchors[i]) & (offsets * np.sign(side) > 0))
            depths = outward * (np.log(np.abs(offsets[nodes])) - math.log(self.problem.scale))
            if len(nodes) and depths.max() > 0:
                nearest = np.abs(depths - depths.max() * np.array([[0.25], [0.5], [1.0]])).argmin(axis=1)
                end = math.copysign(math.inf, side) if outward > 0 else float(mesh.anchors[i])
                probes.append(TailProbe(end, nodes[nearest]))
        return probes

    def compute_tail_log_masses(self, probe: TailProbe, multipliers: Array) -> Array:
        """Return the unnormalized log mass per unit of log distance at the nodes of `probe`."""
        log_distances = np.log(np.abs(self.mesh.node_offsets.ravel()[probe.nodes]))
        log_masses: Array = self.log_base.ravel()[probe.nodes] + log_distances
        log_masses -= multipliers.dot(self.features[:, probe.nodes])
        return log_masses

    def flag_growing_features(self, probe: TailProbe) -> Mask:
        """Flag features that vary more between the last two nodes of `probe` than in the initial radius."""
        is_near = self.panel_distances < INITIAL_RADIUS + max(self.panel_distances.min(), 0.0)
        variation = np.ptp(self.features[:, is_near.repeat(GAUSS_ORDER)], axis=1)
        _, middle, last = self.features[:, probe.nodes].T
        growing: Mask = np.abs(last - middle) > variation * (1 + 1e-9)
        return growing

    def classify_growth(self, probe: TailProbe) -> TailGrowth:
        lower, upper = self.problem.bounds
        first, second = np.diff(self.features[:, probe.nodes], axis=1).T
        base_first, base_second = np.diff(self.compute_tail_log_masses(probe, np.zeros(len(lower))))
        growing = self.flag_growing_features(probe)
        can_decay = bool(base_second < 0 or (growing & np.isfinite(np.where(second > 0, upper, lower))).any())
        orders = np.where(growing, np.log(np.abs(second / first)), -np.inf)
        highest = orders.max(initial=-np.inf)
        if highest > np.fmax(np.log(np.abs(base_second / base_first)), math.log(2)) + GROWTH_ORDER_TOLERANCE:
            rows = np.flatnonzero(orders >= highest - GROWTH_ORDER_TOLERANCE).tolist()
            if len({self.problem.constraints[row].feature for row in rows}) == 1:
                return TailGrowth(probe.end, can_decay, tuple(rows), math.copysign(1, second[rows[0]]))
        return TailGrowth(probe.end, can_decay)


def _build_problem_mesh(problem: MaxentProblem) -> Mesh:
    scales = {problem.location: problem.scale}
    for constraint in problem.constraints:
        # A narrow smooth peak has no breakpoint, and could lie between the nodes.
        if isinstance(constraint.feature, Operation) and constraint.feature.operation != "^":
            points = find_crossings(constraint, problem.support.lower, problem.support.upper)
            if points and 0 < points[-1] - points[0] < NARROW_FEATURE_WIDTH * problem.scale:
                scales.setdefault(points[0] / 2 + points[-1] / 2, (points[-1] - points[0]) / 2)
    terms = [*(c.feature for c in problem.constraints), *problem.conditions]
    for _, term in problem.base_terms:
        if isinstance(term, Distribution):
            scales = estimate_local_scales(term) | scales
    return build_initial_mesh([*terms, *(term for _, term in problem.base_terms)], problem.support, scales)


def _is_overflow(expression: Expression, x: float) -> bool:
    """Return whether a subexpression overflows or underflows at `x`."""
    try:
        with np.errstate(all="ignore", over="raise", under="raise"):
            evaluate_compensated(expression, 0.0, np.array([x]))
    except FloatingPointError, InputError:
        return True
    return False
