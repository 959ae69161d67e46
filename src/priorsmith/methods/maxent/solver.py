"""The entry point of the maximum-entropy method: validate, solve, verify and build the report."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from ...beliefs.constraints import Belief, index_stated_values
from ...beliefs.derived import DerivedStatistic, StatisticFormula, reduce_beliefs
from ...beliefs.expressions import has_python_function
from ...beliefs.printing import format_statistic
from ...beliefs.statistics import Correlation, Dispersion, Mode
from ...distributions.base import Distribution
from ...distributions.expectation import rescan_beliefs
from ...distributions.recognition import get_natural_terms, recognize_family, round_parameters
from ...distributions.report import Report
from ...distributions.verification import verify_beliefs
from ...errors import Advice, InputError, RecommendedCall, name_command
from ...numerics.threads import limit_blas_threads
from ...supports import FiniteSet, Support
from ..result import SolverExit, Status, accept_if_met, solve_with_breaks
from .feasibility import find_unusable_moments
from .free_mean import MeanSearch, find_free_means
from .problem import MaxentOptimum, MaxentResult, build_problem, catch_solver_exit
from .search import maximize_entropy

#: Each belief with a break adds nodes as well as a feature, so the cost is cubic in their number.
MAX_BELIEFS = 500
#: Up to this many beliefs, the matrix products are too small for BLAS to start threads.
MAX_UNTHREADED_BELIEFS = 8


def solve_maxent(
    beliefs: Sequence[Belief], support: Support, base: Distribution | None = None
) -> MaxentResult[Distribution]:
    """Return the verified maximum-entropy prior with its report, or the evidence that there is none."""
    validate_beliefs(reduce_beliefs(beliefs))
    if base is not None:  # The solution is close to the base, so the base's mass is scanned first.
        beliefs = rescan_beliefs(beliefs, base, support) or beliefs

    def solve_and_verify(scanned: Sequence[Belief]) -> MaxentResult[Distribution]:
        with limit_blas_threads() if len(scanned) > MAX_UNTHREADED_BELIEFS else nullcontext():
            result = _build_prior(scanned, support, base)
        prior = result.value
        return replace(result, beliefs=scanned) if prior is None else accept_if_met(prior, scanned)

    return solve_with_breaks(solve_and_verify, beliefs, support)


def validate_beliefs(beliefs: Sequence[Belief], *, is_joint: bool = False) -> None:
    """Raise for a belief that is not linear. A joint search leaves the moments of an sd or a corr free."""
    if len(beliefs) > MAX_BELIEFS:
        raise InputError(f"maxent takes at most {MAX_BELIEFS} beliefs, and you gave {len(beliefs)}")
    for belief in beliefs:
        if any(isinstance(statistic, Mode) for statistic in belief.components):
            example = RecommendedCall("fit", ("mode = 2", "mean = 3"), family="Gamma")
            raise InputError(
                f"maxent cannot take {belief}: a density can be given a peak anywhere at no cost in entropy.",
                advice=[Advice("State a mean or median"), Advice("Or fit a family", example)],
            )
        if isinstance(belief.statistic, DerivedStatistic):
            raise _build_nonlinear_error(belief, beliefs, is_joint)
        moments = find_unusable_moments(belief.statistic, beliefs)
        stated = index_stated_values(beliefs) if moments else {}
        if is_joint and isinstance(belief.statistic, Dispersion | Correlation):
            moments = [moment for moment in moments if moment in stated]
        if moments:
            missing = " and ".join(f'"{format_statistic(m)} = ..."' for m in moments if m not in stated)
            raise InputError(
                f"maxent can take {belief} only with exact values for its lower moments: add {missing}"
                if missing
                else f"{belief} is undefined when {format_statistic(moments[0])} = {stated[moments[0]][0]:g}"
            )
    if not is_joint and len(means := find_free_means(beliefs)) > 1:
        names = " or ".join(map(format_statistic, means))
        raise InputError(f"maxent can leave only one mean free beside a stated spread; state {names} exactly")


def _build_nonlinear_error(belief: Belief, beliefs: Sequence[Belief], is_joint: bool) -> InputError:
    """Return the error for a derived statistic that the other beliefs do not make linear."""
    statistic, stated = belief.statistic, index_stated_values(beliefs)
    missing = [moment for moment in statistic.lower_moments if moment not in stated]
    if isinstance(statistic, StatisticFormula) and statistic.subject in stated:
        missing = missing[:-1]
    additions = " and ".join(f'"{format_statistic(moment)} = ..."' for moment in missing)
    return InputError(
        f"maxent can take {belief} only with exact values for the statistics it depends on: add {additions}.",
        advice=[Advice(t"Or choose a family: {name_command('fit')} takes it as it stands")] * (not is_joint),
    )


def _find_optimum(
    beliefs: Sequence[Belief], support: Support, base: Distribution | None
) -> tuple[MaxentOptimum, list[float]]:
    """Return the optimum, and the other values of a free mean that tie with it."""
    if not (means := find_free_means(beliefs)):
        return _require_value(maximize_entropy(build_problem(beliefs, support, base))), []
    search = MeanSearch(beliefs, means[0], support, base, maximize_entropy)
    if not any(belief.is_equality for belief in search.spreads.values()):
        # If the inequalities on the spread are slack, the problem without them has the same optimum.
        problem = build_problem([*search.others.values()], support, base)
        indices = tuple(map([*search.others].__getitem__, problem.belief_indices))
        relaxed = maximize_entropy(replace(problem, belief_indices=indices))
        if relaxed.status not in (Status.UNBOUNDED, Status.NOT_ATTAINED):
            optimum = _require_value(relaxed)
            if all(row.met for row in verify_beliefs(optimum.prior, beliefs)):
                return optimum, []
    return _require_value(search.maximize_entropy())


def _require_value[Value](result: MaxentResult[Value]) -> Value:
    if result.value is None:
        raise SolverExit(result.status, result.certificate)
    return result.value


def _recognize_optimum(optimum: MaxentOptimum, base: Distribution | None) -> Distribution | None:
    """Return the member of a named family that has the density of `optimum`, if there is one."""
    problem = optimum.problem
    pairs = zip(optimum.multipliers.tolist(), problem.constraints, strict=True)
    terms = [(-multiplier, constraint.feature) for multiplier, constraint in pairs if multiplier]
    has_gaps = len(problem.base_terms) > (base is not None)
    if has_gaps or any(has_python_function(feature) for _, feature in terms):
        return None
    if base is not None and not terms and problem.support == base.domain:
        return base
    base_terms = [] if base is None else get_natural_terms(base)
    member = None if base_terms is None else recognize_family([*base_terms, *terms], problem.support)
    return None if member is None else round_parameters(member)


@catch_solver_exit
@np.errstate(all="ignore")
def _build_prior(beliefs: Sequence[Belief], support: Support, base: Distribution | None) -> Distribution:
    reduced = reduce_beliefs(beliefs)
    optimum, tied_means = _find_optimum(reduced, support, base)
    problem, density, multipliers = optimum.problem, optimum.prior, optimum.multipliers.tolist()
    prior = _recognize_optimum(optimum, base)
    rows = () if prior is None else verify_beliefs(prior, beliefs)
    if prior is None or not all(row.met for row in rows):
        prior, rows = density, verify_beliefs(density, beliefs)
    totals = [0.0] * (len(beliefs) + 1)  # The last entry is for a free mean.
    for index, multiplier in zip(problem.belief_indices, multipliers, strict=True):
        totals[index] += multiplier
    annotated = []
    for row, total in zip(rows, totals, strict=False):
        binds = row.belief.is_equality or bool(total) or (row.binds and problem.is_reduced)
        annotated.append(replace(row, binds=binds, multiplier=total))
    objective = density.entropy()
    figures = {"entropy": objective}
    if base is not None:
        objective += density.compute_mean_log_density(base)
        figures["relative entropy"] = -objective
    shift = math.fsum(m * center for m, center in zip(multipliers, problem.centers, strict=True))
    figures |= {"nu": density.log_normaliser - shift - 1, "duality gap": abs(optimum.objective - objective)}
    notes = []
    if ties := ", ".join(f"{mean:.6g}" for mean in tied_means):
        name = format_statistic(find_free_means(reduced)[0])
        notes.append(f"Just as good: {name} = {ties}. This is the lowest.")
    if problem.is_reduced:
        notes.append("The beliefs force part of the support to zero; the multipliers describe the rest.")
    size = len(support.values) if isinstance(support, FiniteSet) else 0
    title = "Maximum-entropy prior" if base is None else "Least relative entropy prior"
    title += f" on {size:,} values" if size > 12 else f" on {support}"
    title += "" if prior is density else f": {prior}"
    return prior.with_report(Report("maxent", title, tuple(annotated), figures, tuple(notes)))
