"""Families that are symmetric about a location, with tails no heavier than exponential."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from scipy import special

from ...numerics.arrays import Array, Values
from ...supports import REAL_LINE, Support, format_exact_number
from ..native import Draw, NativeCalls
from .bases import LocationScaleFamily, StandardSummary, TailFamily
from .exponential_family import Feature, GammaKernel, Kernel, NaturalTerms, get_common_value
from .parameters import FINITE, MEAN, MEAN_FOR_MU, SD, Parameter, Parameterization, Synonym
from .special import LOG_2, gamma_log_tail, gamma_tail, replace_where, select_where
from .story import Story, format_shifted, format_standardized

CENTER = Parameter("mu", "the centre", "location", FINITE)
#: Below this, exp(-w) is 1 to the last digit.
NEGLIGIBLE_EXPONENT = 1e-17
LOGISTIC_SD = math.pi / math.sqrt(3)


class SymmetricFamily(TailFamily):
    """x = mu + scale * z, for a z that is given by its upper tail."""

    widest = REAL_LINE
    mu: float
    scale: float

    @abstractmethod
    def _right_tail(self, t: Array) -> Values:
        """Return P(z > t), for t >= 0."""

    def _log_right_tail(self, t: Array) -> Values:
        return np.log(self._right_tail(t))

    @abstractmethod
    def _invert_right_tail(self, q: Array) -> Values:
        """Return the t with P(z > t) = q, for q <= 1/2."""

    def _standardize(self, x: Array) -> Values:
        return (x - self.mu) / self.scale

    def _tail(self, x: Array, upper: bool) -> Values:
        z = self._standardize(x)
        tail = self._right_tail(abs(z))
        return select_where(z > 0 if upper else z < 0, tail, 1 - tail)

    def _log_tail(self, x: Array, upper: bool) -> Values:
        z = self._standardize(x)
        log_tail = self._log_right_tail(abs(z))
        return select_where(z > 0 if upper else z < 0, log_tail, np.log1p(-np.exp(log_tail)))

    def _invert_tail(self, p: Array, upper: bool) -> Values:
        offset = self.scale * np.copysign(self._invert_right_tail(np.minimum(p, 1 - p)), p - 0.5)
        return self.mu - offset if upper else self.mu + offset

    def _mean(self) -> Values:
        return self.mu

    def _skewness(self) -> Values:
        return 0.0

    def _mode(self) -> Values:
        return self.mu

    def hdi(self, confidence: float = 0.9) -> tuple[float, float]:
        return self.interval(confidence)


class Laplace(LocationScaleFamily, SymmetricFamily):
    """f(x) = exp(-|x - mu| / scale) / (2 scale)."""

    declared = (CENTER, Parameter("scale", "the mean distance from the centre", "scale"))
    synonyms = (MEAN_FOR_MU, Synonym(SD, "scale", lambda sd: sd / math.sqrt(2)))
    aliases = ("double exponential",)
    statistics = (Feature.POWER, Feature.LINEAR)
    summary = StandardSummary(var=2.0, kurtosis=6.0, entropy=1 + LOG_2)
    native_calls = NativeCalls(
        "laplace(loc=mu, scale)", "(mu, b=scale)", "(loc=mu, scale)", "double_exponential(mu, scale)"
    )
    story = Story(
        assumes="Only a centre and the mean distance from it are known.",
        origin="The difference of two Exponential waits, or a Normal whose variance is itself Exponential.",
        use="For effects that are mostly small and sometimes not. Its posterior mode is the lasso.",
        avoid="Only its posterior mode has exact zeros, not its draws or mean, and it shrinks large "
        "effects too. For real outliers, use StudentT.",
        tails="Exponential: heavier than the Normal's, far lighter than Student's.",
        relatives="GeneralizedNormal with power 1. The distance from its centre is Exponential.",
        traits=("symmetric", "light-tailed", "maximum-entropy"),
    )

    def breaks(self) -> tuple[float, ...]:
        return (self.mu,)

    def _logpdf(self, x: Array) -> Values:
        return -np.log(2 * self.scale) - abs(self._standardize(x))

    def _right_tail(self, t: Array) -> Values:
        return 0.5 * np.exp(-t)

    def _log_right_tail(self, t: Array) -> Values:
        return -t - LOG_2

    def _invert_right_tail(self, q: Array) -> Values:
        return -np.log(2 * q)

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return rng.laplace(self.mu, self.scale, size)

    @classmethod
    def convert_natural_terms(cls, terms: NaturalTerms, support: Support) -> tuple[Values, ...]:
        return terms[Feature.POWER].center, -1 / terms[Feature.POWER].weight

    def _get_maxent_expectations(self) -> dict[str, Values]:
        return {f"E[abs({format_shifted(self.mu)})]": self.scale}

    def get_likelihood_kernel(self, name: str, y: Values) -> Kernel | None:
        return GammaKernel(1.0, abs(y - self.mu), -1.0) if name == "scale" else None

    def _get_fisher_entry(self, first: str, second: str) -> Values | None:
        return self.scale**-2 if first == second else 0.0

    def _combine_members(self, weights: Values) -> tuple[Values, ...] | None:
        return get_common_value(self.mu), 1 / (weights @ (1 / self.scale))

    @classmethod
    def sum_sorted_log_likelihood(cls, y: Array, weights: Array, given: Mapping[str, Values]) -> Values:
        # The likelihood depends only on the mean distance from mu, which cumulative sums give.
        (mu, scale), median = cls.to_declared_values(given), y[y.size // 2]
        counts, sums = (np.cumsum(np.append(0.0, weights * term)) for term in (1.0, y - median))
        below = np.searchsorted(y, mu)
        distance = (mu - median) * (2 * counts[below] - counts[-1]) + sums[-1] - 2 * sums[below]
        return float(counts[-1]) * cls.log_likelihood(distance / counts[-1], {"mu": 0.0, "scale": scale})


class Logistic(LocationScaleFamily, SymmetricFamily):
    """F(x) = 1 / (1 + exp(-z)), with z = (x - mu) / scale."""

    declared = (CENTER, Parameter("scale", "the distance over which the odds grow by a factor e", "scale"))
    synonyms = (MEAN_FOR_MU, Synonym(SD, "scale", lambda sd: sd / LOGISTIC_SD))
    statistics = (Feature.SOFTPLUS, Feature.LINEAR)
    summary = StandardSummary(var=LOGISTIC_SD**2, kurtosis=4.2, entropy=2.0)
    native_calls = NativeCalls(
        "logistic(loc=mu, scale)", "(mu, s=scale)", "(loc=mu, scale)", "logistic(mu, scale)"
    )
    preimages: ClassVar = {"Uniform(0, 1)": "logit(x)"}
    story = Story(
        assumes="The log odds of lying below a value rise in a straight line with that value.",
        origin="The log odds of a uniform probability, or the difference of two Gumbel draws.",
        use="For an intercept on the log-odds scale: Logistic(0, 1) there is flat on the probability.",
        avoid="Its tails are only a little heavier than a Normal's. For outliers, use StudentT.",
        tails="Exponential on both sides.",
        relatives="Close to a StudentT with 7 degrees of freedom in the middle.",
        traits=("symmetric", "light-tailed", "maximum-entropy"),
    )

    def _logpdf(self, x: Array) -> Values:
        t = -abs(self._standardize(x))
        return t - 2 * np.log(1 + np.exp(t)) - np.log(self.scale)

    def _tail(self, x: Array, upper: bool) -> Values:
        return self._right_tail((x - self.mu if upper else self.mu - x) / self.scale)

    def _right_tail(self, t: Array) -> Values:
        return special.expit(-t)

    def _log_right_tail(self, t: Array) -> Values:
        return special.log_expit(-t)

    def _invert_right_tail(self, q: Array) -> Values:
        return -special.logit(q)

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return rng.logistic(self.mu, self.scale, size)

    @classmethod
    def convert_natural_terms(cls, terms: NaturalTerms, support: Support) -> tuple[Values, ...]:
        _, center, rate = terms[Feature.SOFTPLUS]
        return center, 1 / abs(rate)

    def _get_maxent_expectations(self) -> dict[str, Values]:
        return {"mean": self.mu, f"E[log(1 + exp(-{format_standardized(self.mu, self.scale)}))]": 1.0}

    def get_analytic_radius(self) -> float | None:
        return math.pi * self.scale


def _log_absolute_moment(order: int, power: Values) -> Values:
    """Return log E|z|ᵒʳᵈᵉʳ for the standard GeneralizedNormal."""
    return special.gammaln((order + 1) / power) - special.gammaln(1 / power)


def _from_moments(mean: Values, sd: Values, power: Values) -> tuple[Values, ...]:
    return mean, sd * np.exp(-0.5 * _log_absolute_moment(2, power)), power


_POWER = Parameter(
    "power", "the norm in the exponent: 1 is Laplace, 2 Normal, and more is boxier", "shape", fit_minimum=1.0
)


class GeneralizedNormal(SymmetricFamily):
    """f(x) = exp(-|z|^power) / (2 scale Γ(1 + 1/power)), with z = (x - mu) / scale."""

    declared = (CENTER, Parameter("scale", "the distance at which the density falls by e", "scale"), _POWER)
    alternatives = (Parameterization((MEAN, SD, _POWER), _from_moments),)
    aliases = ("generalised normal", "generalized gaussian", "exponential power", "gennorm", "subbotin")
    typical = (0.0, 1.0, 4.0)
    statistics = (Feature.POWER, Feature.LINEAR)
    standard = (("mu", 0.0), ("scale", 1.0))
    native_calls = NativeCalls("gennorm(beta=power, loc=mu, scale)")
    story = Story(
        assumes="Only a centre and the mean of one power of the distance from it are known.",
        origin="A penalty on distance in any norm, read as a log density.",
        use="To move between a sharp peak (power below 2) and a plateau with soft edges (power above 2).",
        avoid="With power 1 or less the peak is a kink that slows samplers. For outliers, use StudentT.",
        tails="Like exp(-|x|^power): lighter than a Normal's above power 2, and never a power law.",
        relatives="Power 1 is Laplace, power 2 is Normal with sigma = scale / √2, and the limit is Uniform.",
        traits=("symmetric", "light-tailed", "maximum-entropy"),
    )
    power: float

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        power = fixed.get("power", 2.0)
        return mean, sd * math.exp(-0.5 * _log_absolute_moment(2, max(power, 0.05))), power

    def breaks(self) -> tuple[float, ...]:
        return (self.mu,) if self.power % 2 else ()

    def _log_normalizer(self) -> Values:
        return np.log(2 * self.scale) + special.gammaln(1 + 1 / self.power)

    def _logpdf(self, x: Array) -> Values:
        return -self._log_normalizer() - np.exp(self.power * np.log(abs(self._standardize(x))))

    def _right_tail(self, t: Array) -> Values:
        w, a = t**self.power, 1 / self.power
        return 0.5 * replace_where(gamma_tail(w, a, upper=True), w < NEGLIGIBLE_EXPONENT, _central_tail, t, a)

    def _log_right_tail(self, t: Array) -> Values:
        w, a = t**self.power, 1 / self.power
        log_both, is_flat = gamma_log_tail(w, a, upper=True), w < NEGLIGIBLE_EXPONENT
        return replace_where(log_both, is_flat, lambda t, a: np.log(_central_tail(t, a)), t, a) - LOG_2

    def _invert_right_tail(self, q: Array) -> Values:
        a = 1 / self.power
        w = special.gammainccinv(a, 2 * q)
        return select_where((w < NEGLIGIBLE_EXPONENT) & (q < 0.5), (1 - 2 * q) * special.gamma(1 + a), w**a)

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        a = 1 / self.power
        return self.mu + self.scale * rng.uniform(-1, 1, size) * rng.standard_gamma(1 + a, size) ** a

    def _var(self) -> Values:
        return self.scale**2 * np.exp(_log_absolute_moment(2, self.power))

    def _kurtosis(self) -> Values:
        return np.exp(_log_absolute_moment(4, self.power) - 2 * _log_absolute_moment(2, self.power))

    def _entropy(self) -> Values:
        return 1 / self.power + self._log_normalizer()

    @classmethod
    def convert_natural_terms(cls, terms: NaturalTerms, support: Support) -> tuple[Values, ...]:
        weight, center, power = terms[Feature.POWER]
        return center, (-weight) ** (-1 / power), power

    def _get_maxent_expectations(self) -> dict[str, Values]:
        statistic = f"E[abs({format_shifted(self.mu)})^{format_exact_number(self.power)}]"
        return {statistic: self.scale**self.power / self.power}

    def construct(self, draw: Draw) -> Values:
        radius = draw("Gamma", 1 + 1 / self.power, 1) ** (1 / self.power)
        return self.mu + self.scale * radius * draw("Uniform", -1, 1)


def _central_tail(t: Values, a: Values) -> Values:
    """Return P(|z| > t) where the density is still flat, and t^power may underflow."""
    return 1 - t / special.gamma(1 + a)
