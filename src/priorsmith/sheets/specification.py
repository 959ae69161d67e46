"""The content of a sheet as unparsed text, independent of its layout, and its validation issues."""

import contextlib
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..beliefs.forms import parse_support
from ..distributions.registry import parse_partial_family
from ..errors import InfeasibleError, InputError, Interface, InterfacePhrase, Message, PriorError
from ..supports import format_exact_number

#: The methods that a sheet may name instead of a family.
NONPARAMETRIC_METHODS = ("maxent", "smooth")
#: The family that stands for a smooth prior if there is one, and otherwise for the first row of `suggest`.
AUTOMATIC = "automatic"
#: The limit on priors in one sheet, counting each expert's. The report for this many is about 100 MB.
MAX_SPECIFICATIONS = 20_000
#: An issue that involves more locations names only the first and the last.
MAX_LISTED_LOCATIONS = 8


class SourceLocation(NamedTuple):
    """A location in a sheet. Messages show `text`, and are sorted by `row`."""

    text: str = ""
    row: int = 0


def join_locations(locations: Sequence[SourceLocation]) -> SourceLocation:
    """Return one location such as "row 2, row 3" for one or more `locations`."""
    texts = list(dict.fromkeys(location.text for location in locations))
    text = ", ".join(texts) if len(texts) <= MAX_LISTED_LOCATIONS else f"{texts[0]} to {texts[-1]}"
    return SourceLocation(text, locations[0].row)


@dataclass(frozen=True)
class SheetLine:
    """Model text or a joint belief, as typed. A belief with a `subject` calls that formula x."""

    text: str
    location: SourceLocation = field(default_factory=SourceLocation, compare=False)
    description: str = ""
    subject: str = ""


@dataclass(frozen=True)
class ValidationIssue:
    """An error at one location of a sheet."""

    location: SourceLocation
    error: PriorError
    parameter: str = ""
    expert: str = ""
    is_kept: bool = False  # whether the reader kept the row's beliefs in spite of the error

    def render(self, interface: Interface) -> str:
        subject = ", ".join(filter(None, [self.parameter, self.expert and f"expert {self.expert}"]))
        prefix = f"{text} ({subject})" if (text := self.location.text) and subject else text or subject
        return f"{prefix}{prefix and ': '}{self.error.render(interface)}"


@dataclass(frozen=True)
class PriorSpecification:
    """One expert's judgment of one parameter, as typed. It need not be valid."""

    parameter: str
    family: str = "smooth"  # "smooth", "maxent", or a family such as "gamma" or "StudentT(nu=4)"
    support: str = ""  # empty for the method's default
    beliefs: tuple[str, ...] = ()
    expert: str = ""
    weight: float | None = None  # None for equal weights in the pool
    closest: bool = False  # whether to accept the family's closest member if none meets the beliefs
    description: str = ""
    pooling: str = ""  # "linear", "log", or empty for that of the parameter's other experts
    formulas: tuple[SheetLine, ...] = ()  # its formula in a model, or whole definitions in its rows
    #: The source of "parameter", "family", "support" and each belief (by index).
    locations: Mapping[str | int, SourceLocation] = field(default_factory=dict, compare=False, repr=False)
    #: Whether `support` is a stated minimum and maximum, at which a family's ends are fixed.
    has_limits: bool = field(default=False, compare=False, repr=False)
    alias: str = field(default="", compare=False, repr=False)  # the family as spelled, such as "posnorm"
    #: In the workbench's layout: the cells as typed, and whether they start a new parameter.
    cells: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    begins_parameter: bool = field(default=False, compare=False, repr=False)

    @property
    def is_placeholder(self) -> bool:
        """Whether this is a parameter as the workbench creates it, with no name or input of the user's."""
        is_unnamed = re.fullmatch(r"x(_\d+)?", self.parameter)
        return bool(is_unnamed) and self == PriorSpecification(self.parameter, AUTOMATIC)

    def get_location(self, *keys: str | int) -> SourceLocation:
        """Return the joined `locations` of `keys`, such as "row 2, row 3". The default is the parameter's."""
        default = self.locations.get("parameter", SourceLocation())
        return join_locations([self.locations.get(key, default) for key in keys] or [default])

    def build_issue(self, cause: PriorError | str, *keys: str | int) -> ValidationIssue:
        error = InputError(cause) if isinstance(cause, str) else cause
        return ValidationIssue(self.get_location(*keys), error, self.parameter, self.expert)


@dataclass
class Sheet:
    """The content of the file `name`."""

    name: str
    title: str = ""
    specifications: list[PriorSpecification] = field(default_factory=list)
    issues: list[ValidationIssue] = field(default_factory=list)  # unreadable rows; beliefs are parsed later
    unused: list[str] = field(default_factory=list)  # the filled columns, rows and worksheets not read
    file_notes: tuple[str, ...] = ()  # sentences on how the file was decoded
    definitions: list[SheetLine] = field(default_factory=list)  # model text
    joint_beliefs: list[SheetLine] = field(default_factory=list)  # about outcomes, or about dependence
    closest: bool = False  # whether to accept the closest model or copula

    @property
    def notes(self) -> tuple[str, ...]:
        return self.file_notes + ((f"Not used: {', '.join(self.unused)}.",) if self.unused else ())

    def add_issue(
        self,
        location: SourceLocation,
        cause: PriorError | str,
        parameter: str = "",
        expert: str = "",
        *,
        is_kept: bool = False,
    ) -> None:
        error = InputError(cause) if isinstance(cause, str) else cause
        self.issues.append(ValidationIssue(location, error, parameter, expert, is_kept))

    def group_by_parameter(self) -> dict[str, list[PriorSpecification]]:
        groups: dict[str, list[PriorSpecification]] = {}
        for spec in self.specifications:
            groups.setdefault(spec.parameter, []).append(spec)
        return groups

    def override_family(self, family: str) -> None:
        """Request the closest member of `family` throughout. A bounded family is rescaled to each support."""
        if family.casefold() not in NONPARAMETRIC_METHODS:
            parse_partial_family(family)  # An unknown family is one error, not one for each row.
        for index, spec in enumerate(self.specifications):
            bounded = fix_bounds(family, spec.support, ("bound", "end") if spec.has_limits else ("bound",))
            self.specifications[index] = replace(spec, family=bounded, closest=True, alias="")

    def combine_issues(self, issues: Sequence[ValidationIssue]) -> PriorError:
        """Return one error that lists `issues`: an `InputError` if any is, else of the first one's type."""
        issues = sorted(issues, key=lambda issue: issue.location.row)

        def render(interface: Interface) -> str:
            lines = [issue.render(interface).replace("\n", "\n    ") for issue in issues]
            count = f"{len(issues)} errors" if len(issues) > 1 else "an error"
            return (
                "\n".join(lines)
                if interface == "page"
                else "\n  ".join([f"{self.name} has {count}:", *lines])
            )

        listing = InterfacePhrase(render("python"), render("shell"), render("page"))
        first = next((issue for issue in issues if isinstance(issue.error, InputError)), issues[0])
        combined = wrap_error(first.error, t"{listing}")
        combined.calls = tuple(call for issue in issues for call in issue.error.calls)
        return combined


def parse_pooling(text: str) -> str:
    """Return "linear", "log", or "" for empty text."""
    if (key := text.casefold().removesuffix("arithmic")) not in ("", "linear", "log"):
        raise InputError(f"the pooling is linear or log, not {text!r:.40}")
    return key


def fix_bounds(family: str, support: str, roles: Collection[str], mode: float | None = None) -> str:
    """Return `family` with `mode`, and with its two parameters of `roles` fixed at the ends of `support`.

    A method, a family without such parameters, and invalid text are returned unchanged.
    """
    with contextlib.suppress(InputError):
        cls, fixed = parse_partial_family(family)
        bounds = [parameter.name for parameter in cls.declared if parameter.role in roles]
        domain = parse_support(support or None)
        if len(bounds) == 2 and not fixed.keys() & bounds and math.isfinite(domain.upper - domain.lower):
            values = fixed | dict(zip(bounds, (domain.lower, domain.upper), strict=True))
            if mode is not None and any(parameter.name == "mode" for parameter in cls.declared):
                values.setdefault("mode", mode)
            return f"{cls.__name__}({', '.join(f'{k}={format_exact_number(v)}' for k, v in values.items())})"
    return family


def wrap_error(error: PriorError, message: Message) -> PriorError:
    """Return an error with `message`, and with the type, conflict and calls of `error`."""
    details = (error.conflict, error.allowed) if isinstance(error, InfeasibleError) else ()
    wrapped = type(error)(message, *details)
    wrapped.calls = error.calls
    return wrapped
