"""Why `maxent` in several variables returned no prior."""

from typing import Any

import numpy as np

from ..beliefs.printing import format_statistic
from ..distributions.joint.tilted import describe_supports
from ..errors import Advice, ConvergenceError, InterfacePhrase, NoOptimumError, PriorError
from ..formatting import join_with_conjunction
from ..methods.maxent.joint.feasibility import JointFeasibility
from ..methods.maxent.joint.problem import JointProblem
from ..methods.result import SolverResult, Status
from .conflicts import build_conflict_error, find_conflict
from .messages import explain_nonconvergence

_COPULA = InterfacePhrase("ps.fit_copula", "priorsmith copula", "a copula")


@np.errstate(all="ignore")
def explain_joint_failure(result: SolverResult[Any, Any], problem: JointProblem) -> PriorError:
    """Return the error for a `result` that holds no prior."""
    beliefs, certificate = result.beliefs, result.certificate
    if result.status in (Status.INFEASIBLE, Status.NOT_CONVERGED):
        test = JointFeasibility(problem)
        if result.status is Status.INFEASIBLE or test.is_infeasible(range(len(beliefs))):
            subject = f"distribution of {describe_supports(problem.supports)}"
            return build_conflict_error(problem.beliefs, find_conflict(test), subject)
        if isinstance(certificate, ConvergenceError):
            return certificate
        return explain_nonconvergence(
            result, *(Advice(f"State {format_statistic(m)} too") for m in problem.free_moments)
        )
    assert isinstance(certificate, list)  # The free moment, or the names of the variables that spread.
    if result.status is Status.NOT_UNIQUE:
        return NoOptimumError(
            f"no best prior exists: {format_statistic(certificate[0])} can change without losing entropy, "
            "and no belief fixes it. State it, or a quantile."
        )
    names = join_with_conjunction(certificate)
    cause = (
        f"the entropy has no limit. Nothing stops the probability from spreading ever further along {names}, "
        "and each wider prior has more entropy than the last. Bound the support, or state a mean and an sd."
        if result.status is Status.UNBOUNDED
        else f"the entropy has a limit, but the limit is not reached. A small probability far out in {names} "
        "meets a belief, at an entropy cost that falls with distance. Bound the support, or state the sd."
    )
    advice = Advice(t"Or build each prior by itself, and join them with {_COPULA}")
    return NoOptimumError(f"no maximum-entropy prior exists: {cause}", advice=[advice])
