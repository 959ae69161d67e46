"""The bodies of requests, and the priors that they describe."""

import math
from dataclasses import replace

from msgspec import Struct, field, structs

from ..distributions.prior import Prior
from ..plots.curves import AxisRange
from ..sheets.builder import ElicitedParameter, build_parameters, build_prior, select_automatic_prior
from ..sheets.specification import AUTOMATIC, PriorSpecification
from .workspace import Expert, Workspace, WorkspaceParameter


def _validate_ranges(*ranges: AxisRange | None) -> None:
    for axis in filter(None, ranges):
        if not 0 < axis.upper - axis.lower < math.inf or (axis.log and axis.lower <= 0):
            raise ValueError("range: expected lower < upper, and lower > 0 on a log axis")


class ExpertRequest(Struct):
    """`range` fixes the axis during a drag, and `edited` is the index of the belief that changed last."""

    expert: Expert
    range: AxisRange | None = None
    edited: int | None = None

    def __post_init__(self) -> None:
        _validate_ranges(self.range)


class ModelRequest(Workspace):
    """The `outcome` and the `pair` to plot. A drag fixes the outcome's `range` and the priors' `ranges`."""

    outcome: str = ""
    pair: list[str] = field(default_factory=list)
    range: AxisRange | None = None
    ranges: dict[str, AxisRange] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _validate_ranges(self.range, *self.ranges.values())


class ParameterRequest(Struct):
    parameter: WorkspaceParameter


class ExportRequest(Workspace):
    target: str = "pymc"


class MemberRequest(Struct):
    """A prior's text form. `spans` are the ranges of its sliders, if the page already shows them."""

    form: str
    spans: list[tuple[float, float]] = []


def build_closest_prior(spec: PriorSpecification) -> tuple[str, Prior]:
    """Return the family of `spec`, resolved if it is automatic, and its prior or else its closest member."""
    if spec.family.casefold() == AUTOMATIC:
        return select_automatic_prior(spec)
    return spec.family, build_prior(replace(spec, closest=bool(spec.beliefs)))


def build_parameter(parameter: WorkspaceParameter) -> ElicitedParameter:
    """Return the parameter as `priorsmith build` makes it. Its name may still be empty."""
    return build_parameters(
        Workspace([structs.replace(parameter, name=parameter.name.strip() or "x")]).build_sheet()
    )[0]
