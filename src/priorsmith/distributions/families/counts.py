"""Counts without an upper limit."""

from collections.abc import Mapping

import numpy as np
from scipy import special

from ...numerics.arrays import Array, Values
from ...supports import NONNEGATIVE_INTEGERS
from ..native import NativeCalls
from .bases import Moments, MomentsFamily, TailFamily, add_node_axis, build_unit_rule
from .exponential_family import BetaKernel, GammaKernel, Kernel
from .parameters import (
    MAX_EXACT_INTEGER,
    OPEN_PROBABILITY,
    Parameter,
    Parameterization,
    RangeCondition,
    Synonym,
    declare_moments,
)
from .special import (
    beta_log_tail,
    beta_logpdf,
    beta_tail,
    gamma_log_tail,
    gamma_logpdf,
    gamma_tail,
    select_where,
    snap_to_integer,
)
from .story import Story

#: An entropy sums this many terms one by one. What is left varies slowly enough to be integrated.
ENTROPY_SUMMED_TERMS = 128
#: Panels, equal in log(k), for that integral.
ENTROPY_PANEL_COUNT = 8
#: A tail that adds nothing to an entropy.
NEGLIGIBLE_TAIL_MASS = 1e-25
#: The sum minus the integral from half a step before, as weights on the six terms about the split
#: (Euler-Maclaurin in central differences: δ/24 - 17 δ³/5760 + 367 δ⁵/967680).
_EULER_MACLAURIN_WEIGHTS = (
    np.array([0, 0, -1, 1, 0, 0]) / 24
    - np.array([0, -1, 3, -3, 1, 0]) * 17 / 5760
    + np.array([-1, 5, -10, 10, -5, 1]) * 367 / 967680
)
#: NumPy draws Poisson counts only for a mean below about 2^63. Beyond it, a count is its mean to nine digits.
MAX_POISSON_MEAN = 9e18
_MEAN_RANGE = RangeCondition("a number above 0 and below 2^53", 0.0, MAX_EXACT_INTEGER)


class CountFamily(TailFamily):
    """A family on the whole numbers from 0, whose log mass is smooth in k and has one peak."""

    widest = NONNEGATIVE_INTEGERS

    def _estimate_quantile(self, p: Array, *, upper: bool) -> Values:
        z = -special.ndtri(p) if upper else special.ndtri(p)
        mean, sd, skewness = self._evaluate_statistic(lambda m: (m._mean(), np.sqrt(m._var()), m._skewness()))
        return mean + sd * (z + np.minimum(skewness, 2) * (z * z - 1) / 6) + 0.5

    def _entropy(self) -> Values:
        mean, var = add_node_axis(self._mean()), add_node_axis(self._var())
        # The range that matters is that of a Gamma with these moments, widened by Poisson noise.
        shape, scale = mean / var * mean, var / mean
        low = scale * special.gammaincinv(shape, NEGLIGIBLE_TAIL_MASS)
        high = scale * special.gammainccinv(shape, NEGLIGIBLE_TAIL_MASS)
        upper = add_node_axis(self._get_support_bounds()[1])
        first = np.floor(np.fmax(low - 4 * np.sqrt(low), 0))
        split = first + ENTROPY_SUMMED_TERMS - 0.5
        last = np.fmax(np.fmin(high + 10 * np.sqrt(high), upper), split)
        member = self.from_unchecked_values(*map(add_node_axis, self.values))

        def evaluate_terms(k: Array) -> Values:
            log_mass = np.where(k <= upper, member._logpdf(k), -np.inf)
            return np.nan_to_num(-log_mass * np.exp(log_mass))

        head = evaluate_terms(first + np.arange(ENTROPY_SUMMED_TERMS + 3))
        nodes, weights = build_unit_rule(ENTROPY_PANEL_COUNT)
        span = np.log1p((last - split) / split)
        k = split * np.exp(span * nodes)
        total = head[..., :ENTROPY_SUMMED_TERMS].sum(-1) + head[..., -6:] @ _EULER_MACLAURIN_WEIGHTS
        return total + (span * k * evaluate_terms(k)) @ weights


class Poisson(CountFamily, MomentsFamily):
    """P(X = k) = exp(-mean) mean^k / k!."""

    declared = (
        Parameter(
            "mean", "the expected count, which is also the variance", "mean", _MEAN_RANGE, attribute="mu"
        ),
    )
    synonyms = tuple(Synonym(Parameter(name, "the same as mean", "mean"), "mean") for name in ("mu", "rate"))
    parameter_aliases = (("lambda", "mean"),)
    aliases = ("pois",)
    typical = (4.0,)
    native_calls = NativeCalls("poisson(mu)", "(mu)", "(rate=mu)", "poisson(mu)")
    story = Story(
        assumes="Events come independently at a known, steady rate, so the variance equals the mean.",
        origin="The number of events in a stretch of time or space. The waits between are Exponential.",
        use="For counts of rare, unrelated events: arrivals, defects, decays.",
        avoid="If the rate is uncertain or events cluster it is far too narrow; use NegativeBinomial. "
        "For extra zeros use ZeroInflated.",
        tails="Lighter than exponential.",
        conjugate="Gamma is the conjugate prior for its mean.",
        relatives="The limit of Binomial with many unlikely trials. A sum of Poissons is Poisson.",
        traits=("skewed", "light-tailed"),
    )
    mu: float

    def _logpdf(self, x: Array) -> Values:
        return select_where(x == 0, -self.mu, gamma_logpdf(self.mu, x + 1))

    def _tail(self, x: Array, upper: bool) -> Values:
        return gamma_tail(self.mu, x + 1, upper=not upper)

    def _log_tail(self, x: Array, upper: bool) -> Values:
        return gamma_log_tail(self.mu, x + 1, upper=not upper)

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        return rng.poisson(self.mu, size)

    def _compute_moments(self) -> Moments:
        return Moments(self.mu, self.mu, 1 / np.sqrt(self.mu), 3 + np.divide(1, self.mu))

    def _mode(self) -> Values:
        return np.ceil(self.mu) - 1

    def get_likelihood_kernel(self, name: str, y: Values) -> Kernel | None:
        return GammaKernel(y, 1.0)

    def _combine_members(self, weights: Array) -> tuple[Values, ...] | None:
        return (np.exp(weights @ np.log(self.mu)),)


_DISPERSION = Parameter(
    "dispersion",
    "the variance is mean + mean² / dispersion, so a large one is Poisson",
    "shape",
    keyword=True,
)


class NegativeBinomial(CountFamily, MomentsFamily):
    """The failures before the n-th success, or a Poisson whose mean is Gamma(shape, scale=).

    Name `mean=, dispersion=`, or `n=, p=`, or the Gamma's `shape=, scale=`. The dispersion, n and the shape
    are the same number.
    """

    declared = (Parameter("mean", "the expected count", "mean", keyword=True, attribute="mu"), _DISPERSION)
    synonyms = (
        Synonym(Parameter("n", "the number of successes to wait for", "shape"), "dispersion"),
        Synonym(Parameter("shape", "the shape of the Gamma that the rate follows", "shape"), "dispersion"),
    )
    alternatives = (
        Parameterization(
            (_DISPERSION, Parameter("p", "the chance of success", "probability", OPEN_PROBABILITY)),
            lambda n, p: (n * (1 - p) / p, n),
        ),
        Parameterization(
            (_DISPERSION, Parameter("scale", "the scale of the Gamma that the rate follows", "shape")),
            lambda shape, scale: (shape * scale, shape),
        ),
        *declare_moments(
            lambda mean, sd: (mean, mean * mean / (sd * sd - mean)),
            "sd² must be above the mean; for less, use Poisson or Binomial",
        ),
    )
    parameter_aliases = (("mu", "mean"),)
    aliases = ("negbin", "nbinom", "neg binomial", "gamma poisson", "overdispersed poisson")
    typical = (6.0, 3.0)
    native_calls = NativeCalls(
        "nbinom(n, p)",
        "(mu, alpha=dispersion)",
        "NegativeBinomial2(mean=mu, concentration=dispersion)",
        "neg_binomial_2(mu, dispersion)",
    )
    story = Story(
        assumes="Events come at a rate that is itself uncertain, so the variance is above the mean.",
        origin="A Poisson count with a Gamma rate, or the failures before the n-th success.",
        use="For counts that vary more than a Poisson allows: cases, claims, visits, reads.",
        avoid="It cannot vary less than a Poisson; use Binomial. For extra zeros alone use ZeroInflated.",
        tails="Geometric: heavier than a Poisson's, and the more so the smaller the dispersion.",
        conjugate="With a known n, Beta is the conjugate prior for p.",
        relatives="Geometric from 0 when the dispersion is 1, and Poisson in the limit of a large one.",
        traits=("skewed", "light-tailed", "overdispersed"),
    )
    mu: float
    dispersion: float

    @classmethod
    def format_usage(cls) -> str:
        ways = "mean=, dispersion=", "n=, p=", "shape=, scale=", "mean=, sd="
        return " or ".join(f"{cls.__name__}({way})" for way in ways)

    @property
    def n(self) -> float:
        """The number of successes to wait for, which is the dispersion."""
        return self.dispersion

    shape = n

    @property
    def p(self) -> float:
        """The chance of success."""
        return self.dispersion / (self.dispersion + self.mu)

    @property
    def scale(self) -> float:
        """The scale of the Gamma that the Poisson's rate follows."""
        return self.mu / self.dispersion

    @property
    def _q(self) -> float:
        return self.mu / (self.dispersion + self.mu)

    @classmethod
    def start(cls, mean: float, sd: float, fixed: Mapping[str, float]) -> tuple[float, ...]:
        return mean, mean / max(sd / mean * sd - 1, 0.1)

    def _logpdf(self, x: Array) -> Values:
        log_mass = beta_logpdf(self.p, self._q, self.n, x + 1) + np.log(self.p / (self.n + x))
        return select_where(x == 0, -self.n * np.log1p(self.scale), log_mass)

    def _tail(self, x: Array, upper: bool) -> Values:
        return beta_tail(self.p, self._q, self.n, x + 1, upper)

    def _log_tail(self, x: Array, upper: bool) -> Values:
        return beta_log_tail(self.p, self._q, self.n, x + 1, upper)

    def _estimate_quantile(self, p: Array, *, upper: bool) -> Values:
        # The shifted Gamma that has the same first three moments.
        unit = self.scale + 0.5
        shape = self.mu / unit * (1 + self.scale) / unit
        quantile = special.gammainccinv(shape, p) if upper else special.gammaincinv(shape, p)
        return self.mu + unit * (quantile - shape) + 0.5

    def _rvs(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Values:
        rates = rng.gamma(self.dispersion, self.scale, size)
        counts, is_large = rng.poisson(np.minimum(rates, MAX_POISSON_MEAN)), rates > MAX_POISSON_MEAN
        return np.where(is_large, rates, counts) if is_large.any() else counts

    def _compute_moments(self) -> Moments:
        var = np.multiply(self.mu, 1 + self.scale)
        return Moments(self.mu, var, (1 + 2 * self.scale) / np.sqrt(var), 3 + 6 / self.n + 1 / var)

    def _mode(self) -> Values:
        return np.maximum(np.ceil(snap_to_integer(self.mu - self.scale)) - 1, 0)

    def get_likelihood_kernel(self, name: str, y: Values) -> Kernel | None:
        return BetaKernel(self.dispersion, y) if name == "p" else None

    def _get_fisher_entry(self, first: str, second: str) -> Values | None:
        return 1 / self._var() if first == second == "mean" else None
