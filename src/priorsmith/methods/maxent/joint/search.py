"""Minimize the dual on a rule, and adapt the rule and its windows to the solution until it stops changing."""

import math
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from ....beliefs.expressions import Variable, build_operation, evaluate_expression
from ....beliefs.statistics import Dispersion, Mean
from ....distributions.joint.cubature import Columns, Cubature, Rule, build_product_rule
from ....distributions.joint.edges import add_edge, list_edges, list_smooth_variables
from ....distributions.joint.panels import RADII, IntegrationAxis
from ....distributions.joint.tails import compute_log_leverage, find_invariant_ray, probe_tails
from ....distributions.joint.tilted import TiltedJoint, sort_axes
from ....numerics.arrays import Array, Values
from ...result import SolverExit, Status
from ..free_mean import TIE_TOLERANCE
from ..problem import MaxentResult, catch_solver_exit
from ..search import MaxentIterate
from .feasibility import MAX_REACH, JointFeasibility
from .nodes import NodeProblem, NodeSolution
from .problem import JointProblem, LinearConstraints

#: The limit on rules. Those on which the dual has no minimum may have the second number of nodes in all,
#: times 8 for each free axis.
MAX_ROUNDS, MAX_FAILED_NODES = 40, 8000
#: Free means start at these offsets in sds. The first breaks a symmetry, and the others find other maxima.
MEAN_OFFSETS = (-0.01, -1.0, 1.0)
#: A rule is adapted to a solution whose log density differs from the last one's by less than this sd.
MAX_DENSITY_CHANGE = 0.05
#: A multiplier that changes its own expectation by less than this, relatively, is quadrature error.
MIN_MULTIPLIER_EFFECT = 1e-9
#: The outer fifth of a window holds a negligible share of the expectations below the first of these, and
#: above the second the density is not decaying.
NEGLIGIBLE_BORDER_SHARE, GROWING_BORDER_SHARE = 1e-8, 0.01
#: The `Cubature` tolerance while the density does not decay.
DIVERGENCE_TOLERANCE = 1e-3
#: A density that has not decayed at the first reach, or at the number of nodes, is taken never to decay.
#: A slack upper bound on a moment may yet bind, so it needs the second reach.
DIVERGENCE_REACH, SLACK_DIVERGENCE_REACH, DIVERGENCE_NODE_COUNT = 5, 8, 500_000
#: An axis is replaced if its scale is wrong by this factor.
MAX_SCALE_RATIO = 6.0


@dataclass(frozen=True)
class JointOptimum:
    """The minimum of the dual. Its `objective` is the maximum entropy relative to the base measure."""

    prior: TiltedJoint
    constraints: LinearConstraints
    multipliers: Array
    objective: float


def maximize_joint_entropy(problem: JointProblem) -> MaxentResult[JointOptimum]:
    """Find the density. The caller must disable NumPy's floating-point warnings."""
    first = _JointSearch(problem).run(MEAN_OFFSETS[0])
    spreads = (belief.statistic for belief in problem.beliefs if isinstance(belief.statistic, Dispersion))
    has_maxima = any(spread.lower_moments[0] in problem.free_moments for spread in spreads)
    has_failed = bool(problem.free_moments) and first.status is Status.NOT_CONVERGED
    if not (has_failed or (has_maxima and first.status is Status.SOLVED)):
        return first
    best = first
    for result in (_JointSearch(problem).run(offset) for offset in MEAN_OFFSETS[1:]):
        if result.value and not (
            best.value and result.value.objective < best.value.objective + 100 * TIE_TOLERANCE
        ):
            best = result
    return best


class _JointSearch:
    """The state of one search.

    Attributes:
        density: The last solution, to which the next rule is adapted.
        scales: The magnitude of each centered feature under `density`.
        trusted_axes: If `density` does not decay, the windows inside which it can guide a rule.
        divergence_history: For each solution that did not decay, its dual objective and its distant mass.
    """

    def __init__(self, problem: JointProblem) -> None:
        self.problem, self.axes = problem, problem.build_axes()
        self.constraints = problem.linearize(np.ones(len(problem.free_moments)))
        self.density = TiltedJoint(self.axes, problem.base, region=self.constraints.find_certain_region())
        self.scales = self.multipliers = np.zeros(0)
        self.previous: MaxentIterate | None = None
        self.trusted_axes: list[IntegrationAxis] = []
        self.divergence_history: list[tuple[float, float]] = []

    @cached_property
    def _is_infeasible(self) -> bool:
        return JointFeasibility(self.problem).is_infeasible(range(len(self.problem.beliefs)))

    @catch_solver_exit
    def run(self, mean_offset: float) -> JointOptimum:
        problem, failed_node_count, is_started = self.problem, 0, not self.problem.free_moments
        for _ in range(MAX_ROUNDS):
            nodes = NodeProblem(problem, self._build_rule(), self.density, self.constraints)
            if not (nodes.mask.any() and all(nodes.evaluate(event).any() for event in problem.conditions)):
                self._widen_windows()
                continue
            if not is_started:
                self.constraints = problem.linearize(self._guess_moments(nodes, mean_offset))
                is_started = True
            iterate = nodes.solve(self.constraints, nodes.find_start(self.constraints, self.previous))
            is_singular = (iterate.degenerate or not iterate.converged) and not iterate.infeasible
            if is_singular and self._restrict_region(nodes):
                continue
            if iterate.converged:
                solution = nodes.solve_free_moments(NodeSolution(self.constraints, iterate))
                if optimum := self._accept_or_adapt(nodes, solution):
                    return optimum
                continue
            if self._is_infeasible:
                raise SolverExit(Status.INFEASIBLE)
            self._classify_divergence()
            if failed_node_count > MAX_FAILED_NODES * 8 ** len(self.density.free_axes):
                break
            failed_node_count += len(nodes.log_weights)
            # The next rule resolves a density that is nearer to the solution.
            if nearer := nodes.approach_bounds(self.constraints, self.previous) or (
                self.previous and nodes.approach_bounds(self.constraints, None)
            ):
                self._adapt(nodes, nearer)
                self.constraints = problem.linearize(nodes.measure_free_moments(nearer.tilt.p)[0])
            else:
                self._widen_windows()
        raise SolverExit(Status.NOT_CONVERGED)

    def _guess_moments(self, nodes: NodeProblem, mean_offset: float) -> Array:
        """Return the free moments of the base measure, which is made to decay where it is uniform."""
        loose = [axis for axis in self.axes if axis.open_sides and axis.name not in self.problem.base]
        decay = sum(np.abs(nodes.evaluate(Variable(axis.name)) - axis.center) / axis.scale for axis in loose)
        values, units = nodes.measure_free_moments(
            np.exp(nodes.log_weights - nodes.log_weights.max() - decay)
        )
        return np.asarray(
            values + units * [mean_offset * isinstance(m, Mean) for m in self.problem.free_moments]
        )

    def _compute_integrands(self, columns: Columns) -> list[Values]:
        pairs = zip(self.constraints.features, self.scales, strict=True)
        return [evaluate_expression(feature, columns) / scale for feature, scale in pairs]

    def _compute_log_guide(self, columns: Columns) -> Values:
        values = self.density.compute_log_density(columns)
        for axis in self.trusted_axes:
            values = np.where(np.clip(x := columns[axis.name], *axis.window) == x, values, -np.inf)
        return values

    def _build_rule(self) -> Rule:
        if not self.density.free_axes:
            return build_product_rule(self.axes)
        axes, edges = sort_axes(self.axes), list_edges([*self.constraints.features, *self.problem.conditions])
        for edge, is_singular in self.density.edges.items():
            add_edge(edges, edge, is_singular)
        if self.previous is None:
            return Cubature(axes, edges, lambda _: 0.0).build_rule()
        tolerance = DIVERGENCE_TOLERANCE if self.trusted_axes else self.density.tolerance
        return Cubature(
            axes, edges, self._compute_log_guide, self._compute_integrands, tolerance
        ).build_rule()

    def _widen_windows(self) -> None:
        widened = [reduce(IntegrationAxis.widen, axis.open_sides, axis) for axis in self.axes]
        if self._is_infeasible or widened == self.axes or max(max(a.reach) for a in widened) > MAX_REACH + 1:
            raise SolverExit(Status.INFEASIBLE if self._is_infeasible else Status.NOT_CONVERGED)
        self.trusted_axes, self.axes, self.divergence_history = self.trusted_axes or self.axes, widened, []

    def _restrict_region(self, nodes: NodeProblem) -> bool:
        """Confine the density to where the constraints allow mass, and return whether that changed it."""
        if (event := nodes.find_face(self.constraints)) is None or (is_kept := nodes.evaluate(event)).all():
            return False
        # An event that holds at so few nodes is a surface, which has no density.
        if self.density.free_axes and (is_kept.mean() < 1e-3 or self._is_infeasible):
            return False
        region = build_operation("and", self.density.region, event) if self.density.region else event
        self.density, self.previous = TiltedJoint(self.axes, self.problem.base, region=region), None
        return True

    def _adapt(self, nodes: NodeProblem, iterate: MaxentIterate) -> bool:
        """Make `iterate` the density, fit the axes to it, and return whether it fails to decay."""
        tilt, axes, region = iterate.tilt, self.axes, self.density.region
        self.scales = np.where((scales := tilt.compute_residual_scale()) > 0, scales, 1.0)
        effects = (
            np.abs(iterate.multipliers)
            * np.einsum("ij,ij,j->i", tilt.features, tilt.features, tilt.p)
            / self.scales
        )
        self.previous = iterate
        self.multipliers = np.where(effects < MIN_MULTIPLIER_EFFECT, 0.0, iterate.multipliers)
        terms = [
            (-m, f) for m, f in zip(self.multipliers.tolist(), self.constraints.features, strict=True) if m
        ]
        self.density = density = TiltedJoint(axes, self.problem.base, terms, region, tilt.log_z)
        if not density.free_axes:
            return False
        test = probe_tails(
            axes, lambda x: density.compute_log_density(x) + compute_log_leverage(self._compute_integrands(x))
        )
        is_growing, self.axes = test.diverges or test.is_dominant, []
        influence = tilt.p * (1 + (1 / self.scales) @ np.abs(tilt.features))
        sample = np.cumsum(tilt.p)[:-1].searchsorted(np.arange(0.5, 256) / 256)
        for axis, probed in zip(axes, test.axes, strict=True):
            # A density that decays gets the windows that the probes require, and any other one more step.
            x, fitted = nodes.evaluate(Variable(axis.name)), axis if is_growing else probed
            for side in axis.open_sides:  # Probes miss a narrow ridge, but it reaches the window's border.
                is_border = (x - axis.center) * (2 * side - 1) > 0.8 * abs(axis.window[side] - axis.center)
                share = influence[is_border].sum()
                is_short = probed.reach[side] > axis.reach[side] or share > NEGLIGIBLE_BORDER_SHARE
                fitted = fitted.widen(side) if is_short and fitted.reach[side] == axis.reach[side] else fitted
                is_growing |= bool(share > GROWING_BORDER_SHARE and probed.reach[side] == axis.reach[side])
            self.axes.append(
                fitted
                if is_growing or self.divergence_history or axis.is_enumerated
                else _recenter_axis(fitted, x[sample], x[influence > 1e-14])
            )
        self.trusted_axes = axes if is_growing else []
        return is_growing

    def _accept_or_adapt(self, nodes: NodeProblem, solution: NodeSolution) -> JointOptimum | None:
        iterate, axes, rule, self.constraints = solution.iterate, self.axes, nodes.rule, solution.constraints
        is_resolved, was_trusted = not self.density.free_axes, not self.trusted_axes
        if not is_resolved and self.previous and was_trusted:
            old = nodes.select(
                rule.log_weights + rule.flatten(self.density.compute_log_density(rule.columns))
            )
            changes = np.nan_to_num(np.log(iterate.tilt.p) - old, posinf=0.0, neginf=0.0)
            is_resolved = iterate.tilt.p @ changes**2 < MAX_DENSITY_CHANGE**2
        if self._adapt(nodes, iterate):
            self._record_divergence(nodes, iterate)
            return None
        if was_trusted:  # Otherwise the nodes beyond the trusted windows may have missed a ridge.
            self.divergence_history = []
        if not (is_resolved and self.axes == axes):
            return None
        if not solution.is_stationary:
            raise SolverExit(Status.NOT_CONVERGED)
        if solution.flat_moment:
            raise SolverExit(Status.NOT_UNIQUE, [solution.flat_moment])
        return JointOptimum(self.density, self.constraints, self.multipliers, iterate.objective)

    def _record_divergence(self, nodes: NodeProblem, iterate: MaxentIterate) -> None:
        features, axes = self.constraints.features, self.trusted_axes
        loose = [a.name for a in axes if a.open_sides and a.name not in self.problem.base]
        if loose and not self.density.region and (names := find_invariant_ray(axes, features, loose)):
            raise SolverExit(Status.UNBOUNDED, names)
        scores = [(nodes.evaluate(Variable(a.name)) - a.center) / a.scale for a in axes if a.open_sides]
        distant_mass = iterate.tilt.p[(np.abs(scores) > RADII[1]).any(axis=0)].sum()
        self.divergence_history.append((iterate.objective, distant_mass))
        can_bind = (
            (iterate.multipliers == 0)
            & (self.constraints.upper < math.inf)
            & [bool(list_smooth_variables(f)) for f in features]
        )
        reach = max(axis.reach[side] for axis in axes for side in axis.open_sides)
        limit = SLACK_DIVERGENCE_REACH if can_bind.any() else DIVERGENCE_REACH
        if reach >= limit or len(nodes.log_weights) > DIVERGENCE_NODE_COUNT:
            self._classify_divergence()

    def _classify_divergence(self) -> None:
        """Exit if windows keep growing toward infinity. The entropy is unbounded if mass keeps following."""
        if len(self.divergence_history) < 3 or not self.trusted_axes:
            return
        grown = [
            new.name
            for old, new in zip(self.trusted_axes, self.axes, strict=True)
            if any(
                new.reach[i] > old.reach[i] and math.isinf(end)
                for i, end in enumerate((new.support.lower, new.support.upper))
            )
        ]
        objectives, masses = np.transpose(self.divergence_history[-3:])
        earlier, later = np.diff(objectives)
        loose = [name for name in grown if name not in self.problem.base]
        if loose and later > max(0.7 * earlier, 1e-6) and masses[2] > 0.9 * masses[1]:
            raise SolverExit(Status.UNBOUNDED, loose)
        if grown:
            raise SolverExit(Status.NOT_ATTAINED, grown)


def _recenter_axis(axis: IntegrationAxis, sample: Array, points: Array) -> IntegrationAxis:
    """Return `axis`, or if it fits `sample` badly an axis that fits it and covers `points`."""
    low, median, high = np.quantile(sample, [0.16, 0.5, 0.84]).tolist()
    fitted = axis.recenter(median, (high - low) / 2 or axis.scale)
    is_centered = abs(fitted.center - axis.center) < max(4 * fitted.scale, 2 * axis.scale)
    return (
        axis
        if is_centered and 1 / MAX_SCALE_RATIO < fitted.scale / axis.scale < MAX_SCALE_RATIO
        else fitted.cover(points)
    )
