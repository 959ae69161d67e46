"""Why `maxent` returned no prior, and which calls work instead."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..beliefs.breakpoints import find_breakpoints
from ..beliefs.constraints import Belief
from ..beliefs.derived import reduce_beliefs
from ..beliefs.printing import format_statistic
from ..beliefs.statistics import Probability
from ..distributions.base import Distribution
from ..distributions.verification import evaluate_statistic
from ..errors import (
    Advice,
    ConvergenceError,
    InfeasibleError,
    NoOptimumError,
    PriorError,
    RecommendedCall,
    name_command,
)
from ..formatting import format_number
from ..methods.maxent.feasibility import DistributionFeasibility
from ..methods.maxent.free_mean import allows_free_mean, find_free_means
from ..methods.maxent.problem import (
    MaxentResult,
    NewtonStall,
    PrecisionLimit,
    UnattainedLimit,
    UnconstrainedTails,
    build_problem,
)
from ..methods.result import Status
from ..numerics.feasibility import find_shortest_decimal
from ..supports import IntegerRange, Interval, Support, format_exact_number
from .conflicts import build_conflict_error, find_conflict
from .messages import explain_nonconvergence
from .recommendations import recommend_call

#: The families to recommend on a support with no upper bound, by `(discrete, lower)`.
RECOMMENDED_FAMILIES = {
    (False, -math.inf): ("Normal", "StudentT", "SkewNormal"),
    (False, 0.0): ("Gamma", "LogNormal"),
    (True, 0.0): ("NegativeBinomial", "Poisson"),
}


def explain_maxent_failure(
    result: MaxentResult[Distribution], support: Support, base: Distribution | None = None
) -> PriorError:
    """Return the error for a `result` that holds no prior."""
    beliefs = result.beliefs
    if result.status in (Status.INFEASIBLE, Status.NOT_CONVERGED):
        test = DistributionFeasibility(beliefs, support, base)
        if result.status is Status.INFEASIBLE or test.is_infeasible(range(len(beliefs))):
            return build_conflict_error(beliefs, find_conflict(test), support)
        return _explain_convergence_failure(result)
    with np.errstate(all="ignore"):
        groups = list(_list_candidate_calls(result.status, beliefs, support, base))
    advice = [each for text, calls in groups for each in recommend_call(text, calls, beliefs, base)]
    return NoOptimumError(_describe_nonexistence(result, support), advice=advice)


def find_contradiction(beliefs: Sequence[Belief], support: Support) -> InfeasibleError | None:
    """Return the error for beliefs that no distribution at all meets, or None if that is not shown."""
    test = DistributionFeasibility(beliefs, support)
    try:
        is_infeasible = test.is_infeasible(range(len(beliefs)))
        return build_conflict_error(beliefs, find_conflict(test), support) if is_infeasible else None
    except PriorError:  # The beliefs are outside the limits of `maxent`.
        return None


def _explain_convergence_failure(result: MaxentResult[Distribution]) -> ConvergenceError:
    match result.certificate:
        case ConvergenceError() as error:
            return error
        case PrecisionLimit(end):
            return ConvergenceError(
                f"the prior would have mass too close to x = {end:.3g} for floating-point precision. "
                "State the beliefs about the log of the quantity instead."
            )
        case NewtonStall(residual):
            return ConvergenceError(
                t"Newton's method did not converge: the relative residual stayed at {residual:.0e}. The "
                t"beliefs may be on the boundary of feasibility, or need a tail probability that is below "
                t"rounding error. Try a narrower support, or {name_command('smooth')}."
            )
    means = find_free_means(reduce_beliefs(result.beliefs))
    return explain_nonconvergence(result, *(Advice(f"State the {format_statistic(m)} too") for m in means))


def _describe_nonexistence(result: MaxentResult[Distribution], support: Support) -> str:
    beliefs, certificate = result.beliefs, result.certificate
    if result.status is Status.NOT_UNIQUE:
        mean = find_free_means(reduce_beliefs(beliefs))[0]
        return (
            f"no best prior exists: nothing says where the quantity lies. A prior with this spread can be "
            f"shifted along {support} without losing entropy, so the "
            f"{format_statistic(mean)} is missing. State it, or a quantile."
        )
    if result.status is Status.UNBOUNDED:
        ends = certificate.ends if isinstance(certificate, UnconstrainedTails) else ()
        sides = " and".join(" above" if end > 0 else " below" for end in ends if math.isinf(end))
        return (
            f"no maximum-entropy prior exists: the entropy has no limit. On {support} nothing stops the "
            f"probability from spreading ever further{sides}, and each wider prior "
            "has more entropy than the last. Bound the support, state a mean and an sd, or ask for a shape."
        )
    cause = "no maximum-entropy prior exists: the entropy has a limit, but the limit is not reached."
    if isinstance(certificate, UnattainedLimit):
        index = certificate.optimum.problem.belief_indices[certificate.row]
        for belief in beliefs[index : index + 1]:  # The constraint on a free mean has no belief.
            name = format_statistic(belief.statistic)
            value = evaluate_statistic(belief.statistic, certificate.optimum.prior)
            scale = abs(belief.lower if belief.lower > -math.inf else belief.upper)
            achieved = f"{name} = {format_number(value, scale)}"
            achieved = achieved if np.isfinite(value) else f"no finite {name}"
            cause += (
                f" Without {belief.text.strip()}, the best prior has {achieved}. A small probability in "
                "the tail would make up the difference, at an entropy cost that falls with distance."
            )
    return f"{cause} For every prior that meets the beliefs, another has more entropy."


def _list_candidate_calls(
    status: Status, beliefs: Sequence[Belief], support: Support, base: Distribution | None
) -> Iterator[tuple[str, list[RecommendedCall]]]:
    """Yield each sentence of advice with the calls to try for it, in order."""
    beliefs = reduce_beliefs(beliefs)
    texts, means = tuple(belief.text.strip() for belief in beliefs), find_free_means(beliefs)
    spreads = [belief for belief in beliefs if allows_free_mean(belief.statistic)]
    problem = build_problem([b for b in beliefs if not means or b not in spreads], support, base)
    lower, upper = support.lower, support.upper
    points = [problem.location]
    points += [x for c in problem.constraints for x in find_breakpoints(c.feature, lower, upper)]
    sds = [b.statistic.get_canonical_form(end)[1] for b in spreads for end in b.finite_bounds]
    span = max([problem.scale, max(points) - min(points), *sds, 1.0 * support.discrete])
    if status is Status.NOT_UNIQUE:
        values = [end for b in beliefs if b.statistic == means[0] for end in b.finite_bounds]
        centers = [problem.location + step * span for step in (0, 3, -3, 10, -10)]
        values += [find_shortest_decimal(center - span / 4, center + span / 4) for center in centers]
        additions = [f"{format_statistic(means[0])} = {format_exact_number(value)}" for value in values]
        calls = [RecommendedCall("maxent", (*texts, addition), str(support)) for addition in additions]
        yield "For example, with your own number in it", calls
        return
    if base is None and beliefs and all(map(_is_summary, beliefs)):
        yield "A smooth prior meets your beliefs", [RecommendedCall("smooth", texts, str(support))]
        names = RECOMMENDED_FAMILIES.get((support.discrete, lower), ()) if upper == math.inf else ()
        yield "A named family meets them", [RecommendedCall("fit", texts, family=name) for name in names]
    supports: list[Support] = []
    if math.isfinite(upper - lower) and not support.discrete:
        supports.append(Interval(lower + (upper - lower) / 1e4, upper - (upper - lower) / 1e4))
    else:
        for padding in (5 * span, 20 * span, 100 * span, 1e4 * span):
            start = max(lower, find_shortest_decimal(min(points) - 2 * padding, min(points) - padding))
            end = min(upper, find_shortest_decimal(max(points) + padding, max(points) + 2 * padding))
            ends = (math.floor(start), math.ceil(end)) if support.discrete else (start, end)
            supports.append((IntegerRange if support.discrete else Interval)(*ends))
    calls = [RecommendedCall("maxent", texts, str(narrower)) for narrower in supports]
    yield "On a narrower support there is a maximum", calls


def _is_summary(belief: Belief) -> bool:
    """Return whether `belief` is about an unconditional probability or statistic of x."""
    statistic = belief.statistic
    return statistic.is_of_x or (statistic.given is None and isinstance(statistic, Probability))
