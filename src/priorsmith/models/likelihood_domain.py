"""The check that a likelihood is defined wherever its prior has mass."""

import numpy as np

from ..distributions.base import Distribution
from ..errors import InputError
from ..supports import format_exact_number
from .callable_likelihood import CallableLikelihood
from .likelihood import DataLikelihood

type Likelihood = DataLikelihood | CallableLikelihood

#: The prior mass that may lie where the likelihood is undefined, as Normal(5, 1) has below a mean of 0.
#: Omitting it changes the evidence, and any probability, by at most this fraction.
MAX_UNDEFINED_PRIOR_MASS = 1e-6


def check_defined(prior: Distribution, likelihood: Likelihood, breaks: list[float]) -> None:
    """Reject a likelihood that is undefined where the prior has mass, since it would truncate the prior."""
    breaks = sorted({x for x in breaks if prior.domain.lower < x < prior.domain.upper})
    # Probe the prior's tails and bulk, and each segment between breaks that has mass.
    cdf = prior.cdf(breaks)
    tails = np.array([MAX_UNDEFINED_PRIOR_MASS, 1e-3])
    segments = (cdf[:-1] / 2 + cdf[1:] / 2)[np.diff(cdf) > MAX_UNDEFINED_PRIOR_MASS]
    x = np.unique(prior.ppf(np.concatenate([tails, (np.arange(20) + 0.5) / 20, 1 - tails, segments])))
    if not prior.discrete:  # A quantile equals a bound of a continuous support only through rounding.
        x = x[(x > prior.domain.lower) & (x < prior.domain.upper)]
    undefined = likelihood.is_undefined(x)
    if not undefined.any():
        return
    bounds, defined = "", np.flatnonzero(~undefined)
    if defined.size and np.ptp(defined) < defined.size:
        first, last = defined[0], defined[-1]
        lower = [at for at in breaks if first and x[first - 1] <= at <= x[first]][-1:]
        upper = [at for at in breaks if last + 1 < x.size and x[last] <= at <= x[last + 1]][:1]
        named = {"lower": lower, "upper": upper}.items()
        bounds = ", ".join(f"{name}={format_exact_number(at)}" for name, points in named for at in points)
    base = repr(prior) if prior.report is None and len(repr(prior)) < 80 else "prior"
    if isinstance(likelihood, DataLikelihood):
        problem, advice = f"{likelihood.model.text} is undefined", ""
    else:
        problem = f"your log likelihood {likelihood.name} is undefined (NaN, or a math domain error)"
        advice = " Where the data are impossible, return -inf."
    raise InputError(
        f"{problem} at x = {x[undefined][undefined.sum() // 2]:.6g}, which the prior allows. Check that the "
        "prior is in the parameter's units, or truncate it to the values that the parameter can take: "
        f"Truncated({base}, {bounds or 'lower=..., upper=...'}).{advice}"
    )
