"""`solve_fit`: select a member, by other rules where the most entropy misleads, and verify it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ...beliefs.breakpoints import find_interval_bounds
from ...beliefs.constraints import Belief
from ...beliefs.parser import parse_beliefs
from ...beliefs.statistics import Probability
from ...distributions.base import Distribution
from ...distributions.families.family import Family
from ...distributions.families.parameters import Parameter
from ...distributions.report import Report, ReportRow
from ...distributions.verification import verify_beliefs
from ...errors import ConvergenceError, PriorError
from ...formatting import format_number
from ...numerics.arrays import Array, Values
from ...supports import Support
from ..result import SolverExit, SolverResult, Status, accept_if_met, catch_exit, solve_with_breaks
from .constraints import FitConstraints, InfeasibleBelief
from .problem import FitProblem
from .request import FitRequest, FitResult, ParameterSpace, format_member
from .search import ObjectiveOverride, SearchFailure, maximize_globally
from .solver import find_member

#: An end of the support within this fraction of the interquartile range of a threshold may belong on it.
KINK_DISTANCE = 0.05
#: Entropies, and relative losses, that differ by less than this are equal to the accuracy of the search.
TIE_TOLERANCE = 1e-7
#: A parameter is rounded to so many digits if the relative change is below the tolerance and the beliefs
#: still hold. The search locates a maximum to about 1e-7, and a root to rounding error.
ROUNDING_TOLERANCES = {2: 1e-6, 9: 1e-12}
#: A report lists at most this many other solutions.
MAX_LISTED_SOLUTIONS = 3

#: A `ConvergenceError` as the certificate is that of a member's own quadrature.
type FitOutcome = SolverResult[Distribution, FitResult | InfeasibleBelief | ConvergenceError]


def solve_fit(
    family: type[Family],
    fixed: Mapping[str, float],
    beliefs: Sequence[Belief],
    support: Support | None = None,
    *,
    closest: bool = False,
    approximate: bool = False,
) -> FitOutcome:
    """Return the member that meets the beliefs or, with `closest`, the nearest one.

    The certificate of an `INFEASIBLE` result is the nearest member, or a belief that conflicts with the
    support. If `approximate`, a large loss is minimized to about two digits, a long search is abandoned,
    and the nearest member is sought only with `closest`.

    Raises:
        InputError: If `fixed`, `support` or a belief is invalid for the family.
    """
    request = FitRequest.create(family, fixed, beliefs, support)

    def solve_beliefs(scanned: Sequence[Belief]) -> FitOutcome:
        return _solve_request(request.with_beliefs(scanned), closest, approximate)

    return solve_with_breaks(partial(catch_exit, solve_beliefs), beliefs, request.support)


def _solve_request(request: FitRequest, closest: bool, approximate: bool) -> FitOutcome:
    beliefs, result = request.beliefs, select_member(request, closest, approximate)
    if result is None and not (closest or approximate):  # The nearest member may pass the final check.
        result = select_member(request, closest=True)
    if result is None:
        return SolverResult(Status.INFEASIBLE, beliefs=beliefs)
    if result.failure:
        is_verdict = result.exact or closest or result.failure is SearchFailure.SEARCH_BOUNDARY
        return SolverResult(result.failure.status if is_verdict else Status.INFEASIBLE, None, result, beliefs)
    prior = verify_result(request, result)
    if not result.exact:
        if not (prior.report and prior.report.met):
            status, value = (Status.APPROXIMATE, prior) if closest else (Status.INFEASIBLE, None)
            return SolverResult(status, value, result, beliefs)
        # A feasible member that only the loss located need not have the most entropy.
        if not approximate and sum(belief.is_equality for belief in beliefs) < len(request.space.free):
            return SolverResult(Status.NOT_CONVERGED, None, result, beliefs)
    return accept_if_met(prior, beliefs)


@np.errstate(all="ignore")
def select_member(request: FitRequest, closest: bool, approximate: bool = False) -> FitResult | None:
    """Return the result of `find_member`, subject to equal tails, shape minimums and optima at kinks."""
    if getattr(request.family, "base", request.family).has_equal_tails and (
        result := _solve_equal_tails(request)
    ):
        return result
    if shape := next((p for p in request.space.free if p.fit_minimum is not None), None):
        return _bound_shape(request, shape, closest, approximate)
    result = find_member(request, closest, approximate)
    may_have_kink = request.space.free_ends and not request.support.discrete
    if result and may_have_kink and result.failure in (None, SearchFailure.UNBOUNDED):
        return _refine_at_kink(request, result, closest, approximate)
    return result


def _meets_beliefs(request: FitRequest, result: FitResult | None) -> bool:
    if result is None or result.failure:
        return False
    rows = verify_beliefs(request.truncate_member(result.member), request.beliefs, result.tolerance)
    return all(row.met for row in rows)


def _is_no_worse(request: FitRequest, result: FitResult, other: FitResult) -> bool:
    """Return whether `result` has at least the entropy of `other` or, if inexact, at most its loss."""
    if result.exact != other.exact:
        return result.exact
    if not result.exact:
        return result.loss <= other.loss * (1 + TIE_TOLERANCE)
    if SearchFailure.UNBOUNDED in (result.failure, other.failure):
        return result.failure is SearchFailure.UNBOUNDED
    return request.compute_entropy(result.member) >= request.compute_entropy(other.member) - TIE_TOLERANCE


def _solve_equal_tails(request: FitRequest) -> FitResult | None:
    """Return the member with equal tails outside a lone two-sided interval, if it meets every belief."""
    equalities = [belief.statistic for belief in request.beliefs if belief.is_equality]
    if len(request.space.free) < 2 or request.space.fixed_moments:
        return None
    if not all(isinstance(statistic, Probability) for statistic in equalities):
        return None
    probabilities, ((first, last),) = FitConstraints(request).probabilities, request.domain
    for constraint in [each for each in probabilities if each.lower == each.upper] or probabilities:
        # An event that reaches an end of the truncated support is unbounded on that side.
        event = [(-math.inf if a == first else a, math.inf if b == last else b) for a, b in constraint.event]
        bounds = find_interval_bounds(event)
        mass = (1 - constraint.lower if len(event) == 1 else constraint.upper) / 2
        if bounds is None or constraint.given != request.domain or not 0 < mass < 0.5:
            continue
        tails = parse_beliefs([f"P(x < {bounds[0]!r}) = {mass!r}", f"P(x > {bounds[1]!r}) = {mass!r}"])
        if not _meets_beliefs(request, result := find_member(request.with_beliefs(tails))):
            continue
        # On a bounded support the widest member may meet every inequality with slack.
        is_bounded = not equalities and request.support.upper < math.inf
        widest = find_member(request.with_beliefs([])) if is_bounded else None
        return widest if _meets_beliefs(request, widest) else result
    return None


def _bound_shape(request: FitRequest, shape: Parameter, closest: bool, approximate: bool) -> FitResult | None:
    """Return the best result with `shape` at or above its `fit_minimum`, unless only a lower one is exact."""
    name, minimum = shape.name, shape.fit_minimum
    assert minimum is not None
    errors: list[Exception] = []

    def try_request(variant: FitRequest) -> FitResult | None:
        try:
            return find_member(variant, closest, approximate)
        except (SolverExit, ConvergenceError) as error:
            errors.append(error)
            return None

    unrestricted = try_request(request)
    if not errors and (unrestricted is None or unrestricted.member.parameters[name] >= minimum):
        return unrestricted
    best = try_request(request.fix_parameters({name: minimum}))
    if best and not best.failure:
        note = f"{name} is held at {minimum:g}, because a lower {name} gives a spike. Fix {name} to override."
        best = replace(best, notes=(note,))
    # An approximate search for the closest member is local, and this one has already passed the minimum.
    if not (approximate and unrestricted and not unrestricted.exact):
        space = ParameterSpace(request.family, request.fixed, has_minimums=True)
        above = try_request(replace(request, space=space))
        if above and not (best and _is_no_worse(request, best, above)):
            best = above
    if unrestricted and unrestricted.exact and not (best and best.exact):
        return _maximize_shape(request, name, unrestricted)
    if errors and not (best and (best.exact or closest)):
        raise errors[0]
    return best


def _maximize_shape(request: FitRequest, name: str, unrestricted: FitResult) -> FitResult:
    """Return the exact result with the largest value of parameter `name`, or else `unrestricted`."""
    problem = FitProblem(FitConstraints(request)).center_origin()
    if problem.excess_equalities >= 0 and not unrestricted.alternatives:
        return unrestricted

    def compute_log_shape(points: Array) -> Values:
        return np.log(np.ravel(problem.mapping.build_members(points).parameters[name]))

    found = maximize_globally(ObjectiveOverride(problem, problem.find_feasible_points(), compute_log_shape))
    if found is None or found.failure:
        return unrestricted
    result = replace(problem.build_result(found.point), notes=(f"The beliefs allow no larger {name}.",))
    return result if _meets_beliefs(request, result) else unrestricted


def _refine_at_kink(request: FitRequest, result: FitResult, closest: bool, approximate: bool) -> FitResult:
    """Return the result with an end of the support exactly on a nearby threshold, if that is no worse.

    The objective has a kink there, which Newton steps locate only to the width of their stencil. A search
    that stalls at one far from its start reports it as unbounded.
    """
    for fixed in _find_kinks(request, result.member):
        try:
            refined = select_member(request.fix_parameters(fixed), closest and not result.exact, approximate)
        except PriorError, SolverExit:
            continue
        if refined and not refined.failure:
            is_inexact = result.exact and not result.failure and not _meets_beliefs(request, result)
            if is_inexact or _is_no_worse(request, refined, replace(result, failure=None)):
                return replace(refined, ties=result.ties, alternatives=result.alternatives)
    return result


def _find_kinks(request: FitRequest, member: Family) -> Iterator[dict[str, float]]:
    """Yield each parameter value that moves an end of the support of `member` onto a nearby threshold."""
    constraint_set = FitConstraints(request)
    parts = [p for c in constraint_set.statistics for p in c.statistic.components]
    intervals = [i for part in parts for i in request.find_smooth_intervals(part)]
    thresholds = np.append(constraint_set.thresholds, [*request.domain, *intervals])
    max_distance = KINK_DISTANCE * np.ptp(member.ppf([0.25, 0.75]))
    for side in request.space.free_ends:
        end = member._get_support_bounds()[side]
        threshold = float(thresholds[np.abs(thresholds - end).argmin()])
        if not 0 < abs(threshold - end) < max_distance:
            continue
        for name in {parameter.name for parameter in request.space.free} & member.parameters.keys():
            value = float(threshold + (member.parameters[name] - end))
            moved = member.from_unchecked_values(*(member.parameters | {name: value}).values())
            if abs(moved._get_support_bounds()[side] - threshold) < abs(threshold - end) / 100:
                yield {name: value}


def _round_parameters(request: FitRequest, result: FitResult) -> Family:
    """Return the member without the digits of its free parameters that are only search error."""
    pairs = list(zip(request.family.declared, map(float, result.member.values), strict=True))
    scale = max((abs(value) for p, value in pairs if p.role in ("scale", "end")), default=0.0)
    factor = min(1.0, 1e-13 / result.rounding_error) if result.rounding_error else 1.0

    def round_value(role: str, value: float) -> float:
        # A location or a log scale is compared with the spread, and not with its own magnitude.
        size = scale if role in ("location", "end") and scale else abs(value) + (role == "log-scale")
        for digits, tolerance in ROUNDING_TOLERANCES.items():
            rounded = 0.0 if abs(value) < tolerance * size else float(f"{value:.{digits}g}")
            if abs(rounded - value) <= tolerance * size * factor:
                return rounded
        return value

    values = (value if p.name in request.space.fixed else round_value(p.role, value) for p, value in pairs)
    return request.family.from_unchecked_values(*values)


def verify_result(request: FitRequest, result: FitResult) -> Distribution:
    """Return the prior of `result`, with the report of the final check."""
    candidates = [result.member]
    if result.exact:
        rounded = _round_parameters(request, result)
        if rounded.values != result.member.values and not rounded._validate_parameters():
            candidates.insert(0, rounded)
    for member in candidates:
        prior = request.build_prior(member.values)
        rows = verify_beliefs(prior, request.beliefs, result.tolerance)
        if all(row.met for row in rows):
            break
    notes = [*result.notes, *(() if result.exact else result.limit_notes)]
    if result.ties:
        listed = " and ".join(map(format_member, result.ties[:MAX_LISTED_SOLUTIONS]))
        notes.append(f"{listed} would do as well, with the same entropy; the lowest median was taken.")
    for other in result.alternatives[:MAX_LISTED_SOLUTIONS]:
        gap = format_number(request.compute_entropy(result.member) - request.compute_entropy(other))
        notes.append(f"Another exact solution is {format_member(other)}, whose entropy is less by {gap}.")
    return prior.with_report(build_report(format_member(member, request), rows, result.loss, notes))


def build_report(name: str, rows: tuple[ReportRow, ...], loss: float, notes: Sequence[str] = ()) -> Report:
    """Return the report of an exact or a closest fit."""
    if not all(row.met for row in rows):
        figures = {"squared misses": float(loss)}
        return Report("fit", f"{name} comes closest, but misses", rows, figures, tuple(notes))
    title = f"{name} meets {'every belief' if len(rows) > 1 else 'the belief'}" if rows else name
    return Report("fit", title, rows, {}, tuple(notes))
