"""The maximum-entropy problem as bounds on expectations, its optimum, and the certificates of failure."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, wraps

import numpy as np

from ...beliefs.breakpoints import find_nonsmooth_points, invert_expression
from ...beliefs.constraints import Belief, build_constraints, index_stated_values
from ...beliefs.expressions import Expression, build_operation, is_event
from ...beliefs.statistics import ExpectationConstraint, Mean, Quantile, StandardDeviation
from ...distributions.base import Distribution
from ...distributions.freeform import Freeform
from ...distributions.kernel import LogDensityTerm, estimate_local_scales
from ...errors import ConvergenceError, InputError
from ...numerics.arrays import Array
from ...numerics.mesh import Mesh
from ...supports import Support
from ..result import SolverResult, Status, catch_exit

#: The limit on stated magnitudes and their reciprocals. Their squares stay within `grid.MAX_FEATURE_VALUE`.
MAX_STATED_MAGNITUDE = 1e100
_MEAN, _SD = Mean(), StandardDeviation()


@dataclass(frozen=True)
class MaxentProblem:
    """Maximize the entropy relative to a base measure on `support`, subject to `constraints`.

    Attributes:
        belief_indices: For each constraint, the index of the belief that it comes from.
        base_terms: The log density of the base measure; empty if that is uniform.
        location: An initial estimate of the center of the mass.
        scale: An initial estimate of its spread.
        conditions: Events that must have positive probability.
        quantile_bounds: The row and the value of each constraint that bounds a quantile of x from below.
        is_reduced: Whether `support` and `base_terms` exclude a region that the beliefs force to zero.
    """

    constraints: tuple[ExpectationConstraint, ...]
    belief_indices: tuple[int, ...]
    support: Support
    base_terms: tuple[tuple[float, LogDensityTerm], ...]
    location: float
    scale: float
    conditions: tuple[Expression, ...] = ()
    quantile_bounds: tuple[tuple[int, float], ...] = ()
    is_reduced: bool = False

    @cached_property
    def centers(self) -> list[float]:
        """The constant subtracted from each feature: the bound nearer to zero, which avoids cancellation."""
        return [c.lower if abs(c.lower) < abs(c.upper) else c.upper for c in self.constraints]

    @cached_property
    def bounds(self) -> Array:
        """The lower and the upper bounds on the centered features, as two rows."""
        pairs = zip(self.constraints, self.centers, strict=True)
        return np.array([(c.lower - center, c.upper - center) for c, center in pairs]).reshape(-1, 2).T

    def drop_constraints(self, rows: Collection[int]) -> MaxentProblem:
        kept = [row for row in range(len(self.constraints)) if row not in rows]
        constraints = tuple(self.constraints[row] for row in kept)
        indices = tuple(self.belief_indices[row] for row in kept)
        quantiles = tuple((kept.index(row), value) for row, value in self.quantile_bounds if row not in rows)
        return replace(self, constraints=constraints, belief_indices=indices, quantile_bounds=quantiles)

    def center_feature(self, row: int) -> Expression:
        feature, center = self.constraints[row].feature, self.centers[row]
        return build_operation("-", feature, center) if center else feature


def build_problem(beliefs: Sequence[Belief], support: Support, base: Distribution | None) -> MaxentProblem:
    """Return the problem for `beliefs`, which must state every lower moment that they depend on."""
    stated = {statistic: value for statistic, (value, _) in index_stated_values(beliefs).items()}
    constraints: list[ExpectationConstraint] = []
    indices: list[int] = []
    quantiles = []
    for index, belief in enumerate(beliefs):
        statistic = belief.statistic
        if isinstance(statistic, Quantile) and statistic.is_of_x and belief.lower > -math.inf:
            quantiles.append((len(constraints), belief.lower))
        constraints += build_constraints(belief, stated.__getitem__, discrete=support.discrete)
        indices += [index] * (len(constraints) - len(indices))
    location, scale = stated.get(_MEAN), stated.get(_SD)
    if location is None or not scale:
        location, scale = estimate_location_scale(constraints, support, base, location)
    sizes = [scale, *(abs(end) for c in constraints for end in (c.lower, c.upper) if 0 < abs(end) < math.inf)]
    if not 1 / MAX_STATED_MAGNITUDE < min(sizes) <= max(sizes) < MAX_STATED_MAGNITUDE:
        raise InputError(
            f"maxent takes scales and expectations (for an sd, its square) from {1 / MAX_STATED_MAGNITUDE:g} "
            f"to {MAX_STATED_MAGNITUDE:g}. Change the units, or state the beliefs about log(x)."
        )
    base_terms = () if base is None else ((1.0, base),)
    conditions = tuple({b.statistic.given: None for b in beliefs if b.statistic.given is not None})
    bounds = () if support.discrete else tuple(quantiles)
    return MaxentProblem(
        tuple(constraints), tuple(indices), support, base_terms, location, scale, conditions, bounds
    )


def find_crossings(constraint: ExpectationConstraint, lower: float, upper: float) -> list[float]:
    """Return the points at which a feature equals one of its bounds, if it can be inverted symbolically."""
    if is_event(constraint.feature):
        return []
    levels = {constraint.lower, constraint.upper} - {-math.inf, math.inf}
    points = (x for level in levels for x in invert_expression(constraint.feature, level) or ())
    return sorted(x for x in points if lower <= x <= upper and (not x or 1e-90 < abs(x) < 1e90))


def estimate_location_scale(
    constraints: list[ExpectationConstraint], support: Support, base: Distribution | None, mean: float | None
) -> tuple[float, float]:
    """A feature takes values on both sides of its expectation, so the mass surrounds its crossings."""
    lower, upper = support.lower, support.upper

    def list_breaks() -> list[float]:
        return [x for c in constraints for x in find_nonsmooth_points(c.feature, lower, upper)]

    groups = [points for constraint in constraints if (points := find_crossings(constraint, lower, upper))]
    if not groups and base is not None:
        return next(iter(estimate_local_scales(base).items()))
    groups = groups or [sorted(filter(math.isfinite, {*list_breaks(), lower, upper})) or [0.0]]
    midpoints = sorted(group[0] / 2 + group[-1] / 2 for group in groups)
    center = min(max(midpoints[len(midpoints) // 2] if mean is None else mean, lower), upper)
    scale = max(min(abs(x - center) for x in g) if len(g) < 3 else g[-1] - center for g in groups)
    if not scale > 1e-12 * abs(center):
        fallback = max((abs(x - center) for x in list_breaks()), default=0.0) or max(abs(center), 1.0)
        scale = min((gap for gap in (center - lower, upper - center) if 0 < gap < math.inf), default=fallback)
    return center, min(scale, 1e290)


@dataclass(frozen=True)
class MaxentOptimum:
    """The minimum of the dual. Its `objective` is the maximum entropy relative to the base measure."""

    problem: MaxentProblem
    multipliers: Array
    objective: float
    prior: Freeform


@dataclass(frozen=True)
class SeparatingHyperplane:
    """`INFEASIBLE`: the `multipliers` and `margin` of an `InfeasibilityCertificate` that holds on `mesh`.

    There is none if the constraints can be met in a limit, such as by a point mass.
    """

    multipliers: Array
    margin: float
    mesh: Mesh | None = None


@dataclass(frozen=True)
class UnconstrainedTails:
    """`UNBOUNDED`: the `ends` of the support toward which no multiplier makes the density decay."""

    ends: Sequence[float]


@dataclass(frozen=True)
class UnattainedLimit:
    """`NOT_ATTAINED`: feasible densities converge to `optimum`, which violates constraint `row`."""

    optimum: MaxentOptimum
    row: int


@dataclass(frozen=True)
class PrecisionLimit:
    """`NOT_CONVERGED`: the mass lies closer to `end` than double precision resolves."""

    end: float


@dataclass(frozen=True)
class NewtonStall:
    """`NOT_CONVERGED`: the largest relative `residual` stopped decreasing."""

    residual: float


#: A `ConvergenceError` is the failure of a shared numerical routine, such as mesh refinement.
type ConvergenceFailure = PrecisionLimit | NewtonStall | ConvergenceError
type MaxentCertificate = SeparatingHyperplane | UnconstrainedTails | UnattainedLimit | ConvergenceFailure
type MaxentResult[Value] = SolverResult[Value, MaxentCertificate]


def catch_solver_exit[**Arguments, Value](
    search: Callable[Arguments, Value],
) -> Callable[Arguments, MaxentResult[Value]]:
    """Decorate the entry point of a search, so that it returns its value or its early exit as a result."""

    @wraps(search)
    def run_search(*args: Arguments.args, **kwargs: Arguments.kwargs) -> MaxentResult[Value]:
        return catch_exit(lambda _: SolverResult(Status.SOLVED, search(*args, **kwargs)), ())

    return run_search


def get_limiting_optimum(result: MaxentResult[MaxentOptimum]) -> MaxentOptimum | None:
    """Return the optimum, whether it is attained or only approached."""
    return result.certificate.optimum if isinstance(result.certificate, UnattainedLimit) else result.value
