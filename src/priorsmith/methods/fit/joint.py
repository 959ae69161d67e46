"""Dirichlet and LKJ priors from beliefs about their Beta marginals."""

import copy
import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self, cast

import numpy as np
from scipy import special

from ...beliefs.constraints import Belief
from ...beliefs.expressions import Expression, Operation, Variable, X
from ...distributions.families import Beta
from ...distributions.multivariate import LKJ, Dirichlet, LKJCholesky, MultivariateFamily
from ...distributions.report import Report, ReportRow
from ...distributions.verification import verify_beliefs
from ...errors import InputError
from ...formatting import format_number
from ...numerics.arrays import Array, Values
from ...numerics.least_squares import FINE_MIN_DECREASE, NonlinearConstraints, solve_least_squares
from ...supports import Interval
from ..result import SolverExit, SolverResult, Status, catch_exit
from .batch import DistributionBatch
from .constraints import FitConstraints, InfeasibleBelief
from .problem import FitProblem
from .request import MAX_LOG_SHAPE_OFFSET, FitRequest
from .search import ConstrainedProblem, SearchFailure, SearchGrid, maximize_globally
from .selection import build_report

#: The indices of the shares that a belief sums. A correlation has the index 0.
type ComponentIndices = tuple[int, ...]
type MarginalFunction = Callable[[FitProblem, DistributionBatch], Array]
#: For an `INFEASIBLE` result, a `Report` is that of the nearest member.
type JointOutcome = SolverResult[MultivariateFamily, Report | SearchFailure | InfeasibleBelief | Exception]

#: The starts of a search, as offsets from the log of the estimated concentration.
START_OFFSETS = np.array([0.0, -0.8, 0.8, -1.8, 1.8, -3.0, 3.0, -5.0, 5.0, -8.0])
#: A log concentration that has fallen by this much is diverging to a concentration of 0.
DEGENERATE_OFFSET = 10.0
#: Parameters this near 1 are those of the uniform distribution, to the accuracy of the search.
UNIFORM_TOLERANCE = 1e-6


@dataclass(frozen=True)
class JointRequest:
    """Beliefs about the shares `names` of a Dirichlet, or about one correlation of a `dim` by `dim` LKJ."""

    family: type[Dirichlet | LKJ | LKJCholesky]
    beliefs: Sequence[Belief]
    names: Sequence[str]
    dim: int = 0

    @property
    def support(self) -> Interval:
        """That of each marginal."""
        return Interval(0.0 if self.family is Dirichlet else -1.0, 1.0)

    def build_problem(self) -> JointFitProblem:
        return (DirichletFitProblem if self.family is Dirichlet else LkjFitProblem)(self)


class JointFitProblem(ConstrainedProblem):
    """The entropy of a joint prior, under beliefs about its marginals. `belief_rule` says which are valid."""

    belief_rule: ClassVar[str]

    def __init__(self, request: JointRequest) -> None:
        self.request, self.marginal_bounds = request, {"lower": request.support.lower, "upper": 1.0}
        marginal = FitRequest.create(Beta, self.marginal_bounds, (), None)
        groups: dict[ComponentIndices, dict[int, Belief]] = {}
        for index, (components, belief) in enumerate([self._marginalize_belief(b) for b in request.beliefs]):
            groups.setdefault(components, {})[index] = belief
        self.marginals: dict[ComponentIndices, FitProblem] = {}
        for components, group in groups.items():
            try:
                constraint_set = FitConstraints(marginal.with_beliefs([*group.values()]))
            except SolverExit as error:
                local = cast(InfeasibleBelief, error.certificate)
                raise SolverExit(error.status, replace(local, index=[*group][local.index])) from None
            self.marginals[components] = FitProblem(constraint_set)
        parts = [problem.constraints for problem in self.marginals.values()]
        self.constraints = NonlinearConstraints(
            lambda points: self._evaluate_marginals(FitProblem.evaluate_constraints, points),
            np.concatenate([[], *(part.lower for part in parts)]),
            np.concatenate([[], *(part.upper for part in parts)]),
            max((part.rounding_error for part in parts), default=1e-14),
        )

    @abstractmethod
    def compute_parameters(self, points: Array) -> Array:
        """Return a row of the family's free parameters for each point; NaN outside the search region."""

    @abstractmethod
    def compute_shapes(self, parameters: Array, components: ComponentIndices) -> tuple[Array, Array]:
        """Return the two shapes of a marginal Beta, as columns."""

    @abstractmethod
    def build_prior(self, parameters: Array) -> tuple[MultivariateFamily, str]:
        """Return the member with one row of parameters, and its name in a report."""

    @property
    def starts(self) -> Array:
        return np.outer(START_OFFSETS, np.eye(max(len(self.request.names), 1))[-1])

    @property
    def has_certain_event(self) -> bool:
        return any(problem.constraint_set.has_certain_event for problem in self.marginals.values())

    def with_beliefs(self, beliefs: Sequence[Belief]) -> Self:
        """Return the problem of other beliefs, in the same parameterization."""
        other = copy.copy(self)
        JointFitProblem.__init__(other, replace(self.request, beliefs=beliefs))
        return other

    def _marginalize_belief(self, belief: Belief) -> tuple[ComponentIndices, Belief]:
        """Return the one name or sum of names in `belief`, and the belief with x substituted for it."""
        sums: set[tuple[str, ...]] = set()

        def substitute_x(node: Expression) -> Expression:
            if summands := _list_summands(node):
                sums.add(tuple(sorted(summands)))
                return X
            if isinstance(node, Operation):
                return Operation(node.operation, tuple(map(substitute_x, node.arguments)))
            return node

        statistic, names = belief.statistic, self.request.names
        given = statistic.given and substitute_x(statistic.given)
        statistic = replace(statistic, of=substitute_x(statistic.of), given=given)
        if (
            belief.versus
            or statistic.argument_count > 1
            or len(sums) != 1
            or len(set(terms := sums.pop())) < len(terms)
        ):
            raise InputError(f"{belief}: {self.belief_rule}")
        if len(terms) == len(names) > 1:
            raise InputError(f"{belief}: the sum of all the shares is always 1; list any others in names=")
        return tuple(sorted(map(names.index, terms))), replace(belief, statistic=statistic)

    def _evaluate_marginals(self, evaluate: MarginalFunction, points: Array) -> Array:
        parameters, columns = self.compute_parameters(points), [np.zeros((len(points), 0))]
        for components, problem in self.marginals.items():
            shapes = self.compute_shapes(parameters, components)
            members = Beta.from_unchecked_values(*shapes, *self.marginal_bounds.values())
            columns.append(evaluate(problem, DistributionBatch(problem.request, members, len(points))))
        return np.hstack(columns)

    def compute_cdf_distances(self, points: Array, reference: Array) -> Array:
        parameters, differences = self.compute_parameters(np.vstack([reference, points])), []
        for components in {(0,), *self.marginals}:
            alpha, beta = self.compute_shapes(parameters, components)
            cdf = special.betainc(alpha, beta, special.betaincinv(alpha[0], beta[0], [0.1, 0.5, 0.9]))
            differences.append(cdf[1:] - cdf[0])
        return np.asarray(np.abs(np.hstack(differences)).max(axis=1))

    def minimize_loss(self) -> tuple[Array, float]:
        lower, upper = np.vstack([problem.loss_bounds for problem in self.marginals.values()]).T
        evaluate_loss = functools.partial(self._evaluate_marginals, FitProblem.evaluate_loss_terms)
        loss = replace(self.constraints, function=evaluate_loss, lower=lower, upper=upper)
        points, costs = solve_least_squares(loss, self.starts)
        return points[costs.argmin()], costs.min()

    def verify_belief(self, belief: Belief, parameters: Array) -> ReportRow:
        """Return the final check of `belief` on the member with one row of `parameters`."""
        components, marginal_belief = self._marginalize_belief(belief)
        alpha, beta = self.compute_shapes(parameters[None], components)
        (row,) = verify_beliefs(Beta(alpha.item(), beta.item(), **self.marginal_bounds), [marginal_belief])
        return replace(row, belief=belief)

    def evaluate_belief(self, belief: Belief, point: Array) -> float:
        return self.verify_belief(belief, self.compute_parameters(point[None])[0]).achieved


def _list_summands(node: Expression) -> list[str]:
    """Return the names, if `node` is a name or a sum of names."""
    if isinstance(node, Operation) and node.operation == "+":
        left, right = map(_list_summands, node.arguments)
        return left + right if left and right else []
    return [node.name] if isinstance(node, Variable) else []


class DirichletFitProblem(JointFitProblem):
    """A point shifts each mean but the largest by its sd, and then the log of the concentration."""

    belief_rule = "a belief about a Dirichlet is about one share, or one sum of distinct shares such as a + b"

    def __init__(self, request: JointRequest) -> None:
        super().__init__(request)
        moments = {key: (each.mapping.mean, each.mapping.sd) for key, each in self.marginals.items()}
        means = np.array([moments.get((index,), (math.nan,))[0] for index in range(len(request.names))])
        is_unknown = np.isnan(means)
        means[is_unknown] = max(1 - np.nansum(means), 0.05) / max(int(is_unknown.sum()), 1)
        totals = [max(mean * (1 - mean) / sd**2 - 1, 1.0) for mean, sd in moments.values()]
        self._concentration = float(np.exp(np.mean(np.log(totals)))) if totals else float(len(means))
        self._log_means = np.log(means / means.sum())
        steps = 1 / np.sqrt(1 + self._concentration * np.exp(self._log_means))
        self._axes = np.delete(np.diag(steps), means.argmax(), axis=0)

    def compute_parameters(self, points: Array) -> Values:
        offsets = np.sinh(points[:, :-1]) @ self._axes
        means = special.softmax(self._log_means + offsets, axis=1)
        is_inside = np.maximum(np.abs(offsets).max(axis=1), np.abs(points[:, -1])) < MAX_LOG_SHAPE_OFFSET
        return np.where(is_inside[:, None], self._concentration * np.exp(points[:, -1:]) * means, np.nan)

    def compute_shapes(self, parameters: Array, components: ComponentIndices) -> tuple[Array, Array]:
        selected = np.zeros((parameters.shape[1], 1))
        selected[list(components)] = 1
        return parameters @ selected, parameters @ (1 - selected)

    def compute_objective(self, points: Array) -> Array:
        # By stick breaking, each share is an independent Beta fraction of the remainder.
        alphas = self.compute_parameters(points)
        remainders = np.cumsum(alphas[:, ::-1], axis=1)[:, ::-1]
        entropies = Beta.from_unchecked_values(alphas[:, :-1], remainders[:, 1:], 0.0, 1.0)._entropy()
        terms = entropies + special.digamma(remainders[:, :-1]) - special.digamma(remainders[:, :1])
        return np.asarray(terms.sum(axis=1))

    def find_feasible_points(self, approximate: bool = False) -> tuple[Array, Array]:
        points = self.project_points(self.starts, FINE_MIN_DECREASE)
        return points, points

    def build_prior(self, parameters: Array) -> tuple[MultivariateFamily, str]:
        names = self.request.names
        listed = (f"{name}: {format_number(alpha)}" for name, alpha in zip(names, parameters, strict=True))
        return Dirichlet(parameters, names=names), f"Dirichlet({', '.join(listed)})"


class LkjFitProblem(JointFitProblem):
    """A point is the log of eta, relative to the eta at which a correlation has the estimated sd."""

    belief_rule = 'all correlations have one prior, so state beliefs about one, as in "P(abs(x) < 0.3) = 0.9"'

    def __init__(self, request: JointRequest) -> None:
        if len(request.names) > 1:
            raise InputError(self.belief_rule)
        super().__init__(request)
        mean_square = next((m.mapping.mean**2 + m.mapping.sd**2 for m in self.marginals.values()), 1.0)
        self._eta = max((1 / mean_square - request.dim + 1) / 2, 1.0)

    def compute_parameters(self, points: Array) -> Array:
        return np.where(np.abs(points) < MAX_LOG_SHAPE_OFFSET, self._eta * np.exp(points), np.nan)

    def compute_shapes(self, parameters: Array, components: ComponentIndices) -> tuple[Array, Array]:
        shape = parameters + (self.request.dim - 2) / 2
        return shape, shape

    def compute_objective(self, points: Array) -> Array:
        """Return the entropy of the correlation matrix, for its Cholesky factor too."""
        etas = self.compute_parameters(points)[:, 0]
        return np.array([LKJ.from_unchecked_values(self.request.dim, eta).entropy() for eta in etas])

    def find_feasible_points(self, approximate: bool = False) -> tuple[Array, Array]:
        extent = np.array([MAX_LOG_SHAPE_OFFSET - 0.5])
        return self.scan_grid(SearchGrid.from_bounds(-extent, extent), self.constraints.function, approximate)

    def build_prior(self, parameters: Array) -> tuple[MultivariateFamily, str]:
        family, dim, eta = self.request.family, self.request.dim, parameters.item()
        return family(dim, eta), f"{family.__name__}(dim={dim}, eta={format_number(eta)})"


@np.errstate(all="ignore")
def solve_joint_fit(request: JointRequest, closest: bool) -> JointOutcome:
    """Return the prior with the most entropy that meets the beliefs or, with `closest`, the nearest one."""
    return catch_exit(lambda _: _solve_problem(request.build_problem(), closest), request.beliefs)


def _solve_problem(problem: JointFitProblem, closest: bool) -> JointOutcome:
    beliefs = problem.request.beliefs
    found = None if problem.has_certain_event else maximize_globally(problem)
    if found and found.failure:
        # The entropy is bounded, so a search stalls only on its way to a limit.
        status = Status.NOT_UNIQUE if found.failure is SearchFailure.RIDGE else Status.NOT_ATTAINED
        raise SolverExit(status, found.failure)
    point, loss = (found.point, 0.0) if found else problem.minimize_loss()
    # Residuals are relative to the sd, so the loss may fall only as all the mass moves to the vertices.
    is_degenerate = not found and point[-1] < -DEGENERATE_OFFSET
    fitted = problem.compute_parameters(point[None])[0]
    is_uniform = np.abs(fitted - 1).max() < UNIFORM_TOLERANCE
    for parameters in [np.ones_like(fitted)] * bool(is_uniform) + [fitted]:
        rows = tuple(problem.verify_belief(belief, parameters) for belief in beliefs)
        if not (missed_rows := [row for row in rows if not row.met]):
            break
    if found and missed_rows:
        return SolverResult(Status.NOT_CONVERGED, beliefs=beliefs, missed_rows=missed_rows)
    prior, name = problem.build_prior(parameters)
    report, is_met = build_report(name, rows, loss), not (missed_rows or problem.has_certain_event)
    if is_degenerate and (closest or not is_met):
        status = Status.NOT_ATTAINED if closest else Status.INFEASIBLE
        raise SolverExit(status, SearchFailure.DEGENERATE_SCALE)
    if not (closest or is_met):
        raise SolverExit(Status.INFEASIBLE, report)
    status = Status.APPROXIMATE if missed_rows else Status.SOLVED
    return SolverResult(status, prior.with_report(report), beliefs=beliefs)
