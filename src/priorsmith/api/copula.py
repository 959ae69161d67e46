"""`fit_copula`: dependence between priors that are kept as they are."""

from collections.abc import Mapping

from ..beliefs.parser import BeliefsLike, parse_beliefs
from ..distributions.base import Distribution
from ..distributions.joint.copula import GaussianCopula, parse_named_priors
from ..errors import InputError
from ..methods.copula.solver import CopulaProblem, solve_copula
from ..numerics.threads import limit_blas_threads


def fit_copula(
    priors: Mapping[str, Distribution | str], *beliefs: BeliefsLike, closest: bool = False
) -> GaussianCopula:
    """Join priors by the Gaussian copula with the most entropy that meets every belief.

    Args:
        priors: The marginals by name: priors, text forms or SciPy distributions. Each is kept exactly.
        beliefs: Each is about one pair: `corr`, `rank_corr`, `kendall`, `concordance`, or a probability such
            as `"P(b > 12 | a > 0.25) = 0.8"`. A statistic with no arguments is of every other pair.
        closest: If no copula meets the beliefs, take the nearest possible correlation matrix.

    Returns:
        The joint prior. Its `correlation` is the matrix of the Normal scores.

    Raises:
        InputError: A belief cannot be parsed, or is not about one pair.
        InfeasibleError: No Gaussian copula of these priors meets the beliefs.
        ConvergenceError: The result could not be verified.
    """
    marginals = parse_named_priors(priors, "fit_copula")
    if len(marginals) < 2:
        raise InputError(f"fit_copula needs at least two priors, and you gave {len(marginals)}")
    problem = CopulaProblem(marginals, parse_beliefs(beliefs, marginals))
    with limit_blas_threads():
        result = solve_copula(problem, closest)
        if result.value is None:
            from ..diagnostics.copula import explain_copula_failure

            raise explain_copula_failure(result, problem)
    return result.value
