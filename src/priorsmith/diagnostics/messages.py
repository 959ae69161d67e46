"""Messages that every method shares."""

from typing import Any

from ..beliefs.expressions import has_python_function
from ..errors import Advice, ConvergenceError
from ..methods.result import SolverResult

BREAKS_ADVICE = Advice("If a Python function has a narrow peak or step, pass its position as breaks=")


def explain_nonconvergence(result: SolverResult[Any, Any], *advice: Advice) -> ConvergenceError:
    """Return the error for a solver that gave no verdict, or whose result failed the final check."""
    missed = ", ".join(f"{row.belief} (reached {row.achieved:.10g})" for row in result.missed_rows)
    cause = f"the best result found misses {missed}, so it was not returned."
    if any(has_python_function(belief.statistic.of) for belief in result.beliefs):
        advice += (BREAKS_ADVICE,)
    return ConvergenceError(cause if missed else "the solver did not converge.", advice=advice)
