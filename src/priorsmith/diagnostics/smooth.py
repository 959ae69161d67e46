"""Why `smooth` returned no prior, and which call works instead."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..beliefs.constraints import Belief, get_positions
from ..beliefs.derived import DerivedStatistic, reduce_beliefs
from ..beliefs.expressions import X
from ..beliefs.printing import format_statistic
from ..beliefs.statistics import Probability
from ..distributions.base import Distribution
from ..distributions.smooth.curve import MonotoneCurve
from ..distributions.verification import evaluate_statistic
from ..errors import (
    Advice,
    InfeasibleError,
    InputError,
    NoOptimumError,
    PriorError,
    RecommendedCall,
    name_command,
)
from ..formatting import format_number
from ..methods.result import SolverExit, Status
from ..methods.smooth.constraints import ConstraintFunctions
from ..methods.smooth.problem import SmoothProblem, SmoothSupport, build_problem
from ..methods.smooth.shape import Degeneracy, DegeneracyCertificate
from ..methods.smooth.solver import SmoothResult
from ..supports import REAL_LINE, FiniteSet, Support
from .conflicts import build_conflict_error, find_conflict
from .maxent import find_contradiction
from .messages import explain_nonconvergence
from .recommendations import recommend_call

_MAXENT = name_command("maxent")
_CAUSES = {
    Degeneracy.WIDENING: "nothing fixes the spread: a wider prior always meets the beliefs with no more "
    "bending. State another quantile or the sd, or give a bounded support.",
    Degeneracy.COLLAPSE: "nothing fixes the spread: a narrower prior always meets the beliefs with less "
    "bending. State another quantile or the sd.",
    Degeneracy.BOUNDARY_MASS: "nothing fixes the spread: the more mass lies against the bounds, the less the "
    "prior has to bend. State another quantile or the sd.",
    Degeneracy.FREE_LOCATION: "nothing fixes the location: a shifted prior meets the beliefs as well. "
    "State the mean or a quantile, or give a bounded support.",
}


@dataclass(frozen=True)
class _SmoothFeasibility:
    """A `FeasibilityTest` for beliefs that need a gap or a point mass."""

    beliefs: Sequence[Belief]
    support: SmoothSupport

    def is_infeasible(self, indices: Sequence[int]) -> bool:
        try:
            ConstraintFunctions(build_problem([self.beliefs[index] for index in indices], self.support))
        except SolverExit:
            return True
        return False

    def compute_range(self, index: int, other_indices: Sequence[int]) -> None:
        return None


@np.errstate(all="ignore")
def explain_smooth_failure(result: SmoothResult, support: Support) -> PriorError:
    """Return the error for a `result` that holds no prior."""
    assert not isinstance(support, FiniteSet)
    beliefs, certificate = result.beliefs, result.certificate
    is_undecided = result.status is Status.NOT_CONVERGED
    error = _explain_nonfinite_moment(beliefs, build_problem(beliefs, support)) if is_undecided else None
    if error := error or find_contradiction(beliefs, support):
        return error
    if isinstance(certificate, DegeneracyCertificate):
        example = next(build_problem(beliefs, support).iter_priors(certificate.example))
        texts, domain = tuple(map(str, beliefs)), None if support == REAL_LINE else str(support)
        additions = _list_additional_beliefs(certificate.cause, example)
        calls = (RecommendedCall("smooth", (*texts, *added), domain) for added in additions)
        advice = recommend_call("For example, with your own number in it", calls, beliefs)
        return NoOptimumError(_CAUSES[certificate.cause], advice=advice)
    if is_undecided:
        hint = Advice(t"Beliefs at the limit of feasibility need spikes or gaps, which {_MAXENT} can give")
        if any(isinstance(belief.statistic, DerivedStatistic) for belief in reduce_beliefs(beliefs)):
            # `find_contradiction` ignores these beliefs, and `maxent` does not take them.
            from .bounds import explain_density_conflict

            if error := explain_density_conflict(beliefs, support):
                return error
            hint = Advice(t"The beliefs may conflict; {name_command('fit')} can find the closest prior")
        return certificate if isinstance(certificate, PriorError) else explain_nonconvergence(result, hint)
    conflict = find_conflict(_SmoothFeasibility(beliefs, support))
    reason = "Its density is positive between its lowest and highest value, and it has no point mass."
    hint = Advice(t"Allow a little probability in the gap, or use {_MAXENT}")
    subject = f"smooth prior on {support}"
    return build_conflict_error(beliefs, conflict, subject, details=[reason], advice=[hint])


def _explain_nonfinite_moment(beliefs: Sequence[Belief], problem: SmoothProblem) -> PriorError | None:
    """Return the error for a moment that is not finite even for a narrow Normal on the link scale."""
    prior = next(problem.iter_priors(MonotoneCurve.from_normal(0.0, math.log(0.5))))
    for index, belief in zip(get_positions(beliefs), beliefs, strict=True):
        statistic = belief.statistic
        if any(part.of != X and not isinstance(part, Probability) for part in belief.components):
            value, name = evaluate_statistic(statistic, prior), format_statistic(statistic)
            if math.isnan(value):
                return InputError(
                    f"{name} is undefined for a prior that covers {problem.support}; "
                    "give a support on which its formula is defined, such as (0, inf)"
                )
            if math.isinf(value) and not belief.lower <= value <= belief.upper:
                cause = f"no smooth prior on {problem.support} meets {belief}: its {name} is infinite."
                hint = Advice(t"Use {_MAXENT} or {name_command('fit')}, or give a narrower support")
                return InfeasibleError(cause, [index], advice=[hint])
    return None


def _list_additional_beliefs(cause: Degeneracy, example: Distribution) -> list[list[str]]:
    """Return sets of beliefs about `example` that may remove `cause`, in order of preference."""
    low, middle, high = example.ppf([0.1, 0.5, 0.9])
    median = f"median = {format_number(middle, high - low, 2)}"
    quantile = f"quantile(90%) = {format_number(high, high - low, 2)}"
    if cause is Degeneracy.FREE_LOCATION:
        return [[median], [median, quantile]]
    sd = f"sd = {format_number(example.std(), digits=2)}"
    return [[sd]] if cause is Degeneracy.BOUNDARY_MASS else [[quantile], [sd], [median, quantile]]
