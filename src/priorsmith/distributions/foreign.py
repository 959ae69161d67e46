"""Frozen SciPy and PreliZ distributions as priors: a named family where they are one, and else a wrapper.

Neither library is imported. An object is recognized by the modules that define its classes.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from ..numerics.arrays import Array, Values
from ..supports import FiniteSet, IntegerRange, Interval, Support
from .base import Distribution, TailDistribution
from .composite import Mixture, Truncated
from .composite.images import COMPARED_LEVELS, STANDARD_VALUES
from .families import FAMILIES, Family, Normal
from .multivariate import MULTIVARIATE_FAMILIES
from .parametric import ParametricPrior
from .prior import Prior
from .registry import find_family, get_foreign_library

#: A family is accepted if its log density agrees with the object's to this. PreliZ's has about nine digits.
LOG_DENSITY_TOLERANCE = 1e-8
#: The most assignments of values to parameters that are tried for one family.
MAX_CANDIDATES = 200
#: The names that SciPy's random variables have for the methods of its frozen distributions.
_RANDOM_VARIABLE_METHODS = {
    "sf": "ccdf",
    "logsf": "logccdf",
    "ppf": "icdf",
    "isf": "iccdf",
    "var": "variance",
}


class ForeignDistribution(TailDistribution):
    """A distribution of another library that is no named family. Its own methods give the values."""

    frozen: Any
    _domain: Support

    def __init__(self, frozen: Any) -> None:
        lower, upper = map(float, _get_support(frozen))
        family, class_names = (
            getattr(frozen, "dist", None),
            " ".join(c.__name__ for c in type(frozen).__mro__),
        )
        is_discrete = "discrete" in class_names.lower() or getattr(frozen, "kind", "") == "discrete"
        domain: Support = (IntegerRange if is_discrete else Interval)(lower, upper)
        if family is not None and hasattr(family, "xk"):
            domain = FiniteSet(family.xk + (lower - family.xk[0]))
        elif is_discrete and lower % 1 > 0:
            raise InputError(
                f"{_format_frozen(frozen)} is not on integers; convert it with loc=0 and add loc"
            )
        self._set_attributes(frozen=frozen, _domain=domain)

    def __repr__(self) -> str:
        return _format_frozen(self.frozen)

    @property
    def domain(self) -> Support:
        return self._domain

    def _call_method(self, name: str, *arguments: Values) -> Values:
        method = getattr(self.frozen, name, None) or getattr(self.frozen, _RANDOM_VARIABLE_METHODS[name])
        return np.asarray(method(*arguments), dtype=float)[()]

    def _logpdf(self, x: Array) -> Values:
        return self._call_method(
            "logpmf" if self.discrete and hasattr(self.frozen, "logpmf") else "logpdf", x
        )

    def _tail(self, x: Array, upper: bool) -> Values:
        return self._call_method("sf" if upper else "cdf", x)

    def _log_tail(self, x: Array, upper: bool) -> Values:
        return self._call_method("logsf" if upper else "logcdf", x)

    def _solve_quantile(self, p: Array, *, upper: bool) -> Values:
        if self.discrete:  # The search applies the tolerance for ties that every prior has.
            return super()._solve_quantile(p, upper=upper)
        return self._call_method("isf" if upper else "ppf", p)

    def mean(self) -> float:
        return float(self._call_method("mean"))

    def var(self) -> float:
        return float(self._call_method("var"))


def _get_support(frozen: Any) -> tuple[Values, Values]:
    lower, upper = frozen.support() if callable(frozen.support) else frozen.support
    if np.size(lower) > 1 or any(np.size(value) > 1 for value in getattr(frozen, "params", ())):
        raise InputError(f"{_format_frozen(frozen)} has arrays as parameters; give one distribution")
    if not lower <= upper:
        raise InputError(f"{_format_frozen(frozen)} has invalid parameters")
    return lower, upper


def _format_frozen(frozen: Any) -> str:
    if not hasattr(frozen, "kwds"):
        return " ".join(str(frozen).split())
    values = [*map(str, frozen.args), *(f"{name}={value}" for name, value in frozen.kwds.items())]
    return f"{frozen.dist.name or 'scipy.stats'}({', '.join(values)})"


@np.errstate(all="ignore")
def convert_foreign(frozen: Any) -> Prior:
    """Return a frozen SciPy distribution, a SciPy random variable or a PreliZ distribution as a prior."""
    name = type(frozen).__name__
    if get_foreign_library(frozen) == "preliz":
        return _convert_preliz(frozen)
    if hasattr(frozen, "kwds"):
        return _convert_frozen(frozen)
    if hasattr(frozen, "components"):
        return Mixture(frozen.components, frozen.weights)
    if hasattr(frozen, "icdf"):
        families = _find_families(name.removeprefix("Standard"))
        values = [
            getattr(frozen, p.name) for each in families for p in each.declared if hasattr(frozen, p.name)
        ]
        return _match_family(frozen, families, values)
    for family in MULTIVARIATE_FAMILIES.values():
        if (native := family.build_example().natives().get("scipy")) and name == f"{native.name}_frozen":
            return family(*(getattr(frozen, key) for key in native.arguments))
    if callable(frozen) and hasattr(frozen, "freeze"):
        if hasattr(frozen, "xk") or not frozen.shapes:
            return _convert_frozen(frozen())
        raise InputError(f"{frozen.name} needs its parameters; write stats.{frozen.name}({frozen.shapes})")
    raise InputError(f"SciPy's {name} has no counterpart among the priors")


def _find_families(name: str) -> list[Any]:
    with contextlib.suppress(InputError):
        return [find_family(name)]
    return []


def _convert_frozen(frozen: Any) -> Distribution:
    """Convert the member with loc=0 and scale=1, and apply `loc` and `scale` to the result."""
    lower, upper = _get_support(frozen)
    generator, shape_names = frozen.dist, (frozen.dist.shapes or "").replace(",", " ").split()
    given = dict(zip([*shape_names, "loc", "scale"], frozen.args, strict=False)) | frozen.kwds
    loc, scale = float(given.get("loc", 0)), float(given.get("scale", 1))
    if type(generator).__module__.startswith("scipy.") and not hasattr(generator, "xk"):
        if generator.name == "truncnorm":
            return Truncated(Normal(loc, scale), lower, upper)
        natives = ((family, family.build_example().natives().get("scipy")) for family in FAMILIES.values())
        families = [family for family, native in natives if native and native.name == generator.name]
        shapes = {name: given[name] for name in shape_names}
        standard = _match_family(generator(**shapes), families, list(shapes.values()), shapes)
        if isinstance(standard, Family) or (standard.discrete and loc):
            return scale * standard + loc
    return ForeignDistribution(frozen)


def _convert_preliz(frozen: Any) -> Prior:
    name, families = type(frozen).__name__, _find_families(type(frozen).__name__.removesuffix("Scaled"))
    if name == "Mixture":
        return Mixture(frozen.dist, None if frozen.params[-1] is None else frozen.weights)
    if not frozen.is_frozen:
        raise InputError(f"PreliZ's {name} needs its parameters")
    if name.startswith("Truncated"):
        base = frozen.dist if name == "Truncated" else Normal(frozen.mu, frozen.sigma)
        return Truncated(base, frozen.lower, frozen.upper)
    if "multivariate" in frozen.kind or name == "Categorical":
        family: type[ParametricPrior] = find_family(name)
        return family(*frozen.params)
    if name in ("Censored", "Hurdle") and frozen.kind == "continuous":
        raise InputError(f"PreliZ's {name} has both a density and point masses, which a prior cannot have")
    # `params` holds the parameterization that the user chose, and the first one is the conventional one.
    names = getattr(frozen, "parametrizations", [frozen.param_names])[0]
    return _match_family(frozen, families, [getattr(frozen, key) for key in names] if families else ())


def _match_family(
    frozen: Any, families: Sequence[type[Family]], values: Sequence[Values], keywords: object = None
) -> Distribution:
    """Return the member of one of `families` that has the density of `frozen`, or else a wrapper."""
    wrapper = ForeignDistribution(frozen)
    for family in families:
        for arguments in _iter_arguments(family, list(map(float, values)), wrapper.support(), keywords):
            with contextlib.suppress(InputError):
                member = family(**arguments)
                x = member.ppf(COMPARED_LEVELS)
                expected = member.logpdf(x)
                if np.allclose(wrapper.logpdf(x), expected, LOG_DENSITY_TOLERANCE, LOG_DENSITY_TOLERANCE):
                    return member
    return wrapper


def _iter_arguments(
    family: type[Family], values: list[float], support: tuple[float, float], keywords: Any
) -> Iterator[dict[str, Any]]:
    """Yield the ways to fill the parameters with `values`, since libraries differ in order and convention."""
    if keywords:
        yield keywords
    ends = iter(support)
    choices = []
    for index, parameter in enumerate(family.declared):
        standard = [STANDARD_VALUES[parameter.role]] if parameter.role in STANDARD_VALUES else []
        options = [*values[index : index + 1], *standard, *values]
        if parameter.role == "shape" or len(values) == 1:
            options += [*(-value for value in values), *(1 / value for value in values if value)]
            options += [-values[0] / values[-1]] if values and values[-1] else []
        choices.append([next(ends)] if parameter.role in ("end", "bound") else dict.fromkeys(options))
    # Combinations of the likelier choices come first.
    ranked = sorted(itertools.product(*map(enumerate, choices)), key=lambda row: sum(rank for rank, _ in row))
    for row in ranked[:MAX_CANDIDATES]:
        yield {parameter.name: value for parameter, (_, value) in zip(family.declared, row, strict=True)}
