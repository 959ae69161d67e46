"""`smooth`: the smoothest prior that meets the beliefs."""

from numpy.typing import ArrayLike

from ..beliefs.forms import SupportLike, parse_support
from ..beliefs.parser import BeliefsLike, parse_beliefs
from ..diagnostics.recommendations import run_smooth
from ..distributions.base import Distribution
from ..errors import InputError


def smooth(*beliefs: BeliefsLike, support: SupportLike = None, data: ArrayLike | None = None) -> Distribution:
    """Return the least-bent Normal that meets every belief.

    The support is mapped to the line by a logarithm or a probit, and a Normal there is transformed by the
    least rough curve that the beliefs allow. Increasing quantiles always have a solution. A Normal, LogNormal
    or Uniform is returned as that family. On integers, the result is a smooth prior, rounded.

    Args:
        *beliefs: Any statistics but the mode, or formulas in them, as equalities or inequalities.
        support: An interval or a range of integers. The default is the real line.
        data: Draws of the quantity, instead of beliefs. The prior follows their cdf to within its sampling
            error, with no mode that they do not show; the support is inferred by default.

    Returns:
        A prior whose `report` shows each belief beside what was achieved.

    Raises:
        InputError: If a belief is unreadable or states the mode, or the support is a finite set.
        InfeasibleError: If the beliefs conflict, or need a gap in the density.
        NoOptimumError: If nothing fixes the spread or the location.
        ConvergenceError: If the search ended without meeting the beliefs.

    Examples:
        >>> prior = smooth("quantile(5%) = 2", "median = 3", "quantile(95%) = 5", support="(0, inf)")
        >>> round(float(prior.ppf(0.95)), 9)
        5.0
    """
    if data is not None:
        from .marginal import fit_draws  # It calls this function.

        if beliefs:
            raise InputError(
                "smooth takes beliefs or data=, not both. To impose beliefs on draws, use "
                "maxent(..., base=smooth(data=draws))"
            )
        return fit_draws(data, support=support)
    stated, domain = parse_beliefs(beliefs), parse_support(support)
    result = run_smooth(stated, domain)
    if result.value is None:
        from ..diagnostics.smooth import explain_smooth_failure

        raise explain_smooth_failure(result, domain)
    return result.value
