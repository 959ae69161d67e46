"""The dual of a joint problem on the nodes of one rule."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ....beliefs.expressions import Expression, build_operation, evaluate_three_valued
from ....beliefs.printing import format_expression
from ....beliefs.statistics import Moment, StandardDeviation, Statistic
from ....distributions.joint.cubature import Rule
from ....distributions.joint.edges import build_node, list_edges
from ....distributions.joint.tilted import TiltedJoint
from ....errors import InputError
from ....numerics.arrays import Array, Mask, Values
from ....numerics.entropy_dual import DenseTilt, minimize_dual
from ....numerics.feasibility import FeasibilitySystem
from ..search import MaxentIterate, safeguard_warm_start
from .feasibility import compute_row_scales
from .problem import JointProblem, LinearConstraints

#: The limits on Newton steps in the multipliers, and in the free moments.
MAX_NEWTON_STEPS, MAX_MOMENT_STEPS = 60, 20
#: After a failure, the bounds are moved back toward the present means by each of these fractions in turn.
RETREATS = (0.03, 0.3, 0.7)
#: In sds: the finite difference in a free moment, its longest step, and its residual at convergence.
MOMENT_DIFFERENCE, MAX_MOMENT_STEP, MOMENT_TOLERANCE = 1e-4, 0.7, 1e-9
#: The entropy is flat along an eigenvector of the moments' map whose eigenvalue is within the first of 1,
#: and at a saddle point if it exceeds 1 by the second.
FLATNESS_TOLERANCE, SADDLE_TOLERANCE = 1e-6, 1e-3
#: A node whose log weight is this far below the median may have been rounded onto a singular point.
ROUNDED_LOG_WEIGHT = -10.0
#: A face certificate is zero up to this.
FACE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class NodeSolution:
    """The last `iterate` for `constraints`.

    Attributes:
        is_stationary: Whether it reproduces the free moments at which `constraints` were linearized.
        flat_moment: A free moment on which the entropy does not depend, if any.
    """

    constraints: LinearConstraints
    iterate: MaxentIterate
    is_stationary: bool = False
    flat_moment: Statistic | None = None


class NodeProblem:
    """The nodes of `rule` that can have mass under the base measure of `density`."""

    def __init__(
        self, problem: JointProblem, rule: Rule, density: TiltedJoint, constraints: LinearConstraints
    ):
        self.problem, self.rule = problem, rule
        log_weights = rule.log_weights + rule.flatten(density.compute_log_base(rule.columns))
        features, self.mask = constraints.evaluate(rule, is_allowed := np.isfinite(log_weights))
        for feature in [*(c.feature for c in constraints.constraints), *problem.conditions]:
            self._require_defined(feature, is_allowed, can_overflow=bool(density.free_axes))
        self.log_weights, self._features = self.select(log_weights), (constraints, self.select(features))

    def _require_defined(self, feature: Expression, is_allowed: Mask, can_overflow: bool) -> None:
        if not any(list_edges([feature]).values()):
            return
        rule, values = self.rule, evaluate_three_valued(feature, self.rule.columns)
        is_invalid = is_allowed & rule.flatten(np.isnan(values) if can_overflow else ~np.isfinite(values))
        if (
            is_invalid.any()
            and (
                is_invalid := is_invalid
                & (rule.log_weights > np.median(rule.log_weights) + ROUNDED_LOG_WEIGHT)
            ).any()
        ):
            point = ", ".join(
                f"{n} = {rule.flatten(x)[is_invalid.argmax()]:.6g}" for n, x in rule.columns.items()
            )
            raise InputError(
                f"{format_expression(feature)} is undefined at {point}. Give supports on which it has a "
                "finite value everywhere."
            )

    def select(self, values: Array) -> Array:
        """Return the values at the nodes that can have mass, from those at all nodes on the last axis."""
        return values if self.mask.all() else values.compress(self.mask, axis=-1)

    def evaluate(self, expression: Expression) -> Values:
        return self.select(self.rule.evaluate(expression))

    def get_features(self, constraints: LinearConstraints) -> Array:
        if constraints is not self._features[0]:
            self._features = constraints, self.select(constraints.evaluate(self.rule, self.mask)[0])
        return self._features[1]

    def find_start(self, constraints: LinearConstraints, previous: MaxentIterate | None) -> Array:
        features, bounds = self.get_features(constraints), (constraints.lower, constraints.upper)
        start = safeguard_warm_start(previous, features, self.log_weights, *bounds) if previous else None
        return np.zeros(len(features)) if start is None else start

    def solve(self, constraints: LinearConstraints, start: Array, shift: Values = 0.0) -> MaxentIterate:
        return minimize_dual(
            partial(DenseTilt, self.get_features(constraints), self.log_weights),
            constraints.lower + shift,
            constraints.upper + shift,
            start,
            objective_lower_bound=self.log_weights.min(),
            max_steps=MAX_NEWTON_STEPS,
        )

    def approach_bounds(
        self, constraints: LinearConstraints, previous: MaxentIterate | None
    ) -> MaxentIterate | None:
        """Solve for bounds between the present means and the stated ones, at last only half an sd away."""
        start = self.find_start(constraints, previous)
        tilt = DenseTilt(self.get_features(constraints), self.log_weights, start)
        excess = tilt.mean - np.clip(tilt.mean, constraints.lower, constraints.upper)
        distance = np.fmax.reduce(np.abs(excess) / np.sqrt(tilt.compute_covariance().diagonal()), initial=1.0)
        retreats = [*RETREATS, 1 - 0.5 / distance] if distance < 1e6 else RETREATS
        trials = (self.solve(constraints, start, retreat * excess) for retreat in retreats)
        return next((trial for trial in trials if trial.converged), None)

    def find_face(self, constraints: LinearConstraints) -> Expression | None:
        """Return the event to which the constraints confine the mass, if it excludes some nodes."""
        features = self.get_features(constraints)
        scales = compute_row_scales(features, np.ones(features.shape[1], dtype=bool))
        system = FeasibilitySystem(features, constraints.lower, constraints.upper, scales)
        if system.find_infeasibility_certificate() or not (certificate := system.find_face_certificate()):
            return None
        total = build_node("neg", certificate.offset)
        for weight, feature, scale in zip(certificate.multipliers, constraints.features, scales, strict=True):
            if abs(weight) * scale > FACE_TOLERANCE / 10:
                total = build_node("+", total, build_node("*", weight, feature))
        return build_operation("<=", total, FACE_TOLERANCE)

    def measure_free_moments(self, masses: Array) -> Array:
        """Return the values of the free moments, and then their units: the sd of each one's argument."""

        def measure(moment: Statistic) -> float:
            assert isinstance(moment, Moment)
            weights = masses * self.evaluate(moment.given) if moment.given else masses
            values = np.where(weights > 0, self.evaluate(moment.of), 0.0)
            return float(moment.compute_weighted([values], (weights / weights.sum()).dot))

        pairs = [(measure(m), measure(StandardDeviation(m.of, m.given))) for m in self.problem.free_moments]
        return np.array(pairs).reshape(-1, 2).T

    def solve_free_moments(self, solution: NodeSolution) -> NodeSolution:
        """Find free moments that their own solution reproduces, by Newton's method on that map."""
        moments, linearize = self.problem.free_moments, self.problem.linearize
        for _ in range(MAX_MOMENT_STEPS if moments else 0):
            iterate, values = solution.iterate, solution.constraints.free_values
            measured, units = self.measure_free_moments(iterate.tilt.p)
            trials = (
                self.solve(linearize(values + step), iterate.multipliers)
                for step in np.diag(MOMENT_DIFFERENCE * units)
            )
            changes = [self.measure_free_moments(trial.tilt.p)[0] - measured for trial in trials]
            jacobian = np.nan_to_num(np.transpose(changes / units) / MOMENT_DIFFERENCE)
            residual = np.nan_to_num((measured - values) / units)
            eigenvalues, vectors = np.linalg.eig(jacobian)
            excess, direction = eigenvalues.real.max() - 1, vectors[:, eigenvalues.real.argmax()].real
            if excess > SADDLE_TOLERANCE:
                step = residual + math.copysign(MAX_MOMENT_STEP / 3, residual @ direction) * direction
            elif excess > -FLATNESS_TOLERANCE and np.abs(residual).max() < FLATNESS_TOLERANCE:
                return replace(solution, is_stationary=True, flat_moment=moments[np.abs(direction).argmax()])
            elif np.abs(residual).max() <= MOMENT_TOLERANCE:
                return replace(solution, is_stationary=True)
            else:
                step = np.linalg.lstsq(np.eye(len(moments)) - jacobian, residual)[0]
            for proposal in (step * min(1.0, MAX_MOMENT_STEP / np.abs(step).max()), residual):
                constraints = linearize(values + proposal * units)
                if (trial := self.solve(constraints, self.find_start(constraints, iterate))).converged:
                    solution = NodeSolution(constraints, trial)
                    break
            else:
                break
        return replace(solution, is_stationary=not moments)
