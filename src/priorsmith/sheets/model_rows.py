"""Which rows of a sheet define its model or state joint beliefs, rather than one parameter's prior."""

import contextlib
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from ..beliefs.forms import parse_support
from ..beliefs.formulas import CONSTANTS, FUNCTIONS, PRECEDENCE
from ..beliefs.limits import MAX_LIST_LENGTH
from ..beliefs.parser import parse_beliefs
from ..beliefs.scope import Scope
from ..beliefs.statistic_parser import INTERVAL_NAMES, STATISTIC_NAMES
from ..beliefs.tokens import NAME, TokenStream, strip_quotes
from ..distributions.base import Distribution
from ..distributions.registry import as_prior, find_prior_class, parse_partial_family
from ..errors import InputError
from ..supports import FiniteSet
from .specification import (
    AUTOMATIC,
    NONPARAMETRIC_METHODS,
    PriorSpecification,
    Sheet,
    SheetLine,
    SourceLocation,
    fix_bounds,
)

#: The parameter of rows that belong to the model and come before any name.
MODEL_LABEL = "(model)"
_NAME = rf"(?:{NAME}|`[^`]+`)"
#: The left side of a function or a vector. "Cost (USD)", with its space, is only a name.
_HEAD = rf"{_NAME}(?:\(\s*{_NAME}(?:\s*,\s*{_NAME})*\s*\))?(?:\[\d+\])?"
#: Matches the start of a whole definition, with its own left side.
STATEMENT_START = re.compile(rf"\s*(?:#|{_HEAD}\s*(?:~|=(?!=)))")
_KNOWN_WORDS = {"x", "to", *STATISTIC_NAMES, *INTERVAL_NAMES, *FUNCTIONS, *CONSTANTS, *PRECEDENCE}
_REFERENCE = re.compile(rf"({_NAME})[(\[].*[)\]]")


def is_joint_text(text: str) -> bool:
    """Return whether `text` is a whole definition, or a belief that is not about x: neither needs a name."""
    with contextlib.suppress(InputError):
        return not parse_beliefs(text.splitlines())
    return "(" in text or bool(STATEMENT_START.match(text))


def separate_model(sheet: Sheet) -> Sheet:
    """Return `sheet` with model rows moved from its specifications to its definitions and joint beliefs."""
    names = {
        name for spec in sheet.specifications for name in (spec.parameter, get_first_name(spec.parameter))
    }
    lines = [*sheet.definitions, *(line for spec in sheet.specifications for line in spec.formulas)]
    defined = {
        get_first_name(text)
        for line in lines
        for text in line.text.splitlines()
        if STATEMENT_START.match(text)
    }
    names |= defined
    has_model = bool(lines) or any(_uses_names(spec.family, names) for spec in sheet.specifications)
    # A belief that names only its own row's parameter is an error in a sheet of independent priors.
    joint_indices = [_find_joint_beliefs(spec, names, has_model) for spec in sheet.specifications]
    if not (has_model or sheet.joint_beliefs or any(joint_indices)):
        return sheet
    result = replace(sheet, specifications=[], issues=[*sheet.issues], unused=[*sheet.unused])
    result.definitions, result.joint_beliefs = [*sheet.definitions], [*sheet.joint_beliefs]
    functions = {get_first_name(s.parameter) for s in sheet.specifications if _is_definition(s, names)}
    functions |= defined
    experts, used = set(), {name for line in lines for name in _find_used_names(line.text)} - defined
    vectors = _find_vectors(sheet) if has_model else set()
    for spec, indices in zip(sheet.specifications, joint_indices, strict=True):
        count = len(result.joint_beliefs) + len(result.definitions)
        try:
            if spec.family == AUTOMATIC and not spec.beliefs and spec.parameter in used:
                spec = replace(spec, family=_choose_default_family(spec.support))
            _separate_specification(result, spec, indices, names, functions, spec.parameter in vectors)
        except InputError as error:
            result.issues.append(spec.build_issue(error))
        if spec.expert and count < len(result.joint_beliefs) + len(result.definitions):
            experts.add(spec.expert)
            if len(experts) > 1:
                result.issues.append(spec.build_issue("only one expert can state a model or joint beliefs"))
    return result


def _find_vectors(sheet: Sheet) -> set[str]:
    """Return the parameters such as `b[3]` that declare a vector. Beside `b[1]` it is one scalar's name."""
    defining = {s.parameter for s in sheet.specifications if s.formulas or s.family not in ("", "smooth")}
    indexed = [name for name in defining if re.search(r"\[\d+\]$", name)]
    counts = Counter(map(get_first_name, indexed))
    return {
        name for name in indexed if counts[get_first_name(name)] == 1 and not name.endswith(("[0]", "[1]"))
    }


def _separate_specification(
    sheet: Sheet,
    spec: PriorSpecification,
    joint_indices: list[int],
    names: set[str],
    functions: set[str],
    is_vector: bool,
) -> None:
    own = [index for index in range(len(spec.beliefs)) if index not in joint_indices]
    has_family = spec.family.casefold() not in ("", "smooth", AUTOMATIC)
    sheet.joint_beliefs += [SheetLine(spec.beliefs[i], _locate(spec, i)) for i in joint_indices]
    statements = [
        line for line in spec.formulas if STATEMENT_START.match(line.text) or "\n" in line.text.strip()
    ]
    formulas = [line for line in spec.formulas if line not in statements]
    sheet.definitions += [
        replace(line, description=spec.description * (len(statements) == 1)) for line in statements
    ]
    is_head = re.fullmatch(_HEAD, spec.parameter) and (is_vector or not spec.parameter.endswith("]"))
    head = spec.parameter if is_head else _quote_name(spec.parameter)
    is_free = has_family and (is_vector or (not own and _is_partial_family(spec.family)))
    if len(formulas) + (has_family and bool(formulas)) > 1:
        raise InputError("it has two definitions; give one formula, or one family")
    if formulas:
        text = _format_statement(head, formulas[0].text, names)
        sheet.definitions.append(SheetLine(text, formulas[0].location, spec.description))
    elif is_free or _uses_names(spec.family, names):
        text = f"{head} ~ {_apply_support(spec.family, spec.support)}"
        sheet.definitions.append(SheetLine(text, _locate(spec, "family"), spec.description))
        spec = replace(spec, support="")
    elif has_family or (own and get_first_name(spec.parameter) not in functions):
        kept = {key: value for key, value in spec.locations.items() if isinstance(key, str)}
        locations = kept | {new: spec.get_location(old) for new, old in enumerate(own)}
        beliefs = tuple(spec.beliefs[index] for index in own)
        sheet.specifications.append(replace(spec, beliefs=beliefs, locations=locations, formulas=()))
        return
    elif not (own or joint_indices or statements):
        sheet.specifications.append(spec)  # The builder reports that it states nothing.
        return
    elif spec.description and len(statements) != 1:
        sheet.unused.append(f"the description in {spec.get_location('description').text}")
    if spec.support or spec.weight is not None:
        raise InputError(
            f"a row of the model has no {'support' if spec.support else 'weight'}; empty that cell"
        )
    sheet.closest |= spec.closest
    # In the row that defines a vector, x is any one element.
    subject = re.sub(r"\[\d+\]$", "", head) if formulas or has_family else spec.parameter
    for index in own:
        sheet.joint_beliefs.append(SheetLine(spec.beliefs[index], _locate(spec, index), subject=subject))


def _locate(spec: PriorSpecification, key: str | int) -> SourceLocation:
    """Return a location that suffices without the parameter's name: a TOML key gets its table."""
    location = spec.get_location(key)
    is_key = location.text.startswith(("belief", "family"))
    return SourceLocation(f"[{spec.parameter}] {location.text}") if is_key else location


def _iter_names(text: str) -> Iterator[str]:
    for token in TokenStream(text[:MAX_LIST_LENGTH], MAX_LIST_LENGTH).tokens:
        yield strip_quotes(token) if token[:1] == "`" and len(token) > 1 else token


def _find_used_names(text: str) -> set[str]:
    """Return the names in a definition other than those on its left side, such as its covariates."""
    head = STATEMENT_START.match(text)
    return {*_iter_names(text)} - {*_iter_names(head[0] if head else "")}


def get_first_name(text: str) -> str:
    """Return the name that a definition, a call or an element starts with, or else `text`."""
    return next(_iter_names(text)) if STATEMENT_START.match(text) or _REFERENCE.fullmatch(text) else text


def _quote_name(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


def _is_definition(spec: PriorSpecification, names: set[str]) -> bool:
    is_free = not spec.beliefs and _is_partial_family(spec.family)
    has_formula = any(not STATEMENT_START.match(line.text) for line in spec.formulas)
    return is_free or has_formula or _uses_names(spec.family, names)


def _is_partial_family(family: str) -> bool:
    with contextlib.suppress(InputError):
        return not as_prior(family)
    return family.casefold() not in ("", AUTOMATIC, *NONPARAMETRIC_METHODS)


def _uses_names(family: str, names: set[str]) -> bool:
    """Return whether an argument of the text form `family` is a formula in `names`."""
    tokens = list(_iter_names(family.partition("(")[2]))
    if not any(token and token in names and following != "=" for token, following in pairwise(tokens)):
        return False
    for parse in (as_prior, parse_partial_family):
        with contextlib.suppress(InputError):
            return not parse(family)
    return True


def _find_joint_beliefs(spec: PriorSpecification, names: set[str], has_model: bool) -> list[int]:
    """Return the indices of the beliefs that name quantities, and cannot be read as beliefs about x."""
    indices = []
    for index, text in enumerate(spec.beliefs):
        words = set(re.findall(NAME, text)) | set(re.findall("`([^`]+)`", text))
        kinds = (STATISTIC_NAMES.get(word.lower()) for word in words)
        named = words & names - ({"x"} if has_model else {"x", spec.parameter})
        has_unknown_name = has_model and "(" in text and not {word.lower() for word in words} <= _KNOWN_WORDS
        if named or has_unknown_name or any(kind and kind.argument_count == 2 for kind in kinds):
            try:
                parse_beliefs(text)
            except InputError:
                indices.append(index)
    # The beliefs of a prior on vectors name its own parts.
    return [] if indices and is_multivariate(spec.family) else indices


def is_multivariate(family: str) -> bool:
    with contextlib.suppress(InputError):
        return not issubclass(find_prior_class(family.partition("(")[0]), Distribution)
    return False


def _format_statement(head: str, formula: str, names: set[str]) -> str:
    from ..models.model_parser import is_prior_text  # Imported lazily for start-up time.

    if formula[0] in "~=":
        return f"{head} {formula}"
    first = formula.partition("(")[0].strip()
    return f"{head} {'~' if first not in names and is_prior_text(formula, Scope({})) else '='} {formula}"


def _choose_default_family(support: str) -> str:
    domain = parse_support(support or None)
    if domain.discrete:
        return "Poisson"
    is_positive = (domain.lower, domain.upper) == (0, math.inf)
    return "Beta" if math.isfinite(domain.upper - domain.lower) else "LogNormal" if is_positive else "Normal"


def _apply_support(family: str, support: str) -> str:
    """Return the text form `family`, rescaled or truncated to `support`."""
    if not support:
        return family
    domain, bounded = parse_support(support), fix_bounds(family, support, ("bound",))
    widest = getattr(find_prior_class(family.partition("(")[0]), "widest", None)
    if widest is None or widest.discrete != domain.discrete or isinstance(domain, FiniteSet):
        raise InputError(
            f"the support {support} does not suit {family} in a model; empty it, or use Truncated"
        )
    if bounded != family or (domain.lower <= widest.lower and widest.upper <= domain.upper):
        return bounded
    ends = {"lower": domain.lower, "upper": domain.upper}
    return f"Truncated({family}, {', '.join(f'{k}={v!r}' for k, v in ends.items() if math.isfinite(v))})"
