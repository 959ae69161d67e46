"""Whether any joint distribution meets some beliefs, and the range that a statistic can take.

The test is on a set of points, to which a local search adds those that contradict a certificate.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ....beliefs.constraints import Belief
from ....beliefs.expressions import evaluate_expression, get_variable_names
from ....beliefs.statistics import Correlation, Dispersion, Probability
from ....distributions.joint.cubature import Columns, Cubature, Rule, build_product_rule
from ....distributions.joint.edges import find_crossings, list_edges
from ....distributions.joint.panels import IntegrationAxis
from ....distributions.joint.tilted import TiltedJoint, sort_axes
from ....errors import InputError
from ....numerics.arrays import Array, Mask, Values
from ....numerics.completion import MIN_EIGENVALUE, complete_correlation
from ....numerics.feasibility import FEASIBILITY_TOLERANCE, FeasibilitySystem, InfeasibilityCertificate
from ....numerics.mesh import Mesh
from ...result import SolverResult, Status
from ..feasibility import DistributionFeasibility
from ..problem import MaxentResult, SeparatingHyperplane
from ..region import MIN_MARGIN_FRACTION
from .problem import JointProblem, LinearConstraints

#: Points stay this fraction of a panel from its ends: where atoms are allowed, and where they are not.
ATOM_INSET, DENSITY_INSET = 1e-13, 1e-9
#: The index in `RADII` of the farthest points.
MAX_REACH = 8
#: The least probability of a condition, unless a stated one is smaller. Less would be within the tolerance.
MIN_CONDITION_PROBABILITY = 1e-5
#: Of more lines along one axis, a random subset is kept.
MAX_LINES = 20_000
#: The limit on certificates for one test, and on the steps, starts and proposals of each local search.
MAX_CERTIFICATES, SEARCH_STEP_COUNT, START_COUNT, PROPOSAL_COUNT = 40, 3, 12, 100


def compute_row_scales(features: Array, is_near: Mask) -> Array:
    """Return the typical magnitude of each centered feature, for a `FeasibilitySystem`."""
    sizes = np.abs(features[:, np.flatnonzero(is_near)[:: is_near.sum() // 5000 + 1]])
    means = sizes.sum(axis=1) / np.maximum(np.count_nonzero(sizes, axis=1), 1)
    extremes = np.array([means, features.max(axis=1, initial=0), -features.min(axis=1, initial=0)])
    scales: Array = np.where(extremes > 0, extremes, np.inf).min(axis=0)
    return np.where(scales < np.inf, scales, 1.0)


class ProbePoints:
    """Points at the ends and the middle of every panel, at all distances."""

    def __init__(
        self,
        problem: JointProblem,
        constraints: LinearConstraints,
        axes: Sequence[IntegrationAxis],
        inset: float,
    ):
        self.axes = sort_axes(replace(axis, reach=(MAX_REACH, MAX_REACH)) for axis in axes)
        self.inset, self.rng = inset, np.random.default_rng(0)
        self.density = TiltedJoint(self.axes, problem.base, region=constraints.find_certain_region())
        self.edges = self.density.edges | list_edges([*constraints.features, *problem.conditions])
        self.is_finite = not self.density.free_axes
        self.rule = build_product_rule(axes) if self.is_finite else self._build_rule(self._build_grid())

    def _build_grid(self) -> Columns:
        cubature, count = Cubature(self.axes, self.edges, self.density.compute_log_base), 1
        columns: dict[str, Array] = {}
        for level, axis in enumerate(self.axes):
            if axis.is_enumerated:
                lines, x = np.arange(count).repeat(len(axis.values)), np.tile(axis.values, count)
            else:
                if count > MAX_LINES and not self.axes[level - 1].is_enumerated:
                    kept, count = self.rng.choice(count, MAX_LINES, replace=False), MAX_LINES
                    columns = {name: values[kept] for name, values in columns.items()}
                panels = cubature.build_panels(level, columns, count)
                fractions = np.array([self.inset, 0.5, 1 - self.inset])
                lines = panels.lines.repeat(3)
                x = self._clip(axis, panels.map_fractions(fractions)[0].ravel())
            columns = {name: values[lines] for name, values in columns.items()} | {axis.name: x}
            count = len(x)
        return columns

    def _clip(self, axis: IntegrationAxis, x: Array) -> Array:
        inset = self.inset * axis.scale * (not axis.support.discrete) / 10
        return axis.clip_values(np.clip(x, axis.window[0] + inset, axis.window[1] - inset))

    @staticmethod
    def _build_rule(columns: Columns) -> Rule:
        log_weights = np.zeros(len(next(iter(columns.values()))))
        return Rule(columns, log_weights, log_weights.shape)

    def _evaluate(self, constraints: LinearConstraints, rule: Rule) -> tuple[Array, Mask]:
        features, is_usable = constraints.evaluate(rule, np.ones(len(rule.log_weights), dtype=bool))
        is_usable &= rule.evaluate(self.density.region) if self.density.region else True
        for name, prior in self.density.base.items():  # In a far tail, a density of 0 may be an underflow.
            is_tail = (not self.is_finite) & (np.abs(prior.cdf(x := rule.columns[name]) - 0.5) == 0.5)
            is_usable &= rule.flatten(is_tail | (prior.logpdf(x) > -np.inf))
        steps = {
            a.name: a.scale * 1e-6 / (math.pi + i) for i, a in enumerate(self.axes) if not a.support.discrete
        }
        moved = {name: x + steps.get(name, 0.0) for name, x in rule.columns.items()}
        for edge in self.edges if steps else ():  # A density has no mass on a surface.
            is_usable &= (rule.evaluate(edge) != 0) | (evaluate_expression(edge, moved) == 0)
        features[:, ~is_usable] = 0.0
        return features, is_usable

    def _propose(self, starts: Columns, compute_height: Callable[[Columns], Values]) -> Rule:
        """Return points around `starts` at all distances. Half move onto an edge, and half downhill."""
        columns = {name: x.repeat(PROPOSAL_COUNT) for name, x in starts.items()}
        count, last = len(columns[self.axes[0].name]), self.axes[-1]
        sizes = 10 ** self.rng.uniform(-6, 0.5, count)
        for axis in self.density.free_axes:
            x = columns[axis.name]
            steps = sizes * self.rng.standard_normal(count) * (self.rng.random(count) < 0.8)
            columns[axis.name] = self._clip(axis, x + steps * (np.abs(x - axis.center) + axis.scale))
        for axis in self.density.free_axes[::-1]:  # The vertex of a parabola is the floor of a narrow valley.
            x, step = columns[axis.name], (np.abs(columns[axis.name] - axis.center) + axis.scale) / 100
            left, middle, right = (compute_height({**columns, axis.name: x + k * step}) for k in (-1, 0, 1))
            vertex = np.nan_to_num(x + step * (left - right) / (left - 2 * middle + right) / 2)
            x[1::2] = self._clip(axis, np.where(left + right > 2 * middle, vertex, x))[1::2]
        others = {name: x for name, x in columns.items() if name != last.name}
        if roots := [
            root for edge in self.edges for root in find_crossings(edge, last.name, others, last.grid)
        ]:
            gaps = np.nan_to_num(np.broadcast_arrays(sizes, *roots)[1:] - columns[last.name], nan=np.inf)
            nearest = columns[last.name] + gaps[np.abs(gaps).argmin(axis=0), np.arange(count)]
            nearest += self.rng.choice([-1, 1], count) * self.inset * (np.abs(nearest) + last.scale)
            columns[last.name][::2] = self._clip(
                last, np.where(np.isfinite(nearest), nearest, columns[last.name])
            )[::2]
        return self._build_rule(columns)

    def check(self, constraints: LinearConstraints) -> MaxentResult[None]:
        features, is_usable = self._evaluate(constraints, self.rule)
        is_near = is_usable.copy()
        for axis in self.density.free_axes:
            is_near &= np.abs(self.rule.columns[axis.name] - axis.center) < 3 * axis.scale
        scales = compute_row_scales(features, is_near if is_near.any() else is_usable)
        for _ in range(MAX_CERTIFICATES):
            system = FeasibilitySystem(features, constraints.lower, constraints.upper, scales, is_usable)
            if (certificate := system.find_infeasibility_certificate()) is None:
                return SolverResult(Status.SOLVED)
            rule, values, is_allowed, margin = self.rule, features, is_usable, certificate.margin
            for _ in range(SEARCH_STEP_COUNT * (not self.is_finite and bool(is_usable.any()))):
                heights, norms = _evaluate_certificate(certificate, values, is_allowed, scales)
                order = np.argpartition((heights - margin) / norms, min(START_COUNT, len(norms) - 1))
                starts = np.append(order[:START_COUNT], self.rng.integers(len(order), size=START_COUNT))
                compute_height = partial(_combine_features, constraints, certificate.multipliers)
                rule = self._propose({name: x[starts] for name, x in rule.columns.items()}, compute_height)
                values, is_allowed = self._evaluate(constraints, rule)
                heights = _evaluate_certificate(certificate, values, is_allowed, scales)[0]
                if (is_new := heights < MIN_MARGIN_FRACTION * margin).any():
                    break
            else:
                margin *= 1.0 if self.is_finite else MIN_MARGIN_FRACTION
                return SolverResult(
                    Status.INFEASIBLE, None, SeparatingHyperplane(certificate.multipliers, margin)
                )
            self.rule = self._build_rule(
                {n: np.append(x, rule.columns[n][is_new]) for n, x in self.rule.columns.items()}
            )
            features = np.hstack([features, values[:, is_new]])
            is_usable = np.append(is_usable, is_allowed[is_new])
        return SolverResult(Status.NOT_CONVERGED)


def _combine_features(constraints: LinearConstraints, multipliers: Array, columns: Columns) -> Values:
    return sum(
        m * evaluate_expression(f, columns) for m, f in zip(multipliers, constraints.features, strict=True)
    )


def _evaluate_certificate(
    certificate: InfeasibilityCertificate, features: Array, is_allowed: Mask, scales: Array
) -> tuple[Array, Array]:
    """Return the certificate's combination at each point, plus its rounding error, and the points' norms."""
    norms = np.abs(features / scales[:, None]).max(axis=0, initial=1.0)
    heights = certificate.multipliers @ features - certificate.offset + FEASIBILITY_TOLERANCE * norms
    return np.where(is_allowed, heights, np.inf), norms


class JointFeasibility(DistributionFeasibility):
    """Feasibility of subsets of the beliefs of `problem`, over all distributions on its supports."""

    def __init__(self, problem: JointProblem) -> None:
        supports = problem.supports.values()
        super().__init__(problem.beliefs, min(supports, key=lambda s: s.discrete))
        self.problem, self.axes = problem, list[IntegrationAxis]()
        with contextlib.suppress(InputError):  # A MultivariateNormal may have too many variables for points.
            self.axes = problem.build_axes()
        self._point_sets: dict[object, ProbePoints] = {}

    def _select_testable(self, beliefs: Sequence[Belief]) -> list[Belief]:
        return list(beliefs)

    def _check_beliefs(
        self, beliefs: list[Belief], allow_atoms: bool, mesh: Mesh | None = None
    ) -> MaxentResult[None]:
        """A spread about a free mean is tested through the bound that it implies about the midrange."""
        problem = replace(self.problem, beliefs=beliefs)
        if not (allow_atoms or self.support.discrete) and any(map(self._is_degenerate, beliefs)):
            return SolverResult(Status.INFEASIBLE)
        lower, upper = problem.bound_correlations()
        # A singular matrix is left to the points, since discrete variables can have one.
        has_atoms = any(axis.support.discrete for axis in self.axes)
        factors = np.where(np.eye(len(lower)), 1.0, 1 - 10 * MIN_EIGENVALUE * has_atoms)
        if complete_correlation(lower * factors, upper * factors, needs_optimum=False) is None:
            return SolverResult(Status.INFEASIBLE)
        if not self.axes:
            return SolverResult(Status.SOLVED)
        beliefs = [
            b
            for b in beliefs
            if isinstance(b.statistic, Dispersion)
            or all(problem.stated.get(m, -math.inf) > m.natural_range[0] for m in b.statistic.lower_moments)
        ]
        free, midranges = problem.free_moments, []
        for moment in free:
            ends = {axis.name: np.array([axis.support.lower, axis.support.upper]) for axis in self.axes}
            midranges.append(
                np.nan_to_num(np.mean(evaluate_expression(moment.of, ends)), posinf=0.0, neginf=0.0)
            )
        relaxed = [
            replace(b, upper=math.inf) if set(free) & set(b.statistic.lower_moments) else b for b in beliefs
        ]
        relaxed = [b for b in relaxed if b.lower > -math.inf or b.upper < math.inf]
        # Without mass in its condition, a conditional belief would hold trivially.
        stated = [b.upper / 100 for b in beliefs if isinstance(b.statistic, Probability) and b.upper > 0]
        minimum = min([MIN_CONDITION_PROBABILITY, *stated])
        conditions = [Belief("", Probability(event), minimum, math.inf) for event in problem.conditions]
        problem = replace(problem, beliefs=[*conditions, *relaxed])
        constraints = problem.linearize([midranges[free.index(moment)] for moment in problem.free_moments])
        key = (
            *list_edges([*constraints.features, *problem.conditions]),
            constraints.find_certain_region(),
            allow_atoms,
        )
        if key not in self._point_sets:
            points = ProbePoints(
                problem, constraints, self.axes, ATOM_INSET if allow_atoms else DENSITY_INSET
            )
            self._point_sets = dict([*self._point_sets.items()][-3:]) | {key: points}
        return self._point_sets[key].check(constraints)

    def _is_degenerate(self, belief: Belief) -> bool:
        """Return whether `belief` confines continuous variables to a surface, which has no density."""
        statistic = belief.statistic
        names = (name for argument in statistic.arguments for name in get_variable_names(argument))
        if all(self.problem.supports[name].discrete for name in names) or list_edges(statistic.arguments):
            return False
        if isinstance(statistic, Correlation):
            return belief.lower >= 1 or belief.upper <= -1
        return isinstance(statistic, Dispersion) and belief.upper <= 0
