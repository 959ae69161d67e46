"""Short descriptions of a prior, shared by the terminal, the report and the workbench."""

from collections.abc import Sequence

import numpy as np

from ..distributions.base import Distribution
from ..distributions.composite import Mixture, Transformed, Truncated, ZeroInflated
from ..distributions.parametric import ParametricPrior, format_parameter_value
from ..distributions.prior import Prior
from ..formatting import format_number
from .builder import ElicitedParameter

SUMMARY_HEADER = ("parameter", "prior", "5%", "median", "95%", "beliefs")
_METHOD_TITLES = {"maxent": "maximum entropy", "smooth": "smooth"}
_METHOD_ASSUMPTIONS = {
    "maxent": "Of all the distributions on its support that meet the beliefs, this one has the most entropy. "
    "It assumes nothing else, so its density may jump where a stated probability begins or ends.",
    "smooth": "A smooth prior is the least-bent Normal that meets the beliefs, once the support is mapped to "
    "the whole line. It has no gaps or jumps, and its far tails are Normal on that scale.",
    "linear": "A linear pool is the weighted average of the experts' densities. It allows whatever any of "
    "them allows, so it is wide where they disagree.",
    "logarithmic": "A logarithmic pool is the weighted geometric mean of the experts' densities. It allows "
    "only what all of them allow.",
}


def is_constant(prior: Prior) -> bool:
    return isinstance(prior, Distribution) and prior.domain.lower == prior.domain.upper


def format_short_name(prior: Prior, pooling: str = "") -> str:
    """Return a family with its parameters to four digits, or else the method or `pooling` of `prior`."""
    if is_constant(prior):
        return "constant"
    if isinstance(prior, Truncated):
        return f"{format_short_name(prior.base)} on {prior.domain}"
    if isinstance(prior, ParametricPrior):
        pairs, sd = prior._list_displayed_values(), prior.std() if isinstance(prior, Distribution) else 0.0
        scales = dict.fromkeys(("location", "end", "bound"), sd)
        arguments = (f"{p.name}={_format_value(value, scales.get(p.role, 0.0))}" for p, value in pairs)
        return f"{type(prior).__name__}({', '.join(arguments)})"
    if prior.report and prior.report.method in _METHOD_TITLES and isinstance(prior, Distribution):
        return f"{_METHOD_TITLES[prior.report.method]} on {prior.domain}"
    if prior.report and pooling:
        return f"{pooling.capitalize()} pool of {len(prior.report.sources)} experts"
    return repr(prior)


def _format_value(value: object, scale: float) -> str:
    if isinstance(value, np.ndarray | list | tuple):
        return f"[{', '.join(_format_value(item, scale) for item in value)}]"
    return format_number(value, scale, 4) if isinstance(value, float | int) else format_parameter_value(value)


def format_status(met: Sequence[bool]) -> str:
    return "none stated" if not met else f"{len(met)} met" if all(met) else f"{sum(met)} of {len(met)} met"


def build_summary_row(parameter: ElicitedParameter) -> list[str]:
    """Return the cells under `SUMMARY_HEADER`."""
    prior, quantiles = parameter.prior, [""] * 3
    if isinstance(prior, Distribution):
        lower, _, upper = values = prior.ppf([0.05, 0.5, 0.95]).tolist()
        quantiles = [format_number(x, upper - lower, digits=4 if upper > lower else 15) for x in values]
    met = [row.met for _, expert in parameter.judgments if expert.report for row in expert.report.rows]
    status = "from the model" if parameter.is_fitted else format_status(met)
    return [parameter.name, format_short_name(prior, parameter.pooling), *quantiles, status]


def describe_assumptions(prior: Prior, pooling: str = "") -> list[str]:
    """Return sentences on what `prior` assumes beyond its beliefs."""
    if is_constant(prior):
        return ["The value is taken as known."]
    if prior.report and pooling:
        return [" ".join([_METHOD_ASSUMPTIONS[pooling], *prior.report.notes])]
    if isinstance(prior, ParametricPrior):
        return [f"{type(prior).__name__}. {prior.story.assumes}", f"Its tails. {prior.story.tails}"]
    if isinstance(prior, Truncated):
        return [*describe_assumptions(prior.base), f"Values outside {prior.domain} are ruled out."]
    if isinstance(prior, ZeroInflated):
        return [*describe_assumptions(prior.base), "There are extra zeros, from another cause."]
    if isinstance(prior, Transformed):
        return [f"The value is {prior.formula}, where x is as follows.", *describe_assumptions(prior.base)]
    if isinstance(prior, Mixture):
        texts = [text for component in prior.components for text in describe_assumptions(component)]
        return ["The value comes from one of several sources, and which one is unknown.", *texts]
    return [text] if prior.report and (text := _METHOD_ASSUMPTIONS.get(prior.report.method)) else []
