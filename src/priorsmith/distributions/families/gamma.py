"""The Gamma, chi-squared, inverse Gamma and inverse Gaussian: all are generalized inverse Gaussians."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from scipy import special

from ...numerics.arrays import Array, Values
from ...supports import POSITIVE, Support
from ..native import Draw, Native, NativeCalls, Target
from ..parametric import ParametricPrior
from .bases import Moments, MomentsFamily, TailFamily, mask_divergent_moment
from .exponential_family import Feature, GammaKernel, Kernel, NaturalTerms, SampleMean
from .parameters import SCALE_FOR_RATE, Parameter, Synonym, declare_moments
from .special import (
    HALF_LOG_2PI,
    LARGE_SHAPE,
    NARROW_RELATIVE_GAP,
    compute_erfcx_difference,
    gamma_entropy,
    gamma_log_tail,
    gamma_logpdf,
    gamma_tail,
    log_minus_digamma,
    replace_where,
    scaled_exp1,
    select_where,
)
from .story import Story


class GammaShapeFamily(TailFamily):
    """A Gamma or its reciprocal. Both are linear in their natural parameters."""

    widest: ClassVar[Support] = POSITIVE
    shape: float

    def _combine_members(self, weights: Array) -> tuple[Values, ...] | None:
        return tuple(weights @ value for value in self.values)

    def _get_fisher_entry(self, first: str, second: str) -> Values | None:
        if first == second == "shape":
            return special.polygamma(1, self.shape)
        return super()._get_fisher_entry(first, second)


class GammaBase(GammaShapeFamily):
    """f(x) = rate^shape x^(shape - 1) exp(-rate x) / Γ(shape), however the two are declared."""

    rate: float

    @property
    def scale(self) -> float:
        """1 / rate."""
        return 1 / self.rate

    def _logpdf(self, x: Array) -> Values:
        return gamma_logpdf(x * self.rate, self.shape) + np.log(self.rate)

    def _tail(self, x: Array, upper: bool) -> Values:
        return gamma_tail(x * self.rate, self.shape, upper=upper)

    def _log_tail(self, x: Array, upper: bool) -> Values:
        return gamma_log_tail(x * self.rate, self.shape, upper=upper)

    def _invert_tail(self, p: Array, upper: bool) -> Values:
        x = (special.gammainccinv if upper else special.gammaincinv)(self.shape, p) / self.rate
        return self._refine_quantiles(x, p, self.shape > LARGE_SHAPE, upper=upper)

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return rng.gamma(self.shape, self.scale, size)

    def _mean(self) -> Values:
        return self.shape / self.rate

    def _var(self) -> Values:
        return self.shape / self.rate / self.rate

    def _skewness(self) -> Values:
        return 2 / np.sqrt(self.shape)

    def _kurtosis(self) -> Values:
        return 3 + 6 / self.shape

    def _mode(self) -> Values:
        return np.maximum(self.shape - 1, 0) / self.rate

    def _entropy(self) -> Values:
        return gamma_entropy(self.shape) - np.log(self.rate)

    def _get_maxent_expectations(self) -> dict[str, Values]:
        return {"mean": self._mean(), "E[log(x)]": np.log(self._mean()) - log_minus_digamma(self.shape)}

    def _generalize(self) -> ParametricPrior:
        return Gamma.from_unchecked_values(self.shape, self.rate)

    @classmethod
    def _match_statistics(cls, x: Array, average: SampleMean, bounds: tuple[float, float]) -> Array | None:
        # The roots of t² - 2 m t + g², where m is the mean and g the geometric mean.
        mean = average(x)
        log_ratio = average(np.log(x / mean))
        larger = 1 + np.sqrt(np.maximum(-np.expm1(2 * log_ratio), 0.0))
        return np.array([mean * np.exp(2 * log_ratio) / larger, mean * larger])


def _gamma_from_moments(mean: Values, sd: Values) -> tuple[Values, Values]:
    return np.square(mean / sd), mean / sd / sd


class Gamma(GammaBase):
    """f(x) = rate^shape x^(shape - 1) exp(-rate x) / Γ(shape). Name `rate=` or `scale=`."""

    declared = (
        Parameter("shape", "the number of waits that are added; above 1 the density vanishes at 0", "shape"),
        Parameter("rate", "events per unit of x, so that the mean is shape / rate", "rate", keyword=True),
    )
    synonyms = (SCALE_FOR_RATE,)
    alternatives = declare_moments(_gamma_from_moments)
    aliases = ("erlang",)
    typical = (3.0, 2.0)
    statistics = (Feature.LINEAR, Feature.LOG)
    native_calls = NativeCalls(
        "gamma(a=shape, scale)",
        "(alpha=shape, beta=rate)",
        "(concentration=shape, rate)",
        "gamma(shape, rate)",
    )
    story = Story(
        assumes="Only the mean and the mean of the log are known, and large values die off exponentially.",
        origin="The total of several Exponential waits, such as the time until the third event.",
        use="For a rate, a precision or a duration that is positive and skewed to the right.",
        avoid="Gamma(0.001, rate=0.001) is not vague: nearly all of it lies next to 0. "
        "For an sd use HalfNormal, and for a heavier tail LogNormal.",
        tails="Exponential on the right. Near 0 the density goes like x to the (shape - 1).",
        conjugate="To a Poisson mean, an Exponential or Gamma rate, and a Normal's precision (not its mean).",
        relatives="Exponential when shape is 1, and ChiSquared when rate is 1/2. "
        "Its reciprocal is InverseGamma, and its share of a sum of Gammas with the same rate is Beta.",
        traits=("skewed", "light-tailed", "conjugate", "maximum-entropy", "waiting-time"),
    )

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        shape = fixed.get("shape", mean * fixed["rate"] if "rate" in fixed else np.square(mean / sd))
        return shape, shape / mean

    @classmethod
    def convert_natural_terms(cls, terms: NaturalTerms, support: Support) -> tuple[Values, ...]:
        return terms[Feature.LOG].weight + 1, -terms[Feature.LINEAR].weight

    def get_likelihood_kernel(self, name: str, y: Values) -> Kernel | None:
        return GammaKernel(self.shape, y) if name == "rate" else None


class ChiSquared(GammaBase):
    """Gamma(nu / 2, rate=1/2)."""

    declared = (Parameter("nu", "the degrees of freedom, which is also the mean", "shape"),)
    synonyms = (Synonym(Parameter("df", "the same as nu", "shape"), "nu"),)
    aliases = ("chi2", "chi square", "chisq", "χ2", "χ²")
    typical = (4.0,)
    native_calls = NativeCalls("chi2(df=nu)", "(nu)", "Chi2(df=nu)", "chi_square(nu)")
    story = Story(
        assumes="The quantity is a sum of squared standard Normals, so its variance is twice its mean.",
        origin="The sum of the squares of nu independent standard Normals.",
        use="For a sum of squared standardised errors, or a test statistic.",
        avoid="It has no scale, so it cannot follow a change of units. As a prior, use Gamma.",
        tails="Exponential on the right.",
        conjugate="As a Gamma, to a Poisson mean and to a Normal's precision.",
        relatives="Gamma with shape nu / 2 and rate 1/2, and the Wishart in one dimension.",
        traits=("skewed", "light-tailed", "maximum-entropy"),
    )
    nu: float

    def _store_values(self, values: tuple[Values, ...]) -> None:
        super()._store_values(values)
        self._set_attributes(shape=self.nu / 2, rate=0.5)


def _inverse_gamma_from_moments(mean: Values, sd: Values) -> tuple[Values, Values]:
    shape = 2 + np.square(mean / sd)
    return shape, mean * (shape - 1)


class InverseGamma(GammaShapeFamily):
    """f(x) = scale^shape x^(-shape - 1) exp(-scale / x) / Γ(shape)."""

    declared = (
        Parameter("shape", "the power of the right tail; only moments below it are finite", "shape"),
        Parameter("scale", "the rate of the Gamma that 1 / x follows", "scale"),
    )
    alternatives = declare_moments(_inverse_gamma_from_moments)
    aliases = ("invgamma", "inverted gamma")
    typical = (5.0, 4.0)
    statistics = (Feature.POWER, Feature.LOG)
    native_calls = NativeCalls(
        "invgamma(a=shape, scale)",
        "(alpha=shape, beta=scale)",
        "(concentration=shape, rate=scale)",
        "inv_gamma(shape, scale)",
    )
    preimages: ClassVar = {"Gamma(shape, rate=scale)": "1 / x"}
    story = Story(
        assumes="Values near 0 are all but impossible, while very large ones are not.",
        origin="The reciprocal of a Gamma, as a variance is of a precision.",
        use="For a length scale that must be kept away from 0, or a variance where conjugacy matters.",
        avoid="For a variance between groups it forbids 0, and InverseGamma(0.001, 0.001) is far from vague. "
        "Put HalfNormal or HalfStudentT on the sd instead.",
        tails="The chance of a value beyond x falls like x to the -shape. Extremely light towards 0.",
        conjugate="To a Normal's variance, and to an Exponential or Gamma scale.",
        relatives="The reciprocal of a Gamma. A Normal with this variance is StudentT.",
        traits=("skewed", "heavy-tailed", "conjugate", "maximum-entropy", "scale-prior"),
    )
    scale: float

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        estimate = 1 + fixed["scale"] / mean if "scale" in fixed else 2 + np.square(mean / sd)
        shape = fixed.get("shape", estimate)
        return shape, mean * max(shape - 1, shape / 2)

    def _logpdf(self, x: Array) -> Values:
        # The Gamma's density times y² is that of the shape two higher, up to a constant.
        a = self.shape
        return gamma_logpdf(self.scale / x, a + 2) + (np.log(a) + np.log1p(a) - np.log(self.scale))

    def _tail(self, x: Array, upper: bool) -> Values:
        return gamma_tail(self.scale / x, self.shape, upper=not upper)

    def _log_tail(self, x: Array, upper: bool) -> Values:
        return gamma_log_tail(self.scale / x, self.shape, upper=not upper)

    def _invert_tail(self, p: Array, upper: bool) -> Values:
        return self.scale / Gamma.from_unchecked_values(self.shape, 1.0)._invert_tail(p, not upper)

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return self.scale / rng.standard_gamma(self.shape, size)

    def _mean(self) -> Values:
        return mask_divergent_moment(self.shape, 1, self.scale / (self.shape - 1))

    def _var(self) -> Values:
        return mask_divergent_moment(self.shape, 2, self._mean() ** 2 / (self.shape - 2))

    def _skewness(self) -> Values:
        return mask_divergent_moment(self.shape, 3, 4 * np.sqrt(self.shape - 2) / (self.shape - 3))

    def _kurtosis(self) -> Values:
        a = self.shape
        return mask_divergent_moment(a, 4, 3 + (30 * a - 66) / (a - 3) / (a - 4))

    def _mode(self) -> Values:
        return self.scale / (self.shape + 1)

    def _entropy(self) -> Values:
        return gamma_entropy(self.shape) + np.log(self.scale) - 2 * special.digamma(self.shape)

    @classmethod
    def convert_natural_terms(cls, terms: NaturalTerms, support: Support) -> tuple[Values, ...]:
        return -terms[Feature.LOG].weight - 1, -terms[Feature.POWER].weight

    def _get_maxent_expectations(self) -> dict[str, Values]:
        mean_log = np.log(self.scale / self.shape) + log_minus_digamma(self.shape)
        return {"E[1 / x]": self.shape / self.scale, "E[log(x)]": mean_log}

    def get_likelihood_kernel(self, name: str, y: Values) -> Kernel | None:
        return GammaKernel(self.shape, 1 / y) if name == "scale" else None

    @classmethod
    def _match_statistics(cls, x: Array, average: SampleMean, bounds: tuple[float, float]) -> Values:
        return np.reciprocal(np.array(Gamma._match_statistics(1 / x, average, bounds), float))[::-1]

    def construct(self, draw: Draw) -> Values:
        return 1 / draw("Gamma", self.shape, self.scale)


class InverseGaussian(TailFamily, MomentsFamily):
    """f(x) = √(shape / (2π x³)) exp(-shape (x - mean)² / (2 mean² x))."""

    declared = (
        Parameter("mean", "the mean", "scale", attribute="mu"),
        Parameter("shape", "λ, in the units of x: the variance is mean³ / shape", "scale"),
    )
    synonyms = (Synonym(Parameter("mu", "the same as mean", "scale"), "mean"),)
    alternatives = declare_moments(lambda mean, sd: (mean, mean * (mean / sd) ** 2))
    aliases = ("wald", "invgauss", "inverse normal")
    widest = POSITIVE
    typical = (1.0, 3.0)
    statistics = (Feature.LINEAR, Feature.POWER, Feature.LOG)
    story = Story(
        assumes="The quantity is the time that steady but noisy progress takes to reach a goal.",
        origin="The first time that a Brownian motion with drift reaches a fixed level.",
        use="For reaction times, lengths of stay and time to wear out: never very short, sometimes long.",
        avoid="It is not the reciprocal of a Normal. If very short times can happen, use Gamma or Weibull.",
        tails="Exponential on the right, after a long shoulder. Extremely light towards 0.",
        relatives="Close to Normal when shape is far above the mean, and to InverseGamma(1/2, shape / 2) "
        "when it is far below.",
        traits=("skewed", "light-tailed", "waiting-time", "maximum-entropy"),
    )
    mu: float
    shape: float

    def _logpdf(self, x: Array) -> Values:
        excess = (x - self.mu) / self.mu
        kernel = -0.5 * self.shape * (excess / x * excess)
        return kernel - 1.5 * np.log(x) + (0.5 * np.log(self.shape) - HALF_LOG_2PI)

    def _factor_tail(self, x: Array) -> tuple[Values, Values, Values]:
        """Return whether the tail that is computed is the lower one, and its factor and exponent.

        The lower tail is exp(-a²) (erfcx(-a) + erfcx(a + gap)) / 2, and the upper is the same with
        erfcx(a) - erfcx(a + gap).
        """
        gap = np.sqrt(2 * self.shape) / np.sqrt(x)
        a = gap * ((x - self.mu) / (2 * self.mu))
        is_narrow = gap < NARROW_RELATIVE_GAP * np.maximum(a, 1)
        erfcx_sum = special.erfcx(abs(a)) - np.copysign(special.erfcx(a + gap), a)
        erfcx_sum = replace_where(erfcx_sum, is_narrow, compute_erfcx_difference, a, gap)
        return (a < 0) & ~is_narrow, 0.5 * np.fmax(erfcx_sum, 0), a * a

    def _log_tail(self, x: Array, upper: bool) -> Values:
        is_lower, factor, exponent = self._factor_tail(x)
        log_complement = np.log1p(-factor * np.exp(-exponent))
        return select_where(is_lower == upper, log_complement, np.log(factor) - exponent)

    def _tail(self, x: Array, upper: bool) -> Values:
        is_lower, factor, exponent = self._factor_tail(x)
        return abs((is_lower == upper) - factor * np.exp(-exponent))

    def _from_score(self, z: Values) -> Values:
        """Return the x at which √(shape / x) (x - mean) / mean equals z."""
        return self.mu * np.exp(2 * np.arcsinh(z / 2 * np.sqrt(self.mu / self.shape)))

    def _estimate_quantile(self, p: Array, *, upper: bool) -> Values:
        # The score is Normal when the shape is large. Without drift, x would be shape / z².
        z = -special.ndtri(p) if upper else special.ndtri(p)
        driftless = 2 * special.erfinv(p) ** 2 if upper else special.ndtri(p / 2) ** 2
        return np.minimum(self._from_score(z), self.shape / driftless)

    def _get_quadrature_edges(self) -> Array:
        return np.asarray(self._from_score(np.array([-12.0, -3.0, -0.7, 0.0, 0.7, 3.0, 12.0])))

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        # Michael, Schucany and Haas: choose one of the two roots at random.
        low = self._from_score(-abs(rng.standard_normal(size)))
        return np.where(rng.random(size) * (self.mu + low) <= self.mu, low, self.mu / low * self.mu)

    def _compute_moments(self) -> Moments:
        ratio = self.mu / self.shape
        return Moments(self.mu, self.mu * self.mu * ratio, 3 * np.sqrt(ratio), 3 + 15 * ratio)

    def _mode(self) -> Values:
        correction = 1.5 * self.mu / self.shape
        return self.mu / (np.hypot(1, correction) + correction)

    def _mean_log(self) -> Values:
        return np.log(self.mu) - scaled_exp1(2 * self.shape / self.mu)

    def _entropy(self) -> Values:
        return 0.5 + HALF_LOG_2PI - 0.5 * np.log(self.shape) + 1.5 * self._mean_log()

    @classmethod
    def convert_natural_terms(cls, terms: NaturalTerms, support: Support) -> tuple[Values, ...]:
        inverse = terms[Feature.POWER].weight
        return np.sqrt(inverse / terms[Feature.LINEAR].weight), -2 * inverse

    def _get_maxent_expectations(self) -> dict[str, Values]:
        return {"mean": self.mu, "E[1 / x]": 1 / self.mu + 1 / self.shape, "E[log(x)]": self._mean_log()}

    @classmethod
    def _match_statistics(cls, x: Array, average: SampleMean, bounds: tuple[float, float]) -> Array | None:
        # The roots of t² - 2 m t + m h, where m is the mean and h the harmonic mean.
        mean = average(x)
        excess = average((x - mean) / x * (x - mean)) / mean  # m / h - 1, without cancellation
        larger = 1 + np.sqrt(excess / (1 + excess))
        return np.array([mean / (1 + excess) / larger, mean * larger])

    @staticmethod
    def _log_base_measure(x: Array) -> Values:
        return -1.5 * np.log(x)

    def natives(self) -> dict[Target, Native]:
        return {
            "scipy": Native("invgauss", mu=self.mu / self.shape, scale=self.shape),
            "pymc": Native("Wald", mu=self.mu, lam=self.shape),
        }

    def construct(self, draw: Draw) -> Values:
        # The two values at which the exponent of f is -z² / 2 are mean * ratio and mean / ratio.
        half = self.mu * draw("Normal", 0, 1) ** 2 / (2 * self.shape)
        ratio = 1 + half + np.sqrt(half * (half + 2))
        return self.mu * ratio ** (2 * (draw("Uniform", 0, 1) * (1 + ratio) < 1) - 1)
