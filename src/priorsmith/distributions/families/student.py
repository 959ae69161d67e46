"""Student's t, the Cauchy, and their upper halves."""

import math
from collections.abc import Mapping

import numpy as np
from scipy import special

from ...numerics.arrays import Array, Values
from ...supports import POSITIVE, Support, format_exact_number
from ..base import solve_continuous_quantile
from ..native import NativeCalls
from .bases import (
    LocationScaleFamily,
    Moments,
    MomentsFamily,
    StandardSummary,
    TailFamily,
    convert_raw_moments,
    mask_divergent_moment,
)
from .exponential_family import Feature, NaturalTerms
from .parameters import MEAN, SD, Parameter, Parameterization, declare_moments
from .special import (
    HALF_LOG_2PI,
    LOG_2,
    MIN_INVERTIBLE_TAIL,
    UNDERFLOW_THRESHOLD,
    beta_continued_fraction,
    beta_tail,
    find_positive_root,
    log1p_square,
    log_minus_digamma,
    replace_where,
    select_where,
    stirling_error,
)
from .story import Story, format_standardized
from .symmetric import CENTER, SymmetricFamily

NU = Parameter("nu", "the degrees of freedom: the fewer, the heavier the tails", "shape", fit_minimum=1.0)
#: A fit starts from tails that are heavy, but leave a finite variance.
INITIAL_NU = 5.0
#: Beyond this, t² is near overflow. Below its inverse, the density is flat and t² near underflow.
OVERFLOW_THRESHOLD = 1e100
#: Below this, (1 - p) / 2 keeps fewer than twelve digits of p.
CANCELLATION_THRESHOLD = 1e-4
#: With fewer degrees of freedom than this, a chi-squared draw can underflow.
MIN_DIRECT_SAMPLING_NU = 0.1
#: Below this t², SciPy's inverse loses digits for some whole degrees of freedom.
CENTRAL_T_SQUARED_THRESHOLD = 1e-3


def _logpdf_at_zero(nu: Values) -> Values:
    """Return the standard t's log density at 0: log Γ((nu + 1) / 2) - log Γ(nu / 2) - log(nu π) / 2."""
    a = nu / 2
    return a * np.log1p(1 / nu) - 0.5 - HALF_LOG_2PI + stirling_error(a + 0.5) - stirling_error(a)


def _standard_logpdf(t: Values, nu: Values) -> Values:
    return _logpdf_at_zero(nu) - (nu + 1) / 2 * log1p_square(t, nu)


def _to_beta_arguments(t: Values, nu: Values) -> tuple[Values, Values]:
    """Return nu / (nu + t²), which is Beta(nu / 2, 1 / 2), and its complement."""
    ratio = t * t / nu
    return 1 / (1 + ratio), 1 / (1 + 1 / ratio)


def _log_far_tail(t: Values, nu: Values) -> Values:
    fraction = beta_continued_fraction(*_to_beta_arguments(t, nu), nu / 2, 0.5)
    return np.fmax(_standard_logpdf(t, nu) + np.log(t) - np.log(2 * fraction), -np.inf)


def _standard_sf(t: Values, nu: Values) -> Values:
    return replace_where(
        special.stdtr(nu, -t), t > OVERFLOW_THRESHOLD, lambda t, nu: np.exp(_log_far_tail(t, nu)), t, nu
    )


def _standard_logsf(t: Values, nu: Values) -> Values:
    tail = _standard_sf(t, nu)
    return replace_where(np.log(tail), tail < UNDERFLOW_THRESHOLD, _log_far_tail, t, nu)


def _standard_isf(q: Values, nu: Values) -> Values:
    """Return the t with P(T > t) = q, for q <= 1/2."""

    def solve(q: Values, nu: Values, start: Values) -> Values:
        tails = (lambda t: np.log1p(-_standard_sf(t, nu))), (lambda t: _standard_logsf(t, nu))
        return solve_continuous_quantile(
            tails, lambda t: _standard_logpdf(t, nu), (0.0, math.inf), q, start, upper=True
        )

    def invert_far(q: Values, nu: Values, t: Values) -> Values:
        power_law = np.exp((_logpdf_at_zero(nu) - np.log(q * np.sqrt(nu))) / nu + np.log(nu) / 2)
        return replace_where(power_law, power_law < OVERFLOW_THRESHOLD, solve, q, nu, np.fmin(t, power_law))

    def invert_central(q: Values, nu: Values) -> Values:
        share = special.betaincinv(0.5, nu / 2, 1 - 2 * q)
        return np.sqrt(nu * share / (1 - share))

    t: Values = abs(special.stdtrit(nu, q))
    t = replace_where(t, t * t < CENTRAL_T_SQUARED_THRESHOLD * np.minimum(nu, 1), invert_central, q, nu)
    return replace_where(t, (q < MIN_INVERTIBLE_TAIL) | ~(t < OVERFLOW_THRESHOLD), invert_far, q, nu, t)


def _sample_standard_t(nu: Values, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
    if np.min(nu) > MIN_DIRECT_SAMPLING_NU:
        return rng.standard_t(nu, size)
    # Gamma(a) is Gamma(a + 1) exp(-E / a) for an Exponential E, which keeps it from underflowing.
    root = np.sqrt(nu / 2 / rng.standard_gamma(nu / 2 + 1, size))
    return rng.standard_normal(size) * root * np.exp(rng.standard_exponential(size) / nu)


def _mean_log_kernel(nu: Values) -> Values:
    """Return E[log(1 + t² / nu)] = ψ((nu + 1) / 2) - ψ(nu / 2)."""
    return np.log1p(1 / nu) + log_minus_digamma(nu / 2) - log_minus_digamma((nu + 1) / 2)


def _standard_entropy(nu: Values) -> Values:
    return (nu + 1) / 2 * _mean_log_kernel(nu) - _logpdf_at_zero(nu)


def _convert_kernel_terms(terms: NaturalTerms) -> tuple[Values, Values, Values]:
    weight, center, constant = terms[Feature.LOG_QUADRATIC]
    nu = -2 * weight - 1
    return nu, center, np.sqrt(constant / nu)


def _get_kernel_expectation(nu: float, mu: float, sigma: float) -> dict[str, Values]:
    square = f"{format_standardized(mu, sigma)}^2 / {format_exact_number(nu)}"
    return {f"E[log(1 + {square})]": _mean_log_kernel(nu)}


class StudentT(SymmetricFamily):
    """f(x) is proportional to (1 + z² / nu)^(-(nu + 1) / 2), with z = (x - mu) / sigma."""

    declared = (
        NU,
        CENTER,
        Parameter("sigma", "the scale; the sd is larger, and finite only for nu > 2", "scale"),
    )
    alternatives = (
        Parameterization(
            (NU, MEAN, SD),
            lambda nu, mean, sd: (nu, mean, sd * np.sqrt(1 - 2 / nu)),
            "it has an sd only if nu is above 2",
        ),
    )
    aliases = ("t", "student", "student's t", "t student")
    typical = (4.0, 0.0, 1.0)
    statistics = (Feature.LOG_QUADRATIC, Feature.LINEAR)
    standard = (("mu", 0.0), ("sigma", 1.0))
    native_calls = NativeCalls(
        "t(df=nu, loc=mu, scale=sigma)",
        "(nu, mu, sigma)",
        "(df=nu, loc=mu, scale=sigma)",
        "student_t(nu, mu, sigma)",
    )
    story = Story(
        assumes="You know a centre and a rough scale, and allow that the scale may be badly wrong.",
        origin="A Normal whose variance is itself uncertain (InverseGamma).",
        use="For a prior that gives way when the data disagree with it. Nu from 3 to 7 is usual.",
        avoid="With nu at most 2 it has no variance, and at most 1 no mean. If the data are weak and "
        "huge values are absurd, use Normal.",
        tails="A power law: the chance of a miss beyond x falls like x to the -nu.",
        conjugate="It is the posterior of a Normal mean when the variance is unknown too.",
        relatives="Cauchy when nu is 1, and Normal in the limit of large nu.",
        traits=("symmetric", "heavy-tailed", "maximum-entropy"),
    )
    nu: float
    sigma: float

    def _store_values(self, values: tuple[Values, ...]) -> None:
        super()._store_values(values)
        self._set_attributes(scale=self.sigma)

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        nu = fixed.get("nu", INITIAL_NU)
        return nu, mean, sd * math.sqrt(1 - 2 / max(nu, 3.0))

    def _logpdf(self, x: Array) -> Values:
        return _standard_logpdf(self._standardize(x), self.nu) - np.log(self.sigma)

    def _right_tail(self, t: Array) -> Values:
        return _standard_sf(t, self.nu)

    def _log_right_tail(self, t: Array) -> Values:
        return _standard_logsf(t, self.nu)

    def _invert_right_tail(self, q: Array) -> Values:
        return _standard_isf(q, self.nu)

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return self.mu + self.sigma * _sample_standard_t(self.nu, size, rng)

    def _mean(self) -> Values:
        return select_where(self.nu > 1, self.mu, np.nan)

    def _var(self) -> Values:
        var = mask_divergent_moment(self.nu, 2, self.sigma**2 * self.nu / (self.nu - 2))
        return select_where(self.nu > 1, var, np.nan)

    def _skewness(self) -> Values:
        return select_where(self.nu > 3, 0.0, np.nan)

    def _kurtosis(self) -> Values:
        return mask_divergent_moment(self.nu, 4, 3 + 6 / (self.nu - 4))

    def _entropy(self) -> Values:
        return _standard_entropy(self.nu) + np.log(self.sigma)

    @classmethod
    def convert_natural_terms(cls, terms: NaturalTerms, support: Support) -> tuple[Values, ...]:
        return _convert_kernel_terms(terms)

    def _get_maxent_expectations(self) -> dict[str, Values]:
        return _get_kernel_expectation(self.nu, self.mu, self.sigma)

    def get_analytic_radius(self) -> float | None:
        return min(math.sqrt(self.nu), math.pi) * self.sigma


def _half_t_mean(nu: Values) -> Values:
    return mask_divergent_moment(nu, 1, 2 * np.exp(_logpdf_at_zero(nu)) / (1 - 1 / nu))


def _half_t_from_moments(mean: Values, sd: Values) -> tuple[Values, Values]:
    def compute_moment_ratio(excess_nu: Values) -> Values:
        """Return E[x]² / E[x²] at nu = 2 + excess_nu."""
        return _half_t_mean(2 + excess_nu) ** 2 * excess_nu / (2 + excess_nu)

    nu = 2 + find_positive_root(compute_moment_ratio, 1 / (1 + (sd / mean) ** 2), 1.0)
    return nu, mean / _half_t_mean(nu)


class HalfStudentT(MomentsFamily):
    """The absolute value of StudentT(nu, 0, sigma)."""

    declared = (NU, Parameter("sigma", "the scale of the StudentT that is folded", "scale"))
    alternatives = declare_moments(_half_t_from_moments, "sd must be above 0.7555 times the mean")
    aliases = ("half t", "half student", "half student's t")
    widest = POSITIVE
    typical = (4.0, 1.0)
    statistics = (Feature.LOG_QUADRATIC,)
    standard = (("sigma", 1.0),)
    native_calls = NativeCalls(
        "t(df=nu, scale=sigma) T[0,]",
        "(nu, sigma)",
        "StudentT(df=nu, loc=0, scale=sigma) T[0,]",
        "student_t(nu, mu=0, sigma) T[0,]",
    )
    story = Story(
        assumes="The quantity is positive and may be near 0, and your idea of its size may be badly wrong.",
        origin="The size of a StudentT error, with its sign dropped.",
        use="For a standard deviation whose scale you can guess but not bound. Nu of 3 or 4 is usual.",
        avoid="With few groups the data will not rein in its tail; use HalfNormal or Exponential there.",
        tails="A power law: the chance of a value beyond x falls like x to the -nu.",
        relatives="HalfCauchy when nu is 1, and HalfNormal in the limit of large nu.",
        traits=("skewed", "heavy-tailed", "scale-prior", "maximum-entropy"),
    )
    nu: float
    sigma: float

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        return fixed.get("nu", INITIAL_NU), mean

    def _logpdf(self, x: Array) -> Values:
        return _standard_logpdf(x / self.sigma, self.nu) + np.log(2 / self.sigma)

    def _cdf(self, x: Array) -> Values:
        t, nu = x / self.sigma, self.nu
        complement, share = _to_beta_arguments(t, nu)
        cdf = beta_tail(share, complement, 0.5, nu / 2)
        cdf = replace_where(cdf, t > OVERFLOW_THRESHOLD, lambda t, nu: 1 - 2 * _standard_sf(t, nu), t, nu)
        is_flat = t < 1 / OVERFLOW_THRESHOLD
        return replace_where(cdf, is_flat, lambda t, nu: 2 * t * np.exp(_logpdf_at_zero(nu)), t, nu)

    def _sf(self, x: Array) -> Values:
        return 2 * _standard_sf(x / self.sigma, self.nu)

    def _logsf(self, x: Array) -> Values:
        cdf = self._cdf(x)
        return select_where(cdf < 0.5, np.log1p(-cdf), LOG_2 + _standard_logsf(x / self.sigma, self.nu))

    def _ppf(self, p: Array) -> Values:
        t = _standard_isf((1 - p) / 2, self.nu) * (p > MIN_INVERTIBLE_TAIL)
        t = np.maximum(t, 0.5 * p * np.exp(-_logpdf_at_zero(self.nu)))
        return self._refine_quantiles(self.sigma * t, p, p < CANCELLATION_THRESHOLD, upper=False)

    def _isf(self, p: Array) -> Values:
        x = self.sigma * _standard_isf(p / 2, self.nu)
        return self._refine_quantiles(x, p, p > 1 - CANCELLATION_THRESHOLD, upper=True)

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return self.sigma * abs(_sample_standard_t(self.nu, size, rng))

    def _compute_moments(self) -> Moments:
        nu, first = self.nu, _half_t_mean(self.nu)
        second = mask_divergent_moment(nu, 2, nu / (nu - 2))
        third = select_where(nu > 3, 2 * first * nu / (nu - 3), np.inf)
        fourth = select_where(nu > 4, 3 * second * nu / (nu - 4), np.inf)
        return convert_raw_moments((first, second, third, fourth), self.sigma)

    def _mode(self) -> Values:
        return 0.0

    def _entropy(self) -> Values:
        return _standard_entropy(self.nu) + np.log(self.sigma / 2)

    @classmethod
    def convert_natural_terms(cls, terms: NaturalTerms, support: Support) -> tuple[Values, ...]:
        nu, _, sigma = _convert_kernel_terms(terms)
        return nu, sigma

    def _get_maxent_expectations(self) -> dict[str, Values]:
        return _get_kernel_expectation(self.nu, 0.0, self.sigma)


def _tan_half_pi(share: Values, complement: Values) -> Values:
    """Return tan(share π / 2), where share + complement = 1."""
    tangent = np.tan(math.pi / 2 * np.minimum(share, complement))
    return select_where(share < complement, tangent, 1 / tangent)


class Cauchy(LocationScaleFamily, SymmetricFamily):
    """f(x) = 1 / (π scale (1 + z²)), with z = (x - mu) / scale."""

    declared = (CENTER, Parameter("scale", "the distance from the centre to either quartile", "scale"))
    aliases = ("lorentz", "lorentzian")
    statistics = (Feature.LOG_QUADRATIC,)
    summary = StandardSummary(np.nan, np.nan, math.log(4 * math.pi), mean=np.nan, skewness=np.nan)
    native_calls = NativeCalls(
        "cauchy(loc=mu, scale)", "(alpha=mu, beta=scale)", "(loc=mu, scale)", "cauchy(mu, scale)"
    )
    story = Story(
        assumes="You know the quartiles, and would not be shocked by a value a hundred times further out.",
        origin="The ratio of two independent centred Normals, or where a beam at a random angle hits a wall.",
        use="When the data must be free to overrule the prior entirely.",
        avoid="It has no mean or variance, and averages of its draws do not settle down or become Normal. "
        "StudentT with nu from 3 to 7 is nearly as forgiving, and easier to sample.",
        tails="Extremely heavy: 6.3% lies more than 10 scales out, and 0.64% more than 100.",
        relatives="StudentT with nu = 1. The average of Cauchy draws is the same Cauchy.",
        traits=("symmetric", "heavy-tailed", "maximum-entropy"),
    )

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        return mean, sd / 2

    def _logpdf(self, x: Array) -> Values:
        return -np.log(math.pi * self.scale) - log1p_square(self._standardize(x))

    def _tail(self, x: Array, upper: bool) -> Values:
        return self._right_tail((x - self.mu if upper else self.mu - x) / self.scale)

    def _right_tail(self, t: Array) -> Values:
        return np.arctan2(1, t) / math.pi

    def _invert_right_tail(self, q: Array) -> Values:
        return _tan_half_pi(1 - 2 * q, 2 * q)

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return self.mu + self.scale * np.tan(math.pi * (rng.random(size) - 0.5))

    @classmethod
    def convert_natural_terms(cls, terms: NaturalTerms, support: Support) -> tuple[Values, ...]:
        _, center, scale_squared = terms[Feature.LOG_QUADRATIC]
        return center, np.sqrt(scale_squared)

    def _get_maxent_expectations(self) -> dict[str, Values]:
        return {f"E[log(1 + {format_standardized(self.mu, self.scale)}^2)]": 2 * LOG_2}

    def get_analytic_radius(self) -> float | None:
        return self.scale


class HalfCauchy(LocationScaleFamily, TailFamily):
    """f(x) = 2 / (π scale (1 + (x / scale)²)), for x >= 0."""

    declared = (Parameter("scale", "the median", "scale"),)
    widest = POSITIVE
    statistics = (Feature.LOG_QUADRATIC,)
    summary = StandardSummary(np.inf, np.nan, math.log(2 * math.pi), mean=np.inf, skewness=np.nan)
    native_calls = NativeCalls("halfcauchy(scale)", "(beta=scale)", "(scale)", "cauchy(mu=0, scale) T[0,]")
    story = Story(
        assumes="The quantity is positive, and could be near 0 or a hundred times its median.",
        origin="The ratio of two independent HalfNormals.",
        use="For the local scales of a horseshoe prior, or an sd that many groups will pin down.",
        avoid="Its mean is infinite, and weak data leave absurd values in the posterior. "
        "HalfNormal, Exponential or HalfStudentT is usually safer.",
        tails="Extremely heavy: 6.3% lies beyond 10 times the median.",
        relatives="HalfStudentT with nu = 1. Its reciprocal is HalfCauchy too.",
        traits=("skewed", "heavy-tailed", "scale-prior", "maximum-entropy"),
    )
    scale: float

    def _logpdf(self, x: Array) -> Values:
        return -np.log(math.pi / 2 * self.scale) - log1p_square(x / self.scale)

    def _tail(self, x: Array, upper: bool) -> Values:
        return 2 / math.pi * np.arctan(self.scale / x if upper else x / self.scale)

    def _invert_tail(self, p: Array, upper: bool) -> Values:
        return self.scale * (_tan_half_pi(1 - p, p) if upper else _tan_half_pi(p, 1 - p))

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return self.scale * np.tan(math.pi / 2 * rng.random(size))

    @classmethod
    def convert_natural_terms(cls, terms: NaturalTerms, support: Support) -> tuple[Values, ...]:
        return (np.sqrt(terms[Feature.LOG_QUADRATIC].constant),)

    def _get_maxent_expectations(self) -> dict[str, Values]:
        return {f"E[log(1 + {format_standardized(0.0, self.scale)}^2)]": 2 * LOG_2}
