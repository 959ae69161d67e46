"""The endpoint that tries a prior on typed observations."""

import re

from ..distributions.base import Distribution
from ..errors import InputError
from ..formatting import format_number, truncate_middle
from ..models.likelihood import parse_observations
from ..plots.curves import choose_axis_range, compute_density_curve
from ..plots.derived import compute_likelihood_curve
from .plot_data import POINT_COUNT, format_statistics, serialize_curve
from .requests import ParameterRequest, build_parameter
from .workspace import JsonObject

#: The number of trials after a number of successes, as in "7 of 20", "7 out of 20" and "7/20".
_TRIAL_COUNT = re.compile(r"(?<=\d)\s*(?:(?:out )?of|/)\s*(\d+)", re.IGNORECASE)
#: The number of trials in a likelihood. It is empty until the user gives it.
_BINOMIAL_SIZE = re.compile(r"(?<=Binomial\(n=)\s*(\d*)\s*(?=,)", re.IGNORECASE)


def _read_data(likelihood: str, text: str) -> tuple[str, list[float], str]:
    """Return `likelihood` with any numbers of trials in `text`, the observations, and how they were read."""
    values, sizes = parse_observations(_TRIAL_COUNT.sub("", text)), _TRIAL_COUNT.findall(text)
    labels, size = [format_number(value, digits=12) for value in values], _BINOMIAL_SIZE.search(likelihood)
    if sizes and not size:
        raise InputError("for observations such as 7 of 20, choose “successes out of n”")
    if size:
        sizes = sizes or [size[1]] * len(values)
        if len(sizes) != len(values) or not all(sizes):
            raise InputError("write every observation as in “7 of 20”, or give n and only the successes")
        likelihood = _BINOMIAL_SIZE.sub(
            sizes[0] if len({*sizes}) == 1 else f"[{', '.join(sizes)}]", likelihood
        )
        labels = [f"{label} of {size}" for label, size in zip(labels, sizes, strict=True)]
    count = f"{len(values):,} observation{'s' * (len(values) != 1)}"
    return likelihood, values, f"Read {count}: {truncate_middle(', '.join(labels), 120)}."


def get_posterior(request: ParameterRequest) -> JsonObject:
    """Return the parameter's prior, and its posterior for the parameter's likelihood and data."""
    prior = build_parameter(request.parameter).prior
    if not isinstance(prior, Distribution):
        raise InputError("the workbench tries data on priors in one variable only")
    likelihood, values, summary = _read_data(request.parameter.likelihood or "", request.parameter.data)
    posterior = prior.update(likelihood, values)
    assert isinstance(posterior, Distribution)
    axis = choose_axis_range([prior, posterior])
    before, after = (compute_density_curve(each, axis, POINT_COUNT) for each in (prior, posterior))
    data_curve = compute_likelihood_curve(prior, posterior, axis, 0.8 * max(before.top, after.top))
    curves = [
        serialize_curve("before the data", "reference", before),
        serialize_curve("the data alone", "likelihood", data_curve),
        serialize_curve("after the data", "selected", after),
    ]
    plot = {"range": vars(axis), "discrete": prior.discrete, "curves": curves}
    statistics = {"Before": format_statistics(prior), "After": format_statistics(posterior)}
    return {"plot": plot, "statistics": statistics, "summary": summary}
