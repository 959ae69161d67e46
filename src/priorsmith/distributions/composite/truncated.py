"""A truncated prior: p(x) = base(x) / P(lower <= X <= upper) inside the range, and 0 outside."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import ClassVar

import numpy as np

from ...errors import InputError
from ...numerics.arrays import Array, Mask, Values
from ...supports import FiniteSet, IntegerRange, Interval, Support, format_exact_number
from ..base import Distribution, TailDistribution, solve_continuous_quantile
from ..expectation import NARROW_INTERVAL_FRACTION
from ..families.family import Family
from ..families.special import log1mexp, replace_where
from ..families.story import Story
from ..quantile_table import sample_by_inversion
from .base import CompositeDistribution, PriorLike, as_univariate

#: The log density is a difference of two logs of this size, which has under eight digits beyond it.
MIN_LOG_MASS = -1e8
#: The relative rounding error of a difference of two of the base's logs.
LOG_ROUNDING_ERROR = 8 * math.ulp(1.0)
#: From this mass on, rejection sampling from the base is faster than inversion.
MIN_ACCEPTANCE_RATE = 0.25
#: A smaller level is subnormal or nearly so, and does not determine a quantile.
MIN_QUANTILE_LEVEL = 1e-300


class Truncated(CompositeDistribution, TailDistribution):
    """The prior `base`, conditional on `lower <= x <= upper`.

    Args:
        base: Any prior in one variable, or its text form.
        lower: The lowest value kept; unbounded by default.
        upper: The highest value kept; unbounded by default.

    Attributes:
        log_mass: The log of the probability that `base` gives to the range.
    """

    story = Story(
        assumes="Values outside the range are impossible, and those inside keep their relative odds.",
        origin="Draw from the base, and throw away every draw that falls outside the range.",
        use="For a hard physical or logical limit. To state beliefs about the result, use fit with support=: "
        "the base's mean and quantiles are not the result's.",
        avoid="If the limit is only unlikely, since no data can ever move the posterior past it; use a thin "
        "tail. Values that are recorded at a limit when they pass it are censored, not truncated.",
        tails="Those of the base on a side that is not cut.",
        conjugate="To whatever its base is conjugate to: the posterior is cut to the same range.",
        relatives="HalfNormal, HalfStudentT and HalfCauchy are their families, centred on 0 and cut there.",
        traits=("bounded",),
    )
    arguments: ClassVar = {
        "base": "any prior in one variable",
        "lower": "the lowest value kept",
        "upper": "the highest",
    }
    example = "Truncated(Normal(1, 2), lower=0, upper=4)"
    base: Distribution
    lower: float
    upper: float
    log_mass: float

    def __init__(self, base: PriorLike, lower: float | None = None, upper: float | None = None) -> None:
        base = as_univariate("Truncated", base)
        lower, upper = _validate_bound("lower", lower, -math.inf), _validate_bound("upper", upper, math.inf)
        if not (lower <= upper if base.discrete else lower < upper):
            raise InputError(f"Truncated needs lower < upper, but lower = {lower:g} and upper = {upper:g}")
        domain = intersect_supports([base.domain], lower, upper)
        if domain is None:
            raise InputError(
                f"nothing is left of {base!r} from lower = {lower:g} to upper = {upper:g}: "
                f"its support is {base.domain}"
            )
        if isinstance(base, Truncated):
            lower, upper, base = max(lower, base.lower), min(upper, base.upper), base.base
        if base.discrete:
            lower = max(lower, domain.lower) if math.isfinite(lower) else lower
            upper = min(upper, domain.upper) if math.isfinite(upper) else upper
        self._set_attributes(base=base, lower=lower, upper=upper, _domain=domain)
        with np.errstate(all="ignore"):
            log_mass = float(base._compute_log_mass(self._exclusive_lower, domain.upper))
        if not log_mass > MIN_LOG_MASS:
            mass = f"too little probability (e^{log_mass:.3g})" if log_mass > -np.inf else "no probability"
            raise InputError(
                f"{base!r} has {mass} from lower = {lower:g} to upper = {upper:g}; "
                "widen the range, or move the prior towards it"
            )
        self._set_attributes(log_mass=log_mass)

    @property
    def _exclusive_lower(self) -> float:
        return math.nextafter(self._domain.lower, -math.inf) if self.discrete else self._domain.lower

    def __repr__(self) -> str:
        bounds = {"lower": self.lower, "upper": self.upper}
        keywords = (f", {name}={format_exact_number(x)}" for name, x in bounds.items() if math.isfinite(x))
        return f"Truncated({self.base!r}{''.join(keywords)})"

    def breaks(self) -> tuple[float, ...]:
        return tuple(x for x in self.base.breaks() if self._domain.lower < x < self._domain.upper)

    def mode(self) -> float:
        # A search locates a very flat maximum, such as a GeneralizedNormal's, less accurately.
        if isinstance(self.base, Family) and self._domain.lower < self.base.mode() < self._domain.upper:
            return self.base.mode()
        return super().mode()

    def _logpdf(self, x: Array) -> Values:
        return self.base.logpdf(x) - self.log_mass

    def _logpdf_compensated(self, anchor: Values, offset: Values) -> Values:
        if len(self.base._get_components()) == 1:
            return super()._logpdf_compensated(anchor, offset)
        log_density = self.base._logpdf_compensated(anchor, offset) - self.log_mass
        return np.where(self._domain.contains(anchor + offset), log_density, -np.inf)

    def _compute_log_fraction(self, x: Array, upper: bool) -> Values:
        bounds = (x, self._domain.upper) if upper else (self._exclusive_lower, x)
        return np.minimum(self.base._compute_log_mass(*bounds) - self.log_mass, 0.0)

    def _log_tail(self, x: Array, upper: bool) -> Values:
        def compute_from_complement(x: Array) -> Values:
            return log1mexp(-self._compute_log_fraction(x, not upper))

        log_tail = self._compute_log_fraction(x, upper)
        return replace_where(log_tail, log_tail > -NARROW_INTERVAL_FRACTION, compute_from_complement, x)

    def _tail(self, x: Array, upper: bool) -> Values:
        return np.exp(self._compute_log_fraction(x, upper))

    def _get_location_hints(self) -> Values:
        return [x for x in self.base._get_location_hints() if self._domain.lower < x < self._domain.upper]

    def _solve_quantile(self, p: Array, *, upper: bool) -> Values:
        if self.discrete:
            return super()._solve_quantile(p, upper=upper)
        x, is_exact = self._compute_base_quantile(p, upper)
        if is_exact.all():
            return x
        p = np.asarray(p)[~is_exact]
        target, noise = np.log(np.minimum(p, 1 - p)), LOG_ROUNDING_ERROR * abs(self.log_mass)

        def snap_log_tail(is_upper: bool, x: Array) -> Array:
            """A residual within the rounding error of the base's logs counts as zero."""
            log_tail = self._log_tail(x, is_upper)
            return np.where(np.abs(log_tail - target) <= noise, target, log_tail)

        tails, bounds = (partial(snap_log_tail, False), partial(snap_log_tail, True)), self.support()
        x[~is_exact] = solve_continuous_quantile(tails, self._logpdf, bounds, p, x[~is_exact], upper=upper)
        return x

    def _estimate_quantile(self, p: Array, *, upper: bool) -> Values:
        return self._compute_base_quantile(p, upper)[0]

    def _compute_base_quantile(self, p: Array, upper: bool) -> tuple[Array, Mask]:
        """Return the quantiles computed through the base, and which of them are free of cancellation."""
        below, above = map(np.asarray, (1 - p, p) if upper else (p, 1 - p))
        mass = math.exp(self.log_mass)
        cdf = self.base.cdf(self._exclusive_lower) + below * mass
        sf = self.base.sf(self._domain.upper) + above * mass
        level, uses_cdf = np.minimum(cdf, sf), cdf <= sf
        x = np.empty(level.shape)
        for side, quantile in ((uses_cdf, self.base.ppf), (~uses_cdf, self.base.isf)):
            if side.any():
                x[side] = quantile(level[side])
        if (underflows := level < MIN_QUANTILE_LEVEL).any():
            x[underflows] = self._estimate_tail_quantile(below[underflows], above[underflows])
        return x, ~underflows & (np.minimum(below, above) * mass >= NARROW_INTERVAL_FRACTION * level)

    def _estimate_tail_quantile(self, below: Array, above: Array) -> Values:
        """Approximate a far tail by an Exponential that starts at the bound nearer the base's bulk."""
        lower, upper = self.support()
        in_left_tail = self.base.logcdf(upper) < self.base.logsf(lower)
        bound, distance = (upper, np.log(below)) if in_left_tail else (lower, -np.log(above))
        return bound + distance * np.exp(self.log_mass - self.base.logpdf(bound))

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        mass, count = math.exp(self.log_mass), int(np.prod(size))
        if mass < MIN_ACCEPTANCE_RATE:
            return sample_by_inversion(self, size, rng)
        accepted = self.base.rvs(0, rng)
        while accepted.size < count:
            expected = (count - accepted.size) / mass
            draws = self.base.rvs(math.ceil(expected + 4 * math.sqrt(expected)), rng)
            accepted = np.append(accepted, draws[(draws >= self.lower) & (draws <= self.upper)])
        return accepted[:count].reshape(size)


def _validate_bound(name: str, value: float | None, default: float) -> float:
    try:
        bound = default if value is None else float(value)
    except TypeError, ValueError:
        bound = math.nan
    if math.isnan(bound):
        raise InputError(f"Truncated needs {name} to be a number, but {name} = {value!r}")
    return bound


def intersect_supports(
    domains: Sequence[Support], lower: float = -math.inf, upper: float = math.inf
) -> Support | None:
    """Return the values from `lower` to `upper` that lie in all `domains`, or None if there are none."""
    lower, upper = max(lower, *(d.lower for d in domains)), min(upper, *(d.upper for d in domains))
    if listed := [domain.values for domain in domains if isinstance(domain, FiniteSet)]:
        values = reduce(lambda kept, domain: kept[domain.contains(kept)], domains, listed[0])
        values = values[(values >= lower) & (values <= upper)]
        return FiniteSet(values) if values.size else None
    if domains[0].discrete:
        lower, upper = float(np.ceil(lower)) + 0.0, float(np.floor(upper))
        return IntegerRange(lower, upper) if upper - lower >= 0 else None
    return Interval(lower, upper) if lower < upper else None
