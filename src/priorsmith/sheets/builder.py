"""Build priors from specifications, collecting every issue instead of raising the first."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ..beliefs.forms import parse_support
from ..beliefs.parser import parse_beliefs
from ..beliefs.statistics import Quantile
from ..beliefs.tokens import format_spelling_hint
from ..distributions.base import Distribution
from ..distributions.prior import Prior
from ..distributions.registry import as_prior, parse_partial_family
from ..errors import InfeasibleError, InputError, PriorError
from .columns import DECISION_SUPPORT_NAMES
from .output import get_file_name
from .specification import (
    AUTOMATIC,
    NONPARAMETRIC_METHODS,
    PriorSpecification,
    Sheet,
    ValidationIssue,
    wrap_error,
)

#: Receives the number of parameters done, their total, and the name of the last.
type ProgressCallback = Callable[[int, int, str], object]

#: With the escapes and the suffix, a parameter's file name must fit in 255 bytes.
MAX_NAME_BYTES = 240
#: For each truncated Normal of decisionSupport, other families on the same support.
ALTERNATIVE_FAMILIES = {"posnorm": ("lnorm", "gamma"), "tnorm_0_1": ("beta",)}
#: No posnorm has upper / lower above that of an Exponential, log(0.05) / log(0.95) = 58.4.
MAX_POSNORM_RATIO = 50
#: The number of edits that an error lists for one row. Each costs a fit.
MAX_EDITS = 2


@dataclass(frozen=True)
class ElicitedParameter:
    """A parameter's `prior`: that of its one expert, or the `pooling` of the priors in `judgments`."""

    name: str
    prior: Prior
    judgments: Sequence[tuple[PriorSpecification, Prior]]
    pooling: Literal["", "linear", "logarithmic"] = ""
    is_fitted: bool = False  # whether beliefs about a model's outcomes gave the prior

    @property
    def description(self) -> str:
        return next((spec.description for spec, _ in self.judgments if spec.description), "")

    @property
    def expert_priors(self) -> dict[str, Prior]:
        return {spec.expert or "unnamed": prior for spec, prior in self.judgments}


def pool_experts(
    judgments: Sequence[tuple[PriorSpecification, Prior]], method: str | None
) -> ElicitedParameter:
    """Return the parameter whose prior is the pool of `judgments`. `method` overrides their stated one."""
    parameter = ElicitedParameter(judgments[0][0].parameter, judgments[0][1], judgments)
    if len(judgments) == 1:
        return parameter
    from ..elicitation.pooling import pool

    weights = [spec.weight for spec, _ in judgments if spec.weight is not None and spec.weight >= 0]
    experts = parameter.expert_priors
    method = method or next((spec.pooling for spec, _ in judgments if spec.pooling), "linear")
    prior = pool(experts, weights if len(weights) == len(experts) else None, method)
    return replace(parameter, prior=prior, pooling="linear" if method.lower() == "linear" else "logarithmic")


def build_prior(spec: PriorSpecification) -> Prior:
    """Return the prior that `spec` describes. The errors are those of `maxent`, `smooth` or `fit`."""
    family, support = spec.family.strip(), spec.support or None
    if not spec.beliefs:
        if "(" not in family:
            raise InputError("no belief is stated. State one, or give a full form such as Uniform(0, 1)")
        try:
            prior = as_prior(family)
        except InputError as error:
            raise InputError(t"no belief is stated, and {error}") from None
        if not support or (isinstance(prior, Distribution) and spec.has_limits):
            return prior
    if family.casefold() == AUTOMATIC:
        family, prior = select_automatic_prior(spec)
        if spec.closest or prior.report is None or prior.report.met:
            return prior
    # Each method is imported only if a sheet uses it.
    if family.casefold() == "maxent":
        from ..api.maxent import maxent

        return maxent(*spec.beliefs, support=support)
    if family.casefold() == "smooth":
        from ..api.smooth import smooth

        return smooth(*spec.beliefs, support=support)
    from ..api.fit import fit

    fitted: Prior = fit(family, *spec.beliefs, support=support, closest=spec.closest)
    return fitted


def select_automatic_prior(spec: PriorSpecification) -> tuple[str, Prior]:
    """Return the family that `AUTOMATIC` stands for, and its prior, which may be a closest member."""
    with contextlib.suppress(PriorError):
        return "smooth", build_prior(replace(spec, family="smooth"))
    from ..elicitation.suggest import suggest

    best = suggest(*spec.beliefs, support=spec.support or None)[0]
    assert best.call is not None
    return best.call.family or best.call.verb, best.prior


def build_parameters(
    sheet: Sheet, method: str | None = None, progress: ProgressCallback | None = None
) -> list[ElicitedParameter]:
    """Return every parameter, pooled by `method`, or raise one error that lists every issue."""
    groups = sheet.group_by_parameter()
    stated = {name: group for name, group in groups.items() if not all(s.is_placeholder for s in group)}
    groups = stated if stated or sheet.definitions else groups
    # A specification with an unread row lacks some of its beliefs, so its solver error would mislead.
    incomplete = {(issue.parameter, issue.expert) for issue in sheet.issues}
    issues, parameters = [*sheet.issues, *_validate_names(groups)], []
    invalid_names = {issue.parameter for issue in issues}
    for done_count, (name, group) in enumerate(groups.items(), start=1):
        judgments = []
        for spec in group:
            is_complete = incomplete.isdisjoint({(name, spec.expert), ("", spec.expert or None)})
            syntax_issues = list(_validate_syntax(spec, is_complete))
            issues += syntax_issues
            try:
                if is_complete and not syntax_issues:
                    judgments.append((spec, build_prior(spec)))
            except PriorError as error:
                indices = (isinstance(error, InfeasibleError) and error.conflict) or range(len(spec.beliefs))
                issues.append(spec.build_issue(_add_edits(error, spec), *indices))
        try:
            if len(judgments) == len(group) and name not in invalid_names:
                parameters.append(pool_experts(judgments, method))
        except PriorError as error:
            issues.append(ValidationIssue(group[0].get_location(), error, name))
        if progress:
            progress(done_count, len(groups), name)
    if issues:
        raise sheet.combine_issues(issues)
    return parameters


def _validate_names(groups: Mapping[str, Sequence[PriorSpecification]]) -> Iterator[ValidationIssue]:
    """Yield the issues in the names of parameters and experts, and in the experts' weights."""
    parameters: dict[str, PriorSpecification] = {}
    for name, group in groups.items():
        if (first := parameters.setdefault(name.casefold(), group[0])) is not group[0]:
            cause = f"the name differs from {first.parameter!r}{_cite_location(first)} only"
            effect = "so on Windows and macOS they would share a file"
            yield group[0].build_issue(f"{cause} in letter case, {effect}. Spell them alike, or rename one")
        if repeated := [spec for spec in group[1:] if spec.begins_parameter]:
            yield repeated[0].build_issue(f"another parameter{_cite_location(group[0])} has this name")
            continue
        if len({spec.pooling for spec in group} - {""}) > 1:
            yield group[0].build_issue("the experts' pooling must be either linear or log")
        if not name.strip() or len(get_file_name(name).encode()) > MAX_NAME_BYTES:
            yield group[0].build_issue(f"a name must have from 1 to about {MAX_NAME_BYTES} characters")
        experts: dict[str, PriorSpecification] = {}
        has_weights = any(spec.weight is not None for spec in group)
        for spec in group:
            if (earlier := experts.setdefault(spec.expert.casefold(), spec)) is not spec:
                location = earlier.get_location().text
                cause = f"this is already given in {location}" if location else "another expert has this name"
                yield spec.build_issue(cause)
            if spec.weight is None and (text := spec.cells.get("weight")):
                yield spec.build_issue(f"a weight is a number from 0 up, such as 2 or 1/2, not {text!r:.40}")
            elif spec.weight is None and has_weights:
                yield spec.build_issue("other experts have a weight, so this one needs one too")
            if spec.weight is not None and not 0 <= spec.weight < math.inf:
                yield spec.build_issue(f"a weight must be finite and at least 0, not {spec.weight:g}")


def _cite_location(spec: PriorSpecification) -> str:
    return f" ({text})" if (text := spec.get_location().text) else ""


def _validate_syntax(spec: PriorSpecification, is_complete: bool) -> Iterator[ValidationIssue]:
    family, is_univariate = spec.family.strip(), True
    if not family and is_complete:  # Otherwise the family may be in the unread row.
        yield spec.build_issue("no family is given. Write smooth, maxent, or one such as gamma", "family")
    is_named = family.casefold() not in ("", AUTOMATIC, *NONPARAMETRIC_METHODS)
    if is_named and (spec.beliefs or "(" not in family):
        try:
            is_univariate = issubclass(parse_partial_family(family)[0], Distribution)
        except InputError as error:
            hint = format_spelling_hint(family, NONPARAMETRIC_METHODS)
            yield spec.build_issue(f"unknown family or method {family!r}{hint}" if hint else error, "family")
    try:
        parse_support(spec.support or None)
    except PriorError as error:
        yield spec.build_issue(error, "support")
    # Beliefs about a vector name its components, so only the fit can parse them.
    for index, belief in enumerate(spec.beliefs if is_univariate else ()):
        try:
            parse_beliefs(belief)
        except PriorError as error:
            yield spec.build_issue(error, index)


def _add_edits(error: PriorError, spec: PriorSpecification) -> PriorError:
    """Return `error` with advice on verified edits, if `spec` is the row of a truncated Normal."""
    if spec.alias.casefold() not in ALTERNATIVE_FAMILIES:
        return error
    edits: list[str] = []
    for instruction, edited in _list_edits(spec):
        with contextlib.suppress(PriorError):
            if len(edits) < MAX_EDITS:
                build_prior(edited)
                edits.append(instruction)
    return wrap_error(error, t"{error}\nFor this row, {', or '.join(edits)}.") if edits else error


def _list_edits(spec: PriorSpecification) -> Iterator[tuple[str, PriorSpecification]]:
    """Yield candidate edits to a row, each as an instruction and the resulting specification."""
    alias, beliefs = spec.alias.casefold(), parse_beliefs(spec.beliefs)
    without_median = tuple(belief.text for belief in beliefs if belief.statistic != Quantile(level=0.5))
    if has_median := len(without_median) < len(beliefs):
        yield "empty its median", replace(spec, beliefs=without_median)
    support = "" if spec.support == DECISION_SUPPORT_NAMES[alias][1] else spec.support
    for family in ALTERNATIVE_FAMILIES[alias]:
        yield f"write {family} as its distribution", replace(spec, family=family, support=support)
    if alias == "posnorm" and [b.statistic for b in beliefs] == [Quantile(level=p) for p in (0.05, 0.95)]:
        lower = f"{float(f'{beliefs[1].upper / MAX_POSNORM_RATIO:.2g}'):.12g}"
        yield f"set lower to {lower}", replace(spec, beliefs=(f"quantile(5%) = {lower}", spec.beliefs[1]))
    yield f"write 'closest {alias}' as its distribution, to accept a residual", replace(spec, closest=True)
    family = "smooth" if has_median else "norm"
    instruction = f"write {family} as its distribution, which allows values outside {spec.support}"
    yield instruction, replace(spec, family=family, support=support)
