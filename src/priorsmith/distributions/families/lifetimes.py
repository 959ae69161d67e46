"""Lifetimes, which are given by their hazard: constant, a power of age, exponential in age, or humped."""

import math
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from scipy import special

from ...numerics.arrays import Array, Values
from ...supports import POSITIVE, Support, format_exact_number
from ..native import Draw, NativeCalls
from .bases import (
    HazardFamily,
    Moments,
    MomentsFamily,
    TailFamily,
    add_node_axis,
    build_composite_rule,
    compute_power_moments,
    compute_weighted_moments,
    convert_raw_moments,
    get_log_exponential_rule,
    select_moments,
    solve_shape_and_scale,
)
from .exponential_family import Feature, GammaKernel, Kernel, NaturalTerms, SampleMean
from .gamma import GammaBase
from .parameters import POSITIVE_MEAN, SCALE_FOR_RATE, Parameter, Synonym, declare_moments
from .special import find_positive_root, log1mexp_from_log, log_ratio, scale_log, scaled_exp1, select_where
from .story import Story, format_standardized


class Exponential(HazardFamily, GammaBase):
    """f(x) = rate exp(-rate x). Name `rate=` or `scale=`."""

    declared = (
        Parameter("rate", "events per unit of x, so that the mean is 1 / rate", "rate", keyword=True),
    )
    synonyms = (SCALE_FOR_RATE, Synonym(POSITIVE_MEAN, "rate", lambda mean: 1 / mean))
    aliases = ("exp", "expon")
    typical = (1.0,)
    statistics = (Feature.LINEAR,)
    shape = 1.0
    native_calls = NativeCalls("expon(scale)", "(lam=rate)", "(rate)", "exponential(rate)")
    preimages: ClassVar = {"Gumbel(log(rate), 1)": "exp(-x)", "Uniform(0, 1)": "-log(x)"}
    story = Story(
        assumes="The quantity is positive, and only its mean is known.",
        origin="The wait for an event that is equally likely at every moment. Poisson counts such events.",
        use="For a wait without ageing, or an sd that should shrink to 0 unless the data object.",
        avoid="Its mode is 0. If short waits are rare or risk grows with age, use Gamma or Weibull.",
        tails="Exponential: 5% lies beyond three times the mean.",
        conjugate="As a Gamma, to a Poisson mean. Gamma is the conjugate prior for its own rate.",
        relatives="Gamma and Weibull with shape 1. Its whole-number cousin is Geometric.",
        traits=("skewed", "light-tailed", "memoryless", "waiting-time", "scale-prior", "maximum-entropy"),
    )

    def _logpdf(self, x: Array) -> Values:
        return np.log(self.rate) - self.rate * x

    def _cumulative_hazard(self, x: Array) -> Values:
        return self.rate * x

    def _inverse_cumulative_hazard(self, hazard: Values) -> Values:
        return hazard / self.rate

    def _entropy(self) -> Values:
        return 1 - np.log(self.rate)

    @classmethod
    def convert_natural_terms(cls, terms: NaturalTerms, support: Support) -> tuple[Values, ...]:
        return (-terms[Feature.LINEAR].weight,)

    def _get_maxent_expectations(self) -> dict[str, Values]:
        return {"mean": self.scale}

    def get_likelihood_kernel(self, name: str, y: Values) -> Kernel | None:
        return GammaKernel(1.0, y)

    @classmethod
    def _match_statistics(cls, x: Array, average: SampleMean, bounds: tuple[float, float]) -> Array | None:
        return np.array([average(x)])


def _estimate_weibull_shape(mean: Values, sd: Values) -> Values:
    """Return the approximate shape with these moments, by Justus's rule."""
    return np.maximum((mean / sd) ** 1.086, 0.2)


def _weibull_from_moments(mean: Values, sd: Values) -> tuple[Values, Values]:
    return solve_shape_and_scale(Weibull, mean, sd, _estimate_weibull_shape(mean, sd))


class Weibull(HazardFamily, MomentsFamily):
    """P(X > x) = exp(-(x / scale)^shape)."""

    declared = (
        Parameter("shape", "how risk changes with age: it falls below 1, and rises above 1", "shape"),
        Parameter("scale", "the age by which 63.2% have failed", "scale"),
    )
    alternatives = declare_moments(_weibull_from_moments)
    aliases = ("weibull min",)
    typical = (1.8, 2.0)
    statistics = (Feature.POWER, Feature.SQUARE, Feature.LOG)
    native_calls = NativeCalls(
        "weibull_min(c=shape, scale)",
        "(alpha=shape, beta=scale)",
        "(scale, concentration=shape)",
        "weibull(shape, scale)",
    )
    preimages: ClassVar = {"Gumbel(-log(scale), 1 / shape)": "exp(-x)"}
    story = Story(
        assumes="The risk of the event rises or falls as a power of age.",
        origin="The weakest link: the smallest of many independent positive lifetimes or strengths.",
        use="For times to failure, breaking strengths and wind speeds.",
        avoid="Its risk cannot rise and then fall; use LogNormal for that. For adult mortality use Gompertz.",
        tails="Like exp(-x^shape): lighter than exponential above shape 1, and heavier below.",
        conjugate="With a known shape, InverseGamma is the conjugate prior for scale^shape.",
        relatives="Exponential when shape is 1, and Rayleigh when it is 2. Minus its log is Gumbel.",
        traits=("skewed", "waiting-time", "maximum-entropy"),
    )
    shape: float
    scale: float

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        shape = fixed.get("shape", _estimate_weibull_shape(mean, sd))
        return shape, mean / math.gamma(1 + 1 / max(shape, 0.2))

    def _logpdf(self, x: Array) -> Values:
        k, log_z = self.shape, np.log(x / self.scale)
        log_kernel = scale_log(k - 1, log_z) - np.exp(k * log_z)
        return log_kernel + (np.log(k) - np.log(self.scale))

    def _cumulative_hazard(self, x: Array) -> Values:
        return (x / self.scale) ** self.shape

    def _logcdf(self, x: Array) -> Values:
        return log1mexp_from_log(self.shape * np.log(x / self.scale))

    def _inverse_cumulative_hazard(self, hazard: Values) -> Values:
        return self.scale * hazard ** (1 / self.shape)

    def _compute_moments(self) -> Moments:
        return compute_power_moments(-1 / self.shape, self.scale, -self.scale / self.shape)

    def _mean(self) -> Values:
        return self.scale * special.gamma(1 + 1 / self.shape)

    def _mode(self) -> Values:
        return self._inverse_cumulative_hazard(np.maximum(1 - 1 / self.shape, 0))

    def _entropy(self) -> Values:
        return np.euler_gamma * (1 - 1 / self.shape) + np.log(self.scale) - np.log(self.shape) + 1

    @classmethod
    def convert_natural_terms(cls, terms: NaturalTerms, support: Support) -> tuple[Values, ...]:
        weight, _, shape = terms[Feature.POWER]
        if not weight:
            weight, shape = terms[Feature.SQUARE].weight, 2.0
        return shape, (-weight) ** (-1 / shape)

    def _get_maxent_expectations(self) -> dict[str, Values]:
        power = f"E[{format_standardized(0.0, self.scale)}^{format_exact_number(self.shape)}]"
        return {power: 1.0, "E[log(x)]": np.log(self.scale) - np.euler_gamma / self.shape}

    def get_likelihood_kernel(self, name: str, y: Values) -> Kernel | None:
        return GammaKernel(1.0, y**self.shape, -self.shape) if name == "scale" else None


def _estimate_gompertz_shape(mean: Values, sd: Values) -> Values:
    """Return the approximate shape with these moments. A small one gives a mirrored Gumbel."""
    return np.exp(-np.minimum(math.pi / math.sqrt(6) * (mean / sd - 1), 500.0))


def _gompertz_from_moments(mean: Values, sd: Values) -> tuple[Values, Values]:
    def compute_sd_to_mean(shape: Values) -> Values:
        moments = Gompertz.from_unchecked_values(shape, 1.0)._compute_moments()
        return np.sqrt(moments.var) / moments.mean

    root = find_positive_root(compute_sd_to_mean, sd / mean, _estimate_gompertz_shape(mean, sd))
    shape = select_where(sd < mean, root, np.nan)
    return shape, scaled_exp1(shape) / mean


class Gompertz(HazardFamily, MomentsFamily):
    """P(X > x) = exp(-shape (exp(rate x) - 1)). Name `rate=` or `scale=`."""

    declared = (
        Parameter("shape", "the risk at age 0, divided by the rate", "shape"),
        Parameter("rate", "how fast the risk grows: it doubles every log(2) / rate", "rate", keyword=True),
    )
    synonyms = (SCALE_FOR_RATE,)
    alternatives = declare_moments(_gompertz_from_moments, "sd must be from 0.5% to under 100% of the mean")
    typical = (0.1, 1.0)
    statistics = (Feature.EXP, Feature.LINEAR)
    native_calls = NativeCalls("gompertz(c=shape, scale)", numpyro="(concentration=shape, rate)")
    story = Story(
        assumes="The risk of the event doubles at fixed intervals of age.",
        origin="Adult lifespans, where the death rate grows exponentially with age.",
        use="For ageing that speeds up, in people, animals or customers.",
        avoid="It leaves almost no long survivors. If risk levels off or falls, use Weibull or Gamma.",
        tails="Extremely light on the right: doubly exponential.",
        conjugate="With a known rate, Gamma is the conjugate prior for its shape.",
        relatives="It is log W given W > 1 for a Weibull W (not exp(W)): a mirrored Gumbel cut at 0.",
        traits=("skewed", "light-tailed", "waiting-time", "maximum-entropy"),
    )
    shape: float
    rate: float

    @property
    def scale(self) -> float:
        """1 / rate."""
        return 1 / self.rate

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        shape = fixed.get("shape", _estimate_gompertz_shape(mean, sd))
        with np.errstate(all="ignore"):
            return shape, scaled_exp1(shape) / mean

    def _logpdf(self, x: Array) -> Values:
        t = self.rate * x
        return t - self.shape * np.expm1(t) + (np.log(self.shape) + np.log(self.rate))

    def _cumulative_hazard(self, x: Array) -> Values:
        return self.shape * np.expm1(self.rate * x)

    def _inverse_cumulative_hazard(self, hazard: Values) -> Values:
        return np.log1p(hazard / self.shape) / self.rate

    def _compute_moments(self) -> Moments:
        u, weights = get_log_exponential_rule()
        values = np.log1p(np.exp(u) / add_node_axis(self.shape))
        return compute_weighted_moments(values, weights, unit=self.scale)

    def _mean(self) -> Values:
        return scaled_exp1(self.shape) / self.rate

    def _mode(self) -> Values:
        return np.maximum(-np.log(self.shape), 0) / self.rate

    def _entropy(self) -> Values:
        return 1 - np.log(self.shape) - np.log(self.rate) - scaled_exp1(self.shape)

    @classmethod
    def convert_natural_terms(cls, terms: NaturalTerms, support: Support) -> tuple[Values, ...]:
        weight, center, rate = terms[Feature.EXP]
        return -weight * np.exp(-rate * center), rate

    def _get_maxent_expectations(self) -> dict[str, Values]:
        return {"mean": self._mean(), f"E[exp({format_exact_number(self.rate)} * x)]": 1 + 1 / self.shape}

    def construct(self, draw: Draw) -> Values:
        return self._inverse_cumulative_hazard(draw("Exponential", 1))


#: Above this shape, differences of a LogLogistic's raw moments lose over three digits.
LARGE_LOGISTIC_SHAPE = 10.0
#: Panels for a standard Logistic, wide enough for the fourth moment at that shape.
_LOGISTIC_EDGES = np.array([-45, -25, -12, -5, -2, 0, 2, 5, 12, 25, 45, 80.0])


class LogLogistic(TailFamily, MomentsFamily):
    """P(X > x) = 1 / (1 + (x / scale)^shape)."""

    declared = (
        Parameter("shape", "the power of both tails; only moments below it are finite", "shape"),
        Parameter("scale", "the median", "scale"),
    )
    alternatives = declare_moments(
        lambda mean, sd: solve_shape_and_scale(LogLogistic, mean, sd, 2 + mean / sd)
    )
    aliases = ("fisk", "llogis")
    widest = POSITIVE
    typical = (5.0, 2.0)
    native_calls = NativeCalls(
        "fisk(c=shape, scale)",
        numpyro="Dagum(concentration=1, sharpness=shape, scale)",
        stan="loglogistic(scale, shape)",
    )
    preimages: ClassVar = {"Logistic(log(scale), 1 / shape)": "exp(x)"}
    story = Story(
        assumes="The odds of lying below a value are a power of that value.",
        origin="The ratio of two independent Weibull draws with the same shape.",
        use="For incomes, delays and survival times whose risk rises and then falls.",
        avoid="It has no finite variance up to shape 2. For a lighter tail, use LogNormal.",
        tails="A power law on both sides: the chance of a value beyond x falls like x to the -shape.",
        relatives="Its log is Logistic with centre log(scale) and scale 1 / shape.",
        traits=("skewed", "heavy-tailed", "waiting-time", "maximum-entropy"),
    )
    shape: float
    scale: float

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        return fixed.get("shape", math.pi / math.sqrt(3) / math.asinh(sd / mean)), mean / math.hypot(
            1, sd / mean
        )

    def _to_log_odds(self, x: Array, upper: bool) -> Values:
        return (-self.shape if upper else self.shape) * log_ratio(x, self.scale)

    def _logpdf(self, x: Array) -> Values:
        log_kernel = scale_log(self.shape - 1, log_ratio(x, self.scale)) + 2 * self._log_tail(x, True)
        return log_kernel + (np.log(self.shape) - np.log(self.scale))

    def _tail(self, x: Array, upper: bool) -> Values:
        return special.expit(self._to_log_odds(x, upper))

    def _log_tail(self, x: Array, upper: bool) -> Values:
        return special.log_expit(self._to_log_odds(x, upper))

    def _invert_tail(self, p: Array, upper: bool) -> Values:
        return self.scale * np.exp(special.logit(p) / (-self.shape if upper else self.shape))

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return self.scale * np.exp(rng.logistic(size=size) / self.shape)

    def _compute_moments(self) -> Moments:
        def integrate() -> Moments:
            t, weights = build_composite_rule(_LOGISTIC_EDGES)
            offsets = np.expm1(t / add_node_axis(self.shape))
            return compute_weighted_moments(offsets, weights / (2 + 2 * np.cosh(t)), self.scale, self.scale)

        raw = [select_where(k < self.shape, 1 / np.sinc(k / self.shape), np.inf) for k in (1, 2, 3, 4)]
        return select_moments(
            self.shape > LARGE_LOGISTIC_SHAPE, integrate, convert_raw_moments(raw, self.scale)
        )

    def _mode(self) -> Values:
        return self.scale * (np.maximum(self.shape - 1, 0) / (self.shape + 1)) ** (1 / self.shape)

    def _entropy(self) -> Values:
        return 2 + np.log(self.scale) - np.log(self.shape)

    def _get_maxent_expectations(self) -> dict[str, Values]:
        odds = f"{format_standardized(0.0, self.scale)}^{format_exact_number(self.shape)}"
        return {"E[log(x)]": np.log(self.scale), f"E[log(1 + {odds})]": 1.0}

    def construct(self, draw: Draw) -> Values:
        return self.scale * np.exp(draw("Logistic", 0, 1) / self.shape)
