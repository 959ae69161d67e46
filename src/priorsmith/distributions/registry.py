"""Resolve the names, text forms and collections by which users refer to priors."""

import dataclasses
import difflib
import inspect
import re
import reprlib
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, cast

from ..beliefs.forms import CallArgument, CallForm, parse_call_form
from ..beliefs.tokens import format_spelling_hint
from ..errors import InputError, InterfacePhrase
from ..formatting import truncate_middle
from .arguments import series_to_dict
from .families import FAMILIES
from .parametric import ParametricPrior
from .prior import Prior

#: The longest label that is derived from a prior's title.
MAX_LABEL_LENGTH = 60
#: Matches the text of a family that is truncated, zero-inflated or shifted.
COMPOSITE_PATTERN = r"(?i)truncated|zero[\W_]*inflated|\bshift\s*="


def _normalize_name(name: str) -> str:
    """Return `name` without case, spacing, punctuation or the suffix "distribution"."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold()).removesuffix("distribution")


def _index_by_name(classes: Iterable[type[Prior]]) -> dict[str, type[Prior]]:
    return {
        _normalize_name(name): cls for cls in classes for name in (cls.__name__, *getattr(cls, "aliases", ()))
    }


_UNIVARIATE = _index_by_name(FAMILIES.values())


def find_prior_class(name: str) -> type[Prior]:
    """Return the family or composite with this name or alias, in any case or spacing."""
    key = _normalize_name(name)
    if key in _UNIVARIATE:
        return _UNIVARIATE[key]
    # Imported lazily for start-up time, since most names are of univariate families.
    from .composite import COMPOSITES
    from .multivariate import MULTIVARIATE_FAMILIES

    known = _index_by_name([*FAMILIES.values(), *COMPOSITES.values(), *MULTIVARIATE_FAMILIES.values()])
    if key in known:
        return known[key]
    hint: str | InterfacePhrase
    similar = difflib.get_close_matches(key[:100], known)
    if base := _UNIVARIATE.get(key.removeprefix("truncated")):
        hint = f"Write Truncated({base.__name__}(...), lower=, upper=), or fit it with a support."
    elif base := _UNIVARIATE.get(key.removeprefix("zeroinflated")):
        hint = f"Write ZeroInflated({base.__name__}(...), zero=)."
    elif matches := [each for each in similar if format_spelling_hint(key, [each])]:
        hint = f"Did you mean {known[matches[0]].__name__}?"
    else:
        hint = InterfacePhrase("ps.families() lists them.", "`priorsmith families` lists them.", "")
    raise InputError(t"there is no family called {name!r:.60}. {hint}")


def find_family(name: str) -> type[ParametricPrior]:
    """Return the parametric family with this name or alias."""
    if not isinstance(name, str):
        raise InputError(f'expected the name of a family, such as "gamma", not {name!r:.60}')
    cls = find_prior_class(name)
    if not issubclass(cls, ParametricPrior):
        raise InputError(f"{cls.__name__} is made from other priors; name a family such as Gamma")
    return cls


def get_foreign_library(value: object) -> str | None:
    """Return "scipy.stats" or "preliz" if a class of `value` is defined in that library."""
    modules = [f"{cls.__module__}." for cls in type(value).__mro__]
    return next(
        (name for name in ("scipy.stats", "preliz") for m in modules if m.startswith(f"{name}.")), None
    )


def as_prior(prior: object) -> Prior:
    """Return the prior for a text form such as `Gamma(2, rate=1)`, a SciPy or PreliZ object, or a prior."""
    if isinstance(prior, Prior):
        return prior
    if get_foreign_library(prior):
        from .foreign import convert_foreign  # Imported lazily for start-up time.

        return convert_foreign(prior)
    if isinstance(prior, type) and issubclass(prior, ParametricPrior):
        raise InputError(f"{prior.__name__} needs its parameters; write {prior.format_usage()}")
    return _build_prior(parse_call_form(cast(str, prior)))


def _build_prior(form: CallForm) -> Prior:
    cls = find_prior_class(form.name)
    arguments = [_resolve_argument(value) for value in form.arguments]
    keywords = {name: _resolve_argument(value) for name, value in form.keywords.items()}
    if not issubclass(cls, ParametricPrior):
        signature = inspect.signature(cls)
        try:
            signature.bind(*arguments, **keywords)
        except TypeError as error:
            usage = f"{cls.__name__}({', '.join(signature.parameters)})"
            raise InputError(f"{cls.__name__}: {error}; write {usage}") from None
    elif cls.standard:
        # In text, "StudentT(nu=4)" is a partial family, so it must not default to the standard member.
        cls.require_complete_parameters(cls.bind_arguments(arguments, keywords))
    return cls(*arguments, **keywords)


def _resolve_argument(value: CallArgument) -> object:
    if isinstance(value, CallForm):
        return _build_prior(value)
    return [_resolve_argument(item) for item in value] if isinstance(value, list) else value


def parse_partial_family(family: str | type[ParametricPrior]) -> tuple[type[ParametricPrior], dict[str, Any]]:
    """Return a family and its fixed parameters, from a class, a name or a form such as `StudentT(nu=4)`.

    The values are validated, and a synonym is converted to the declared parameter: a scale to a rate.
    """
    if isinstance(family, type) and issubclass(family, ParametricPrior) and not inspect.isabstract(family):
        return family, {}
    if not isinstance(family, str):
        raise InputError(f'expected a family, such as ps.Gamma or "StudentT(nu=4)", not {family!r:.60}')
    if re.search(COMPOSITE_PATTERN, family):
        from .composite.partial import parse_composite_family

        return parse_composite_family(family, {})[:2]
    form = parse_call_form(family)
    cls, keywords = find_family(form.name), dict(form.keywords)
    has_names = "names" in keywords and hasattr(cls, "names")
    names = {"names": _resolve_argument(keywords.pop("names"))} if has_names else {}
    fixed = {
        name: cls.get_parameter(name).validate_value(_resolve_argument(value), cls.__name__)
        for name, value in cls.bind_arguments(form.arguments, keywords).items()
    }
    return cls, cls.resolve_synonyms(fixed) | names


def label_priors(priors: Mapping[str, Prior | str] | Iterable[Prior | str], caller: str) -> dict[str, Prior]:
    """Return priors or text forms as priors, labeled by their keys or else by their titles."""
    if isinstance(priors, str) or not isinstance(priors, Iterable):
        raise InputError(f"{caller} takes a list of priors, or a dict of them, not {reprlib.repr(priors)}")
    labeled: dict[str, Prior] = {}
    named = series_to_dict(priors)
    for key, value in named.items() if isinstance(named, Mapping) else ((None, item) for item in priors):
        prior = as_prior(value)
        title = prior.report.title if prior.report else repr(prior)
        label = truncate_middle(title, MAX_LABEL_LENGTH) if key is None else str(key)
        labeled[f"{label} ({len(labeled) + 1})" if label in labeled else label] = prior
    if not labeled:
        raise InputError(f"{caller} needs at least one prior")
    return labeled


def strip_report_sources(prior: Prior) -> Prior:
    """Return `prior` without its own sources, so that a chain of updates does not retain every step."""
    return prior.with_report(prior.report and dataclasses.replace(prior.report, sources={}))
