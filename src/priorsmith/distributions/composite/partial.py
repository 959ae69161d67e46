"""Shifted, zero-inflated and truncated families whose parameters are still to be fitted."""

import math
import re
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import special

from ...beliefs.forms import CallForm, parse_call_form
from ...errors import InputError
from ...numerics.arrays import Array, Values
from ...supports import IntegerRange, Interval, format_exact_number
from ..base import Distribution
from ..families import Family
from ..families.parameters import FINITE, INTEGER, Parameter, Parameterization, RangeCondition
from ..parametric import ParametricPrior
from ..registry import find_family
from .truncated import Truncated
from .zero_inflated import ZeroInflated

#: A family, the values of its fixed parameters, and the interval to which its name truncates it.
type PartialFamily = tuple[type[ParametricPrior], dict[str, Any], Interval | None]

ZERO = Parameter(
    "zero",
    "the probability of an extra zero",
    "shape",
    RangeCondition("a number from 0 up to but not including 1", 0.0, math.nextafter(1, 0), closed=True),
    keyword=True,
)
#: The initial value of a free `zero`.
INITIAL_ZERO = 0.25
#: The roles of the parameters to which a shift of the quantity is added.
POSITION_ROLES = ("location", "end", "bound")

_PREFIX = re.compile(r"(?i)(?:(truncated)|zero[\W_]*inflated)[\W_]*(.*)")
_BARE_ARGUMENT = re.compile(r"(?i)(?:(?<=truncated)|(?<=inflated))\s*\(\s*([^\W\d][\w\s.'-]*)(?=[,)])")


class DerivedFamily(Family):
    """A family whose members are composites of the members of `base`. It serves fits and models."""

    base: ClassVar[type[Family]]
    #: The amount that is added to a draw from `base`.
    shift: ClassVar[float] = 0.0

    def __init_subclass__(cls) -> None:
        super(Family, cls).__init_subclass__()  # It is not registered as a named family.

    @classmethod
    def derive_from(cls, base: type[Family], name: str, **attributes: object) -> type[Family]:
        inherited = {
            key: getattr(base, key) for key in ("declared", "synonyms", "alternatives", "typical", "story")
        }
        return type(name, (cls,), inherited | {"base": base, "widest": base.widest} | attributes)

    @cached_property
    def inner(self) -> Family:
        return self.base.from_unchecked_values(*self.values[: len(self.base.declared)])

    @abstractmethod
    def build_composite(self) -> Distribution:
        """Return this member as a public prior."""

    def _build_inner(self) -> Distribution:
        inner = self.base(**self.inner.parameters)
        return inner.build_composite() if isinstance(inner, DerivedFamily) else inner

    def _validate_parameters(self) -> str | None:
        return self.inner._validate_parameters()


class ShiftedFamily(DerivedFamily):
    """f(x) = base(x - shift)."""

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        return cls.base.start(mean - cls.shift, sd, fixed)

    def build_composite(self) -> Distribution:
        return self._build_inner() + self.shift if self.shift > 0 else self._build_inner() - abs(self.shift)

    def _get_support_bounds(self) -> tuple[Values, Values]:
        lower, upper = self.inner._get_support_bounds()
        return lower + self.shift, upper + self.shift

    def _get_quadrature_edges(self) -> Array | None:
        edges = self.inner._get_quadrature_edges()
        return None if edges is None else edges + self.shift

    def _unshift(self, x: Array) -> Array:
        """Return `x - shift`, which rounding must not move below the support."""
        return np.asarray(np.maximum(x - self.shift, self.inner._get_support_bounds()[0]))

    def _logpdf(self, x: Array) -> Values:
        return self.inner._logpdf(self._unshift(x))

    def _cdf(self, x: Array) -> Values:
        return self.inner._cdf(self._unshift(x))

    def _sf(self, x: Array) -> Values:
        return self.inner._sf(self._unshift(x))

    def _ppf(self, p: Array) -> Values:
        return self.inner._ppf(p) + self.shift

    def _isf(self, p: Array) -> Values:
        return self.inner._isf(p) + self.shift

    def _mean(self) -> Values:
        return self.inner._mean() + self.shift

    def _mode(self) -> Values:
        return self.inner._mode() + self.shift

    def _var(self) -> Values:
        return self.inner._var()

    def _skewness(self) -> Values:
        return self.inner._skewness()

    def _kurtosis(self) -> Values:
        return self.inner._kurtosis()

    def _entropy(self) -> Values:
        return self.inner._entropy()


class ZeroInflatedFamily(DerivedFamily):
    """p(k) = zero [k = 0] + (1 - zero) base(k)."""

    zero: Values

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        zero = fixed.get("zero", INITIAL_ZERO)
        return *cls.base.start(mean / (1 - zero), sd, fixed), zero

    def __getattr__(self, name: str) -> Any:
        """Read the parameters of the base's other parameterizations."""
        return (
            getattr(self.inner, name) if name in self._parameters_by_name else super().__getattribute__(name)
        )

    def build_composite(self) -> Distribution:
        return ZeroInflated(self._build_inner(), self.zero)

    def _get_support_bounds(self) -> tuple[Values, Values]:
        return 0.0, self.inner._get_support_bounds()[1]

    def _evaluate_inner(self, method: str, x: Array, value_below: float) -> Values:
        """Return the base's `method` at `x`, which may lie below the base's support."""
        lower = self.inner._get_support_bounds()[0]
        return np.where(x < lower, value_below, getattr(self.inner, method)(np.maximum(x, lower)))

    def _logpdf(self, x: Array) -> Values:
        log_mass = np.log1p(-self.zero) + self._evaluate_inner("_logpdf", x, -np.inf)
        return np.where(x == 0, np.logaddexp(np.log(self.zero), log_mass), log_mass)

    def _cdf(self, x: Array) -> Values:
        return self.zero + (1 - self.zero) * self._evaluate_inner("_cdf", x, 0.0)

    def _sf(self, x: Array) -> Values:
        return (1 - self.zero) * self._evaluate_inner("_sf", x, 1.0)

    def _estimate_quantile(self, p: Array, *, upper: bool) -> Values:
        above = (p if upper else 1 - p) / (1 - self.zero)
        return np.where(above < 1, self.inner._isf(np.where(above < 1, above, 0.5)), 0.0)

    def _compute_central_moment(self, order: int) -> Values:
        """Combine the point at 0 with the base's moments about the mean, by the binomial theorem."""
        inner, offset, sd = self.inner, self.zero * self.inner._mean(), np.sqrt(self.inner._var())
        moments = [
            1.0,
            0.0,
            sd**2,
            *(f() * sd**k for k, f in [(3, inner._skewness), (4, inner._kurtosis)][: order - 2]),
        ]
        shifted = sum(
            math.comb(order, k) * moment * offset ** (order - k) for k, moment in enumerate(moments)
        )
        return self.zero * (-self._mean()) ** order + (1 - self.zero) * shifted

    def _mean(self) -> Values:
        return (1 - self.zero) * self.inner._mean()

    def _var(self) -> Values:
        return self._compute_central_moment(2)

    def _skewness(self) -> Values:
        return self._compute_central_moment(3) / self._var() ** 1.5

    def _kurtosis(self) -> Values:
        return self._compute_central_moment(4) / self._var() ** 2

    def _mode(self) -> Values:
        mode = self.inner._mode()
        return np.where(self._logpdf(0 * mode) >= self._logpdf(mode), 0.0, mode)

    def _entropy(self) -> Values:
        """Scale every term of the base's entropy by `1 - zero`, and replace the term for 0."""
        weight, at_zero = (
            1 - self.zero,
            np.exp(self._evaluate_inner("_logpdf", np.asarray(0 * self.zero), -np.inf)),
        )
        change = special.entr(self.zero + weight * at_zero) - special.entr(weight * at_zero)
        return weight * self.inner._entropy() + special.entr(weight) + change


class TruncatedFamily(DerivedFamily):
    """f(x) = base(x) / P(truncation). Its summaries need scalar parameters."""

    truncation: ClassVar[Interval]

    def build_composite(self) -> Distribution:
        return Truncated(self._build_inner(), self.truncation.lower, self.truncation.upper)

    def _get_support_bounds(self) -> tuple[Values, Values]:
        lower, upper = self.inner._get_support_bounds()
        start, end = self.truncation.lower, self.truncation.upper
        start, end = (np.ceil(start), np.floor(end)) if self.discrete else (start, end)
        return np.maximum(lower, start), np.minimum(upper, end)

    def _compute_tails(self, x: Values) -> tuple[Values, Values]:
        """Return the base's cdf and sf at `x`, which may lie outside its support."""
        lower, upper = self.inner._get_support_bounds()
        is_below, is_above, x = (
            x < lower if self.discrete else x <= lower,
            x >= upper,
            np.clip(x, lower, upper),
        )
        x = np.where(np.isfinite(x), x, np.clip(0.0, lower, upper))
        cdf = np.where(is_below, 0.0, np.where(is_above, 1.0, self.inner._cdf(x)))
        return cdf, np.where(is_below, 1.0, np.where(is_above, 0.0, self.inner._sf(x)))

    @cached_property
    def _end_tails(self) -> tuple[tuple[Values, Values], tuple[Values, Values]]:
        lower, upper = self._get_support_bounds()
        return self._compute_tails(lower - self.discrete), self._compute_tails(upper)

    @staticmethod
    def _compute_mass(start: tuple[Values, Values], end: tuple[Values, Values]) -> Values:
        return np.where(start[0] < 0.5, end[0] - start[0], start[1] - end[1])

    def _get_valid_mask(self) -> Values:
        return self.inner._get_valid_mask() & (self._compute_mass(*self._end_tails) > 0)

    def _logpdf(self, x: Array) -> Values:
        return self.inner._logpdf(x) - np.log(self._compute_mass(*self._end_tails))

    def _cdf(self, x: Array) -> Values:
        mass = self._compute_mass(self._end_tails[0], self._compute_tails(x))
        return np.clip(mass / self._compute_mass(*self._end_tails), 0, 1)

    def _sf(self, x: Array) -> Values:
        mass = self._compute_mass(self._compute_tails(x), self._end_tails[1])
        return np.clip(mass / self._compute_mass(*self._end_tails), 0, 1)

    def _ppf(self, p: Array) -> Values:
        (below, _), (_, above), mass = *self._end_tails, self._compute_mass(*self._end_tails)
        cdf, sf = below + p * mass, above + (1 - p) * mass
        x = np.where(cdf < 0.5, self.inner._ppf(np.minimum(cdf, 0.5)), self.inner._isf(np.minimum(sf, 0.5)))
        return np.clip(x, *self._get_support_bounds())

    def _mean(self) -> Values:
        return self.build_composite().mean()

    def _var(self) -> Values:
        return self.build_composite().var()

    def _skewness(self) -> Values:
        return self.build_composite().skewness()

    def _kurtosis(self) -> Values:
        return self.build_composite().kurtosis()

    def _mode(self) -> Values:
        return self.build_composite().mode()

    def _entropy(self) -> Values:
        return self.build_composite().entropy()


@cache
def derive_family(base: type[Family], is_inflated: bool, truncation: Interval | None) -> type[Family]:
    """Return `base`, zero-inflated and then truncated as requested."""
    family = _inflate_family(base) if is_inflated else base
    if truncation is None:
        return family
    kind = IntegerRange if family.widest.discrete else Interval
    lower, upper = max(family.widest.lower, truncation.lower), min(family.widest.upper, truncation.upper)
    widest = kind(*((np.ceil(lower), np.floor(upper)) if kind is IntegerRange else (lower, upper)))
    return TruncatedFamily.derive_from(family, family.__name__, truncation=truncation, widest=widest)


def _inflate_family(base: type[Family]) -> type[Family]:
    if not base.widest.discrete or base.widest.lower < 0 or "zero" in base._declared_names:
        raise InputError(f"ZeroInflated needs a family of counts, such as Poisson, not {base.__name__}")

    def extend_alternative(each: Parameterization) -> Parameterization:
        return replace(
            each, parameters=(*each.parameters, ZERO), convert=lambda *v: (*each.convert(*v[:-1]), v[-1])
        )

    return ZeroInflatedFamily.derive_from(
        base,
        f"ZeroInflated{base.__name__}",
        declared=(*base.declared, ZERO),
        alternatives=tuple(map(extend_alternative, base.alternatives)),
        typical=(*base.typical, INITIAL_ZERO),
        widest=IntegerRange(0.0, base.widest.upper),
    )


def _shift_family(base: type[Family], fixed: dict[str, Any], shift: float) -> type[Family]:
    """Return the shifted family. A `base` with a position is its own, and `fixed` is shifted in place."""
    if not any(p.role in POSITION_ROLES for p in base.declared):
        kind = IntegerRange if base.widest.discrete else Interval
        widest = kind(base.widest.lower + shift, base.widest.upper + shift)
        return ShiftedFamily.derive_from(base, base.__name__, shift=shift, widest=widest)
    fixed |= _get_default_bounds(base) | fixed
    fixed |= {
        k: v + shift for k, v in fixed.items() if base.get_parameter(k).role in (*POSITION_ROLES, "mean")
    }
    return base


def _get_default_bounds(family: type[Family]) -> dict[str, float]:
    return {p.name: p.default for p in family.declared if p.role in POSITION_ROLES and p.default is not None}


def unwrap_composite_form(
    form: CallForm, keywords: Mapping[str, object], family: str
) -> tuple[CallForm, dict[str, Any], bool, bool]:
    """Return the innermost form, all keywords, and whether it is truncated and zero-inflated."""
    given = dict(keywords)
    is_truncated = is_inflated = False
    while True:
        if repeated := given.keys() & form.keywords.keys():
            raise InputError(f"{', '.join(sorted(repeated))} is fixed twice in the fit of {family!r}")
        given |= form.keywords
        if not (match := _PREFIX.fullmatch(form.name)):
            break
        if is_inflated or (match[1] and is_truncated):
            raise InputError(f"{family!r:.80} cannot be fitted: write Truncated once, then ZeroInflated once")
        is_truncated, is_inflated = is_truncated or bool(match[1]), not match[1]
        if match[2]:
            form = CallForm(match[2], form.arguments)
        elif form.arguments and isinstance(inner := form.arguments[0], CallForm):
            names = ("lower", "upper") if match[1] else ("zero",)
            if len(form.arguments) > len(names) + 1:
                raise InputError(f"{form.name} takes a family, then {' and '.join(names)}")
            given |= zip(names, form.arguments[1:], strict=False)
            form = inner
        else:
            example = "Truncated(Normal, lower=0)" if match[1] else "ZeroInflated(Poisson, zero=0.3)"
            raise InputError(f"{form.name} needs a family as its first argument, as in {example}")
    return form, given, is_truncated, is_inflated


def parse_composite_family(family: str, keywords: Mapping[str, object]) -> PartialFamily:
    """Parse a form such as `TruncatedNormal(lower=0)`, `ZeroInflated(Poisson)` or `Gamma(shift=1)`.

    `keywords` are further arguments of the form. Parameters are those of the family before it is shifted,
    and `lower` and `upper` of a truncation are those after.
    """
    outer = parse_call_form(_BARE_ARGUMENT.sub(r"(\1()", family))
    form, given, is_truncated, is_inflated = unwrap_composite_form(outer, keywords, family)
    cls = find_family(form.name)
    if not issubclass(cls, Family) or not all(isinstance(p.condition, RangeCondition) for p in cls.declared):
        raise InputError(f"a {cls.__name__} cannot be shifted, truncated or zero-inflated in a fit")
    cls = _inflate_family(cls) if is_inflated else cls
    truncation = pop_truncation(given) if is_truncated else None
    condition = INTEGER if cls.widest.discrete else FINITE
    shift = Parameter("shift", "", "bound", condition).validate_value(given.pop("shift", 0), cls.__name__)
    bound = cls.bind_arguments(form.arguments, given).items()
    fixed = cls.resolve_synonyms({k: cls.get_parameter(k).validate_value(v, cls.__name__) for k, v in bound})
    # Fixed bounds keep a sheet from rescaling the family to the support that truncates it.
    fixed = _get_default_bounds(cls) | fixed if is_truncated else fixed
    return _shift_family(cls, fixed, float(shift)) if shift else cls, fixed, truncation


def pop_truncation(given: dict[str, Any]) -> Interval:
    ends = []
    for name, default in (("lower", -math.inf), ("upper", math.inf)):
        value = given.pop(name, default)
        is_default = isinstance(value, float) and value == default
        ends.append(
            value if is_default else Parameter(name, "", "bound", FINITE).validate_value(value, "Truncated")
        )
    if not ends[0] < ends[1]:
        lower, upper = map(format_exact_number, ends)
        raise InputError(f"Truncated: lower must be below upper, but lower = {lower} and upper = {upper}")
    return Interval(*ends)
