"""The endpoints of the catalog of families, with a slider for each number in a prior's text form."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..distributions.catalogue import families, get_family_entry
from ..distributions.composite import Mixture, Transformed, Truncated, ZeroInflated
from ..distributions.families.parameters import FINITE, POSITIVE_NUMBER, PROBABILITY, RangeCondition
from ..distributions.parametric import ParametricPrior, format_parameter_value
from ..distributions.prior import Prior
from ..distributions.registry import as_prior
from ..errors import InputError
from ..numerics.feasibility import find_shortest_decimal
from .plot_data import build_plot, format_statistics
from .requests import MemberRequest
from .wording import reword_message
from .workspace import JsonObject

#: The slider of a positive parameter spans this factor on each side of its value.
LOG_SLIDER_FACTOR = 10.0
#: Any other spans this distance on each side, or the value's magnitude if that is larger.
MIN_SLIDER_RADIUS = 5.0
#: A longer vector gets no sliders.
MAX_VECTOR_LENGTH = 8
#: The bisections that locate a slider's last valid value, to about one of its 200 steps.
BISECTION_COUNT = 9


@dataclass(frozen=True)
class Slider:
    """A number in a prior's text form, and the range that its slider spans."""

    name: str
    hint: str
    value: float
    lower: float
    upper: float
    log: bool
    integer: bool


def list_families(request: JsonObject) -> JsonObject:
    entries = [
        {
            "name": entry.name,
            "support": entry.support_description,
            "traits": entry.story.traits,
            "assumption": entry.story.assumes,
            "aliases": getattr(entry.family, "aliases", ()),
            "keywords": " ".join([entry.story.origin, entry.story.use, entry.story.conjugate or ""]),
            "sections": [
                (k, reword_message(v)) for k, v in entry.get_sections().items() if k != "Parameters"
            ],
            "example": repr(entry.example),
            "can_fit": issubclass(entry.family, ParametricPrior) and "multivariate" not in entry.supports,
        }
        for entry in families().get_entries()
    ]
    return {"families": entries}


def get_member(request: MemberRequest) -> JsonObject:
    """Return the prior with the request's text form, plotted beside its family's example."""
    prior = as_prior(request.form)
    example = get_family_entry(type(prior)).example
    others = {} if repr(example) == repr(prior) else {"where you started": example}
    plot = build_plot(prior, others, label="this prior", other_role="reference")
    name, parts = type(prior).__name__, list(_iter_parts(prior))
    sliders = [part for part in parts if isinstance(part, Slider)]
    spans = request.spans if len(request.spans) == len(sliders) else [(s.lower, s.upper) for s in sliders]
    limits = [[_find_limit(parts, s, end) for end in span] for s, span in zip(sliders, spans, strict=True)]
    serialized = [part if isinstance(part, str) else vars(part) for part in parts]
    statistics = format_statistics(prior)
    return {"name": name, "parts": serialized, "limits": limits, "plot": plot, "statistics": statistics}


def _find_limit(parts: Sequence[str | Slider], slider: Slider, end: float) -> float:
    """Return the value nearest to `end` at which `slider` gives a prior, with the other sliders fixed."""

    def is_valid(value: float) -> bool:
        texts = (p if isinstance(p, str) else repr(value if p is slider else p.value) for p in parts)
        with contextlib.suppress(InputError):
            return bool(as_prior("".join(texts)))
        return False

    if is_valid(end):
        return end
    valid = slider.value
    for _ in range(BISECTION_COUNT):
        middle = find_shortest_decimal(*sorted(valid + (end - valid) * fraction for fraction in (0.4, 0.6)))
        middle = round(middle) if slider.integer else middle
        valid, end = (middle, end) if is_valid(middle) else (valid, middle)
    return valid


def _iter_parts(prior: Prior) -> Iterator[str | Slider]:
    """Yield the text form of `prior`, with a slider for each number that can vary independently."""
    yield f"{type(prior).__name__}("
    if isinstance(prior, Mixture):
        for index, component in enumerate(prior.components):
            yield from (", " if index else "[", *_iter_parts(component))
        yield f"], weights={format_parameter_value(np.asarray(prior.weights).tolist())}"
    elif isinstance(prior, Truncated):
        yield from _iter_parts(prior.base)
        for name, bound in (("lower", prior.lower), ("upper", prior.upper)):
            if math.isfinite(bound):
                yield from (f", {name}=", _build_slider(name, f"the {name} limit", bound, FINITE))
    elif isinstance(prior, Transformed):
        yield from (*_iter_parts(prior.base), f", {format_parameter_value(prior.formula)}")
    elif isinstance(prior, ZeroInflated):
        yield from (*_iter_parts(prior.base), ", zero=")
        yield _build_slider("zero", "the chance of an extra zero", prior.zero, PROBABILITY)
    elif isinstance(prior, ParametricPrior):
        yield from _iter_parameter_parts(prior)
    yield ")"


def _iter_parameter_parts(prior: ParametricPrior) -> Iterator[str | Slider]:
    for position, (parameter, value) in enumerate(zip(prior.declared, prior.values, strict=True)):
        yield f"{', ' if position else ''}{parameter.name}="
        condition = {"shape": POSITIVE_NUMBER, "location": FINITE}.get(parameter.role)
        if isinstance(parameter.condition, RangeCondition) and isinstance(value, float | int):
            yield _build_slider(parameter.name, parameter.meaning, value, parameter.condition)
        elif condition and isinstance(value, np.ndarray) and value.size == len(value) <= MAX_VECTOR_LENGTH:
            for index, item in enumerate(value.tolist()):
                hint = parameter.meaning if index == value.size - 1 else ""
                yield ", " if index else "["
                yield _build_slider(f"{parameter.name}[{index}]", hint, item, condition)
            yield "]"
        else:
            yield format_parameter_value(value)


def _build_slider(name: str, hint: str, value: float, condition: RangeCondition) -> Slider:
    lower, upper, is_integer = condition.lower, condition.upper, condition.integer_only
    if is_log := lower == 0 < value and upper == math.inf and not is_integer:
        lower, upper = value / LOG_SLIDER_FACTOR, value * LOG_SLIDER_FACTOR
    else:
        radius = max(MIN_SLIDER_RADIUS, abs(value))
        margin = 0.0 if condition.closed or math.isinf(upper - lower) else (upper - lower) / 100
        lower, upper = max(lower + margin, value - radius), min(upper - margin, value + radius)
    return Slider(name, hint, value, min(lower, value), max(upper, value), is_log, is_integer)
