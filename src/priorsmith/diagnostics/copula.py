"""Why `fit_copula` returned no prior."""

from typing import Any

from ..errors import Advice, PriorError, name_option
from ..methods.copula.feasibility import CopulaFeasibility
from ..methods.copula.solver import CopulaProblem
from ..methods.result import SolverResult, Status
from .conflicts import build_conflict_error, find_conflict
from .messages import explain_nonconvergence


def explain_copula_failure(result: SolverResult[Any, None], problem: CopulaProblem) -> PriorError:
    """Return the error for a `result` that holds no prior."""
    if result.status is not Status.INFEASIBLE:
        return explain_nonconvergence(result)
    test = CopulaFeasibility(problem)
    advice = [Advice(t"For the nearest possible correlations, pass {name_option('closest', True)}")]
    conflict = find_conflict(test, test.order_beliefs())
    return build_conflict_error(problem.beliefs, conflict, "Gaussian copula of these priors", advice=advice)
