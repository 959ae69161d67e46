"""The endpoints that build the whole workspace: its report, its code and its summaries."""

from ..distributions.base import Distribution
from ..distributions.prior import Prior
from ..errors import PriorError
from ..formatting import format_number
from ..sheets.build import SheetPriors, build_sheet
from .requests import ExportRequest, build_parameter
from .wording import serialize_error
from .workspace import JsonObject, Workspace


def _build_priors(workspace: Workspace) -> SheetPriors:
    priors = build_sheet(workspace.build_sheet())
    priors.unread = workspace.unread
    return priors


def export_report(request: ExportRequest) -> str:
    return _build_priors(request).html(request.target)


def export_code(request: ExportRequest) -> JsonObject:
    return {"code": _build_priors(request).code(request.target)}


def list_summaries(request: Workspace) -> JsonObject:
    """Return each parameter's median and 90% interval, or its error."""
    summaries: list[JsonObject] = []
    for parameter in request.parameters:
        try:
            summaries.append({"text": _summarize_prior(build_parameter(parameter).prior)})
        except PriorError as error:
            summaries.append({"error": serialize_error(error)["message"]})
    return {"summaries": summaries}


def _summarize_prior(prior: Prior) -> str:
    if not isinstance(prior, Distribution):
        return type(prior).__name__
    values = prior.ppf([0.05, 0.5, 0.95]).tolist()
    lower, median, upper = (format_number(x, values[-1] - values[0], 3) for x in values)
    return f"{median} ({lower} to {upper})" if lower != upper else format_number(values[1], digits=12)
