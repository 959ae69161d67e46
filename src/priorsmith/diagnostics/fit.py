"""Why `fit` returned no prior, what a belief could be within the family, and which calls work instead."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..beliefs.constraints import Belief, get_positions
from ..beliefs.expressions import Variable, evaluate_expression
from ..beliefs.parser import parse_beliefs
from ..beliefs.printing import format_expression
from ..beliefs.statistics import Quantile
from ..distributions.base import Distribution
from ..distributions.families import FAMILIES
from ..distributions.report import Report
from ..distributions.verification import evaluate_statistic
from ..errors import (
    Advice,
    ConvergenceError,
    InfeasibleError,
    NoOptimumError,
    PriorError,
    RecommendedCall,
    name_option,
)
from ..formatting import format_number
from ..methods.fit.constraints import FitConstraints, InfeasibleBelief, Violation
from ..methods.fit.joint import JointFitProblem, JointOutcome, JointRequest
from ..methods.fit.problem import FitProblem
from ..methods.fit.request import FitRequest, FitResult, format_member, format_partial_family
from ..methods.fit.search import ObjectiveOverride, SearchFailure, maximize_globally
from ..methods.fit.selection import FitOutcome, solve_fit, verify_result
from ..methods.fit.solver import find_member
from ..methods.result import SolverExit, Status
from ..numerics.arrays import Array
from ..numerics.feasibility import find_shortest_decimal
from ..supports import REAL_LINE, format_exact_number
from .conflicts import build_conflict_error, find_conflict
from .maxent import find_contradiction
from .messages import explain_nonconvergence
from .recommendations import build_advice, recommend_call, try_call

#: A message lists the residuals of at most this many beliefs.
MAX_LISTED_ROWS = 20
#: Another family counts as the limit of this one if their cdfs differ by less than this.
LIMIT_CDF_DISTANCE = 2e-3
#: A range covers members up to this log width: enough to show a limit to seven digits, or a divergence.
MAX_LOG_WIDTH = 18.0

CLOSEST = name_option("closest", True, page="the closest fit")
TRUNCATION_TEXT = t"A member has mass throughout its support. To exclude values, set {name_option('support')}"
VIOLATION_TEXTS = {
    Violation.OUTSIDE_GIVEN: ", or outside its condition",
    Violation.EMPTY_CONDITION: ", where its condition never holds",
    Violation.NOT_AN_INTEGER: ": whole numbers only",
    Violation.POINT_MASS: ", where no single value has any probability",
}

#: The values of a statistic that are nearest to and furthest from the stated one, on one side of it.
type Extremes = tuple[float, float]


def _compute_distance(belief: Belief, value: float) -> float:
    return max(belief.lower - value, value - belief.upper)


class MemberFeasibility:
    """A `FeasibilityTest` over the members of the univariate or joint family `name`."""

    def __init__(self, request: FitRequest | JointRequest, name: str) -> None:
        self.name, self.beliefs, self.support = name, request.beliefs, request.support
        self._source = request.build_problem() if isinstance(request, JointRequest) else request
        self._verdicts: dict[frozenset[int], bool] = {frozenset(): False}
        self._separate_values: dict[int, float] = {}

    def is_shown_infeasible(self, beliefs: Sequence[Belief]) -> bool:
        try:
            if isinstance(subset := self._source.with_beliefs(beliefs), FitRequest):
                return find_member(subset) is None
            return subset.has_certain_event or not len(subset.find_feasible_points()[0])
        except (SolverExit, ConvergenceError) as error:
            return isinstance(error, SolverExit) and error.status is Status.INFEASIBLE

    def is_infeasible(self, indices: Sequence[int]) -> bool:
        subset = frozenset(indices)
        for known, verdict in self._verdicts.items():
            if known <= subset if verdict else subset <= known:
                return verdict
        self._verdicts[subset] = self.is_shown_infeasible([self.beliefs[index] for index in indices])
        return self._verdicts[subset]

    def compute_range(self, index: int, other_indices: Sequence[int]) -> tuple[float, float] | None:
        belief = self.beliefs[index]
        others: list[Belief] = [self.beliefs[other] for other in other_indices]
        sides: list[Extremes] = []
        with contextlib.suppress(PriorError, SolverExit):
            sides = sorted(self.list_extremes(belief, others), key=lambda s: _compute_distance(belief, s[0]))
        if not sides:
            return None
        (near, far), separate = sides[0], sides[-1][0]
        # The extremes may belong to separate solutions, between which no value is possible.
        step = min(abs(far - near) / 2, abs(near) + _compute_distance(belief, near))
        probe = near + math.copysign(step, far - near)
        if self.support.discrete and belief.statistic.is_support_point:
            probe = float(np.round(probe))
        if math.isclose(near, far, rel_tol=1e-7):
            far = near
        elif self.is_shown_infeasible([*others, replace(belief, lower=probe, upper=probe)]):
            far, separate = near, far
        if math.isfinite(separate) and not math.isclose(separate, near, rel_tol=1e-7):
            self._separate_values.setdefault(index, separate)
        return min(near, far), max(near, far)

    def list_extremes(self, belief: Belief, others: Sequence[Belief]) -> list[Extremes]:
        if isinstance(self._source, JointFitProblem):
            return list(self.search_extremes(self._source.with_beliefs(others), belief))
        request = self._source.with_beliefs([*others, belief])
        if not request.space.free:
            prior = request.build_prior(request.space.build_members([]).values)
            value = evaluate_statistic(belief.statistic, prior)
            return [] if math.isnan(value) else [(value, value)]
        is_relaxed = request.space.integer_names or FitConstraints(request.with_beliefs(others)).integer_parts
        if is_relaxed or FitConstraints(request).has_certain_event:
            return []
        # An extreme `belief` can distort the estimate, so that the search misses the feasible set.
        for variant in (request, request.with_beliefs(others)):
            problem = FitProblem(FitConstraints(variant)).center_origin().with_beliefs(others)
            if FitConstraints(request).integer_parts and problem.excess_equalities < 0:
                return []  # The extremes of an interpolated quantile are not those of the true one.
            if extremes := list(self.search_extremes(problem, belief)):
                break
        return extremes

    def search_extremes(self, problem: FitProblem | JointFitProblem, belief: Belief) -> Iterator[Extremes]:
        """Yield the extremes over the feasible set of `problem`, on each side of `belief`."""
        constraints, statistic = problem.with_beliefs([belief]).constraints, belief.statistic
        feasible: tuple[Array, Array] = problem.find_feasible_points()
        is_location = statistic.is_location and isinstance(statistic.of, Variable)
        limits = (self.support.lower, self.support.upper) if is_location else statistic.natural_range

        def compute_residuals(points: Array) -> Array:
            return constraints.compute_residuals(constraints.function(points)).sum(axis=1)

        def compute_objective(side: int, sign: int, points: Array) -> Array:
            residuals = compute_residuals(points)
            is_valid = side * residuals > 0
            if isinstance(problem, FitProblem):
                is_valid &= problem.mapping.compute_log_widths(points) < MAX_LOG_WIDTH
                # A quantile's residual is in the cdf at the stated point, which is not monotone in it.
                if isinstance(statistic, Quantile) and statistic.is_of_x and not self.support.discrete:
                    quantiles = statistic.evaluate(problem.build_batch(points))
                    residuals = np.arcsinh(problem.estimate.standardize_values(quantiles))
            return np.where(is_valid, sign * residuals, np.nan)

        for side in {-1, 1} & {*np.sign(compute_residuals(feasible[0]))} if len(feasible[0]) else ():
            is_unbounded = {}
            for sign in (-1, 1):
                objective = functools.partial(compute_objective, side, sign)
                found = maximize_globally(ObjectiveOverride(problem, feasible, objective), approximate=False)
                if found and not math.isnan(value := problem.evaluate_belief(belief, found.point)):
                    is_unbounded[value] = found.failure is SearchFailure.UNBOUNDED
            if values := sorted(is_unbounded, key=functools.partial(_compute_distance, belief)):
                near, far, limit = values[0], values[-1], limits[values[-1] > values[0]]
                yield near, limit if is_unbounded[far] or abs(limit - far) < 1e-12 * abs(far - near) else far

    def explain_conflict(self, order: Sequence[int], nearest: Report | None, *advice: Advice) -> PriorError:
        """Return the error for a conflict among the indices `order`, with the residuals of `nearest`."""
        conflict, details = find_conflict(self, order), []
        if conflict.value_range and (index := conflict.value_range.position) in self._separate_values:
            details.append(f"A separate solution gives {format_number(self._separate_values[index])}.")
        if nearest:
            rows = [row for row in nearest.rows if len(nearest.rows) <= MAX_LISTED_ROWS or not row.met]
            table = Report("fit", "", tuple(rows[:MAX_LISTED_ROWS])).table()
            details += ["", f"{nearest.title}:", table.render_text(), ""]
        return build_conflict_error(self.beliefs, conflict, self.name, details=details, advice=advice)


def _explain_unsolved(result: FitOutcome | JointOutcome, name: str) -> ConvergenceError:
    if not isinstance(best := result.certificate, FitResult):
        return best if isinstance(best, ConvergenceError) else explain_nonconvergence(result)
    event = "reached the edge of its range" if best.failure is SearchFailure.SEARCH_BOUNDARY else "stalled"
    return ConvergenceError(
        f"the search {event} at {format_member(best.member)}, so it cannot tell which {name} is best, if "
        "any. Try another family, or smooth"
    )


def _explain_violation(request: FitRequest | JointRequest, found: InfeasibleBelief, name: str) -> PriorError:
    belief, cause = request.beliefs[found.index], VIOLATION_TEXTS.get(found.cause, "")
    conflict = [get_positions(request.beliefs)[found.index]]
    if found.cause is Violation.ZERO_VARIANCE:
        return InfeasibleError(f"{belief} leaves no uncertainty, so no prior is needed for it", conflict)
    advice = [Advice("Check the belief's units, or choose a family or support that contains it")]
    if isinstance(request, FitRequest) and not (request.truncation or cause) and request.space.is_rescalable:
        advice.append(Advice(f"To rescale it, fix its bounds, as in {name}(lower=0, upper=100)"))
    message = f"{belief} lies outside the support of {name}, which is {request.support}{cause}."
    return InfeasibleError(message, conflict, advice=advice)


def _recommend_closest(call: RecommendedCall, beliefs: Sequence[Belief], nearest: Report | None) -> Advice:
    if nearest is None:
        return Advice(t"No member is the nearest, so {CLOSEST} would not help")
    return build_advice(t"To accept the misses, use {CLOSEST}", replace(call, closest=True), beliefs)


@np.errstate(all="ignore")
def explain_joint_failure(result: JointOutcome, request: JointRequest, fixed: dict[str, Any]) -> PriorError:
    """Return the error for a Dirichlet or LKJ `result` that holds no prior."""
    name, certificate = format_partial_family(request.family, fixed), result.certificate
    if isinstance(certificate, InfeasibleBelief):
        return _explain_violation(request, certificate, name)
    if result.status is Status.NOT_CONVERGED:
        return _explain_unsolved(result, name)
    if result.status is Status.INFEASIBLE:
        nearest = certificate if isinstance(certificate, Report) else None
        call = RecommendedCall("fit", tuple(belief.text for belief in request.beliefs), family=name)
        hint = f"The shares {', '.join(request.names)} add up to 1; list any others too, in names=[...]"
        advice = [_recommend_closest(call, request.beliefs, nearest), *[Advice(hint, page="")] * (not fixed)]
        return MemberFeasibility(request, name).explain_conflict((), nearest, *advice)
    if certificate is SearchFailure.DEGENERATE_SCALE:
        return NoOptimumError(
            f"no {name} meets these beliefs, and none is closest: the residuals shrink only as all the mass "
            "moves to the boundary.\nMake the beliefs agree, or add one about the spread."
        )
    return NoOptimumError(
        f"many members of {name} meet these beliefs, and none has the most entropy.\n"
        "Add a belief about the spread, such as a quantile or an sd."
    )


@np.errstate(all="ignore")
def explain_fit_failure(result: FitOutcome, request: FitRequest, closest: bool, has_data: bool) -> PriorError:
    """Return the error for a univariate `result` that holds no prior."""
    status, certificate = result.status, result.certificate
    beliefs, support = request.beliefs, request.support
    if isinstance(certificate, InfeasibleBelief):
        return _explain_violation(request, certificate, format_partial_family(request.family, {}))
    best = certificate if isinstance(certificate, FitResult) else None
    # A member may lie beyond the boundary of the search, unless no distribution meets the beliefs.
    if best and best.failure is SearchFailure.SEARCH_BOUNDARY and find_contradiction(beliefs, support):
        status = Status.NOT_ATTAINED if closest else Status.INFEASIBLE
    if status is Status.INFEASIBLE:
        return _explain_infeasible(request, best)
    if status is Status.NOT_CONVERGED or best is None:
        return _explain_unsolved(result, request.name)
    if has_data:
        return NoOptimumError(
            f"the likelihood of {request.name} grows without limit as {best.trend_text}, as it can "
            "with few or tied values. Fix a parameter, or give more data."
        )
    return _explain_no_optimum(request, best) if best.exact else _explain_no_closest(request, best)


def _build_call(request: FitRequest) -> RecommendedCall:
    texts = tuple(belief.text for belief in request.beliefs)
    family = format_partial_family(request.family, request.fixed)
    return RecommendedCall("fit", texts, str(request.support) if request.truncation else None, family)


def _recommend_smooth(request: FitRequest) -> list[Advice]:
    support = None if request.support == REAL_LINE else str(request.support)
    call = RecommendedCall("smooth", _build_call(request).beliefs, support)
    return recommend_call("Or leave the family, since smooth meets them exactly", [call], request.beliefs)


def _recommend_truncation(request: FitRequest) -> list[Advice]:
    """Return advice on any probability of 0 or 1, with the call that truncates empty tails if that works."""
    certain = [each for each in FitConstraints(request).probabilities if each.is_certain]
    lower, upper = request.support.lower, request.support.upper
    texts = {index: belief.text for index, belief in enumerate(request.beliefs)}
    for constraint in certain:
        if not (tail := constraint.tail):
            return [Advice(TRUNCATION_TEXT)]
        texts.pop(constraint.index, None)
        if tail[1] == (constraint.upper <= 0):
            lower = max(lower, tail[0] + request.support.discrete)
        else:
            upper = min(upper, tail[0])
    if not certain or lower >= upper:
        return [Advice(TRUNCATION_TEXT)] * bool(certain)
    support = str(type(request.support)(lower, upper))
    call = replace(_build_call(request), beliefs=tuple(texts.values()), support=support)
    return recommend_call(TRUNCATION_TEXT, [call], request.beliefs) or [Advice(TRUNCATION_TEXT)]


def _explain_undefined_formula(request: FitRequest, nearest: Report) -> PriorError | None:
    """Return the error for a belief whose formula has no value on part of the support, as log(x) below 0."""
    for position, row in zip(get_positions(request.beliefs), nearest.rows, strict=False):
        for part in row.belief.components if math.isnan(row.achieved) else ():
            x = np.clip(request.find_smooth_intervals(part), -1e300, 1e300).reshape(-1, 2).mean(axis=1)
            if np.isnan(evaluate_expression(part.of, {"x": x[request.support.contains(x)]})).any():
                return InfeasibleError(
                    f"no {request.name} meets {row.belief} with these beliefs: {format_expression(part.of)} "
                    f"is undefined on part of its support, which is {request.support}.",
                    [position],
                    advice=[Advice(t"Choose another family, or truncate it with {name_option('support')}")],
                )
    return None


def _explain_infeasible(request: FitRequest, best: FitResult | None) -> PriorError:
    test, beliefs = MemberFeasibility(request, request.name), request.beliefs
    if not beliefs or (request.space.fixed_moments and test.is_shown_infeasible([])):
        return InfeasibleError(f"no {request.family.__name__} has the parameters of {request.name}")
    nearest = verify_result(request, best).report if best and not best.failure else None
    if error := nearest and _explain_undefined_formula(request, nearest):
        return error
    advice = [*_recommend_truncation(request), _recommend_closest(_build_call(request), beliefs, nearest)]
    if contradiction := find_contradiction(beliefs, request.support):
        advice.append(Advice("No other family would meet all the beliefs, and neither would smooth"))
    else:
        fallback = Advice("Or try another family, or state quantiles, which smooth always meets")
        advice += _recommend_smooth(request) or [fallback]
    positions = contradiction.conflict if contradiction else ()
    order = [index for index, position in enumerate(get_positions(beliefs)) if position in positions]
    return test.explain_conflict(order, nearest, *advice)


def _explain_no_closest(request: FitRequest, best: FitResult) -> NoOptimumError:
    cause = f"no {request.name} meets these beliefs, and"
    if best.failure is SearchFailure.CERTAIN_EVENT:
        return NoOptimumError(f"{cause} none is closest.", advice=_recommend_truncation(request))
    if best.failure is SearchFailure.RIDGE:
        advice = [Advice("Add a belief about the location or the spread, or make the beliefs agree")]
        return NoOptimumError(f"{cause} a continuum of members comes equally close.", advice=advice)
    reason = "the residuals shrink only as it widens without limit"
    advice = [Advice("Add a belief about the spread, or choose another family"), *_recommend_smooth(request)]
    return NoOptimumError(f"{cause} none is closest: {reason}.", advice=advice)


def _explain_no_optimum(request: FitRequest, best: FitResult) -> NoOptimumError:
    trend, free = best.trend_text, " or ".join(best.trend) or "one"
    reasons: dict[SearchFailure | None, str] = {
        SearchFailure.RIDGE: f"a continuum of them has the same entropy, because nothing fixes {free}",
        SearchFailure.FLAT_DENSITY: "their entropy rises as they flatten, until there is no mode",
        SearchFailure.UNBOUNDED: f"their entropy grows without limit as {trend}",
    }
    reason = reasons.get(best.failure, f"their entropy rises as {trend}, toward a limit outside the family")
    typical = zip(request.family.declared, request.family.typical, strict=True)
    shapes = [{p.name: v} for p, v in typical if p.role in ("shape", "whole") and p.name in best.trend]
    groups = {
        "That limit is another family": _list_limit_calls(request, best),
        "Fix a parameter, with a value of your own": map(_build_call, map(request.fix_parameters, shapes)),
        "State more about the location or the spread, with numbers of your own": _list_longer_calls(request),
    }
    advice = [each for text, calls in groups.items() for each in recommend_call(text, calls, request.beliefs)]
    predicate = ("would do", "meet this belief", "meet these beliefs")[min(len(request.beliefs), 2)]
    advice = advice or [Advice("Add a belief, such as a median or a quantile, or fix a parameter")]
    message = f"many members of {request.name} {predicate}, and none is best: {reason}."
    return NoOptimumError(message, advice=advice)


def _list_limit_calls(request: FitRequest, best: FitResult) -> Iterator[RecommendedCall]:
    """Yield the call for each simpler family whose result is the limit that `best` approaches."""
    integers = {name: np.round(best.member.parameters[name]).item() for name in request.space.integer_names}
    with contextlib.suppress(SolverExit, PriorError):
        reached = request.build_prior((best.member.parameters | integers).values())
        x = reached.ppf(np.array([0.02, 0.2, 0.5, 0.8, 0.98]))
        cdf = reached.cdf(x)
        levels = parse_beliefs([f"P(x <= {a!r}) = {b!r}" for a, b in np.column_stack([x, cdf]).tolist()])

        def is_limit(prior: Distribution | None) -> bool:
            return prior is not None and np.abs(prior.cdf(x) - cdf).max() < LIMIT_CDF_DISTANCE

        for name, family in FAMILIES.items() if best.failure is SearchFailure.LIMIT else ():
            is_simpler = sum(p.default is None for p in family.declared) < len(request.family.declared)
            if is_simpler and family.widest.discrete == reached.discrete:
                with contextlib.suppress(PriorError):
                    support = request.support if request.truncation else None
                    # Fitting the cdf needs no quadrature, so it rules out most families quickly.
                    nearest = solve_fit(family, {}, levels, support, closest=True, approximate=True).value
                    call = replace(_build_call(request), family=name)
                    if is_limit(nearest) and is_limit(try_call(call, request.beliefs)):
                        yield call


def _list_longer_calls(request: FitRequest) -> Iterator[RecommendedCall]:
    """Yield the call with added beliefs, which are rounded statistics of the most central feasible member."""
    problem, call = FitProblem(FitConstraints(request)).center_origin(), _build_call(request)
    if not len(points := problem.find_feasible_points()[0]):
        return
    with contextlib.suppress(SolverExit):
        member = problem.mapping.build_member(points[np.abs(points).sum(axis=1).argmin()])
        prior = request.build_prior(member.values)
        low, median, high = prior.ppf([0.1, 0.5, 0.9])
        values = {"median": median, "quantile(0.9)": high, "quantile(0.1)": low}
        margin = 0.03 * min(median - low, high - median)
        if prior.discrete:
            values, margin = {"mean": prior.mean(), "sd": prior.std()}, 0.03 * prior.std()
        rounded = {name: find_shortest_decimal(x - margin, x + margin) for name, x in values.items()}
        texts = [f"{name} = {format_exact_number(x)}" for name, x in rounded.items()]
        for count in range(1, len(texts) + 1):
            yield from (replace(call, beliefs=call.beliefs + c) for c in itertools.combinations(texts, count))
