"""The Normal, its upper half, and its images under exp and the logistic function."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from scipy import special

from ...numerics.arrays import Array, Values
from ...numerics.roots import find_roots
from ...supports import POSITIVE, REAL_LINE, UNIT_INTERVAL, Support
from ..native import Draw, Native, NativeCalls, Target
from .bases import (
    LocationScaleFamily,
    Moments,
    MomentsFamily,
    StandardSummary,
    TailFamily,
    add_node_axis,
    build_composite_rule,
    compute_weighted_moments,
)
from .exponential_family import Feature, GammaKernel, GaussianKernel, Kernel, NaturalTerms, SampleMean
from .parameters import FINITE, MEAN_FOR_MU, SD, UNIT_MEAN, Parameter, Synonym, declare_moments
from .special import HALF_LOG_2PI, LOG_2, find_positive_root, select_where
from .story import Story, format_shifted

SQRT_2 = math.sqrt(2)
#: The mean of |z| for a standard Normal z.
HALF_NORMAL_MEAN = math.sqrt(2 / math.pi)
NORMAL_ENTROPY = 0.5 + HALF_LOG_2PI


class TransformedNormalFamily(TailFamily):
    """A quantity that an increasing map, `_to_normal`, turns into Normal(mu, sigma)."""

    prefers_construction = True
    mu: float
    sigma: float
    _to_normal: ClassVar[Any]
    _from_normal: ClassVar[Any]

    def _normal_logpdf(self, x: Values) -> Values:
        z = (x - self.mu) / (SQRT_2 * self.sigma)
        return -(np.log(self.sigma) + HALF_LOG_2PI) - z * z

    def _to_score(self, x: Array, upper: bool) -> Values:
        return (self._to_normal(x) - self.mu) / (-self.sigma if upper else self.sigma)

    def _tail(self, x: Array, upper: bool) -> Values:
        return special.ndtr(self._to_score(x, upper))

    def _log_tail(self, x: Array, upper: bool) -> Values:
        return special.log_ndtr(self._to_score(x, upper))

    def _invert_tail(self, p: Array, upper: bool) -> Values:
        return self._from_normal(self.mu + (-self.sigma if upper else self.sigma) * special.ndtri(p))

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return self._from_normal(rng.normal(self.mu, self.sigma, size))

    def _combine_members(self, weights: Values) -> tuple[Values, ...] | None:
        unit = np.minimum.reduce(self.sigma)  # Precisions relative to the largest one cannot overflow.
        precisions = weights * (unit / self.sigma) ** 2
        total = np.add.reduce(precisions)
        return precisions / total @ self.mu, unit / math.sqrt(total)

    def get_likelihood_kernel(self, name: str, y: Values) -> Kernel | None:
        if name == "mu":
            return GaussianKernel(self._to_normal(y), self.sigma)
        return GammaKernel(0.5, (self._to_normal(y) - self.mu) ** 2 / 2, -2.0) if name == "sigma" else None

    @classmethod
    def _match_statistics(cls, x: Array, average: SampleMean, bounds: tuple[float, float]) -> Array | None:
        mean = average(y := cls._to_normal(x))
        sd = np.sqrt(average(np.square(y - mean)))
        return np.asarray(cls._from_normal(np.array([mean - sd, mean + sd])))

    @classmethod
    def convert_natural_terms(cls, terms: NaturalTerms, support: Support) -> tuple[Values, ...]:
        # For a log or logit map, the Jacobian contributes -1 to the weight of log(x).
        log, log_squared = terms[Feature.LOG], terms[Feature.LOG_SQUARED]
        return convert_quadratic_coefficients(log.weight + 1, log_squared.weight)

    def construct(self, draw: Draw) -> Values:
        return self._from_normal(self.mu + self.sigma * draw("Normal", 0, 1))


def convert_quadratic_coefficients(linear: Values, square: Values) -> tuple[Values, Values]:
    """Return the mu and sigma of a Normal whose log density has these weights on y and y²."""
    return -linear / (2 * square), np.sqrt(-0.5 / square)


class Normal(LocationScaleFamily, TransformedNormalFamily):
    """f(x) = exp(-z² / 2) / (sigma √(2π)), with z = (x - mu) / sigma."""

    declared = (
        Parameter("mu", "the mean", "location", FINITE),
        Parameter("sigma", "the standard deviation", "scale"),
    )
    synonyms = (MEAN_FOR_MU, Synonym(SD, "sigma"))
    aliases = ("gaussian", "gauss", "norm", "n")
    widest = REAL_LINE
    statistics = (Feature.SQUARE, Feature.LINEAR)
    _to_normal = _from_normal = staticmethod(lambda x: x)
    _logpdf = TransformedNormalFamily._normal_logpdf
    summary = StandardSummary(var=1.0, kurtosis=3.0, entropy=NORMAL_ENTROPY)
    native_calls = NativeCalls(
        "norm(loc=mu, scale=sigma)", "(mu, sigma)", "(loc=mu, scale=sigma)", "normal(mu, sigma)"
    )
    preimages: ClassVar = {"Uniform(0, 1)": "probit(x)"}
    story = Story(
        assumes="Only a centre and a spread are known, and values several sd away are all but impossible.",
        origin="Sums and averages of many small independent effects, each with a finite variance.",
        use="For an unbounded quantity whose size you know, such as a regression coefficient.",
        avoid="If you could be badly wrong, use StudentT. For a positive quantity, use LogNormal or Gamma.",
        tails="Very light: one sd holds 68.27%, two hold 95.45% and three 99.73%.",
        conjugate="To the mean of Normal data with a known sd.",
        relatives="Its exponential is LogNormal, and it is the limit of StudentT as nu grows.",
        traits=("symmetric", "light-tailed", "conjugate", "maximum-entropy"),
    )

    def hdi(self, confidence: float = 0.9) -> tuple[float, float]:
        return self.interval(confidence)

    @classmethod
    def convert_natural_terms(cls, terms: NaturalTerms, support: Support) -> tuple[Values, ...]:
        linear, square = terms[Feature.LINEAR], terms[Feature.SQUARE]
        offset, sigma = convert_quadratic_coefficients(linear.weight, square.weight)
        return square.center + offset, sigma

    def _get_maxent_expectations(self) -> dict[str, Values]:
        return {"mean": self.mu, "sd": self.sigma}


class HalfNormal(LocationScaleFamily, TailFamily):
    """f(x) = 2 exp(-x² / (2 sigma²)) / (sigma √(2π)), for x >= 0."""

    declared = (Parameter("sigma", "the sd of the Normal that is folded", "scale"),)
    aliases = ("halfnorm", "half gaussian")
    widest = POSITIVE
    statistics = (Feature.SQUARE,)
    summary = StandardSummary(
        mean=HALF_NORMAL_MEAN,
        var=1 - 2 / math.pi,
        skewness=SQRT_2 * (4 - math.pi) / (math.pi - 2) ** 1.5,
        kurtosis=3 + 8 * (math.pi - 3) / (math.pi - 2) ** 2,
        entropy=NORMAL_ENTROPY - LOG_2,
    )
    native_calls = NativeCalls(
        "halfnorm(scale=sigma)", "(sigma)", "(scale=sigma)", "normal(mu=0, sigma) T[0,]"
    )
    preimages: ClassVar = {"Gamma(0.5, rate=0.5)": "sqrt(x)"}
    prefers_construction = True
    story = Story(
        assumes="The quantity is positive, may well be near 0, and is almost surely below 3 sigma.",
        origin="The size of a Normal error, with its sign dropped.",
        use="For a standard deviation whose rough upper limit you know, as between groups in a hierarchy.",
        avoid="If the limit is a guess, use HalfStudentT or Exponential. If 0 is implausible, use LogNormal.",
        tails="Very light: 4.6% lies beyond 2 sigma and 0.27% beyond 3.",
        relatives="The absolute value of Normal(0, sigma), and the limit of HalfStudentT as nu grows.",
        traits=("skewed", "light-tailed", "scale-prior", "maximum-entropy"),
    )
    sigma: float

    def _logpdf(self, x: Array) -> Values:
        z = x / (SQRT_2 * self.sigma)
        return (LOG_2 - HALF_LOG_2PI - np.log(self.sigma)) - z * z

    def _tail(self, x: Array, upper: bool) -> Values:
        return (special.erfc if upper else special.erf)(x / (SQRT_2 * self.sigma))

    def _logsf(self, x: Array) -> Values:
        z = x / self.sigma
        return select_where(z < 1, np.log1p(-self._cdf(x)), LOG_2 + special.log_ndtr(-z))

    def _invert_tail(self, p: Array, upper: bool) -> Values:
        return -self.sigma * special.ndtri(p / 2) if upper else SQRT_2 * self.sigma * special.erfinv(p)

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return abs(rng.normal(0.0, self.sigma, size))

    @classmethod
    def convert_natural_terms(cls, terms: NaturalTerms, support: Support) -> tuple[Values, ...]:
        return (np.sqrt(-0.5 / terms[Feature.SQUARE].weight),)

    def _get_maxent_expectations(self) -> dict[str, Values]:
        return {"E[x^2]": self.sigma**2}

    def _combine_members(self, weights: Values) -> tuple[Values, ...] | None:
        return ((weights @ self.sigma**-2) ** -0.5,)

    def get_likelihood_kernel(self, name: str, y: Values) -> Kernel | None:
        return GammaKernel(0.5, y**2 / 2, -2.0)

    @classmethod
    def _match_statistics(cls, x: Array, average: SampleMean, bounds: tuple[float, float]) -> Array | None:
        return np.array([np.sqrt(average(x * x))])

    def construct(self, draw: Draw) -> Values:
        return self.sigma * draw("HalfNormal", 1)


def _log_normal_from_moments(mean: Values, sd: Values) -> tuple[Values, Values]:
    log_variance = np.log1p(np.square(sd / mean))
    return np.log(mean) - log_variance / 2, np.sqrt(log_variance)


class LogNormal(TransformedNormalFamily):
    """log(x) is Normal(mu, sigma)."""

    declared = (
        Parameter("mu", "the mean of log(x), so that the median is exp(mu)", "log-scale", FINITE),
        Parameter("sigma", "the sd of log(x)", "shape"),
    )
    alternatives = declare_moments(_log_normal_from_moments)
    has_equal_tails = True
    parameter_aliases = (("meanlog", "mu"), ("sdlog", "sigma"))
    aliases = ("lognorm", "lnorm", "log gaussian")
    widest = POSITIVE
    typical = (0.0, 0.5)
    statistics = (Feature.LOG_SQUARED, Feature.LOG)
    standard = (("mu", 0.0), ("sigma", 1.0))
    _to_normal = staticmethod(np.log)
    _from_normal = staticmethod(np.exp)
    preimages: ClassVar = {"Normal(mu, sigma)": "exp(x)"}
    story = Story(
        assumes="The quantity is known to within a factor: twice the median is as likely a miss as half.",
        origin="Products of many small independent factors, such as growth rates.",
        use="For a positive quantity whose order of magnitude you know: a cost, a dose, a concentration.",
        avoid="It rules out values near 0, and a large sigma puts the mean far above the median. "
        "For a lighter tail use Gamma, and to allow 0 use HalfNormal.",
        tails="Heavy on the right, though every moment is finite. Very light towards 0.",
        conjugate="To the median of LogNormal data with a known sigma.",
        relatives="The exponential of a Normal. Products and powers of LogNormals are LogNormal.",
        traits=("skewed", "heavy-tailed", "maximum-entropy"),
    )

    def _logpdf(self, x: Array) -> Values:
        y = np.log(x)
        return self._normal_logpdf(y) - y

    def _mean(self) -> Values:
        return np.exp(self.mu + self.sigma**2 / 2)

    def _var(self) -> Values:
        return -np.expm1(-(self.sigma**2)) * np.exp(2 * (self.mu + self.sigma**2))

    def _skewness(self) -> Values:
        excess = np.expm1(self.sigma**2)
        return (excess + 3) * np.sqrt(excess)

    def _kurtosis(self) -> Values:
        w = np.exp(self.sigma**2)
        return w**4 + 2 * w**3 + 3 * w**2 - 3

    def _mode(self) -> Values:
        return np.exp(self.mu - self.sigma**2)

    def _entropy(self) -> Values:
        return NORMAL_ENTROPY + np.log(self.sigma) + self.mu

    def _get_maxent_expectations(self) -> dict[str, Values]:
        square = f"(log(x){format_shifted(self.mu).removeprefix('x')})^2" if self.mu else "log(x)^2"
        return {"E[log(x)]": self.mu, f"E[{square}]": self.sigma**2}

    def natives(self) -> dict[Target, Native]:
        with np.errstate(over="ignore"):
            median = float(np.exp(self.mu))
        return {
            "scipy": Native("lognorm", s=self.sigma, scale=median),
            "pymc": Native("LogNormal", mu=self.mu, sigma=self.sigma),
            "numpyro": Native("LogNormal", loc=self.mu, scale=self.sigma),
            "stan": Native("lognormal", mu=self.mu, sigma=self.sigma),
        }


#: The standard Normal's density underflows beyond this.
MAX_NORMAL_SCORE = 38.0
_NORMAL_EDGES = np.linspace(-MAX_NORMAL_SCORE, MAX_NORMAL_SCORE, 15)
#: Log odds between which the logistic function is smooth enough for one panel.
_LOGIT_EDGES = np.array([-40, -16, -5, 0, 5, 16, 40.0])
_LOGIT = "log(x / (1 - x))"


def _logit_normal_from_moments(mean: Values, sd: Values) -> tuple[Values, Values]:
    p, build = np.minimum(mean, 1 - mean), LogitNormal.from_unchecked_values

    def solve_mu(sigma: Values) -> Values:
        """Return the mu, at most 0, that gives the mean p, which is near expit(mu / √(1 + π sigma² / 8))."""
        start = -special.logit(p) * np.sqrt(1 + np.pi * sigma**2 / 8) + 1
        return 1 - find_positive_root(lambda offset: 1 / build(1 - offset, sigma)._mean(), 1 / p, start)

    if not np.any(is_feasible := sd * sd < p * (1 - p)):
        return np.nan * p * sd, np.nan * p * sd
    target_sd = select_where(is_feasible, sd, p / 2)
    start = np.sqrt(np.log1p((target_sd / p) ** 2)) / (1 - p)
    sigma = find_positive_root(lambda sigma: build(solve_mu(sigma), sigma)._var(), target_sd**2, start)
    return np.sign(0.5 - mean) * solve_mu(sigma) + 0.0, select_where(is_feasible, sigma, np.nan)


class LogitNormal(TransformedNormalFamily, MomentsFamily):
    """log(x / (1 - x)) is Normal(mu, sigma)."""

    declared = (
        Parameter("mu", "the mean of the log odds", "shape", FINITE),
        Parameter("sigma", "the sd of the log odds", "shape"),
    )
    alternatives = declare_moments(_logit_normal_from_moments, "sd² must be below mean (1 - mean)", UNIT_MEAN)
    aliases = ("logistic normal", "logitnorm")
    has_equal_tails = True
    widest = UNIT_INTERVAL
    typical = (-0.5, 0.8)
    statistics = (*LogNormal.statistics, Feature.LOG_TO_END_SQUARED, Feature.LOG_TO_END, Feature.LOG_PRODUCT)
    _to_normal = staticmethod(special.logit)
    _from_normal = staticmethod(special.expit)
    preimages: ClassVar = {"Normal(mu, sigma)": "expit(x)"}
    story = Story(
        assumes="The odds are known to within a factor, and neither 0 nor 1 is possible.",
        origin="A probability whose log odds are a sum of many small effects, as in logistic regression.",
        use="For a probability that is modelled on the log-odds scale, or is to be correlated with others.",
        avoid="A wide sigma is not vague: at mu = 0, beyond √2 the mass splits towards 0 and 1. "
        "For a conjugate prior, or density at an end, use Beta.",
        tails="The density vanishes at both ends, faster than any Beta's.",
        relatives="The logistic function of a Normal. Near 0 it is a LogNormal.",
        traits=("bounded", "maximum-entropy"),
    )

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        return special.logit(mean), min(sd / (mean * (1 - mean)), 3.0)

    def _logpdf(self, x: Array) -> Values:
        return self._normal_logpdf(special.logit(x)) - np.log(x * (1 - x))

    def _build_quadrature_rule(self) -> tuple[Array, Array, Array]:
        """Return the lower of ±mu, and nodes and weights for the log odds' distance from it."""
        low, sigma = -abs(add_node_axis(self.mu)), add_node_axis(self.sigma)
        logit_edges = np.clip((_LOGIT_EDGES - low) / sigma, -MAX_NORMAL_SCORE, MAX_NORMAL_SCORE)
        z, weights = build_composite_rule(_NORMAL_EDGES, logit_edges)
        return low, sigma * z, weights * np.exp(-0.5 * z * z - HALF_LOG_2PI)

    def _compute_moments(self) -> Moments:
        low, d, weights = self._build_quadrature_rule()
        # expit(low + d) - expit(low), without the subtraction.
        difference = special.expit(low + np.maximum(d, 0)) * special.expit(-low - np.minimum(d, 0))
        difference *= -np.sign(d) * np.expm1(-abs(d))
        sign = select_where(self.mu > 0, -1.0, 1.0)
        return compute_weighted_moments(difference, weights, special.expit(self.mu), sign)

    def _mode(self) -> Values:
        low, spread = np.broadcast_arrays(-abs(self.mu), self.sigma**2)

        def evaluate_gradient(y: Array) -> tuple[Array, Array]:
            tanh = np.tanh(y / 2)
            return y - low - spread * tanh, 1 - spread * (1 - tanh * tanh) / 2

        y = find_roots(evaluate_gradient, low - spread, low, low - spread)
        return special.expit(select_where(self.mu > 0, -y, y))

    def _mean_logs(self) -> Values:
        """Return E[log(x) + log(1 - x)]."""
        low, d, weights = self._build_quadrature_rule()
        return (weights * (special.log_expit(low + d) + special.log_expit(-low - d))).sum(-1)

    def _entropy(self) -> Values:
        return NORMAL_ENTROPY + np.log(self.sigma) + self._mean_logs()

    def _get_maxent_expectations(self) -> dict[str, Values]:
        return {
            f"E[{_LOGIT}]": self.mu,
            f"E[({_LOGIT}{format_shifted(self.mu).removeprefix('x')})^2]": self.sigma**2,
            "E[log(x) + log(1 - x)]": self._mean_logs(),
        }

    @staticmethod
    def _log_base_measure(x: Array) -> Values:
        return -np.log(x * (1 - x))

    def natives(self) -> dict[Target, Native]:
        return {
            "scipy": Native("johnsonsb", a=-self.mu / self.sigma, b=1 / self.sigma),
            "pymc": Native("LogitNormal", mu=self.mu, sigma=self.sigma),
            "numpyro": Native("Normal", loc=self.mu, scale=self.sigma).with_logit_scale(),
            "stan": Native("normal", mu=self.mu, sigma=self.sigma).with_logit_scale(),
        }
