"""Families for extremes: the largest of many, and the excess over a threshold."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from scipy import special

from ...numerics.arrays import Array, Values
from ...supports import POSITIVE, REAL_LINE, Support, format_exact_number
from ..native import Draw, NativeCalls
from .bases import (
    HazardFamily,
    LocationScaleFamily,
    Moments,
    MomentsFamily,
    StandardSummary,
    TailFamily,
    compute_power_moments,
    mask_divergent_moment,
    solve_shape_and_scale,
)
from .exponential_family import Feature, GammaKernel, Kernel, NaturalTerms
from .parameters import FINITE, MEAN, Parameter, declare_moments
from .special import log1mexp_from_log, log_ratio
from .story import Story, format_standardized

GUMBEL_SD = math.pi / math.sqrt(6)
GUMBEL_SKEWNESS = 2 * special.zeta(3) / GUMBEL_SD**3


class MaximumFamily(TailFamily):
    """A quantity that an increasing map, `_to_gumbel`, turns into a y with F(y) = exp(-exp(-y))."""

    @abstractmethod
    def _to_gumbel(self, x: Array) -> Values: ...

    @abstractmethod
    def _from_gumbel(self, y: Values) -> Values: ...

    def _tail(self, x: Array, upper: bool) -> Values:
        log_cdf = -np.exp(-self._to_gumbel(x))
        return -np.expm1(log_cdf) if upper else np.exp(log_cdf)

    def _log_tail(self, x: Array, upper: bool) -> Values:
        return log1mexp_from_log(-self._to_gumbel(x)) if upper else -np.exp(-self._to_gumbel(x))

    def _invert_tail(self, p: Array, upper: bool) -> Values:
        return self._from_gumbel(-np.log(-np.log1p(-p) if upper else -np.log(p)))

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return self._from_gumbel(-np.log(rng.standard_exponential(size)))


class Gumbel(LocationScaleFamily, MaximumFamily):
    """F(x) = exp(-exp(-z)), with z = (x - mu) / scale."""

    declared = (
        Parameter("mu", "the mode", "location", FINITE),
        Parameter("scale", "the distance over which the right tail falls by e", "scale"),
    )
    alternatives = declare_moments(lambda mean, sd: Gumbel.start(mean, sd, {}), mean=MEAN)
    aliases = ("gumbel r", "gumbel max", "extreme value")
    widest = REAL_LINE
    statistics = (Feature.EXP, Feature.LINEAR)
    summary = StandardSummary(GUMBEL_SD**2, 5.4, 1 + np.euler_gamma, np.euler_gamma, GUMBEL_SKEWNESS)
    native_calls = NativeCalls(
        "gumbel_r(loc=mu, scale)", "(mu, beta=scale)", "(loc=mu, scale)", "gumbel(mu, scale)"
    )
    story = Story(
        assumes="The quantity is the largest of many values whose own tails are light.",
        origin="Maxima of many Normal, Exponential or Gamma draws, such as a year's highest river level.",
        use="For a record or a peak load, or any unbounded quantity with a mild skew to the right.",
        avoid="It understates the maxima of heavy-tailed values; use GeneralizedExtremeValue. "
        "For minima mirror it, or use Weibull if they are positive.",
        tails="Exponential on the right, and doubly exponential on the left.",
        relatives="Minus the log of an Exponential. The difference of two is Logistic.",
        traits=("skewed", "light-tailed", "maximum-entropy"),
    )
    mu: float
    scale: float

    def _logpdf(self, x: Array) -> Values:
        t = (self.mu - x) / self.scale
        return t - np.exp(t) - np.log(self.scale)

    def _to_gumbel(self, x: Array) -> Values:
        return (x - self.mu) / self.scale

    def _from_gumbel(self, y: Values) -> Values:
        return self.mu + self.scale * y

    @classmethod
    def convert_natural_terms(cls, terms: NaturalTerms, support: Support) -> tuple[Values, ...]:
        weight, center, rate = terms[Feature.EXP]
        return center - np.log(-weight) / rate, -1 / rate

    def _get_maxent_expectations(self) -> dict[str, Values]:
        return {"mean": self._mean(), f"E[exp(-{format_standardized(self.mu, self.scale)})]": 1.0}

    def construct(self, draw: Draw) -> Values:
        return self.mu - self.scale * np.log(draw("Exponential", 1))


class Frechet(MaximumFamily, MomentsFamily):
    """F(x) = exp(-(x / scale)^-shape)."""

    declared = (
        Parameter("shape", "the power of the right tail; only moments below it are finite", "shape"),
        Parameter("scale", "the value that 63.2% exceed", "scale"),
    )
    alternatives = declare_moments(lambda mean, sd: solve_shape_and_scale(Frechet, mean, sd, 2 + mean / sd))
    aliases = ("fréchet", "inverse weibull", "invweibull")
    widest = POSITIVE
    typical = (5.0, 2.0)
    native_calls = NativeCalls("invweibull(c=shape, scale)", stan="frechet(shape, scale)")
    preimages: ClassVar = {"Gumbel(log(scale), 1 / shape)": "exp(x)"}
    story = Story(
        assumes="The quantity is the largest of many positive values whose tails are a power law.",
        origin="Maxima of many Pareto draws, such as a year's largest claim.",
        use="For a positive record or peak load when you know that the tail is heavy.",
        avoid="It rules out values near 0. To fit the lower end too, use GeneralizedExtremeValue.",
        tails="The chance of a value beyond x falls like x to the -shape. Extremely light towards 0.",
        relatives="GeneralizedExtremeValue(scale, scale / shape, 1 / shape). Its reciprocal is Weibull.",
        traits=("skewed", "heavy-tailed", "maximum-entropy"),
    )
    shape: float
    scale: float

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        shape = fixed.get("shape", GUMBEL_SD / math.asinh(sd / mean))
        return shape, mean / math.hypot(1, sd / mean) * math.exp(-np.euler_gamma / max(shape, 0.2))

    def _to_gumbel(self, x: Array) -> Values:
        return self.shape * log_ratio(x, self.scale)

    def _from_gumbel(self, y: Values) -> Values:
        return self.scale * np.exp(y / self.shape)

    def _logpdf(self, x: Array) -> Values:
        y = self._to_gumbel(x)
        return np.log(self.shape) - np.log(x) - y - np.exp(-y)

    def _compute_moments(self) -> Moments:
        return compute_power_moments(1 / self.shape, self.scale, self.scale / self.shape)

    def _mode(self) -> Values:
        return self._from_gumbel(-np.log1p(1 / self.shape))

    def _entropy(self) -> Values:
        return 1 + np.euler_gamma * (1 + 1 / self.shape) + np.log(self.scale) - np.log(self.shape)

    def _get_maxent_expectations(self) -> dict[str, Values]:
        power = f"E[{format_standardized(0.0, self.scale)}^(-{format_exact_number(self.shape)})]"
        return {power: 1.0, "E[log(x)]": np.log(self.scale) + np.euler_gamma / self.shape}

    def construct(self, draw: Draw) -> Values:
        return self.scale * np.exp(draw("Gumbel", 0, 1) / self.shape)


def _pareto_from_moments(mean: Values, sd: Values) -> tuple[Values, Values]:
    alpha = 1 + np.hypot(1, mean / sd)
    return alpha, mean * (1 - 1 / alpha)


class Pareto(HazardFamily):
    """P(X > x) = (scale / x)^alpha, for x >= scale."""

    declared = (
        Parameter("alpha", "the power of the tail; only moments below it are finite", "shape"),
        Parameter("scale", "the smallest possible value", "scale", is_support_bound=True),
    )
    alternatives = declare_moments(_pareto_from_moments)
    aliases = ("power law",)
    typical = (3.0, 1.0)
    statistics = (Feature.LOG,)
    native_calls = NativeCalls(
        "pareto(b=alpha, scale)", "(alpha, m=scale)", "(scale, alpha)", "pareto(scale, alpha)"
    )
    preimages: ClassVar = {"Exponential(rate=alpha)": "exp(x)"}
    prefers_construction = True
    story = Story(
        assumes="There is a hard minimum, and above it doubling is equally likely from any level.",
        origin="Growth in proportion to size, stopped at a random time: fortunes, cities, large claims.",
        use="For losses above a threshold, where a few cases make up most of the total.",
        avoid="Its mode is its minimum. For a hump with a long tail, use LogNormal or InverseGamma.",
        tails="A power law. The mean is infinite up to alpha = 1, and the variance up to 2.",
        conjugate="To the upper end of Uniform(0, x) data. Gamma is the conjugate prior for its own alpha.",
        relatives="The log of x / scale is Exponential with rate alpha.",
        traits=("skewed", "heavy-tailed", "conjugate", "maximum-entropy"),
    )
    alpha: float
    scale: float

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        if "scale" in fixed and mean > fixed["scale"]:
            return mean / (mean - fixed["scale"]), fixed["scale"]
        alpha = fixed.get("alpha", _pareto_from_moments(mean, sd)[0])
        return alpha, mean * (1 - 1 / max(alpha, 2.0))

    def _get_support_bounds(self) -> tuple[Values, Values]:
        return self.scale, math.inf

    def _logpdf(self, x: Array) -> Values:
        return (np.log(self.alpha) - np.log(self.scale)) - (self.alpha + 1) * log_ratio(x, self.scale)

    def _cumulative_hazard(self, x: Array) -> Values:
        return self.alpha * log_ratio(x, self.scale)

    def _inverse_cumulative_hazard(self, hazard: Values) -> Values:
        return self.scale * np.exp(hazard / self.alpha)

    def _mean(self) -> Values:
        return mask_divergent_moment(self.alpha, 1, self.scale * self.alpha / (self.alpha - 1))

    def _var(self) -> Values:
        a = self.alpha
        return mask_divergent_moment(a, 2, (self.scale / (a - 1)) ** 2 * a / (a - 2))

    def _skewness(self) -> Values:
        a = self.alpha
        return mask_divergent_moment(a, 3, 2 * (a + 1) / (a - 3) * np.sqrt(1 - 2 / a))

    def _kurtosis(self) -> Values:
        a = self.alpha
        return mask_divergent_moment(a, 4, 3 * (a - 2) / (a - 3) * (3 * a + 1 + 2 / a) / (a - 4))

    def _mode(self) -> Values:
        return self.scale

    def _entropy(self) -> Values:
        return np.log(self.scale) - np.log(self.alpha) + 1 + 1 / self.alpha

    @classmethod
    def convert_natural_terms(cls, terms: NaturalTerms, support: Support) -> tuple[Values, ...]:
        return -terms[Feature.LOG].weight - 1, support.lower

    def _get_maxent_expectations(self) -> dict[str, Values]:
        return {"E[log(x)]": np.log(self.scale) + 1 / self.alpha}

    def get_likelihood_kernel(self, name: str, y: Values) -> Kernel | None:
        return GammaKernel(1.0, np.log(y / self.scale)) if name == "alpha" else None

    def _combine_members(self, weights: Values) -> tuple[Values, ...] | None:
        return weights @ self.alpha, np.max(self.scale)

    def construct(self, draw: Draw) -> Values:
        return self._inverse_cumulative_hazard(draw("Exponential", 1))
