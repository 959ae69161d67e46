"""The endpoints that redraw the page: the selected prior, the candidates and a pool."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

from ..beliefs.constraints import Belief
from ..beliefs.forms import parse_support
from ..beliefs.limits import MAX_BELIEFS
from ..beliefs.parser import parse_beliefs
from ..beliefs.statistics import Quantile
from ..distributions.base import Distribution
from ..distributions.composite import Truncated
from ..distributions.parametric import ParametricPrior
from ..distributions.prior import Prior
from ..distributions.registry import as_prior
from ..elicitation.suggest import Suggestion, suggest
from ..elicitation.suggest.candidates import Candidate
from ..errors import AllowedRange, InfeasibleError, InputError, PriorError
from ..formatting import format_number
from ..numerics.feasibility import find_shortest_decimal
from ..plots.curves import AxisRange, choose_axis_range, compute_density_curve, get_stated_locations
from ..sheets.specification import AUTOMATIC, NONPARAMETRIC_METHODS
from ..sheets.summary import describe_assumptions, format_short_name, is_constant
from ..supports import IntegerRange
from .belief_text import restate_belief
from .plot_data import POINT_COUNT, build_plot, find_draggable_beliefs, format_statistics, serialize_curve
from .requests import ExpertRequest, ParameterRequest, build_closest_prior, build_parameter
from .wording import format_achieved, reword_message, serialize_error
from .workspace import JsonObject

#: Where to look for a round corrected value, as fractions of the allowed range from the violated end.
CORRECTION_INTERVALS = ((0.15, 0.4), (0.45, 0.8), (0.01, 0.1))


class _DraftSpecification:
    """An expert's specification during editing. `groups` has the beliefs of each valid text by page index."""

    def __init__(self, request: ExpertRequest) -> None:
        spec = request.expert.build_draft()
        self.texts, self.edited = spec.beliefs, request.edited
        if len(self.texts) > MAX_BELIEFS:
            raise InputError(f"a prior takes up to {MAX_BELIEFS:,} beliefs")
        self.groups: dict[int, Sequence[Belief]] = {}
        self.parse_errors: dict[int, str] = {}
        for index, text in enumerate(self.texts):
            try:
                if text:
                    self.groups[index] = parse_beliefs(text)
            except InputError as error:
                self.parse_errors[index] = reword_message(error.render("page"))
        self.spec = replace(spec, beliefs=tuple(self.texts[index] for index in self.groups))
        self.beliefs = [belief for group in self.groups.values() for belief in group]

    def describe_error(self, error: PriorError) -> JsonObject:
        """Return `error` with the page's indices, and with a verified correction if one is found."""
        if not isinstance(error, InfeasibleError):
            return serialize_error(error)
        indices = list(self.groups)
        if self.edited in [indices[position] for position in error.conflict[:-1]]:
            # A conflict's range is for its last belief, so the edited one is moved to the end.
            reordered = sorted(indices, key=lambda index: index == self.edited)
            try:
                self._build_automatic_prior([self.texts[index] for index in reordered])
            except InfeasibleError as reordered_error:
                error, indices = reordered_error, reordered
            except PriorError:
                pass
        conflict = sorted(indices[position] for position in error.conflict)
        data = serialize_error(error) | {"kind": "conflict", "conflict": conflict}
        if allowed := error.allowed:
            beliefs = self.groups[index := indices[allowed.position]]
            corrections = (self._iter_corrections(index, belief, allowed) for belief in beliefs)
            data["allowed"] = {
                "index": index,
                "range": (allowed.lower, allowed.upper),
                "on_axis": all(b.statistic.is_location and get_stated_locations([b]) for b in beliefs),
                "correction": next(chain(*corrections), None),
            }
        return data

    def _build_automatic_prior(self, texts: Sequence[str]) -> Prior:
        return build_closest_prior(replace(self.spec, family=AUTOMATIC, beliefs=tuple(texts)))[1]

    def _iter_corrections(self, index: int, belief: Belief, allowed: AllowedRange) -> Iterator[str]:
        """Yield the text at `index` with round values from `allowed` for which a prior meets every belief."""
        stated = belief.lower if math.isfinite(belief.lower) else belief.upper
        near, far = sorted((allowed.lower, allowed.upper), key=lambda end: abs(stated - end))
        if math.isinf(far):
            far = near + math.copysign(2 * max(abs(near), abs(stated - near)) or 1.0, far)
        for fractions in CORRECTION_INTERVALS if math.isfinite(near) else ():
            value = find_shortest_decimal(*sorted(near + fraction * (far - near) for fraction in fractions))
            text = restate_belief(self.texts[index], belief, value)
            with contextlib.suppress(PriorError):
                prior = self._build_automatic_prior(
                    [text if i == index else self.texts[i] for i in self.groups]
                )
                if prior.report and prior.report.met:
                    yield text


def _is_fixed_member(family: str) -> bool:
    """Return whether `family` gives every parameter, so that nothing is left to fit."""
    with contextlib.suppress(InputError):
        return "(" in family and bool(as_prior(family))
    return False


def get_prior(request: ExpertRequest) -> JsonObject:
    """Return one expert's prior from the valid beliefs, and the errors in the others."""
    draft = _DraftSpecification(request)
    beliefs, support = draft.beliefs, parse_support(draft.spec.support or None)
    response: JsonObject = {
        "beliefs": draft.texts,
        "parse_errors": draft.parse_errors,
        "draggable": find_draggable_beliefs(draft.groups, draft.texts, parse_beliefs),
        "support": {"lower": support.lower, "upper": support.upper, "discrete": support.discrete}
        | {"integer": isinstance(support, IntegerRange)},
    }
    if not beliefs and "(" not in request.expert.family:
        return response
    try:
        family, prior = build_closest_prior(draft.spec)
    except PriorError as error:
        return response | {"error": draft.describe_error(error)}
    remaining, rows = iter(prior.report.rows if prior.report else ()), []
    for index, group in draft.groups.items():
        if own := list(islice(remaining, len(group))):
            achieved = " and ".join(map(format_achieved, own))
            rows.append({"index": index, "achieved": achieved, "met": all(row.met for row in own)})
    name = family.casefold()  # The name of the prior among the candidates.
    if name not in NONPARAMETRIC_METHODS:
        prefix, base = ("truncated ", prior.base) if isinstance(prior, Truncated) else ("", prior)
        name = prefix + type(base).__name__
    is_accepted = draft.spec.closest or all(row["met"] for row in rows)
    details = {
        "name": name,
        "family": family,
        "accepted": is_accepted,
        "fixed": _is_fixed_member(family),
        "rows": rows,
    }
    plot = build_plot(prior, beliefs=beliefs, axis=request.range)
    return response | {"prior": _describe_prior(prior, beliefs) | details, "plot": plot}


def _describe_prior(prior: Prior, beliefs: Sequence[Belief] = (), pooling: str = "") -> JsonObject:
    method = prior.report.method if prior.report and not isinstance(prior, ParametricPrior) else ""
    assumptions = describe_assumptions(prior, pooling)
    if method == "smooth" and isinstance(prior, Distribution):
        assumptions = [Candidate("smooth").describe_assumptions(prior.domain)]  # Plainer than the report's.
    return {
        "title": reword_message(format_short_name(prior, pooling)),
        "nonparametric": method in NONPARAMETRIC_METHODS and not is_constant(prior),
        "assumptions": list(map(reword_message, assumptions)),
        "statistics": format_statistics(prior),
        "feedback": list(_iter_feedback(prior, beliefs)) if isinstance(prior, Distribution) else [],
    }


def _iter_feedback(prior: Distribution, beliefs: Sequence[Belief]) -> Iterator[JsonObject]:
    """Yield implications of `prior` beyond `beliefs`, each with the belief that would change it."""
    levels = {b.statistic.level for b in beliefs if isinstance(b.statistic, Quantile) and b.statistic.is_of_x}
    lower, q1, q3, upper = prior.ppf([0.01, 0.25, 0.75, 0.99]).tolist()

    def format_value(value: float) -> str:
        # A tiny value is rounding error, unless the support is positive.
        scale = min(upper - lower, value) if prior.domain.lower >= 0 else upper - lower
        return format_number(value, scale, 12 if prior.discrete else 3)

    def build_item(text: str, level: str, value: float) -> JsonObject:
        number = format_value(value)
        return {"text": f"{text} {number}", "belief": f"quantile({level}) = {number}"}

    at_most, at_least = ("at most ", "at least ") if prior.discrete else ("", "")
    if 0.99 not in levels and prior.sf(upper) > 0:
        yield build_item(f"{at_most}1 in 100 above", "99%", upper)
    if 0.01 not in levels and lower > prior.domain.lower:
        yield build_item(f"{at_most}1 in 100 below", "1%", lower)
    if not {0.25, 0.75} <= levels and q1 < q3:
        item = build_item(f"{at_least}an even chance of {format_value(q1)} to", "75%", q3)
        yield item | ({"belief": f"quantile(25%) = {format_value(q1)}"} if 0.75 in levels else {})


def list_candidates(request: ExpertRequest) -> JsonObject:
    """Return the rows of `suggest` with their curves, and the question that best distinguishes them."""
    draft = _DraftSpecification(request)
    if not (beliefs := draft.beliefs):
        return {"rows": []}
    try:
        table = suggest(*draft.spec.beliefs, support=draft.spec.support or None)
    except InfeasibleError as error:
        return {"rows": [], "error": draft.describe_error(error)}
    except PriorError:
        return {"rows": []}
    priors = [row.prior for row in table if isinstance(row.prior, Distribution)]
    axis = request.range or choose_axis_range(priors, beliefs)
    level = table.disagreement.level if table.disagreement else None
    question = level and {"text": table.question, "belief": f"quantile({level:.0%}) = "}
    return {"rows": [_serialize_candidate(row, axis) for row in table], "log": axis.log, "question": question}


def _serialize_candidate(row: Suggestion, axis: AxisRange) -> JsonObject:
    assert row.call is not None and isinstance(row.prior, Distribution)
    curve = serialize_curve(row.name, "other", compute_density_curve(row.prior, axis, POINT_COUNT))
    names = {"name": row.name, "same_as": row.same_as, "family": row.call.family or row.call.verb}
    unmet = [each for each in row.prior.report.rows if not each.met] if row.prior.report else []
    # The largest residual relative to the stated value, which is `achieved - miss`.
    worst = max(unmet, key=lambda each: abs(each.miss / (each.achieved - each.miss or 1.0)), default=None)
    residual = worst and f"You said {worst.belief.text}; it gives {format_achieved(worst)}."
    fit = {"met": row.met, "residual": residual}
    return {**names, **fit, "assumption": reword_message(row.assumes), "curve": curve}


def get_pool(request: ParameterRequest) -> JsonObject:
    """Return every expert's prior, and their pool."""
    parameter = build_parameter(request.parameter)
    return {
        "prior": _describe_prior(parameter.prior, pooling=parameter.pooling),
        "plot": build_plot(parameter.prior, parameter.expert_priors, label="pool"),
        "experts": [reword_message(format_short_name(prior)) for _, prior in parameter.judgments],
    }
